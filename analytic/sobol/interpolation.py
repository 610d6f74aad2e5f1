"""A Gaussian process that is conditioned on one point after another.

    mean(x) = Σ surpriseₘ · basisₘ(x),    variance(x) = amplitude² · (k(x, x) − Σ basisₘ(x)²),

where basisₘ is what the earlier points leave of k(xₘ, ·), with norm 1. Each surprise is the miss at
a new point in the sds that were expected there, so the latest ones show the amplitude.

Source: Pazouki and Schaback, "Bases for Kernel-Based Spaces" (2011).
"""

import math

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from linbayes.models.types import Array

#: So many surprises give the amplitude to 15%. Until there are, it is taken to be vast.
RECENT, VAST = 24, 1e3

#: With more points, the process costs as much as what it stands for.
MAX_POINTS = 1500

#: A share of the kernel's diagonal that outweighs the rounding of its factor.
NUGGET = 1e-14

#: A variance so many nuggets below zero shows that rounding has begun to feed on itself.
MAX_DEFICIT = 1e6

#: Squared distances are held to this, short of the slow arithmetic of subnormal numbers.
FAR = 150.0


class FullError(Exception):
    """It has `MAX_POINTS`, or as many as its factor has digits for."""


class Process:
    def __init__(self, size: int) -> None:
        self.points, self.surprises = np.empty((0, size)), np.empty(0)
        #: The basis at the points, which is Cholesky's factor of their kernel.
        self.factor = np.zeros((MAX_POINTS, MAX_POINTS))

    @property
    def amplitude(self) -> float:
        recent = self.surprises[-RECENT:]
        return max(math.sqrt(np.mean(recent**2)), NUGGET) if len(recent) == RECENT else VAST

    def at(self, x: Array) -> "Prediction":
        return Prediction(self, x)


class Prediction:
    """At some points, which follow what the process learns at any of them."""

    def __init__(self, process: Process, x: Array) -> None:
        self._process, self._x, count = process, x, len(process.points)
        self._basis = np.empty((MAX_POINTS, len(x)))
        factor, kernel = process.factor[:count, :count], _between(process.points, x)
        basis = solve_triangular(factor, kernel, lower=True, check_finite=False)
        self._basis[:count], whole = basis, _kernel(np.vecdot(x, x), 0.0)
        self._left, self._nugget = whole - (basis**2).sum(axis=0), NUGGET * whole
        self.means: Array = process.surprises @ basis

    @property
    def sds(self) -> Array:
        return np.asarray(self._process.amplitude * np.sqrt(self._left.clip(self._nugget)))

    def observe(self, i: int, value: float, noise: float) -> None:
        """At point number `i`, with this sd of error."""
        process, x = self._process, self._x
        broken = (self._left < -MAX_DEFICIT * self._nugget).any()
        if (count := len(process.points)) == MAX_POINTS or broken:
            raise FullError
        earlier, own = self._basis[:count], self._basis[count]
        pivot = math.sqrt(
            max(self._left[i], 0) + self._nugget[i] + (noise / process.amplitude) ** 2
        )
        own[:] = (_between(x[i, None], x)[0] - earlier[:, i] @ earlier) / pivot
        process.points = np.vstack([process.points, x[i]])
        process.factor[count, : count + 1] = np.append(earlier[:, i], pivot)
        process.surprises = np.append(process.surprises, (value - self.means[i]) / pivot)
        self.means, self._left = self.means + process.surprises[-1] * own, self._left - own**2


def _between(first: Array, second: Array) -> Array:
    return _kernel(first @ second.T, cdist(first, second, "sqeuclidean"))


def _kernel(products: Array, squared_distances: Array | float) -> Array:
    """A quadratic trend, and a squared exponential about it."""
    return np.asarray((1 + products) ** 2 + np.exp(-np.minimum(squared_distances, FAR) / 2))
