"""When a sparse matrix is better held as a dense one."""

import math

from scipy import sparse

#: With more than this share of its entries, a matrix is multiplied faster by BLAS.
FILLED = 0.1


def is_filled(matrix: sparse.csr_array) -> bool:
    return bool(matrix.nnz > FILLED * math.prod(matrix.shape))
