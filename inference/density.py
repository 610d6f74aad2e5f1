"""The plain log joint density of the weights and θ, in NumPy. It takes nothing from the solvers.

    log p(y, w | θ) = log p(u | θ) − Σ precisionₚ·RSSₚ(w)/2σ² − N·log σ − ½·log|Ω| + constant.

Points are rows: w is shaped (point, coefficient), and θ (point, hyperparameter).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linbayes.models.priors.terms import COMPLEX_STEP, Term
from linbayes.models.problem import Problem
from linbayes.models.types import LOG_2PI, Array


class LogDensity(NamedTuple):
    value: Array
    by_weights: Array
    by_theta: Array


def log_prior(
    problem: Problem, w: Array, theta: Array, terms: Sequence[Term] | None = None
) -> LogDensity:
    """log p(w | θ), of all the terms or of some. A flat weight adds nothing."""
    u, log_sigma = problem.from_weights(w) - problem.location, problem.log_sigma(theta)
    value, by_log_sigma = np.zeros((2, len(w)))
    by_u, by_theta = np.zeros(w.shape), np.zeros(theta.shape)
    for term in problem.terms if terms is None else terms:
        own = problem.places[term]
        found = term.log_prior(u[:, term.index], theta[:, own], log_sigma)
        by_u[:, term.index], by_theta[:, own] = found.by_weights, found.by_coordinates
        value += found.value
        by_log_sigma += found.by_log_sigma
    if any(term.relative_to_sigma for term in problem.terms):
        for k, moved in _noise_steps(problem, theta):
            by_theta[:, k] = by_log_sigma * problem.noise.log_sigma(moved).imag / COMPLEX_STEP
    return LogDensity(value, _by_weights(problem, by_u), by_theta)


def log_likelihood(problem: Problem, w: Array, theta: Array) -> LogDensity:
    """log p(y | w, θ), from the statistics."""
    statistics, noise = problem.statistics, problem.noise
    u = problem.from_weights(w) - (problem.location - problem.remaining_location)
    origin = problem.origin(statistics.n_fixed + 1)
    squares, pulls = zip(
        *(part.residual_squares(u, origin) for part in statistics.parts), strict=True
    )

    def of_noise(t: Array) -> tuple[Array, Array]:
        """The log likelihood but for its constant, and each part's precision."""
        log_sigma = noise.log_sigma(t)
        precisions = noise.precisions(t).T * np.exp(-2 * log_sigma)
        misfit = (precisions * squares).sum(axis=0)
        return -(misfit + noise.log_determinant(t)) / 2 - statistics.n * log_sigma, precisions

    (value, precisions), by_theta = (
        of_noise(problem.noise_coordinates(theta)),
        np.zeros(theta.shape),
    )
    for k, moved in _noise_steps(problem, theta):
        by_theta[:, k] = of_noise(moved)[0].imag / COMPLEX_STEP
    by_u = -(precisions[:, :, None] * pulls).sum(axis=0)
    constant = (statistics.log_precision - statistics.n * LOG_2PI) / 2
    return LogDensity(value + constant, _by_weights(problem, by_u), by_theta)


def _noise_steps(problem: Problem, theta: Array) -> list[tuple[int, Array]]:
    """Each of the noise's places in θ, and its coordinates with an imaginary step in that one."""
    t = problem.noise_coordinates(theta)
    steps = 1j * COMPLEX_STEP * np.eye(t.shape[1])
    return [(k - t.shape[1], t + step) for k, step in enumerate(steps)]


def _by_weights(problem: Problem, by_u: Array) -> Array:
    if problem.centre is None:
        return by_u
    return np.asarray(by_u + by_u[:, problem.intercept, None] * problem.centre)
