"""The factor of other columns of the same rows, found without the rows. For no group terms."""

from dataclasses import replace

import numpy as np

from linbayes.models.statistics.factor import QRFactor, triangle
from linbayes.models.types import Indices


def select_columns(factor: QRFactor, kept: Indices) -> QRFactor:
    """The factor with only the columns `kept` of X."""
    if len(kept) == factor.n_fixed:
        return factor
    shifted = np.append(kept, factor.n_fixed)
    R = triangle(factor.R[:, np.append(0, shifted + 1)])
    return replace(factor, R=R, shift=factor.shift[shifted], between=np.empty((0, R.shape[1])))


def with_intercept(factor: QRFactor) -> QRFactor:
    """The factor with a column of ones before X: shifted by 1, that is a column of zeros."""
    height, width = factor.R.shape
    spare = int(factor.n_rows > height)  # a row of zeros keeps R triangular
    R = np.zeros((height + spare, width + 1))
    R[0, 0], R[0, 2:] = factor.R[0, 0], factor.R[0, 1:]
    R[1 + spare :, 2:] = factor.R[1:, 1:]
    return replace(
        factor, R=R, shift=np.append(1.0, factor.shift), between=np.empty((0, width + 1))
    )
