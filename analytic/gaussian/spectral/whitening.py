"""The map between the weights and standard normal scores, by going back through the stages.

    ξ = V·(d·v·(c − Cβ)) + σ · V·diag(√v)·Vᵀ · z.

The square root is the symmetric one, so a score belongs to one ξ as closely as any whitening
allows, and does not depend on the signs of the singular vectors.
"""

import numpy as np

from linbayes.analytic.gaussian.spectral.chain import Elimination, Step
from linbayes.models.types import Array


def colour(elimination: Elimination, scores: Array) -> Array:
    """u − location from the scores, a row for each node."""
    u, sigma = np.empty(scores.shape), np.sqrt(elimination.noise_variance)[:, None]
    later = np.full((len(sigma), 1), -1.0)
    for step in reversed(elimination.steps):
        index = step.stage.term.index
        xi = _mean(step, later) + sigma * _root_times(step, scores[:, index], 1)
        u[:, index], later = step.stage.root.colour(xi), np.hstack([xi, later])
    return u


def whiten(elimination: Elimination, u: Array) -> Array:
    """The inverse of `colour`."""
    scores, sigma = np.empty(u.shape), np.sqrt(elimination.noise_variance)[:, None]
    later = np.full((len(sigma), 1), -1.0)
    for step in reversed(elimination.steps):
        index = step.stage.term.index
        xi = step.stage.root.whiten(u[:, index])
        scores[:, index] = _root_times(step, (xi - _mean(step, later)) / sigma, -1)
        later = np.hstack([xi, later])
    return scores


def _times(step: Step, matrices: Array | None, vectors: Array, transposed: bool = False) -> Array:
    """Each node's matrix, from a stack over `step.parts`, times that node's vector."""
    if matrices is None:
        return vectors
    matrices = matrices if transposed else matrices.mT
    if len(matrices) == 1:
        return np.asarray(vectors @ matrices[0])
    branches = step.branches
    return np.asarray((vectors[:, None] @ matrices[branches.parent[branches.of_node]])[:, 0])


def _mean(step: Step, later: Array) -> Array:
    slope = step.slope[step.branches.of_node]
    return _times(step, step.parts.V, -slope * _times(step, step.parts.C, later))


def _root_times(step: Step, vectors: Array, power: int) -> Array:
    V, branch = step.parts.V, step.branches.of_node
    rotated = _times(step, V, vectors, transposed=True)
    result = _times(step, V, rotated * (np.sqrt(step.variance) ** power)[branch])
    if step.thin:
        outside = vectors - _times(step, V, rotated)
        outside -= _times(step, V, _times(step, V, outside, transposed=True))
        result += outside * (np.sqrt(step.prior_variance) ** power)[branch, None]
    return result
