"""The Cholesky factor of a symmetric matrix whose pattern is fixed and whose entries depend on θ.

A `Pattern` orders the unknowns once. A `Bilinear` gives the matrix's entries at some nodes, and
`Cholesky` factors them. `SparseRows` are linear functions of the unknowns. The loops are in
`kernels`, so importing this package imports Numba.
"""

from linbayes.models.cholesky.bilinear import Bilinear, SparseRows
from linbayes.models.cholesky.factor import Cholesky
from linbayes.models.cholesky.pattern import (
    BLAS_SPEED,
    CALL_OPERATIONS,
    MOVE_OPERATIONS,
    Pattern,
)

__all__ = [
    "BLAS_SPEED",
    "CALL_OPERATIONS",
    "MOVE_OPERATIONS",
    "Bilinear",
    "Cholesky",
    "Pattern",
    "SparseRows",
]
