"""The joint density on one unconstrained vector x = (w, v), for rows of such vectors.

    log p(y, x) = log p(y | w, θ) + log p(w | θ) + Σₖ log p(vₖ),    θₖ = tₖ(vₖ).

x holds only the weights that no constraint fixes. Each tₖ and log p(vₖ) is read from a table of
polynomials, so any library can differentiate any hyperprior, a PyMC distribution included.
"""

import numpy as np

from linbayes.inference import density
from linbayes.inference.sampling.native.tables import ORDER, ScaleTable
from linbayes.models.array_api import namespace
from linbayes.models.free_weights import FreeWeights
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Indices

#: Single precision holds this. Only a panel without any density has a larger coefficient.
MAX_COEFFICIENT = 1e30

_EXPONENTS = np.arange(ORDER)[::-1]


class FlatJoint:
    """`order` gives the place in θ of each entry of v."""

    def __init__(self, problem: Problem, order: Indices) -> None:
        self._problem, self._order, self.free = problem, order, FreeWeights(problem)
        self._panels = [
            _PiecewisePolynomials(ScaleTable.of(problem.hyperparameters[k])) for k in order
        ]

    def value(self, x: Array) -> Array:
        """In the library of x."""
        w, theta, hyperpriors, _ = self._split(x)
        return density.log_joint(self._problem, w, theta) + hyperpriors + self.free.log_volume

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        w, theta, hyperpriors, (slopes, prior_slopes) = self._split(x)
        data = density.log_likelihood(self._problem, w, theta)
        prior = density.log_prior(self._problem, w, theta)
        by_v = (data.by_theta + prior.by_theta)[:, self._order] * slopes + prior_slopes
        gradient = np.hstack([self.free.slopes(data.by_weights + prior.by_weights), by_v])
        return data.value + prior.value + hyperpriors + self.free.log_volume, gradient

    def _split(self, x: Array) -> tuple[Array, Array, Array | float, tuple[Array, Array]]:
        """w, θ and Σ log p(v); and the derivatives of t and of log p by each entry of v."""
        count = len(self.free.index)
        w, v = self.free.complete(x[:, :count]), x[:, count:]
        if not self._panels:
            return w, v, 0.0, (v, v)
        found = namespace(x).stack([own.at(v[:, k]) for k, own in enumerate(self._panels)], axis=2)
        t, logs, slopes, prior_slopes = (found[:, row] for row in range(4))
        return w, t[:, self._order.argsort()], logs.sum(axis=1), (slopes, prior_slopes)


class _PiecewisePolynomials:
    def __init__(self, table: ScaleTable) -> None:
        self._left, self._stretch = table.left, 2 / table.width
        self._end = float(table.left[-1] + table.width[-1])
        values = np.stack([table.log_scale, table.log_density], axis=1)
        derivatives = np.zeros(values.shape)
        derivatives[..., 1:] = values[..., :-1] * _EXPONENTS[:-1]
        powers = np.hstack([values, derivatives * self._stretch[:, None, None]])
        self._powers = np.where(
            np.isinf(powers), powers, powers.clip(-MAX_COEFFICIENT, MAX_COEFFICIENT)
        )

    def at(self, v: Array) -> Array:
        """t, log p(v) and their derivatives, shaped (point, 4)."""
        xp = namespace(v)
        left, inside = xp.asarray(self._left), (v >= self._left[0]) & (v <= self._end)
        panel = xp.maximum(xp.searchsorted(left, v, side="right") - 1, 0)
        x = (v - left[panel]) * xp.asarray(self._stretch)[panel] - 1
        total = (xp.asarray(self._powers)[panel] * x[:, None, None] ** _EXPONENTS).sum(axis=2)
        found: Array = xp.where(inside[:, None], total, xp.asarray([0.0, -np.inf, 0.0, 0.0]))
        return found
