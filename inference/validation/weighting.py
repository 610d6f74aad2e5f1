"""Weighted draws, from importance sampling or SMC, as equally weighted ones.

Systematic resampling repeats draw i either ⌊n·wᵢ⌋ or ⌈n·wᵢ⌉ times, and keeps the order. The copies
then stand in a row, as a Metropolis chain's do, so the tests' standard errors allow for them and
for the sampler's own autocorrelation alike. Kish's effective size is (Σw)² / Σw².
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linbayes.inference.draws import Draws
from linbayes.models.types import Array

#: With a smaller effective size than this, no standard error can be estimated.
MIN_SIZE = 20

#: Beyond this Pareto shape of their tail, weights have no variance, and no test holds its level.
MAX_PARETO_K = 0.5

#: Weights that keep this share of the draws effective do no harm, whatever their tail's shape.
NEARLY_EQUAL = 0.9


@dataclass(frozen=True, eq=False)
class Weighting:
    logs: Array
    """Shaped (chain, draw), up to one constant for all chains; −inf for a weight of 0."""

    @cached_property
    def shares(self) -> Array:
        weights = np.exp(self.logs - self.logs.max()).ravel()
        return np.asarray(weights / weights.sum())

    @property
    def size(self) -> float:
        return float(1 / (self.shares @ self.shares))

    @property
    def cautious_size(self) -> float:
        """1 / max w, since Σ wᵢ²·fᵢ² ≤ max w · Σ wᵢ·fᵢ² for any statistic f.

        Kish's size flatters a statistic of the tails, where a narrow proposal has its big weights.
        """
        return float(1 / self.shares.max())

    @property
    def heavy(self) -> bool:
        return self.size < NEARLY_EQUAL * self.logs.size and self.pareto_k > MAX_PARETO_K

    @property
    def testable(self) -> bool:
        return self.size >= MIN_SIZE and not self.heavy

    @cached_property
    def pareto_k(self) -> float:
        """The shape of the weights' upper tail; NaN where ties leave none to fit."""
        from arviz_stats.base import array_stats

        logs = self.logs[np.isfinite(self.logs)]
        with warnings.catch_warnings(action="ignore"):
            try:
                k = float(array_stats.psislw(-logs)[1])  # it negates what it is given
            except ValueError:
                return np.nan
        return k if np.isfinite(k) else np.nan

    def resample[D: (Draws, Array)](self, values: D) -> D:
        """Draws, or an array shaped (chain, draw, ...), as one chain of as many."""
        if isinstance(values, Draws):
            weights, scales = self.resample(values.weights), self.resample(values.scales)
            return replace(values, weights=weights, scales=scales)
        if (shape := values.shape[:2]) != self.logs.shape:
            raise ValueError(
                f"log_weights must be shaped (chain, draw) like the draws, {shape}, not "
                f"{self.logs.shape}."
            )
        n = self.shares.size
        ends = self.shares.cumsum()
        chosen = np.searchsorted(ends, (np.arange(n) + 0.5) / n * ends[-1])
        return np.asarray(values[np.unravel_index(chosen, shape)][None])
