"""Scrambled Sobol points for one piece of a density, and their importance weights.

A point u of the unit cube gives scores z = Q(u), and v = T(z) by the piece's transport. Its weight
is p(v)·|T′(z)|·|Q′(u)|. Q is Tukey's lambda quantile function, whose tails are heavier than the
normal's that T is fitted for. So the weights vanish at the cube's faces, which is what makes Sobol
points converge faster than random ones (Owen, "Practical Quasi-Monte Carlo Integration").
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from linbayes.analytic.rules.ascent import Objective
from linbayes.models.data.progress import tick
from linbayes.models.types import LOG_2PI, Array

#: Independent copies of the sequence, whose spread gives the error. More would each be shorter,
#: and so converge more slowly.
SCRAMBLES = 8

#: Q has tails like those of Student's t on 1/λ degrees. These are λ, and the scale at which its
#: bulk is the normal's.
TUKEY = 0.06, 0.62

#: Such tails waste a twentieth of the points in each dimension, too much for more than a `FEW`.
FEW, LIGHTER_TUKEY = 6, (0.01, 0.6)

#: For a density that is all but normal, z = a·x·(1 + b·x²) of the normal's own scores x. On the
#: covariance of eight visits, 90% of the points are then effective, and no weight is over 2.5.
WIDENING, CUBIC = 1.03, 0.003

#: Points go through a transport this many at a time, so that they stay in the processor's cache.
BLOCK = 4096

#: An engine has a position, so threads take turns at it.
_ENGINES = threading.Lock()

#: From rows of normal scores to v, and the log Jacobian.
Transport = Callable[[Array], tuple[Array, Array]]


def tukey_scores(cube: Array) -> tuple[Array, Array]:
    """Q(u), and log |Q′(u)| for each point."""
    shape, scale = TUKEY if cube.shape[1] <= FEW else LIGHTER_TUKEY
    low, high = cube**-shape, (1 - cube) ** -shape
    log_slopes = np.log(scale * (low / cube + high / (1 - cube))).sum(axis=1)
    return scale / shape * (high - low), log_slopes


def nearly_normal_scores(cube: Array) -> tuple[Array, Array]:
    """The same with the lightest tails. In 36 dimensions, even Tukey's lighter ones waste 60%."""
    squares = (x := ndtri(cube)) ** 2
    logs = np.log(WIDENING * (1 + 3 * CUBIC * squares)) + (squares + LOG_2PI) / 2
    return WIDENING * x * (1 + CUBIC * squares), logs.sum(axis=1)


@dataclass(frozen=True)
class Piece:
    """It holds the first points of each scramble, which take turns."""

    transport: Transport
    log_density: Objective
    seed: int
    v: Array
    log_weights: Array
    scores: Transport = tukey_scores

    @classmethod
    def empty(cls, transport: Transport, log_density: Objective, seed: int, size: int) -> "Piece":
        return cls(transport, log_density, seed, np.empty((0, size)), np.empty(0))

    def __len__(self) -> int:
        return len(self.v)

    def extended(self, count: int) -> "Piece":
        """To this many points, a power of 2."""
        size, known = self.v.shape[1], len(self) // SCRAMBLES
        each = [sobol(size, count // SCRAMBLES, (self.seed, r))[known:] for r in range(SCRAMBLES)]
        cube = np.stack(each, axis=1).reshape(-1, size)
        weighed = [self.weigh(cube[at : at + BLOCK]) for at in range(0, len(cube), BLOCK)]
        v, logs = map(np.concatenate, zip((self.v, self.log_weights), *weighed, strict=True))
        return replace(self, v=v, log_weights=logs)

    def weigh(self, cube: Array) -> tuple[Array, Array]:
        """v and the log weight, for each point of the unit cube."""
        z, log_slopes = self.scores(cube)
        tick(0)
        with np.errstate(all="ignore"):
            v, log_jacobian = self.transport(z)
            return v, np.fmax(self.log_density(v) + log_jacobian + log_slopes, -np.inf)

    def draw(self, n: int, negligible: float, rng: np.random.Generator) -> Array:
        """Independent v, by rejection under a bound that cuts off a `negligible` share of mass."""
        top, size = self.log_weights.max(), self.v.shape[1]
        weights = np.sort(np.exp(self.log_weights - top))[::-1]
        cut_off = weights.cumsum() - weights * np.arange(1, len(weights) + 1)
        bound = weights[np.searchsorted(cut_off, negligible * weights.sum()) - 1]
        accepted = np.empty((0, size))
        while (wanted := n - len(accepted)) > 0:
            # Three sds more than it takes on average, so that one round is nearly always enough.
            count = min(int((wanted + 3 * wanted**0.5) * bound / weights.mean()), 4 * BLOCK)
            v, logs = self.weigh(rng.uniform(2.0**-53, 1, (count, size)))
            accepted = np.vstack([accepted, v[rng.random(count) * bound < np.exp(logs - top)]])
        return accepted[:n]


def sobol(size: int, count: int, seed: tuple[int, ...]) -> Array:
    """The first points of one scramble, strictly inside the cube."""
    engine = _engine(size, seed)
    with _ENGINES:
        return np.asarray(engine.reset().random(count) + 2.0 ** -(engine.bits + 1))


@lru_cache(maxsize=256)
def _engine(size: int, seed: tuple[int, ...]) -> qmc.Sobol:
    """Kept, since scrambling takes longer than a small integral."""
    return qmc.Sobol(size, rng=np.random.default_rng(seed))
