"""Coordinates u in which some draws are roughly standard normal.

    x = centre + root · (shift + scale · sinh(a·u + c)),    entry by entry within the brackets.

The root removes the correlations that stand out from noise in the draws, and then those that their
gradients show. The sinh, Johnson's S_U, gives each entry its skew and tails. Those are never
lighter than a normal's by much, so a move proposes points beyond the draws. A poor chart makes a
move timid, and never wrong.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from linbayes.models.types import Array

#: At rows of points: the log density up to a constant, and its gradient if there is one.
type LogDensity = Callable[[Array], tuple[Array, Array | None]]

#: Each entry is matched at the normal scores ±1 and ±3 times this, which 2,000 draws fix well.
KNOT = 0.6

#: The least a. The sinh is then straight, for all purposes.
MIN_BEND = 0.02

#: The most |tanh c|. At 1 the law is log-normal, and has a bound that no move could cross.
MAX_LEAN = 0.9

#: The correlations are fitted to this many draws at the most, since the cost is cubic.
MAX_DRAWS = 2000

#: Products of NUTS's draws have an autocorrelation time between these. Narrow axes are judged by
#: the first and wide ones by the second, since noise that is taken for a wide axis shortens every
#: step, and so does a narrow axis that is taken for noise.
NOISE_TIMES = 2, 4

#: A direction with a smaller variance than this, in correlations, is rounding.
MIN_VARIANCE = 1e-14

#: Gradients at so many draws correct so many axes: one or two for each scale and each intercept.
#: The steps of the power method that find those need not converge, since any axes will do.
GRADIENT_DRAWS, GRADIENT_AXES, POWER_STEPS = 500, 16, 3

#: A stretch by less than this gains less than it costs at every step.
MIN_FACTOR = 1.15

#: Squares of this stay within the range of float64.
MAX_MISFIT = 1e100


class Stretch(NamedTuple):
    """I + axesᵀ · diag(factors − 1) · axes, with orthonormal axes as rows."""

    axes: Array
    factors: Array

    def times(self, z: Array, power: int = 1) -> Array:
        if not len(self.factors):
            return z
        return np.asarray(z + (z @ self.axes.T * (self.factors**power - 1)) @ self.axes)

    @classmethod
    def by_gradients(cls, z: Array, gradients: Array) -> "Stretch":
        """Of roughly standard normal draws, along the axes where their gradients differ from −z.

        If a normal has the covariance Σ, any draws with the second moments S have gradients with
        G = Σ⁻¹SΣ⁻¹. So Σ follows with no sampling noise, even from fewer draws than entries:

            S = CCᵀ,    CᵀGC = V·diag(λ)·Vᵀ,    Σ = CV·diag(λ)^(−1/2)·VᵀCᵀ.

        A smooth density has λ ≥ 1, by Cramér and Rao. Less comes of a bound that gradients miss.
        """
        misfits = np.nan_to_num(z + gradients, posinf=0.0, neginf=0.0).clip(-MAX_MISFIT, MAX_MISFIT)
        taming = _taming(misfits)
        taming /= np.sqrt(np.mean(taming**2) * len(z))
        z, misfits = taming * z, taming * misfits
        basis = misfits[:: math.ceil(len(z) / GRADIENT_AXES)].T
        for _ in range(POWER_STEPS):
            basis = np.linalg.qr(misfits.T @ (misfits @ basis))[0]
        C = np.linalg.qr(z @ basis, mode="r").T
        _, roots, V = np.linalg.svd((misfits - z) @ basis @ C, full_matrices=False)
        axes, factors, _ = np.linalg.svd(C @ V.T / np.sqrt(roots.clip(1.0)))
        factors = factors.clip(math.sqrt(MIN_VARIANCE))
        kept = np.abs(np.log(factors)) > math.log(MIN_FACTOR)
        return cls((basis @ axes[:, kept]).T, factors[kept])


@dataclass(frozen=True, eq=False)
class Root:
    """diag(sds) times each of the stretches in turn."""

    sds: Array
    stretches: tuple[Stretch, ...]

    @classmethod
    def fitted(cls, deviations: Array) -> "Root":
        """Eigenvalues within Marchenko and Pastur's range for pure noise are taken as equal."""
        deviations = deviations[:: math.ceil(len(deviations) / MAX_DRAWS)]
        count, size = deviations.shape
        units = _positive(np.median(np.abs(deviations), axis=0))
        rows = deviations / units
        rows *= _taming(rows)
        norms = _positive(np.linalg.norm(rows, axis=0))
        rows /= norms
        variances, vectors = np.linalg.eigh(rows.T @ rows if size <= count else rows @ rows.T)
        low, high = np.sqrt(np.array(NOISE_TIMES) * size / count)
        kept = (variances > (1 + high) ** 2) | (low < 1) & (variances < (1 - low) ** 2)
        variances, axes = variances[kept].clip(MIN_VARIANCE), vectors[:, kept].T
        if size > count:
            axes = axes @ rows / np.sqrt(variances)[:, None]
        rest = (size - variances.sum()) / (size - len(axes)) if len(axes) < size else 1.0
        return cls(units * norms, (Stretch(axes, np.sqrt(variances / max(rest, MIN_VARIANCE))),))

    def refined(self, deviations: Array, gradients: Array) -> "Root":
        z = self.solve(deviations)
        sd = _positive(np.median(np.abs(z))) / ndtri(0.75)
        more = Stretch.by_gradients(z / sd, self.transpose_times(gradients) * sd)
        return Root(self.sds, (*self.stretches, more))

    def times(self, z: Array) -> Array:
        for stretch in reversed(self.stretches):
            z = stretch.times(z)
        return z * self.sds

    def transpose_times(self, z: Array) -> Array:
        return self._in_turn(z * self.sds, 1)

    def solve(self, x: Array) -> Array:
        return self._in_turn(x / self.sds, -1)

    def _in_turn(self, z: Array, power: int) -> Array:
        for stretch in self.stretches:
            z = stretch.times(z, power)
        return z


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
    def fitted(cls, x: Array, density: LogDensity) -> "Chart":
        """The gaps between the four matched quantiles are as cosh(c − h), cosh c and cosh(c + h),
        with h = 2·a·`KNOT` (Slifker and Shapiro, 1980)."""
        centre = np.median(x, axis=0)
        root = Root.fitted(x - centre)
        some = x[:: math.ceil(len(x) / GRADIENT_DRAWS)]
        if (gradients := density(some)[1]) is not None:
            root = root.refined(some - centre, gradients)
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


def _taming(rows: Array) -> Array:
    """Shrinking whole rows tames heavy tails, and keeps every linear relation among entries."""
    return np.asarray(1 / np.sqrt(1 + np.mean(rows**2, axis=1, keepdims=True)))


def _positive(spreads: Array) -> Array:
    """Draws that mostly repeat one value have no spread, and any will do for them."""
    return np.where(spreads > 0, spreads, 1.0)
