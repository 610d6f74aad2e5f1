"""Correlated group effects: each level's k effects are N(0, Σ), with Σ = diag(τ)·R·diag(τ).

R = L·Lᵀ comes from partial correlations z, one for each pair j < i:

    Lᵢⱼ = zᵢⱼ · Π_{m<j} √(1 − zᵢₘ²),    Lᵢᵢ = Π_{m<i} √(1 − zᵢₘ²).

Under LKJ(η) they are independent, with (1 + zᵢⱼ)/2 ~ Beta(b, b) and b = η + (k − 2 − j)/2, for j
from 0. Source: Lewandowski, Kurowicka and Joe, "Generating random correlation matrices based on
vines and extended onion method" (2009).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from linbayes.models.array_api import namespace
from linbayes.models.priors.hyperparameters import Hyperparameter, Scale
from linbayes.models.priors.hyperpriors import positive_number
from linbayes.models.priors.recentring import TotalCovariance, cholesky_factors
from linbayes.models.priors.terms import Root, Term
from linbayes.models.statistics.factor import Statistics
from linbayes.models.types import Array

#: A scale that is 0 is reported on as e to this power, so that its correlations still exist.
MIN_LOG_SCALE = -300.0

#: A level's columns are dependent, but for rounding, if their correlations' determinant is less.
MIN_VOLUME = 1e-10


@dataclass(frozen=True)
class LKJ:
    """The prior of a correlation matrix R, with density in proportion to det(R)^(`eta` − 1).

    `eta` = 1 is uniform, and a larger one favours small correlations.
    """

    eta: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "eta", positive_number(self.eta, "LKJ's eta"))

    def __repr__(self) -> str:
        return f"LKJ(eta={self.eta:.6g})"


@dataclass(frozen=True)
class Correlation(Hyperparameter):
    """z = tanh t, with (1 + z)/2 ~ Beta(`shape`, `shape`)."""

    shape: float

    def value(self, t: Array) -> Array:
        return np.tanh(t)

    def coordinate(self, value: Array) -> Array:
        return np.arctanh(value)

    def log_slope(self, t: Array) -> Array:
        return np.asarray(math.log(4) - 2 * np.logaddexp(t, -t))

    def log_density(self, t: Array) -> Array:
        b = self.shape
        return b * self.log_slope(t) + (
            math.lgamma(b + 0.5) - math.lgamma(b) - math.log(math.pi) / 2
        )

    def smooth(self, t: Array, threshold: float) -> Array:
        """Like t, but levelling off where the correlation is as good as ±1."""
        return np.tanh(t / 3)

    def to_pymc(self) -> Any:
        import pymc as pm

        return 2 * pm.Beta.dist(self.shape, self.shape) - 1

    @property
    def bounds(self) -> tuple[float, float]:
        return -1.0, 1.0

    @property
    def least_unit(self) -> float:
        """Under an uncentred column it is all but ±1, and its sd comes from a very rare flip."""
        return 0.1

    @property
    def modes(self) -> list[tuple[float, float]]:
        return [(0.0, min((2 * self.shape) ** -0.5, 1.0))]

    @property
    def decay(self) -> tuple[float, float]:
        return 2 * self.shape, 2 * self.shape


@dataclass(frozen=True)
class ErrorCorrelation(Correlation):
    """Unlike a correlation of effects, it matters however close to ±1 it is."""

    def smooth(self, t: Array, threshold: float) -> Array:
        return t

    @property
    def least_unit(self) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class CorrelatedTerm(Term):
    """Λ = U · diag(τ) · L. It reports the sds and the correlations of the effects as written."""

    sds: tuple[Scale | float, ...]
    prior: LKJ
    names: tuple[str, ...]
    """Of its columns."""
    centre: Array | None = None
    """The columns' means, with 0 at the intercept, which comes first.

    If given, τ and R are those of the centred columns' effects, and U moves the intercept back.
    """

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        """The unknown sds, and then a correlation for each pair of columns."""
        k, names = self.width, self.names
        correlations = (
            Correlation(
                "corr",
                self.prior.eta + (k - 2 - j) / 2,
                dim="pair",
                label=f"{names[j]}, {names[i]}",
            )
            for j, i in combinations(range(k), 2)
        )
        return (*(sd for sd in self.sds if isinstance(sd, Scale)), *correlations)

    @property
    def reports_separately(self) -> bool:
        return self.width == 2 and self.centre is None and self.recentring is None

    def root_at(self, t: Array, log_sigma: Array) -> Root:
        return Root(np.ones((self.width, len(t))).T, self._matrix(t).transpose(2, 0, 1))

    def total_covariance(self, statistics: Statistics) -> TotalCovariance | None:
        """By the level whose rows say the most, if those of all are no more than the effects."""
        k = self.width
        if not (len(self.unknown) == k and 0 < statistics.n <= len(self.index)):
            return None
        from linbayes.models.statistics.sparse import CrossProducts  # spares importing scipy.sparse

        at = self.index.reshape(k, -1) - statistics.n_fixed
        products = CrossProducts.of(statistics).among_groups
        grams = np.array([[products[i, j] for j in at] for i in at]).T
        if self.centre is not None:
            to_written = np.eye(k) - np.outer(np.eye(k)[0], self.centre)
            grams = to_written.T @ grams @ to_written
        gram = grams[np.linalg.det(grams).argmax()]
        if not np.linalg.det(gram) > MIN_VOLUME * gram.diagonal().prod():
            return None
        return TotalCovariance(np.linalg.cholesky(gram).T, np.log(gram.diagonal()) / 2)

    def report(self, t: Array) -> Array:
        rows = self._matrix(t.clip(MIN_LOG_SCALE, -MIN_LOG_SCALE))
        sds = np.sqrt((rows * rows).sum(axis=1))
        pairs = combinations(rows / sds[:, None], 2)
        correlations = [(first * second).sum(axis=0).clip(-1, 1) for first, second in pairs]
        if np.isinf(t).any():
            sds *= self._matrix(t).any(axis=1)
        return np.vstack([sds[self.unknown], correlations]).T

    def coordinates(self, values: Array) -> Array:
        """NaN where the correlations form no positive definite matrix."""
        k, unknown, (j, i) = self.width, self.unknown, np.triu_indices(self.width, 1)
        R, sds = np.tile(np.eye(k), (len(values), 1, 1)), np.column_stack(self._sds(values.T))
        R[:, i, j] = R[:, j, i] = values[:, len(unknown) :]
        cov = R * sds[:, :, None] * sds[:, None]
        if self.centre is not None:
            cov[:, 0] += self.centre @ cov
            cov[:, :, 0] += cov @ self.centre
        with np.errstate(all="ignore"):
            logs = [np.log(cov[:, unknown, unknown]) / 2]
            for m in range(k - 1):  # the correlations with column m, given the columns before it
                later = cov[:, m + 1 :, m]
                variances = cov.diagonal(axis1=1, axis2=2)
                logs.append(np.arctanh(later / np.sqrt(variances[:, m + 1 :] * variances[:, [m]])))
                cov[:, m + 1 :, m + 1 :] -= (
                    later[:, :, None] * later[:, None] / variances[:, m, None, None]
                )
        return np.hstack(logs)

    def scaled_columns(self, norms: Array) -> list[tuple[Array, float]]:
        own = norms[self.index].reshape(self.width, -1)
        # Each column's spread about its mean, in a level of each size. The prior alone has no rows.
        if self.centre is not None and own[0].any():
            squares = (own**2).sum(axis=1)
            own = np.sqrt((squares / squares[0] - self.centre**2).clip(0))[:, None] * own[0]
        return [(own[column], 1.0) for column in self.unknown]

    @cached_property
    def unknown(self) -> list[int]:
        """The columns whose sd is a hyperparameter."""
        return [column for column, sd in enumerate(self.sds) if isinstance(sd, Scale)]

    def _sds(self, values: Array) -> list[Array]:
        """All k, each along the nodes, from rows that begin with the unknown ones."""
        unknown, ones = iter(values), np.ones(values.shape[1])
        return [next(unknown) if isinstance(sd, Scale) else sd * ones for sd in self.sds]

    def _matrix(self, t: Array) -> Array:
        """Λ, shaped (row, column, node), in the library of t."""
        xp, count = namespace(t), len(self.unknown)
        matrix = cholesky_factors(self._sds(xp.exp(t.T[:count])), t.T[count:])
        if self.centre is not None:
            first = matrix[0] - xp.tensordot(self.centre, matrix, axes=1)
            matrix = xp.concat([first[None], matrix[1:]])
        return matrix
