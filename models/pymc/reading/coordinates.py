"""The free variables of a PyMC model that are not in the block, as `Hyperparameter`s."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.types import Array


@dataclass(frozen=True)
class Coordinate(Hyperparameter):
    """One entry v of PyMC's unconstrained vector. The model's log density holds its prior.

    Its value is v, lower + eᵛ, or a logistic curve between both ends. In the last two cases t is v.
    In the first, v = centre + unit·sinh(t), so that the value grows like a scale: polynomial tails
    are exponential in t, whatever the variable's units.
    """

    lower: float = -math.inf
    upper: float = math.inf
    centre: float = 0.0
    unit: float = 1.0
    peaks: tuple[tuple[float, float], ...] = ()

    @property
    def unbounded(self) -> bool:
        return self.lower == -math.inf

    def unconstrained(self, t: Array) -> tuple[Array, Array]:
        """v, and log dv/dt."""
        return (self.value(t), self.log_slope(t)) if self.unbounded else (t, np.zeros(t.shape))

    def from_unconstrained(self, v: Array) -> Array:
        return self.coordinate(v) if self.unbounded else v

    def value(self, t: Array) -> Array:
        if self.unbounded:
            return self.centre + self.unit * np.sinh(t)
        if self.upper == math.inf:
            return self.lower + np.exp(t)
        return np.asarray(self.lower + (self.upper - self.lower) * expit(t))

    def coordinate(self, value: Array) -> Array:
        if self.unbounded:
            return np.arcsinh((value - self.centre) / self.unit)
        with np.errstate(divide="ignore"):
            t = np.log(value - self.lower)
            return t if self.upper == math.inf else t - np.log(self.upper - value)

    def log_slope(self, t: Array) -> Array:
        if self.unbounded:
            return math.log(self.unit / 2) + np.logaddexp(t, -t)
        if self.upper == math.inf:
            return t
        return np.asarray(math.log(self.upper - self.lower) + log_expit(t) + log_expit(-t))

    def log_density(self, t: Array) -> Array:
        return np.zeros(t.shape)

    def to_pymc(self) -> Any:
        raise TypeError(f"{self} has no prior apart from the PyMC model that it was read from.")

    @property
    def bounds(self) -> tuple[float, float]:
        return self.lower, self.upper

    @property
    def modes(self) -> list[tuple[float, float]]:
        return list(self.peaks)

    @property
    def decay(self) -> tuple[float, float]:
        return 0.0, 0.0
