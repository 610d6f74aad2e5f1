"""The one map from the real line onto the coordinates at which a hyperprior has any density.

With ends a < b, either of which may be infinite, and softplus(x) = log(1 + eˣ):

    t = v + softplus(a − v) − softplus(v − b).

It is the identity far from both ends. Gaps inside the support are closed up first, and jumped.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from linbayes.models.types import EPS, Array


class Support:
    def __init__(
        self,
        ends: tuple[float, float],
        knots: Sequence[float],
        log_density: Callable[[Array], Array],
    ) -> None:
        self.ends, self._gap_ends, self._gaps = ends, np.empty(0), np.empty(0)
        if len(points := np.unique(knots)) > 1:
            empty = log_density((points[1:] + points[:-1]) / 2) == -np.inf
            self._gap_ends, self._gaps = points[1:][empty], np.diff(points)[empty]
        self._lower, self._upper = ends[0], ends[1] - float(self._gaps.sum())
        self._finite_ends = [end for end in (self._lower, self._upper) if math.isfinite(end)]

    @property
    def is_whole_line(self) -> bool:
        return not (self._finite_ends or len(self._gaps))

    @property
    def middle(self) -> float:
        """A v whose t is well clear of the ends."""
        return float(np.mean(self._finite_ends or [0.0]))

    def to_coordinate(self, v: Array) -> tuple[Array, Array]:
        """t, and log dt/dv."""
        lower, upper, t, log_slope = self._lower, self._upper, v, np.zeros(v.shape)
        if self._finite_ends:
            below, above = np.logaddexp(0, lower - v), np.logaddexp(0, v - upper)
            log_slope = math.log(-math.expm1(lower - upper)) - below - above
            with np.errstate(invalid="ignore"):  # each form keeps its digits beside its own end
                t = np.where(
                    below > above,
                    lower + np.logaddexp(0, v - lower) - above,
                    upper - np.logaddexp(0, upper - v) + below,
                )
            margin = 4 * EPS * (1 + max(map(abs, self._finite_ends)))
            t = np.where(below + above > 0, t, v).clip(lower + margin, upper - margin)
        if len(self._gaps):
            t = t + (t[..., None] > self._gap_ends - self._gaps.cumsum()) @ self._gaps
        return t, log_slope

    def to_line(self, t: Array) -> Array:
        """v, with a t on or beyond an end taken as just inside it."""
        if len(self._gaps):
            t = t - (t[..., None] - self._gap_ends + self._gaps).clip(0, self._gaps).sum(axis=-1)
        t = t.clip(self._lower, self._upper)
        gaps = self._lower - t, t - self._upper
        below, above = (np.log(np.maximum(-np.expm1(gap), EPS)) for gap in gaps)
        return np.asarray(t + below - above)


WHOLE_LINE = Support((-math.inf, math.inf), [], np.zeros_like)


def constrained(supports: Sequence[Support], v: Array) -> tuple[Array, Array]:
    """Each column's t, and the log Jacobian at each row."""
    t, log_jacobian = v.copy(order="F"), np.zeros(len(v))
    for k, support in enumerate(supports):
        if not support.is_whole_line:
            t[:, k], log_slope = support.to_coordinate(v[:, k])
            log_jacobian += log_slope
    return t, log_jacobian
