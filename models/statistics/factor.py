"""`Statistics`, all that a posterior needs of the rows; and their square root, the `QRFactor`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack, lstsq

from linbayes.models.array_api import namespace
from linbayes.models.data.batch import Batch
from linbayes.models.types import EPS, Array, Indices, Mask

if TYPE_CHECKING:
    from scipy import sparse


#: On fewer entries than this, which fit the cache, the unblocked QR is two or three times as quick.
MIN_BLOCKED = 2**12

#: A column counts as a combination of others if they leave less than this share of its norm.
SPAN_TOLERANCE = 1e-8


class PartKinds(NamedTuple):
    """What each part of the statistics is made of."""

    keys: Indices
    """Shaped (part, field). The first field is the stratum, and any others are the noise's own."""
    n: Array
    """Its share of the observations."""

    @property
    def stratum(self) -> Indices:
        return self.keys[:, 0]

    def by_stratum(self, squares: Array, size: int = 0) -> tuple[Array, Array]:
        """Each stratum's sum of squares, from those of the parts; and its observations."""
        counted = np.where(self.n > 0, squares, 0.0)
        return np.bincount(self.stratum, counted, size), np.bincount(self.stratum, self.n, size)


class Statistics(ABC):
    """The weighted cross-products of [Z 1 X y], for group indicators Z and fixed columns X."""

    n: float
    """The number of observations, repeats included."""
    n_rows: int
    log_precision: float
    """Σ counts · log weights: the weights' share of the likelihood's constant."""
    group_sizes: tuple[int, ...]
    absorbed: int | None
    """Which grouping is kept by level, if one is."""
    slope_moments: Array
    """For each grouping, the weighted mean of its variable and the sum of squares about it."""
    kept: Batch | None = None
    """The rows that a correlated noise needs as they are, to predict or to join later ones."""

    @property
    @abstractmethod
    def n_fixed(self) -> int: ...

    @property
    def n_coef(self) -> int:
        return self.n_fixed + sum(self.group_sizes)

    def group_positions(self, grouping: int) -> Indices:
        """Where a grouping's effects lie along the coefficients."""
        start = self.n_fixed + sum(self.group_sizes[:grouping])
        return np.arange(start, start + self.group_sizes[grouping])

    @property
    @abstractmethod
    def fixed(self) -> "QRFactor":
        """The factor of [1 X y] alone."""

    @property
    def parts(self) -> tuple["Statistics", ...]:
        """The statistics that the noise combines; see `parts`."""
        return (self,)

    @cached_property
    def kinds(self) -> PartKinds:
        return PartKinds(np.zeros((1, 1), dtype=np.intp), np.array([float(self.n)]))

    def check(self) -> None:  # noqa: B027
        """Once all the rows are in: raise if the noise that reduced them cannot fit them."""

    @property
    def whole(self) -> "Statistics":
        """Those of the same rows, in a single part."""
        return self

    @abstractmethod
    def squares(self, w: Array, origin: Array) -> Array:
        """Σ weight · (y − x·w)² for each row of `w`, in the library of `w`.

        `origin` is subtracted from the fixed columns and from y first.
        """

    @abstractmethod
    def residual_squares(self, w: Array, origin: Array) -> tuple[Array, Array]:
        """`squares`, and half its gradient."""

    @abstractmethod
    def merge(self, other: Self) -> Self:
        """The statistics of both sets of rows. Either may lack levels that the other appends."""

    @abstractmethod
    def widened(self, sizes: tuple[int, ...]) -> Self:
        """With levels that have no rows appended, to these `group_sizes`."""


def pooled_slope_moments(a: Array, b: Array, weight_a: float, weight_b: float) -> Array:
    """`Statistics.slope_moments` of two sets of rows, by Chan, Golub and LeVeque's update."""
    share, gap = weight_b and weight_b / (weight_a + weight_b), b[:, 0] - a[:, 0]
    return np.column_stack([a[:, 0] + share * gap, a[:, 1] + b[:, 1] + gap**2 * weight_a * share])


@dataclass(frozen=True)
class QRFactor(Statistics):
    """A few rows with the same weighted cross-products as all the data.

    The columns are [1, X − shift, y − shift], where X holds the fixed columns and then the
    indicators of every grouping but the `absorbed` one. That, Z, is kept by level:

        [Z  1  X − shift  y − shift]  =  Q · ⎡ diag(level_norms)  between ⎤
                                             ⎣        0              R    ⎦

    with Q orthonormal. R is triangular, unless there are fewer rows than columns. In differences of
    rows, the column of ones may vanish.
    """

    R: Array
    shift: Array
    n: float
    n_rows: int
    log_precision: float
    group_sizes: tuple[int, ...]
    absorbed: int | None
    level_norms: Array
    between: Array
    slope_moments: Array
    unweighted_response: tuple[float, float] | None = None
    """The mean and sd of y with repeats counted but not precisions; None if there are none."""

    @classmethod
    def of_root(cls, R: Array, shift: Array, n: float, n_rows: int) -> "QRFactor":
        """With no groups, and nothing known of the rows but their cross-products."""
        between, moments = np.empty((0, R.shape[1])), np.empty((0, 2))
        return cls(R, shift, n, n_rows, 0.0, (), None, np.empty(0), between, moments)

    @property
    def n_fixed(self) -> int:
        return len(self.shift) - 1 - sum(self.group_sizes) + len(self.level_norms)

    @property
    def fixed(self) -> "QRFactor":
        return self._without_groups if self.group_sizes else self

    @cached_property
    def _without_groups(self) -> "QRFactor":
        R, shift = (
            triangle(self.fixed_columns()),
            np.append(self.shift[: self.n_fixed], self.shift[-1]),
        )
        return replace(
            self, R=R, shift=shift, group_sizes=(), absorbed=None, level_norms=np.empty(0),
            between=np.empty((0, R.shape[1])), slope_moments=np.empty((0, 2)),
        )  # fmt: skip

    def fixed_columns(self) -> Array:
        """A new array with [1, the fixed columns, y], shifted, on the factor's rows."""
        return np.column_stack([self._stacked[:, : 1 + self.n_fixed], self._stacked[:, -1]])

    def indicators(self) -> "sparse.csr_array":
        """Every grouping's columns, on the factor's rows."""
        from scipy import sparse

        height, levels = len(self._stacked), len(self.level_norms)
        others = sparse.csr_array(self._stacked[:, 1 + self.n_fixed : -1])
        absorbed = sparse.diags_array(self.level_norms, shape=(height, levels))
        before = sum(self.group_sizes[: self.absorbed])
        return sparse.csr_array(sparse.hstack([others[:, :before], absorbed, others[:, before:]]))

    @cached_property
    def dense_positions(self) -> Indices:
        """Where the columns of X lie along the coefficients."""
        everything = np.arange(self.n_coef)
        if self.absorbed is None:
            return everything
        return np.delete(everything, self.group_positions(self.absorbed))

    @cached_property
    def _stacked(self) -> Array:
        return self.R if self.absorbed is None else np.vstack([self.between, self.R])

    @cached_property
    def total_weight(self) -> float:
        ones = self._stacked[:, 0]
        return float(ones @ ones)

    @cached_property
    def _mean_offset(self) -> Array:
        return np.asarray(self._stacked[:, 0] @ self._stacked[:, 1:] / (self.total_weight or 1.0))

    @cached_property
    def mean(self) -> Array:
        """The weighted means of [X y]."""
        return self.shift + self._mean_offset

    @cached_property
    def sd(self) -> Array:
        """The weighted standard deviations of [X y], with no correction for degrees of freedom."""
        centred = self.rows_about(self.mean)
        return np.asarray(np.sqrt(np.einsum("ij,ij->j", centred, centred) / self.total_weight))

    @cached_property
    def rounding(self) -> Array:
        """The norm below which a remainder of each column of [X y] is only rounding error."""
        spread = 8 * np.sqrt(min(self.R.shape)) * self.sd
        return np.asarray(EPS * np.sqrt(self.total_weight) * (2 * np.abs(self.mean) + spread))

    @cached_property
    def varies(self) -> Mask:
        """Which columns of [X y] are not constant to within their rounding."""
        return np.asarray(self.sd * np.sqrt(self.total_weight) > self.rounding)

    @property
    def response_moments(self) -> tuple[float, float]:
        """The mean and sd of y, with repeats counted but not precisions."""
        return self.unweighted_response or (float(self.mean[-1]), float(self.sd[-1]))

    @cached_property
    def spans_constant(self) -> bool:
        """Whether the fixed columns can form a constant, as a full set of indicators does."""
        if self.absorbed is None and len(self.R) == self.R.shape[1]:
            # The ones come first, so a dependence would leave next to nothing on R's diagonal.
            norms = np.hypot(self.sd, self.mean) * math.sqrt(self.total_weight)
            if np.all((np.abs(self.R.diagonal()[1:]) > 1e-6 * norms)[:-1]):
                return False
        X, ones = self.rows_about(np.zeros(len(self.shift)))[:, : self.n_fixed], self._stacked[:, 0]
        norms = np.sqrt(np.einsum("ij,ij->j", X, X))
        X /= np.where(norms > 0, norms, 1.0)
        fit = lstsq(X, ones, SPAN_TOLERANCE**1.5, check_finite=False, lapack_driver="gelsy")[0]
        return bool(np.linalg.norm(ones - X @ fit) <= SPAN_TOLERANCE * np.linalg.norm(ones))

    def squares(self, w: Array, origin: Array) -> Array:
        return (self._residuals(w, origin)[0] ** 2).sum(axis=1)

    def residual_squares(self, w: Array, origin: Array) -> tuple[Array, Array]:
        (residuals, columns), half_gradient = self._residuals(w, origin), np.empty(w.shape)
        if self.absorbed is not None:
            between = residuals[:, : len(self.between)]
            half_gradient[:, self.group_positions(self.absorbed)] = between * self.level_norms
        half_gradient[:, self.dense_positions] = residuals @ columns
        return np.vecdot(residuals, residuals), half_gradient

    def _residuals(self, w: Array, origin: Array) -> tuple[Array, Array]:
        """Those of the factor's own rows, and the dense columns of those rows."""
        rows = self.rows_about(np.insert(origin, -1, np.zeros(len(self.shift) - len(origin))))
        residuals = w[:, self.dense_positions] @ rows[:, :-1].T - rows[:, -1]
        if self.absorbed is not None:
            count, effects = len(self.between), w[:, self.group_positions(self.absorbed)]
            between = residuals[:, :count] + effects * self.level_norms
            residuals = namespace(w).concat([between, residuals[:, count:]], axis=1)
        return residuals, rows[:, :-1]

    def rows_about(self, origin: Array) -> Array:
        """A new array with [between; R] for the columns [X y] − origin."""
        rows = self._stacked[:, 1:].copy()
        if (
            self.absorbed is None and self.R[0, 0]
        ):  # a centred column is exactly orthogonal to the ones
            rows[0] = self.R[0, 0] * (self.mean - origin)
        else:
            rows += self._stacked[:, :1] * (self.shift - origin)
        return rows

    def merge(self, other: "QRFactor") -> "QRFactor":
        sizes = tuple(map(max, self.group_sizes, other.group_sizes))
        a, b = self.widened(sizes), other.widened(sizes)
        share = b.total_weight and b.total_weight / (a.total_weight + b.total_weight)
        shift = a.mean + share * (b.mean - a.mean)
        a, b = a.shifted(shift), b.shifted(shift)

        # One Givens rotation for each level; what it leaves over joins the rows of R.
        norms = np.hypot(a.level_norms, b.level_norms)
        divisor = np.where(norms > 0, norms, 1.0)
        cos, sin = (a.level_norms / divisor)[:, None], (b.level_norms / divisor)[:, None]
        left_over = (cos * b.between - sin * a.between)[(a.level_norms > 0) & (b.level_norms > 0)]

        return replace(
            a,
            R=triangle(np.vstack([a.R, b.R, left_over])),
            n=a.n + b.n,
            n_rows=a.n_rows + b.n_rows,
            log_precision=a.log_precision + b.log_precision,
            level_norms=norms,
            between=cos * a.between + sin * b.between,
            slope_moments=pooled_slope_moments(
                a.slope_moments, b.slope_moments, a.total_weight, b.total_weight
            ),
            unweighted_response=self._pooled_response(other),
        )

    def _pooled_response(self, other: "QRFactor") -> tuple[float, float] | None:
        if self.unweighted_response is None and other.unweighted_response is None:
            return None
        (mean, sd), (other_mean, other_sd) = self.response_moments, other.response_moments
        share, gap = other.n / (self.n + other.n), other_mean - mean
        variance = (1 - share) * (sd**2 + share * gap**2) + share * other_sd**2
        return mean + share * gap, math.sqrt(variance)

    def shifted(self, shift: Array) -> "QRFactor":
        """The same cross-products, kept about another `shift`."""
        step = np.concatenate([[0.0], self.shift - shift])
        R, between = (rows + rows[:, :1] * step for rows in (self.R, self.between))
        return replace(self, R=R, between=between, shift=shift)

    def widened(self, sizes: tuple[int, ...]) -> "QRFactor":
        if sizes == self.group_sizes:
            return self
        end, insert_at, new_levels = self.n_fixed, [], 0
        for grouping, (old, new) in enumerate(zip(self.group_sizes, sizes, strict=True)):
            if grouping == self.absorbed:
                new_levels = new - old
            else:
                end += old
                insert_at += [end] * (new - old)
        at = np.array(insert_at, dtype=np.intp)
        return replace(
            self,
            R=np.insert(self.R, at + 1, 0.0, axis=1),
            shift=np.insert(self.shift, at, 0.0),
            group_sizes=sizes,
            level_norms=np.pad(self.level_norms, (0, new_levels)),
            between=np.pad(np.insert(self.between, at + 1, 0.0, axis=1), ((0, new_levels), (0, 0))),
        )


def triangle(rows: Array) -> Array:
    """Householder's R, overwriting `rows`.

    Fewer rows than columns would not get any fewer, so then only the first column is reduced.
    """
    n, width = rows.shape
    if n >= width:
        if rows.size < MIN_BLOCKED:
            reduced = lapack.dgeqrf(rows, overwrite_a=True)[0]
        else:
            reduced = lapack.dgeqrt(min(width, 32), rows, overwrite_a=True)[0]
        return _without_idle_rows(np.triu(reduced[:width]))
    reflector = rows[:, 0].copy()
    norm = float(np.linalg.norm(reflector))
    if norm > 0:
        reflector[0] += np.copysign(norm, reflector[0])
        rows -= np.outer(reflector / (norm * abs(reflector[0])), reflector @ rows)
        rows[1:, 0] = 0.0
    return rows


def _without_idle_rows(R: Array) -> Array:
    """With zeros in each row whose pivot is zero, as in Cholesky's factor.

    A column of zeros, such as the shifted intercept, gets no reflection. Its row of R would then be
    a row of the data, which a saved fit must not hold.
    """
    idle = R.diagonal() == 0
    left_over = R[idle]
    if not left_over.any():
        return R
    R[idle] = 0.0
    return np.asarray(lapack.dtpqrt(0, min(len(R), 32), R, left_over, overwrite_a=True)[0])
