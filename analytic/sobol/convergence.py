"""Adapt a sample to a density, and extend it until its error is within the tolerance.

Each piece m of a `Partition` has a transport of its own, for the density times its share πₘ(v). The
pieces' integrals sum to the whole.

1. Start with a piece for each peak, whose transport is Laplace's approximation.
2. Fit the transports to the sample, and draw a new one that is twice as large. Do so twice at the
   least, and then for as long as the error is far from the tolerance. If the sample does no better
   than random draws would, first start a new piece at its heaviest point.
3. Otherwise double the pieces that make the most error for their size.

With many coordinates, the noise of a fitted transport can outweigh a density's departure from the
normal. So there Laplace's approximation is tried first, as it is.

The transports aim at the density times √(1 + mean z⁴), with z the values' scores. Half the square
of z is an sd's influence function, so that spreads the points as the least variance asks.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linbayes.analytic.rules.ascent import Objective
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.failure import NotConvergedError
from linbayes.analytic.rules.modes import log_leverage
from linbayes.analytic.sobol.partition import Partition
from linbayes.analytic.sobol.pieces import Piece, nearly_normal_scores
from linbayes.analytic.sobol.profiles import Profiles
from linbayes.analytic.sobol.sample import STANDARD_ERRORS, Sample
from linbayes.analytic.sobol.transport import FittedTransport, LaplaceTransport
from linbayes.models.data.progress import forecast
from linbayes.models.types import Array, Mask

#: The first sample's points for each coordinate, and a piece's least: enough to fit a transport.
FIRST_POINTS, MIN_PIECE_POINTS = 128, 64

#: No sample is believed with fewer points than this divided by the tolerance. With half as many,
#: two of 100 awkward problems missed a far region, and quantiles were off by twice the tolerance.
MIN_POINTS = 75

#: The first fit has only Laplace's sample to go by, which can be poor.
MIN_FITS = 2

#: From this many coordinates on, Laplace's approximation is kept while this share of its points
#: is effective. Fitted transports then keep hardly more, since their tails waste so many.
MANY, MIN_NORMAL_EFFICIENCY = 15, 0.6

#: A fit that multiplies the effective share of the points by less has shown what its form can do.
MIN_GAIN = 2.0

#: A transport is fitted to at least this many effective points for each coordinate.
MIN_EFFECTIVE_POINTS = 4

#: At this many tolerances it will take ten times the points, so starting afresh loses little.
FAR = 4.0

#: No more pieces than this are cut, besides the peaks'. Each border costs some smoothness.
MAX_SPLITS = 7

#: A transport is fitted to about this many points at the most. Its error is then its form's.
FITTING_POINTS = 2**14

#: The error falls as the points to about this power: between ½ for random ones and 1 at best.
RATE = 0.7

#: A forecast from this many points is good to a factor of a few, since the transports have settled.
SETTLED_POINTS = 2**18

#: An integral may take so many operations, and hold so many coordinates: 1 GB for each copy.
MAX_OPERATIONS, MAX_COORDINATES = 1e12, 2**27

#: It is given up once this share of the operations is spent, if the forecast exceeds them all.
FORECAST_SHARE = 0.03


@dataclass(frozen=True)
class Integrand:
    density: Density
    log_density: Objective
    """`density.on_line`, or a surrogate for it."""
    operations: float
    """For each point."""
    orders: list[int]
    """How many moments of each reported value are wanted."""


class Attempt(NamedTuple):
    """What is remembered of a sample."""

    points: int
    error: float
    efficiency: float
    """The effective share of its points."""

    @classmethod
    def of(cls, sample: Sample) -> "Attempt":
        effective = 1 / float(sample.weights @ sample.weights)
        return cls(len(sample), sample.error, effective / len(sample))


def converging(
    integrand: Integrand, profiles: list[Profiles], tolerance: float
) -> Iterator[Sample]:
    """Ever larger samples that are within the tolerance, from the `profiles` at each peak."""
    if len(profiles) == 1 and len(integrand.orders) >= MANY and profiles[0].nearly_normal:
        yield from _while_normal(integrand, profiles[0], tolerance)
    partition = Partition.at_peaks([each.peak for each in profiles])
    sample, discarded = _first_sample(integrand, partition, profiles), list[Attempt]()
    while True:
        if discarded and max(sample.error, MIN_POINTS / len(sample)) <= tolerance:
            yield sample
        _require_hope(integrand, [*discarded, Attempt.of(sample)], tolerance)
        if len(discarded) < MIN_FITS or sample.error > FAR * tolerance:
            emphasised = emphasised_weights(sample)
            if _has_stalled(sample, discarded) and len(sample.pieces) < len(profiles) + MAX_SPLITS:
                partition = partition.split_at(sample.v[emphasised.argmax()], sample.v, emphasised)
            discarded.append(Attempt.of(sample))
            pieces = _refitted(integrand, partition, sample, emphasised, len(discarded))
        else:
            pieces = _extended(sample)
        sample = Sample(integrand.density, pieces, integrand.orders)


def _while_normal(integrand: Integrand, profiles: Profiles, tolerance: float) -> Iterator[Sample]:
    """As `converging`, from Laplace's approximation, until that proves poor."""
    size = len(integrand.orders)
    piece = Piece.empty(profiles.normal, integrand.log_density, 0, size)
    piece = replace(piece, scores=nearly_normal_scores)
    pieces = [piece.extended(_power_of_two(FIRST_POINTS * size))]
    while True:
        sample = Sample(integrand.density, pieces, integrand.orders)
        if (attempt := Attempt.of(sample)).efficiency < MIN_NORMAL_EFFICIENCY:
            return
        if max(sample.error, MIN_POINTS / len(sample)) <= tolerance:
            yield sample
        _require_hope(integrand, [attempt], tolerance)
        pieces = _extended(sample)


def _first_sample(integrand: Integrand, partition: Partition, profiles: list[Profiles]) -> Sample:
    density, pieces = integrand.density, []
    size, has_variance = len(integrand.orders), density.logs & np.equal(integrand.orders, 2)
    for m, (peak, _, _, points, drops) in enumerate(profiles):
        flat = points.reshape(-1, size)
        log_shares = partition.log_shares(np.vstack([peak.position, flat]))[m]
        # As in `emphasised_weights`: one coordinate's score counts the less the more there are.
        emphasis = np.log1p(np.expm1(log_leverage(has_variance, peak, flat)) / math.sqrt(size))
        rises = log_shares[1:] - log_shares[0] + emphasis
        own = profiles[m]._replace(drops=drops - rises.reshape(drops.shape))
        piece = Piece.empty(LaplaceTransport.along(own), _share(integrand, partition, m), 0, size)
        pieces.append(piece.extended(_power_of_two(FIRST_POINTS * size)))
    return Sample(density, pieces, integrand.orders)


def emphasised_weights(sample: Sample) -> Array:
    """The weights for the density that the transports aim at."""
    squares = 2 * sample.sd_influences.clip(max=1e8)
    weights = sample.weights * np.sqrt(1 + np.vecdot(squares, squares) / sample.v.shape[1])
    return np.asarray(weights / weights.sum())


def _has_stalled(sample: Sample, earlier: list[Attempt]) -> bool:
    """Whether the last fit gained little, though independent draws would have a smaller error."""
    if len(earlier) < MIN_FITS or sample.error <= STANDARD_ERRORS / math.sqrt(len(sample)):
        return False
    return Attempt.of(sample).efficiency < MIN_GAIN * earlier[-1].efficiency


def _refitted(
    integrand: Integrand, partition: Partition, sample: Sample, weights: Array, seed: int
) -> list[Piece]:
    """Twice the points, shared out by the root of each piece's mass: a small one fits worse."""
    size, hyperparameters = sample.v.shape[1], integrand.density.hyperparameters
    by_piece = (np.exp(partition.log_shares(sample.v)) * weights).clip(1e-300)
    roots = np.sqrt(by_piece.sum(axis=1))
    counts = (2 * len(sample) * roots / roots.sum()).clip(MIN_PIECE_POINTS * size)
    pieces = []
    for m, own in enumerate(by_piece):
        rows, own = _thinned(_truncated(own, MIN_EFFECTIVE_POINTS * size))
        transport = FittedTransport.of_sample(hyperparameters, sample.v[rows], own)
        piece = Piece.empty(transport, _share(integrand, partition, m), seed, size)
        pieces.append(piece.extended(_power_of_two(counts[m])))
    return pieces


def _truncated(weights: Array, least: int) -> Array:
    """With the largest √N/2 made equal, or the `least` many, so that no stray point decides a fit.

    Source: Ionides, "Truncated importance sampling" (2008). N counts the points with any weight.
    """
    count = max(math.isqrt((weights > 1e-9 * weights.max()).sum()) // 2, least)
    return np.asarray(weights.clip(max=np.sort(weights)[-count:][0]))


def _thinned(weights: Array) -> tuple[Mask, Array]:
    """Some points, and their weights. Chosen by the root of the weight, they keep the tails."""
    roots = np.sqrt(weights)
    chances = (FITTING_POINTS * roots / roots.sum()).clip(max=1)
    rows = np.random.default_rng(0).random(len(weights)) < chances
    return rows, weights[rows] / chances[rows]


def _extended(sample: Sample) -> list[Piece]:
    """Doubling a piece cuts its variance threefold, so those within that of the worst follow."""
    gains = sample.piece_variances / [len(piece) for piece in sample.pieces]
    pairs = zip(sample.pieces, gains >= gains.max() / 3, strict=True)
    return [piece.extended(2 * len(piece)) if worth else piece for piece, worth in pairs]


def _require_hope(integrand: Integrand, attempts: list[Attempt], tolerance: float) -> None:
    """An error unless the points that the tolerance will take are affordable.

    The better of the last two attempts gives the forecast, since one stray point can spoil one.
    """
    size, last = len(integrand.orders), attempts[-1]
    forecasts = [each.points * (each.error / tolerance) ** (1 / RATE) for each in attempts[-2:]]
    needed, spent = max(min(forecasts), 2 * last.points), sum(each.points for each in attempts)
    affordable = min(MAX_OPERATIONS / integrand.operations, MAX_COORDINATES / size)
    settled = spent > min(SETTLED_POINTS, FORECAST_SHARE * MAX_OPERATIONS / integrand.operations)
    forecast(last.error, needed - last.points)
    if settled and not needed <= affordable:
        raise NotConvergedError(
            f"The integral over the {size} hyperparameters reached an error of {last.error:.2g}, "
            f"and would take too long to reach {tolerance:.2g}. Give a larger tolerance=, or "
            "priors with lighter tails."
        )


def _share(integrand: Integrand, partition: Partition, m: int) -> Objective:
    return partial(_log_share, integrand.log_density, partition, m)


def _log_share(whole: Objective, partition: Partition, m: int, v: Array) -> Array:
    """log(p · πₘ)."""
    return np.asarray(whole(v) + partition.log_shares(v)[m])


def _power_of_two(points: float) -> int:
    return int(2 ** round(math.log2(points)))
