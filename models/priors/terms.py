"""A prior as numbers: blocks of weights, each flat, fixed, or multiplied by a scale."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linbayes.models.data.batch import Array, Indices
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.statistics.factor import Factor


@dataclass(frozen=True)
class Block:
    """u[index] = location[index] + s · root · ξ, with ξ standard normal.

    s is `scale` to the power `exponent`, or 1 without a scale; times σ if `times_sigma`.
    """

    index: Indices
    root: Array | None
    """Standard deviations, or a square matrix with root · rootᵀ the covariance. None if flat."""
    scales: tuple[Scale, ...] = ()
    """No scale, one for the whole block, or one for each of its weights."""
    times_sigma: bool = False
    exponent: float = 1.0

    @property
    def correlated(self) -> bool:
        return self.root is not None and self.root.ndim == 2

    def without(self, index: Indices) -> "Block":
        """The marginal prior of the weights other than those at `index`."""
        assert self.root is not None
        kept = ~np.isin(self.index, index)
        root = self.root[kept]
        if root.ndim == 2:
            root = np.linalg.qr(root.T, mode="r").T
        return replace(self, index=self.index[kept], root=root)


@dataclass(frozen=True)
class Blocks:
    """The prior of a model, in the data's units.

    The blocks describe u, which is w but for a centred intercept: u[intercept] = w[intercept] +
    centre · w. A grouping that the factor keeps by level is the first block.
    """

    blocks: tuple[Block, ...]
    location: Array
    sigma: Scale | float
    intercept: int | None
    centre: Array | None
    """The means of the fixed columns, with 0 at the intercept and at the group effects."""

    @cached_property
    def scales(self) -> tuple[Scale, ...]:
        """The unknown scales, in the order of their blocks, and σ last."""
        of_blocks = tuple(scale for block in self.blocks for scale in block.scales)
        return (*of_blocks, self.sigma) if isinstance(self.sigma, Scale) else of_blocks

    @cached_property
    def flat_index(self) -> Indices:
        flat = [block.index for block in self.blocks if block.root is None]
        return np.concatenate(flat) if flat else np.empty(0, dtype=np.intp)

    @property
    def proper(self) -> bool:
        return not len(self.flat_index) and all(s.hyperprior.proper for s in self.scales)

    def origin(self, factor: Factor) -> Array:
        """What to subtract from the factor's [X y] to centre it, the intercept's location too."""
        origin = np.zeros(len(factor.shift))
        if self.centre is not None:
            origin[: factor.n_fixed] = self.centre[: factor.n_fixed]
        if self.intercept is not None:
            origin[-1] = self.location[self.intercept]
        return origin

    def to_weights(self, u: Array) -> Array:
        """w from u, along the last axis."""
        return self._shift_intercept(u, -1.0)

    def from_weights(self, w: Array) -> Array:
        """u from w, along the last axis."""
        return self._shift_intercept(w, 1.0)

    def _shift_intercept(self, values: Array, sign: float) -> Array:
        if self.centre is None:
            return values
        shifted = values.copy()
        shifted[..., self.intercept] += sign * (values @ self.centre)
        return shifted
