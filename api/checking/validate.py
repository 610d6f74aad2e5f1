"""Judging draws: against the exact posterior where that is affordable, and else by a move."""

import math
import sys
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from linbayes.analytic import choice
from linbayes.analytic.exact import Exact
from linbayes.checking import budget
from linbayes.checking.criteria import Criteria
from linbayes.checking.exact import exact, integrated, library_of
from linbayes.checking.report import Report
from linbayes.inference.validation.moves.function import LogpAndGrad, MovableFunction
from linbayes.inference.validation.moves.regression import MovableRegression
from linbayes.models.data.columns import counted, listing
from linbayes.regression import Regression
from linbayes.results.posterior import Posterior
from linbayes.results.sampled.draws import read_draws, read_points
from linbayes.results.sampled.opening import DrawsLike
from linbayes.results.sampled.renaming import Names
from linbayes.results.user_model.draws import Given, read_variables, to_judge
from linbayes.results.user_model.points import Points
from linbayes.results.user_model.posterior import ModelInternals, ModelPosterior

if TYPE_CHECKING:
    import bambi
    import pymc as pm

type Truth = Posterior | Regression | ModelPosterior | pm.Model | bambi.Model | LogpAndGrad

NEEDS_ALL = "With no exact posterior the draws are moved, which takes every parameter."


def validate(
    draws: DrawsLike,
    posterior: Truth,
    *,
    level: float = 0.01,
    names: Names | None = None,
    log_weights: ArrayLike | None = None,
    log_evidence: ArrayLike | None = None,
    tolerance: float | None = None,
) -> Report:
    """Test whether draws come from a posterior.

    Parameters
    ----------
    draws
        A `DataTree` or its `Dataset`, the path of a netCDF file, or a dict of arrays shaped (chain,
        draw, ...), without warm-up and in the order in which they were drawn. Draws of only some
        parameters are judged on those, and may then hold no variable that goes unread.
    posterior
        The exact posterior; or its model, which is a PyMC or Bambi model or a `Regression`; or a
        function that returns a log density and its gradient, for draws that are one array (chain,
        draw, entry). Where there is no exact posterior, or it would cost far more than sampling
        does, the draws are tested by a reversible move, and the best verdict is "consistent".
    level
        The most often that a correct sampler fails.
    names
        Your variable names mapped to the model's, such as ``{"beta": "w", "s2": "sigma2"}``. A
        name that is mapped to None is ignored. A list in place of a name splits a vector, and a
        function converts it, as in ``{"prec": lambda p: {"sigma": p**-0.5}}``. `names` may also
        be one function of all your variables, or a list for draws that are one array.
    log_weights
        Each draw's log weight, shaped (chain, draw), from importance sampling or SMC. One constant
        may be missing from them all.
    log_evidence
        Estimates of the log evidence, one from each independent run, to test as well.
    tolerance
        For an approximate method: pass if every marginal mean is within this many sds, every
        marginal sd within this share, and `log_evidence` within this much.
    """
    criteria = Criteria.read(level, tolerance, log_weights, log_evidence)
    if library_of(posterior):
        if not criteria.needs_exact:
            return _against_own_model(draws, posterior, criteria, names)
        posterior = exact(posterior)
    if isinstance(posterior, ModelPosterior):
        if log_evidence is not None:
            _require_evidence(posterior)
        given = read_variables(draws, posterior.internals.exact.reading.variables, names)
        return _against_own_posterior(given, posterior.internals, criteria)
    if isinstance(posterior, Posterior | Regression):
        return against_regression(draws, posterior, criteria, names)
    if not callable(posterior):
        raise TypeError(
            "validate takes the draws first, and then a model, its exact posterior, or a function "
            f"that gives a log density and its gradient; not a {type(posterior).__name__}."
        )
    criteria.require_no_exact("a function gives none")
    read, naming = read_points(draws, names)
    movable = MovableFunction.of(read.weights, posterior)
    title = f"a log density of {counted(len(naming.names), 'parameter')}"
    return Report(naming, title, movable, criteria, criteria.apply(read, movable))


def assert_matches(
    draws: DrawsLike,
    posterior: Truth,
    *,
    level: float = 0.01,
    names: Names | None = None,
    log_weights: ArrayLike | None = None,
    log_evidence: ArrayLike | None = None,
    tolerance: float | None = None,
) -> None:
    """Raise an `AssertionError` that holds the report, unless the verdict is "pass" or
    "consistent"."""
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = validate(
        draws,
        posterior,
        level=level,
        names=names,
        log_weights=log_weights,
        log_evidence=log_evidence,
        tolerance=tolerance,
    )
    if report.verdict not in ("pass", "consistent"):
        raise AssertionError(f"{report.reason}\n\n{report}")


def against_regression(
    draws: DrawsLike,
    model: Posterior | Regression,
    criteria: Criteria,
    names: Names | None,
    integrate: bool = True,
) -> Report:
    """Unless `integrate`, the integral has been given up already."""
    internals, problem = model.internals, model.internals.model.problem
    read, naming = read_draws(draws, internals.labels, names)
    naming.require_all_read()
    truth: Exact | MovableRegression | None = None
    if not choice.has_exact_posterior(problem):
        criteria.require_no_exact("this model has too many hyperparameters for one")
    elif isinstance(model, Posterior) or criteria.needs_exact or (integrate and naming.unjudged):
        truth = internals.exact
    elif integrate:
        with budget.within(budget.regression_nodes(problem, read.series[0].size)):
            truth = internals.exact
    if criteria.estimates is not None:
        _require_evidence(model.exact() if isinstance(model, Regression) else model)
    if truth is None:
        naming.require_complete(NEEDS_ALL)
        truth = MovableRegression.of(read, problem)
    return Report(naming, internals.title, truth, criteria, criteria.apply(read, truth))


def _require_evidence(posterior: Posterior | ModelPosterior) -> None:
    _ = posterior.log_evidence  # raises under an improper prior


def _against_own_model(
    draws: DrawsLike, model: "pm.Model | bambi.Model", criteria: Criteria, names: Names | None
) -> Report:
    from linbayes.inference.validation.moves import pymc_model
    from linbayes.models.pymc.reading.model import read

    reading, posterior = read(model, sys.maxsize), None
    given = read_variables(draws, reading.variables, names)
    points, solver = Points(given, reading), pymc_model.block_solver(reading)
    few = reading.n_others <= choice.MAX_HYPERPARAMETERS
    if few and points.lacking:  # no move could take these draws
        posterior = integrated(model, reading)
    elif few and solver is not None:
        costs = solver.operations, pymc_model.gradient_operations(solver)
        count = math.prod(given.matched.values.shape[:2])
        nodes = budget.own_model_nodes(reading.n_others, *costs, count)
        with pymc_model.unless_improper(), budget.within(nodes):
            posterior = integrated(model, reading)
    if posterior is not None:
        return _against_own_posterior(given, posterior.internals, criteria)
    if points.lacking:
        raise ValueError(f"{NEEDS_ALL} The draws lack {listing(points.lacking)}.")
    found, movable, naming = points.movable(solver)
    title = f"a {library_of(model)} model of {reading.block_size + reading.n_others:,} parameters"
    return Report(naming, title, movable, criteria, criteria.apply(found, movable))


def _against_own_posterior(given: Given, internals: ModelInternals, criteria: Criteria) -> Report:
    title = internals.title
    read, truth, naming = to_judge(given, internals.exact)
    outcome = criteria.apply(read, truth)
    # The sampler may have found a mode that the rule did not.
    judged = outcome.draws
    if outcome.judgement.findings and (
        wider := internals.exact.including(judged.scales, judged.scale_index)
    ):
        read, truth, naming = to_judge(given, wider)
        outcome = criteria.apply(read, truth)
        title += ", with a mode that only the draws revealed"
    return Report(naming, title, truth, criteria, outcome)
