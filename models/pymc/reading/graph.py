"""A copy of a PyTensor graph with all shapes known, and all that cannot vary made a number."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise

#: PyTensor's variables and the nodes that compute them. It has no types to check.
type Variable = Any
type Node = Any

#: Evaluates a graph as it stands, which spares seconds of compiling.
INTERPRET = pytensor.compile.mode.Mode(linker="py", optimizer=None)

#: PyMC's check that a ZeroSumNormal sums to zero, which its transform guarantees.
ZERO_SUM_CHECK = "mean(value, axis=n_zerosum_axes) = 0"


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
    if isinstance(node.op, HasInnerGraph):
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


def is_constant(variable: Variable) -> bool:
    return isinstance(variable, Constant)


class Graph:
    """`point` gives each input one value, at which every shape is found.

    A failed check of a distribution's parameters becomes a log density of −∞, as in PyMC.
    """

    def __init__(self, point: Mapping[Variable, Any], zero_sums_hold: bool = True) -> None:
        self._zero_sums_hold = zero_sums_hold
        self._copies = {v: pt.TensorType("float64", np.shape(x))(v.name) for v, x in point.items()}
        self._values = {self._copies[v]: np.asarray(x, dtype=float) for v, x in point.items()}

    def copy(self, variable: Variable) -> Variable:
        """Of an original variable, or of any expression in copies."""
        with interpreting():
            return self._copy([variable], self._copies)[0]

    def value(self, copy: Variable) -> Any:
        """At the point."""
        return copy.data if is_constant(copy) else self._values[copy]

    def shape(self, copy: Variable) -> tuple[int, ...]:
        return tuple(np.shape(self.value(copy)))

    def _copy(self, outputs: Sequence[Variable], copies: dict[Variable, Variable]) -> list[Any]:
        for node in toposort(outputs, blockers=[*copies, *self._values]):
            inputs = [copies.get(each, each) for each in node.inputs]
            copies.update(zip(node.outputs, self._apply(node, inputs), strict=True))
        return [copies.get(each, each) for each in outputs]

    def _apply(self, node: Node, inputs: list[Variable]) -> list[Variable]:
        op, name = node.op, kind(node)
        if isinstance(op, OpFromGraph):
            return self._copy(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        if (simpler := self._simplified(node, inputs)) is not None:
            return self._copy([simpler], {})
        found = perform(node, [self.value(each) for each in inputs])
        if name in ("Shape", "Shape_i") or all(map(is_constant, inputs)):
            return [_constant(*pair) for pair in zip(node.outputs, found, strict=True)]
        outputs = op.make_node(*inputs).outputs
        # Making a node can wrap its inputs in more nodes.
        if any(not is_constant(v) and v not in self._values for v in outputs[0].owner.inputs):
            return self._copy(outputs, {})
        self._values.update(zip(outputs, found, strict=True))
        return list(outputs)

    def _simplified(self, node: Node, inputs: list[Variable]) -> Variable | None:
        """The same value by fewer kinds of operation, or with no input that gives only a shape."""
        op, name = node.op, kind(node)
        if isinstance(op, CheckParameterValue):
            if op.msg == ZERO_SUM_CHECK and self._zero_sums_hold:
                return inputs[0]
            holds = reduce(pt.and_, map(pt.as_tensor, inputs[1:]))
            return inputs[0] + pt.switch(holds, np.float64(0), -np.inf)
        if isinstance(op, CheckAndRaise) or name in ("Identity", "SpecifyShape"):
            return inputs[0]
        if name == "Second":
            return pt.alloc(inputs[1], *np.broadcast_shapes(*map(self.shape, inputs)))
        if name == "Mul" and len(inputs) > 2:
            return reduce(pt.mul, inputs)
        if name == "Pow" and is_constant(inputs[1]) and np.all(inputs[1].data == 2):
            same = np.broadcast_shapes(*map(self.shape, inputs)) == self.shape(inputs[0])
            return pt.sqr(inputs[0]) if same else None
        if name in ("StructuredDot", "Dot") and any(hasattr(v.type, "format") for v in inputs):
            dense = [v.data.toarray() if hasattr(v.type, "format") else v for v in inputs]
            return pt.dot(*dense)
        return None


def _constant(like: Variable, value: Any) -> Variable:
    if isinstance(like.type, pt.TensorType):
        return pt.constant(np.asarray(value, dtype=like.dtype))
    return like.type.make_constant(value)
