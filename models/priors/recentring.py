"""Other coordinates for a correlated term whose priors are on the effects as written.

With a column far from zero, the data pins down the intercept at the column's mean. In the written
sds and correlations that is a thin, bent ridge, and in the centred ones a plain hill. The two
covariances are Σ and UΣUᵀ with det U = 1, so the Jacobian is the ratio of the two |∂Σ/∂t|, where

    |∂Σ/∂t| ∝ Πᵢ Lᵢᵢ^(k − i) · τᵢ · Π_{j<i} (the norm of row i of L beyond column j),    i from 0.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from linbayes.models.types import Array

#: Coordinates are held to this, so that no product of them leaves float64's range.
MAX_COORDINATE = 80.0


@dataclass(frozen=True)
class Recentring:
    """t holds the logs of k sds and then the partial correlations' arctanh, a row for each node."""

    means: Array
    """Of the columns, with 0 at the intercept, which comes first."""
    stretches: Array
    """The log of each column's root mean square over its sd."""

    def centred(self, t: Array) -> Array:
        return self._moved(t, self.means)[0]

    def written(self, centred: Array) -> tuple[Array, Array]:
        """With the log Jacobian."""
        return self._moved(centred, -self.means)

    def _moved(self, t: Array, by: Array) -> tuple[Array, Array]:
        k, t = len(by), t.clip(-MAX_COORDINATE, MAX_COORDINATE)
        L = cholesky_factors(np.exp(t[:, :k].T), t[:, k:].T).transpose(2, 0, 1)
        moved = L.copy()
        moved[:, 0] += by @ L
        R = np.linalg.qr(moved.mT, mode="r")
        moved = (R * np.copysign(1.0, R.diagonal(axis1=1, axis2=2))[:, :, None]).mT
        beyond, (j, i) = _beyond(moved), np.triu_indices(k, 1)
        angles = np.arcsinh(moved[:, i, j] / beyond[:, i, j + 1])
        return np.hstack([np.log(beyond[:, :, 0]), angles]), _log_volume(L) - _log_volume(moved)


def cholesky_factors(sds: Array, angles: Array) -> Array:
    """diag(τ)·L, shaped (row, column, node), from a row for each sd and each pair."""
    k, left = len(sds), sds.copy()
    matrix = np.zeros((k, k, sds.shape[1]), dtype=sds.dtype)
    for angle, (j, i) in zip(angles, combinations(range(k), 2), strict=True):
        matrix[i, j] = np.tanh(angle) * left[i]
        left[i] /= np.cosh(angle)
    matrix[range(k), range(k)] = left
    return matrix


def _beyond(L: Array) -> Array:
    """The norm of each row from each column on."""
    return np.asarray(np.sqrt((L[:, :, ::-1] ** 2).cumsum(axis=2))[:, :, ::-1].clip(1e-150))


def _log_volume(L: Array) -> Array:
    k, logs = L.shape[1], np.log(_beyond(L))
    i, j = np.tril_indices(k)
    return np.asarray(logs[:, i, j].sum(axis=1) + logs.diagonal(0, 1, 2) @ np.arange(k, 0, -1))
