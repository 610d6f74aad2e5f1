"""Single values for the hyperparameters: the evidence's maximum, and the posterior's mode.

Each is the highest of the peaks that the search for modes finds, polished. The evidence can also be
highest where a scale is 0, which no climb in its log reaches, so each scale is then tried at 0.
"""

from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from linbayes.analytic.gaussian.solver import Solver
from linbayes.analytic.rules.ascent import Ascent, Objective
from linbayes.analytic.rules.density import RegressionDensity
from linbayes.analytic.rules.modes import find_modes
from linbayes.analytic.rules.region import region_of
from linbayes.analytic.rules.tails import STRAIGHT, evidence_rates, require_proper
from linbayes.models.priors.support import WHOLE_LINE, Support
from linbayes.models.types import Array, Mask

#: A scale counts as 0 if shrinking it by this many nats, which leaves 4e-11 of its variance, loses
#: less than this share of the log evidence.
VANISHING_NATS, VANISHING_LOSS = 12.0, 1e-10


class Maximum(NamedTuple):
    theta: Array
    vanishing: Mask
    """The scales whose best value is 0. `theta` holds one that is as good as 0."""


class _Unbounded(RegressionDensity):
    """With θ free to leave the hyperpriors' supports."""

    @cached_property
    def supports(self) -> list[Support]:
        return [WHOLE_LINE] * len(self.hyperparameters)


def evidence_maximum(solver: Solver) -> Maximum:
    """The global maximum of p(y | θ), whatever the hyperpriors."""
    density, problem, evidence = _Unbounded(solver), solver.problem, solver.log_evidence
    if not (count := len(problem.hyperparameters)):
        return Maximum(np.empty(0), np.empty(0, dtype=bool))
    _require_bounded(density)
    best = _highest(density, evidence)
    here, *without = evidence(np.vstack([best, best - VANISHING_NATS * np.eye(count)]))
    as_good = here - VANISHING_LOSS * (1 + abs(here))
    vanishing = density.scales & (np.array(without) > as_good)
    if problem.ends_with_sigma and vanishing[-1]:
        # The solvers work in units of σ, so it is held at the largest value that is as good as 0.
        larger = best + np.outer(np.arange(STRAIGHT), problem.noise_scales)
        best = larger[np.cumprod(evidence(larger) > as_good).sum() - 1]
    return Maximum(np.where(vanishing & density.term_scales, -np.inf, best), vanishing)


def _require_bounded(density: RegressionDensity) -> None:
    """An error if the evidence rises for ever as some σ vanishes."""
    problem, solver = density.problem, density.solver
    for k in np.flatnonzero(problem.noise_scales & solver.landscape.may_fit_exactly):
        (rate,) = evidence_rates(density, -np.eye(len(density.scales))[[k]])
        if rate < 0 or problem.statistics.n - len(problem.flat_index) < 1:
            raise ValueError(
                "The model fits the data perfectly, so the evidence has no maximum in "
                f"{density.hyperparameters[k]}. Give sigma as a number, or use exact()."
            )


def posterior_mode(solver: Solver) -> Array:
    """The θ of highest posterior density, which may be on the edge of a hyperprior."""
    density = RegressionDensity(solver)
    if not density.hyperparameters:
        return np.empty(0)
    require_proper(density)
    return _highest(density, density)


def _highest(density: RegressionDensity, function: Objective) -> Array:
    """The θ within the density's support at which a function of θ is highest."""
    ascent = Ascent(lambda v: function(density.squeeze(v)[0]), density.scales)
    height = attrgetter("height")
    modes = find_modes(ascent, region_of(density), weight=height).peaks
    best = max(map(ascent.polished, modes), key=height)
    return np.asarray(density.squeeze(best.position[None])[0][0])
