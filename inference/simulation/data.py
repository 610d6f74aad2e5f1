"""Responses drawn from the model at given weights and θ, and their densities there."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.gaussian.functions import of_rows
from linbayes.analytic.mixture.gaussians import log_normal
from linbayes.models.data.batch import MAX_DENSE_ENTRIES, Batch
from linbayes.models.model import Model
from linbayes.models.problem import Problem
from linbayes.models.types import Array

#: About how many (draw, row) pairs are worked on at a time.
BLOCK_ENTRIES = 2**20


class DenseRows(NamedTuple):
    X: Array
    y: Array
    weights: Array


def dense_rows(model: Model) -> DenseRows:
    """The `observations` as read-only arrays, with a column for each group effect too."""
    n, n_coef = model.statistics.n, model.statistics.n_coef
    if n * n_coef > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"X would have {n:,.0f} × {n_coef:,} entries, more than the limit of "
            f"{MAX_DENSE_ENTRIES:,}. exact().target() gives the density without the rows."
        )
    batches = [batch for batch in observations(model, "Reading X or y") if len(batch)]
    rows = DenseRows(
        np.vstack(
            [np.hstack([b.X, b.indicators().toarray()]) if b.groups else b.X for b in batches]
        ),
        np.concatenate([b.y for b in batches]),
        np.concatenate([np.ones(len(b)) if b.weights is None else b.weights for b in batches]),
    )
    for values in rows:
        values.flags.writeable = False
    return rows


def observations(model: Model, purpose: str) -> list[Batch]:
    """The model's rows with each repeat written out, since each gets noise of its own."""
    batches = []
    for batch in model.together(purpose):
        if batch.counts is not None:
            repeats = np.arange(len(batch)).repeat(batch.counts.astype(np.intp))
            batch = replace(batch.take(repeats), counts=None)
        batches.append(batch)
    return batches


def draw_prior(problem: Problem, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows of weights and of θ. PyMC draws θ, since quadrature takes only a few hyperparameters."""
    if not problem.proper:
        raise ValueError("The prior is improper, so it cannot be drawn from. Give a proper one.")
    theta = np.empty((count, len(problem.hyperparameters)))
    if problem.hyperparameters:
        import pymc as pm

        priors = [hyperparameter.to_pymc() for hyperparameter in problem.hyperparameters]
        drawn = pm.draw(priors, count, random_seed=rng, mode="FAST_COMPILE")
        for k, hyperparameter in enumerate(problem.hyperparameters):
            theta[:, k] = hyperparameter.coordinate(drawn[k])
    scores = rng.standard_normal((count, problem.statistics.n_coef))
    return solver_for(problem, observed=False).at(theta).colour(scores), theta


def with_new_response(
    problem: Problem, batch: Batch, w: Array, theta: Array, rng: np.random.Generator
) -> Batch:
    """The same rows, with y drawn from the model at one w and θ."""
    noise = problem.noise.errors(batch, None).scatter.draw(theta[None], rng)
    return replace(batch, y=(of_rows(batch).at(w[None], theta[None]) + noise)[0])


def pointwise(
    problem: Problem, batches: list[Batch], w: Array, theta: Array, rng: np.random.Generator | None
) -> Array:
    """For each draw and observation: a new y if `rng` is given, and else the log density of y.

    That density is given the other observations, which matters only if the noise is correlated.
    """
    result, start = np.empty((len(w), sum(map(len, batches)))), 0
    for batch in batches:
        rows, start = slice(start, start + len(batch)), start + len(batch)
        noise = problem.noise
        scatter, conditional_mean = (
            noise.errors_given_others(batch) if rng is None else noise.errors(batch, None)
        )
        means, step = of_rows(batch, conditional_mean), max(1, BLOCK_ENTRIES // max(len(batch), 1))
        for draws in (slice(i, i + step) for i in range(0, len(w), step)):
            at = w[draws], theta[draws]
            if rng is None:
                assert batch.y is not None
                result[draws, rows] = log_normal(batch.y, means.at(*at), scatter.at(at[1]))
            else:
                result[draws, rows] = batch.with_offset(means.at(*at) + scatter.draw(at[1], rng))
    return result
