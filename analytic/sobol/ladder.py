"""Ever longer nodes from one sample, and the shortest of them that serve a need.

Mixing the weights' Gaussians over every point would cost more than the sample did. So the rungs are
compressions of rising degree, then the first points of each scramble, and last all of them. Each
rung has two independent halves. It serves a need if half of it agrees with the whole on some
watched weights: that gap is one standard error of the whole.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from linbayes.analytic.rules.rule import Need, Nodes
from linbayes.analytic.sobol.compression import compress
from linbayes.analytic.sobol.sample import Sample
from linbayes.models.types import Array

#: The degrees of the polynomials whose averages the compressions keep.
DEGREES = (2, 3, 4, 5, 6)

#: The shares of the sample that follow, if they have this many points.
SHARES, MIN_POINTS = (1 / 64, 1 / 16, 1 / 4), 2048

#: Mixing over a node takes about this many times the operations of its density.
MIXING_COST = 3.0

#: The error of a mean or an sd is taken as this many times the largest gap.
GAPS_IN_ERROR = 3.0

#: The largest gap that serves each need, in tolerances. The moments' keeps `SobolRule.error` within
#: one: (3 · 0.288)² + ½² = 1. Quantiles are promised to about twice the tolerance.
ALLOWED = {Need.MOMENTS: 0.288, Need.QUANTILES: 2.0, Need.PROBABILITIES: 1.0}

#: A CDF is judged at so many sds from the mean: the ends of an interval, and beside a spike at 0.
WATCHED_SCORES = np.array([-1.6, -0.3, 0.3, 1.6])


class Ladder:
    def __init__(
        self, sample: Sample, tolerance: float, watched: Callable[[Nodes], tuple[Array, Array]]
    ) -> None:
        """`watched` gives those weights' means and variances at some nodes."""
        self._sample, self._tolerance, self._watched = sample, tolerance, watched
        self._compressions: dict[int, Nodes | None] = {}
        self._gaps: dict[Nodes, dict[Need, float]] = {}
        #: The operations of mixing over the whole sample.
        self.operations = MIXING_COST * len(sample.weights) * sample.density.solver.operations

    @cached_property
    def whole(self) -> Nodes:
        return self._first(1.0)

    def rungs(self, degrees: tuple[int, ...] = DEGREES) -> Iterator[Nodes]:
        """All but the whole."""
        yield from self.compressions(degrees)
        yield from self._beginnings

    def compressions(self, degrees: tuple[int, ...]) -> Iterator[Nodes]:
        for degree in degrees:
            if degree not in self._compressions:
                found = compress(self._sample, degree, self._tolerance, self.operations)
                self._compressions[degree] = found
            if (nodes := self._compressions[degree]) is not None:
                yield nodes

    def shortest(self, need: Need) -> Nodes:
        """That serve this need and the lesser ones."""
        needs = [each for each in Need if each <= need]
        for nodes in self.rungs():
            if all(self._gap(nodes, each) <= ALLOWED[each] * self._tolerance for each in needs):
                return nodes
        return self.whole

    def error(self, nodes: Nodes) -> float:
        """What these nodes add to the error of the weights' means and sds."""
        return 0.0 if nodes is self.whole else GAPS_IN_ERROR * self._gap(nodes, Need.MOMENTS)

    def _gap(self, nodes: Nodes, need: Need) -> float:
        if nodes not in self._gaps:
            self._gaps[nodes] = _gaps(nodes, *self._watched(nodes))
        return self._gaps[nodes][need]

    @cached_property
    def _beginnings(self) -> list[Nodes]:
        return [self._first(share) for share in SHARES if share * len(self._sample) >= MIN_POINTS]

    def _first(self, share: float) -> Nodes:
        """The first points of each scramble, which are a Sobol sample too."""
        sample, used = self._sample, self._sample.progress < share
        weights, half = sample.weights[used], (sample.weights * (sample.scramble % 2))[used]
        weights, half = weights / weights.sum(), half / half.sum()
        return Nodes(sample.theta[used], weights, half, 0 * half, 2 * self._tolerance)


def _gaps(nodes: Nodes, means: Array, variances: Array) -> dict[Need, float]:
    """Between half of the nodes and the whole, for the worst of some mixtures of Gaussians.

    A gap in the CDF counts over the density for a quantile, which is then in sds, and over the
    normal's density for a probability, which is then a normal score.
    """
    weights, to_half = nodes.weights, nodes.check - nodes.weights
    shifts = means - weights @ means
    sd = np.sqrt(weights @ (variances + shifts**2)).clip(1e-150)
    shifts, sds = shifts / sd, (np.sqrt(variances) / sd).clip(1e-150)
    scores = (WATCHED_SCORES[:, None, None] - shifts) / sds
    # Both are times √(2π), which cancels.
    in_cdf = np.sqrt(2 * np.pi) * to_half @ ndtr(scores)
    densities = (weights @ (np.exp(-(scores**2) / 2) / sds)).clip(1e-3)
    gaps = {
        Need.MOMENTS: np.append(to_half @ shifts, to_half @ (sds**2 + shifts**2) / 2),
        Need.QUANTILES: in_cdf / densities,
        Need.PROBABILITIES: in_cdf * np.exp(WATCHED_SCORES[:, None] ** 2 / 2),
    }
    return {need: float(np.abs(each).max(initial=0.0)) for need, each in gaps.items()}
