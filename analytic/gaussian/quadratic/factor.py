"""Completing the square. With x = [w; 1], the log density is c − ½·xᵀGx, and G = [[H, g], [gᵀ, k]].

    H = L·Lᵀ,    z = L⁻¹g,    w | θ ~ N(−L⁻ᵀz, H⁻¹),
    log ∫ p dw = c − ½·(k − zᵀz) − log|L| + ½·size·log 2π.

Forming G squares the condition number, which a centred hierarchy with a small scale cannot afford.
Where a pivot shows that digits were lost, L comes from the rows behind G instead. Where only the
misfit k − zᵀz has cancelled, it is those rows' sum of squares at the mean.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from linbayes.analytic.gaussian.quadratic.matrix import BlockMatrix
from linbayes.analytic.gaussian.solver import ImproperError
from linbayes.analytic.gaussian.sweeps import chunk_size
from linbayes.models.cholesky import Cholesky
from linbayes.models.pymc.reading.graphs.batched import Values
from linbayes.models.types import EPS, LOG_2PI, Array, Indices, Mask

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.graphs.graph import Variable
    from linbayes.models.pymc.reading.model import Reading

#: A pivot that is a smaller share than this of its diagonal entry has lost too many digits.
MIN_PIVOT = 1e-5

#: The same, where six digits in all are enough.
ROUGH_PIVOT = 1e-8

#: Below the first share a pivot is rounding; and below the second, even one found from the rows.
ZERO_PIVOT, ZERO_PIVOT_OF_ROWS = 1e-13, 1e-26

#: Unless H is truly indefinite, this share of its diagonal makes up for any rounding.
MAX_ROUNDING = 1e-6


class OutOfNodesError(Exception):
    """See `Factoriser.limited`."""


@dataclass(frozen=True, eq=False)
class BlockGaussian:
    """At some nodes. Each score is in the place of its entry of w."""

    cholesky: Cholesky
    log_mass: Array
    """−∞ where the density cannot be evaluated. The factor is then NaN."""

    @property
    def log_determinant(self) -> Array:
        """Of L."""
        return self.cholesky.log_determinant

    def colour(self, scores: Array) -> Array:
        return self.cholesky.colour(scores, np.ones((len(scores), 1)))

    def whiten(self, w: Array) -> Array:
        return self.cholesky.whiten(w, np.ones((len(w), 1)))


class Factoriser:
    def __init__(self, reading: "Reading") -> None:
        self._reading, self._size, self._nodes_left = reading, reading.block_size, math.inf
        self._needs, sample = reading.quadratic.needs, self._values(np.tile(reading.start, (2, 1)))
        self.matrix = BlockMatrix(reading.quadratic, self._size, sample)
        self.pattern = self.matrix.pattern

    @contextmanager
    def limited(self, nodes: float) -> Iterator[None]:
        """Within it, factoring more than this many nodes in all raises `OutOfNodesError`."""
        self._nodes_left = nodes
        try:
            yield
        finally:
            self._nodes_left = math.inf

    def at(self, v: Array) -> BlockGaussian:
        return self(self._values(v), len(v))

    @np.errstate(all="ignore")
    def __call__(self, values: Values, count: int, min_pivot: float = MIN_PIVOT) -> BlockGaussian:
        """From the functions of θ at this many nodes."""
        self._nodes_left -= count
        if self._nodes_left < 0:
            raise OutOfNodesError
        constant, (factor, diagonal) = self.matrix.constant(values), self._factor(values, count)
        usable = np.isfinite(constant) & np.isfinite(diagonal).all(axis=0)
        share = (factor.diagonal() ** 2 / diagonal[:-1]).min(axis=0, initial=1.0)
        self._require_concave(values, np.flatnonzero(usable & ~(share > 0)))
        if self.matrix.has_rows:
            # The mean's rounding adds about k·ε²/share to its sum of squares.
            lost = usable & ~(share >= min_pivot * np.maximum(EPS * diagonal[-1], 1.0))
            cancelled = usable & ~lost & ~(factor.corner[:, 0, 0] >= min_pivot * diagonal[-1])
            for nodes, some in self._in_chunks(values, lost):
                rows = self.matrix.rows.at(some, len(nodes))
                factor.put(nodes, Cholesky.of_rows(self.pattern, *rows))
            for nodes, some in self._in_chunks(values, cancelled):
                (residuals,) = factor.take(nodes).slopes(*self.matrix.rows.at(some, len(nodes)))
                factor.corner[nodes, 0, 0] = np.einsum("rn,rn->n", residuals, residuals)
        else:  # rounding may then lower the mass, but never raise it
            factor.corner[:, 0, 0] += 4 * EPS * np.abs(diagonal[-1])
            usable &= share > ZERO_PIVOT
        log_mass = constant - factor.log_determinant
        log_mass -= (factor.corner[:, 0, 0] - self._size * LOG_2PI) / 2
        unknown = np.flatnonzero(~(usable & np.isfinite(log_mass)))
        factor.values[:, unknown], factor.end[unknown], log_mass[unknown] = np.nan, np.nan, -np.inf
        return BlockGaussian(factor, log_mass)

    @np.errstate(all="ignore")
    def require_determined(self, v: Array) -> None:
        """An error if at this one point the density is flat along some direction of the block."""
        values = self._values(v[None])
        (factor, diagonal), least = self._factor(values, 1), ZERO_PIVOT
        if not np.isfinite(diagonal).all():
            return
        if (factor.diagonal() ** 2 > MIN_PIVOT * np.abs(diagonal[:-1])).all():
            return
        self._require_concave(values, np.arange(1))
        if self.matrix.has_rows:
            factor = Cholesky.of_rows(self.pattern, *self.matrix.rows.at(values, 1))
            least = ZERO_PIVOT_OF_ROWS
        if (free := ~(factor.diagonal() ** 2 > least * diagonal[:-1])).any():
            raise ImproperError(
                "The posterior is improper: neither its prior nor the data determine "
                f"{self._first_owner(free)}. Give it a proper prior."
            )

    def _values(self, v: Array) -> Values:
        return self._reading.density_program(self._reading.inputs(v))

    def _factor(self, values: Values, count: int, jitter: float = 0.0) -> tuple[Cholesky, Array]:
        """And G's diagonal, shaped (column, node)."""
        entries = self.matrix.values(values, count)
        diagonal = entries[self.pattern.start]
        if jitter:
            entries[self.pattern.start] += jitter * np.abs(diagonal) + 1e-300
        return Cholesky.of_matrix(self.pattern, entries), diagonal

    def _in_chunks(self, values: Values, chosen: Mask) -> Iterator[tuple[Indices, Values]]:
        """Some of the nodes, so few at a time that there is room for their rows."""
        if len(nodes := chosen.nonzero()[0]):
            step = chunk_size(self.matrix.rows.entries)
            for own in np.split(nodes, range(step, len(nodes), step)):
                yield own, of_nodes(values, self._needs, own)

    def _require_concave(self, values: Values, nodes: Indices) -> None:
        if not len(nodes):
            return
        some, products = of_nodes(values, self._needs, nodes), self._reading.quadratic.products
        if all(each.is_square and not (some[each.precision] < 0).any() for each in products):
            return
        failed = ~(self._factor(some, len(nodes), MAX_ROUNDING)[0].diagonal() > 0)
        if failed.any():
            raise ImproperError(
                "The posterior is improper: the log density can grow without bound in "
                f"{self._first_owner(failed)}. Check the sign of each Potential."
            )

    def _first_owner(self, marked: Mask) -> str:
        """The variable behind the first column that is marked at any node."""
        return self._reading.block_owners[int(self.pattern.order[marked.any(axis=1).argmax()])]


def of_nodes(values: Values, needs: "frozenset[Variable]", nodes: slice | Mask | Indices) -> Values:
    """What is a broadcast view stays one."""
    found = {v: values[v] for v in needs}
    for v, own in found.items():
        if len(own) > 1:
            some = own[:, *(slice(None if stride else 1) for stride in own.strides[1:])][nodes]
            found[v] = np.broadcast_to(some, (len(some), *own.shape[1:]))
    return found
