"""Adaptive Clenshaw-Curtis integration of many positive functions of one variable at once.

Each function is a line, cut into panels. The functions arrive as logs, which point toward a peak
long before its value registers. In each round:

1. Evaluate each open panel at 33 Chebyshev points. Its gap is the relative difference between the
   rule on all of them and that on every other one (Trefethen, "Is Gauss Quadrature Better than
   Clenshaw-Curtis?", 2008). Its noise is what rounding and the integrand's own errors leave.
2. Find the points that may count. A panel is resolved if no peak can hide between them.
3. Accept a resolved panel whose gap, times its share of the integral, is within `AGREEMENT`.
4. Crop any other to the points that may count, and halve it.

A line's error is the sum over its panels of share · (gap + noise). That is the coarse rule's, and
the fine rule's is far less. Arrays are shaped (panel, point).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from linbayes.analytic.rules.failure import not_converged
from linbayes.analytic.rules.rule import Nodes
from linbayes.models.types import EPS, Array, Indices, Mask

#: What a rule and its lesser one must agree to, whatever the user's tolerance: a tenth of the 1e-8
#: that is promised. About five panels share it.
AGREEMENT, SHARING_PANELS = 1e-9, 5

#: For a CDF, each panel's relative error, and the share of the whole that rounding hides anyway.
CDF_TOLERANCE, CDF_FLOOR = 1e-10, 1e-16

#: The coarse rule's error that is accepted in an expectation. The fine rule's is about its square.
MAX_GAP = 1e-6

#: A rule's edge is its nodes this many nats below the highest: the last six that a grid has.
EDGE_DEPTH = 25.0

#: A point counts down to this many nats, 1e-19, below its line's highest: under float64's rounding
#: even if a thousand times as much of the line lies there.
DEPTH = 44.0

#: A line this many nats below the highest needs only that one's absolute accuracy. Without this,
#: some of tests/support/hard_problems.py take 46 times the nodes.
MARGIN = 12.0

#: Beside a Gaussian's peak, points that differ by this many nats are over an sd apart.
MAX_RISE = 2.0

#: A panel no wider than so many ulps of its position holds a jump, and cannot be resolved.
MIN_ULPS = 1e3

#: A panel whose gap is larger than this says nothing yet of its line's integral.
MAX_ROUGH_GAP = 0.1

#: So many halvings take any panel down to an ulp. A line with more panels is chasing noise.
MAX_ROUNDS, MAX_PANELS = 64, 400

NODES = -np.cos(np.linspace(0, np.pi, 33))


def _weights(nodes: Array) -> Array:
    """For the mean over [−1, 1]."""
    means = np.zeros(len(nodes))
    means[::2] = 1 / (1 - np.arange(0, len(nodes), 2) ** 2)
    return np.asarray(np.linalg.solve(chebyshev.chebvander(nodes, len(nodes) - 1).T, means))


FINE, COARSE = _weights(NODES), np.zeros(len(NODES))
COARSE[::2] = _weights(NODES[::2])
# The gap in the first moment guards against two rules that agree by accident.
_FINE_AND_GAPS = np.column_stack([FINE, COARSE - FINE, (COARSE - FINE) * NODES / 2])


class Integral(NamedTuple):
    """What a product rule found."""

    nodes: Nodes
    log_mass: float
    error: float


def checked_nodes(theta: Array, weights: Array, check: Array, log_density: Array) -> Nodes:
    on_edge = log_density < log_density.max() - EDGE_DEPTH
    return Nodes(theta, weights, check, weights * on_edge, MAX_GAP)


class LineNodes(NamedTuple):
    """Nodes of integrals, each with the number of the integral that owns it."""

    owner: Indices
    x: Array
    log_density: Array
    log_weight: Array
    coarse: Array
    """The coarse rule's weight over the fine one's."""


class Values(NamedTuple):
    """An integrand's logs and relative errors; and if they are integrals too, their nodes."""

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
    """The highest log value and log integral so far, over calls that serve one outer integral."""

    value: float = -np.inf
    integral: float = -np.inf


class Integrals:
    """Each line's `logs` and relative `errors`; and the `panels` and `nodes` of each round."""

    def __init__(
        self,
        integrand: Callable[[Indices, Array], Values],
        breaks: Array,
        highest: Highest,
        *,
        magnitude: float = 1.0,
        keep_nodes: bool = False,
        for_cdf: bool = False,
        tails: bool = True,
    ) -> None:
        """Each row of `breaks` holds a line's first panels' ends, sorted.

        `integrand` gets each panel's line and its points. With `tails`, a line falls exponentially
        beyond the breaks; without, it is zero. `magnitude` bounds what the integrand adds to a
        point, and so its rounding. `for_cdf` asks for relative accuracy in every panel.
        """
        self.ends, self._highest, self._for_cdf = breaks[:, [0, -1]], highest, for_cdf
        self.logs, self._tops, log_errors = np.full((3, len(breaks)), -np.inf)
        #: Shaped (line, 2): the log mass beyond each end, and how fast the logs fall there.
        self.log_tails, self.rates = np.full(self.ends.shape, -np.inf), np.ones(self.ends.shape)
        self.panels, self.nodes = list[Panels](), list[LineNodes]()
        line, panel = (breaks[:, 1:] > breaks[:, :-1]).nonzero()
        left, right = breaks[line, panel], breaks[line, panel + 1]
        while len(line):
            if len(self.panels) == MAX_ROUNDS or len(line) > MAX_PANELS * len(breaks):
                raise not_converged()
            width, ulp = right - left, EPS * (magnitude + np.maximum(np.abs(left), np.abs(right)))
            values = integrand(line, points := _points(left, width, ulp))
            with np.errstate(all="ignore"):
                logs, gap, noise = _estimates(values, width, ulp)
                np.maximum.at(self._tops, line, values.logs.max(axis=1))
                highest.value = max(highest.value, self._tops.max())
                first = tails and not self.panels
                of_tails = self._add_tails(line, points, values.logs) if first else 0.0
                counting, hiding = self._counting(line, values, width / ulp)
                resolved = counting.any(axis=1) & (~hiding | (width < MIN_ULPS * ulp))
                rough = np.where(resolved & (gap < MAX_ROUGH_GAP), logs, -np.inf)
                done = resolved & (gap <= self._allowed(line, logs, rough) + 2 * noise)
                np.logaddexp.at(self.logs, line[done], logs[done])
                np.logaddexp.at(log_errors, line[done], (logs + np.log(gap + noise))[done])
            self.panels.append(Panels(line[done], left[done], right[done], values.logs[done]))
            if keep_nodes:
                fine, coarse = (
                    (width * done)[:, None] * each + of_tails for each in (FINE, COARSE)
                )
                self.nodes.append(_nodes(line, points, values, fine, coarse, highest))
            again = counting.any(axis=1) & ~done
            line, left, right = _halves(line[again], left[again], right[again], counting[again])
        with np.errstate(invalid="ignore"):
            self.errors: Array = np.nan_to_num(np.exp(log_errors - self.logs))

    def _add_tails(self, line: Indices, points: Array, logs: Array) -> Array:
        """∫ f·e^(−rate·x) dx = f/rate, at each line's two ends. Returns the points' weights."""
        every, weights = np.arange(len(self.logs)), np.zeros(points.shape)
        panel = np.column_stack([line.searchsorted(every), line.searchsorted(every, "right") - 1])
        end, inner = (panel, [0, -1]), (panel, [len(NODES) // 4, -1 - len(NODES) // 4])
        rates = (logs[inner] - logs[end]) / np.abs(points[inner] - points[end])
        # A line that is level to rounding at an end, or still rises, lies far from the mass.
        counts = (logs[end] > self._tops[:, None] - DEPTH) & (rates > 1e-12) & (rates < np.inf)
        self.rates = np.where(counts, rates, 1.0)
        weights[end] = counts / self.rates
        self.log_tails = np.log(weights[end]) + logs[end]
        self.logs = np.logaddexp(*self.log_tails.T)
        return weights

    def _counting(self, line: Indices, values: Values, ulps: Array) -> tuple[Mask, Mask]:
        """The points that may count, and the panels in which a peak could hide beside one."""
        # A rise is noise within the errors, or past what a peak of one ulp makes across `ulps`.
        logs = values.logs
        rise = (possible_rise(logs) - values.errors).clip(0, ulps[:, None] ** 2)
        counting = logs + rise > (self._tops[line] - DEPTH)[:, None]
        counting[self._abandon_far_lines(line, logs + rise)[line]] = False
        return counting, (counting & (rise > MAX_RISE)).any(axis=1)

    def _abandon_far_lines(self, line: Indices, possible: Array) -> Mask:
        """Those that cannot count. Their highest value stands in for their integral.

        The outer integral still steers by it, so it must be right to a twentieth of its depth.
        """
        tops, highest, bounds = self._tops, self._highest, np.full(len(self.logs), -np.inf)
        np.maximum.at(bounds, line, possible.max(axis=1))
        # No peak is narrower than float64 resolves, which bounds an integral still in the making.
        reference = max(highest.integral, highest.value + np.log(EPS))
        depths = reference - DEPTH - MARGIN - np.maximum(bounds, tops)
        far = (bounds > -np.inf) & (depths > 0) & (bounds - tops < depths / 20)
        self.logs[far] = tops[far] + min(reference - highest.value, 0.0)
        return np.asarray(far)

    def _allowed(self, line: Indices, logs: Array, rough: Array) -> Array:
        """Each panel's gap, by its share of what is accepted and of the `rough` estimates."""
        totals, highest = self.logs.copy(), self._highest
        np.logaddexp.at(totals, line, rough)
        highest.integral = max(highest.integral, totals.max())
        shares: Array = np.exp(logs - np.maximum(totals, highest.integral - MARGIN)[line])
        if self._for_cdf:
            return CDF_TOLERANCE + CDF_FLOOR / shares
        return AGREEMENT / SHARING_PANELS / shares


def possible_rise(logs: Array) -> Array:
    """How much higher a peak could be beside each local maximum along the last axis."""
    rise = np.zeros(logs.shape)
    steps = logs[..., 1:] - logs[..., :-1]
    up, down = steps[..., :-1], -steps[..., 1:]
    larger = np.maximum(up, down)
    np.copyto(rise[..., 1:-1], larger, where=(up >= 0) & (down >= 0) & (larger < np.inf))
    return rise


def _points(left: Array, width: Array, ulp: Array) -> Array:
    points = left[:, None] + width[:, None] * ((NODES + 1) / 2)
    # An end may lie on the edge of the support, and a few roundings must not put it outside.
    points[:, [0, -1]] += np.minimum(8 * ulp, width / MIN_ULPS)[:, None] * [1, -1]
    return np.asarray(points)


def _estimates(values: Values, width: Array, ulp: Array) -> tuple[Array, Array, Array]:
    """Each panel's log integral, its gap and its noise."""
    peak = values.logs.max(axis=1)
    scaled = np.exp(values.logs - np.where(peak > -np.inf, peak, 0.0)[:, None])
    sums = scaled @ _FINE_AND_GAPS
    gap = np.abs(sums[:, 1:]).max(axis=1) / sums[:, 0]
    inherited = (scaled * values.errors) @ FINE / sums[:, 0]
    # The logs are rounded, and so are the points, across which a resolved panel falls by up to 30.
    rounding = 4 * EPS * np.abs(peak) + np.minimum(30 * ulp / width, MAX_ROUGH_GAP)
    return np.log(sums[:, 0] * width) + peak, gap, inherited + rounding


def _halves(
    line: Indices, left: Array, right: Array, counting: Mask
) -> tuple[Indices, Array, Array]:
    last, half = len(NODES) - 1, (right - left) / 2
    before, after = counting.argmax(axis=1) - 1, last - counting[:, ::-1].argmax(axis=1) + 1
    left = left + half * (1 + NODES[np.maximum(before, 0)])
    right = right - half * (1 - NODES[np.minimum(after, last)])
    cuts = np.column_stack([left, (left + right) / 2, right])
    return line.repeat(2), cuts[:, :2].ravel(), cuts[:, 1:].ravel()


def _nodes(
    line: Indices, points: Array, values: Values, fine: Array, coarse: Array, highest: Highest
) -> LineNodes:
    """The points that have a weight; or, if each is an inner integral, the nodes of those."""
    logs, fine, coarse = values.logs.ravel(), fine.ravel(), coarse.ravel()
    used = (fine > 0) & (logs > highest.value - DEPTH)
    if values.nodes is None:
        at = used.nonzero()[0]
        inner = LineNodes(at, np.empty((len(at), 0)), logs[at], logs[at], np.ones(len(at)))
    else:
        inner = LineNodes._make(array[used[values.nodes.owner]] for array in values.nodes)
    at = inner.owner
    return LineNodes(
        line[at // len(NODES)],
        np.column_stack([points.ravel()[at], inner.x]),
        inner.log_density,
        inner.log_weight + np.log(fine[at]),
        inner.coarse * coarse[at] / fine[at],
    )
