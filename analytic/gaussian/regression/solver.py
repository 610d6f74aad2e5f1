"""A `Factorisation` behind the `Solver` seam, a chunk of nodes at a time."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from linbayes.analytic.gaussian.functions import Functions
from linbayes.analytic.gaussian.regression.columns import Columns
from linbayes.analytic.gaussian.regression.factorisation import (
    MAX_COORDINATE,
    Factorisation,
    SplitLoadings,
    SplitTerms,
)
from linbayes.analytic.gaussian.regression.landscape import landscape
from linbayes.analytic.gaussian.solver import Landscape
from linbayes.analytic.gaussian.sweeps import SweptGaussians, chunk_size, chunks, coloured, whitened
from linbayes.models.priors.terms import Term
from linbayes.models.problem import Problem
from linbayes.models.types import LOG_2PI, Array

#: With up to this many hyperparameters a rule may reach an error of 1e-9, so fixed weights stay
#: out of the sparse factor, whose products would square their condition number.
FEW = 3

#: With more, they go in unless that costs this much at the least σ that the data allow. No rule
#: for so many hyperparameters is more accurate.
MAX_ROUNDING = 1e-4


class RegressionSolver:
    def __init__(self, problem: Problem, observed: bool = True, precise: bool = False) -> None:
        """If `precise`, no digits are given up for speed."""
        self.problem, statistics, columns = problem, problem.statistics, Columns(problem, observed)
        free = statistics.n * observed - len(problem.flat_index)
        self.offset = (statistics.log_precision * observed - free * LOG_2PI) / 2
        if not precise and len(problem.hyperparameters) > FEW and columns.least_residual:
            self.split = SplitTerms(
                columns, [term for term in problem.terms if self._is_plain(term)]
            )
            found = landscape(self.split)
            least = np.where(problem.noise_scales, found.ranges[:, 0], found.explains_all)
            if self._of_products(least[None]).sum() <= MAX_ROUNDING:
                self.landscape = found
                return
        self.split = SplitTerms(columns)

    @cached_property
    def landscape(self) -> Landscape:
        return landscape(self.split)

    @property
    def operations(self) -> float:
        return self.split.operations

    def log_evidence(self, theta: Array) -> Array:
        logs = np.empty(len(theta))
        # Each step of a factorisation has an overhead, so it takes many nodes; but not a second's.
        size = self.split.entries + int(self.split.operations) // 256
        with np.errstate(all="ignore"):
            for nodes in chunks(len(theta), chunk_size(size)):
                logs[nodes] = Factorisation(self.split, theta[nodes], kept=False).log_evidence
        return np.where(logs < np.inf, logs, -np.inf)

    def factorisations(self, theta: Array, extra: int = 0) -> Iterator[tuple[slice, Factorisation]]:
        """In chunks that leave room for `extra` numbers at each node."""
        size = self.split.factor_entries + self.split.entries + extra
        for nodes in chunks(len(theta), chunk_size(size)):
            with np.errstate(all="ignore"):
                factor = Factorisation(self.split, theta[nodes])
            yield nodes, factor

    def at(self, theta: Array) -> "RegressionGaussians":
        return RegressionGaussians(self, theta)

    def for_scattered_nodes(self) -> "RegressionSolver":
        return self

    def rounding(self, theta: Array, weights: Array, nodes: Array, masses: Array) -> float:
        """That of y − Xw over σ, and that of the sparse factor's products."""
        of_floor = self._of_floor(theta, nodes, masses)
        (theta,), nodes = map(self.split.plateau.held, (theta[None], nodes))
        fixed = self.problem.statistics.fixed
        of_rows = fixed.rounding[-1] + np.linalg.norm(weights * fixed.rounding[:-1])
        of_rows /= self._least_sigma(theta[None])
        # Parts and precisions are rounded apart, so what cancels among them leaves its rounding:
        # a negative precision, or that of differences which only carry products of other rows.
        precisions, n = self.problem.precisions(theta[None])[0], self.problem.statistics.kinds.n
        cancelled = math.sqrt(np.abs(precisions[(precisions < 0) | (n == 0)]).max(initial=0.0))
        sigma = math.exp(self.problem.log_sigma(theta[None])[0])
        residual = self.split.columns.least_residual / sigma
        of_data, of_priors = self._of_products(theta[None])
        # Where σ may vanish, the products lose the far end of its plateau.
        falls = self.problem.log_sigma(theta[None]) - self.problem.log_sigma(nodes)
        if (sigmas := self.problem.noise_scales).any():
            # A precise stratum's rounding can outweigh all that a noisy one says of a weight.
            falls = np.maximum(falls, np.ptp(nodes[:, sigmas], axis=1) - np.ptp(theta[sigmas]))
        over_nodes = masses @ np.minimum(of_data * np.exp(2 * falls.clip(max=MAX_COORDINATE)), 1.0)
        if self.split.sparse is not None:
            of_priors += masses @ self.split.sparse.of_nuggets(theta[None], nodes).clip(max=1.0)
        of_rows *= 1 + cancelled * residual
        return float(of_rows + max(of_data, over_nodes) + of_priors + of_floor)

    def scatter(self, theta: Array) -> Array:
        if (terms := self.split.sparse) is None:
            return np.zeros(len(theta))
        if self.problem.noise_scales.sum() > 1:  # no one σ measures the products
            return np.full(len(theta), terms.prior_rounding)
        theta = self.split.plateau.held(theta).clip(-MAX_COORDINATE, MAX_COORDINATE)
        noise = np.exp(2 * self.problem.log_sigma(theta))
        return np.asarray(terms.prior_rounding + terms.product_rounding(theta) / noise)

    def held_on_plateau(self, theta: Array, depth: float) -> Array:
        return self.split.plateau.held(theta)

    def _of_floor(self, theta: Array, nodes: Array, masses: Array) -> float:
        """What holding σ at its floor adds to the sd of a fitted mean, and to the evidence.

        The latter is under twice the evidence's change as σ then grows by half.
        """
        floor = self.split.plateau.log_floor
        if floor == -math.inf or not (under := masses @ (nodes[:, -1] < floor)):
            return 0.0
        logs = self.log_evidence(np.array([[*theta[:-1], floor + rise] for rise in (0, 0.4)]))
        squares = np.exp(2 * (nodes[:, -1] - floor).clip(-MAX_COORDINATE, MAX_COORDINATE))
        widening = math.sqrt(masses @ squares.clip(1.0) / (masses @ squares)) - 1
        return widening + float(2 * under * np.ptp(logs))

    def _of_products(self, theta: Array) -> Array:
        """The jitter, times the expected square of each column times its weight, over σ²."""
        if (terms := self.split.sparse) is None:
            return np.zeros(2)
        from linbayes.analytic.gaussian.regression.sparse_loadings import SparseLoadings

        size, on_dense = len(terms.index), terms.in_basis[:, :-1]
        identity = sparse.eye_array(size, format="csr")
        rows = SparseLoadings(terms, identity, np.arange(size), np.zeros(size, np.intp), size)
        weights = SplitLoadings(np.zeros(size), np.zeros((size, on_dense.shape[1])), rows)
        border = SplitLoadings(-terms.in_basis[:, -1], on_dense, None)
        with np.errstate(all="ignore"):
            factor = Factorisation(self.split, theta)
            (of_weights,), (of_border,) = (
                means**2 + variances for means, variances in map(factor.project, (weights, border))
            )
        return terms.rounding(theta, of_weights, float(of_border.sum()))

    def _least_sigma(self, theta: Array) -> float:
        """That of the most precise part, at one node."""
        problem = self.problem
        return math.exp(problem.log_sigma(theta)[0]) / math.sqrt(problem.precisions(theta).max())

    def _is_plain(self, term: Term) -> bool:
        """Whether it has fixed weights, and θ changes only the sds of its root."""
        matrix = self.problem.root(term, self.problem.arbitrary_theta).matrix
        return not term.groupings and (matrix is None or matrix.ndim == 2)


class RegressionGaussians(SweptGaussians):
    def __init__(self, solver: RegressionSolver, theta: Array) -> None:
        self._solver, self._theta, statistics = solver, theta, solver.problem.statistics
        loadings = statistics.n_fixed + 2 * len(statistics.group_sizes) + 1
        super().__init__(len(theta), solver.split.operations, loadings)

    def sweep(self, functions: Functions) -> Iterator[tuple[slice, Array, Array]]:
        loadings = self._solver.split.loadings(functions)
        for nodes, factor in self._solver.factorisations(self._theta, loadings.entries):
            yield nodes, *factor.project(loadings)

    def within(self, functions: Functions, weights: Array) -> tuple[Array, Array]:
        loadings, size = self._solver.split.loadings(functions), len(functions)
        means, cov = np.empty((self.count, size)), np.zeros((size, size))
        rows = loadings.on_sparse
        solves = 0 if rows is None else int(rows.rows.solve_entries.sum())
        for nodes, factor in self._solver.factorisations(self._theta, loadings.entries + solves):
            means[nodes], own = factor.within(loadings, weights[nodes])
            cov += own
        return means, cov

    def colour(self, scores: Array) -> Array:
        sweep = self._solver.factorisations(self._theta)
        return coloured(self._solver.problem, sweep, Factorisation.colour, scores)

    def whiten(self, weights: Array) -> Array:
        sweep = self._solver.factorisations(self._theta)
        return whitened(self._solver.problem, sweep, Factorisation.whiten, weights)
