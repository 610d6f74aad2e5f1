"""Which rule integrates a problem: the most accurate one that is cheap.

1. A grid, if the density is smooth and has one mode.
2. Panels, for any other density of one or two hyperparameters; of three, under `SOBOL_LIMIT`.
3. Sobol points, where neither of those product rules is affordable, or where a reported value
   depends on several coordinates, since a product rule's marginals are of one each.

A cost is counted in the solver's operations, so the choice is the same on every machine.
"""

import math
from collections.abc import Mapping

import numpy as np

from linbayes.analytic.gaussian.functions import Coefficients
from linbayes.analytic.gaussian.solver import Solver
from linbayes.analytic.quadrature.nested import Nested
from linbayes.analytic.quadrature.rules import GridRule, PanelRule
from linbayes.analytic.quadrature.trapezoid import find_grid, powers_for
from linbayes.analytic.rules.density import Density, RegressionDensity
from linbayes.analytic.rules.failure import NotConvergedError, not_converged
from linbayes.analytic.rules.modes import Modes
from linbayes.analytic.rules.region import modes_of
from linbayes.analytic.rules.rule import DensityRule, PointRule
from linbayes.analytic.rules.tails import Tails, require_proper
from linbayes.models.problem import Problem
from linbayes.models.types import Array

#: The most error that is accepted by default, in posterior sds and in the log evidence. It is the
#: standard error of a mean over 10,000 independent draws.
TOLERANCE = 0.01

#: A search for modes costs the square of this, and Sobol points lose their edge over random ones.
MAX_HYPERPARAMETERS = 50

#: Product rules serve up to this many hyperparameters: a grid over four has over 10⁷ nodes.
MAX_PRODUCT = 3

#: Sobol points would need millions of nodes to do better than this, so a product rule is used
#: wherever there is one, whatever it costs.
SOBOL_LIMIT = 1e-4

#: By the number of hyperparameters, the operations for which a product rule is worth its accuracy.
#: Up to two, that is as long as a user would wait; for three, about what Sobol points take.
PRODUCT_OPERATIONS = {1: 3.3e10, 2: 1e10, 3: 6.7e8}

#: A grid's error is about 1e-9, but for the light modes that it leaves out. Past this, where
#: a mode is no longer light, panels are tried instead.
MAX_GRID_ERROR = 1e-7

#: Panels take about this many nodes for each hyperparameter: eight panels of 33.
PANEL_NODES = 250

#: Sobol points measure the weights' error on so many across each term; and on so many at either end
#: of all, which a printed summary will ask for anyway.
WATCHED, PRINTED = 8, 30


def integrate(solver: Solver, tolerance: float = TOLERANCE, at: Array | None = None) -> DensityRule:
    """The posterior of a regression's θ; or with `at`, all its mass on that point."""
    density = RegressionDensity(solver)
    if at is not None:
        return PointRule(density, at)
    tails = require_proper(density)
    if found := product_rule(density, tails, tolerance, PRODUCT_OPERATIONS):
        return found
    if (scattered := solver.for_scattered_nodes()) is not solver:
        tails = require_proper(density := RegressionDensity(scattered))
    modes = modes_of(density)
    suited = density.suited_to([*modes.peaks, *modes.shoulders, *modes.plateaus])
    if suited is not density:
        density, modes = suited, modes_of(suited)
    return sobol_rule(density, tails, modes, watched_weights(solver.problem), tolerance)


def product_rule(
    density: Density,
    tails: Tails,
    tolerance: float,
    budget: Mapping[int, float],
    modes: Modes | None = None,
) -> DensityRule | None:
    """None if there is none within the `budget`, which is like `PRODUCT_OPERATIONS`."""
    if not (count := len(density.hyperparameters)):
        return PointRule(density, np.empty(0))
    if count > MAX_PRODUCT or not density.problem.reports_separately:
        return None
    needed = tolerance < SOBOL_LIMIT
    operations = math.inf if needed else budget[count]
    panels = needed or (
        count < MAX_PRODUCT and PANEL_NODES**count * density.grid_operations < operations
    )
    found = find_grid(density, tails.orders, operations, modes)
    if found and (found[1].error < min(MAX_GRID_ERROR, tolerance) or not panels):
        return GridRule(density, tails, *found)
    if panels:
        try:
            # Rounding above their nine digits keeps them halving, so they get twice the budget.
            limited = density if count == 1 else _limited(density, 2 * operations)
            integral = Nested(limited).integral_for_moments(powers_for(density, tails.orders))
            return PanelRule(density, tails, integral)
        except NotConvergedError:  # rounding in a far corner can deny them their nine digits
            if needed or count == 1:
                raise
    return None


def _limited(density: Density, operations: float) -> Density:
    """The same, until it has taken so many."""
    left = operations / density.grid_operations

    def counted(theta: Array) -> Array:
        nonlocal left
        if (left := left - len(theta)) < 0:
            raise not_converged()
        return np.zeros(len(theta)) if density.tilt is None else density.tilt(theta)

    return density.tilted(counted)


def is_product(rule: DensityRule) -> bool:
    """Whether it is a grid or panels."""
    return isinstance(rule, PanelRule)


def sobol_rule(
    density: Density, tails: Tails, modes: Modes, watched: Coefficients, tolerance: float
) -> DensityRule:
    from linbayes.analytic.sobol.rule import SobolRule  # spares importing scipy.stats

    return SobolRule(density, tails, modes, watched, tolerance)


def watched_weights(problem: Problem) -> Coefficients:
    statistics = problem.statistics
    picks = [
        term.index[np.linspace(0, len(term.index) - 1, WATCHED).astype(np.intp)]
        for term in problem.terms
    ]
    index = np.union1d(picks, np.arange(-PRINTED, PRINTED) % statistics.n_coef)
    return Coefficients(index, statistics.n_fixed, statistics.n_coef)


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
