"""The compiled loop that runs a `Tape`, in the two forms that nutpie calls.

An instruction is its `Op`, a count n, its own length, and then its operands, the result first. An
operand is an address and a stride, in numbers. Addresses from 0 up are working memory, and those
below 0 count back from the end of the constants.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import intrinsic

from linbayes.inference.sampling.native.c_functions import (
    NOT_FINITE,
    after,
    free,
    inner,
    malloc,
)
from linbayes.models.types import Array, Indices

#: The words of an instruction before its operands.
HEADER = 3

#: A routine is given as many pointers as gemm takes. C lets the others ignore the last ones.
ARGUMENTS = 13

#: Where LAPACK reports a failure, and where the point is put.
STATUS, POINT = 0, 1


class Op(IntEnum):
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    POWER = 4
    LESS = 5
    EQUAL = 6
    WHERE = 7
    SQRT = 8
    EXP = 9
    LOG = 10
    LOG1P = 11
    GATHER = 12
    """After the result come the n addresses to copy."""
    ADD_AT = 13
    """After the result and the addends come the n places in the result to add them to."""
    CALL = 14
    """A Fortran routine, n times. Its address comes after the `ARGUMENTS` operands."""


class Tape(NamedTuple):
    code: Indices
    length: int
    constants: Array
    n_constants: int
    n_work: int
    result: int
    """The address of what it computes."""


class Tapes(NamedTuple):
    density: Tape
    """The log density, and then its gradient."""
    variables: Tape
    """What is kept of a draw."""


@inner
def _at(tape: Any, work: Any, address: int) -> Any:
    return (
        after(work, address) if address >= 0 else after(tape.constants, tape.n_constants + address)
    )


@inner
def _by_entry(op: int, n: int, out: Any, a: Any, da: int, b: Any, db: int) -> None:
    """The commonest operations, in loops that LLVM can vectorise once the strides are known."""
    if op == Op.MULTIPLY:
        for i in range(n):
            out[i] = a[i * da] * b[i * db]
    elif op == Op.ADD:
        for i in range(n):
            out[i] = a[i * da] + b[i * db]
    elif op == Op.SUBTRACT:
        for i in range(n):
            out[i] = a[i * da] - b[i * db]
    else:
        for i in range(n):
            out[i] = a[i * da] / b[i * db]


@inner
def _of_entries(op: int, x: float, y: float) -> float:
    if op == Op.SQRT:
        return math.sqrt(x)
    if op == Op.EXP:
        return math.exp(x)
    if op == Op.LOG:
        return math.log(x)
    if op == Op.LOG1P:
        return math.log1p(x)
    if op == Op.POWER:
        return math.pow(x, y)
    return 1.0 if (x < y if op == Op.LESS else x == y) else 0.0


@intrinsic  # type: ignore[untyped-decorator]
def _call(_context: Any, address: Any, pointers: Any) -> Any:
    """The routine at `address`, on a tuple of pointers."""

    def build(_: Any, builder: Any, __: Any, given: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, given[1])
        routine = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        builder.call(builder.inttoptr(given[0], routine.as_pointer()), arguments)

    return types.void(address, pointers), build


@inner
def _play(tape: Any, work: Any) -> None:
    """To its end, or until a routine fails."""
    at, work[STATUS] = 0, 0.0
    while at < tape.length:
        op, n, words = tape.code[at], tape.code[at + 1], after(tape.code, at + HEADER)
        at, out = at + tape.code[at + 2], after(work, words[0])
        if op <= Op.LOG1P:
            a, da, b, db = _at(tape, work, words[2]), words[3], _at(tape, work, words[4]), words[5]
            if op <= Op.DIVIDE:
                _by_entry(op, n, out, a, da, b, db)
            elif op == Op.WHERE:
                c, dc = _at(tape, work, words[6]), words[7]
                for i in range(n):
                    out[i] = b[i * db] if a[i * da] else c[i * dc]
            else:
                for i in range(n):
                    out[i] = _of_entries(op, a[i * da], b[i * db])
        elif op == Op.GATHER:
            for i in range(n):
                out[i] = _at(tape, work, words[2 + i])[0]
        elif op == Op.ADD_AT:
            a = _at(tape, work, words[2])
            for i in range(n):
                out[words[4 + i]] += a[i * words[3]]
        else:
            for i in range(n):
                _call(words[2 * ARGUMENTS], _pointers(tape, work, words, i))
                if work[STATUS] != 0:
                    return


@inner
def _pointers(tape: Any, work: Any, words: Any, i: int) -> Any:
    """The operands of a routine's call number i."""
    pointers = (work, work, work, work, work, work, work, work, work, work, work, work, work)
    for k in range(ARGUMENTS):
        pointer = _at(tape, work, words[2 * k] + i * words[2 * k + 1])
        pointers = tuple_setitem(pointers, k, pointer)
    return pointers


@inner
def _work_at(tape: Any, dim: int, x: Any) -> Any:
    """Working memory once the tape has run at x. The caller frees it."""
    work = malloc(8 * tape.n_work)
    for i in range(dim):
        work[POINT + i] = x[i]
    _play(tape, work)
    return work


def density(dim: Any, x: Any, gradient: Any, value: Any, data: Any) -> int:
    tape = data[0].density
    work = _work_at(tape, dim, x)
    value[0] = total = work[tape.result] if work[STATUS] == 0 else math.nan
    for i in range(numba.intp(dim)):
        gradient[i] = work[tape.result + 1 + i]
        total += gradient[i]
    free(work)
    return 0 if abs(total) < math.inf else NOT_FINITE


def variables(dim: Any, size: Any, x: Any, out: Any, data: Any) -> int:
    tape = data[0].variables
    work = _work_at(tape, dim, x)
    for i in range(numba.intp(size)):
        out[i] = work[tape.result + i]
    free(work)
    return 0
