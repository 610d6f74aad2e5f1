"""A weighted Sobol sample of θ behind the `Rule` seam.

Its error is the larger of these two, each four standard errors over eight scrambles:

1. That of the evidence, and of the means and sds of θ and of what the density derives from it, over
   the whole `sample`.
2. That of the weights' means and sds, over the fewer nodes of a `ladder`. It is left out under slow
   tails, where a weight's variance may be infinite, and so no error can be measured in its sds.

The sample grows until both are within the tolerance. If a `surrogate` or an `emulator` stood in for
a costly density, its error is independent of them, and adds as a square.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from linbayes.analytic.gaussian.functions import Functions
from linbayes.analytic.rules.ascent import Ascent
from linbayes.analytic.rules.density import Density, Tilt
from linbayes.analytic.rules.modes import Modes, moved_modes
from linbayes.analytic.rules.rule import USUAL_RAREST, DensityRule, Need, Nodes
from linbayes.analytic.rules.tails import Tails
from linbayes.analytic.sobol.convergence import converging
from linbayes.analytic.sobol.integrands import integrand_for
from linbayes.analytic.sobol.ladder import Ladder
from linbayes.analytic.sobol.marginal import WeightedMarginal
from linbayes.models.types import Array

#: A far tail is mixed over as many nodes as take so many operations, at three times a density's.
MAX_MIXING_OPERATIONS, MIXING_COST = 1.5e10, 3


class SobolRule(DensityRule):
    def __init__(
        self, density: Density, tails: Tails, modes: Modes, watched: Functions, tolerance: float
    ) -> None:
        """The `modes` are those of v. A few `watched` weights stand for all the others."""
        super().__init__(density, tails)
        self.tolerance, self._modes, self._watched_weights = tolerance, modes, watched
        self._marginals: dict[int, WeightedMarginal] = {}
        integrand, profiles, of_surrogate = integrand_for(density, modes, tails.orders, tolerance)
        allowed = tolerance * math.sqrt(1 - (of_surrogate / tolerance) ** 2)
        for self._sample in converging(integrand, profiles, allowed):
            self._ladder = Ladder(self._sample, allowed, self._watched)
            of_derived = self._sample.error_of_moments(density.derived(self._sample.theta))
            of_weights = 0.0 if tails.slow_rays else self._ladder.error()
            error = max(self._sample.error, of_derived, of_weights)
            if error <= allowed:
                break
        self.log_mass, self.error = self._sample.log_mass, math.hypot(error, of_surrogate)
        self._points = Nodes.trusted(self._sample.theta, self._sample.weights)

    @property
    def typical(self) -> Array:
        return self._sample.typical

    def nodes(self, need: Need = Need.ANYTHING) -> Nodes:
        if need is Need.THETA:
            return self._points
        if need is Need.ANYTHING:
            return self._longest
        return (self._ladder.whole if self.tails.slow_rays else self._ladder.shortest(need)).nodes

    @cached_property
    def _longest(self) -> Nodes:
        affordable = MAX_MIXING_OPERATIONS / MIXING_COST / self.solver.operations
        if len(self._sample) <= affordable:
            return self._ladder.whole.nodes
        rungs = (rung.nodes for rung in self._ladder.rungs(affordable))
        return max([self.nodes(Need.QUANTILES), *rungs], key=len)

    def shorter(self, longest: Nodes, count: int) -> Iterator[Nodes]:
        """From those that served the moments, whose Gaussians are at hand."""
        if (least := len(self.nodes(Need.MOMENTS))) >= len(longest):
            return
        for nodes, _ in self._ladder.rungs(len(longest) / 2):
            if len(nodes) >= least:
                yield nodes

    def marginal(self, k: int, rarest: float = USUAL_RAREST) -> WeightedMarginal:
        if k not in self._marginals:
            with np.errstate(all="ignore"):
                t = self.problem.hyperparameters[k].coordinate(self._sample.reported[:, k])
            self._marginals[k] = WeightedMarginal.of(t, self._sample.weights)
        return self._marginals[k]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        # However loose the tolerance, the draws must keep nearly all the mass.
        sample, negligible = self._sample, min(self.tolerance, 1.0) / 100
        counts = rng.multinomial(
            n, [sample.weights[rows].sum() / (1 + 1e-12) for rows in sample.rows]
        )
        pairs = zip(sample.pieces, counts, strict=True)
        v = np.vstack([piece.draw(count, negligible, rng) for piece, count in pairs])
        return self.density.squeeze(rng.permutation(v))[0]

    def tilted(self, tilt: Tilt) -> tuple[Nodes, float]:
        tilted = self.density.tilted(tilt)
        modes = moved_modes(Ascent(tilted.on_line, tilted.logs), self._modes)
        orders = [0] * len(tilted.hyperparameters)
        integrand, profiles, _ = integrand_for(tilted, modes, orders, self.tolerance)
        sample = next(converging(integrand, profiles, self.tolerance))
        return Nodes.trusted(sample.theta, sample.weights), sample.log_mass - self.log_mass

    def _watched(self, nodes: Nodes) -> tuple[Array, Array]:
        return self.gaussians(nodes).project(self._watched_weights)
