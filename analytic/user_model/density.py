"""The density of a user's model, whose recentred effects count toward a sample's error."""

from functools import cached_property

import numpy as np

from linbayes.analytic.gaussian.functions import Coefficients
from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.tails import Tails
from linbayes.models.types import Array


class ModelDensity(Density):
    def __init__(self, solver: QuadraticSolver, tails: Tails, effects: Coefficients) -> None:
        """The `effects` are the entries that a recentring has given other coordinates."""
        super().__init__(solver)
        self._tails, self._effects = tails, effects

    def derived(self, theta: Array) -> Array:
        return self.solver.at(theta).project(self._with_variance)[0]

    @cached_property
    def _with_variance(self) -> Coefficients:
        mean, variance = np.zeros((2, len(self._effects)))
        self._tails.mark_missing(lambda t: self.solver.at(t).project(self._effects), mean, variance)
        return self._effects.take(np.flatnonzero(variance == 0))
