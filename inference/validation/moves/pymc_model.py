"""A PyMC model's draws. What is judged is some entries of its own variables.

A block that holds much of the model is integrated out, which removes its funnels. That leaves no
gradient, so beside a small or costly block, or very many other parameters, all move together.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.analytic.gaussian.solver import ImproperError
from linbayes.analytic.user_model.confirmation import density_mismatch
from linbayes.inference.validation.moves.chart import LogDensity
from linbayes.inference.validation.moves.movable import Block, Movable
from linbayes.models.pymc.reading.gradient import Differentiated
from linbayes.models.pymc.reading.model import Reading
from linbayes.models.pymc.reading.variables import Named
from linbayes.models.types import Array, Indices

#: A block is integrated out if it has at least this many entries for each other parameter.
MIN_BLOCK_SHARE = 0.5

#: With more other parameters than this, a move with no gradient is too timid.
MAX_COLLAPSED = 200

#: A move of all the parameters takes about this many gradients for each node of one without the
#: block. And nodes of the second number of operations take a few seconds in all.
MAX_NODE_COST, CHEAP_NODE = 10, 3e5

#: Besides the density, a step takes about so many operations for each parameter: that of a
#: compiled sampler, and that of a move.
SAMPLER_STEP, MOVE_STEP = 25, 100

#: Our reading of the density is held against PyTensor's own at this many draws.
CONFIRMED = 4


@dataclass(frozen=True, eq=False)
class MovableModel(Movable):
    """With no block: x is a joined point."""

    reading: Reading
    judged: Mapping[Named, Indices]
    density: LogDensity

    def log_density(self, x: Array) -> tuple[Array, Array | None]:
        return self.density(x)

    def parameters(self, w: Array, x: Array) -> Array:
        values = self.reading.values(x, list(self.judged))
        return np.hstack([values[v].reshape(len(x), -1)[:, at] for v, at in self.judged.items()])


@dataclass(frozen=True, eq=False)
class CollapsedModel(MovableModel):
    solver: QuadraticSolver

    def parameters(self, w: Array, x: Array) -> Array:
        return super().parameters(w, self.reading.join(w, x))

    def block(self, x: Array) -> Block:
        return _Block(self.solver, x)

    @property
    def block_names(self) -> list[str]:
        return self.reading.block_labels

    @property
    def hyperparameters(self) -> Indices:
        of_theta = [v.depends == "on theta" for v in self.judged]
        return np.flatnonzero(np.repeat(of_theta, list(map(len, self.judged.values()))))


def block_solver(reading: Reading) -> QuadraticSolver | None:
    """None where neither an integral nor a move could use one."""
    if reading.n_others <= MAX_COLLAPSED:
        with unless_improper():
            return QuadraticSolver.of(reading, reading.affine([]))
    return None


def gradient_operations(solver: QuadraticSolver, step: int = SAMPLER_STEP) -> float:
    """About the cost of a step: all that a node takes but its factorisation."""
    density = solver.operations - solver.factoriser.pattern.operations
    return density + step * (solver.reading.block_size + solver.reading.n_others)


def movable_model(
    reading: Reading, solver: QuadraticSolver | None, points: Array, judged: Mapping[Named, Indices]
) -> MovableModel:
    """`points` are joined, and shaped (chain, draw, entry). `judged` lists entries."""
    rows = points.reshape(-1, points.shape[2])
    trial = np.nan_to_num(rows[:: -max(len(rows) // CONFIRMED, 1)])
    if solver is not None and _worth_collapsing(solver):
        with unless_improper():
            return _collapsed(solver, points, judged, trial)
    whole = Differentiated(reading)
    density = whole.batched(trial) or whole.compiled
    return MovableModel(points[..., :0], points, reading, judged, density)


def _worth_collapsing(solver: QuadraticSolver) -> bool:
    reading = solver.reading
    large = reading.block_size >= MIN_BLOCK_SHARE * reading.n_others > 0
    most = max(CHEAP_NODE, MAX_NODE_COST * gradient_operations(solver, MOVE_STEP))
    return large and solver.operations <= most and not reading.density_program.calls


@contextmanager
def unless_improper() -> Iterator[None]:
    """Gives up what a limit of ours stops, such as a factor that is too large: the model can still
    be moved as it was written."""
    try:
        yield
    except ImproperError:
        raise
    except ValueError:
        return


def _collapsed(
    solver: QuadraticSolver, points: Array, judged: Mapping[Named, Indices], trial: Array
) -> CollapsedModel:
    reading = solver.reading
    theta = solver.problem.from_unconstrained(reading.split(trial)[1])
    if np.isfinite(solver.log_evidence(theta)).all():
        density_mismatch(solver, theta, np.full(len(theta), 1 / len(theta)))
    parts = reading.split(points.reshape(-1, points.shape[2]))
    w, v = (each.reshape(*points.shape[:2], -1) for each in parts)
    return CollapsedModel(w, v, reading, judged, lambda x: (solver.log_density(x), None), solver)


@dataclass(frozen=True, eq=False)
class _Block:
    solver: QuadraticSolver
    v: Array

    def colour(self, scores: Array) -> Array:
        return np.vstack([factor.colour(scores[rows]) for rows, factor in self._factors])

    def whiten(self, weights: Array) -> Array:
        return np.vstack([factor.whiten(weights[rows]) for rows, factor in self._factors])

    @property
    def _factors(self) -> Iterator[tuple[slice, Block]]:
        return self.solver.factors(self.v)
