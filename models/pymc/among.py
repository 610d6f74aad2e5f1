"""Each kind of `Among` in PyTensor: the density of ξ, whose rows are N(0, A), and its draws.

ξ is shaped (column, level). Its free coordinates z are shaped (column, rank), and densities and
volumes are those within the constraints.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.tensor import TensorVariable as Tensor

from linbayes.models.pymc.bases import MAX_DENSE, dense_root, reflectors
from linbayes.models.related.kernel import Kernel
from linbayes.models.related.markov import Markov
from linbayes.models.sparsity import is_filled
from linbayes.models.types import Array, Indices


class SymbolicAmong(ABC):
    @abstractmethod
    def log_density(self, xi: Tensor) -> Tensor:
        """As `Among.log_density`."""

    @abstractmethod
    def draw(self, width: int) -> Tensor: ...

    @abstractmethod
    def colour(self, z: Tensor) -> Tensor: ...

    @abstractmethod
    def whiten(self, xi: Tensor) -> Tensor: ...

    @property
    def log_volume(self) -> Tensor | float:
        """Of `colour`, for one column."""
        return 0.0


@dataclass(frozen=True)
class Independent(SymbolicAmong):
    size: int
    flat: bool

    def log_density(self, xi: Tensor) -> Tensor:
        return -(xi**2).sum() / 2

    def draw(self, width: int) -> Tensor:
        return (pm.Flat if self.flat else pm.Normal).dist(shape=(width, self.size))

    def colour(self, z: Tensor) -> Tensor:
        return z

    def whiten(self, xi: Tensor) -> Tensor:
        return xi


@dataclass(frozen=True)
class SymbolicMarkov(SymbolicAmong):
    """The density is that of the differences. z keeps ξ's correlations, and so costs no solve."""

    among: Markov

    def log_density(self, xi: Tensor) -> Tensor:
        if is_filled(D := self.among.differences):
            scores = xi @ D.toarray().T
        else:
            columns, entries = self.among.padded_differences
            scores = (xi[:, columns] * entries).sum(axis=-1)
        return (xi.shape[0] * self.among.log_constrained_determinant - (scores**2).sum()) / 2

    def draw(self, width: int) -> Tensor:
        among = self.among
        if among.size <= MAX_DENSE:  # Numba warns of an `Op` that is written in Python
            return pm.Normal.dist(shape=(width, among.rank)) @ dense_root(among).T
        return _Colour(among)(pm.Normal.dist(shape=(width, among.size)))

    def colour(self, z: Tensor) -> Tensor:
        spaced = pt.zeros((z.shape[0], self.among.size))[:, self.among.unpinned].set(z)
        return self._reflected(spaced)

    def whiten(self, xi: Tensor) -> Tensor:
        return self._reflected(xi)[:, self.among.unpinned]

    def _reflected(self, rows: Tensor) -> Tensor:
        U = reflectors(self.among.null)
        return rows - 2 * (rows @ U) @ U.T if U.size else rows


class _Colour(Op):  # type: ignore[misc]
    """`Markov.colour`."""

    __props__ = ("among",)

    def __init__(self, among: Markov) -> None:
        self.among = among

    def make_node(self, scores: Tensor) -> Apply:
        return Apply(self, [scores], [scores.type()])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        outputs[0][0] = self.among.colour(inputs[0])


class Blocks(NamedTuple):
    """Some of a kernel's blocks, padded to one size by levels of variance 1 that meet no other."""

    levels: Indices
    """Shaped (block, level). The padding is one past the last level."""
    root: Tensor
    """R, shaped (block, level, level)."""

    def gather(self, values: Tensor) -> Tensor:
        """From (..., all levels) to (..., block, level), with 0 in the padding."""
        zeros = pt.zeros_like(values[..., :1])
        return pt.concatenate([values, zeros], axis=-1)[..., self.levels]

    @property
    def log_volume(self) -> Tensor:
        return pt.log(pt.diagonal(self.root, axis1=-2, axis2=-1)).sum()

    def colour(self, z: Tensor) -> Tensor:
        return (self.root * z[..., None, :]).sum(axis=-1)

    def whiten(self, xi: Tensor) -> Tensor:
        return pt.linalg.solve_triangular(self.root, xi, lower=True, b_ndim=1)


@dataclass(frozen=True)
class SymbolicKernel(SymbolicAmong):
    """ξ = R·z, with z standard normal."""

    among: Kernel
    length: Tensor | None

    @cached_property
    def blocks(self) -> list[Blocks]:
        among = self.among
        if self.length is None:
            roots = (pt.as_tensor(root[0]) for root in among.roots(np.zeros(1)))
            return list(map(Blocks, among.stacks, roots))
        found = []
        for levels in _padded_stacks(among):
            real, within = levels < among.size, levels.clip(max=among.size - 1)
            A = among.covariances(within, pt.log(self.length)[None], pt)[0]
            diagonal = np.where(real, among.nugget[within], 1.0)
            A = A * (real[:, None] & real[..., None]) + diagonal[..., None] * np.eye(real.shape[1])
            found.append(Blocks(levels, pt.linalg.cholesky(A)))
        return found

    def joined(self, parts: list[Tensor]) -> Tensor:
        """The inverse of `Blocks.gather`, from a part for each of the `blocks`."""
        levels = np.concatenate([each.levels.ravel() for each in self.blocks])
        flat = [pt.flatten(part, part.ndim - 1) for part in parts]
        return pt.concatenate(flat, axis=-1)[..., levels.argsort()[: self.among.size]]

    def log_density(self, xi: Tensor) -> Tensor:
        squares = sum((each.whiten(each.gather(xi)) ** 2).sum() for each in self.blocks)
        return -xi.shape[0] * self.log_volume - squares / 2

    def draw(self, width: int) -> Tensor:
        return self.colour(pm.Normal.dist(shape=(width, self.among.size)))

    def colour(self, z: Tensor) -> Tensor:
        return self.joined([each.colour(each.gather(z)) for each in self.blocks])

    def whiten(self, xi: Tensor) -> Tensor:
        return self.joined([each.whiten(each.gather(xi)) for each in self.blocks])

    @property
    def log_volume(self) -> Tensor:
        return sum(each.log_volume for each in self.blocks)


def _padded_stacks(among: Kernel) -> list[Indices]:
    """Each stack adds seconds to compiling, so sizes within a factor of 2 share one."""
    shared: list[list[Indices]] = []
    for levels in reversed(among.stacks):
        if not shared or 2 * levels.shape[1] <= shared[-1][0].shape[1]:
            shared.append([levels])
        else:
            padding = (0, 0), (0, shared[-1][0].shape[1] - levels.shape[1])
            shared[-1].append(np.pad(levels, padding, constant_values=among.size))
    return list(map(np.vstack, shared))
