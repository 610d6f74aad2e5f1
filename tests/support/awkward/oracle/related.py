"""Effects with a covariance among their levels, which enters by a root and is never inverted."""

from dataclasses import dataclass

import numba
import numpy as np

from awkward.oracle.priors import Scale

#: The kernel is p(r)·e^(−r), with r = √(2ν) · distance / length. These are p's coefficients.
POLYNOMIALS = {0.5: [1], 1.5: [1, 1], 2.5: [1 / 3, 1, 1]}


@dataclass(frozen=True)
class Sites:
    """Of a Matérn process, whose copies are independent."""

    coordinates: np.ndarray
    copies: np.ndarray
    nu: float

    def roots(self, lengths):
        """Shaped (node, site, ξ)."""
        apart = np.linalg.norm(self.coordinates[:, None] - self.coordinates, axis=2)
        distinct, which = np.unique(apart, return_inverse=True)
        r = (np.sqrt(2 * self.nu) * distinct / lengths[:, None]).clip(max=100)
        kernels = (np.polyval(POLYNOMIALS[self.nu], r) * np.exp(-r))[:, which]
        return _pivoted_roots(kernels * np.equal.outer(self.copies, self.copies)).mT


@dataclass(frozen=True)
class ProcessPrior:
    weights: list
    sites: Sites
    scale: str
    length: str

    @property
    def root(self):
        return np.eye(len(self.weights))

    def hyperparameters(self, hyperpriors, sizes):
        span = np.ptp(self.sites.coordinates, axis=0).max()
        own = {self.scale: np.sum(sizes**-2.0) ** -0.5, self.length: span}
        return {name: Scale(hyperpriors[name], size) for name, size in own.items()}

    def loadings(self, unit, t, values):
        return values[self.scale][:, None, None] * self.sites.roots(values[self.length]).mT @ unit

    def reported(self, t, values):
        return {}


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def _pivoted_roots(kernels):
    """R with RᵀR = K, by Cholesky's steps on the largest diagonal, until only rounding is left."""
    roots = np.zeros(kernels.shape)
    for node in range(len(kernels)):
        R, left = roots[node], np.ones(kernels.shape[1])
        for k in range(len(R)):
            j = left.argmax()
            if left[j] < 1e-15:
                break
            row = kernels[node, j].copy()
            for m in range(k):
                for i in range(len(R)):
                    row[i] -= R[m, j] * R[m, i]
            R[k] = row / np.sqrt(left[j])
            left -= R[k] ** 2
            left[j] = 0.0
    return roots
