"""The plain log joint density of the weights and θ. It takes nothing from the solvers.

    log p(y, w | θ) = log p(u | θ) − Σ precisionₚ·RSSₚ(w)/2σ² − N·log σ − ½·log|Ω| + constant.

Points are rows: w is shaped (point, coefficient), and θ (point, hyperparameter). Values are
written against the array API, and the derivatives beside them are NumPy's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linbayes.models.array_api import namespace
from linbayes.models.priors.terms import COMPLEX_STEP, Term
from linbayes.models.problem import Problem
from linbayes.models.types import LOG_2PI, Array


class ValueAndGradient(NamedTuple):
    value: Array
    by_weights: Array
    by_theta: Array


def log_joint(problem: Problem, w: Array, theta: Array) -> Array:
    """log p(y, w | θ) without derivatives, in the library of w."""
    u, log_sigma = problem.from_weights(w), problem.log_sigma(theta)
    weights, origin = about_origin(problem, u)
    squares = [part.squares(weights, origin) for part in problem.statistics.parts]
    value = _given_squares(problem, squares, problem.noise.own(theta))[0]
    departure = u - problem.location
    for term, own in problem.places.items():
        value = value + term.log_density(departure[:, term.index], theta[:, own], log_sigma)
    return value


def log_prior(
    problem: Problem, w: Array, theta: Array, terms: Sequence[Term] | None = None
) -> ValueAndGradient:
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
    return ValueAndGradient(value, _by_weights(problem, by_u), by_theta)


def log_likelihood(problem: Problem, w: Array, theta: Array) -> ValueAndGradient:
    """log p(y | w, θ), from the statistics."""
    u, origin = about_origin(problem, problem.from_weights(w))
    parts = problem.statistics.parts
    squares, half_gradients = zip(
        *(part.residual_squares(u, origin) for part in parts), strict=True
    )
    value, precisions = _given_squares(problem, squares, problem.noise.own(theta))
    by_theta = np.zeros(theta.shape)
    for k, moved in _noise_steps(problem, theta):
        by_theta[:, k] = _given_squares(problem, squares, moved)[0].imag / COMPLEX_STEP
    by_u = -(precisions[:, :, None] * half_gradients).sum(axis=0)
    return ValueAndGradient(value, _by_weights(problem, by_u), by_theta)


def about_origin(problem: Problem, u: Array) -> tuple[Array, Array]:
    """The weights and the origin at which the statistics give the residuals."""
    origin = problem.origin(problem.statistics.n_fixed + 1)
    return u - (problem.location - problem.remaining_location), origin


def _given_squares(problem: Problem, squares: Sequence[Array], t: Array) -> tuple[Array, Array]:
    """The log likelihood at the noise's coordinates, and each part's precision."""
    statistics, noise, xp = problem.statistics, problem.noise, namespace(t)
    log_sigma = noise.log_sigma(t)
    precisions = noise.precisions(t, statistics.kinds).T * xp.exp(-2 * log_sigma)
    misfit = sum(precisions[p] * own for p, own in enumerate(squares))
    constant = statistics.log_precision - statistics.n * LOG_2PI
    log_determinant = noise.log_determinant(t, statistics.kinds)
    value = (constant - misfit - log_determinant) / 2 - statistics.n * log_sigma
    return value, precisions


def _noise_steps(problem: Problem, theta: Array) -> list[tuple[int, Array]]:
    """Each of the noise's places in θ, and its coordinates with an imaginary step in that one."""
    t = problem.noise.own(theta)
    steps = 1j * COMPLEX_STEP * np.eye(t.shape[1])
    return [(k - t.shape[1], t + step) for k, step in enumerate(steps)]


def _by_weights(problem: Problem, by_u: Array) -> Array:
    if problem.centre is None:
        return by_u
    return np.asarray(by_u + by_u[:, problem.intercept, None] * problem.centre)
