"""Simulation-based calibration (Talts et al. 2018): the truth's rank among posterior draws.

If parameters come from the prior, data from the parameters and draws from the posterior, then the
truth is one more draw, and its rank among them is uniform. The log likelihood is ranked as well,
since draws that ignore the data would pass on the parameters alone.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from linbayes.analytic.gaussian.spectral.chain import Conditional
from linbayes.analytic.gaussian.spectral.whitening import colour
from linbayes.analytic.least_squares import log_likelihood, residual_squares
from linbayes.inference.arrangement import Repeats
from linbayes.inference.draws import Draws
from linbayes.inference.simulation.coverage import observations, with_new_response
from linbayes.inference.validation.judgement import Judgement, decide
from linbayes.inference.validation.scores import Scores
from linbayes.inference.validation.standard_errors import average
from linbayes.models.data.batch import Array
from linbayes.models.data.rows import HeldRows
from linbayes.models.design.base import Design
from linbayes.models.model import Model
from linbayes.models.priors.resolve import PriorSet
from linbayes.models.priors.terms import Blocks
from linbayes.models.statistics.factor import Factor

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


@dataclass(frozen=True)
class HeldPriors(PriorSet):
    """The priors as one data set resolved them. Defaults would otherwise follow each new y."""

    origin: Model

    def blocks(self, design: Design, factor: Factor) -> Blocks:
        return self.origin.prior

    def describe(self, design: Design, factor: Factor) -> list[str]:
        return self.origin.priors.describe(design, self.origin.factor)


def simulate_regression(
    model: Model, count: int, fit: Callable[[Model], Draws], rng: np.random.Generator
) -> Iterator[Simulation]:
    """`fit` must return the same parameters each time, and all of them."""
    prior, given, n_coef = model.prior, model.priors, model.factor.n_coef
    batches = observations(model, "calibrate()")
    held = HeldPriors(given.weights, given.sigma, given.group_sd, model)

    def sigma_of(points: Array) -> Array:
        return (
            np.full(len(points), prior.sigma) if isinstance(prior.sigma, float) else points[:, -1]
        )

    truths = _draw_prior(model, count, rng)
    for truth, sigma in zip(truths, sigma_of(truths), strict=True):
        rows = HeldRows([with_new_response(b, truth[:n_coef], sigma, rng) for b in batches])
        simulated = Model.fit(model.design, rows, held, model.factor.lead)

        def of_data(points: Array, factor: Factor = simulated.factor) -> Array:
            squares = residual_squares(factor, points[:, :n_coef])
            return log_likelihood(factor, squares, sigma_of(points))

        draws = fit(simulated)
        yield Simulation(truth, draws.series, of_data, draws.divergences)


def _draw_prior(model: Model, count: int, rng: np.random.Generator) -> Array:
    """Rows of weights and scales. PyMC draws the scales, since quadrature takes only a few."""
    prior, scales = model.prior, np.empty((count, 0))
    if prior.scales:
        import pymc as pm

        hyperpriors = [scale.hyperprior.to_pymc() for scale in prior.scales]
        drawn = pm.draw(hyperpriors, count, random_seed=rng, mode="FAST_COMPILE")
        scales = np.column_stack(drawn) ** [1 / scale.power for scale in prior.scales]
    conditional = Conditional(model.factor, prior, observed=False)
    scores = rng.standard_normal((count, model.factor.n_coef))
    return np.hstack([colour(conditional, conditional.shear(np.log(scales)), scores), scales])
