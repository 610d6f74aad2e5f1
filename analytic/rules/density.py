"""What a rule integrates: log p(y, θ) = log p(y | θ) + Σ log p(θₖ), in three sets of coordinates.

θ itself; x, in which the solver's relative coordinates have log σ subtracted; and v, in which each
hyperprior's support is stretched over the whole line, and any term is recentred that asks for it.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.analytic.gaussian.solver import AnySolver, Unknowns
from linbayes.models.priors.hyperparameters import Hyperparameter, Scale
from linbayes.models.types import Array, Mask

#: The log of an integrand, at nodes of θ.
Tilt = Callable[[Array], Array]


class Density:
    """Less the solver's offset; and times exp(`tilt`), if an expectation is wanted."""

    def __init__(self, solver: AnySolver[Any], tilt: Tilt | None = None) -> None:
        self.solver, self.tilt = solver, tilt
        self.problem: Unknowns = solver.problem
        self.hyperparameters: tuple[Hyperparameter, ...] = self.problem.hyperparameters
        self.landscape = solver.landscape

    def __call__(self, theta: Array) -> Array:
        total = self.solver.log_evidence(theta) + self.log_prior(theta)
        if self.tilt is None:
            return total
        with np.errstate(all="ignore"):  # a node with no density need have no Gaussian either
            return np.where(total > -np.inf, total + self.tilt(theta), -np.inf)

    @cached_property
    def scales(self) -> Mask:
        """The coordinates that are logs of scales."""
        return np.array([isinstance(each, Scale) for each in self.hyperparameters], dtype=bool)

    def log_prior(self, theta: Array) -> Array:
        pairs = zip(self.hyperparameters, theta.T, strict=True)
        return sum((each.log_density(t) for each, t in pairs), np.zeros(len(theta)))

    def tilted(self, tilt: Tilt) -> "Density":
        return Density(self.solver, tilt)

    def powers(self, orders: list[int]) -> list[int]:
        """The powers of each eᵗ that moments of these orders need integrated too.

        It is 0 where t runs on for ever toward a value that is bounded.
        """
        return [
            0 if each.bounds[1] < np.inf and each.support.ends[1] == np.inf else order
            for each, order in zip(self.hyperparameters, orders, strict=True)
        ]

    def shear(self, theta: Array) -> Array:
        """x from θ, along the last axis."""
        return self._add_log_sigma(theta, -1.0)

    def unshear(self, x: Array) -> Array:
        """θ from x."""
        return self._add_log_sigma(x, 1.0)

    def squeeze(self, v: Array) -> tuple[Array, Array]:
        """θ from v, and the log Jacobian at each node."""
        theta, log_jacobian = np.empty(v.shape, order="F"), np.zeros(len(v))
        for k, hyperparameter in enumerate(self.hyperparameters):
            theta[:, k], log_slope = hyperparameter.support.to_coordinate(v[:, k])
            log_jacobian += log_slope
        for own, recentring in self.landscape.recentrings:
            theta[:, own], log_volume = recentring.written(theta[:, own])
            log_jacobian += log_volume
        return theta, log_jacobian

    def stretch(self, theta: Array) -> Array:
        """v from θ."""
        pairs = zip(self.hyperparameters, self._centred(theta).T, strict=True)
        return np.column_stack([hyperparameter.support.to_line(t) for hyperparameter, t in pairs])

    def smooth(self, theta: Array, knees: Array) -> Array:
        """Each coordinate's `Hyperparameter.smooth`."""
        parts = zip(
            self.hyperparameters, self._centred(theta).T, self._centred(knees[None])[0], strict=True
        )
        return np.column_stack([each.smooth(t, knee) for each, t, knee in parts])

    def on_line(self, v: Array) -> Array:
        """The log density of v."""
        theta, log_jacobian = self.squeeze(v)
        return self(theta) + log_jacobian

    def starts_on_line(self, theta: Array) -> Array:
        """v from each start; and, for a recentred term, from its like among the centred effects."""
        found = [self.stretch(theta)]
        for own, recentring in self.landscape.recentrings:
            found.append(found[0].copy())
            found[-1][:, own] = theta[:, own]
            found[-1][:, own.start : own.start + len(recentring.stretches)] += recentring.stretches
        return np.vstack(found)

    def _centred(self, theta: Array) -> Array:
        centred = theta.copy() if self.landscape.recentrings else theta
        for own, recentring in self.landscape.recentrings:
            centred[:, own] = recentring.centred(theta[:, own])
        return centred

    def _add_log_sigma(self, values: Array, sign: float) -> Array:
        result = values.copy(order="K")
        for k in self.landscape.relative.nonzero()[0]:
            result[..., k] += sign * values[..., -1]
        return result
