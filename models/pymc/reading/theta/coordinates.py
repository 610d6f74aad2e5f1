"""The free variables of a PyMC model that are not in the block, as `Hyperparameter`s."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.types import Array, Mask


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

    def smooth(self, t: Array, threshold: float) -> Array:
        """A log is most often a scale's, and levels off as `Scale.smooth` does. Toward either end
        of a bounded value, such as a correlation, all is smooth in the value itself."""
        if self.unbounded:
            return t
        if self.upper == math.inf:
            return np.asarray(np.logaddexp(0, 2 * (t - threshold)))
        return np.tanh(t / 2)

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


@dataclass(frozen=True)
class Coordinates:
    """All of a model's, as a solver's `Unknowns`. Points are shaped (point, coordinate)."""

    hyperparameters: tuple[Coordinate, ...]
    reports_separately = True

    def report(self, theta: Array) -> Array:
        return self._each(Coordinate.value, theta)

    def coordinates(self, values: Array) -> Array:
        return self._each(Coordinate.coordinate, values)

    def log_slopes(self, theta: Array) -> Array:
        return self._each(Coordinate.log_slope, theta)

    def unconstrained(self, theta: Array) -> tuple[Array, Array]:
        """v, and the log Jacobian at each point."""
        slopes = self.log_slopes(theta)[:, self.unbounded]
        return np.where(self.unbounded, self.report(theta), theta), slopes.sum(axis=1)

    def from_unconstrained(self, v: Array) -> Array:
        return self._each(Coordinate.from_unconstrained, v)

    @property
    def unbounded(self) -> Mask:
        return np.array([each.unbounded for each in self.hyperparameters], dtype=bool)

    @property
    def grows(self) -> Mask:
        """Which are logs of a value with no upper bound."""
        return np.isinf([each.upper for each in self.hyperparameters]) & ~self.unbounded

    @property
    def units(self) -> Array:
        return np.array([each.unit for each in self.hyperparameters])

    @property
    def peaks(self) -> Array:
        """The posterior's modes, the heaviest first; the origin until they are known."""
        found = [[at for at, _ in each.peaks] or [0.0] for each in self.hyperparameters]
        return np.array(found).T if found else np.empty((1, 0))

    def about(self, centres: Array, units: Array) -> "Coordinates":
        """With these for the unbounded coordinates."""
        parts = zip(self.hyperparameters, centres.tolist(), units.tolist(), strict=True)
        return Coordinates(
            tuple(replace(h, centre=c, unit=u) if h.unbounded else h for h, c, u in parts)
        )

    def with_peaks(self, positions: Array, widths: Array) -> "Coordinates":
        parts = zip(self.hyperparameters, positions.T.tolist(), widths.T.tolist(), strict=True)
        return Coordinates(
            tuple(replace(h, peaks=tuple(zip(at, own, strict=True))) for h, at, own in parts)
        )

    def _each(self, function: Callable[[Coordinate, Array], Array], points: Array) -> Array:
        result = np.empty(points.shape)
        with np.errstate(all="ignore"):
            for k, each in enumerate(self.hyperparameters):
                result[:, k] = function(each, points[:, k])
        return result
