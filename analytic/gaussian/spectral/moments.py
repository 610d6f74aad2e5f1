"""The mean and covariance of the weights over a rule's nodes.

Covariances are held as square roots. Formed in full, they would lose the small variance of a
prediction among the large ones of correlated weights.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.analytic.gaussian.spectral.chain import Conditional, Given, Step
from linbayes.analytic.gaussian.spectral.projection import Loadings, added_variances, of_contrasts
from linbayes.models.data.batch import Array


@dataclass(frozen=True)
class Moments:
    """Of [η of the first stage, ξ of the later ones]: cov = diag(variance, 0) + rootᵀ · root."""

    mean: Array
    variance: Array
    root: Array
    outside: float
    """The variance of the directions that the first stage's V does not span."""
    unseen: Array
    noise: float

    def mean_of(self, loadings: Loadings) -> Array:
        rank = len(self.variance)
        moved = loadings.first @ self.mean[:rank] + loadings.later @ self.mean[rank:]
        return np.asarray(loadings.constant + moved)

    def variance_of(self, loadings: Loadings) -> Array:
        variance, root = self.variance, self.root
        if not isinstance(loadings.first, np.ndarray):
            variance, root = self._for_single_levels
        spread = self._spread(loadings, root)
        total = loadings.first**2 @ variance + np.einsum("ij,ij->i", spread, spread)
        total += loadings.outside * self.outside
        if loadings.unseen is not None:
            total += loadings.unseen @ self.unseen
        return np.asarray(total if loadings.noise is None else total + loadings.noise * self.noise)

    def covariance(self, conditional: Conditional, weights: Loadings) -> Array:
        """The covariance of the weights, from their loadings."""
        spread, first = self._spread(weights, self.root), weights.first
        cov = spread @ spread.T + (first * self.variance) @ first.T
        if weights.outside.any():
            stage, prior = conditional.stages[0], conditional.prior
            roots = np.zeros((stage.width, len(weights)))
            roots[:, stage.block.index] = stage.whiten_columns(np.eye(stage.width)).T
            assert conditional.first.V is not None
            left = prior.to_weights(roots) - conditional.first.V[0] @ first.T
            cov += self.outside * (left.T @ left)
        return np.asarray(cov)

    def affine(self, conditional: Conditional) -> Array:
        """[mean, root] of u, for a model with no groups whose V is complete."""
        prior = conditional.prior
        # Row j of this contrast picks u_j.
        u = of_contrasts(conditional, prior.from_weights(np.eye(len(prior.location))).T)
        root = np.hstack([u.first * np.sqrt(self.variance), self._spread(u, self.root)])
        return np.column_stack([self.mean_of(u), np.linalg.qr(root.T, mode="r").T])

    def _spread(self, loadings: Loadings, root: Array) -> Array:
        rank = len(self.variance)
        return np.asarray(loadings.first @ root[:, :rank].T + loadings.later @ root[:, rank:].T)

    @cached_property
    def _for_single_levels(self) -> tuple[Array, Array]:
        """A shorter root, for functions that each load on at most one level of a grouping."""
        rank = len(self.variance)
        basis = np.linalg.qr(self.root[:, rank:])[0]
        root = basis.T @ self.root
        left = self.root[:, :rank] - basis @ root[:, :rank]
        return self.variance + np.einsum("ij,ij->j", left, left), np.asfortranarray(root)


def mix(conditional: Conditional, x: Array, weights: Array) -> Moments:
    """The moments of the mixture over the nodes `x`, whose `weights` are positive and sum to 1."""
    masses, pieces = [], []
    for nodes, given in conditional.chunks(x):
        masses.append(weights[nodes].sum())
        pieces.append(_mix_chunk(conditional, given, weights[nodes]))
    mean = sum(piece.mean * mass for piece, mass in zip(pieces, masses, strict=True))
    if len(pieces) == 1:
        return pieces[0]
    between = [np.sqrt(mass) * (p.mean - mean) for p, mass in zip(pieces, masses, strict=True)]
    root = _shorten(np.vstack([*between, *(piece.root for piece in pieces)]))
    variance, outside, unseen, noise = (
        np.sum([getattr(piece, name) for piece in pieces], axis=0)
        for name in ("variance", "outside", "unseen", "noise")
    )
    return Moments(np.asarray(mean), variance, root, float(outside), unseen, float(noise))


def _mix_chunk(conditional: Conditional, given: Given, weights: Array) -> Moments:
    """Go back through the stages, each time pooling the keys that share a parent."""
    last = given.steps[-1]
    noise = weights * given.noise_variance
    unseen: Any = (
        weights @ added_variances(conditional, given) if conditional.factor.group_sizes else []
    )
    mass, noise = np.bincount(last.key, weights), np.bincount(last.key, noise)
    mean, root = np.zeros((len(mass), 0)), np.zeros((len(mass), 0, 0))
    for step in reversed(given.steps):
        C = step.of_keys(step.parts.C)
        centre, spread = C[:, :, -1], root[:, :, :0]
        if mean.shape[1]:
            centre = centre - (C[:, :, :-1] @ mean[:, :, None])[:, :, 0]
            spread = np.concatenate([root @ C[:, :, :-1].mT * -step.slope[:, None], root], axis=2)
        means = step.by_parent(np.concatenate([step.slope * centre, mean], axis=1))
        masses, noises = step.by_parent(mass)[:, None], step.by_parent(noise)[:, None]
        mass, noise = masses.sum(axis=(1, 2)), noises.sum(axis=(1, 2))
        mean = (masses @ means)[:, 0] / mass[:, None]
        root = np.sqrt(masses.mT) * (means - mean[:, None])
        if spread.size:
            within = step.by_parent(spread).reshape(len(mass), -1, mean.shape[1])
            root = np.concatenate([root, within], axis=1)
        variance = (noises @ step.by_parent(step.variance))[:, 0]
        outside = np.zeros(len(mass))
        if step.thin:
            outside = (noises[:, 0] * step.by_parent(step.prior_variance)).sum(axis=1)
        if step is not given.steps[0]:
            mean, root = _unrotate(step, mean, root, variance, outside)
    return Moments(mean[0], variance[0], root[0], outside[0], np.asarray(unseen), noise[0])


def _unrotate(
    step: Step, mean: Array, root: Array, variance: Array, outside: Array
) -> tuple[Array, Array]:
    """From η to ξ, with the stage's own variance joined to the root."""
    V, (parents, rank) = step.parts.V, variance.shape
    own = np.zeros((parents, rank, root.shape[2]))
    own[:, np.arange(rank), np.arange(rank)] = np.sqrt(variance)
    root = _shorten(np.concatenate([own, root], axis=1))
    if V is None:
        return mean, root
    mean = np.concatenate([(V @ mean[:, :rank, None])[:, :, 0], mean[:, rank:]], axis=1)
    root = np.concatenate([root[:, :, :rank] @ V.mT, root[:, :, rank:]], axis=2)
    if step.thin:
        left = np.zeros((parents, step.stage.width, root.shape[2]))
        left[:, :, : step.stage.width] = np.eye(step.stage.width) - V @ V.mT
        root = _shorten(np.concatenate([root, left * np.sqrt(outside)[:, None, None]], axis=1))
    return mean, root


def _shorten(root: Array) -> Array:
    if root.shape[-1] == 1:
        return np.asarray(np.sqrt(root.mT @ root))
    return np.asarray(np.linalg.qr(root, mode="r")) if root.shape[-2] > root.shape[-1] else root
