"""Operations that are linear in some of their inputs, as matrices on the flattened entries."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import sparse
from scipy.linalg import solve_triangular

from linbayes.models.factor_size import FOR_SUMS, require_room
from linbayes.models.pymc.reading.graphs.graph import Graph, Node, is_constant, kind, perform
from linbayes.models.types import Array, Indices

#: Operations that only move or add up entries, and how many of their first inputs hold those.
#: The other inputs are indices and shapes.
REARRANGEMENTS: dict[str, int | None] = {
    **dict.fromkeys(["Join", "MakeVector"]),
    **dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor", "FillDiagonal"], 2),
    **dict.fromkeys(
        ["AdvancedSubtensor", "Alloc", "Cast", "CumOp", "DeepCopyOp", "DimShuffle", "ExtractDiag",
         "JoinDims", "Repeat", "Reshape", "Split", "SplitDims", "Subtensor", "Sum"], 1,
    ),
}  # fmt: skip

PRODUCTS = ("Dot",)
SOLVES = ("SolveTriangular", "CholeskySolve", "Solve")

#: Past this size, LAPACK on one matrix at a time beats substitution in all of them at once.
MAX_SUBSTITUTION = 48


def rearranged(node: Node) -> int:
    """How many of its first inputs a node rearranges, always in the same way. Otherwise 0."""
    if kind(node) not in REARRANGEMENTS or getattr(node.op, "mode", "add") != "add":
        return 0
    count = REARRANGEMENTS[kind(node)] or len(node.inputs)
    real = all(each.type.dtype == "float64" for each in node.outputs)
    plain = not hasattr(node.op, "core_op")
    return count if real and plain and all(map(is_constant, node.inputs[count:])) else 0


def matrices(graph: Graph, node: Node, output: int) -> list[sparse.csr_array]:
    """One for each rearranged input. The output is the sum of their products with those."""
    count, name = rearranged(node), kind(node)
    shapes = [graph.shape(each) for each in node.inputs[:count]]
    ends = np.cumsum([0, *map(math.prod, shapes)])
    rest = [graph.value(each) for each in node.inputs[count:]]

    def apply(entries: Array) -> Array:
        parts = map(np.reshape, np.split(entries, ends[1:-1]), shapes)
        return np.ravel(perform(node, [*parts, *rest])[output])

    whole: Any
    if name == "Sum":
        axes = range(len(shapes[0])) if node.op.axis is None else node.op.axis
        kept = tuple(1 if k in axes else size for k, size in enumerate(shapes[0]))
        whole = broadcasting(kept, shapes[0]).T
    elif name == "Cast":
        whole = sparse.eye_array(ends[-1])
    elif not getattr(node.op, "set_instead_of_inc", True):
        whole = sparse.hstack([sparse.eye_array(ends[1]), _increments(node, shapes, rest)])
    elif name == "CumOp":
        length = ends[-1] if node.op.axis is None else shapes[0][node.op.axis]
        require_room(ends[-1] * length / 2, FOR_SUMS)
        units = ((np.arange(ends[-1]) == j).astype(float) for j in range(ends[-1]))
        whole = sparse.vstack([sparse.csr_array(apply(unit)[None]) for unit in units]).T
    else:
        whole = selection(apply(np.arange(float(ends[-1]))).astype(np.intp), ends[-1])
    whole = sparse.csc_array(whole)
    return [sparse.csr_array(whole[:, ends[k] : ends[k + 1]]) for k in range(count)]


def _increments(node: Node, shapes: list[tuple[int, ...]], indices: list[Any]) -> sparse.coo_array:
    """Where x[indices] += y puts each entry of y."""
    op = (Subtensor if kind(node) == "IncSubtensor" else AdvancedSubtensor)(node.op.idx_list)
    x = positions(shapes[0])
    targets = perform(op.make_node(node.inputs[0], *node.inputs[2:]), [x, *indices])[0]
    rows, columns = np.ravel(targets), np.broadcast_to(positions(shapes[1]), targets.shape).ravel()
    return sparse.coo_array((np.ones(len(rows)), (rows, columns)), (x.size, math.prod(shapes[1])))


def selection(index: Indices, size: int) -> sparse.csr_array:
    """Picks some of `size` entries."""
    rows = np.arange(index.size + 1)
    return sparse.csr_array((np.ones(index.size), index.ravel(), rows), (index.size, size))


def broadcasting(shape: tuple[int, ...], target: tuple[int, ...]) -> sparse.csr_array:
    return selection(np.broadcast_to(positions(shape), target), math.prod(shape))


def positions(shape: tuple[int, ...]) -> Indices:
    return np.arange(math.prod(shape)).reshape(shape)


def multiplication(factor: Array, shape: tuple[int, ...], on_left: bool) -> sparse.csr_array:
    """x ↦ factor @ x, or x ↦ x @ factor, for a stack of matrices x."""
    x = positions(shape)
    left, right = (factor, x) if on_left else (x, factor)
    left, right = np.broadcast_arrays(left[..., None], right[..., None, :, :])
    values, columns = (left, right) if on_left else (right, left)
    out = positions((*left.shape[:-2], left.shape[-1]))
    rows, used = np.broadcast_to(out[..., None, :], left.shape), values != 0
    entries = values[used].astype(float), (rows[used], columns[used])
    return sparse.csr_array(entries, (out.size, x.size))


def left_action(node: Node) -> Callable[[Array, Array], Array]:
    """A product or a solve, as a function of two stacks of matrices that broadcast."""
    op = getattr(node.op, "core_op", node.op)
    match kind(node):
        case "SolveTriangular":
            return partial(_substitute, lower=op.lower, unit=op.unit_diagonal)
        case "CholeskySolve":
            return lambda a, b: _solve_by_root(a if op.lower else a.mT, b)
        case "Solve":
            return partial(_solve, assumed=op.assume_a, lower=op.lower)
    return np.matmul


def takes_vector(node: Node) -> bool:
    """Whether the right side of a solve is a stack of vectors."""
    return bool(getattr(getattr(node.op, "core_op", node.op), "b_ndim", 2) == 1)


def _solve(a: Array, b: Array, assumed: str, lower: bool) -> Array:
    """As in LAPACK, only those entries are read that the assumed structure leaves free."""
    if assumed == "tridiagonal":
        a = np.tril(np.triu(a, -1), 1)
    elif assumed in ("sym", "her", "pos"):
        a = np.where(np.tri(a.shape[-1], dtype=bool) == lower, a, a.mT)
    if assumed == "pos":
        return _solve_by_root(np.linalg.cholesky(a), b)
    return np.asarray(np.linalg.solve(a, b), dtype=float)


def _solve_by_root(root: Array, b: Array) -> Array:
    return _substitute(root.mT, _substitute(root, b, True, False), False, False)


def _substitute(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    size = a.shape[-1]
    if size > MAX_SUBSTITUTION:
        return np.asarray(solve_triangular(a, b, 0, lower, unit, check_finite=False))
    x = np.empty(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    for i in range(size) if lower else reversed(range(size)):
        done = slice(i) if lower else slice(i + 1, size)
        rest = b[..., i, :] - np.einsum("...j,...jk->...k", a[..., i, done], x[..., done, :])
        x[..., i, :] = rest if unit else rest / a[..., i, i, None]
    return x
