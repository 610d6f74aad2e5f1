"""The Cholesky factor of a symmetric matrix whose pattern is fixed and whose entries depend on θ.

A `Pattern` orders the unknowns once. A `Bilinear` gives the matrix's entries at some nodes, and
`Cholesky` factors them. `SparseRows` are linear functions of the unknowns. The loops are in
`kernels`, so importing this package imports Numba.
"""

from linbayes.analytic.gaussian.sparse.bilinear import Bilinear, SparseRows
from linbayes.analytic.gaussian.sparse.cholesky import Cholesky
from linbayes.analytic.gaussian.sparse.pattern import (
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
