"""Exact leave-one-out predictive densities, with the scales integrated anew for each row.

Given the scales, a row's density under the other rows follows from its residual e and leverage h
in the full fit: it is N(e/(1 − h); 0, σ²/(1 − h)). The posterior of the scales without the row is
the full one divided by that density, so p(yᵢ | y₋ᵢ) is its harmonic mean over the full posterior.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linbayes.analytic.exact import Exact
from linbayes.analytic.mixture.gaussians import Mixture
from linbayes.analytic.mixture.linear import log_expectation
from linbayes.analytic.rules.rule import Nodes
from linbayes.models.data.batch import Batch
from linbayes.models.data.progress import working
from linbayes.models.problem import AddedVariance
from linbayes.models.statistics.factor import Statistics
from linbayes.models.statistics.rank import dependent_columns
from linbayes.models.statistics.reduce import merged, reduce_batch
from linbayes.models.types import EPS, LOG_2PI, Array, Indices, Mask

#: A row whose rank-one formula may be off by more than this is left out of the factor instead.
MAX_ROUNDING = 1e-8

#: As σ vanishes so does 1 − h. Here its rounding and the distance from its limit are both 1e-8.
PLATEAU_DEPTH = 8.0


class LeaveOneOut(NamedTuple):
    """For each row; with counts, for one copy of it."""

    left_out: Array
    """log p(yᵢ | y₋ᵢ)."""
    included: Array
    """log p(yᵢ | y)."""
    counts: Array


def leave_one_out(exact: Exact, batches: Callable[[], Iterable[Batch]]) -> LeaveOneOut:
    """`batches` gives the fitted rows, and is called a second time if some row needs more care."""
    nodes = exact.rule.nodes
    held = exact.solver.held_on_plateau(nodes.theta, PLATEAU_DEPTH)
    nodes = nodes if held is nodes.theta else replace(nodes, theta=held)
    with working("Leaving out"):
        parts = [_by_rank_one(exact, nodes, batch) for batch in batches()]
    left_out, included, counts, unsure = (np.concatenate(a) for a in zip(*parts, strict=True))
    if unsure.any():
        with working("Refitting"):
            left_out[unsure] = list(_by_removal(exact, batches(), unsure))
    return LeaveOneOut(left_out, included, counts)


def _by_rank_one(exact: Exact, longest: Nodes, batch: Batch) -> tuple[Array, Array, Array, Mask]:
    assert batch.y is not None
    y, (left_out, included) = batch.y, np.empty((2, len(batch)))

    noise = AddedVariance.of(exact.problem, batch, noise=True)

    def integrand(nodes: Nodes, rows: Indices, mixture: Mixture) -> Array:
        own, variances = noise.variances(nodes.theta) @ noise.loadings[rows].T, mixture.variances
        squares = np.square(y[rows] - mixture.means, out=mixture.means)
        rest = np.maximum(own - variances, 1e-13 * own)  # σ²·(1 − h)
        logs = (squares / rest - np.log(rest)) / 2 + np.log(own)
        log_inverse, doubts = log_expectation(nodes, logs)
        left_out[rows] = -log_inverse - LOG_2PI / 2
        # Where h is nearly 1, or the row dwarfs the others, the formula has cancelled.
        doubts[~(_rounding(nodes, logs, log_inverse, own / rest) < MAX_ROUNDING)] = np.inf
        total = own + variances
        included[rows] = log_expectation(nodes, -(squares / total + np.log(total)) / 2)[0]
        return doubts

    unsure = np.zeros(len(batch), dtype=bool)
    unsure[exact.predict(batch, noise=False).integrate(integrand, longest)] = True
    counts = np.ones(len(batch)) if batch.counts is None else batch.counts
    return left_out, included - LOG_2PI / 2, counts, unsure


def _rounding(nodes: Nodes, logs: Array, log_mean: Array, inflation: Array) -> Array:
    bound = 16 * EPS * inflation.max(axis=0) * (1 + np.abs(log_mean))
    if bound.max() < MAX_ROUNDING:
        return np.asarray(bound)
    errors = np.where(inflation > 1e12, 1.0, 16 * EPS * inflation * (1 + np.abs(log_mean)))
    return np.asarray(nodes.weights @ (np.maximum(np.exp(logs - log_mean), 1.0) * errors))


def _by_removal(exact: Exact, batches: Iterable[Batch], chosen: Mask) -> Iterator[float]:
    """The evidence with each chosen row over that without it, from merged factors."""
    lead = exact.problem.statistics.lead
    common: Statistics | None = None
    singles: list[tuple[str, Statistics]] = []
    start = 0
    for batch in batches:
        own, start = chosen[start : start + len(batch)], start + len(batch)
        counts = np.ones(len(batch)) if batch.counts is None else batch.counts
        others = replace(batch, counts=counts - own).take((counts > own).nonzero()[0])
        if len(others):
            common = merged(common, reduce_batch(others, lead))
        for row in own.nonzero()[0]:
            label = start - len(batch) + row if batch.labels is None else batch.labels[row]
            single = replace(batch.take(slice(row, row + 1)), counts=None)
            singles.append((str(label), reduce_batch(single, lead)))
    for label, factor in _all_but_one(common, singles):
        yield exact.log_evidence - _log_evidence(exact, factor, label)


def _all_but_one(
    common: Statistics | None, singles: list[tuple[str, Statistics]]
) -> Iterator[tuple[str, Statistics | None]]:
    """By halving, so that n rows take n·log n merges and not n²."""
    if len(singles) == 1:
        yield singles[0][0], common
        return
    halves = singles[: len(singles) // 2], singles[len(singles) // 2 :]
    for half, other in (halves, halves[::-1]):
        yield from _all_but_one(merged(common, _total([f for _, f in other])), half)


def _total(factors: list[Statistics]) -> Statistics:
    if len(factors) == 1:
        return factors[0]
    return _total(factors[: len(factors) // 2]).merge(_total(factors[len(factors) // 2 :]))


def _log_evidence(exact: Exact, statistics: Statistics | None, label: str) -> float:
    problem = exact.problem
    try:
        if statistics is None:
            if problem.proper:
                return 0.0
            raise ValueError("With no rows the posterior is the improper prior.")
        flat, origin = problem.flat_index, problem.origin(statistics.n_fixed + 1)
        rows = statistics.fixed.rows_about(origin)[:, flat]
        if len(flat) and len(dependent_columns(rows, problem.statistics.fixed.rounding[flat])):
            raise ValueError("It alone determines a weight that has a flat prior.")
        return Exact(
            replace(problem, statistics=statistics), tolerance=exact.tolerance
        ).log_evidence
    except ValueError as error:
        raise ValueError(f"Row {label} cannot be left out. {error}") from error
