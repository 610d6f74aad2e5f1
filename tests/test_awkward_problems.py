"""The first of the generated awkward problems. benchmarks/awkward_problems.py runs many more."""

import numpy as np
import pytest
from awkward import problem, yielding
from awkward.comparison import compare, oracle_for, quantile_errors
from awkward.related import RELATED

from linbayes.analytic.choice import TOLERANCE

#: About one problem in a hundred may pass `.error`, so a test holds each to a multiple of it.
MULTIPLE = 3

#: The bounds of docs/accuracy.md at the default tolerance: in sds, and in probability.
QUANTILE_ERRORS = {"weights": 0.02, "hyperparameters": 0.01}

#: The oracle's effort: enough to judge that multiple of the default tolerance.
MAX_NODES = 2**15

#: A weight with a rare large variance; AR(1) errors that can stand in for a level, twice; a
#: correlation that rarely flips; a σ that can vanish into rounding, twice; a bounded τ; a
#: prior's ridge; a covariance that is all but singular; a far mode where only α is on;
#: parts of few rows beside nearly dependent columns; and a surrogate with a false peak.
HARD_SEEDS = 37, 54, 760, 76, 298, 440, 306, 351, 860, 928, 117, 948

#: What made a seed hard, where another option wins it.
PINNED = {760: {"memory": "AR1, series"}}

#: Surfaces with few other hyperparameters, so that the oracle can judge them.
SURFACES = {
    seed: {"smooth": "te(x, z)", "groups": "none", "variance": "se"} for seed in range(1000, 1003)
}

CASES = {seed: {} for seed in [*range(24), *HARD_SEEDS]} | PINNED | SURFACES
CASES = {seed: pinned | {"related": "none"} for seed, pinned in CASES.items()}

#: Each kind of related levels, alone and on few rows, since the oracle's cost is their cube.
ALONE = {"rows": "15 to 25", "groups": "none", "smooth": "none", "memory": "independent"}
CASES |= {seed: ALONE | {"related": kind} for seed, kind in enumerate([*RELATED][1:], 1100)}

#: A light plateau of σ, where rounding is large, holds much of τ's variance.
CASES[3117] = {"rows": "15 to 25", "groups": "none", "smooth": "none"}

#: In a part of few rows, rounding leaves the effects' products exactly singular.
CASES[3198] = {}


def is_quick(case):
    """With no term that has a scale, at most σ and ρ are unknown."""
    strata = case.kinds["variance"] == "sigma_by" or case.noise.visits is not None
    return not case.effects and case.kinds["smooth"] == "none" and not strata


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=str(case.seed), marks=() if is_quick(case) else pytest.mark.long)
        for case in (problem(seed, **pinned) for seed, pinned in CASES.items())
    ],
)
def test_the_answer_its_error_and_the_defaults(case):
    posterior = case.model().exact()
    answer = oracle_for(case, posterior, multiples=[MULTIPLE], max_nodes=MAX_NODES)
    comparison = compare(posterior, answer)
    assert comparison.within(MULTIPLE) is not False, comparison
    for kind, (_, least) in quantile_errors(posterior, answer).items():
        assert least < QUANTILE_ERRORS[kind]
    if yielding.applies(case, posterior):
        assert yielding.breaches(case, posterior) == []
    if comparison.most > MULTIPLE * max(posterior.error, TOLERANCE):
        pytest.skip(f"The oracle can bound the error only by {comparison.most:.2g}.")


@pytest.mark.parametrize(
    ("seed", "pinned"),
    [
        (3103, {}),
        (4012, {"prior": "half-Cauchy", "levels": "two", "variance": "sigma_by"}),
        (4049, {"prior": "learned alpha"}),
    ],
)
def test_a_variance_that_settles_only_far_out_is_finite(seed, pinned):
    """Under a heavy tail, beside large group effects, several sigmas or a singular matrix."""
    posterior = problem(seed, **pinned).model().exact(tolerance=0.1)
    assert np.isfinite(posterior.sd["w"]).all()
    assert np.isfinite(posterior.sd["tau"]).all()
