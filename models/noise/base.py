"""The `Noise` seam: the covariance of the errors, σ²·Ω(θ), as far as the statistics can hold it.

The statistics come in parts, each the cross-products of some rows. At θ they combine as

    [Z X y]ᵀ Ω⁻¹ [Z X y] = Σ precisionsₚ(θ) · partₚ,

and where the noise's coordinates are all 0, that is the whole. The sum is positive semidefinite,
but a single precision may be negative.

A kind of noise is a `Noise` and an `ErrorStructure`, by which users ask for it, with one line in
`kinds.KINDS`. It states how rows become parts, their weights at θ, the errors of new rows,
what it prints, and its PyMC form. It reduces each batch to parts under keys of its own
(`statistics/parts.py`). If a series can span batches, a subclass of `Partitioned` joins them in
`merge`, as in `autoregression`. Its `ErrorStructure` names the columns of strata, times and series
(`data/noise_columns.py`).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from linbayes.models.array_api import namespace
from linbayes.models.data.batch import Batch
from linbayes.models.design.base import Design, Grouping
from linbayes.models.priors.correlated import CorrelatedTerm
from linbayes.models.priors.hyperparameters import Hyperparameter, Scale, describe_scale
from linbayes.models.priors.recentring import Recentring
from linbayes.models.scatter import Errors, Scatter, summing
from linbayes.models.statistics.factor import PartKinds, Statistics
from linbayes.models.statistics.parts import Partitioned, Parts, reduce_independent
from linbayes.models.statistics.reduce import Reduce
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from scipy import sparse

#: Coordinates are held to this, so that their squared exponentials are within float64's range.
MAX_LOG = 300.0

#: PyTensor's variables, whose type cannot be named without importing it.
type Tensor = Any
type Tensors = Mapping[str, Tensor]


class Noise(ABC):
    """t is shaped (node, own hyperparameter). In θ, the noise's coordinates come last.

    `log_sigma`, `precisions` and `log_determinant` keep to the array API, for a target under JAX.
    """

    #: For an error: how else the data can leave this noise nothing to explain.
    perfect_fits = ""

    #: Whether Ω is known and diagonal, so that σ is all that there is to learn.
    one_variance = False

    #: Whether the errors of different rows can be correlated.
    correlated = False

    #: Whether a row's later neighbours in time help to predict it, as they cannot in a forecast.
    runs_in_time = False

    # The next five are written for independent errors, and a correlated noise replaces them.

    @classmethod
    def reducer(cls, design: Design) -> Reduce:
        """`reduce`, for the first pass: the noise itself is made from what that finds."""
        return reduce_independent

    @classmethod
    def restore(
        cls, design: Design, whole: Statistics, parts: Parts, kept: Batch | None
    ) -> Statistics:
        """The statistics that had these `saved_parts` and `kept` rows."""
        return Partitioned(whole, parts)

    @classmethod
    def of(cls, marginal: "IndependentNoise", statistics: Statistics) -> "Noise":
        """For the statistics of its `reducer`. `marginal` gives the sd of each error alone."""
        return marginal

    @classmethod
    def covers(cls, design: Design, grouping: Grouping) -> bool:
        """Whether the grouping's effects, with no slope, only add a covariance that it allows."""
        return False

    def reduce(self, batch: Batch, absorbed: int | None) -> Statistics:
        """The statistics of some rows, in the parts that `precisions` weighs."""
        return reduce_independent(batch, absorbed)

    @property
    @abstractmethod
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        """Its scales last."""

    @property
    def correlations(self) -> CorrelatedTerm | None:
        """If t starts with partial correlations, a term with sds of 1 that reports them."""
        return None

    def own(self, theta: Array) -> Array:
        """t from θ."""
        return theta[:, theta.shape[1] - len(self.hyperparameters) :]

    @abstractmethod
    def describe(self) -> list[str]:
        """Its lines of a printed model."""

    @abstractmethod
    def log_sigma(self, t: Array) -> Array:
        """At each node."""

    @abstractmethod
    def precisions(self, t: Array, kinds: PartKinds) -> Array:
        """Shaped (node, part); with one row if they are the same at every node."""

    @abstractmethod
    def log_determinant(self, t: Array, kinds: PartKinds) -> Array:
        """log |Ω| at each node, but for the rows' known precisions."""

    @abstractmethod
    def estimate(self, squares: Array, kinds: PartKinds) -> Array:
        """A rough t, from each part's sum of squared residuals."""

    @property
    def log_sd_inflation(self) -> Callable[[Array], Array] | None:
        """log(σ / the innovations' sd), if that is a function of the first coordinate.

        The data fix the innovations' sd, so the posterior has a ridge along this function. Far out
        on either side, it must rise with a slope of 1.
        """
        return None

    def recentring(self, t: Array) -> Recentring | None:
        """Coordinates for its σs and then its `correlations`, in which a peak at t is plainer."""
        return None

    def neighbours(
        self, batch: Batch, fitted: Statistics, batches: Callable[[], Iterator[Batch]]
    ) -> Batch | None:
        """`Batch.neighbours` of new rows, from the fitted `batches`, if the statistics lack any."""
        return None

    @abstractmethod
    def errors(self, batch: Batch, fitted: Statistics | None) -> Errors:
        """Those of new rows, given the `fitted` rows if there are any."""

    def errors_given_others(self, batch: Batch) -> Errors:
        """Those of fitted rows, each given all the others. `batch` must hold whole series."""
        return self.errors(batch, None)

    def innovations(self, batch: Batch, errors: Array, theta: Array) -> Array:
        """At one θ: errors of sd 1, less what earlier ones predict of them, and again of sd 1."""
        return errors

    @property
    def slow_to_integrate(self) -> str:
        """If the rows are too few for an easy integral: that, and the ways out."""
        return ""

    def posterior_notes(self, means: Array, sds: Array) -> list[str]:
        """What a user should know of these moments of its hyperparameters."""
        return []

    def prediction_notes(self, batch: Batch, fitted: Statistics) -> list[str]:
        """What a user should know of the `errors` of these rows."""
        return []

    # The PyMC form takes no number from the methods above, so that its draws can be judged by them.
    # `variables` holds the hyperparameters by name, and "sigma" even if that is known.

    def pymc_columns(self, batch: Batch) -> dict[str, Array | Indices]:
        """What `pymc_given_earlier` needs in `rows`, beside the data of `columns_of`."""
        return {}

    @abstractmethod
    def pymc_given_earlier(
        self, variables: Tensors, mu: Tensor, rows: Tensors
    ) -> tuple[Tensor, Tensor]:
        """Each row's mean and sd, given the rows before it."""

    @abstractmethod
    def pymc_log_likelihood(self, variables: Tensors, squares: Tensor, kinds: PartKinds) -> Tensor:
        """But for its constant, from the residual sum of squares of each part."""


class IndependentNoise(Noise):
    """Errors of variance σ² / weight, with the σ of the row's stratum."""

    @abstractmethod
    def log_sigmas(self, t: Array) -> Array:
        """Shaped (node, stratum)."""

    def variances(self, theta: Array) -> Array:
        return np.asarray(np.exp(2 * self.log_sigmas(self.own(theta)).clip(-MAX_LOG, MAX_LOG)))

    def estimate(self, squares: Array, kinds: PartKinds) -> Array:
        size = len(self.hyperparameters)
        sums, n = kinds.by_stratum(squares, size)
        pooled = sums.sum() / n.sum() or 1.0
        return np.asarray(np.log(np.where(sums > 0, sums / np.maximum(n, 1), pooled))[:size] / 2)

    def pymc_given_earlier(
        self, variables: Tensors, mu: Tensor, rows: Tensors
    ) -> tuple[Tensor, Tensor]:
        sigma = of_strata(variables["sigma"], rows.get("row_stratum"))
        return mu, sigma * rows["se"] if "se" in rows else sigma / rows.get("weights", 1.0) ** 0.5

    def pymc_log_likelihood(self, variables: Tensors, squares: Tensor, kinds: PartKinds) -> Tensor:
        sigma = of_strata(variables["sigma"], kinds.stratum)
        return -(squares / sigma**2 / 2 + kinds.n * sigma.log()).sum()


@dataclass(frozen=True)
class ConstantNoise(IndependentNoise):
    sigma: Scale | float
    one_variance = True

    @property
    def hyperparameters(self) -> tuple[Scale, ...]:
        return () if isinstance(self.sigma, float) else (self.sigma,)

    def describe(self) -> list[str]:
        return [describe_scale("sigma", self.sigma)]

    def log_sigma(self, t: Array) -> Array:
        return np.full(len(t), math.log(self.sigma)) if isinstance(self.sigma, float) else t[:, 0]

    def log_sigmas(self, t: Array) -> Array:
        return self.log_sigma(t)[:, None]

    def precisions(self, t: Array, kinds: PartKinds) -> Array:
        return np.ones((1, len(kinds.n)))

    def log_determinant(self, t: Array, kinds: PartKinds) -> Array:
        return np.zeros(len(t))

    def errors(self, batch: Batch, fitted: Statistics | None) -> Errors:
        return Errors(Scatter(relative_variances(batch)[:, None], self.variances))


@dataclass(frozen=True)
class StratifiedNoise(IndependentNoise):
    """A σ for each stratum. Their geometric mean is the unit that the solvers work in."""

    sigmas: tuple[Scale, ...]
    column: str

    @property
    def hyperparameters(self) -> tuple[Scale, ...]:
        return self.sigmas

    def describe(self) -> list[str]:
        line = describe_scale("sigma", self.sigmas[0])
        return [f"{line}, one for each of the {len(self.sigmas):,} levels of {self.column}"]

    def log_sigma(self, t: Array) -> Array:
        mean: Array = t.mean(axis=1)
        return mean

    def log_sigmas(self, t: Array) -> Array:
        return t

    def precisions(self, t: Array, kinds: PartKinds) -> Array:
        precisions: Array = namespace(t).exp(-2 * self._log_ratios(t, kinds))
        return precisions

    def log_determinant(self, t: Array, kinds: PartKinds) -> Array:
        return 2 * self._log_ratios(t, kinds) @ kinds.n

    def errors(self, batch: Batch, fitted: Statistics | None) -> Errors:
        return Errors(Scatter(by_kind(batch, batch.stratum, len(self.sigmas)), self.variances))

    def _log_ratios(self, t: Array, kinds: PartKinds) -> Array:
        return t[:, kinds.stratum] - self.log_sigma(t)[:, None]


def of_strata(sigma: Tensor, strata: Tensor) -> Tensor:
    return sigma[strata] if sigma.ndim else sigma


def by_kind(batch: Batch, kind: Indices, n_kinds: int) -> "sparse.csr_array":
    """A `Scatter`'s loadings, for rows that each have their kind's variance over their weight."""
    return summing(kind, n_kinds, relative_variances(batch)).T.tocsr()


def relative_variances(batch: Batch) -> Array:
    """1 / weight."""
    return np.ones(len(batch)) if batch.weights is None else 1 / batch.weights
