"""A copy of a PyTensor graph, with all that cannot vary made a number.

Each variable's type holds its whole shape, unless that is ragged: it can change from one point to
another, as that of `y[x < c]` does.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarType

from linbayes.models.pymc.reading.graphs.recursion import Recursion, of_scan

#: PyTensor's variables and the nodes that compute them. It has no types to check.
type Variable = Any
type Node = Any

#: Evaluates a graph as it stands, which spares seconds of compiling.
INTERPRET = pytensor.compile.mode.Mode(linker="py", optimizer=None)

#: PyMC's check that a ZeroSumNormal sums to zero, which its transform guarantees.
ZERO_SUM_CHECK = "mean(value, axis=n_zerosum_axes) = 0"

#: The operations whose shapes follow from real values. Other shapes vary only with whole numbers.
SHAPED_BY_VALUES = ("ARange", "Nonzero", "Unique")

#: What PyTensor raises for values that an operation does not take: an index out of range, the
#: largest of no entries, a singular matrix, or a failed `Assert`.
REJECTIONS = (ArithmeticError, AssertionError, IndexError, ValueError)


@contextmanager
def interpreting() -> Iterator[None]:
    """Within it, not even an inner graph is compiled."""
    with (
        pytensor.config.change_flags(cxx="", mode="FAST_COMPILE", on_unused_input="ignore"),
        np.errstate(all="ignore"),
    ):
        yield


def kind(node: Node) -> str:
    """The name of the operation, whether or not it is mapped over entries or over matrices."""
    op = getattr(node.op, "core_op", node.op)
    return type(op.scalar_op if isinstance(op, pt.elemwise.Elemwise) else op).__name__


def perform(node: Node, inputs: Sequence[Any]) -> list[Any]:
    """One node's outputs, by PyTensor's own code."""
    if isinstance(node.op, Recursion):
        step = partial(_perform_step, list(toposort(node.op.results)), node.op.results)
        return [x[0] for x in node.op.run(step, *(np.asarray(x)[None] for x in inputs))]
    if isinstance(node.op, HasInnerGraph) or kind(node) == "IfElse":
        if not hasattr(node.tag, "function"):
            slots = [each.type() for each in node.inputs]
            outputs = node.op.make_node(*slots).outputs
            node.tag.function = pytensor.function(slots, outputs, mode=INTERPRET)
        with interpreting():
            return list(node.tag.function(*inputs))
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.prepare_node(node, None, None, "py")  # or 1/2 would be taken in integers
    node.op.perform(node, list(inputs), storage)
    return [cell[0] for cell in storage]


def _perform_step(
    nodes: list[Node], results: list[Variable], inputs: Mapping[Variable, Any]
) -> dict[Variable, Any]:
    """A recursion's, at a single point."""
    values = {v: np.array(x[0]) for v, x in inputs.items()}
    for node in nodes:
        own = [v.data if is_constant(v) else values[v] for v in node.inputs]
        values.update(zip(node.outputs, perform(node, own), strict=True))
    return {v: np.asarray(v.data if is_constant(v) else values[v])[None] for v in results}


def is_constant(variable: Variable) -> bool:
    return isinstance(variable, Constant)


def is_ragged(variable: Variable) -> bool:
    """Of a copy. Among the ragged is whatever is no array, such as a slice."""
    if is_constant(variable) or isinstance(variable.type, ScalarType):
        return False
    return None in getattr(variable.type, "shape", [None])


def is_sparse(variable: Variable) -> bool:
    return hasattr(variable.type, "format")


class Graph:
    """`point` gives each input one value, at which the shapes are found.

    A failed check of a distribution's parameters becomes a log density of −∞, as in PyMC.
    """

    def __init__(self, point: Mapping[Variable, Any], zero_sums_hold: bool = True) -> None:
        self._zero_sums_hold = zero_sums_hold
        self._copies = {v: pt.TensorType("float64", np.shape(x))(v.name) for v, x in point.items()}
        self._values = {self._copies[v]: np.asarray(x, dtype=float) for v, x in point.items()}
        self._applied: dict[tuple[Any, ...], list[Variable]] = {}

    def copy(self, variable: Variable) -> Variable:
        """Of an original variable, or of any expression in copies."""
        with interpreting():
            return self._copy([variable], self._copies)[0]

    def new_input(self, value: Any) -> Variable:
        """A copy of nothing, which has this value at the point."""
        value = np.array(value, dtype=float if value.dtype.kind == "f" else None)
        self._values[variable := pt.tensor(dtype=value.dtype.name, shape=value.shape)] = value
        return variable

    def inlined(self, op: Any, inputs: list[Variable]) -> list[Variable]:
        """The outputs of an operation's inner graph, from these copies."""
        return self._copy(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))

    def branch(self) -> "Graph":
        """With the same copies so far. What is copied later is freed with the branch."""
        other = object.__new__(Graph)
        for name, own in vars(self).items():
            vars(other)[name] = dict(own) if isinstance(own, dict) else own
        return other

    def value(self, copy: Variable) -> Any:
        """At the point."""
        return copy.data if is_constant(copy) else self._values[copy]

    def shape(self, copy: Variable) -> tuple[int, ...]:
        return tuple(np.shape(self.value(copy)))

    def places(self, copies: Sequence[Variable]) -> dict[Variable, slice]:
        """Of their entries, laid end to end."""
        ends = pairwise(accumulate((np.size(self.value(each)) for each in copies), initial=0))
        return {each: slice(*pair) for each, pair in zip(copies, ends, strict=True)}

    def _copy(self, outputs: Sequence[Variable], copies: dict[Variable, Variable]) -> list[Any]:
        for node in toposort(outputs, blockers=[*copies, *self._values]):
            inputs = [copies.get(each, each) for each in node.inputs]
            # PyMC states a variable's transform anew in each term that uses it.
            if (key := (node.op, *map(_identity, inputs))) not in self._applied:
                self._applied[key] = self._apply(node, inputs)
            copies.update(zip(node.outputs, self._applied[key], strict=True))
        return [copies.get(each, each) for each in outputs]

    def _apply(self, node: Node, inputs: list[Variable]) -> list[Variable]:
        op, name = node.op, kind(node)
        if isinstance(op, OpFromGraph):
            return self.inlined(op, inputs)
        if name == "Scan" and (unfolded := of_scan(self, node, inputs)):
            return self._copy(unfolded, {})
        if name == "IfElse" and (switches := _as_switches(inputs)):
            return self._copy(switches, {})
        if (simpler := self._simplified(node, inputs)) is not None:
            return self._copy([simpler], {})
        try:
            found = perform(node, [self.value(each) for each in inputs])
        except (*REJECTIONS, NotImplementedError) as error:
            raise ValueError(
                f"The model cannot be evaluated at its initial point, where {name} fails: {error} "
                "An initval= may help. Otherwise sample it, and use lb.validate(draws, model)."
            ) from error
        gives_shape = name in ("Shape", "Shape_i") and not is_ragged(inputs[0])
        if gives_shape or all(map(is_constant, inputs)):
            return [_constant(*pair) for pair in zip(node.outputs, found, strict=True)]
        outputs = [each() for each in _types(node, inputs, found)]
        Apply(op, inputs, outputs)
        self._values.update(zip(outputs, found, strict=True))
        return outputs

    def _simplified(self, node: Node, inputs: list[Variable]) -> Variable | None:
        """The same value by fewer kinds of operation, or with no input that gives only a shape."""
        op, name = node.op, kind(node)
        if isinstance(op, CheckParameterValue):
            if op.msg == ZERO_SUM_CHECK and self._zero_sums_hold:
                return inputs[0]
            holds = reduce(pt.and_, map(pt.as_tensor, inputs[1:]))
            return inputs[0] + pt.switch(holds, np.float64(0), -np.inf)
        if name == "TensorFromXTensor" and is_constant(inputs[0]):
            return pt.constant(inputs[0].data)
        if isinstance(op, CheckAndRaise | TypeCastingOp) or name in ("Identity", "SpecifyShape"):
            return inputs[0]
        if any(map(is_ragged, inputs)):
            return None
        if name == "Second":
            value = pt.neq(inputs[1], 0) if node.outputs[0].dtype == "bool" else inputs[1]
            return pt.alloc(value, *np.broadcast_shapes(*map(self.shape, inputs)))
        if name == "Mul" and len(inputs) > 2:
            return reduce(pt.mul, [inputs[0].astype(node.outputs[0].dtype), *inputs[1:]])
        if name == "Pow" and is_constant(inputs[1]) and np.all(inputs[1].data == 2):
            same = np.broadcast_shapes(*map(self.shape, inputs)) == self.shape(inputs[0])
            return pt.sqr(inputs[0].astype(node.outputs[0].dtype)) if same else None
        if name == "AdvancedIncSubtensor" and all(map(is_constant, inputs[2:])):
            return self._overwriting(node, inputs)
        if name in ("StructuredDot", "Dot") and any(map(is_sparse, inputs)):
            return None if is_sparse(node.outputs[0]) else self._sparse_product(*inputs)
        return None

    def _sparse_product(self, left: Variable, right: Variable) -> Variable:
        """Over the stored entries alone, if those are fixed: a NaN that meets none is not used."""
        own, other = (left, right) if is_sparse(left) else (right, left.T)
        scaled = own.owner and kind(own.owner) == "MultiplySparseDense"
        if is_sparse(other) or not is_constant(pattern := own.owner.inputs[0] if scaled else own):
            return pt.dot(*(v.toarray() if is_sparse(v) else v for v in (left, right)))
        stored, side = pattern.data.tocoo().coords, int(own is right)
        terms = (own.toarray()[stored] * other[stored[1 - side]].T).T
        total = pt.zeros((self.shape(own)[side], *tuple(other.shape)[1:]))[stored[side]].inc(terms)
        return total.T if side else total

    def _overwriting(self, node: Node, inputs: list[Variable]) -> Variable | None:
        """As a selection: where an index repeats, PyTensor's gradient counts the overwritten."""
        op, (x, y, *indices) = node.op, inputs
        if not (op.set_instead_of_inc or op.ignore_duplicates) or x.dtype != "float64":
            return None
        own = np.arange(float(np.size(self.value(x)))).reshape(self.shape(x))
        new = own.size + np.arange(float(np.size(self.value(y)))).reshape(self.shape(y))
        setting = type(op)(op.idx_list, set_instead_of_inc=True).make_node(*inputs)
        places = perform(setting, [own, new, *map(self.value, indices)])[0].astype(np.intp)
        if op.set_instead_of_inc:
            return pt.concatenate([x.ravel(), y.ravel()])[places]
        return x + pt.concatenate([np.zeros(own.size), y.ravel()])[places]


def _identity(variable: Variable) -> Any:
    """Equal numbers are the same input."""
    if is_constant(variable) and isinstance(data := variable.data, np.ndarray) and data.size == 1:
        return variable.type, data.tobytes()
    return variable


def _as_switches(inputs: list[Variable]) -> list[Variable]:
    """An `ifelse`, if both its branches have the same shapes."""
    condition, count = inputs[0], len(inputs) // 2
    pairs = list(zip(inputs[1 : count + 1], inputs[count + 1 :], strict=True))
    if any(map(is_ragged, inputs)) or any(a.type.shape != b.type.shape for a, b in pairs):
        return []
    return [pt.switch(condition, a, b) for a, b in pairs]


def _types(node: Node, inputs: list[Variable], values: list[Any]) -> list[Any]:
    """Of a copy's outputs, which have these values at the point."""
    if _may_be_ragged(node, [each for each in inputs if not is_constant(each)]):
        shapes = [getattr(v.type, "shape", None) for v in node.op.make_node(*inputs).outputs]
    else:
        shapes = [np.shape(each) for each in values]
    return [
        each.type.clone(shape=shape) if isinstance(each.type, pt.TensorType) else each.type
        for each, shape in zip(node.outputs, shapes, strict=True)
    ]


def _may_be_ragged(node: Node, varying: list[Variable]) -> bool:
    """Then only the shapes that PyTensor's own types vouch for are taken as known."""
    stops_early = kind(node) == "Scan" and node.op.info.as_while
    if stops_early or kind(node) in SHAPED_BY_VALUES or any(map(is_ragged, varying)):
        return True
    entrywise = isinstance(node.op, pt.elemwise.Elemwise)
    return not entrywise and any(not each.type.dtype.startswith("float") for each in varying)


def _constant(like: Variable, value: Any) -> Variable:
    if not isinstance(like.type, pt.TensorType) or is_sparse(like):
        return like.type.make_constant(value)
    # The type of a cumsum of booleans is still bool, though PyTensor counts.
    return pt.constant(np.asarray(value, dtype=None if like.dtype == "bool" else like.dtype))
