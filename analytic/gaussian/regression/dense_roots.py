"""Terms whose levels enter the sparse factor by dense roots: ξ = R·z, with z ~ N(0, I).

The matrix is first assembled for ξ, with no prior. Then its rows and columns in each block are
multiplied by R, and the block gets I. So whatever meets one level of a block meets them all.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linbayes.models.cholesky import BLAS_SPEED, CALL_OPERATIONS, MOVE_OPERATIONS, Pattern
from linbayes.models.factor_size import require_room
from linbayes.models.priors.structured import StructuredTerm
from linbayes.models.problem import Problem
from linbayes.models.related.kernel import Kernel, Meeting, meetings
from linbayes.models.stacks import gram_of_triangles
from linbayes.models.types import Array, Indices

#: The operations for an entry of a kernel: an exponential, and the passes to and from the factor.
ENTRY_OPERATIONS = 6 * MOVE_OPERATIONS

#: For each stack of blocks, R shaped (node, block, level, level). One node may stand for all.
type Roots = list[Array]


class Product(NamedTuple):
    """Some stored vectors, each along the levels of a block, which are to be multiplied by R."""

    stack: int
    blocks: Indices
    places: Indices
    """Shaped (block, vector, level)."""

    def apply(self, values: Array, roots: Roots) -> None:
        """In place, on values shaped (place, node)."""
        root = roots[self.stack]
        root = root if root.shape[1] == len(self.blocks) else root[:, self.blocks]
        values[self.places] = np.moveaxis(np.moveaxis(values[self.places], 3, 0) @ root, 0, 3)


class DenseRoots:
    def __init__(
        self, problem: Problem, terms: Sequence[tuple[StructuredTerm, Kernel, slice]], total: int
    ) -> None:
        """Each term comes with its place among the `total` unknowns and columns of the border."""
        self._problem, self._terms = problem, terms
        #: The unknowns of the blocks of each column of each term, by size: shaped (block, level).
        self.stacks: list[Indices] = []
        self.first_stack: dict[StructuredTerm, int] = {}
        for term, kernel, own in terms:
            self.first_stack[term] = len(self.stacks)
            starts = range(own.start, own.stop, kernel.size)
            self.stacks += [start + levels for start in starts for levels in kernel.stacks]
        #: Each unknown's stack, or −1; and its block's place there.
        self._stack, self._block = np.full((2, total), -1)
        for number, unknowns in enumerate(self.stacks):
            self._stack[unknowns], self._block[unknowns] = number, np.indices(unknowns.shape)[0]
        #: Unknowns that move together share a number. Those in no block have the lowest.
        self._owner = np.arange(total)
        for unknowns in self.stacks:
            self._owner[unknowns] = total + unknowns[:, :1]
        self.entries = sum(each.size * each.shape[1] for each in self.stacks)
        self.operations = 0.0
        self._products: list[Product] = []
        self._squares: list[tuple[Indices, bool]] = []

    def pattern(self, i: Indices, j: Indices, size: int, border: int) -> Pattern:
        """For a matrix that has the entries (i, j) before its products with R."""
        if not self.stacks:
            return Pattern(i, j, size, border)
        owner, total = self._owner, len(self._owner)
        members = sparse.csr_array((np.ones(total, bool), (owner, np.arange(total))))
        a, b = np.append(owner[i], owner), np.append(owner[j], owner)
        met = sparse.csr_array((np.ones(len(a), bool), (np.maximum(a, b), np.minimum(a, b))))
        sizes = np.bincount(owner)
        require_room(sizes @ (met @ sizes) - sizes @ (sizes - 1) / 2)
        closed = (members.T @ met @ members).tocoo()
        pattern = Pattern(closed.row.astype(np.intp), closed.col.astype(np.intp), size, border)
        # An entry between two blocks is multiplied on both sides, one after the other.
        below = sparse.csr_array(sparse.tril(met, -1))
        for side in (below, below.T):
            block, other = (side[total:] @ members).tocoo().coords
            for meeting in self._meetings(block.astype(np.intp), other.astype(np.intp)):
                levels = self.stacks[meeting.stack][meeting.blocks]
                places = pattern.position(levels[:, None], meeting.things[:, :, None])
                self._products.append(Product(meeting.stack, meeting.blocks, places))
                self.operations += _operations(places.size, levels.shape[1])
        crossed = set(self._stack[i[(owner[i] == owner[j]) & (i != j)]].tolist())
        for number, levels in enumerate(self.stacks):
            places = pattern.position(levels[:, None], levels[:, :, None])
            self._squares.append((places, number not in crossed))
            self.operations += (
                _operations(places.size, levels.shape[1]) + places.size * ENTRY_OPERATIONS
            )
        return pattern

    def at(self, theta: Array) -> Roots:
        roots: Roots = []
        for term, kernel, _ in self._terms:
            log_length = term.log_length(theta[:, self._problem.places[term]])
            distinct, which = np.unique(log_length, return_inverse=True)
            found = kernel.roots(distinct if len(distinct) < len(log_length) else log_length)
            if 1 < len(distinct) < len(log_length):
                found = [each[which] for each in found]
            roots += found * term.width
        return roots

    def transform(self, values: Array, roots: Roots) -> None:
        """The entries of the matrix for ξ become those for z, with its prior."""
        for product in self._products:
            product.apply(values, roots)
        for (places, diagonal), root in zip(self._squares, roots, strict=True):
            on_diagonal = places.diagonal(0, 1, 2)
            if diagonal:
                scaled = np.sqrt(np.moveaxis(values[on_diagonal], 2, 0))[..., None] * root
                square = gram_of_triangles(scaled)
            else:
                square = root.mT @ np.moveaxis(values[places], 3, 0) @ root
            values[places] = np.moveaxis(square, 0, 3)
            values[on_diagonal] += 1.0

    def touched(self, rows: Indices, unknowns: Indices) -> list[Meeting]:
        """The blocks that some rows have entries in."""
        inside = self._stack[unknowns] >= 0
        return list(self._meetings(unknowns[inside], rows[inside]))

    def by_roots(self, rows: Array, roots: Roots, inverse: bool = False) -> Array:
        """ξ from z, or z from ξ, a row for each node."""
        result = rows.copy() if self.stacks else rows
        for levels, root in zip(self.stacks, roots, strict=True):
            own = rows[:, levels, None]
            if len(root) == 1:  # one solve then serves all the nodes
                own = own.swapaxes(0, 3)
            done = np.linalg.solve(root, own) if inverse else root @ own
            result[:, levels] = (done.swapaxes(0, 3) if len(root) == 1 else done)[..., 0]
        return result

    def _meetings(self, unknowns: Indices, things: Indices) -> Iterator[Meeting]:
        return meetings(self._stack[unknowns], self._block[unknowns], things)


def _operations(entries: int, size: int) -> float:
    return CALL_OPERATIONS + entries * (2 * MOVE_OPERATIONS + size / BLAS_SPEED)
