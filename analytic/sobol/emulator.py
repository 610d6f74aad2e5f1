"""A Gaussian process in place of a costly evidence of few hyperparameters, whatever its shape.

The hyperpriors stay exact. The evidence is smooth over about a nat in each log, however narrow and
bent its ridges are, so a few hundred well-placed points determine it.

1. Integrate once. Whenever the process is too unsure of some points for their mass, take the true
   density at the worst of them, and condition on it.
2. Hold it as it is. From then on, a point that it is too unsure of gets the true density.
3. Its error is a root mean square ε under the posterior: the larger of what it expects, and of what
   fresh points show. No mean then moves by more than ε sds (Cauchy and Schwarz).
"""

import math
from collections.abc import Callable

import numpy as np

from linbayes.analytic.rules.ascent import Objective, Peak
from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.failure import NotConvergedError
from linbayes.analytic.rules.modes import log_leverage
from linbayes.analytic.sobol.interpolation import FullError, Process
from linbayes.analytic.sobol.profiles import Profiles
from linbayes.analytic.sobol.sample import resampled
from linbayes.models.types import Array

#: The kernel's length: in nats along a log, and at most so many spreads of the profiles' points.
LENGTH, SPREADS = 1.1, 8.0

#: The points of a profile that show its spread are less than this many nats down.
NEAR = 8.0

#: A scale's evidence levels off about so many nats under its peak.
PLATEAU_OFFSET = 1.2

#: A point has mass unless it is low by this many of the process's sds too.
MARGIN_SDS = 3.0

#: A point is met to within this share of the sd that is tolerated there.
NOISE_SHARE = 0.1

#: So many fresh points check it, and so many are worked on at once.
CHECKS, BLOCK = 48, 2048

#: Once it is held, it may be this many times as unsure, so that few more points are needed.
SLACK = 2.0

#: A peak that it puts this many nats too low, beyond what it tolerates there, has lost its points.
LOST = 1.0

#: It aims so many times lower on each of its tries.
TIGHTENING = (1.3, 4.0)


class Emulator:
    """A stand-in for `density.on_line`."""

    def __init__(self, density: Density, profiles: list[Profiles]) -> None:
        self._density, self._peak = density, profiles[0].peak
        top = density.squeeze(self._peak.position[None])[0]
        self._thresholds, self._level = top[0] - PLATEAU_OFFSET, density.solver.log_evidence(top)[0]
        near = np.vstack([each.points[each.drops < NEAR] for each in profiles])
        x = density.smooth(
            density.squeeze(np.vstack([self._peak.position, near]))[0], self._thresholds
        )
        # A scale's smooth form is twice its log.
        longest = np.where(density.logs, LENGTH * (1 + density.scales), np.inf)
        self._centre, self._lengths = x[0], np.minimum(SPREADS * x.std(axis=0), longest).clip(1e-12)
        self.allowed, self.learning = 0.0, True
        self._process = Process(x.shape[1])

    def __call__(self, v: Array) -> Array:
        blocks = np.array_split(v, len(v) // BLOCK + 1)
        return np.concatenate([self._block(each)[0] for each in blocks])

    def error(self, v: Array, weights: Array) -> float:
        """Over a weighted sample."""
        chosen = resampled(v, weights, BLOCK)
        logs, sds = self._block(chosen)
        fresh = np.random.default_rng(0).permutation(BLOCK)[:CHECKS]
        misses = self._density.on_line(chosen[fresh]) - logs[fresh]
        return math.sqrt(max(np.mean(sds**2), np.mean(misses**2)))

    def has_lost(self, peaks: list[Peak]) -> bool:
        """Whether it is sure that some peak is low. No sample of it would then show the fault."""
        v, heights = np.array([each.position for each in peaks]), [each.height for each in peaks]
        allowed = LOST + MARGIN_SDS * SLACK * self._tolerated(self._peak.height - np.array(heights))
        return not (heights - self(v) < allowed).all()

    def _block(self, v: Array) -> tuple[Array, Array]:
        """The log density, and the sd of its error."""
        density, exact = self._density, dict[int, float]()
        theta, log_jacobian = density.squeeze(v)
        rest = density.log_prior(theta) + log_jacobian + self._level
        x = (density.smooth(theta, self._thresholds) - self._centre) / self._lengths
        top = self._peak.height - log_leverage(density.logs, self._peak, v)
        at = self._process.at(x)
        while True:
            logs, sds = rest + at.means, at.sds
            excess = np.where(
                rest > -np.inf, sds / self._tolerated(top - logs - MARGIN_SDS * sds), 0.0
            )
            excess[list(exact)] = 0.0
            if not (self.learning and excess.max(initial=0.0) > 1):
                break
            i = int(excess.argmax())
            exact[i] = density.on_line(v[i, None])[0]
            if math.isfinite(drop := top[i] - exact[i]):
                # A low point need not be met closely, and then cannot make the process ring.
                noise = min(NOISE_SHARE * self._tolerated(drop), 1 + abs(drop) / 2 / MARGIN_SDS)
                at.observe(i, exact[i] - rest[i], float(noise))
        if len(unsure := np.flatnonzero(~(excess <= SLACK))):
            exact |= dict(zip(unsure.tolist(), density.on_line(v[unsure]), strict=True))
        logs[list(exact)], sds[list(exact)] = list(exact.values()), 0.0
        return logs, sds

    def _tolerated(self, drops: Array) -> Array:
        """The sd so many nats down. Its square grows as the mass's root falls."""
        return np.asarray(self.allowed * np.exp(np.clip(drops, 0, 400) / 4))


def fit_emulator(
    density: Density,
    profiles: list[Profiles],
    allowed: float,
    sample_of: Callable[[Objective], tuple[Array, Array]],
) -> tuple[Emulator, float] | None:
    """An emulator and its error; None if that would not be `allowed`.

    `sample_of` integrates a log density, and gives its points and their weights.
    """
    emulator = Emulator(density, profiles)
    for tightening in TIGHTENING:
        emulator.allowed, emulator.learning = allowed / tightening, True
        try:
            sample = sample_of(emulator)
        except (FullError, NotConvergedError):
            return None
        emulator.learning = False
        if emulator.has_lost([each.peak for each in profiles]):
            return None
        if (error := emulator.error(*sample)) <= allowed:
            return emulator, error
    return None
