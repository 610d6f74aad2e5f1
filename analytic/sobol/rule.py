"""A weighted Sobol sample of θ behind the `Rule` seam.

Its error has up to three independent parts, which add as squares:

1. The sample's own, from the spread among its scrambles (`sample`).
2. That of a polynomial, if one stood in for a costly density (`surrogate`).
3. For the weights alone, that of mixing them over fewer nodes (`ladder`).

The weights take only half of the first two: θ moves a weight by less than it moves itself, in sds.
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
from linbayes.analytic.sobol.convergence import Integrand, converge
from linbayes.analytic.sobol.ladder import Ladder
from linbayes.analytic.sobol.marginal import WeightedMarginal
from linbayes.analytic.sobol.profiles import Profiles
from linbayes.analytic.sobol.sample import Sample
from linbayes.analytic.sobol.surrogate import fit_surrogate
from linbayes.models.types import Array

#: A point takes about so many operations for each coordinate, besides its density.
POINT_OPERATIONS = 600

#: A surrogate is tried where a node takes over so many, which is about what its own nodes take.
COSTLY_NODE = 3e4

#: It may take this share of the tolerance, which leaves as much for the sample.
SURROGATE_SHARE = 0.7

#: Past so many operations the whole sample is not mixed over, if a compression has proved good.
MAX_MIXING_OPERATIONS = 1.5e10


class SobolRule(DensityRule):
    def __init__(
        self, density: Density, tails: Tails, modes: Modes, watched: Functions, tolerance: float
    ) -> None:
        """The `modes` are those of v. A few `watched` weights stand for all the others."""
        super().__init__(density, tails)
        self.tolerance, self._modes, self._watched_weights = tolerance, modes, watched
        self._sample, self._error = _integrate(density, modes, tails.orders, tolerance)
        self._points = Nodes.trusted(self._sample.theta, self._sample.weights)
        self.log_mass = self._sample.log_mass
        self._ladder = Ladder(self._sample, tolerance, self._watched)
        self._marginals: dict[int, WeightedMarginal] = {}

    @property
    def error(self) -> float:  # type: ignore[override]
        of_weights = math.hypot(self._error / 2, self._ladder.error(self.nodes(Need.MOMENTS)))
        return max(self._error, of_weights)

    @property
    def typical(self) -> Array:
        return self._sample.typical

    def nodes(self, need: Need = Need.ANYTHING) -> Nodes:
        if need is Need.THETA:
            return self._points
        if need is Need.ANYTHING:
            return self._longest
        # Where a weight's variance is infinite, no gap can be measured in its sds.
        return self._ladder.whole if self.tails.slow_rays else self._ladder.shortest(need)

    @cached_property
    def _longest(self) -> Nodes:
        ladder = self._ladder
        if ladder.operations <= MAX_MIXING_OPERATIONS:
            return ladder.whole
        return max([self.nodes(Need.QUANTILES), *ladder.compressions((4,))], key=len)

    def shorter(self, longest: Nodes, count: int) -> Iterator[Nodes]:
        """From those that served the moments, whose Gaussians are at hand."""
        least = len(self.nodes(Need.MOMENTS))
        for nodes in self._ladder.rungs() if least < len(longest) else ():
            if len(nodes) >= len(longest):
                return
            if len(nodes) >= least:
                yield nodes

    def marginal(self, k: int, rarest: float = USUAL_RAREST) -> WeightedMarginal:
        if k not in self._marginals:
            with np.errstate(all="ignore"):
                t = self.problem.hyperparameters[k].coordinate(self._sample.reported[:, k])
            self._marginals[k] = WeightedMarginal.of(t, self._sample.weights)
        return self._marginals[k]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        sample, negligible = self._sample, self.tolerance / 100
        counts = rng.multinomial(
            n, [sample.weights[rows].sum() / (1 + 1e-12) for rows in sample.rows]
        )
        pairs = zip(sample.pieces, counts, strict=True)
        v = np.vstack([piece.draw(count, negligible, rng) for piece, count in pairs])
        return self.density.squeeze(rng.permutation(v))[0]

    def tilted(self, tilt: Tilt) -> Nodes:
        sample = self._tilted_sample(tilt)
        weights = sample.weights * np.exp(-tilt(sample.theta))
        return Nodes.trusted(sample.theta, weights / weights.sum())

    def log_expectation(self, term: Tilt) -> float:
        return self._tilted_sample(term).log_mass - self.log_mass

    def _tilted_sample(self, tilt: Tilt) -> Sample:
        tilted = self.density.tilted(tilt)
        modes = moved_modes(Ascent(tilted.on_line, tilted.scales), self._modes)
        return _integrate(tilted, modes, [0] * len(tilted.hyperparameters), self.tolerance)[0]

    def _watched(self, nodes: Nodes) -> tuple[Array, Array]:
        return self.gaussians(nodes).project(self._watched_weights)


def _integrate(
    density: Density, modes: Modes, orders: list[int], tolerance: float
) -> tuple[Sample, float]:
    """A sample for the mass and the moments of these `orders`, and its error."""
    profiles = [Profiles.of(density.on_line, peak) for peak in modes.peaks + modes.shoulders]
    overhead = POINT_OPERATIONS * len(orders)
    integrand, error = (
        Integrand(density, density.on_line, density.solver.operations + overhead, orders),
        0.0,
    )
    if len(profiles) == 1 and density.solver.operations > COSTLY_NODE:
        found = fit_surrogate(density, profiles[0], SURROGATE_SHARE * tolerance)
        if found is not None:
            integrand, error = Integrand(density, found[0], COSTLY_NODE, orders), found[1]
    sample = converge(integrand, profiles, math.sqrt(tolerance**2 - error**2))
    return sample, math.hypot(sample.error, error)
