"""A `Graph`'s values at many points at once, by NumPy.

Every array has a first axis over the points, of length 1 for a constant. A value that is the same
along an axis stays a broadcast view, so the log of one σ is taken once, not once for each row.
Ragged and sparse values come in lists, and PyTensor itself computes with them, point by point.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy.special
from pytensor.graph.traversal import toposort
from scipy import sparse

from linbayes.models.pymc.reading.graphs import linear_maps
from linbayes.models.pymc.reading.graphs.graph import (
    REJECTIONS,
    Graph,
    Node,
    Variable,
    interpreting,
    is_constant,
    is_ragged,
    is_sparse,
    kind,
    perform,
)
from linbayes.models.types import Array

type Values = Mapping[Variable, Array]
type Step = Callable[..., list[Any]]

#: NumPy loops innermost over the last axis. If that is shorter than this, the loop is mostly
#: overhead, and so the points are laid innermost instead.
SHORT_AXIS = 16


def _switch(condition: Any, a: Any, b: Any) -> Any:
    """Most are checks, which hold everywhere. A branch is passed on only if it has the whole shape,
    so that what is a broadcast view does not depend on the values."""
    if a.dtype == b.dtype:
        shape = np.broadcast(condition, a, b).shape
        if a.shape == shape and condition.all():
            return a
        if b.shape == shape and not condition.any():
            return b
    return np.where(condition, a, b)


#: The functions of entries for which PyTensor names none in NumPy or SciPy, one of two inputs, or
#: one that is several times slower.
ELEMENTWISE: dict[str, Any] = {
    "Add": lambda *terms: reduce(np.add, terms),
    "Clip": lambda x, low, high: _switch(x < low, low, _switch(x > high, high, x)),
    "Log1mexp": lambda x: np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x))),
    "Switch": _switch,
}


class Program:
    """Computes some copies in a graph from its inputs, or from copies that are `given`."""

    def __init__(
        self, graph: Graph, outputs: Sequence[Variable], given: Sequence[Variable] = ()
    ) -> None:
        nodes = list(toposort(outputs, blockers=given))
        self._steps = [(node, _typed(graph, node)) for node in nodes]
        last_uses = {v: node for node in nodes for v in node.inputs if v not in outputs}
        self._spent = [{v for v in node.inputs if last_uses.get(v) is node} for node in nodes]
        used = {*outputs, *(each for node in nodes for each in node.inputs)}
        self._constants = {v: _as_batch(v.data) for v in used if is_constant(v)}
        self.inputs = {v for v in used if v.owner is None and not is_constant(v)} | {*given}
        values = self.every_value({v: graph.value(v)[None] for v in self.inputs})
        #: About how many numbers it holds, and how many products it forms, for each point.
        self.entries = sum(
            np.size(values[v][0]) if _is_listed(v) else compact(values[v]).size
            for node in nodes
            for v in node.outputs
        )
        self.products = sum(
            np.size(graph.value(node.outputs[0])) * graph.shape(node.inputs[0])[-1]
            for node in nodes
            if kind(node) in ("Cholesky", *linear_maps.PRODUCTS, *linear_maps.SOLVES)
        )
        #: How many of its steps are left to PyTensor, which takes a call for each point.
        self.calls = sum(_is_one_by_one(step) for _, step in self._steps)

    def __call__(self, inputs: Values) -> Values:
        """The values of the outputs, among others. They are NaN where a factorisation fails."""
        return self._run(inputs, self._spent)

    def every_value(self, inputs: Values) -> Values:
        """Those on the way as well."""
        return self._run(inputs, [set() for _ in self._steps])

    @np.errstate(all="ignore")
    def _run(self, inputs: Values, dropped: list[set[Variable]]) -> Values:
        """Memory that is given back is used again while it is still in the processor's cache."""
        values = {**self._constants, **inputs}
        for (node, step), spent in zip(self._steps, dropped, strict=True):
            values.update(zip(node.outputs, step(*[values[v] for v in node.inputs]), strict=True))
            for each in spent:
                del values[each]
        return values


def compact(array: Any) -> Any:
    """With each axis along which it is broadcast cut to one entry."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def sparse_times(matrix: sparse.csr_array, stack: Array) -> Array:
    """The matrix times each of a stack, along its second axis."""
    if matrix.nnz == matrix.shape[0] and (matrix.data == 1).all() and np.diff(matrix.indptr).all():
        by_rows = stack.ndim == 2 and stack.flags.c_contiguous and stack.shape[1] >= SHORT_AXIS
        return stack.take(matrix.indices, axis=1) if by_rows else stack[:, matrix.indices]
    moved = np.moveaxis(stack, 1, 0)
    product = matrix @ moved.reshape(len(moved), math.prod(moved.shape[1:]))
    return np.asarray(product).reshape(len(product), *moved.shape[1:]).swapaxes(0, 1)


def _as_batch(data: Any) -> Any:
    if not isinstance(data, np.ndarray | np.generic):
        return [data]
    array = np.asarray(data, dtype=float if data.dtype.kind == "f" else None)
    if array.size > 1 and np.all(array == array.flat[0]):
        array = np.broadcast_to(array.flat[0], array.shape)
    return array.reshape(1, *array.shape)


def _typed(graph: Graph, node: Node) -> Step:
    """Whole numbers and booleans get the type that PyTensor gave them at the graph's point."""
    step = _step(graph, node)
    dtype = getattr(graph.value(node.outputs[0]), "dtype", np.dtype(float))
    if dtype.kind == "f" or len(node.outputs) > 1 or _is_one_by_one(step):
        return step
    return lambda *inputs: [step(*inputs)[0].astype(dtype, copy=False)]


def _step(graph: Graph, node: Node) -> Step:
    op, name, shape = node.op, kind(node), graph.shape(node.outputs[0])
    if any(map(_is_listed, (*node.inputs, *node.outputs))):
        return partial(_one_by_one, graph, node)
    if isinstance(op, pt.elemwise.Elemwise) and len(node.outputs) == 1:
        return _elementwise(node, shape)
    if name == "Recursion":
        return partial(op.run, Program(graph, op.results))
    if name == "DimShuffle":
        order = [0, *(k + 1 for k in (*op.shuffle, *op.drop))]
        return lambda x: [x.transpose(order).reshape(len(x), *shape)]
    if name == "Alloc":
        ones = [1] * (len(shape) - node.inputs[0].ndim)
        return lambda x, *_: [_spread(x.reshape(len(x), *ones, *x.shape[1:]), shape)]
    if name in ("ScalarFromTensor", "TensorFromScalar"):
        return lambda x: [x]
    if name == "MakeVector":
        return lambda *entries: [np.stack(np.broadcast_arrays(*entries), axis=1)]
    if isinstance(op, pt.elemwise.CAReduce):
        return partial(_reduce, node)
    if name == "CumOp" and op.axis is not None:
        return lambda x: [(np.cumsum if op.mode == "add" else np.cumprod)(x, axis=op.axis + 1)]
    if linear_maps.rearranged(node):
        maps = [linear_maps.matrices(graph, node, k) for k in range(len(node.outputs))]
        return partial(_rearrange, maps, [graph.shape(each) for each in node.outputs])
    if name in ("Subtensor", "AdvancedSubtensor") and not hasattr(op, "core_op"):
        return partial(_select, graph, node)
    if name == "Join" and not hasattr(op, "core_op"):
        return partial(_join, op.axis + 1)
    if step := _factorisation(node):
        return partial(_where_possible, step, graph, node)
    return partial(_one_by_one, graph, node)


def _is_listed(variable: Variable) -> bool:
    return is_ragged(variable) or is_sparse(variable)


def _spread(values: Any, shape: tuple[int, ...]) -> Any:
    return values if values.shape[1:] == shape else np.broadcast_to(values, (len(values), *shape))


def _elementwise(node: Node, shape: tuple[int, ...]) -> Step:
    op, name, dtype = node.op.scalar_op, kind(node), node.outputs[0].dtype
    dtype = "float64" if dtype.startswith("float") else dtype
    function = _ufunc(op, len(node.inputs))
    if name == "Cast":
        function = partial(np.asarray, dtype=dtype)
    elif name in ELEMENTWISE and (name != "Add" or function is None):
        function = ELEMENTWISE[name]
    function = function or np.vectorize(op.impl, [dtype])
    if isinstance(function, np.ufunc) and shape and shape[-1] < SHORT_AXIS:
        function = partial(function, order="F")
    # A switch's condition stays as it is.
    real = range(name == "Switch", len(node.inputs)) if dtype == "float64" else range(0)

    def step(*inputs: Any) -> list[Any]:
        own = list(map(compact, inputs))
        for k in real:
            own[k] = np.asarray(own[k], float)
        return [_spread(function(*own), shape)]

    return step


def _ufunc(op: Any, arity: int) -> Any:
    name, count, _ = getattr(op, "nfunc_spec", None) or ("", 0, 0)
    module, _, name = name.rpartition(".")
    return getattr(scipy.special if module else np, name, None) if count == arity else None


def _reduce(node: Node, x: Any) -> list[Any]:
    axes = range(x.ndim - 1) if node.op.axis is None else node.op.axis
    axis, once = tuple(k + 1 for k in axes), compact(x)
    if kind(node) == "Sum" and x.size:
        copies = math.prod(x.shape[k] // once.shape[k] for k in axis)
        kept = tuple(size for k, size in enumerate(x.shape) if k and k not in axis)
        return [_spread(copies * once.sum(axis), kept)]
    name = type(node.op.scalar_op).__name__
    function = {"Add": np.add, "AND": np.logical_and, "OR": np.logical_or}.get(name)
    return [(function or _ufunc(node.op.scalar_op, 2)).reduce(x, axis)]


def _rearrange(
    maps: list[list[sparse.csr_array]], shapes: list[tuple[int, ...]], *inputs: Array
) -> list[Any]:
    flat = [np.reshape(x, (len(x), -1)) for x in inputs[: len(maps[0])]]
    sums = (reduce(np.add, map(sparse_times, own, flat)) for own in maps)
    return [total.reshape(len(total), *shape) for total, shape in zip(sums, shapes, strict=True)]


def _select(graph: Graph, node: Node, x: Any, *indices: Any) -> list[Any]:
    """Quickly if all points have the same indices, as they do in a step of a recursion."""
    if all(len(each) == 1 for each in indices):
        with suppress(*REJECTIONS):
            own = [linear_maps.positions(x.shape[1:]), *(_one(each, 0) for each in indices)]
            return [x.reshape(len(x), -1)[:, perform(node, own)[0]]]
    return _one_by_one(graph, node, x, *indices)


def _join(axis: int, *parts: Any) -> list[Any]:
    count = max(map(len, parts))
    return [np.concatenate([np.broadcast_to(x, (count, *x.shape[1:])) for x in parts], axis)]


def _factorisation(node: Node) -> Step | None:
    if kind(node) == "Cholesky":
        upper = not getattr(node.op, "core_op", node.op).lower
        return lambda a: [np.linalg.cholesky(a, upper=upper)]
    if kind(node) not in (*linear_maps.PRODUCTS, *linear_maps.SOLVES):
        return None
    act = linear_maps.left_action(node)
    if linear_maps.takes_vector(node):
        return lambda a, b: [act(a, b[..., None])[..., 0]]
    return lambda a, b: [act(a, b)]


def _one_by_one(graph: Graph, node: Node, *inputs: Any) -> list[Any]:
    """NaN at the points whose values the operation does not take."""
    found = []
    with interpreting():
        for i in range(max(map(len, inputs))):
            try:
                found.append(perform(node, [_one(x, i % len(x)) for x in inputs]))
            except REJECTIONS:
                found.append([np.full(graph.shape(each), np.nan) for each in node.outputs])
    batches = zip(node.outputs, zip(*found, strict=True), strict=True)
    return [list(batch) if _is_listed(each) else np.array(batch) for each, batch in batches]


def _is_one_by_one(step: Step) -> bool:
    return getattr(step, "func", None) is _one_by_one


def _one(batch: Any, i: int) -> Any:
    return np.array(batch[i]) if isinstance(batch, np.ndarray) else batch[i]


def _where_possible(step: Step, graph: Graph, node: Node, *inputs: Any) -> list[Any]:
    """NaN at the points at which a matrix is singular."""
    try:
        return step(*inputs)
    except np.linalg.LinAlgError:
        if (count := max(map(len, inputs))) == 1:
            return [np.full((1, *graph.shape(each)), np.nan) for each in node.outputs]
    halves = (
        _where_possible(step, graph, node, *(x[half] if len(x) > 1 else x for x in inputs))
        for half in (slice(count // 2), slice(count // 2, None))
    )
    return [np.concatenate(parts) for parts in zip(*halves, strict=True)]
