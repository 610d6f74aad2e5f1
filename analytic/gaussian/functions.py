"""Linear functions of the weights: the weights themselves, contrasts, and rows' mean responses."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from linbayes.models.data.batch import Batch
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from scipy import sparse

Selection = slice | Indices


@dataclass(frozen=True, eq=False)
class Combinations:
    """fixed · w[fixed] + effects · w[effects], a row for each function."""

    fixed: Array
    effects: "sparse.csr_array | None" = None

    @classmethod
    def of_rows(cls, batch: Batch) -> "Combinations":
        """An unseen level adds nothing. X is not copied."""
        return cls(batch.X, batch.indicators() if batch.groups else None)

    @classmethod
    def of_matrix(cls, matrix: Array, n_fixed: int) -> "Combinations":
        if matrix.shape[1] == n_fixed:
            return cls(matrix)
        from scipy import sparse

        return cls(matrix[:, :n_fixed], sparse.csr_array(matrix[:, n_fixed:]))

    def __len__(self) -> int:
        return len(self.fixed)

    @property
    def n_coef(self) -> int:
        return int(self.fixed.shape[1] + (0 if self.effects is None else self.effects.shape[1]))

    def take(self, rows: Selection) -> "Combinations":
        return Combinations(self.fixed[rows], None if self.effects is None else self.effects[rows])

    def at(self, weights: Array) -> Array:
        """The functions' values, with the weights along the last axis."""
        n_fixed = self.fixed.shape[1]
        values = weights[..., :n_fixed] @ self.fixed.T
        return values if self.effects is None else values + weights[..., n_fixed:] @ self.effects.T

    def combinations(self) -> "Combinations":
        return self


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Some of the weights themselves, with no matrix as large as their number squared."""

    index: Indices
    n_fixed: int
    n_coef: int

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Selection) -> "Coefficients":
        return Coefficients(self.index[rows], self.n_fixed, self.n_coef)

    def combinations(self) -> Combinations:
        fixed = (self.index[:, None] == np.arange(self.n_fixed)).astype(float)
        if self.n_coef == self.n_fixed:
            return Combinations(fixed)
        from scipy import sparse

        rows = np.flatnonzero(self.index >= self.n_fixed)
        entries = np.ones(len(rows)), (rows, self.index[rows] - self.n_fixed)
        return Combinations(
            fixed, sparse.csr_array(entries, (len(self), self.n_coef - self.n_fixed))
        )


Functions = Combinations | Coefficients
