"""The prior of a surface's penalised weights: independent, with one sd τ for each margin.

Each margin m has a share pₘⱼ of the roughness of column j, and Σₘ pₘⱼ = 1. The penalties add, so

    1 / Var(wⱼ) = Σₘ pₘⱼ / τₘ².

Equal τ are the sd of every weight. Where one is 0, the surface is straight along that margin.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from linbayes.models.array_api import namespace
from linbayes.models.design.smooth import Margin
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.priors.terms import Bend, LogPrior, Root, Term
from linbayes.models.types import LOG_2PI, Array


@dataclass(frozen=True, eq=False)
class TensorTerm(Term):
    margins: tuple[Margin, ...]
    sds: tuple[Scale | float, ...]

    @cached_property
    def hyperparameters(self) -> tuple[Scale, ...]:
        return tuple(sd for sd in self.sds if isinstance(sd, Scale))

    def root_at(self, t: Array, log_sigma: Array) -> Root:
        return Root(namespace(t).exp(self._log_sds(t)))

    def scaled_columns(self, norms: Array) -> list[tuple[Array, float]]:
        """As if the other τ were infinite."""
        shares = (self.margins[m].shares for m in self._unknown)
        return [(norms[self.index][own > 0] / np.sqrt(own[own > 0]), 1.0) for own in shares]

    def bends(self, along: NDArray[np.void]) -> Iterator[Bend]:
        """Past a margin's end, each function of the other margin has new bends of its own.

        They are as large as those of the smoothest column that holds that function. So a surface
        that is straight along z stays so past the end of x.
        """
        for margin, own in zip(self.margins, along.T, strict=True):
            for weight, profile in zip(
                margin.smoothest, margin.profiles(along["x"].T), strict=True
            ):
                yield Bend(own["overhang"], own["multiplier"] * profile, weight)

    def log_density(self, u: Array, t: Array, log_sigma: Array) -> Array:
        log_sds = self._log_sds(t)
        xi = u * namespace(u).exp(-log_sds)
        value: Array = -(log_sds + (xi**2 + LOG_2PI) / 2).sum(axis=1)
        return value

    def log_prior(self, u: Array, t: Array, log_sigma: Array) -> LogPrior:
        """A weight's log sd moves with log τₘ by that margin's share of its precision."""
        log_sds, parts = self._log_sds(t), self._log_precisions(t)
        shrink = np.exp(-log_sds)
        xi, by_t = u * shrink, np.empty(t.shape)
        for k, m in enumerate(self._unknown):
            by_t[:, k] = np.vecdot(xi**2 - 1, np.exp(parts[m] + 2 * log_sds))
        return LogPrior(self.log_density(u, t, log_sigma), -xi * shrink, by_t, np.zeros(len(u)))

    @cached_property
    def _unknown(self) -> list[int]:
        return [m for m, sd in enumerate(self.sds) if isinstance(sd, Scale)]

    def _log_sds(self, t: Array) -> Array:
        log_sds: Array = -namespace(t).logaddexp(*self._log_precisions(t)) / 2
        return log_sds

    def _log_precisions(self, t: Array) -> list[Array]:
        """log(pₘⱼ / τₘ²) for each margin, shaped (node, weight). No share gives −∞ at any τ."""
        xp, unknown, parts = namespace(t), iter(t.T), []
        for margin, sd in zip(self.margins, self.sds, strict=True):
            log_tau = next(unknown) if isinstance(sd, Scale) else np.full(len(t), math.log(sd))
            rough = margin.shares > 0
            log_shares = np.log(np.where(rough, margin.shares, 1.0))
            parts.append(xp.where(rough, log_shares - 2 * log_tau[:, None], -np.inf))
        return parts
