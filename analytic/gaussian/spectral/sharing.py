"""The tree in which nodes share work.

A stage depends on θ only through its own ratio and the earlier ones. So a run of nodes that agree
in those is one branch of that stage, and each branch has a parent in the stage before.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linbayes.models.types import Array, Indices, Mask

#: Parents' children are padded to one number unless that makes this many times too many.
MAX_PADDING = 3


@dataclass(frozen=True)
class Branches:
    """Those of one stage."""

    first_nodes: Indices
    of_node: Indices
    parent: Indices
    """Ascending from 0."""

    @classmethod
    def grown(cls, starts: Mask, before: "Branches | None") -> "Branches":
        """`starts` marks the nodes that begin a branch. The first always does."""
        starts[0] = True
        first = starts.nonzero()[0]
        of_node = np.arange(len(first))
        if len(first) < len(starts):
            of_node = of_node.repeat(np.concatenate([first[1:], [len(starts)]]) - first)
        return cls(first, of_node, 0 * first if before is None else before.of_node[first])

    def __len__(self) -> int:
        return len(self.parent)

    def inherit(self, values: Array) -> Array:
        """An array over the parents as one that broadcasts over the branches."""
        return values if len(values) == 1 else values[self.parent]

    def by_parent(self, values: Array) -> Array:
        """An array over the branches as (parent, child, ...), padded with zeros."""
        parents, children = self._padded_shape
        if parents * children == len(values):
            return values.reshape(parents, children, *values.shape[1:])
        padded = np.zeros((parents, children, *values.shape[1:]))
        padded[self.parent, self._child] = values
        return padded

    def times_parent(self, left: Array, right: Array) -> Array:
        """For each branch, its matrix in `left` times its parent's in `right`."""
        parents, children = self._padded_shape
        if parents * children > MAX_PADDING * len(left):
            return np.asarray(left @ right[self.parent])
        _, rows, inner = left.shape
        products = self.by_parent(left).reshape(parents, children * rows, inner) @ right
        products = products.reshape(parents * children, rows, right.shape[2])
        full = len(products) == len(left)
        return np.asarray(products if full else products[self.parent * children + self._child])

    @cached_property
    def _child(self) -> Indices:
        return np.arange(len(self.parent)) - self.parent.searchsorted(self.parent)

    @cached_property
    def _padded_shape(self) -> tuple[int, int]:
        parents = int(self.parent[-1]) + 1
        return parents, len(self.parent) if parents == 1 else int(self._child.max()) + 1


def branch_starts(ratios: list[Array], rounding: Array) -> list[Mask]:
    """For each stage, the nodes whose ratios so far differ from the node before by `rounding`."""
    starts = [np.ones(len(rounding), dtype=bool) for _ in ratios]
    for k, ratio in enumerate(ratios):
        with np.errstate(invalid="ignore"):
            np.greater(np.abs(ratio[1:] - ratio[:-1]), rounding[1:], out=starts[k][1:])
        if k:
            starts[k] |= starts[k - 1]
    return starts


def chunk_ends(starts: list[Mask], costs: list[int], per_node: int, most: int) -> list[int]:
    """Where to cut the nodes, so that a chunk's branches and nodes hold about `most` numbers."""
    count, pairs = len(starts[0]), list(zip(costs, starts, strict=True))
    if count * per_node + sum(cost * np.count_nonzero(new) for cost, new in pairs) <= most:
        return [0, count]
    chunk = np.cumsum(sum(cost * new for cost, new in pairs) + per_node) // most
    return [0, *(1 + np.flatnonzero(np.diff(chunk))).tolist(), count]
