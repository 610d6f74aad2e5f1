"""The weights that are left free by the constraints B·w = 0 of intrinsic priors.

One weight for each constraint follows from the others: w[dependent] = M·w[free], with
M = −B[dependent]⁻¹·B[free]. A unit of the free weights' volume is then √|I + M·Mᵀ| of the
subspace's own, in which `Term.log_prior` is a density.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from linbayes.models.array_api import namespace
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Indices


def constraints(problem: Problem) -> Iterator[tuple[Indices, Array]]:
    """For each column of effects that is constrained, their places among the weights, and B."""
    for term in problem.terms:
        if (among := term.among_levels) is not None and among.rank < among.size:
            B = among.constraints.toarray()
            yield from ((index, B) for index in term.index.reshape(term.width, -1))


class FreeWeights:
    """The methods take a row for each point."""

    def __init__(self, problem: Problem) -> None:
        n_coef, self.log_volume = problem.statistics.n_coef, 0.0
        dependent, rows = [np.arange(0)], [np.empty((0, n_coef))]
        for index, B in constraints(problem):
            own = linalg.qr(B, mode="r", pivoting=True)[1][: len(B)]
            solved = np.zeros((len(B), n_coef))
            solved[:, index] = np.linalg.solve(B[:, own], B)
            self.log_volume += float(np.linalg.slogdet(solved @ solved.T)[1]) / 2
            dependent.append(index[own])
            rows.append(solved)
        self.dependent: Indices = np.concatenate(dependent)
        self.index: Indices = np.delete(np.arange(n_coef), self.dependent)
        self._M: Array = -np.vstack(rows)[:, self.index]
        self._order = np.append(self.index, self.dependent).argsort()

    def complete(self, free: Array) -> Array:
        """All the weights, in the library of `free`."""
        if not len(self.dependent):
            return free
        joined: Array = namespace(free).concat([free, free @ self._M.T], axis=1)
        return joined[:, self._order]

    def slopes(self, by_weights: Array) -> Array:
        """By the free weights, from those by all of them."""
        if not len(self.dependent):
            return by_weights
        return np.asarray(by_weights[:, self.index] + by_weights[:, self.dependent] @ self._M)
