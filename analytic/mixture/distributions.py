"""`Distributions`, one for each of some rows, and the kinds that have a closed form."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from scipy.special import ndtr, ndtri, poch, stdtr, stdtrit

from linbayes.analytic.gaussian.functions import Selection
from linbayes.analytic.mixture.gaussians import log_normal
from linbayes.models.types import Array

if TYPE_CHECKING:
    from scipy import sparse

type Matrix = sparse.csr_array

#: Quantiles farther out than this are beyond any rule's reach: 1 − q keeps six digits here.
MIN_PROBABILITY = 1e-10


class Distributions(Protocol):
    """A distribution for each of some rows. Every way to predict gives one."""

    @property
    def mean(self) -> Array: ...

    @property
    def sd(self) -> Array: ...

    def quantile(self, q: Array) -> Array:
        """Shaped (probability, row)."""

    def cdf(self, values: Array, upper: bool = False) -> Array:
        """At `values` whose last axis runs over the rows; with `upper`, one minus that."""

    def logpdf(self, values: Array) -> Array:
        """At `values` whose last axis runs over the rows."""


class Multivariate(Distributions, Protocol):
    """`Distributions` that also know how their rows vary together."""

    def take(self, rows: Selection) -> "Multivariate": ...

    def combine(self, matrix: Matrix) -> "Multivariate":
        """`matrix` times the rows. Where its rows share a noise, only their marginals are right."""

    def covariance(self) -> Array: ...

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Shaped (draw, row)."""


@dataclass(frozen=True, eq=False)
class Shifted:
    """A `Multivariate`, with each row moved by a known amount."""

    base: Multivariate
    shift: Array

    def take(self, rows: Selection) -> "Shifted":
        return Shifted(self.base.take(rows), self.shift[rows])

    def combine(self, matrix: Matrix) -> "Shifted":
        return Shifted(self.base.combine(matrix), matrix @ self.shift)

    def covariance(self) -> Array:
        return self.base.covariance()

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.base.draw(n, rng) + self.shift

    @property
    def mean(self) -> Array:
        return self.base.mean + self.shift

    @property
    def sd(self) -> Array:
        return self.base.sd

    def quantile(self, q: Array) -> Array:
        return self.base.quantile(q) + self.shift

    def cdf(self, values: Array, upper: bool = False) -> Array:
        return self.base.cdf(values - self.shift, upper)

    def logpdf(self, values: Array) -> Array:
        return self.base.logpdf(values - self.shift)


@dataclass(frozen=True, eq=False)
class Normals:
    """A Gaussian for each row, as `Distributions`."""

    mean: Array
    sd: Array

    def quantile(self, q: Array) -> Array:
        return np.asarray(self.mean + np.outer(ndtri(q), self.sd))

    def cdf(self, values: Array, upper: bool = False) -> Array:
        return np.asarray(ndtr((values - self.mean) / (-self.sd if upper else self.sd)))

    def logpdf(self, values: Array) -> Array:
        return log_normal(values, self.mean, self.sd**2)


@dataclass(frozen=True, eq=False)
class StudentT:
    """Student t distributions with common degrees of freedom, as `Distributions`."""

    location: Array
    scale: Array
    freedom: float

    @property
    def mean(self) -> Array:
        return self.location

    @property
    def sd(self) -> Array:
        if self.freedom <= 2:
            return np.full(len(self.scale), np.inf)
        return self.scale * math.sqrt(self.freedom / (self.freedom - 2))

    def quantile(self, q: Array) -> Array:
        scores = np.copysign(stdtrit(self.freedom, np.minimum(q, 1 - q)), q - 0.5)
        return np.asarray(self.location + scores[:, None] * self._scale)

    def cdf(self, values: Array, upper: bool = False) -> Array:
        scores = (values - self.location) / self._scale
        return np.asarray(stdtr(self.freedom, -scores if upper else scores))

    def logpdf(self, values: Array) -> Array:
        nu, scores = self.freedom, (values - self.location) / self._scale
        height = np.log(poch(nu / 2, 0.5) / math.sqrt(nu * math.pi) / self._scale)
        return np.asarray(height - (nu + 1) * np.log(np.hypot(1, scores / math.sqrt(nu))))

    @property
    def _scale(self) -> Array:
        """Never quite zero, so that a constant has a CDF too."""
        return np.maximum(self.scale, 1e-150)


def check_probabilities(q: Array) -> Array:
    """Each probability's distance from the nearer end."""
    rarities = np.minimum(q, 1 - q)
    # 1 − q is rounded, and may fall just short of the limit.
    if not (allowed := (rarities == 0) | (rarities >= 0.99 * MIN_PROBABILITY)).all():
        raise ValueError(
            f"A quantile's probability must be 0, 1, or between {MIN_PROBABILITY:g} and "
            f"1 − {MIN_PROBABILITY:g}, not {q[~allowed][0]:g}."
        )
    return rarities
