"""Ever longer nodes from one sample, and the shortest of them that serve a need.

Mixing the weights' Gaussians over every point would cost more than the sample did. So each rung is
a `Subsample` with four times the points of the last, up to the whole. Its error is measured on some
watched weights, as the sample's is on θ.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from linbayes.analytic.rules.rule import Need, Nodes
from linbayes.analytic.sobol.pieces import SCRAMBLES
from linbayes.analytic.sobol.sample import Sample, error_of
from linbayes.analytic.sobol.subsample import Subsample
from linbayes.models.types import Array

#: The first rung's points: eight in each scramble. Then the ratio of each rung to the last.
FIRST_POINTS, GROWTH = 64, 4

#: The error that serves each need, in tolerances. A CDF's rough integrand has a larger error than
#: the moments on the same nodes, and it is promised to a standard error of about one tolerance.
ALLOWED = {Need.MOMENTS: 1.0, Need.QUANTILES: 4.0, Need.PROBABILITIES: 2.5}

#: A rung that adds no more than this share of that error is as good as any longer one.
NEGLIGIBLE_SHARE = 0.5

#: A CDF is judged at so many sds from the mean: the ends of an interval, and beside a spike at 0.
WATCHED_SCORES = np.array([-1.6, -0.3, 0.3, 1.6])


class Rung(NamedTuple):
    nodes: Nodes
    subsample: Subsample


class Ladder:
    def __init__(
        self, sample: Sample, tolerance: float, watched: Callable[[Nodes], tuple[Array, Array]]
    ) -> None:
        """`watched` gives those weights' means and variances at some nodes."""
        self._sample, self._tolerance, self._watched = sample, tolerance, watched
        self._rungs: dict[int, Rung] = {}
        self._errors: dict[tuple[Nodes, Need], tuple[float, float]] = {}
        self.whole = self._rung(Subsample.whole(sample))

    def rungs(self, most: float = np.inf) -> Iterator[Rung]:
        """Those with at most so many points."""
        total, points = len(self._sample), FIRST_POINTS
        while points <= min(total / 2, most):
            if points not in self._rungs:
                self._rungs[points] = self._rung(Subsample.of(self._sample, points / total))
            yield self._rungs[points]
            points *= GROWTH
        if total <= most:
            yield self.whole

    def shortest(self, need: Need) -> Rung:
        """That serves this need and the lesser ones."""
        needs = [each for each in Need if each <= need]
        return next(
            rung
            for rung in self.rungs()
            if rung is self.whole or all(self._serves(rung, each) for each in needs)
        )

    def error(self) -> float:
        """Of the weights' means and sds."""
        return self._measured(self.shortest(Need.MOMENTS), Need.MOMENTS)[0]

    def _serves(self, rung: Rung, need: Need) -> bool:
        (error, added), allowed = self._measured(rung, need), ALLOWED[need] * self._tolerance
        return error <= allowed or added <= NEGLIGIBLE_SHARE * allowed

    def _measured(self, rung: Rung, need: Need) -> tuple[float, float]:
        """The error, and the part of it that is added to the whole sample's."""
        nodes, subsample = rung
        if (nodes, need) not in self._errors:
            influences = _influences(need, nodes.weights, *self._watched(nodes))
            sums = subsample.replicates @ influences, subsample.added @ influences
            self._errors[nodes, need] = error_of(sums[0]), error_of(sums[1])
        return self._errors[nodes, need]

    def _rung(self, subsample: Subsample) -> Rung:
        """Half of the scrambles are the check."""
        weights, replicates = subsample.weights, subsample.replicates
        to_half = replicates[: SCRAMBLES // 2].mean(axis=0) - replicates.mean(axis=0)
        check = weights + to_half - weights * to_half.sum()
        theta = self._sample.theta[subsample.rows]
        return Rung(Nodes(theta, weights, check, 0 * weights, 2 * self._tolerance), subsample)


def _influences(need: Need, weights: Array, means: Array, variances: Array) -> Array:
    """Of each node, on what is needed of some mixtures of Gaussians, with a column for each.

    A change in the CDF counts over the density for a quantile, which is then in sds, and over the
    normal's density for a probability, which is then a normal score.
    """
    shifts = means - weights @ means
    sd = np.sqrt(weights @ (variances + shifts**2)).clip(1e-150)
    shifts, sds = shifts / sd, (np.sqrt(variances) / sd).clip(1e-150)
    if need is Need.MOMENTS:
        found = np.hstack([shifts, (sds**2 + shifts**2) / 2])
    else:
        found = np.hstack(
            [_in_cdf(need, weights, score - shifts, sds, score) for score in WATCHED_SCORES]
        )
    return np.asarray(found - weights @ found)


def _in_cdf(need: Need, weights: Array, gaps: Array, sds: Array, score: float) -> Array:
    """Each node's CDF over a density. Both densities lack their 1/√(2π)."""
    z = gaps / sds
    if need is Need.QUANTILES:
        density = (weights @ (np.exp(-(z**2) / 2) / sds)).clip(1e-3)
    else:
        density = np.exp(-(score**2) / 2)
    return np.asarray(np.sqrt(2 * np.pi) * ndtr(z) / density)
