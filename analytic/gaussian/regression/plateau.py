"""Where σ may vanish: if a term has a level for each row, the evidence levels off as it does.

The sparse factor finds the misfit as a difference of squares over σ², whose rounding and jitter
would end that plateau in a rough cliff. So σ is held at a floor, and what that costs is measured.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from linbayes.analytic.gaussian.regression.columns import Columns
from linbayes.models.types import Array

if TYPE_CHECKING:
    from linbayes.analytic.gaussian.regression.sparse_terms import SparseTerms

#: At the floor, rounding moves the log evidence by about this. With a tenth of it, the floor itself
#: would do far more harm to a second-order walk of 1,000 steps.
ROUNDING_AT_FLOOR = 0.016


class Plateau:
    def __init__(self, columns: Columns, terms: "SparseTerms | None") -> None:
        problem, self.log_floor = columns.problem, -math.inf
        if terms is None or not (terms.misfit_rounding and problem.ends_with_sigma):
            return
        statistics, with_rows = problem.statistics, terms.index[terms.squares > 0]
        levels = map(statistics.group_positions, range(len(statistics.group_sizes)))
        saturated = any(np.isin(own, with_rows).sum() >= statistics.n for own in levels)
        tied = any(term.relative_to_sigma for term in problem.terms)
        if saturated and not tied:
            self.log_floor = math.log(terms.misfit_rounding / ROUNDING_AT_FLOOR) / 2

    def held(self, theta: Array) -> Array:
        if self.log_floor == -math.inf:
            return theta
        return np.column_stack([theta[:, :-1], theta[:, -1].clip(self.log_floor)])
