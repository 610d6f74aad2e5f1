"""Whether repeated estimates of the log evidence scatter about the exact one.

Importance sampling and SMC are unbiased for Z, so their log Ẑ, of variance s², is low by s²/2 if it
is normal. Other methods aim at log Z itself. So the mean of log Ẑ − log Z may lie anywhere in

    [−s²/2, 0],

and the bias is how far it lies outside. Each end has a one-sided t test. That of the lower end
allows for the error of s²/2, whose variance is s⁴ / 2(n − 1).
"""

import math
from typing import NamedTuple

from scipy.special import stdtrit

from linbayes.models.types import Array

#: A test that could miss this bias is too blunt for a pass. A half-normal's lost factor is log 2.
MAX_MISSABLE_BIAS = 0.5

#: Estimates in single precision are off by about this share of their size.
SINGLE_PRECISION = 2e-7


class EvidenceCheck(NamedTuple):
    exact: float
    mean: float
    sd: float
    n_estimates: int
    failed: bool
    missable: float
    """The bias that would be caught 95% of the time; with a tolerance, a bound on the bias."""
    allowed: float
    """The most that `missable` may be in a pass."""

    @property
    def sharp(self) -> bool:
        return self.missable <= self.allowed


def check_evidence(
    estimates: Array, exact: float, error: float, level: float, tolerance: float | None
) -> EvidenceCheck:
    """`error` bounds that of `exact`. One estimate alone is taken to have no noise."""
    n, mean = len(estimates), float(estimates.mean())
    variance, freedom = float(estimates.var(ddof=1)) if n > 1 else 0.0, max(n - 1, 1)
    above, below = mean - exact, exact - mean - variance / 2
    se_above, se_below = (
        math.sqrt(variance / n),
        math.sqrt(variance / n + variance**2 / 2 / freedom),
    )
    t, slack = -float(stdtrit(freedom, level / 2)), error + SINGLE_PRECISION * abs(exact)
    failed = max(above - t * se_above, below - t * se_below) > slack + (tolerance or 0.0)
    if tolerance is None:
        reach = (t + float(stdtrit(freedom, 0.95))) * se_below + variance / 2
    else:
        reach = max(above + t * se_above, below + t * se_below, 0.0)
    allowed = tolerance or MAX_MISSABLE_BIAS
    return EvidenceCheck(exact, mean, math.sqrt(variance), n, failed, reach + slack, allowed)
