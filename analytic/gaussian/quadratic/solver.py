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

from linbayes.analytic.gaussian.cholesky import stacks
from linbayes.analytic.gaussian.functions import Coefficients, Functions
from linbayes.analytic.gaussian.quadratic.factor import (
    MIN_PIVOT,
    Factor,
    Factoriser,
    factor_of_rows,
    of_nodes,
)
from linbayes.analytic.gaussian.solver import Landscape, moments_by_projection
from linbayes.models.data.progress import tick
from linbayes.models.pymc.reading.coordinates import Coordinates
from linbayes.models.types import Array, Indices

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
        seconds = NODE_SECONDS + ENTRY_SECONDS * self._cost[0] + PRODUCT_SECONDS * self._cost[1]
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
        return self

    def factors(self, v: Array) -> Iterator[tuple[slice, Factor]]:
        program, needs = self.reading.density_program, self.reading.quadratic.needs
        for nodes, values in self.chunks(program, needs, v, self.node_entries):
            yield nodes, self.factoriser(values, nodes.stop - nodes.start)

    def chunks(
        self, program: "Program", needs: "frozenset[Variable]", v: Array, entries: int
    ) -> Iterator[tuple[slice, "Values"]]:
        """Of nodes that each hold this many numbers. A program runs on many chunks at once."""
        step = max(CHUNK_ENTRIES // entries, 1)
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
    def node_entries(self) -> int:
        return self._cost[0]

    @cached_property
    def _cost(self) -> tuple[int, int]:
        return self.factoriser.cost(self.reading.start)


@dataclass(frozen=True, eq=False)
class QuadraticGaussians:
    solver: QuadraticSolver
    v: Array

    @property
    def block(self) -> int:
        return max(BLOCK_ENTRIES // len(self.v), 16)

    def project(self, functions: Functions) -> tuple[Array, Array]:
        means, variances = np.empty((2, len(self.v), len(functions)))
        for nodes, mean, root in self.roots(functions):
            means[nodes], variances[nodes] = mean, np.vecdot(root, root)
        return means, variances

    def colour(self, scores: Array) -> Array:
        parts = self._roots(self.solver.entries)
        return np.vstack([mean + np.matvec(root, scores[nodes]) for nodes, mean, root in parts])

    def whiten(self, weights: Array) -> Array:
        count = self.solver.independent
        scores = np.empty((len(weights), count))
        for nodes, mean, root in self._roots(self.solver.entries.take(np.arange(count))):
            lower = stacks.cholesky(root @ root.mT)
            kept = lower.diagonal(0, 1, 2) ** 2 >= MIN_PIVOT * np.vecdot(root, root)
            lost = ~kept.all(axis=1)
            lower[lost] = factor_of_rows(root[lost].mT)
            lower[~lower.diagonal(0, 1, 2).all(axis=1)] = np.nan
            excess = weights[nodes, :count] - mean
            scores[nodes] = stacks.solve(lower, excess[..., None], lower=True)[..., 0]
        return scores

    def pool(self, weights: Array) -> "QuadraticMoments":
        return QuadraticMoments(self, weights)

    def roots(self, functions: Functions) -> Iterator[tuple[slice, Array, Array]]:
        """For each chunk of nodes, the functions' means and a root of their covariance."""
        entries = self.solver.entries
        if isinstance(functions, Coefficients):
            return self._roots(entries.take(functions.index))
        return self._roots(entries.mapped(sparse.csr_array(functions.fixed)))

    def _roots(self, functions: "Affine") -> Iterator[tuple[slice, Array, Array]]:
        solver, size = self.solver, self.solver.reading.block_size
        entries = solver.program.entries + functions.size * (size + 1)
        if functions.columns.start >= size or not functions.loadings:
            for nodes, values in solver.chunks(
                solver.program, functions.needs, self.v, entries + 1
            ):
                mean = functions.rows(values, slice(size, size + 1))[:, :, 0]
                mean = np.broadcast_to(mean, (nodes.stop - nodes.start, functions.size))
                yield nodes, mean, np.zeros((*mean.shape, 0))
            return
        chunks = solver.chunks(solver.program, functions.needs, self.v, solver.node_entries)
        kept = 2 * len(self.v) * size**2 <= MAX_KEPT_ENTRIES
        factors, step = (
            self._kept if kept else solver.factors(self.v),
            max(BLOCK_ENTRIES // entries, 1),
        )
        for (chunk, factor), (_, values) in zip(factors, chunks, strict=True):
            for start in range(0, len(factor.z), step):
                own = slice(start, min(start + step, len(factor.z)))
                some = of_nodes(values, functions.needs, own)
                root, mean = np.split(
                    functions.times(factor.from_scores[own], some), [size], axis=2
                )
                yield slice(chunk.start + own.start, chunk.start + own.stop), mean[:, :, 0], root

    @cached_property
    def _kept(self) -> list[tuple[slice, Factor]]:
        return list(self.solver.factors(self.v))


@dataclass(frozen=True, eq=False)
class QuadraticMoments:
    gaussians: QuadraticGaussians
    weights: Array

    def of(self, functions: Functions) -> tuple[Array, Array]:
        return moments_by_projection(self.gaussians, self.weights, functions)

    def covariance(self, functions: Functions) -> Array:
        means, within = np.empty((len(self.weights), len(functions))), np.zeros((1, 1))
        for nodes, mean, root in self.gaussians.roots(functions):
            weighted = root * self.weights[nodes, None, None]
            means[nodes], within = mean, within + np.tensordot(weighted, root, ([0, 2], [0, 2]))
        means -= self.weights @ means
        return np.asarray(within + (means.T * self.weights) @ means)
