"""Linear functions of the weights, carried forward through the factor.

A function with the loading a on a level's effects is hᵀz·σ − (BᵀGᵀh)ᵀv, with h = G·a: a share of
that level's own scores z, and a loading on what comes later. At the end only a constant is left,
the mean; and the shares' squares sum to the variance. Only the levels that a function touches, and
their ancestors, are visited.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linbayes.analytic.gaussian.cholesky import stacks
from linbayes.analytic.gaussian.cholesky.factorisation import Factorisation
from linbayes.analytic.gaussian.cholesky.structure import Structure
from linbayes.analytic.gaussian.functions import Blends, Functions
from linbayes.models.priors.terms import Root
from linbayes.models.scatter import summing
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
    """Where some functions go, which is the same at every node. Blends go piece by piece."""

    def __init__(self, structure: Structure, given: Functions) -> None:
        problem, self.size = structure.problem, len(given)
        self.blends = given if isinstance(given, Blends) else None
        functions = given.pieces if isinstance(given, Blends) else given.combinations()
        centred = problem.centred(functions.fixed)
        self.fixed = centred[:, structure.fixed_index]
        self.constant = centred @ problem.location[: centred.shape[1]]
        self.visits: list[Visits] = []
        self.crossed = np.empty((len(functions), 0))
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

    @cached_property
    def ends(self) -> list[Visits]:
        """As `visits`; for blends, the pairs of a whole function, which follow those of pieces."""
        if self.blends is None:
            return self.visits
        found, into = [], self.blends.into
        for visits in self.visits:
            levels = visits.level.max(initial=0) + 1
            keys = into[visits.function] * levels + visits.level
            pairs, place = np.unique(keys, return_inverse=True)
            found.append(Visits(pairs // levels, pairs % levels, visits.loading, place))
        return found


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
        for h, visits in zip(self.of_levels, paths.ends, strict=True):
            total = total + _summed(np.einsum("knp,knp->np", h, h), visits.function, paths.size)
        return np.asarray(total)

    def covariance(self, paths: Paths, weights: Array) -> Array:
        """Σ weight · the covariance at each node."""
        roots, cov = np.sqrt(weights), np.zeros((paths.size, paths.size))
        for h in self.dense:
            rows = (h * roots[:, None, None]).reshape(-1, paths.size)
            cov += rows.T @ rows
        for h, visits in zip(self.of_levels, paths.ends, strict=True):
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
    found, blends = _of_fixed_loadings(factor, paths), paths.blends
    if blends is None:
        return found
    multipliers, into = blends.multipliers(factor.theta), blends.into
    of_levels = [
        _summed(h * multipliers[:, visits.function], ends.after, len(ends.level))
        for h, visits, ends in zip(found.of_levels, paths.visits, paths.ends, strict=True)
    ]
    return Shares(
        _summed((found.mean + blends.constants) * multipliers, into, paths.size),
        of_levels,
        [_summed(h * multipliers[:, None], into, paths.size) for h in found.dense],
    )


def _of_fixed_loadings(factor: Factorisation, paths: Paths) -> Shares:
    sigma, of_levels, dense = factor.sigma, [], []
    fixed, mean = paths.fixed[None], paths.constant
    if paths.visits or paths.crossed.size:
        links, pairs = factor.structure.links, np.arange(0)
        onward = np.zeros((links[0].products.shape[1] if links else factor.lower.shape[1], 1, 1, 0))
        for (link, _, _, G, B), visits in zip(factor.chain, paths.visits, strict=True):
            k, G = link.term.width, G[..., visits.level]
            onward = _summed(onward, visits.after, len(visits.level))
            h = stacks.times(G, visits.loading[:, None, None] + onward[:k])
            back = stacks.times(stacks.transposed(G), h)
            onward = onward[k:] - stacks.times(stacks.transposed(B[..., visits.level]), back)
            of_levels.append(h[:, 0] * sigma[:, None])
            pairs = visits.function
        onward = _summed(onward[:, 0], pairs, len(paths.fixed)).swapaxes(0, 1)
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
    if not np.all(into[1:] > into[:-1]):
        sums = summing(into, size) @ values.reshape(-1, len(into)).T
        return np.asarray(sums.T.reshape(*values.shape[:-1], size))
    if len(into) == size:
        return values
    result = np.zeros((*values.shape[:-1], size))
    result[..., into] = values
    return result
