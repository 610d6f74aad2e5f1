"""PyTensor's operations on a `Recorder`: those that our models and common hyperpriors use.

A node that does not depend on the point is evaluated by PyTensor's own code, whatever it is.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.subtensor import unflatten_index_variables

from linbayes.inference.sampling.tape import matrices
from linbayes.inference.sampling.tape.player import Op, Tape
from linbayes.inference.sampling.tape.recorder import ONE, ZERO, Recorder, Slots, in_order
from linbayes.models.pymc.reading.graphs.graph import Node, Variable, is_constant, kind, perform


class UnknownOperationError(NotImplementedError):
    """The graph has to be compiled."""


class Varying(NamedTuple):
    """The value of a variable that depends on the point."""

    slots: Slots


#: These only arrange the entries of their first input, as the other inputs say.
ARRANGING = (
    "AdvancedSubtensor", "Alloc", "DimShuffle", "ExtractDiag", "JoinDims", "Reshape", "Split",
    "SplitDims", "SpecifyShape", "Subtensor",
)  # fmt: skip


def record(
    outputs: Sequence[Variable], sizes: Mapping[Variable, int], data: Mapping[str, Any]
) -> Tape:
    """All the outputs as one vector, from a point that holds inputs of these `sizes` in turn.

    Inputs are scalars or vectors. `data` gives shared variables other values, by name.
    """
    on, ends = Recorder(sum(sizes.values())), np.cumsum(list(sizes.values()))
    shared = (v for v in graph_inputs(outputs) if isinstance(v, SharedVariable))
    values = {v: data.get(v.name, v.get_value(borrow=True)) for v in shared}
    for variable, slots in zip(sizes, np.split(on.point, ends[:-1]), strict=True):
        values[variable] = Varying(slots if variable.ndim else slots.reshape(()))
    found = _values(on, outputs, values)
    return on.tape(np.concatenate([_slots(on, each).ravel() for each in found]))


def _values(on: Recorder, outputs: Sequence[Variable], values: dict[Variable, Any]) -> list[Any]:
    def value(variable: Variable) -> Any:
        return variable.data if is_constant(variable) else values[variable]

    for node in toposort(outputs, blockers=list(values)):
        found = _outputs(on, node, list(map(value, node.inputs)))
        values.update(zip(node.outputs, found, strict=True))
    return list(map(value, outputs))


def _outputs(on: Recorder, node: Node, inputs: list[Any]) -> list[Any]:
    name = kind(node)
    if isinstance(node.op, OpFromGraph):
        inner = dict(zip(node.op.inner_inputs, inputs, strict=True))
        return _values(on, node.op.inner_outputs, inner)
    if isinstance(node.op, CheckAndRaise) and any(isinstance(x, Varying) for x in inputs):
        return inputs[:1]  # the transforms keep every parameter in its range
    if name in ("Shape", "Shape_i", "Second") and isinstance(inputs[0], Varying):
        inputs[0] = np.broadcast_to(np.zeros((), node.inputs[0].dtype), inputs[0].slots.shape)
    if not any(isinstance(x, Varying) for x in inputs):
        return perform(node, inputs)
    if name in ARRANGING and not hasattr(node.op, "core_op"):
        found = perform(node, [_slots(on, inputs[0]), *_fixed(node, inputs[1:])])
    else:
        found = [_computed(on, node, inputs)]
    arrays = (np.asarray(each, dtype=np.intp) for each in found)
    return [Varying(each) if each.size else np.empty(each.shape) for each in arrays]


def _computed(on: Recorder, node: Node, inputs: list[Any]) -> Slots:
    name, op = kind(node), getattr(node.op, "core_op", node.op)
    if name in ("IncSubtensor", "AdvancedIncSubtensor") and op is node.op:
        index = unflatten_index_variables(_fixed(node, inputs[2:]), op.idx_list)
        return _incremented(on, op, _slots(on, inputs[0]), _slots(on, inputs[1]), index)
    slots = [_slots(on, each) for each in inputs]
    x, y = slots[0], slots[-1]
    match name:
        case _ if name in BY_ENTRY:
            shape = np.broadcast_shapes(*(each.shape for each in slots))
            entries: Slots = np.empty(shape, np.intp) if 0 in shape else BY_ENTRY[name](on, *slots)
            return entries
        case "Cast" if np.can_cast(node.inputs[0].dtype, node.outputs[0].dtype):
            return x
        case "ScalarFromTensor" | "TensorFromScalar":
            return x
        case "Join" if op is node.op:
            return np.concatenate(slots, axis=op.axis)
        case "MakeVector" if op is node.op:
            return np.stack(slots)
        case "AllocDiag" if op.offset == 0 and op.inner_inputs[0].ndim == 1:
            return np.where(np.eye(x.shape[-1]), x[..., None], ZERO)
        case "Sum":
            return matrices.total(on, x, tuple(range(x.ndim)) if op.axis is None else op.axis)
        case "Dot":
            return matrices.product(on, x, y)
        case "Cholesky" if op.lower:
            return matrices.cholesky(on, x)
        case "SolveTriangular" if not op.unit_diagonal:
            B = y if op.b_ndim == 2 else y[..., None]
            solved = matrices.solve_triangular(on, x, B, op.lower)
            return solved if op.b_ndim == 2 else solved[..., 0]
    raise UnknownOperationError(str(node.op))


def _slots(on: Recorder, value: Any) -> Slots:
    return value.slots if isinstance(value, Varying) else on.constant(value)


def _fixed(node: Node, inputs: list[Any]) -> list[Any]:
    """Indexes and shapes."""
    if any(isinstance(each, Varying) for each in inputs):
        raise UnknownOperationError(f"{node.op}, at places that vary")
    return inputs


def _incremented(on: Recorder, op: Any, x: Slots, y: Slots, index: tuple[Any, ...]) -> Slots:
    places, flat = in_order(0, x.shape)[index], x.flatten()
    y, places = np.broadcast_to(y, places.shape).ravel(), places.ravel()
    if op.set_instead_of_inc:
        flat[places] = y
    elif getattr(op, "ignore_duplicates", False):
        flat[places] = on.add(flat[places], y)
    elif len(places):
        flat = on.add_at(flat, places, y)
    return flat.reshape(x.shape)


def _primitive(op: Op) -> Callable[..., Slots]:
    return lambda on, *inputs: on.apply(op, *inputs)


_subtract, _divide = _primitive(Op.SUBTRACT), _primitive(Op.DIVIDE)
_less, _equal, _where = _primitive(Op.LESS), _primitive(Op.EQUAL), _primitive(Op.WHERE)


def _power(on: Recorder, x: Slots, exponent: Slots) -> Slots:
    """The usual small powers by products and roots, which take a twentieth of the time."""
    known, (x, _) = on.value(exponent), np.broadcast_arrays(x, exponent)
    if known is None or np.ptp(known) or abs(p := known.flat[0]) not in (0.5, 1, 1.5, 2, 3):
        return on.apply(Op.POWER, x, exponent)
    factors = [x] * int(abs(p)) + ([on.apply(Op.SQRT, x)] if p % 1 else [])
    power = reduce(on.multiply, factors)
    return power if p > 0 else _divide(on, ONE, power)


def _negative(on: Recorder, x: Slots) -> Slots:
    return _subtract(on, ZERO, x)


def _maximum(on: Recorder, x: Slots, y: Slots) -> Slots:
    return _where(on, _less(on, x, y), y, x)


def _minimum(on: Recorder, x: Slots, y: Slots) -> Slots:
    return _where(on, _less(on, y, x), y, x)


def _absolute(on: Recorder, x: Slots) -> Slots:
    return _maximum(on, x, _negative(on, x))


def _at_most(on: Recorder, x: Slots, y: Slots) -> Slots:
    return on.add(_less(on, x, y), _equal(on, x, y))


def _sigmoid(on: Recorder, x: Slots) -> Slots:
    return _divide(on, ONE, on.add(ONE, on.apply(Op.EXP, _negative(on, x))))


def _softplus(on: Recorder, x: Slots) -> Slots:
    """log(1 + eˣ) = max(x, 0) + log(1 + exp(−|x|)), which cannot overflow."""
    small = on.apply(Op.EXP, _negative(on, _absolute(on, x)))
    return on.add(_maximum(on, x, ZERO), on.apply(Op.LOG1P, small))


#: By the name of the scalar operation. False and true are 0 and 1.
BY_ENTRY: dict[str, Any] = {
    "Add": lambda on, *terms: reduce(on.add, terms),
    "Mul": lambda on, *factors: reduce(on.multiply, sorted(factors, key=np.size)),
    "Sub": _subtract,
    "TrueDiv": _divide,
    "Neg": _negative,
    "Reciprocal": lambda on, x: _divide(on, ONE, x),
    "Pow": _power,
    "Sqr": lambda on, x: on.multiply(x, x),
    "Sqrt": _primitive(Op.SQRT),
    "Exp": _primitive(Op.EXP),
    "Log": _primitive(Op.LOG),
    "Log1p": _primitive(Op.LOG1P),
    "Sigmoid": _sigmoid,
    "Softplus": _softplus,
    "Abs": _absolute,
    "Sign": lambda on, x: _subtract(on, _less(on, ZERO, x), _less(on, x, ZERO)),
    "Maximum": _maximum,
    "Minimum": _minimum,
    "Clip": lambda on, x, low, high: _minimum(on, _maximum(on, x, low), high),
    "Identity": lambda on, x: x,
    "Second": lambda on, x, y: np.broadcast_arrays(x, y)[1],
    "Switch": _where,
    "LT": _less,
    "GT": lambda on, x, y: _less(on, y, x),
    "LE": _at_most,
    "GE": lambda on, x, y: _at_most(on, y, x),
    "EQ": _equal,
    "AND": lambda on, *each: reduce(on.multiply, each),
    "OR": lambda on, *each: reduce(partial(_maximum, on), each),
}
