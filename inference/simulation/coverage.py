"""The Bayesian experiment: truths from the prior, data from each truth, then intervals."""

from dataclasses import replace

import numpy as np

from linbayes.analytic.exact import Exact, exact_posterior
from linbayes.analytic.least_squares import Solution
from linbayes.analytic.mixture.linear import Distributions
from linbayes.inference.simulation.monte_carlo import mean_responses
from linbayes.models.data.batch import Array, Batch
from linbayes.models.model import Model
from linbayes.models.statistics.reduce import merge_all, reduce_batch


def observations(model: Model, purpose: str) -> list[Batch]:
    """The model's rows with each repeat written out, since each gets noise of its own."""
    batches = []
    for batch in model.batches(purpose):
        if batch.counts is not None:
            repeats = np.arange(len(batch)).repeat(batch.counts.astype(np.intp))
            batch = replace(batch.take(repeats), counts=None)
        batches.append(batch)
    return batches


def with_new_response(batch: Batch, w: Array, sigma: float, rng: np.random.Generator) -> Batch:
    """The same rows, with y drawn from the model."""
    sd = sigma if batch.weights is None else sigma / np.sqrt(batch.weights)
    return replace(batch, y=mean_responses(batch, w) + sd * rng.standard_normal(len(batch)))


def simulate_intervals(
    model: Model, count: int, ends: Array, classical: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The true weights, and what was inferred, shaped (method, replication, statistic, weight).

    The statistics are the estimate and the quantiles at `ends`. The methods are the exact
    posterior and, if `classical`, least squares.
    """
    prior, design = model.prior, model.design
    batches = observations(model, "The Bayesian experiment")
    truths, logs = Exact(model.factor, prior, observed=False).draw(count, rng)
    sigmas = np.full(count, prior.sigma) if isinstance(prior.sigma, float) else np.exp(logs[:, -1])
    found = np.empty((1 + classical, count, 1 + len(ends), model.factor.n_coef))
    for i, (w, sigma) in enumerate(zip(truths, sigmas, strict=True)):
        simulated = (with_new_response(batch, w, sigma, rng) for batch in batches)
        factor = merge_all(reduce_batch(batch, model.factor.lead) for batch in simulated)
        # The prior keeps its numbers: one that followed each data set would not be the truths'.
        methods: list[Distributions] = [exact_posterior(factor, prior).weights]
        if classical:
            solution = Solution(factor, design.intercept, lambda: design.names)
            methods.append(solution.student(np.eye(design.width)))
        for out, method in zip(found[:, i], methods, strict=True):
            out[0], out[1:] = method.mean, method.quantile(ends)
    return truths, found
