"""Maximum likelihood and its classical tests, from the factor alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import poch, stdtr, stdtrit

from linbayes.analytic.gaussian.spectral.chain import LOG_2PI
from linbayes.models.data.batch import Array
from linbayes.models.statistics.factor import Factor, triangle
from linbayes.models.statistics.rank import dependent_columns, require_full_rank


def residual_squares(factor: Factor, w: Array) -> Array:
    """Σ weight · (y − x·w)², for the weights along the last axis of `w`."""
    ends = np.full((*w.shape[:-1], 1), -1.0)
    dense = np.concatenate([w[..., factor.dense_positions], ends], axis=-1)
    residuals = dense @ factor.rows_about(np.zeros(len(factor.shift))).T
    if factor.lead is not None:
        effects = w[..., factor.group_positions(factor.lead)]
        residuals[..., : len(factor.level_norms)] += effects * factor.level_norms
    return np.asarray(np.einsum("...i,...i->...", residuals, residuals))


def log_likelihood(factor: Factor, rss: Array | float, sigma: Array | float) -> Array:
    """log p(y | w, σ), from the residual sum of squares at w."""
    constant = factor.log_precision - factor.n * LOG_2PI
    return np.asarray((constant - rss / np.square(sigma)) / 2 - factor.n * np.log(sigma))


class Solution:
    """Least squares for a factor with no groups. With an intercept, the columns are centred."""

    def __init__(
        self, factor: Factor, intercept: int | None, names: Callable[[], Sequence[str]]
    ) -> None:
        self.factor, self.intercept, width = factor, intercept, factor.n_fixed
        self._origin = np.zeros(width + 1)
        if intercept is not None:
            self._origin[:] = factor.mean
            self._origin[intercept] = 0.0
        rows = factor.rows_about(self._origin)
        require_full_rank(
            rows[:, :-1],
            factor.rounding[:-1],
            factor.n_rows,
            names,
            "so least squares has no unique solution. Drop a column, or use exact() with a proper "
            "prior.",
        )
        # Rows of zeros make the triangle square where there are only as many rows as weights.
        R = triangle(np.vstack([rows, np.zeros((max(width + 1 - len(rows), 0), width + 1))]))
        self._R = R[:width, :width]
        self.coef: Array = solve_triangular(self._R, R[:width, -1], check_finite=False)
        rounding = math.hypot(factor.rounding[-1], *(self.coef * factor.rounding[:-1]))
        if intercept is not None:
            self.coef[intercept] += self._origin[-1] - self._origin[:-1] @ self.coef
        self.freedom = factor.n - width
        self.rss = float(R[-1, -1] ** 2) if abs(R[-1, -1]) > rounding and self.freedom else 0.0

    @property
    def sigma(self) -> float:
        """The root of the unbiased variance, RSS / (N − M)."""
        if not self.freedom:
            raise ValueError(
                f"There are as many columns as rows ({len(self.coef)}), so no residual is left to "
                "estimate the noise from. Drop a column, or use exact() with a proper prior."
            )
        return math.sqrt(self.rss / self.freedom)

    def spread(self, contrasts: Array) -> Array:
        """S with a column for each row c of `contrasts`, such that SᵀS = c (XᵀX)⁻¹ cᵀ."""
        if self.intercept is not None:
            contrasts = contrasts - contrasts[:, [self.intercept]] * self._origin[:-1]
        return np.asarray(solve_triangular(self._R, contrasts.T, trans="T", check_finite=False))

    def student(self, contrasts: Array, noise: Array | float = 0.0) -> "StudentT":
        """Around each contrast's estimate, scaled by its standard error with `noise` · σ² added."""
        spread = self.spread(contrasts)
        errors = self.sigma * np.sqrt(np.einsum("ij,ij->j", spread, spread) + noise)
        return StudentT(contrasts @ self.coef, errors, self.freedom)

    def hypothesis_squares(self, contrasts: Array, values: Array) -> float:
        """How much the residual sum of squares grows under `contrasts` · w = `values`."""
        spread = self.spread(contrasts)
        if len(dependent_columns(spread, 1e-13 * np.linalg.norm(spread, axis=0))):
            raise ValueError(
                "The contrasts are linearly dependent, or one is zero. Drop the redundant ones."
            )
        gaps = contrasts @ self.coef - values
        scores = solve_triangular(np.linalg.qr(spread, mode="r"), gaps, trans="T")
        return float(scores @ scores)

    @cached_property
    def spans_constant(self) -> bool:
        """Whether the columns can form a constant, as a full set of indicators does."""
        if self.intercept is not None:
            return True
        centred = self.factor.rows_about(self.factor.mean)[:, :-1]
        return bool(len(dependent_columns(centred, self.factor.rounding[:-1])))

    @cached_property
    def explained_squares(self) -> float:
        """The fitted values' sum of squares: about their mean if the model spans a constant."""
        rows = self.factor.rows_about(self.factor.mean * self.spans_constant)
        fitted = rows[:, :-1] @ self.coef
        size = float(np.linalg.norm(fitted))
        return size**2 if size > self.factor.rounding[-1] else 0.0


@dataclass(frozen=True, eq=False)
class StudentT:
    """Student t distributions with common degrees of freedom, as `Distributions`."""

    location: Array
    scale: Array
    freedom: float

    @property
    def mean(self) -> Array:
        return self.location

    @property
    def sd(self) -> Array:
        if self.freedom <= 2:
            return np.full(len(self.scale), np.inf)
        return self.scale * math.sqrt(self.freedom / (self.freedom - 2))

    def quantile(self, q: Array) -> Array:
        scores = np.copysign(stdtrit(self.freedom, np.minimum(q, 1 - q)), q - 0.5)
        return np.asarray(self.location + scores[:, None] * self._scale)

    def cdf(self, values: Array, upper: bool = False) -> Array:
        scores = (values - self.location) / self._scale
        return np.asarray(stdtr(self.freedom, -scores if upper else scores))

    def logpdf(self, values: Array) -> Array:
        nu, scores = self.freedom, (values - self.location) / self._scale
        height = np.log(poch(nu / 2, 0.5) / math.sqrt(nu * math.pi) / self._scale)
        return np.asarray(height - (nu + 1) * np.log(np.hypot(1, scores / math.sqrt(nu))))

    @property
    def _scale(self) -> Array:
        """Never quite zero, so that a constant has a CDF too."""
        return np.maximum(self.scale, 1e-150)
