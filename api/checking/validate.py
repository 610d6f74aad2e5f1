"""Judging draws against the exact posterior."""

from numbers import Real

from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.gaussian.solver import Solver
from linbayes.analytic.rules.choice import has_exact_posterior
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.tails import require_proper
from linbayes.checking.report import Report
from linbayes.inference.validation.judgement import judge
from linbayes.regression import Regression
from linbayes.results.draws import DrawsLike, Names, read_for_verdict, require_complete
from linbayes.results.posterior import Posterior

#: Below this, the thresholds lie farther out than the exact CDFs resolve.
MIN_LEVEL = 1e-6


def validate(
    draws: DrawsLike,
    posterior: Posterior | Regression,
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
        The exact posterior, or its model. A model with too many scales for `exact` has its weights
        tested given the scales, and each scale given everything else.
    level
        The most often that a correct sampler fails.
    names
        Your variable names mapped to ours, such as ``{"beta": "w", "s2": "sigma2"}``. A name
        that is mapped to None is ignored.
    """
    check_level(level)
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
    return Report(labels, internals.title, read, truth, judge(read, truth, level), level)


def assert_matches(
    draws: DrawsLike,
    posterior: Posterior | Regression,
    *,
    level: float = 0.01,
    names: Names | None = None,
) -> None:
    """Raise an `AssertionError` that holds the report, unless `validate` says "pass"."""
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = validate(draws, posterior, level=level, names=names)
    if report.verdict != "pass":
        raise AssertionError(f"{report.reason}\n\n{report}")


def check_level(level: object) -> None:
    if isinstance(level, bool) or not isinstance(level, Real):
        raise TypeError(f"level must be a number such as 0.01, not {level!r}.")
    if not MIN_LEVEL <= float(level) <= 0.5:
        raise ValueError(
            f"level is how often a correct sampler may fail, from {MIN_LEVEL:g} to 0.5, such as "
            f"0.01, not {level!r}."
        )
