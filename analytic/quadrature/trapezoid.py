"""The trapezoid rule on a product grid: the fast method, for a density that is smooth and decays.

For such a density its error falls exponentially with the number of nodes (Trefethen and Weideman,
"The Exponentially Convergent Trapezoidal Rule", 2014).

1. Take a chart, and first axes in it. Before a large grid, find their ends on a sparse one.
2. Evaluate the density on the grid. Add to it the integrand of each hyperparameter's highest
   moment, all with mass 1, so that one test serves for them all.
3. Compare the sum over all nodes with that over every other node: along each axis, and along all
   at once. The largest relative gap is the error of the coarser rule.
4. If that is within `AGREEMENT`, and no axis has mass at its ends, it is reported as the error,
   though the whole grid's is about its square. Else lengthen or refine the axes, and go back to 2.
5. Add `LEAST_ERROR` for the mass beyond the ends, and any modes that were too light to list.
"""

import math

import numpy as np

from linbayes.analytic.quadrature import first_axes
from linbayes.analytic.quadrature.chart import Chart, charts_for
from linbayes.analytic.quadrature.grid import DEPTH, Axis, Grid, mesh, volumes
from linbayes.analytic.quadrature.panels import AGREEMENT, Integral, checked_nodes, possible_rise
from linbayes.analytic.rules.density import Density, RegressionDensity
from linbayes.analytic.rules.modes import Modes
from linbayes.models.types import Array

#: Past this many nodes, by the number of hyperparameters, panels are the cheaper way.
MAX_NODES = {1: 1_000, 2: 60_000, 3: 3_000_000}

#: The arrays of about this many nodes stay in the processor's cache.
SLAB_NODES = 2**15

#: Most grids take one try or two. One that has not settled in this many is left to the panels.
MAX_TRIES = 7

#: First axes seldom reach a scale's tail toward zero. Past this many nodes it pays to find the ends
#: with this much more spacing: about 1.4 sds, at which no peak hides.
MANY_NODES, SPARSER = 20_000, 3

#: What the mass beyond the axes' ends, about 1e-14, may add to a variance from a hundred sds away.
LEAST_ERROR = 1e-10

#: Nodes with a smaller share are dropped: a thousand of them hold as much as lies beyond.
NEGLIGIBLE = 1e-17

#: A search climbs only a few of the light peaks. Where noise made a thousand, they all held five
#: times as much as those (tests/api/user_model/test_modes.py).
UNSEEN = 10.0

#: The slope at an axis's end says little of what lies more than so many of its lengths beyond.
MAX_EXTENSION = 4.0


def find_grid(
    density: Density, orders: list[int], budget: float = math.inf, modes: Modes | None = None
) -> tuple[Grid, Integral] | None:
    """A grid for the mass and the moments of these `orders`, within a `budget` of operations.

    Any density but a regression's needs its `modes`. Those too light to list count as error.
    """
    powers, omitted = powers_for(density, orders), UNSEEN * modes.omitted if modes else 0.0
    for chart, operations in charts_for(density):
        axes, most = None, min(budget / operations, MAX_NODES[len(powers)])
        with np.errstate(all="ignore"):
            if modes is not None:
                axes = first_axes.about(chart, modes, powers, most)
            elif isinstance(density, RegressionDensity):
                axes = first_axes.scanned(chart, density, most)
            if axes and MANY_NODES < _size(axes) <= most:
                axes = _cropped(chart, axes, powers)
            if axes and (found := _refined(chart, axes, powers, most)):
                grid, integral = found
                return grid, integral._replace(error=integral.error + omitted)
    return None


def powers_for(density: Density, orders: list[int]) -> list[int]:
    """Of each eᵗ, for moments of these orders. It is 0 where t runs on toward a bounded value."""
    return [
        0 if each.bounds[1] < np.inf and each.support.ends[1] == np.inf else order
        for each, order in zip(density.hyperparameters, orders, strict=True)
    ]


def _size(axes: list[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def _cropped(chart: Chart, axes: list[Axis], powers: list[int]) -> list[Axis]:
    """The axes, lengthened or shortened to where the mass and the moments end."""
    for _ in range(MAX_TRIES):
        sparse = [axis.with_spacing(SPARSER * axis.spacing) for axis in axes]
        theta, logs = _evaluated(chart, sparse)
        shares = _with_moments(_masses(logs, sparse), theta, powers)
        if not math.isfinite(shares.sum()):
            break
        margins = _margins(shares)
        spans = list(map(_span, sparse, margins))
        if max(high - low for low, high in spans) > first_axes.MAX_SPAN:
            break  # the whole grid judges that better
        pairs = zip(axes, spans, strict=True)
        axes = [Axis.spanning(low, own.centre, high, own.spacing) for own, (low, high) in pairs]
        if _have_ended(margins):
            break
    return axes


def _refined(
    chart: Chart, axes: list[Axis], powers: list[int], most: float
) -> tuple[Grid, Integral] | None:
    for _ in range(MAX_TRIES):
        if _size(axes) > most:
            return None
        theta, logs = _evaluated(chart, axes)
        grid, masses = Grid(chart, axes, logs), _masses(logs, axes)
        shares = _with_moments(masses, theta, powers)
        if not (math.isfinite(shares.sum() + grid.logs.min()) and chart.is_smooth_over(theta)):
            return None
        margins = _margins(shares)
        # What rounding explains is the solver's error, which no finer grid would lessen.
        explained = float(shares.ravel() @ chart.density.scatter(theta))
        errors = [max(error - explained, 0.0) for error in _errors(shares, margins)]
        if max(errors) <= AGREEMENT and _have_ended(margins):
            return grid, _integral(grid, theta, masses, shares, max(errors))
        if len(axes := list(filter(None, map(_improved, axes, margins, errors)))) < len(margins):
            return None
    return None


def _evaluated(chart: Chart, axes: list[Axis]) -> tuple[Array, Array]:
    """θ and the log density. A slab has whole layers of the first axis, whose nodes share work."""
    first, *others = (axis.nodes[0] for axis in axes)
    layer = math.prod(map(len, others))
    step = max(SLAB_NODES // layer, 1)
    theta, logs = np.empty((len(first) * layer, len(axes)), order="F"), np.empty(len(first) * layer)
    for start in range(0, len(first), step):
        slab = slice(start * layer, (start + step) * layer)
        theta[slab], log_jacobian = chart.placed(mesh([first[start : start + step], *others]))
        logs[slab] = chart.density(theta[slab]) + log_jacobian
    return theta, logs.reshape([axis.size for axis in axes])


def _masses(logs: Array, axes: list[Axis]) -> Array:
    return np.asarray(np.exp(logs - logs.max()) * volumes(axes))


def _with_moments(masses: Array, theta: Array, powers: list[int]) -> Array:
    """Each node's share of the mass and of the moments, averaged over those."""
    shares, best = masses / masses.sum(), masses.argmax()
    for power, t in zip(powers, theta.T, strict=True):
        moment = masses * np.exp(power * (t - t[best])).reshape(masses.shape)
        shares += moment / moment.sum()
    shares /= len(powers) + 1
    return np.asarray(shares)


def _margins(shares: Array) -> list[Array]:
    return [np.einsum(shares, range(shares.ndim), [k]) for k in range(shares.ndim)]


def _have_ended(margins: list[Array]) -> bool:
    return all(max(margin[0], margin[-1]) <= math.exp(-DEPTH) for margin in margins)


def _errors(shares: Array, margins: list[Array]) -> list[float]:
    """For each axis. A ridge along a diagonal shows only when all are thinned at once."""
    errors = [_alternation(margin) for margin in margins]
    of_all = abs(float(shares[_every_other(shares)].sum()) * 2**shares.ndim - 1)
    return errors if max(errors) > AGREEMENT else [max(error, of_all) for error in errors]


def _every_other(values: Array) -> tuple[slice, ...]:
    return (slice(None, None, 2),) * values.ndim


def _alternation(margin: Array) -> float:
    """The gap between the even and the odd nodes.

    It is a wave A·cos(φ), which vanishes for some placings φ of the nodes. So the gap in the first
    moment is taken too: in sds, that is about 6·A·sin(φ).
    """
    offsets = np.arange(len(margin)) - float(margin.argmax())
    signs = 1.0 - 2 * (np.arange(len(margin)) & 1)
    moments = margin * offsets
    sd = math.sqrt(moments @ offsets) + 1
    return float(max(abs(margin @ signs), abs(moments @ signs) / sd / 6))


def _integral(grid: Grid, theta: Array, masses: Array, shares: Array, error: float) -> Integral:
    """Every other node makes the lesser rule."""
    coarse, top, total = np.zeros(masses.shape), grid.logs.max(), masses.sum()
    coarse[_every_other(masses)] = masses[_every_other(masses)]
    used = (shares.ravel() > NEGLIGIBLE).nonzero()[0]
    nodes = checked_nodes(
        theta.T.take(used, axis=1).T,
        masses.take(used) / total,
        coarse.take(used) / coarse.sum(),
        grid.logs.take(used),
    )
    return Integral(nodes, float(top + math.log(total)), error + LEAST_ERROR)


def _improved(axis: Axis, margin: Array, error: float) -> Axis | None:
    low, high = _span(axis, margin)
    if high - low > first_axes.MAX_SPAN:
        return None
    # An axis that is cut short has a gap of about its last node's share, however fine it is.
    if error <= AGREEMENT or max(margin[0], margin[-1]) > error / 10:
        return Axis.spanning(low, axis.centre, high, axis.spacing)
    # The error's log goes as 1/spacing. A tenth is to spare.
    factor = 0.9 * math.log(min(error, 0.5)) / math.log(AGREEMENT)
    return Axis.spanning(low, axis.centre, high, axis.spacing * factor)


def _span(axis: Axis, margin: Array) -> list[float]:
    """Just past the nodes that count; or else where the last slope leads, with 3 nats to spare."""
    points, logs = axis.nodes[0], np.log(np.maximum(margin, 1e-300))
    counting, ends = (logs + possible_rise(logs) > -DEPTH - 1).nonzero()[0], []
    for end, inner, outward in ((counting[0], 1, -1), (counting[-1], -2, 1)):
        if 0 < end < len(points) - 1:
            ends.append(points[end + outward])
        else:
            rate = (logs[inner] - logs[end]) / abs(points[inner] - points[end])
            needed = (logs[end] + DEPTH + 3) / rate if rate > 0 else math.inf
            ends.append(points[end] + outward * min(needed, MAX_EXTENSION * np.ptp(points)))
    return ends
