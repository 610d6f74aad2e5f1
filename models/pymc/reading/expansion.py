"""An affine expression multiplied out, which shows where its coefficients are zero at every θ.

    entries = loadings · monomials,    monomialⱼ = coefficients(θ)[whichⱼ] · [w; 1][columnsⱼ].

The effects of a thousand groups share a few coefficients, so sums over them are taken only once.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from linbayes.models.pymc.reading.batched import Values
from linbayes.models.types import Array, Indices

#: A product with more terms than this is better taken as one of dense matrices.
MAX_TERMS = 2**22

#: Functions of θ, shaped (node, function). Constant ones have a single node.
type Coefficients = Callable[[Values], Array]


class TooDenseError(Exception):
    """Multiplying out would take more than `MAX_TERMS` terms."""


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
        return cls(loadings, columns, 0 * columns, lambda _: np.ones((1, 1)), 1)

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
        require_few_terms(np.diff(self.loadings.indptr)[matrix.indices].sum())
        return replace(self, loadings=sparse.csr_array(matrix @ self.loadings))

    def times(self, factors: Coefficients, places: sparse.coo_array) -> "Expansion":
        """A matrix times the entries. Where `places` holds j + 1, the matrix holds factor j."""
        require_few_terms(np.diff(self.loadings.indptr)[places.col].sum())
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
        rank = np.bincount(self.loadings.indices, minlength=len(self.columns))
        old = self.loadings.sorted_indices()
        groups, parts, kept = defaultdict(list), [], []
        for row, own in enumerate(np.split(old.indices, old.indptr[1:-1])):
            groups[own.tobytes()].append(row)
        for rows in groups.values():
            own = old.indices[old.indptr[rows[0]] : old.indptr[rows[0] + 1]]
            if len(rows) <= len(own):
                kept += rows
            elif len(own):
                order = np.argsort(rank[own], kind="stable")
                R = np.linalg.qr(old.data[old.indptr[rows][:, None] + order], mode="r")
                i, j = R.nonzero()
                parts.append((R[i, j], own[order][j], np.bincount(i, minlength=len(R))))
        if not parts:
            return self
        data, indices, lengths = map(np.concatenate, zip(*parts, strict=True))
        shape = len(lengths), old.shape[1]
        new = sparse.csr_array((data, indices, np.append(0, lengths.cumsum())), shape)
        return replace(self, loadings=sparse.vstack([old[kept], new], format="csr")).reduced()


def require_few_terms(count: int) -> None:
    if count > MAX_TERMS:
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
