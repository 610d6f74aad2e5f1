"""Which tests a set of draws allows, and what they find."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from linbayes.analytic.exact import Integrated
from linbayes.analytic.gaussian.solver import Solver, Unknowns
from linbayes.inference.arrangement import copied_chains, stuck_chains
from linbayes.inference.draws import Draws
from linbayes.inference.validation import scores
from linbayes.inference.validation.scale_conditionals import ScaleConditionals
from linbayes.inference.validation.score_tests import Family, Kind, one_at_a_time, products
from linbayes.inference.validation.scores import MAX_JOINT, Scores, Subject
from linbayes.models.types import Array

#: How the level is split between the kinds of test (Bonferroni). A small shift of one mean is the
#: hardest of the common errors to see, so it gets the most.
SHARES: dict[Kind, float] = {
    "mean": 0.35, "spread": 0.2, "tails": 0.1, "skew": 0.05, "outlier": 0.05, "product": 0.25,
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

    kind: Literal["not finite", "outside", "constant", "copied", "replayed"]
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


def judge(
    draws: Draws, truth: Integrated | Solver, level: float, max_ess: float = np.inf
) -> Judgement:
    """Against the exact posterior or, for complete draws, against the conditionals."""
    if defects := find_defects(draws, truth.problem):
        return Judgement(defects)
    inflation = inflation_of(draws)
    if isinstance(truth, Integrated):
        plan = _exact_plan(draws, truth)
        return decide(len(draws.series), *plan, level, inflation, truth.error, max_ess)
    ranks, given = scores.of_ranks(draws), scores.whitened(truth, draws)
    singles, pairs = _whitened_plan(given, ranks[len(given) :])
    singles += ScaleConditionals(truth.problem, draws).scores()
    return decide(ranks, singles, pairs, level, inflation, max_ess=max_ess)


def inflation_of(draws: Draws) -> float:
    """The factor by which draws that recur raise every variance."""
    return 1 + HIDDEN_TIME * (draws.repeats.design_effect - 1)


def decide(
    own: int | Scores,
    singles: Scores,
    pairs: list[Family],
    level: float,
    inflation: float = 1.0,
    reference_error: float = 0.0,
    max_ess: float = np.inf,
) -> Judgement:
    """Test each score, and hold all tests to one level.

    `own` is how many leading scores are the parameters' marginal ones or, where none is, the
    parameters' ranks. `inflation` multiplies the variance of every statistic.
    `reference_error` is that of the exact posterior, in sds. No statistic counts for more than
    `max_ess` independent draws.
    """
    families = [family.inflated(inflation) for family in (*one_at_a_time(singles), *pairs)]
    families = [family.inflated(np.maximum(family.ess / max_ess, 1.0)) for family in families]
    slowest = int(families[0].ess.argmin())
    least = float(families[0].ess[slowest])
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
    sizes = None
    if isinstance(own, int):
        sizes = np.array([family.ess[:own] for family in families[:3]]).min(axis=0)
        shift, square = float(shifts[:own].max()), float(squares[:own].max())
    else:
        shift, square = _in_marginal_sds(own, singles, shifts, squares, families[0].ess)
    # An sd too large by a factor r has the error r² − 1, and r² times the standard error.
    spread = (1 - square) ** -0.5 - 1 if square < 1 else np.inf
    n_tests = sum(len(f.subjects) if f.kind == "outlier" else f.count for f in families)
    return Judgement((), tuple(findings), n_tests, singles.single(slowest), (shift, spread), sizes)


def _in_marginal_sds(
    ranks: Scores, singles: Scores, shifts: Array, squares: Array, ess: Array
) -> tuple[float, float]:
    """The largest errors in any parameter's own mean and mean square that no score would show.

    Let one parameter's marginal be wrong, and the others follow it as they should. A score that has
    the correlation ρ with it then shows ρ of the error in its mean, and ρ² of that in its square.
    """
    z = singles.values.reshape(len(singles), -1)
    # Among the scores of other parameters, the greatest correlation is this large by chance.
    chance = np.sqrt(2 * math.log(2 * len(z)) / ess)
    subjects = np.array(
        [each.parameters[0] if each.parameters else -1 for each in singles.subjects]
    )
    shift = square = 0.0
    for start in range(0, len(ranks), MAX_JOINT):
        x = ranks.values[start : start + MAX_JOINT].reshape(-1, z.shape[1])
        rho = np.abs(x @ z.T / z.shape[1]).clip(max=1)
        foreign = subjects != start + np.arange(len(x))[:, None]
        rho = (rho - foreign * chance * (1 - rho**2)).clip(0)
        with np.errstate(divide="ignore"):
            shift = max(shift, float((shifts / rho).min(axis=1).max()))
            square = max(square, float((squares / rho**2).min(axis=1).max()))
    return shift, square


def _exact_plan(draws: Draws, exact: Integrated) -> tuple[Scores, list[Family]]:
    """All scores, led by one for each parameter; and the tests of products."""
    n_weights, n_scales = len(draws.weight_index), len(draws.scale_index)
    all_scales = n_scales == len(exact.problem.hyperparameters)
    singles, pairs = scores.of_parameters(exact, draws), []
    scales = singles[n_weights:]
    if n_scales > 1:
        pairs.append(products(scales, None, scores.scale_products(exact, draws.scale_index)))
    if all_scales and n_weights == len(exact.weights) > 0:
        given, more = _whitened_plan(scores.whitened(exact.solver, draws), scales)
        return singles + given, pairs + more
    if min(n_weights, exact.n_independent) > 1:
        singles += scores.of_contrasts(exact, draws)
    if all_scales and n_weights and n_scales:
        given = scores.given_scales(exact, draws)
        distances = scores.distance_of_each(given)
        singles += given + distances
        pairs += [products(given, scales), products(distances, scales)]
    return singles, pairs


def _whitened_plan(given: Scores, scales: Scores) -> tuple[Scores, list[Family]]:
    """Whitened weights are standard normal, and independent of each other and of the scales."""
    distance = scores.distance(given)
    starts = range(0, len(given) - 1, MAX_JOINT)
    pairs = [products(given[start : start + MAX_JOINT]) for start in starts]
    if len(scales):
        pairs += [products(given, scales), products(distance, scales)]
    return given + distance, pairs


def find_defects(draws: Draws, problem: Unknowns) -> tuple[Defect, ...]:
    series, start = draws.series, len(draws.weight_index)
    outside = np.zeros(len(series), dtype=np.intp)
    for row, k in enumerate(draws.scale_index.tolist(), start):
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
