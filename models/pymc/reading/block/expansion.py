"""Functions of θ that are affine in the block w, multiplied out:

    entries = loadings · monomials,    monomialⱼ = multipliers(θ)[whichⱼ] · [w; 1][columnsⱼ].

The loadings are constant, so they show where a coefficient is zero at every θ. The effects of a
thousand groups share a few multipliers, so sums over them are taken only once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from linbayes.models.pymc.reading.graphs.batched import Values, sparse_times
from linbayes.models.pymc.reading.graphs.graph import Variable
from linbayes.models.types import Array, Indices


@dataclass(frozen=True, eq=False)
class Multipliers:
    """Some functions of θ, from the variables that it `needs`."""

    count: int
    needs: frozenset[Variable]
    at: Callable[[Values], Array]
    """Shaped (node, function). Constant ones have a single node."""

    @classmethod
    def of(cls, variable: Variable, count: int, read: Callable[[Array], Array]) -> "Multipliers":
        """The entries that are `read` from a variable's values."""

        def at(values: Values) -> Array:
            return read(values[variable]).reshape(len(values[variable]), count)

        return cls(count, frozenset([variable]), at)

    @classmethod
    def joined(
        cls, parts: Sequence["Multipliers"], which: Sequence[Indices]
    ) -> tuple["Multipliers", Indices]:
        """Each distinct part once; and the places among them of some multipliers of each part."""
        distinct = list(dict.fromkeys(parts))
        ends = list(accumulate((part.count for part in distinct), initial=0))
        starts = dict(zip(distinct, ends, strict=False))

        def at(values: Values) -> Array:
            found = [part.at(values) for part in distinct]
            whole = np.empty((max(map(len, found)), ends[-1]))
            for own, (start, stop) in zip(found, pairwise(ends), strict=True):
                whole[:, start:stop] = own
            return whole

        needs = frozenset().union(*(part.needs for part in parts))
        places = [starts[part] + own for part, own in zip(parts, which, strict=True)]
        return cls(ends[-1], needs, at), np.concatenate(places)

    def times(self, other: "Multipliers", ours: Indices, theirs: Indices) -> "Multipliers":
        """The products of some pairs."""

        def at(values: Values) -> Array:
            return self.at(values).take(ours, axis=1) * other.at(values).take(theirs, axis=1)

        return Multipliers(len(ours), self.needs | other.needs, at)


ONE = Multipliers(1, frozenset(), lambda _: np.ones((1, 1)))


@dataclass(frozen=True, eq=False)
class Expansion:
    loadings: sparse.csr_array
    columns: Indices
    which: Indices
    multipliers: Multipliers

    @classmethod
    def of_columns(cls, columns: Indices) -> "Expansion":
        """Those entries of [w; 1] themselves."""
        return cls(sparse.eye_array(len(columns), format="csr"), columns, 0 * columns, ONE)

    @classmethod
    def dense(
        cls,
        size: int,
        columns: Indices,
        rows: Callable[[Values], Array],
        needs: frozenset[Variable],
    ) -> "Expansion":
        """From the coefficients of some columns, shaped (node, entry, column)."""
        each, starts = np.arange(size * len(columns)), len(columns) * np.arange(size + 1)
        loadings = sparse.csr_array((np.ones(len(each)), each, starts), (size, len(each)))

        def at(values: Values) -> Array:
            found = rows(values)
            return found.reshape(len(found), len(each))

        return cls(loadings, np.tile(columns, size), each, Multipliers(len(each), needs, at))

    @classmethod
    def stack(cls, parts: Sequence["Expansion"]) -> "Expansion":
        if len(parts) < 2:
            return parts[0] if parts else cls.of_columns(np.arange(0))
        multipliers, which = Multipliers.joined(
            [part.multipliers for part in parts], [part.which for part in parts]
        )
        loadings = sparse.block_diag([part.loadings for part in parts], format="csr")
        return cls(loadings, np.concatenate([part.columns for part in parts]), which, multipliers)

    @cached_property
    def support(self) -> Indices:
        """The entries of [w; 1] that they depend on, in order."""
        return np.bincount(self.columns[self.loadings.indices]).nonzero()[0]

    def mapped(self, matrix: sparse.csr_array) -> "Expansion":
        """A constant matrix times the entries."""
        return replace(self, loadings=sparse.csr_array(matrix @ self.loadings))

    def times(self, factors: Multipliers, places: sparse.coo_array) -> "Expansion":
        """A matrix times the entries. Where `places` holds j + 1, the matrix holds factor j."""
        terms = self.loadings[places.col].tocoo()
        (factor, old), monomial = _distinct(places.data[terms.row] - 1, terms.col)
        pairs, which = _distinct(factor, self.which[old])
        loadings = sparse.csr_array(
            (terms.data, (places.row[terms.row], monomial)), (places.shape[0], len(old))
        )
        multipliers = factors.times(self.multipliers, *pairs)
        return Expansion(loadings, self.columns[old], which, multipliers)

    def scaled(self, factors: Multipliers, index: Indices) -> "Expansion":
        """Each entry times the factor that `index` gives it. A single factor needs no index."""
        if factors.count == 1:
            each = np.arange(self.multipliers.count)
            return replace(self, multipliers=factors.times(self.multipliers, 0 * each, each))
        rows = np.arange(len(index))
        return self.times(factors, sparse.coo_array((index + 1, (rows, rows)), (len(rows),) * 2))

    def at(self, w: Array, values: Values) -> Array:
        """The entries, from a row of w for each node."""
        x = np.column_stack([w, np.ones(len(w))])
        monomials = self.multipliers.at(values)[:, self.which] * x[:, self.columns]
        return sparse_times(self.loadings, monomials)

    def rows(self, values: Values) -> Array:
        """The coefficients, shaped (node, entry, column of the `support`)."""
        found = sparse_times(self._on_multipliers, self.multipliers.at(values))
        return found.reshape(len(found), self.loadings.shape[0], len(self.support))

    def pattern(self, width: int) -> sparse.csr_array:
        """Positive where an entry depends on one of the first `width` columns."""
        terms = self.loadings.tocoo()
        used = self.columns[terms.col] < width
        places = terms.row[used], self.columns[terms.col[used]]
        return sparse.csr_array((np.ones(used.sum()), places), (terms.shape[0], width))

    @cached_property
    def _on_multipliers(self) -> sparse.csr_array:
        """The flattened `rows`, as a matrix times the multipliers."""
        terms, width = self.loadings.tocoo(), len(self.support)
        flat = terms.row * np.intp(width) + self.support.searchsorted(self.columns[terms.col])
        shape = terms.shape[0] * width, self.multipliers.count
        return sparse.csr_array((terms.data, (flat, self.which[terms.col])), shape)


def _distinct(first: ArrayLike, second: ArrayLike) -> tuple[tuple[Indices, Indices], Indices]:
    """The distinct pairs of whole numbers, and each given pair's place among them."""
    first, second = np.asarray(first, np.intp), np.asarray(second, np.intp)
    base = int(second.max(initial=0)) + 1
    keys, numbers = np.unique(first * base + second, return_inverse=True)
    return (keys // base, keys % base), numbers
