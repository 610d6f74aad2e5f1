"""Leave-one-out for a user's model. As for a regression, with ratioᵢ(θ) = 1 / p(yᵢ | y₋ᵢ, θ),

    p(yᵢ | y₋ᵢ) = 1 / E[ratioᵢ(θ) | y].

A Gaussian row's ratio follows from its residual and its leverage. Any other row's likelihood
depends on θ alone, and its ratio is one over that. Times the ratio, the nodes stand for the
posterior without the row. Where they stand for it badly, the model is fitted again without it.
"""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linbayes.analytic import choice
from linbayes.analytic.gaussian.functions import Coefficients
from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.analytic.leave_one_out import LeaveOneOut, rank_one
from linbayes.analytic.mixture.gaussians import log_normal
from linbayes.analytic.rules.rule import Nodes, relative_error
from linbayes.analytic.user_model.exact import ModelExact
from linbayes.models.data.progress import working
from linbayes.models.types import EPS, LOG_2PI, Array, Indices

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.rows.observations import Observations

#: Each costs as much as `lb.exact` did.
MAX_REFITS = 100

#: A product rule's row is fitted again past this gap to the lesser rule, whose square is about the
#: true error. It also leaves room for the mass of a noise so small that 1 − h is lost to rounding.
MAX_ERROR = 1e-4

#: An estimate of a larger error than this is no bound: the nodes miss where the posterior has gone.
MAX_KNOWN_ERROR = 0.05

#: A variance from the block's factor is off by about this share, where its pivots are not small.
ROUNDING = 1000 * EPS

#: Sobol points are counted as independent ones, which overstates their error, and so two standard
#: errors are enough.
STANDARD_ERRORS = 2


class AtNodes(NamedTuple):
    """Each is shaped (node, row)."""

    nodes: slice
    log_ratios: Array
    rounding: Array
    """The ratios' relative error. From 1 up, they have no digits."""
    log_densities: Array
    """Given all the rows."""


def leave_one_out(exact: ModelExact, observations: "Observations") -> LeaveOneOut:
    observations.require_separable()
    size, variable = len(observations.values), observations.variable
    found, pending = np.full((3, size), np.nan), np.arange(size)
    left_out, included, errors = found
    if shown := observations.gaussian or observations.of_theta:
        reading, log_jacobians = shown
        with working("Leaving out"):
            pending = _reweight(exact, exact.solver_of(reading), found)
        found[:2] += log_jacobians
    if len(pending) > MAX_REFITS:  # then a larger error will do, where it is known
        pending = pending[~(errors[pending] < MAX_KNOWN_ERROR)]
    if len(pending) > MAX_REFITS:
        raise ValueError(
            f"loo() would have to fit the model again for {len(pending):,} rows of "
            f"{variable.name}, and does so for at most {MAX_REFITS}. Compare models by their "
            "evidence, or score rows that were held back by predict().logpdf()."
        )
    with working("Refitting"):
        for row, label in zip(pending.tolist(), variable.labels_at(pending), strict=True):
            try:
                rest = ModelExact(observations.without(row), exact.tolerance)
            except ValueError as error:
                raise ValueError(f"{label} cannot be left out. {error}") from error
            left_out[row] = exact.log_evidence - rest.log_evidence
            errors[row] = exact.error + rest.error
    return LeaveOneOut(left_out, included, np.ones(size), errors)


def _reweight(exact: ModelExact, solver: QuadraticSolver, found: Array) -> Indices:
    """Fill in `found` on ever longer nodes, and return the rows that none served."""
    rule, pending = exact.rule, np.arange(found.shape[1])
    scattered, longest = bool(exact.reading.n_others) and not choice.is_product(rule), rule.nodes()
    for nodes in chain(() if scattered else rule.shorter(longest, len(pending)), [longest]):
        parts = _at_nodes(solver, nodes.theta, pending)
        with np.errstate(all="ignore"):
            found[:, pending] = _averages(nodes, parts, len(pending), exact.error, scattered)
        allowed = nodes.tolerance if scattered or nodes is not longest else MAX_ERROR
        sure = found[2, pending] <= min(allowed, MAX_KNOWN_ERROR, 2 * exact.tolerance)
        # Where most disagree with the lesser rule, the few that agree do so by chance.
        if nodes is longest or sure.mean() >= 0.5:
            pending = pending[~sure]
        if not len(pending):
            break
    return pending


def _at_nodes(solver: QuadraticSolver, theta: Array, rows: Indices) -> Iterator[AtNodes]:
    """The solver's weights are the rows' log densities, or their residuals and then variances."""
    variables, size = solver.reading.variables, solver.entries.size
    index = np.concatenate([k * each.size + rows for k, each in enumerate(variables)])
    for nodes, means, variances in solver.at(theta).sweep(Coefficients(index, 0, size)):
        if len(variables) == 1:
            yield AtNodes(nodes, -means, np.zeros(means.shape), means)
            continue
        (residuals, noise), explained = np.hsplit(means, 2), variances[:, : len(rows)]
        scores, logs, inflation = rank_one(residuals, explained, noise)
        rounding = ROUNDING * inflation * (1 + scores**2)
        included = log_normal(0.0, residuals, noise + explained)
        yield AtNodes(nodes, logs + LOG_2PI / 2, rounding, included)


def _averages(
    nodes: Nodes, parts: Iterator[AtNodes], count: int, error: float, scattered: bool
) -> Array:
    """log p(yᵢ | y₋ᵢ), log p(yᵢ | y), and the first one's error.

    The posterior's `error` is in sds, here the ratio's. The sums run as the nodes go by, in units
    of the largest ratio so far.
    """
    top, included = np.full((2, count), -1e300)
    sums, squares, rounded = np.zeros((5, count)), np.zeros((2, count)), np.zeros(count)
    for own, logs, rounding, log_densities in parts:
        weights, usable = nodes.weights[own], rounding < 1
        logs = np.where(usable, logs, -np.inf)
        new = np.maximum(top, logs.max(axis=0))
        shrink, ratios, top = np.exp(top - new), np.exp(logs - new), new
        rounding = np.where(usable, rounding, 1.0)
        sums *= shrink
        squares = squares * shrink**2 + [weights, weights**2] @ ratios**2
        sums[:3] += nodes.estimators[:, own] @ ratios
        sums[3:] += weights @ (ratios * rounding), weights**2 @ ratios
        rounded += weights @ rounding
        highest = np.fmax.reduce(log_densities, initial=-1e300)
        densities = np.nan_to_num(np.exp(log_densities - highest))
        included = np.logaddexp(included, highest + np.log(weights @ densities))
    mean, (tilted_rounding, cross) = sums[0], sums[3:]
    errors = relative_error(sums) + rounded + tilted_rounding / mean
    errors += error * np.sqrt((squares[0] / mean**2 - 1).clip(0, 1))
    if scattered:
        variance = squares[1] / mean**2 - 2 * cross / mean + nodes.weights @ nodes.weights
        errors += STANDARD_ERRORS * np.sqrt(variance.clip(0))
    return np.array([-top - np.log(mean), included, errors])
