"""Walks and seasons. Each level is a time, counted in steps, and the levels may be in any order.

At a new time, an effect is a fixed combination of the levels' effects, plus what the prior's
changes add on the way there.

Source: Harvey, "Forecasting, Structural Time Series Models and the Kalman Filter" (1989), 2.3.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from linbayes.models.related.among import Elsewhere
from linbayes.models.related.markov import Markov, NullSpace
from linbayes.models.scatter import OfTheta, Scatter
from linbayes.models.types import Array, Indices, Mask

if TYPE_CHECKING:
    from linbayes.models.related.sparse_gaussian import SparseGaussian


class InTime(Markov):
    runs_in_time = stiff = True

    def __init__(self, steps: Array, fitted: Mask, description: str) -> None:
        """`fitted` marks the times that have rows."""
        self.steps, self.fitted, self._order = steps, fitted, np.argsort(steps)
        basis, pins = self._open_basis(steps), self._order[self._pins()]
        null = NullSpace.of(basis, pins, self._constrained_over())
        super().__init__(self._changes(steps), description, null)

    @abstractmethod
    def _changes(self, steps: Array) -> sparse.csr_array:
        """D, for levels at these times."""

    @abstractmethod
    def _pins(self) -> Indices:
        """Among the times in order."""

    @abstractmethod
    def _open_basis(self, steps: Array) -> sparse.csr_array:
        """N at these times."""

    @abstractmethod
    def _expected(self, steps: Array) -> sparse.csr_array:
        """The mean at each of some new times, as loadings on the times in order."""

    def _constrained_over(self) -> Mask:
        return self.fitted

    def _on_the_way(self, steps: Array) -> Array:
        """Some new times in order, with any others that their effects are made from."""
        first, last = self.steps.min(), self.steps.max()
        return np.append(np.arange(steps[0], first), np.arange(last + 1, steps[-1] + 1))

    def elsewhere(
        self, sites: NDArray[np.void], rows: sparse.csr_array, sd: OfTheta, log_length: OfTheta
    ) -> Elsewhere:
        from linbayes.models.related.sparse_gaussian import SparseGaussian  # spares importing Numba

        steps = sites["at"][:, 0]
        unknown = self._on_the_way(np.sort(steps))
        given_levels = self._changes(np.append(self.steps, unknown))[:, self.size :]
        changes = SparseGaussian(given_levels[np.diff(given_levels.indptr) > 0], precise=True)
        picks = sparse.eye_array(len(unknown), format="csr")[unknown.searchsorted(steps)]
        shares = rows @ self._expected(steps)[:, np.argsort(self._order)]
        own = sparse.csr_array(rows @ picks)
        loadings = changes.variances(own)[:, None]
        return Elsewhere(NewTimes(loadings, partial(_squared, sd), own, changes), shares)


class Walk(InTime):
    """Changes are N(0, steps between)."""

    def __init__(self, steps: Array, fitted: Mask) -> None:
        super().__init__(steps, fitted, "a walk, whose change in a step ~ Normal(0, {tau})")

    def _changes(self, steps: Array) -> sparse.csr_array:
        gaps = np.diff(np.sort(steps))
        return sparse.csr_array(sparse.diags_array(gaps**-0.5) @ _filtered(steps, [-1, 1]))

    def _pins(self) -> Indices:
        return np.array([0])

    def _open_basis(self, steps: Array) -> sparse.csr_array:
        return sparse.csr_array(np.ones((len(steps), 1)))

    def _expected(self, steps: Array) -> sparse.csr_array:
        known = self.steps[self._order]
        return _on_lines(known, steps.clip(known[0], known[-1]))

    def _on_the_way(self, steps: Array) -> Array:
        return steps


class SecondOrderWalk(InTime):
    """Second differences are N(0, 1). There is a level at every step."""

    def __init__(self, steps: Array, fitted: Mask) -> None:
        super().__init__(steps, fitted, "a walk, whose second differences ~ Normal(0, {tau})")

    def _changes(self, steps: Array) -> sparse.csr_array:
        return _filtered(steps, [1, -2, 1])

    def _pins(self) -> Indices:
        """Far apart, so that the line through them is well determined."""
        return np.array([0, -1])

    def _open_basis(self, steps: Array) -> sparse.csr_array:
        return _on_lines(np.array([self.steps.min(), self.steps.max()]), steps)

    def _expected(self, steps: Array) -> sparse.csr_array:
        return _on_lines(self.steps[self._order], steps)


class Season(InTime):
    """Every sum of `period` consecutive effects is N(0, 1). There is a level at every step."""

    def __init__(self, steps: Array, fitted: Mask, period: int) -> None:
        self.period = period
        description = f"a season, whose sum over any {period} steps ~ Normal(0, {{tau}})"
        super().__init__(steps, fitted, description)

    def unfitted_phase(self, steps: Array) -> Mask:
        """Which times are at a place in the season that no row has."""
        return ~np.isin(steps % self.period, self.steps[self.fitted] % self.period)

    def _changes(self, steps: Array) -> sparse.csr_array:
        return _filtered(steps, [1] * self.period)

    def _pins(self) -> Indices:
        return np.arange(self.period - 1)

    def _open_basis(self, steps: Array) -> sparse.csr_array:
        return self._repeating(steps, 0)[:, : self.period - 1]

    def _expected(self, steps: Array) -> sparse.csr_array:
        later = sparse.diags_array((steps > self.steps.max()).astype(float))
        of_first = self._repeating(steps, 0)
        of_last = self._repeating(steps, len(self.steps) - self.period + 1)
        return sparse.csr_array(of_first - later @ of_first + later @ of_last)

    def _constrained_over(self) -> Mask:
        return self.fitted | self.unfitted_phase(self.steps)

    def _repeating(self, steps: Array, start: int) -> sparse.csr_array:
        """The fixed pattern that passes through `period` − 1 times in order, from `start`."""
        count = self.period - 1
        phases = ((steps - self.steps.min() - start) % self.period).astype(np.intp)
        pattern = sparse.csr_array(np.vstack([np.eye(count), -np.ones(count)]))
        return sparse.csr_array(pattern[phases] @ sparse.eye_array(count, len(self.steps), k=start))


@dataclass(frozen=True, eq=False)
class NewTimes(Scatter):
    """The only source is τ²."""

    rows: sparse.csr_array
    """On `changes`."""
    changes: "SparseGaussian"
    """What they add to the effects at the new times, at τ = 1."""

    def take(self, rows: slice | Indices) -> Self:
        return replace(super().take(rows), rows=self.rows[rows])

    def combine(self, matrix: sparse.csr_array) -> Scatter:
        rows = sparse.csr_array(matrix @ self.rows)
        return replace(self, loadings=self.changes.variances(rows)[:, None], rows=rows)

    def between(self, theta: Array, weights: Array) -> Array:
        return np.asarray(weights @ self.variances(theta) * self.changes.covariance(self.rows))

    def draw(self, theta: Array, rng: np.random.Generator) -> Array:
        unit = self.changes.draw(len(theta), rng) @ self.rows.T
        return np.asarray(np.sqrt(self.variances(theta)) * unit)


def _squared(sd: OfTheta, theta: Array) -> Array:
    return sd(theta)[:, None] ** 2


def _filtered(steps: Array, weights: list[int]) -> sparse.csr_array:
    """A row with these weights for each run of consecutive times."""
    count, width = len(steps) - len(weights) + 1, len(weights)
    columns = np.argsort(steps)[np.arange(count)[:, None] + np.arange(width)]
    entries = (
        np.tile(np.array(weights, float), count),
        columns.ravel(),
        np.arange(count + 1) * width,
    )
    return sparse.csr_array(entries, (count, len(steps))).sorted_indices()


def _on_lines(known: Array, steps: Array) -> sparse.csr_array:
    """Loadings for the line through the two `known` times around each, or the two at that end."""
    left = (known.searchsorted(steps) - 1).clip(0, len(known) - 2)
    share = (steps - known[left]) / (known[left + 1] - known[left])
    entries = np.column_stack([1 - share, share]).ravel(), (left[:, None] + [0, 1]).ravel()
    return sparse.csr_array((*entries, np.arange(len(steps) + 1) * 2), (len(steps), len(known)))
