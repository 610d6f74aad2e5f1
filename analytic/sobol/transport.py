"""A triangular map from normal scores z to the coordinates v, fitted so that v is nearly a density.

    vⱼ = mⱼ(earlier) + sⱼ(earlier) · hⱼ(zⱼ),    log Jacobian = Σ log sⱼ + log hⱼ′(zⱼ).

The mean m is linear in the earlier coordinates and quadratic in their smooth forms, log s is linear
in the latter, and h is a `Shape`. A scale's smooth form levels off as it vanishes, as the evidence
does, so nothing is extrapolated along its plateau. A poor fit costs points and no accuracy, since
the importance weights are exact.

Source: Marzouk, Moselhy, Parno and Spantini, "An introduction to sampling via measure transport".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from linbayes.analytic.rules.failure import not_converged
from linbayes.analytic.sobol.profiles import PROBES, Profiles
from linbayes.analytic.sobol.shape import Shape
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.types import Array, Indices

#: A probe counts while its score is below this. No sample reaches a rarer tail.
MAX_PROBE_SCORE = 7.0

#: A scale's smooth form levels off from half its median down.
PLATEAU_OFFSET = 0.7

#: A smooth form is flattened beyond this many sds, where few points fitted it.
SATURATION = 4.0

#: Only so many coordinates are multiplied with each other, which makes 78 products.
MAX_CROSSED = 12

#: s stays above its value at this quantile. Too wide a map wastes some points, and too narrow a one
#: gives a few of them all the weight.
LEAST_SPREAD_QUANTILE = 0.1

#: A coefficient of this many standard errors is halved, and a smaller one all but dropped.
SHRINKAGE = 2.0

#: Coordinates are ordered by the range between these quantiles, which a long plateau stretches.
RANGE_QUANTILES = 0.002, 0.998

#: A range that is less than this share of its ends holds only some thousands of float64's numbers.
MIN_RANGE = 1e-12


class SmoothForm(NamedTuple):
    """A coordinate's `Hyperparameter.smooth`, standardised."""

    hyperparameter: Hyperparameter
    threshold: float
    mean: float
    sd: float

    @classmethod
    def of_sample(cls, hyperparameter: Hyperparameter, v: Array, weights: Array) -> "SmoothForm":
        threshold = float(_quantile(v, 0.5, weights)) - PLATEAU_OFFSET
        values = hyperparameter.smooth(v, threshold)
        mean = float(weights @ values)
        sd = float(np.sqrt(weights @ (values - mean) ** 2))
        return cls(hyperparameter, threshold, mean, sd + 1e-12)

    def __call__(self, v: Array) -> Array:
        z = (self.hyperparameter.smooth(v, self.threshold) - self.mean) / self.sd
        return np.asarray(z / np.sqrt(1 + (z / SATURATION) ** 2))


class Predictors:
    """What the next coordinate is regressed on, a row for each. The first of each kind is 1."""

    def __init__(self, size: int, count: int) -> None:
        most = 1 + 3 * size + min(size, MAX_CROSSED) ** 2 // 2
        self._of_mean, self._of_spread = np.empty((most, count)), np.empty((size + 1, count))
        self._of_mean[0] = self._of_spread[0] = 1.0
        self.of_mean, self.of_spread = self._of_mean[:1], self._of_spread[:1]

    def add(self, centred: Array, smooth: Array) -> None:
        j, used = len(self.of_spread), len(self.of_mean)
        self._of_spread[j] = smooth
        self.of_spread = self._of_spread[: j + 1]
        partners = self.of_spread if j <= MAX_CROSSED else self.of_spread[::j]
        self.of_mean = self._of_mean[: used + 1 + len(partners)]
        self.of_mean[used] = centred
        np.multiply(partners, smooth, out=self.of_mean[used + 1 :])


class Conditional(NamedTuple):
    """One coordinate, given the earlier ones."""

    mean: Array
    log_spread: Array
    least_spread: float
    shape: Shape

    @classmethod
    def fitted(cls, earlier: Predictors, x: Array, weights: Array) -> "Conditional":
        """The mean by weighted least squares, and log E|residual| by Fisher scoring, in turn."""
        log_spread, least, spreads = np.zeros(len(earlier.of_spread)), 0.0, np.ones(len(x))
        for _ in range(2):
            mean = _regression(earlier.of_mean, x, weights / spreads**2)
            residuals = x - mean @ earlier.of_mean
            sizes = np.abs(residuals) / spreads
            log_spread += _regression(earlier.of_spread, sizes / (weights @ sizes) - 1, weights)
            fitted = _exp(log_spread @ earlier.of_spread)
            least = float(_quantile(fitted, LEAST_SPREAD_QUANTILE, weights))
            spreads = _soft_maximum(fitted, least)
        return cls(mean, log_spread, least, Shape.of_sample(residuals / spreads, weights))

    def __call__(self, earlier: Predictors, z: Array) -> tuple[Array, Array]:
        """The coordinate, and its slope in z."""
        spread = _soft_maximum(_exp(self.log_spread @ earlier.of_spread), self.least_spread)
        value, slope = self.shape(z)
        return self.mean @ earlier.of_mean + spread * value, spread * slope


@dataclass(frozen=True)
class FittedTransport:
    order: Indices
    """The widest coordinates come first. Where a scale may vanish if another takes its share, the
    other is then a smooth function of it."""
    centre: Array
    smooth_forms: list[SmoothForm]
    conditionals: list[Conditional]

    @classmethod
    def of_sample(
        cls, hyperparameters: Sequence[Hyperparameter], v: Array, weights: Array
    ) -> "FittedTransport":
        weights = weights / weights.sum()
        low, high = _quantile(v, RANGE_QUANTILES, weights)
        if not (high - low > MIN_RANGE * np.abs(high)).all():
            raise not_converged()
        order, centre, earlier = np.argsort(low - high), weights @ v, Predictors(*v.T.shape)
        smooth_forms, conditionals = [], []
        for k in order:
            smooth_forms.append(SmoothForm.of_sample(hyperparameters[k], v[:, k], weights))
            conditionals.append(Conditional.fitted(earlier, v[:, k] - centre[k], weights))
            earlier.add(v[:, k] - centre[k], smooth_forms[-1](v[:, k]))
        return cls(order, centre, smooth_forms, conditionals)

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """v, and the log Jacobian, for each row of scores."""
        v, log_jacobian = np.empty(z.shape, order="F"), np.zeros(len(z))
        earlier, parts = Predictors(*z.T.shape), (self.order, self.smooth_forms, self.conditionals)
        for k, smooth_form, conditional, scores in zip(*parts, z.T, strict=True):
            centred, slope = conditional(earlier, scores)
            v[:, k] = centred + self.centre[k]
            log_jacobian += np.log(slope)
            earlier.add(centred, smooth_form(v[:, k]))
        return v, log_jacobian


@dataclass(frozen=True)
class LaplaceTransport:
    """Before there is a sample: Laplace's approximation, bent along each of its axes.

    The signed root of twice a profile's drop is nearly a normal score.
    """

    profiles: Profiles
    shapes: list[Shape]

    @classmethod
    def along(cls, profiles: Profiles) -> "LaplaceTransport":
        shapes = []
        for drops in profiles.drops:
            z = np.append(np.sign(PROBES) * np.sqrt(2 * drops.clip(0)), 0.0)
            used = np.abs(z) < MAX_PROBE_SCORE
            distances = np.append(PROBES, 0.0)[used]
            shapes.append(Shape.through(z[used], distances, 1 / (1 + z[used] ** 2), 1.0))
        return cls(profiles, shapes)

    def __call__(self, z: Array) -> tuple[Array, Array]:
        pairs = zip(self.shapes, z.T, strict=True)
        distances, slopes = np.stack([shape(scores) for shape, scores in pairs], axis=1)
        v, log_jacobian = self.profiles.normal(distances.T)
        return v, np.log(slopes).sum(axis=0) + log_jacobian


def _regression(rows: Array, y: Array, weights: Array) -> Array:
    """Weighted least squares, with each slope then shrunk by how little it stands out.

    That is a ridge whose prior sds are the first estimates over `SHRINKAGE`.
    """
    weights = weights / weights.sum()
    weighted = rows * weights
    gram, products = weighted @ rows.T, weighted @ y
    gram += np.diag(1e-9 * gram.diagonal() + 1e-300)  # a smooth form may be its coordinate
    first = np.linalg.solve(gram, products)
    freedom = max(1 / float(weights @ weights) - len(rows), 1.0)
    noise = weights @ (y - first @ rows) ** 2 / freedom
    ridge = SHRINKAGE**2 * noise / (first**2 + 1e-100)
    ridge[0] = 0.0
    return np.asarray(np.linalg.solve(gram + np.diag(ridge), products))


def _exp(log_spread: Array) -> Array:
    """Held to what `_soft_maximum` can take, since a fit to a poor sample can be wild."""
    return np.asarray(np.exp(log_spread.clip(-100, 100)))


def _soft_maximum(values: Array, least: float) -> Array:
    """Smooth, since a kink would slow the convergence of Sobol points."""
    return np.asarray(np.sqrt(np.hypot(values * values, least * least)))


def _quantile(values: Array, q: float | tuple[float, ...], weights: Array) -> Array:
    return np.asarray(np.quantile(values, q, axis=0, weights=weights, method="inverted_cdf"))
