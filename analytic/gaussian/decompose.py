"""The singular value decomposition of some columns, by the fastest method that is accurate.

A = U·diag(d)·Vᵀ comes from the eigenvectors of AᵀA where d varies little, from LAPACK's SVD
otherwise, and from Jacobi's method where the columns' scales differ widely (Drmač and Veselić, "New
Fast and Accurate Jacobi SVD Algorithm", 2008).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from linbayes.models.types import EPS, Array, Mask

#: Below this ratio of its eigenvalues, a Gram matrix would keep fewer than twelve digits.
MIN_EIGENVALUE_RATIO = 1e-4

#: A plain SVD is accurate relative to the largest column, which will not do past this ratio.
MAX_IMBALANCE = 1e4

#: Up to this width, badly scaled columns get all their singular vectors, null ones included.
MAX_COMPLETED_WIDTH = 600


class Decomposition(NamedTuple):
    """A stack of [A B], each equal to [[diag(d)·Vᵀ, C], [0, rest]] up to a rotation of its rows."""

    d: Array
    V: Array | None
    """Orthonormal columns, perhaps fewer than its rows. None stands for the identity."""
    C: Array
    rest: Array


def decompose(rows: Array, width: int, rounding: Array | None = None) -> Decomposition:
    """Decompose the first `width` columns of each matrix in `rows`, shaped (stack, row, column).

    Whatever is left of a column below its `rounding` is set to zero. Without that, a large prior
    or a small σ would treat rounding errors as data.
    """
    norms = np.sqrt(np.einsum("pij,pij->pj", rows, rows))
    rows = rows if norms.any() else rows[:, :0]
    n = rows.shape[1]
    noise = 8 * EPS * np.sqrt(min(rows.shape[1:])) * norms
    if rounding is not None:
        noise = np.maximum(noise, rounding)
    if width == 0:
        return Decomposition(rows[:, :0, 0], None, rows[:, :0], rows)
    if width == 1:
        d = norms[:, :1]
        unit = rows[:, :, :1] / np.where(d > 0, d, 1.0)[:, None]
        C = unit.mT @ rows[:, :, 1:]
        return Decomposition(d, None, C, without_rounding(rows[:, :, 1:] - unit * C, noise[:, 1:]))
    if n > width:
        rows = np.linalg.qr(rows, mode="r")
    A, B, rest = rows[:, :width, :width], rows[:, :width, width:], rows[:, width:, width:]
    if n == 0:
        return Decomposition(rows[:, :, 0], A.mT, B, rest)

    d, V, C, accurate = _by_gram(A, B)
    if not accurate.all():
        sizes = norms[:, :width]
        smallest = sizes.min(axis=1, where=sizes > 0, initial=np.inf)
        uneven = ~accurate & (sizes.max(axis=1) > MAX_IMBALANCE * smallest)
        if uneven.any() and n < width <= MAX_COMPLETED_WIDTH:
            return decompose(np.pad(rows, ((0, 0), (0, width - n), (0, 0))), width, rounding)
        plain = ~accurate & ~uneven
        U, d[plain], Vt = np.linalg.svd(A[plain], full_matrices=False)
        V[plain], C[plain] = Vt.mT, U.mT @ B[plain]
        for p in np.flatnonzero(uneven):
            left, d[p], V[p] = _by_jacobi(A[p])
            C[p] = left.T @ B[p]
        floor = np.sqrt(noise[:, None, :width] ** 2 @ V**2)[:, 0]
        floor[plain] = np.maximum(floor[plain], 4 * EPS * d[plain, :1])
        null = d <= floor
        d[null] = 0.0
        rest = np.concatenate([(C * null[:, :, None])[:, null.any(axis=0)], rest], axis=1)
        C[null] = 0.0
    return Decomposition(d, V, C, without_rounding(rest, noise[:, width:]))


def without_rounding(rows: Array, noise: Array) -> Array:
    """`rows` with zeros in each column whose norm is no more than its `noise`."""
    return np.asarray(rows * (np.einsum("...ij,...ij->...j", rows, rows) > noise**2)[..., None, :])


def _by_gram(A: Array, B: Array) -> tuple[Array, Array, Array, Mask]:
    wide = A.shape[1] < A.shape[2]
    gram = A @ A.mT if wide else A.mT @ A
    if len(A) == 1 and not wide:  # whitened columns are orthogonal, and of one length, already
        size, identity = gram[0, 0, 0], np.eye(A.shape[2])
        if np.abs(gram[0] - size * identity).max() < 64 * EPS * size:
            d = np.full((1, len(identity)), np.sqrt(size))
            return d, identity[None], A.mT @ B / d[:, :, None], np.ones(1, dtype=bool)
    # The eigenvalues span at least the diagonal's range, which for a smooth is too wide already.
    squares, vectors = np.sort(gram.diagonal(axis1=1, axis2=2)), np.zeros(gram.shape)
    if (squares[:, 0] > MIN_EIGENVALUE_RATIO * squares[:, -1]).any():
        squares, vectors = np.linalg.eigh(gram)
    accurate = squares[:, 0] > MIN_EIGENVALUE_RATIO * squares[:, -1]
    d = np.sqrt(np.where(accurate[:, None], squares, 1.0))
    if wide:
        return d, A.mT @ (vectors / d[:, None]), vectors.mT @ B, accurate
    return d, vectors, vectors.mT @ (A.mT @ B) / d[:, :, None], accurate


def _by_jacobi(A: Array) -> tuple[Array, Array, Array]:
    """U, d and V, accurate whatever the scales of the rows and columns."""
    wide = A.shape[0] < A.shape[1]
    d, U, V, work, _, failed = lapack.dgejsv(A.T if wide else A, joba=2, jobr=0, jobp=0)
    if failed:
        raise ValueError("The columns could not be decomposed. Bring their units closer together.")
    d *= work[0] / work[1]
    return (V, d, U) if wide else (U, d, V)
