"""The order of elimination, and the cross-products laid out in that order.

The group term with most effects goes first. Each later one in which all the earlier ones nest joins
the chain, and stays block diagonal. The rest are crossed, as is any whose levels the noise links:
with the fixed columns they form the dense tail. There the columns [X y] = Q · `rows` stand as the
orthonormal Q, so that a Cholesky factor loses no digits to them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from linbayes.models.priors.terms import Term
from linbayes.models.problem import Problem
from linbayes.models.statistics.collinearity import orthonormal_basis
from linbayes.models.statistics.sparse import CrossProducts
from linbayes.models.types import EPS, Array, Indices

#: A node factorises a dense matrix as wide as the crossed effects: 0.5 s at this size.
MAX_CROSSED = 4_000

#: Each effect in the chain holds a dense row as wide as the tail: 800 MB in all.
MAX_BORDER_ENTRIES = 100_000_000

#: Each column is given rows of its own with this share of its squared norm. That is the size of
#: the products' rounding, and keeps them positive definite however large a prior gets.
JITTER = 16 * EPS


@dataclass(frozen=True, eq=False)
class Link:
    """A term of the chain."""

    term: Term
    products: Array
    """Shaped (k, column, part, level): a level's products with itself, with its ancestors in the
    later links, and with the tail."""
    ancestors: list[Indices]
    """For each later link, the level that each of these lies in."""

    @property
    def levels(self) -> int:
        return int(self.products.shape[3])

    @cached_property
    def sum_into(self) -> list[sparse.csr_array]:
        """For each later link, the matrix that sums values over the levels within its own."""
        ones, every = np.ones(self.levels), np.arange(self.levels)
        return [sparse.csr_array((ones, (ancestor, every))) for ancestor in self.ancestors]


class Structure:
    def __init__(self, problem: Problem, observed: bool) -> None:
        self.problem, n_fixed = problem, problem.statistics.n_fixed
        self.fixed_terms = [term for term in problem.terms if not term.groupings]
        #: The fixed weights, in the order of their terms.
        self.fixed_index = np.concatenate([t.index for t in self.fixed_terms] or [np.arange(0)])
        grouped = [term for term in problem.terms if term.groupings]
        parts = problem.statistics.parts
        origin = problem.origin(n_fixed + 1)
        each = [self._arranged(part.fixed.rows_about(origin)) * observed for part in parts]
        self.links: list[Link] = []
        self.crossed: list[Term] = []
        #: Shaped (part, column, column). None if there are no groups.
        self.tail: Array | None = None
        if len(parts) > 1:  # a stratum's rows often span few of the columns
            each = [orthonormal_basis(rows)[1] for rows in each]
        self.rows = np.vstack(each)
        #: With no groups, the part that each of the rows is of.
        self.part_of_row = np.arange(len(parts)).repeat([len(rows) for rows in each])
        #: The squared norm of each effect's column.
        self.effect_squares = np.empty(0)
        if not grouped:
            return
        to_basis, self.rows = orthonormal_basis(self.rows)
        of_basis = [(rows @ to_basis).T @ (rows @ to_basis) for rows in each]
        products = [CrossProducts.of(part) for part in parts]
        ancestors = self._order(grouped, [part.among_groups for part in products])
        among = [_jittered(part.among_groups) * float(observed) for part in products]
        borders = [self._arranged(part.border(origin)) @ to_basis for part in products]
        self.effect_squares = np.sum([part.diagonal() for part in among], axis=0)
        crossed, tails = self.crossed_index - n_fixed, []
        for own, border, corner in zip(among, borders, of_basis, strict=True):
            corner = corner * (1 + JITTER * np.eye(len(corner)))
            dense, edge = own[crossed][:, crossed].toarray(), border[crossed]
            tails.append(np.block([[dense, edge], [edge.T, corner]]))
        self.tail = np.array(tails)
        chain = list(ancestors)
        for position, term in enumerate(chain):
            pairs = zip(among, borders, strict=True)
            rows = [self._products(chain[position:], ancestors[term], *pair) for pair in pairs]
            self.links.append(Link(term, np.stack(rows, axis=2), ancestors[term]))

    @cached_property
    def least_residual(self) -> float:
        """The norm of what least squares on the fixed columns leaves of y."""
        X, y = self.rows[:, :-1], self.rows[:, -1]
        if X.shape[1] >= len(X):
            return 0.0
        return float(abs(np.linalg.qr(np.column_stack([X, y]), mode="r")[-1, -1]))

    @cached_property
    def crossed_index(self) -> Indices:
        return np.concatenate([term.index for term in self.crossed] or [np.arange(0)])

    def effects_of(self, term: Term) -> Indices:
        """Where a term's effects lie among all the effects, shaped (k, level)."""
        return term.index.reshape(term.width, -1) - self.problem.statistics.n_fixed

    @cached_property
    def sparse_update(self) -> sparse.csr_array | None:
        """The first link's Σ BᵀMB on the tail, as a linear map of the levels' k × k matrices M.

        None unless each level meets so few crossed effects that this beats a dense product.
        """
        if not self.crossed or self.tail is None or len(self.tail) > 1:
            return None
        first = self.links[0]
        k, width = first.term.width, self.tail.shape[1]
        border = first.products[:, -width:, 0]
        level, column = border.any(axis=0).T.nonzero()
        counts = np.bincount(level, minlength=first.levels)
        pairs = int(counts @ counts)
        if 40 * pairs > first.levels * width**2 or pairs * k**2 > MAX_BORDER_ENTRIES // 4:
            return None
        left = np.arange(len(level)).repeat(counts[level])
        right = np.arange(pairs) - (counts[level].cumsum() - counts.cumsum()[level])[left]
        values = border[:, column, level]
        if all(term.width == 1 for term in self.crossed):  # their roots keep the triangles apart
            lower = right <= left
            left, right = left[lower], right[lower]
        where = (column[left] * width + column[right]).astype(np.int32)
        starts = level[left].searchsorted(np.arange(first.levels + 1)).astype(np.int32)
        blocks = [
            sparse.csr_array((a[left] * b[right], where, starts), (first.levels, width**2))
            for a in values
            for b in values
        ]
        return sparse.csr_array(sparse.vstack(blocks, format="csr"))

    def _arranged(self, rows: Array) -> Array:
        """[X y] with X in the order of the terms, and y less its prior mean."""
        X, location = rows[:, :-1], self.problem.remaining_location
        return np.column_stack([X[:, self.fixed_index], rows[:, -1] - X @ location[: X.shape[1]]])

    def _order(self, terms: list[Term], among: list[sparse.csr_array]) -> dict[Term, list[Indices]]:
        """The chain's terms, each with its ancestors. Sets `crossed`."""
        ancestors: dict[Term, list[Indices]] = {}
        linked = self.problem.noise.correlated
        for term in sorted(terms, key=lambda term: -len(term.index) // term.width):
            apart = not linked or np.array_equal(*self._meetings(term, term, among))
            if not apart or (found := self._nesting(ancestors, term, among)) is None:
                self.crossed.append(term)
                continue
            for inner, levels in zip(ancestors.values(), found, strict=True):
                inner.append(levels)
            ancestors[term] = []
        crossed, chained = len(self.crossed_index), sum(len(term.index) for term in ancestors)
        width, most = crossed + len(self.rows), MAX_BORDER_ENTRIES // len(among)
        if crossed > MAX_CROSSED or max(chained, width) * width > most:
            raise ValueError(
                f"The groupings are too large for an exact answer: {crossed:,} effects are crossed "
                f"with {chained:,} others. At most {MAX_CROSSED:,} may be crossed, and the others "
                f"times the crossed and fixed ones may be at most {most:,}. Drop or "
                "coarsen a grouping, or sample model.to_pymc()."
            )
        return ancestors

    def _nesting(
        self, chain: dict[Term, list[Indices]], outer: Term, among: list[sparse.csr_array]
    ) -> list[Indices] | None:
        """For each term of the chain, the level of `outer` that each of its levels lies in."""
        if not chain:
            return []
        meetings = [self._meetings(term, outer, among) for term in chain]
        parent = np.zeros(self.effects_of(next(reversed(chain))).shape[1], dtype=np.intp)
        parent[meetings[-1][0]] = meetings[-1][1]
        found = [parent[ancestors[-1]] if ancestors else parent for ancestors in chain.values()]
        pairs = zip(found, meetings, strict=True)
        return found if all(np.array_equal(own[i], j) for own, (i, j) in pairs) else None

    def _meetings(
        self, inner: Term, outer: Term, among: list[sparse.csr_array]
    ) -> tuple[Indices, Indices]:
        """The pairs of levels that share a row."""
        rows, columns = self.effects_of(inner), self.effects_of(outer)
        found = [part[rows.ravel()][:, columns.ravel()].tocoo().coords for part in among]
        i, j = np.concatenate(found, axis=1).astype(np.intp)
        return i % rows.shape[1], j % columns.shape[1]

    def _products(
        self, chain: list[Term], ancestors: list[Indices], among: sparse.csr_array, border: Array
    ) -> Array:
        """One part of `Link.products`, for the first term of `chain`."""
        own = self.effects_of(chain[0])
        k, levels = own.shape
        pairs = zip(chain[1:], ancestors, strict=True)
        near = np.vstack([own, *(self.effects_of(term)[:, at] for term, at in pairs)])
        rows, columns = own[:, None] + 0 * near, near + 0 * own[:, None]
        crossed = among[own.ravel()][:, self.crossed_index - self.problem.statistics.n_fixed]
        tail = np.hstack([crossed.toarray(), border[own.ravel()]]).reshape(k, levels, -1)
        return np.concatenate(
            [among[rows.ravel(), columns.ravel()].reshape(rows.shape), tail.mT], 1
        )


def _jittered(products: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(products + sparse.diags_array(JITTER * products.diagonal()))
