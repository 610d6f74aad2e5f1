"""Coordinates for an `LKJCholeskyCov`: its log sds, and the logits of its partial correlations.

PyMC's own are the entries of the root L, with logs on the diagonal. Those form a funnel, since a
whole row shrinks with its sd. Along a row, from the sd r₀, with u half a logit:

    Lⱼ = rⱼ·tanh uⱼ,    rⱼ₊₁ = rⱼ / cosh uⱼ,    and the diagonal entry is the last r.

Each step, from (log rⱼ, uⱼ) to (Lⱼ, log rⱼ₊₁), has the Jacobian rⱼ.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from linbayes.models.pymc.reading.theta.coordinates import Coordinate
from linbayes.models.types import Array


@dataclass(frozen=True)
class Covariances:
    """Points are shaped (point, entry of v)."""

    places: dict[str, slice]
    """Where each such variable's packed lower triangle lies in v."""

    @np.errstate(over="ignore", invalid="ignore")
    def packed(self, v: Array) -> tuple[Array, Array]:
        """PyMC's coordinates, and the log Jacobian."""
        result, log_jacobian = v.copy(), np.zeros(len(v))
        for _, row, last in self._rows():
            for j in range(last - row, last):
                u, log_norm = v[:, j] / 2, result[:, last]
                result[:, j] = np.exp(log_norm) * np.tanh(u)
                log_jacobian += log_norm - math.log(2)
                log_norm -= np.logaddexp(u, -u) - math.log(2)
        return result, log_jacobian

    def unpacked(self, packed: Array) -> Array:
        """The inverse of `packed`."""
        v = packed.copy()
        for _, row, last in self._rows():
            for j in reversed(range(last - row, last)):
                norm = np.exp(v[:, last])
                v[:, j] = 2 * np.arcsinh(packed[:, j] / norm)
                v[:, last] = np.log(np.hypot(norm, packed[:, j]))
        return v

    @property
    def coordinates(self) -> dict[int, Coordinate]:
        """By their places in v, and named as PyMC's deterministics where they are those."""
        found = {}
        for name, row, last in self._rows():
            found[last] = Coordinate(f"{name}_stds[{row}]", 0.0)
            for j in range(row):
                label = f"{name}{'_partial' * (j > 0)}_corr[{row}, {j}]"
                found[last - row + j] = Coordinate(label, -1.0, 1.0)
        return found

    def _rows(self) -> Iterator[tuple[str, int, int]]:
        """Each row's variable, its number, and the place of its diagonal entry."""
        for name, at in self.places.items():
            for row in range(math.isqrt(2 * (at.stop - at.start))):
                yield name, row, at.start + row * (row + 3) // 2
