"""Predictions as averages over draws. A single draw is the plug-in prediction."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, ndtr

from linbayes.analytic.mixture import gaussians as mixture
from linbayes.analytic.mixture.linear import BLOCK_ENTRIES, check_probabilities
from linbayes.models.data.batch import Array, Batch


def mean_responses(batch: Batch, weights: Array) -> Array:
    """x·w for each row, with the weights along the last axis. An unseen level adds nothing."""
    start = batch.X.shape[1]
    means = weights[..., :start] @ batch.X.T
    for group in batch.groups:
        values, seen = 1.0 if group.values is None else group.values, group.codes >= 0
        means += weights[..., start + group.codes * seen] * (values * seen)
        start += group.size
    return np.asarray(means)


@dataclass(frozen=True, eq=False)
class DrawMixture:
    """For each row, an equal mixture of the Gaussians that the draws give, as `Distributions`."""

    batch: Batch
    weights: Array
    """Shaped (draw, coefficient)."""
    sigma: Array
    """For each draw; 0 for the mean response."""
    group_sd: Mapping[int, Array]
    """τ for each draw, for the groupings in which a row has an unseen level."""

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def sd(self) -> Array:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        mean, variance = np.empty((2, len(self.batch)))
        for rows, means, variances in self.components():
            mean[rows] = means.mean(axis=0)
            variance[rows] = means.var(axis=0) + variances.mean(axis=0)
        return mean, np.sqrt(variance)

    def components(self) -> Iterator[tuple[slice, Array, Array]]:
        """Blocks of rows, with their means and variances shaped (draw, row)."""
        step = max(BLOCK_ENTRIES // len(self.weights), 16)
        for rows in (slice(start, start + step) for start in range(0, len(self.batch), step)):
            part = self.batch.take(rows)
            precisions = np.ones(len(part)) if part.weights is None else part.weights
            variances = np.outer(self.sigma**2, 1 / precisions)
            for grouping, tau in self.group_sd.items():
                group = part.groups[grouping]
                values = 1.0 if group.values is None else group.values
                variances += np.outer(tau, values * (group.codes < 0)) ** 2
            yield rows, mean_responses(part, self.weights), variances

    def quantile(self, q: Array) -> Array:
        inner = check_probabilities(q) > 0
        result = np.empty((len(q), len(self.batch)))
        shares = np.full(len(self.weights), 1 / len(self.weights))
        for rows, means, variances in self.components():
            smooth, block = variances.any(axis=0), result[:, rows]
            block[:, ~smooth] = np.quantile(means[:, ~smooth], q, axis=0)
            if smooth.any():
                sds = mixture.standard_deviations(variances[:, smooth])
                for i, p in enumerate(q):
                    if inner[i]:
                        block[i, smooth] = mixture.quantile(shares, means[:, smooth], sds, p)
                    else:
                        block[i, smooth] = np.inf if p else -np.inf
        return result

    def cdf(self, values: Array, upper: bool = False) -> Array:
        result = np.empty(values.shape)
        for rows, means, variances in self.components():
            sds = mixture.standard_deviations(variances)
            for at in np.ndindex(values.shape[:-1]):
                gaps = values[*at, rows] - means
                scores = np.where((gaps == 0) & (variances == 0), np.inf, gaps / sds)
                result[*at, rows] = ndtr(-scores if upper else scores).mean(axis=0)
        return result

    def logpdf(self, values: Array) -> Array:
        result = np.empty(values.shape)
        for rows, means, variances in self.components():
            if not variances.all():
                raise ValueError(
                    "Without noise, a point estimate or a set of draws has no density. Predict "
                    "with noise=True, or use quantile or cdf."
                )
            for at in np.ndindex(values.shape[:-1]):
                logs = mixture.log_normal(values[*at, rows], means, variances)
                result[*at, rows] = logsumexp(logs, axis=0)
        return np.asarray(result - np.log(len(self.weights)))
