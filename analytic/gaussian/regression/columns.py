"""The fixed columns and y, as the solver takes them: centred, and with y less its prior mean."""

from functools import cached_property

import numpy as np

from linbayes.models.problem import Problem
from linbayes.models.stacks import cholesky
from linbayes.models.statistics.collinearity import orthonormal_basis
from linbayes.models.types import Array


class Columns:
    def __init__(self, problem: Problem, observed: bool) -> None:
        self.problem, self.observed, statistics = problem, observed, problem.statistics
        self.origin = origin = problem.origin(statistics.n_fixed + 1)
        #: For each part of the statistics, some rows with its cross-products of [X y].
        self.parts = [
            self.less_prior_mean(part.fixed.rows_about(origin)) for part in statistics.parts
        ]
        self.rows = np.vstack(self.parts)

    def less_prior_mean(self, rows: Array) -> Array:
        """And zeros, unless `observed`."""
        X, location = rows[:, :-1], self.problem.remaining_location
        return np.column_stack([X, rows[:, -1] - X @ location[: X.shape[1]]]) * self.observed

    def weighted(self, precisions: Array) -> Array:
        """Rows with the products [X y]ᵀΩ⁻¹[X y], from precisions shaped (node, part).

        If some are negative, as the signs S say, then with Q·R the factor of the rows under their
        absolute values the products are Rᵀ(QᵀSQ)R. No ratio of the precisions is squared.
        """
        rows, part = self._fewest_rows
        roots = np.sqrt(np.abs(precisions))[:, part, None]
        if not (precisions < 0).any():
            return np.asarray(rows * roots)
        to_basis, in_basis = self._basis  # dependent columns would make QᵀSQ indefinite
        Q, R = np.linalg.qr(rows @ to_basis * roots)
        return np.asarray(cholesky(Q.mT * np.sign(precisions)[:, None, part] @ Q).mT @ R @ in_basis)

    @cached_property
    def least_residual(self) -> float:
        """The norm of what least squares on the fixed columns leaves of y."""
        if self.rows.shape[1] > len(self.rows):
            return 0.0
        return float(abs(np.linalg.qr(self.rows, mode="r")[-1, -1]))

    @cached_property
    def _basis(self) -> tuple[Array, Array]:
        return orthonormal_basis(self.rows)

    @cached_property
    def _fewest_rows(self) -> tuple[Array, np.ndarray]:
        """And the part that each is of. A stratum's rows often span few of the columns."""
        parts = self.parts
        if len(parts) > 1:
            parts = [orthonormal_basis(rows)[1] for rows in parts]
        return np.vstack(parts), np.arange(len(parts)).repeat([len(rows) for rows in parts])
