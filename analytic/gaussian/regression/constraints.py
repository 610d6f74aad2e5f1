"""The sparse factor's Gaussian under intrinsic priors, which are pinned so that it can be factored.

Two more sets of columns in the border undo that. With λ imaginary, and the pins x_p,

    δ(Bx) ∝ ∫ exp(−λᵀBx) dλ,    exp(+½‖x_p‖²) ∝ ∫ exp(−½‖μ‖² − μᵀx_p) dμ.

The first imposes the constraints, and the second takes the pins out of the prior. Their block of
the corner is F·J·Fᵀ, where F is triangular and J is −1 for λ and +1 for μ. They are eliminated as
any Gaussian unknown is, but for those signs. With no data |F| = 1, so the prior's normalising
constant stays that of the pinned precision.
"""

import zlib

import numpy as np
from scipy import sparse

from linbayes.models.cholesky import Cholesky, SparseRows
from linbayes.models.stacks import cholesky, solve_triangles
from linbayes.models.types import Array, Indices


class Constrained:
    """As a `Cholesky` whose border is v alone. That of `factor` is v, λ and μ."""

    def __init__(self, factor: Cholesky, constraints: sparse.csr_array, pins: Indices) -> None:
        self._factor, self._B, self._pins, count = factor, constraints, pins, len(pins)
        self._width = width = factor.corner.shape[1] - 2 * count
        C = np.triu(factor.corner) + np.triu(factor.corner, 1).mT
        self._signs, lam, mu = np.repeat([-1.0, 1.0], count), np.s_[width:-count], np.s_[-count:]
        of_lambda = cholesky(-C[:, lam, lam])
        across = -solve_triangles(_finite(of_lambda), C[:, lam, mu], lower=True).mT
        of_mu = cholesky(C[:, mu, mu] + across @ across.mT)
        F = np.block([[of_lambda, np.zeros(across.shape)], [across, of_mu]])
        self._F = _finite(F)
        self._g = solve_triangles(self._F, C[:, width:, :width], lower=True)
        self.corner: Array = C[:, :width, :width] - (self._g.mT * self._signs) @ self._g
        self.log_determinant = factor.log_determinant + np.log(F.diagonal(0, 1, 2)).sum(axis=1)
        self._last: tuple[Array, Array, Array] | None = None

    def slopes(self, rows: SparseRows, entries: Array) -> Array:
        on_v, t = self._on_border(rows, entries)
        return np.asarray((on_v - (self._g.mT * self._signs) @ t).transpose(1, 2, 0))

    def variances(self, rows: SparseRows, entries: Array) -> Array:
        change = self._signs @ self._on_border(rows, entries)[1] ** 2
        return np.asarray((self._factor.variances(rows, entries) + change.T).clip(0))

    def covariance(self, rows: SparseRows, entries: Array, weights: Array) -> Array:
        t = np.concatenate(self._on_border(rows, entries)[1])
        change = (t.T * np.outer(weights, self._signs).ravel()) @ t
        return np.asarray(self._factor.covariance(rows, entries, weights) + change)

    def colour(self, scores: Array, v: Array) -> Array:
        """The scores that the constraints would discard, as a standard normal ρ, give μ."""
        count, shift = len(self._pins), np.matvec(self._g, v)
        free = self._factor.colour(scores, np.hstack([v, np.zeros((len(v), 2 * count))]))
        off = solve_triangles(self._F[:, :count, :count], (free @ self._B.T)[..., None], True)[
            ..., 0
        ]
        rho = off - shift[:, :count]
        return self._factor.colour(scores, self._border(v, off, rho - shift[:, count:]))

    def whiten(self, x: Array, v: Array) -> Array:
        """`colour` forgets one score for each constraint. It is drawn, as a function of x."""
        count, shift = len(self._pins), np.matvec(self._g, v)
        rng = np.random.default_rng(zlib.crc32(x.tobytes()))
        mu = rng.standard_normal((len(x), count)) - x[:, self._pins]
        scaled = np.vecmat(mu, self._F[:, count:, count:])
        off = scaled + shift[:, count:] + shift[:, :count]
        return self._factor.whiten(x, self._border(v, off, scaled))

    def _border(self, v: Array, for_lambda: Array, for_mu: Array) -> Array:
        """[v, λ, μ], from Fᵀ·[λ; μ]."""
        both = np.hstack([for_lambda, for_mu])[..., None]
        return np.hstack([v, solve_triangles(self._F.mT, both, lower=False)[..., 0]])

    def _on_border(self, rows: SparseRows, entries: Array) -> tuple[Array, Array]:
        """The slopes on v, and F⁻¹ times those on λ and μ. Shaped (node, column, row)."""
        if self._last is None or self._last[0] is not entries:
            slopes = self._factor.slopes(rows, entries).transpose(2, 0, 1)
            t = solve_triangles(self._F, slopes[:, self._width :], lower=True)
            self._last = entries, slopes[:, : self._width], t
        return self._last[1:]


def _finite(triangles: Array) -> Array:
    """With I for a factor that failed, whose node has no evidence."""
    failed = ~np.isfinite(triangles).all(axis=(1, 2), keepdims=True)
    return np.where(failed, np.eye(triangles.shape[1]), triangles)
