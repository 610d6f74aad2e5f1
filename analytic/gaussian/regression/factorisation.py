"""The sparse and the dense terms together, at some nodes of θ.

The sparse factor takes its weights given the border v = R·[u; −1], which is X·u − y of the dense
terms in the basis Q. It leaves −½·vᵀCv, so the dense terms are fitted to the rows chol(C)ᵀ·R:

    log p(y | θ) = −N·log σ − ½·log|Ω| + ½·log|K| − log|both factors| − ½·misfit + constant.

A function's variance is that given v, plus the variance of its mean given v.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linbayes.analytic.gaussian.functions import (
    Combinations,
    Functions,
    VaryingCombinations,
    WithNewSites,
)
from linbayes.analytic.gaussian.regression.columns import Columns
from linbayes.analytic.gaussian.regression.dense_terms import DenseTerms
from linbayes.analytic.gaussian.regression.plateau import Plateau
from linbayes.analytic.gaussian.sweeps import CACHE_ENTRIES, chunk_size
from linbayes.models.priors.terms import Root, Term
from linbayes.models.stacks import cholesky
from linbayes.models.types import Array

if TYPE_CHECKING:
    from linbayes.analytic.gaussian.regression.sparse_loadings import SparseLoadings
    from linbayes.analytic.gaussian.regression.sparse_terms import SparseTerms

#: Coordinates are held to this, so that no product of four scales leaves float64's range.
MAX_COORDINATE = 160.0


class SplitLoadings(NamedTuple):
    """Some functions of u. If they are `varying`, the constants and dense loadings are by piece."""

    constants: Array
    on_dense: Array
    on_sparse: "SparseLoadings | None"
    varying: VaryingCombinations | None = None

    @property
    def entries(self) -> int:
        """About how many numbers they take at a node."""
        stored = 0 if self.on_sparse is None else self.on_sparse.size
        return stored + 2 * (self.on_dense.size + len(self.constants))


class SplitTerms:
    """Which terms go into the sparse factor: the group terms, and the given ones of the others."""

    def __init__(self, columns: Columns, fixed: Sequence[Term] = ()) -> None:
        self.columns, self.problem, terms = columns, columns.problem, columns.problem.terms
        self.dense_terms = [term for term in terms if not (term.groupings or term in fixed)]
        self.dense_index = np.concatenate([np.arange(0), *(t.index for t in self.dense_terms)])
        self.sparse: SparseTerms | None = None
        height, width = len(columns.rows), len(self.dense_index) + 1
        #: How many numbers a node holds in the sparse factor and beside it, and its operations.
        self.factor_entries, self.entries, self.operations = 0, 0, 0.0
        if inside := [*fixed, *(term for term in terms if term.groupings)]:
            from linbayes.analytic.gaussian.regression import sparse_terms  # spares importing Numba

            self.sparse = sparse_terms.SparseTerms(columns, inside, self.dense_index)
            height = len(self.sparse.in_basis)
            self.factor_entries, self.entries = self.sparse.entries, self.sparse.coefficients
            self.operations = self.sparse.operations
        self.plateau = Plateau(columns, self.sparse)
        self.entries += height * width + min(height, width) ** 2
        if width > 1:  # the calls of LAPACK, the passes over the rows, and their QR factor
            self.operations += 5000 + 30 * height * width + height * min(height, width) ** 2 / 2

    def loadings(self, given: Functions) -> SplitLoadings:
        given, kriged = (
            (given.others, given.kriged) if isinstance(given, WithNewSites) else (given, ())
        )
        varying = given if isinstance(given, VaryingCombinations) else None
        functions = given.combinations() if varying is None else varying.pieces
        centred, count = self.problem.centred(functions.fixed), len(functions)
        constants = centred @ self.problem.location[: centred.shape[1]]
        into, scale, rows = np.arange(count), np.zeros(count, np.intp), None
        if varying is not None:
            into, scale, constants = varying.into, np.arange(count), constants + varying.constants
        if self.sparse is not None:
            from linbayes.analytic.gaussian.regression.sparse_loadings import SparseLoadings

            own = self.sparse.on_columns(Combinations(centred, functions.effects))
            if own.nnz or kriged:
                rows = SparseLoadings(self.sparse, own, into, scale, len(given), kriged)
        return SplitLoadings(constants, centred[:, self.dense_index], rows, varying)


class Factorisation:
    def __init__(self, split: SplitTerms, theta: Array, kept: bool = True) -> None:
        """Unless the sparse factor is `kept`, it gives only the evidence, but takes more nodes."""
        self.split, problem = split, split.problem
        self.theta = theta = split.plateau.held(theta).clip(-MAX_COORDINATE, MAX_COORDINATE)
        log_sigma, observed = problem.log_sigma(theta), split.columns.observed
        logs = np.zeros(len(theta))
        if observed:
            logs -= problem.statistics.n * log_sigma + problem.log_determinant(theta) / 2
        if split.sparse is None:
            rows = split.columns.weighted(problem.precisions(theta))
            rows = rows[:, :, np.append(split.dense_index, -1)] / np.exp(log_sigma)[:, None, None]
        else:
            self._roots = split.sparse.roots(theta)
            step = len(theta) if kept else chunk_size(split.factor_entries, CACHE_ENTRIES)
            corners, volumes = [], []
            for factor, dense_roots in split.sparse.factors(theta, self._roots, step):
                corners.append(factor.corner)
                volumes.append(split.sparse.log_determinant / 2 - factor.log_determinant)
                self._factor, self._dense_roots = factor, dense_roots
            logs += np.concatenate(volumes)
            rows = np.tensordot(cholesky(np.vstack(corners).mT), split.sparse.in_basis, (1, 0))
        self.dense = DenseTerms(problem, split.dense_terms, theta, rows)
        self.log_evidence: Array = logs - self.dense.log_determinant - self.dense.misfit / 2

    def project(self, loadings: SplitLoadings) -> tuple[Array, Array]:
        """Means and variances, shaped (node, function)."""
        means, root, entries = self._through_border(loadings)
        variances = np.einsum("nsf,nsf->nf", root, root)
        if loadings.on_sparse is not None:
            variances += self._factor.variances(loadings.on_sparse.rows, entries).T
        return means, variances

    def within(self, loadings: SplitLoadings, weights: Array) -> tuple[Array, Array]:
        """The means, and Σ weight · the covariance."""
        means, root, entries = self._through_border(loadings)
        root = np.concatenate(root * np.sqrt(weights)[:, None, None])
        if loadings.on_sparse is None:
            return means, root.T @ root
        given_border = self._factor.covariance(loadings.on_sparse.rows, entries, weights)
        return means, root.T @ root + given_border

    def colour(self, scores: Array) -> Array:
        """u − location from the scores, a row for each node."""
        u, dense = np.empty(scores.shape), self.split.dense_index
        u[:, dense] = self.dense.colour(scores[:, dense])
        if (terms := self.split.sparse) is not None:
            z = self._factor.colour(scores[:, terms.index], _border(terms, u[:, dense]))
            xi = terms.dense_roots.by_roots(z, self._dense_roots)
            u[:, terms.index] = terms.by_roots(Root.colour, self.theta, xi)
        return u

    def whiten(self, u: Array) -> Array:
        """The inverse of `colour`."""
        scores, dense = np.empty(u.shape), self.split.dense_index
        scores[:, dense] = self.dense.whiten(u[:, dense])
        if (terms := self.split.sparse) is not None:
            xi = terms.by_roots(Root.whiten, self.theta, u[:, terms.index])
            z = terms.dense_roots.by_roots(xi, self._dense_roots, inverse=True)
            scores[:, terms.index] = self._factor.whiten(z, _border(terms, u[:, dense]))
        return scores

    def _through_border(self, loadings: SplitLoadings) -> tuple[Array, Array, Array]:
        """The means, a root of the covariance of the means given v, and the sparse loadings."""
        constants, on_dense, rows, varying = loadings
        own = np.column_stack([on_dense, -constants])[None]  # on [u; −1]
        multipliers, entries = np.ones((1, 1)), np.empty(0)
        if varying is not None:
            multipliers = varying.multipliers(self.theta).T
            pieces = (multipliers[:, :, None] * own[0, :, None]).reshape(len(constants), -1)
            sums = (varying.membership @ pieces).reshape(
                len(varying), len(self.theta), own.shape[2]
            )
            own = sums.swapaxes(0, 1)
        if rows is not None and self.split.sparse is not None:
            entries = rows.values(self.theta, self._roots, self._dense_roots, multipliers)
            slopes = self._factor.slopes(rows.rows, entries).T
            own = own + np.tensordot(slopes, self.split.sparse.in_basis, 1)
        means, root = self.dense.project(own[:, :, :-1])
        return means - own[:, :, -1], root, entries


def _border(terms: "SparseTerms", u: Array) -> Array:
    return np.asarray(u @ terms.in_basis[:, :-1].T - terms.in_basis[:, -1])
