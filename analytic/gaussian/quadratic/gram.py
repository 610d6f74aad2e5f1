"""The log density's squares as xᵀGx, with x = [w; 1]; and as ‖Ax‖², where they are all squares.

`DenseGram` multiplies matrices at each node. `SparseGram` multiplies them out once, after which G
is a constant sparse matrix times a few functions of θ.
"""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

import numpy as np
from scipy import sparse

from linbayes.analytic.gaussian.quadratic import stacks
from linbayes.analytic.gaussian.quadratic.layout import Layout
from linbayes.models.pymc.reading.batched import Values, compact
from linbayes.models.pymc.reading.expansion import (
    Expansion,
    TooDenseError,
    distinct,
    require_few_terms,
    side_by_side,
)
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.quadratic import Product

#: A smaller block is as quick when it is dense.
MIN_SPARSE = 32


class Gram(Protocol):
    @property
    def layout(self) -> Layout: ...

    @property
    def cost(self) -> tuple[int, int]:
        """As `Layout.cost`, and besides it."""

    @property
    def row_levels(self) -> Indices:
        """The level of each row of A."""

    def matrix(self, values: Values, count: int) -> tuple[Array, Array]:
        """The levels' folded rows, shaped (row, column, node, level); and the core's matrices."""

    def rows(self, values: Values, count: int) -> Array:
        """A, folded, and shaped (node, row, column)."""


def gram_for(products: "list[Product]", size: int, sample: Values) -> Gram:
    """`sample` holds the functions of θ at two nodes, which shows the precisions that repeat."""
    if size >= MIN_SPARSE:
        try:
            if (layout := Layout.cheapest(_pattern(products, size))).depth:
                return SparseGram(products, layout, sample)
        except TooDenseError:
            pass
    return DenseGram(products, size, sample)


class DenseGram:
    def __init__(self, products: "list[Product]", size: int, sample: Values) -> None:
        self._products, self.layout, self._sample = products, Layout.dense(size), sample
        self._fixed: dict[Product, Array] = {}

    @cached_property
    def cost(self) -> tuple[int, int]:
        entries = products = 0
        for product in self._products:
            precision, left, _ = product.factors(self._sample)
            if left.needs or (len(precision) > 1 and precision.shape[1] > 1):
                columns = left.columns.stop - left.columns.start
                entries += 3 * left.size * columns
                products += left.size * columns**2
        return entries, products

    @cached_property
    def row_levels(self) -> Indices:
        return np.zeros(sum(each.factors(self._sample)[1].size for each in self._products), np.intp)

    def matrix(self, values: Values, count: int) -> tuple[Array, Array]:
        gram = np.zeros((count, self.layout.width, self.layout.width))
        for product in self._products:
            precision, left, right = product.factors(values)
            shared = precision.shape[1] == 1
            if (cross := self._fixed.get(product)) is None:
                a = left.rows(values)
                b = a if left is right else right.rows(values)
                cross = (a if shared else a * precision[:, :, None]).mT @ b
                if not (left.needs or right.needs) and (shared or product.has_fixed_precision):
                    self._fixed[product] = cross
            cross = cross * precision[:, :, None] if shared else cross
            gram[:, left.columns, right.columns] += cross if left is right else cross / 2
            if left is not right:
                gram[:, right.columns, left.columns] += cross.mT / 2
        return np.empty((0, self.layout.width, count, 0)), gram

    def rows(self, values: Values, count: int) -> Array:
        parts = [np.zeros((count, 0, self.layout.width))]
        for product in self._products:
            precision, side, _ = product.factors(values)
            rows = side.rows(values, slice(0, self.layout.width)) * np.sqrt(precision)[:, :, None]
            parts.append(np.broadcast_to(rows, (count, *rows.shape[1:])))
        return np.concatenate(parts, axis=1)


class SparseGram:
    def __init__(self, products: "list[Product]", layout: Layout, sample: Values) -> None:
        self._products, self.layout, self._sample = products, layout, sample
        self._split = layout.members.size * layout.width
        self._pairs, maps = [], []
        for product in products:
            left, right = self._weighted(product, product.left.expansion), product.right.expansion
            require_few_terms(_meetings(left.loadings, right.loadings))
            cross = (left.loadings.T @ right.loadings).tocoo()
            (first, second), pair = distinct(left.which[cross.row], right.which[cross.col])
            self._pairs.append((left.coefficients, first, right.coefficients, second))
            i, j = left.columns[cross.row], right.columns[cross.col]
            halves = (self._map(*at, pair, cross.data / 2, len(first)) for at in ((i, j), (j, i)))
            maps.append(next(halves) + next(halves))
        self._from_pairs = sparse.hstack(maps, format="csc")
        self.cost = self._from_pairs.nnz // 2 + 3 * self._from_pairs.shape[1], 0

    @cached_property
    def row_levels(self) -> Indices:
        return self.layout.levels_of(self._rows.pattern(self.layout.size))[0]

    def matrix(self, values: Values, count: int) -> tuple[Array, Array]:
        layout, core = self.layout, len(self.layout.core) + 1
        pairs = side_by_side([a(values)[:, i] * b(values)[:, j] for a, i, b, j in self._pairs])
        entries = self._from_pairs @ np.broadcast_to(pairs, (count, pairs.shape[1])).T
        levels = stacks.empty(layout.depth, layout.width, count, layout.n_levels)
        levels[:] = entries[: self._split].reshape(layout.depth, layout.width, -1, count).mT
        return levels, entries[self._split :].T.reshape(count, core, core).copy()

    def rows(self, values: Values, count: int) -> Array:
        own = self._rows.coefficients(values)
        entries = self._to_rows @ np.broadcast_to(own, (count, own.shape[1])).T
        return np.ascontiguousarray(entries.T).reshape(count, -1, self.layout.width)

    @cached_property
    def _rows(self) -> Expansion:
        parts = []
        for each in self._products:
            shared = compact(self._sample[each.precision])[0].size == 1
            side = each.left.expansion.reduced() if shared else each.left.expansion
            parts.append(self._weighted(each, side, 0.5))
        ends = np.cumsum([0, *(part.loadings.shape[0] for part in parts)])
        places = sparse.eye_array(ends[-1], format="csr")
        placed = [part.mapped(places[:, ends[k] : ends[k + 1]]) for k, part in enumerate(parts)]
        return Expansion.sum(ends[-1], placed)

    @cached_property
    def _to_rows(self) -> sparse.csc_array:
        rows, width, terms = self._rows, self.layout.width, self._rows.loadings.tocoo()
        places = terms.row * np.intp(width) + self.layout.column[rows.columns[terms.col]]
        shape = terms.shape[0] * width, rows.count
        return sparse.csc_array((terms.data, (places, rows.which[terms.col])), shape)

    def _weighted(self, product: "Product", side: Expansion, power: float = 1.0) -> Expansion:
        """Each entry times a power of its precision. Those that repeat are one coefficient."""
        shape = compact(self._sample[product.precision]).shape[1:]
        numbers = np.arange(np.prod(shape, dtype=np.intp)).reshape(shape)
        index = np.broadcast_to(numbers, product.shape if numbers.size > 1 else shape).ravel()
        factors = partial(_precisions, product, shape, power)
        return side.scaled(factors, np.broadcast_to(index, side.loadings.shape[0]))

    def _map(
        self, i: Indices, j: Indices, pair: Indices, data: Array, n_pairs: int
    ) -> sparse.csc_array:
        """Adds data times a pair of coefficients to Gᵢⱼ, unless only its mirror image is kept."""
        layout, core = self.layout, len(self.layout.core) + 1
        level, row, column = layout.level[i], layout.column[i], layout.column[j]
        places = np.where(
            level >= 0,
            (row * layout.width + column) * layout.n_levels + level,
            self._split + (row - layout.depth) * core + column - layout.depth,
        )
        kept = (level >= 0) | (layout.level[j] < 0)
        shape = self._split + core**2, n_pairs
        return sparse.csc_array((data[kept], (places[kept], pair[kept])), shape)


def _precisions(product: "Product", shape: tuple[int, ...], power: float, values: Values) -> Array:
    own = values[product.precision][:, *map(slice, shape)]
    return np.asarray(own.reshape(len(own), -1) ** power)


def _pattern(products: "list[Product]", size: int) -> sparse.csr_array:
    """Where the block's precision can differ from zero."""
    pattern = sparse.eye_array(size, format="csr")
    for product in products:
        left, right = (side.expansion.pattern(size) for side in (product.left, product.right))
        require_few_terms(_meetings(left, right))
        pattern = pattern + left.T @ right
    return sparse.csr_array(pattern + pattern.T)


def _meetings(left: sparse.csr_array, right: sparse.csr_array) -> int:
    """The terms in leftᵀ·right, counted lightly, since most of them add up at once."""
    return int(np.diff(left.indptr).astype(np.int64) @ np.diff(right.indptr)) // 16
