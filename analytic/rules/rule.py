"""The `Rule` seam: weighted nodes that stand for p(θ | y), and what follows from them.

    E[f(θ) | y] ≈ Σ weightᵢ · f(θᵢ),    p(y) = ∫ p(y | θ) · p(θ) dθ.

A caller says what it needs, and gets the `nodes` for that. Nodes carry a lesser, or coarse, rule,
by which any integral on them estimates its own error. So a caller with many integrands may try
`shorter` nodes first, and one whose integrand lies where no nodes reach has the density `tilted`
toward it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np

from linbayes.analytic.gaussian.functions import Functions
from linbayes.analytic.gaussian.solver import Gaussians, Moments, Projector, Unknowns
from linbayes.analytic.rules.density import Density, Tilt
from linbayes.analytic.rules.tails import Tails
from linbayes.models.types import Array

#: Normal scores are held to this, a probability of 3e-14: a grid ends there.
MAX_SCORE = 7.5

#: A marginal has its full accuracy down to this probability, unless a rarer one is asked for.
USUAL_RAREST = 1e-3

#: No number of draws would show an error of this size in the log evidence.
MAX_DRAW_ROUNDING = 1e-7


class Need(IntEnum):
    """What is to be averaged. The first four are of the weights, and take ever more nodes."""

    MOMENTS = auto()
    """Means and sds, to within the rule's error."""
    QUANTILES = auto()
    """Those that are not far out."""
    PROBABILITIES = auto()
    """A narrow spike in a density moves its CDF far more than its quantiles."""
    ANYTHING = auto()
    """The most nodes at which the weights' Gaussians are affordable."""
    THETA = auto()
    """A function of θ alone, which takes no solver."""


@dataclass(frozen=True, eq=False)
class Nodes:
    theta: Array
    """Shaped (node, hyperparameter)."""
    weights: Array
    """Not negative, with sum 1."""
    check: Array
    """The weights of a lesser rule on the same nodes."""
    edge: Array
    """The weights on the edge: an integrand that gets much from there continues beyond it."""
    tolerance: float
    """An integral with a larger `relative_error` than this needs other nodes."""

    @classmethod
    def trusted(cls, theta: Array, weights: Array) -> "Nodes":
        """With nothing to check them by."""
        return cls(theta, weights, weights, np.zeros(len(weights)), 1.0)

    @classmethod
    def equal(cls, theta: Array) -> "Nodes":
        """Trusted, and all of one weight."""
        return cls.trusted(theta, np.full(len(theta), 1 / len(theta)))

    def times(self, logs: Array) -> tuple["Nodes", float]:
        """The nodes of the density times exp(logs), and log E exp(logs)."""
        factors = np.exp(logs - (top := logs.max()))
        factors /= (mean := self.weights @ factors)
        used = self.weights * factors > 0
        weights, check, edge = (np.array([self.weights, self.check, self.edge]) * factors)[:, used]
        return Nodes(self.theta[used], weights, check, edge, self.tolerance), top + math.log(mean)

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def estimators(self) -> Array:
        """Weights for an integral, its gap to the lesser rule, and its part on the edge."""
        return np.array([self.weights, self.check - self.weights, self.edge])


def relative_error(sums: Array) -> Array:
    """Of an integral, from the `estimators` times its positive integrand."""
    integral, gap, on_edge = sums[:3]
    return np.asarray((np.abs(gap) + on_edge) / np.maximum(integral, 1e-300))


class Marginal(Protocol):
    """The distribution of one reported value, as its hyperparameter's coordinate t."""

    def pdf(self, t: Array) -> Array: ...

    def cdf(self, t: Array) -> Array: ...

    def score(self, t: Array) -> Array:
        """The standard normal quantile of the CDF."""

    def quantile(self, q: Array) -> Array: ...


class Rule(ABC):
    """Nodes of θ with the weights' Gaussian at each: enough for any prediction."""

    #: Whether the weights have a density at a node, and are not a single point.
    continuous = True

    def __init__(self, problem: Unknowns, tails: Tails) -> None:
        self.problem, self.tails = problem, tails

    @abstractmethod
    def nodes(self, need: Need = Need.ANYTHING) -> Nodes:
        """The fewest that are known to serve."""

    @abstractmethod
    def gaussians(self, nodes: Nodes) -> Projector: ...

    @abstractmethod
    def moments_of(self, functions: Functions) -> tuple[Array, Array]:
        """Each function's mean and variance, to be believed unless the `tails` say otherwise."""

    @abstractmethod
    def covariance_of(self, functions: Functions) -> Array: ...

    @abstractmethod
    def draw_jointly(self, n: int, n_coef: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent draws of the weights and of θ, a row for each."""

    def shorter(self, longest: Nodes, count: int) -> Iterator[Nodes]:
        """Ever longer nodes to try before `longest`, on `count` integrands."""
        return iter(())

    def tilted(self, tilt: Tilt) -> tuple[Nodes, float]:
        """As `Nodes.times`, but integrated anew if the rule can."""
        return self.nodes().times(tilt(self.nodes().theta))


def nodes_toward(rule: Rule, tilt: Tilt) -> Nodes:
    """For the rule's own density, and for the integrand exp(tilt), which is at least 1."""
    nodes = rule.tilted(tilt)[0]
    return nodes.times(-tilt(nodes.theta))[0]


class DensityRule(Rule):
    """A rule that integrates a density, and so knows the evidence and θ's own posterior."""

    #: log p(y), less the solver's offset.
    log_mass: float
    #: A cautious estimate, in `log_mass` and in posterior sds.
    error: float
    #: Whether the density is known to have one mode and no edge.
    regular = False

    def __init__(self, density: Density, tails: Tails) -> None:
        super().__init__(density.problem, tails)
        self.density, self.solver = density, density.solver
        self._gaussians: WeakKeyDictionary[Nodes, Gaussians] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, object]:
        return {k: v for k, v in vars(self).items() if k != "scattered"} | {"_gaussians": {}}

    @property
    def typical(self) -> Array:
        """One θ in the bulk."""
        nodes = self.nodes(Need.THETA)
        return np.asarray(nodes.theta[nodes.weights.argmax()])

    @cached_property
    def scattered(self) -> Density:
        """The same density by the solver that is quickest for draws, unless that loses digits."""
        many = len(self.density.hyperparameters) > 2  # fewer cost little by any solver
        solver = self.solver.for_scattered_nodes() if many else self.solver
        if solver is self.solver:
            return self.density
        shift = solver.offset - self.solver.offset
        probes = self.typical + np.array([[-1.0], [0.0], [1.0]])
        gaps = solver.log_evidence(probes) + shift - self.solver.log_evidence(probes)
        if not np.abs(gaps).max() < MAX_DRAW_ROUNDING:
            return self.density
        return type(self.density)(solver, lambda theta: np.full(len(theta), shift))

    def gaussians(self, nodes: Nodes) -> Gaussians:
        """The weights' Gaussians at some nodes, kept for the next caller."""
        if nodes not in self._gaussians:
            self._gaussians[nodes] = self.solver.at(nodes.theta)
        return self._gaussians[nodes]

    @cached_property
    def pooled(self) -> Moments:
        """The weights' mean and covariance."""
        nodes = self.nodes(Need.MOMENTS)
        return self.gaussians(nodes).pool(nodes.weights)

    def moments_of(self, functions: Functions) -> tuple[Array, Array]:
        return self.pooled.of(functions)

    def covariance_of(self, functions: Functions) -> Array:
        return self.pooled.covariance(functions)

    def draw_jointly(self, n: int, n_coef: int, rng: np.random.Generator) -> tuple[Array, Array]:
        theta = self.draw(n, rng)
        return self.scattered.solver.at(theta).colour(rng.standard_normal((n, n_coef))), theta

    @abstractmethod
    def marginal(self, k: int, rarest: float = USUAL_RAREST) -> Marginal:
        """Of hyperparameter number `k`, accurate down to probability `rarest`."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent values of θ."""

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The mean and the sd of each reported value; inf where it does not exist."""
        nodes = self.nodes(Need.THETA)
        values, weights = self.problem.report(nodes.theta), nodes.weights
        means, sds = np.full((2, values.shape[1]), np.inf)
        for k, order in enumerate(self.tails.orders):
            typical = values[weights.argmax(), k]
            unit = abs(typical) or 1.0  # which keeps the squares within float64's range
            if order > 0:
                excess = (values[:, k] - typical) / unit
                mean = weights @ excess
                means[k] = typical + unit * mean
            if order > 1:
                sds[k] = unit * math.sqrt(weights @ (excess - mean) ** 2)
        return means, sds

    def quantile(self, q: Array) -> Array:
        """Of the reported values, shaped (probability, hyperparameter)."""
        result = np.empty((len(q), len(self.problem.hyperparameters)))
        for k, column in enumerate(result.T):
            column[:] = self.quantile_of(k, q)
        return result

    def quantile_of(self, k: int, q: Array) -> Array:
        """Of reported value number `k`."""
        hyperparameter, inner = self.problem.hyperparameters[k], (q > 0) & (q < 1)
        rarest = float(np.minimum(q, 1 - q).min(initial=0.5, where=inner))
        result: Array = np.array(hyperparameter.bounds, dtype=float)[(q == 1).astype(int)]
        with np.errstate(over="ignore"):
            result[inner] = hyperparameter.value(self.marginal(k, rarest).quantile(q[inner]))
        return result


class PointRule(DensityRule):
    """All the mass on one θ."""

    def __init__(self, density: Density, theta: Array) -> None:
        super().__init__(density, Tails.of(len(theta)))
        self._node, self.error = Nodes.equal(theta[None]), 0.0
        self.log_mass = float(self.solver.log_evidence(theta[None])[0])

    def nodes(self, need: Need = Need.ANYTHING) -> Nodes:
        return self._node

    def marginal(self, k: int, rarest: float = USUAL_RAREST) -> Marginal:
        raise ValueError("A hyperparameter that is held at one value has no distribution.")

    def quantile(self, q: Array) -> Array:
        return self.problem.report(self._node.theta).repeat(len(q), axis=0)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self._node.theta.repeat(n, axis=0)
