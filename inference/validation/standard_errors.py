"""How far the mean of a correlated series can stray, and how well that is known."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from linbayes.models.types import Array

#: Draws are first summed into about this many batches. That is cheaper than working on every lag,
#: and it lifts a faint, slow drift above the noise at which the sum over lags is cut off.
BATCHES = 512


class Averages(NamedTuple):
    """One entry for each series."""

    mean: Array
    variance: Array
    time: Array
    """The integrated autocorrelation time: draws for each effective draw."""
    freedom: Array
    """The degrees of freedom of `time`, which is itself an estimate."""


def average(series: Array) -> Averages:
    """Of series shaped (series, chain, draw), by Geyer's initial monotone sequence.

    Deviations are taken from the mean of all chains, so chains that disagree lengthen the time.
    """
    _, chains, draws = series.shape
    mean = series.mean(axis=(1, 2))
    deviations = series - mean[:, None, None]
    variance = np.einsum("scd,scd->s", deviations, deviations) / (chains * draws)

    length = min(draws, math.ceil(BATCHES / chains))
    sums = np.add.reduceat(deviations, np.arange(length) * draws // length, axis=2)
    size = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(sums, size)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
    lagged = fft.irfft(power, size)[:, : length + length % 2] / (chains * draws)

    pairs = np.minimum.accumulate(lagged[:, ::2] + lagged[:, 1::2], axis=1).clip(0)
    long_run = 2 * pairs.sum(axis=1) - lagged[:, 0]
    last_lag = np.clip(2 * np.count_nonzero(pairs, axis=1) - 1, 0, length - 1)
    window = 1 + last_lag * (2 - (last_lag + 1) / length)
    freedom = np.maximum(chains * length / window - 1, 1.0)
    # Subtracting the mean took one degree of freedom's worth out of the sum.
    time = long_run * (1 + 1 / freedom) / np.where(variance > 0, variance, np.inf)
    # ArviZ's bound on how much antithetic chains may gain.
    return Averages(mean, variance, np.maximum(time, 1 / math.log10(chains * draws + 9)), freedom)
