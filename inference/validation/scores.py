"""Draws as scores that are standard normal if the sampler is right."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtr, ndtr, ndtri

from linbayes.analytic.exact import Integrated
from linbayes.analytic.gaussian.solver import AnySolver, Unknowns
from linbayes.analytic.mixture.linear import Linear
from linbayes.analytic.rules.rule import MAX_SCORE, Need
from linbayes.inference.draws import Draws
from linbayes.models.data.progress import tick, working
from linbayes.models.types import Array, Indices

#: Draws that cannot be whitened are tested along at most this many pairs, and as many axes.
MAX_CONTRASTS = 64

#: Correlations are tested within runs of this many weights, which bounds the cost.
MAX_JOINT = 512

#: A marginal CDF is first evaluated at this many draws, evenly spaced in their scores.
FIRST_KNOTS = 17

View = Literal["marginal", "given", "distance", "pair", "axis", "density"]


class Subject(NamedTuple):
    """What a score measures.

    A parameter's own distribution ("marginal"); a weight given the scales ("given"); how far one
    weight or all are from their mean given the scales ("distance"); the narrow direction of two
    weights ("pair"); a principal axis, named by the weights that load most on it ("axis"); or the
    log density ("density").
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
    def of_each(cls, view: View, values: Array) -> "Scores":
        subjects = [Subject(view, (j,)) for j in range(len(values))]
        return cls(subjects, np.ascontiguousarray(values.clip(-MAX_SCORE, MAX_SCORE)))

    def __len__(self) -> int:
        return len(self.subjects)

    def __getitem__(self, rows: slice) -> "Scores":
        return Scores(self.subjects[rows], self.values[rows])

    def take(self, rows: Indices) -> "Scores":
        """A copy, which does not keep the other rows alive."""
        return Scores([self.subjects[row] for row in rows], self.values[rows])

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.subjects + other.subjects, np.concatenate([self.values, other.values]))


def of_parameters(exact: Integrated, draws: Draws) -> Scores:
    """Each weight and each scale by its marginal CDF."""
    count, values = len(draws.weight_index), draws.series.copy()
    if count:
        values[:count] = _by_cdf(exact.weights.take(draws.weight_index), values[:count])
    for row, k in zip(values[count:], draws.scale_index.tolist(), strict=True):
        t = exact.problem.hyperparameters[k].coordinate(row)
        row[:] = exact.rule.marginal(k).score(t.ravel()).reshape(row.shape)
    return Scores.of_each("marginal", values)


def scale_products(exact: Integrated, index: Indices) -> Array:
    """The expected products of the scales' scores."""
    problem, nodes = exact.problem, exact.rule.nodes(Need.THETA)
    if exact.rule.nodes(Need.MOMENTS) is nodes:  # else few nodes keep only polynomials
        nodes = exact.rule.nodes(Need.PROBABILITIES)
    theta, weights = nodes.theta, nodes.weights
    scores, values = np.empty((len(index), len(theta))), problem.report(theta)
    for row, k in zip(scores, index.tolist(), strict=True):
        with np.errstate(divide="ignore"):
            row[:] = exact.rule.marginal(k).score(
                problem.hyperparameters[k].coordinate(values[:, k])
            )
    return np.asarray((scores * weights) @ scores.T)


def whitened(solver: AnySolver[Unknowns], draws: Draws) -> Scores:
    """All the weights given all of θ: independent of each other, and of θ."""
    weights = draws.weights.reshape(-1, draws.weights.shape[2])
    with np.errstate(all="ignore"), working("Whitening"):
        scores = solver.at(draws.theta(solver.problem)).whiten(weights)
    return Scores.of_each("given", _as_series(np.nan_to_num(scores, nan=np.inf), draws))


def distance(independent: Scores) -> Scores:
    """The sum of squares by its χ² CDF, which gathers an error that is spread over all weights."""
    squares = np.einsum("scd,scd->cd", independent.values, independent.values)
    scores = ndtri(chdtr(len(independent), squares)).clip(-MAX_SCORE, MAX_SCORE)
    return Scores([Subject("distance", ())], scores[None])


def distance_of_each(scores: Scores) -> Scores:
    """Each score's square by its χ² CDF, for scores that depend on each other."""
    return Scores.of_each("distance", ndtri(2 * ndtr(np.abs(scores.values)) - 1))


def given_scales(exact: Integrated, draws: Draws) -> Scores:
    """Some of the weights, each given all the scales: independent of the scales only."""
    given = exact.weights.take(draws.weight_index).at(draws.theta(exact.problem))
    scores = given.scores(draws.weights.reshape(given.means.shape))
    return Scores.of_each("given", _as_series(scores, draws))


def of_contrasts(exact: Integrated, draws: Draws, places: Indices) -> Scores:
    """The directions in which wrong correlations show most, each by its marginal CDF.

    They are among the weights at some `places` in the draws.
    """
    index = draws.weight_index[places]
    sds, correlation = typical_correlation(exact, index)
    first, second = np.triu_indices(len(index), 1)
    strongest = np.argsort(-np.abs(correlation[first, second]), kind="stable")[:MAX_CONTRASTS]
    first, second, units = first[strongest], second[strongest], np.eye(len(index))
    pairs = units[first] - np.copysign(1, correlation[first, second])[:, None] * units[second]
    axes = np.linalg.eigh(correlation)[1].T
    axes = np.delete(axes, np.s_[MAX_CONTRASTS // 2 : -MAX_CONTRASTS // 2], axis=0)
    subjects = [Subject("pair", tuple(ends.tolist())) for ends in places[np.c_[first, second]]]
    subjects += [Subject("axis", tuple(places[np.argsort(-np.abs(a))[:2]].tolist())) for a in axes]

    matrix = np.zeros((len(subjects), len(exact.weights)))
    matrix[:, index] = np.vstack([pairs, axes]) / sds
    values = np.tensordot(matrix[:, index], draws.series[places], 1)
    return Scores(subjects, _by_cdf(exact.contrasts(matrix), values))


def typical_correlation(exact: Integrated, index: Indices) -> tuple[Array, Array]:
    """Some weights' sds and correlations; at the likeliest scales if their own do not exist."""
    if np.isinf(exact.weights.take(index).sd).any():
        moments = exact.rule.solver.at(exact.rule.typical[None]).pool(np.ones(1))
    else:
        moments = exact.rule.pooled
    cov = moments.covariance(exact.coefficients.take(index))
    sds = np.sqrt(cov.diagonal())
    return sds, cov / np.outer(sds, sds)


def _as_series(rows: Array, draws: Draws) -> Array:
    return rows.T.reshape(-1, *draws.weights.shape[:2])


@working("Scoring")
def _by_cdf(functions: Linear, values: Array) -> Array:
    scores, nodes = np.empty(values.shape), functions.rule.nodes(Need.PROBABILITIES)
    for rows, mixture in functions.mixtures(nodes):
        for own, mean, sd, out in zip(
            values[rows], mixture.means.T, mixture.sds.T, scores[rows], strict=True
        ):
            out[:] = (
                (own - mean) / sd if len(mean) == 1 else _by_mixture(nodes.weights, mean, sd, own)
            )
            tick(len(mean))
    return scores.clip(-MAX_SCORE, MAX_SCORE)


def _by_mixture(weights: Array, means: Array, sds: Array, values: Array) -> Array:
    """Scores that are exact at some order statistics, the extremes among them, and linear between.

    A gap between knots is halved until its midpoint was already right to well within the Monte
    Carlo error, which finds the spikes and valleys of a mixture.
    """
    ordered, n = np.sort(values, axis=None), values.size
    known = np.full(n, np.nan)

    def evaluate(ranks: Indices) -> None:
        cdf = ndtr((ordered[ranks, None] - means) / sds) @ weights
        known[ranks] = ndtri(cdf.clip(0, 1)).clip(-MAX_SCORE, MAX_SCORE)

    def interpolate(at: Array) -> Array:
        knots = ~np.isnan(known)
        return np.asarray(np.interp(at, ordered[knots], known[knots]))

    evenly = ndtr(np.linspace(1, -1, FIRST_KNOTS) * ndtri(0.5 / n))
    ranks = np.unique((evenly * n).astype(np.intp))
    evaluate(ranks)
    low, high = ranks[:-1], ranks[1:]
    while (open_ := (high - low > 1) & (known[high] > known[low])).any():
        low, high = low[open_], high[open_]
        middle = (low + high) // 2
        guess = interpolate(ordered[middle])
        evaluate(middle)
        off = np.abs(known[middle] - guess) > 0.5 / math.sqrt(n)
        low, high = np.append(low[off], middle[off]), np.append(middle[off], high[off])
    return interpolate(values)
