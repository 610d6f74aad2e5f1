"""Priors as plain numbers, and each hyperparameter as a function of an unbounded coordinate t."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

FAMILIES = {
    "Exponential": lambda lam: stats.expon(scale=1 / lam),
    "HalfCauchy": lambda beta: stats.halfcauchy(scale=beta),
    "HalfNormal": lambda sigma: stats.halfnorm(scale=sigma),
    "InverseGamma": lambda alpha, beta: stats.invgamma(alpha, scale=beta),
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
}


@dataclass(frozen=True)
class Priors:
    weights: list
    """Their names."""
    location: np.ndarray
    centre: np.ndarray
    """The intercept's prior is on Intercept + centre · w."""
    terms: list
    hyperpriors: dict
    """For each scale's name, its family and that one's parameters."""
    curves: dict
    """The columns of the smooths, and of what walks and seasons leave open."""


class Scale:
    """e^t; or, under an upper bound, that bound over 1 + e^−t."""

    least_unit = 0.0

    def __init__(self, hyperprior, size):
        """At `size` this scale alone would explain y."""
        family, parameters = hyperprior
        self.prior = FAMILIES[family](**parameters)
        self.size, self.upper = size, self.prior.support()[1]
        # From far below any noise, to the intercepts of a column that is 1,000 sds from zero.
        self.box = (np.log(size) - 10, np.log(size) + 9) if np.isinf(self.upper) else (-12, 3)

    def value(self, t):
        return np.exp(t) if np.isinf(self.upper) else self.upper * special.expit(t)

    def log_density(self, t):
        value = self.value(t)
        log_slope = np.log(value) + (0 if np.isinf(self.upper) else special.log_expit(-t))
        return self.prior.logpdf(value) + log_slope


class Correlation:
    """r = tanh t, with a density in proportion to (1 − r²)^(η − 1)."""

    box = (-4, 4)
    value = staticmethod(np.tanh)

    def __init__(self, eta, least_unit):
        self.eta, self.least_unit = eta, least_unit

    def log_density(self, t):
        return -2 * self.eta * np.log(np.cosh(t)) - special.betaln(0.5, self.eta)


@dataclass(frozen=True)
class ScaledPrior:
    """weights = root · scale · ξ, with ξ standard normal. With no root, their prior is flat."""

    weights: list
    root: np.ndarray | None
    scale: str | None = None

    def hyperparameters(self, hyperpriors, sizes):
        """`sizes` holds, for each ξ, the sd at which it alone would explain y."""
        if self.scale is None:
            return {}
        return {self.scale: Scale(hyperpriors[self.scale], np.sum(sizes**-2.0) ** -0.5)}

    def loadings(self, unit, t, values):
        """From those at unit scales, shaped (ξ, row), to those at each node."""
        return unit if self.scale is None else values[self.scale][:, None, None] * unit

    def reported(self, t, values):
        """The hyperparameters that results show otherwise than the prior states them."""
        return {}


@dataclass(frozen=True)
class TensorPrior:
    """Independent weights, whose precision is the sum of each scale's shares over its square."""

    weights: list
    shares: dict
    """By the scale's name."""

    @property
    def root(self):
        return np.eye(len(self.weights))

    def hyperparameters(self, hyperpriors, sizes):
        return {name: Scale(hyperpriors[name], np.sum(sizes**-2.0) ** -0.5) for name in self.shares}

    def loadings(self, unit, t, values):
        precisions = sum(own / values[name][:, None] ** 2 for name, own in self.shares.items())
        return precisions[:, :, None] ** -0.5 * unit

    def reported(self, t, values):
        return {}


@dataclass(frozen=True)
class CorrelatedPrior:
    """Each level's intercept at x = `centre`, and its slope. The intercepts come first."""

    weights: list
    first: str
    second: str
    correlation: str
    eta: float
    centre: float

    @property
    def root(self):
        return np.kron([[1, -self.centre], [0, 1]], np.eye(len(self.weights) // 2))

    def hyperparameters(self, hyperpriors, sizes):
        halves = zip((self.first, self.second), np.split(sizes, 2), strict=True)
        sds = {name: Scale(hyperpriors[name], np.sum(own**-2.0) ** -0.5) for name, own in halves}
        return sds | {self.correlation: Correlation(self.eta, least_unit=0.1)}

    def loadings(self, unit, t, values):
        first, shared, own = (each[:, None, None] for each in self._cholesky(t, values))
        intercepts, slopes = np.split(unit, 2)
        return np.concatenate([first * intercepts + shared * slopes, own * slopes], axis=1)

    def reported(self, t, values):
        """Those of the intercept at x = 0."""
        first, shared, own = self._cholesky(t, values)
        sd = np.hypot(first - self.centre * shared, self.centre * own)
        correlation = (first * values[self.correlation] - self.centre * values[self.second]) / sd
        return {self.first: sd, self.correlation: correlation}

    def _cholesky(self, t, values):
        second, angle = values[self.second], t[self.correlation]
        return values[self.first], second * np.tanh(angle), second / np.cosh(angle)
