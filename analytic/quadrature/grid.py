"""The trapezoid rule on a product grid: the fast method, for a density that is smooth and decays.

For such a density its error falls exponentially with the number of nodes (Trefethen and Weideman,
"The Exponentially Convergent Trapezoidal Rule", 2014). Its every other node already meets the
tolerance, which leaves enough in hand to interpolate it.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import comb

from linbayes.analytic.quadrature.charts import Sheared
from linbayes.analytic.quadrature.chebyshev_cdf import Marginals
from linbayes.analytic.quadrature.panels import Highest, Values, integrate_lines
from linbayes.analytic.rules.density import Density
from linbayes.models.types import Array, Indices

#: Farther than this from an axis's centre, its nodes spread out.
STRETCH = 1.5

#: A grid reaches this many nats below its highest value.
DEPTH = 31.0

_STENCIL = np.arange(12)
_BARYCENTRIC = (-1.0) ** _STENCIL * comb(len(_STENCIL) - 1, _STENCIL)


@dataclass(frozen=True)
class Axis:
    """The nodes centre + STRETCH · sinh(z), for z = start + i · step."""

    centre: float
    start: float
    step: float
    size: int

    @classmethod
    def spanning(cls, low: float, centre: float, high: float, spacing: float) -> "Axis":
        start, stop = (math.asinh((end - centre) / STRETCH) for end in (low, high))
        size = max(math.ceil((stop - start) * STRETCH / spacing) + 1, len(_STENCIL))
        return cls(centre, start, spacing / STRETCH, size)

    @property
    def spacing(self) -> float:
        return self.step * STRETCH

    def at(self, index: Array) -> tuple[Array, Array]:
        """The position and the width of a node, whose index need not be whole."""
        z = self.start + self.step * index
        return self.centre + STRETCH * np.sinh(z), self.spacing * np.cosh(z)

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        return self.at(np.arange(float(self.size)))

    def index(self, position: Array) -> Array:
        return (np.arcsinh((position - self.centre) / STRETCH) - self.start) / self.step


def mesh(points: list[Array]) -> Array:
    """All combinations as nodes, the last coordinate varying fastest."""
    x = np.empty((len(points), *map(len, points)))
    for k, values in enumerate(points):
        x[k] = values.reshape(-1, *[1] * (len(points) - k - 1))
    return x.reshape(len(points), -1).T


@dataclass(frozen=True, eq=False)
class Grid:
    chart: Sheared
    axes: tuple[Axis, ...]
    logs: Array
    """The log density at the nodes, with a dimension for each axis."""

    def marginal(self, k: int) -> Marginals:
        """The distribution of coordinate `k` of θ."""
        table, partner = self.logs - self.logs.max(), self.chart.partner(k)
        for other in reversed(range(len(self.axes))):
            if other not in (k, partner):
                rows = np.moveaxis(table, other, -1)
                top = rows.max(axis=-1)
                table = top + np.log(np.exp(rows - top[..., None]) @ self.axes[other].nodes[1])
        if partner is None:
            table, shifts = table[:, None], np.zeros(1)
        else:
            table, shifts = self._along(partner, k, table if k < partner else table.T)
        axis, highest = self.axes[k], table.max()

        def integrand(_: Indices, points: Array) -> Values:
            y = self.chart.stretch(points, k).clip(reached.min(), reached.max())
            places = y.reshape(-1, 1) - shifts
            point, column = ((places > limits[0]) & (places < limits[1])).nonzero()
            index = axis.index(places[point, column]).clip(0, axis.size - 1)
            masses = np.exp(_interpolate(table, index, column) - highest)
            values = np.bincount(point, masses, y.size).reshape(y.shape) + 1e-300
            errors = np.minimum(1e-11 + 1e-14 / values, 1.0)
            return Values(np.log(values) - self.chart.squeeze(y, k)[1], errors)

        limits = axis.at(np.array([-0.5, axis.size - 0.5]))[0]
        row, column = (table > highest - DEPTH).nonzero()
        reached = axis.nodes[0][row] + shifts[column]
        ends = axis.index(np.array([reached.min(), reached.max()]) - shifts.mean())
        breaks = axis.at(np.linspace(ends[0], ends[1], 7))[0] + shifts.mean()
        breaks = np.sort(self.chart.squeeze(breaks, k)[0])[None]
        return Marginals(integrate_lines(integrand, breaks, Highest(), for_cdf=True, tails=False))

    def _along(self, partner: int, k: int, table: Array) -> tuple[Array, Array]:
        """Log masses on nodes of the partner that are close enough for a sum along a diagonal."""
        axis = self.axes[partner]
        coarsest = axis.nodes[1][table.max(axis=0) > -16].max()
        finer = math.ceil(coarsest / self.axes[k].spacing)
        index = np.arange((axis.size - 1) * finer + 1) / finer
        if finer > 1:
            table = _interpolate(table.T, index[:, None], np.arange(len(table))).T
        places, widths = axis.at(index)
        return table + np.log(widths), self.chart.shift(places)

    def draw(self, n: int, rng: np.random.Generator, density: Density) -> Array:
        """Independent nodes, by rejection from the highest corner of each cell."""
        bound = self.logs + np.log(mesh([a.nodes[1] for a in self.axes])).sum(axis=1).reshape(
            self.logs.shape
        )
        for k in range(bound.ndim):
            rows = np.moveaxis(bound, k, 0)
            # Nodes are under half an sd apart, so between them a peak rises by far less than this.
            bound = np.moveaxis(np.maximum(rows[1:], rows[:-1]), 0, k) + 0.1
        chances = np.exp(bound - bound.max()).ravel()
        accepted, chart = np.empty((0, bound.ndim)), type(self.chart)(density)
        while len(accepted) < n:
            size = int((n - len(accepted)) * 1.35**bound.ndim) + 16
            cells = np.unravel_index(
                rng.choice(chances.size, size, p=chances / chances.sum()), bound.shape
            )
            placed = [a.at(i + rng.random(size)) for a, i in zip(self.axes, cells, strict=True)]
            x = np.column_stack([position for position, _ in placed])
            logs = chart(x) + sum(np.log(width) for _, width in placed)
            accepted = np.vstack([accepted, x[rng.exponential(size=size) > bound[cells] - logs]])
        return self.chart.theta(accepted[:n])


def _interpolate(table: Array, index: Array, columns: Indices) -> Array:
    """`table` at fractional rows, in the `columns` that broadcast against them."""
    start = (index.astype(np.intp) - len(_STENCIL) // 2 + 1).clip(0, len(table) - len(_STENCIL))
    gaps = (index - start)[..., None] - _STENCIL
    weights = _BARYCENTRIC / np.where(gaps == 0, 1e-30, gaps)
    windows = np.lib.stride_tricks.sliding_window_view(table.T.copy(), len(_STENCIL), axis=1)
    values = windows[columns, start]
    found = np.einsum("...i,...i->...", weights, values) / weights.sum(axis=-1)
    # Far from the mass the logs can fall faster than any polynomial, which then overshoots.
    below = index.astype(np.intp).clip(0, len(table) - 2)
    return np.asarray(
        np.minimum(found, np.maximum(table[below, columns], table[below + 1, columns]) + 1)
    )
