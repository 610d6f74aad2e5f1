"""Completing the square. With x = [w; 1], the log density is c − ½·xᵀGx, and G = [[H, g], [gᵀ, k]].

    H = L·Lᵀ,    z = L⁻¹g,    w | θ ~ N(−L⁻ᵀz, H⁻¹),
    log ∫ p dw = c − ½·(k − zᵀz) − log|L| + ½·size·log 2π.

Forming G squares the condition number, which a centred hierarchy with a small scale cannot afford.
Where a pivot shows that digits were lost, L comes from the QR factor of the rows behind G instead,
with the heaviest rows first (Higham, "Accuracy and Stability of Numerical Algorithms", 20.8).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import lapack

from linbayes.analytic.gaussian.cholesky import stacks
from linbayes.models.types import LOG_2PI, Array, Mask

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.batched import Values
    from linbayes.models.pymc.reading.graph import Variable
    from linbayes.models.pymc.reading.model import Reading
    from linbayes.models.pymc.reading.quadratic import Product

#: A pivot that is a smaller share than this of its diagonal entry has lost too many digits.
MIN_PIVOT = 1e-5

#: Below this share, even a QR factor's pivot is rounding.
ZERO_PIVOT = 1e-26

#: Scaled to a unit diagonal, H has no eigenvalue below this unless it is truly indefinite.
MIN_EIGENVALUE = -1e-6

#: Past this size, LAPACK's triangular inverse, one matrix at a time, is the faster.
MAX_STACKED_INVERSE = 12

#: In place of k, so that the bordered factor exists. It changes neither L nor z.
CORNER = 1e300


@dataclass(frozen=True, eq=False)
class Factor:
    """A row for each node."""

    lower: Array
    z: Array
    log_mass: Array
    """−∞ where the density cannot be evaluated."""

    @cached_property
    def from_scores(self) -> Array:
        """T, with [w; 1] = T·[scores; 1]. It holds L⁻ᵀ, and the mean in its last column."""
        count, size = self.z.shape
        T = np.zeros((count, size + 1, size + 1))
        T[:, :-1, :-1], T[:, -1, -1] = _inverse(self.lower).mT, 1.0
        T[:, :-1, -1] = -np.matvec(T[:, :-1, :-1], self.z)
        return T

    def colour(self, scores: Array) -> Array:
        return stacks.solve(self.lower.mT, (scores - self.z)[..., None], lower=False)[..., 0]


class Factoriser:
    def __init__(self, reading: "Reading") -> None:
        self._reading, self._size = reading, reading.block_size
        self._quadratic, self._whole = reading.quadratic, slice(0, reading.block_size + 1)
        self._needs = reading.quadratic.needs
        self._fixed: dict[Product, Array] = {}
        linear = any(f.columns.start < self._size for f in reading.quadratic.remainder.loadings)
        self._has_rows = not linear and all(each.is_square for each in self._quadratic.products)

    def at(self, v: Array) -> Factor:
        return self(self._values(v), len(v))

    def __call__(self, values: "Values", count: int) -> Factor:
        """From the functions of θ at this many nodes."""
        with np.errstate(all="ignore"):
            constant, gram = self._gram(values, count)
            diagonal = gram.diagonal(0, 1, 2).copy()
            gram[:, -1, -1] = CORNER
            lower = stacks.cholesky(gram)
            squares = lower.diagonal(0, 1, 2) ** 2
            squares[:, -1] = diagonal[:, -1] - np.vecdot(lower[:, -1, :-1], lower[:, -1, :-1])
            usable = np.isfinite(constant) & np.isfinite(diagonal).all(axis=1)
            lost = usable & ~(squares >= MIN_PIVOT * diagonal).all(axis=1)
            if self._has_rows and lost.any():
                rows = self._rows(of_nodes(values, self._needs, lost), int(lost.sum()))
                lower[lost] = factor_of_rows(rows)
                squares[lost] = lower[lost].diagonal(0, 1, 2) ** 2
            if (failed := usable & np.isnan(squares).any(axis=1)).any():
                self._require_concave(of_nodes(values, self._needs, failed), int(failed.sum()))
            log_determinant = np.log(squares[:, :-1]).sum(axis=1)
            log_mass = constant - (squares[:, -1] + log_determinant - self._size * LOG_2PI) / 2
        lower[unknown := ~np.isfinite(log_mass)] = np.nan
        log_mass[unknown] = -np.inf
        return Factor(lower[:, :-1, :-1], lower[:, -1, :-1], log_mass)

    def require_determined(self, v: Array) -> None:
        """An error if at this one point the density is flat along some direction of the block."""
        with np.errstate(all="ignore"):
            values = self._values(v[None])
            gram = self._gram(values, 1)[1][0, :-1, :-1]
            if not np.isfinite(gram).all():
                return
            if self._has_rows:
                pivots = factor_of_rows(self._rows(values, 1))[0].diagonal()[:-1] ** 2
                free: Mask = pivots <= ZERO_PIVOT * gram.diagonal()
            else:
                eigenvalues, axes = np.linalg.eigh(_unit_diagonal(gram))
                free = (np.abs(axes[:, eigenvalues < 1e-14]) > 1e-4).any(axis=1)
        if free.any():
            raise ValueError(
                f"The posterior is improper: neither its prior nor the data determine "
                f"{self._reading.block_owners[free.argmax()]}. Give it a proper prior."
            )

    def cost(self, v: Array) -> tuple[int, int]:
        """About how many numbers a node holds, and how many products it forms."""
        program, width = self._reading.density_program, self._size + 1
        entries, products = program.entries + 4 * width**2, program.products + width**3 // 3
        for product in self._quadratic.products:
            precision, left, _ = product.factors(self._values(np.array([v, v])))
            if left.needs or (len(precision) > 1 and precision.shape[1] > 1):
                columns = left.columns.stop - left.columns.start
                entries += 3 * left.size * columns
                products += left.size * columns**2
        return entries, products

    def _values(self, v: Array) -> "Values":
        return self._reading.density_program(self._reading.inputs(v))

    def _gram(self, values: "Values", count: int) -> tuple[Array, Array]:
        """c and G."""
        gram = np.zeros((count, self._size + 1, self._size + 1))
        for product in self._quadratic.products:
            precision, left, right = product.factors(values)
            shared = precision.shape[1] == 1
            if (cross := self._fixed.get(product)) is None:
                a = left.rows(values)
                b = a if left is right else right.rows(values)
                cross = (a if shared else a * precision[:, :, None]).mT @ b
                if not (left.needs or right.needs) and (shared or product.has_fixed_precision):
                    self._fixed[product] = cross
            cross = cross * precision[:, :, None] if shared else cross
            gram[:, left.columns, right.columns] += cross if left is right else cross / 2
            if left is not right:
                gram[:, right.columns, left.columns] += cross.mT / 2
        remainder = self._quadratic.remainder.rows(values, self._whole)[:, 0]
        gram[:, :-1, -1] -= remainder[:, :-1]
        gram[:, -1, :-1] -= remainder[:, :-1]
        return np.broadcast_to(remainder[:, -1], count), gram

    def _rows(self, values: "Values", count: int) -> Array:
        """A, with G = AᵀA."""
        parts = [np.zeros((count, 0, self._size + 1))]
        for product in self._quadratic.products:
            precision, side, _ = product.factors(values)
            rows = side.rows(values, self._whole) * np.sqrt(precision)[:, :, None]
            parts.append(np.broadcast_to(rows, (count, *rows.shape[1:])))
        return np.concatenate(parts, axis=1)

    def _require_concave(self, values: "Values", count: int) -> None:
        for gram in self._gram(values, count)[1][:, :-1, :-1]:
            eigenvalues, axes = np.linalg.eigh(np.nan_to_num(_unit_diagonal(gram)))
            if len(gram) and eigenvalues[0] < MIN_EIGENVALUE:
                name = self._reading.block_owners[np.abs(axes[:, 0]).argmax()]
                raise ValueError(
                    f"The posterior is improper: the log density can grow without bound in {name}. "
                    "Check the sign of each Potential."
                )


def factor_of_rows(rows: Array) -> Array:
    """Lower triangles L with L·Lᵀ = AᵀA, for a stack of A."""
    count, height, width = rows.shape
    order = np.argsort(-np.abs(rows[:, :, : max(width - 1, 1)]).max(axis=2, initial=0.0), axis=1)
    ordered = np.zeros((count, max(height, width), width))
    ordered[:, :height] = rows[np.arange(count)[:, None], order]
    lower = np.linalg.qr(ordered, mode="r").mT
    return np.asarray(lower * np.where(lower.diagonal(0, 1, 2) < 0, -1.0, 1.0)[:, None])


def of_nodes(values: "Values", needs: "frozenset[Variable]", nodes: slice | Mask) -> "Values":
    return {v: values[v] if len(values[v]) == 1 else values[v][nodes] for v in needs}


def _inverse(lower: Array) -> Array:
    if lower.shape[1] <= MAX_STACKED_INVERSE:
        return np.asarray(np.linalg.inv(lower), dtype=float)
    return np.array([lapack.dtrtri(each.T)[0].T for each in lower])


def _unit_diagonal(matrix: Array) -> Array:
    sizes = np.sqrt(np.abs(matrix.diagonal())).clip(1e-150)
    return np.asarray(matrix / np.outer(sizes, sizes))
