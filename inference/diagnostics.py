"""ArviZ's convergence diagnostics, each computed when it is first asked for."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.models.types import Array

#: The fewest draws for each chain that ArviZ takes.
MIN_DRAWS = 4


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """An entry for each parameter; NaN where the draws do not allow one."""

    series: Array
    """Shaped (parameter, chain, draw)."""
    tail_prob: float

    @cached_property
    def ess_bulk(self) -> Array:
        return self._compute("ess", method="bulk")

    @cached_property
    def ess_tail(self) -> Array:
        return self._compute("ess", method="tail", prob=self.tail_prob)

    @cached_property
    def r_hat(self) -> Array:
        return self._compute("rhat", min_chains=2)

    @cached_property
    def mcse_mean(self) -> Array:
        return self._compute("mcse", method="mean")

    @cached_property
    def mcse_sd(self) -> Array:
        return self._compute("mcse", method="sd")

    def _compute(self, name: str, min_chains: int = 1, **options: Any) -> Array:
        from arviz_stats.base import array_stats

        count, chains, draws = self.series.shape
        result = np.full(count, np.nan)
        finite = np.isfinite(self.series).all(axis=(1, 2))
        if chains >= min_chains and draws >= MIN_DRAWS and finite.any():
            series = self.series[finite]
            if name == "mcse":  # ArviZ takes a range under 1e-15 for a constant, in any units
                units = np.ptp(series, axis=(1, 2))
                series = series / np.where(units > 0, units, 1.0)[:, None, None]
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                values = getattr(array_stats, name)(series, chain_axis=1, draw_axis=2, **options)
            result[finite] = values * units if name == "mcse" else values
        return result
