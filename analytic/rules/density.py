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
from linbayes.models.priors.support import Support
from linbayes.models.types import Array, Mask

#: The log of an integrand, at nodes of θ.
Tilt = Callable[[Array], Array]

#: Effects e¹⁶ times the size of y cancel to no more than float64's rounding of their products.
HEADROOMS = np.arange(0.0, 17.0, 2.0)

#: One more direction of y that the weights can fit raises a slope by about 1 nat for each nat.
MIN_IMPROVEMENT = 0.5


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

    @property
    def operations(self) -> float:
        return self.landscape.node_seconds / 6e-10

    @cached_property
    def term_scales(self) -> Mask:
        """Those that are no σ."""
        return self.scales & ~self.solver.problem.noise_scales if self.scales.any() else self.scales

    @cached_property
    def bends(self) -> Array:
        """The landscape's, which go by the columns' norms, raised to take in the `headroom`."""
        landscape, bends = self.landscape, self.landscape.bends.copy()
        if self.headroom:
            fits = landscape.explains_all + self.headroom - landscape.relative * bends[-1, 0]
            bends[:, 1] = np.where(self.term_scales, np.maximum(bends[:, 1], fits), bends[:, 1])
        return bends

    @cached_property
    def supports(self) -> list[Support]:
        return [each.support for each in self.hyperparameters]

    @cached_property
    def headroom(self) -> float:
        """How many nats above `explains_all` the terms' scales can still improve the fit.

        As they all grow, with σ at its least, the log evidence is concave and falls but for that.
        """
        landscape, of_terms = self.landscape, self.term_scales
        if not of_terms.any():
            return 0.0
        start = np.where(self.scales & ~of_terms, landscape.bends[:, 0], landscape.explains_all)
        with np.errstate(all="ignore"):
            logs = self.solver.log_evidence(start + HEADROOMS[:, None] * of_terms)
            slopes = np.diff(logs) / np.diff(HEADROOMS)
            improving = slopes > np.minimum.accumulate(slopes).clip(max=0) + MIN_IMPROVEMENT
        return float(HEADROOMS[1:][improving].max(initial=0.0))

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
        v = self._along_ridge(v, 1.0)
        for k, support in enumerate(self.supports):
            theta[:, k], log_slope = support.to_coordinate(v[:, k])
            log_jacobian += log_slope
        for own, recentring in self.landscape.recentrings:
            theta[:, own], log_volume = recentring.written(theta[:, own])
            log_jacobian += log_volume
        return theta, log_jacobian

    def stretch(self, theta: Array) -> Array:
        """v from θ."""
        pairs = zip(self.supports, self._centred(theta).T, strict=True)
        return self._along_ridge(np.column_stack([each.to_line(t) for each, t in pairs]), -1.0)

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

    def _along_ridge(self, v: Array, sign: float) -> Array:
        if (ridge := self.landscape.ridge) is None:
            return v
        return np.asarray(v + sign * ridge.lifted * ridge.lift(v[:, [ridge.along]]))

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
