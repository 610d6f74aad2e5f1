"""The posterior of linear functions of the weights: coefficients, contrasts and predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from typing import Any, Protocol

import numpy as np
from scipy.special import log_ndtr, ndtr

from linbayes.analytic.gaussian.spectral.moments import Moments
from linbayes.analytic.gaussian.spectral.projection import Loadings, project
from linbayes.analytic.mixture import gaussians as mixture
from linbayes.analytic.rules.choice import ScalePosterior
from linbayes.analytic.rules.rule import Rule, doubt
from linbayes.models.data.batch import Array, Indices

#: A block of (node, function) pairs that stays in the processor's cache.
BLOCK_ENTRIES = 2**16

#: An integral in more doubt than this gets a rule of its own. The doubt is the coarse rule's
#: error; the fine rule's is about its square.
MAX_DOUBT = 1e-6

#: The same for a short rule, whose two orders are closer together.
MAX_SHORT_DOUBT = 1e-8

#: Quantiles farther out than this are beyond the rule's reach.
MIN_TAIL = 1e-10

#: From this many (node, function) pairs, short rules repay their making.
MANY_PAIRS = 100_000

Rows = slice | Indices

#: Takes a rule, some functions, and their means and variances at its nodes. Returns their doubts.
Block = Callable[[Rule, Indices, Array, Array], Array]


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
class Shifted:
    """Some `Distributions`, each moved by a known amount."""

    base: Distributions
    shift: Array

    @property
    def mean(self) -> Array:
        return self.base.mean + self.shift

    @property
    def sd(self) -> Array:
        return self.base.sd

    def quantile(self, q: Array) -> Array:
        return self.base.quantile(q) + self.shift

    def cdf(self, values: Array, upper: bool = False) -> Array:
        return self.base.cdf(values - self.shift, upper)

    def logpdf(self, values: Array) -> Array:
        return self.base.logpdf(values - self.shift)


@dataclass(frozen=True, eq=False)
class Linear:
    """Each function is a mixture of Gaussians over the nodes of the scales."""

    scales: ScalePosterior
    moments: Moments
    size: int
    load: Callable[[Rows], Loadings]
    known_moments: tuple[Array, Array] | None = None
    """Means and variances, if a faster way than the loadings gave them."""

    def __getstate__(self) -> dict[str, Any]:
        """`load` may be a local function, which cannot be pickled; the loadings themselves can."""
        return vars(self) | {"load": self.load(slice(0, self.size)).take}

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

    def integrate(self, block: Block, final: Rule, trusted: bool = False) -> Indices:
        """Call `block` on ever longer rules until it is sure of each function; return the others.

        The `final` rule is the longest, and settles all that are left if it is `trusted`.
        """
        pending, functions = np.arange(self.size), self
        many = self.size * len(final.x) > MANY_PAIRS
        for rule in chain(self.scales.short_rules(final) if many else (), [final]):
            if not len(pending):
                break
            with np.errstate(all="ignore"):
                parts = [
                    block(rule, pending[rows], *at) for rows, *at in functions.components(rule)
                ]
            doubts = np.concatenate(parts)
            sure = doubts <= (MAX_DOUBT if rule is final else MAX_SHORT_DOUBT)
            if rule is not final and sure.mean() < 0.5:
                continue  # where most disagree, the few that agree do so by chance
            pending = pending[~sure]
            functions = self._subset(pending)
        return pending[:0] if trusted else pending

    def _subset(self, chosen: Indices) -> "Linear":
        return Linear(self.scales, self.moments, len(chosen), lambda rows: self.load(chosen[rows]))

    def quantile(self, q: Array) -> Array:
        tails, result = check_probabilities(q), np.empty((len(q), self.size))
        result[tails == 0] = np.where(q[tails == 0] > 0, np.inf, -np.inf)[:, None]
        doubts = np.zeros(result.shape)
        central = bool(tails.min(initial=0.5, where=tails > 0) >= 1e-3)
        final = self.scales.rule.thinned if central else self.scales.rule

        def block(rule: Rule, rows: Indices, means: Array, variances: Array) -> Array:
            sds, used = mixture.standard_deviations(variances), rule.weights > 0
            for i in tails.nonzero()[0]:
                result[i, rows] = x = mixture.quantile(
                    rule.weights[used], means[used], sds[used], q[i]
                )
                if not (central and rule is final):
                    scores = (x - means) / sds
                    doubts[i, rows] = doubt(rule.probes @ ndtr(scores if q[i] < 0.5 else -scores))
            return np.asarray(doubts[:, rows].max(axis=0, initial=0.0))

        for row in self.integrate(block, final, trusted=central):
            for i in (doubts[:, row] > MAX_DOUBT).nonzero()[0]:
                result[i, row] = self._far_quantile(row, q[i], result[i, row])
        return result

    def cdf(self, values: Array, upper: bool = False) -> Array:
        result = np.empty(values.shape)

        def block(rule: Rule, rows: Indices, means: Array, variances: Array) -> Array:
            sds = mixture.standard_deviations(variances) * (-1 if upper else 1)
            worst = np.zeros(len(rows))
            for at in np.ndindex(values.shape[:-1]):
                scores = (values[*at, rows] - means) / sds
                if not variances.all():  # a constant's CDF is a step, 1 at the constant itself
                    scores[(variances == 0) & (scores == 0)] = -np.inf if upper else np.inf
                sums = rule.probes @ ndtr(scores)
                result[*at, rows], worst = sums[0], np.maximum(worst, doubt(sums))
            return worst

        self.integrate(block, self.scales.rule, trusted=True)
        return result.clip(0, 1)

    def logpdf(self, values: Array) -> Array:
        result, doubts = np.empty(values.shape), np.empty(values.shape)
        every = list(np.ndindex(values.shape[:-1]))

        def block(rule: Rule, rows: Indices, means: Array, variances: Array) -> Array:
            variances = np.maximum(variances, 1e-300)
            for at in every:
                logs = mixture.log_normal(values[*at, rows], means, variances)
                result[*at, rows], doubts[*at, rows] = log_expectation(rule, logs)
            return np.asarray(doubts[..., rows].reshape(-1, len(rows)).max(axis=0))

        for row, at in product(self.integrate(block, self.scales.rule), every):
            if doubts[*at, row] > MAX_DOUBT and np.isfinite(values[*at, row]):
                result[*at, row] = self._far_logpdf(row, values[*at, row])
        return np.where(np.isinf(values), -np.inf, result)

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


def log_expectation(rule: Rule, logs: Array) -> tuple[Array, Array]:
    """log E exp(logs) for each column, and the doubt in it."""
    top = logs.max(axis=0)
    sums = rule.probes @ np.exp(logs - top)
    return top + np.log(sums[0]), doubt(sums)


def check_probabilities(q: Array) -> Array:
    """Each probability's distance from the nearer end."""
    tails = np.minimum(q, 1 - q)
    if not np.all((tails == 0) | (tails >= 0.99 * MIN_TAIL)):
        raise ValueError(
            f"A quantile's probability must be 0, 1, or between {MIN_TAIL:g} and 1 − {MIN_TAIL:g}, "
            f"not {q[~((tails == 0) | (tails >= 0.99 * MIN_TAIL))][0]:g}."
        )
    return tails
