"""Conditioning on y by the Cholesky factor of its N × N covariance, which is never formed.

With ξ and ε standard normal, y = Aξ + ε and w = Bξ. Reflections from the right turn

    [ I  A ]          [ L  0 ]
    [ 0  B ]   into   [ K  S ],

so LLᵀ = I + AAᵀ, E[w | y] = KL⁻¹y and Cov[w | y] = SSᵀ. Nothing is squared and no variance is a
difference, so a prior that is 10ᵏ times as wide as the posterior costs k digits, and not 2k.

Source: the array form of the Kalman filter, in Kailath, Sayed and Hassibi, "Linear Estimation".
"""

import numba
import numpy as np


@numba.njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def condition(loadings, sides, n):
    """In place, at each node along the first axis. Returns log |L|.

    `loadings` holds [A; B]ᵀ, and is left with Sᵀ in place of Bᵀ. Each row [y; c] of `sides`
    becomes [L⁻¹y; c − KL⁻¹y].
    """
    log_determinants, buffer = np.zeros(len(loadings)), np.empty(loadings.shape[2])
    for node in range(len(loadings)):
        A, Y = loadings[node], sides[node]
        for j in range(n):
            products = buffer[j + 1 :]
            products[:] = 0.0
            square = 1.0
            for p in range(len(A)):
                a, later = A[p, j], A[p, j + 1 :]
                square += a * a
                for i in range(len(later)):
                    products[i] += a * later[i]
            pivot = np.sqrt(square)
            log_determinants[node] += np.log(pivot)
            shrink = 1 / (square + pivot)
            for p in range(len(A)):
                a, later = A[p, j] * shrink, A[p, j + 1 :]
                for i in range(len(later)):
                    later[i] -= a * products[i]
            for p in range(len(Y)):
                a, later = Y[p, j] / square, Y[p, j + 1 :]
                Y[p, j] /= pivot
                for i in range(len(later)):
                    later[i] -= a * products[i]
    return log_determinants
