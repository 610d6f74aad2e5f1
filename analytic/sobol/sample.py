"""Sobol points through the transports, their importance weights, and the error of their averages.

A point u of the unit cube gives scores z = Q(u), and v = T(z). Its weight is p(v)·|T′(z)|·|Q′(u)|.
Q is Tukey's lambda quantile function, whose tails are heavier than the normal's that T is fitted
for. So the weights vanish at the cube's faces, which is what makes Sobol points converge fast.

The error comes from independent scrambles (Owen, "Practical Quasi-Monte Carlo Integration").
"""

import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from linbayes.analytic.rules.ascent import Objective
from linbayes.analytic.rules.density import Density
from linbayes.analytic.sobol.transport import Transport
from linbayes.models.data.progress import tick
from linbayes.models.types import Array

SCRAMBLES = 8

#: The error is this many standard errors, which Student's t on 7 degrees exceeds once in 200.
STANDARD_ERRORS = 4.0

#: Q has tails like those of Student's t on 1/λ degrees. These are λ and its scale.
TUKEY = 0.06, 0.62

#: Such tails waste a twentieth of the points in each dimension, too much for more than a `FEW`.
FEW, LIGHTER_TUKEY = 6, (0.01, 0.6)

#: Points go through a transport this many at a time, so that they stay in the processor's cache.
BLOCK = 4096

#: A point whose log weight is this far below the largest is dropped.
DEPTH = 60.0

#: An engine has a position, so threads take turns at it.
_ENGINES = threading.Lock()

#: The Gaussians vary with a scale's log down to about this many nats under its typical value.
KNEE_OFFSET = 1.8


@dataclass(frozen=True)
class Proposal:
    """The points for one mode's share of the density."""

    transport: Transport
    log_density: Objective

    def weigh(self, cube: Array) -> tuple[Array, Array]:
        """v and the log weight, for each point of the unit cube."""
        shape, scale = TUKEY if cube.shape[1] <= FEW else LIGHTER_TUKEY
        low, high = cube**-shape, (1 - cube) ** -shape
        z = scale / shape * (high - low)
        log_slopes = np.log(scale * (low / cube + high / (1 - cube))).sum(axis=1)
        v, log_jacobian = self.transport(z)
        tick(0)
        with np.errstate(all="ignore"):
            logs = self.log_density(v) + log_jacobian
        return v, np.fmax(logs + log_slopes, -np.inf)


class Points(NamedTuple):
    """Of one proposal: the first so many of `each` scramble, which take turns."""

    v: Array
    logs: Array
    each: int

    @classmethod
    def none(cls, size: int) -> "Points":
        return cls(np.empty((0, size)), np.empty(0), 0)

    def extended(self, proposal: Proposal, count: int, seed: int) -> "Points":
        """`seed` must be that of the points so far."""
        size = self.v.shape[1]
        each = [sobol(size, count, (seed, r))[self.each :] for r in range(SCRAMBLES)]
        cube = np.stack(each, axis=1).reshape(-1, size)
        weighed = (proposal.weigh(cube[at : at + BLOCK]) for at in range(0, len(cube), BLOCK))
        parts = [(self.v, self.logs), *weighed]
        v, logs = (np.concatenate(each) for each in zip(*parts, strict=True))
        return Points(v, logs, count)


def sobol(size: int, count: int, seed: tuple[int, ...]) -> Array:
    """The first points of one scramble, strictly inside the cube."""
    engine = _engine(size, seed)
    with _ENGINES:
        return np.asarray(engine.reset().random(count) + 2.0 ** -(engine.bits + 1))


@lru_cache(maxsize=256)
def _engine(size: int, seed: tuple[int, ...]) -> qmc.Sobol:
    """Kept, since scrambling takes longer than a small integral."""
    return qmc.Sobol(size, rng=np.random.default_rng(seed))


class Sample:
    """The points of all the proposals, as one weighted sample of θ."""

    def __init__(self, density: Density, points: list[Points]) -> None:
        self._density = density
        logs = np.concatenate([p.logs - np.log(len(p.logs)) for p in points])
        self.log_mass = float(np.logaddexp.reduce(logs))
        used = logs > logs.max() - DEPTH
        self.weights: Array = np.exp(logs[used] - self.log_mass)
        self.v: Array = np.concatenate([p.v for p in points])[used]
        numbers = np.concatenate([np.arange(len(p.logs)) for p in points])[used]
        #: Each point's place in its scramble, and which that is.
        self.rank, self.scramble = np.divmod(numbers, SCRAMBLES)
        self.theta = density.squeeze(self.v)[0]

    @cached_property
    def reported(self) -> Array:
        return self._density.problem.report(self.theta)

    @cached_property
    def values(self) -> Array:
        """The reported ones over their typical size, which keeps their squares within range."""
        return np.asarray((self.reported / self._sizes).clip(max=1e100))

    @cached_property
    def scores(self) -> Array:
        """The values less their means, in the units that their errors count in."""
        least = np.array([each.least_unit for each in self._density.hyperparameters])
        return standardised(self.values, self.weights, least / self._sizes)

    @cached_property
    def _sizes(self) -> Array:
        return np.asarray(np.abs(self.reported[self.weights.argmax()]).clip(1e-300))

    @cached_property
    def typical(self) -> Array:
        """The θ that is nearest to the mean."""
        v = standardised(self.v, self.weights)
        return np.asarray(self.theta[np.vecdot(v, v).argmin()])

    @cached_property
    def smooth(self) -> Array:
        """The smooth coordinates, standardised."""
        knees = self.typical - KNEE_OFFSET
        return standardised(self._density.smooth(self.theta, knees), self.weights)

    def error(self, orders: list[int]) -> float:
        """In the log mass; and in sds, in the means of v and in the values' moments that exist."""
        weights, orders_ = self.weights, np.array(orders)
        scores = self.scores[:, orders_ == 2]
        means = self.values[:, orders_ == 1]
        # What each point adds to each estimate's error, to first order.
        ones, v = np.ones((len(weights), 1)), standardised(self.v, weights)
        halves = scores**2 / 2
        influences = ones, v, scores, halves - weights @ halves, means / (weights @ means) - 1
        members = (self.scramble == np.arange(SCRAMBLES)[:, None]) * (SCRAMBLES * weights)
        estimates = np.hstack([members @ each for each in influences])
        spread = estimates.std(axis=0, ddof=1).max() / np.sqrt(SCRAMBLES)
        return float(STANDARD_ERRORS * spread) if np.isfinite(spread) else np.inf


def standardised(values: Array, weights: Array, least: Array | float = 0.0) -> Array:
    """Each column less its weighted mean, over its weighted sd or over `least`."""
    centred = values - weights @ values
    return np.asarray(centred / np.maximum(np.sqrt(weights @ centred**2), least + 1e-300))
