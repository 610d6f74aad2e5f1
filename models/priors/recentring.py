"""Other coordinates for a correlated term: those of the covariance that the data determine.

In the written sds and correlations the evidence can be a thin, bent ridge, where in those of
Σ′ = UΣUᵀ it is a plain hill. The Jacobian is |U|^−(k + 1) times the ratio of the two |∂Σ/∂t|, where

    |∂Σ/∂t| ∝ Πᵢ Lᵢᵢ^(k − i) · τᵢ · Π_{j<i} (the norm of row i of L beyond column j),    i from 0.

t holds the logs of k sds and then the partial correlations' arctanh, a row for each node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import expit, log_expit

from linbayes.models.array_api import namespace
from linbayes.models.types import Array, Indices, Mask

#: A log sd and a correlation's arctanh are held to these, so that no product of them leaves
#: float64's range. The first allows for a slope of a y of 1e60 on an x of 1e-60.
MAX_LOG_SD, MAX_ARCTANH = 300.0, 80.0

#: Past this arctanh of a correlation, the Jacobian comes from a root's rounding. It has no mass.
MAX_ANGLE = 30.0


@dataclass(frozen=True, eq=False)
class Recentring:
    """With a column far from zero, the data pin down the intercept at the column's mean."""

    matrix: Array
    """U."""
    stretches: Array
    """For each column, the log of the ratio of its typical sd in Σ′ to that in Σ."""

    def centred(self, t: Array) -> Array:
        return _coordinates(self.matrix @ self._root(t))[0]

    def written(self, centred: Array) -> tuple[Array, Array]:
        """With the log Jacobian."""
        root = self._root(centred)
        return self._written(root, _log_volume(root))

    def helps(self, t: Array) -> Mask:
        """Whether Σ′ has the milder correlations. If not, the prior has a thin ridge in it."""
        k = len(self.matrix)
        angles = np.abs([t, self.centred(t)])[:, :, k : k * (k + 1) // 2].max(axis=2)
        return np.asarray(angles[1] <= angles[0])

    def _root(self, t: Array) -> Array:
        logs, angles = np.split(t.T, [len(self.matrix)])
        sds = np.exp(logs.clip(-MAX_LOG_SD, MAX_LOG_SD))
        return cholesky_factors(sds, angles.clip(-MAX_ARCTANH, MAX_ARCTANH)).transpose(2, 0, 1)

    def _written(self, root: Array, log_volume: Array) -> tuple[Array, Array]:
        t, own = _coordinates(np.linalg.inv(self.matrix) @ root)
        k = len(self.matrix)
        log_jacobian = log_volume - own - (k + 1) * np.linalg.slogdet(self.matrix)[1]
        return t, np.where(np.abs(t[:, k:]).max(axis=1) < MAX_ANGLE, log_jacobian, -np.inf)


#: Some places in θ, and their other coordinates.
type Recentred = tuple[Indices, Recentring]


class TotalCovariance(Recentring):
    """With no more rows in a level than effects, the data determine only Σ′ + σ²I.

    That is for UᵀU = ZᵀZ of a level. Its coordinates come first. The last, which is log σ as
    written, becomes log(σ/s), for the least singular value s of a root of Σ′. The density has a
    pole where an sd is 0, so they serve only if none can vanish.
    """

    def centred(self, t: Array) -> Array:
        root, log_sigma = self.matrix @ self._root(t[:, :-1]), t[:, -1]
        noise = np.exp(log_sigma.clip(max=MAX_LOG_SD))[:, None, None] * np.eye(root.shape[1])
        least = np.linalg.svdvals(root)[:, -1].clip(1e-150)
        total = _coordinates(np.concatenate([root, noise], axis=2))[0]
        return np.column_stack([total, log_sigma - np.log(least)])

    def written(self, centred: Array) -> tuple[Array, Array]:
        total, log_odds = self._root(centred[:, :-1]), 2 * centred[:, -1]
        axes, sds, _ = np.linalg.svd(total)
        least = sds[:, -1:].clip(1e-150) ** 2
        root = (
            axes * np.sqrt(sds**2 - sds[:, -1:] ** 2 + least * expit(-log_odds)[:, None])[:, None]
        )
        t, log_jacobian = self._written(root, _log_volume(total) + log_expit(-log_odds))
        return np.column_stack([t, (np.log(least[:, 0]) + log_expit(log_odds)) / 2]), log_jacobian


class PrecisionFactor(Recentring):
    """For a covariance that the data determine: the Cholesky factor of Σ′⁻¹ = BᵀB, with B lower.

    The coordinates are −log Bᵢᵢ and then the entries below the diagonal. U makes Σ′ nearly I, where
    under a Wishart likelihood they are independent, and the latter are normal (Bartlett's
    decomposition). With L = B⁻¹, their |∂Σ′/∂v| ∝ Πᵢ Lᵢᵢ^(2k − i).
    """

    @classmethod
    def about(cls, root: Array) -> "PrecisionFactor":
        """From the Cholesky factor of a typical Σ."""
        return cls(np.linalg.inv(root), np.zeros(len(root)))

    def centred(self, t: Array) -> Array:
        L, (j, i) = (self.matrix @ self._root(t)).T, np.triu_indices(len(self.matrix), 1)
        return np.hstack([np.log(L.diagonal()), _inverse_of_lower(L.swapaxes(0, 1))[i, j].T])

    def written(self, centred: Array) -> tuple[Array, Array]:
        """Every factor is triangular, so this takes no QR, and has the nodes as its last axis."""
        k, (j, i) = len(self.matrix), np.triu_indices(len(self.matrix), 1)
        logs = centred.T[:k].clip(-MAX_LOG_SD / k, MAX_LOG_SD / k)
        B = np.zeros((k, k, len(centred)))
        B[range(k), range(k)], B[i, j] = np.exp(-logs), centred.T[k:]
        L = np.tensordot(np.linalg.inv(self.matrix), _inverse_of_lower(B), 1)
        beyond = L * L
        for column in reversed(range(k - 1)):
            beyond[:, column] += beyond[:, column + 1]
        rest, log_sds = np.sqrt(beyond[i, j + 1]), np.log(beyond[:, 0]) / 2
        # Lᵢᵢ is that of B⁻¹ over that of U, so most of the two volumes cancels.
        log_jacobian = k * logs.sum(axis=0) - log_sds.sum(axis=0) - np.log(rest).sum(axis=0)
        log_jacobian -= np.arange(1, k + 1) @ np.log(self.matrix.diagonal())
        return np.vstack([log_sds, np.arcsinh(L[i, j] / rest)]).T, log_jacobian

    def helps(self, t: Array) -> Mask:
        return np.ones(len(t), dtype=bool)


def _inverse_of_lower(L: Array) -> Array:
    """Shaped (row, column, node). Forward substitution takes any sizes on the diagonal."""
    inverse = np.zeros(L.shape)
    for i in range(len(L)):
        inverse[i, i] = 1 / L[i, i]
        inverse[i, :i] = -np.einsum("mn,mjn->jn", L[i, :i], inverse[:i, :i]) * inverse[i, i]
    return inverse


def cholesky_factors(sds: Sequence[Array] | Array, angles: Array) -> Array:
    """diag(τ)·L, shaped (row, column, node), from a row for each sd and each pair."""
    xp, k, left = namespace(angles), len(sds), list(sds)
    rows = [[xp.zeros_like(left[0])] * k for _ in range(k)]
    for angle, (j, i) in zip(angles, combinations(range(k), 2), strict=True):
        rows[i][j], left[i] = xp.tanh(angle) * left[i], left[i] / xp.cosh(angle)
    for i in range(k):
        rows[i][i] = left[i]
    entries: Array = xp.stack([entry for row in rows for entry in row])
    return entries.reshape(k, k, entries.shape[1])


def _coordinates(root: Array) -> tuple[Array, Array]:
    """t and log|∂Σ/∂t|, from any root of Σ at each node."""
    R = np.linalg.qr(root.mT, mode="r")
    L = (R * np.copysign(1.0, R.diagonal(axis1=1, axis2=2))[:, :, None]).mT
    beyond, (j, i) = _beyond(L), np.triu_indices(L.shape[1], 1)
    angles = np.arcsinh(L[:, i, j] / beyond[:, i, j + 1])
    return np.hstack([np.log(beyond[:, :, 0]), angles]), _log_volume(L)


def _beyond(L: Array) -> Array:
    """The norm of each row from each column on."""
    squares = L[:, :, ::-1].clip(-1e150, 1e150) ** 2
    return np.asarray(np.sqrt(squares.cumsum(axis=2))[:, :, ::-1].clip(1e-150))


def _log_volume(L: Array) -> Array:
    k, logs = L.shape[1], np.log(_beyond(L))
    i, j = np.tril_indices(k)
    return np.asarray(logs[:, i, j].sum(axis=1) + logs.diagonal(0, 1, 2) @ np.arange(k, 0, -1))
