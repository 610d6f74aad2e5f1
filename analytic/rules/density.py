"""What a rule integrates: log p(y, θ) = log p(y | θ) + Σ log p(θₖ).

A search or a sample works in coordinates v, in which each hyperprior's support is stretched over
the whole line: `squeeze` gives θ, and `on_line` is the log density of v. A regression's v also
straightens the ridges that its problem knows of.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from linbayes.analytic.gaussian.solver import MAX_LOG_RATIO, AnySolver, Solver, Unknowns
from linbayes.analytic.rules.ascent import Peak
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.priors.recentring import Recentred
from linbayes.models.priors.support import WHOLE_LINE, Support, constrained
from linbayes.models.problem import Problem
from linbayes.models.shear import Shear
from linbayes.models.types import Array, Mask

#: The log of an integrand, at nodes of θ.
Tilt = Callable[[Array], Array]

#: Effects e¹⁶ times the size of y cancel to no more than float64's rounding of their products.
CANCELLATIONS = np.arange(0.0, 17.0, 2.0)

#: One more direction of y that the weights can fit raises a slope by about 1 nat for each nat.
MIN_IMPROVEMENT = 0.5

#: A ratio to σ within this many nats of the solvers' limit may be past it in a column's own units.
RATIO_MARGIN = 10.0

#: A scale whose log has a smaller sd rests on a dozen effects or more, and is far from vanishing.
MAX_FIRM_SD = 0.2

#: No climb to a peak runs along a wall that is this many nats from it.
MIN_CLEARANCE = 1.5


class Density:
    """Of any model: less the solver's offset, and times exp(`tilt`) if an expectation is wanted."""

    def __init__(self, solver: AnySolver[Any], tilt: Tilt | None = None) -> None:
        self.solver, self.tilt = solver, tilt
        self.problem: Unknowns = solver.problem
        self.hyperparameters: tuple[Hyperparameter, ...] = self.problem.hyperparameters
        #: The coordinates that are logs of scales.
        self.scales: Mask = np.array([each.is_scale for each in self.hyperparameters], dtype=bool)
        #: Those of lengths, whose moments also rest on a long tail.
        self.lengths: Mask = np.array([bool(h.curved_range) for h in self.hyperparameters], bool)
        self.logs: Mask = self.scales | self.lengths

    def __call__(self, theta: Array) -> Array:
        total = self.solver.log_evidence(theta) + self.log_prior(theta)
        if self.tilt is None:
            return total
        with np.errstate(all="ignore"):  # a node with no density need have no Gaussian either
            return np.where(total > -np.inf, total + self.tilt(theta), -np.inf)

    def log_prior(self, theta: Array) -> Array:
        pairs = zip(self.hyperparameters, theta.T, strict=True)
        return sum((each.log_density(t) for each, t in pairs), np.zeros(len(theta)))

    def tilted(self, tilt: Tilt) -> Self:
        density = copy(self)
        density.tilt = tilt
        return density

    # What a product rule is told beforehand.

    @property
    def relative(self) -> Shear:
        """θ from the coordinates in which the nodes of a product rule share work."""
        return Shear.identity(len(self.hyperparameters))

    @property
    def grid_operations(self) -> float:
        """The cost of a node that shares that work."""
        return self.solver.operations

    @property
    def ranges(self) -> Array:
        """Shaped (hyperparameter, 2): where, in those coordinates, the log evidence is curved."""
        modes = [[at for at, _ in each.modes] for each in self.hyperparameters]
        return np.array([(min(own), max(own)) for own in modes])

    def resolves(self, theta: Array) -> Mask:
        """The nodes at which the solver's evidence is the true one."""
        return np.ones(len(theta), dtype=bool)

    def scatter(self, theta: Array) -> Array:
        """See `Solver.scatter`."""
        return np.zeros(len(theta))

    # What a sample is told.

    def derived(self, theta: Array) -> Array:
        """A column for each value with a variance that results show, and no coordinate reports."""
        return np.empty((len(theta), 0))

    # The coordinates v.

    @cached_property
    def supports(self) -> list[Support]:
        return [each.support for each in self.hyperparameters]

    def squeeze(self, v: Array) -> tuple[Array, Array]:
        """θ from v, and the log Jacobian at each node."""
        return constrained(self.supports, v)

    def on_line(self, v: Array) -> Array:
        """The log density of v."""
        theta, log_jacobian = self.squeeze(v)
        return self(theta) + log_jacobian

    def smooth(self, theta: Array, thresholds: Array) -> Array:
        """Each coordinate's `Hyperparameter.smooth`."""
        parts = zip(self.hyperparameters, theta.T, thresholds, strict=True)
        return np.column_stack([each.smooth(t, threshold) for each, t, threshold in parts])


class RegressionDensity(Density):
    """With what a `Problem` and its solver's `Landscape` say of it."""

    solver: Solver
    problem: Problem

    @cached_property
    def recentrings(self) -> list[Recentred]:
        return self.problem.recentrings

    def suited_to(self, peaks: list[Peak]) -> Self:
        """Itself; or a copy in the coordinates that serve better at its `peaks`."""
        theta = self.squeeze(np.array([peak.position for peak in peaks]))[0]
        found = [(own, each) for own, each in self.recentrings if each.helps(theta[:, own]).any()]
        for firm in (self.problem.total_covariance, self.problem.noise_recentring(theta[0])):
            if firm and self._serves(firm, peaks, theta):
                found = [pair for pair in found if pair[0][0] != firm[0][0]] + [firm]
        if [each for _, each in found] == [each for _, each in self.recentrings]:
            return self
        density = copy(self)
        # Bounds cannot be said in such coordinates, and so become walls.
        density.recentrings, walled = found, [k for own, _ in found for k in own]
        density.supports = [
            WHOLE_LINE if k in walled else each.support
            for k, each in enumerate(self.hyperparameters)
        ]
        return density

    def _serves(self, total: Recentred, peaks: list[Peak], theta: Array) -> bool:
        """Whether at the peaks, which lie at `theta`, no sd can vanish and no bound is near."""
        own, coordinates = total
        widest = max(peak.sds[own[: len(coordinates.matrix)]].max() for peak in peaks)
        ends = np.array([self.supports[k].ends for k in own])
        clear = np.abs(theta[:, own, None] - ends).min() > MIN_CLEARANCE
        return bool(widest < MAX_FIRM_SD and clear and coordinates.helps(theta[:, own]).any())

    @cached_property
    def term_scales(self) -> Mask:
        """The scales that are no σ."""
        return self.scales & ~self.problem.noise_scales

    @cached_property
    def relative(self) -> Shear:
        return Shear(self.solver.landscape.relative)

    @property
    def grid_operations(self) -> float:
        return self.solver.operations * self.solver.landscape.grid_share

    @cached_property
    def ranges(self) -> Array:
        """The landscape's, which go by the columns' norms, raised for effects that cancel."""
        landscape = self.solver.landscape
        if not (landscape.may_cancel and self.cancellation):
            return landscape.ranges
        low, high = landscape.ranges.T
        fitting = landscape.explains_all + self.cancellation - landscape.relative * low[-1]
        return np.column_stack([low, np.where(self.term_scales, np.maximum(high, fitting), high)])

    @cached_property
    def cancellation(self) -> float:
        """How many nats above `explains_all` the terms' scales together still improve the fit."""
        landscape = self.solver.landscape
        start = np.where(self.problem.noise_scales, landscape.ranges[:, 0], landscape.explains_all)
        return self.improving_rise(start, self.term_scales) if self.term_scales.any() else 0.0

    def improving_rise(self, start: Array, rising: Mask) -> float:
        """How far some scales can rise from a θ with σ at its least, and still improve the fit.

        As they grow, the log evidence is concave and falls but for that.
        """
        with np.errstate(all="ignore"):
            logs = self.solver.log_evidence(start + CANCELLATIONS[:, None] * rising)
            slopes = (logs[1:] - logs[:-1]) / CANCELLATIONS[1]
            improving = slopes > np.minimum.accumulate(slopes).clip(max=0) + MIN_IMPROVEMENT
        return float(CANCELLATIONS[1:][improving].max(initial=0.0))

    def resolves(self, theta: Array) -> Mask:
        """As σ vanishes the evidence can level off, but the solvers hold each ratio to it."""
        if not self.problem.ends_with_sigma:
            return super().resolves(theta)
        log_ratios = np.column_stack([self.relative.inverse(theta)[:, :-1], -theta[:, -1]])
        return np.asarray(log_ratios.max(axis=1) < MAX_LOG_RATIO - RATIO_MARGIN)

    def scatter(self, theta: Array) -> Array:
        return self.solver.scatter(theta)

    def squeeze(self, v: Array) -> tuple[Array, Array]:
        theta, log_jacobian = super().squeeze(self.problem.ridge(v))
        for own, recentring in self.recentrings:
            theta[:, own], log_volume = recentring.written(theta[:, own])
            log_jacobian += log_volume
        return theta, log_jacobian

    def stretch(self, theta: Array) -> Array:
        """v from θ."""
        pairs = zip(self.supports, self._centred(theta).T, strict=True)
        return self.problem.ridge.inverse(np.column_stack([each.to_line(t) for each, t in pairs]))

    def smooth(self, theta: Array, thresholds: Array) -> Array:
        return super().smooth(self._centred(theta), self._centred(thresholds[None])[0])

    def starts_on_line(self, theta: Array) -> Array:
        """v from each start; and, for a recentred term, from its like among the centred effects."""
        found = [self.stretch(theta)]
        for own, recentring in self.recentrings:
            found.append(found[0].copy())
            of_term = own[~self.problem.noise_scales[own]]  # log σ has units, and log(σ/s) none
            found[-1][:, of_term] = theta[:, of_term]
            found[-1][:, own[: len(recentring.stretches)]] += recentring.stretches
        return np.vstack(found)

    def _centred(self, theta: Array) -> Array:
        centred = theta.copy()
        for own, recentring in self.recentrings:
            centred[:, own] = recentring.centred(theta[:, own])
        return centred
