"""Shares πₘ(v) that sum to 1 everywhere, and cut a density into pieces that one transport can fit.

    πₘ(v) ∝ heightₘ · (1 + (v − centreₘ)ᵀ · precisionₘ · (v − centreₘ) / ν)^(−(ν + d)/2)

The pieces are the modes at first. A bent ridge, as where only τ₁² + τ₂² is known, and a shoulder
are found from a sample, by the EM algorithm (Cappé et al., "Adaptive importance sampling in general
mixture classes", 2008).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from linbayes.analytic.rules.ascent import Peak
from linbayes.models.types import Array

#: ν. With heavier tails, a piece would keep a bump at each of the other modes.
FREEDOM = 20

#: EM works on this many points, for this many steps.
POINTS, STEPS = 2048, 20


class Partition(NamedTuple):
    centres: Array
    precisions: Array
    log_heights: Array

    @classmethod
    def at_peaks(cls, peaks: list[Peak]) -> "Partition":
        parts = ((peak.position, peak.precision, peak.height) for peak in peaks)
        return cls(*map(np.array, zip(*parts, strict=True)))

    @classmethod
    def fitted(cls, v: Array, weights: Array, pieces: int) -> "Partition":
        rng = np.random.default_rng(pieces)
        v = v[weights.cumsum().searchsorted((np.arange(POINTS) + 0.5) / POINTS * weights.sum())]
        variances = v.var(axis=0) + 1e-300
        # The seeds are spread out as in k-means++.
        distances = [((v - v[rng.integers(POINTS)]) ** 2 / variances).sum(axis=1)]
        for _ in range(pieces - 1):
            nearest = np.min(distances, axis=0) + 1e-300
            seed = v[rng.choice(POINTS, p=nearest / nearest.sum())]
            distances.append(((v - seed) ** 2 / variances).sum(axis=1))
        shares = np.eye(pieces)[:, np.argmin(distances, axis=0)] + 1e-6
        for _ in range(STEPS):
            counts = shares.sum(axis=1)
            centres = shares @ v / counts[:, None]
            gaps = v - centres[:, None]
            # One more point with the whole sample's spread keeps a small piece from collapsing.
            covs = (gaps.mT * shares[:, None] @ gaps + np.diag(variances)) / (counts + 1)[
                :, None, None
            ]
            heights = np.log(counts) - np.linalg.slogdet(covs)[1] / 2
            partition = cls(centres, np.linalg.inv(covs), heights)
            shares = np.exp(partition.log_shares(v))
        return partition

    def log_shares(self, v: Array) -> Array:
        """Shaped (piece, point)."""
        gaps = v - self.centres[:, None]
        squares = np.vecdot(gaps @ self.precisions, gaps)
        logs = self.log_heights[:, None] - (FREEDOM + v.shape[1]) / 2 * np.log1p(squares / FREEDOM)
        return np.asarray(log_softmax(logs, axis=0))
