"""Completing the square. With x = [w; 1], the log density is c − ½·xᵀGx, and G = [[H, g], [gᵀ, k]].

    H = L·Lᵀ,    z = L⁻¹g,    w | θ ~ N(−L⁻ᵀz, H⁻¹),
    log ∫ p dw = c − ½·(k − zᵀz) − log|L| + ½·size·log 2π.

The levels of the `Layout` are eliminated first, and then its core.

Forming G squares the condition number, which a centred hierarchy with a small scale cannot afford.
Where a pivot shows that digits were lost, L comes from the QR factor of the rows behind G instead:
by modified Gram-Schmidt for the levels, and for the core with the heaviest rows first (Higham,
"Accuracy and Stability of Numerical Algorithms", 19.8 and 20.8).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from linbayes.analytic.gaussian.quadratic import stacks
from linbayes.analytic.gaussian.quadratic.gram import DenseGram, Gram, gram_for
from linbayes.analytic.gaussian.quadratic.layout import Layout
from linbayes.models.pymc.reading.batched import Values, sparse_times
from linbayes.models.types import LOG_2PI, Array, Indices, Mask

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.graph import Variable
    from linbayes.models.pymc.reading.model import Reading

#: A pivot that is a smaller share than this of its diagonal entry has lost too many digits.
MIN_PIVOT = 1e-5

#: The same, where six digits in all are enough.
ROUGH_PIVOT = 1e-8

#: Below this share, even a QR factor's pivot is rounding.
ZERO_PIVOT = 1e-26

#: Scaled to a unit diagonal, H has no eigenvalue below this unless it is truly indefinite.
MIN_EIGENVALUE = -1e-6

#: Past this size, LAPACK's triangular inverse, one matrix at a time, is the faster.
MAX_STACKED_INVERSE = 12

#: Up to this depth, substitution in the levels' border beats a product with their inverses.
MAX_SUBSTITUTED = 3

#: In place of k, so that the bordered factor exists. It changes neither L nor z.
CORNER = 1e300

#: Rows are formed for so many nodes at once that they hold about this many numbers.
ROW_ENTRIES = 2**19


class OutOfNodesError(Exception):
    """See `Factoriser.limited`."""


@dataclass(frozen=True, eq=False)
class Factor:
    """At some nodes. The scores are [Lᵀ, z]·[w; 1], each in the place of its entry of w."""

    layout: Layout
    levels: Array
    """The levels' rows of [Lᵀ, z], folded, and shaped (row, column, node, level)."""
    lower: Array
    """The core's part of L, for each node."""
    z: Array
    log_determinant: Array
    """Of L."""
    log_mass: Array
    """−∞ where the density cannot be evaluated."""

    @cached_property
    def from_scores(self) -> Array:
        """T, folded, with [w; 1] = T·[scores; 1]. It holds L⁻ᵀ, and the mean in its last column."""
        (count, size), depth = self.z.shape, self.layout.depth
        core = np.zeros((count, size + 1, size + 1))
        core[:, :-1, :-1], core[:, -1, -1] = _inverse(self.lower).mT, 1.0
        core[:, :-1, -1] = -np.matvec(core[:, :-1, :-1], self.z)
        if not depth:
            return core
        own = stacks.empty(*self.levels.shape)
        own[:, :depth] = np.eye(depth)[:, :, None, None]
        own[:, depth:] = -(core.mT @ self.levels[:, depth:].swapaxes(1, 2)).swapaxes(1, 2)
        return self._joined(own, np.pad(core, [(0, 0), (0, 0), (depth, 0)]))

    def unfolded(self, nodes: slice) -> Array:
        """T with a column for each score, the levels' first."""
        layout, folded = self.layout, self.from_scores[nodes]
        T = np.zeros((*folded.shape[:2], layout.members.size + len(layout.core) + 1))
        T[:, :, layout.members.size :] = folded[:, :, layout.depth :]
        rows = layout.members[layout.used][:, None]
        columns = layout.level[rows] * layout.depth + np.arange(layout.depth)
        T[:, rows, columns] = folded[:, rows, np.arange(layout.depth)]
        return T

    def colour(self, scores: Array) -> Array:
        layout = self.layout
        core = stacks.solve(self.lower.mT, (scores[:, layout.core] - self.z)[..., None], False)
        core = np.concatenate([core, np.ones((len(core), 1, 1))], axis=1)
        own = self._of_levels(scores) - self._times(layout.depth, core[:, :, 0].T[:, :, None])
        return self._joined(own[:, None], core)[:, :-1, 0]

    def whiten(self, w: Array) -> Array:
        """The inverse of `colour`."""
        layout, scores = self.layout, np.empty(w.shape)
        core = np.column_stack([w[:, layout.core], np.ones(len(w))])
        scores[:, layout.core] = np.vecmat(core[:, :-1], self.lower) + self.z
        own = self._times(0, self._of_levels(w)) + self._times(layout.depth, core.T[:, :, None])
        scores[:, layout.members[layout.used]] = own.swapaxes(0, 1)[:, layout.used]
        return scores

    def _of_levels(self, x: Array) -> Array:
        return np.where(self.layout.used, x[:, self.layout.members], 0.0).swapaxes(0, 1)

    def _times(self, start: int, x: Array) -> Array:
        """Some columns of the levels' rows, times x shaped (column, node, level)."""
        return np.asarray((self.levels[:, start : start + len(x)] * x).sum(axis=1))

    def _joined(self, own: Array, core: Array) -> Array:
        """Rows for [w; 1]: the levels' by back substitution in `own`, and the core's as given."""
        layout = self.layout
        joined = np.empty((len(core), layout.size + 1, core.shape[2]))
        joined[:, np.append(layout.core, -1)] = core
        for i in reversed(range(layout.depth)):
            for j in range(i + 1, layout.depth):
                own[i] -= self.levels[i, j] * own[j]
            own[i] /= self.levels[i, i]
            used = layout.used[i]
            joined[:, layout.members[i, used]] = own[i].transpose(1, 2, 0)[:, used]
        return joined


class Factoriser:
    def __init__(self, reading: "Reading") -> None:
        self._reading, self._size, self._nodes_left = reading, reading.block_size, math.inf
        self._quadratic, self._needs = reading.quadratic, reading.quadratic.needs
        products, remainder = self._quadratic.products, self._quadratic.remainder
        sample = self._values(np.array([reading.start, reading.start]))
        self._gram = gram_for(products, self._size, sample)
        self._dense, self.layout = DenseGram(products, self._size, sample), self._gram.layout
        self._is_linear = any(f.columns.start < self._size for f in remainder.loadings)
        self._has_rows = not self._is_linear and all(each.is_square for each in products)

    @contextmanager
    def limited(self, nodes: float) -> Iterator[None]:
        """Within it, factoring more than this many nodes in all raises `OutOfNodesError`."""
        self._nodes_left = nodes
        try:
            yield
        finally:
            self._nodes_left = math.inf

    def at(self, v: Array) -> Factor:
        return self(self._values(v), len(v))

    def __call__(self, values: Values, count: int, min_pivot: float = MIN_PIVOT) -> Factor:
        """From the functions of θ at this many nodes."""
        self._nodes_left -= count
        if self._nodes_left < 0:
            raise OutOfNodesError
        with np.errstate(all="ignore"):
            constant, levels, core = self._matrix(self._gram, values, count)
            diagonal = _diagonal(levels, core)
            levels, lower, squares = _cholesky(levels, core)
            usable = np.isfinite(constant) & np.isfinite(diagonal).all(axis=1)
            lost = np.flatnonzero(usable & ~(squares >= min_pivot * diagonal).all(axis=1))
            if self._has_rows and len(lost):
                step = ROW_ENTRIES // (len(self._gram.row_levels) * self.layout.width + 1) + 1
                for nodes in np.split(lost, range(step, len(lost), step)):
                    some = of_nodes(values, self._needs, nodes)
                    levels[:, :, nodes], lower[nodes] = self._from_rows(some, len(nodes))
                squares[lost] = _diagonal(levels[:, :, lost], lower[lost]) ** 2
            if (failed := usable & np.isnan(squares).any(axis=1)).any():
                self._require_concave(values, failed.nonzero()[0])
            log_determinant = np.log(squares[:, :-1]).sum(axis=1) / 2
            log_mass = constant - log_determinant - (squares[:, -1] - self._size * LOG_2PI) / 2
        lower[unknown := ~np.isfinite(log_mass)] = np.nan
        levels[:, :, unknown], log_mass[unknown] = np.nan, -np.inf
        parts = lower[:, :-1, :-1], lower[:, -1, :-1], log_determinant, log_mass
        return Factor(self.layout, levels, *parts)

    def require_determined(self, v: Array) -> None:
        """An error if at this one point the density is flat along some direction of the block."""
        with np.errstate(all="ignore"):
            values = self._values(v[None])
            levels, core = self._matrix(self._gram, values, 1)[1:]
            diagonal = _diagonal(levels, core)[0, :-1]
            if not np.isfinite(diagonal).all():
                return
            if (_cholesky(levels, core)[2][0, :-1] > MIN_PIVOT * diagonal).all():
                return
            if self._has_rows:
                pivots = _diagonal(*self._from_rows(values, 1))[0, :-1] ** 2
                order = np.append(self.layout.members, self.layout.core)
                free = order[pivots <= ZERO_PIVOT * diagonal]
            else:
                eigenvalues, axes = self._spectrum(values)
                free = np.flatnonzero((np.abs(axes[:, eigenvalues < 1e-14]) > 1e-4).any(axis=1))
        if len(free):
            raise ValueError(
                f"The posterior is improper: neither its prior nor the data determine "
                f"{self._reading.block_owners[free[0]]}. Give it a proper prior."
            )

    @cached_property
    def cost(self) -> tuple[int, int]:
        """About how many numbers a node holds, and how many products it forms."""
        program = self._reading.density_program
        costs = (program.entries, program.products), self.layout.cost, self._gram.cost
        return sum(each[0] for each in costs), sum(each[1] for each in costs)

    def _values(self, v: Array) -> Values:
        return self._reading.density_program(self._reading.inputs(v))

    def _matrix(self, gram: Gram, values: Values, count: int) -> tuple[Array, Array, Array]:
        """c, and G as `Gram.matrix` has it. Padding has a precision of 1."""
        layout, remainder = gram.layout, self._quadratic.remainder
        levels, core = gram.matrix(values, count)
        for j, used in enumerate(layout.used):
            levels[j, j] += ~used
        columns = slice(0 if self._is_linear else self._size, self._size + 1)
        linear = remainder.rows(values, columns)[:, 0]
        if self._is_linear:
            levels[:, -1] -= (linear[:, layout.members] * layout.used).swapaxes(0, 1)
            core[:, :-1, -1] -= linear[:, layout.core]
            core[:, -1, :-1] -= linear[:, layout.core]
        return np.broadcast_to(linear[:, -1], count), levels, core

    def _from_rows(self, values: Values, count: int) -> tuple[Array, Array]:
        """As `_cholesky`, with no loss of digits."""
        layout, rows, level = self.layout, self._gram.rows(values, count), self._gram.row_levels
        levels = np.zeros((layout.depth, layout.width, count, layout.n_levels))
        for j, used in enumerate(layout.used):
            products = sparse_times(self._within_levels, rows[:, :, j, None] * rows[:, :, j:])
            products[:, :, 0] += ~used
            norms = np.sqrt(products[:, :, :1]).clip(1e-300)
            levels[j, j:] = (products / norms).transpose(2, 0, 1)
            rows[:, :, j:] -= rows[:, :, j, None] * (products / norms / norms)[:, level]
        return levels, factor_of_rows(rows[:, :, layout.depth :])

    @cached_property
    def _within_levels(self) -> sparse.csr_array:
        """Sums the rows of each level."""
        level = self._gram.row_levels
        shape = self.layout.n_levels, len(level)
        return sparse.csr_array((np.ones(len(level)), (level, np.arange(len(level)))), shape)

    def _spectrum(self, values: Values) -> tuple[Array, Array]:
        """Of H at one node, scaled to a unit diagonal."""
        matrix = self._matrix(self._dense, values, 1)[2][0, :-1, :-1]
        sizes = np.sqrt(np.abs(matrix.diagonal())).clip(1e-150)
        return np.linalg.eigh(np.nan_to_num(matrix / np.outer(sizes, sizes)))

    def _require_concave(self, values: Values, nodes: Indices) -> None:
        for node in nodes:
            some = of_nodes(values, self._needs, slice(node, node + 1))
            if self._is_surely_concave(some):
                continue
            eigenvalues, axes = self._spectrum(some)
            if self._size and eigenvalues[0] < MIN_EIGENVALUE:
                name = self._reading.block_owners[np.abs(axes[:, 0]).argmax()]
                raise ValueError(
                    f"The posterior is improper: the log density can grow without bound in {name}. "
                    "Check the sign of each Potential."
                )

    def _is_surely_concave(self, values: Values) -> bool:
        products = self._quadratic.products
        return all(each.is_square and not (values[each.precision] < 0).any() for each in products)


def factor_of_rows(rows: Array) -> Array:
    """Lower triangles L with L·Lᵀ = AᵀA, for a stack of A."""
    count, height, width = rows.shape
    order = np.argsort(-np.abs(rows[:, :, : max(width - 1, 1)]).max(axis=2, initial=0.0), axis=1)
    ordered = np.zeros((count, max(height, width), width))
    ordered[:, :height] = rows[np.arange(count)[:, None], order]
    lower = np.linalg.qr(ordered, mode="r").mT
    return np.asarray(lower * np.where(lower.diagonal(0, 1, 2) < 0, -1.0, 1.0)[:, None])


def of_nodes(values: Values, needs: "frozenset[Variable]", nodes: slice | Mask | Indices) -> Values:
    """What is a broadcast view stays one."""
    found = {v: values[v] for v in needs}
    for v, own in found.items():
        if len(own) > 1:
            some = own[:, *(slice(None if stride else 1) for stride in own.strides[1:])][nodes]
            found[v] = np.broadcast_to(some, (len(some), *own.shape[1:]))
    return found


def _cholesky(levels: Array, core: Array) -> tuple[Array, Array, Array]:
    """The levels' rows of the factor, the core's bordered triangle, and all the pivots."""
    if depth := len(levels):
        if depth <= MAX_SUBSTITUTED:
            small, border = stacks.eliminate(levels[:, :depth], levels[:, depth:])
        else:
            units = np.broadcast_to(np.eye(depth)[:, :, None, None], levels[:, :depth].shape)
            small, inverse = stacks.eliminate(levels[:, :depth], units)
            border = np.matmul(inverse, levels[:, depth:], axes=[(0, 1)] * 3)
        upper = np.tri(depth, dtype=bool).T[:, :, None, None]
        levels[:, :depth], levels[:, depth:] = np.where(upper, stacks.transposed(small), 0), border
        core -= stacks.summed_squares(border)
    corner, core[:, -1, -1] = core[:, -1, -1].copy(), CORNER
    lower = stacks.cholesky(core)
    squares = _diagonal(levels, lower) ** 2
    squares[:, -1] = corner - np.vecdot(lower[:, -1, :-1], lower[:, -1, :-1])
    return levels, lower, squares


def _diagonal(levels: Array, core: Array) -> Array:
    """Shaped (node, entry), with the levels' entries in the order of `Layout.members`."""
    return np.hstack([*(levels[j, j] for j in range(len(levels))), core.diagonal(0, 1, 2)])


def _inverse(lower: Array) -> Array:
    if lower.shape[1] <= MAX_STACKED_INVERSE:
        return np.asarray(np.linalg.inv(lower), dtype=float)
    return np.array([lapack.dtrtri(each.T)[0].T for each in lower])
