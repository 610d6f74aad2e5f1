"""The coordinates of a nested integral, and where each line's first panels begin and end.

A line breaks at each sharp feature: a hyperprior's knot or narrow peak. Even panels cover its core,
which holds those, the other peaks and the evidence's range. Long panels then reach into its tails.

With x = t − log σ outermost, a feature of t crosses σ's line at log σ = t − x. The integral over
that line then has a feature of its own at each x at which this one meets one of σ's.
"""

import math

import numpy as np

from linbayes.analytic.rules.density import Density
from linbayes.models.shear import Shear
from linbayes.models.types import Array

#: A tail is summed as one exponential from this far past the core, where a rate of 1 leaves e⁻⁴⁰.
#: If some hyperprior's rate is less, it is from the second, so that all but the slowest have died.
REACH, FAR_REACH = 40.0, 140.0

#: A log-normal hyperprior never gets straight, and has fallen by 50 nats at this many of its sds.
PRIOR_REACH = 10.0

#: The core runs so far past its features. Its panels' points are then no more than 0.6 apart, so no
#: mode of the evidence, which is curved over two nats, slips between them.
CORE_MARGIN, CORE_PANEL = 2.0, 12.0

#: A hyperprior's peak is sharp if it is narrower than a third of that.
NARROW = 0.2


class NestedCoordinates:
    """The coordinates from the outermost integral inward, with number `outer` first."""

    def __init__(self, density: Density, outer: int | None) -> None:
        self.density, self.last = density, len(density.hyperparameters) - 1
        self.order = sorted(range(self.last + 1), key=lambda k: k != outer)
        # Shearing is worth it only where log σ is innermost, and a marginal is of θ itself.
        moved = density.relative.moved & (np.arange(self.last + 1) != outer)
        self.shear = Shear(moved & (self.order[-1] == self.last))
        slowest = min(min(each.decay) for each in density.hyperparameters)
        widths = [width for each in density.hyperparameters for _, width in each.modes]
        farthest = max(REACH if slowest >= 1 else FAR_REACH, PRIOR_REACH * max(widths, default=0))
        self._reaches = np.unique([REACH, farthest])

    def theta(self, coordinates: Array) -> Array:
        return self.shear(coordinates[:, np.argsort(self.order)])

    def breaks(self, outer: Array) -> Array:
        """For the next coordinate, a sorted row for each row of the `outer` ones."""
        k = self.order[outer.shape[1]]
        sharp = self._features(k, outer, NARROW)
        ranges = np.tile(self.density.ranges[k], (len(outer), 1))
        if self.density.relative.moved[k] and not self.shear.moved[k]:
            ranges += outer[:, :1] if self.order[0] == self.last else self.density.ranges[-1]
        core = np.hstack([ranges, self._features(k, outer, np.inf)])
        low, high = core.min(axis=1)[:, None] - CORE_MARGIN, core.max(axis=1)[:, None] + CORE_MARGIN
        pieces = math.ceil((high - low).max() / CORE_PANEL)
        even = low + (high - low) * np.linspace(0, 1, pieces + 1)
        return np.sort(np.hstack([even, sharp, low - self._reaches, high + self._reaches]), axis=1)

    def _features(self, k: int, outer: Array, widest: float) -> Array:
        """Where along coordinate `k` each line meets a feature that is no wider than this."""
        features = self._of_prior(k, len(outer), widest)
        if k == self.last:
            crossing = [
                self._of_prior(j, len(outer), widest) - x[:, None]
                for j, x in zip(self.order, outer.T, strict=False)
                if self.shear.moved[j]
            ]
            of_evidence = self.density.ranges[k] if widest == np.inf else []
            return np.hstack([features, *crossing, np.tile(of_evidence, (len(outer), 1))])
        if not self.shear.moved[k]:
            return features
        meetings = features[:, :, None] - self._features(self.last, outer, widest)[:, None]
        return meetings.reshape(len(outer), -1)

    def _of_prior(self, k: int, count: int, widest: float) -> Array:
        own = self.density.hyperparameters[k]
        return np.tile(
            [*own.knots, *(at for at, width in own.modes if width <= widest)], (count, 1)
        )
