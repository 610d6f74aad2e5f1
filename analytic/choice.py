"""Which rule integrates a problem: the most accurate one that is cheap."""

import math
from collections.abc import Mapping

import numpy as np

from linbayes.analytic.gaussian.solver import Solver
from linbayes.analytic.quadrature.grid_search import find_grid
from linbayes.analytic.quadrature.rules import GridRule, PanelRule
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.failure import NotConvergedError
from linbayes.analytic.rules.rule import DensityRule, PointRule
from linbayes.analytic.rules.survey import Surveyor, of_regression
from linbayes.analytic.rules.tails import Tails, require_proper
from linbayes.models.problem import Problem
from linbayes.models.types import Array

#: The most error that is accepted by default, in posterior sds and in the log evidence.
TOLERANCE = 0.01

MAX_HYPERPARAMETERS = 50

#: Product rules serve up to this many hyperparameters; by default, panels serve one fewer.
MAX_PRODUCT = 3

#: Sobol points would need millions of nodes to do better than this, so a product rule is used
#: wherever there is one, whatever it costs.
SOBOL_LIMIT = 1e-4

#: By the number of hyperparameters, the seconds for which a product rule is worth its accuracy.
PRODUCT_SECONDS = {1: 20.0, 2: 20.0, 3: 0.4}

#: About how many nodes panels take for each hyperparameter.
PANEL_NODES = 250


def integrate(solver: Solver, tolerance: float = TOLERANCE, at: Array | None = None) -> DensityRule:
    """The posterior of θ; or with `at`, all its mass on that point."""
    density, count = Density(solver), len(solver.problem.hyperparameters)
    if at is not None or not count:
        return PointRule(density, solver.landscape.bends[:, 0] if at is None else at)
    return rule_for(density, require_proper(density), of_regression, tolerance)


def rule_for(
    density: Density,
    tails: Tails,
    survey: Surveyor,
    tolerance: float,
    budget: Mapping[int, float] = PRODUCT_SECONDS,
) -> DensityRule:
    solver, count = density.solver, len(density.hyperparameters)
    if not count:
        return PointRule(density, np.empty(0))
    if count <= MAX_PRODUCT and density.problem.reports_separately:
        tight = tolerance < SOBOL_LIMIT
        seconds = math.inf if tight else budget[count]
        affordable = seconds / solver.landscape.shared_node_seconds
        if (found := find_grid(density, density.powers(tails.orders), affordable)) is not None:
            return GridRule(density, tails, *found)
        if tight or (count < MAX_PRODUCT and PANEL_NODES**count < affordable):
            try:
                return PanelRule(density, tails)
            except NotConvergedError:  # rounding in a far corner can deny them their nine digits
                if tight or count == 1:
                    raise
    return _scattered(density, survey, tolerance)


def scattered(rule: DensityRule, survey: Surveyor, tolerance: float) -> DensityRule:
    """The rule, or one whose nodes serve a quantile of any function, as a product's do not."""
    return _scattered(rule.density, survey, tolerance) if isinstance(rule, PanelRule) else rule


def _scattered(density: Density, survey: Surveyor, tolerance: float) -> DensityRule:
    from linbayes.analytic.sobol.rule import SobolRule  # spares importing scipy.stats

    density = Density(density.solver.for_scattered_nodes())
    return SobolRule(density, survey(density), tolerance)


def has_exact_posterior(problem: Problem) -> bool:
    return len(problem.hyperparameters) <= MAX_HYPERPARAMETERS


def require_few(problem: Problem, observed: bool = True) -> None:
    if has_exact_posterior(problem):
        return
    way_out = (
        "Use draws = model.sample(), and model.from_draws(draws) to summarise and predict"
        if observed
        else "Draw from its prior with pm.sample_prior_predictive(model=model.to_pymc())"
    )
    raise ValueError(
        f"This model has {len(problem.hyperparameters):,} hyperparameters, which is beyond "
        f"quadrature: that takes at most {MAX_HYPERPARAMETERS}. {way_out}."
    )
