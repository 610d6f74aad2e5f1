"""Whether the posterior of θ is proper, and which of its moments exist.

Far out, the log density is linear along each ray on which some scales grow or shrink together, and
between those rays. So its rate of fall along them decides every case: the mass exists where the
rate exceeds 0, a mean where it exceeds 1, and a variance where it exceeds 2.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from linbayes.analytic.rules.density import Density
from linbayes.models.types import Array, Mask

#: With more terms than this, not every combination of them is tested.
MAX_COMBINED = 7

#: This many nats past every bend, the log evidence is a straight line to within rounding.
STRAIGHT = 60.0

#: The same to twelve digits, for whatever would not keep its own that far.
SETTLED = 14.0

#: A variance that grows by this factor over one nat, far along a ray, grows without bound.
GROWTH = 1.001


@dataclass(frozen=True, eq=False)
class Ray:
    """Some scales growing together, and how fast the log density falls."""

    direction: Array
    rate: float
    far: Array
    """Two nodes on it, a unit apart, where the weights' variances have settled or grow for good."""

    def growth(self, means: Array, variances: Array) -> Array:
        """How fast the log of each function's size grows, from its Gaussians at the `far` nodes."""
        return np.asarray(variances[1] > GROWTH * variances[0], dtype=float)


@dataclass(frozen=True)
class Tails:
    slow_rays: Sequence[Ray]
    """Those along which a first or second moment diverges."""
    orders: list[int]
    """For each hyperparameter, how many of its first two moments exist."""

    @classmethod
    def light(cls, count: int) -> "Tails":
        return cls([], [2] * count)

    def mark_missing(
        self, given: Callable[[Array], tuple[Array, Array]], mean: Array, variance: Array
    ) -> None:
        """Set to inf those that do not exist. `given` has the same means and variances at θ."""
        for ray in self.slow_rays:
            growth = ray.growth(*given(ray.far))
            variance[ray.rate <= 2 * growth], mean[ray.rate <= growth] = np.inf, np.inf


def require_proper(density: Density) -> Tails:
    """The tails of the posterior, or an error if it has infinite mass."""
    landscape, count = density.landscape, len(density.hyperparameters)
    decay = np.array([each.decay for each in density.hyperparameters])
    problem = density.solver.problem
    may_vanish = problem.noise_scales & landscape.may_fit_exactly
    if not count or (decay[:, 0].min() > 0 and decay[:, 1].min() > 2 and not may_vanish.any()):
        return Tails.light(count)
    if not len(directions := _directions(density, decay, may_vanish)):
        return Tails.light(count)
    # A large prior can shrink a flat weight's column to its rounding, so growth is read nearer.
    nodes = [along(density, d, SETTLED if d.max() > 0 else STRAIGHT) for d in directions]
    rays = []
    for direction, fall in zip(directions, _falls(density, nodes), strict=True):
        if fall < 0:  # so far out, rounding can pass for a perfect fit, which would show nearer too
            nearer = landscape.explains_all + np.outer([SETTLED - 1, SETTLED], direction)
            fall = max(fall, min(*_falls(density, [nearer]), 0.0))
        if direction[-1] < 0 and landscape.ends_with_sigma and not may_vanish[-1]:
            fall = math.inf
        rate = fall + decay[direction != 0, int(direction.max() > 0)].sum()
        if rate <= 0:
            raise ValueError(_improper(density, direction, fall))
        if rate <= 2 and direction.max() > 0:
            rays.append(Ray(direction, float(rate), along(density, direction, SETTLED)))
    rates = (min((r.rate for r in rays if r.direction[k]), default=3.0) for k in range(count))
    pairs = zip(rates, density.scales, strict=True)
    return Tails(rays, [(rate > 1) + (rate > 2) if scale else 2 for rate, scale in pairs])


def _falls(density: Density, pairs: list[Array]) -> list[float]:
    """Of the log evidence between each two nodes. In the limit it is a multiple of ½."""
    ends = density.solver.log_evidence(np.vstack(pairs)).reshape(-1, 2).tolist()
    falls = (near - far for near, far in ends)
    return [round(2 * fall) / 2 if math.isfinite(fall) else math.inf for fall in falls]


def along(density: Density, direction: Array, beyond: float) -> Array:
    """Two nodes, a unit apart, `beyond` every bend in a direction, or at the solver's reach."""
    landscape, sheared = density.landscape, density.shear(direction)
    bends, bounded = landscape.bends, direction * ~density.scales
    if bounded.any():  # a ridge, which begins where N·(1 − |ρ|) is small
        start = density.unshear(bends[:, 1]) * (bounded == 0)
        distance = math.log(density.solver.problem.statistics.n) / 2 + landscape.reach
        return np.asarray(start + np.array([[distance], [distance + 1]]) * direction)
    distance = float(np.ptp(bends, axis=1).max()) + beyond + landscape.farthest_bend
    start = bends[:, 1]
    if distance > landscape.reach:
        distance, start = landscape.reach, np.where(sheared < 0, bends[:, 0], start)
    return density.unshear(start + np.array([[distance], [distance + 1]]) * sheared)


def _directions(density: Density, decay: Array, may_vanish: Mask) -> Array:
    """Each choice of whole terms' scales and the noise's; each scale alone; the noise's ridges.

    Those that their hyperpriors make safe are left out.
    """
    problem, count, scales = density.solver.problem, len(decay), density.scales
    if not scales.any():
        return np.empty((0, count))
    of_terms = [np.isin(range(count), range(count)[own]) for own in problem.places.values()]
    of_noise = np.eye(count, dtype=bool)[problem.noise_places]
    owners = np.array([own for own in (*of_terms, *of_noise) if (own & scales).any()]) & scales
    if (size := len(owners)) > MAX_COMBINED:
        choices = np.vstack([np.eye(size), 1 - np.eye(size), np.ones(size)])
    else:
        choices = np.array(list(product((0.0, 1.0), repeat=size))[1:])
    subsets = choices @ owners
    if (shared := owners[owners.sum(axis=1) > 1].any(axis=0)).any():
        subsets = np.vstack([subsets, np.eye(count)[shared]])
    lower, upper = (np.where(subsets > 0, rates, 0.0).sum(axis=1) for rates in decay.T)
    ridges = []
    if (ridge := density.landscape.ridge) is not None:
        ridges = [ridge.lifted + side * np.eye(count)[ridge.along] for side in (1, -1)]
    return np.vstack([
        subsets[upper <= 2],
        -subsets[(lower <= 0) | (subsets @ may_vanish > 0)],
        *(way for way in ridges if decay[way != 0, 1].sum() <= 2),
    ])  # fmt: skip


def _improper(density: Density, direction: Array, fall: float) -> str:
    moving = (each for each, on in zip(density.hyperparameters, direction, strict=True) if on)
    names = " and ".join(
        dict.fromkeys(str(s) if s.dim in ("group", "stratum") else s.name for s in moving)
    )
    if direction.max() > 0:
        return (
            f"The posterior is improper: there are too few rows to keep {names} from "
            "infinity. Give a proper hyperprior, such as lb.HalfNormal(1)."
        )
    if fall < 0:
        sigmas = np.array(density.hyperparameters)[
            density.solver.problem.noise_scales & (direction < 0)
        ]
        one = not len(sigmas) or sigmas[0].label is None
        return (
            f"The posterior is improper: the model fits {'the data' if one else 'a stratum'} "
            f"perfectly, so all the mass goes to {'sigma' if one else sigmas[0]} = 0. Give sigma "
            f"{'as a number, or ' * one}a hyperprior that keeps away from zero, such as "
            "sigma2=lb.InverseGamma(2, 1)."
        )
    return (
        f"The posterior is improper: the data cannot rule out {names} = 0, where the "
        "hyperprior has infinite mass. Give a proper one, such as lb.HalfNormal(1)."
    )
