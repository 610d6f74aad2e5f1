"""The mixture over subsets and θ as a `Rule`, whose nodes are pairs of a subset and a θ.

Means and covariances sum over every subset, by the law of total covariance. Quantiles and draws use
a lattice of pairs, placed by the inverse CDF of the subsets and then of each one's nodes.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linbayes.analytic.averaging.evidence import Evidence
from linbayes.analytic.averaging.subsets import Subsets
from linbayes.analytic.gaussian.functions import Functions
from linbayes.analytic.rules.rule import Need, Nodes, Rule
from linbayes.analytic.rules.tails import Tails
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Indices

#: Fibonacci numbers, whose lattice is the most even one in two dimensions.
LATTICE_POINTS, LATTICE_STEP = 28_657, 17_711


class Pairs(NamedTuple):
    nodes: Nodes
    subset: Indices
    shrinkage: Array
    noise: Array
    level: Array
    level_variance: Array


class AveragedRule(Rule):
    """`problem` is that of the model with every term."""

    problem: Problem
    block = 16

    def __init__(
        self, problem: Problem, subsets: Subsets, evidence: Evidence, log_prior: Array
    ) -> None:
        super().__init__(problem, Tails.of(len(problem.hyperparameters)))
        self._subsets, self._evidence = subsets, evidence
        self._slopes = np.delete(np.arange(problem.statistics.n_coef), problem.intercept or 0)
        logs = evidence.logs + log_prior
        self.probabilities: Array = np.exp(logs - logs.max())
        self.probabilities /= self.probabilities.sum()

    def nodes(self, need: Need = Need.ANYTHING) -> Nodes:
        if need is not Need.THETA:
            return self._pairs.nodes
        # Only the noise's variance is asked for, so one node with its exact mean is the best.
        log_sigma = math.log(self.probabilities @ self._evidence.expectations[3]) / 2
        return Nodes.equal(self._theta(np.array([log_sigma])))

    def gaussians(self, nodes: Nodes) -> "AveragedRule":
        return self

    def project(self, functions: Functions) -> tuple[Array, Array]:
        pairs, (level, slopes) = self._pairs, self._loadings(functions)
        chosen, place = np.unique(pairs.subset, return_inverse=True)
        fitted = (slopes @ self._subsets.estimates[:, chosen]).T
        spread = np.zeros(fitted.shape)
        for taking, v in self._subsets.roots(chosen):
            spread[taking] += (v.T @ slopes[:, : len(v)].T) ** 2
        means = np.outer(pairs.level, level) + pairs.shrinkage[:, None] * fitted[place]
        variances = (pairs.shrinkage * pairs.noise)[:, None] * spread[place]
        return means, variances + np.outer(pairs.level_variance, level**2)

    def moments_of(self, functions: Functions) -> tuple[Array, Array]:
        (mean, cov), loadings = self._pooled, np.column_stack(self._loadings(functions))
        return loadings @ mean, np.maximum(np.vecdot(loadings @ cov, loadings), 0.0)

    def covariance_of(self, functions: Functions) -> Array:
        loadings = np.column_stack(self._loadings(functions))
        return np.asarray(loadings @ self._pooled[1] @ loadings.T)

    def draw_jointly(self, n: int, n_coef: int, rng: np.random.Generator) -> tuple[Array, Array]:
        pairs, u = self._pairs, np.empty((n, n_coef))
        at = rng.choice(len(pairs.nodes), n, p=pairs.nodes.weights)
        errors = np.zeros((n, len(self._slopes)))
        for taking, v in self._subsets.roots(pairs.subset[at]):
            errors[taking, : len(v)] += (v * rng.standard_normal(v.shape[1])).T
        errors *= np.sqrt(pairs.shrinkage * pairs.noise)[at, None]
        means = pairs.shrinkage[at] * self._subsets.estimates[:, pairs.subset[at]]
        u[:, self._slopes] = means.T + errors
        u[:, self.problem.intercept] = rng.normal(pairs.level[at], pairs.level_variance[at] ** 0.5)
        return self.problem.to_weights(u), pairs.nodes.theta[at]

    def _loadings(self, functions: Functions) -> tuple[Array, Array]:
        """On the intercept at the column means, and on the slopes."""
        loadings = self.problem.centred(functions.combinations().fixed)
        return loadings[:, self.problem.intercept], loadings[:, self._slopes]

    @cached_property
    def _pooled(self) -> tuple[Array, Array]:
        """The mean and the covariance, in the order of `_loadings`."""
        p, estimates = self.probabilities, self._subsets.estimates
        rest, rest2, spread, _, level, level2, level_rest = self._evidence.expectations
        gaps = np.vstack([level, (1 - rest) * estimates])
        mean = gaps @ p
        gaps -= mean[:, None]
        cov = (gaps * p) @ gaps.T
        cov[0, 0] += p @ (level2 - level**2)
        cov[1:, 1:] += (estimates * (p * (rest2 - rest**2))) @ estimates.T
        cov[1:, 1:] += self._subsets.inverse(p * spread)
        cov[0, 1:] += estimates @ (p * (level * rest - level_rest))
        cov[1:, 0] = cov[0, 1:]
        mean[0] += self.problem.statistics.fixed.mean[-1]
        return mean, cov

    @cached_property
    def _pairs(self) -> Pairs:
        points, evidence = np.arange(LATTICE_POINTS), self._evidence
        first = (points + 0.5) / LATTICE_POINTS
        second = (points * LATTICE_STEP % LATTICE_POINTS + 0.5) / LATTICE_POINTS
        subset, parts = self.probabilities.cumsum().searchsorted(first), []
        for own in np.split(points, np.flatnonzero(np.diff(subset)) + 1):
            one = subset[own[:1]]
            anchor = evidence.anchors[evidence.anchor_of[one[0]]]
            cdf = (anchor.ratios(one)[0][0] * anchor.nodes.weights).cumsum()
            at, counts = np.unique(cdf.searchsorted(second[own] * cdf[-1]), return_counts=True)
            values = anchor.shrinkage, anchor.noise, anchor.level, anchor.level_variance
            parts.append((counts, one.repeat(len(at)), *(each[at] for each in values)))
        counts, subset, shrinkage, noise, level, variance = map(np.hstack, zip(*parts, strict=True))
        nodes = Nodes.trusted(self._theta(np.log(noise) / 2), counts / LATTICE_POINTS)
        return Pairs(nodes, subset, shrinkage, noise, level, variance)

    def _theta(self, log_sigma: Array) -> Array:
        """Nodes for the noise to read, whose coordinate is the last if it has one."""
        return log_sigma[:, None].repeat(len(self.problem.hyperparameters), axis=1)
