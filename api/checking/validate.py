"""Judging draws against the exact posterior."""

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from linbayes.analytic.choice import has_exact_posterior
from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.gaussian.solver import Solver
from linbayes.analytic.rules.density import RegressionDensity
from linbayes.analytic.rules.failure import NotConvergedError
from linbayes.analytic.rules.tails import require_proper
from linbayes.checking.criteria import Criteria
from linbayes.checking.exact import exact, library_of
from linbayes.checking.report import Report
from linbayes.inference.validation.scale_conditionals import ScaleConditionals
from linbayes.regression import Regression
from linbayes.results.internals import Internals
from linbayes.results.posterior import Posterior
from linbayes.results.sampled.draws import read_draws
from linbayes.results.sampled.opening import DrawsLike
from linbayes.results.sampled.renaming import Names
from linbayes.results.user_model.draws import read_variables, to_judge
from linbayes.results.user_model.posterior import ModelInternals, ModelPosterior

if TYPE_CHECKING:
    import bambi
    import pymc as pm

type Truth = Posterior | Regression | ModelPosterior | pm.Model | bambi.Model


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
    """Test whether draws come from the exact posterior.

    Parameters
    ----------
    draws
        A `DataTree` or its `Dataset`, the path of a netCDF file, or a dict of arrays shaped (chain,
        draw, ...), without warm-up and in the order in which they were drawn. Draws of only some
        parameters are judged on those, and may then hold no variable that goes unread.
    posterior
        The exact posterior, or its model: a PyMC or Bambi model, or a `Regression`. A regression
        with too many scales for `exact` has its weights tested given the scales, and each scale
        given everything else.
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
        posterior = exact(posterior)
    if isinstance(posterior, ModelPosterior):
        if log_evidence is not None:
            _require_evidence(posterior)
        return _against_own_model(draws, posterior.internals, criteria, names)
    if not isinstance(posterior, Posterior | Regression):
        raise TypeError(
            "validate takes the draws first, and then model.exact() or the model itself, not a "
            f"{type(posterior).__name__}."
        )
    internals = posterior.internals
    problem, labels = internals.model.problem, internals.labels
    read, naming = read_draws(draws, labels, names)
    naming.require_all_read()
    truth: Exact | Solver
    if has_exact_posterior(problem) and (criteria.needs_exact or _can_integrate(internals)):
        truth = internals.exact
        if log_evidence is not None:
            _require_evidence(posterior.exact() if isinstance(posterior, Regression) else posterior)
    elif criteria.needs_exact:
        raise ValueError(
            "tolerance= and log_evidence= need an exact posterior, and this model has too many "
            "scales for one. Leave them out, or try the method on a smaller model."
        )
    else:
        truth = solver_for(problem)
        # An improper posterior can have proper conditionals, which draws could match.
        require_proper(RegressionDensity(truth))
        naming.require_complete(
            "This model has too many scales for an exact posterior, so each scale is tested "
            "given everything else, and the weights given all the scales."
        )
    outcome = criteria.apply(read, truth)
    return Report(naming, internals.title, truth, criteria, outcome)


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
    """Raise an `AssertionError` that holds the report, unless `validate` says "pass"."""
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
    if report.verdict != "pass":
        raise AssertionError(f"{report.reason}\n\n{report}")


def _can_integrate(internals: Internals) -> bool:
    """Where the integral fails, and the conditionals are no way out, that is an error."""
    try:
        _ = internals.exact
    except NotConvergedError:
        if not ScaleConditionals.accepts(internals.model.problem):
            raise
        return False
    return True


def _require_evidence(posterior: Posterior | ModelPosterior) -> None:
    _ = posterior.log_evidence  # raises under an improper prior


def _against_own_model(
    draws: DrawsLike, internals: ModelInternals, criteria: Criteria, names: Names | None
) -> Report:
    given, title = read_variables(draws, internals.exact.reading.variables, names), internals.title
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
