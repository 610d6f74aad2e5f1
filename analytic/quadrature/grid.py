"""A log density on a product grid, and what is interpolated from it: marginals and draws.

A grid's every other node already integrates to 1e-9, which leaves enough in hand to
interpolate its logs by local polynomials (Berrut and Trefethen, "Barycentric Lagrange
Interpolation", 2004).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy.special import comb

from linbayes.analytic.quadrature.chart import Chart
from linbayes.analytic.quadrature.chebyshev_cdf import Marginals
from linbayes.analytic.quadrature.panels import Highest, Integrals, Values
from linbayes.analytic.rules.density import Density
from linbayes.models.types import Array, Indices

#: A scale's evidence is curved over about this many nats on either side of its peak. Farther out it
#: nears a line, so an axis's nodes can spread.
CORE = 1.5

#: A grid's ends hold under e to minus this, or 3e-14, of its mass: about the rounding of their sum.
DEPTH = 31.0

#: The nodes of each local polynomial, and the relative error that it leaves in a density.
STENCIL, INTERPOLATION_ERROR = 12, 1e-11

#: Nodes are under half an sd apart, so between them a peak rises by 1/32 nats. This is thrice that.
MAX_RISE_IN_CELL = 0.1

#: A marginal's first panels: six over its 16 or so sds seldom need halving.
PANELS = 6

_BARYCENTRIC = (-1.0) ** np.arange(STENCIL) * comb(STENCIL - 1, np.arange(STENCIL))


@dataclass(frozen=True)
class Axis:
    """The nodes centre + CORE · sinh(z), for z = start + i · spacing / CORE."""

    centre: float
    start: float
    spacing: float
    size: int

    @classmethod
    def spanning(cls, low: float, centre: float, high: float, spacing: float) -> "Axis":
        start, stop = (math.asinh((end - centre) / CORE) for end in (low, high))
        size = math.ceil((stop - start) * CORE / spacing) + 1
        return cls(centre, start, spacing, max(size, STENCIL))

    def with_spacing(self, spacing: float) -> "Axis":
        low, high = self.nodes[0][[0, -1]]
        return Axis.spanning(low, self.centre, high, spacing)

    def at(self, index: Array) -> tuple[Array, Array]:
        """The position and the width of a node, whose index need not be whole."""
        z = self.start + self.spacing / CORE * index
        return self.centre + CORE * np.sinh(z), self.spacing * np.cosh(z)

    def index(self, position: Array) -> Array:
        return (np.arcsinh((position - self.centre) / CORE) - self.start) * CORE / self.spacing

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        return self.at(np.arange(float(self.size)))


def mesh(points: list[Array]) -> Array:
    """All combinations as nodes, the last coordinate varying fastest."""
    x = np.empty((len(points), *map(len, points)))
    for k, values in enumerate(points):
        x[k] = values.reshape(-1, *[1] * (len(points) - k - 1))
    return x.reshape(len(points), -1).T


def volumes(axes: list[Axis]) -> Array:
    """Of each node's cell, with a dimension for each axis."""
    return reduce(np.multiply.outer, [axis.nodes[1] for axis in axes])


@dataclass(frozen=True, eq=False)
class Grid:
    chart: Chart
    axes: list[Axis]
    logs: Array
    """The log density at the nodes, with a dimension for each axis."""

    def marginal(self, k: int) -> Marginals:
        """Of θₖ. Unconstrained, that is u = yₖ + shift, so p(u) = Σ p(yₖ = u − shift, shift)."""
        axis, support, (table, shifts) = self.axes[k], self.chart.supports[k], self._by_shift(k)
        table = table - table.max()
        row, column = (table > -DEPTH).nonzero()
        reached = axis.nodes[0][row] + shifts[column]
        ends = np.array([reached.min(), reached.max()])
        first, last = axis.at(np.array([-0.5, axis.size - 0.5]))[0]

        def integrand(_: Indices, t: Array) -> Values:
            u = support.to_line(t).clip(*ends)
            y = u.reshape(-1, 1) - shifts
            point, column = ((y > first) & (y < last)).nonzero()
            index = axis.index(y[point, column]).clip(0, axis.size - 1)
            masses = np.exp(_interpolate(table, index, column))
            values = np.bincount(point, masses, u.size).reshape(u.shape) + 1e-300
            errors = np.minimum(INTERPOLATION_ERROR + math.exp(-DEPTH) / values, 1.0)
            return Values(np.log(values) - support.to_coordinate(u)[1], errors)

        low, high = axis.index(ends - shifts.mean())
        breaks = axis.at(np.linspace(low, high, PANELS + 1))[0] + shifts.mean()
        breaks = np.sort(support.to_coordinate(breaks)[0])[None]
        return Marginals(Integrals(integrand, breaks, Highest(), for_cdf=True, tails=False))

    def _by_shift(self, k: int) -> tuple[Array, Array]:
        """Log masses with a row for each yₖ and a column for each shift; and those shifts."""
        shear, table = self.chart.shear, self.logs
        along = shear.along % table.ndim if shear.moved[k] else k
        for other in reversed(range(table.ndim)):
            if other not in (k, along):
                rows = np.moveaxis(table, other, -1)
                top = rows.max(axis=-1)
                table = top + np.log(np.exp(rows - top[..., None]) @ self.axes[other].nodes[1])
        if along == k:
            return table[:, None], np.zeros(1)
        # The sum runs along a diagonal, so the shifts must lie as close as the nodes of yₖ do.
        axis, table = self.axes[along], table if k < along else table.T
        coarsest = axis.nodes[1][table.max(axis=0) > table.max() - DEPTH / 2].max()
        finer = math.ceil(coarsest / self.axes[k].spacing)
        index = np.arange((axis.size - 1) * finer + 1) / finer
        if finer > 1:
            table = _interpolate(table.T, index[:, None], np.arange(len(table))).T
        places, widths = axis.at(index)
        return table + np.log(widths), shear.shift(places)

    def draw(self, n: int, rng: np.random.Generator, density: Density) -> Array:
        """Independent nodes, by rejection from the highest corner of each cell."""
        bound, chart = self.logs + np.log(volumes(self.axes)), replace(self.chart, density=density)
        for k in range(bound.ndim):
            rows = np.moveaxis(bound, k, 0)
            bound = np.moveaxis(np.maximum(rows[1:], rows[:-1]), 0, k) + MAX_RISE_IN_CELL
        chances, accepted = np.exp(bound - bound.max()).ravel(), np.empty((0, bound.ndim))
        while len(accepted) < n:
            size = int((n - len(accepted)) * 1.35**bound.ndim) + 16  # each axis rejects a quarter
            chosen = rng.choice(chances.size, size, p=chances / chances.sum())
            cells = np.unravel_index(chosen, bound.shape)
            placed = [a.at(i + rng.random(size)) for a, i in zip(self.axes, cells, strict=True)]
            y = np.column_stack([position for position, _ in placed])
            logs = chart(y) + sum(np.log(width) for _, width in placed)
            accepted = np.vstack([accepted, y[rng.exponential(size=size) > bound[cells] - logs]])
        return chart.theta(accepted[:n])


def _interpolate(table: Array, index: Array, columns: Indices) -> Array:
    """`table` at fractional rows, in the `columns` that broadcast against them."""
    below = index.astype(np.intp).clip(0, len(table) - 2)
    start = (below - STENCIL // 2 + 1).clip(0, len(table) - STENCIL)
    gaps = (index - start)[..., None] - np.arange(STENCIL)
    weights = _BARYCENTRIC / np.where(gaps == 0, 1e-30, gaps)
    values = np.lib.stride_tricks.sliding_window_view(table.T.copy(), STENCIL, 1)[columns, start]
    found = np.einsum("...i,...i->...", weights, values) / weights.sum(axis=-1)
    # Far from the mass the logs can fall faster than any polynomial, which then overshoots.
    neighbours = np.maximum(table[below, columns], table[below + 1, columns])
    return np.asarray(np.minimum(found, neighbours + 1))
