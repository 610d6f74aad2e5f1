"""Simulation-based calibration (Talts et al. 2018): the truth's rank among posterior draws.

If parameters come from the prior, data from the parameters and draws from the posterior, then the
truth is one more draw, and its rank among them is uniform. The log likelihood is ranked as well,
since draws that ignore the data would pass on the parameters alone.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from linbayes.inference.arrangement import Repeats
from linbayes.inference.density import log_likelihood
from linbayes.inference.draws import Draws
from linbayes.inference.simulation.data import draw_prior, observations, with_new_response
from linbayes.inference.validation.judgement import Judgement, decide
from linbayes.inference.validation.scores import Scores
from linbayes.inference.validation.standard_errors import average
from linbayes.models.data.rows import HeldRows
from linbayes.models.design.base import Design
from linbayes.models.model import Model
from linbayes.models.prior_set import PriorSet
from linbayes.models.problem import Problem
from linbayes.models.statistics.factor import Statistics
from linbayes.models.types import Array

#: The truth is ranked among at most about this many draws; more would add little.
MAX_KEPT = 100


class Simulation(NamedTuple):
    """One fit to simulated data."""

    truth: Array
    series: Array
    """The draws, shaped (parameter, chain, draw)."""
    log_likelihood: Callable[[Array], Array]
    """Of the simulated data, for each row of parameters."""
    divergences: int | None


def rank(simulation: Simulation, rng: np.random.Generator) -> tuple[Array, int]:
    """Uniform values for the parameters and the log likelihood, and how many draws they rest on.

    The draws are thinned to be nearly independent: correlated ones push ranks to the extremes.
    """
    series = simulation.series
    centred = series - np.median(series, axis=(1, 2), keepdims=True)
    sides = np.sign(centred)
    reach = np.abs(centred) > np.quantile(np.abs(centred), 0.8, axis=(1, 2), keepdims=True)
    time = average(np.concatenate([sides, reach])).time.max() * Repeats(series).design_effect
    rows = series.reshape(len(series), -1).T
    step = min(math.ceil(max(2 * time, len(rows) / MAX_KEPT)), len(rows))
    points = np.vstack([simulation.truth, rows[step - 1 :: step]])
    values = np.column_stack([points, simulation.log_likelihood(points)])
    below, ties = (values < values[0]).sum(axis=0), (values == values[0]).sum(axis=0)
    return (below + ties * rng.random(len(ties))) / len(values), len(values) - 1


def judge_ranks(uniforms: Array, level: float) -> Judgement:
    """Of values shaped (simulation, quantity). Each simulation counts as a chain of its own."""
    scores = Scores.of_each("marginal", ndtri(uniforms.T)[..., None])
    return decide(len(scores), scores, [], level)


@dataclass(frozen=True, kw_only=True)
class HeldPriors(PriorSet):
    """The priors as one data set resolved them. Defaults would otherwise follow each new y."""

    origin: Model

    def problem(self, design: Design, statistics: Statistics) -> Problem:
        return replace(self.origin.problem, statistics=statistics)

    def describe(self, design: Design, statistics: Statistics) -> list[str]:
        return self.origin.used_priors.describe(design, self.origin.statistics)


def simulate_regression(
    model: Model, count: int, fit: Callable[[Model], Draws], rng: np.random.Generator
) -> Iterator[Simulation]:
    """`fit` must return the same parameters each time, and all of them."""
    problem, n_coef = model.problem, model.statistics.n_coef
    batches = observations(model, "calibrate()")
    held = HeldPriors(**vars(model.used_priors), origin=model)
    for w, theta in zip(*draw_prior(problem, count, rng), strict=True):
        rows = HeldRows([with_new_response(problem, batch, w, theta, rng) for batch in batches])
        fitted = Model.fit(
            model.design, rows, model.priors, model.choose, model.statistics.absorbed
        )
        simulated = replace(fitted, held=held)

        def of_data(points: Array, own: Problem = simulated.problem) -> Array:
            weights, values = np.hsplit(points, [n_coef])
            return log_likelihood(own, weights, own.coordinates(values)).value

        draws = fit(simulated)
        truth = np.append(w, problem.report(theta[None]))
        yield Simulation(truth, draws.series, of_data, draws.divergences)
