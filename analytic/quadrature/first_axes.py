"""The axes on which a grid is first tried; or None, unless the density has just one mode.

Where the modes have been found, the axes are laid `about` them. A regression is `scanned` instead,
which proves a single mode in a call or two of the solver, where the search for modes takes dozens:

1. Evaluate a coarse mesh over the ranges in which any mode must lie.
2. On each line along the last coordinate, fit the peak by the shape of a scale's evidence,
   height − n·(e^{−2x} − 1 + 2x)/2 at a distance x, where n observations inform it. Its sd is
   1/√(2n). Scan again, more finely, while a peak that counts does not fit.
3. Fit those peaks' heights along each other coordinate likewise.
4. Give up if any line has a second local maximum that counts.
"""

import math
from typing import NamedTuple

import numpy as np

from linbayes.analytic.quadrature.chart import Chart
from linbayes.analytic.quadrature.grid import DEPTH, Axis, mesh
from linbayes.analytic.quadrature.panels import possible_rise
from linbayes.analytic.rules.density import RegressionDensity
from linbayes.analytic.rules.modes import ROUNDING, Modes
from linbayes.models.types import Array

#: A point counts down to this many nats under the peak, a little below where a grid ends.
SCAN_DEPTH = DEPTH + 2

#: The evidence is curved over two nats or more. The scan takes four points for that, or eight on
#: the last axis, whose nodes cost least; and runs that far past the ranges.
SCAN_STEP, SCAN_MARGIN = 0.5, 2.0

#: A hyperprior narrower than this could fall by 12 nats before the scan's nearest point.
MIN_PRIOR_WIDTH = SCAN_STEP / 10

#: With no residual to hold σ up, a mode could lie so far below y's size: at its rounding.
NOISE_REACH = 30.0

#: The stretching of a support curves the density within this distance of an edge.
EDGE_REACH = 3.0

#: A fit's fourth point may be off by so many nats. At the peak a cubic is off by a fifteenth of it.
MAX_MISFIT = 6.0

#: Each finer scan has a quarter of the step, and so a 64th of the misfit: enough for 1e11 rows.
MAX_ZOOMS = 6

#: No axis is longer than this. Panels sum a tail that is so slow as one exponential.
MAX_SPAN = 100.0

#: A scale that may vanish peaks well below where its evidence is most curved, and there the nodes
#: have spread. Its grids settle at a spacing of 0.083 or more.
MAX_SPACING = 0.08

#: An axis has about this many nodes, or more: 17 sds at the spacing below.
AXIS_NODES = 50

#: A walk from a mode starts at so many sds, and goes on by this factor. A Gaussian ends at 8.6.
FIRST_SDS, STRIDE = 5.0, 1.2


def spacing_for(sd: float) -> float:
    """At which every other node integrates a peak to 1e-9.

    With a step h, a Gaussian's error is 2·exp(−2π²·sd²/h²), and a wide scale's is about
    exp(−π²/2h), since its density is analytic within π/4 of the real line. This serves for both.
    """
    return min(math.pi / (7 / sd + 24), MAX_SPACING)


def about(chart: Chart, modes: Modes, powers: list[int], most: float) -> list[Axis] | None:
    """Each axis ends where a walk from the mode, along it and along its ridge, stops counting."""
    peak, *others = modes.peaks
    if others or most < AXIS_NODES ** len(powers):
        return None
    count, centre, sds = len(powers), peak.position, peak.sds
    ways = np.array([np.diag(sds), peak.root @ peak.root.T / sds[:, None]])
    steps = FIRST_SDS * np.concatenate([ways, -ways]).reshape(-1, count)
    going = np.ones(len(steps), dtype=bool)
    while going.any():
        logs = chart(centre + steps[going]) + (steps[going].clip(0) * powers).max(axis=1)
        going[going] = logs > peak.height - SCAN_DEPTH
        steps[going] *= STRIDE
        if np.abs(steps).max() > MAX_SPAN:
            return None
    reached = np.vstack([centre + steps, *(each.position for each in modes.shoulders)])
    spacings = map(spacing_for, peak.precision.diagonal() ** -0.5)
    return list(map(Axis.spanning, reached.min(axis=0), centre, reached.max(axis=0), spacings))


class Peaks(NamedTuple):
    """A fit of that shape for each of some lines. n is NaN where the best point is no peak."""

    position: Array
    height: Array
    n: Array
    misfit: Array


def scanned(chart: Chart, density: RegressionDensity, most: float) -> list[Axis] | None:
    """With no more than `most` nodes."""
    for each in density.hyperparameters:
        if len(each.modes) > 1 or any(width < MIN_PRIOR_WIDTH for _, width in each.modes):
            return None
    *outer, inner = points = [_points(chart, density, k) for k in range(len(chart.supports))]
    if math.prod(map(len, points)) > most:
        return None
    lines = mesh(points).reshape(-1, len(inner), len(points))
    logs = chart(lines.reshape(-1, len(points))).reshape(lines.shape[:2])
    if (peaks := _zoomed(chart, lines, logs)) is None:
        return None
    heights, axes = peaks.height.reshape([len(values) for values in outer]), []
    for k, values in enumerate(outer):
        profile = heights.max(axis=tuple(j for j in range(len(outer)) if j != k))[None]
        axes.append(_axis(values, profile, _fitted(values[None], profile)))
    axes.append(_axis(inner, logs, peaks))
    return [axis for axis in axes if axis] if all(axes) else None


def _points(chart: Chart, density: RegressionDensity, k: int) -> Array:
    """Over the evidence's range, the hyperprior's mode and its edges, in the chart."""
    problem, ranges, ridge = density.problem, density.ranges, density.problem.ridge
    of_evidence, of_prior = list(ranges[k]), [at for at, _ in density.hyperparameters[k].modes]
    if density.relative.moved[k] and chart.shear is density.relative:
        of_prior = [at - log_sigma for at in of_prior for log_sigma in ranges[-1]]
    elif density.relative.moved[k]:
        of_evidence = list(ranges[k] + ranges[-1])
    if ridge.moved[k]:
        of_evidence.append(ranges[k, 0] - ridge.shift(ranges[ridge.along]).max())
    last = k == len(ranges) - 1
    if last and problem.ends_with_sigma and density.solver.landscape.may_fit_exactly:
        of_evidence.append(ranges[k, 0] - NOISE_REACH)
    of_prior += [edge + side * EDGE_REACH for edge in chart.edges(k) for side in (-1, 1)]
    places, step = of_evidence + of_prior, SCAN_STEP / 2 if last else SCAN_STEP
    return np.arange(min(places) - SCAN_MARGIN, max(places) + SCAN_MARGIN + step, step)


def _zoomed(chart: Chart, lines: Array, logs: Array) -> Peaks | None:
    for _ in range(MAX_ZOOMS):
        peaks = _fitted(lines[:, :, -1], logs)
        # A third of the misfit is five times what the height may be off by.
        may_count = peaks.height + peaks.misfit / 3 > peaks.height.max() - SCAN_DEPTH
        if not (may_count & (peaks.misfit > MAX_MISFIT)).any():
            return peaks
        offsets = (lines[0, 1, -1] - lines[0, 0, -1]) * np.linspace(-1, 1, 9)
        lines = lines[:, :1].repeat(len(offsets), axis=1)
        lines[:, :, -1] = peaks.position[:, None] + offsets
        logs = chart(lines.reshape(-1, lines.shape[2])).reshape(lines.shape[:2])
    return None


def _fitted(points: Array, logs: Array) -> Peaks:
    """From each line's best point, the shape is constant − n·x − b·e^{−2x}. Three values fix it."""
    rows, best, step = np.arange(len(logs)), logs.argmax(axis=1), points[0, 1] - points[0, 0]
    at = np.minimum(np.maximum(best, 1), logs.shape[1] - 3)
    before, middle, after, fourth = logs[rows, at + np.arange(-1, 3)[:, None]]
    b = (2 * middle - before - after) / (4 * math.sinh(step) ** 2)
    n = (b * math.sinh(2 * step) + (before - after) / 2) / step
    offset = np.log(2 * b / n) / 2
    is_peak = (at == best) & (np.abs(offset) <= step)
    height = np.where(is_peak, middle + b - n * (offset + 0.5), logs[rows, best])
    misfit = np.abs(fourth - middle + 2 * step * n + b * math.expm1(-4 * step))
    position = points[rows, best] + np.where(is_peak, offset, 0.0)
    return Peaks(position, height, np.where(is_peak, n, np.nan), np.where(is_peak, misfit, 0.0))


def _axis(points: Array, logs: Array, peaks: Peaks) -> Axis | None:
    """Over the fitted peaks of some lines, and over those of their points that may count."""
    best, rise = peaks.height.argmax(), possible_rise(logs)
    n, centre, floor = peaks.n[best], float(peaks.position[best]), peaks.height[best] - SCAN_DEPTH
    # Above the centre a point counts for more, since the scale's square is integrated too.
    counts = logs + rise + 2 * np.maximum(points - centre, 0) > floor
    # An axis has one centre, and a narrow mode far from it would fall between the nodes.
    if not 0 < n < math.inf or (counts & (rise > ROUNDING)).sum(axis=1).max() > 1:
        return None
    low, high = _span(peaks, floor, centre)
    if len(far := points[counts.any(axis=0) & (np.abs(points - centre) > SCAN_STEP)]):
        low, high = min(low, far[0] - SCAN_STEP), max(high, far[-1] + SCAN_STEP)
    return Axis.spanning(low, centre, high, spacing_for(1 / math.sqrt(2 * n)))


def _span(peaks: Peaks, floor: float, centre: float) -> tuple[float, float]:
    """Where the shapes reach the floor: e^{−2x} − 1 + 2x = r, solved nearly.

    Farther than 2 nats below the centre or 6 above it, the scanned points are the better guide.
    """
    r = 2 * (peaks.height - floor) / np.maximum(peaks.n, 1)
    root = np.sqrt(2 * r)
    lows, highs = peaks.position - np.log1p(r + root) / 2, peaks.position + (r / 2 + root) / 2
    return max(np.fmin.reduce(lows), centre - 2), min(np.fmax.reduce(highs), centre + 6)
