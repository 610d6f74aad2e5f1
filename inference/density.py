"""The prior's and the likelihood's log densities at given weights and scales, in NumPy."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from linbayes.models.data.batch import Array
from linbayes.models.priors.terms import Block, Blocks
from linbayes.models.statistics.factor import Factor

HALF_LOG_2PI = math.log(2 * math.pi) / 2


class Term(NamedTuple):
    """A log density, and its derivatives by the weights and by the logs of the scales."""

    value: Array
    by_weights: Array
    by_log_scales: Array


def log_sigma(prior: Blocks, t: Array) -> Array:
    """From the logs of the unknown scales, along the last axis."""
    known = isinstance(prior.sigma, float)
    return np.full(t.shape[:-1], math.log(prior.sigma)) if known else t[..., -1]  # type: ignore[arg-type]


class WeightsPrior:
    """log p(w | scales), a flat weight adding nothing, nor a block that it goes `without`."""

    def __init__(self, prior: Blocks, without: Sequence[Block] = ()) -> None:
        self._prior = prior
        self._blocks = [
            each for each in _proper_blocks(prior) if not any(each[0] is b for b in without)
        ]

    def __call__(self, w: Array, t: Array) -> Term:
        prior = self._prior
        u, noise = prior.from_weights(w) - prior.location, log_sigma(prior, t)[..., None]
        value, by_u, by_t = np.zeros(w.shape[:-1]), np.zeros(w.shape), np.zeros(t.shape)
        for block, own, inverse, constant in self._blocks:
            log_sd = noise * block.times_sigma + (
                block.exponent * t[..., own] if block.scales else 0
            )
            shrink, part = np.exp(-log_sd), u[..., block.index]
            scores = (part * inverse if inverse.ndim == 1 else part @ inverse.T) * shrink
            pull, excess = scores * shrink, scores**2 - 1
            value += constant - (log_sd + scores**2 / 2).sum(axis=-1)
            by_u[..., block.index] = -(pull * inverse if inverse.ndim == 1 else pull @ inverse)
            total = excess.sum(axis=-1, keepdims=True)
            by_t[..., own] += block.exponent * (excess if len(block.scales) > 1 else total)
            if block.times_sigma and not isinstance(prior.sigma, float):
                by_t[..., -1:] += total
        return Term(value, _by_weights(prior, by_u), by_t)


class Likelihood:
    """log p(y | w, σ) at one point, from the factor."""

    def __init__(self, factor: Factor, prior: Blocks) -> None:
        self._factor, self._prior = factor, prior
        self._rows = factor.rows_about(prior.origin(factor))
        self._levels = np.setdiff1d(np.arange(factor.n_coef), factor.dense_positions)
        self._offset = np.zeros(factor.n_coef)
        if prior.intercept is not None:  # the origin holds it already
            self._offset[prior.intercept] = prior.location[prior.intercept]

    def __call__(self, w: Array, t: Array) -> Term:
        factor, prior, X = self._factor, self._prior, self._rows[:, :-1]
        u, noise = prior.from_weights(w) - self._offset, log_sigma(prior, t)
        residual = self._rows[:, -1] - X @ u[factor.dense_positions]
        residual[: len(self._levels)] -= factor.level_norms * u[self._levels]
        pull = residual * np.exp(-2 * noise)
        by_u, by_t, squares = np.empty(len(w)), np.zeros(len(t)), pull @ residual
        by_u[factor.dense_positions] = pull @ X
        by_u[self._levels] = pull[: len(self._levels)] * factor.level_norms
        if not isinstance(prior.sigma, float):
            by_t[-1] = squares - factor.n
        value = (factor.log_precision - squares) / 2 - factor.n * (noise + HALF_LOG_2PI)
        return Term(value, _by_weights(prior, by_u), by_t)


def _proper_blocks(prior: Blocks) -> Iterator[tuple[Block, slice, Array, float]]:
    """Each with its scales' place, its root's inverse, and its log density's constant."""
    first = 0
    for block in prior.blocks:
        if (root := block.root) is not None:
            inverse = 1 / root if root.ndim == 1 else np.linalg.inv(root)
            volume = np.log(root).sum() if root.ndim == 1 else np.linalg.slogdet(root)[1]
            own = slice(first, first + len(block.scales))
            yield block, own, inverse, -float(volume) - len(block.index) * HALF_LOG_2PI
        first += len(block.scales)


def _by_weights(prior: Blocks, by_u: Array) -> Array:
    if prior.centre is None:
        return by_u
    return np.asarray(by_u + by_u[..., prior.intercept, None] * prior.centre)
