"""Weighted mixtures of Gaussians: F(x) = Σ weightᵢ · Φ((x − meanᵢ) / sdᵢ)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from linbayes.models.types import EPS, Array

#: No variance is quite zero, so that a constant has a CDF too.
MIN_VARIANCE = 1e-300

#: Halley's method cubes the error, so after a step from within this many scores it is at rounding.
LAST_STEP = 1e-4

#: Where it fails the bracket is halved, and so many halvings close any that float64 can hold.
MAX_STEPS = 200


@dataclass(frozen=True, eq=False)
class Mixture:
    """The arrays are shaped (component, mixture)."""

    weights: Array
    means: Array
    variances: Array

    @cached_property
    def sds(self) -> Array:
        return np.sqrt(np.maximum(self.variances, MIN_VARIANCE))

    def scores(self, values: Array | float) -> Array:
        return (values - self.means) / self.sds

    def cdfs(self, values: Array, upper: bool = False) -> Array:
        """Each component's probability up to the values, or with `upper` above them."""
        scores = self.scores(values)
        if not self.variances.all():  # a constant's CDF is a step, 1 at the constant itself
            scores[(self.variances == 0) & (scores == 0)] = np.inf
        return np.asarray(ndtr(-scores if upper else scores))

    def log_densities(self, values: Array | float) -> Array:
        """Of each component."""
        return log_normal(values, self.means, np.maximum(self.variances, MIN_VARIANCE))

    def quantile(self, q: float) -> Array:
        """A mixture of points alone has the sample quantile, since its weights are then equal."""
        smooth, used = self.variances.any(axis=0), self.weights > 0
        result = np.full(len(smooth), np.inf if q else -np.inf)
        if not smooth.all():
            result[~smooth] = np.quantile(self.means[:, ~smooth], q, axis=0)
        if 0 < q < 1 and smooth.any():
            part = np.s_[:, :] if used.all() and smooth.all() else np.ix_(used, smooth)
            result[smooth] = _quantile(self.weights[used], self.means[part], self.sds[part], q)
        return result


def log_normal(values: Array | float, means: Array, variances: Array) -> Array:
    return np.asarray(-((values - means) ** 2 / variances + np.log(2 * math.pi * variances)) / 2)


def _quantile(weights: Array, means: Array, sds: Array, q: float) -> Array:
    """By Halley's method on the normal score of the CDF, which is nearly linear.

    The components' own quantiles bracket it. A step that leaves the bracket halves it instead, on
    an arcsinh scale since heavy tails make it vast.
    """
    if q > 0.5:
        return -_quantile(weights, -means, sds, 1 - q)
    target, precisions = float(ndtri(q)), 1 / sds
    components = means + target * sds
    low, high = components.min(axis=0), components.max(axis=0)
    scale = 1 / (weights @ precisions)  # a harmonic mean, which heavy tails leave finite
    centre = (weights @ (means * precisions)) * scale
    result = np.clip(centre + target * scale, low, high)
    active, x = np.arange(len(result)), result.copy()
    with np.errstate(all="ignore"):
        for _ in range(MAX_STEPS):
            score, slope, curvature = _normal_score(weights, (x - means) * precisions, precisions)
            excess = score - target
            low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
            x = x - excess / (slope - excess * curvature / 2)
            inside = (x >= low) & (x <= high)
            halfway = (np.arcsinh((low - centre) / scale) + np.arcsinh((high - centre) / scale)) / 2
            x = np.where(inside, x, np.clip(centre + scale * np.sinh(halfway), low, high))
            result[active] = x
            close = inside & (np.abs(excess) * (1 + np.abs(curvature / slope)) < LAST_STEP)
            going = ~close & (high - low > 2 * EPS * np.maximum(np.abs(low), np.abs(high)))
            if not going.any():
                break
            if not going.all():
                active, means, precisions = active[going], means[:, going], precisions[:, going]
                x, low, high, centre, scale = (a[going] for a in (x, low, high, centre, scale))
    return np.asarray(result)


def _normal_score(weights: Array, z: Array, precisions: Array) -> tuple[Array, Array, Array]:
    """s = Φ⁻¹(F) at the components' scores z, with s′ = f/φ(s) and s″/s′ = s·s′ + f′/f."""
    score, densities = ndtri(weights @ ndtr(z)), np.exp(-z * z / 2) * precisions
    density = weights @ densities
    slope = density * np.exp(score * score / 2)
    return score, slope, score * slope - weights @ (densities * z * precisions) / density
