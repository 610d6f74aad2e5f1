"""What solvers share that sweep through the nodes, a chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import blas

from linbayes.analytic.gaussian.functions import Coefficients, Functions
from linbayes.analytic.gaussian.solver import Projector
from linbayes.models.data.progress import tick
from linbayes.models.problem import Problem
from linbayes.models.types import Array

#: Chunks of the nodes, each with a solver's factor there.
type Sweep[F] = Iterable[tuple[slice, F]]

#: About how many numbers a chunk of nodes holds; and one that is to stay in the nearest caches.
CHUNK_ENTRIES, CACHE_ENTRIES = 2**19, 2**16

#: A loop over the nodes is mostly overhead unless it has a multiple of this many. So a chunk has,
#: up to 64 MB.
VECTOR, MAX_CHUNK_ENTRIES = 32, 2**23

#: The means of a block of functions: this many, or for a costly factor up to the second number.
BLOCK_ENTRIES, MAX_BLOCK_ENTRIES = 2**21, 2**23

#: Past this size, a loop over triangular solves beats NumPy's general solve on a whole stack.
MAX_STACKED_SOLVE = 48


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


class SweptGaussians(ABC):
    """`Gaussians` that keep no factors, and so take no more memory for more nodes."""

    def __init__(self, count: int, operations: float, loadings: int) -> None:
        """Of `count` nodes that cost so many operations, and functions with so many loadings."""
        self.count, self._known = count, np.empty((2, count, 0))
        #: The most functions that one sweep takes.
        self.most = max(BLOCK_ENTRIES * 2 // loadings, 16)
        # Each block costs the factors anew, so it should take about as long as they do.
        entries = np.clip(count * operations / loadings, BLOCK_ENTRIES, MAX_BLOCK_ENTRIES)
        self.block = min(max(int(entries) // max(count, 1), 16), self.most)

    @abstractmethod
    def projections(self, functions: Functions) -> Iterator[tuple[slice, Array, Array]]:
        """`project`, a chunk of nodes at a time."""

    @abstractmethod
    def within(self, functions: Functions, weights: Array) -> tuple[Array, Array]:
        """See `JointProjector`."""

    def project(self, functions: Functions) -> tuple[Array, Array]:
        if not isinstance(functions, Coefficients) or self.count * functions.n_coef > BLOCK_ENTRIES:
            return self._project(functions)
        # A summary asks for the same weights several times.
        if not self._known.size:
            self._known = np.full((2, self.count, functions.n_coef), np.nan)
        means, variances = self._known
        if len(new := np.isnan(variances[:1, functions.index]).nonzero()[1]):
            index = functions.index[new]
            means[:, index], variances[:, index] = self._project(functions.take(new))
        return means[:, functions.index], variances[:, functions.index]

    def pool(self, weights: Array) -> "RunningMoments":
        return RunningMoments(self, weights)

    def _project(self, functions: Functions) -> tuple[Array, Array]:
        means, variances = np.empty((2, self.count, len(functions)))
        for nodes, *found in self.projections(functions):
            means[nodes], variances[nodes] = found
        return means, variances


@dataclass(frozen=True, eq=False)
class RunningMoments(ProjectedMoments):
    """Functions that would fill several blocks are summed as the nodes go by, in fewer sweeps."""

    gaussians: SweptGaussians

    def of(self, functions: Functions) -> tuple[Array, Array]:
        if len(functions) <= self.gaussians.block:
            return super().of(functions)
        (mean, variance), step = np.zeros((2, len(functions))), self.gaussians.most
        for rows in (slice(start, start + step) for start in range(0, len(functions), step)):
            total = 0.0
            for nodes, means, variances in self.gaussians.projections(functions.take(rows)):
                weights, before, old = self.weights[nodes], total, mean[rows].copy()
                total += weights.sum()
                mean[rows] += weights @ (means - old) / total
                variance[rows] += weights @ (variances + (means - mean[rows]) ** 2)
                variance[rows] += before * (old - mean[rows]) ** 2
        return mean, variance


def chunk_size(entries: int, room: int = CHUNK_ENTRIES) -> int:
    """For nodes that each hold this many numbers."""
    size = max(room // (entries + 1) // VECTOR, 1) * VECTOR
    while size > 1 and size * entries > MAX_CHUNK_ENTRIES:
        size //= 2
    return size


def chunks(count: int, size: int) -> Iterator[slice]:
    """Of some nodes, which count as progress."""
    for start in range(0, count, size):
        tick(min(size, count - start))
        yield slice(start, min(start + size, count))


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


def cholesky(matrices: Array) -> Array:
    """The lower factors of a stack; NaN for one that rounding has left indefinite."""
    try:
        return np.asarray(np.linalg.cholesky(matrices), dtype=float)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate([cholesky(half) for half in np.array_split(matrices, 2)])


def solve_triangles(triangles: Array, columns: Array, lower: bool) -> Array:
    """triangle⁻¹ · columns, for stacks."""
    if triangles.shape[1] > MAX_STACKED_SOLVE:
        pairs = zip(triangles, columns, strict=True)  # transposed, since BLAS reads by column
        return np.array([blas.dtrsm(1.0, a.T, b.T, side=1, lower=not lower).T for a, b in pairs])
    if columns.shape[2] > triangles.shape[1]:
        return np.asarray(np.linalg.inv(triangles) @ columns)
    return np.asarray(np.linalg.solve(triangles, columns), dtype=float)
