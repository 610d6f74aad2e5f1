"""Coordinates y in which to lay a grid over θ."""

import math
from functools import cached_property

import numpy as np

from linbayes.analytic.rules.density import Density, RegressionDensity
from linbayes.models.priors.support import Support
from linbayes.models.types import Array

#: With no residual to hold σ up, a mode could lie this far below the data's own size.
NOISE_REACH = 30.0

#: The stretching of an edge bends the density within this distance of it.
EDGE_REACH = 3.0


class Sheared:
    """With log σ subtracted from the solver's relative coordinates, so that nodes share work."""

    #: The least tail of a marginal that a grid in these coordinates gives to six digits.
    rarest = 1e-6

    def __init__(self, density: Density) -> None:
        self.density, self.sheared = density, density.relative.moved

    def __call__(self, y: Array) -> Array:
        """The log density in these coordinates."""
        return self.density(self.theta(y))

    def theta(self, y: Array) -> Array:
        return self.density.relative(y)

    def partner(self, k: int) -> int | None:
        """The coordinate j with θₖ = yₖ + `shift`(yⱼ), if there is one."""
        return len(self.sheared) - 1 if self.sheared[k] else None

    def shift(self, y: Array) -> Array:
        return y

    def knots(self, k: int) -> list[float]:
        """The values of θₖ at which the density is not smooth in these coordinates."""
        return self.density.hyperparameters[k].knots

    def marks(self, k: int) -> list[float]:
        """Values of a coordinate between which every mode lies."""
        density, ranges = self.density, self.density.ranges
        modes, bends = [at for at, _ in density.hyperparameters[k].modes], list(ranges[k])
        if not isinstance(density, RegressionDensity):
            reach = 0.5 if density.hyperparameters[k].bounds[0] == -math.inf else 3.0
            return [bends[0] - reach, bends[1] + reach]
        if self.sheared[k]:
            modes = [at - end for at in modes for end in ranges[-1]]
        elif density.relative.moved[k]:
            bends = list(ranges[k] + ranges[-1])
        elif k == len(ranges) - 1 and density.problem.ends_with_sigma:
            bends.append(bends[0] - NOISE_REACH * density.solver.landscape.may_fit_exactly)
        return modes + bends

    def squeeze(self, y: Array, k: int) -> tuple[Array, Array | float]:
        """A coordinate brought within its support, and the log of the map's slope."""
        return y, 0.0

    def stretch(self, t: Array, k: int) -> Array:
        """The inverse of `squeeze`."""
        return t


class Lifted(Sheared):
    """θ, but with the solver's ridge laid along an axis."""

    def __init__(self, density: Density) -> None:
        super().__init__(density)
        self.sheared, self._ridge = np.zeros_like(self.sheared), density.problem.ridge

    def theta(self, y: Array) -> Array:
        return y + self._ridge.moved * self.shift(y[..., [self._ridge.along]])

    def partner(self, k: int) -> int | None:
        return self._ridge.along if self._ridge.moved[k] else None

    def shift(self, y: Array) -> Array:
        return self._ridge.shift(y)

    def marks(self, k: int) -> list[float]:
        marks, bends = super().marks(k), self.density.solver.landscape.ranges
        return [
            *marks,
            bends[k, 0] - self._ridge.moved[k] * self.shift(bends[self._ridge.along]).max(),
        ]


class Stretched(Sheared):
    """θ itself, with each support stretched over the whole line.

    Edges, and σ's plateau toward zero, then run along the axes. The price is that nodes share no
    work.
    """

    rarest = 1e-3

    def __init__(self, density: Density) -> None:
        super().__init__(density)
        self.sheared = np.zeros_like(self.sheared)

    @cached_property
    def _supports(self) -> list[Support]:
        return [each.support for each in self.density.hyperparameters]

    def __call__(self, y: Array) -> Array:
        return self.density.on_line(y)

    def theta(self, y: Array) -> Array:
        return self.density.squeeze(y)[0]

    def knots(self, k: int) -> list[float]:
        ends = self._supports[k].ends
        return [at for at in super().knots(k) if min(abs(at - end) for end in ends) > 1e-12]

    def marks(self, k: int) -> list[float]:
        edges = filter(math.isfinite, self._supports[k].ends)
        return super().marks(k) + [edge + side * EDGE_REACH for edge in edges for side in (-1, 1)]

    def squeeze(self, y: Array, k: int) -> tuple[Array, Array | float]:
        return self._supports[k].to_coordinate(y)

    def stretch(self, t: Array, k: int) -> Array:
        return self._supports[k].to_line(t)
