"""Recorded steps as a `Tape`: those that the result needs, in as little memory as they can share.

While recording, every number has a slot of its own, and slots come in blocks: a constant, or the
result of a step. Here each block gets an address, which the next block of its size takes over.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from linbayes.inference.sampling.tape.player import HEADER, Op, Tape
from linbayes.models.types import Array, Indices


class Operand(NamedTuple):
    slot: int
    stride: int = 0


class Step(NamedTuple):
    op: Op
    repeats: int
    operands: Sequence[Operand]
    """For `Op.CALL` in the routine's order, and otherwise the result first."""
    written: int
    """A slot of the block that it writes."""
    gathered: Indices = np.empty(0, dtype=np.intp)
    """More slots that it reads."""
    numbers: Indices = np.empty(0, dtype=np.intp)
    """The rest of its instruction."""


def laid_out(
    steps: Sequence[Step], starts: Indices, constants: Mapping[int, Array], given: int, result: int
) -> Tape:
    """Block b has the slots from starts[b] to starts[b + 1], and `constants` are by block.

    The block of the slot `given` holds the status and the point, and so has the address 0.
    """

    def block_of(slots: Indices | int) -> Indices:
        return starts.searchsorted(slots, side="right") - 1

    kept, sizes = [], np.diff(starts)
    needed = {int(block_of(result)), int(block_of(given))}
    for step in reversed(steps):
        if (written := int(block_of(step.written))) in needed:
            slots = np.append([each.slot for each in step.operands], step.gathered)
            read_last = set(np.flatnonzero(np.bincount(block_of(slots))).tolist()) - needed
            kept.append((step, slots, written, read_last - constants.keys()))
            needed |= read_last

    used = [block for block in constants if block in needed]
    pool = np.concatenate([np.empty(0), *(constants[block] for block in used)])
    addresses = np.zeros(len(sizes), dtype=np.intp)
    addresses[used] = sizes[used].cumsum() - sizes[used] - len(pool)
    n_work, placed, code = int(sizes[block_of(given)]), set[int](), [np.empty(0, dtype=np.intp)]
    vacant = defaultdict[int, list[int]](list)
    for step, slots, written, read_last in reversed(kept):
        if written not in placed:
            if not vacant[size := int(sizes[written])]:
                vacant[size].append(n_work)
                n_work += size
            addresses[written] = vacant[size].pop()
            placed.add(written)
        blocks = block_of(slots)
        code.append(_instruction(step, slots - starts[blocks] + addresses[blocks]))
        for block in read_last:
            vacant[int(sizes[block])].append(int(addresses[block]))
    words = np.concatenate(code)
    return Tape(words, len(words), pool, len(pool), n_work, int(addresses[block_of(result)]))


def _instruction(step: Step, addresses: Indices) -> Indices:
    first, gathered = np.split(addresses, [len(step.operands)])
    operands = np.column_stack([first, [each.stride for each in step.operands]]).ravel()
    length = HEADER + len(operands) + len(gathered) + len(step.numbers)
    return np.concatenate([[step.op, step.repeats, length], operands, gathered, step.numbers])
