"""Whether the data determine a combination of the weights, or leave it to the prior."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from linbayes.analytic.mixture.distributions import Matrix
from linbayes.models.data.columns import listing
from linbayes.models.statistics.collinearity import orthonormal_basis
from linbayes.models.statistics.factor import QRFactor
from linbayes.models.types import Array

#: A smaller share of a row outside the span of the data's rows is rounding.
MAX_OUTSIDE = 1e-6


@dataclass(frozen=True)
class Estimability:
    """The data determine c·w only if c lies in the span of their rows. Each array has a row for
    each c, in units of the columns' norms.
    """

    whole: Array
    outside: Array

    @classmethod
    def of(cls, factor: QRFactor, loadings: Array) -> "Estimability":
        rows = factor.rows_about(np.zeros(len(factor.mean)))[:, :-1]
        (to_basis, back), norms = orthonormal_basis(rows), np.linalg.norm(rows, axis=0)
        norms[norms == 0] = 1.0
        outside = (loadings - loadings @ to_basis @ back) * (len(back) < len(norms))
        return cls(loadings / norms, outside / norms)

    def combine(self, matrix: Matrix) -> "Estimability":
        return Estimability(matrix @ self.whole, matrix @ self.outside)

    def notes(self, index: pd.Index) -> list[str]:
        whole, outside = (np.linalg.norm(each, axis=1) for each in (self.whole, self.outside))
        if not (left_open := outside > MAX_OUTSIDE * whole).any():
            return []
        return [
            f"The data cannot determine {listing(list(index[left_open]))}, so the prior does. A "
            "combination of levels has no rows, or columns are dependent: choose levels with at=."
        ]
