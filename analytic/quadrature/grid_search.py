"""Finding a grid: scan the whole range for modes, then refine until two rules agree.

A scale's evidence has about the shape height − n·(e^{−2x} − 1 + 2x)/2, at a distance x from its
peak in the log, where n observations inform it. Three scanned values fix those three numbers, and
so where an axis must reach and how fine it must be.
"""

import math
from typing import NamedTuple

import numpy as np

from linbayes.analytic.quadrature.charts import Lifted, Sheared, Stretched
from linbayes.analytic.quadrature.grid import DEPTH, Axis, Grid, mesh
from linbayes.analytic.quadrature.panels import (
    EDGE_DEPTH,
    MAX_GAP,
    TOLERANCE,
    Integral,
    possible_rise,
)
from linbayes.analytic.rules.density import Density, RegressionDensity
from linbayes.analytic.rules.rule import Nodes
from linbayes.models.types import Array

SCAN_STEP, SCAN_MARGIN = 0.5, 2.0

#: Past this many nodes, by the number of scales, nested integration is the cheaper way.
MAX_NODES = {1: 1_000, 2: 60_000, 3: 3_000_000}

#: A hyperprior narrower than this could pass between the nodes of the scan.
MIN_PRIOR_WIDTH = 0.05

#: With two scales, nesting is faster than nodes that share no work and take longer than this.
MAX_UNSHARED = 1.7e5

#: The scan looks this far down, a little below where a grid ends.
SCAN_DEPTH = DEPTH + 2

#: A peak whose fourth point is off by more nats than this is scanned again, more finely. The error
#: of a cubic at the peak itself is a fifteenth of that.
MAX_MISFIT = 6.0

#: How often a peak is scanned again, and how often a grid is refined, before panels take over.
MAX_ZOOMS, MAX_REFINEMENTS = 6, 7

#: A local maximum that could rise by less than this is a plateau's rounding, and no mode.
MIN_RISE = 1e-6

#: Nodes with a smaller share of the mass, and of every moment, are dropped.
NEGLIGIBLE = 1e-17


class Peaks(NamedTuple):
    """Fits of height − n·(e^{−2x} − 1 + 2x)/2 about a position: the shape of a scale's evidence."""

    position: Array
    height: Array
    n: Array
    misfit: Array

    def span(self, depth: Array | float) -> tuple[Array, Array]:
        """Where each has fallen by `depth`, nearly."""
        r = 2 * depth / np.maximum(self.n, 1)
        root = np.sqrt(2 * r)
        return self.position - np.log1p(r + root) / 2, self.position + (r / 2 + root) / 2


def find_grid(
    density: Density, orders: list[int], most: float = math.inf
) -> tuple[Grid, Integral] | None:
    """A grid of at `most` so many nodes, or None if the density does not suit one.

    It also integrates each hyperparameter's value to the power in `orders`.
    """
    orders, modes = powers(density, orders), [each.modes for each in density.hyperparameters]
    if any(len(own) > 1 or (own and own[0][1] < MIN_PRIOR_WIDTH) for own in modes):
        return None
    charts: list[tuple[Sheared, float]] = []
    if not isinstance(density, RegressionDensity):
        charts.append((Sheared(density), most))
    elif density.problem.ridge.moved.any():  # in any other chart, a grid could not be interpolated
        charts.append((Lifted(density), most))
    else:
        landscape = density.solver.landscape
        # With no residual, σ's plateau toward zero runs along a diagonal of the sheared chart.
        if not (landscape.may_fit_exactly and landscape.relative.any()):
            charts.append((Sheared(density), most))
        if len(modes) > 2 or (len(modes) == 2 and density.solver.operations < MAX_UNSHARED):
            charts.append((Stretched(density), most * landscape.grid_share))
    with np.errstate(all="ignore"):
        found = (
            _refine(chart, orders, min(limit, MAX_NODES[len(modes)])) for chart, limit in charts
        )
        return next(filter(None, found), None)


def powers(density: Density, orders: list[int]) -> list[int]:
    """The powers of each eᵗ that moments of these orders need integrated too."""
    return [
        0 if each.bounds[1] < np.inf and each.support.ends[1] == np.inf else order
        for each, order in zip(density.hyperparameters, orders, strict=True)
    ]


def _refine(chart: Sheared, orders: list[int], most: float) -> tuple[Grid, Integral] | None:
    axes = _scan(chart, most)
    for _ in range(MAX_REFINEMENTS):
        if axes is None or math.prod(axis.size for axis in axes) > most:
            break
        found, axes = _try(chart, axes, orders)
        if found is not None:
            return found
    return None


def _scan(chart: Sheared, most: float) -> tuple[Axis, ...] | None:
    """A first axis for each coordinate, if there is just one mode."""
    *outer, inner = points = [_scan_points(chart, k) for k in range(len(chart.sheared))]
    if math.prod(map(len, points)) > most:
        return None
    lines = mesh(points).reshape(-1, len(inner), len(points))
    logs = chart(lines.reshape(-1, len(points))).reshape(lines.shape[:2])
    if (peaks := _zoom_on_peaks(chart, lines, logs)) is None:
        return None
    floor, rise = peaks.height.max() - SCAN_DEPTH, possible_rise(logs)
    if _has_two_modes(logs + rise, rise, floor):
        return None
    heights = peaks.height.reshape([len(values) for values in outer])
    others = [tuple(j for j in range(len(outer)) if j != k) for k in range(len(outer))]
    axes = [
        _outer_axis(values, heights.max(axis=j)) for values, j in zip(outer, others, strict=True)
    ]
    axes.append(_axis(peaks, int(peaks.height.argmax()), inner, (logs + rise).max(axis=0), floor))
    return None if None in axes else tuple(axis for axis in axes if axis is not None)


def _scan_points(chart: Sheared, k: int) -> Array:
    marks = chart.marks(k)
    step = SCAN_STEP / 2 if k == len(chart.sheared) - 1 else SCAN_STEP  # inner nodes cost least
    return np.arange(min(marks) - SCAN_MARGIN, max(marks) + SCAN_MARGIN + step, step)


def _zoom_on_peaks(chart: Sheared, lines: Array, logs: Array) -> Peaks | None:
    """The peak of each line along the last coordinate, scanned again until those that count fit."""
    for _ in range(MAX_ZOOMS):
        peaks = _fit_peaks(lines[:, :, -1], logs)
        may_count = peaks.height + peaks.misfit / 3 > peaks.height.max() - SCAN_DEPTH
        if not np.any((peaks.misfit > MAX_MISFIT) & may_count):
            return peaks
        step = lines[0, 1, -1] - lines[0, 0, -1]
        lines = lines[:, :1].repeat(9, axis=1)
        lines[:, :, -1] = peaks.position[:, None] + step * np.linspace(-1, 1, 9)
        logs = chart(lines.reshape(-1, lines.shape[2])).reshape(lines.shape[:2])
    return None


def _outer_axis(points: Array, profile: Array) -> Axis | None:
    """From the highest value at each of a coordinate's scanned points."""
    peak, rise = _fit_peaks(points[None], profile[None]), possible_rise(profile)
    floor = float(peak.height[0]) - SCAN_DEPTH
    if _has_two_modes(_for_variance(profile + rise, points, float(peak.position[0])), rise, floor):
        return None
    return _axis(peak, 0, points, profile + rise, floor)


def _for_variance(logs: Array, points: Array, centre: float) -> Array:
    """Raised above the centre by a scale's square, which has to be integrated too."""
    return np.asarray(logs + 2 * np.maximum(points - centre, 0))


def _has_two_modes(possible: Array, rise: Array, floor: float) -> bool:
    """An axis has one centre, and a narrow mode far from it would fall between the nodes."""
    return bool(((rise > MIN_RISE) & (possible > floor)).sum(axis=-1).max() > 1)


def _fit_peaks(points: Array, logs: Array) -> Peaks:
    """The highest peak in each row, from three values. A fourth measures the fit."""
    rows, best, step = np.arange(len(logs)), logs.argmax(axis=1), points[0, 1] - points[0, 0]
    at = np.minimum(np.maximum(best, 1), logs.shape[1] - 3)
    before, middle, after, last = logs[rows, at + np.arange(-1, 3)[:, None]]
    b = (2 * middle - before - after) / (4 * math.sinh(step) ** 2)
    n = (b * math.sinh(2 * step) + (before - after) / 2) / step
    offset = np.log(2 * b / n) / 2
    fitted = (at == best) & (np.abs(offset) <= step)
    height = np.where(fitted, middle + b - n * (offset + 0.5), logs[rows, best])
    misfit = np.abs(last - middle + 2 * step * n + b * math.expm1(-4 * step))
    position = points[rows, best] + np.where(fitted, offset, 0.0)
    return Peaks(position, height, np.where(fitted, n, np.nan), np.where(fitted, misfit, 0.0))


def _axis(peaks: Peaks, best: int, points: Array, possible: Array, floor: float) -> Axis | None:
    """An axis over the peaks, and over the scanned points that are, or may be, above `floor`."""
    n, centre = float(peaks.n[best]), float(peaks.position[best])
    if not 0 < n < math.inf:
        return None
    lows, highs = peaks.span(1.15 * (peaks.height - floor))
    low, high = max(np.fmin.reduce(lows), centre - 2), min(np.fmax.reduce(highs), centre + 6)
    live = points[_for_variance(possible, points, centre) > floor]
    beyond = live[np.abs(live - centre) > SCAN_STEP]
    if len(beyond):
        low, high = min(low, beyond[0] - SCAN_STEP), max(high, beyond[-1] + SCAN_STEP)
    # At this spacing every other node meets the tolerance on the fitted shape, for any n.
    return Axis.spanning(low, centre, high, math.pi / (7 * math.sqrt(2 * n) + 24))


def _try(
    chart: Sheared, axes: tuple[Axis, ...], orders: list[int]
) -> tuple[tuple[Grid, Integral] | None, tuple[Axis, ...] | None]:
    """The finished grid, or else better axes if there is hope."""
    shape = tuple(axis.size for axis in axes)
    x = mesh([axis.nodes[0] for axis in axes])
    logs = chart(x)
    best = logs.argmax()
    relative = logs - logs[best]
    weights = np.exp(relative).reshape(shape)
    for k, axis in enumerate(axes):
        weights *= axis.nodes[1].reshape(-1, *[1] * (len(axes) - k - 1))
    total = weights.sum()
    weights /= total
    # The rule must also integrate the scales' moments, which lean toward large values.
    emphasised, theta = weights.copy(), chart.theta(x)
    for k, (order, t) in enumerate(zip(orders, theta.T, strict=True)):
        if any(t.min() <= knot <= t.max() for knot in chart.knots(k)):
            return None, None
        moment = weights * np.exp(order * (t - t[best])).reshape(shape)
        emphasised += moment / moment.sum()
    emphasised_total = emphasised.sum()
    if not (math.isfinite(emphasised_total) and math.isfinite(logs.min())):
        return None, None

    every_other = (slice(None, None, 2),) * len(axes)
    error = abs(emphasised[every_other].sum() * 2 ** len(axes) / emphasised_total - 1)
    masses = [
        np.einsum(emphasised, range(len(axes)), [k]) / emphasised_total for k in range(len(axes))
    ]
    errors = [_alternation(mass) for mass in masses]
    if max(errors) <= TOLERANCE < error:
        errors = [error] * len(axes)
    if max(errors) > TOLERANCE or any(max(m[0], m[-1]) > math.exp(-DEPTH) for m in masses):
        better = tuple(map(_improved, axes, masses, errors))
        return None, None if None in better else better  # type: ignore[return-value]

    coarse = np.zeros(shape)
    coarse[every_other] = weights[every_other]
    used = (emphasised.ravel() > NEGLIGIBLE).nonzero()[0]
    kept, check = weights.ravel()[used], coarse.ravel()[used] / coarse.sum()
    edge = kept * (relative[used] < -EDGE_DEPTH)
    nodes = Nodes(theta.T.take(used, axis=1).T, kept, check, edge, MAX_GAP)
    integral = Integral(
        nodes, float(logs[best] + math.log(total)), float(max(error, *errors)) + 1e-13
    )
    return (Grid(chart, axes, logs.reshape(shape)), integral), axes


def _alternation(mass: Array) -> float:
    """How much the even and the odd nodes disagree, on the total and on the first moment."""
    offsets = np.arange(len(mass)) - float(mass.argmax())
    moments = mass * offsets
    spread = math.sqrt(moments @ offsets) + 1
    gaps = mass[::2].sum() - mass[1::2].sum(), (moments[::2].sum() - moments[1::2].sum()) / spread
    return float(max(abs(gaps[0]), abs(gaps[1]) / 6))


def _improved(axis: Axis, mass: Array, error: float) -> Axis | None:
    points, logs = axis.nodes[0], np.log(np.maximum(mass, 1e-300))
    live = (logs + possible_rise(logs) > -DEPTH - 1).nonzero()[0]
    ends = []
    for end, inner, outward in ((live[0], 1, -1), (live[-1], -2, 1)):
        if 0 < end < axis.size - 1:
            ends.append(points[end + outward])
        else:
            rate = (logs[inner] - logs[end]) / abs(points[inner] - points[end])
            needed = (logs[end] + DEPTH + 3) / rate if rate > 0 else math.inf
            ends.append(points[end] + outward * min(needed, 4 * np.ptp(points)))
    if ends[1] - ends[0] > 100:
        return None
    truncated = max(mass[0], mass[-1]) > error / 10
    if error <= TOLERANCE or truncated:
        return Axis.spanning(ends[0], axis.centre, ends[1], axis.spacing)
    finer = max(0.9 * math.log(min(error, 0.5)) / math.log(TOLERANCE), 0.35)
    return Axis.spanning(ends[0], axis.centre, ends[1], axis.spacing * finer)
