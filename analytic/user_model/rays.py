"""The tails of a density, measured along rays from its highest peak.

If the log density falls at `rate` along a ray, and a variable's log grows at g, then that
variable's moment of order r exists where rate > r·g. A log density that keeps bending downward, or
leaves float64's range, has every moment.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.analytic.rules.tails import Ray, Tails
from linbayes.models.types import Array, Mask

#: Three points on each ray, far enough for it to be straight and near enough to keep digits.
DISTANCES = 20.0 + np.arange(3)

#: Rates are measured to about this. A plateau along a log bends by less than the second.
RESOLUTION, LEVEL_BEND = 5e-4, 1e-8

#: A log density beyond this has too few digits left to show a rate.
MAX_DEPTH = 1e8

#: A climb that ends this far out was stopped only by the range of float64.
MAX_PEAK = 150.0

#: There are as many rays as make their nodes cost this much, a fortieth of a product rule's budget.
MAX_OPERATIONS = 2.5e8

#: A mean square grows only if, far out, it exceeds that at the peak by this factor.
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
    chart = solver.problem
    if not (count := len(chart.hyperparameters)):
        return Tails.of(0)
    peak = chart.peaks[0]
    if (escaped := np.abs(peak) > MAX_PEAK).any():
        raise _improper(solver, np.sign(peak) * escaped)
    are_logs = _are_logs(solver)
    directions = _directions(solver, chart.grows | are_logs)
    steps = (directions[:, None] * DISTANCES[:, None]).reshape(-1, count)
    along_v = chart.from_unconstrained(chart.unconstrained(peak[None])[0] + steps)
    points = np.where(are_logs, along_v, peak + steps)
    logs = solver.log_evidence(points) - chart.log_slopes(points)[:, are_logs].sum(axis=1)
    logs, points = logs.reshape(len(directions), -1), points.reshape(len(directions), -1, count)
    earlier, rates = -np.diff(logs).T
    # What was taken for a log may be a location in large units, which is level but for its bend.
    level = (np.abs(rates) < RESOLUTION) & directions[:, are_logs].any(axis=1)
    straight = np.abs(rates - earlier) < np.where(level, LEVEL_BEND, RESOLUTION)
    straight &= np.abs(logs).max(axis=1) < MAX_DEPTH
    rising = (np.maximum(rates, earlier) < -RESOLUTION) & (
        logs[:, 0] > solver.log_evidence(peak[None])
    )
    if (improper := (straight & (rates < RESOLUTION)) | rising).any():
        raise _improper(solver, min(directions[improper], key=np.count_nonzero))

    directions, rates, points = directions[straight], rates[straight], points[straight]
    growths = np.where(chart.unbounded & ~are_logs, np.abs(directions), directions * chart.grows)
    rays = [
        MeasuredRay(float(rate), own + RESOLUTION * (own > 0), np.vstack([peak, far[1:]]))
        for rate, own, far in zip(rates, growths, points, strict=True)
    ]
    slow = [ray for ray in rays if (ray.orders(ray.growth(*given(ray.far))) < 2).any()]
    return Tails(slow, Tails.of(count, rays).orders)


def _directions(solver: QuadraticSolver, are_logs: Mask) -> Array:
    """Each coordinate alone; then together, with halved steps for sds beside precisions."""
    owners = np.array(solver.reading.other_owners)
    count, alone = len(owners), np.eye(len(owners))
    scales = (owners == np.unique(owners)[:, None]) & are_logs
    found = [*alone, are_logs, *scales]
    found += [a + step * b for a, b in combinations(1.0 * scales, 2) for step in (1, -1, -2, -0.5)]
    if count <= 3:
        found += map(np.array, product((0, 1, -1, 0.5, -0.5), repeat=count))
    found += [a + b for a, b in combinations(alone, 2)]
    directions = np.array([each / np.abs(each * 1.0).max() for each in found if each.any()])
    directions = np.stack([directions, -directions], axis=1).reshape(-1, count) + 0.0
    first = np.sort(np.unique(directions, axis=0, return_index=True)[1])
    affordable = int(MAX_OPERATIONS / (len(DISTANCES) * solver.operations))
    return np.asarray(directions[first[: max(affordable, 2 * count + 2)]])


def _are_logs(solver: QuadraticSolver) -> Mask:
    """The unbounded variables that overflow far out, as a log does. Their rays run along v."""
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
    return ValueError(
        f"The posterior is improper: its mass does not run out as {' and '.join(moves[:4])}. "
        "Give a proper prior, or one that falls faster there."
    )
