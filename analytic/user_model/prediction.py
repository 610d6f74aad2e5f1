"""The predictions of a user's model: mixtures of Gaussians where they are such, and else draws."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from linbayes.analytic import choice
from linbayes.analytic.gaussian.functions import Coefficients, Functions
from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.analytic.gaussian.sweeps import ProjectedMoments, SweptGaussians
from linbayes.analytic.mixture.drawn import Drawn
from linbayes.analytic.mixture.linear import Linear
from linbayes.analytic.rules.density import Tilt
from linbayes.analytic.rules.rule import DensityRule, Need, Nodes, Rule
from linbayes.analytic.user_model import marginals, rays
from linbayes.models.types import Array

if TYPE_CHECKING:
    from linbayes.analytic.user_model.exact import ModelExact
    from linbayes.models.pymc.reading.graphs.batched import Program
    from linbayes.models.pymc.reading.model import Reading
    from linbayes.models.pymc.reading.rows.new_data import Target

#: The rows whose Gaussians are the narrowest beside their whole spread speak for all, at these sds.
WATCHED, SCORES = 8, np.linspace(-2, 2, 14)

#: Where a product rule's probabilities may be off by more than this, draws are more accurate.
MAX_GAP = 5e-3


def predict(exact: "ModelExact", target: "Target") -> tuple[Linear, float] | tuple[Drawn, None]:
    """The distribution of each row; and unless it is by draws, its numerical error."""
    if readings := target.gaussian:
        mean, noise = readings
        if not exact.drawing.poles(mean, mean.variables[0]).any():
            size, rule = math.prod(target.shape), NoisyRows(exact, mean, noise)
            rows = Linear(rule, Coefficients(np.arange(size), 0, size))
            if (gap := _gap(exact.rule, rows)) <= MAX_GAP:
                return rows, max(exact.error, gap)
    return exact.drawing.of_target(target), None


def _gap(rule: DensityRule, rows: Linear) -> float:
    """Of their probabilities from the lesser rule's.

    A mixture is lumpy if its Gaussians are narrower than the steps between their means, as where a
    hyperparameter sets the mean. The gap is inf if they are points, or if no nodes give a moment.
    """
    within = rows.at(rule.typical[None]).variances[0]
    if np.isnan([rows.mean, rows.sd]).any() or (rows.sd[within == 0] > 0).any():
        return math.inf
    if not choice.is_product(rule):
        return 0.0
    with np.errstate(all="ignore"):
        watched = rows.take(np.argsort(within / rows.sd**2)[:WATCHED])
    nodes, gaps = rule.nodes(), [0.0]
    for _, mixture in watched.mixtures(nodes):
        centre = nodes.weights @ mixture.means
        spread = nodes.weights @ np.hypot(mixture.means - centre, mixture.sds)
        for score in SCORES:
            gaps.extend(nodes.estimators[1] @ mixture.cdfs(centre + score * spread))
    return float(np.abs(gaps).max())


class NoisyRows(Rule):
    """The posterior's nodes, with some rows' responses in place of its weights."""

    def __init__(self, exact: "ModelExact", mean: "Reading", noise: "Reading") -> None:
        """Each reading shows one variable: the rows' means, and the variances of their noise."""
        self._rule, self._noise = exact.rule, noise
        self._solver = exact.solver_of(mean)
        every = Coefficients(np.arange(size := self._solver.entries.size), 0, size)
        with np.errstate(all="ignore"):
            tails = rays.measure(self._solver, lambda theta: self._at(theta).project(every))
        super().__init__(exact.problem, tails)

    def nodes(self, need: Need = Need.ANYTHING) -> Nodes:
        """Shorter ones are known to serve the model's own variables alone."""
        return self._rule.nodes()

    def shorter(self, longest: Nodes, count: int) -> Iterator[Nodes]:
        return self._rule.shorter(longest, count) if choice.is_product(self._rule) else iter(())

    def tilted(self, tilt: Tilt) -> tuple[Nodes, float]:
        return self._rule.tilted(tilt)

    def gaussians(self, nodes: Nodes) -> "NoisyGaussians":
        return self._at(nodes.theta)

    def moments_of(self, functions: Functions) -> tuple[Array, Array]:
        mean, sd = marginals.moments(self._rule, Linear(self, functions), self.nodes(), True)
        return mean, sd**2

    def covariance_of(self, functions: Functions) -> Array:
        nodes = self.nodes()
        return ProjectedMoments(self.gaussians(nodes), nodes.weights).covariance(functions)

    def draw_jointly(self, n: int, n_coef: int, rng: np.random.Generator) -> tuple[Array, Array]:
        theta, size = self._rule.draw(n, rng), self._solver.reading.block_size
        means = self._solver.at(theta).colour(rng.standard_normal((n, size)))
        sds = np.sqrt(self._at(theta).noise(slice(None)))
        return means + sds * rng.standard_normal(means.shape), theta

    def _at(self, theta: Array) -> "NoisyGaussians":
        return NoisyGaussians(self._solver, self._noise, theta)


class NoisyGaussians(SweptGaussians):
    """The noise is independent, so it adds to each function's own variance alone."""

    def __init__(self, solver: QuadraticSolver, noise: "Reading", theta: Array) -> None:
        self._means, self._noise = solver.at(theta), noise
        self._v = solver.problem.unconstrained(theta)[0]
        super().__init__(len(theta), solver.operations, 1)
        self.most, self.block = self._means.most, self._means.block

    def sweep(self, functions: Functions) -> Iterator[tuple[slice, Array, Array]]:
        squares = functions.combinations().matrix ** 2
        for nodes, means, variances in self._means.sweep(functions):
            yield nodes, means, variances + (squares @ self.noise(nodes).T).T

    def within(self, functions: Functions, weights: Array) -> tuple[Array, Array]:
        """Without the noise, which `Linear.covariance` takes from the sds."""
        return self._means.within(functions, weights)

    def noise(self, nodes: slice) -> Array:
        """Each row's variance, shaped (node, row)."""
        (variable,), v = self._noise.variables, self._v[nodes]
        values = self._program(self._noise.inputs(v))[variable.copy]
        return np.broadcast_to(values.reshape(len(values), -1), (len(v), variable.size))

    @cached_property
    def _program(self) -> "Program":
        return self._noise.program([self._noise.variables[0].copy])
