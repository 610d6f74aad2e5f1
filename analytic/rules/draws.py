"""MCMC draws as a `Rule`: equally weighted nodes, at each of which the weights are one point."""

import numpy as np

from linbayes.analytic.gaussian.functions import Functions
from linbayes.analytic.gaussian.sweeps import ProjectedMoments
from linbayes.analytic.rules.rule import Need, Nodes, Rule
from linbayes.analytic.rules.tails import Tails
from linbayes.models.problem import Problem
from linbayes.models.types import Array

#: A block of (draw, function) pairs that stays in the processor's cache.
BLOCK_ENTRIES = 2**16


class DrawsRule(Rule):
    """A single draw gives the plug-in prediction."""

    continuous = False

    def __init__(self, problem: Problem, weights: Array, theta: Array) -> None:
        super().__init__(problem, Tails.of(theta.shape[1]))
        self._nodes = Nodes.equal(theta)
        self._weights = weights
        self.block = self.most = max(BLOCK_ENTRIES // len(theta), 16)

    def nodes(self, need: Need = Need.ANYTHING) -> Nodes:
        return self._nodes

    def gaussians(self, nodes: Nodes) -> "DrawsRule":
        return self

    def project(self, functions: Functions) -> tuple[Array, Array]:
        means = functions.at(self._weights, self._nodes.theta)
        return means, np.zeros(means.shape)

    def projections(self, functions: Functions) -> list[tuple[slice, Array, Array]]:
        return [(slice(None), *self.project(functions))]

    def within(self, functions: Functions, weights: Array) -> tuple[Array, Array]:
        return self.project(functions)[0], np.zeros((len(functions),) * 2)

    def moments_of(self, functions: Functions) -> tuple[Array, Array]:
        return ProjectedMoments(self, self._nodes.weights).of(functions)

    def covariance_of(self, functions: Functions) -> Array:
        return ProjectedMoments(self, self._nodes.weights).covariance(functions)

    def draw_jointly(self, n: int, n_coef: int, rng: np.random.Generator) -> tuple[Array, Array]:
        chosen = rng.integers(len(self._nodes), size=n)
        return self._weights[chosen], self._nodes.theta[chosen]
