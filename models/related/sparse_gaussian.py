"""x ~ N(0, (DᵀD)⁻¹), for one sparse D of full column rank."""

import numpy as np
from scipy import sparse

from linbayes.models.cholesky import Bilinear, Cholesky, Pattern, SparseRows
from linbayes.models.types import Array

_ONE = np.ones((1, 1))


class SparseGaussian:
    def __init__(self, D: sparse.csr_array, precise: bool) -> None:
        """If `precise` it rotates D's rows, which is quick only for a band."""
        marks = abs(D.sign())
        i, j = (each.astype(np.intp) for each in sparse.tril(marks.T @ marks).tocoo().coords)
        self.size = D.shape[1]
        self._pattern = pattern = Pattern(i, j, self.size, 0)
        if precise:
            self._factor = Cholesky.of_rows(pattern, *self._rows(D))
        else:
            values, lower = np.zeros((pattern.entries, 1)), sparse.tril(D.T @ D).tocoo()
            i, j = (each.astype(np.intp) for each in lower.coords)
            values[pattern.position(i, j), 0] = lower.data
            self._factor = Cholesky.of_matrix(pattern, values)

    @property
    def log_determinant(self) -> float:
        """log|DᵀD|."""
        return 2 * float(self._factor.log_determinant[0])

    def variances(self, rows: sparse.csr_array) -> Array:
        return self._factor.variances(*self._rows(rows))[:, 0]

    def covariance(self, rows: sparse.csr_array) -> Array:
        return self._factor.covariance(*self._rows(rows), np.ones(1))

    def covariance_with(self, rows: sparse.csr_array) -> Array:
        """Of each row with x."""
        return self._factor.solve_transposed(self._factor.root(*self._rows(rows))[0])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.colour(rng.standard_normal((count, self.size)))

    def colour(self, scores: Array) -> Array:
        return self._factor.solve_transposed(scores)

    def _rows(self, matrix: sparse.csr_array) -> tuple[SparseRows, Array]:
        found, first = matrix.tocoo(), np.zeros(matrix.nnz, np.intp)
        into, unknowns = (each.astype(np.intp) for each in found.coords)
        terms = Bilinear(into, found.data.astype(float), first, first)
        rows = SparseRows(self._pattern, matrix.shape[0], unknowns, terms)
        return rows, rows.values(_ONE, _ONE, 1)
