"""Linear algebra on many matrices at once.

A level's small matrices lie along the first two axes, shaped (row, column, node, level), so that
each entry is one long vector. Larger ones lie along the last two, as LAPACK takes them.
"""

import numpy as np
from scipy.linalg import blas, lapack

from linbayes.models.types import Array

#: Past this size, a loop over triangular solves beats NumPy's general solve on a whole stack.
MAX_STACKED_SOLVE = 48

#: Up to this width, products entry by entry beat a call of BLAS for each node.
MAX_ENTRYWISE = 8


def empty(rows: int, columns: int, nodes: int, levels: int) -> Array:
    """Small matrices, with the longer of the last two axes innermost in memory."""
    if nodes > levels:
        return np.empty((rows, columns, levels, nodes)).swapaxes(2, 3)
    return np.empty((rows, columns, nodes, levels))


def times(left: Array, right: Array) -> Array:
    """The products of small matrices."""
    shape = len(left), right.shape[1], *np.broadcast_shapes(left.shape[2:], right.shape[2:])
    product = np.multiply(left[:, :1], right[0], out=empty(*shape))
    for j in range(1, len(right)):
        product += np.multiply(left[:, j : j + 1], right[j], out=empty(*shape))
    return np.asarray(product)


def summed_squares(matrices: Array) -> Array:
    """Σ WᵀW over the levels, shaped (node, column, column)."""
    if matrices.strides[2] < matrices.strides[3] and matrices.shape[1] <= MAX_ENTRYWISE:
        return np.asarray(np.einsum("kanl,kbnl->abn", matrices, matrices).transpose(2, 0, 1))
    return np.asarray(sum(rows @ rows.mT for rows in matrices.swapaxes(1, 2)))


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(0, 1)


def eliminate(matrices: Array, border: Array) -> tuple[Array, Array]:
    """L and L⁻¹ · border, for small matrices L·Lᵀ, by Cholesky's outer products.

    L overwrites the lower triangle of `matrices`; the upper one is left as rubbish.
    """
    solved = empty(*border.shape[:2], *matrices.shape[2:])
    solved[:] = border
    for j in range(len(matrices)):
        pivot = np.sqrt(matrices[j, j], out=matrices[j, j])
        solved[j] /= pivot
        matrices[j + 1 :, j] /= pivot
        for i in range(j + 1, len(matrices)):
            matrices[i, j + 1 : i + 1] -= matrices[i, j] * matrices[j + 1 : i + 1, j]
            solved[i] -= matrices[i, j] * solved[j]
    return matrices, solved


def cholesky(matrices: Array) -> Array:
    """Lower factors of large matrices; NaN for one that rounding has left indefinite.

    Only the lower triangles are read, and they may be overwritten.
    """
    if len(matrices) == 1 and matrices.size:  # LAPACK itself, which spares NumPy's copies
        upper, failed = lapack.dpotrf(matrices[0].T, overwrite_a=True)
        return np.full(matrices.shape, np.nan) if failed else upper.T[None]
    try:
        return np.asarray(np.linalg.cholesky(matrices), dtype=float)
    except np.linalg.LinAlgError:
        return np.concatenate([cholesky(half) for half in np.array_split(matrices, 2)])


def solve(triangles: Array, columns: Array, lower: bool) -> Array:
    """triangle⁻¹ · columns, for large matrices shaped (node, row, column)."""
    if triangles.shape[1] > MAX_STACKED_SOLVE:
        pairs = zip(triangles, columns, strict=True)  # transposed, since BLAS reads by column
        return np.array([blas.dtrsm(1.0, a.T, b.T, side=1, lower=not lower).T for a, b in pairs])
    if columns.shape[2] > triangles.shape[1]:
        return np.asarray(np.linalg.inv(triangles) @ columns)
    return np.asarray(np.linalg.solve(triangles, columns), dtype=float)
