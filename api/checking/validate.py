"""Judging draws against the exact posterior."""

from numbers import Real
from typing import TYPE_CHECKING

from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.gaussian.solver import Solver
from linbayes.analytic.rules.choice import has_exact_posterior
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.tails import require_proper
from linbayes.checking.exact import exact, library_of
from linbayes.checking.report import Report
from linbayes.inference.validation.judgement import judge
from linbayes.regression import Regression
from linbayes.results.draws import DrawsLike, Names, naming_of, read_for_verdict, require_complete
from linbayes.results.posterior import Posterior
from linbayes.results.user_model.draws import match, read_variables
from linbayes.results.user_model.posterior import ModelInternals, ModelPosterior

if TYPE_CHECKING:
    import bambi
    import pymc as pm

#: Below this, the thresholds lie farther out than the exact CDFs resolve.
MIN_LEVEL = 1e-6

type Truth = Posterior | Regression | ModelPosterior | pm.Model | bambi.Model


def validate(
    draws: DrawsLike,
    posterior: Truth,
    *,
    level: float = 0.01,
    names: Names | None = None,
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
        name that is mapped to None is ignored.
    """
    check_level(level)
    if library_of(posterior):
        posterior = exact(posterior)
    if isinstance(posterior, ModelPosterior):
        return _against_own_model(draws, posterior.internals, level, names)
    if not isinstance(posterior, Posterior | Regression):
        raise TypeError(
            "validate takes the draws first, and then model.exact() or the model itself, not a "
            f"{type(posterior).__name__}."
        )
    internals = posterior.internals
    problem, labels = internals.model.problem, internals.labels
    read = read_for_verdict(draws, labels, names)
    truth: Exact | Solver
    if has_exact_posterior(problem):
        truth = internals.exact
    else:
        truth = solver_for(problem)
        # An improper posterior can have proper conditionals, which draws could match.
        require_proper(Density(truth))
        require_complete(
            read,
            labels,
            "This model has too many scales for an exact posterior, so each scale is tested "
            "given everything else, and the weights given all the scales.",
        )
    return Report(
        naming_of(labels, read), internals.title, read, truth, judge(read, truth, level), level
    )


def assert_matches(
    draws: DrawsLike,
    posterior: Truth,
    *,
    level: float = 0.01,
    names: Names | None = None,
) -> None:
    """Raise an `AssertionError` that holds the report, unless `validate` says "pass"."""
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = validate(draws, posterior, level=level, names=names)
    if report.verdict != "pass":
        raise AssertionError(f"{report.reason}\n\n{report}")


def _against_own_model(
    draws: DrawsLike, internals: ModelInternals, level: float, names: Names | None
) -> Report:
    given, title = read_variables(draws, internals.exact.reading.variables, names), internals.title
    read, truth, naming = match(given, internals.exact)
    judgement = judge(read, truth, level)
    # The sampler may have found a mode that the rule did not.
    if judgement.findings and (wider := internals.exact.including(read.scales, read.scale_index)):
        read, truth, naming = match(given, wider)
        judgement = judge(read, truth, level)
        title += ", with a mode that only the draws revealed"
    return Report(naming, title, read, truth, judgement, level)


def check_level(level: object) -> None:
    if isinstance(level, bool) or not isinstance(level, Real):
        raise TypeError(f"level must be a number such as 0.01, not {level!r}.")
    if not MIN_LEVEL <= float(level) <= 0.5:
        raise ValueError(
            f"level is how often a correct sampler may fail, from {MIN_LEVEL:g} to 0.5, such as "
            f"0.01, not {level!r}."
        )
