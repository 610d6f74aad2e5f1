"""The search for a density's modes, and coordinates that suit them."""

from dataclasses import replace

import numpy as np

from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.analytic.rules import modes
from linbayes.models.data.columns import listing
from linbayes.models.pymc.reading.coordinates import Coordinates
from linbayes.models.types import Array, Indices

#: An unbounded coordinate's unit, in posterior sds. Within it the coordinate is nearly linear.
UNIT_SDS = 5.0

#: The units are found anew, about the highest peak, at most this many times.
MAX_ROUNDS = 4

#: About the seconds for each round of further starts, and the most starts in one.
SEARCH_SECONDS, MAX_STARTS = 0.25, 48

#: A search from draws starts from this many besides the farthest, for about this many seconds.
HINTS, HINT_SECONDS = 16, 3.0

#: The sd of a random start about the highest peak: in nats for a log, and in units otherwise.
SCATTER = 2.5

#: Two peaks are distinct if, at one of so many points between them, the density is this far below.
PATH_POINTS, MIN_VALLEY = 17, 0.1

#: A grid copes with narrower peaks than this, if it is told that they are this wide.
MIN_WIDTH = 0.05

#: The distances at which a coordinate's width is probed, as multiples of its unit.
LADDER = 2.0 ** np.arange(-30, 31)


def located(solver: QuadraticSolver, hints: Array) -> QuadraticSolver:
    """With coordinates that know the modes. `hints` are more values of v to start from."""
    start, count = solver.reading.start, solver.reading.n_others
    if not count:
        return solver
    rng, ones = np.random.default_rng(0), np.ones(count)
    chart = solver.problem.about(start, ones)
    found = _climb(solver, chart, start[None])
    found = found or _climb(solver, chart, np.vstack([hints, _scattered(chart, start, 32, rng)]))
    if not found:
        raise ValueError(
            "The model's log density is not finite at its initial point, nor near it. "
            "model.debug() shows why; an initval= may help."
        )
    for _ in range(MAX_ROUNDS):
        top = _position(chart, found[0])
        earlier, chart = chart, chart.about(top, _units(solver, chart, found[0]))
        found = _climb(solver, chart, top[None])
        if np.allclose(np.log(chart.units), np.log(earlier.units), atol=1.0):
            break

    cost = modes.climbing_seconds(count, solver.landscape.node_seconds)
    affordable = min(int(SEARCH_SECONDS / cost), MAX_STARTS)
    starts = np.vstack([_moved(chart, top), _scattered(chart, top, 2 * count + 8, rng)])
    starts = np.vstack([hints, _mirrored(solver, chart, found), starts[:affordable]])
    while len(starts):
        known = [_position(chart, peak) for peak in found]
        found = modes.heaviest(_climb(solver, chart, np.vstack([*known, starts])))
        if len(found) > modes.MAX_MODES:
            raise _too_many_modes(solver, chart, found)
        starts = _mirrored(solver, chart, found) if len(found) > len(known) else starts[:0]
    return replace(solver, problem=_fitted(solver, chart, found))


def hints_among(solver: QuadraticSolver, values: Array, index: Indices) -> Array:
    """Values of v to search from: the farthest draws of some coordinates, and a few others."""
    chart = solver.problem
    complete = chart.report(chart.peaks[:1]).repeat(len(values), axis=0)
    complete[:, index] = values
    theta = chart.coordinates(complete)
    theta = theta[np.isfinite(theta).all(axis=1)]
    if not len(theta):
        return theta
    distances = np.abs(theta - chart.peaks[0]) / [
        each.peaks[0][1] for each in chart.hyperparameters
    ]
    ends = np.append(theta.argmin(axis=0), theta.argmax(axis=0))
    ends = ends[np.argsort(-distances[ends].max(axis=1))]
    rows = np.append(ends, np.linspace(0, len(theta) - 1, HINTS).astype(np.intp))
    cost = modes.climbing_seconds(theta.shape[1], solver.landscape.node_seconds)
    return chart.unconstrained(theta[rows[: max(int(HINT_SECONDS / cost), 1)]])[0]


def _climb(solver: QuadraticSolver, chart: Coordinates, starts: Array) -> list[modes.Peak]:
    """On the density of v, since the chart's Jacobian could split a wide peak in two."""

    def objective(t: Array) -> Array:
        return solver.log_density(chart.unconstrained(t)[0])

    found: list[modes.Peak] = []
    peaks = modes.climb_ridges(objective, chart.from_unconstrained(starts))
    # A climb can stall on a kink, a wall or a plateau, with no valley between it and a higher peak.
    for peak in sorted(peaks, key=lambda each: -each.height):
        paths = (np.linspace(peak.position, higher.position, PATH_POINTS) for higher in found)
        if all(objective(path).min() < peak.height - MIN_VALLEY for path in paths):
            found.append(peak)
    return found


def _position(chart: Coordinates, peak: modes.Peak) -> Array:
    return np.asarray(chart.unconstrained(peak.position[None])[0][0])


def _units(solver: QuadraticSolver, chart: Coordinates, peak: modes.Peak) -> Array:
    """So wide that the bend of each sinh, which is cubic, leaves a narrow ridge straight."""
    narrowness = np.sqrt(np.linalg.inv(peak.floored).diagonal() * peak.floored.diagonal())
    return np.asarray(UNIT_SDS * _sds(solver, chart, peak) * np.sqrt(narrowness / 3).clip(1.0))


def _sds(solver: QuadraticSolver, chart: Coordinates, peak: modes.Peak) -> Array:
    """Of v, by Laplace's approximation; or by how far the peak reaches, if it is a kink."""
    top, sds = _position(chart, peak), np.sqrt(np.linalg.inv(peak.floored).diagonal())
    for k, each in enumerate(chart.hyperparameters):
        if each.unbounded:
            sds[k] *= np.exp(each.log_slope(peak.position[k]))
            steps = each.unit * LADDER[each.unit * LADDER > sds[k]][:24]
            probes = top + np.append(steps, -steps)[:, None] * np.eye(len(top))[k]
            near = solver.log_density(probes).reshape(2, -1) > peak.height - 2
            reach = steps[near.cumprod(axis=1).any(axis=0)].max(initial=0.0)
            sds[k] = max(sds[k], reach / 2)
    return sds


def _scattered(chart: Coordinates, v: Array, count: int, rng: np.random.Generator) -> Array:
    t = chart.from_unconstrained(v[None]) + SCATTER * rng.normal(size=(count, len(v)))
    return chart.unconstrained(t)[0]


def _moved(chart: Coordinates, v: Array) -> Array:
    """Modes differ in which scale explains the data, so each is made small, and large."""
    steps = 2 * SCATTER * np.eye(len(v))[~chart.unbounded]
    return np.vstack([v - steps, v + steps])


def _mirrored(solver: QuadraticSolver, chart: Coordinates, peaks: list[modes.Peak]) -> Array:
    """A variable that multiplies the block often fits as well with its sign changed."""
    alone = np.eye(len(chart.unbounded), dtype=bool)[chart.unbounded]
    owners = np.array(solver.reading.other_owners)
    whole = (owners[:, None] == owners)[chart.unbounded] & chart.unbounded
    signs = 1.0 - 2 * np.unique(np.vstack([alone, whole]), axis=0)
    images = np.vstack([signs * _position(chart, peak) for peak in peaks])
    return np.asarray(images[solver.log_density(images) > peaks[0].height - 3 * modes.MODE_DEPTH])


def _fitted(solver: QuadraticSolver, chart: Coordinates, peaks: list[modes.Peak]) -> Coordinates:
    positions = np.array([_position(chart, peak) for peak in peaks])
    sds = np.array([_sds(solver, chart, peak) for peak in peaks])
    units = [_units(solver, chart, peak) for peak in peaks]
    low, high = positions.min(axis=0), positions.max(axis=0)
    chart = chart.about((low + high) / 2, np.max([*units, high - low], axis=0))
    widths = sds / np.where(chart.unbounded, chart.units, 1.0)
    widths = widths.clip(MIN_WIDTH if len(peaks) == 1 else 0.0, 1.0)
    return chart.with_peaks(chart.from_unconstrained(positions), widths)


def _too_many_modes(
    solver: QuadraticSolver, chart: Coordinates, peaks: list[modes.Peak]
) -> ValueError:
    spread = np.ptp([_position(chart, peak) for peak in peaks], axis=0)
    owners = np.array(solver.reading.other_owners)[spread > _sds(solver, chart, peaks[0])]
    return ValueError(
        f"The posterior has more than {modes.MAX_MODES} modes, which differ in "
        f"{listing(list(dict.fromkeys(owners.tolist())))}. If they mirror each other, make a "
        "variable positive or ordered."
    )
