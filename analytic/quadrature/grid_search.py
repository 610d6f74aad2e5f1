"""Finding a grid: scan the whole range for modes, then refine until two rules agree."""

import math
from typing import NamedTuple

import numpy as np

from linbayes.analytic.quadrature.charts import Sheared, Stretched
from linbayes.analytic.quadrature.grid import DEPTH, Axis, Grid, mesh
from linbayes.analytic.quadrature.panels import possible_rise
from linbayes.analytic.rules.density import ScaleDensity
from linbayes.analytic.rules.rule import EDGE_DEPTH, TOLERANCE, Rule
from linbayes.models.data.batch import Array

SCAN_STEP = 0.5

#: Past this many nodes, by the number of scales, nested integration is the cheaper way.
MAX_NODES = {1: 1_000, 2: 60_000, 3: 3_000_000}

#: A hyperprior narrower than this could pass between the nodes of the scan.
MIN_PRIOR_WIDTH = 0.05

#: With two scales, nesting is faster than a decomposition of more columns than this for each node.
MAX_STRETCHED_COLUMNS = 24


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


def find_grid(density: ScaleDensity) -> tuple[Grid, Rule] | None:
    """A grid and its rule, or None if the density does not suit one."""
    conditional, modes = density.conditional, [scale.modes for scale in density.scales]
    if any(len(own) > 1 or (own and own[0][1] < MIN_PRIOR_WIDTH) for own in modes):
        return None
    # With no residual, σ's plateau toward zero runs along a diagonal of the sheared coordinates.
    charts = [Sheared(density)] if conditional.residual or not conditional.sheared.any() else []
    cheap_nodes = len(modes) == 2 and conditional.first.C.shape[2] <= MAX_STRETCHED_COLUMNS
    if conditional.factor.lead is not None and (cheap_nodes or len(modes) > 2):
        charts.append(Stretched(density))
    with np.errstate(all="ignore"):
        return next(filter(None, map(_refine, charts)), None)


def _refine(chart: Sheared) -> tuple[Grid, Rule] | None:
    axes = _scan(chart)
    for _ in range(7):
        if axes is None or math.prod(axis.size for axis in axes) > MAX_NODES[len(axes)]:
            break
        found, axes = _try(chart, axes)
        if found is not None:
            return found
    return None


def _scan(chart: Sheared) -> tuple[Axis, ...] | None:
    points: list[Array] = []
    for k in reversed(range(len(chart.sheared))):
        marks = chart.marks(k)
        step = SCAN_STEP if points else SCAN_STEP / 2  # the innermost nodes cost least
        points.insert(0, np.arange(min(marks) - 2, max(marks) + 2 + step, step))
    shape = tuple(map(len, points))
    if math.prod(shape) > MAX_NODES[len(points)]:
        return None
    x = mesh(points)
    lines = x.reshape(-1, shape[-1], len(shape))
    logs = chart(x).reshape(lines.shape[:2])
    rise = possible_rise(logs)
    scanned = logs + rise
    for _ in range(6):
        peaks = _fit_peaks(lines[:, :, -1], logs)
        floor = peaks.height.max() - DEPTH - 2
        # A cubic's error at the peak is a fifteenth of its error at the fourth point.
        if not np.any((peaks.misfit > 6) & (peaks.height + peaks.misfit / 3 > floor)):
            break
        step = lines[0, 1, -1] - lines[0, 0, -1]
        lines = lines[:, :1].repeat(9, axis=1)
        lines[:, :, -1] = peaks.position[:, None] + step * np.linspace(-1, 1, 9)
        logs = chart(lines.reshape(-1, len(shape))).reshape(lines.shape[:2])
    else:
        return None
    if _has_two_modes(scanned, rise, floor):
        return None
    axes = []
    heights = peaks.height.reshape(shape[:-1])
    for k, values in enumerate(points[:-1]):
        profile = heights.max(axis=tuple(other for other in range(heights.ndim) if other != k))
        peak = _fit_peaks(values[None], profile[None])
        rise, own_floor = possible_rise(profile), float(peak.height[0]) - DEPTH - 2
        possible = profile + rise
        if _has_two_modes(possible + 2 * np.maximum(values - peak.position, 0), rise, own_floor):
            return None
        axes.append(_axis(peak, 0, values, possible, own_floor))
    axes.append(_axis(peaks, int(peaks.height.argmax()), points[-1], scanned.max(axis=0), floor))
    return None if None in axes else tuple(axes)  # type: ignore[arg-type]


def _has_two_modes(possible: Array, rise: Array, floor: float) -> bool:
    """An axis has one centre, and a narrow mode far from it would fall between the nodes."""
    return bool(((rise > 1e-6) & (possible > floor)).sum(axis=-1).max() > 1)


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
    live = points[possible + 2 * np.maximum(points - centre, 0) > floor]
    beyond = live[np.abs(live - centre) > SCAN_STEP]
    if len(beyond):
        low, high = min(low, beyond[0] - SCAN_STEP), max(high, beyond[-1] + SCAN_STEP)
    return Axis.spanning(low, centre, high, math.pi / (7 * math.sqrt(2 * n) + 24))


def _try(
    chart: Sheared, axes: tuple[Axis, ...]
) -> tuple[tuple[Grid, Rule] | None, tuple[Axis, ...] | None]:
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
    leaning = weights.copy()
    for k, order in enumerate(chart.density.orders):
        t = chart.log_scale(x, k)
        if any(t.min() <= knot <= t.max() for knot in chart.knots(k)):
            return None, None
        moment = weights * np.exp(order * (t - t[best])).reshape(shape)
        leaning += moment / moment.sum()
    leaning_total = leaning.sum()
    if not (math.isfinite(leaning_total) and math.isfinite(logs.min())):
        return None, None

    every_other = (slice(None, None, 2),) * len(axes)
    error = abs(leaning[every_other].sum() * 2 ** len(axes) / leaning_total - 1)
    masses = [np.einsum(leaning, range(len(axes)), [k]) / leaning_total for k in range(len(axes))]
    errors = [_alternation(mass) for mass in masses]
    if max(errors) <= TOLERANCE < error:
        errors = [error] * len(axes)
    if max(errors) > TOLERANCE or any(max(m[0], m[-1]) > math.exp(-DEPTH) for m in masses):
        better = tuple(map(_improved, axes, masses, errors))
        return None, None if None in better else better  # type: ignore[return-value]

    coarse = np.zeros(shape)
    coarse[every_other] = weights[every_other]
    used = (leaning.ravel() > 1e-17).nonzero()[0]
    nodes = chart.nodes(x.T.take(used, axis=1).T)
    if isinstance(chart, Stretched):  # nodes that share their first stage must be neighbours
        sorting = np.argsort(nodes[:, 0], kind="stable")
        nodes, used = nodes[sorting], used[sorting]
    kept = weights.ravel()[used]
    rule = Rule(
        nodes,
        kept,
        coarse.ravel()[used] / coarse.sum(),
        kept * (relative[used] < -EDGE_DEPTH),
        float(logs[best] + math.log(total)),
        float(max(error, *errors)) + 1e-13,
    )
    return (Grid(chart, axes, logs.reshape(shape)), rule), axes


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
