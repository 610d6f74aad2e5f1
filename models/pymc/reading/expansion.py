"""An affine expression multiplied out, which shows where its coefficients are zero at every θ.

    entries = loadings · monomials,    monomialⱼ = coefficients(θ)[whichⱼ] · [w; 1][columnsⱼ].

The effects of a thousand groups share a few coefficients, so sums over them are taken only once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from linbayes.models.pymc.reading.batched import Values
from linbayes.models.types import EPS, Array, Indices

#: A product with more terms than this, and more than so many times those of its factors, is better
#: taken as one of dense matrices.
MAX_TERMS, MAX_GROWTH = 2**22, 8

#: Functions of θ, shaped (node, function). Constant ones have a single node.
type Coefficients = Callable[[Values], Array]


class TooDenseError(Exception):
    """Multiplying out would take too many terms."""


@dataclass(frozen=True, eq=False)
class Expansion:
    loadings: sparse.csr_array
    columns: Indices
    which: Indices
    coefficients: Coefficients
    count: int
    """Of the coefficients."""

    @classmethod
    def of_columns(cls, columns: Indices) -> "Expansion":
        loadings = sparse.eye_array(len(columns), format="csr")
        return cls(loadings, columns, 0 * columns, unit, 1)

    @classmethod
    def dense(cls, size: int, columns: slice, rows: Callable[[Values], Array]) -> "Expansion":
        """From the coefficients of some columns, shaped (node, entry, column)."""
        own = np.arange(columns.start, columns.stop)
        each = np.arange(size * len(own))
        loadings = sparse.csr_array((np.ones(len(each)), each, len(own) * np.arange(size + 1)))

        def coefficients(values: Values) -> Array:
            return rows(values).reshape(-1, len(each))

        return cls(loadings, np.tile(own, size), each, coefficients, len(each))

    @classmethod
    def stack(cls, parts: Sequence["Expansion"]) -> "Expansion":
        starts = np.cumsum([0, *(part.loadings.shape[0] for part in parts)])
        places = sparse.eye_array(starts[-1], format="csc")
        pairs = zip(parts, pairwise(starts), strict=True)
        return cls.sum(starts[-1], [part.mapped(places[:, a:b].tocsr()) for part, (a, b) in pairs])

    @classmethod
    def sum(cls, size: int, parts: Sequence["Expansion"]) -> "Expansion":
        parts = parts or [cls.of_columns(np.arange(0)).mapped(sparse.csr_array((size, 0)))]
        starts = np.cumsum([0, *(part.count for part in parts)])
        return cls(
            sparse.hstack([part.loadings for part in parts], format="csr"),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.which + at for part, at in zip(parts, starts, strict=False)]),
            lambda values: side_by_side([part.coefficients(values) for part in parts]),
            int(starts[-1]),
        )

    def mapped(self, matrix: sparse.csr_array) -> "Expansion":
        """The matrix times the entries."""
        require_few_terms(
            np.diff(self.loadings.indptr)[matrix.indices].sum(), matrix.nnz + self.loadings.nnz
        )
        return replace(self, loadings=sparse.csr_array(matrix @ self.loadings))

    def times(self, factors: Coefficients, places: sparse.coo_array) -> "Expansion":
        """A matrix times the entries. Where `places` holds j + 1, the matrix holds factor j."""
        require_few_terms(
            np.diff(self.loadings.indptr)[places.col].sum(), places.nnz + self.loadings.nnz
        )
        terms = self.loadings[places.col].tocoo()
        (factor, old), monomial = distinct(places.data[terms.row] - 1, terms.col)
        (first, second), which = distinct(factor, self.which[old])
        loadings = sparse.csr_array(
            (terms.data, (places.row[terms.row], monomial)), (places.shape[0], len(old))
        )

        def coefficients(values: Values) -> Array:
            return np.asarray(factors(values)[:, first] * self.coefficients(values)[:, second])

        return Expansion(loadings, self.columns[old], which, coefficients, len(first))

    def scaled(self, factors: Coefficients, index: Indices) -> "Expansion":
        """Each entry times the factor that `index` gives it."""
        rows = np.arange(len(index))
        return self.times(factors, sparse.coo_array((index + 1, (rows, rows)), (len(rows),) * 2))

    def pattern(self, width: int) -> sparse.csr_array:
        """Positive where an entry depends on one of the first `width` columns."""
        terms = self.loadings.tocoo()
        used = self.columns[terms.col] < width
        places = terms.row[used], self.columns[terms.col[used]]
        return sparse.csr_array((np.ones(used.sum()), places), (terms.shape[0], width))

    def reduced(self) -> "Expansion":
        """Fewer entries with the same sum of squares, none of which joins monomials anew.

        Rows with one pattern give way to their triangular factor. With the rarest monomials first,
        its later rows hold only common ones, and so merge with those of other patterns in turn.
        """
        uses = np.bincount(self.loadings.indices, minlength=len(self.columns))
        order = np.argsort(uses, kind="stable")
        loadings, height = self.loadings[:, order], np.inf
        while loadings.shape[0] < height:
            loadings, height = _merged(loadings.sorted_indices()), loadings.shape[0]
        return replace(
            self, loadings=loadings, columns=self.columns[order], which=self.which[order]
        )


def _merged(matrix: sparse.csr_array) -> sparse.csr_array:
    """With a triangular factor in place of rows that share a pattern and outnumber its entries."""
    lengths, triangles = np.diff(matrix.indptr), []
    kept = lengths > 0
    for length in np.unique(lengths[kept]):
        rows = np.flatnonzero(lengths == length)
        entries = matrix.indptr[rows, None] + np.arange(length)
        order = np.lexsort(matrix.indices[entries].T)
        rows, entries = rows[order], entries[order]
        patterns = matrix.indices[entries]
        firsts = np.diff(patterns, axis=0, prepend=-1).any(axis=1).nonzero()[0]
        counts = np.diff(firsts, append=len(rows))
        for count in np.unique(counts[counts > length]):
            members = firsts[counts == count, None] + np.arange(count)
            kept[rows[members]] = False
            R = np.linalg.qr(matrix.data[entries[members]], mode="r")
            R = without_rounding(R).reshape(-1, length)
            i, j = R.nonzero()
            places = i, patterns[members[i // length, 0], j]
            triangles.append(sparse.csr_array((R[i, j], places), (len(R), matrix.shape[1])))
    return sparse.csr_array(sparse.vstack([matrix[kept], *triangles], format="csr"))


def without_rounding(R: Array) -> Array:
    """Triangular factors with zeros where they hold only rounding, so that a perfect fit is one."""
    return np.where(np.abs(R) < 4 * EPS * np.linalg.norm(R, axis=-2, keepdims=True), 0.0, R)


def unit(values: Values) -> Array:
    """The single coefficient 1."""
    return np.ones((1, 1))


def require_few_terms(count: int, in_factors: int) -> None:
    if count > max(MAX_TERMS, MAX_GROWTH * in_factors):
        raise TooDenseError


def distinct(first: ArrayLike, second: ArrayLike) -> tuple[tuple[Indices, Indices], Indices]:
    """The distinct pairs of whole numbers, and each given pair's place among them."""
    first, second = np.asarray(first, np.intp), np.asarray(second, np.intp)
    base = int(second.max(initial=0)) + 1
    keys, numbers = np.unique(first * base + second, return_inverse=True)
    return (keys // base, keys % base), numbers


def side_by_side(parts: Sequence[Array]) -> Array:
    count = max(map(len, parts))
    return np.hstack([np.broadcast_to(part, (count, part.shape[1])) for part in parts])
