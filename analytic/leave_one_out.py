"""Exact leave-one-out predictive densities, with the scales integrated anew for each row.

Given the scales, a row's density under the other rows follows from its residual e and leverage h
in the full fit: it is N(e/(1 − h); 0, σ²/(1 − h)). The posterior of the scales without the row is
the full one divided by that density, so p(yᵢ | y₋ᵢ) is its harmonic mean over the full posterior.

Under correlated noise the same holds of the row given its neighbours, since that is the only factor
of the likelihood that leaving it out removes (Bürkner, Gabry and Vehtari, "Efficient leave-one-out
cross-validation for Bayesian non-factorized normal and Student-t models", 2021).
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian.functions import of_rows
from linbayes.analytic.mixture.gaussians import Mixture
from linbayes.analytic.mixture.linear import Linear, log_expectation
from linbayes.analytic.refits import log_evidence_of, refitted, without_each
from linbayes.analytic.rules.rule import Nodes
from linbayes.models.data.batch import Batch
from linbayes.models.data.progress import working
from linbayes.models.scatter import Scatter
from linbayes.models.types import EPS, LOG_2PI, Array, Indices, Mask

#: A row whose rank-one formula may be off by more than this is left out of the factor instead.
MAX_ROUNDING = 1e-8

#: As σ vanishes so does 1 − h. Here its rounding and the distance from its limit are both 1e-8.
PLATEAU_DEPTH = 8.0

#: A row whose leverage is this near to 1 has a σ under a hundredth of its effects' spread.
FITTED = 1e-4

#: So much of a row's density may come from there, beyond twice its share of the mass.
MAX_UNSETTLED = 0.01


class LeaveOneOut(NamedTuple):
    """For each row; with counts, for one copy of it."""

    left_out: Array
    """log p(yᵢ | y₋ᵢ)."""
    included: Array
    """log p(yᵢ | y); NaN where that is infinite."""
    counts: Array
    errors: Array | None = None
    """Of `left_out`, if they are not simply the posterior's."""


def leave_one_out(exact: Exact, batches: Callable[[], Iterable[Batch]]) -> LeaveOneOut:
    """`batches` is `Model.together`, and is called a second time if some row needs more care."""
    nodes = _held_nodes(exact)
    with working("Leaving out"):
        parts = [_by_rank_one(exact, nodes, batch) for batch in batches()]
    left_out, included, counts, unsure = (np.concatenate(a) for a in zip(*parts, strict=True))
    if unsure.any():
        with working("Refitting"):
            rest = [
                log_evidence_of(exact, *each) for each in without_each(exact, batches(), unsure)
            ]
            left_out[unsure] = exact.log_evidence - np.array(rest)
    return LeaveOneOut(left_out, included, counts)


def left_out_probabilities(exact: Exact, batch: Batch) -> Array:
    """The fitted rows' PIT, P(Yᵢ ≤ yᵢ | y₋ᵢ): Φ(e / (σ·√(1 − h))), averaged over θ | y₋ᵢ."""
    assert batch.y is not None
    y, result, unsure = batch.y, np.empty(len(batch)), np.zeros(len(batch), dtype=bool)
    means, noise = _given_others(exact, batch)

    def integrand(nodes: Nodes, rows: Indices, mixture: Mixture) -> Array:
        own = noise.take(rows).at(nodes.theta)
        scores, logs, log_mean, errors = _left_out_at(nodes, y[rows], mixture, own)
        result[rows] = nodes.weights @ (np.exp(logs - log_mean) * ndtr(scores))
        return errors

    unsure[means.integrate(integrand, _held_nodes(exact))] = True
    if unsure.any():
        for row, each in zip(
            unsure.nonzero()[0], without_each(exact, [batch], unsure), strict=True
        ):
            own = slice(row, row + 1)
            rest = Linear(refitted(exact, *each).rule, means.functions, (noise,))
            result[own] = rest.take(own).cdf(y[own])
    return result


def _given_others(exact: Exact, batch: Batch) -> tuple[Linear, Scatter]:
    """Each row's mean and noise, given the weights and the other rows."""
    scatter, conditional_mean = exact.problem.noise.errors_given_others(batch)
    return Linear(exact.rule, of_rows(batch, conditional_mean)), scatter


def _held_nodes(exact: Exact) -> Nodes:
    nodes = exact.rule.nodes()
    held = exact.solver.held_on_plateau(nodes.theta, PLATEAU_DEPTH)
    return nodes if held is nodes.theta else replace(nodes, theta=held)


def rank_one(residuals: Array, explained: Array, noise: Array) -> tuple[Array, Array, Array]:
    """A row's score and −log(√2π · density) under the other rows, and 1/(1 − h).

    `explained` is the variance of its mean in the full fit, which is h times that of its `noise`.
    """
    rest = np.maximum(noise - explained, 1e-13 * noise)  # σ²·(1 − h)
    scores = residuals / np.sqrt(rest)
    return scores, (scores**2 - np.log(rest)) / 2 + np.log(noise), noise / rest


def _left_out_at(
    nodes: Nodes, y: Array, mixture: Mixture, own: Array
) -> tuple[Array, Array, Array, Array]:
    """Each row's score and −log(√2π · density) at each node; the log mean of the exp; its error."""
    scores, logs, inflation = rank_one(y - mixture.means, mixture.variances, own)
    log_mean, errors = log_expectation(nodes, logs)
    # Where h is nearly 1, or the row dwarfs the others, the formula has cancelled.
    errors[~(_rounding(nodes, logs, log_mean, inflation) < MAX_ROUNDING)] = np.inf
    return scores, logs, log_mean, errors


def _by_rank_one(exact: Exact, longest: Nodes, batch: Batch) -> tuple[Array, Array, Array, Mask]:
    assert batch.y is not None
    y, (left_out, included) = batch.y, np.empty((2, len(batch)))

    means, noise = _given_others(exact, batch)

    def integrand(nodes: Nodes, rows: Indices, mixture: Mixture) -> Array:
        own = noise.take(rows).at(nodes.theta)
        log_inverse, errors = _left_out_at(nodes, y[rows], mixture, own)[2:]
        left_out[rows] = -log_inverse - LOG_2PI / 2
        squares, total = np.square(y[rows] - mixture.means), own + mixture.variances
        included[rows] = _log_included(nodes, -(squares / total + np.log(total)) / 2, own, total)
        return errors

    unsure = np.zeros(len(batch), dtype=bool)
    unsure[means.integrate(integrand, longest)] = True
    return left_out, included - LOG_2PI / 2, batch.repeats, unsure


def _log_included(nodes: Nodes, logs: Array, noise: Array, total: Array) -> Array:
    """log E exp(logs), or NaN if it does not settle as σ vanishes.

    Where the effects then fit a row exactly, its own density grows as 1/σ, and has no mean.
    """
    log_mean = log_expectation(nodes, logs)[0]
    fitted = total > (2 - FITTED) * noise
    share, mass = nodes.weights @ (fitted * np.exp(logs - log_mean)), nodes.weights @ fitted
    return np.where(share > 2 * mass + MAX_UNSETTLED, np.nan, log_mean)


def _rounding(nodes: Nodes, logs: Array, log_mean: Array, inflation: Array) -> Array:
    bound = 16 * EPS * inflation.max(axis=0) * (1 + np.abs(log_mean))
    if bound.max() < MAX_ROUNDING:
        return np.asarray(bound)
    errors = np.where(inflation > 1e12, 1.0, 16 * EPS * inflation * (1 + np.abs(log_mean)))
    return np.asarray(nodes.weights @ (np.maximum(np.exp(logs - log_mean), 1.0) * errors))
