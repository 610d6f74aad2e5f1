"""A Gaussian process at sites that the fit has not seen.

Let the levels be τ·R·z, and let a row be a combination c of the effects at new sites, whose kernel
is A₊ with the levels and A₊₊ among themselves. With w = R⁻¹A₊c, the row is

    τ·wᵀz + a residual,    Var residual = τ²·(cᵀA₊₊c − wᵀw).

‖w‖ is bounded however singular A is, which is not so of the usual weights A⁻¹A₊c.

Source: Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006), algorithm 2.1.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from linbayes.models.factor_size import MAX_CHOLESKY_ENTRIES
from linbayes.models.related.kernel import NUGGET, Meeting, distances, meetings
from linbayes.models.scatter import OfTheta, Scatter
from linbayes.models.stacks import cholesky, solve_triangles
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from linbayes.models.related.matern import Matern

#: So many nodes are taken at once that they hold about this many numbers.
CHUNK_ENTRIES = 2**19


@dataclass(frozen=True, eq=False)
class NewSites(Scatter):
    """Its `loadings` are c, shaped (row, site), and its `variances` are τ, shaped (node,)."""

    process: "Matern"
    blocks: Indices
    """Each site's. An unseen copy has its own number, past those of the process."""
    coordinates: Array
    log_length: OfTheta

    costly = True

    @classmethod
    def of(
        cls,
        process: "Matern",
        sites: NDArray[np.void],
        rows: sparse.csr_array,
        sd: OfTheta,
        log_length: OfTheta,
    ) -> "NewSites":
        known, copies = process.copies, sites["copy"]
        apart = len(known) + np.unique(copies, return_inverse=True)[1]
        blocks = np.where(np.isin(copies, known), known.searchsorted(copies), apart)
        at = sites["at"][:, : process.coordinates.shape[1]]
        return cls(rows, sd, process, blocks, at, log_length)

    @cached_property
    def rows(self) -> sparse.csr_array:
        return sparse.csr_array(self.loadings)

    def combine(self, matrix: sparse.csr_array) -> Self:
        return replace(self, loadings=matrix @ self.rows)

    def at(self, theta: Array) -> Array:
        (apart, products, sills), found = self._pairs, np.empty((len(theta), self.rows.shape[0]))
        for nodes in _chunks(len(theta), self.entries + len(apart)):
            log_length = self.log_length(theta[nodes])
            found[nodes] = sills - self.process.variogram(apart, log_length) @ products.T
            for meeting, w in self.solved(log_length, self.process.roots(log_length)):
                np.subtract.at(found[nodes].T, meeting.things, np.vecdot(w, w).transpose(1, 2, 0))
        return np.asarray(found.clip(0) * self.variances(theta)[:, None] ** 2)

    def by_rows(self, theta: Array) -> Callable[[slice], Array]:
        return lambda rows: self.take(rows).at(theta)

    def averaged(self, theta: Array, weights: Array) -> Array:
        step = max(MAX_CHOLESKY_ENTRIES // max(self.rows.shape[0], 1), 1)
        parts = (slice(start, start + step) for start in range(0, len(theta), step))
        return np.asarray(sum(weights[nodes] @ self.at(theta[nodes]) for nodes in parts))

    def between(self, theta: Array, weights: Array) -> Array:
        total, weights = np.zeros((self.rows.shape[0],) * 2), weights * self.variances(theta) ** 2
        for sites, covariances in self._residuals(theta):
            summed: Any = sum(np.tensordot(weights[nodes], each, 1) for nodes, each in covariances)
            count, own = len(sites), self.rows[:, sites.ravel()]
            whole = sparse.bsr_array((summed, np.arange(count), np.arange(count + 1)))
            total += own @ (own @ whole.tocsr()).toarray().T
        return total

    def draw(self, theta: Array, rng: np.random.Generator) -> Array:
        residuals = np.zeros((len(theta), len(self.blocks)))
        for sites, covariances in self._residuals(theta):
            size = sites.shape[1]
            # The subtraction rounds as the kernel of the levels and these sites together would.
            nugget = NUGGET * (size + self.process.sizes.max()) * np.eye(size)
            for nodes, each in covariances:
                roots = cholesky((each + nugget).reshape(-1, size, size)).reshape(each.shape)
                residuals[nodes, sites] = np.matvec(roots, rng.standard_normal(each.shape[:3]))
        return np.asarray(self.variances(theta)[:, None] * (residuals @ self.rows.T))

    @cached_property
    def _touched(self) -> tuple[Indices, Indices]:
        """Pairs of a row, and a block of the process in which it has a site."""
        row, site = self.rows.tocoo().coords
        known = self.blocks[site] < len(self.process.copies)
        return row[known].astype(np.intp), self.blocks[site[known]]

    @property
    def entries(self) -> int:
        """About how many numbers `on_scores` holds at a node."""
        return int(self.process.sizes @ self.process.sizes + sum(p[1].size for p in self._plans))

    @property
    def meetings(self) -> list[Meeting]:
        """Blocks of the process, with the rows that have a site in them."""
        return [plan[0] for plan in self._plans]

    def on_scores(self, theta: Array, roots: list[Array]) -> Iterator[Array]:
        """τ·w for each of the `meetings`, shaped (node, block, row, level)."""
        sds = self.variances(theta)[:, None, None, None]
        return (sds * w for _, w in self.solved(self.log_length(theta), roots))

    def mean(self, effects: Array, theta: Array) -> Array:
        """Of the rows, from the levels' effects at each node."""
        found = np.zeros((len(theta), self.rows.shape[0]))
        for nodes in _chunks(len(theta), self.entries):
            log_length = self.log_length(theta[nodes])
            roots = self.process.roots(log_length)
            for (stack, blocks, rows), w in self.solved(log_length, roots):
                own = effects[nodes][:, self.process.stacks[stack][blocks], None]
                means = w @ np.linalg.solve(roots[stack][:, blocks], own)
                np.add.at(found[nodes].T, rows, np.moveaxis(means[..., 0], 0, 2))
        return found

    def solved(self, log_length: Array, roots: list[Array]) -> Iterator[tuple[Meeting, Array]]:
        """Blocks with the rows that they meet; and w, shaped (node, block, row, level)."""
        for meeting, apart, mixing in self._plans:
            cross, size = self.process.correlation(apart, log_length), apart.shape[1]
            mixed = cross if mixing is None else np.array([mixing @ each for each in cross])
            root = roots[meeting.stack][:, meeting.blocks]
            root = np.broadcast_to(root, (len(cross), *root.shape[1:])).reshape(-1, size, size)
            w = solve_triangles(root, mixed.reshape(len(root), -1, size).mT, lower=True).mT
            yield meeting, w.reshape(len(log_length), *meeting.things.shape, size)

    @cached_property
    def _plans(self) -> list[tuple[Meeting, Array, sparse.csr_array | None]]:
        """With the distances from sites to their blocks' levels; and c, unless each row is one."""
        process, (row, block), plans = self.process, self._touched, []
        for meeting in meetings(process.stack_of[block], process.place_of[block], row):
            levels = process.stacks[meeting.stack][meeting.blocks]
            own = self.rows[meeting.things.ravel()].tocoo()
            place = own.row // meeting.things.shape[1]
            kept = self.blocks[own.col] == process.blocks[levels[place, 0]]
            sites, place, c, mixing = own.col[kept], place[kept], own.data[kept], None
            if len(sites) > meeting.things.size or (c != 1).any():
                sites, first, column = np.unique(sites, return_index=True, return_inverse=True)
                shape, place = (meeting.things.size, len(sites)), place[first]
                mixing = sparse.csr_array((c, (own.row[kept], column)), shape)
            fitted = process.coordinates[levels[place]]
            plans.append((meeting, distances(self.coordinates[sites, None], fitted)[:, 0], mixing))
        return plans

    @cached_property
    def _pairs(self) -> tuple[Array, sparse.csr_array, Array]:
        """Distinct distances; each row's sum of cᵢ·cⱼ over its sites so far apart; and over all."""
        entries = self.rows.tocoo()
        row, site = (each.astype(np.intp) for each in entries.coords)
        keys = row * (self.blocks.max() + 1) + self.blocks[site]
        _require_few(int(np.square(np.unique(keys, return_counts=True)[1]).sum()))
        rows, apart, products = [row[:0]], [np.empty(0)], [np.empty(0)]
        sills = np.zeros(entries.shape[0])
        for own in _grouped(keys):
            i, j = np.tril_indices(own.shape[1], -1)
            at, c = self.coordinates[site[own]], entries.data[own]
            np.add.at(sills, row[own[:, 0]], c.sum(axis=1) ** 2)
            rows.append(row[own[:, i]].ravel())
            apart.append(distances(at, at)[:, i, j].ravel())
            products.append(2 * (c[:, i] * c[:, j]).ravel())
        distinct, which = np.unique(np.concatenate(apart), return_inverse=True)
        summed = np.concatenate(products), (np.concatenate(rows), which)
        return distinct, sparse.csr_array(summed, (len(sills), len(distinct))), sills

    def _residuals(self, theta: Array) -> Iterator[tuple[Indices, Iterator[tuple[slice, Array]]]]:
        """Sites in use, shaped (block, site); and for chunks of nodes, their A₊₊ − wᵀw."""
        process, used = self.process, np.unique(self.rows.indices).astype(np.intp)
        stacks = np.append(process.stack_of, -1)[self.blocks[used].clip(max=len(process.copies))]
        for meeting in meetings(stacks, self.blocks[used], used):
            _require_few(meeting.things.size * meeting.things.shape[1])
            yield meeting.things, self._residual_covariances(meeting.things, theta)

    def _residual_covariances(self, sites: Indices, theta: Array) -> Iterator[tuple[slice, Array]]:
        alone = sparse.eye_array(len(self.blocks), format="csr")[sites.ravel()]
        each, at = replace(self, loadings=alone), self.coordinates[sites]
        apart = distances(at, at)
        for nodes in _chunks(len(theta), each.entries + apart.size):
            log_length = self.log_length(theta[nodes])
            covariances = self.process.correlation(apart, log_length)
            for _, w in each.solved(log_length, self.process.roots(log_length)):
                covariances -= w @ w.mT
            yield nodes, covariances


def _grouped(keys: Indices) -> Iterator[Indices]:
    """The places of equal keys, as a matrix for each number of repeats."""
    return (each.things for each in meetings(0 * keys, keys, np.arange(len(keys))))


def _chunks(count: int, entries: int) -> Iterator[slice]:
    step = max(CHUNK_ENTRIES // max(entries, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def _require_few(pairs: int) -> None:
    if pairs > MAX_CHOLESKY_ENTRIES:
        raise ValueError(
            f"A joint answer on these new sites of a gp() needs {pairs:,} of their covariances, "
            f"and the limit is {MAX_CHOLESKY_ENTRIES:,}. Take a coarser grid."
        )
