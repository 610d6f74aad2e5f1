"""Whether an approximate method is close enough, and how close it is.

With z a parameter's marginal score, its errors are E z and sd(z) − 1, and the method's error is the
largest of them all in size. Draws fail if some error is surely beyond the tolerance, with the level
split over the errors (Bonferroni). They pass if every one is surely within it. That needs no split,
since a method that is too far off passes only if the bound on its worst error is wrong.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from linbayes.analytic.exact import Integrated
from linbayes.inference.draws import Draws
from linbayes.inference.validation import scores
from linbayes.inference.validation.judgement import Finding, Judgement, find_defects, inflation_of
from linbayes.inference.validation.standard_errors import average


class Closeness(NamedTuple):
    """The largest error of any marginal mean, in sds, or relative error of any marginal sd."""

    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True, kw_only=True)
class ClosenessJudgement(Judgement):
    tolerance: float
    closeness: Closeness
    worst: Finding
    """The largest error, be it within the tolerance or not."""

    @property
    def sharp(self) -> bool:
        return self.closeness.upper <= self.tolerance


def judge_closeness(
    draws: Draws, exact: Integrated, level: float, tolerance: float, max_ess: float
) -> Judgement:
    """`max_ess` is the most that the draws can count for."""
    if defects := find_defects(draws, exact.problem):
        return Judgement(defects)
    marginal = scores.of_parameters(exact, draws)
    z, count = marginal.values, len(marginal)
    means = average(z)
    squares = average(np.square(z - means.mean[:, None, None]))
    sds = np.sqrt(squares.mean)
    errors = np.append(means.mean, sds - 1)
    # No less than a normal's: draws that missed the tails would underrate their own noise.
    of_sds = np.maximum(squares.variance / (4 * squares.mean).clip(1e-300), squares.mean / 2)
    variances = np.append(np.maximum(means.variance, 1.0), of_sds)
    ess = z[0].size / np.append(means.time, squares.time) / inflation_of(draws)
    standard_errors = np.sqrt(variances / np.minimum(ess, max_ess)).clip(1e-300)
    freedom = np.minimum(np.append(means.freedom, squares.freedom), max(ess.min(), 1.0))

    sizes = np.abs(errors)
    lower = sizes + stdtrit(freedom, level / 2 / len(sizes)) * standard_errors - exact.error
    upper = sizes - stdtrit(freedom, level) * standard_errors + exact.error

    def finding(i: int) -> Finding:
        subjects, distance = (marginal.subjects[i % count],), sizes[i] / standard_errors[i]
        if i < count:
            return Finding("mean", subjects, float(errors[i]), distance)
        return Finding("spread", subjects, float(errors[i]) + 1, distance)

    return ClosenessJudgement(
        findings=tuple(map(finding, np.flatnonzero(lower > tolerance).tolist())),
        n_tests=len(sizes),
        tolerance=tolerance,
        closeness=Closeness(float(sizes.max()), max(float(lower.max()), 0.0), float(upper.max())),
        worst=finding(int(sizes.argmax())),
    )
