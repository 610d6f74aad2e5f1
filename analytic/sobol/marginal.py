"""One hyperparameter's distribution, from a weighted sample.

The normal score of its CDF is nearly straight, and so is interpolated between the points.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from linbayes.analytic.rules.rule import MAX_SCORE
from linbayes.models.types import LOG_2PI, Array

#: The density is taken in bins between these scores, and smoothed over a third of them at a time.
BIN_SCORES, SMOOTHING_BINS = np.linspace(-4, 4, 33), 11


@dataclass(frozen=True)
class WeightedMarginal:
    t: Array
    scores: Array

    @classmethod
    def of(cls, t: Array, weights: Array) -> "WeightedMarginal":
        order = np.argsort(t)
        order = order[np.isfinite(t[order])]
        own = weights[order]
        below, above = own.cumsum() - own / 2, own[::-1].cumsum()[::-1] - own / 2
        scores = np.copysign(ndtri(np.minimum(below, above)), below - above)
        return cls(t[order], np.maximum.accumulate(scores))

    def score(self, t: Array) -> Array:
        return np.asarray(np.interp(t, self.t, self.scores).clip(-MAX_SCORE, MAX_SCORE))

    def pdf(self, t: Array) -> Array:
        """φ(score) times the score's slope, which is smoothed: good for a picture."""
        from scipy.signal import savgol_filter

        edges = np.interp(BIN_SCORES, self.scores, self.t)
        log_slopes = np.log(np.diff(BIN_SCORES) / np.diff(edges).clip(1e-300))
        # By local parabolas, but by no more than three sds of a bin's count, which spares a valley.
        noise = 3 / np.sqrt(len(self.t) * np.diff(ndtr(BIN_SCORES)))
        change = savgol_filter(log_slopes, SMOOTHING_BINS, 2) - log_slopes
        log_slope = np.interp(
            t, (edges[1:] + edges[:-1]) / 2, log_slopes + change.clip(-noise, noise)
        )
        z = np.interp(t, edges, BIN_SCORES, -np.inf, np.inf)
        return np.asarray(np.exp(log_slope - (z**2 + LOG_2PI) / 2))

    def cdf(self, t: Array) -> Array:
        return np.asarray(ndtr(np.interp(t, self.t, self.scores)))

    def quantile(self, q: Array) -> Array:
        return np.asarray(np.interp(ndtri(q), self.scores, self.t))
