"""The block as many small levels that meet only through a core, as a grouping's effects do.

The precision is then block diagonal with a border, and a node costs time linear in the levels. Such
a matrix is kept folded: all levels share its first `depth` columns, and the core and the constant
have the rest. A chain, such as a random walk, is cut into levels by a core of single links.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from linbayes.models.types import Indices, Mask

#: The sizes of a level that are tried.
DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24)

#: So many products within BLAS take as long as a pass over one entry of an array.
PRODUCTS_PER_ENTRY = 40


@dataclass(frozen=True, eq=False)
class Layout:
    members: Indices
    """Each level's entries of w, shaped (depth, level). A short level is padded with −1."""
    core: Indices

    @classmethod
    def dense(cls, size: int) -> "Layout":
        return cls(np.empty((0, 0), np.intp), np.arange(size))

    @classmethod
    def cheapest(cls, pattern: sparse.csr_array) -> "Layout":
        """For a precision with this symmetric pattern."""
        found = [cls.dense(size := pattern.shape[0])]
        if pattern.nnz < size**2 / 2:
            neighbours = [own.tolist() for own in np.split(pattern.indices, pattern.indptr[1:-1])]
            for depth in DEPTHS:
                found.append(_greedy(neighbours, depth))
                if len(found[-1].core) <= 2 * depth + 4:
                    break
        return min(found, key=lambda each: each.cost[0] * PRODUCTS_PER_ENTRY + each.cost[1])

    @property
    def depth(self) -> int:
        return len(self.members)

    @property
    def n_levels(self) -> int:
        return int(self.members.shape[1])

    @property
    def width(self) -> int:
        return self.depth + len(self.core) + 1

    @cached_property
    def size(self) -> int:
        return int(self.used.sum()) + len(self.core)

    @cached_property
    def used(self) -> Mask:
        return self.members >= 0

    @cached_property
    def level(self) -> Indices:
        """Of each entry of [w; 1]; −1 outside the levels."""
        level = np.full(self.size + 1, -1)
        level[self.members[self.used]] = self.used.nonzero()[1]
        return level

    @cached_property
    def column(self) -> Indices:
        """Of each entry of [w; 1], in a folded matrix."""
        column = np.full(self.size + 1, self.width - 1)
        column[self.members[self.used]] = self.used.nonzero()[0]
        column[self.core] = self.depth + np.arange(len(self.core))
        return column

    @property
    def cost(self) -> tuple[int, int]:
        """About how many entries a node passes over, and how many products it forms."""
        rows, core = self.members.size, len(self.core) + 1
        entries = rows * (self.depth**2 // 2 + 3 * self.width) + 4 * core**2
        return entries, rows * core**2 + core**3 // 3

    def levels_of(self, pattern: sparse.csr_array) -> tuple[Indices, Mask]:
        """A level that each row depends on, or 0; and whether it depends on several."""
        rows, columns = pattern.nonzero()
        inside = self.level[columns] >= 0
        rows, levels = rows[inside], self.level[columns[inside]]
        found = np.zeros(pattern.shape[0], np.intp)
        found[rows] = levels
        return found, np.bincount(rows[found[rows] != levels], minlength=len(found)) > 0


def _greedy(neighbours: list[list[int]], depth: int) -> Layout:
    """Least connected first, each entry joins its neighbours' levels if that is not too deep."""
    levels: dict[int, list[int]] = {}
    home: dict[int, int] = {}
    core = []
    for entry in sorted(range(len(neighbours)), key=lambda j: len(neighbours[j])):
        met = {home[j] for j in neighbours[entry] if j in home}
        if sum(len(levels[each]) for each in met) >= depth:
            core.append(entry)
        else:
            levels[entry] = sorted([entry, *(j for each in met for j in levels.pop(each))])
            home.update(dict.fromkeys(levels[entry], entry))
    members = np.full((max(map(len, levels.values())), len(levels)), -1)
    for column, own in zip(members.T, levels.values(), strict=True):
        column[: len(own)] = own
    return Layout(members, np.array(sorted(core), np.intp))
