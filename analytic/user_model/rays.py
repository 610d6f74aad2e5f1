"""The rays of a user's model, whose `Tails` have to be measured since nothing states them.

1. Choose directions from the highest peak: each coordinate alone, and scales together.
2. Take the log density at three points far along each. If it still bends downward there, or has
   left float64's range, the ray leaves every moment. If it is straight, its slope is the rate.
3. The mass is infinite if it is straight and level, or rises.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import batched, combinations, product

import numpy as np

from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.analytic.gaussian.solver import ImproperError
from linbayes.analytic.gaussian.sweeps import chunk_size
from linbayes.analytic.rules.tails import Ray, Tails
from linbayes.models.types import Array, Mask

#: Here a term like e^(−distance) is 2e-9, and one like e^(2·distance) has swamped the rest.
DISTANCES = 20.0 + np.arange(3)

#: Rates are measured to this, which tells the 1e-3 of a vague gamma prior from 0.
RESOLUTION = 5e-4

#: A plateau along a log has a smaller curvature than this, by what is left of that first term.
LEVEL_CURVATURE = 1e-8

#: A log density beyond this is rounded by more than that.
MAX_DEPTH = 1e8

#: A climb that ends this far out was stopped only by the range of float64: e¹⁵⁰ is 1e65.
MAX_PEAK = 150.0

#: There are as many rays as cost this, the least budget of a product rule.
MAX_OPERATIONS = 2.5e8

#: A mean square grows only if, far out, it exceeds that at the peak by this factor. A rate of an
#: eighth is enough for that, and what only levels off seldom is.
MIN_GROWTH = 100.0


@dataclass(frozen=True, eq=False)
class MeasuredRay(Ray):
    """`far` holds the peak as well, first."""

    def growth(self, means: Array, variances: Array) -> Array:
        with np.errstate(all="ignore"):
            at_peak, near, far = means**2 + variances
            rates = np.where(np.isinf(far), np.inf, np.log(far / near) / 2)
        return np.where(far > MIN_GROWTH * at_peak, rates + RESOLUTION, 0.0)


def measure(solver: QuadraticSolver, given: Callable[[Array], tuple[Array, Array]]) -> Tails:
    """An error if the mass is infinite. `given` has the variables' means and variances at θ."""
    chart, peak = solver.problem, solver.problem.peaks[0]
    if not len(peak):
        return Tails.of(0)
    if (escaped := np.abs(peak) > MAX_PEAK).any():
        raise _improper(solver, np.sign(peak) * escaped)
    are_logs = _are_logs(solver)
    directions = _directions(solver, chart.grows | are_logs)
    points, logs = _far_points(solver, directions, are_logs)
    rates = _rates(logs, solver.log_evidence(peak[None]), directions[:, are_logs].any(axis=1))
    if (improper := rates < RESOLUTION).any():
        # A climb can end far out on a plateau, which is then level on the way back too.
        outward = peak - chart.from_unconstrained(solver.reading.start[None])[0]
        simplest = min(directions[improper], key=lambda d: (np.count_nonzero(d), d @ outward < 0))
        raise _improper(solver, simplest)
    growths = np.where(chart.unbounded & ~are_logs, np.abs(directions), directions * chart.grows)
    rays = [
        MeasuredRay(float(rate), own + RESOLUTION * (own > 0), np.vstack([peak, far[1:]]))
        for rate, own, far in zip(rates, growths, points, strict=True)
        if rate < np.inf
    ]
    return Tails(list(_slow(rays, given, solver.entries.size)), Tails.of(len(peak), rays).orders)


def _slow(
    rays: list[MeasuredRay], given: Callable[[Array], tuple[Array, Array]], size: int
) -> Iterator[MeasuredRay]:
    """Those that deny a moment to any of the `size` entries. Many share a call of `given`."""
    for some in batched(rays, chunk_size(len(DISTANCES) * size)):
        found = np.array(given(np.vstack([ray.far for ray in some])))
        for ray, own in zip(some, np.split(found, len(some), axis=1), strict=True):
            if (ray.orders(ray.growth(*own)) < 2).any():
                yield ray


def _far_points(solver: QuadraticSolver, directions: Array, are_logs: Mask) -> tuple[Array, Array]:
    """θ and the log density, shaped (direction, distance). Rays along logs are straight in v."""
    chart, peak = solver.problem, solver.problem.peaks[:1]
    steps = (directions[:, None] * DISTANCES[:, None]).reshape(-1, len(are_logs))
    along_v = chart.from_unconstrained(chart.unconstrained(peak)[0] + steps)
    points = np.where(are_logs, along_v, peak + steps)
    logs = solver.log_evidence(points) - chart.log_slopes(points)[:, are_logs].sum(axis=1)
    return points.reshape(len(directions), len(DISTANCES), -1), logs.reshape(len(directions), -1)


def _rates(logs: Array, at_peak: Array, along_logs: Mask) -> Array:
    """How fast the log density falls along each ray; inf where it neither is straight nor rises."""
    earlier, rates = -np.diff(logs).T
    # What was taken for a log may be a location in large units, which is level but for its curve.
    level = (np.abs(rates) < RESOLUTION) & along_logs
    straight = np.abs(rates - earlier) < np.where(level, LEVEL_CURVATURE, RESOLUTION)
    straight &= np.abs(logs).max(axis=1) < MAX_DEPTH
    rising = (np.maximum(rates, earlier) < -RESOLUTION) & (logs[:, 0] > at_peak)
    return np.where(straight | rising, rates, np.inf)


def _directions(solver: QuadraticSolver, are_logs: Mask) -> Array:
    """Each coordinate alone; then together, with halved steps for sds beside precisions."""
    owners = np.array(solver.reading.other_owners)
    count, alone = len(owners), np.eye(len(owners))
    scales = (owners == np.unique(owners)[:, None]) & are_logs
    found = [*alone, are_logs, *scales]
    found += [a + step * b for a, b in combinations(1.0 * scales, 2) for step in (1, -1, -2, -0.5)]
    if count <= 3:  # all 124 combinations of such steps
        found += map(np.array, product((0, 1, -1, 0.5, -0.5), repeat=count))
    found += [a + b for a, b in combinations(alone, 2)]
    directions = np.array([each / np.abs(each * 1.0).max() for each in found if each.any()])
    directions = np.stack([directions, -directions], axis=1).reshape(-1, count) + 0.0
    first = np.sort(np.unique(directions, axis=0, return_index=True)[1])
    affordable = int(MAX_OPERATIONS / (len(DISTANCES) * solver.operations))
    return np.asarray(directions[first[: max(affordable, 2 * count + 2)]])


def _are_logs(solver: QuadraticSolver) -> Mask:
    """The unbounded variables that overflow far out, as a log does."""
    peak, unbounded = solver.problem.peaks[0], solver.problem.unbounded
    steps = DISTANCES[0] * np.eye(len(peak))[unbounded]
    logs = solver.log_evidence(np.vstack([peak - steps, peak + steps])).reshape(2, -1)
    found = unbounded.copy()
    found[unbounded] = np.isinf(logs).any(axis=0)
    return found


def _improper(solver: QuadraticSolver, direction: Array) -> ValueError:
    moves = [
        f"{each} goes to {each.bounds[int(step > 0)]:g}"
        for each, step in zip(solver.problem.hyperparameters, direction, strict=True)
        if step
    ]
    return ImproperError(
        f"The posterior is improper: its mass does not run out as {' and '.join(moves[:4])}. "
        "Give a proper prior, or one that falls faster there."
    )
