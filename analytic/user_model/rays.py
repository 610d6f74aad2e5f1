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
from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Mask

#: Three points on each ray, far enough for it to be straight and near enough to keep digits.
DISTANCES = 20.0 + np.arange(3)

#: Rates are measured to about this.
RESOLUTION = 5e-4

#: A log density beyond this has too few digits left to show a rate.
MAX_DEPTH = 1e8

#: A climb that ends this far out was stopped only by the range of float64.
MAX_PEAK = 150.0

#: About the seconds that all rays may take.
SECONDS = 1.0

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
        return Tails.light(0)
    peak, directions = chart.peaks[0], _directions(solver)
    if (escaped := np.abs(peak) > MAX_PEAK).any():
        raise _improper(solver, np.sign(peak) * escaped)
    points = peak + directions[:, None] * DISTANCES[:, None]
    logs = solver.log_evidence(points.reshape(-1, count)).reshape(len(points), -1)
    with np.errstate(invalid="ignore"):
        earlier, rates = -np.diff(logs).T
        straight = (np.abs(logs).max(axis=1) < MAX_DEPTH) & (np.abs(rates - earlier) < RESOLUTION)
        rising = (rates < 0) & (earlier < 0) & (logs[:, 0] > solver.log_evidence(peak[None]))
    improper = (straight & (rates < RESOLUTION)) | rising | _overflows(solver, directions, logs)
    if improper.any():
        raise _improper(solver, min(directions[improper], key=np.count_nonzero))

    directions, rates, points = directions[straight], rates[straight], points[straight]
    rays = [
        MeasuredRay(direction, float(rate), np.vstack([peak, far[1:]]))
        for direction, rate, far in zip(directions, rates, points, strict=True)
    ]
    growth = np.where(chart.unbounded, np.abs(directions), directions * chart.grows)
    exist = (rates[:, None] > r * (growth + RESOLUTION * (growth > 0)) for r in (1, 2))
    orders = np.sum([each.all(axis=0) for each in exist], axis=0)
    slow = [ray for ray in rays if (ray.rate <= 2 * ray.growth(*given(ray.far))).any()]
    return Tails(slow, orders.tolist())


def _directions(solver: QuadraticSolver) -> Array:
    """Each coordinate alone; then together, with halved steps for sds beside precisions."""
    chart, owners = solver.problem, np.array(solver.reading.other_owners)
    count, alone = len(owners), np.eye(len(owners))
    scales = (owners == np.unique(owners)[:, None]) & chart.grows
    found = [*alone, chart.grows, *scales]
    found += [a + step * b for a, b in combinations(1.0 * scales, 2) for step in (1, -1, -2, -0.5)]
    if count <= 3:
        found += map(np.array, product((0, 1, -1, 0.5, -0.5), repeat=count))
    found += [a + b for a, b in combinations(alone, 2)]
    directions = np.array([each / np.abs(each * 1.0).max() for each in found if each.any()])
    directions = np.stack([directions, -directions], axis=1).reshape(-1, count) + 0.0
    first = np.sort(np.unique(directions, axis=0, return_index=True)[1])
    affordable = int(SECONDS / (20 * solver.landscape.node_seconds))
    return np.asarray(directions[first[: max(affordable, 2 * count + 2)]])


def _overflows(solver: QuadraticSolver, directions: Array, logs: Array) -> Mask:
    """Where an unbounded variable is a log, a plateau along it ends only by overflow."""
    chart, found = solver.problem, np.zeros(len(directions), dtype=bool)
    alone = (np.count_nonzero(directions, axis=1) == 1) & directions[:, chart.unbounded].any(axis=1)
    top = chart.unconstrained(chart.peaks[:1])[0]
    for j in np.flatnonzero(alone & np.isinf(logs).any(axis=1)):
        near, far = solver.log_density(top + DISTANCES[:2, None] * directions[j])
        found[j] = np.isfinite(far) and abs(near - far) < RESOLUTION**2
    return np.asarray(found)


def _improper(solver: QuadraticSolver, direction: Array) -> ValueError:
    moves = [
        f"{each} goes to {each.bounds[int(step > 0)]:g}"
        for each, step in zip(solver.problem.hyperparameters, direction, strict=True)
        if step
    ]
    return ValueError(
        f"The posterior is improper: its mass does not run out as {listing(moves, 4)}. Give a "
        "proper prior, or one that falls faster there."
    )
