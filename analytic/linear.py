"""The posterior of linear functions of the weights: coefficients, contrasts and predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import log_ndtr, ndtr

from linbayes.analytic import mixture
from linbayes.analytic.moments import Moments
from linbayes.analytic.projection import Loadings, project
from linbayes.analytic.rule import Rule, doubt
from linbayes.analytic.scale_posterior import ScalePosterior
from linbayes.models.batch import Array, Indices
from linbayes.models.columns import Mask

#: A block of (node, function) pairs that stays in the processor's cache.
BLOCK_ENTRIES = 2**16

#: An integral in more doubt than this gets a rule of its own. The doubt is the coarse rule's
#: error; the fine rule's is about its square.
MAX_DOUBT = 1e-6

#: Quantiles farther out than this are beyond the rule's reach.
MIN_TAIL = 1e-10

Rows = slice | Indices


class Distributions(Protocol):
    """A distribution for each of some rows. Every way to predict gives one."""

    @property
    def mean(self) -> Array: ...

    @property
    def sd(self) -> Array: ...

    def quantile(self, q: Array) -> Array:
        """Shaped (probability, row)."""

    def cdf(self, values: Array, upper: bool = False) -> Array:
        """At `values` whose last axis runs over the rows; with `upper`, one minus that."""

    def logpdf(self, values: Array) -> Array:
        """At `values` whose last axis runs over the rows."""


@dataclass(frozen=True, eq=False)
class Linear:
    """Each function is a mixture of Gaussians over the nodes of the scales."""

    scales: ScalePosterior
    moments: Moments
    size: int
    load: Callable[[Rows], Loadings]
    known_moments: tuple[Array, Array] | None = None
    """Means and variances, if a faster way than the loadings gave them."""

    @property
    def mean(self) -> Array:
        return self._summary[0]

    @property
    def sd(self) -> Array:
        return self._summary[1]

    @cached_property
    def _summary(self) -> tuple[Array, Array]:
        mean, variance = self.known_moments or (np.empty(self.size), np.empty(self.size))
        rays = self.scales.density.slow_rays
        if self.known_moments is None or rays:
            for rows in self._blocks(self.moments.root.shape[0] + self._width // 8):
                loadings = self.load(rows)
                mean[rows] = self.moments.mean_of(loadings)
                variance[rows] = self.moments.variance_of(loadings)
                for ray in rays:
                    near, far = self.at(self.scales.density.along(ray.direction, 14.0), loadings)[1]
                    grows = far > 1.001 * near
                    variance[rows][grows] = np.inf
                    mean[rows][grows & (ray.rate <= 1)] = np.inf
        return mean, np.sqrt(variance)

    def at(self, x: Array, loadings: Loadings) -> tuple[Array, Array]:
        """Means and variances given the scales, shaped (node, function)."""
        conditional = self.scales.conditional
        parts = [project(conditional, given, loadings) for _, given in conditional.chunks(x)]
        return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])

    def components(self, rule: Rule) -> Iterator[tuple[slice, Array, Array]]:
        """Blocks of functions, with their means and variances at the rule's nodes."""
        conditional = self.scales.conditional
        givens = self.scales.givens(rule)
        keys = sum(len(given.steps[0].parent) for given in givens)
        per_row = max(len(rule.x), keys * conditional.first.C.shape[2], self._width // 8)
        for rows in self._blocks(per_row):
            loadings = self.load(rows)
            parts = [project(conditional, given, loadings) for given in givens]
            if len(parts) > 1:
                parts = [(np.vstack([p[0] for p in parts]), np.vstack([p[1] for p in parts]))]
            yield rows, *parts[0]

    def quantile(self, q: Array) -> Array:
        tails = check_probabilities(q)
        rule, result = self.scales.rule, np.empty((len(q), self.size))
        central = tails.min(initial=0.5, where=tails > 0) >= 1e-3
        used = rule.thinned if central else rule
        result[tails == 0] = np.where(q[tails == 0] > 0, np.inf, -np.inf)[:, None]
        for rows, means, variances in self.components(used):
            sds = mixture.standard_deviations(variances)
            for i in tails.nonzero()[0]:
                result[i, rows] = x = mixture.quantile(used.weights, means, sds, q[i])
                if not central:
                    sign = 1 if q[i] < 0.5 else -1
                    unsure = doubt(rule.probes @ ndtr(sign * (x - means) / sds)) > MAX_DOUBT
                    for row in rows.start + unsure.nonzero()[0]:
                        result[i, row] = self._far_quantile(row, q[i], result[i, row])
        return result

    def cdf(self, values: Array, upper: bool = False) -> Array:
        rule, result = self.scales.rule, np.empty(values.shape)
        for rows, means, variances in self.components(rule):
            sds = mixture.standard_deviations(variances) * (-1 if upper else 1)
            for at in np.ndindex(values.shape[:-1]):
                result[*at, rows] = rule.weights @ ndtr((values[*at, rows] - means) / sds)
        return result.clip(0, 1)

    def logpdf(self, values: Array) -> Array:
        rule, result = self.scales.rule, np.empty(values.shape)
        for rows, means, variances in self.components(rule):
            variances = np.maximum(variances, 1e-300)
            for at in np.ndindex(values.shape[:-1]):
                own = values[*at, rows]
                with np.errstate(all="ignore"):
                    logs, unsure = log_expectation(rule, mixture.log_normal(own, means, variances))
                result[*at, rows] = np.where(np.isinf(own), -np.inf, logs)
                for i in (unsure & np.isfinite(own)).nonzero()[0]:
                    result[*at, rows.start + i] = self._far_logpdf(rows.start + i, own[i])
        return result

    def _far_logpdf(self, row: int, value: float) -> float:
        """An outlier is likeliest under scales that the posterior's own rule does not reach."""
        loadings = self.load(slice(row, row + 1))

        def term(x: Array) -> Array:
            means, variances = self.at(x, loadings)
            return mixture.log_normal(np.array(value), means, np.maximum(variances, 1e-300))[:, 0]

        return self.scales.log_expectation(term)

    def _far_quantile(self, row: int, q: float, start: float) -> float:
        loadings, sign, point = self.load(slice(row, row + 1)), 1 if q < 0.5 else -1, start

        def tilt(x: Array) -> Array:
            """Half of the tilted mass lies where the tail comes from."""
            means, variances = self.at(x, loadings)
            z = sign * (point - means[:, 0]) / mixture.standard_deviations(variances[:, 0])
            return np.asarray(np.logaddexp(0, log_ndtr(z) - np.log(min(q, 1 - q))))

        rule = self.scales.tilted(tilt)
        means, variances = self.at(rule.x, loadings)
        sds = mixture.standard_deviations(variances)
        return float(mixture.quantile(rule.weights, means, sds, q)[0])

    @property
    def _width(self) -> int:
        return len(self.scales.conditional.factor.shift)

    def _blocks(self, per_row: int) -> Iterator[slice]:
        step = max(BLOCK_ENTRIES // max(per_row, 1), 16)
        return (slice(start, min(start + step, self.size)) for start in range(0, self.size, step))


def log_expectation(rule: Rule, logs: Array) -> tuple[Array, Mask]:
    """log E exp(logs) for each column, and which of them the rule cannot vouch for."""
    top = logs.max(axis=0)
    sums = rule.probes @ np.exp(logs - top)
    return top + np.log(sums[0]), (doubt(sums) > MAX_DOUBT) & (len(rule.x) > 1)


def check_probabilities(q: Array) -> Array:
    """Each probability's distance from the nearer end."""
    tails = np.minimum(q, 1 - q)
    if not np.all((tails == 0) | (tails >= 0.99 * MIN_TAIL)):
        raise ValueError(
            f"A quantile's probability must be 0, 1, or between {MIN_TAIL:g} and 1 − {MIN_TAIL:g}, "
            f"not {q[~((tails == 0) | (tails >= 0.99 * MIN_TAIL))][0]:g}."
        )
    return tails
