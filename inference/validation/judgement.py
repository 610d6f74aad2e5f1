"""Which tests a set of draws allows, and what they find."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from linbayes.analytic.exact import Integrated
from linbayes.analytic.gaussian.solver import Unknowns
from linbayes.inference.arrangement import copied_chains, stuck_chains
from linbayes.inference.draws import Draws
from linbayes.inference.validation import degenerate, scores
from linbayes.inference.validation.score_tests import Family, Kind, one_at_a_time, products
from linbayes.inference.validation.scores import MAX_JOINT, Scores, Subject
from linbayes.models.types import Array

#: How the level is split between the kinds of test (Bonferroni). A small shift of one mean is the
#: hardest of the common errors to see, so it gets the most. Only a move tests the reach.
SHARES: dict[Kind, float] = {
    "mean": 0.35, "spread": 0.2, "tails": 0.1, "skew": 0.05, "outlier": 0.05, "product": 0.25,
    "low reach": 0.075, "high reach": 0.075,
}  # fmt: skip

#: A scale may be this far past a bound, relatively, which single precision can cause.
BOUND_SLACK = 1e-6

#: Resampling hides the autocorrelation of the draws that it picks from. This is the time that is
#: allowed for it, about that of the squares of NUTS's draws.
HIDDEN_TIME = 2.5

#: The exact posterior's standard error is taken as this share of its `error`, which is a bound.
REFERENCE_SHARE = 0.6

#: Tests that could miss a mean that is off by this many sds are too blunt for a pass.
MAX_MISSABLE = 0.6


class Defect(NamedTuple):
    """Something that no sample of the posterior holds."""

    kind: Literal[
        "not finite", "outside", "unconstrained", "impossible", "constant", "copied", "replayed"
    ]
    parameter: int
    """Its position in `Draws.series`."""
    number: int
    """Of draws; of chains if they are constant or copied."""


class Finding(NamedTuple):
    """A test that rejects."""

    kind: Kind
    subjects: tuple[Subject, ...]
    size: float
    standard_errors: float


@dataclass(frozen=True)
class Judgement:
    defects: tuple[Defect, ...] = ()
    findings: tuple[Finding, ...] = ()
    n_tests: int = 0
    slowest: Scores | None = None
    """The score that mixes slowest, which may be no parameter's own."""
    missable: tuple[float, float] = (np.inf, np.inf)
    """The largest shift of a mean in sds, and relative error of an sd, that is caught less than
    95% of the time."""
    sizes: Array | None = None
    """Each parameter's least effective size in these tests, where it has a marginal score."""

    @property
    def failed(self) -> bool:
        return bool(self.defects or self.findings)

    @property
    def sharp(self) -> bool:
        """Whether finding nothing says enough."""
        return self.missable[0] <= MAX_MISSABLE


def judge(draws: Draws, exact: Integrated, level: float, max_ess: float = np.inf) -> Judgement:
    if defects := find_defects(draws, exact.problem) or unconstrained(draws, exact.problem):
        return Judgement(defects)
    singles, pairs = _plan(draws, exact)
    families, inflation = [*one_at_a_time(singles), *pairs], inflation_of(draws)
    return weigh(len(draws.series), singles, families, level, inflation, exact.error, max_ess)


def inflation_of(draws: Draws) -> float:
    """The factor by which draws that recur raise every variance."""
    return 1 + HIDDEN_TIME * (draws.repeats.design_effect - 1)


def decide(own: int, singles: Scores, pairs: list[Family], level: float) -> Judgement:
    """Of scores that should be standard normal, with nothing else to allow for."""
    return weigh(own, singles, [*one_at_a_time(singles), *pairs], level)


def weigh(
    own: int,
    singles: Scores,
    families: list[Family],
    level: float,
    inflation: float = 1.0,
    reference_error: float = 0.0,
    max_ess: float = np.inf,
) -> Judgement:
    """Hold all tests to one level.

    The first three families test the mean, spread and tails of the `singles`, of which the first
    `own` are the parameters themselves. `inflation` multiplies the variance of every statistic.
    `reference_error` is that of the exact posterior, in sds. No statistic counts for more than
    `max_ess` independent draws.
    """
    families = [family.inflated(inflation) for family in families]
    families = [family.inflated(np.maximum(family.ess / max_ess, 1.0)) for family in families]
    slowest, least = families[0].ess.argmin(keepdims=True), float(families[0].ess.min())
    # Whatever mixes slowest may leak into any other statistic, too faintly to show in its own ESS.
    families = [family.no_surer_than(least) for family in families]
    # The reference is itself like a sample, of 1/variance independent draws.
    variance = (REFERENCE_SHARE * reference_error) ** 2
    families = [family.inflated(1 + family.ess * variance) for family in families]

    kinds = [family.kind for family in families]
    total = sum(SHARES[kind] for kind in set(kinds))
    levels = [level * SHARES[kind] / total / kinds.count(kind) for kind in kinds]
    findings = [
        Finding(f.kind, f.subjects[i], float(f.size[i]), abs(f.error[i]) / f.standard_error[i])
        for f, share in zip(families, levels, strict=True)
        for i in f.rejected(share)
    ]
    shifts, squares = (families[k].detectable(levels[k]) for k in (0, 1))
    sizes = np.array([family.ess[:own] for family in families[:3]]).min(axis=0)
    shift, square = float(shifts[:own].max()), float(squares[:own].max())
    # An sd too large by a factor r has the error r² − 1, and r² times the standard error.
    spread = (1 - square) ** -0.5 - 1 if square < 1 else np.inf
    n_tests = sum(len(f.subjects) if f.kind == "outlier" else f.count for f in families)
    return Judgement((), tuple(findings), n_tests, singles.take(slowest), (shift, spread), sizes)


def _plan(draws: Draws, exact: Integrated) -> tuple[Scores, list[Family]]:
    """All scores, led by one for each parameter; and the tests of products."""
    n_weights, n_scales = len(draws.weight_index), len(draws.scale_index)
    all_scales = n_scales == len(exact.problem.hyperparameters)
    singles, pairs = scores.of_parameters(exact, draws), []
    scales = singles[n_weights:]
    if n_scales > 1:
        pairs.append(products(scales, None, scores.scale_products(exact, draws.scale_index)))
    if all_scales and n_weights == len(exact.weights) > 0:
        whitened = degenerate.resolved(scores.whitened(exact.solver, draws), draws, exact.problem)
        given, more = whitened_plan(whitened, scales)
        return singles + given, pairs + more
    if len(places := degenerate.independent(draws, exact.problem)[: exact.n_independent]) > 1:
        singles += scores.of_contrasts(exact, draws, places[:MAX_JOINT])
    if all_scales and n_weights and n_scales:
        given = scores.given_scales(exact, draws)
        distances = scores.distance_of_each(given)
        singles += given + distances
        pairs += [products(given, scales), products(distances, scales)]
    return singles, pairs


def whitened_plan(given: Scores, scales: Scores) -> tuple[Scores, list[Family]]:
    """Whitened weights are standard normal, and independent of each other and of the scales."""
    distance = scores.distance(given)
    starts = range(0, len(given) - 1, MAX_JOINT)
    pairs = [products(given[start : start + MAX_JOINT]) for start in starts]
    if len(scales):
        pairs += [products(given, scales), products(distance, scales)]
    return given + distance, pairs


def unconstrained(draws: Draws, problem: Unknowns | None) -> tuple[Defect, ...]:
    """An approximate method may have these defects, unlike those of `find_defects`."""
    broken = degenerate.broken_constraints(draws, problem)
    return tuple(Defect("unconstrained", *each) for each in broken)


def find_defects(draws: Draws, problem: Unknowns | None) -> tuple[Defect, ...]:
    series, start = draws.series, len(draws.weight_index)
    outside = np.zeros(len(series), dtype=np.intp)
    for row, k in enumerate(draws.scale_index.tolist(), start):
        assert problem is not None
        (low, high), values = problem.hyperparameters[k].bounds, series[row]
        low, high = low - abs(low) * BOUND_SLACK, high + abs(high) * BOUND_SLACK
        outside[row] = np.count_nonzero((values <= low) | (values > high))
    not_finite = np.count_nonzero(~np.isfinite(series), axis=(1, 2))
    constant = stuck_chains(series)
    defects = (
        *(Defect("not finite", int(j), int(not_finite[j])) for j in not_finite.nonzero()[0]),
        *(Defect("outside", int(j), int(outside[j])) for j in outside.nonzero()[0]),
        *(Defect("constant", int(j), int(constant[j])) for j in constant.nonzero()[0]),
    )
    if defects:
        return defects
    if copied := copied_chains(series):
        return (Defect("copied", *copied),)
    return (Defect("replayed", 0, count),) if (count := draws.repeats.replayed) else ()
