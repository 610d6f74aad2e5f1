"""A graph's expressions that are affine in the block w, found node by node from its inputs:

    entries = Σ loadingsₖ · featuresₖ,    featuresₖ = Fₖ(θ) · [w; 1].

A step that is free of θ goes into the loadings, which are constant and sparse. A product with a
function of θ makes new features, each an `Expansion`. So a design matrix times L(θ)·z stays a
product of two matrices, and a node of θ costs nothing for each row.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from scipy import sparse

from linbayes.models.factor_size import MAX_CHOLESKY_ENTRIES, require_room
from linbayes.models.pymc.reading.block.expansion import Expansion, Multipliers
from linbayes.models.pymc.reading.graphs import linear_maps
from linbayes.models.pymc.reading.graphs.batched import Program, Values, sparse_times
from linbayes.models.pymc.reading.graphs.degrees import Degrees
from linbayes.models.pymc.reading.graphs.graph import Graph, Node, Variable, is_constant, kind
from linbayes.models.sparsity import is_filled
from linbayes.models.types import Array, Indices

#: A product may have this many times the terms of its factors, or of its dense form. That is about
#: what it costs to move an entry of a dense matrix, in multiply-adds.
MAX_GROWTH = 8

#: Beside a coefficient times this, 1e60, any constant is lost in rounding, so that their difference
#: loses no digits. A power of 2 rounds nothing itself.
MAGNIFICATION = 2.0**200


@dataclass(frozen=True, eq=False)
class Affine:
    size: int
    loadings: Mapping[Expansion, sparse.csr_array]

    @classmethod
    def of(cls, features: Expansion) -> "Affine":
        size = features.loadings.shape[0]
        return cls(size, {features: sparse.eye_array(size, format="csr")})

    @classmethod
    def sum(cls, size: int, terms: Iterable["Affine"]) -> "Affine":
        total: dict[Expansion, sparse.csr_array] = {}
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
        """A constant matrix times the entries."""
        matrix = sparse.csr_array(matrix)
        for own in self.loadings.values():
            terms = min(_count_terms(matrix, own), matrix.shape[0] * own.shape[1])
            if terms > MAX_GROWTH * (matrix.nnz + own.nnz):
                require_room(terms)
        products = {features: matrix @ own for features, own in self.loadings.items()}
        return Affine(matrix.shape[0], {f: own for f, own in products.items() if own.nnz})

    def take(self, index: Indices) -> "Affine":
        return self.mapped(linear_maps.selection(index, self.size))

    @cached_property
    def factors(self) -> tuple[sparse.csr_array, Expansion]:
        """All the loadings side by side, and the features; of those that are used."""
        loadings = sparse.hstack([sparse.csr_array((self.size, 0)), *self.loadings.values()], "csr")
        used = np.bincount(loadings.indices).nonzero()[0]
        features = Expansion.stack(list(self.loadings))
        return loadings[:, used], features.mapped(linear_maps.selection(used, loadings.shape[1]))

    @cached_property
    def needs(self) -> frozenset[Variable]:
        """The functions of θ that they depend on."""
        return frozenset().union(*(features.multipliers.needs for features in self.loadings))

    @property
    def support(self) -> Indices:
        """The entries of [w; 1] that they depend on, in order."""
        return self.factors[1].support

    def at(self, w: Array, values: Values) -> Array:
        """The entries, from a row of w for each node."""
        return self._load(self.factors[1].at(w, values)[:, :, None])[:, :, 0]

    def rows(self, values: Values) -> Array:
        """The coefficients, shaped (node, entry, column of the `support`)."""
        return self._load(self.factors[1].rows(values))

    @cached_property
    def terms_per_entry(self) -> float:
        """On average, if they are multiplied out."""
        loadings, features = self.factors
        return _count_terms(loadings, features.loadings) / max(self.size, 1)

    @cached_property
    def is_short(self) -> bool:
        """Whether multiplying out is no worse than keeping the factors, or than dense `rows`."""
        loadings, features = self.factors
        dense = min(MAX_GROWTH * self.size * len(self.support), MAX_CHOLESKY_ENTRIES)
        stored = MAX_GROWTH * (loadings.nnz + features.loadings.nnz)
        return self.size * self.terms_per_entry <= max(stored, dense)

    @cached_property
    def expansion(self) -> Expansion:
        """Multiplied out if it `is_short`; else with a multiplier for each entry and column."""
        loadings, features = self.factors
        if self.is_short:
            return features.mapped(loadings)
        require_room(max(loadings.shape) * len(self.support))
        return Expansion.dense(self.size, self.support, self.rows, self.needs)

    def _load(self, features: Array) -> Array:
        """A feature that is NaN reaches only the entries that load on it."""
        if self._dense_loadings is not None and np.isfinite(features).all():
            return self._dense_loadings @ features
        return sparse_times(self.factors[0], features)

    @cached_property
    def _dense_loadings(self) -> Array | None:
        return self.factors[0].toarray() if is_filled(self.factors[0]) else None


class AffineForms:
    """The `Affine` of any copy in a graph whose degree in the block is at most 1."""

    def __init__(self, graph: Graph, block: Mapping[Variable, slice], degrees: Degrees) -> None:
        self._graph, self._degrees = graph, degrees
        self._known = {v: Affine.of(Expansion.of_columns(np.r_[at])) for v, at in block.items()}
        size = max((at.stop for at in block.values()), default=0)
        self._one = Expansion.of_columns(np.array([size]))

    def of(self, variable: Variable, shape: tuple[int, ...] | None = None) -> Affine:
        """Its flattened entries, broadcast to `shape`."""
        if variable not in self._known and not self._degrees[variable]:
            self._known[variable] = self._offset(variable)
        if variable not in self._known:
            for node in toposort([variable], blockers=list(self._known)):
                for k, output in enumerate(node.outputs if self._degrees[node.outputs[0]] else ()):
                    self._known[output] = self._apply(node, k)
        found, own = self._known[variable], self._graph.shape(variable)
        if shape is None or shape == own:
            return found
        return found.mapped(linear_maps.broadcasting(own, shape))

    def _offset(self, variable: Variable) -> Affine:
        value = np.asarray(self._graph.value(variable), dtype=float)
        if is_constant(variable):
            return Affine.of(self._one).mapped(value.reshape(-1, 1))
        entries, index = Multipliers.of(variable, value.size, np.asarray), np.arange(value.size)
        ones = self._one.mapped(sparse.csr_array(np.ones((value.size, 1))))
        return Affine.of(ones.scaled(entries, index))

    def _apply(self, node: Node, output: int) -> Affine:
        graph, name, inputs = self._graph, kind(node), node.inputs
        shape = graph.shape(node.outputs[output])
        size = math.prod(shape)
        if linear_maps.rearranged(node):
            maps = linear_maps.matrices(graph, node, output)
            return Affine.sum(size, map(Affine.mapped, map(self.of, inputs), maps))
        if name == "Recursion":
            return self._recursion(node, output)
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

    def _recursion(self, node: Node, output: int) -> Affine:
        """It is an affine function f of its inputs x + Σ xⱼ·wⱼ. So it is run for each column j:

        constant = f(x),    coefficientⱼ = (f(x + c·xⱼ) − f(x)) / c,    c = `MAGNIFICATION`.
        """
        graph, size = self._graph, math.prod(self._graph.shape(node.outputs[output]))
        varying = list(dict.fromkeys(v for v in node.inputs if self._degrees[v]))
        fixed = [v for v in node.inputs if not self._degrees[v] and not is_constant(v)]
        # With the constant last, whether or not the inputs have one.
        inner = Affine.stack([*map(self.of, varying), Affine.of(self._one)])
        program, width = Program(graph, node.outputs, [*varying, *fixed]), len(inner.support)
        ends = np.cumsum([math.prod(graph.shape(v)) for v in varying])
        scales = np.append(np.full(width - 1, MAGNIFICATION), 0.0)

        def rows(values: Values) -> Array:
            # Shaped (entry, node, column), so that what a step reads lies together.
            own = inner.rows(values).swapaxes(0, 1)
            count = max([own.shape[1], *(len(values[v]) for v in fixed)])
            x = np.multiply(own, scales, out=np.empty((inner.size, count, width)))
            x += own[..., -1:]
            parts = zip(varying, np.split(x.reshape(inner.size, -1), ends), strict=False)
            given = {v: part.T.reshape(count * width, *graph.shape(v)) for v, part in parts}
            for v in fixed:
                given[v] = values[v].repeat(width if len(values[v]) > 1 else 1, axis=0)
            f = program(given)[node.outputs[output]]
            f = np.broadcast_to(f.reshape(len(f), size), (count * width, size))
            f = f.reshape(count, width, size).mT
            found = np.subtract(f, f[..., -1:], order="C")
            found /= MAGNIFICATION
            found[..., -1] = f[..., -1]
            return found

        require_room(max(size, inner.size) * width)
        return Affine.of(Expansion.dense(size, inner.support, rows, inner.needs | {*fixed}))

    def _times(self, x: Variable, factor: Variable, shape: tuple[int, ...]) -> Affine:
        inner, factor = self.of(x, shape), self._graph.copy(factor)
        places = linear_maps.positions(self._graph.shape(factor))
        index = np.broadcast_to(places, shape).ravel()
        if is_constant(factor):
            return inner.mapped(sparse.diags_array(np.ravel(factor.data).astype(float)[index]))
        factors = Multipliers.of(factor, places.size, np.asarray)
        if places.size == 1:
            scaled = {f.scaled(factors, index): own for f, own in inner.loadings.items()}
            return Affine(inner.size, scaled)
        return Affine.of(inner.expansion.scaled(factors, index))

    def _matrix_product(self, node: Node, factor: Variable, x: Variable, on_left: bool) -> Affine:
        """Multiplied out, unless that gives more monomials than its dense rows have entries."""
        graph, inner, act = self._graph, self.of(x), linear_maps.left_action(node)
        shape = graph.shape(x) + (1,) * linear_maps.takes_vector(node)
        size = math.prod(graph.shape(node.outputs[0]))

        def matrix(a: Array) -> Array:
            return act(a, np.eye(shape[-2])) if kind(node) in linear_maps.SOLVES else a

        def rows(values: Values) -> Array:
            own = inner.rows(values)
            own = own.reshape(len(own), *shape, len(inner.support))
            if on_left:
                return act(values[factor], own.reshape(*own.shape[:-2], math.prod(own.shape[-2:])))
            return values[factor].mT[..., None, :, :] @ own

        if is_constant(factor):
            return inner.mapped(linear_maps.multiplication(matrix(factor.data), shape, on_left))
        places, (loadings, features) = linear_maps.positions(graph.shape(factor)), inner.factors
        terms = size * shape[-2 if on_left else -1] * max(inner.terms_per_entry, 1)
        dense = size * len(inner.support)
        if min(terms, places.size * len(features.columns)) > dense or terms > MAX_CHOLESKY_ENTRIES:
            require_room(max(size, *loadings.shape) * len(inner.support))
            return Affine.of(Expansion.dense(size, inner.support, rows, inner.needs | {factor}))
        numbered = linear_maps.multiplication(places.astype(float) + 1, shape, on_left).tocoo()
        factors = Multipliers.of(factor, places.size, matrix)
        return Affine.of(inner.expansion.times(factors, numbered))


def _count_terms(left: sparse.csr_array, right: sparse.csr_array) -> int:
    """The multiplications in their product."""
    return int(np.diff(right.indptr)[left.indices].sum())
