"""What is amiss in how draws are laid out, whatever their distribution.

Standard errors take chains to be independent, and dependence to lie between neighbouring draws.
Swapped axes, interleaved or copied chains, and resampling each break that. Series are shaped
(parameter, chain, draw).
"""

import numpy as np
from scipy import fft

from linbayes.models.types import Array, Indices

#: The layout shows in any parameter, so this many are looked at, spread over all of them.
PROBES = 8

#: Independent chains follow each other by this many standard errors under once in a million runs.
FOLLOWING = 5.0

#: Interleaved chains show as an autocorrelation that stands out at one lag by at least this.
MIN_SPIKE = 0.05

#: Two chains coincide where they are closer than this share of a step, over the number of chains.
COINCIDENT = 0.01

#: Fewer coincidences than this could be chance.
MIN_COINCIDENCES = 8

#: Repeating a lesser share of the moves, as a restart from a checkpoint does, makes no copy.
MIN_REPLAYED = 0.1


def axes_are_swapped(series: Array) -> bool:
    """Whether each "chain" follows on from the last, more closely than each "draw" does."""
    probes = series[_probes(series)]
    if not np.isfinite(probes).all():
        return False
    centred = probes - np.median(probes, axis=(1, 2), keepdims=True)
    reach = 1e-4 * np.median(np.abs(centred), axis=(1, 2), keepdims=True)
    # Copies of a chain follow each other too, and are another fault.
    distinct = np.append(True, (np.abs(np.diff(centred, axis=1)) > reach).any(axis=(0, 2)))
    sides = np.sign(centred[:, distinct])
    across = (sides[:, 1:] * sides[:, :-1]).mean(axis=(0, 2))
    if across.sum() <= FOLLOWING * np.linalg.norm(across):
        return False
    return sides.shape[2] == 1 or bool(across.mean() > (sides[..., 1:] * sides[..., :-1]).mean())


def interleaved_chains(series: Array) -> int | None:
    """How many chains take turns along the draw axis, as in a flattened (draw, chain); or None.

    A draw then resembles the one that many places back, and none of those between.
    """
    probes, length = series[_probes(series)], series.shape[2]
    # A longer period is a copy, and one of two is what antithetic chains have.
    lags = np.arange(3, length // 10)
    if not len(lags) or not np.isfinite(probes).all():
        return None
    sides = np.sign(probes - np.median(probes, axis=(1, 2), keepdims=True))
    size = fft.next_fast_len(length + lags[-1], real=True)
    power = np.square(np.abs(fft.rfft(sides, size))).sum(axis=(0, 1))
    correlation = fft.irfft(power, size)[: lags[-1] + 1] / sides.size
    between = np.maximum.accumulate(np.abs(correlation[1:]))[lags - 2]
    spikes = correlation[lags] - 2 * between
    found = spikes.max() > MIN_SPIKE + FOLLOWING / np.sqrt(series[0].size)
    return int(lags[spikes.argmax()]) if found else None


def copied_chains(series: Array) -> tuple[int, int] | None:
    """A parameter, and how many of its chains mostly coincide with an earlier one; or None.

    Chains with one seed and different starts draw together, so they need not be equal throughout.
    """
    for j in _probes(series).tolist():
        x = series[j, :, 1:]
        steps = np.minimum(np.abs(np.diff(series[j])), np.abs(x))
        near = COINCIDENT / len(x) * steps
        needed = np.maximum(np.count_nonzero(steps, axis=1) / 2, MIN_COINCIDENCES)
        # Sorting finds the chains that are near any other, which spares comparing all pairs.
        order = x.argsort(axis=0)
        gaps = np.diff(np.take_along_axis(x, order, 0), axis=0, prepend=-np.inf, append=np.inf)
        nearest = np.empty(x.shape)
        np.put_along_axis(nearest, order, np.minimum(gaps[:-1], gaps[1:]), 0)
        suspects = np.flatnonzero((nearest < near).sum(axis=1) >= needed)
        if count := sum(
            bool(((np.abs(x[:c] - x[c]) < near[c]).sum(axis=1) >= needed[c]).any())
            for c in suspects
        ):
            return j, count
    return None


def stuck_chains(series: Array) -> Indices:
    """For each parameter, the chains that never move, unless they are too short for that to tell.

    A Metropolis chain stays put for k steps with a chance of about pᵏ. It stays longer in some
    places than in others, so only a quarter of its length is held against it.
    """
    _, chains, length = series.shape
    stays = np.count_nonzero(series[..., 1:] == series[..., :-1], axis=2)
    constant = (stays == length - 1) & (length > 1)
    p = (stays * ~constant).sum(axis=1) / np.maximum((~constant).sum(axis=1) * (length - 1), 1)
    return np.asarray(constant.sum(axis=1) * (chains * p ** ((length - 1) / 4) < 1e-3))


class Repeats:
    """Draws that recur. Those in a row, as after a rejection, are mere autocorrelation."""

    def __init__(self, series: Array) -> None:
        points = np.ascontiguousarray(series.reshape(len(series), -1).T)
        whole = points.view(np.dtype((np.void, points[0].nbytes)))
        _, labels, counts = np.unique(whole.ravel(), return_inverse=True, return_counts=True)
        moved = np.diff(labels.reshape(series.shape[1:]), prepend=-1).ravel() != 0
        runs = np.diff(np.flatnonzero(moved), append=len(labels))
        self._states = labels[moved]
        self.distinct = len(counts)
        #: The factor by which the others raise a mean's variance: Σ count² / Σ run length².
        self.design_effect = float(counts @ counts / (runs @ runs))

    @property
    def replayed(self) -> int:
        """How many moves repeat an earlier one, if whole stretches recur; else 0.

        A resampled draw recurs among new neighbours, and a copied one among the same.
        """
        states = self._states
        ends = np.sort([states[:-1], states[1:]], axis=0)
        count = len(states) - 1 - len(np.unique(ends[0] * self.distinct + ends[1]))
        recurring = len(states) - self.distinct
        # Among few distinct draws, the same neighbours also meet by chance.
        by_chance = self.design_effect**2
        needed = max(recurring / 2, MIN_REPLAYED * len(states), MIN_COINCIDENCES, 10 * by_chance)
        return count if count > needed else 0


def _probes(series: Array) -> Indices:
    count = len(series)
    return np.linspace(0, count - 1, min(count, PROBES)).round().astype(np.intp)
