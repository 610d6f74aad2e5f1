"""Dense factors and solves for a stack of small matrices, one for each node."""

import numpy as np
from scipy.linalg import blas, lapack

from linbayes.models.types import Array

#: Past this size, a loop over triangular solves beats NumPy's general solve on a whole stack.
MAX_STACKED_SOLVE = 48

#: Past this size, a product that knows of the triangles' zeros beats NumPy's.
MAX_STACKED_GRAM = 400


def cholesky(matrices: Array) -> Array:
    """The lower factors of a stack; NaN for one that rounding has left indefinite."""
    try:
        return np.asarray(np.linalg.cholesky(matrices), dtype=float)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate([cholesky(half) for half in np.array_split(matrices, 2)])


def solve_triangles(triangles: Array, columns: Array, lower: bool) -> Array:
    """triangle⁻¹ · columns, for stacks."""
    if triangles.shape[1] > MAX_STACKED_SOLVE:
        pairs = zip(triangles, columns, strict=True)  # transposed, since BLAS reads by column
        return np.array([blas.dtrsm(1.0, a.T, b.T, side=1, lower=not lower).T for a, b in pairs])
    if columns.shape[2] > triangles.shape[1]:
        return np.asarray(np.linalg.inv(triangles) @ columns)
    return np.asarray(np.linalg.solve(triangles, columns), dtype=float)


def gram_of_triangles(lower: Array) -> Array:
    """LᵀL for a stack of lower triangles, which it may overwrite."""
    if lower.shape[-1] <= MAX_STACKED_GRAM:
        return lower.mT @ lower
    lower = np.ascontiguousarray(lower)
    for own in lower.reshape(-1, *lower.shape[-2:]):
        lapack.dlauum(own.T, overwrite_c=True)
        own += np.tril(own, -1).T
    return lower


def triangle_of_rows(rows: Array, leading: int) -> Array:
    """R with RᵀR = AᵀA and no negative diagonal, for a stack of A that are no wider than tall.

    Rows that are heaviest in the `leading` columns go first, which keeps the digits of light ones
    (Higham, "Accuracy and Stability of Numerical Algorithms", 2002, section 19.4).
    """
    if leading:
        order = np.argsort(-np.abs(rows[:, :, :leading]).max(axis=2), axis=1)
        rows = rows[np.arange(len(rows))[:, None], order]
    R = np.linalg.qr(rows, mode="r")
    return np.asarray(R * np.copysign(1.0, R.diagonal(0, 1, 2))[:, :, None])
