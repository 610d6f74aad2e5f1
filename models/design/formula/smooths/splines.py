"""The columns of a smooth: a cubic spline whose roughness is a sum of squares of its weights.

A natural or cyclic cubic spline has the values β and the second derivatives γ at its knots, with

    B·γ = D·β,    ∫ f″(x)² dx = βᵀDᵀB⁻¹D·β.

The columns are the splines that are orthogonal in this roughness and also over the rows, where they
are orthogonal to the constant and to x too. Each has the same roughness, so independent weights
with one sd τ state the penalty. Their mean squares sum to 1, so τ is the curve's typical distance
from its straight line.

Source: Wood, "Generalized Additive Models" (2017), on cubic regression splines, and on the natural
parameterisation of Demmler and Reinsch.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from linbayes.models.types import Array

#: Values that differ by less than this share of the interquartile range are a tie. That covers a
#: number that was stored once as float32 and once as float64.
TIE = 1e-6

#: The density of the values is judged from this many quantiles for each knot.
QUANTILES_PER_KNOT = 4

#: Below this ratio of the least column to the greatest, rounding would decide the penalty.
MIN_SIZE_RATIO = 1e-14


@dataclass(frozen=True, eq=False)
class Spline:
    """Functions of u = (x − origin) / unit, each given by its values at the knots."""

    origin: float
    unit: float
    knots: Array
    """From 0 to 1. For a cyclic spline the two ends are one point, and `unit` is the period."""
    cyclic: bool
    values: Array
    """Shaped (column, distinct knot)."""
    moments: tuple[float, float] = (0.0, 1.0)
    """The mean and the sd of u."""
    saturated: bool = False
    """Whether every distinct value is a knot."""

    @classmethod
    def learn(
        cls,
        distinct: Array,
        x: Array,
        counts: Array,
        k: int,
        period: float | None,
        over_knots: bool = False,
    ) -> "Spline":
        """At most `k` knots among the `distinct` values, for `counts` rows at `x`. Both ascend.

        With `over_knots`, the columns are orthogonal over the knots in place of the rows.
        """
        origin, cyclic = float(distinct[0]), period is not None
        unit = period or float(distinct[-1] - origin) or 1.0
        distinct, u = (distinct - origin) / unit, (x - origin) / unit
        if cyclic:
            order = np.argsort(u % 1)
            distinct, u, counts = np.append(np.sort(distinct % 1), 1.0), u[order] % 1, counts[order]
        distinct = _without_ties(distinct)
        if len(distinct) - cyclic < 3:
            where = " within its period" * cyclic
            raise ValueError(f"needs at least 3 distinct values{where}, or else a plain term")
        knots = _knots(distinct, min(k + cyclic, len(distinct)))
        cardinal = cls(0.0, 1.0, knots, cyclic, np.eye(len(knots) - cyclic))
        rows = cardinal.values if over_knots else cardinal._gram_root(u, counts / counts.sum())
        free = np.vander(knots[: len(knots) - cyclic], 2 - cyclic, increasing=True)
        # In this basis, which is orthonormal over the rows, the constant and x come first.
        basis = np.linalg.qr(free, mode="complete")[0]
        basis = basis @ np.linalg.inv(np.linalg.qr(rows @ basis, mode="r"))
        curved = basis[:, free.shape[1] :]
        B, D = cardinal._bands()
        _, roughness, turn = np.linalg.svd(
            np.linalg.solve(np.linalg.cholesky(B), D @ curved), full_matrices=False
        )
        if not roughness[-1] > MIN_SIZE_RATIO * roughness[0]:
            raise ValueError(
                "has values too unevenly spread for float64; transform them, as by log"
            )
        sizes = 1 / roughness[::-1]
        values = (curved @ turn[::-1].T * (sizes / np.linalg.norm(sizes))).T
        # Signs are arbitrary, so they are fixed by one rule: each column rises from the first knot.
        values *= np.where(values[:, 1] < values[:, 0], -1.0, 1.0)[:, None]
        mean = float(np.average(u, weights=counts))
        sd = float(np.sqrt(np.average((u - mean) ** 2, weights=counts)))
        return cls(origin, unit, knots, cyclic, values, (mean, sd), len(knots) == len(distinct))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Spline":
        arrays: dict[str, Any] = {key: np.array(record[key], float) for key in ("knots", "values")}
        return cls(**record | arrays)

    def record(self) -> dict[str, Any]:
        return {each.name: np.asarray(getattr(self, each.name)).tolist() for each in fields(self)}

    def line(self, x: Array) -> Array:
        """x, standardised over the rows of the fit. Shaped (1, row)."""
        return ((x - self.origin) / self.unit - self.moments[0])[None] / self.moments[1]

    def distances(self, x: Array) -> Array:
        """From each x to the nearest knot, in the units of u."""
        u = (x - self.origin) / self.unit
        u = u % 1 if self.cyclic else u
        j = self.knots[1:-1].searchsorted(u)
        return np.asarray(np.abs(u - self.knots[[j, j + 1]]).min(axis=0))

    @property
    def slack(self) -> float:
        """How far past its end knots a line may stand for the curve: about one knot's spacing."""
        return self.unit / len(self.knots)

    def reaches(self, low: float, high: float) -> bool:
        """Whether values from `low` to `high` are within the `slack` of the knots."""
        return self.cyclic or max(self.origin - low, high - self.origin - self.unit) <= self.slack

    def overhang(self, x: Array, low: float, high: float) -> Array:
        """How far x is above `high`, or minus how far below `low`, in lengths of `bend_length`."""
        return np.zeros(len(x)) if self.cyclic else (x - x.clip(low, high)) / self.bend_length

    @cached_property
    def bend_length(self) -> float:
        """The unit of x in which each column has ∫ f″² = 1, so that f″ is white noise of sd τ."""
        B, D = self._bands()
        kinks = D @ self.values[-1]  # the roughest for its size, which rounding harms the least
        return self.unit / float(np.cbrt(kinks @ np.linalg.solve(B, kinks)))

    def curves(self, x: Array) -> Array:
        """Shaped (column, row). Beyond the end knots each continues as a straight line."""
        from scipy import sparse

        u, knots = (x - self.origin) / self.unit, self.knots
        if self.cyclic:
            u %= 1
        j = (knots[1:-1, None] <= u).sum(axis=0, dtype=np.int16).astype(np.intp)  # beats bisection
        h = np.diff(knots)[j]
        b = (u - knots[j]) / h
        # The second derivative is 0 at an end knot, so dropping the cubes leaves the tangent.
        bends = [((c := s.clip(0, 1)) * c * c - s) * (h * h / 6) for s in (1 - b, b)]
        # Each row loads on β and γ at the two knots beside it.
        values = np.column_stack([1 - b, bends[0], b, bends[1]]).ravel()
        places = np.column_stack([2 * j + step for step in range(4)]).ravel()
        starts, shape = np.arange(0, len(values) + 1, 4), (len(u), len(self._at_knots))
        return np.asarray(sparse.csr_array((values, places, starts), shape) @ self._at_knots).T

    @cached_property
    def _at_knots(self) -> Array:
        """β and then γ at each knot in turn, with a column for each of the spline's."""
        B, D = self._bands()
        beta, gamma = self.values.T, np.linalg.solve(B, D @ self.values.T)
        if self.cyclic:
            beta, gamma = np.vstack([beta, beta[:1]]), np.vstack([gamma, gamma[:1]])
        else:
            gamma = np.pad(gamma, ((1, 1), (0, 0)))
        return np.hstack([beta, gamma]).reshape(2 * len(beta), -1)

    def _bands(self) -> tuple[Array, Array]:
        """B and D, with a row for each knot whose γ is free."""
        h, size = np.diff(self.knots), len(self.knots) - self.cyclic
        left, right = np.eye(size)[: len(h)], np.roll(np.eye(size), -1, axis=0)[: len(h)]
        rise, both = right - left, right + left
        B = (both.T * h) @ both / 4 + (rise.T * h) @ rise / 12
        D = -(rise.T / h) @ rise
        return (B, D) if self.cyclic else (B[1:-1, 1:-1], D[1:-1])

    def _gram_root(self, u: Array, shares: Array) -> Array:
        """A few rows with the columns' mean cross-products over the values u, which are in order.

        Between two knots each column is a cubic, which its values at four points determine.
        """
        points, parts = np.linspace(0, 1, 4), []
        from_points = np.linalg.inv(np.vander(points))
        starts, widths = self.knots[:-1], np.diff(self.knots)
        grid = starts[:, None] + widths[:, None] * points
        at_points = self.curves(grid.ravel()).T.reshape(len(starts), 4, -1)
        for j, (first, last) in enumerate(pairwise([0, *u.searchsorted(starts[1:]), len(u)])):
            t, root = (u[first:last] - starts[j]) / widths[j], np.sqrt(shares[first:last])
            powers = np.array([root * t * t * t, root * t * t, root * t, root]).T
            parts.append(np.linalg.qr(powers, mode="r") @ from_points @ at_points[j])
        return np.vstack(parts)


def _without_ties(u: Array) -> Array:
    """Of values in order. Both ends stay."""
    spread = u[3 * len(u) // 4] - u[len(u) // 4]
    kept = u[np.append(True, np.diff(u) > TIE * spread)]
    return np.append(kept[:-1], u[-1])


def _knots(u: Array, count: int) -> Array:
    """With a density that is the square root of the distinct values'.

    Even spacing would leave the bulk of a skewed x with few knots, and quantiles its tail. No gap
    between two values counts for more than one interval, so the values determine the spline.
    """
    ranks = np.linspace(0, len(u) - 1, min(len(u), QUANTILES_PER_KNOT * count))
    u = np.interp(ranks, np.arange(len(u)), u) if len(u) > 2 * len(ranks) else u
    lengths = np.sqrt(np.diff(u))
    without_longest = np.cumsum(np.sort(lengths))[::-1][: count - 1]
    interval = (without_longest / np.arange(count - 1, 0, -1)).min()
    along = np.append(0.0, lengths.clip(max=interval).cumsum())
    return np.asarray(np.interp(np.linspace(0, along[-1], count), along, u))
