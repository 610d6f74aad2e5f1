"""A `Reading` of a PyMC model behind the `Solver` seam, a chunk of nodes at a time.

Its weights are any `entries` that are affine in the block given θ, such as the free variables and
the deterministics. Its evidence includes θ's prior, since the model does not keep that apart.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.sparse.linalg import spsolve

from linbayes.analytic.gaussian.functions import Coefficients, Functions
from linbayes.analytic.gaussian.quadratic import stacks
from linbayes.analytic.gaussian.quadratic.factor import (
    MIN_PIVOT,
    ROUGH_PIVOT,
    Factor,
    Factoriser,
    factor_of_rows,
    of_nodes,
)
from linbayes.analytic.gaussian.quadratic.gram import MIN_SPARSE
from linbayes.analytic.gaussian.quadratic.layout import Layout
from linbayes.analytic.gaussian.solver import Landscape
from linbayes.analytic.gaussian.sweeps import ProjectedMoments
from linbayes.models.data.progress import tick
from linbayes.models.pymc.reading.coordinates import Coordinates
from linbayes.models.pymc.reading.expansion import Expansion, TooDenseError
from linbayes.models.types import Array, Indices, Mask

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.affine import Affine
    from linbayes.models.pymc.reading.batched import Program, Values
    from linbayes.models.pymc.reading.graph import Variable
    from linbayes.models.pymc.reading.model import Reading

#: A chunk of nodes holds about this many numbers, and factors are kept up to this many.
CHUNK_ENTRIES, MAX_KEPT_ENTRIES = 2**19, 2**25

#: The functions of θ are found for so many nodes at once that they hold about this many.
PROGRAM_ENTRIES = 2**21

#: A block of functions has about this many means.
BLOCK_ENTRIES = 2**22

#: Entries with more terms than this, on average, are not solved for the block at each θ.
MAX_SOLVED_TERMS = 8

#: Seconds for a node, for an entry of an array, and for a product within BLAS.
NODE_SECONDS, ENTRY_SECONDS, PRODUCT_SECONDS = 1e-6, 3e-9, 8e-11

#: A rule looks for mass this far from the peaks: along a log, and along an unbounded value.
LOG_REACH, SINH_REACH = 3.0, 0.5


@dataclass(frozen=True, eq=False)
class QuadraticSolver:
    reading: "Reading"
    factoriser: Factoriser
    problem: Coordinates
    entries: "Affine"
    independent: int
    """How many of the first entries `whiten` takes. None of them may follow from the others."""
    offset: float = 0.0
    min_pivot: float = MIN_PIVOT

    @classmethod
    def of(cls, reading: "Reading", entries: "Affine") -> "QuadraticSolver":
        factoriser = Factoriser(reading)
        factoriser.require_determined(reading.start)
        return cls(reading, factoriser, Coordinates(tuple(reading.coordinates)), entries, 0)

    def showing(self, index: Indices, independent: int) -> "QuadraticSolver":
        """With only some entries as its weights."""
        return replace(self, entries=self.entries.take(index), independent=independent)

    @cached_property
    def landscape(self) -> Landscape:
        hyperparameters, peaks = self.problem.hyperparameters, self.problem.peaks
        reach = np.array([SINH_REACH if h.unbounded else LOG_REACH for h in hyperparameters])
        bends = np.column_stack([peaks.min(axis=0) - reach, peaks.max(axis=0) + reach])
        entries, products = self.factoriser.cost
        seconds = NODE_SECONDS + ENTRY_SECONDS * entries + PRODUCT_SECONDS * products
        return Landscape(
            relative=np.zeros(len(bends), dtype=bool), bends=bends, explains_all=peaks[0],
            noise_bends=(0.0, 0.0), ends_with_sigma=False, may_fit_exactly=False,
            farthest_bend=0.0, reach=np.inf, node_seconds=seconds, shared_node_seconds=seconds,
        )  # fmt: skip

    def log_evidence(self, theta: Array) -> Array:
        v, log_jacobian = self.problem.unconstrained(theta)
        return np.asarray(self.log_density(v) + log_jacobian)

    def log_density(self, v: Array) -> Array:
        """log p(y, v)."""
        logs = np.concatenate([np.empty(0), *(each.log_mass for _, each in self.factors(v))])
        with np.errstate(all="ignore"):
            return np.fmax(logs + self.reading.covariances.packed(v)[1], -np.inf)

    def at(self, theta: Array) -> "QuadraticGaussians":
        return QuadraticGaussians(self, self.problem.unconstrained(theta)[0])

    def for_scattered_nodes(self) -> "QuadraticSolver":
        return replace(self, min_pivot=ROUGH_PIVOT)

    def factors(self, v: Array) -> Iterator[tuple[slice, Factor]]:
        program, needs = self.reading.density_program, self.reading.quadratic.needs
        for nodes, values in self.chunks(program, needs, v, self.node_entries):
            yield nodes, self.factoriser(values, nodes.stop - nodes.start, self.min_pivot)

    def chunks(
        self, program: "Program", needs: "frozenset[Variable]", v: Array, entries: int
    ) -> Iterator[tuple[slice, "Values"]]:
        """Of nodes that each hold this many numbers. A program runs on many chunks at once."""
        # A deep level takes many small steps, which several nodes must share.
        step = max(CHUNK_ENTRIES // entries, self.layout.depth // 2, 1)
        run = step * max(PROGRAM_ENTRIES // (step * (program.entries + 1)), 1)
        for first in range(0, len(v), run):
            with np.errstate(all="ignore"):
                values = program(self.reading.inputs(v[first : first + run]))
            for start in range(first, min(first + run, len(v)), step):
                stop = min(start + step, len(v))
                tick(stop - start)
                yield (
                    slice(start, stop),
                    of_nodes(values, needs, slice(start - first, stop - first)),
                )

    @cached_property
    def program(self) -> "Program":
        return self.reading.program(list(self.entries.needs))

    @property
    def layout(self) -> Layout:
        return self.factoriser.layout

    @property
    def node_entries(self) -> int:
        return self.factoriser.cost[0]


@dataclass(frozen=True, eq=False)
class QuadraticGaussians:
    solver: QuadraticSolver
    v: Array

    @property
    def block(self) -> int:
        return max(BLOCK_ENTRIES // len(self.v), 16)

    def project(self, functions: Functions) -> tuple[Array, Array]:
        means, variances = np.empty((2, len(self.v), len(functions)))
        affine = self.affine(functions)
        several = self.levels_of(affine)[1]
        for folded, rows in ((True, np.flatnonzero(~several)), (False, np.flatnonzero(several))):
            own, at = (
                (affine, slice(None)) if len(rows) == affine.size else (affine.take(rows), rows)
            )
            for nodes, mean, root in self.roots(own, folded) if len(rows) else ():
                means[nodes, at], variances[nodes, at] = mean, np.einsum("nfj,nfj->nf", root, root)
        return means, variances

    def colour(self, scores: Array) -> Array:
        entries, found = self.solver.entries, []
        for nodes, factor, values in self._chunks(entries):
            w = np.column_stack([factor.colour(scores[nodes]), np.ones(len(factor.z))])
            found.append(entries.times(w[:, :, None], values)[:, :, 0])
        return np.vstack(found)

    def whiten(self, weights: Array) -> Array:
        count = self.solver.independent
        entries, scores = (
            self.solver.entries.take(np.arange(count)),
            np.empty((len(weights), count)),
        )
        if count == self.solver.reading.block_size >= MIN_SPARSE and _is_quick_to_solve(entries):
            # They determine the block, whose own factor then serves.
            pattern = entries.expansion.pattern(count)
            partner = maximum_bipartite_matching(pattern, perm_type="column")
            for nodes, factor, values in self._chunks(entries):
                w = _solve(entries.expansion, values, weights[nodes, :count])
                scores[nodes] = factor.whiten(w)[:, partner]
            return scores
        for nodes, mean, root in self.roots(entries):
            lower = stacks.cholesky(root @ root.mT)
            kept = lower.diagonal(0, 1, 2) ** 2 >= MIN_PIVOT * np.vecdot(root, root)
            lost = ~kept.all(axis=1)
            lower[lost] = factor_of_rows(root[lost].mT)
            lower[~lower.diagonal(0, 1, 2).all(axis=1)] = np.nan
            excess = weights[nodes, :count] - mean
            scores[nodes] = stacks.solve(lower, excess[..., None], lower=True)[..., 0]
        return scores

    def pool(self, weights: Array) -> ProjectedMoments:
        return ProjectedMoments(self, weights)

    def within(self, functions: Functions, weights: Array) -> tuple[Array, Array]:
        affine = self.affine(functions)
        level, several = self.levels_of(affine)
        depth = 0 if several.any() else self.solver.layout.depth
        means = np.empty((len(weights), len(functions)))
        of_levels, of_core = np.zeros((2, len(functions), len(functions)))
        for nodes, mean, root in self.roots(affine, depth > 0):
            means[nodes] = mean
            parts = np.split(root * np.sqrt(weights[nodes, None, None]), [depth], axis=2)
            for total, part in zip((of_levels, of_core), parts, strict=True):
                total += np.tensordot(part, part, ([0, 2], [0, 2]))
        return means, of_core + of_levels * (level[:, None] == level)

    def affine(self, functions: Functions) -> "Affine":
        if isinstance(functions, Coefficients):
            return self.solver.entries.take(functions.index)
        return self.solver.entries.mapped(sparse.csr_array(functions.combinations().fixed))

    def levels_of(self, functions: "Affine") -> tuple[Indices, Mask]:
        """As `Layout.levels_of`."""
        layout, zeros = self.solver.layout, np.zeros(functions.size, np.intp)
        if not layout.depth:
            return zeros, zeros > 0
        try:
            return layout.levels_of(functions.expansion.pattern(layout.size))
        except TooDenseError:
            return zeros, zeros == 0

    def roots(
        self, functions: "Affine", folded: bool = False
    ) -> Iterator[tuple[slice, Array, Array]]:
        """For each chunk of nodes, the functions' means and a root of their covariance.

        A `folded` root serves functions that depend on no level but the same one.
        """
        solver, size, layout = self.solver, self.solver.reading.block_size, self.solver.layout
        folded = folded or not layout.depth
        if functions.columns.start >= size or not functions.loadings:
            entries = solver.program.entries + functions.size + 1
            for nodes, values in solver.chunks(solver.program, functions.needs, self.v, entries):
                mean = functions.rows(values, slice(size, size + 1))[:, :, 0]
                mean = np.broadcast_to(mean, (nodes.stop - nodes.start, functions.size))
                yield nodes, mean, np.zeros((*mean.shape, 0))
            return
        entries = (functions.size + size) * (layout.width if folded else size + 1)
        step = max(CHUNK_ENTRIES // entries, 1)
        for chunk, factor, values in self._chunks(functions):
            for start in range(0, len(factor.z), step):
                own = slice(start, min(start + step, len(factor.z)))
                T = factor.from_scores[own] if folded else factor.unfolded(own)
                found = functions.times(T, of_nodes(values, functions.needs, own))
                nodes = slice(chunk.start + own.start, chunk.start + own.stop)
                yield nodes, found[:, :, -1], found[:, :, :-1]

    def _chunks(self, functions: "Affine") -> Iterator[tuple[slice, Factor, "Values"]]:
        solver, layout = self.solver, self.solver.layout
        chunks = solver.chunks(solver.program, functions.needs, self.v, solver.node_entries)
        kept = 2 * len(self.v) * layout.size * layout.width <= MAX_KEPT_ENTRIES
        factors = self._kept if kept else solver.factors(self.v)
        for (nodes, factor), (_, values) in zip(factors, chunks, strict=True):
            yield nodes, factor, values

    @cached_property
    def _kept(self) -> list[tuple[slice, Factor]]:
        return list(self.solver.factors(self.v))


def _is_quick_to_solve(entries: "Affine") -> bool:
    try:
        short = entries.expansion.loadings.nnz <= MAX_SOLVED_TERMS * entries.size
    except TooDenseError:
        return False
    return short or not entries.needs


def _solve(entries: Expansion, values: "Values", given: Array) -> Array:
    """The w at each node for which as many entries as w has take the given values."""
    terms, size = entries.loadings.tocoo(), given.shape[1]
    data = terms.data * entries.coefficients(values)[:, entries.which[terms.col]]
    columns, starts = entries.columns[terms.col], size * np.arange(len(data))[:, None]
    own = columns < size
    offsets = np.bincount(
        (starts + terms.row[~own]).ravel(), data[:, ~own].ravel(), len(data) * size
    )
    places = (starts + terms.row[own]).ravel(), (starts + columns[own]).ravel()
    matrix = sparse.csc_array((data[:, own].ravel(), places), (len(offsets),) * 2)
    # One matrix for all nodes if the entries are free of θ; else one with a block for each.
    excess = given.reshape(-1, len(offsets)) - offsets
    return np.asarray(spsolve(matrix, excess.T).T.reshape(given.shape))
