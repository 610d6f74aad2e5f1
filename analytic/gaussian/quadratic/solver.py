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
from linbayes.analytic.gaussian.quadratic.factor import (
    MIN_PIVOT,
    ROUGH_PIVOT,
    BlockGaussian,
    Factoriser,
    of_nodes,
)
from linbayes.analytic.gaussian.quadratic.matrix import ExpandedRows
from linbayes.analytic.gaussian.sweeps import (
    SweptGaussians,
    chunk_size,
    chunks,
)
from linbayes.models.cholesky import (
    BLAS_SPEED,
    CALL_OPERATIONS,
    MOVE_OPERATIONS,
    Cholesky,
    SparseRows,
)
from linbayes.models.pymc.reading.block.expansion import Expansion
from linbayes.models.pymc.reading.theta.coordinates import Coordinates
from linbayes.models.stacks import cholesky, solve_triangles, triangle_of_rows
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.block.affine import Affine
    from linbayes.models.pymc.reading.graphs.batched import Program, Values
    from linbayes.models.pymc.reading.graphs.graph import Variable
    from linbayes.models.pymc.reading.model import Reading

#: The functions of θ are found for so many nodes at once that they hold about this many numbers.
PROGRAM_ENTRIES = 2**21

#: Entries with more terms than this, on average, are not solved for the block at each θ.
MAX_SOLVED_TERMS = 8

#: Nor are fewer entries than this, whose dense covariance is as quick to factor.
MIN_SOLVED = 32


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
    sparser: "QuadraticSolver | None" = None
    """Of another block with the same integral, which is found there wherever it is finite."""

    @classmethod
    def of(cls, reading: "Reading", entries: "Affine") -> "QuadraticSolver":
        factoriser = Factoriser(reading)
        factoriser.require_determined(reading.start)
        solver = cls(reading, factoriser, Coordinates(tuple(reading.coordinates)), entries, 0)
        if (other := reading.for_evidence()) is None:
            return solver
        return replace(solver, sparser=replace(solver, reading=other, factoriser=Factoriser(other)))

    def showing(self, index: Indices, independent: int) -> "QuadraticSolver":
        """With only some entries as its weights."""
        return replace(self, entries=self.entries.take(index), independent=independent)

    @cached_property
    def operations(self) -> float:
        """Of a node."""
        program, factoriser = self.reading.density_program, self.factoriser
        own = MOVE_OPERATIONS * program.entries + program.products / BLAS_SPEED
        own += CALL_OPERATIONS * program.calls
        own += MOVE_OPERATIONS * len(self.reading.recentred_entries) ** 2
        return own + factoriser.matrix.operations + factoriser.pattern.operations

    def log_evidence(self, theta: Array) -> Array:
        v, log_jacobian = self.problem.unconstrained(theta)
        return np.asarray(self.log_density(v) + log_jacobian)

    def log_density(self, v: Array) -> Array:
        """log p(y, v)."""
        if self.sparser is not None:
            logs = self.sparser.log_density(v)
            unknown = logs == -np.inf
            logs[unknown] = replace(self, sparser=None).log_density(v[unknown])
            return logs
        logs = np.concatenate([np.empty(0), *(each.log_mass for _, each in self.factors(v))])
        with np.errstate(all="ignore"):
            return np.fmax(logs + self.reading.packed(v)[1], -np.inf)

    def at(self, theta: Array) -> "QuadraticGaussians":
        return QuadraticGaussians(self, self.problem.unconstrained(theta)[0])

    def for_scattered_nodes(self) -> "QuadraticSolver":
        return replace(self, min_pivot=ROUGH_PIVOT)

    def factors(self, v: Array, extra: int = 0) -> Iterator[tuple[slice, BlockGaussian]]:
        """In chunks that leave room for `extra` numbers at each node."""
        program, needs = self.reading.density_program, self.reading.quadratic.needs
        for nodes, values in self.evaluated(program, needs, v, self.chunk_size(extra)):
            yield nodes, self.factoriser(values, nodes.stop - nodes.start, self.min_pivot)

    def chunk_size(self, extra: int) -> int:
        programs = self.reading.density_program.entries // 4
        return chunk_size(self.factoriser.matrix.entries + programs + extra)

    def evaluated(
        self, program: "Program", needs: "frozenset[Variable]", v: Array, step: int
    ) -> Iterator[tuple[slice, "Values"]]:
        """For `step` nodes at a time. A program runs on many chunks at once."""
        run = step * max(PROGRAM_ENTRIES // (step * (program.entries + 1)), 1)
        for nodes in chunks(len(v), step):
            first = nodes.start % run
            if not first:
                with np.errstate(all="ignore"):
                    values = program(self.reading.inputs(v[nodes.start : nodes.start + run]))
            yield nodes, of_nodes(values, needs, slice(first, first + step))

    def is_block(self, index: Indices) -> bool:
        """Whether these entries are those of the block, each perhaps scaled and shifted."""
        size = self.reading.block_size
        if len(index) != size:
            return False
        pattern = self.entries.take(index).expansion.pattern(size)
        return bool((np.diff(pattern.indptr) == 1).all() and pattern.sum(axis=0).all())

    @cached_property
    def program(self) -> "Program":
        return self.reading.program(list(self.entries.needs))


class QuadraticGaussians(SweptGaussians):
    def __init__(self, solver: QuadraticSolver, v: Array) -> None:
        self._solver, self._v = solver, v
        loadings = min(int(solver.entries.terms_per_entry), len(solver.entries.support))
        super().__init__(len(v), solver.operations, 1 + loadings)

    def sweep(self, functions: Functions) -> Iterator[tuple[slice, Array, Array]]:
        affine, size = self._affine(functions), self._solver.reading.block_size
        if (affine.support < size).any():
            for nodes, factor, rows in self._rows(affine):
                yield nodes, factor.slopes(*rows)[0].T, factor.variances(*rows).T
            return
        solver, step = self._solver, chunk_size(self._solver.program.entries + affine.size)
        for nodes, values in solver.evaluated(solver.program, affine.needs, self._v, step):
            means = affine.rows(values).sum(axis=2)
            means = np.broadcast_to(means, (nodes.stop - nodes.start, affine.size))
            yield nodes, means, np.zeros(means.shape)

    def within(self, functions: Functions, weights: Array) -> tuple[Array, Array]:
        means, cov = np.empty((self.count, len(functions))), np.zeros((len(functions),) * 2)
        for nodes, factor, rows in self._rows(self._affine(functions), solved=True):
            means[nodes] = factor.slopes(*rows)[0].T
            cov += factor.covariance(*rows, weights[nodes])
        return means, cov

    def colour(self, scores: Array) -> Array:
        entries, found = self._solver.entries, []
        for nodes, factor, values in self._factors(entries, entries.size):
            found.append(entries.at(factor.colour(scores[nodes]), values))
        return np.vstack(found)

    def whiten(self, weights: Array) -> Array:
        count, size = self._solver.independent, self._solver.reading.block_size
        entries, scores = self._solver.entries.take(np.arange(count)), np.empty((self.count, count))
        expansion = entries.expansion
        short = expansion.loadings.nnz <= MAX_SOLVED_TERMS * count or not entries.needs
        if count == size >= MIN_SOLVED and short:
            # They determine the block, whose own factor then serves.
            partner = maximum_bipartite_matching(expansion.pattern(size), perm_type="column")
            for nodes, factor, values in self._factors(entries, expansion.loadings.nnz):
                w = _solve(expansion, values, weights[nodes, :count])
                scores[nodes] = factor.whiten(w)[:, partner]
            return scores
        for nodes, means, root in self.roots(Coefficients(np.arange(count), count, count)):
            lower = cholesky(root @ root.mT)
            kept = lower.diagonal(0, 1, 2) ** 2 >= MIN_PIVOT * np.vecdot(root, root)
            lost = ~kept.all(axis=1)
            lower[lost] = triangle_of_rows(root[lost].mT, count).mT
            lower[~lower.diagonal(0, 1, 2).all(axis=1)] = np.nan
            excess = weights[nodes, :count] - means
            scores[nodes] = solve_triangles(lower, excess[..., None], lower=True)[..., 0]
        return scores

    def roots(self, functions: Functions) -> Iterator[tuple[slice, Array, Array]]:
        """For each chunk of nodes, the means, and a root of the covariance with a row for each."""
        entries = len(functions) * self._solver.reading.block_size
        for nodes, factor, rows in self._rows(self._affine(functions), extra=entries):
            yield nodes, factor.slopes(*rows)[0].T, factor.root(*rows)

    def _affine(self, functions: Functions) -> "Affine":
        if isinstance(functions, Coefficients):
            return self._solver.entries.take(functions.index)
        return self._solver.entries.mapped(functions.combinations().matrix)

    def _rows(
        self, functions: "Affine", solved: bool = False, extra: int = 0
    ) -> Iterator[tuple[slice, Cholesky, tuple[SparseRows, Array]]]:
        """With room for a solve for each function, if they are to be `solved` for."""
        loadings = ExpandedRows(self._solver.factoriser.pattern, functions.expansion)
        extra += loadings.entries + (int(loadings.rows.solve_entries.sum()) if solved else 0)
        for nodes, factor, values in self._factors(functions, extra):
            with np.errstate(all="ignore"):
                rows = loadings.at(values, len(factor.log_mass))
            yield nodes, factor.cholesky, rows

    def _factors(
        self, functions: "Affine", extra: int
    ) -> Iterator[tuple[slice, BlockGaussian, "Values"]]:
        """With the functions of θ that these entries need."""
        solver, v = self._solver, self._v
        evaluated = solver.evaluated(solver.program, functions.needs, v, solver.chunk_size(extra))
        for (nodes, factor), (_, values) in zip(solver.factors(v, extra), evaluated, strict=True):
            yield nodes, factor, values


def _solve(entries: Expansion, values: "Values", given: Array) -> Array:
    """The w at each node for which as many entries as w has take the given values."""
    terms, size = entries.loadings.tocoo(), given.shape[1]
    data = terms.data * entries.multipliers.at(values)[:, entries.which[terms.col]]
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
