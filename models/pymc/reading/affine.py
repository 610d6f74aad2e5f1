"""Expressions that are affine in the block w, with coefficients that depend on θ.

    entries = Σ loadingsₖ · featuresₖ,    featuresₖ = Fₖ(θ) · [w; 1].

The loadings are constant and sparse, and take in every step that does not depend on θ. So a design
matrix is multiplied out once, and a node of θ costs nothing for each row.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from scipy import sparse

from linbayes.models.factor_size import MAX_FACTOR_ENTRIES, TooLargeError
from linbayes.models.pymc.reading import linear_maps
from linbayes.models.pymc.reading.batched import Values, sparse_times
from linbayes.models.pymc.reading.degrees import Degrees
from linbayes.models.pymc.reading.expansion import MAX_GROWTH, Expansion, require_few_terms
from linbayes.models.pymc.reading.graph import Graph, Node, Variable, is_constant, kind
from linbayes.models.types import Array, Indices

#: Loadings with a larger share of entries that are not zero are multiplied as a dense matrix.
MAX_SPARSE = 0.1

type Loadings = sparse.csr_array | Array


class Features(Protocol):
    @property
    def columns(self) -> slice:
        """The entries of [w; 1] that they depend on."""

    @property
    def needs(self) -> frozenset[Variable]:
        """The functions of θ that they depend on."""

    def times(self, loadings: Loadings, values: Values) -> Array:
        """loadings · F(θ), shaped (node, entry, column)."""

    def after(self, values: Values, stack: Array) -> Array:
        """F(θ) times a matrix for each node, which has a row for each entry of [w; 1]."""

    @property
    def expansion(self) -> Expansion: ...


@dataclass(frozen=True, eq=False)
class Own:
    """Some entries of [w; 1] themselves."""

    columns: slice
    needs: frozenset[Variable] = frozenset()

    def times(self, loadings: Loadings, values: Values) -> Array:
        return (loadings if isinstance(loadings, np.ndarray) else loadings.toarray())[None]

    def after(self, values: Values, stack: Array) -> Array:
        return stack[:, self.columns]

    @cached_property
    def expansion(self) -> Expansion:
        return Expansion.of_columns(np.arange(self.columns.start, self.columns.stop))


@dataclass(frozen=True, eq=False)
class Scaled:
    """Other features times one number."""

    inner: Features
    factor: Variable

    @property
    def columns(self) -> slice:
        return self.inner.columns

    @property
    def needs(self) -> frozenset[Variable]:
        return self.inner.needs | {self.factor}

    def times(self, loadings: Loadings, values: Values) -> Array:
        factor, inner = values[self.factor].reshape(-1, 1, 1), self.inner.times(loadings, values)
        return factor * inner if np.isfinite(factor).all() else np.where(inner, factor * inner, 0.0)

    def after(self, values: Values, stack: Array) -> Array:
        return values[self.factor].reshape(-1, 1, 1) * self.inner.after(values, stack)

    @cached_property
    def expansion(self) -> Expansion:
        inner = self.inner.expansion
        return inner.scaled(partial(_flat, self.factor), np.zeros(inner.loadings.shape[0], np.intp))


@dataclass(frozen=True, eq=False)
class Computed:
    """An expression of some shape, times an array or a matrix that depends on θ."""

    inner: "Affine"
    shape: tuple[int, ...]
    factor: Variable
    size: int
    act: Callable[[Array, Array], Array]
    """Takes the factor, and the inner coefficients shaped (node, *shape, column)."""
    expand: Callable[[Expansion], Expansion]

    @property
    def columns(self) -> slice:
        return self.inner.columns

    @cached_property
    def needs(self) -> frozenset[Variable]:
        return self.inner.needs | {self.factor}

    def times(self, loadings: Loadings, values: Values) -> Array:
        return _load(loadings, self._acting_on(self.inner.rows(values), values))

    def after(self, values: Values, stack: Array) -> Array:
        return self._acting_on(self.inner.times(stack, values), values)

    @cached_property
    def expansion(self) -> Expansion:
        return self.expand(self.inner.expansion)

    def as_affine(self) -> "Affine":
        return _identity(self, self.size)

    def _acting_on(self, rows: Array, values: Values) -> Array:
        found = self.act(values[self.factor], rows.reshape(len(rows), *self.shape, rows.shape[2]))
        return found.reshape(len(found), self.size, rows.shape[2])


@dataclass(frozen=True, eq=False)
class Affine:
    size: int
    loadings: Mapping[Features, sparse.csr_array]

    @classmethod
    def sum(cls, size: int, terms: Iterable["Affine"]) -> "Affine":
        total: dict[Features, sparse.csr_array] = {}
        for term in terms:
            for features, own in term.loadings.items():
                total[features] = total[features] + own if features in total else own
        return cls(size, total)

    @classmethod
    def stack(cls, parts: list["Affine"]) -> "Affine":
        size = sum(part.size for part in parts)
        starts = np.cumsum([0, *(part.size for part in parts)])
        places = (
            sparse.eye_array(size, p.size, k=-at) for p, at in zip(parts, starts, strict=False)
        )
        return cls.sum(size, map(Affine.mapped, parts, places))

    def mapped(self, matrix: Any) -> "Affine":
        """The matrix times the entries."""
        matrix = sparse.csr_array(matrix)
        for own in self.loadings.values():
            terms = min(np.diff(own.indptr)[matrix.indices].sum(), matrix.shape[0] * own.shape[1])
            if terms > max(MAX_FACTOR_ENTRIES, MAX_GROWTH * (matrix.nnz + own.nnz)):
                raise TooLargeError
        products = {features: matrix @ own for features, own in self.loadings.items()}
        return Affine(matrix.shape[0], {f: own for f, own in products.items() if own.nnz})

    def take(self, index: Indices) -> "Affine":
        return self.mapped(linear_maps.selection(index, self.size))

    @cached_property
    def needs(self) -> frozenset[Variable]:
        return frozenset().union(*(features.needs for features in self.loadings))

    @cached_property
    def columns(self) -> slice:
        spans = [features.columns for features in self.loadings] or [slice(0, 0)]
        return slice(min(span.start for span in spans), max(span.stop for span in spans))

    def rows(self, values: Values, columns: slice | None = None) -> Array:
        """The coefficients of [w; 1], shaped (node, entry, column). With no θ, for one node."""
        columns = columns or self.columns
        count = max((len(values[each]) for each in self.needs), default=1)
        rows = np.zeros((count, self.size, columns.stop - columns.start))
        for features, own in self._ready.items():
            at = slice(
                features.columns.start - columns.start, features.columns.stop - columns.start
            )
            rows[:, :, at] += features.times(own, values)
        return rows

    def times(self, stack: Array, values: Values) -> Array:
        """The `rows` times a matrix for each node, without forming them."""
        total = np.zeros((len(stack), self.size, stack.shape[2]))
        for features, own in self._ready.items():
            total += _load(own, features.after(values, stack))
        return total

    @cached_property
    def expansion(self) -> Expansion:
        """Raises `TooDenseError` where it would be too long."""
        parts = [features.expansion.mapped(own) for features, own in self.loadings.items()]
        return Expansion.sum(self.size, parts)

    @cached_property
    def _ready(self) -> dict[Features, Loadings]:
        return {
            features: own.toarray() if own.nnz > MAX_SPARSE * math.prod(own.shape) else own
            for features, own in self.loadings.items()
        }


class AffineForms:
    """The `Affine` of any copy in a graph whose degree in the block is at most 1."""

    def __init__(self, graph: Graph, block: Mapping[Variable, slice], degrees: Degrees) -> None:
        self._graph, self._degrees = graph, degrees
        self._known = {v: _identity(Own(at), at.stop - at.start) for v, at in block.items()}
        size = max((at.stop for at in block.values()), default=0)
        self._one = Own(slice(size, size + 1))

    def of(self, variable: Variable, shape: tuple[int, ...] | None = None) -> Affine:
        """Its flattened entries, broadcast to `shape`."""
        if variable not in self._known and not self._degrees[variable]:
            self._known[variable] = self._offset(variable)
        if variable not in self._known:
            for node in toposort([variable], blockers=list(self._known)):
                for k, output in enumerate(node.outputs if self._degrees[node.outputs[0]] else ()):
                    self._known[output] = self._apply(node, k)
        found, own = self._known[variable], self._graph.shape(variable)
        return found if shape in (None, own) else found.mapped(linear_maps.broadcasting(own, shape))

    def _offset(self, variable: Variable) -> Affine:
        value = np.asarray(self._graph.value(variable), dtype=float)
        if is_constant(variable):
            column = sparse.csr_array(value.reshape(-1, 1))
            return Affine(value.size, {self._one: column} if column.nnz else {})
        ones = Affine(value.size, {self._one: sparse.csr_array(np.ones((value.size, 1)))})
        return self._entrywise(ones, variable, value.shape)

    def _apply(self, node: Node, output: int) -> Affine:
        graph, name, inputs = self._graph, kind(node), node.inputs
        shape = graph.shape(node.outputs[output])
        size = math.prod(shape)
        if name == "CumOp" and size * shape[node.op.axis or 0] / 2 > MAX_FACTOR_ENTRIES:
            raise TooLargeError
        if linear_maps.rearranged(node):
            maps = linear_maps.matrices(graph, node, output)
            return Affine.sum(size, map(Affine.mapped, map(self.of, inputs), maps))
        if name in ("Add", "Sub", "Neg"):
            terms = [self.of(each, shape) for each in inputs]
            if name != "Add":
                terms[-1] = terms[-1].mapped(-sparse.eye_array(size))
            return Affine.sum(size, terms)
        if name == "Switch":
            holds, fixed = pt.neq(inputs[0], 0), [0.0 if self._degrees[v] else v for v in inputs]
            branches = zip(inputs[1:], (holds, ~holds), strict=True)
            terms = [self._times(v, on * 1.0, shape) for v, on in branches if self._degrees[v]]
            return Affine.sum(size, [*terms, self.of(graph.copy(pt.switch(*fixed)), shape)])
        if name == "TrueDiv":
            return self._times(inputs[0], np.float64(1) / inputs[1], shape)
        on_left = bool(self._degrees[inputs[1]])
        factor, x = inputs if on_left else inputs[::-1]
        if name == "Mul":
            return self._times(x, factor, shape)
        return self._matrix_product(node, factor, x, on_left)

    def _times(self, x: Variable, factor: Variable, shape: tuple[int, ...]) -> Affine:
        graph, inner = self._graph, self.of(x, shape)
        factor = graph.copy(factor)
        if is_constant(factor):
            diagonal = np.broadcast_to(factor.data, shape).astype(float).ravel()
            return inner.mapped(sparse.diags_array(diagonal))
        if np.size(graph.value(factor)) == 1:
            return Affine(inner.size, {Scaled(f, factor): own for f, own in inner.loadings.items()})
        return self._entrywise(inner, factor, shape)

    def _entrywise(self, inner: Affine, factor: Variable, shape: tuple[int, ...]) -> Affine:
        def expand(own: Expansion) -> Expansion:
            index = np.broadcast_to(linear_maps.positions(self._graph.shape(factor)), shape).ravel()
            return own.scaled(partial(_flat, factor), index)

        return Computed(inner, shape, factor, inner.size, _each, expand).as_affine()

    def _matrix_product(self, node: Node, factor: Variable, x: Variable, on_left: bool) -> Affine:
        graph, inner, act = self._graph, self.of(x), linear_maps.left_action(node)
        shape = graph.shape(x) + (1,) * linear_maps.takes_vector(node)
        size = np.size(graph.value(node.outputs[0]))

        def matrix(a: Array) -> Array:
            return act(a, np.eye(shape[-2])) if kind(node) in linear_maps.SOLVES else a

        def expand(own: Expansion) -> Expansion:
            require_few_terms(size * shape[-2 if on_left else -1], size)
            numbers = linear_maps.positions(graph.shape(factor)).astype(float) + 1
            places = linear_maps.multiplication(numbers, shape, on_left).tocoo()
            return own.times(lambda at: matrix(at[factor]).reshape(-1, numbers.size), places)

        if is_constant(factor):
            return inner.mapped(linear_maps.multiplication(matrix(factor.data), shape, on_left))
        action = partial(_left, act) if on_left else _right
        return Computed(inner, shape, factor, size, action, expand).as_affine()


def _load(loadings: Loadings, stack: Array) -> Array:
    """A feature that is NaN reaches only the entries that load on it."""
    if isinstance(loadings, np.ndarray) and np.isfinite(stack).all():
        return loadings @ stack
    return sparse_times(sparse.csr_array(loadings), stack)


def _identity(features: Features, size: int) -> Affine:
    return Affine(size, {features: sparse.eye_array(size, format="csr")})


def _flat(variable: Variable, values: Values) -> Array:
    return values[variable].reshape(len(values[variable]), -1)


def _each(factor: Array, rows: Array) -> Array:
    return np.asarray(factor[..., None] * rows)


def _left(act: Callable[[Array, Array], Array], factor: Array, rows: Array) -> Array:
    return act(factor, rows.reshape(*rows.shape[:-2], rows.shape[-2] * rows.shape[-1]))


def _right(factor: Array, rows: Array) -> Array:
    return factor.mT[..., None, :, :] @ rows
