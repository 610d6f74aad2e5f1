"""The factor at some nodes of θ, and the Gaussian that it stands for.

With unknowns x and a border v, a log density −½·[x; v]ᵀ·G·[x; v] has

    G = ⎡ L·Lᵀ   L·W ⎤,    x | v = L⁻ᵀ(z − W·v),    z ~ N(0, I),
        ⎣  ·    WᵀW + C ⎦

and integrating x out leaves −log|L| − ½·vᵀCv. A function aᵀx has the variance ‖L⁻¹a‖² given v.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from linbayes.models.cholesky import kernels
from linbayes.models.cholesky.bilinear import Bilinear, SparseRows
from linbayes.models.cholesky.pattern import Pattern
from linbayes.models.stacks import triangle_of_rows
from linbayes.models.types import Array, Indices

#: In place of the border's diagonal, so that LAPACK's factor exists. It changes neither L nor W.
HUGE = 1e300

#: A variance from the inverse's entries that cancels to this share of them has lost too
#: many digits, and is found as a sum of squares instead.
MIN_VARIANCE_SHARE = 1e-5

#: A column of a root is multiplied out by BLAS if a larger share of the rows have an entry in it.
MAX_SPARSE_SHARE = 0.1

#: So many rows are solved for, or rotated, at once that they hold about this many numbers.
BATCH_ENTRIES = 2**21


@dataclass(eq=False)
class Cholesky:
    """Where a matrix is not positive definite, it holds NaN from the first bad pivot on."""

    pattern: Pattern
    values: Array
    """The sparse columns, shaped (entry, node)."""
    end: Array
    """The dense end's rows of [Lᵀ W], shaped (node, row, column)."""
    corner: Array
    """C on and above its diagonal, shaped (node, column, column)."""
    log_determinant: Array
    """log|L|."""

    @classmethod
    def of_matrix(cls, pattern: Pattern, values: Array) -> "Cholesky":
        """From G's entries, shaped (entry, node), which it overwrites."""
        p, nodes, dense = pattern, values.shape[1], pattern.size - pattern.head
        logs, work = np.zeros(nodes), (np.empty(p.total, np.intp), np.ones(nodes), np.ones(nodes))
        kernels.factor(values, p.start, p.stop, p.rows, p.head, *p.updates, *work, logs)
        end = np.ascontiguousarray(values[p.end :].T).reshape(nodes, p.width, p.width)
        if p.blas_height:
            columns = np.zeros((nodes, p.blas_height * p.width))
            columns[:, p.blas_places] = values[p.blas_entries].T
            for square, own in zip(end, columns.reshape(nodes, -1, p.width), strict=True):
                blas.dsyrk(-1.0, own.T, beta=1.0, c=square.T, lower=True, overwrite_c=True)
        corner = end[:, dense:, dense:].copy()
        if dense:
            end[:, dense:, dense:] = HUGE * np.eye(p.border)
            for square in end:
                if failed := lapack.dpotrf(square.T, lower=True, overwrite_a=True, clean=False)[1]:
                    square[failed - 1 :] = np.nan
            roots, W = end.diagonal(0, 1, 2)[:, :dense], end[:, :dense, dense:]
            corner -= W.mT @ W
            logs += np.log(roots).sum(axis=1)
        return cls(pattern, values, end[:, :dense], corner, logs)

    @classmethod
    def of_rows(cls, pattern: Pattern, rows: SparseRows, entries: Array) -> "Cholesky":
        """From the rows A of G = AᵀA, by rotations: slower, but with twice the digits."""
        p, nodes, dense = pattern, entries.shape[1], pattern.size - pattern.head
        values, end = np.zeros((p.entries, nodes)), np.zeros((nodes, p.width, p.width))
        work = np.zeros((p.total, nodes)), np.empty((2, nodes))
        step = max(BATCH_ENTRIES // (p.width * nodes + 1), 2 * p.width)
        for first in range(0, rows.count, step):
            left_over = np.empty((min(step, rows.count - first), p.width, nodes))
            own = rows.indptr[first:], rows.columns, entries
            kernels.rotate(
                values, p.start, p.stop, p.rows, p.parent, p.head, *own, *work, left_over
            )
            end = triangle_of_rows(np.hstack([end, left_over.transpose(2, 0, 1)]), dense)
        corner = end[:, dense:, dense:].mT @ end[:, dense:, dense:]
        found = cls(pattern, values, end[:, :dense], corner, np.empty(nodes))
        found.log_determinant[:] = np.log(found.diagonal()).sum(axis=0)
        return found

    def take(self, nodes: Indices) -> "Cholesky":
        values, rest = (
            self.values.take(nodes, axis=1),
            (self.end, self.corner, self.log_determinant),
        )
        return Cholesky(self.pattern, values, *(each[nodes] for each in rest))

    def put(self, nodes: Indices, other: "Cholesky") -> None:
        """Replace some nodes' factors, before any use."""
        self.values[:, nodes], self.end[nodes] = other.values, other.end
        self.corner[nodes], self.log_determinant[nodes] = other.corner, other.log_determinant

    @property
    def nodes(self) -> int:
        return len(self.corner)

    def diagonal(self) -> Array:
        """Of L, shaped (column, node)."""
        of_head = self.values[self.pattern.start[: self.pattern.head]]
        return np.vstack([of_head, self.end.diagonal(0, 1, 2).T])

    def colour(self, scores: Array, border: Array) -> Array:
        """x from z and v, a row for each node. Each score is in the place of its unknown."""
        p = self.pattern
        vector = np.ascontiguousarray(np.hstack([scores, border]).T[p.order])
        return np.asarray(self._backward(vector[None])[0, p.place[: p.size]].T)

    def solve_transposed(self, vectors: Array) -> Array:
        """L⁻ᵀ times rows that run along L's columns, as `root`'s do. For one node and no border."""
        return self._backward(np.array(vectors[:, :, None], order="C"))[:, self.pattern.place, 0]

    def whiten(self, x: Array, border: Array) -> Array:
        """The inverse of `colour`."""
        p, entries = self.pattern, np.arange(self.pattern.end)
        vector, scores = np.hstack([x, border]).T[p.order], np.zeros((p.size, self.nodes))
        transposed = Bilinear(p.columns[: p.end], np.ones(p.end), entries, p.rows[: p.end])
        transposed.add(scores, self.values, vector)
        scores[p.head :] = np.matvec(self.end, vector[p.head :].T).T
        return scores[p.place[: p.size]].T

    def slopes(self, rows: SparseRows, entries: Array) -> Array:
        """Of the rows' means on the border v, shaped (column of v, row, node)."""
        p = self.pattern
        units = np.zeros((p.border, p.total, self.nodes))
        units[range(p.border), range(p.size, p.total)] = 1.0
        return rows.times(entries, self._backward(units))

    def root(self, rows: SparseRows, entries: Array) -> Array:
        """L⁻¹a for each row a, shaped (node, row, column)."""
        paths, solved, end = self._solve(rows, entries, np.arange(rows.count))
        head = np.zeros((*paths.shape, self.nodes))
        head[paths.tocoo().coords] = solved
        return np.hstack([head, end]).transpose(2, 0, 1)

    def covariance(self, rows: SparseRows, entries: Array, weights: Array) -> Array:
        """Σ weight · the rows' covariance given the border."""
        paths, solved, end = self._solve(rows, entries * np.sqrt(weights), np.arange(rows.count))
        row, column = paths.tocoo().coords
        common = np.bincount(column)[column] > MAX_SPARSE_SHARE * rows.count
        distinct, place = np.unique(column[common], return_inverse=True)
        wide = np.zeros((rows.count, len(distinct), self.nodes))
        wide[row[common], place] = solved[common]
        dense = np.hstack([wide, end]).reshape(rows.count, -1)
        scores = column[~common, None] * np.intp(self.nodes) + np.arange(self.nodes)
        places = row[~common].repeat(self.nodes), scores.ravel()
        shape = rows.count, self.pattern.head * self.nodes
        narrow = sparse.csr_array((solved[~common].ravel(), places), shape)
        return np.asarray(dense @ dense.T + narrow @ narrow.T)

    def variances(self, rows: SparseRows, entries: Array) -> Array:
        """Given the border, shaped (row, node): by a solve for each row, or from the inverse."""
        p, costs = self.pattern, rows.solve_operations
        chosen, variances = costs.nonzero()[0], np.zeros((rows.count, self.nodes))
        if costs.sum() > 2 * (p.operations + np.square(np.diff(rows.indptr)).sum()):
            own, mixed = np.zeros((2, rows.count, self.nodes))
            inverse = self._inverse(), p.start, p.inner_stop, p.rows, p.head, p.size
            kernels.quadratic_forms(*inverse, rows.indptr, rows.columns, entries, own, mixed)
            variances = own + 2 * mixed
            lost = np.isnan(own[:, 0]) | (variances < MIN_VARIANCE_SHARE * own).any(axis=1)
            chosen = lost.nonzero()[0]
        batches = (rows.solve_entries[chosen] * self.nodes).cumsum() // BATCH_ENTRIES
        for some in np.split(chosen, np.diff(batches).nonzero()[0] + 1) if len(chosen) else ():
            paths, solved, end = self._solve(rows, entries, some)
            sums = paths.data, np.arange(paths.nnz), paths.indptr
            variances[some] = sparse.csr_array(sums, (len(some), paths.nnz)) @ solved**2
            variances[some] += np.einsum("rcn,rcn->rn", end, end)
        return variances

    def _solve(
        self, rows: SparseRows, entries: Array, chosen: Indices
    ) -> tuple[sparse.csr_array, Array, Array]:
        """L⁻¹a for the chosen rows a: its pattern and its entries before the dense end; the end."""
        p, paths = self.pattern, rows.paths(chosen)
        solved = np.empty((paths.nnz, self.nodes))
        end = np.empty((len(chosen), p.size - p.head, self.nodes))
        kernels.solve_along_paths(
            self.values, p.start, p.inner_stop, p.rows, p.head,
            rows.indptr, rows.columns, entries, chosen,
            paths.indptr.astype(np.intp), paths.indices.astype(np.intp),
            np.zeros((p.total, self.nodes)), solved, end,
        )  # fmt: skip
        self._solve_end(end, backward=False)
        return paths, solved, end

    def _inverse(self) -> Array:
        """The entries of (L·Lᵀ)⁻¹ that lie on L's pattern."""
        p, dense = self.pattern, self.pattern.size - self.pattern.head
        inverse = np.zeros(self.values.shape)
        end = inverse[p.end :].reshape(p.width, p.width, self.nodes)
        for node, upper in enumerate(self._triangles if dense else ()):
            end[:dense, :dense, node] = lapack.dpotri(upper.T, lower=True)[0].T
        kernels.invert(self.values, p.start, p.inner_stop, p.rows, p.head, inverse)
        return inverse

    def _backward(self, vectors: Array) -> Array:
        """[z; v] becomes [L⁻ᵀ(z − W·v); v], in place. They are shaped (vector, column, node)."""
        p, dense = self.pattern, self.pattern.size - self.pattern.head
        if dense:
            updates = self.end[:, :, dense:] @ vectors[:, p.size :].T
            vectors[:, p.head : p.size] -= updates.T
            self._solve_end(vectors[:, p.head : p.size], backward=True)
        for vector in vectors:
            kernels.substitute(self.values, p.start, p.stop, p.rows, p.head, vector)
        return vectors

    def _solve_end(self, vectors: Array, backward: bool) -> None:
        for node, upper in enumerate(self._triangles if vectors.size else ()):
            own = vectors[:, :, node]  # as rows, for which BLAS is the quicker
            own[:] = blas.dtrsm(1.0, upper.T, own, side=1, lower=True, trans_a=not backward)

    @cached_property
    def _triangles(self) -> Array:
        return np.ascontiguousarray(self.end[:, :, : self.end.shape[1]])
