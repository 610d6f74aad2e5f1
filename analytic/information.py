"""Entropy and Kullback-Leibler divergence, in nats."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular

from linbayes.analytic.mixture.distributions import Distributions, Shifted
from linbayes.analytic.mixture.linear import Linear
from linbayes.models.types import LOG_2PI, Array

#: Log densities at values whose last axis runs over the rows.
LogDensity = Callable[[Array], Array]

#: Two rules must agree to this. The finer one's error is about its square.
TOLERANCE = 1e-5

#: Nodes with less probability than e to this power are left out.
NEGLIGIBLE = -28.0


def gaussian_entropy(root: Array) -> float:
    """Of a Gaussian whose covariance has the Cholesky factor `root`."""
    return float(len(root) * (1 + LOG_2PI) / 2 + np.log(root.diagonal()).sum())


def gaussian_divergence(mean_p: Array, root_p: Array, mean_q: Array, root_q: Array) -> float:
    """KL(p ‖ q) of two Gaussians, from their means and Cholesky factors."""
    whitened = solve_triangular(root_q, np.column_stack([root_p, mean_p - mean_q]), lower=True)
    volumes = np.log(root_q.diagonal() / root_p.diagonal()).sum()
    return max(float((np.square(whitened).sum() - len(root_p)) / 2 + volumes), 0.0)


def entropy(p: Distributions) -> Array:
    """−E log p(y), for each row."""
    return _expectation(p, lambda values, logs: -logs)


def divergence(p: Distributions, q: Distributions) -> Array:
    """KL(p ‖ q) = E log(p(y) / q(y)) under p, for each row."""
    infinite = np.isinf(p.sd)
    if infinite.any():
        # With no variance under p, the mean of a log density that falls like y² is infinite.
        median, scale = _centre(p)
        near, far = q.logpdf(median + np.outer([1e8, 2e8], scale * infinite))
        infinite &= far / near > 3
    found = _expectation(p, lambda values, logs: np.where(infinite, 0.0, logs - q.logpdf(values)))
    return np.where(infinite, np.inf, found.clip(min=0.0))


def _centre(p: Distributions) -> tuple[Array, Array]:
    low, median, high = p.quantile(np.array([0.16, 0.5, 0.84]))
    if not np.all(high - low > 1e-12 * np.abs(median) + 1e-140):
        raise ValueError(
            "A row's distribution is a single point, which has no density. Predict with noise=True."
        )
    return median, (high - low) / 2


def _expectation(p: Distributions, term: Callable[[Array, Array], Array]) -> Array:
    """E term(y, log p(y)), by the trapezoid rule in u for y = median + scale · sinh(u)."""
    median, scale = _centre(p)
    log_p = _log_density(p)

    def nodes(u: Array) -> tuple[Array, Array, Array]:
        values = median + np.outer(np.sinh(u), scale)
        logs = log_p(values)
        return values, logs, logs + np.log(np.outer(np.cosh(u), scale))

    def sums(u: Array) -> Array:
        values, logs, log_weights = nodes(u)
        # A term may grow like y², which is like e^2u.
        used = log_weights + 2 * np.abs(u)[:, None] > NEGLIGIBLE
        terms = term(np.where(used, values, median), np.where(used, logs, 0.0))
        weights = np.exp(log_weights) * used
        return np.array([weights.sum(axis=0), (weights * terms).sum(axis=0)])

    reach = 3.0
    while reach < 30 and np.any(nodes(np.array([-reach, reach]))[2] + 2 * reach > NEGLIGIBLE):
        reach += 1.0
    step = 0.25
    total = step * sums(np.arange(-reach, reach + step, step))
    for _ in range(7):
        coarse = total
        total = (coarse + step * sums(np.arange(-reach + step / 2, reach, step))) / 2
        step /= 2
        if np.all(np.abs(total - coarse) < TOLERANCE * (1 + np.abs(total))):
            return np.asarray(total[1] / total[0])
    raise ValueError(
        "The integral did not converge: a density has a spike, as it does where a scale may "
        "be 0. Predict with the noise, and give sigma a hyperprior that keeps away from 0."
    )


def _log_density(p: Distributions) -> LogDensity:
    """Good wherever p has mass, which spares the exact posterior its integral for each outlier."""
    if isinstance(p, Shifted):
        unshifted = _log_density(p.base)
        return lambda values: unshifted(values - p.shift)
    return p.bulk_logpdf if isinstance(p, Linear) else p.logpdf
