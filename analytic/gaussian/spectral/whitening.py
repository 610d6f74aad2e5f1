"""The map between the weights and standard normal scores, given the scales.

Each stage uses the symmetric square root of its covariance, so a score belongs to one weight as
closely as any whitening allows, and does not depend on the signs of the singular vectors.
"""

import numpy as np

from linbayes.analytic.gaussian.spectral.chain import Conditional, Step
from linbayes.models.data.batch import Array


def colour(conditional: Conditional, x: Array, scores: Array) -> Array:
    """Weights from their scores, a row for each node."""
    prior = conditional.prior
    u = np.empty(scores.shape)
    for nodes, given in conditional.chunks(x, _per_node(conditional)):
        sigma = np.sqrt(given.noise_variance)[:, None]
        later = np.full((len(sigma), 1), -1.0)
        for step in reversed(given.steps):
            stage = step.stage
            xi = _mean(step, later) + sigma * _root_times(step, scores[nodes, stage.block.index], 1)
            xi = xi if step.gain is None else xi * step.gain
            u[nodes, stage.block.index] = (
                xi * stage.root if stage.root.ndim == 1 else xi @ stage.root.T
            )
            later = np.hstack([xi, later])
    return prior.to_weights(u + prior.location)


def whiten(conditional: Conditional, x: Array, weights: Array) -> Array:
    """The inverse of `colour`."""
    prior = conditional.prior
    u = prior.from_weights(weights) - prior.location
    scores = np.empty(u.shape)
    for nodes, given in conditional.chunks(x, _per_node(conditional)):
        sigma = np.sqrt(given.noise_variance)[:, None]
        later = np.full((len(sigma), 1), -1.0)
        for step in reversed(given.steps):
            root, index = step.stage.root, step.stage.block.index
            own = u[nodes, index]
            xi = own / root if root.ndim == 1 else np.linalg.solve(root, own.T).T
            deviation = (xi if step.gain is None else xi / step.gain) - _mean(step, later)
            scores[nodes, index] = _root_times(step, deviation / sigma, -1)
            later = np.hstack([xi, later])
    return scores


def _per_node(conditional: Conditional) -> int:
    return conditional.factor.n_coef + int(conditional.first.C.shape[2]) ** 2


def _times(step: Step, matrices: Array | None, vectors: Array, transposed: bool = False) -> Array:
    """Each node's matrix, from a stack over `step.parts`, times that node's vector."""
    if matrices is None:
        return vectors
    matrices = matrices if transposed else matrices.mT
    if len(matrices) == 1:
        return np.asarray(vectors @ matrices[0])
    return np.asarray((vectors[:, None] @ matrices[step.parent[step.key]])[:, 0])


def _mean(step: Step, later: Array) -> Array:
    return _times(step, step.parts.V, -step.slope[step.key] * _times(step, step.parts.C, later))


def _root_times(step: Step, vectors: Array, power: int) -> Array:
    V = step.parts.V
    rotated = _times(step, V, vectors, transposed=True)
    result = _times(step, V, rotated * (np.sqrt(step.variance) ** power)[step.key])
    if step.thin:
        outside = vectors - _times(step, V, rotated)
        outside -= _times(step, V, _times(step, V, outside, transposed=True))
        result += outside * (np.sqrt(step.prior_variance) ** power)[step.key, None]
    return result
