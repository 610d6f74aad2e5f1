"""The inverse of the columns' correlation matrix, and the directions in which it has none.

With the standardised columns as U·diag(d)·Vᵀ, the correlation matrix is V·diag(d²)·Vᵀ, and its
inverse has the root V·diag(1/d). Row j of that root has the squared norm 1/(1 − R²ⱼ), the column's
variance inflation factor. A direction whose d is only rounding is open: it gets d = 1, as if it
were uncorrelated with the rest.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from linbayes.models.statistics.factor import QRFactor, triangle
from linbayes.models.types import Array, Indices

#: A combination of columns within this multiple of its rounding error counts as zero. The margin
#: is for columns that were computed from others, or passed through text.
ROUNDING_MARGIN = 100.0

#: A direction of standardised columns with a smaller singular value is only rounding.
MIN_SINGULAR_VALUE = 1e-13


class Decorrelation(NamedTuple):
    root: Array
    """Square, with root · rootᵀ the inverse of the correlation matrix."""
    open_share: Array
    """For each column, the share of its weight that lies in open directions."""

    @property
    def variance_inflation(self) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self.root, self.root))


def decorrelate(factor: QRFactor, columns: Indices, spreads: Array, centred: bool) -> Decorrelation:
    """Of some columns over their `spreads`. Unless `centred`, moments are taken about zero."""
    width, norms = len(columns), spreads * math.sqrt(factor.total_weight)
    rows = factor.rows_about(factor.mean * centred)[:, columns] / norms
    rounding = ROUNDING_MARGIN * factor.rounding[columns] / norms
    if len(rows) >= width > 0:
        rows = triangle(rows)
        root, singular = lapack.dtrtri(rows)
        # The Frobenius norm bounds the largest singular value, so no direction can be open.
        if not singular and np.linalg.norm(rounding[:, None] * root) < 1:
            return Decorrelation(root, np.zeros(width))
    _, d, Vt = np.linalg.svd(rows)
    d = np.pad(d, (0, width - len(d)))
    # The decomposition's own rounding is relative to the largest direction.
    is_open = d <= np.linalg.norm(Vt * rounding, axis=1) + 1e-14 * d.max(initial=0.0)
    return Decorrelation(Vt.T / np.where(is_open, 1.0, d), (Vt[is_open] ** 2).sum(axis=0))


def orthonormal_basis(rows: Array) -> tuple[Array, Array]:
    """T and R such that Q = columns · T is orthonormal, and columns = Q · R."""
    norms = np.linalg.norm(rows, axis=0)
    norms[norms == 0] = 1.0
    _, d, Vt = np.linalg.svd(rows / norms, full_matrices=False)
    d, Vt = d[d > MIN_SINGULAR_VALUE], Vt[d > MIN_SINGULAR_VALUE]
    return (Vt / norms).T / d, d[:, None] * Vt * norms
