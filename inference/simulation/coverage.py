"""The Bayesian experiment: truths from the prior, data from each truth, then intervals."""

from dataclasses import replace
from functools import reduce

import numpy as np

from linbayes.analytic.exact import Exact, exact_posterior
from linbayes.analytic.least_squares import Solution
from linbayes.analytic.mixture.distributions import Distributions
from linbayes.inference.simulation.data import observations, with_new_response
from linbayes.models.model import Model
from linbayes.models.statistics.reduce import merged
from linbayes.models.types import Array


def simulate_intervals(
    model: Model, count: int, ends: Array, classical: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The true weights, and what was inferred, shaped (method, replication, statistic, weight).

    The statistics are the estimate and the quantiles at `ends`. The methods are the exact
    posterior and, if `classical`, least squares.
    """
    problem, design = model.problem, model.design
    batches = observations(model, "The Bayesian experiment")
    truths, thetas = Exact(problem, observed=False).draw(count, rng)
    found = np.empty((1 + classical, count, 1 + len(ends), model.statistics.n_coef))
    for i, (w, theta) in enumerate(zip(truths, thetas, strict=True)):
        simulated = (with_new_response(problem, batch, w, theta, rng) for batch in batches)
        statistics = reduce(
            merged, (problem.noise.reduce(batch, model.statistics.absorbed) for batch in simulated)
        )
        # The prior keeps its numbers: one that followed each data set would not be the truths'.
        methods: list[Distributions] = [
            exact_posterior(replace(problem, statistics=statistics)).weights
        ]
        if classical:
            solution = Solution(statistics.fixed, design.intercept, lambda: design.names)
            methods.append(solution.student(np.eye(design.width)))
        for out, method in zip(found[:, i], methods, strict=True):
            out[0], out[1:] = method.mean, method.quantile(ends)
    return truths, found
