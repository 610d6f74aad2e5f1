"""A triangular map from scores z to the coordinates v, fitted so that v is nearly the posterior.

    vⱼ = mⱼ(earlier) + exp(sⱼ(earlier)) · hⱼ(zⱼ),

with m quadratic, s linear, and h increasing. Its log Jacobian is Σ sⱼ + log hⱼ′(zⱼ). A poor fit
costs nodes, not accuracy, since the importance weights are exact.

Source: Marzouk, Moselhy, Parno and Spantini, "An introduction to sampling via measure transport".
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

from linbayes.analytic.rules.ascent import Objective, Peak
from linbayes.models.types import Array, Indices

#: h′ passes from one slope to the next at each of these scores, over about `BEND`.
KNOTS, BEND = np.array([-3.0, -1.5, 0.0, 1.5, 3.0]), 1.2

#: No slope of h is less than this share of the typical one.
MIN_SLOPE = 0.15

#: m's curvature and s see the earlier scores flattened beyond this, where few nodes fitted them.
SATURATION = 4.0

#: With more earlier coordinates than this, m has their squares but not their products.
MAX_CROSSED = 7

#: The distances, in sds at the peak, at which the density is first probed along each axis.
PROBES = np.array([-14, -6, -3.2, -1.5, 1.5, 3.2, 6, 14])

#: A probe counts while its score is below this.
MAX_PROBE_SCORE = 7.0


class Shape(NamedTuple):
    """h, whose slope is a smooth average of `slopes`, and which is straight far out."""

    level: float
    slopes: Array

    @classmethod
    def through(cls, z: Array, values: Array, weights: Array, typical: float) -> "Shape":
        """By least squares, with neighbouring slopes drawn together where few points decide."""
        basis = (
            np.column_stack([np.ones(len(z)), -np.ones(len(z)), _ramps(z)[0]]) * weights[:, None]
        )
        smooth = 0.03 * weights.max() * np.diff(np.eye(basis.shape[1])[2:], axis=0)
        floor = MIN_SLOPE * typical
        excess = np.append((values - floor * z) * weights, np.zeros(len(smooth)))
        up, down, *slopes = nnls(np.vstack([basis, smooth]), excess)[0]
        return cls(up - down, np.array(slopes) + floor)

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """h and h′."""
        ramps, shares = _ramps(z)
        return self.level + ramps @ self.slopes, shares @ self.slopes


class Profiles(NamedTuple):
    """The log density along the axes of Laplace's approximation at a peak."""

    peak: Peak
    order: Indices
    """The narrowest coordinates come first: a wide one's long tail would drag the later ones."""
    root: Array
    """Cholesky's factor of the covariance, in that order. Its columns are the axes."""
    points: Array
    drops: Array
    """From the peak's height to that at each point, shaped (axis, probe)."""

    @classmethod
    def of(cls, log_density: Objective, peak: Peak) -> "Profiles":
        size = len(peak.position)
        cov = peak.root @ peak.root.T
        order = np.argsort(cov.diagonal())
        root = np.linalg.cholesky(cov[np.ix_(order, order)])
        points = peak.position + PROBES[:, None] * root.T[:, None, np.argsort(order)]
        drops = peak.height - log_density(points.reshape(-1, size)).reshape(size, -1)
        return cls(peak, order, root, points, drops.clip(0, 1e6))

    def drop(self, v: Array) -> Array:
        """The sum of the axes' drops, each continued beyond its last probe in proportion."""
        distances = np.linalg.solve(self.root, (v - self.peak.position)[:, self.order].T)
        middle = len(PROBES) // 2
        at, drops = np.insert(PROBES, middle, 0.0), np.insert(self.drops, middle, 0.0, axis=1)
        each = [np.interp(x, at, own) for x, own in zip(distances, drops, strict=True)]
        return np.asarray((each * np.maximum(np.abs(distances) / PROBES[-1], 1)).sum(axis=0))


class Component(NamedTuple):
    linear: Array
    """On the earlier v, about the transport's centre."""
    curved: Array
    """On `_features` of the earlier scores."""
    spread: Array
    shape: Shape


@dataclass(frozen=True)
class Transport:
    order: Indices
    centre: Array
    components: list[Component]

    @classmethod
    def along(cls, profiles: Profiles) -> "Transport":
        """Laplace's approximation, bent along each axis to follow the deviance's signed root."""
        peak, order, root, _, drops = profiles
        size = len(order)
        linear = np.eye(size) - root.diagonal()[:, None] * np.linalg.inv(root)
        components = []
        for j, drop in enumerate(drops):
            z = np.sign(PROBES) * np.sqrt(2 * drop)
            used = np.abs(z) < MAX_PROBE_SCORE
            z, offsets = np.append(z[used], 0.0), np.append(PROBES[used], 0.0) * root[j, j]
            shape = Shape.through(z, offsets, 1 / (1 + z**2), root[j, j])
            flat = np.zeros(_features(np.zeros((1, j))).shape[1])
            components.append(Component(linear[j, :j], flat, np.zeros(j), shape))
        return cls(order, peak.position[order], components)

    @classmethod
    def fitted(cls, order: Indices, v: Array, weights: Array) -> "Transport":
        """To weighted points, one coordinate after another."""
        weights = weights / weights.sum()
        centre, effective = weights @ v[:, order], 1 / float(weights @ weights)
        x, scores, components = v[:, order] - centre, np.empty(v.shape), []
        for j in range(len(order)):
            earlier = _saturated(scores[:, :j])
            columns = np.column_stack([x[:, :j], _features(earlier)])
            spread, sds = np.zeros(j), np.ones(len(x))
            for _ in range(2):  # the mean and the spread each improve the other's fit
                coef = _regression(columns, x[:, j], weights / sds**2, effective, free=j + 1)
                residuals = x[:, j] - columns @ coef
                spread += _log_spread(earlier, residuals / sds, weights, effective)
                sds = np.exp(earlier @ spread)
            shape, scores[:, j] = _marginal_shape(residuals / sds, weights, effective)
            components.append(Component(coef[:j], coef[j:], spread, shape))
        return cls(order, centre, components)

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """v, and the log Jacobian, for each row of scores."""
        x, log_jacobian, saturated = np.empty(z.shape, order="F"), np.zeros(len(z)), _saturated(z)
        for j, (linear, curved, spread, shape) in enumerate(self.components):
            (value, slope), log_sd = shape(z[:, j]), saturated[:, :j] @ spread
            mean = x[:, :j] @ linear + _features(saturated[:, :j]) @ curved
            x[:, j] = mean + np.exp(log_sd) * value
            log_jacobian += log_sd + np.log(slope)
        return (x + self.centre)[:, np.argsort(self.order)], log_jacobian


def _ramps(z: Array) -> tuple[Array, Array]:
    """Increasing functions that sum to z, and their derivatives, which sum to 1; a column each."""
    x = z - KNOTS[:, None]
    distance = np.sqrt(x * x + BEND**2)
    nothing = np.zeros((1, len(z)))
    ramps = np.concatenate([z[None], (x + distance) / 2, nothing])
    steps = np.concatenate([nothing + 1, (1 + x / distance) / 2, nothing])
    return (ramps[:-1] - ramps[1:]).T, (steps[:-1] - steps[1:]).T


def _saturated(z: Array) -> Array:
    return np.asarray(z / np.sqrt(1 + (z / SATURATION) ** 2))


def _features(z: Array) -> Array:
    """1, z, and its squares and products."""
    size, rows = z.shape[1], np.ascontiguousarray(z.T)
    i, j = np.triu_indices(size) if size <= MAX_CROSSED else (np.arange(size),) * 2
    return np.concatenate([np.ones((1, len(z))), rows, rows[i] * rows[j]]).T


def _regression(columns: Array, y: Array, weights: Array, effective: float, free: int) -> Array:
    """Weighted least squares. All but the first `free` coefficients are shrunk a little."""
    weighted = columns.T * weights
    gram = weighted @ columns
    ridge = np.where(np.arange(len(gram)) < free, 1e-9, 20 / effective)
    return np.asarray(np.linalg.solve(gram + np.diag(ridge * gram.diagonal()), weighted @ y))


def _log_spread(z: Array, residuals: Array, weights: Array, effective: float) -> Array:
    """One step of Fisher scoring for the slopes of log E|residual|."""
    sizes = np.abs(residuals) / (weights @ np.abs(residuals))
    columns = np.column_stack([np.ones(len(z)), z])
    return _regression(columns, sizes - 1, weights, effective, free=1)[1:]


def _marginal_shape(values: Array, weights: Array, effective: float) -> tuple[Shape, Array]:
    """The h that makes weighted values from normal scores, and each value's score."""
    order = np.argsort(values)
    ranked, below = values[order], weights[order].cumsum() - weights[order] / 2
    reach = float(-ndtri(min(1 / effective, 0.05)))
    z = np.linspace(-reach, reach, 25)
    ranked_scores = ndtri(below.clip(1e-9, 1 - 1e-9))
    quantiles = np.interp(z, ranked_scores, ranked)
    shape = Shape.through(z, quantiles, np.exp(-(z**2) / 8), float(np.ptp(quantiles)) / (2 * reach))
    scores = np.empty(len(values))
    scores[order] = ranked_scores
    return shape, scores
