"""The one search for the modes of a log density, whatever model it comes from.

1. Climb from each start of the `Region`. The starts lie at both ends of every scale's range,
   since a variance model often has one mode where a term is off and another where it is on.
2. Look out from the heaviest mode that has not been looked from:
   a. along each coordinate over its whole range, more densely until the line is resolved;
   b. at the mode's images: with signs changed, two coordinates exchanged, or under a symmetry;
   c. for shoulders, where one scale vanishes and others take its share.
3. Climb from the shoulders, and from the points that a valley parts from that mode. Go back to 2.

It has settled once every mode with any mass has been looked from. The effort depends on what is
found, and never on what a node costs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np

from linbayes.analytic.rules.ascent import MAX_SD, Ascent, Objective, Peak
from linbayes.analytic.rules.failure import NotConvergedError
from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices, Mask

#: A mode has no mass if it would add less than e to minus this, about 1e-7, to a relative variance.
DEPTH = 16.0

#: Four exchangeable components have 24 modes.
MAX_MODES = 24

#: Too many modes are an error only once so many of the heaviest have shown nothing better.
MIN_LOOKS = 3

#: Noise gives a line a bump for each width of the feature that it hides, such as a period's peak.
#: With this many points for each bump, one lands in the top quarter of that feature.
POINTS_PER_BUMP = 6

#: That is judged over so many bumps, among which aliased noise hardly ever looks smooth.
COUNTED_BUMPS = 6

#: A year of daily data has some 200 bumps over all periods, a fifth of what this resolves.
MAX_LINE_POINTS = 6_000

#: So many of the best points of a look are climbed from, however low: the other coordinates may
#: be all that holds them down.
HOPEFUL_STARTS = 4

#: A dip of fewer nats than this is rounding.
ROUNDING = 1e-6

#: Two peaks are one mode unless the straight path between them dips by this many nats. The
#: lower one may still be a shoulder.
MIN_VALLEY = 0.5

#: The places on that path at which the density is taken.
PATH = np.linspace(0, 1, 9)[1:-1, None]

#: Laplace's approximation is checked this many sds out, where it should have fallen by 2 nats.
CHECK_SDS = 2.0

#: Each check can change an sd fourfold, and a kink or a step needs no more than this many.
MAX_CHECKS = 8

#: A scale whose log has a smaller sd rests on over 50 effects, and cannot vanish near its mode.
MIN_VANISHING_SD = 0.1

#: A scale is held this many nats below a mode to find a shoulder, with so tight an sd that it
#: cannot slide back before the others have moved. Its sd there is that of a plateau's edge.
VANISHING, TIGHT_SD, PLATEAU_SD = 3.0, 0.1, 0.7

#: A sample that is shaped by a mode hardly ever gets this many of its sds away, by two coordinates.
FAR_SDS = 3.0

#: Nor does it get this many away by one. A plateau out there is listed if it is less than so
#: many nats down. That cut the points of a level, an AR and a season on 192 rows fivefold.
PLATEAU_SDS, PLATEAU_DEPTH = 9.0, 12.0


class Modes(NamedTuple):
    peaks: list[Peak]
    """The heaviest first."""
    shoulders: list[Peak]
    """No valley parts these from a peak, but they lie where an integral might not look."""
    omitted: float = 0.0
    """What the peaks that are too light to list could add to a relative variance."""
    plateaus: tuple[Peak, ...] = ()
    """Far along one scale alone. An integral finds them unaided, but sooner if it is told."""


@dataclass(frozen=True)
class Region:
    """Where a density's modes can lie."""

    names: Sequence[str]
    """Of each coordinate's variable, for an error."""
    starts: Array
    lines: Callable[[Peak], list[Array]]
    """For each coordinate, values that span its range, to be tried beside a mode."""
    symmetries: Sequence[Array] = ()
    """Matrices that may map one mode to another."""


#: The log of what a peak counts for: its mass, or its height to one who seeks a maximum.
Weight = Callable[[Peak], float]


def _log_mass(peak: Peak) -> float:
    """By Laplace's approximation, less a constant."""
    return peak.height + float(np.linalg.slogdet(peak.root)[1])


def find_modes(
    ascent: Ascent, region: Region, found: Sequence[Peak] = (), weight: Weight = _log_mass
) -> Modes:
    """Those with any mass. `found` are any peaks that the caller has climbed already."""
    peaks, starts = _joined(ascent, [], list(found)), region.starts
    looked_from, shoulders, plateaus = list[Peak](), list[Peak](), list[Peak]()
    while True:
        peaks = _joined(ascent, peaks, climbed := ascent.peaks(starts, peaks))
        shoulders += [peak for peak in climbed if peak.reached and not _among(peak, peaks)]
        modes = _heavy(ascent, peaks, weight)
        waiting = [mode for mode in modes if not _among(mode, looked_from)]
        if len(modes) > MAX_MODES and not (waiting and _among(waiting[0], modes[:MIN_LOOKS])):
            raise _too_many(modes, region.names)
        if not waiting:
            break
        looked_from.append(mode := waiting[0])
        own, level = _shoulders(ascent, mode)
        shoulders, plateaus = shoulders + own, plateaus + level
        starts = np.vstack([_look_out(ascent, region, mode), *(each.position for each in own)])
    if not (modes and all(mode.reached for mode in modes)):
        raise NotConvergedError("The search for the posterior's modes did not settle on a peak.")
    light = [peak for peak in peaks if not _among(peak, modes)]
    omitted = float(np.exp(_log_shares(ascent, [modes[0], *light], weight)[1:]).sum())
    found_modes = Modes(modes, [], omitted, tuple(_apart(plateaus, modes + shoulders)))
    return with_shoulders(found_modes, _heavy(ascent, modes + shoulders, weight))


def moved_modes(ascent: Ascent, modes: Modes) -> Modes:
    """Those of a density that differs from the one with these `modes` by a smooth factor."""
    found = ascent.peaks(np.array([peak.position for peak in modes.peaks]))
    return modes._replace(peaks=_heavy(ascent, _joined(ascent, [], found), _log_mass))


def with_shoulders(modes: Modes, peaks: list[Peak]) -> Modes:
    """Those of some more `peaks` that are far from all the others."""
    return modes._replace(shoulders=_apart(modes.shoulders + peaks, modes.peaks))


def _apart(peaks: list[Peak], others: list[Peak]) -> list[Peak]:
    kept = list(others)
    for peak in peaks:
        if all((np.abs(peak.position - each.position) > FAR_SDS * each.sds).any() for each in kept):
            kept.append(peak)
    return kept[len(others) :]


def _heavy(ascent: Ascent, peaks: list[Peak], weight: Weight) -> list[Peak]:
    """The heaviest first. A light peak still counts if it is far enough to move a variance."""
    if not (peaks := sorted(peaks, key=weight, reverse=True)):
        return []
    return list(compress(peaks, _log_shares(ascent, peaks, weight) > -DEPTH))


def _log_shares(ascent: Ascent, peaks: list[Peak], weight: Weight) -> Array:
    """What each counts for in a variance, beside the first."""
    leverages = log_leverage(ascent.scales, peaks[0], np.array([peak.position for peak in peaks]))
    return np.asarray(leverages + [weight(peak) - weight(peaks[0]) for peak in peaks])


def log_leverage(scales: Mask, peak: Peak, points: Array) -> Array:
    """How much more mass counts in a variance at some points than at a peak: log(1 + z²/2)."""
    gaps = points - peak.position
    # A scale's moments are those of its value, not of its log.
    gaps = np.where(scales, np.expm1(gaps.clip(max=DEPTH)), gaps)
    return np.asarray(np.log1p(((gaps / peak.sds) ** 2).max(axis=1) / 2))


def _shoulders(ascent: Ascent, mode: Peak) -> tuple[list[Peak], list[Peak]]:
    """Where one scale has all but vanished: those where others have moved far, and the plateaus.

    Each is the peak of a climb with that scale tethered low.
    """
    lowered = np.eye(len(mode.position))[ascent.scales & (mode.sds > MIN_VANISHING_SD)]
    shoulders, plateaus = [], []
    for peak in ascent.peaks(mode.position - VANISHING * lowered, tethers=lowered / TIGHT_SD**2):
        moves = peak.position - mode.position
        own = np.arange(len(moves)) == np.abs(moves + VANISHING).argmin()
        root = np.linalg.qr(np.vstack([peak.root.T, PLATEAU_SD * own]), mode="r").T
        scores = np.abs(moves) / mode.sds
        if (scores[~own] > FAR_SDS).any():
            shoulders.append(peak._replace(root=root))
        elif scores[own] > PLATEAU_SDS and peak.height > mode.height - PLATEAU_DEPTH:
            plateaus.append(peak._replace(root=root))
    return shoulders, plateaus


def _widths_checked(ascent: Ascent, peak: Peak) -> Peak:
    """With each axis rescaled until the density falls along it as a Gaussian's would, roughly.

    The curvature at a kink, a step or a wall says nothing of a peak's width.
    """
    root, unsure = peak.root.copy(), np.arange(len(peak.position))
    for _ in range(MAX_CHECKS):
        steps = CHECK_SDS * root.T[unsure]
        heights = ascent.objective(peak.position + np.vstack([steps, -steps])).reshape(2, -1)
        drops = peak.height - np.fmax(*heights)
        factors = (CHECK_SDS / np.sqrt(2 * np.fmax(drops, ROUNDING))).clip(1 / 4, 4)
        factors = np.minimum(
            factors, MAX_SD / np.linalg.norm(root.T[unsure] / ascent.units, axis=1)
        )
        wrong = np.abs(np.log(factors)) > math.log(1.5)
        root[:, unsure[wrong]] *= factors[wrong]
        if not len(unsure := unsure[wrong]):
            break
    return peak._replace(root=root)


def _too_many(modes: list[Peak], names: Sequence[str]) -> NotConvergedError:
    spread = np.ptp([mode.position for mode in modes], axis=0)
    differing = dict.fromkeys(np.array(names)[spread > modes[0].sds].tolist())
    return NotConvergedError(
        f"The posterior has more than {MAX_MODES} modes, which differ in "
        f"{listing(list(differing))}. Give priors that tell them apart, such as narrower or "
        "positive ones."
    )


def _among(peak: Peak, others: list[Peak]) -> bool:
    return any(peak.position is other.position for other in others)


def _joined(ascent: Ascent, known: list[Peak], found: list[Peak]) -> list[Peak]:
    """Both, but for the peaks with no valley between them and the nearest higher one.

    A climb can stall on a kink, a wall or a plateau.
    """
    kept: list[Peak] = []
    for peak in sorted(known + found, key=lambda each: -each.height):
        if kept:
            gaps = np.array([higher.position - peak.position for higher in kept])
            nearest = np.linalg.norm(np.linalg.solve(peak.root, gaps.T), axis=0).argmin()
            if _among(peak, found) or _among(kept[nearest], found):
                path = ascent.objective(peak.position + PATH * gaps[nearest])
                if path.min() > peak.height - MIN_VALLEY:
                    continue
        kept.append(_widths_checked(ascent, peak) if _among(peak, found) else peak)
    return kept


def _look_out(ascent: Ascent, region: Region, mode: Peak) -> Array:
    """Starts beyond a valley: all that are nearly as high as the mode, and the best of the rest."""
    seen = [_bumps(ascent.objective, mode, region.lines(mode)), _images(ascent, region, mode)]
    points, heights = (np.concatenate(each) for each in zip(*seen, strict=True))
    count = min(int((heights > mode.height - DEPTH).sum()), 2 * MAX_MODES) + HOPEFUL_STARTS
    return np.asarray(points[np.argsort(-heights)[:count]])


def _bumps(objective: Objective, mode: Peak, lines: list[Array]) -> tuple[Array, Array]:
    """The other local maxima along each coordinate through a mode, and their heights."""
    lines = [np.union1d(_uneven(line), at) for line, at in zip(lines, mode.position, strict=True)]
    nodes = [nodes_along(mode, k, line) for k, line in enumerate(lines)]
    first = np.split(objective(np.vstack(nodes)), np.cumsum([len(line) for line in lines])[:-1])
    points, heights = [], []
    for k, (line, logs) in enumerate(zip(lines, first, strict=True)):
        while len(line) < MAX_LINE_POINTS and len(crowded := _crowded(logs)):
            middles = (line[crowded] + line[crowded + 1]) / 2
            logs = np.insert(logs, crowded + 1, objective(nodes_along(mode, k, middles)))
            line = np.insert(line, crowded + 1, middles)
        tops = local_maxima(logs)
        tops = tops[line[tops] != mode.position[k]]
        points.append(nodes_along(mode, k, line[tops]))
        heights.append(logs[tops])
    return np.vstack(points), np.concatenate(heights)


def _uneven(line: Array) -> Array:
    """Each point moved a little toward the next, so that no period can hide between them."""
    shares = np.random.default_rng(0).uniform(0, 0.5, len(line))
    return np.asarray(line + shares * np.diff(line, append=line[-1]))


def _crowded(logs: Array) -> Indices:
    """The intervals of a line about which its bumps have too few points each."""
    tops, intervals = local_maxima(logs), np.arange(len(logs) - 1)
    reach = POINTS_PER_BUMP * COUNTED_BUMPS // 2
    nearby = tops.searchsorted(intervals + reach) - tops.searchsorted(intervals - reach)
    return np.flatnonzero(nearby > COUNTED_BUMPS)


def nodes_along(mode: Peak, k: int, values: Array) -> Array:
    nodes = np.tile(mode.position, (len(values), 1))
    nodes[:, k] = values
    return nodes


def local_maxima(logs: Array) -> Indices:
    """Their indices. An end counts, and so does the first point of a level top."""
    with np.errstate(invalid="ignore"):
        steps = np.nan_to_num(np.diff(logs, prepend=-np.inf, append=-np.inf))
    (moves,) = (np.abs(steps) > ROUNDING).nonzero()
    rising = steps[moves] > 0
    return np.asarray(moves[:-1][rising[:-1] & ~rising[1:]])


def _images(ascent: Ascent, region: Region, mode: Peak) -> tuple[Array, Array]:
    """Those that are higher than the point halfway to them, and their heights."""
    x, scales = mode.position, ascent.scales
    images = [symmetry @ x for symmetry in region.symmetries]
    for k in np.flatnonzero(~scales):
        images.append(x.copy())
        images[-1][k] *= -1
    for i, j in combinations(range(len(x)), 2):
        if scales[i] == scales[j]:
            images.append(x.copy())
            images[-1][[i, j]] = x[[j, i]]
    points = np.reshape(images, (-1, len(x)))
    if not len(points):
        return points, np.empty(0)
    heights, halfway = ascent.objective(np.vstack([points, (points + x) / 2])).reshape(2, -1)
    beyond = (heights > halfway + ROUNDING) & (halfway < mode.height)
    return points[beyond], heights[beyond]
