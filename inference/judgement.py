"""Which tests a set of draws allows, and what they find."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from linbayes.analytic.conditional import Conditional
from linbayes.analytic.exact import Exact
from linbayes.inference import scores
from linbayes.inference.draws import Draws
from linbayes.inference.score_tests import Family, Kind, one_at_a_time, products
from linbayes.inference.scores import MAX_JOINT, Scores, Subject
from linbayes.models.blocks import Blocks

#: How the level is split between the kinds of test (Bonferroni). A small shift of one mean is the
#: hardest of the common errors to see, so it gets the most.
SHARES: dict[Kind, float] = {
    "mean": 0.35, "spread": 0.2, "tails": 0.1, "skew": 0.05, "outlier": 0.05, "product": 0.25,
}  # fmt: skip

#: A scale may be this far past a bound, relatively, which single precision can cause.
BOUND_SLACK = 1e-6


class Defect(NamedTuple):
    """Something that no sample of the posterior holds."""

    kind: Literal["not finite", "outside", "constant"]
    parameter: int
    """Its position in `Draws.series`."""
    number: int
    """Of draws; of chains if they are constant."""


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

    @property
    def failed(self) -> bool:
        return bool(self.defects or self.findings)


def judge(draws: Draws, truth: Exact | Conditional, level: float) -> Judgement:
    """Against the exact posterior or, for complete draws, the weights given the scales."""
    conditional = truth.conditional if isinstance(truth, Exact) else truth
    if defects := _defects(draws, conditional.prior):
        return Judgement(defects)
    return decide(*_plan(draws, truth if isinstance(truth, Exact) else None, conditional), level)


def decide(own: int, singles: Scores, pairs: list[Family], level: float) -> Judgement:
    """Test each score, and hold all tests to one level. The first `own` are the parameters'."""
    families = one_at_a_time(singles)
    slowest = int(families[0].ess.argmin())
    least = float(families[0].ess[slowest])
    # Whatever mixes slowest may leak into any other statistic, too faintly to show in its own ESS.
    families = [family.no_surer_than(least) for family in (*families, *pairs)]

    kinds = [family.kind for family in families]
    total = sum(SHARES[kind] for kind in set(kinds))
    levels = [level * SHARES[kind] / total / kinds.count(kind) for kind in kinds]
    findings = [
        Finding(f.kind, f.subjects[i], float(f.size[i]), abs(f.error[i]) / f.standard_error[i])
        for f, share in zip(families, levels, strict=True)
        for i in f.rejected(share)
    ]
    shift, square = (float(families[k].detectable(levels[k])[:own].max()) for k in (0, 1))
    # An sd too large by a factor r has the error r² − 1, and r² times the standard error.
    spread = (1 - square) ** -0.5 - 1 if square < 1 else np.inf
    n_tests = sum(len(f.subjects) if f.kind == "outlier" else f.count for f in families)
    return Judgement((), tuple(findings), n_tests, singles.single(slowest), (shift, spread))


def _plan(
    draws: Draws, exact: Exact | None, conditional: Conditional
) -> tuple[int, Scores, list[Family]]:
    """How many leading scores stand for one parameter each; all scores; the tests of products."""
    n_weights, n_scales = len(draws.weight_index), len(draws.scale_index)
    all_scales = n_scales == len(conditional.prior.scales)
    singles, pairs = Scores([], draws.series[:0]), []
    if exact is None:
        scales = scores.of_scale_ranks(draws)
    else:
        singles = scores.of_parameters(exact, draws)
        scales = singles[n_weights:]
        if n_scales > 1:
            pairs.append(products(scales, None, scores.scale_products(exact, draws.scale_index)))

    given = None
    if all_scales and n_weights == conditional.factor.n_coef:
        given = scores.whitened(conditional, draws)
        distances = scores.distance(given)
        runs = (given[start : start + MAX_JOINT] for start in range(0, n_weights - 1, MAX_JOINT))
        pairs += [products(run) for run in runs]
    elif exact is not None:
        if n_weights > 1:
            singles += scores.of_contrasts(exact, draws)
        if all_scales and n_weights and n_scales:
            given = scores.given_scales(exact, draws)
            distances = scores.distance_of_each(given)
    if given is not None:
        singles += given + distances
        if n_scales:
            pairs += [products(given, scales), products(distances, scales)]
    return n_weights + n_scales * (exact is not None), singles, pairs


def _defects(draws: Draws, prior: Blocks) -> tuple[Defect, ...]:
    series, start = draws.series, len(draws.weight_index)
    outside = np.zeros(len(series), dtype=np.intp)
    for row, k in enumerate(draws.scale_index.tolist(), start):
        scale, values = prior.scales[k], series[row]
        low, high = np.array(scale.hyperprior.support) ** (1 / scale.power)
        beyond = (values <= low * (1 - BOUND_SLACK)) | (values > high * (1 + BOUND_SLACK))
        outside[row] = np.count_nonzero(beyond)
    not_finite = np.count_nonzero(~np.isfinite(series), axis=(1, 2))
    constant = (series == series[..., :1]).all(axis=2).sum(axis=1) * (series.shape[2] > 1)
    return (
        *(Defect("not finite", int(j), int(not_finite[j])) for j in not_finite.nonzero()[0]),
        *(Defect("outside", int(j), int(outside[j])) for j in outside.nonzero()[0]),
        *(Defect("constant", int(j), int(constant[j])) for j in constant.nonzero()[0]),
    )
