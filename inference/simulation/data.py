"""Responses drawn from the model at given weights and θ, and their densities there."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.gaussian.functions import Combinations
from linbayes.analytic.mixture.gaussians import log_normal
from linbayes.models.data.batch import MAX_FACTOR_ENTRIES, Batch
from linbayes.models.model import Model
from linbayes.models.problem import AddedVariance, Problem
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
    if n * n_coef > MAX_FACTOR_ENTRIES:
        raise ValueError(
            f"X would have {n:,.0f} × {n_coef:,} entries, more than the limit of "
            f"{MAX_FACTOR_ENTRIES:,}. exact().target() gives the density without the rows."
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
    for batch in model.batches(purpose):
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
    (mean,), (variance,) = _responses(problem, batch, w[None], theta[None])
    return replace(batch, y=mean + np.sqrt(variance) * rng.standard_normal(len(batch)))


def pointwise(
    problem: Problem, batches: list[Batch], w: Array, theta: Array, rng: np.random.Generator | None
) -> Array:
    """For each draw and observation: a new y if `rng` is given, and else the log density of y."""
    result, start = np.empty((len(w), sum(map(len, batches)))), 0
    step = max(1, BLOCK_ENTRIES // len(w))
    for part in (b.take(slice(i, i + step)) for b in batches for i in range(0, len(b), step)):
        means, variances = _responses(problem, part, w, theta)
        if rng is None:
            assert part.y is not None
            values = log_normal(part.y, means, variances)
        else:
            values = part.with_offset(means + np.sqrt(variances) * rng.standard_normal(means.shape))
        result[:, start : start + len(part)] = values
        start += len(part)
    return result


def _responses(problem: Problem, batch: Batch, w: Array, theta: Array) -> tuple[Array, Array]:
    """Means and variances, shaped (draw, row)."""
    noise = AddedVariance.of(problem, batch, noise=True)
    return Combinations.of_rows(batch).at(w), noise.variances(theta) @ noise.loadings.T
