"""Moments of any entries of a model, and quantiles of those that depend on θ alone."""

from collections.abc import Callable

import numpy as np

from linbayes.analytic.mixture.linear import Linear
from linbayes.analytic.rules.rule import DensityRule, Need, Nodes
from linbayes.models.types import Array

#: Beside a rule this accurate, a variance is integrated anew if a larger share of it than this
#: lies on the nodes' edge, or the lesser rule's has more than half its digits wrong.
MAX_GAP = 1e-7

#: Values that differ by no larger a share than this are the same.
ROUNDING = 1e-14

#: Whether a function follows one coordinate is judged on about this many nodes.
JUDGING_NODES = 1000


def moments(rule: DensityRule, functions: Linear, nodes: Nodes) -> tuple[Array, Array]:
    """Means and sds; inf where they do not exist.

    A rule's nodes reach as far as its hyperparameters' own moments need. A variable can grow the
    other way, as an sd does when a precision shrinks, and may then need other nodes.
    """
    mean, variance, size, errors = _averages(functions, nodes)
    rule.tails.mark_missing(functions.given, mean, variance)
    # Across a kink a rule has few more digits than the lesser one, and not twice as many.
    rows = np.flatnonzero(np.isfinite(mean) & (errors > (MAX_GAP if rule.regular else MAX_GAP**2)))
    if len(rows) and rule.error < MAX_GAP:
        heavy, finite = functions.take(rows), np.isfinite(variance[rows])

        def tilt(theta: Array) -> Array:
            means, variances = heavy.given(theta)
            sizes = np.hypot(np.sqrt(variances), means - mean[rows]) / size[rows]
            return np.asarray(np.log1p(np.nan_to_num((sizes ** (1 + finite)).mean(axis=1))))

        with np.errstate(all="ignore"):
            mean[rows], better, *_ = _averages(heavy, rule.tilted(tilt))
        variance[rows] = np.where(finite, better, np.inf)
    return mean, np.sqrt(variance)


def _averages(functions: Linear, nodes: Nodes) -> Array:
    """Means, variances, typical distances from the mean, and the error of each variance."""
    result = np.empty((4, len(functions)))
    for rows, mixture in functions.mixtures(nodes):
        # About one node's values, so that a constant has no variance at all.
        typical = mixture.means[nodes.weights.argmax()]
        with np.errstate(all="ignore"):
            shift = nodes.weights @ (mixture.means - typical)
            squares = mixture.variances + (mixture.means - typical - shift) ** 2
            variance, lesser, edge = nodes.estimators @ squares
            variance[constant := variance <= (ROUNDING * typical) ** 2] = 0.0
            errors = np.where(constant, 0.0, (lesser / variance) ** 2 + edge / variance)
            result[:, rows] = typical + shift, variance, nodes.weights @ np.sqrt(squares), errors
    return result


def quantiles_of_theta(
    rule: DensityRule, functions: Linear, q: Array, scattered: Callable[[], DensityRule]
) -> Array:
    """Through a marginal, for a monotone function of one coordinate; else from scattered nodes."""
    theta = rule.nodes(Need.THETA).theta
    theta = theta[:: max(len(theta) // JUDGING_NODES, 1)]
    values, result = functions.given(theta)[0], np.empty((len(q), len(functions)))
    rounding = ROUNDING * np.abs(values)
    left = np.ptp(values, axis=0) > rounding.max(axis=0)
    result[:] = values[0]
    for k, hyperparameter in enumerate(rule.problem.hyperparameters):
        order = np.argsort(theta[:, k])
        steps, slack = np.diff(values[order], axis=0), rounding[order][1:]
        tied = (np.diff(theta[order, k]) == 0)[:, None]
        alone = ~(tied & (np.abs(steps) > slack)).any(axis=0)
        for sign, p in ((1, q), (-1, 1 - q)):
            if (rows := left & alone & (sign * steps >= -slack).all(axis=0)).any():
                at = np.tile(rule.typical, (len(q), 1))
                at[:, k] = hyperparameter.coordinate(rule.quantile_of(k, p))
                with np.errstate(all="ignore"):
                    result[:, rows] = functions.take(rows.nonzero()[0]).given(at)[0]
                left &= ~rows
    if left.any():
        sample, index = scattered(), left.nonzero()[0]
        nodes = sample.nodes(Need.THETA)
        for rows, mixture in Linear(sample, functions.functions.take(index)).mixtures(nodes):
            options = {"weights": nodes.weights, "method": "inverted_cdf"}
            result[:, index[rows]] = np.quantile(mixture.means, q, axis=0, **options)  # type: ignore[call-overload]
        result[np.ix_((q == 0) | (q == 1), index)] = np.nan
    return result
