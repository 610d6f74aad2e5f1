"""Where the modes of a user's model can lie, in its unconstrained coordinates v.

Nothing is known of such a model but its priors and its shapes. So each coordinate's range is its
prior's, any positive variable may be a scale, and any vector's entries may be exchangeable.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid

from linbayes.analytic.rules.ascent import Ascent, Objective, Peak
from linbayes.analytic.rules.modes import Modes, Region, find_modes
from linbayes.models.pymc.reading.theta.coordinates import Coordinates
from linbayes.models.types import Array

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.model import Reading

#: A prior is read at these distances from the initial point: from 1e-9 to 1e9, in half octaves.
_DISTANCES = 2.0 ** np.arange(-30, 30.5, 0.5)
LADDER = np.concatenate([-_DISTANCES[::-1], [0.0], _DISTANCES])

#: A line starts with a prior's quantiles at these probabilities: 32 even ones, and two tails.
PROBABILITIES = np.concatenate([[1e-6, 1e-3], (np.arange(32) + 0.5) / 32, [1 - 1e-3, 1 - 1e-6]])

#: A vague prior is no guide, so a line also has points at these many sds from its mode.
NEARBY = 3.0 * 2.0 ** np.arange(10)

#: A scale that is this many nats from where it was is as good as off, or as good as infinite.
FAR = 4.0

#: So many random points of the lines are weighed, and the best few are climbed from.
SCATTERED, SCATTERED_STARTS = 256, 4


class Priors(NamedTuple):
    """The range of each coordinate."""

    quantiles: Array
    """Shaped (probability, coordinate)."""

    @classmethod
    def of(cls, reading: "Reading") -> "Priors":
        """Each given the others at the initial point. An improper one ends with the `LADDER`."""
        quantiles = np.empty((len(PROBABILITIES), reading.n_others))
        for k, values in enumerate((reading.start + LADDER[:, None]).T):
            logs = np.fmax(reading.log_prior_along(k, values), -1e300)
            cdf = cumulative_trapezoid(np.exp(logs - logs.max()), values, initial=0)
            quantiles[:, k] = np.interp(PROBABILITIES * cdf[-1], cdf, values)
        return cls(quantiles)

    @property
    def spreads(self) -> Array:
        """About an sd."""
        return np.asarray(np.subtract(*np.quantile(self.quantiles, [0.8, 0.2], axis=0)) / 2)


def modes_of(reading: "Reading", log_density: Objective, hints: Array | None = None) -> Modes:
    """`hints` are more values of v to start from."""
    if not reading.n_others:
        return Modes([Peak(np.empty(0), 0.0, np.empty((0, 0)))], [])
    hints = np.empty((0, reading.n_others)) if hints is None else hints
    chart, priors = Coordinates(tuple(reading.coordinates)), Priors.of(reading)
    ascent, lines = ascent_in(reading, log_density, priors), _lines(priors, chart)
    first = ascent.peaks(reading.start[None])
    first = first or ascent.peaks(np.vstack([hints, _scattered(log_density, priors.quantiles.T)]))
    if not first:
        raise reading.not_finite()
    starts = [hints, _scattered(log_density, lines(first[0])), _ends(first[0], priors, chart)]
    region = Region(reading.other_owners, np.vstack(starts), lines, list(_symmetries(reading)))
    return find_modes(ascent, region, first)


def ascent_in(reading: "Reading", log_density: Objective, priors: Priors) -> Ascent:
    chart = Coordinates(tuple(reading.coordinates))
    return Ascent(log_density, chart.grows, np.where(chart.unbounded, priors.spreads, 1.0))


def _lines(priors: Priors, chart: Coordinates) -> Callable[[Peak], list[Array]]:
    def through(mode: Peak) -> list[Array]:
        nearby = mode.position + np.append(-NEARBY, NEARBY)[:, None] * mode.sds
        points = np.vstack([priors.quantiles, nearby])
        # A log or a logit soon leaves the range in which the model keeps its digits.
        reach = np.where(chart.unbounded, np.inf, 3 * FAR)
        return [np.unique(x) for x in points.clip(mode.position - reach, mode.position + reach).T]

    return through


def _scattered(log_density: Objective, lines: list[Array] | Array) -> Array:
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.choice(line, SCATTERED) for line in lines])
    return np.asarray(points[np.argsort(-log_density(points))[:SCATTERED_STARTS]])


def _ends(peak: Peak, priors: Priors, chart: Coordinates) -> Array:
    """Modes differ in which scale explains the data. So each is made small with the others large,
    and large with the others as they are."""
    x, alone = peak.position, np.diag(chart.grows)[chart.grows]
    high = np.quantile(priors.quantiles, 0.9, axis=0).clip(x + FAR, x + 3 * FAR)
    all_high = np.where(chart.grows, high, x)
    return np.vstack([np.where(alone, x - FAR, all_high), np.where(alone, high, x)])


def _symmetries(reading: "Reading") -> Iterator[Array]:
    """Variables that multiply may change signs together, and a mixture's components may swap."""
    size, chart = reading.n_others, Coordinates(tuple(reading.coordinates))
    owners = np.array(reading.other_owners)
    signed = [(owners == name) & chart.unbounded for name in dict.fromkeys(owners[chart.unbounded])]
    for flipped in (*signed, *(a | b for a, b in combinations(signed, 2)), chart.unbounded):
        yield np.diag(1.0 - 2 * flipped)
    # Two components' weights are often written as one share and what it leaves.
    shares = np.diag(np.where(chart.unbounded | chart.grows, 1.0, -1.0))
    for length in {n for shape in reading.other_shapes.values() for n in shape if n > 1}:
        for entry in range(length - 1):
            blocks = list(_exchanges(reading, length, entry))
            yield (together := reduce(np.matmul, blocks, np.eye(size)))
            yield together @ shares
            yield from (together @ one for one in blocks)  # which leaves that variable as it was


def _exchanges(reading: "Reading", length: int, entry: int) -> Iterator[Array]:
    """For each variable with an axis of this length, the map that swaps an entry with the next."""
    swap, owners = np.eye(length), np.array(reading.other_owners)
    swap[[entry, entry + 1]] = swap[[entry + 1, entry]]
    for name, shape in reading.other_shapes.items():
        if length not in shape:
            continue
        factors = [np.eye(n) for n in shape]
        factors[shape.index(length)] = swap
        own = np.flatnonzero(owners == name)
        if len(own) < np.prod(shape):  # a simplex or a zero sum, whose last entry is implied
            factors[-1] = factors[-1][:-1, :-1] - factors[-1][:-1, -1:]
        block = reduce(np.kron, factors)  # type: ignore[arg-type]
        if len(block) == len(own):
            matrix = np.eye(len(owners))
            matrix[np.ix_(own, own)] = block
            yield matrix
