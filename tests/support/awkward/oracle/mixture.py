"""A mixture of Gaussians, as the proposal of an importance sample."""

from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Mixture:
    shares: np.ndarray
    centres: np.ndarray
    covariances: np.ndarray

    @classmethod
    def of(cls, *parts):
        """From pairs of a share and a mixture."""
        return cls(
            np.concatenate([share * each.shares for share, each in parts]),
            np.concatenate([each.centres for _, each in parts]),
            np.concatenate([each.covariances for _, each in parts]),
        )

    @classmethod
    def fitted(cls, points, weights, count, rng, steps=25):
        """By weighted EM, from `count` of the points."""
        weights = weights / weights.sum()
        spread = np.atleast_2d(np.cov(points.T, aweights=weights, ddof=0))
        centres = points[rng.choice(len(points), count, p=weights)]
        fit = cls(np.full(count, 1 / count), centres, np.array([spread] * count))
        # Each component gets a little of the whole spread, so that none collapses on one point.
        least = (weights @ weights) / 2
        for _ in range(steps):
            members = special.softmax(fit._log_parts(points), axis=0) * weights
            shares = members.sum(axis=1) + 1e-300
            centres = members @ points / shares[:, None]
            offsets = points - centres[:, None]
            squares = (offsets * members[:, :, None]).mT @ offsets + least * spread
            covariances = squares / (shares + least)[:, None, None] + 1e-6 * np.eye(len(spread))
            fit = cls(shares, centres, covariances)
        return fit

    def widened(self, factor):
        return Mixture(self.shares, self.centres, self.covariances * factor**2)

    def dyadic(self):
        """With shares that are falling powers of 2, so each component gets a whole Sobol net."""
        shares = 2 ** np.floor(np.log2(self.shares.clip(2**-12) / 1.1))
        while (left := 1 - shares.sum()) > 0:
            shares[np.argmax(self.shares / shares * (shares <= left))] *= 2
        order = np.argsort(-shares)
        return Mixture(shares[order], self.centres[order], self.covariances[order])

    def points(self, uniforms):
        """The first column of `uniforms` picks the component."""
        which = np.cumsum(self.shares)[:-1].searchsorted(uniforms[:, 0])
        normals = special.ndtri(uniforms[:, 1:].clip(1e-12))
        return self.centres[which] + np.matvec(np.linalg.cholesky(self.covariances)[which], normals)

    def log_density(self, points):
        parts = self._log_parts(points)
        highest = parts.max(axis=0)
        return highest + np.log(np.exp(parts - highest).sum(axis=0))

    def _log_parts(self, points):
        roots = np.linalg.cholesky(self.covariances)
        z = np.linalg.inv(roots) @ (points.T - self.centres[:, :, None])
        volumes = np.log(np.sqrt(2 * np.pi) * roots.diagonal(0, 1, 2)).sum(axis=1)
        return (np.log(self.shares) - volumes)[:, None] - np.einsum("kdn,kdn->kn", z, z) / 2
