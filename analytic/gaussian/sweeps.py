"""What solvers share that sweep through the nodes, a chunk at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from linbayes.analytic.gaussian.functions import Functions
from linbayes.analytic.gaussian.solver import Projector
from linbayes.models.problem import Problem
from linbayes.models.types import Array

#: Chunks of the nodes, each with a solver's factor there.
type Sweep[F] = Iterable[tuple[slice, F]]


class JointProjector(Projector, Protocol):
    def within(self, functions: Functions, weights: Array) -> tuple[Array, Array]:
        """The means, shaped (node, function), and Σ weight · the covariance at each node."""


@dataclass(frozen=True, eq=False)
class ProjectedMoments:
    """`Moments` from the projections at every node, by the law of total variance."""

    gaussians: JointProjector
    weights: Array

    def of(self, functions: Functions) -> tuple[Array, Array]:
        (mean, variance), step = np.empty((2, len(functions))), self.gaussians.block
        for rows in (slice(start, start + step) for start in range(0, len(functions), step)):
            means, variances = self.gaussians.project(functions.take(rows))
            mean[rows] = self.weights @ means
            variance[rows] = self.weights @ (variances + (means - mean[rows]) ** 2)
        return mean, variance

    def covariance(self, functions: Functions) -> Array:
        means, cov = self.gaussians.within(functions, self.weights)
        between = (means - self.weights @ means) * np.sqrt(self.weights)[:, None]
        return np.asarray(cov + between.T @ between)


def coloured[F](
    problem: Problem, sweep: Sweep[F], colour: Callable[[F, Array], Array], scores: Array
) -> Array:
    """The weights, where `colour` gives u − location."""
    return problem.to_weights(_by_chunks(sweep, colour, scores) + problem.location)


def whitened[F](
    problem: Problem, sweep: Sweep[F], whiten: Callable[[F, Array], Array], weights: Array
) -> Array:
    """The inverse of `coloured`."""
    return _by_chunks(sweep, whiten, problem.from_weights(weights) - problem.location)


def _by_chunks[F](sweep: Sweep[F], apply: Callable[[F, Array], Array], rows: Array) -> Array:
    result = np.empty(rows.shape)
    for nodes, factor in sweep:
        result[nodes] = apply(factor, rows[nodes])
    return result
