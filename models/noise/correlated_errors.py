"""The errors of new rows under a correlated noise: correlated within a chain, and not between."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from linbayes.models.data.batch import Batch
from linbayes.models.scatter import Scatter, summing
from linbayes.models.types import Array, Indices, Mask

if TYPE_CHECKING:
    from scipy import sparse

#: A total takes every two of its rows in a chain: 5,000 steps of one series.
MAX_PAIRS = 25_000_000


@dataclass(frozen=True, eq=False)
class CorrelatedErrors(Scatter, ABC):
    """Less their mean given the fitted rows."""

    rows: Batch
    """Made `bare`."""
    chain: Indices
    """The same for rows of one series that are conditioned on the same fitted rows."""
    given: Indices
    """Along the rows: what the noise needs to know of those fitted rows."""

    @abstractmethod
    def covariances(self, i: Indices, j: Indices) -> Scatter:
        """With a row for each two rows of one chain."""

    def take(self, rows: slice | Indices) -> Self:
        own = super().take(rows)
        return replace(
            own, rows=self.rows.take(rows), chain=self.chain[rows], given=self.given[rows]
        )

    def combine(self, matrix: "sparse.csr_array") -> Scatter:
        entries = matrix.tocoo()
        result, row = (each.astype(np.intp) for each in entries.coords)
        i, j = _pairs(result, self.chain[row])
        covariances = self.covariances(row[i], row[j])
        total = summing(result[i], matrix.shape[0], entries.data[i] * entries.data[j])
        loadings: Any = total @ covariances.loadings
        return Scatter(loadings, covariances.variances)

    def between(self, theta: Array, weights: Array) -> Array:
        (i, j), cov = _pairs(self.chain), np.zeros((len(self.rows),) * 2)
        covariances = self.covariances(i, j)
        cov[i, j] = covariances.loadings @ (weights @ covariances.variances(theta))
        return cov


def bare(batch: Batch) -> Batch:
    """Only what a noise needs of the rows."""
    own = {name: getattr(batch, name) for name in ("weights", "strata", "series", "ticks")}
    return Batch(np.empty((len(batch), 0)), **own).take(np.arange(len(batch)))


def distinct(*columns: Indices | Mask) -> tuple[Indices, Indices]:
    """The distinct rows of some columns, and which of them each row is."""
    code = np.zeros(len(columns[0]), dtype=np.intp)
    for column in columns:
        own, values = pd.factorize(column)
        code = pd.factorize(code * len(values) + own)[0]
    first = np.empty(code.max(initial=-1) + 1, dtype=np.intp)
    first[code] = np.arange(len(code))
    return np.column_stack([column[first] for column in columns]), code


def _pairs(*keys: Indices) -> tuple[Indices, Indices]:
    """Every two places, in either order, that agree in all the keys; and each with itself."""
    code = distinct(*keys)[1]
    sizes = np.bincount(code)
    if sizes @ sizes > MAX_PAIRS:
        raise ValueError(
            f"These predictions make {sizes @ sizes:,} correlated pairs, more than the limit of "
            f"{MAX_PAIRS:,}. Use draw(), or fewer rows."
        )
    members = summing(code, len(sizes))
    i, j = (members.T @ members).tocoo().coords
    return i.astype(np.intp), j.astype(np.intp)
