"""Levels whose covariance is dense within blocks: ξ = R·z, with z ~ N(0, I) and RRᵀ = A.

A is never inverted, since it may be singular to float64. Its diagonal gets a `nugget` of the size
of its rounding, so that Cholesky's factor exists. Blocks of one size are worked on as a stack.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from linbayes.models.array_api import namespace
from linbayes.models.related.among import Among, Slopes
from linbayes.models.types import EPS, Array, Indices, Mask

#: Times a block's size, a share of the diagonal that outweighs all that rounding takes from it.
NUGGET = 4 * EPS

#: Most levels are far from being fixed by the others. This only sets how far a search looks.
LEAST_SD = 0.1


class Meeting(NamedTuple):
    """Some blocks of one stack that each meet as many things, such as functions of the levels."""

    stack: int
    blocks: Indices
    things: Indices
    """Shaped (block, thing)."""


def meetings(stacks: Indices, blocks: Indices, things: Indices) -> Iterator[Meeting]:
    """From pairs of a block, which is given by its stack and its place there, and a thing."""
    for stack in np.unique(stacks).tolist():
        own, span = stacks == stack, int(things.max()) + 1
        keys = np.unique(blocks[own].astype(np.intp) * span + things[own])
        distinct, first, counts = np.unique(keys // span, return_index=True, return_counts=True)
        for count in np.unique(counts):
            chosen = counts == count
            yield Meeting(
                stack, distinct[chosen], keys[first[chosen, None] + np.arange(count)] % span
            )


class Kernel(Among):
    def __init__(self, blocks: Indices, description: str) -> None:
        """`blocks` has the number of each level's block, from 0."""
        self.size = self.rank = len(blocks)
        self.description, self.sizes = description, np.bincount(blocks)
        order, starts = np.argsort(blocks, kind="stable"), self.sizes.cumsum() - self.sizes
        #: For each size of block, their levels, shaped (block, level).
        self.stacks: list[Indices] = []
        #: Each block's stack, and its place there.
        self.stack_of, self.place_of = np.zeros((2, len(self.sizes)), np.intp)
        for stack, size in enumerate(np.unique(self.sizes)):
            own = np.flatnonzero(self.sizes == size)
            self.stacks.append(order[starts[own, None] + np.arange(size)])
            self.stack_of[own], self.place_of[own] = stack, np.arange(len(own))
        self.blocks = blocks

    @abstractmethod
    def roots(self, log_length: Array) -> list[Array]:
        """Lower triangles for each stack, shaped (node, block, level, level).

        One node may stand for all. They are in the library of `log_length`, or in NumPy.
        """

    def covariances(self, levels: Indices, log_length: Any, xp: Any) -> Any:
        """Of a kind with a length: A among each row of `levels`, as `roots`, in the library xp."""
        raise TypeError("This covariance has no length.")

    def changes(self, log_length: Array) -> list[Array] | None:
        """dA / d log length, as `roots`."""
        return None

    @cached_property
    def nugget(self) -> Array:
        return np.asarray(NUGGET * self.sizes[self.blocks] * self.variances)

    @property
    def least_sd(self) -> float:
        return LEAST_SD * float(np.sqrt(self.variances.mean()))

    def nearly_fixed(self, log_length: float, share: float) -> Mask:
        """Those whose scores an error of that share in every level would move by over 1."""
        D = self.whitening(log_length)
        return np.asarray(D**2 @ self.variances > share**-2)

    def whitening(self, log_length: float) -> sparse.csr_array:
        parts = []
        for levels, root in zip(self.stacks, self.roots(np.array([log_length])), strict=True):
            i, j = np.tril_indices(levels.shape[1])
            places = levels[:, i].ravel(), levels[:, j].ravel()
            entries = np.linalg.inv(root[0])[:, i, j].ravel()
            parts.append(sparse.csr_array((entries, places), (self.size, self.size)))
        return sum(parts[1:], parts[0])

    def log_density(self, xi: Array, log_length: Array) -> Array:
        xp, total = namespace(xi), 0.0
        for levels, root in zip(self.stacks, self.roots(log_length), strict=True):
            scores = xp.linalg.solve(root, xp.moveaxis(xi[..., levels], 1, 3))
            log_volume = xp.log(xp.linalg.diagonal(root)).sum((1, 2))
            total = total - xi.shape[1] * log_volume - (scores**2).sum((1, 2, 3)) / 2
        return total  # type: ignore[return-value]

    def slopes(self, xi: Array, log_length: Array) -> Slopes:
        """With α = A⁻¹ξ, that by the length is ½ αᵀ·dA·α − ½ tr(A⁻¹·dA) for each column."""
        by_effects, by_length = np.empty(xi.shape), np.zeros(len(xi))
        changes = self.changes(log_length)
        for i, (levels, root) in enumerate(zip(self.stacks, self.roots(log_length), strict=True)):
            inverse = np.linalg.inv(root)
            scores = inverse @ np.moveaxis(xi[..., levels], 1, 3)
            by_effects[..., levels] = -np.moveaxis(inverse.mT @ scores, 3, 1)
            if changes is not None:
                excess = scores @ scores.mT - xi.shape[1] * np.eye(levels.shape[1])
                by_length += (inverse @ changes[i] @ inverse.mT * excess).sum(axis=(1, 2, 3)) / 2
        return Slopes(by_effects, by_length)


def distances(first: Array, second: Array) -> Array:
    """Between each two points of stacks that are shaped (..., point, coordinate)."""
    axes = range(first.shape[-1])
    return np.asarray(
        np.sqrt(sum((first[..., :, None, k] - second[..., None, :, k]) ** 2 for k in axes))
    )
