"""Adaptive Clenshaw-Curtis integration of many positive functions of one variable at once.

The functions arrive as logs, which point toward a peak long before its value registers. So a
panel that is far too wide is cropped to the nodes that matter, and one that is not is halved.

A panel's rule on 33 Chebyshev points is checked by that on 17 of them (Trefethen, "Is Gauss
Quadrature Better than Clenshaw-Curtis?", 2008). Arrays are shaped (panel, point).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from linbayes.analytic.rules.failure import not_converged
from linbayes.analytic.rules.rule import Nodes
from linbayes.models.types import EPS, Array, Indices, Mask

#: What two rules must agree to.
TOLERANCE = 1e-9

#: the error of an expectation is the coarse rule's error. The fine rule's is about its square.
MAX_GAP = 1e-6

#: Nodes whose density is this many nats below the highest form the rule's edge.
EDGE_DEPTH = 25.0

#: Anything this many nats below a function's highest value is dropped.
DEPTH = 44.0

#: Functions this far below the highest of all need only its absolute accuracy.
MARGIN = 12.0

#: A peak that could rise by more nats than this between two points is not yet resolved.
MAX_RISE = 2.0

#: A panel no wider than this many roundings of its position holds a jump, and cannot be resolved.
MIN_GRAINS = 1e3

#: A panel whose two rules differ by more than this says nothing yet of its line's integral.
MAX_ROUGH_GAP = 0.1

#: For a CDF, each panel's relative error, and the share of the whole that rounding hides anyway.
CDF_TOLERANCE, CDF_FLOOR = 1e-10, 1e-16

#: A minor line's integral stays this accurate, so that from outside its error looks like no peak.
MINOR_TOLERANCE = 1e-4

MAX_ROUNDS = 64
MAX_PANELS_PER_LINE = 400

NODES = -np.cos(np.linspace(0, np.pi, 33))
TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(NODES, len(NODES) - 1))


def _weights(nodes: Array) -> Array:
    """For the mean over [−1, 1]."""
    means = np.zeros(len(nodes))
    means[::2] = 1 / (1 - np.arange(0, len(nodes), 2) ** 2)
    return np.asarray(np.linalg.solve(chebyshev.chebvander(nodes, len(nodes) - 1).T, means))


FINE, COARSE = _weights(NODES), np.zeros(len(NODES))
COARSE[::2] = _weights(NODES[::2])
# The first moment guards against two rules that agree by accident.
_PROBES = np.column_stack([FINE, COARSE - FINE, (COARSE - FINE) * NODES / 2])


class Integral(NamedTuple):
    """What a product rule found."""

    nodes: Nodes
    log_mass: float
    error: float


class LineNodes(NamedTuple):
    """Nodes of integrals, each with the number of the integral that owns it."""

    owner: Indices
    x: Array
    log_density: Array
    log_weight: Array
    coarse: Array
    """The coarse rule's weight over the fine one's."""


class Values(NamedTuple):
    """An integrand's logs. If they are integrals too, their relative errors and their nodes."""

    logs: Array
    errors: Array | float = 0.0
    nodes: LineNodes | None = None


class Panels(NamedTuple):
    line: Indices
    left: Array
    right: Array
    logs: Array


@dataclass
class Highest:
    """The highest value and integral so far, over calls that serve one outer integral."""

    value: float = -np.inf
    integral: float = -np.inf


@dataclass
class Integrals:
    logs: Array
    errors: Array
    ends: Array
    """Shaped (line, 2): where the exponential tails start."""
    log_tails: Array
    rates: Array
    panels: list[Panels] = field(default_factory=list)
    nodes: list[LineNodes] = field(default_factory=list)


class Estimates(NamedTuple):
    """Of some panels' integrals."""

    logs: Array
    gap: Array
    """Between the two rules, relatively."""
    noise: Array
    """The relative error that no halving could remove."""


def integrate_lines(
    integrand: Callable[[Indices, Array], Values],
    breaks: Array,
    highest: Highest,
    *,
    magnitude: float = 1.0,
    keep_nodes: bool = False,
    for_cdf: bool = False,
    tails: bool = True,
) -> Integrals:
    """Integrate a function for each row of `breaks`, which holds its first panels' ends, sorted.

    `integrand` gets each panel's line and its points. With `tails`, a function falls exponentially
    beyond the breaks; without, it is zero. `magnitude` bounds what the integrand adds to a point,
    and so its rounding. `for_cdf` asks for relative accuracy in every panel.
    """
    count = len(breaks)
    line, panel = (breaks[:, 1:] > breaks[:, :-1]).nonzero()
    left, right = breaks[line, panel], breaks[line, panel + 1]
    top, log_error, ends = np.full(count, -np.inf), np.full(count, -np.inf), breaks[:, [0, -1]]
    result = Integrals(
        top.copy(), log_error, ends, np.full(ends.shape, -np.inf), np.ones(ends.shape)
    )

    for attempt in range(MAX_ROUNDS):
        width = right - left
        grain = EPS * (magnitude + np.maximum(np.abs(left), np.abs(right)))
        points = _points(left, width, grain)
        values = integrand(line, points)
        np.maximum.at(top, line, values.logs.max(axis=1))
        highest.value = max(highest.value, top.max())
        tail_weights = np.zeros(points.shape)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            found = _estimate(values, width, grain)
            if attempt == 0 and tails:
                _add_tails(result, line, points, values.logs, top, tail_weights)
            live, resolved = _survey(line, values.logs, top, highest, result)
            resolved |= live.any(axis=1) & (width < MIN_GRAINS * grain)
            done = resolved & _is_accurate(line, found, resolved, highest, result, for_cdf)
            np.logaddexp.at(result.logs, line[done], found.logs[done])
            np.logaddexp.at(
                log_error, line[done], (found.logs + np.log(found.gap + found.noise))[done]
            )
        result.panels.append(Panels(line[done], left[done], right[done], values.logs[done]))
        if keep_nodes:
            fine, coarse = (
                (width * done)[:, None] * rule + tail_weights for rule in (FINE, COARSE)
            )
            result.nodes.append(_nodes(line, points, values, fine, coarse, highest))

        again = live.any(axis=1) & ~done
        if not again.any():
            with np.errstate(invalid="ignore"):
                result.errors = np.nan_to_num(np.exp(log_error - result.logs))
            return result
        line, left, right = _split(line[again], left[again], right[again], live[again])
        if len(line) > MAX_PANELS_PER_LINE * count:
            break
    raise not_converged()


def _points(left: Array, width: Array, grain: Array) -> Array:
    points = left[:, None] + width[:, None] * ((NODES + 1) / 2)
    # An end may lie on the edge of the support, and rounding must not put it outside.
    points[:, [0, -1]] += np.minimum(8 * grain, width / MIN_GRAINS)[:, None] * [1, -1]
    return np.asarray(points)


def _estimate(values: Values, width: Array, grain: Array) -> Estimates:
    peak = values.logs.max(axis=1)
    scaled = np.exp(values.logs - np.where(peak > -np.inf, peak, 0.0)[:, None])
    sums = scaled @ _PROBES
    inherited = (scaled * values.errors) @ FINE / sums[:, 0]
    # The logs are rounded, and so are the points, across which a resolved panel falls by up to 30.
    rounding = 4 * EPS * np.abs(peak) + np.minimum(30 * grain / width, MAX_ROUGH_GAP)
    gap = np.abs(sums[:, 1:]).max(axis=1) / sums[:, 0]
    return Estimates(np.log(sums[:, 0] * width) + peak, gap, inherited + rounding)


def _survey(
    line: Indices, logs: Array, top: Array, highest: Highest, result: Integrals
) -> tuple[Mask, Mask]:
    """The points that may matter, and the panels that have some and hide no peak between them."""
    rise = possible_rise(logs)
    live = logs + rise > (top[line] - DEPTH)[:, None]
    live[_is_far_below(line, logs + rise, top, highest, result)[line]] = False
    return live, live.any(axis=1) & ~(live & (rise > MAX_RISE)).any(axis=1)


def _is_accurate(
    line: Indices,
    found: Estimates,
    resolved: Mask,
    highest: Highest,
    result: Integrals,
    for_cdf: bool,
) -> Mask:
    """The smaller a panel's share of the integral, the larger its relative error may be."""
    total = result.logs.copy()
    np.logaddexp.at(
        total, line, np.where(resolved & (found.gap < MAX_ROUGH_GAP), found.logs, -np.inf)
    )
    highest.integral = max(highest.integral, total.max())
    share = np.exp(found.logs - np.maximum(total, highest.integral - MARGIN)[line])
    allowed = CDF_TOLERANCE + CDF_FLOOR / share if for_cdf else TOLERANCE / 5 / share
    allowed = np.minimum(allowed, MINOR_TOLERANCE * np.exp(total[line] - found.logs))
    return np.asarray(found.gap <= allowed + 2 * found.noise)


def possible_rise(logs: Array) -> Array:
    """How much higher a peak could be beside each local maximum along the last axis."""
    rise = np.zeros(logs.shape)
    steps = logs[..., 1:] - logs[..., :-1]
    up, down = steps[..., :-1], -steps[..., 1:]
    larger = np.maximum(up, down)
    np.copyto(rise[..., 1:-1], larger, where=(up >= 0) & (down >= 0) & (larger < np.inf))
    return rise


def _is_far_below(
    line: Indices, possible: Array, top: Array, highest: Highest, result: Integrals
) -> Mask:
    """Lines that cannot matter. Their highest value stands in for their integral."""
    bound = np.full(len(top), -np.inf)
    np.maximum.at(bound, line, possible.max(axis=1))
    # No peak is narrower than float64 resolves, which bounds an integral still in the making.
    reference = max(highest.integral, highest.value + np.log(EPS))
    distance = reference - DEPTH - MARGIN - np.maximum(bound, top)
    below = (bound > -np.inf) & (distance > 0) & (bound - top < distance / 20)
    result.logs[below] = top[below] + min(reference - highest.value, 0.0)
    return np.asarray(below)


def _add_tails(
    result: Integrals, line: Indices, points: Array, logs: Array, top: Array, weights: Array
) -> None:
    every = np.arange(len(top))
    panel = np.column_stack([line.searchsorted(every), line.searchsorted(every, "right") - 1])
    end, inner = [0, -1], [8, -9]
    rates = (logs[panel, inner] - logs[panel, end]) / np.abs(
        points[panel, inner] - points[panel, end]
    )
    # A function that still rises at an end belongs to a line far from the mass.
    matters = (logs[panel, end] > top[:, None] - DEPTH) & (rates > 1e-12) & (rates < np.inf)
    result.rates = np.where(matters, rates, 1.0)
    weights[panel, end] = matters / result.rates
    result.log_tails = np.log(weights[panel, end]) + logs[panel, end]
    result.logs = np.logaddexp(result.log_tails[:, 0], result.log_tails[:, 1])


def _split(line: Indices, left: Array, right: Array, live: Mask) -> tuple[Indices, Array, Array]:
    last = len(NODES) - 1
    first_live, last_live = live.argmax(axis=1), last - live[:, ::-1].argmax(axis=1)
    half = (right - left) / 2
    left = left + half * (1 + NODES[np.maximum(first_live - 1, 0)])
    right = right - half * (1 - NODES[np.minimum(last_live + 1, last)])
    cuts = np.column_stack([left, (left + right) / 2, right])
    return line.repeat(2), cuts[:, :2].ravel(), cuts[:, 1:].ravel()


def _nodes(
    line: Indices, points: Array, values: Values, fine: Array, coarse: Array, highest: Highest
) -> LineNodes:
    logs, fine, coarse = values.logs.ravel(), fine.ravel(), coarse.ravel()
    used = (fine > 0) & (logs > highest.value - DEPTH)
    inner = values.nodes
    if inner is None:
        at = used.nonzero()[0]
        inner = LineNodes(at, np.empty((len(at), 0)), logs[at], logs[at], np.ones(len(at)))
    else:
        inner = LineNodes._make(array[used[inner.owner]] for array in inner)
    at = inner.owner
    return LineNodes(
        line[at // len(NODES)],
        np.column_stack([points.ravel()[at], inner.x]),
        inner.log_density,
        inner.log_weight + np.log(fine[at]),
        inner.coarse * coarse[at] / fine[at],
    )
