"""Any variable of a user's model, or any prediction, at independent draws of its posterior."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from linbayes.analytic.gaussian.sweeps import chunks
from linbayes.analytic.mixture.drawn import Drawn
from linbayes.models.pymc.reading.poles import with_poles
from linbayes.models.types import Array, Mask

if TYPE_CHECKING:
    from linbayes.analytic.user_model.exact import ModelExact
    from linbayes.models.pymc.reading.model import Reading
    from linbayes.models.pymc.reading.rows.new_data import Target
    from linbayes.models.pymc.reading.variables import Named

#: The most draws give a mean to 0.005 sd, half the default tolerance. Fewer than the least say
#: nothing of their tails.
MIN_DRAWS, MAX_DRAWS = 1000, 40_000

#: Between those, there are as many as take about the time of a quick fit, and as fill 128 MB.
MAX_OPERATIONS, MAX_ENTRIES = 1e9, 2**24

#: PyTensor draws categories one by one, each in the time of about so many other values.
CATEGORY_COST = 100

#: Values are found for so many draws at once that they hold about this many numbers.
CHUNK_ENTRIES = 2**21

#: Poles are sought among so many draws, spread by this factor. That reaches about 7 sds, or a
#: probability of 1e-12. One farther out changes no digit of a mean that leaves it out.
PROBES, SPREAD = 200, 2.5

#: A density that fewer draws than this speak for, in effect, is off by over 0.1 nats.
MIN_EFFECTIVE = 100

#: From joined points and a generator, to values shaped (point, entry).
type Simulation = Callable[[Array, np.random.Generator], Array]


class Drawing:
    def __init__(self, exact: "ModelExact") -> None:
        self._exact, reading = exact, exact.reading
        size = reading.block_size + reading.n_others
        self._count = _within_limits(
            min(MAX_OPERATIONS / exact.solver.operations, MAX_ENTRIES / size)
        )
        self._are_kept = self._count * size <= MAX_ENTRIES
        self._kept: Array | None = None

    def of_variable(self, reading: "Reading", variable: "Named") -> Drawn:
        def simulate(x: Array, _: np.random.Generator) -> Array:
            return 1.0 * reading.values(x, [variable])[variable].reshape(len(x), -1)

        drawn = self._drawn(simulate, variable.size, self.count_for(variable.size))
        return replace(drawn, poles=self.poles(reading, variable))

    def of_target(self, target: "Target") -> Drawn:
        reading, likelihood = target.reading, target.likelihood
        if likelihood is None:
            (variable,) = reading.variables
            shown = reading.showing([variable.broadcast_to(target.shape)])
            return self.of_variable(shown, shown.variables[0])

        def simulate(x: Array, rng: np.random.Generator) -> Array:
            leaves = list(reading.values(x).values())
            try:
                return likelihood.draw(leaves, target.shape, rng).reshape(len(x), -1)
            except (ValueError, NotImplementedError) as error:
                raise ValueError(
                    f"PyMC cannot draw {target.name} at these data: {str(error).splitlines()[0]}"
                ) from error

        size = math.prod(target.shape)
        count = self.count_for(size * (CATEGORY_COST if likelihood.has_categories else 1))
        drawn = self._drawn(simulate, size, count)
        return replace(drawn, log_densities=partial(self._log_densities, target))

    def poles(self, reading: "Reading", variable: "Named") -> Mask:
        return with_poles(reading, variable, lambda: self._probes)

    def _drawn(self, simulate: Simulation, size: int, count: int) -> Drawn:
        def at(x: Array, rng: np.random.Generator) -> Iterator[Array]:
            return (simulate(x[own], rng) for own in chunks(len(x), _step(size)))

        return Drawn(
            kept=lambda: at(self._points()[:count], np.random.default_rng(1)),
            fresh=lambda n, rng: at(self._exact.draw(n, rng), rng),
            count=count,
            rows=sparse.eye_array(size, format="csr"),
        )

    def _log_densities(self, target: "Target", y: Array) -> Array:
        """The log of the likelihood's average over the draws; NaN where a few draws decide it."""
        assert target.likelihood is not None
        shown = target.showing([target.likelihood.log_density(y.reshape(target.shape))])
        x, sums = self._points()[: self.count_for(y.size)], np.full((2, y.size), -np.inf)
        for own in chunks(len(x), _step(y.size)):
            (logs,) = (each.reshape(-1, y.size) for each in shown.values(x[own]).values())
            sums = np.logaddexp(sums, [logsumexp(logs, axis=0), logsumexp(2 * logs, axis=0)])
        few = 2 * sums[0] < sums[1] + math.log(MIN_EFFECTIVE)
        return np.where(few, np.nan, sums[0] - math.log(len(x)))

    def count_for(self, size: int) -> int:
        """The draws of something with so many entries."""
        return _within_limits(min(self._count, MAX_ENTRIES / max(size, 1)))

    def _points(self) -> Array:
        """The same on every call."""
        if self._kept is not None:
            return self._kept
        points = self._exact.draw(self._count, np.random.default_rng(0))
        self._kept = points if self._are_kept else None
        return points

    @cached_property
    def _probes(self) -> Array:
        points = self._exact.draw(PROBES, np.random.default_rng(0))
        middle = np.median(points, axis=0)
        return np.asarray(middle + SPREAD * (points - middle))


def _within_limits(count: float) -> int:
    return int(np.clip(round(count, -3), MIN_DRAWS, MAX_DRAWS))


def _step(size: int) -> int:
    return max(CHUNK_ENTRIES // max(size, 1), 1)
