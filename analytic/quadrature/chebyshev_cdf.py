"""The CDF and quantiles of a density that is known on Chebyshev panels.

On each panel the density is Σ cₙ·Tₙ(x), whose antiderivative is another such sum (Trefethen,
"Approximation Theory and Approximation Practice"). Beyond the panels it falls exponentially.
"""

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import ndtri

from linbayes.analytic.quadrature.panels import MAX_ROUNDS, NODES, Integrals, Panels
from linbayes.analytic.rules.rule import MAX_SCORE
from linbayes.models.types import Array, Indices

#: Newton's method has converged after a step this small, on a panel that runs from −1 to 1.
LAST_STEP = 1e-11

_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(NODES, len(NODES) - 1))
_TO_ANTIDERIVATIVE = chebyshev.chebint(_TO_CHEBYSHEV, lbnd=-1)
_TO_CUMULATIVE = chebyshev.chebvander(NODES, len(NODES)) @ _TO_ANTIDERIVATIVE


class Marginals:
    """One distribution for each line of some integrals. Only `quantile` serves more than one."""

    def __init__(self, integrals: Integrals) -> None:
        panels = Panels._make(np.concatenate(part) for part in zip(*integrals.panels, strict=True))
        order = np.lexsort((panels.left, panels.line))
        self._line, self._left, self._right, logs = Panels._make(a[order] for a in panels)
        self._ends, self._rates = integrals.ends, integrals.rates
        self._tails = np.exp(integrals.log_tails - integrals.logs[:, None])
        self._half = (self._right - self._left) / 2
        values = np.exp(logs - integrals.logs[self._line, None]) * self._half[:, None]
        self._density = _TO_CHEBYSHEV @ values.T
        self._antiderivative = _TO_ANTIDERIVATIVE @ values.T
        self._cumulative = values @ _TO_CUMULATIVE.T
        mass = self._cumulative[:, -1]
        before = np.cumsum(mass) - mass
        first = self._line.searchsorted(self._line)
        self._before = before - before[first] + self._tails[self._line, 0]

    def __len__(self) -> int:
        return len(self._ends)

    def pdf(self, t: Array) -> Array:
        panel, position = self._locate(t)
        inside = (t >= self._left[panel]) & (t <= self._right[panel])
        values = chebyshev.chebval(position, self._density[:, panel], tensor=False)
        tails = self._tail_masses(t) * self._rates[0] * (self._past_ends(t) > 0)
        return np.asarray(np.maximum(values, 0) / self._half[panel] * inside + tails.sum(axis=-1))

    def cdf(self, t: Array) -> Array:
        panel, position = self._locate(t)
        within = chebyshev.chebval(position, self._antiderivative[:, panel], tensor=False)
        outside = self._tail_masses(t) - self._tails[0]
        return np.asarray(np.clip(self._before[panel] + within + outside @ [1, -1], 0, 1))

    def score(self, t: Array) -> Array:
        """The standard normal quantile of the CDF."""
        return np.asarray(np.clip(ndtri(self.cdf(t)), -MAX_SCORE, MAX_SCORE))

    def quantile(self, q: Array, line: Indices | None = None) -> Array:
        line = np.zeros(len(q), dtype=np.intp) if line is None else line
        # A probability is under 2, so these keys sort by line first.
        panel = np.searchsorted(2 * self._line + self._before, 2 * line + q, "right") - 1
        panel = np.maximum(panel, self._line.searchsorted(line))
        position = self._position(panel, q - self._before[panel])
        t = self._left[panel] + self._half[panel] * (position + 1)
        for side, (sign, beyond) in enumerate(((-1, q), (1, 1 - q))):
            far = beyond < self._tails[line, side]
            end = line[far], side
            t[far] = (
                self._ends[end] + sign * np.log(self._tails[end] / beyond[far]) / self._rates[end]
            )
        return np.asarray(t)

    def _position(self, panel: Indices, mass: Array) -> Array:
        """Up to which each panel holds this mass, by Newton's method within a bracket."""
        above = (self._cumulative[panel, 1:-1] < mass[:, None]).sum(axis=1) + 1
        low, high = NODES[above - 1], NODES[above]
        position = (low + high) / 2
        for _ in range(MAX_ROUNDS):
            polynomials = np.cos(np.arccos(position) * np.arange(len(NODES) + 1)[:, None])
            excess = np.einsum("ij,ij->j", polynomials, self._antiderivative[:, panel]) - mass
            slope = np.einsum("ij,ij->j", polynomials[:-1], self._density[:, panel])
            low, high = np.where(excess < 0, position, low), np.where(excess < 0, high, position)
            before, newton = position, position - excess / np.maximum(slope, 1e-300)
            position = np.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
            if np.abs(position - before).max(initial=0.0) < LAST_STEP:
                break
        return np.asarray(position)

    def _locate(self, t: Array) -> tuple[Indices, Array]:
        panel = np.maximum(self._left.searchsorted(t, "right") - 1, 0)
        return panel, np.clip((t - self._left[panel]) / self._half[panel] - 1, -1, 1)

    def _past_ends(self, t: Array) -> Array:
        return np.asarray((t[..., None] - self._ends[0]) * [-1, 1])

    def _tail_masses(self, t: Array) -> Array:
        return np.asarray(self._tails[0] * np.exp(-self._rates[0] * self._past_ends(t).clip(0)))
