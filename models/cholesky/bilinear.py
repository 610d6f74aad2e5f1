"""Many numbers that are each a constant combination of products of a few functions of θ."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linbayes.models.cholesky import kernels
from linbayes.models.cholesky.pattern import Pattern
from linbayes.models.types import Array, Indices


class Bilinear(NamedTuple):
    """out[into] += data · A[first] · B[second], term by term. Arrays are shaped (entry, node)."""

    into: Indices
    data: Array
    first: Indices
    second: Indices

    def add(self, out: Array, A: Array, B: Array) -> Array:
        """A or B may have a single node, which then serves for all."""
        A, B = (_at_every_node(each, out.shape[1]) for each in (A, B))
        into, first, second = (
            np.ascontiguousarray(each, np.intp) for each in (self.into, self.first, self.second)
        )
        kernels.add_products(out, into, self.data, A, first, B, second)
        return out


class SparseRows:
    """A sparse matrix with a column for each of a pattern's, and entries that depend on θ.

    `terms.into` holds each term's row, and `unknowns` its unknown or its column of the border.
    """

    def __init__(
        self,
        pattern: Pattern,
        count: int,
        unknowns: Indices,
        terms: Bilinear,
        filled: Sequence[tuple[Indices, Indices]] = (),
    ) -> None:
        """`filled` has rows and unknowns, which broadcast, of further entries. Those start as 0."""
        self._pattern = pattern
        keys = [self._key(*each).ravel() for each in ((terms.into, unknowns), *filled)]
        self._keys, entry = np.unique(np.concatenate(keys), return_inverse=True)
        self.count, self._terms = count, terms._replace(into=entry[: len(unknowns)])
        rows, self.columns = np.divmod(self._keys, max(pattern.total, 1))
        self.indptr = rows.searchsorted(np.arange(count + 1))
        self._product = Bilinear(rows, np.ones(len(rows)), np.arange(len(rows)), self.columns)
        none = sparse.csr_array((0, pattern.head))
        self._paths: tuple[Indices, sparse.csr_array] = np.arange(0), none
        first = np.append(self.columns, pattern.size)[self.indptr[:-1]]
        solved = (np.diff(self.indptr) > 0) & (first < pattern.size)
        #: About how many operations it takes to solve for each row.
        self.solve_operations = np.append(pattern.solve_operations, 0)[first] * solved
        #: A bound on the numbers that each solve holds.
        self.solve_entries = self.solve_operations.clip(max=pattern.size)

    def position(self, rows: Indices, unknowns: Indices) -> Indices:
        """Among the entries."""
        return np.asarray(self._keys.searchsorted(self._key(rows, unknowns)))

    def values(self, A: Array, B: Array, nodes: int) -> Array:
        """The entries, shaped (entry, node)."""
        return self._terms.add(np.zeros((len(self.columns), nodes)), A, B)

    def times(self, values: Array, vectors: Array) -> Array:
        """Times vectors shaped (vector, column, node); shaped (vector, row, node)."""
        products = np.zeros((len(vectors), self.count, values.shape[1]))
        for product, vector in zip(products, vectors, strict=True):
            self._product.add(product, values, vector)
        return products

    def paths(self, chosen: Indices) -> sparse.csr_array:
        """Marks the sparse columns in which L⁻¹a can differ from zero, for each chosen row a."""
        if not np.array_equal(chosen, self._paths[0]):
            p, ends = self._pattern, np.zeros(len(chosen) + 1, np.intp)
            given = p.parent, p.head, self.indptr, self.columns, chosen
            kernels.find_paths(*given, np.full(p.head, -1), ends, np.arange(0))
            visited = np.empty(ends[-1], np.intp)
            kernels.find_paths(*given, np.full(p.head, -1), ends, visited)
            marks = np.ones(len(visited)), visited, ends
            self._paths = chosen, sparse.csr_array(marks, (len(chosen), p.head)).sorted_indices()
        return self._paths[1]

    def _key(self, rows: Indices, unknowns: Indices) -> Indices:
        return rows.astype(np.intp) * self._pattern.total + self._pattern.place[unknowns]


def _at_every_node(values: Array, nodes: int) -> Array:
    """In the one layout that the kernels are compiled for."""
    return np.require(
        values if values.shape[1] == nodes else values.repeat(nodes, 1), float, ["C", "W"]
    )
