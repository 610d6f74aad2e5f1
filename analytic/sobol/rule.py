"""A weighted Sobol sample of θ behind the `Rule` seam, and shorter nodes for the weights."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from linbayes.analytic.rules.ascent import Ascent
from linbayes.analytic.rules.density import Density, Tilt
from linbayes.analytic.rules.modes import moved_modes
from linbayes.analytic.rules.rule import MAX_SCORE, USUAL_TAIL, DensityRule, Nodes
from linbayes.analytic.rules.survey import Survey
from linbayes.analytic.sobol.compression import Gaps, compress
from linbayes.analytic.sobol.convergence import converge
from linbayes.analytic.sobol.sample import BLOCK, Points, Proposal, Sample
from linbayes.models.types import LOG_2PI, Array

#: Nodes for the weights are affordable while mixing over them takes this many seconds.
MIXING_SECONDS = 10.0

#: Mixing over a node takes about this many times as long as its density.
MIXING_COST = 3.0

#: Once nodes that take this many seconds serve the moments, no longer ones are tried.
SEARCH_SECONDS = 0.1

#: The degrees of the polynomials whose averages ever longer nodes keep.
DEGREES = (2, 3, 4, 5, 6)

#: No fewer of a scramble's points are tried as nodes.
MIN_BEGINNING = 256


class SobolRule(DensityRule):
    def __init__(self, density: Density, survey: Survey, tolerance: float) -> None:
        super().__init__(density, survey.tails)
        self.tolerance, self._survey = tolerance, survey
        self._proposals, self._points, self._sample, self._own_error = converge(
            density, survey.modes, self.tails.orders, tolerance
        )
        self.log_mass = self._sample.log_mass
        self._marginals: dict[int, WeightedMarginal] = {}
        self._short: dict[int, Nodes | None] = {}
        self._gaps: dict[Nodes, Gaps] = {}

    @property
    def weighted_theta(self) -> tuple[Array, Array]:
        return self._sample.theta, self._sample.weights

    @property
    def typical(self) -> Array:
        return self._sample.typical

    @cached_property
    def nodes(self) -> Nodes:  # type: ignore[override]
        """All the points, unless they are costly and a compression has proved good."""
        if self._mixing_seconds <= MIXING_SECONDS or self.for_quantiles is self._all_nodes:
            return self._all_nodes
        longest = next(filter(None, map(self._compressed, DEGREES[2::-1])), self.for_moments)
        return max(self.for_moments, longest, key=len)

    @cached_property
    def thinned(self) -> Nodes:
        """A narrow spike in a density moves its CDF far more than its quantiles."""
        good = (short for short, gaps in self._judged() if gaps.scores <= self.tolerance)
        return max(next(good, self._all_nodes), self.for_moments, key=len)

    @property
    def for_quantiles(self) -> Nodes:
        return self._mixing[2]

    @property
    def for_moments(self) -> Nodes:
        return self._mixing[0]

    @property
    def error(self) -> float:  # type: ignore[override]
        # The weights vary less with θ than the hyperparameters do, and inherit less of their error.
        return max(self._own_error, math.hypot(self._own_error / 2, self._mixing[1]))

    def shorter(self, longest: Nodes, count: int) -> Iterator[Nodes]:
        """From those that served the moments, whose Gaussians are at hand."""
        least = len(self.for_moments)
        for short in self._ever_longer() if least < len(longest) else ():
            if len(short) >= len(longest):
                return
            if len(short) >= least:
                yield short

    def marginal(self, k: int, tail: float = USUAL_TAIL) -> "WeightedMarginal":
        if k not in self._marginals:
            with np.errstate(all="ignore"):
                t = self.problem.hyperparameters[k].coordinate(self._sample.reported[:, k])
            self._marginals[k] = WeightedMarginal.of(t, self._sample.weights)
        return self._marginals[k]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """By rejection from each proposal."""
        masses = np.array([np.exp(points.logs - self.log_mass).mean() for points in self._points])
        counts = rng.multinomial(n, masses / masses.sum())
        parts = zip(self._proposals, self._points, counts, strict=True)
        v = np.vstack([_by_rejection(*part, self.tolerance, rng) for part in parts])
        return self.density.squeeze(rng.permutation(v))[0]

    def tilted(self, tilt: Tilt) -> Nodes:
        sample = self._tilted_sample(tilt)
        weights = sample.weights * np.exp(-tilt(sample.theta))
        return Nodes.trusted(sample.theta, weights / weights.sum())

    def log_expectation(self, term: Tilt) -> float:
        return self._tilted_sample(term).log_mass - self.log_mass

    def _tilted_sample(self, tilt: Tilt) -> Sample:
        tilted = self.density.tilted(tilt)
        modes = moved_modes(Ascent(tilted.on_line, tilted.scales), self._survey.modes)
        return converge(tilted, modes, None, self.tolerance)[2]

    @cached_property
    def _all_nodes(self) -> Nodes:
        return self._first(self._points[0].each)

    @cached_property
    def _beginnings(self) -> list[Nodes]:
        """The first points of each scramble, which are a Sobol sample too."""
        each = self._points[0].each
        return [self._first(each // part) for part in (64, 16, 4) if each // part >= MIN_BEGINNING]

    def _first(self, count: int) -> Nodes:
        sample = self._sample
        used = sample.rank < count
        weights, half = sample.weights[used], (sample.weights * (sample.scramble % 2))[used]
        weights, half = weights / weights.sum(), half / half.sum()
        return Nodes(sample.theta[used], weights, half, 0 * half, 2 * self.tolerance)

    @property
    def _mixing_seconds(self) -> float:
        return MIXING_COST * len(self._sample.weights) * self.density.landscape.node_seconds

    def _ever_longer(self) -> Iterator[Nodes]:
        yield from filter(None, map(self._compressed, DEGREES))
        yield from self._beginnings

    def _compressed(self, degree: int) -> Nodes | None:
        if degree not in self._short:
            sample, orders, saved = self._sample, self.tails.orders, self._mixing_seconds
            self._short[degree] = compress(sample, orders, degree, self.tolerance, saved)
        return self._short[degree]

    @cached_property
    def _mixing(self) -> tuple[Nodes, float, Nodes]:
        """The shortest nodes that serve some weights' moments; their error; those for quantiles.

        A weight that may be shrunk to nothing has a spike, whose quantiles take far more nodes.
        Where those are costly, they are left until they are asked for.
        """
        found, seconds = None, MIXING_COST * self.density.landscape.node_seconds
        for short, gaps in self._judged():
            if 3.5 * gaps.moments <= self.tolerance:
                if gaps.quantiles / 2 <= self.tolerance:
                    return short, 3 * gaps.moments, short
                found = found or (short, 3 * gaps.moments, self._all_nodes)
            if found and len(short) * seconds > SEARCH_SECONDS:
                break
        return found or (self._all_nodes, 0.0, self._all_nodes)

    def _judged(self) -> Iterator[tuple[Nodes, Gaps]]:
        watched = self._survey.watched
        for short in () if self.tails.slow_rays else self._ever_longer():
            if short not in self._gaps:
                projected = self.gaussians(short).project(watched)
                self._gaps[short] = Gaps.between_halves(short, *projected)
            yield short, self._gaps[short]


@dataclass(frozen=True)
class WeightedMarginal:
    """The normal score of the CDF, which is nearly straight, as a line through the points."""

    t: Array
    scores: Array

    @classmethod
    def of(cls, t: Array, weights: Array) -> "WeightedMarginal":
        order = np.argsort(t)
        order = order[np.isfinite(t[order])]
        own = weights[order]
        below, above = own.cumsum() - own / 2, own[::-1].cumsum()[::-1] - own / 2
        scores = np.copysign(ndtri(np.minimum(below, above)), below - above)
        return cls(t[order], np.maximum.accumulate(scores))

    def score(self, t: Array) -> Array:
        return np.asarray(np.interp(t, self.t, self.scores).clip(-MAX_SCORE, MAX_SCORE))

    def pdf(self, t: Array) -> Array:
        """Smoothed, by differences of the quantiles: good for a picture."""
        from scipy.signal import savgol_filter

        z = np.linspace(-4, 4, 33)
        edges = np.interp(z, self.scores, self.t)
        logs = np.log(np.diff(z) / np.diff(edges).clip(1e-300))
        # By local parabolas, but no further than the noise of a bin's count, which spares a valley.
        noise = 3 / np.sqrt(len(self.t) * np.diff(ndtr(z)))
        logs += (savgol_filter(logs, 11, 2) - logs).clip(-noise, noise)
        stretch = np.exp(np.interp(t, (edges[1:] + edges[:-1]) / 2, logs))
        return np.asarray(
            stretch * np.exp(-(np.interp(t, edges, z, -np.inf, np.inf) ** 2 + LOG_2PI) / 2)
        )

    def cdf(self, t: Array) -> Array:
        return np.asarray(ndtr(np.interp(t, self.t, self.scores)))

    def quantile(self, q: Array) -> Array:
        return np.asarray(np.interp(ndtri(q), self.scores, self.t))


def _by_rejection(
    proposal: Proposal, points: Points, n: int, tolerance: float, rng: np.random.Generator
) -> Array:
    """Under a bound above which lies a negligible share of the weights that were seen."""
    weights = np.sort(np.exp(points.logs - points.logs.max()))[::-1]
    excess = weights.cumsum() - weights * np.arange(1, len(weights) + 1)
    bound = weights[np.searchsorted(excess, tolerance / 100 * weights.sum()) - 1]
    rate, log_bound = weights.mean() / bound, math.log(bound) + points.logs.max()
    accepted = np.empty((0, points.v.shape[1]))
    while len(accepted) < n:
        size = min(int(1.1 * (n - len(accepted)) / rate) + 16, 4 * BLOCK)
        v, logs = proposal.weigh(rng.uniform(2.0**-53, 1, (size, accepted.shape[1])))
        accepted = np.vstack([accepted, v[rng.exponential(size=size) > log_bound - logs]])
    return accepted[:n]
