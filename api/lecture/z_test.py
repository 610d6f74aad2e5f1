"""The z-test of a Gaussian mean."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from linbayes.models.data.columns import listing
from linbayes.models.priors.fixed.by_name import snapshot
from linbayes.models.priors.hyperpriors import positive_number
from linbayes.models.types import Array
from linbayes.results.display import Printable, Section

#: Whether each alternative rejects in the lower tail, and in the upper.
_TAILS = {"two-sided": (True, True), "less": (True, False), "greater": (False, True)}


class ZResult(NamedTuple):
    """z = (ȳ − null) / (σ/√N), the probability under H₀ of a z at least as extreme, the verdict."""

    z: float
    p_value: float
    reject: bool


@dataclass(frozen=True, repr=False)
class ZTest(Printable):
    """The test of H₀: μ = `null`, for Gaussian values whose sd `sigma` is known.

    `level` is the probability of a type I error: rejecting H₀ when it is true. `alternative` is
    "two-sided", "greater" or "less".
    """

    sigma: float
    _: KW_ONLY
    null: float = 0.0
    level: float = 0.05
    alternative: Literal["two-sided", "greater", "less"] = "two-sided"

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", positive_number(np.asarray(self.sigma), "sigma"))
        object.__setattr__(self, "null", _number(self.null, "null"))
        object.__setattr__(self, "level", _probability(self.level, "level"))
        if self.alternative not in _TAILS:
            raise ValueError(
                f"alternative takes {listing(list(_TAILS))}, not {self.alternative!r}."
            )

    @property
    def critical_values(self) -> tuple[float, float]:
        """H₀ is rejected where z lies outside these. One is infinite in a one-sided test."""
        lower, upper = _TAILS[self.alternative]
        z = -float(ndtri(self.level / (lower + upper)))
        return -z if lower else -math.inf, z if upper else math.inf

    def test(self, sample: ArrayLike) -> ZResult:
        """Apply the test to some values."""
        values = _numbers(sample, "sample")
        if values.ndim != 1 or not len(values):
            raise ValueError(f"sample must be a list of numbers, and has shape {values.shape}.")
        z = float(self._expected_z(values.mean(), len(values)))
        lower, upper = _TAILS[self.alternative]
        p_value = float(2 * ndtr(-abs(z)) if lower and upper else ndtr(z if lower else -z))
        return ZResult(z, p_value, p_value < self.level)

    def power(self, mean: ArrayLike, n: ArrayLike) -> float | Array:
        """The probability of rejecting H₀ from `n` values, if the true mean is `mean`.

        At the null it equals `level`. Arrays broadcast.
        """
        (low, high), z = self.critical_values, self._expected_z(mean, n)
        return _plain(ndtr(low - z) + ndtr(z - high))

    def type_ii_error(self, mean: ArrayLike, n: ArrayLike) -> float | Array:
        """The probability of keeping H₀: one minus `power`, with every digit where it is small."""
        (low, high), z = self.critical_values, self._expected_z(mean, n)
        side = np.where(z < 0, -1.0, 1.0)
        return _plain(np.abs(ndtr(side * (high - z)) - ndtr(side * (low - z))))

    def sample_size(self, mean: float, power: float = 0.8) -> int:
        """The fewest values that give at least that `power`, if the true mean is `mean`."""
        effect, power = (
            (_number(mean, "mean") - self.null) / self.sigma,
            _probability(power, "power"),
        )
        if not effect or not _TAILS[self.alternative][effect > 0]:
            raise ValueError(
                f"At a true mean of {mean:g} the power never exceeds the level. Give a mean on the "
                f"alternative's side of {self.null:g}."
            )
        # The near tail alone gives enough; the far one can only lower the number.
        critical = self.critical_values[1] if effect > 0 else -self.critical_values[0]
        too_few, enough = 0, math.ceil(((critical + float(ndtri(power))) / effect) ** 2) + 1
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            reached = self.power(mean, middle) >= power
            too_few, enough = (too_few, middle) if reached else (middle, enough)
        return enough

    def _expected_z(self, mean: ArrayLike, n: ArrayLike) -> Array:
        sizes = _numbers(n, "n")
        if np.any((sizes < 1) | (sizes % 1 != 0)):
            raise ValueError(f"n must be a whole number from 1 up, not {n!r}.")
        return np.asarray((_numbers(mean, "mean") - self.null) * np.sqrt(sizes) / self.sigma)

    def _sections(self) -> Sequence[Section]:
        low, high = self.critical_values
        return [
            f"z-test of mean = {self.null:g} ({self.alternative}), with sigma = {self.sigma:g}",
            f"  at level {self.level:g} it rejects where z is outside ({low:.4f}, {high:.4f})",
        ]


def _numbers(values: ArrayLike, name: str) -> Array:
    return np.asarray(snapshot(np.asarray(values), name))


def _number(value: ArrayLike, name: str) -> float:
    if (found := _numbers(value, name)).ndim:
        raise TypeError(f"{name} must be one number, not {value!r}.")
    return float(found)


def _probability(value: ArrayLike, name: str) -> float:
    if not 0 < (found := _number(value, name)) < 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}.")
    return found


def _plain(values: Array) -> float | Array:
    return values if values.ndim else float(values)
