"""Moments of any entries of a model, and quantiles of those that depend on θ alone."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from linbayes.analytic import choice
from linbayes.analytic.gaussian.quadratic import OutOfNodesError, QuadraticSolver
from linbayes.analytic.gaussian.sweeps import SweptGaussians
from linbayes.analytic.mixture.linear import Linear
from linbayes.analytic.rules.density import Tilt
from linbayes.analytic.rules.rule import DensityRule, Need, Nodes
from linbayes.models.types import Array, Mask

#: A variance is integrated anew if its error may be larger than this, and the rule's own is not.
#: That is ten times what a product rule promises, since the estimate is a cautious one.
MAX_ERROR = 1e-7

#: Integrating anew may take this many times the rule's own nodes, or enough for panels over two
#: hyperparameters. More would be chasing a step, as an indicator's, which draws serve sooner.
NODES_ALLOWED, MIN_NODES_ALLOWED = 4, 500_000

#: Past this, some 200 Sobol points in effect decide an average. Even ones do far better than so
#: many draws, but only until the rarest points take over, as under a heavy tail.
MAX_SCATTER = 0.07

#: Values that differ by no larger a share than this, some 50 roundings, are the same.
ROUNDING = 1e-14

#: Whether a function follows one coordinate is judged on about this many nodes, 30 by 30 of a grid.
JUDGING_NODES = 1000


class Averages(NamedTuple):
    """Each has an entry for each function."""

    mean: Array
    variance: Array
    size: Array
    """The typical distance from the bulk."""
    error: Array
    """The squared gaps of the variance and the mean to the lesser rule's, and the edge's share."""
    scatter: Array
    """Two rows: the relative standard errors of the size and the variance, were the nodes draws."""


def moments(
    rule: DensityRule, functions: Linear, nodes: Nodes, judged: Mask | bool = False
) -> tuple[Array, Array]:
    """Means and sds; inf where they do not exist, and of `judged` ones NaN where no nodes serve.

    A rule's nodes reach as far as its hyperparameters' own moments need. A variable can grow the
    other way, as an sd does when a precision shrinks, and may then need other nodes.
    """
    mean, variance, size, errors, scatter = _averages(functions, nodes)
    functions.rule.tails.mark_missing(functions.given, mean, variance)
    # Across a kink a rule has few more digits than the lesser one, and not twice as many.
    inaccurate = errors > (MAX_ERROR if rule.regular else MAX_ERROR**2)
    if len(rows := np.flatnonzero(np.isfinite(mean) & inaccurate)) and rule.error < MAX_ERROR:
        heavy, finite = functions.take(rows), np.isfinite(variance[rows])

        def tilt(theta: Array) -> Array:
            """log(1 + the integrand of each one's highest moment, in units of its typical size)."""
            means, variances = heavy.given(theta)
            sizes = np.hypot(np.sqrt(variances), means - mean[rows]) / size[rows]
            return np.asarray(np.log1p(np.nan_to_num((sizes ** (1 + finite)).mean(axis=1))))

        if farther := _toward(rule, tilt, max(MIN_NODES_ALLOWED, NODES_ALLOWED * len(nodes))):
            better = _averages(heavy, farther)
            mean[rows], errors[rows] = better.mean, better.error
            variance[rows] = np.where(finite, better.variance, np.inf)
    if choice.is_product(rule) or len(nodes) == 1:
        unsure = np.tile(~(errors <= MAX_ERROR) & ~np.isinf(variance), (2, 1))
    else:
        unsure = ~(scatter <= MAX_SCATTER) & ~np.isinf([mean, variance])
    mean[unsure[0] & judged], variance[unsure[1] & judged] = np.nan, np.nan
    return mean, np.sqrt(variance)


def _toward(rule: DensityRule, tilt: Tilt, most: int) -> Nodes | None:
    """As `nodes_toward`. None past `most` nodes, or if a divergent tilt draws them all away."""
    assert isinstance(rule.solver, QuadraticSolver)
    limit = rule.solver.factoriser.limited(most)
    with suppress(ValueError, OutOfNodesError), limit, np.errstate(all="ignore"):
        tilted, there = rule.tilted(tilt)
        nodes, back = tilted.times(-tilt(tilted.theta))
        if abs(there + back) < math.sqrt(MAX_ERROR):
            return nodes
    return None


def _averages(functions: Linear, nodes: Nodes) -> Averages:
    """The sums run as the nodes go by, or each block of functions would cost their factors anew."""
    gaussians = functions.rule.gaussians(nodes)
    assert isinstance(gaussians, SweptGaussians)
    # About one node's values, so that nothing cancels and a constant has no variance at all.
    typical = functions.given(nodes.theta[[nodes.weights.argmax()]])[0][0]
    (first, second), size = np.zeros((2, 3, len(functions))), np.zeros(len(functions))
    scatter = np.zeros((2, len(functions)))
    with np.errstate(all="ignore"):
        for start in range(0, len(functions), gaussians.most):
            rows = slice(start, start + gaussians.most)
            for own, means, variances in gaussians.projections(functions.functions.take(rows)):
                gaps, weights = means - typical[rows], nodes.weights[own]
                squares = variances + gaps**2
                first[:, rows] += nodes.estimators[:, own] @ gaps
                second[:, rows] += nodes.estimators[:, own] @ squares
                size[rows] += weights @ np.sqrt(squares)
                scatter[:, rows] += weights**2 @ squares, weights**2 @ squares**2
        shift, totals = first[0], nodes.estimators.sum(axis=1, keepdims=True)
        variance, lesser, edge = second - 2 * shift * first + shift**2 * totals
        variance[constant := variance <= (ROUNDING * typical) ** 2] = 0.0
        errors = (lesser / variance) ** 2 + (first[1] ** 2 + edge) / variance
        scatter = np.sqrt(scatter) / [size, second[0]]
    errors[constant], scatter[:, constant] = 0.0, 0.0
    return Averages(typical + shift, variance, size, errors, scatter)


def quantiles_of_theta(
    rule: DensityRule, functions: Linear, q: Array, scattered: Callable[[], DensityRule]
) -> Array:
    """Through a marginal, for a monotone function of one coordinate; else from scattered nodes."""
    theta = rule.nodes(Need.THETA).theta
    theta = theta[:: max(len(theta) // JUDGING_NODES, 1)]
    values = functions.given(theta)[0]
    result = np.tile(values[0], (len(q), 1))
    left = np.ptp(values, axis=0) > ROUNDING * np.abs(values).max(axis=0)
    for k, t in enumerate(theta.T):
        for monotone, p in zip(_monotone(t, values), (q, 1 - q), strict=True):
            if len(rows := np.flatnonzero(left & monotone)):
                result[:, rows] = _through_marginal(rule, functions.take(rows), k, p)
                left[rows] = False
    if len(rows := left.nonzero()[0]):
        result[:, rows] = _of_sample(Linear(scattered(), functions.functions.take(rows)), q)
    return result


def _monotone(t: Array, values: Array) -> tuple[Mask, Mask]:
    """The columns that are rising functions of t alone, and those that are falling ones."""
    order = np.argsort(t)
    steps, slack = np.diff(values[order], axis=0), ROUNDING * np.abs(values[order][1:])
    alone = (np.abs(steps) <= slack)[np.diff(t[order]) == 0].all(axis=0)
    return alone & (steps >= -slack).all(axis=0), alone & (steps <= slack).all(axis=0)


def _through_marginal(rule: DensityRule, functions: Linear, k: int, q: Array) -> Array:
    """Their values at the quantiles of coordinate `k`."""
    theta = np.tile(rule.typical, (len(q), 1))
    theta[:, k] = rule.problem.hyperparameters[k].coordinate(rule.quantile_of(k, q))
    with np.errstate(all="ignore"):
        return functions.given(theta)[0]


def _of_sample(functions: Linear, q: Array) -> Array:
    """The weighted quantiles over their rule's nodes, which say nothing of the extremes."""
    nodes, result = functions.rule.nodes(Need.THETA), np.empty((len(q), len(functions)))
    for rows, mixture in functions.mixtures(nodes):
        result[:, rows] = np.quantile(
            mixture.means, q, axis=0, weights=nodes.weights, method="inverted_cdf"
        )
    result[(q == 0) | (q == 1)] = np.nan
    return result
