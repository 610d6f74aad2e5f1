"""Single values for the hyperparameters: the evidence's maximum, and the posterior's mode."""

from typing import NamedTuple

import numpy as np

from linbayes.analytic.gaussian.solver import Solver
from linbayes.analytic.rules import modes
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.rule import DensityRule
from linbayes.analytic.rules.tails import STRAIGHT, along
from linbayes.models.types import Array, Mask

#: A climb ends when it would gain less than this, which is within 1e-7 sd of the top.
ENOUGH = 1e-14

#: The time that a search for the global maximum may spend on its starts, in seconds.
SEARCH_SECONDS = 1.0

#: A scale counts as 0 if shrinking it by this many nats loses less than this share of the evidence.
VANISHING_NATS, VANISHING_LOSS = 12.0, 1e-10


class Maximum(NamedTuple):
    theta: Array
    vanishing: Mask
    """The scales whose best value is 0. `theta` holds one that is as good as 0."""


def evidence_maximum(solver: Solver) -> Maximum:
    """The global maximum of p(y | θ), whatever the hyperpriors."""
    density, evidence, landscape = Density(solver), solver.log_evidence, solver.landscape
    count = len(density.hyperparameters)
    if not count:
        return Maximum(np.empty(0), np.empty(0, dtype=bool))
    shrink = -np.eye(count)
    for k in np.flatnonzero(solver.problem.noise_scales & landscape.may_fit_exactly):
        near, far = evidence(along(density, shrink[k], STRAIGHT))
        if far - near > 0.25 or solver.problem.statistics.n - len(solver.problem.flat_index) < 1:
            raise ValueError(
                "The model fits the data perfectly, so the evidence has no maximum in "
                f"{density.hyperparameters[k]}. Give sigma as a number, or use exact()."
            )
    best = modes.climb(evidence, modes.starts(density, SEARCH_SECONDS), ENOUGH)[0].position
    here, *without = evidence(np.vstack([best, best + VANISHING_NATS * shrink]))
    as_good = here - VANISHING_LOSS * (1 + abs(here))
    vanishing = density.scales & (np.array(without) > as_good)
    if landscape.ends_with_sigma and vanishing[-1]:
        # The solvers work in units of σ, so it is held at the largest value that is as good as 0.
        larger = best - np.outer(np.arange(0.0, STRAIGHT), shrink[-1])
        best = larger[np.cumprod(evidence(larger) > as_good).sum() - 1]
    of_weights = np.arange(count) < solver.problem.noise_places.start
    return Maximum(np.where(vanishing & of_weights, -np.inf, best), vanishing)


def posterior_mode(rule: DensityRule) -> Array:
    """The θ of highest posterior density, which may be on the edge of a hyperprior."""
    density, (theta, weights) = rule.density, rule.weighted_theta
    if not density.hyperparameters:
        return np.empty(0)
    # The rule's nodes resolve every peak that holds any mass.
    affordable = max(int(SEARCH_SECONDS / density.landscape.shared_node_seconds), 1)
    candidates = theta[np.sort(np.argsort(-weights)[:affordable])]
    start = density.stretch(candidates[[density(candidates).argmax()]])
    (peak,) = modes.climb(lambda v: density(density.squeeze(v)[0]), start, ENOUGH)
    return np.asarray(density.squeeze(peak.position[None])[0][0])
