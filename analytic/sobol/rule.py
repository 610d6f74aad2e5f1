"""Sobol points behind the `Rule` seam: fit the transports, then double the points until done.

Each mode m has a transport of its own, for the density times a share πₘ(v). The shares sum to 1
everywhere, so the modes' integrals sum to the whole.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import log_softmax, ndtr, ndtri

from linbayes.analytic.rules import modes
from linbayes.analytic.rules.density import Density, Tilt
from linbayes.analytic.rules.rule import MAX_SCORE, USUAL_TAIL, DensityRule, Nodes, not_converged
from linbayes.analytic.rules.survey import Survey
from linbayes.analytic.sobol.compression import compress
from linbayes.analytic.sobol.sample import BLOCK, SCRAMBLES, Points, Proposal, Sample, standardised
from linbayes.analytic.sobol.surrogate import fit_surrogate
from linbayes.analytic.sobol.transport import Profiles, Transport
from linbayes.models.types import LOG_2PI, Array

#: Where a node takes longer than this, in seconds, a stand-in for the density is tried first.
COSTLY_NODE = 2e-5

#: The share of the tolerance that it may take.
SURROGATE_SHARE = 0.7

#: The most points, and about the most seconds, that an integral may take.
MAX_POINTS, MAX_SECONDS = 2**22, 600.0

#: Nodes for the weights are affordable while their factors take less than this many seconds.
MIXING_SECONDS = 5.0

#: Mixing over a node takes about this many times as long as its density.
MIXING_COST = 3.0

#: The degrees of the polynomials whose averages ever longer nodes keep.
DEGREES = (2, 3, 4, 6)


class SobolRule(DensityRule):
    def __init__(self, density: Density, survey: Survey, tolerance: float) -> None:
        super().__init__(density, survey.tails)
        self.tolerance, self._survey, self._starts = tolerance, survey, survey.starts(density)
        self._proposals, self._points, self._sample, self._own_error = _converge(
            density, self._starts, self.tails.orders, tolerance
        )
        self.log_mass = self._sample.log_mass
        self._marginals: dict[int, WeightedMarginal] = {}
        self._short: dict[int, Nodes | None] = {}

    @property
    def weighted_theta(self) -> tuple[Array, Array]:
        return self._sample.theta, self._sample.weights

    @property
    def typical(self) -> Array:
        return self._sample.typical

    @cached_property
    def nodes(self) -> Nodes:  # type: ignore[override]
        sample = self._sample
        if len(sample.weights) * self.density.landscape.node_seconds > MIXING_SECONDS:
            for degree in reversed(DEGREES[:3]):
                if (short := self._compressed(degree)) is not None:
                    return short
        half = sample.weights * (sample.scramble % 2)
        edge = np.zeros(len(half))
        return Nodes(sample.theta, sample.weights, half / half.sum(), edge, 2 * self.tolerance)

    @property
    def thinned(self) -> Nodes:
        """A CDF also feels the skewness of θ, which the third degree keeps."""
        return max(self.for_moments, self._compressed(3) or self.nodes, key=len)

    @property
    def for_moments(self) -> Nodes:
        return self._mixing[0]

    @property
    def error(self) -> float:  # type: ignore[override]
        # The weights vary less with θ than the hyperparameters do, and inherit less of their error.
        return max(self._own_error, self._own_error / 2 + self._mixing[1])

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
        sample = _converge(self.density.tilted(tilt), self._starts, None, self.tolerance)[2]
        weights = sample.weights * np.exp(-tilt(sample.theta))
        return Nodes.trusted(sample.theta, weights / weights.sum())

    def log_expectation(self, term: Tilt) -> float:
        return (
            _converge(self.density.tilted(term), self._starts, None, self.tolerance)[2].log_mass
            - self.log_mass
        )

    def _ever_longer(self) -> Iterator[Nodes]:
        return filter(None, map(self._compressed, DEGREES))

    def _compressed(self, degree: int) -> Nodes | None:
        if degree not in self._short:
            sample, orders = self._sample, self.tails.orders
            saved = MIXING_COST * len(sample.weights) * self.density.landscape.node_seconds
            self._short[degree] = compress(sample, orders, degree, self.tolerance, saved)
        return self._short[degree]

    @cached_property
    def _mixing(self) -> tuple[Nodes, float]:
        """The shortest nodes whose two halves agree on some weights' means and sds; their error."""
        watched, error = self._survey.watched(), 0.0
        for short in () if self.tails.slow_rays else self._ever_longer():
            means, variances = self.gaussians(short).project(watched)
            excess = means - short.weights @ means
            squares = variances + excess**2
            variance = (short.weights @ squares).clip(1e-300)
            gaps = short.probes[1] @ np.hstack([excess / np.sqrt(variance), squares / variance / 2])
            error = 3 * float(np.abs(gaps).max(initial=0.0))
            if error <= self.tolerance / 2 or (short is self.nodes):
                return short, error
        return self.nodes, 0.0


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
        z = np.linspace(-4, 4, 33)
        edges = np.interp(z, self.scores, self.t)
        slopes = np.diff(z) / np.diff(edges).clip(1e-300)
        stretch = np.interp(t, (edges[1:] + edges[:-1]) / 2, slopes)
        return np.asarray(
            stretch * np.exp(-(np.interp(t, edges, z, -np.inf, np.inf) ** 2 + LOG_2PI) / 2)
        )

    def cdf(self, t: Array) -> Array:
        return np.asarray(ndtr(np.interp(t, self.t, self.scores)))

    def quantile(self, q: Array) -> Array:
        return np.asarray(np.interp(ndtri(q), self.scores, self.t))


def _converge(
    density: Density, starts: Array, orders: list[int] | None, tolerance: float
) -> tuple[list[Proposal], list[Points], Sample, float]:
    """The sample that meets the tolerance: in the log mass and the moments of these `orders`."""
    size, seconds = len(density.hyperparameters), density.landscape.node_seconds
    orders = orders or [0] * size
    proposals, surrogate_error = _proposals(density, starts, tolerance)
    most = min(MAX_POINTS, math.inf if surrogate_error else MAX_SECONDS / seconds)
    most /= SCRAMBLES * len(proposals)
    # The transports are fitted anew while that is cheap, and whenever it is clearly needed.
    count, last_fit, fits = 2 ** math.ceil(math.log2(16 * size)), 32 * size, 0
    points = [Points.none(size)] * len(proposals)
    while True:
        points = [own.extended(p, count, fits) for own, p in zip(points, proposals, strict=True)]
        if not max(own.logs.max() for own in points) > -np.inf:
            raise not_converged()
        sample = Sample(density, points)
        error = math.hypot(sample.error(orders), surrogate_error)
        if error <= tolerance and count > last_fit:
            return proposals, points, sample, error
        if 2 * count > most or (
            count > 16 * last_fit and error * (count / most) ** 1.5 > tolerance
        ):
            raise ValueError(
                f"The integral over the {size} hyperparameters reached an error of {error:.2g}, "
                f"not the tolerance of {tolerance:g}. Give exact() a larger tolerance=, or "
                "hyperpriors with lighter tails, or use model.sample()."
            )
        if count <= last_fit or (error > 4 * tolerance and count <= 4 * last_fit):
            proposals = [_refitted(density, *pair) for pair in zip(proposals, points, strict=True)]
            points, fits = [Points.none(size)] * len(proposals), fits + 1
        # The error falls at best like 1/count, so some doublings can be skipped.
        count *= 4 if count > last_fit and error > 4 * tolerance and 4 * count <= most else 2


def _proposals(density: Density, starts: Array, tolerance: float) -> tuple[list[Proposal], float]:
    """One for each mode; and the error of a surrogate, if one stands in for the density."""
    peaks = modes.climb_ridges(density.on_line, density.stretch(starts))
    if not (peaks := modes.heaviest(peaks)[: modes.MAX_MODES]):
        raise not_converged()
    if len(peaks) == 1:
        profiles, seconds = Profiles.of(density.on_line, peaks[0]), density.landscape.node_seconds
        found = None
        if seconds > COSTLY_NODE:
            found = fit_surrogate(
                density, profiles, SURROGATE_SHARE * tolerance, MAX_SECONDS / seconds
            )
        log_density, error = found or (density.on_line, 0.0)
        return [Proposal(Transport.along(profiles), log_density)], error
    proposals = []
    for m, peak in enumerate(peaks):
        share = partial(_share, density, peaks, m)
        top = peak._replace(height=share(peak.position[None])[0])
        proposals.append(Proposal(Transport.along(Profiles.of(share, top)), share))
    return proposals, 0.0


def _share(density: Density, peaks: list[modes.Peak], m: int, v: Array) -> Array:
    """log(p · πₘ), with the shares in proportion to a Student t density at each peak."""
    size, freedom = v.shape[1], 8
    squares = [np.vecdot((v - p.position) @ p.floored, v - p.position) for p in peaks]
    heights = np.array([[peak.height] for peak in peaks])
    logs = heights - (freedom + size) / 2 * np.log1p(np.array(squares) / freedom)
    return np.asarray(density.on_line(v) + log_softmax(logs, axis=0)[m])


def _refitted(density: Density, proposal: Proposal, points: Points) -> Proposal:
    """Fitted to the posterior, with its tails raised toward where the values' sds come from."""
    if not points.logs.max() > -np.inf:
        return proposal
    own = Sample(density, [points])
    emphasis = (
        1 + (standardised(own.values, own.weights).clip(-1e3, 1e3) ** 4).mean(axis=1)
    ) ** 0.25
    weights = own.weights * emphasis
    # Capped, so that one stray point cannot decide the fit (Ionides, 2008).
    weights = weights.clip(max=np.sort(weights)[-math.isqrt(len(weights)) // 2])
    return replace(proposal, transport=Transport.fitted(proposal.transport.order, own.v, weights))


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
