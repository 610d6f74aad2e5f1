"""Products, factors and solves of stacks of matrices, recorded as calls to BLAS and LAPACK.

Those read a matrix by columns, so they see the transpose of one that lies by rows.
"""

import math

import numpy as np
from numba.extending import get_cython_function_address

from linbayes.inference.sampling.tape.memory import Operand, Step
from linbayes.inference.sampling.tape.player import ARGUMENTS, Op
from linbayes.inference.sampling.tape.recorder import ONE, ZERO, Recorder, Slots, in_order


def product(on: Recorder, A: Slots, B: Slots) -> Slots:
    """A·B."""
    (m, k), n = A.shape[-2:], B.shape[-1]
    if k == 1:
        return on.multiply(A, B)
    if m == 1 < n:
        return product(on, B.mT, A.mT).mT
    stack = np.broadcast_shapes(A.shape[:-2], B.shape[:-2])
    (a, a_by_rows), (b, b_by_rows) = _stack(on, A, stack), _stack(on, B, stack)
    lda, ldb = k if a_by_rows else m, n if b_by_rows else k

    def record() -> int:
        out = Operand(on.reserve(math.prod(stack) * m * n), m * n)
        if n == 1:
            shape = ("T", k, m) if a_by_rows else ("N", m, k)
            _call(on, "blas.dgemv", stack, out, *shape, 1.0, a, lda, b, 1, 0.0, out, 1)
        else:
            turns = ("N" if by_rows else "T" for by_rows in (b_by_rows, a_by_rows))
            _call(on, "blas.dgemm", stack, out, *turns, n, m, k, 1.0, b, ldb, a, lda, 0.0, out, n)
        return out.slot

    key = Op.CALL, stack, m, k, n, a, a_by_rows, b, b_by_rows
    return in_order(on.once(key, record), (*stack, m, n))


def total(on: Recorder, x: Slots, axes: tuple[int, ...]) -> Slots:
    """The sum over some axes."""
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    shape = moved.shape[: x.ndim - len(axes)]
    rows = moved.reshape(math.prod(shape), -1)
    return product(on, rows, np.broadcast_to(ONE, (rows.shape[1], 1))).reshape(shape)


def cholesky(on: Recorder, A: Slots) -> Slots:
    """The lower factor, from the lower triangle."""
    n = A.shape[-1]
    out = Operand(on.copy(np.where(np.tri(n), A, ZERO)), n * n)
    _call(on, "lapack.dpotrf", A.shape[:-2], out, "U", n, out, n, Operand(on.status))
    return in_order(out.slot, A.shape)


def solve_triangular(on: Recorder, A: Slots, B: Slots, lower: bool) -> Slots:
    """A⁻¹·B."""
    (m, n), stack = B.shape[-2:], np.broadcast_shapes(A.shape[:-2], B.shape[:-2])
    a, by_rows = _stack(on, A, stack)
    out = Operand(on.copy(np.broadcast_to(B, (*stack, m, n))), m * n)
    form = "U" if lower == by_rows else "L", "N" if by_rows else "T"
    _call(on, "blas.dtrsm", stack, out, "R", *form, "N", n, m, 1.0, a, m, out, n)
    return in_order(out.slot, (*stack, m, n))


def _stack(on: Recorder, matrices: Slots, stack: tuple[int, ...]) -> tuple[Operand, bool]:
    """The first matrix with the stride to the next, and whether they lie by rows."""
    shape = matrices.shape[-2:]
    matrices, size = np.broadcast_to(matrices, stack + shape), math.prod(shape)
    if 1 not in shape and (found := on.as_it_lies(matrices.mT)) and found.stride == 1:
        return Operand(found.slot, size), False
    return Operand(on.contiguous(matrices), size), True


def _call(
    on: Recorder, routine: str, stack: tuple[int, ...], out: Operand, *given: Operand | str | float
) -> None:
    """Fortran takes every argument by its address, so letters and sizes are stored as well."""

    def operand(argument: Operand | str | float) -> Operand:
        if isinstance(argument, str):
            return Operand(on.stored(np.frombuffer(argument.encode() * 8)))
        if isinstance(argument, int):
            return Operand(on.stored(np.array([argument, 0], dtype=np.intc).view(float)))
        return argument if isinstance(argument, Operand) else Operand(int(on.constant(argument)))

    library, name = routine.split(".")
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    operands = [*map(operand, given), *[out] * (ARGUMENTS - len(given))]
    on.steps.append(
        Step(Op.CALL, math.prod(stack), operands, out.slot, numbers=np.array([address]))
    )
