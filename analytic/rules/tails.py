"""Whether the posterior of θ is proper, and which moments exist.

Far out along a ray, the log density falls at some rate, and the log of a variable grows at some
rate g. The variable's moment of order r exists where rate > r·g on every ray, and the mass where
rate > 0. `Tails` draws that conclusion for any model. `user_model/rays.py` finds the rays of a
user's, and `require_proper` those of a regression:

1. List the directions in which some scales grow or shrink together. Between them the log density
   is linear, so they decide every case. Leave out those that their hyperpriors make safe.
2. Read the log evidence's rate in each, past the ranges in which it is curved.
3. Add the hyperpriors' rates, which are known.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from linbayes.analytic.rules.density import RegressionDensity
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Mask

#: All combinations of so many terms are 127 rays. Of more, each is tried alone and left out.
MAX_COMBINED = 7

#: A log evidence nears its asymptote like e^(−2·distance), so this many nats past its range it is
#: straight to twelve digits. At the second it is so even if a column is only another's rounding.
SETTLED, STRAIGHT = 14.0, 60.0

#: This far past its range, its slope is near enough to be rounded to the right multiple of ½.
JUST_PAST = 3.0

#: So many nats above y, a constant process swamps all but flat weights, and its nugget is unseen.
ABOVE_DATA = 6.0

#: A variance that has settled changes by 1e-12 over one more nat. One that grows by this factor,
#: which is far above any solver's rounding, grows without bound.
GROWTH = 1.001


@dataclass(frozen=True, eq=False)
class Ray:
    rate: float
    """How fast the log density falls."""
    own_growth: Array
    """How fast the log of each hyperparameter's value grows."""
    far: Array
    """Two nodes on it, a unit apart, where the weights' variances have settled or grow for good."""

    def growth(self, means: Array, variances: Array) -> Array:
        """How fast the log of each function's size grows, from its Gaussians at the `far` nodes."""
        return np.asarray(variances[1] > GROWTH * variances[0], dtype=float)

    def orders(self, growth: Array) -> Array:
        """How many of their first two moments this ray leaves to variables that grow so fast."""
        return np.asarray(1 * (self.rate > growth) + (self.rate > 2 * growth))


@dataclass(frozen=True)
class Tails:
    slow_rays: Sequence[Ray]
    """Those along which a first or second moment may diverge."""
    orders: list[int]
    """For each hyperparameter, how many of its first two moments exist."""

    @classmethod
    def of(cls, count: int, slow_rays: Sequence[Ray] = ()) -> "Tails":
        orders = [2] * count
        for ray in slow_rays:
            orders = np.minimum(orders, ray.orders(ray.own_growth)).tolist()
        return cls(slow_rays, orders)

    def mark_missing(
        self, given: Callable[[Array], tuple[Array, Array]], mean: Array, variance: Array
    ) -> None:
        """Set to inf those that do not exist. `given` has the same means and variances at θ."""
        for ray in self.slow_rays:
            orders = ray.orders(ray.growth(*given(ray.far)))
            mean[orders < 1], variance[orders < 2] = np.inf, np.inf


def require_proper(density: RegressionDensity) -> Tails:
    """The tails of a regression's posterior, or an error if it has infinite mass."""
    problem, count = density.problem, len(density.hyperparameters)
    may_vanish = problem.noise_scales & density.solver.landscape.may_fit_exactly
    rates = [each.decay for each in density.hyperparameters]
    if all(lower > 0 and upper > 2 for lower, upper in rates) and not may_vanish.any():
        return Tails.of(count)
    decay = np.array(rates)
    directions, slow_rays = _directions(density, decay, may_vanish), []
    for direction, of_evidence in zip(directions, evidence_rates(density, directions), strict=True):
        growing = bool(direction.max() > 0)
        if direction[-1] < 0 and problem.ends_with_sigma and not may_vanish[-1]:
            continue  # a residual makes the evidence fall faster than any exponential
        rate = float(of_evidence + decay[direction != 0, int(growing)].sum())
        if rate <= 0:
            raise ValueError(_improper(problem, direction, of_evidence))
        if rate <= 2 and growing:
            far = far_nodes(density, direction, SETTLED)
            slow_rays.append(Ray(rate, direction * density.scales, far))
    return Tails.of(count, [*slow_rays, *_of_lengths(density), *_of_long_processes(density)])


def _of_lengths(density: RegressionDensity) -> Iterator[Ray]:
    """The evidence levels off as a length vanishes or grows, so its tails are its prior's."""
    same = np.array([density.solver.landscape.explains_all] * 2)
    for own, each in zip(np.eye(same.shape[1]), density.hyperparameters, strict=True):
        if each.curved_range and min(each.decay) <= 0:
            raise ValueError(
                f"The posterior is improper: no data can rule out that {each} is 0 or infinite. "
                "Give a proper hyperprior, such as length=lb.LogNormal(mu, sigma)."
            )
        if each.curved_range and each.decay[1] <= 2:
            yield Ray(each.decay[1], own, same)


def _of_long_processes(density: RegressionDensity) -> Iterator[Ray]:
    """τ can grow as length^min(ν, 1), and add only a constant, which flat weights may take up."""
    problem, decay = density.problem, np.array([each.decay[1] for each in density.hyperparameters])
    for term, own in problem.places.items():
        if term.among_levels is None or density.lengths[own].tolist() != [False, True]:
            continue
        direction = np.zeros(len(decay))
        direction[own] = 1, 1 if term.among_levels.differentiable else 2
        if (of_priors := direction[own] @ decay[own]) > 2:
            continue
        far = np.array([density.solver.landscape.explains_all] * 2)
        far[:, own] += [[ABOVE_DATA, STRAIGHT], [ABOVE_DATA + 1, STRAIGHT]]
        fall = round(-np.diff(density.solver.log_evidence(far)).item())
        least_fall = 0 if len(problem.flat_index) else 1  # no flat weight takes the constant up
        if (rate := float(of_priors + max(fall, least_fall))) <= 0:
            raise ValueError(_improper(problem, direction, fall))
        if rate <= 2:
            yield Ray(rate, direction, far)


def _directions(density: RegressionDensity, decay: Array, may_vanish: Mask) -> Array:
    """The evidence is bounded unless σ may vanish, so a prior's `decay` can make a ray safe."""
    subsets = _subsets(density.problem, density.scales)
    lower, upper = (np.where(subsets > 0, rates, 0.0).sum(axis=1) for rates in decay.T)
    found = [subsets[upper <= 2], -subsets[(lower <= 0) | (subsets @ may_vanish > 0)]]
    if (ridge := density.problem.ridge).moved.any():
        ways = (ridge.moved + side * np.eye(len(decay))[ridge.along] for side in (1, -1))
        found += [way for way in ways if decay[way != 0, 1].sum() <= 2]
    return np.vstack(found)


def _subsets(problem: Problem, scales: Mask) -> Array:
    """As rows of 0 and 1: each choice of whole terms' scales and σs, and each scale alone."""
    alone = np.eye(len(scales), dtype=bool)
    of_terms = [alone[own].any(axis=0) & scales for own in problem.places.values()]
    owners = np.vstack([*of_terms, alone[problem.noise_scales]])
    owners = owners[owners.any(axis=1)]
    if (size := len(owners)) > MAX_COMBINED:
        choices = np.vstack([np.eye(size), 1 - np.eye(size), np.ones(size)])
    else:
        choices = np.array(list(product((0.0, 1.0), repeat=size)))[1:]
    return np.vstack([choices @ owners, alone[owners[owners.sum(axis=1) > 1].any(axis=0)]])


def evidence_rates(density: RegressionDensity, directions: Array) -> list[float]:
    """How fast the log evidence falls in each direction. In the limit that is a multiple of ½."""

    def between(pairs: list[Array]) -> list[float]:
        ends = (
            density.solver.log_evidence(np.vstack(pairs)).reshape(-1, 2).tolist() if pairs else []
        )
        falls = (near - far for near, far in ends)
        return [round(2 * fall) / 2 if math.isfinite(fall) else math.inf for fall in falls]

    # A large prior can shrink a flat weight's column to its rounding, so growth is read nearer.
    rates = between(
        [far_nodes(density, d, SETTLED if d.max() > 0 else STRAIGHT) for d in directions]
    )
    for i, rate in enumerate(rates):
        if rate < 0:  # so far out, rounding can pass for a perfect fit, which would show nearer too
            steps = np.outer([SETTLED - 1, SETTLED], directions[i])
            rates[i] = max(rate, min(*between([density.solver.landscape.explains_all + steps]), 0))
    return rates


def far_nodes(density: RegressionDensity, direction: Array, beyond: float) -> Array:
    """Two nodes, a unit apart, so far `beyond` every range, or else at the solver's reach."""
    landscape, steps = density.solver.landscape, np.array([[0.0], [1.0]])
    (low, high), relative = landscape.ranges.T, density.relative
    if (bounded := (direction != 0) & ~density.scales).any():
        # This is the noise's ridge, which begins where N·(1 − |ρ|) is small.
        distance = math.log(density.problem.statistics.n) / 2 + landscape.reach
        return np.asarray(relative(high) * ~bounded + (distance + steps) * direction)
    sigmas = density.problem.noise_scales
    outgrown = (direction == 0) & density.scales & ~sigmas & (direction.max() > 0)
    direction = relative.inverse(direction)
    distance = float((high - low).max()) + landscape.known_spread + beyond
    if distance <= landscape.reach:
        return relative(high + (distance + steps) * direction)
    # Where effects cancel, the range goes on past the reach, and is only just left behind.
    fitting = np.maximum(high, density.ranges[:, 1] + JUST_PAST - landscape.reach)
    if sigmas.sum() > 1:  # a term's range is then for the least σ, and each σ is at its greatest
        fitting += (high[sigmas].min() - low[sigmas].min()) * ~sigmas
    start = np.where(direction < 0, low, np.where(direction > 0, fitting, high))
    far = relative(start + (landscape.reach + steps) * direction)
    # A scale that stays changes no limit, but a larger one than y needs would put it out of reach.
    return np.where(outgrown, np.minimum(far, landscape.explains_all), far)


def _improper(problem: Problem, direction: Array, evidence_rate: float) -> str:
    moving = (each for each, on in zip(problem.hyperparameters, direction, strict=True) if on)
    names = " and ".join(
        dict.fromkeys(str(s) if s.dim in ("group", "stratum") else s.name for s in moving)
    )
    if direction.max() > 0:
        return (
            f"The posterior is improper: there are too few rows to keep {names} from "
            "infinity. Give a proper hyperprior, such as lb.HalfNormal(1)."
        )
    if evidence_rate < 0:
        sigmas = np.array(problem.hyperparameters)[problem.noise_scales & (direction < 0)]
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
