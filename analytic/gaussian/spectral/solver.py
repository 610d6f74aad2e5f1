"""The chain behind the `Solver` seam, a chunk of nodes at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from linbayes.analytic.gaussian.functions import Functions
from linbayes.analytic.gaussian.solver import Landscape, Solver
from linbayes.analytic.gaussian.spectral import limits, whitening
from linbayes.analytic.gaussian.spectral.chain import Chain, Elimination
from linbayes.analytic.gaussian.spectral.moments import BLOCK_ENTRIES, SpectralMoments, pool
from linbayes.analytic.gaussian.spectral.projection import Loader, project
from linbayes.analytic.gaussian.spectral.sharing import branch_starts, chunk_ends
from linbayes.analytic.gaussian.sweeps import Sweep, coloured, whitened
from linbayes.models.data.progress import tick
from linbayes.models.problem import Problem
from linbayes.models.types import EPS, Array

#: About how many numbers are held at once while many nodes are worked through.
CHUNK_ENTRIES = 2**21

#: With σ this many nats below every other spread, the evidence is within e^−28 of its limit.
PLATEAU_DEPTH = 14.0


class SpectralSolver:
    def __init__(self, problem: Problem, observed: bool = True) -> None:
        self.problem, self.chain = problem, Chain(problem, observed)
        self.offset, self.loader = self.chain.offset, Loader(self.chain)
        self._branch_entries = limits.branch_entries(self.chain)

    @cached_property
    def landscape(self) -> Landscape:
        return limits.landscape(self.chain)

    @cached_property
    def operations(self) -> float:
        return limits.operations(self.chain)

    def log_evidence(self, theta: Array) -> Array:
        parts = [elimination.log_evidence for _, elimination in self.eliminations(theta)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])

    def at(self, theta: Array) -> "SpectralGaussians":
        return SpectralGaussians(self, theta)

    def for_scattered_nodes(self) -> Solver:
        """A later stage would take a decomposition at every node, and a factor is quicker."""
        if self.chain.factor.absorbed is None and len(self.problem.hyperparameters) <= 2:
            return self
        from linbayes.analytic.gaussian.regression import RegressionSolver

        return RegressionSolver(self.problem, self.chain.observed)

    def rounding(self, theta: Array, weights: Array, nodes: Array, masses: Array) -> float:
        """The rounding of y − Xw, over σ."""
        factor = self.chain.factor
        of_columns = weights * factor.rounding[: len(weights)]
        sigma = math.exp(self.problem.log_sigma(theta[None])[0])
        return float(factor.rounding[-1] + math.sqrt(of_columns @ of_columns)) / sigma

    def scatter(self, theta: Array) -> Array:
        return np.zeros(len(theta))

    def held_on_plateau(self, theta: Array, depth: float) -> Array:
        if not self._least_spreads:
            return theta
        stages, log_sigma = self.chain.stages, theta[:, -1]
        least = [stages[k].log_ratio(theta, log_sigma) + s for k, s in self._least_spreads.items()]
        rise = np.maximum(np.min(least, axis=0) - depth, 0.0)
        return np.column_stack([theta[:, :-1], log_sigma + rise])

    def eliminations(self, theta: Array, per_node: int = 0) -> Iterator[tuple[slice, Elimination]]:
        """Work through the nodes in chunks; the caller holds `per_node` numbers for each node."""
        if not len(theta):
            return
        if len(self._least_spreads) > 1:
            # Far along the plateau, the first stage's rows would shrink below the others' rounding.
            theta = self.held_on_plateau(theta, PLATEAU_DEPTH)
        log_sigma = self.problem.log_sigma(theta)
        ratios = [stage.log_ratio(theta, log_sigma) for stage in self.chain.stages]
        # A rule that holds a ratio fixed can do so only to the rounding of its two logs.
        sizes = np.abs(theta) @ np.full(theta.shape[1], 2 * EPS)
        starts = branch_starts(ratios, np.where(sizes < np.inf, sizes, 0.0))
        for ends in pairwise(chunk_ends(starts, self._branch_entries, per_node, CHUNK_ENTRIES)):
            nodes = slice(*ends)
            own = [ratio[nodes] for ratio in ratios], [new[nodes] for new in starts]
            with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
                elimination = self.chain.eliminate(*own, log_sigma[nodes])
            tick(len(elimination.log_sigma))
            yield nodes, elimination

    @cached_property
    def _least_spreads(self) -> dict[int, float]:
        return limits.least_spreads(self.chain)


@dataclass(frozen=True, eq=False)
class SpectralGaussians:
    solver: SpectralSolver
    theta: Array

    @cached_property
    def block(self) -> int:
        chain = self.solver.chain
        branches = sum(len(each.steps[0].branches) for each in self._eliminations)
        entries = len(self.theta), branches * chain.first.C.shape[2], len(chain.factor.shift) // 8
        return max(BLOCK_ENTRIES // max(entries), 16)

    def project(self, functions: Functions) -> tuple[Array, Array]:
        loadings = self.solver.loader(functions)
        tick(len(self.theta))
        parts = [project(elimination, loadings) for elimination in self._eliminations]
        if len(parts) == 1:
            return parts[0]
        return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])

    def colour(self, scores: Array) -> Array:
        return coloured(self.solver.problem, self._sweep(), whitening.colour, scores)

    def whiten(self, weights: Array) -> Array:
        return whitened(self.solver.problem, self._sweep(), whitening.whiten, weights)

    def pool(self, weights: Array) -> SpectralMoments:
        chunks = ((each, weights[nodes]) for nodes, each in self.solver.eliminations(self.theta))
        return SpectralMoments(self.solver.loader, pool(chunks))

    @cached_property
    def _eliminations(self) -> list[Elimination]:
        return [elimination for _, elimination in self.solver.eliminations(self.theta)]

    def _sweep(self) -> Sweep[Elimination]:
        """In chunks that leave room for whitening."""
        chain = self.solver.chain
        entries = chain.factor.n_coef + int(chain.first.C.shape[2]) ** 2
        return self.solver.eliminations(self.theta, entries)
