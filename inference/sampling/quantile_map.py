"""Changes of variable for a scale: from a score z, by way of an unbounded v, to t = log scale.

    v(z) ≈ F⁻¹(Φ(z)),    with F the posterior CDF of v,

so z is nearly standard normal. A cubic spline stands in for it, elementwise on any shape.
"""

import math

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.special import ndtr, ndtri

from linbayes.analytic.rules.rule import Marginal
from linbayes.models.priors.support import Support
from linbayes.models.types import Array

#: A map follows its distribution between these scores, and is straight beyond them.
SCORES = np.arange(-4.5, 4.6, 0.5)

#: Each round cuts the rough pieces in three, so the last ones are too narrow for NUTS to land in.
MAX_ROUNDS = 15

#: Only rounding noise asks for this many new points at once.
MAX_POINTS = 1000


class QuantileMap:
    """An increasing piecewise cubic v(z), through some points with some slopes."""

    def __init__(self, z: Array, v: Array, slopes: Array) -> None:
        self.z, self.v = z, v
        secants = np.diff(v) / np.diff(z)
        # Within three times its secant at both ends, a cubic is increasing.
        limits = 2.9 * np.minimum(np.append(secants[0], secants), np.append(secants, secants[-1]))
        self._slopes = np.fmin(slopes, limits).clip(1e-6 * limits)
        self._spline = CubicHermiteSpline(z, v, self._slopes)

    @classmethod
    def from_moments(cls, t: Array, weights: Array) -> "QuantileMap | None":
        """Cornish and Fisher's, for weighted values that are close to Gaussian; else None."""
        mean = weights @ t
        sd = math.sqrt(weights @ (t - mean) ** 2)
        scores = (t - mean) / sd
        squares = scores * scores
        skewness, kurtosis = weights @ (squares * scores), weights @ (squares * squares) - 3
        z = np.array([-6.0, SCORES[0], 0.0, SCORES[-1], 6.0])
        values = z + skewness * (z**2 - 1) / 6
        # A tail that ends much sooner than a Gaussian's is a wall, at which NUTS diverges.
        reached = scores[weights > 1e-15]
        walled = reached.min() > values[0] or reached.max() < values[-1]
        if walled or abs(skewness) > 0.45 or abs(kurtosis) > 0.5:
            return None
        return cls(z[1:-1], mean + sd * values[1:-1], sd * (1 + skewness * z[1:-1] / 3))

    @classmethod
    def from_marginal(cls, marginal: Marginal, support: Support) -> "QuantileMap":
        """One that makes z standard normal, also across the marginal's jumps and valleys."""

        def exact(v: Array) -> tuple[Array, Array]:
            t, log_slope = support.to_coordinate(v)
            z = ndtri(marginal.cdf(t))
            with np.errstate(divide="ignore", invalid="ignore"):
                return z, np.exp(-(z**2) / 2 - log_slope) / math.sqrt(2 * math.pi) / marginal.pdf(t)

        v, wanted = np.empty(0), SCORES
        for _ in range(MAX_ROUNDS):
            v = np.union1d(v, support.to_line(marginal.quantile(ndtr(wanted))))
            z, slopes = exact(v)
            distinct = np.append(True, z[1:] > np.maximum.accumulate(z)[:-1] + 1e-10)
            to_v = cls(z[distinct], v[distinct], slopes[distinct])
            step = np.diff(to_v.z)
            thirds = to_v.z[:-1] + step * np.array([[1 / 3], [2 / 3]])
            error = np.abs(exact(to_v(thirds)[0])[0] - thirds).max(axis=0)
            # The log density's gradient is off by about 30 · error / step², and the CDF by 1e-11.
            rough = error > 0.003 * step**2 + 1e-11 * np.exp(thirds[0] ** 2 / 2)
            wanted = thirds[:, rough].ravel()
            if not 0 < len(wanted) < MAX_POINTS:
                break
        return to_v

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """v, and log dv/dz."""
        inside = z.clip(self.z[0], self.z[-1])
        slope = self._spline(inside, 1)
        return self._spline(inside) + slope * (z - inside), np.log(slope)

    def inverse(self, v: float) -> float:
        if self.v[0] < v < self.v[-1]:
            return float(self._spline.solve(v, extrapolate=False)[0])
        end = 0 if v <= self.v[0] else -1
        return float(self.z[end] + (v - self.v[end]) / self._slopes[end])


IDENTITY = QuantileMap(np.array([-1.0, 1.0]), np.array([-1.0, 1.0]), np.ones(2))
