"""The log density's products as xᵀGx, with x = [w; 1]; and as ‖Ax‖², where they are all squares.

A product is multiplied out once, after which its part of G is a constant combination of a few
functions of θ. Where that would take more terms than a product of dense matrices, as a Gaussian
process's does, those matrices are multiplied at each node instead.
"""

from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from linbayes.analytic.gaussian.sparse import BLAS_SPEED, MOVE_OPERATIONS, Bilinear, Pattern, Rows
from linbayes.models.factor_size import MAX_FACTOR_ENTRIES, TooLargeError
from linbayes.models.pymc.reading.batched import Values, compact
from linbayes.models.pymc.reading.expansion import (
    Coefficients,
    Expansion,
    TooDenseError,
    side_by_side,
    unit,
)
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.affine import Affine
    from linbayes.models.pymc.reading.quadratic import Product, Quadratic

#: Loadings with a larger share of entries that are not zero are multiplied by BLAS.
MAX_SPARSE_SHARE = 0.1


class Terms(NamedTuple):
    """G[i, j] = G[j, i] += data · left(θ)[first] · right(θ)[second], each with its count."""

    i: Indices
    j: Indices
    data: Array
    first: Indices
    second: Indices
    left: Coefficients
    right: Coefficients = unit


class Matrix:
    def __init__(self, quadratic: "Quadratic", size: int, sample: Values) -> None:
        """`sample` holds the functions of θ at two nodes, to show which precisions repeat."""
        self._sample, self._remainder, self._size = sample, quadratic.remainder, size
        #: The operations of a node beside the factor's.
        self.operations = 0.0
        self._dense: set[Product] = set()
        self._products = quadratic.products
        parts = [self._terms(product) for product in self._products]
        self._is_linear = any(f.columns.start < size for f in self._remainder.loadings)
        if self._is_linear:
            parts.append(_linear_terms(expansion_of(self._remainder), size))
        self.has_rows = not self._is_linear and all(each.is_square for each in self._products)
        # Every unknown has a diagonal entry, be it zero.
        every = np.arange(size + 1)
        parts.append(Terms(every[-1:], every[-1:], np.zeros(1), every[:1], every[:1], unit))
        self._sides = [part.left for part in parts], [part.right for part in parts]
        counts = [[side(sample).shape[1] for side in sides] for sides in self._sides]
        starts = np.cumsum(counts, axis=1) - counts
        parts = [
            part._replace(first=part.first + a, second=part.second + b)
            for part, a, b in zip(parts, *starts, strict=True)
        ]
        i, j, *terms = (np.concatenate([part[k] for part in parts]) for k in range(5))
        self.pattern = Pattern(i, j, size, 1)
        self._entries = Bilinear(self.pattern.position(i, j), *terms)
        #: About how many numbers a node holds.
        self.entries = self.pattern.entries + int(np.sum(counts))
        self.operations += len(i) + MOVE_OPERATIONS * (size + np.sum(counts))

    def values(self, values: Values, count: int) -> Array:
        """G's entries at this many nodes, as the pattern stores them."""
        left, right = (side_by_side([f(values) for f in sides]).T for sides in self._sides)
        return self._entries.add(np.zeros((self.pattern.entries, count)), left, right)

    def constant(self, values: Values) -> Array:
        """What the log density has beside −½·xᵀGx."""
        if self._is_linear:
            return np.zeros(1)
        return self._remainder.rows(values, slice(self._size, self._size + 1))[:, 0, 0]

    @cached_property
    def rows(self) -> "Loadings":
        """A, if it `has_rows`."""
        parts = []
        for product in self._products:
            if product in self._dense:
                side = product.factors(self._sample)[1]
                parts.append(Expansion.dense(side.size, side.columns, partial(_root, product)))
            else:
                parts.append(self._weighted(product, product.left.expansion, rooted=True))
        return Loadings(self.pattern, Expansion.stack(parts))

    def _terms(self, product: "Product") -> Terms:
        try:
            left, right = self._weighted(product, product.left.expansion), product.right.expansion
            count = _most_terms(left.loadings, right.loadings)
        except TooDenseError:
            count = np.inf
        dense = self._dense_operations(product)
        if count / 2 <= dense and count <= 4 * MAX_FACTOR_ENTRIES:
            cross = _cross(left.loadings, right.loadings)
            i, j = left.columns[cross.row], right.columns[cross.col]
            kept, share = _symmetrised(i, j, product.is_square)
            which = left.which[cross.row[kept]], right.which[cross.col[kept]]
            data = cross.data[kept] * share
            return Terms(i[kept], j[kept], data, *which, left.coefficients, right.coefficients)
        if dense == np.inf:
            raise TooLargeError
        self._dense.add(product)
        self.operations += dense
        i, j = np.mgrid[product.left.columns, product.right.columns].reshape(2, -1)
        kept, share = _symmetrised(i, j, product.is_square)
        first, entries = np.arange(len(kept)), partial(_dense_entries, product, kept)
        return Terms(i[kept], j[kept], share, first, 0 * first, entries)

    def _dense_operations(self, product: "Product") -> float:
        """Infinite if the matrices would be too large."""
        height, width = product.left.size, max(map(_width, (product.left, product.right)))
        if product.is_square and compact(self._sample[product.precision])[0].size == 1:
            height = min(height, sum(own.shape[1] for own in product.left.loadings.values()))
        if max(height, width) * width > MAX_FACTOR_ENTRIES:
            return np.inf
        return MOVE_OPERATIONS * (height + width) * width + height * width**2 / BLAS_SPEED

    def _weighted(self, product: "Product", side: Expansion, rooted: bool = False) -> Expansion:
        """Each entry times its precision; or if `rooted`, as few rows as have the same squares."""
        precision, power = compact(self._sample[product.precision]), 0.5 if rooted else 1.0
        numbers = np.arange(precision[0].size).reshape(precision.shape[1:])
        if numbers.size == 1:
            side = side.reduced() if rooted else side
            index = np.zeros(side.loadings.shape[0], np.intp)
        else:
            index = np.broadcast_to(numbers, product.shape).ravel()
            if product.has_fixed_precision:
                side = side.mapped(sparse.diags_array(precision.ravel()[index] ** power).tocsr())
                return side.reduced() if rooted else side
        return side.scaled(partial(_precisions, product, numbers.shape, power), index)


class Loadings:
    """The entries of an expansion, as `Rows` on a pattern's columns."""

    def __init__(self, pattern: Pattern, expansion: Expansion) -> None:
        found, self._coefficients = expansion.loadings.tocoo(), expansion.coefficients
        terms = Bilinear(found.row, found.data, expansion.which[found.col], 0 * found.col)
        self.rows = Rows(pattern, found.shape[0], expansion.columns[found.col], terms)
        #: About how many numbers they take at a node.
        self.entries = 2 * (len(self.rows.columns) + self.rows.count) + expansion.count

    def at(self, values: Values, count: int) -> tuple[Rows, Array]:
        return self.rows, self.rows.values(self._coefficients(values).T, np.ones((1, 1)), count)


def expansion_of(affine: "Affine") -> Expansion:
    """Multiplied out; or where that is the longer, with a coefficient for each entry and column."""
    entries, width = affine.size * _width(affine), _width(affine)
    fits = max(entries, width**2) <= MAX_FACTOR_ENTRIES
    try:
        if not fits or affine.expansion.loadings.nnz <= MOVE_OPERATIONS * entries:
            return affine.expansion
    except TooDenseError:
        if not fits:
            raise TooLargeError from None
    return Expansion.dense(affine.size, affine.columns, affine.rows)


def _width(affine: "Affine") -> int:
    return int(affine.columns.stop - affine.columns.start)


def _linear_terms(remainder: Expansion, size: int) -> Terms:
    """aᵀx is −½·xᵀGx, with −a in G's last row and in its last column."""
    found = remainder.loadings.tocoo()
    i, first = remainder.columns[found.col], remainder.which[found.col]
    data = -found.data * np.where(i == size, 2, 1)
    return Terms(i, np.full(len(i), size), data, first, 0 * first, remainder.coefficients)


def _symmetrised(i: Indices, j: Indices, is_square: bool) -> tuple[Indices, Array]:
    """Which of a product's entries make up a triangle of its symmetric part, and by what share."""
    kept = np.flatnonzero((i >= j) | (not is_square))
    return kept, np.where(is_square | (i == j)[kept], 1.0, 0.5)


def _most_terms(left: sparse.csr_array, right: sparse.csr_array) -> float:
    """A bound on the entries of leftᵀ·right."""
    met = np.bincount(left.indices, np.diff(right.indptr).repeat(np.diff(left.indptr)))
    return float(met.clip(max=np.count_nonzero(np.bincount(right.indices))).sum())


def _cross(left: sparse.csr_array, right: sparse.csr_array) -> sparse.coo_array:
    if min(each.nnz - MAX_SPARSE_SHARE * np.prod(each.shape) for each in (left, right)) > 0:
        return sparse.coo_array(left.toarray().T @ right.toarray())
    return sparse.coo_array(left.T @ right)


def _dense_entries(product: "Product", kept: Indices, values: Values) -> Array:
    precision, left, right = product.factors(values)
    rows = left.rows(values)
    cross = (rows * precision[:, :, None]).mT @ (rows if left is right else right.rows(values))
    return np.asarray(cross.reshape(len(cross), -1)[:, kept])


def _root(product: "Product", values: Values) -> Array:
    precision, side, _ = product.factors(values)
    return np.asarray(side.rows(values) * np.sqrt(precision)[:, :, None])


def _precisions(product: "Product", shape: tuple[int, ...], power: float, values: Values) -> Array:
    own = values[product.precision][:, *map(slice, shape)]
    return np.asarray(own.reshape(len(own), -1) ** power)
