"""What a smooth adds past the range that it was fitted on, where no weight of it can bend.

The penalty ∫ f″² says that f″ is white noise. So at a distance d past the end, the curve is its
tangent there plus an integrated Wiener process, which the data know nothing of:

    g(d) = τ · ∫ (d − t)₊ dW(t),    Var g(d) = τ² · d³ / 3.

A row may be any combination Σ cᵢ · g(dᵢ), as a slope or a total is. Its variance is
τ² · ∫ h(t)² dt, where h(t) = Σ cᵢ · (dᵢ − t)₊ is straight between the dᵢ. Integrating h, and not
summing covariances, keeps the digits of a difference over a tiny step.

Source: Wahba (1978), "Improper Priors, Spline Smoothing and the Problem of Guarding Against Model
Errors in Regression".
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from linbayes.models.scatter import OfTheta, Scatter
from linbayes.models.types import Array, Indices


@dataclass(frozen=True, eq=False)
class NewBends(Scatter):
    """Past one end of one curve. The only source is τ²."""

    coefficients: sparse.csr_array
    """c, shaped (row, distance)."""
    distances: Array
    """Distinct, from the farthest to the nearest."""

    @classmethod
    def of(cls, distances: Array, multipliers: Array, variances: OfTheta) -> "NewBends":
        """For rows that are each a multiple of g at their distance, if that is positive."""
        rows = np.flatnonzero(distances > 0)
        negated, place = np.unique(-distances[rows], return_inverse=True)
        c = sparse.csr_array((multipliers[rows], (rows, place)), (len(distances), len(negated)))
        return cls(_unit_variances(c, -negated), variances, c, -negated)

    def take(self, rows: slice | Indices) -> Self:
        return replace(super().take(rows), coefficients=self.coefficients[rows])

    def combine(self, matrix: sparse.csr_array) -> "NewBends":
        c = sparse.csr_array(matrix @ self.coefficients).sorted_indices()
        return replace(self, loadings=_unit_variances(c, self.distances), coefficients=c)

    def between(self, theta: Array, weights: Array) -> Array:
        c, gaps = self._in_use()
        rises = c.toarray().cumsum(axis=1) * gaps
        root = np.hstack(_roots(rises.cumsum(axis=1), rises, gaps))
        return np.asarray(weights @ self.variances(theta) * (root @ root.T))

    def draw(self, theta: Array, rng: np.random.Generator) -> Array:
        c, gaps = self._in_use()
        gaps = gaps[::-1]  # a path is drawn outward
        turns, wiggles = rng.standard_normal((2, len(theta), len(gaps))) * np.sqrt(gaps)
        mean_slopes = turns.cumsum(axis=1) - turns / 2 + wiggles / np.sqrt(12)
        paths = (mean_slopes * gaps).cumsum(axis=1)[:, ::-1]
        return np.asarray(np.sqrt(self.variances(theta)) * (paths @ c.T))

    def _in_use(self) -> tuple[sparse.csr_array, Array]:
        """c at the distances that some row has, and the gap from each of them to the next."""
        used = np.unique(self.coefficients.indices)
        return self.coefficients[:, used], -np.diff(self.distances[used], append=0.0)


def _unit_variances(c: sparse.csr_array, distances: Array) -> Array:
    """∫ h² for each row of c, whose entries are in order. Shaped (row, 1)."""
    rows, far = c.tocoo().row, distances[c.indices]
    gaps = far - pd.Series(far).groupby(rows).shift(-1, fill_value=0.0).to_numpy()
    rises = _running_sums(c.data, rows) * gaps
    level, tilt = _roots(_running_sums(rises, rows), rises, gaps)
    return np.bincount(rows, level**2 + tilt**2, c.shape[0]).astype(float)[:, None]


def _running_sums(values: Array, rows: NDArray[np.integer]) -> Array:
    return np.asarray(pd.Series(values).groupby(rows).cumsum())


def _roots(ends: Array, rises: Array, gaps: Array) -> tuple[Array, Array]:
    """Two numbers whose squares sum to ∫ h² over a gap, where h rises to `ends` in a line."""
    return (ends - rises / 2) * np.sqrt(gaps), rises * np.sqrt(gaps / 12)
