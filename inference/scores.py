"""Draws as scores that are standard normal if the sampler is right."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtr, ndtr, ndtri

from linbayes.analytic import mixture
from linbayes.analytic.conditional import Conditional
from linbayes.analytic.exact import Exact
from linbayes.analytic.linear import Linear
from linbayes.analytic.marginal import MAX_SCORE
from linbayes.analytic.whitening import whiten
from linbayes.inference.draws import Draws
from linbayes.models.batch import Array, Indices

#: Draws that cannot be whitened are tested along at most this many pairs, and as many axes.
MAX_CONTRASTS = 64

#: Correlations are tested within runs of this many weights, which bounds the cost.
MAX_JOINT = 512

View = Literal["marginal", "given", "distance", "pair", "axis"]


class Subject(NamedTuple):
    """What a score measures.

    A parameter's own distribution ("marginal"); a weight given the scales ("given"); how far one
    weight or all are from their mean given the scales ("distance"); the narrow direction of two
    weights ("pair"); or a principal axis, named by the weights that load most on it ("axis").
    """

    view: View
    parameters: tuple[int, ...]
    """Positions in `Draws.series`."""


@dataclass(frozen=True)
class Scores:
    subjects: list[Subject]
    values: Array
    """Shaped (subject, chain, draw)."""

    @classmethod
    def of_each(cls, view: View, values: Array, start: int = 0) -> "Scores":
        subjects = [Subject(view, (start + j,)) for j in range(len(values))]
        return cls(subjects, np.ascontiguousarray(values.clip(-MAX_SCORE, MAX_SCORE)))

    def __len__(self) -> int:
        return len(self.subjects)

    def __getitem__(self, rows: slice) -> "Scores":
        return Scores(self.subjects[rows], self.values[rows])

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.subjects + other.subjects, np.concatenate([self.values, other.values]))


def of_weights(exact: Exact, draws: Draws) -> Scores:
    """Each weight by its marginal CDF."""
    values = draws.series[: len(draws.weight_index)]
    return Scores.of_each("marginal", _by_cdf(weights_at(exact, draws.weight_index), values))


def of_scales(exact: Exact, draws: Draws) -> Scores:
    """Each scale by its marginal CDF."""
    start = len(draws.weight_index)
    values = np.log(draws.series[start:])
    for row, k in zip(values, draws.scale_index.tolist(), strict=True):
        row[:] = exact.scales.marginal(k).score(row.ravel()).reshape(row.shape)
    return Scores.of_each("marginal", values, start)


def of_scale_ranks(draws: Draws) -> Scores:
    """Each scale by its rank among the draws: no test of it, but something to test others by."""
    start = len(draws.weight_index)
    values = draws.series[start:]
    ranks = values.reshape(len(values), -1).argsort(axis=1).argsort(axis=1)
    scores = ndtri((ranks + 0.5) / ranks.shape[1])
    return Scores.of_each("marginal", scores.reshape(values.shape), start)


def scale_products(exact: Exact, index: Indices) -> Array:
    """The expected products of the scales' scores."""
    rule, density = exact.scales.rule.thinned, exact.scales.density
    scores = np.empty((len(index), len(rule.x)))
    for row, k in zip(scores, index.tolist(), strict=True):
        row[:] = exact.scales.marginal(k).score(density.log_scale(rule.x, k))
    return np.asarray((scores * rule.weights) @ scores.T)


def whitened(conditional: Conditional, draws: Draws) -> Scores:
    """All the weights given all the scales: independent of each other, and of the scales."""
    weights = draws.weights.reshape(-1, draws.weights.shape[2])
    with np.errstate(all="ignore"):
        scores = whiten(conditional, _nodes(conditional, draws), weights)
    return Scores.of_each("given", _as_series(np.nan_to_num(scores, nan=np.inf), draws))


def distance(independent: Scores) -> Scores:
    """The sum of squares by its χ² CDF, which gathers an error that is spread over all weights."""
    squares = np.einsum("scd,scd->cd", independent.values, independent.values)
    scores = ndtri(chdtr(len(independent), squares)).clip(-MAX_SCORE, MAX_SCORE)
    return Scores([Subject("distance", ())], scores[None])


def distance_of_each(scores: Scores) -> Scores:
    """Each score's square by its χ² CDF, for scores that depend on each other."""
    return Scores.of_each("distance", ndtri(2 * ndtr(np.abs(scores.values)) - 1))


def given_scales(exact: Exact, draws: Draws) -> Scores:
    """Some of the weights, each given all the scales: independent of the scales only."""
    weights = exact.weights
    means, variances = weights.at(
        _nodes(exact.conditional, draws), weights.load(draws.weight_index)
    )
    scores = (draws.weights.reshape(means.shape) - means) / mixture.standard_deviations(variances)
    return Scores.of_each("given", _as_series(scores, draws))


def of_contrasts(exact: Exact, draws: Draws) -> Scores:
    """The directions in which wrong correlations show most, each by its marginal CDF."""
    index = draws.weight_index[:MAX_JOINT]
    sds, correlation = typical_correlation(exact, index)
    first, second = np.triu_indices(len(index), 1)
    strongest = np.argsort(-np.abs(correlation[first, second]), kind="stable")[:MAX_CONTRASTS]
    first, second, units = first[strongest], second[strongest], np.eye(len(index))
    pairs = units[first] - np.copysign(1, correlation[first, second])[:, None] * units[second]
    axes = np.linalg.eigh(correlation)[1].T
    axes = np.delete(axes, np.s_[MAX_CONTRASTS // 2 : -MAX_CONTRASTS // 2], axis=0)
    subjects = [Subject("pair", pair) for pair in zip(first.tolist(), second.tolist(), strict=True)]
    subjects += [Subject("axis", tuple(np.argsort(-np.abs(a))[:2].tolist())) for a in axes]

    matrix = np.zeros((len(subjects), exact.weights.size))
    matrix[:, index] = np.vstack([pairs, axes]) / sds
    values = np.tensordot(matrix[:, index], draws.series[: len(index)], 1)
    return Scores(subjects, _by_cdf(exact.contrasts(matrix), values))


def typical_correlation(exact: Exact, index: Indices) -> tuple[Array, Array]:
    """Some weights' sds and correlations; at the likeliest scales if their own do not exist."""
    conditional, rule = exact.conditional, exact.scales.rule
    if np.isinf(exact.weights.sd[index]).any():
        likeliest = conditional.unshear(rule.x[rule.weights.argmax()])
        exact = Exact(conditional.factor, conditional.prior, at=likeliest)
    loadings = exact.weights.load(index)
    if loadings.outside.any():  # what the data leaves untouched is known only for all at once
        cov = exact.covariance[np.ix_(index, index)]
    else:
        cov = exact.moments.covariance(exact.conditional, loadings)
    sds = np.sqrt(cov.diagonal())
    return sds, cov / np.outer(sds, sds)


def weights_at(exact: Exact, index: Indices) -> Linear:
    """The marginals of some of the weights."""
    return Linear(exact.scales, exact.moments, len(index), exact.weights.load(index).take)


def _nodes(conditional: Conditional, draws: Draws) -> Array:
    chains, length, count = draws.scales.shape
    return conditional.shear(np.log(draws.scales).reshape(chains * length, count))


def _as_series(rows: Array, draws: Draws) -> Array:
    return rows.T.reshape(-1, *draws.weights.shape[:2])


def _by_cdf(functions: Linear, values: Array) -> Array:
    """Exact at some order statistics, the extremes among them, and linear in between.

    The knots lie evenly in the score, wherever the mass is. With √n of them the interpolation's
    error falls as 1/n, faster than the Monte Carlo error.
    """
    n, rule = values.shape[1] * values.shape[2], functions.scales.rule.thinned
    reach = -ndtri(0.5 / n)
    evenly = ndtr(np.linspace(-reach, reach, 16 + math.isqrt(n) // 2))
    ranks = np.unique((evenly * n).astype(np.intp))
    scores = np.empty(values.shape)
    for rows, means, variances in functions.components(rule):
        sds = mixture.standard_deviations(variances)
        for own, mean, sd, out in zip(values[rows], means.T, sds.T, scores[rows], strict=True):
            if len(rule.x) == 1:
                out[:] = (own - mean) / sd
                continue
            knots = np.sort(own, axis=None)[ranks]
            cdf = ndtr((knots[:, None] - mean) / sd) @ rule.weights
            out[:] = np.interp(own, knots, ndtri(cdf.clip(0, 1)).clip(-MAX_SCORE, MAX_SCORE))
    return scores.clip(-MAX_SCORE, MAX_SCORE)
