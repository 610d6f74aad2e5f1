"""Shares πₘ(v) that sum to 1 everywhere, and cut a density into pieces that one transport can fit.

    πₘ(v) ∝ heightₘ · (1 + (v − centreₘ)ᵀ · precisionₘ · (v − centreₘ) / ν)^(−(ν + d)/2)

The pieces are the peaks at first. A bent ridge, as where only τ₁² + τ₂² is known, shows in a
sample as a few heavy points. A new piece starts there, and the EM algorithm settles its border
(Cappé et al., "Adaptive importance sampling in general mixture classes", 2008).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from linbayes.analytic.rules.ascent import Peak
from linbayes.analytic.sobol.sample import resampled
from linbayes.models.types import Array

#: ν. With heavier tails, a piece would keep a bump at each of the other modes.
FREEDOM = 20

#: EM works on this many points, for this many steps. A rough border is as good as a fine one.
POINTS, STEPS = 2048, 8


class Partition(NamedTuple):
    centres: Array
    precisions: Array
    log_heights: Array

    @classmethod
    def at_peaks(cls, peaks: list[Peak]) -> "Partition":
        parts = ((peak.position, peak.precision, peak.height) for peak in peaks)
        return cls(*map(np.array, zip(*parts, strict=True)))

    def split_at(self, point: Array, v: Array, weights: Array) -> "Partition":
        """With a new piece about `point`, from a weighted sample."""
        v = resampled(v, weights, POINTS)
        owner = self.log_shares(point[None]).argmax()
        settled = self._fitted(v, np.exp(self.log_shares(v)))
        # A copy of the piece that holds the point takes all that is nearer to it.
        partition = Partition(*(np.concatenate([each, each[[owner]]]) for each in settled))
        partition.centres[-1] = point
        for _ in range(STEPS):
            partition = partition._fitted(v, np.exp(partition.log_shares(v)))
        return partition

    def log_shares(self, v: Array) -> Array:
        """Shaped (piece, point)."""
        if len(self.centres) == 1:
            return np.zeros((1, len(v)))
        gaps = v - self.centres[:, None]
        squares = np.vecdot(gaps @ self.precisions, gaps).clip(0)
        logs = self.log_heights[:, None] - (FREEDOM + v.shape[1]) / 2 * np.log1p(squares / FREEDOM)
        return np.asarray(log_softmax(logs, axis=0))

    def _fitted(self, v: Array, shares: Array) -> "Partition":
        """EM's step. Each piece has d more points as it was, so a small one cannot collapse."""
        size = v.shape[1]
        counts = shares.sum(axis=1) + size
        centres = (shares @ v + size * self.centres) / counts[:, None]
        gaps = v - centres[:, None]
        scatter = gaps.mT * shares[:, None] @ gaps + size * np.linalg.inv(self.precisions)
        covariances = scatter / counts[:, None, None]
        heights = np.log(counts) - np.linalg.slogdet(covariances)[1] / 2
        return Partition(centres, np.linalg.inv(covariances), heights)
