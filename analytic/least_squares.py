"""Maximum likelihood and its classical tests, from the factor alone.

With [X y] = Q·[[R, c], [0, r]]: ŵ = R⁻¹c, RSS = r², and a contrast a has the standard error
σ̂·|R⁻ᵀa|, with σ̂² = RSS / (N − M). Source: Björck, "Numerical Methods for Least Squares Problems".
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from linbayes.analytic.gaussian.functions import Selection
from linbayes.analytic.mixture.distributions import Matrix, StudentT
from linbayes.models.statistics.factor import QRFactor, Statistics, triangle
from linbayes.models.statistics.rank import dependent_columns, require_full_rank
from linbayes.models.types import LOG_2PI, Array


def residual_squares(statistics: Statistics, w: Array) -> Array:
    """Σ weight · (y − x·w)², for the weights along the last axis of `w`."""
    origin = np.zeros(statistics.n_fixed + 1)
    return statistics.residual_squares(w.reshape(-1, w.shape[-1]), origin)[0].reshape(w.shape[:-1])


def log_likelihood(factor: Statistics, rss: Array | float, sigma: Array | float) -> Array:
    """log p(y | w, σ), from the residual sum of squares at w."""
    constant = factor.log_precision - factor.n * LOG_2PI
    return np.asarray((constant - rss / np.square(sigma)) / 2 - factor.n * np.log(sigma))


class Solution:
    """Least squares for a factor with no groups. With an intercept, the columns are centred."""

    def __init__(
        self, factor: QRFactor, intercept: int | None, names: Callable[[], Sequence[str]]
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

    def student(self, contrasts: Array, noise: Array | float = 0.0) -> "Estimates":
        """Around each contrast's estimate, scaled by its standard error with `noise` · σ² added."""
        spread = self.spread(contrasts)
        errors = self.sigma * np.sqrt(np.einsum("ij,ij->j", spread, spread) + noise)
        added = np.broadcast_to(noise, len(errors))
        return Estimates(contrasts @ self.coef, errors, self.freedom, self, contrasts, added)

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
        return self.intercept is not None or self.factor.spans_constant

    @cached_property
    def explained_squares(self) -> float:
        """The fitted values' sum of squares: about their mean if the model spans a constant."""
        rows = self.factor.rows_about(self.factor.mean * self.spans_constant)
        fitted = rows[:, :-1] @ self.coef
        size = float(np.linalg.norm(fitted))
        return size**2 if size > self.factor.rounding[-1] else 0.0


@dataclass(frozen=True, eq=False)
class Estimates(StudentT):
    """The t of some contrasts, each with `noise` · σ² of its own, as a `Multivariate`."""

    solution: Solution
    contrasts: Array
    noise: Array

    def take(self, rows: Selection) -> "Estimates":
        return self.solution.student(self.contrasts[rows], self.noise[rows])

    def combine(self, matrix: "Matrix") -> "Estimates":
        return self.solution.student(matrix @ self.contrasts, matrix**2 @ self.noise)

    def covariance(self) -> Array:
        if self.freedom <= 2:
            return np.full((len(self.noise),) * 2, np.inf)
        spread, variance = self.solution.spread(self.contrasts), self.solution.sigma**2
        inflation = self.freedom / (self.freedom - 2)
        return np.asarray((spread.T @ spread + np.diag(self.noise)) * variance * inflation)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        spread = self.solution.spread(self.contrasts)
        errors = rng.standard_normal((n, len(spread))) @ spread
        errors += rng.standard_normal(errors.shape) * np.sqrt(self.noise)
        sigmas = self.solution.sigma * np.sqrt(self.freedom / rng.chisquare(self.freedom, (n, 1)))
        return np.asarray(self.location + sigmas * errors)
