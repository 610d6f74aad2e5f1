"""Distributions that have no closed form, by independent draws.

A mean over draws has the standard error sd/√n only if the tails are light enough. Their Pareto
shape k says which moments exist: those of an order below 1/k. So k is estimated from the largest
draws, and a moment that they cannot vouch for is NaN (Vehtari, Simpson, Gelman, Yao and Gabry,
"Pareto smoothed importance sampling", 2024).
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linbayes.analytic.gaussian.functions import Selection
from linbayes.analytic.mixture.distributions import Matrix, check_probabilities
from linbayes.models.data.progress import working
from linbayes.models.types import Array, Mask

#: Past the first shape there is no variance, and so no standard error of a mean. The second is half
#: of the source's 0.7, past which no practical number of draws gives an average, here of squares.
MAX_SHAPE_FOR_MEAN, MAX_SHAPE_FOR_SD = 0.5, 0.35

#: A quantile needs this many draws beyond it, for an error of a third of that probability.
MIN_BEYOND = 10

#: Columns are sorted in blocks of about this many numbers.
BLOCK_ENTRIES = 2**21


@dataclass(frozen=True, eq=False)
class Drawn:
    """As a `Multivariate`. Every answer but `draw` is from the same draws on every call."""

    kept: Callable[[], Iterable[Array]]
    """Those draws of some entries, in chunks shaped (draw, entry)."""
    fresh: Callable[[int, np.random.Generator], Iterable[Array]]
    """So many others."""
    count: int
    rows: Matrix
    """Each as a combination of the entries."""
    log_densities: Callable[[Array], Array] | None = None
    """From a value for each entry, if they have densities."""
    poles: Mask | None = None
    """The entries that are known to have no mean."""

    def take(self, rows: Selection) -> "Drawn":
        return replace(self, rows=self.rows[rows])

    def combine(self, matrix: Matrix) -> "Drawn":
        return replace(self, rows=matrix @ self.rows, log_densities=None)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self._of_rows(self.fresh(n, rng))

    @property
    def mean(self) -> Array:
        return np.asarray(self._moments[0])

    @property
    def sd(self) -> Array:
        return np.asarray(self._moments[1])

    @property
    def mcse(self) -> Array:
        """The standard error of `mean`."""
        return np.asarray(self._moments[2])

    def covariance(self) -> Array:
        with np.errstate(all="ignore"):
            cov = np.atleast_2d(np.cov(self._table, rowvar=False, ddof=0))
        unknown = ~np.isfinite(self.sd)
        cov[unknown], cov[:, unknown] = np.nan, np.nan
        np.fill_diagonal(cov, self.sd**2)
        return cov

    def quantile(self, q: Array) -> Array:
        """NaN where too few draws lie beyond."""
        seen, found = check_probabilities(q) * self.count >= MIN_BEYOND, []
        for block in self._blocks():
            found.append(np.quantile(block, q, axis=0, method="inverted_cdf"))
        return np.where(seen[:, None], np.hstack(found), np.nan)

    def cdf(self, values: Array, upper: bool = False) -> Array:
        beyond = np.greater if upper else np.less_equal
        shares = beyond(self._table, values[..., None, :]).mean(axis=-2)
        return np.where(np.isnan(self._table).any(axis=0), np.nan, shares)

    def logpdf(self, values: Array) -> Array:
        if self.log_densities is None:
            raise ValueError(
                "This comes from draws and has no likelihood of its own, so it has no density. "
                "Use quantile or cdf."
            )
        return np.asarray(self.log_densities(values @ self.rows)[self.rows.indices])

    @cached_property
    def _table(self) -> Array:
        return self._of_rows(self.kept())

    def _of_rows(self, chunks: Iterable[Array]) -> Array:
        with working("Drawing"):
            return np.vstack([(self.rows @ chunk.T).T for chunk in chunks])

    def _blocks(self) -> Iterator[Array]:
        step = max(BLOCK_ENTRIES // self.count, 1)
        for start in range(0, max(self.rows.shape[0], 1), step):
            yield self._table[:, start : start + step]

    @cached_property
    def _moments(self) -> Array:
        """The means, the sds, and the means' errors."""
        found = []
        for block in self._blocks():
            with np.errstate(all="ignore"):
                shape, mean, sd = tail_shape(block), block.mean(axis=0), block.std(axis=0)
            own = np.where(
                shape < MAX_SHAPE_FOR_MEAN, [mean, sd, sd / math.sqrt(len(block))], np.nan
            )
            own[1, shape >= MAX_SHAPE_FOR_SD] = np.nan
            found.append(own)
        moments = np.hstack(found)
        if self.poles is not None:
            moments[:, abs(self.rows) @ self.poles > 0] = [[np.inf], [np.inf], [np.nan]]
        return moments


def tail_shape(draws: Array) -> Array:
    """Of each column's distances from its median; NaN if any is not finite.

    By probability-weighted moments of the 3·√n largest (Hosking and Wallis, "Parameter and quantile
    estimation for the generalized Pareto distribution", 1987). It stays below 1, but nears it.
    """
    count = min(round(3 * math.sqrt(len(draws))), len(draws) // 5)
    distances = np.abs(draws - np.median(draws, axis=0))
    largest = np.sort(np.partition(distances, -count - 1, axis=0)[-count - 1 :], axis=0)
    excess, survival = largest[1:] - largest[0], 1 - (np.arange(count) + 0.65) / count
    first, second = excess.mean(axis=0), survival @ excess / count
    shape = 2 - first / (first - 2 * second)
    # With ties among the largest it is discrete there, as an indicator or a count is.
    discrete = (np.diff(excess, axis=0) == 0).mean(axis=0) > 0.5
    return np.where(np.isfinite(draws).all(axis=0), np.where(discrete, 0.0, shape), np.nan)
