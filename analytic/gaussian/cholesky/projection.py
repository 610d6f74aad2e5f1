"""Linear functions of the weights, carried forward through the factor.

A function with the loading a on a level's effects is hᵀz·σ − (BᵀGᵀh)ᵀv, with h = G·a: a share of
that level's own scores z, and a loading on what comes later. At the end only a constant is left,
the mean; and the shares' squares sum to the variance. Only the levels that a function touches, and
their ancestors, are visited.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from linbayes.analytic.gaussian.cholesky import stacks
from linbayes.analytic.gaussian.cholesky.factorisation import Factorisation
from linbayes.analytic.gaussian.cholesky.structure import Structure
from linbayes.analytic.gaussian.functions import Combinations
from linbayes.models.priors.terms import Root
from linbayes.models.types import Array, Indices


class Visits(NamedTuple):
    """The pairs of a function and a level of one link."""

    function: Indices
    level: Indices
    loading: Array
    """The function's own, shaped (k, pair)."""
    after: Indices
    """For each pair of the link before, the pair here that it leads to."""


class Paths:
    """Where some functions go, which is the same at every node."""

    def __init__(self, structure: Structure, functions: Combinations) -> None:
        problem, self.size = structure.problem, len(functions)
        centred = problem.centred(functions.fixed)
        self.fixed = centred[:, structure.fixed_index]
        self.constant = centred @ problem.location[: centred.shape[1]]
        self.visits: list[Visits] = []
        self.crossed = np.empty((self.size, 0))
        if functions.effects is None:
            return
        self.crossed = functions.effects[:, structure.crossed_index - centred.shape[1]].toarray()
        function = parent = np.arange(0)
        for link in structure.links:
            own = functions.effects[:, structure.effects_of(link.term).ravel()].tocoo()
            column, level = np.divmod(own.col, link.levels)
            keys = np.append(function, own.row) * link.levels + np.append(parent, level)
            pairs, place = np.unique(keys, return_inverse=True)
            loading = np.zeros((link.term.width, len(pairs)))
            loading[column, place[len(function) :]] = own.data
            after, (function, level) = place[: len(function)], np.divmod(pairs, link.levels)
            self.visits.append(Visits(function, level, loading, after))
            parent = link.ancestors[0][level] if link.ancestors else level


class Shares(NamedTuple):
    """function = mean + Σ shares · scores."""

    mean: Array
    """Shaped (node, function)."""
    of_levels: list[Array]
    """For each link, shaped (k, node, pair)."""
    dense: list[Array]
    """Of the crossed and the fixed weights, shaped (node, score, function)."""

    def variance(self, paths: Paths) -> Array:
        total = sum(np.einsum("nsf,nsf->nf", h, h) for h in self.dense)
        for h, visits in zip(self.of_levels, paths.visits, strict=True):
            total = total + _summed(np.einsum("knp,knp->np", h, h), visits.function, paths.size)
        return np.asarray(total)

    def covariance(self, paths: Paths, weights: Array) -> Array:
        """Σ weight · the covariance at each node."""
        roots, cov = np.sqrt(weights), np.zeros((paths.size, paths.size))
        for h in self.dense:
            rows = (h * roots[:, None, None]).reshape(-1, paths.size)
            cov += rows.T @ rows
        for h, visits in zip(self.of_levels, paths.visits, strict=True):
            values = (h * roots[:, None]).reshape(h.shape[0] * h.shape[1], h.shape[2])
            levels, level = np.unique(visits.level, return_inverse=True)
            score = np.arange(len(values))[:, None] * len(levels) + level
            where = score.ravel(), np.tile(visits.function, len(values))
            shares = sparse.csr_array(
                (values.ravel(), where), (len(values) * len(levels), paths.size)
            )
            cov += (shares.T @ shares).toarray()
        return cov


def shares(factor: Factorisation, paths: Paths) -> Shares:
    sigma, of_levels, dense = factor.sigma, [], []
    fixed, mean = paths.fixed[None], paths.constant
    if paths.visits:
        onward = np.zeros((factor.structure.links[0].products.shape[1], 1, 1, 0))
        for (link, _, _, G, B), visits in zip(factor.chain, paths.visits, strict=True):
            k, G = link.term.width, G[..., visits.level]
            onward = _summed(onward, visits.after, len(visits.level))
            h = stacks.times(G, visits.loading[:, None, None] + onward[:k])
            back = stacks.times(stacks.transposed(G), h)
            onward = onward[k:] - stacks.times(stacks.transposed(B[..., visits.level]), back)
            of_levels.append(h[:, 0] * sigma[:, None])
        onward = _summed(onward[:, 0], paths.visits[-1].function, paths.size).swapaxes(0, 1)
        if crossed := paths.crossed.shape[1]:
            own = factor.by_crossed_roots(Root.load, onward[:, :crossed].mT + paths.crossed)
            h = stacks.solve(factor.lower[:, :crossed, :crossed], own.mT, lower=True)
            onward = onward[:, crossed:] - factor.lower[:, crossed:, :crossed] @ h
            dense.append(h * sigma[:, None, None])
        # The tail's last coordinates are those of X·w − y in the basis Q.
        on_columns = onward.mT @ factor.structure.rows
        fixed, mean = fixed + on_columns[:, :, :-1], mean - on_columns[:, :, -1]
    own = factor.by_fixed_roots(Root.load, fixed).mT
    if factor.basis is not None:
        touched = factor.basis.mT @ own
        dense.append(own - factor.basis @ touched)
        own = touched
    h = stacks.solve(factor.R.mT, own, lower=True)
    return Shares(mean + (factor.c[:, None] @ h)[:, 0], of_levels, [*dense, h])


def _summed(values: Array, into: Indices, size: int) -> Array:
    """Sums along the last axis: entry i goes to place into[i]."""
    result = np.zeros((*values.shape[:-1], size))
    if np.all(into[1:] > into[:-1]):
        if len(into) == size:
            return values
        result[..., into] = values
    else:
        np.add.at(result.T, into, values.T)
    return result
