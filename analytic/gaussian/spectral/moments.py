"""The mean and covariance of the weights over weighted nodes, by the law of total variance.

Going back through the stages, the branches of each parent are pooled. Covariances are held as
square roots: formed in full, they would lose the small variance of a prediction among the large
ones of correlated weights.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linbayes.analytic.gaussian.functions import Combinations, Functions
from linbayes.analytic.gaussian.spectral.chain import Elimination, Step
from linbayes.analytic.gaussian.spectral.projection import Loader, Loadings
from linbayes.models.types import Array

#: A block of numbers that stays in the processor's cache.
BLOCK_ENTRIES = 2**16

#: Rows are centred before they are multiplied if a column's mean is this many times its sd.
MAX_UNCENTRED = 100


class Pooled(NamedTuple):
    """Of [η of the first stage, ξ of the later ones]: cov = diag(variance, 0) + rootᵀ · root."""

    mean: Array
    variance: Array
    root: Array
    outside: float
    """The variance of the directions that the first stage's V does not span."""


@dataclass(frozen=True, eq=False)
class SpectralMoments:
    loader: Loader
    pooled: Pooled

    def of(self, functions: Functions) -> tuple[Array, Array]:
        chain, (mean, variance) = self.loader.chain, np.empty((2, len(functions)))
        if isinstance(functions, Combinations) and functions.effects is None:
            full_rank = not self.pooled.outside and chain.first.d.all()
            if full_rank and len(functions) > 4 * chain.factor.n_fixed:
                return self._of_many_rows(functions.fixed)
        step = max(BLOCK_ENTRIES // (len(self.pooled.root) + len(chain.factor.shift) // 8 + 1), 16)
        for rows in (slice(start, start + step) for start in range(0, len(functions), step)):
            loadings = self.loader(functions.take(rows))
            mean[rows], variance[rows] = self._mean(loadings), self._variance(loadings)
        return mean, variance

    def covariance(self, functions: Functions) -> Array:
        loadings, V = self.loader(functions), self.loader.chain.first.V
        spread, first = self._spread(loadings, self.pooled.root), loadings.first
        cov = spread @ spread.T + (first * self.pooled.variance) @ first.T
        if V is not None and loadings.outside.any():
            left = self.loader.whitened(functions.combinations())[0][0] - first @ V[0].T
            cov += self.pooled.outside * (left @ left.T)
        return np.asarray(cov)

    def _mean(self, loadings: Loadings) -> Array:
        mean, rank = self.pooled.mean, len(self.pooled.variance)
        return np.asarray(
            loadings.constant + (loadings.first @ mean[:rank] + loadings.later @ mean[rank:])
        )

    def _variance(self, loadings: Loadings) -> Array:
        _, variance, root, outside = self.pooled
        if not isinstance(loadings.first, np.ndarray):
            variance, root = self._for_single_levels
        spread = self._spread(loadings, root)
        total = loadings.first**2 @ variance + np.einsum("ij,ij->i", spread, spread)
        return np.asarray(total + loadings.outside * outside)

    def _spread(self, loadings: Loadings, root: Array) -> Array:
        rank = len(self.pooled.variance)
        return np.asarray(loadings.first @ root[:, :rank].T + loadings.later @ root[:, rank:].T)

    @cached_property
    def _for_single_levels(self) -> tuple[Array, Array]:
        """A shorter root, for functions that each load on at most one level of a grouping."""
        _, variance, whole, _ = self.pooled
        basis = np.linalg.qr(whole[:, len(variance) :])[0]
        root = basis.T @ whole
        left = whole[:, : len(variance)] - basis @ root[:, : len(variance)]
        return variance + np.einsum("ij,ij->j", left, left), np.asfortranarray(root)

    def _of_many_rows(self, X: Array) -> tuple[Array, Array]:
        """With one product for each block of rows."""
        (affine, centre_first), problem = self._affine, self.loader.chain.problem
        (mean, variance), step = np.empty((2, len(X))), max(BLOCK_ENTRIES // (4 * len(affine)), 256)
        for rows in (slice(start, start + step) for start in range(0, len(X), step)):
            product = affine.T @ (problem.centred(X[rows]) if centre_first else X[rows]).T
            mean[rows] = product[0]
            np.einsum("ij,ij->j", product[1:], product[1:], out=variance[rows])
        return mean, variance

    @cached_property
    def _affine(self) -> tuple[Array, bool]:
        """[mean, root] of the weights, and whether it is for centred rows, to spare digits."""
        problem, factor = self.loader.chain.problem, self.loader.chain.factor
        u = self.loader(Combinations(problem.from_weights(np.eye(factor.n_fixed)).T))
        root = np.hstack(
            [u.first * np.sqrt(self.pooled.variance), self._spread(u, self.pooled.root)]
        )
        affine = np.column_stack([self._mean(u), np.linalg.qr(root.T, mode="r").T])
        if np.any((np.abs(factor.mean) > MAX_UNCENTRED * factor.sd) & factor.varies):
            return affine, True
        return problem.to_weights(affine.T).T, False


def pool(chunks: Iterable[tuple[Elimination, Array]]) -> Pooled:
    """Of chunks of nodes, each with its weights. These are positive, and all sum to 1."""
    masses, pieces = zip(*((w.sum(), _pool_chunk(each, w)) for each, w in chunks), strict=True)
    if len(pieces) == 1:
        return Pooled(*pieces[0])
    means, variances, roots, outsides = zip(*pieces, strict=True)
    mean = np.array(masses) @ np.array(means)
    between = np.sqrt(masses)[:, None] * (np.array(means) - mean)
    return Pooled(
        mean, np.sum(variances, axis=0), _shorten(np.vstack([between, *roots])), sum(outsides)
    )


def _pool_chunk(elimination: Elimination, weights: Array) -> Pooled:
    leaf = elimination.steps[-1].branches.of_node
    mass, noise = (
        np.bincount(leaf, weights),
        np.bincount(leaf, weights * elimination.noise_variance),
    )
    mean, root = np.zeros((len(mass), 0)), np.zeros((len(mass), 0, 0))
    for step in reversed(elimination.steps):
        by_parent, C = step.branches.by_parent, step.branches.inherit(step.parts.C)
        centre, spread = C[:, :, -1], root[:, :, :0]
        if mean.shape[1]:
            centre = centre - (C[:, :, :-1] @ mean[:, :, None])[:, :, 0]
            spread = np.concatenate([root @ C[:, :, :-1].mT * -step.slope[:, None], root], axis=2)
        means = by_parent(np.concatenate([step.slope * centre, mean], axis=1))
        masses, noises = by_parent(mass)[:, None], by_parent(noise)[:, None]
        mass, noise = masses.sum(axis=(1, 2)), noises.sum(axis=(1, 2))
        mean = (masses @ means)[:, 0] / mass[:, None]
        root = np.sqrt(masses.mT) * (means - mean[:, None])
        if spread.size:
            within = by_parent(spread).reshape(len(mass), -1, mean.shape[1])
            root = np.concatenate([root, within], axis=1)
        variance = (noises @ by_parent(step.variance))[:, 0]
        outside = np.zeros(len(mass))
        if step.thin:
            outside = (noises[:, 0] * by_parent(step.prior_variance)).sum(axis=1)
        if step is not elimination.steps[0]:
            mean, root = _unrotate(step, mean, root, variance, outside)
    return Pooled(mean[0], variance[0], root[0], outside[0])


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
