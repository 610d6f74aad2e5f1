"""Coordinates u in which some draws are roughly standard normal.

    x = centre + root · (shift + scale · sinh(a·u + c)),    entry by entry within the brackets.

The root removes the correlations that stand out from noise. The sinh, Johnson's S_U, gives each
entry its skew and tails. Those are never lighter than a normal's by much, so a move proposes
points beyond the draws. A poor chart makes a move timid, and never wrong.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from linbayes.models.types import Array

#: Each entry is matched at the normal scores ±1 and ±3 times this, which 2,000 draws fix well.
KNOT = 0.6

#: The least a. The sinh is then straight, for all purposes.
MIN_BEND = 0.02

#: The most |tanh c|. At 1 the law is log-normal, and has a bound that no move could cross.
MAX_LEAN = 0.9

#: The correlations are fitted to this many draws at the most, since the cost is cubic.
MAX_DRAWS = 2000

#: A direction with a smaller variance than this, in correlations, is rounding.
MIN_VARIANCE = 1e-14


@dataclass(frozen=True, eq=False)
class Root:
    """diag(sds) · (I + axesᵀ · diag(stretches − 1) · axes), with orthonormal axes as rows."""

    sds: Array
    axes: Array
    stretches: Array

    @classmethod
    def fitted(cls, deviations: Array) -> "Root":
        """Eigenvalues within Marchenko and Pastur's range for pure noise are taken as equal."""
        deviations = deviations[:: math.ceil(len(deviations) / MAX_DRAWS)]
        count, size = deviations.shape
        units = _positive(np.median(np.abs(deviations), axis=0))
        # Shrinking whole rows tames heavy tails, and keeps every linear relation among entries.
        rows = deviations / units
        rows /= np.sqrt(1 + np.mean(rows**2, axis=1, keepdims=True))
        norms = _positive(np.linalg.norm(rows, axis=0))
        rows /= norms
        variances, vectors = np.linalg.eigh(rows.T @ rows if size <= count else rows @ rows.T)
        noise = math.sqrt(2 * size / count)  # a chain's draws count for about half
        kept = (variances > (1 + noise) ** 2) | (noise < 1) & (variances < (1 - noise) ** 2)
        variances, axes = variances[kept].clip(MIN_VARIANCE), vectors[:, kept].T
        if size > count:
            axes = axes @ rows / np.sqrt(variances)[:, None]
        rest = (size - variances.sum()) / (size - len(axes)) if len(axes) < size else 1.0
        return cls(units * norms, axes, np.sqrt(variances / max(rest, MIN_VARIANCE)))

    def times(self, z: Array) -> Array:
        return self._stretched(z, self.stretches) * self.sds

    def transpose_times(self, z: Array) -> Array:
        return self._stretched(z * self.sds, self.stretches)

    def solve(self, x: Array) -> Array:
        return self._stretched(x / self.sds, 1 / self.stretches)

    def _stretched(self, z: Array, factors: Array) -> Array:
        return z + (z @ self.axes.T * (factors - 1)) @ self.axes if len(factors) else z


@dataclass(frozen=True, eq=False)
class Chart:
    """Points are rows."""

    centre: Array
    root: Root
    shift: Array
    scale: Array
    a: Array
    c: Array

    @classmethod
    def fitted(cls, x: Array) -> "Chart":
        """The gaps between the four matched quantiles are as cosh(c − h), cosh c and cosh(c + h),
        with h = 2·a·`KNOT` (Slifker and Shapiro, 1980)."""
        centre = np.median(x, axis=0)
        root = Root.fitted(x - centre)
        knots = np.quantile(root.solve(x - centre), ndtr(KNOT * np.array([-3, -1, 1, 3])), axis=0)
        lower, middle, upper = _positive(np.diff(knots, axis=0))
        cosh_h, lean = (upper + lower) / (2 * middle), (upper - lower) / (2 * middle)
        h = np.maximum(np.arccosh(cosh_h.clip(1)), np.arcsinh(np.abs(lean) / MAX_LEAN))
        h = h.clip(2 * KNOT * MIN_BEND)
        c = np.arctanh(lean / np.sinh(h))
        scale = middle / (2 * np.cosh(c) * np.sinh(h / 2))
        return cls(centre, root, knots[1] - scale * np.sinh(c - h / 2), scale, h / (2 * KNOT), c)

    def coordinates(self, x: Array) -> Array:
        z = self.root.solve(x - self.centre)
        return np.asarray((np.arcsinh((z - self.shift) / self.scale) - self.c) / self.a)

    def points(self, u: Array) -> tuple[Array, Array, Array]:
        """x, and the sinh and cosh behind it, which the two methods below take."""
        half = np.exp(self.a * u + (self.c - math.log(2)))
        other = 0.25 / half
        sinh, cosh = half - other, half + other
        return self.centre + self.root.times(self.shift + self.scale * sinh), sinh, cosh

    def log_jacobian(self, cosh: Array) -> Array:
        """Up to a constant."""
        return np.asarray(np.log(cosh).sum(axis=1))

    def gradient(self, by_x: Array, sinh: Array, cosh: Array) -> Array:
        """That of the log density of u, from that of x."""
        by_z = self.root.transpose_times(by_x)
        return np.asarray(self.a * (by_z * self.scale * cosh + sinh / cosh))


def _positive(spreads: Array) -> Array:
    """Draws that mostly repeat one value have no spread, and any will do for them."""
    return np.where(spreads > 0, spreads, 1.0)
