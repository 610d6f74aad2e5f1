"""Fewer rows with the same sum of squares: ‖M·f‖ = ‖R·f‖, for the triangular factor R of M."""

import numpy as np
from scipy import sparse

from linbayes.models.types import EPS, Array

#: Dense rows are reduced about this many entries at a time, which is 32 MB.
BLOCK_ENTRIES = 2**22


def triangle(matrix: sparse.csr_array) -> sparse.csr_array:
    """R itself, if it has fewer rows."""
    height, width = matrix.shape
    if not 0 < width < height:
        return matrix
    R, step = np.empty((0, width)), max(BLOCK_ENTRIES // width, 2 * width)
    for start in range(0, height, step):
        R = np.linalg.qr(np.vstack([R, matrix[start : start + step].toarray()]), mode="r")
    return sparse.csr_array(_without_rounding(R))


def sparse_triangles(matrix: sparse.csr_array) -> sparse.csr_array:
    """Rows that join no two columns anew, and so keep to the pattern of the factor.

    Rows with one pattern give way to their own R. With the rarest columns first, its later rows
    hold only common ones, and so merge with those of other patterns in turn.
    """
    order = np.argsort(np.bincount(matrix.indices, minlength=matrix.shape[1]), kind="stable")
    matrix, height = matrix[:, order], np.inf
    while matrix.shape[0] < height:
        matrix, height = _merged(matrix.sorted_indices()), matrix.shape[0]
    return matrix[:, np.argsort(order)]


def _merged(matrix: sparse.csr_array) -> sparse.csr_array:
    """With a triangular factor in place of rows that share a pattern and outnumber its entries."""
    lengths, triangles = np.diff(matrix.indptr), []
    kept = lengths > 0
    for length in np.unique(lengths[kept]):
        rows = np.flatnonzero(lengths == length)
        entries = matrix.indptr[rows, None] + np.arange(length)
        order = np.lexsort(matrix.indices[entries].T)
        rows, entries = rows[order], entries[order]
        patterns = matrix.indices[entries]
        firsts = np.diff(patterns, axis=0, prepend=-1).any(axis=1).nonzero()[0]
        counts = np.diff(firsts, append=len(rows))
        for count in np.unique(counts[counts > length]):
            members = firsts[counts == count, None] + np.arange(count)
            kept[rows[members]] = False
            R = np.linalg.qr(matrix.data[entries[members]], mode="r")
            R = _without_rounding(R).reshape(-1, length)
            i, j = R.nonzero()
            places = i, patterns[members[i // length, 0], j]
            triangles.append(sparse.csr_array((R[i, j], places), (len(R), matrix.shape[1])))
    return sparse.csr_array(sparse.vstack([matrix[kept], *triangles], format="csr"))


def _without_rounding(R: Array) -> Array:
    """Triangular factors with zeros where they hold only rounding, so that a perfect fit is one."""
    return np.where(np.abs(R) < 4 * EPS * np.linalg.norm(R, axis=-2, keepdims=True), 0.0, R)
