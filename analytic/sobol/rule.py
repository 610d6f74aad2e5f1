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
from linbayes.analytic.rules.ascent import Ascent, Objective
from linbayes.analytic.rules.density import Density, Tilt
from linbayes.analytic.rules.modes import Modes, moved_modes
from linbayes.analytic.rules.rule import USUAL_RAREST, DensityRule, Need, Nodes
from linbayes.analytic.rules.tails import Tails
from linbayes.analytic.sobol.convergence import Integrand, converging, emphasised_weights
from linbayes.analytic.sobol.emulator import fit_emulator
from linbayes.analytic.sobol.ladder import Ladder
from linbayes.analytic.sobol.marginal import WeightedMarginal
from linbayes.analytic.sobol.profiles import Profiles
from linbayes.analytic.sobol.surrogate import fit_surrogate
from linbayes.models.types import Array

#: A point takes about so many operations for each coordinate, besides its density.
POINT_OPERATIONS = 600

#: A surrogate is tried where a node takes over so many, which is about what its own nodes take.
COSTLY_NODE = 3e4

#: An emulator takes about the first number of operations for a point, and integrates twice. So it
#: is tried where a node takes over the second, for up to as many hyperparameters as it can cover.
EMULATOR_OPERATIONS, EMULATED_NODE, MAX_EMULATED = 7e4, 3e5, 5

#: It learns from an integral with this many times its own error, which reaches as far as any.
ROUGH = 3.0

#: It may take this share of the tolerance, which leaves as much for the sample.
SURROGATE_SHARE = 0.7

#: A polynomial that fits its points worse than this can have false peaks between them.
MAX_MISFIT = 0.02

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
        integrand, profiles, of_surrogate = _prepared(density, modes, tails.orders, tolerance)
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
        integrand, profiles, _ = _prepared(tilted, modes, orders, self.tolerance)
        sample = next(converging(integrand, profiles, self.tolerance))
        return Nodes.trusted(sample.theta, sample.weights), sample.log_mass - self.log_mass

    def _watched(self, nodes: Nodes) -> tuple[Array, Array]:
        return self.gaussians(nodes).project(self._watched_weights)


def _prepared(
    density: Density, modes: Modes, orders: list[int], tolerance: float
) -> tuple[Integrand, list[Profiles], float]:
    """For the mass and the moments of these `orders`. The last is a surrogate's error, or 0."""
    profiles = [Profiles.of(density.on_line, peak) for peak in modes.peaks + modes.shoulders]
    allowed, operations = min(SURROGATE_SHARE * tolerance, MAX_MISFIT), density.solver.operations
    emulable = operations > EMULATED_NODE and len(orders) <= MAX_EMULATED
    plain = len(profiles) == 1 and not emulable
    if (
        plain
        and operations > COSTLY_NODE
        and (found := fit_surrogate(density, profiles[0], allowed))
    ):
        return Integrand(density, found[0], COSTLY_NODE, orders), profiles, found[1]
    profiles += [Profiles.of(density.on_line, peak) for peak in modes.plateaus]

    def sample_of(emulator: Objective) -> tuple[Array, Array]:
        integrand = Integrand(density, emulator, EMULATOR_OPERATIONS, orders)
        sample = next(converging(integrand, profiles, ROUGH * allowed))
        return sample.v, emphasised_weights(sample)

    if emulable and (emulated := fit_emulator(density, profiles, allowed, sample_of)):
        return Integrand(density, emulated[0], EMULATOR_OPERATIONS, orders), profiles, emulated[1]
    operations += POINT_OPERATIONS * len(orders)
    return Integrand(density, density.on_line, operations, orders), profiles, 0.0
