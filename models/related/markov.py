"""Levels with a sparse precision K = DᵀD: each row of D times ξ is a standard normal.

An intrinsic prior says nothing along K's null space N, so its effects are constrained: Bξ = 0,
where BN = I. To factor it, m levels are pinned, with N[pins] = I. Then K̃ = K + 1 at the pins is
positive definite, and if x ~ N(0, K̃⁻¹), then ξ = (I − NB)·x.

Source: Rue and Held, "Gaussian Markov Random Fields" (2005), chapter 3.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from linbayes.models.array_api import namespace
from linbayes.models.related.among import Among, Slopes
from linbayes.models.types import Array, Indices, Mask

if TYPE_CHECKING:
    from linbayes.models.related.sparse_gaussian import SparseGaussian


@dataclass(frozen=True, eq=False)
class NullSpace:
    basis: sparse.csr_array
    """N, shaped (level, pin)."""
    pins: Indices
    constraints: sparse.csr_array
    """B, shaped (pin, level)."""

    @classmethod
    def of(cls, basis: sparse.csr_array, pins: Indices, over: Mask) -> "NullSpace":
        """With the effects orthogonal to it `over` some of the levels."""
        weighted = sparse.csr_array(basis.T * over)
        inverse = sparse.csr_array(np.linalg.inv((weighted @ basis).toarray()))
        return cls(basis, pins, inverse @ weighted)

    @classmethod
    def empty(cls, size: int) -> "NullSpace":
        return cls(sparse.csr_array((size, 0)), np.arange(0), sparse.csr_array((0, size)))


class Markov(Among):
    #: Whether D is a band whose digits are at risk in DᵀD.
    stiff = False

    def __init__(
        self, differences: sparse.csr_array, description: str, null: NullSpace | None = None
    ) -> None:
        self.differences, self.description = differences, description
        self.size = differences.shape[1]
        self.null = null or NullSpace.empty(self.size)
        self.rank = self.size - len(self.null.pins)

    @cached_property
    def pinned_rows(self) -> sparse.csr_array:
        """D, and a row for each pin."""
        pins = sparse.eye_array(self.size, format="csr")[self.null.pins]
        return sparse.csr_array(sparse.vstack([self.differences, pins]))

    @cached_property
    def pinned_precision(self) -> sparse.csr_array:
        """K̃."""
        return sparse.csr_array(self.pinned_rows.T @ self.pinned_rows)

    @cached_property
    def log_determinant(self) -> float:
        """log|K̃|."""
        return self._pinned.log_determinant

    @cached_property
    def log_constrained_determinant(self) -> float:
        """K's log determinant on Bξ = 0, which is log|K̃| − log|BBᵀ|."""
        B = self.null.constraints
        return self.log_determinant - float(np.linalg.slogdet((B @ B.T).toarray())[1])

    @property
    def unpinned(self) -> Indices:
        return np.delete(np.arange(self.size), self.null.pins)

    @property
    def padded_differences(self) -> tuple[Indices, Array]:
        """The columns and the entries of D's rows, padded with zeros to one length."""
        D, lengths = self.differences, np.diff(self.differences.indptr)
        used = np.arange(lengths.max()) < lengths[:, None]
        columns, entries = np.zeros(used.shape, np.intp), np.zeros(used.shape)
        columns[used], entries[used] = D.indices, D.data
        return columns, entries

    @cached_property
    def variances(self) -> Array:
        pinned, (N, B) = self._pinned, (self.null.basis, self.null.constraints)
        variances = pinned.variances(sparse.eye_array(self.size, format="csr"))
        if not len(self.null.pins):
            return variances
        with_x = pinned.covariance_with(B).T
        return np.asarray(variances + (N * (N @ (B @ with_x) - 2 * with_x)).sum(axis=1))

    @cached_property
    def least_sd(self) -> float:
        return 1 / math.sqrt(abs(self.pinned_precision).sum(axis=1).max())

    @property
    def constraints(self) -> sparse.csr_array:
        return self.null.constraints

    @property
    def null_basis(self) -> sparse.csr_array:
        return self.null.basis

    def colour(self, scores: Array) -> Array:
        """A draw of ξ from each row of standard normals, which has one for every level."""
        x = self._pinned.colour(scores)
        return np.asarray(x - x @ self.null.constraints.T @ self.null.basis.T)

    def whitening(self, log_length: float) -> sparse.csr_array:
        return self.differences

    def log_density(self, xi: Array, log_length: Array) -> Array:
        """In the volume of the constrained subspace."""
        squares = (self._scores(xi) ** 2).sum((1, 2))
        return np.asarray(xi.shape[1] * self.log_constrained_determinant / 2) - squares / 2

    def slopes(self, xi: Array, log_length: Array) -> Slopes:
        pulled = self._scores(xi).reshape(-1, self.differences.shape[0]) @ self.differences
        return Slopes(-pulled.reshape(xi.shape), np.zeros(len(xi)))

    @cached_property
    def _pinned(self) -> "SparseGaussian":
        from linbayes.models.related.sparse_gaussian import SparseGaussian  # spares importing Numba

        return SparseGaussian(self.pinned_rows, precise=self.stiff)

    def _scores(self, xi: Array) -> Array:
        """Dξ."""
        D = self.differences
        if namespace(xi) is np:
            return np.asarray(xi.reshape(-1, self.size) @ D.T).reshape(*xi.shape[:2], -1)
        columns, entries = self.padded_differences
        return (xi[..., columns] * entries).sum(-1)
