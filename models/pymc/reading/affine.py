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

from linbayes.models.pymc.reading import linear_maps
from linbayes.models.pymc.reading.batched import Values, sparse_times
from linbayes.models.pymc.reading.degrees import Degrees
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
        """F(θ) times a matrix for each node, which has a row for each of the `columns`."""


@dataclass(frozen=True, eq=False)
class Own:
    """Some entries of [w; 1] themselves."""

    columns: slice
    needs: frozenset[Variable] = frozenset()

    def times(self, loadings: Loadings, values: Values) -> Array:
        return (loadings if isinstance(loadings, np.ndarray) else loadings.toarray())[None]

    def after(self, values: Values, stack: Array) -> Array:
        return stack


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
        return values[self.factor].reshape(-1, 1, 1) * self.inner.times(loadings, values)

    def after(self, values: Values, stack: Array) -> Array:
        return values[self.factor].reshape(-1, 1, 1) * self.inner.after(values, stack)


@dataclass(frozen=True, eq=False)
class Computed:
    """Features whose whole matrix is formed at each θ."""

    columns: slice
    needs: frozenset[Variable]
    matrix: Callable[[Values], Array]

    def times(self, loadings: Loadings, values: Values) -> Array:
        return _load(loadings, self.matrix(values))

    def after(self, values: Values, stack: Array) -> Array:
        return self.matrix(values) @ stack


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
            total += _load(own, features.after(values, stack[:, features.columns]))
        return total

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

        def matrix(values: Values) -> Array:
            return values[variable].reshape(len(values[variable]), -1, 1)

        return _identity(Computed(self._one.columns, frozenset([variable]), matrix), value.size)

    def _apply(self, node: Node, output: int) -> Affine:
        graph, name, inputs = self._graph, kind(node), node.inputs
        shape = graph.shape(node.outputs[output])
        size = math.prod(shape)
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
        return _computed(inner, shape, factor, inner.size, lambda a, rows: a[..., None] * rows)

    def _matrix_product(self, node: Node, factor: Variable, x: Variable, on_left: bool) -> Affine:
        graph, inner, act = self._graph, self.of(x), linear_maps.left_action(node)
        shape = graph.shape(x) + (1,) * linear_maps.takes_vector(node)
        if is_constant(factor):
            matrix = factor.data
            if kind(node) in linear_maps.SOLVES:
                matrix = act(matrix, np.eye(shape[-2]))
            return inner.mapped(linear_maps.multiplication(matrix, shape, on_left))
        size = np.size(graph.value(node.outputs[0]))
        return _computed(inner, shape, factor, size, partial(_left, act) if on_left else _right)


def _load(loadings: Loadings, stack: Array) -> Array:
    return loadings @ stack if isinstance(loadings, np.ndarray) else sparse_times(loadings, stack)


def _identity(features: Features, size: int) -> Affine:
    return Affine(size, {features: sparse.eye_array(size, format="csr")})


def _computed(
    inner: Affine,
    shape: tuple[int, ...],
    factor: Variable,
    size: int,
    act: Callable[[Array, Array], Array],
) -> Affine:
    """`act` takes the factor, and the coefficients shaped (node, *shape, column)."""

    def matrix(values: Values) -> Array:
        rows = inner.rows(values)
        found = act(values[factor], rows.reshape(len(rows), *shape, rows.shape[2]))
        return found.reshape(len(found), size, rows.shape[2])

    return _identity(Computed(inner.columns, inner.needs | {factor}, matrix), size)


def _left(act: Callable[[Array, Array], Array], factor: Array, rows: Array) -> Array:
    return act(factor, rows.reshape(*rows.shape[:-2], rows.shape[-2] * rows.shape[-1]))


def _right(factor: Array, rows: Array) -> Array:
    return factor.mT[..., None, :, :] @ rows
