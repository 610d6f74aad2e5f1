"""A PyMC model's draws. What is judged is some entries of its own variables.

A block that holds much of the model is integrated out, which removes its funnels. That leaves no
gradient, so beside a small block, or very many other parameters, all of them move together.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.analytic.gaussian.solver import ImproperError
from linbayes.analytic.user_model.confirmation import density_mismatch
from linbayes.inference.validation.moves.kernel import LogDensity
from linbayes.inference.validation.moves.movable import Block, Movable
from linbayes.models.pymc.reading.gradient import Differentiated
from linbayes.models.pymc.reading.model import Reading
from linbayes.models.pymc.reading.variables import Named
from linbayes.models.types import Array, Indices

#: A block is integrated out if it has at least this many entries for each other parameter.
MIN_BLOCK_SHARE = 0.5

#: With more other parameters than this, a move with no gradient is too timid.
MAX_COLLAPSED = 200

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


def movable_model(reading: Reading, points: Array, judged: Mapping[Named, Indices]) -> MovableModel:
    """`points` are joined, and shaped (chain, draw, entry). `judged` lists entries."""
    rows = points.reshape(-1, points.shape[2])
    trial = np.nan_to_num(rows[:: -max(len(rows) // CONFIRMED, 1)])
    few = reading.n_others <= min(MAX_COLLAPSED, reading.block_size / MIN_BLOCK_SHARE)
    if few and not reading.density_program.calls:
        with unless_improper():
            return _collapsed(reading, points, judged, trial)
    whole = Differentiated(reading)
    density = whole.batched(trial) or whole.compiled
    return MovableModel(points[..., :0], points, reading, judged, density)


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
    reading: Reading, points: Array, judged: Mapping[Named, Indices], trial: Array
) -> CollapsedModel:
    affine = reading.affine([v for v in judged if v.depends == "affinely"])
    solver = QuadraticSolver.of(reading, affine)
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
