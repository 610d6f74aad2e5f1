"""One reversible move of many points at once: Hamiltonian Monte Carlo, split about a normal.

In a chart, log p(u) = −|u|²/2 + r(u). A step of size ε is

    momentum += ε/2 · ∇r,    (u, momentum) turn by the angle ε,    momentum += ε/2 · ∇r,

which is exact where the chart is. A density with no gradient takes the turn alone, and that is the
preconditioned Crank-Nicolson proposal. Metropolis' rule then makes either exact, whatever is wrong
with the chart or the gradient.

One step size would be blind to a funnel. So each point draws its own, log-normal about
step / √(1 + mean (∇r)²), and the rule allows for the odds of drawing it on the way back.

Source: Shahbaba, Lan, Johnson and Neal, "Split Hamiltonian Monte Carlo" (2014).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from linbayes.inference.validation.moves.chart import Chart, LogDensity
from linbayes.models.types import Array

#: A turn by this angle takes a normal draw to an independent one.
QUARTER_TURN = math.pi / 2

#: The sd of the log step size. It keeps turns from all being whole, which would move nothing.
JITTER = 0.4

#: A move takes no more steps than this, so that a point has several tries within any budget.
MAX_STEPS = 16

#: The step sizes that are tried, down to one at which no test could show anything.
STEP_SIZES = QUARTER_TURN * 2.0 ** -np.append(np.arange(0, 4, 0.5), np.arange(4, 11))

#: So many points try each size, which gives its merit to about a tenth.
PILOT_POINTS = 128

#: Where this share of the proposals is accepted, a smaller step gains nothing.
ENOUGH_ACCEPTED = 0.8

#: Points move in batches of about this many numbers, which stay in the processor's cache; but of
#: no fewer points than the second, over which a density's overhead is spread.
BATCH_ENTRIES, MIN_BATCH = 2**16, 64


class State(NamedTuple):
    """A row for each point."""

    x: Array
    u: Array
    log_density: Array
    """Of x."""
    log_jacobian: Array
    force: Array
    """∇r; zero where there is no gradient."""

    @classmethod
    def joined(cls, parts: "Iterable[State]") -> "State":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: slice) -> "State":
        return State._make(part[rows] for part in self)

    @property
    def log_stiffness(self) -> Array:
        return np.asarray(np.log1p(np.vecdot(self.force, self.force) / self.u.shape[1]) / 2)


@dataclass(frozen=True, eq=False)
class Kernel:
    density: LogDensity
    chart: Chart
    step_size: float = QUARTER_TURN
    steps: int = 1

    @classmethod
    def tuned(cls, density: LogDensity, x: Array, rng: np.random.Generator) -> "Kernel":
        """For the longest jumps for each evaluation, from draws that it must not be used on."""
        kernel = best = cls(density, Chart.fitted(x, density))
        start, most = kernel.start(x[:: math.ceil(len(x) / PILOT_POINTS)]), 0.0
        for size in STEP_SIZES.tolist():
            steps = min(round(QUARTER_TURN / size), MAX_STEPS) if start.force.any() else 1
            kernel = replace(kernel, step_size=size, steps=steps)
            jumps = np.square(kernel.move(start, rng).u - start.u).mean(axis=1)
            accepted = np.mean(jumps > 0)
            # Rejections count twice, since it is often the same points that stay behind.
            if (merit := accepted * jumps.mean() / steps) > most:
                best, most = kernel, merit
            if accepted >= ENOUGH_ACCEPTED or (steps * size) ** 2 / steps < most:
                break
        return best

    @np.errstate(all="ignore")
    def start(self, x: Array) -> State:
        parts = (self._at(self.chart.coordinates(x[rows])) for rows in _batches(x))
        return State.joined(parts)._replace(x=x)

    @np.errstate(all="ignore")
    def move(self, state: State, rng: np.random.Generator) -> State:
        return State.joined(self._move(state.take(rows), rng) for rows in _batches(state.x))

    def _move(self, start: State, rng: np.random.Generator) -> State:
        momentum, jitter = rng.standard_normal(start.u.shape), rng.standard_normal(len(start.u))
        size = self.step_size * np.exp(JITTER * jitter - start.log_stiffness)[:, None]
        before, end, cos, sin = _energy(start, momentum, jitter), start, np.cos(size), np.sin(size)
        for _ in range(self.steps):
            momentum += size / 2 * end.force
            u, momentum = cos * end.u + sin * momentum, cos * momentum - sin * end.u
            end = self._at(u)
            momentum += size / 2 * end.force
        jitter_back = jitter + (end.log_stiffness - start.log_stiffness) / JITTER
        rise = _energy(end, momentum, jitter_back) - before
        rejected = ~(np.isfinite(rise) & (rise < rng.standard_exponential(len(rise))))
        for new, old in zip(end, start, strict=True):
            new[rejected] = old[rejected]
        return end

    def _at(self, u: Array) -> State:
        x, sinh, cosh = self.chart.points(u)
        if (overflowed := ~np.isfinite(x.sum(axis=1))).any():
            x[overflowed] = self.chart.centre
        values, by_x = self.density(x)
        force = np.zeros(u.shape) if by_x is None else self.chart.gradient(by_x, sinh, cosh) + u
        # Any function of the point will serve as its force, so a path may cross a hard bound.
        force[~np.isfinite(force.sum(axis=1) + values)] = 0.0
        values = np.where(overflowed, -np.inf, values)
        return State(x, u, values, self.chart.log_jacobian(cosh), force)


def _energy(state: State, momentum: Array, jitter: Array) -> Array:
    kinetic = (np.vecdot(momentum, momentum) + jitter**2) / 2
    return np.asarray(kinetic - state.log_density - state.log_jacobian)


def _batches(x: Array) -> list[slice]:
    size = max(BATCH_ENTRIES // x.shape[1], MIN_BATCH)
    return [slice(start, start + size) for start in range(0, len(x), size)]
