"""Default priors that yield to the data.

The usual defaults are scaled to the spread of y. That is too narrow where large effects cancel, or
where a few rows speak for a group, so each is widened to what a `pilot` fit needs of it. A crowded
design is meant to be shrunk, and there the evidence chooses how.
"""

from dataclasses import replace

from linbayes.analytic.exact import Exact
from linbayes.analytic.pilot import widening
from linbayes.models.design.base import Design
from linbayes.models.prior_set import PriorSet
from linbayes.models.priors.fixed.scaled import Standardized, Whitened, is_crowded
from linbayes.models.statistics.factor import Statistics

#: The gain in log evidence at which `Whitened` replaces `Standardized`. Noisy crowded tables, which
#: `Standardized` predicts better, do not reach it.
WHITENED_LEAD = 2.0

#: An eighth of that gain is accurate enough to choose by, and takes a fraction of a fit's nodes.
ROUGH_TOLERANCE = WHITENED_LEAD / 8


def choose_defaults(given: PriorSet, design: Design, statistics: Statistics) -> PriorSet:
    """The priors to use. They depend on the rows through their statistics alone."""
    usual, defaults = given.with_defaults(design, statistics, {}), given.defaults(design)
    if not defaults:
        return usual
    data = usual.data_scales(design, statistics)
    if not is_crowded(data):
        factors = widening(usual, defaults, design, statistics)
        return given.with_defaults(design, statistics, factors) if factors else usual
    # With no row to spare, whitened columns can mimic the noise exactly, whatever the response.
    if "slopes" in defaults and data.design.width < statistics.n_rows:
        return _likelier_shrinkage(usual, design, statistics)
    return usual


def _likelier_shrinkage(usual: PriorSet, design: Design, statistics: Statistics) -> PriorSet:
    """`Standardized` suits slopes of like size, and `Whitened` large ones that cancel."""
    own = usual.weights
    assert isinstance(own, Standardized)
    other = replace(
        usual, weights=Whitened(own.alpha, overrides=own.overrides, intercept=own.intercept)
    )
    try:
        first, second = (
            Exact(each.problem(design, statistics), tolerance=ROUGH_TOLERANCE).log_evidence
            for each in (usual, other)
        )
    except ValueError:  # there is no evidence to go by, and the model may still be sampled
        return usual
    return other if second - first > WHITENED_LEAD else usual
