"""The coordinates of a nested integral, and where each line's first panels begin and end."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.rule import Nodes
from linbayes.models.types import Array

#: This far past every bend, the log density is a straight line to within rounding.
REACH = 40.0

#: A tail is summed as one exponential, so where tails are slow, all but the slowest must die first.
FAR_REACH = 140.0

#: The widest first panel where the density bends, so that no second mode slips between nodes.
CORE_PANEL = 12.0

#: A hyperprior's peak narrower than this gets a break of its own.
NARROW = 0.2

#: Panels between these quantiles of a Gaussian need no halving.
GUIDE_QUANTILES = ndtr([-4.0, 0.0, 4.0])


class Marks(NamedTuple):
    """For each line, the points that need a break, and those that only belong within its core."""

    sharp: Array
    soft: Array
    width: float = 0.0
    """Of the widest peak of a hyperprior."""

    def joined(self, other: "Marks") -> "Marks":
        sharp, soft = np.hstack([self.sharp, other.sharp]), np.hstack([self.soft, other.soft])
        return Marks(sharp, soft, max(self.width, other.width))

    def less(self, other: "Marks") -> "Marks":
        def differences(a: Array, b: Array) -> Array:
            return (a[:, :, None] - b[:, None]).reshape(len(a), a.shape[1] * b.shape[1])

        sharp, soft = differences(self.sharp, other.sharp), differences(self.soft, other.soft)
        return Marks(sharp, soft, max(self.width, other.width))


class Nesting:
    """The scales from the outermost integral inward, with the log of scale `outer` first."""

    def __init__(self, density: Density, outer: int | None, guide: Nodes | None) -> None:
        self.density, self.last = density, len(density.hyperparameters) - 1
        self.order = sorted(range(self.last + 1), key=lambda k: k != outer)
        # Shearing is worth it only where log σ is innermost.
        self.sheared = density.relative.moved & (self.order[-1] == self.last)
        if outer is not None:
            self.sheared[outer] = False
        self._unsheared = density.relative.moved & ~self.sheared
        slowest = min(min(scale.decay) for scale in density.hyperparameters)
        self._reach = REACH if slowest >= 1 else FAR_REACH
        self._guided = None if guide is None else [self._from_guide(guide, k) for k in self.order]

    def theta(self, coordinates: Array) -> Array:
        x = coordinates[:, np.argsort(self.order)]
        return x + x[:, -1:] * self.sheared

    def breaks(self, outer: Array) -> Array:
        """For the next coordinate, a sorted row for each row of the `outer` ones."""
        k, density = self.order[outer.shape[1]], self.density
        of_sigma = k == self.last
        marks = self._sigma_marks(outer) if of_sigma else self._own_marks(k, len(outer))
        if self.sheared[k]:
            marks = marks.less(self._sigma_marks(outer))
        if self._guided is not None:
            common = self._guided[outer.shape[1]]
            sharp = marks.sharp.clip(common[0], common[-1])
            return np.sort(np.hstack([np.tile(common, (len(outer), 1)), sharp]), axis=1)
        bends = np.tile(density.ranges[k], (len(outer), 1))
        if self._unsheared[k]:
            bends += outer[:, :1] if self.order[0] == self.last else density.ranges[-1]
        core = np.hstack([bends, marks.sharp, marks.soft])
        low, high = core.min(axis=1, keepdims=True) - 2, core.max(axis=1, keepdims=True) + 2
        pieces = math.ceil((high - low).max() / CORE_PANEL)
        reaches = {REACH, max(self._reach, 10 * marks.width)}
        ends = [end for reach in reaches for end in (low - reach, high + reach)]
        even = low + (high - low) * np.linspace(0, 1, pieces + 1)
        return np.sort(np.hstack([even, marks.sharp, *ends]), axis=1)

    def _from_guide(self, guide: Nodes, k: int) -> Array:
        values = guide.theta[:, k] - guide.theta[:, -1] * self.sheared[k]
        inner = np.quantile(values, GUIDE_QUANTILES, weights=guide.weights, method="inverted_cdf")
        low, high = values.min(), values.max()
        # A quantile may be a node on an edge, and a sliver there would be all rounding error.
        gaps = np.abs(inner[:, None] - self.density.hyperparameters[k].knots).min(
            axis=1, initial=np.inf
        )
        inner = inner[gaps > 1e-4 * (high - low)]
        even = np.linspace(low, high, math.ceil((high - low) / CORE_PANEL) + 1)[1:-1]
        margin = (high - low) / 50
        return np.unique([low - margin, *inner, *even, high + margin])

    def _own_marks(self, k: int, count: int) -> Marks:
        scale = self.density.hyperparameters[k]
        sharp = [*scale.knots, *(at for at, width in scale.modes if width < NARROW)]
        soft = [at for at, _ in scale.modes] + sharp
        width = max((width for _, width in scale.modes), default=0.0)
        return Marks(np.tile(sharp, (count, 1)), np.tile(soft, (count, 1)), width)

    def _sigma_marks(self, outer: Array) -> Marks:
        """Where, along log σ, the data and the hyperpriors of the outer coordinates bend."""
        bends = np.tile(self.density.ranges[-1], (len(outer), 1))
        marks = self._own_marks(self.last, len(outer)).joined(Marks(bends[:, :0], bends))
        for column, k in enumerate(self.order[: outer.shape[1]]):
            if self.sheared[k]:
                at = outer[:, [column]]
                marks = marks.joined(self._own_marks(k, len(outer)).less(Marks(at, at)))
        return marks
