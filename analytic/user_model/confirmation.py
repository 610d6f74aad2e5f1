"""Our reading of a model, held against PyTensor's own values, which owe nothing to it.

Where the posterior lies, the log density and every variable must be the same. Where our reading
finds no mass, PyTensor must find none either, and the range of float64 must not be the cause.
"""

from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.models.types import EPS, LOG_2PI, Array, Indices

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.variables import Named

#: The reading is confirmed at a draw of θ for each of these, with the block this many times as far
#: from its mean as a draw of it would be.
CONFIRMING_SCALES = np.array([0.0, 1.0, 1.0, 3.0, -3.0])

#: There the two log densities must agree to this, and to this share of their size.
MAX_MISMATCH, MAX_RELATIVE_MISMATCH = 1e-4, 1e-9

#: A variable must agree to this share of its largest entry, which allows for a solve with a
#: jittered kernel; and to this share of the largest number behind it, for sums that cancel.
MAX_DIFFERENCE, MAX_CANCELLED = 1e-4, 1e-10

#: The distances along each coordinate at which the density is probed. The last is past the range
#: of float64, whether the coordinate is a log, a logit or an arcsinh.
RUNGS = np.append(0, 4.0 ** np.arange(-1, 6))

#: Up to this distance PyTensor is asked about each rung that we find empty. If its estimate is
#: within the second of the peak's log density, that is no chance: the odds are under e⁻³⁰.
MAX_COMPARED, HEAVY = 16.0, 10.0

#: A point whose log density is this far below the peak's holds no mass that float64 could show.
NEGLIGIBLE = 40.0

#: An edge is located to a part in 8¹⁰, or 1e9, of the distance between two rungs.
SECTIONS, ROUNDS = 8, 10

#: A number beyond this, or nearer zero than its inverse, is about to leave the range of float64.
EXTREME = 1e300

MISREAD = (
    "This is a limit of linbayes. Write that part in another way, or sample the model and use "
    "lb.validate(draws, model)."
)


def density_mismatch(solver: QuadraticSolver, theta: Array, weights: Array) -> float:
    """The most that the Gaussian differs from the model as written, at draws of some θ."""
    v, scores = _confirming(solver, theta, weights)
    w, log_gaussian = _block(solver, v, scores)
    ours = solver.log_density(v) - solver.reading.packed(v)[1] + log_gaussian
    mismatch = float(np.abs(ours - solver.reading.as_written(solver.reading.join(w, v))).max())
    if not mismatch <= MAX_MISMATCH + MAX_RELATIVE_MISMATCH * np.abs(ours).max():
        raise ValueError(
            "Where the posterior lies, the model's own log density is not the Gaussian that "
            f"its formulas give: they differ by {mismatch:.2g}, so rounding would decide the "
            "answer. If the model fits the data perfectly, give the noise a prior that keeps "
            "away from zero. Otherwise centre and scale the data."
        )
    return mismatch


def require_same_variables(
    solver: QuadraticSolver, places: Mapping["Named", Indices], theta: Array, weights: Array
) -> None:
    """Both as draws compute them, and as moments do, which have them at `places` of the entries."""
    reading, (v, scores) = solver.reading, _confirming(solver, theta, weights)
    w = _block(solver, v, scores)[0]
    with np.errstate(all="ignore"):
        inputs = reading.inputs(v, w)
        entries = solver.entries.at(w, solver.program(inputs))
        for variable, theirs in reading.values_as_written(reading.join(w, v)).items():
            steps = reading.program([variable.copy]).every_value(inputs)
            arrays = (x for x in steps.values() if isinstance(x, np.ndarray))
            slack = MAX_DIFFERENCE * _largest(theirs) + MAX_CANCELLED * max(map(_largest, arrays))
            drawn = variable.stacked(steps[variable.copy])
            drawn = 1.0 * drawn.reshape(len(drawn), variable.size)
            for ours in (drawn, entries[:, places[variable]]) if variable in places else (drawn,):
                agree = np.where(
                    np.isfinite(theirs), np.abs(ours - theirs) <= slack, ~np.isfinite(ours)
                )
                if not agree.all():
                    raise ValueError(
                        f"linbayes computes {variable.name} otherwise than PyMC does. {MISREAD}"
                    )


def lost_mass(solver: QuadraticSolver, tolerance: float) -> float:
    """Twice the share of the mass that lies past where our reading can follow the model.

    It is sought along each coordinate from the highest peak. An error if it exceeds the tolerance.
    """
    total = 0.0
    for k, way in product(range(solver.reading.n_others), (-1, 1)):
        line, name = _along(solver, k, way * RUNGS), solver.problem.hyperparameters[k]
        logs = solver.log_density(line)
        floor = logs[0] - NEGLIGIBLE
        empty = line[(logs < floor) & (RUNGS <= MAX_COMPARED)]
        if (found := _mass_as_written(solver, empty, line[0]) > logs[0] - HEAVY).any():
            raise _missed(solver, k, empty[found][0])
        if (edge := _edge(solver, line, logs, floor)) is None:
            continue
        rounded = _is_rounded(solver, k, edge)
        if rounded or np.isfinite(_mass_as_written(solver, edge[1:], edge[0])).all():
            total += 2 * _share_beyond(solver, k, edge[0])
        if total > tolerance and rounded:
            raise ValueError(
                f"Some of the posterior of {name} lies nearer to {name.bounds[way > 0]:g} than "
                "float64 can hold. Give it a prior that falls faster there."
            )
        if total > tolerance:
            raise _missed(solver, k, edge[1])
    return total


def _confirming(solver: QuadraticSolver, theta: Array, weights: Array) -> tuple[Array, Array]:
    """Values of v, and the block's scores at each."""
    rng, scales = np.random.default_rng(0), CONFIRMING_SCALES[:, None]
    v = solver.problem.unconstrained(rng.choice(theta, len(scales), p=weights))[0]
    return v, scales * rng.standard_normal((len(v), solver.reading.block_size))


def _block(solver: QuadraticSolver, v: Array, scores: Array) -> tuple[Array, Array]:
    """The w that has these scores given v, and its Gaussian log density."""
    factor = solver.factoriser.at(v)
    return factor.colour(scores), factor.log_determinant - (scores**2 + LOG_2PI).sum(axis=1) / 2


def _largest(values: Array) -> float:
    return float(np.max(np.abs(values * 1.0), where=np.isfinite(values), initial=0.0))


def _along(solver: QuadraticSolver, k: int, steps: Array) -> Array:
    """The values of v that lie some steps from the highest peak, along one coordinate."""
    theta = solver.problem.peaks[:1].repeat(len(steps), axis=0)
    theta[:, k] += steps
    return solver.problem.unconstrained(theta)[0].clip(-EXTREME, EXTREME)


def _edge(solver: QuadraticSolver, line: Array, logs: Array, floor: float) -> Array | None:
    """Two close points between which the density first ends; None if it fades away before."""
    for _ in range(ROUNDS):
        last = int(np.isfinite(logs).argmin()) - 1
        if last < 0 or logs[last] < floor:
            return None
        edge = line[last : last + 2]
        line = np.linspace(edge[0], edge[1], SECTIONS + 1)
        logs = np.concatenate([logs[last, None], solver.log_density(line[1:-1]), [-np.inf]])
    return edge


def _is_rounded(solver: QuadraticSolver, k: int, v: Array) -> bool:
    """Whether between two points a value ran into its bound, or a number left float64's range."""
    chart = solver.problem
    value = chart.report(chart.from_unconstrained(v))[1, k]
    if np.isclose(value, chart.hyperparameters[k].bounds, 4 * EPS, 0.0).any():
        return True
    for x in solver.reading.density_program.every_value(solver.reading.inputs(v)).values():
        if isinstance(x, np.ndarray) and len(x) == 2 and x.dtype.kind == "f":
            before, after = np.abs(x)
            overflows = (before > EXTREME) & np.isfinite(before) & np.isinf(after)
            if (overflows | (before < 1 / EXTREME) & (before > 0) & (after == 0)).any():
                return True
    return False


def _share_beyond(solver: QuadraticSolver, k: int, edge: Array) -> float:
    """Of the mass on the line through the peak, if its tail goes on as exp(−rate·distance).

    The rate is measured well before the edge, where the values still have digits.
    """
    steps = np.sinh(np.linspace(-1, 1, 401) * np.arcsinh(RUNGS[-1] * 1e3)) / 1e3
    line = _along(solver, k, steps)
    logs = solver.log_density(line)
    mass = np.trapezoid(np.exp(logs - logs.max()), line[:, k])
    quarter = (edge - line[len(line) // 2]) / 4
    earlier, later = solver.log_density(edge - np.outer([2, 1], quarter)) - logs.max()
    rate = (earlier - later) / abs(quarter[k])
    return float(np.exp(2 * later - earlier) / rate / mass) if rate > 0 else np.inf


def _mass_as_written(solver: QuadraticSolver, v: Array, near: Array) -> Array:
    """Estimates of log p(y, v) by PyTensor, with w drawn from the Gaussian q that it has at `near`.

    For any q, p(y, w, v) / q(w) is unbiased, and so seldom far too high.
    """
    reading = solver.reading
    scores = np.random.default_rng(0).standard_normal((1, reading.block_size))
    w, log_gaussian = _block(solver, near[None], scores)
    logs = reading.as_written(reading.join(w.repeat(len(v), axis=0), v)) - log_gaussian
    logs += reading.packed(v)[1]
    return np.where(np.isfinite(logs), logs, -np.inf)


def _missed(solver: QuadraticSolver, k: int, v: Array) -> ValueError:
    chart = solver.problem
    value = chart.report(chart.from_unconstrained(v[None]))[0, k]
    return ValueError(
        f"Where {chart.hyperparameters[k]} is {value:.3g}, PyMC finds mass in the model and "
        f"linbayes finds none. {MISREAD}"
    )
