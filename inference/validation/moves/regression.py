"""A regression's draws: θ moves, with the weights integrated out by the solver.

The samplers' density owes nothing to the solver, so this test of them is not circular.
"""

from dataclasses import dataclass

import numpy as np

from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.rules.density import RegressionDensity
from linbayes.analytic.rules.tails import require_proper
from linbayes.inference.draws import Draws
from linbayes.inference.validation.moves.movable import Block, Movable
from linbayes.models.problem import Problem
from linbayes.models.types import Array


@dataclass(frozen=True, eq=False)
class MovableRegression(Movable):
    density: RegressionDensity

    @classmethod
    def of(cls, draws: Draws, problem: Problem) -> "MovableRegression":
        """Of draws that hold every parameter."""
        density = RegressionDensity(solver_for(problem).for_scattered_nodes())
        require_proper(density)  # a move keeps an improper density too
        with np.errstate(all="ignore"):
            x = density.stretch(draws.theta(problem))
        return cls(draws.weights, x.reshape(draws.scales.shape), density)

    def log_density(self, x: Array) -> tuple[Array, None]:
        return self.density.on_line(x), None

    def parameters(self, w: Array, x: Array) -> Array:
        return np.hstack([w, self.unknowns.report(self.density.squeeze(x)[0])])

    def block(self, x: Array) -> Block:
        return self.density.solver.at(self.density.squeeze(x)[0])

    @property
    def unknowns(self) -> Problem:
        return self.density.problem
