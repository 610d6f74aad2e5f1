"""What solvers share that sweep through the nodes, a chunk at a time, and keep no factors.

The moments of a mixture follow from the law of total variance. Each chunk moves the running mean
from m to m′, which adds (m − m′)² times the earlier weight to the sum of squares.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from linbayes.analytic.gaussian.functions import Coefficients, Functions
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


class JointProjector(Protocol):
    @property
    def most(self) -> int:
        """The most functions that one sweep takes."""

    def projections(self, functions: Functions) -> Iterable[tuple[slice, Array, Array]]:
        """For each chunk of nodes, the means and the variances, shaped (node, function)."""

    def within(self, functions: Functions, weights: Array) -> tuple[Array, Array]:
        """The means, shaped (node, function), and Σ weight · the covariance at each node."""


@dataclass(frozen=True, eq=False)
class ProjectedMoments:
    """`Moments` from the projections at every node."""

    gaussians: JointProjector
    weights: Array

    def of(self, functions: Functions) -> tuple[Array, Array]:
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

    def covariance(self, functions: Functions) -> Array:
        means, cov = self.gaussians.within(functions, self.weights)
        between = (means - self.weights @ means) * np.sqrt(self.weights)[:, None]
        return np.asarray(cov + between.T @ between)


class SweptGaussians(ABC):
    """`Gaussians` that keep no factors, and so take no more memory for more nodes."""

    def __init__(self, count: int, operations: float, loadings: int) -> None:
        """Of `count` nodes that cost so many operations, and functions with so many loadings."""
        self.count = count
        #: Some weights, and their means and variances. A summary asks for them several times.
        self._known = np.arange(0), np.empty((2, count, 0))
        self.most = max(BLOCK_ENTRIES * 2 // loadings, 16)
        # Each block costs the factors anew, so it should take about as long as they do.
        entries = np.clip(count * operations / loadings, BLOCK_ENTRIES, MAX_BLOCK_ENTRIES)
        self.block = min(max(int(entries) // max(count, 1), 16), self.most)

    @abstractmethod
    def sweep(self, functions: Functions) -> Iterator[tuple[slice, Array, Array]]:
        """`project`, a chunk of nodes at a time."""

    @abstractmethod
    def within(self, functions: Functions, weights: Array) -> tuple[Array, Array]:
        """See `JointProjector`."""

    def project(self, functions: Functions) -> tuple[Array, Array]:
        index, known = self._known
        room = BLOCK_ENTRIES // max(self.count, 1) - len(index)
        if not isinstance(functions, Coefficients):
            return self._project(functions)
        if len(new := np.setdiff1d(functions.index, index)) > room:
            return self._project(functions)
        if len(new):
            found = self._project(replace(functions, index=new))
            index, known = self._known = np.append(index, new), np.dstack([known, found])
        order = np.argsort(index)
        places = order[index.searchsorted(functions.index, sorter=order)]
        return known[0].take(places, axis=1), known[1].take(places, axis=1)

    def projections(self, functions: Functions) -> Iterable[tuple[slice, Array, Array]]:
        """A single block comes whole, since it may be known."""
        if len(functions) <= self.block:
            return [(slice(None), *self.project(functions))]
        return self.sweep(functions)

    def pool(self, weights: Array) -> ProjectedMoments:
        return ProjectedMoments(self, weights)

    def _project(self, functions: Functions) -> tuple[Array, Array]:
        means, variances = np.empty((2, self.count, len(functions)))
        for start in range(0, len(functions), self.most):
            rows = slice(start, start + self.most)
            for nodes, *found in self.sweep(functions.take(rows)):
                means[nodes, rows], variances[nodes, rows] = found
        return means, variances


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
