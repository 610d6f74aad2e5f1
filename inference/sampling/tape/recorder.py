"""Arithmetic on arrays, recorded as steps.

An array is stood for by its slots: whole numbers of its shape, which say where each entry will be.
So to index, transpose, broadcast or join arrays is to do that to their slots, and takes no step.
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable

import numpy as np
from numpy.typing import ArrayLike

from linbayes.inference.sampling.tape.memory import Operand, Step, laid_out
from linbayes.inference.sampling.tape.player import POINT, STATUS, Op, Tape
from linbayes.models.pymc.reading.graphs.linear_maps import positions
from linbayes.models.types import Array, Indices

type Slots = Indices

#: The slots of the constants 0 and 1.
ZERO, ONE = np.array(0), np.array(1)


class Recorder:
    """For functions of one vector, the `point`. What is asked for twice is recorded once."""

    def __init__(self, dim: int) -> None:
        self.steps: list[Step] = []
        self._starts = [0]
        self._constants: dict[int, Array] = {}
        self._known: dict[Hashable, int] = {}
        self.constant(0.0)
        self.constant(1.0)
        given = self.reserve(POINT + dim) + np.arange(POINT + dim)
        self.status, self.point = int(given[STATUS]), given[POINT:]

    def tape(self, result: Slots) -> Tape:
        """The steps that give a vector."""
        start = self.copy(result)
        return laid_out(self.steps, np.array(self._starts), self._constants, self.status, start)

    def reserve(self, size: int) -> int:
        """The first slot of a new block."""
        self._starts.append(self._starts[-1] + size)
        return self._starts[-2]

    def once(self, key: Hashable, record: Callable[[], int]) -> int:
        """The first slot of what `record` gave, the first time that the key came."""
        if key not in self._known:
            self._known[key] = record()
        return self._known[key]

    def constant(self, values: ArrayLike) -> Slots:
        array = np.asarray(values, dtype=float)
        if (array == array.flat[:1]).all():
            return np.broadcast_to(self.stored(array.flat[:1]), array.shape)
        return in_order(self.stored(array), array.shape)

    def stored(self, values: Array) -> int:
        """The first slot of a constant block."""

        def record() -> int:
            self._constants[len(self._starts) - 1] = values.ravel()
            return self.reserve(values.size)

        return self.once(values.tobytes(), record)

    def value(self, slots: Slots) -> Array | None:
        """That of slots in one constant block."""
        block = self._block(int(slots.min()))
        if block not in self._constants or slots.max() >= self._starts[block + 1]:
            return None
        return np.asarray(self._constants[block][slots - self._starts[block]])

    def apply(self, op: Op, *inputs: Slots) -> Slots:
        """Entry by entry, once for each that is no copy of another along an axis."""
        arrays = np.broadcast_arrays(*inputs)
        shape, strides = arrays[0].shape, zip(*(each.strides for each in arrays), strict=True)
        distinct = tuple(slice(None if any(own) else 1) for own in strides)
        operands = [self.operand(each[distinct]) for each in arrays]
        own = arrays[0][distinct]

        def record() -> int:
            out = self.reserve(own.size)
            padded = operands * 2 if len(operands) == 1 else operands
            self.steps.append(Step(op, own.size, [Operand(out, 1), *padded], out))
            return out

        start = self.once((op, own.size, *operands), record)
        return np.broadcast_to(in_order(start, own.shape), shape)

    def add(self, a: Slots, b: Slots) -> Slots:
        """Gradients are sums of arrays that are mostly 0, so only the other entries are added."""
        a, b = np.broadcast_arrays(a, b)
        if (both := (a != ZERO) & (b != ZERO)).all():
            return self.apply(Op.ADD, a, b)
        total = np.where(a == ZERO, b, a)
        if both.any():
            total[both] = self.apply(Op.ADD, a[both], b[both])
        return total

    def multiply(self, a: Slots, b: Slots) -> Slots:
        a, b = np.broadcast_arrays(a, b)
        if (a == ONE).all() or (b == ONE).all():
            return b if (a == ONE).all() else a
        return self.apply(Op.MULTIPLY, a, b)

    def add_at(self, totals: Slots, places: Indices, addends: Slots) -> Slots:
        """As `numpy.add.at`, on vectors."""
        if np.bincount(places).max() == 1:
            result = totals.copy()
            result[places] = self.add(totals[places], addends)
            return result
        operand, out = self.operand(addends), self.copy(totals)
        self.steps.append(
            Step(Op.ADD_AT, len(places), [Operand(out), operand], out, numbers=places)
        )
        return in_order(out, totals.shape)

    def operand(self, slots: Slots) -> Operand:
        """The entries at even strides, as they lie or else in a copy."""
        return self.as_it_lies(slots) or Operand(self.contiguous(slots), 1)

    def as_it_lies(self, slots: Slots) -> Operand | None:
        flat = np.ravel(slots)
        stride = int(flat[1] - flat[0]) if len(flat) > 1 else 1
        if (np.diff(flat) == stride).all() and self._block(flat[0]) == self._block(flat[-1]):
            return Operand(int(flat[0]), stride)
        return None

    def contiguous(self, slots: Slots) -> int:
        """The first slot of the entries, one after another."""
        if (found := self.as_it_lies(slots)) and found.stride == 1:
            return found.slot
        if (values := self.value(slots)) is not None:
            return self.stored(values)
        return self.once((Op.GATHER, slots.tobytes()), lambda: self.copy(slots))

    def copy(self, slots: Slots) -> int:
        """The first slot of a new block with these entries, which a step may then overwrite."""
        out = self.reserve(slots.size)
        self.steps.append(Step(Op.GATHER, slots.size, [Operand(out)], out, gathered=slots.ravel()))
        return out

    def _block(self, slot: int) -> int:
        return bisect_right(self._starts, slot) - 1


def in_order(start: int, shape: tuple[int, ...]) -> Slots:
    return np.asarray(start + positions(shape))
