"""The sample autocorrelation of residuals, in series that may have gaps.

r(h) = mean of eᵢ·eⱼ over the pairs that are h steps apart in a series / mean of e².
"""

import numpy as np

from linbayes.models.data.times import Times
from linbayes.models.types import Array, Indices

#: Two years of months and a little more; but no more than a third of the longest series.
MAX_LAG = 26


def autocorrelations(residuals: Array, times: Times) -> tuple[Indices, Array, Array]:
    """The lags that have any pairs, r at each, and how many pairs."""
    order, step = times.order(), times.step()
    e, ticks, series = residuals[order], times.ticks[order], times.series[order]
    most = int(np.clip(np.bincount(series).max() // 3, 2, MAX_LAG))
    sums, pairs = np.zeros((2, most + 1))
    for rows in range(1, most + 1):
        lags = (ticks[rows:] - ticks[:-rows]) // step
        near = (series[rows:] == series[:-rows]) & (lags <= most)
        sums += np.bincount(lags[near], (e[rows:] * e[:-rows])[near], most + 1)
        pairs += np.bincount(lags[near], minlength=most + 1)
    found = np.flatnonzero(pairs)
    return found, sums[found] / pairs[found] / np.mean(e**2), pairs[found]
