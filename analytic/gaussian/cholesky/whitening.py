"""The map between the weights and standard normal scores, by going back through the factor."""

from collections.abc import Callable

import numpy as np

from linbayes.analytic.gaussian.cholesky import stacks
from linbayes.analytic.gaussian.cholesky.factorisation import Eliminated, Factorisation
from linbayes.models.priors.terms import Root
from linbayes.models.types import Array


def colour(factor: Factorisation, scores: Array) -> Array:
    """u − location from the scores, a row for each node."""
    structure, u = factor.structure, np.empty(scores.shape)
    fixed, crossed = structure.fixed_index, structure.crossed_index
    xi = _where_touched(
        factor, scores[:, fixed], lambda z: stacks.solve(factor.R, factor.c[..., None] + z, False)
    )
    u[:, fixed] = factor.by_fixed_roots(Root.colour, xi[:, None])[:, 0]
    sigma = factor.sigma[:, None]
    if len(crossed):
        own, pull = _crossed(factor, u)
        xi = stacks.solve(own, (sigma * scores[:, crossed] - pull)[..., None], lower=False)
        u[:, crossed] = factor.by_crossed_roots(Root.colour, xi.mT)[:, 0]
    for position, step in reversed(list(enumerate(factor.chain))):
        z = _by_level(step, sigma * scores[:, step.link.term.index])
        effects = stacks.times(stacks.transposed(step.G), z - _pull(factor, position, u))
        u[:, step.link.term.index] = _by_node(effects)
    return u


def whiten(factor: Factorisation, u: Array) -> Array:
    """The inverse of `colour`."""
    structure, scores = factor.structure, np.empty(u.shape)
    fixed, crossed = structure.fixed_index, structure.crossed_index
    xi = factor.by_fixed_roots(Root.whiten, u[:, None, fixed])[:, 0]
    scores[:, fixed] = _where_touched(factor, xi, lambda x: factor.R @ x - factor.c[..., None])
    sigma = factor.sigma[:, None]
    if len(crossed):
        own, pull = _crossed(factor, u)
        xi = factor.by_crossed_roots(Root.whiten, u[:, None, crossed])
        scores[:, crossed] = ((own @ xi.mT)[..., 0] + pull) / sigma
    for position, step in enumerate(factor.chain):
        term = step.link.term
        effects = u[:, term.index].reshape(len(u), term.width, -1).mT
        xi = np.moveaxis(factor.relative_root(term).whiten(effects), 2, 0)[:, None]
        upper = stacks.transposed(step.L) * np.tri(term.width).T[:, :, None, None]
        scores[:, term.index] = (
            _by_node(stacks.times(upper, xi) + _pull(factor, position, u)) / sigma
        )
    return scores


def _where_touched(factor: Factorisation, values: Array, apply: Callable[[Array], Array]) -> Array:
    """`apply` on the combinations of the fixed weights that the rows touch; the rest stay."""
    columns = values[..., None]
    if factor.basis is None:
        return apply(columns)[..., 0]
    touched = factor.basis.mT @ columns
    return np.asarray((columns + factor.basis @ (apply(touched) - touched))[..., 0])


def _misfit(factor: Factorisation, u: Array) -> Array:
    """X·w − y in the basis Q, shaped (node, coordinate)."""
    rows = factor.structure.rows
    return np.asarray(u[:, factor.structure.fixed_index] @ rows[:, :-1].T - rows[:, -1])


def _crossed(factor: Factorisation, u: Array) -> tuple[Array, Array]:
    """Lᵀ of the crossed effects, and G·B·v."""
    size = len(factor.structure.crossed_index)
    pull = (_misfit(factor, u)[:, None] @ factor.lower[:, size:, :size])[:, 0]
    return factor.lower[:, :size, :size].mT, pull


def _pull(factor: Factorisation, position: int, u: Array) -> Array:
    """G·B·v for a link of the chain, shaped (k, 1, node, level)."""
    step, *later = factor.chain[position:]
    tail = np.hstack([u[:, factor.structure.crossed_index], _misfit(factor, u)])
    near, far = np.split(step.B, [step.B.shape[1] - tail.shape[1]], axis=1)
    total = (tail[:, None] @ far.swapaxes(1, 2))[:, None, :, 0]
    if later:
        pairs = zip(later, step.link.ancestors, strict=True)
        effects = [_by_level(each, u[:, each.link.term.index])[..., at] for each, at in pairs]
        total += stacks.times(near, np.concatenate(effects))
    return stacks.times(step.G, total)


def _by_level(step: Eliminated, values: Array) -> Array:
    """From (node, effect) to (k, 1, node, level)."""
    return values.reshape(len(values), step.link.term.width, -1).swapaxes(0, 1)[:, None]


def _by_node(values: Array) -> Array:
    """The inverse of `_by_level`."""
    return values[:, 0].swapaxes(0, 1).reshape(values.shape[2], -1)
