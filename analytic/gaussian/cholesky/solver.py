"""The blocked Cholesky factor behind the `Solver` seam, a chunk of nodes at a time.

log p(y | θ) = −N·log σ − ½·log|Ω| − log|L| − ½·misfit + constant.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linbayes.analytic.gaussian.cholesky import whitening
from linbayes.analytic.gaussian.cholesky.factorisation import MAX_COORDINATE, Factorisation
from linbayes.analytic.gaussian.cholesky.limits import landscape
from linbayes.analytic.gaussian.cholesky.projection import Paths, Shares, shares
from linbayes.analytic.gaussian.cholesky.structure import JITTER, Structure
from linbayes.analytic.gaussian.functions import Coefficients, Functions
from linbayes.analytic.gaussian.solver import Landscape
from linbayes.analytic.gaussian.sweeps import ProjectedMoments, coloured, whitened
from linbayes.models.data.progress import tick
from linbayes.models.problem import Problem
from linbayes.models.types import LOG_2PI, Array

#: About how many numbers a chunk of nodes holds, so that it stays in the processor's cache.
CHUNK_ENTRIES = 2**18

#: Factors are kept for the next projection while they hold fewer numbers than this: 512 MB.
MAX_KEPT_ENTRIES = 2**26

#: A block of functions holds about this many numbers, in the result or at any one node.
BLOCK_ENTRIES = 2**21

#: Seconds for a node, for an entry of an array, and for an operation of LAPACK on a large matrix.
NODE_SECONDS, ENTRY_SECONDS, FLOP_SECONDS = 3e-6, 3e-9, 3e-11


class CholeskySolver:
    def __init__(self, problem: Problem, observed: bool = True) -> None:
        self.problem, self.observed = problem, observed
        self.structure = structure = Structure(problem, observed)
        statistics = problem.statistics
        self._n = statistics.n * observed
        free = self._n - len(problem.flat_index)
        self.offset = (statistics.log_precision * observed - free * LOG_2PI) / 2
        height, width = structure.rows.shape
        self.tail_width: int = len(structure.crossed_index) + min(height, width)
        sizes = [
            link.products[:, :, 0].size * max(len(statistics.parts) // 4, 1)
            for link in structure.links
        ]
        if sizes and structure.sparse_update is not None and len(sizes) == 1:
            sizes = [structure.sparse_update.nnz // 4]
        #: How many numbers a node works through.
        self.node_entries: int = sum(sizes) + self.tail_width**2 + 3 * height * width + 1

    def log_evidence(self, theta: Array) -> Array:
        logs = np.empty(len(theta))
        for nodes, factor in self.factorisations(theta):
            logs[nodes] = -self._n * factor.log_sigma - factor.log_volume - factor.misfit / 2
        if self.observed:
            with np.errstate(all="ignore"):
                logs -= (
                    self.problem.log_determinant(theta.clip(-MAX_COORDINATE, MAX_COORDINATE)) / 2
                )
        return np.fmax(logs, -np.inf)

    def factorisations(self, theta: Array) -> Iterator[tuple[slice, Factorisation]]:
        step = max(CHUNK_ENTRIES // self.node_entries, 1)
        for nodes in (slice(start, start + step) for start in range(0, len(theta), step)):
            with np.errstate(all="ignore"):
                factor = Factorisation(self.structure, theta[nodes])
            tick(len(factor.sigma))
            yield nodes, factor

    def at(self, theta: Array) -> "CholeskyGaussians":
        return CholeskyGaussians(self, theta)

    def for_scattered_nodes(self) -> "CholeskySolver":
        return self

    def rounding(self, theta: Array, weights: Array) -> float:
        """The products' error, times the squared prior's spreads and the residual, over σ²."""
        problem, structure, fixed = self.problem, self.structure, self.problem.statistics.fixed
        # That of the most precise part.
        sigma = math.exp(problem.log_sigma(theta[None])[0])
        sigma /= math.sqrt(problem.precisions(theta[None]).max())
        of_rows = fixed.rounding[-1] + np.linalg.norm(weights * fixed.rounding[:-1])
        if structure.tail is None:
            return float(of_rows / sigma)
        squares = (structure.least_residual or float(np.linalg.norm(structure.rows[:, -1]))) ** 2
        for term in (term for term in problem.terms if term.groupings):
            own = structure.effect_squares[structure.effects_of(term)].sum(axis=1)
            squares += float(problem.root(term, theta[None]).variances[0] @ own)
        return float(of_rows / sigma + 4 * JITTER * squares / sigma**2)

    def held_on_plateau(self, theta: Array, depth: float) -> Array:
        return theta

    @cached_property
    def landscape(self) -> Landscape:
        height, width = self.structure.rows.shape
        flops = self.tail_width**3 / 3 + 6 * height * min(height, width) ** 2
        seconds = NODE_SECONDS + ENTRY_SECONDS * self.node_entries + FLOP_SECONDS * flops
        return landscape(self.structure, seconds)


@dataclass(frozen=True, eq=False)
class CholeskyGaussians:
    solver: CholeskySolver
    theta: Array

    @property
    def block(self) -> int:
        return max(BLOCK_ENTRIES // max(len(self.theta), self._function_entries), 16)

    def project(self, functions: Functions) -> tuple[Array, Array]:
        size = len(self.theta) * self.solver.problem.statistics.n_coef
        if not isinstance(functions, Coefficients) or size > BLOCK_ENTRIES:
            return self._project(functions)
        # A summary asks for the same weights several times, and each time could cost the factors.
        means, variances = self._of_weights
        if (new := np.isnan(variances[0, functions.index])).any():
            index = functions.index[new]
            means[:, index], variances[:, index] = self._project(functions.take(new.nonzero()[0]))
        return means[:, functions.index], variances[:, functions.index]

    def colour(self, scores: Array) -> Array:
        sweep = self.solver.factorisations(self.theta)
        return coloured(self.solver.problem, sweep, whitening.colour, scores)

    def whiten(self, weights: Array) -> Array:
        sweep = self.solver.factorisations(self.theta)
        return whitened(self.solver.problem, sweep, whitening.whiten, weights)

    def pool(self, weights: Array) -> ProjectedMoments:
        return ProjectedMoments(self, weights)

    def within(self, functions: Functions, weights: Array) -> tuple[Array, Array]:
        paths = Paths(self.solver.structure, functions)
        means, cov = np.empty((len(weights), len(functions))), np.zeros((len(functions),) * 2)
        for nodes, found in self._shares(paths):
            means[nodes] = found.mean
            cov += found.covariance(paths, weights[nodes])
        return means, cov

    def _shares(self, paths: Paths) -> Iterator[tuple[slice, Shares]]:
        kept = len(self.theta) * self.solver.node_entries <= MAX_KEPT_ENTRIES
        for nodes, factor in self._kept if kept else self.solver.factorisations(self.theta):
            tick(len(factor.sigma) * kept)
            yield nodes, shares(factor, paths)

    def _project(self, functions: Functions) -> tuple[Array, Array]:
        paths = Paths(self.solver.structure, functions)
        means, variances = np.empty((2, len(self.theta), len(functions)))
        for nodes, found in self._shares(paths):
            means[nodes], variances[nodes] = found.mean, found.variance(paths)
        return means, variances

    @cached_property
    def _of_weights(self) -> Array:
        """The means and variances of the weights that were projected so far; NaN for the rest."""
        return np.full((2, len(self.theta), self.solver.problem.statistics.n_coef), np.nan)

    @cached_property
    def _kept(self) -> list[tuple[slice, Factorisation]]:
        return list(self.solver.factorisations(self.theta))

    @property
    def _function_entries(self) -> int:
        """How many numbers a function takes in a chunk of nodes."""
        solver = self.solver
        nodes = min(max(CHUNK_ENTRIES // solver.node_entries, 1), len(self.theta))
        return nodes * (solver.tail_width + int(solver.structure.rows.shape[1]))
