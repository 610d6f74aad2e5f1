"""Fit the transports, then double the points until the error is within the tolerance.

Each piece m has a transport of its own, for the density times its share πₘ(v) of a `Partition`. The
pieces' integrals sum to the whole.
"""

import math
from functools import partial

import numpy as np

from linbayes.analytic.rules.ascent import Objective, Peak
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.failure import NotConvergedError, not_converged
from linbayes.analytic.sobol.partition import Partition
from linbayes.analytic.sobol.sample import SCRAMBLES, STANDARD_ERRORS, Points, Proposal, Sample
from linbayes.analytic.sobol.surrogate import fit_surrogate
from linbayes.analytic.sobol.transport import Profiles, Transport
from linbayes.models.types import Array, Indices

#: Where a node takes longer than this, in seconds, a stand-in for the density is tried first.
COSTLY_NODE = 2e-5

#: The share of the tolerance that it may take.
SURROGATE_SHARE = 0.7

#: Where the error exceeds this over the root of the points, they do worse than exact draws would.
POOR = 1.3 * STANDARD_ERRORS

#: Then two more pieces are cut, up to this many.
MAX_PIECES = 8

#: The most points, and about the most seconds, that an integral may take.
MAX_POINTS, MAX_SECONDS = 2**22, 600.0

#: A transport is fitted to no more points than this.
MAX_FITTING_POINTS = 2**15


def converge(
    density: Density, peaks: list[Peak], orders: list[int] | None, tolerance: float
) -> tuple[list[Proposal], list[Points], Sample, float]:
    """The sample that meets the tolerance: in the log mass and the moments of these `orders`."""
    size, seconds = len(density.hyperparameters), density.landscape.node_seconds
    orders = orders or [0] * size
    if not peaks:
        raise not_converged()
    whole, surrogate_error, proposals = _first_proposals(density, peaks, tolerance)
    partition = Partition.at_peaks(peaks)
    most = min(MAX_POINTS, math.inf if surrogate_error else MAX_SECONDS / seconds)
    # The transports are fitted anew while that is cheap, and whenever it is clearly needed.
    count, last_fit, fits = 2 ** math.ceil(math.log2(16 * size)), 32 * size, 0
    points = [Points.none(size)] * len(proposals)
    while True:
        points = [own.extended(p, count, fits) for own, p in zip(points, proposals, strict=True)]
        top = max(own.logs.max() for own in points)
        if not top > top - 1:  # it is −inf, or so large that it has no digits left
            raise not_converged()
        sample, total = Sample(density, points), SCRAMBLES * count * len(points)
        error = math.hypot(sample.error(orders), surrogate_error)
        if error <= tolerance and count > last_fit:
            return proposals, points, sample, error
        late, far = count > 32 * last_fit, error > 4 * tolerance
        if 2 * total > most or (late and error * (total / most) ** 1.5 > tolerance):
            raise NotConvergedError(
                f"The integral over the {size} hyperparameters reached an error of {error:.2g}, "
                f"not the tolerance of {tolerance:g}. Give a larger tolerance=, or priors with "
                "lighter tails."
            )
        poor = count > 2 * last_fit and error > max(2 * tolerance, POOR / math.sqrt(total))
        if count <= last_fit or (not late and (far or poor)):
            v, weights = _emphasised(sample, 1 if count <= last_fit else 2)
            if poor and len(points) + 2 <= MAX_PIECES:
                partition = Partition.fitted(v, weights, len(points) + 2)
                count //= 2
            proposals = _fitted(whole, partition, v, weights, proposals[0].transport.order)
            points, fits = [Points.none(size)] * len(proposals), fits + 1
        # The error falls at best like 1/count, so a doubling can be skipped.
        count *= 4 if count > last_fit and far and not poor and 4 * total <= most else 2


def _first_proposals(
    density: Density, peaks: list[Peak], tolerance: float
) -> tuple[Objective, float, list[Proposal]]:
    """The log density or a surrogate for it; the latter's error; and a proposal for each mode."""
    if len(peaks) == 1:
        profiles, seconds = Profiles.of(density.on_line, peaks[0]), density.landscape.node_seconds
        found = None
        if seconds > COSTLY_NODE:
            allowed = SURROGATE_SHARE * tolerance
            found = fit_surrogate(density, profiles, allowed, MAX_SECONDS / seconds)
        whole, error = found or (density.on_line, 0.0)
        return whole, error, [Proposal(Transport.along(profiles), whole)]
    proposals, partition = [], Partition.at_peaks(peaks)
    for m, peak in enumerate(peaks):
        piece = partial(_piece, density.on_line, partition, m)
        top = peak._replace(height=piece(peak.position[None])[0])
        proposals.append(Proposal(Transport.along(Profiles.of(piece, top)), piece))
    return density.on_line, 0.0, proposals


def _piece(whole: Objective, partition: Partition, m: int, v: Array) -> Array:
    """log(p · πₘ)."""
    return np.asarray(whole(v) + (partition.log_shares(v)[m] if len(partition.centres) > 1 else 0))


def _emphasised(sample: Sample, power: float) -> tuple[Array, Array]:
    """Points of the posterior times |score|^`power`, which raises the tails that sds come from."""
    weights = sample.weights * (1 + (sample.scores.clip(-1e3, 1e3) ** 4).mean(axis=1)) ** (
        power / 4
    )
    return sample.v, weights


def _fitted(
    whole: Objective, partition: Partition, v: Array, weights: Array, order: Indices
) -> list[Proposal]:
    proposals, rng = [], np.random.default_rng(0)
    for m, logs in enumerate(partition.log_shares(v) + np.log(weights)):
        own = np.exp(logs - logs.max())
        # Capped, so that one stray point cannot decide the fit (Ionides, 2008).
        own = own.clip(
            1e-100, np.sort(own)[-math.isqrt(len(v) // len(partition.centres)) // 2] + 1e-100
        )
        chance = (np.sqrt(own) * MAX_FITTING_POINTS / np.sqrt(own).sum()).clip(max=1)
        used = rng.random(len(v)) < chance
        transport = Transport.fitted(order, v[used], (own / chance)[used])
        proposals.append(Proposal(transport, partial(_piece, whole, partition, m)))
    return proposals
