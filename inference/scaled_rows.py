"""A model as both samplers see it: rows over weights ξ whose priors are independent and centred.

This is read straight from the factor and the prior. It takes nothing from the closed form, which
could otherwise bias the draws that are meant to check it.
"""

import math
from collections.abc import Sequence

import numpy as np

from linbayes.inference.sampling.native.packing import Sparse, Tables
from linbayes.inference.sampling.native.tables import ORDER, ScaleTable
from linbayes.models.data.batch import Array, Indices
from linbayes.models.priors.terms import Block, Blocks
from linbayes.models.statistics.factor import Factor


class ScaledRows:
    """y = [diag(`level_norms`), `columns`]·ξ + σ·noise on the factor's rows, the levels' first.

    Each ξ belongs to a class, whose sd is σ·e^ρ. Class 0 is for the noise, and for flat weights.
    """

    def __init__(self, factor: Factor, prior: Blocks) -> None:
        self.factor, self.prior = factor, prior
        raw = factor.rows_about(prior.origin(factor))
        location = prior.location.copy()
        if prior.intercept is not None:  # the origin holds it already
            location[prior.intercept] = 0.0
        self.y: Array = raw[:, -1] - raw[:, :-1] @ location[factor.dense_positions]

        #: The blocks that have columns; a grouping that is kept by level has none.
        self.dense = prior.blocks[factor.lead is not None :]
        self.level_norms = factor.level_norms
        if factor.lead is not None:
            self.level_norms = _times_root(factor.level_norms, prior.blocks[0])
        self.columns = [
            _times_root(raw[:, np.searchsorted(factor.dense_positions, block.index)], block)
            for block in self.dense
        ]
        self.powers, self.classes = _classes(prior)

    def weights(self, xi: Sequence[Array]) -> Array:
        """w from each block's ξ, along the last axis."""
        u = np.empty((*xi[0].shape[:-1], self.factor.n_coef))
        for block, values in zip(self.prior.blocks, xi, strict=True):
            u[..., block.index] = _times_root(values, block, transposed=True)
        u += self.prior.location
        return self.prior.to_weights(u)

    def coordinates(self, w: Array) -> list[Array]:
        """The inverse of `weights`, for a row of w for each draw."""
        u = self.prior.from_weights(w) - self.prior.location
        return [_over_root(u[:, block.index], block) for block in self.prior.blocks]

    def fitted(self, b: int, xi: Array) -> Array:
        """Block b's share of y, for a row of its ξ for each draw."""
        dense = b - (self.factor.lead is not None)
        if dense >= 0:
            return xi @ self.columns[dense].T
        return np.pad(xi * self.level_norms, ((0, 0), (0, len(self.y) - xi.shape[1])))


def _over_root(values: Array, block: Block) -> Array:
    if block.root is None:
        return values
    if block.root.ndim == 1:
        return values / block.root
    return np.asarray(np.linalg.solve(block.root, values.T).T)


def _times_root(values: Array, block: Block, transposed: bool = False) -> Array:
    if block.root is None:
        return values
    if block.root.ndim == 1:
        return values * block.root
    return values @ (block.root.T if transposed else block.root)


def _classes(prior: Blocks) -> tuple[Array, list[Indices]]:
    """log σ and each ρ as multiples of [the scales' logs, 1]; and each block's weights' classes."""
    unit = np.eye(len(prior.scales) + 1)
    log_sigma = math.log(prior.sigma) * unit[-1] if isinstance(prior.sigma, float) else unit[-2]
    powers, classes, scale = [log_sigma], [], 0
    for block in prior.blocks:
        own = block.exponent * unit[scale : scale + len(block.scales)]
        scale += len(own)
        if block.root is None:
            classes.append(np.zeros(len(block.index), dtype=np.intp))
            continue
        ratios = (own if len(own) else 0 * unit[:1]) - log_sigma * (not block.times_sigma)
        classes.append(np.broadcast_to(len(powers) + np.arange(len(ratios)), len(block.index)))
        powers.extend(ratios)
    return np.array(powers), classes


def joined_tables(tables: Sequence[ScaleTable]) -> Tables:
    """A table that several scales share is stored once."""
    distinct = list(dict.fromkeys(tables))
    ends = np.cumsum([0, *(len(table.left) for table in distinct)])
    which = np.array([distinct.index(table) for table in tables], dtype=np.intp)
    columns = (
        np.concatenate([np.empty(0), *(getattr(table, name).ravel() for table in distinct)])
        for name in ("left", "width", "log_scale", "log_density")
    )
    return Tables(len(tables), ORDER, ends[which], ends[which + 1] - 1, *columns)


def significant(rows: Array, tolerance: float) -> Sparse:
    """`rows` without the entries that are below `tolerance` times their column's norm."""
    return Sparse.of(rows * (np.abs(rows) > tolerance * np.linalg.norm(rows, axis=0)))
