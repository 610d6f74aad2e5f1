"""Priors on a scale.

Integration runs over t = log x, so each family gives the density of t. The built-in ones write it
around its mode, which keeps every digit however tight the prior is.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from linbayes.models.types import Array

#: Scales beyond e^±230 = 1e±100 are outside anything that the numerics resolve.
LOG_RANGE = 230.0


class Hyperprior(ABC):
    """A distribution on the positive numbers.

    A family of your own defines `logpdf` and `to_pymc`, and `support` if that is not (0, ∞).
    """

    proper = True

    @property
    def support(self) -> tuple[float, float]:
        """The interval outside which the density is zero."""
        return 0.0, math.inf

    @abstractmethod
    def logpdf(self, x: Array) -> Array:
        """The normalised log density, elementwise, inside the support."""

    @abstractmethod
    def to_pymc(self) -> Any:
        """The same distribution as an unnamed PyMC variable, from ``.dist()``."""

    def log_density(self, t: Array) -> Array:
        """The log density of t = log x, Jacobian included; -inf outside the support."""
        lower, upper = self.support
        with np.errstate(all="ignore"):
            x = np.exp(t)
            inside = (x >= lower) & (x <= upper) & (x > 0) & np.isfinite(x)
            values = np.full(x.shape, -np.inf)
            values[inside] = self.logpdf(x[inside]) + t[inside]
        return np.where(np.isnan(values), -np.inf, values)

    @property
    def knots(self) -> tuple[float, ...]:
        """The values of t at which the density jumps or bends."""
        return tuple(math.log(end) for end in self.support if 0 < end < math.inf)

    @cached_property
    def modes(self) -> tuple[tuple[float, float], ...]:
        """The position and width of each peak of t's density."""
        t = np.union1d(np.arange(-LOG_RANGE, LOG_RANGE, 0.01), self.knots)
        values = self.log_density(t)
        peaks = 1 + np.flatnonzero((values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:]))
        highest = peaks[np.argsort(-values[peaks])[:16]]
        return tuple(self._zoom_on_peak(t[i - 1], t[i + 1]) for i in highest)

    def _zoom_on_peak(self, left: float, right: float) -> tuple[float, float]:
        for _ in range(12):
            t = np.linspace(left, right, 33)
            values = self.log_density(t)
            best = int(np.clip(values.argmax(), 1, 31))
            drop = values.max() - values[np.isfinite(values)].min(initial=values.max())
            if not drop > 8:
                break
            left, right = t[best - 1], t[best + 1]
        return float(t[best]), min(1.0, (right - left) / math.sqrt(8 * max(drop, 1e-30)))

    @cached_property
    def decay(self) -> tuple[float, float]:
        """How fast t's log density falls toward x = 0 and toward x = ∞, for each unit of t.

        The upper rate is the order of the first moment that does not exist.
        """
        positions = [position for position, _ in self.modes] or [0.0]
        ends = min(positions) - np.array([40.0, 50.0]), max(positions) + np.array([40.0, 50.0])
        with np.errstate(invalid="ignore"):
            rates = [-float(np.diff(self.log_density(t))[0]) / 10 for t in ends]
        lower, upper = (round(rate, 9) if math.isfinite(rate) else math.inf for rate in rates)
        return lower, upper


def positive_number(value: object, name: str) -> float:
    """`value` as a float, or an error that says what `name` must be."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}.")
    return float(value)


@dataclass(frozen=True, repr=False)
class BuiltIn(Hyperprior):
    """A family whose fields are the arguments of the PyMC distribution of the same name."""

    def __post_init__(self) -> None:
        for name, value in self.parameters.items():
            object.__setattr__(self, name, self._check(value, name))

    def _check(self, value: object, name: str) -> float:
        return positive_number(value, f"{type(self).__name__}'s {name}")

    @property
    def parameters(self) -> dict[str, float]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value:.6g}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({arguments})"

    @abstractmethod
    def log_density(self, t: Array) -> Array: ...

    def logpdf(self, x: ArrayLike) -> Array:
        t = np.log(np.asarray(x, dtype=float))
        return np.asarray(self.log_density(t) - t)

    def to_pymc(self) -> Any:
        import pymc as pm

        return getattr(pm, type(self).__name__).dist(**self.parameters)


class _GeneralisedGamma(BuiltIn):
    """x^power is gamma distributed."""

    @abstractmethod
    def _form(self) -> tuple[float, float, float]:
        """The gamma's shape, the power, and the mode of t."""

    def log_density(self, t: Array) -> Array:
        shape, power, mode = self._form()
        if shape < 1e3:
            height = shape * math.log(shape) - shape - math.lgamma(shape)
        else:  # Stirling's series, since the terms above cancel
            height = math.log(shape / (2 * math.pi)) / 2 - 1 / (12 * shape) + shape**-3 / 360
        s = power * (t - mode)
        return shape * (s - np.expm1(np.minimum(s, 600.0))) + (height + math.log(abs(power)))

    @cached_property
    def modes(self) -> tuple[tuple[float, float], ...]:
        shape, power, mode = self._form()
        # Below shape 1 the feature to resolve is the cliff, not the mode on the flat side of it.
        return ((mode - math.log(min(shape, 1)) / power, max(shape, 1) ** -0.5 / abs(power)),)

    @cached_property
    def decay(self) -> tuple[float, float]:
        shape, power, _ = self._form()
        return (shape * power, math.inf) if power > 0 else (math.inf, -shape * power)


@dataclass(frozen=True, repr=False)
class HalfNormal(_GeneralisedGamma):
    """The absolute value of a Gaussian with standard deviation `sigma`."""

    sigma: float

    def _form(self) -> tuple[float, float, float]:
        return 0.5, 2.0, math.log(self.sigma)


@dataclass(frozen=True, repr=False)
class Exponential(_GeneralisedGamma):
    """The exponential distribution with rate `lam`, and so with mean 1 / `lam`."""

    lam: float

    def _form(self) -> tuple[float, float, float]:
        return 1.0, 1.0, -math.log(self.lam)


@dataclass(frozen=True, repr=False)
class Gamma(_GeneralisedGamma):
    """The gamma distribution with shape `alpha` and rate `beta`."""

    alpha: float
    beta: float

    def _form(self) -> tuple[float, float, float]:
        return self.alpha, 1.0, math.log(self.alpha / self.beta)


@dataclass(frozen=True, repr=False)
class InverseGamma(_GeneralisedGamma):
    """The inverse gamma distribution with shape `alpha` and scale `beta`."""

    alpha: float
    beta: float

    def _form(self) -> tuple[float, float, float]:
        return self.alpha, -1.0, math.log(self.beta / self.alpha)


class _FoldedStudent(BuiltIn):
    @abstractmethod
    def _form(self) -> tuple[float, float]:
        """The degrees of freedom and the scale."""

    def log_density(self, t: Array) -> Array:
        nu, scale = self._form()
        if nu < 1e4:
            ratio = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2)
        else:  # its asymptotic series, since the terms above cancel
            ratio = math.log(nu / 2) / 2 - 1 / (4 * nu)
        s = t - math.log(scale * math.sqrt(nu))
        softplus = np.maximum(2 * s, 0) + np.log1p(np.exp(-2 * np.abs(s)))
        return np.asarray(s - (nu + 1) / 2 * softplus + (ratio + math.log(4 / math.pi) / 2))

    @cached_property
    def modes(self) -> tuple[tuple[float, float], ...]:
        return ((math.log(self._form()[1]), 1.0),)

    @cached_property
    def decay(self) -> tuple[float, float]:
        return 1.0, self._form()[0]


@dataclass(frozen=True, repr=False)
class HalfStudentT(_FoldedStudent):
    """The absolute value of a Student t with `nu` degrees of freedom and scale `sigma`."""

    nu: float
    sigma: float

    def _form(self) -> tuple[float, float]:
        return self.nu, self.sigma


@dataclass(frozen=True, repr=False)
class HalfCauchy(_FoldedStudent):
    """The absolute value of a Cauchy with scale `beta`."""

    beta: float

    def _form(self) -> tuple[float, float]:
        return 1.0, self.beta


@dataclass(frozen=True, repr=False)
class LogNormal(BuiltIn):
    """log x is Gaussian with mean `mu` and standard deviation `sigma`."""

    mu: float
    sigma: float

    def _check(self, value: object, name: str) -> float:
        if name == "mu" and isinstance(value, Real):
            if not math.isfinite(value):
                raise ValueError(f"LogNormal's mu must be finite, not {value}.")
            return float(value)
        return super()._check(value, name)

    def log_density(self, t: Array) -> Array:
        standard = (t - self.mu) / self.sigma
        return -0.5 * standard**2 - math.log(self.sigma * math.sqrt(2 * math.pi))

    @cached_property
    def modes(self) -> tuple[tuple[float, float], ...]:
        return ((self.mu, self.sigma),)

    @cached_property
    def decay(self) -> tuple[float, float]:
        return math.inf, math.inf


@dataclass(frozen=True, repr=False)
class Uniform(BuiltIn):
    """Constant density from `lower`, which may be 0, to `upper`."""

    lower: float
    upper: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower >= self.upper:
            raise ValueError(f"Uniform needs lower < upper, not {self.lower} and {self.upper}.")

    def _check(self, value: object, name: str) -> float:
        return 0.0 if name == "lower" and value == 0 else super()._check(value, name)

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    def log_density(self, t: Array) -> Array:
        lower = math.log(self.lower) if self.lower else -math.inf
        inside = (t >= lower) & (t <= math.log(self.upper))
        return np.where(inside, t - math.log(self.upper - self.lower), -np.inf)

    @cached_property
    def modes(self) -> tuple[tuple[float, float], ...]:
        return ()

    @cached_property
    def decay(self) -> tuple[float, float]:
        return math.inf if self.lower else 1.0, math.inf


class _PowerLaw(BuiltIn):
    proper = False
    _slope: float

    def log_density(self, t: Array) -> Array:
        return self._slope * t

    @cached_property
    def modes(self) -> tuple[tuple[float, float], ...]:
        return ()

    @cached_property
    def decay(self) -> tuple[float, float]:
        return self._slope, -self._slope


@dataclass(frozen=True, repr=False)
class Flat(_PowerLaw):
    """Constant density, on a scale or, as ``prior=Flat()``, on the weights. Improper."""

    _slope = 1.0

    def to_pymc(self) -> Any:
        import pymc as pm

        return pm.HalfFlat.dist()


@dataclass(frozen=True, repr=False)
class Jeffreys(_PowerLaw):
    """Density 1 / x. Improper, and the same prior on a standard deviation as on its variance."""

    _slope = 0.0

    def to_pymc(self) -> Any:
        import pymc as pm

        return pm.CustomDist.dist(
            logp=lambda x: -pm.math.log(x),
            support_point=lambda rv, size: pm.math.ones_like(rv),
            class_name="Jeffreys",
        )
