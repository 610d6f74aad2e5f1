"""A change of coordinates that lays a ridge along an axis, and whose Jacobian is 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linbayes.models.types import Array, Mask


class Shear(NamedTuple):
    """θ[moved] = y[moved] + shift(y[along]). Any other coordinate of θ is that of y."""

    moved: Mask
    along: int = -1
    shift: Callable[[Array], Array] = np.positive

    @classmethod
    def identity(cls, count: int) -> "Shear":
        return cls(np.zeros(count, dtype=bool))

    def __call__(self, y: Array, sign: float = 1.0) -> Array:
        """θ from y, along the last axis."""
        theta = y.copy(order="K")
        for k in self.moved.nonzero()[0]:
            theta[..., k] += sign * self.shift(y[..., self.along])
        return theta

    def inverse(self, theta: Array) -> Array:
        return self(theta, -1.0)
