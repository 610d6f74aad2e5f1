"""The `Hyperparameter` seam: one unknown number in θ, with its name and its prior.

Each has a coordinate t on the real line, such as the log of a scale, and a prior of its own. Rules
and solvers see only t; results show `value(t)`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from linbayes.models.priors.hyperpriors import Hyperprior, positive_number
from linbayes.models.priors.support import WHOLE_LINE, Support
from linbayes.models.types import Array

#: A number, a hyperprior, or a PyMC ``.dist()``, whose type cannot be named without importing it.
ScaleLike = Any


@dataclass(frozen=True)
class Hyperparameter(ABC):
    name: str
    """The variable in results, such as "sigma" or "tau"."""
    dim: str | None = field(default=None, kw_only=True)
    label: str | None = field(default=None, kw_only=True)
    """Where the variable is a vector: its dimension, and this entry's place along it."""

    #: Whether the value is a positive multiplier, such as an sd, and t its log.
    is_scale: ClassVar[bool] = False

    def __str__(self) -> str:
        return self.name if self.label is None else f"{self.name}[{self.label}]"

    @abstractmethod
    def value(self, t: Array) -> Array:
        """An increasing function."""

    @abstractmethod
    def coordinate(self, value: Array) -> Array:
        """The inverse of `value`."""

    @abstractmethod
    def log_slope(self, t: Array) -> Array:
        """log d(value)/dt."""

    @abstractmethod
    def log_density(self, t: Array) -> Array:
        """The prior of t."""

    @abstractmethod
    def to_pymc(self) -> Any:
        """A PyMC variable whose draws are those of the value under its prior."""

    @property
    @abstractmethod
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value."""

    @property
    @abstractmethod
    def modes(self) -> list[tuple[float, float]]:
        """The position and the width of each peak of t's density."""

    @property
    @abstractmethod
    def decay(self) -> tuple[float, float]:
        """How fast t's log density falls toward −∞ and toward ∞."""

    @property
    def power(self) -> int:
        """The prior was stated for the value to this power."""
        return 1

    def log_stated_density(self, t: Array) -> Array:
        """The prior as it was stated: a density of the value to its `power`."""
        return self.log_density(t) - self.log_slope(t)

    def smooth(self, t: Array, threshold: float) -> Array:
        """A function of t in which the evidence and the Gaussians are nearly polynomials.

        Below the `threshold` of t, the data can hardly tell a scale from zero.
        """
        return t

    @property
    def curved_range(self) -> tuple[float, float] | None:
        """If it is no scale and has units: the t between which the evidence changes most."""
        return None

    @property
    def least_unit(self) -> float:
        """The value's numerical error counts in its posterior sd, or in this if that is larger."""
        return 0.0

    @property
    def knots(self) -> list[float]:
        """The values of t at which the density jumps or bends."""
        return []

    @property
    def proper(self) -> bool:
        return True

    @cached_property
    def support(self) -> Support:
        with np.errstate(divide="ignore"):
            lower, upper = self.coordinate(np.array(self.bounds))
        return Support((float(lower), float(upper)), self.knots, self.log_density)


@dataclass(frozen=True)
class Scale(Hyperparameter):
    """σ, α, τ or g, with t its log."""

    hyperprior: Hyperprior
    on_square: bool = False
    """The hyperprior is on the variance."""

    is_scale = True

    @property
    def power(self) -> int:
        return 2 if self.on_square else 1

    def value(self, t: Array) -> Array:
        return np.exp(t)

    def coordinate(self, value: Array) -> Array:
        return np.log(value)

    def log_slope(self, t: Array) -> Array:
        return t

    def log_density(self, t: Array) -> Array:
        if self.on_square:
            return self.hyperprior.log_density(2 * t) + math.log(2)
        return self.hyperprior.log_density(t)

    def log_stated_density(self, t: Array) -> Array:
        return self.hyperprior.log_density(self.power * t) - self.power * t

    def smooth(self, t: Array, threshold: float) -> Array:
        """Like the variance below the threshold, and like its log above it."""
        return np.asarray(np.logaddexp(0, 2 * (t - threshold)))

    def to_pymc(self) -> Any:
        return self.hyperprior.to_pymc() ** (1 / self.power)

    @property
    def bounds(self) -> tuple[float, float]:
        lower, upper = self.hyperprior.support
        return lower ** (1 / self.power), upper ** (1 / self.power)

    @cached_property
    def modes(self) -> list[tuple[float, float]]:
        return [(at / self.power, width / self.power) for at, width in self.hyperprior.modes]

    @cached_property
    def knots(self) -> list[float]:
        return [knot / self.power for knot in self.hyperprior.knots]

    @cached_property
    def support(self) -> Support:
        return super().support if self.knots or self.bounds != (0, math.inf) else WHOLE_LINE

    @property
    def decay(self) -> tuple[float, float]:
        lower, upper = self.hyperprior.decay
        return lower * self.power, upper * self.power

    @property
    def proper(self) -> bool:
        return self.hyperprior.proper


def values_of(hyperparameters: Sequence[Hyperparameter], t: Array) -> Array:
    """Each one's `value`, shaped (node, hyperparameter)."""
    values = np.empty(t.shape, order="F")
    for k, hyperparameter in enumerate(hyperparameters):
        values[:, k] = hyperparameter.value(t[:, k])
    return values


def coordinates_of(hyperparameters: Sequence[Hyperparameter], values: Array) -> Array:
    """The inverse of `values_of`."""
    t = np.empty(values.shape)
    for k, hyperparameter in enumerate(hyperparameters):
        t[:, k] = hyperparameter.coordinate(values[:, k])
    return t


def read_scale(name: str, sd: ScaleLike, variance: ScaleLike = None) -> Scale | float | None:
    """Read the arguments ``name=`` and ``name2=``: a known value, an unknown one, or neither."""
    if sd is not None and variance is not None:
        raise ValueError(
            f"Give {name} (a standard deviation) or {name}2 (a variance), but not both."
        )
    on_square = variance is not None
    given = variance if on_square else sd
    if given is None:
        return None
    if isinstance(given, Hyperprior):
        return Scale(name, given, on_square)
    argument = f"{name}2" if on_square else name
    if type(given).__module__.startswith("pytensor"):
        from linbayes.models.priors.pymc_hyperprior import from_pymc

        return Scale(name, from_pymc(given, argument), on_square)
    try:
        value = positive_number(given, argument)
    except TypeError:
        raise TypeError(
            f"{argument} takes a number, a hyperprior such as lb.HalfNormal(1), or a PyMC "
            f"distribution such as pm.Weibull.dist(2, 1), not {given!r}."
        ) from None
    return math.sqrt(value) if on_square else value


def describe_scale(name: str, scale: Scale | float) -> str:
    """One line of a printed model."""
    if isinstance(scale, Scale):
        return f"{name}{'²' if scale.on_square else ''} ~ {scale.hyperprior!r}"
    return f"{name} = {scale:.6g}"
