"""The log density's products as xᵀGx, with x = [w; 1]; and as ‖Ax‖², where they are all squares.

A product is multiplied out once, after which its part of G is a constant combination of a few
functions of θ. Where that would take more terms than a product of dense matrices, as a Gaussian
process's does, those matrices are multiplied at each node instead.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linbayes.analytic.gaussian.quadratic.reduction import sparse_triangles, triangle
from linbayes.models.cholesky import (
    BLAS_SPEED,
    MOVE_OPERATIONS,
    Bilinear,
    Pattern,
    SparseRows,
)
from linbayes.models.factor_size import MAX_CHOLESKY_ENTRIES, require_room
from linbayes.models.pymc.reading.block.affine import Affine
from linbayes.models.pymc.reading.block.expansion import ONE, Expansion, Multipliers
from linbayes.models.pymc.reading.block.quadratic import Product, Quadratic
from linbayes.models.pymc.reading.graphs.batched import Values, compact
from linbayes.models.pymc.reading.graphs.linear_maps import positions
from linbayes.models.sparsity import is_filled
from linbayes.models.types import Array, Indices


class Summands(NamedTuple):
    """G[i, j] = G[j, i] += data · left(θ)[first] · right(θ)[second]."""

    i: Indices
    j: Indices
    data: Array
    first: Indices
    second: Indices
    left: Multipliers
    right: Multipliers = ONE


class ExpandedRows:
    """The entries of an expansion, as `SparseRows` on a pattern's columns."""

    def __init__(self, pattern: Pattern, expansion: Expansion) -> None:
        found, self._multipliers = expansion.loadings.tocoo(), expansion.multipliers
        which = expansion.which[found.col]
        terms = Bilinear(found.row.astype(np.intp), found.data, which, 0 * which)
        self.rows = SparseRows(pattern, found.shape[0], expansion.columns[found.col], terms)
        #: About how many numbers they take at a node.
        self.entries = 2 * (len(self.rows.columns) + self.rows.count) + self._multipliers.count

    def at(self, values: Values, count: int) -> tuple[SparseRows, Array]:
        return self.rows, self.rows.values(self._multipliers.at(values).T, np.ones((1, 1)), count)


class BlockMatrix:
    """G, for a block of this size."""

    def __init__(self, quadratic: Quadratic, size: int, sample: Values) -> None:
        """`sample` holds the functions of θ at two nodes, to show which precisions repeat."""
        self._remainder = quadratic.remainder
        self._products = [_route(product, sample) for product in quadratic.products]
        self._is_linear = bool((self._remainder.support < size).any())
        self.has_rows = not self._is_linear and all(p.is_square for p in quadratic.products)
        linear = self._remainder if self._is_linear else Affine(1, {})
        parts = [_of_linear(linear.expansion, size), *(p.summands() for p in self._products)]
        i, j, data, first, second, left, right = zip(*parts, strict=True)
        self._left, on_left = Multipliers.joined(left, first)
        self._right, on_right = Multipliers.joined(right, second)
        places = np.concatenate(i), np.concatenate(j)
        self.pattern = Pattern(*places, size, 1)
        into = self.pattern.position(*places)
        self._entries = Bilinear(into, np.concatenate(data), on_left, on_right)
        multipliers = self._left.count + self._right.count
        #: About how many numbers a node holds.
        self.entries = self.pattern.entries + multipliers
        #: The operations of a node beside the factor's.
        self.operations = len(into) + MOVE_OPERATIONS * (size + multipliers)
        self.operations += sum(p.operations for p in self._products)

    def values(self, values: Values, count: int) -> Array:
        """G's entries at this many nodes, as the pattern stores them."""
        left, right = self._left.at(values).T, self._right.at(values).T
        return self._entries.add(np.zeros((self.pattern.entries, count)), left, right)

    def constant(self, values: Values) -> Array:
        """What the log density has beside −½·xᵀGx."""
        return np.zeros(1) if self._is_linear else self._remainder.rows(values).sum(axis=(1, 2))

    @cached_property
    def rows(self) -> ExpandedRows:
        """A, if it `has_rows`."""
        return ExpandedRows(self.pattern, Expansion.stack([p.root() for p in self._products]))


def _route(product: Product, sample: Values) -> "SparseProduct | DenseProduct":
    """That with the fewer operations."""
    shape = compact(sample[product.precision]).shape[1:]
    dense = DenseProduct(product, shape)
    if product.left.is_short and product.right.is_short:
        expanded = SparseProduct(product, shape, sample)
        count = _most_terms(expanded.left.loadings, expanded.right.loadings) / 2  # in a triangle
        if count <= MAX_CHOLESKY_ENTRIES and (count <= dense.operations or not dense.fits):
            return expanded
    require_room(dense.entries)
    return dense


class SparseProduct:
    """Both sides multiplied out. The precision has this `shape`, where it is not broadcast."""

    operations = 0

    def __init__(self, product: Product, shape: tuple[int, ...], sample: Values) -> None:
        self._product, self._shape, self._sample = product, shape, sample
        self.left, self.right = self._weighted(1.0), product.right.expansion

    def summands(self) -> Summands:
        left, right = self.left, self.right
        if is_filled(left.loadings) and is_filled(right.loadings):
            cross = sparse.coo_array(left.loadings.toarray().T @ right.loadings.toarray())
        else:
            cross = sparse.coo_array(left.loadings.T @ right.loadings)
        i, j = left.columns[cross.row], right.columns[cross.col]
        kept, share = _symmetrised(i, j, self._product.is_square)
        which = left.which[cross.row[kept]], right.which[cross.col[kept]]
        data = cross.data[kept] * share
        return Summands(i[kept], j[kept], data, *which, left.multipliers, right.multipliers)

    def root(self) -> Expansion:
        """Its rows of A."""
        rows = self._weighted(0.5)
        return replace(rows, loadings=sparse_triangles(rows.loadings))

    def _weighted(self, power: float) -> Expansion:
        """The left side, each entry times a power of its precision."""
        side = self._product.left.expansion
        precisions, index = _precisions(self._product, self._shape, power)
        if self._product.has_fixed_precision:
            return side.mapped(sparse.diags_array(precisions.at(self._sample)[0, index]).tocsr())
        return side.scaled(precisions, index)


class DenseProduct:
    """Both sides as dense matrices, which are multiplied at each node."""

    def __init__(self, product: Product, shape: tuple[int, ...]) -> None:
        self._product, self._shape = product, shape
        #: Whether it is a square with one precision, whose rows can be reduced once for all θ.
        self._reducible = product.is_square and np.prod(shape) == 1
        height, features = product.left.factors[0].shape
        height = min(height, features) if self._reducible else height
        width = max(len(product.left.support), len(product.right.support))
        self.entries = max(height, features, width) * width
        self.fits = self.entries <= MAX_CHOLESKY_ENTRIES
        moves = MOVE_OPERATIONS * (height + width) * width
        self.operations = moves + height * width**2 // BLAS_SPEED

    def summands(self) -> Summands:
        product = self._product
        i, j = np.meshgrid(product.left.support, product.right.support, indexing="ij")
        kept, share = _symmetrised(i.ravel(), j.ravel(), product.is_square)

        def entries(values: Values) -> Array:
            left = np.ascontiguousarray(self._left.rows(values))  # as BLAS needs each node's
            if self._reducible:  # whose symmetric product takes half the operations
                cross = (left.mT @ left).reshape(len(left), i.size).take(kept, axis=1)
                return np.asarray(cross * _precisions(product, self._shape, 1.0)[0].at(values))
            right = left if product.is_square else product.right.rows(values)
            cross = self._weighted(left, values, 1.0).mT @ right
            return cross.reshape(len(cross), i.size).take(kept, axis=1)

        first, multipliers = np.arange(len(kept)), Multipliers(len(kept), product.needs, entries)
        return Summands(i.take(kept), j.take(kept), share, first, 0 * first, multipliers)

    def root(self) -> Expansion:
        """Its rows of A."""
        side = self._left

        def rows(values: Values) -> Array:
            return self._weighted(side.rows(values), values, 0.5)

        return Expansion.dense(side.size, side.support, rows, self._product.needs)

    @cached_property
    def _left(self) -> Affine:
        if not self._reducible:
            return self._product.left
        loadings, features = self._product.left.factors
        R = triangle(loadings)
        return Affine(R.shape[0], {features: R})

    def _weighted(self, rows: Array, values: Values, power: float) -> Array:
        """Each row times a power of its precision."""
        precisions, index = _precisions(self._product, self._shape, power)
        return rows * precisions.at(values)[:, index[: rows.shape[1]], None]


def _precisions(
    product: Product, shape: tuple[int, ...], power: float
) -> tuple[Multipliers, Indices]:
    """A power of the distinct precisions, and which is that of each entry of the product."""
    places = positions(shape)
    distinct = Multipliers.of(
        product.precision, places.size, lambda own: own[:, *map(slice, shape)] ** power
    )
    return distinct, np.broadcast_to(places, product.shape).ravel()


def _of_linear(remainder: Expansion, size: int) -> Summands:
    """aᵀx is −½·xᵀGx, with −a in G's last row and in its last column."""
    found = remainder.loadings.tocoo()
    i, first = remainder.columns[found.col], remainder.which[found.col]
    data = -found.data * np.where(i == size, 2, 1)
    return Summands(i, np.full(len(i), size), data, first, 0 * first, remainder.multipliers)


def _symmetrised(i: Indices, j: Indices, is_square: bool) -> tuple[Indices, Array]:
    """Which of a product's entries make up a triangle of its symmetric part, and by what share."""
    kept = np.flatnonzero((i >= j) | (not is_square))
    return kept, np.where(is_square | (i == j)[kept], 1.0, 0.5)


def _most_terms(left: sparse.csr_array, right: sparse.csr_array) -> float:
    """A bound on the entries of leftᵀ·right."""
    met = np.bincount(left.indices, np.diff(right.indptr).repeat(np.diff(left.indptr)))
    return float(met.clip(max=np.count_nonzero(np.bincount(right.indices))).sum())
