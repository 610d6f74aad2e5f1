"""What the user said about σ, α, τ or g: a known value, or a hyperprior on it or on its square."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from linbayes.models.data.batch import Array
from linbayes.models.priors.hyperpriors import Hyperprior, positive_number

#: A number, a hyperprior, or a PyMC ``.dist()``, whose type cannot be named without importing it.
ScaleLike = Any


@dataclass(frozen=True)
class Scale:
    """An unknown scale. All its methods speak of t, the log of the quantity that is reported."""

    name: str
    """The variable in results: "sigma", "alpha", "tau" or "g"."""
    hyperprior: Hyperprior
    on_square: bool = False
    """The hyperprior is on the variance."""
    label: str | None = None
    """Its coordinate, where the variable is a vector: a group term, or a coefficient under ARD."""

    def __str__(self) -> str:
        return self.name if self.label is None else f"{self.name}[{self.label}]"

    @property
    def power(self) -> int:
        return 2 if self.on_square else 1

    def log_density(self, t: Array) -> Array:
        if self.on_square:
            return self.hyperprior.log_density(2 * t) + math.log(2)
        return self.hyperprior.log_density(t)

    @cached_property
    def modes(self) -> list[tuple[float, float]]:
        return [(at / self.power, width / self.power) for at, width in self.hyperprior.modes]

    @cached_property
    def knots(self) -> list[float]:
        return [knot / self.power for knot in self.hyperprior.knots]

    @property
    def decay(self) -> tuple[float, float]:
        lower, upper = self.hyperprior.decay
        return lower * self.power, upper * self.power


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
        from linbayes.models.pymc.hyperprior import from_pymc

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
