"""Tests that scores are standard normal, and uncorrelated where they should be.

Each test sets the mean of a statistic against its exact value. The standard error takes the larger
of the statistic's exact and sampled variance. That allows for skew: a mean of squares or of rare
events strays farther upward than a normal would, and then its sampled variance grows with it.
Student's t allows for the error in the effective sample size.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtr, stdtrit

from linbayes.inference.validation.scores import Scores, Subject
from linbayes.inference.validation.standard_errors import Averages, average
from linbayes.models.types import Array, Indices

Kind = Literal["mean", "spread", "tails", "skew", "outlier", "product", "low reach", "high reach"]

#: A score beyond this, on either side, is in the tails.
TAIL = 2.5
TAIL_MASS = 2 * float(ndtr(-TAIL))

#: Of many products, only this many of the farthest from their expectation can be rejected.
MAX_PRODUCTS = 64

#: Statistics are formed for about this many draws at a time, which stay in the processor's cache.
BLOCK_ENTRIES = 2**16

_SLOPE = 2 * float(ndtr(1)) - 1
_DENSITY_AT_1 = math.exp(-0.5) / math.sqrt(2 * math.pi)
_SKEW_VARIANCE = 1 - 2 * _DENSITY_AT_1 - _SLOPE**2

#: The skewness, for each unit in the mean of `skew`.
SKEWNESS = 3 / _DENSITY_AT_1


@dataclass(frozen=True)
class Family:
    """Tests of one kind, which split a share of the level equally."""

    kind: Kind
    subjects: list[tuple[Subject, ...]]
    count: int
    """How many tests the share is split over, those that were screened out included."""
    size: Array
    """What is wrong, if anything: a shift, a ratio of sds, a share, a skewness, a score or a
    correlation."""
    error: Array
    """The statistic's distance from its exact value."""
    standard_error: Array
    ess: Array
    freedom: Array

    def rejected(self, level: float) -> Indices:
        return np.flatnonzero(np.abs(self.error) > self._threshold(level) * self.standard_error)

    def detectable(self, level: float) -> Array:
        """The error that each test would catch 95% of the time."""
        return np.asarray(
            (self._threshold(level) + stdtrit(self.freedom, 0.95)) * self.standard_error
        )

    def no_surer_than(self, freedom: float) -> "Family":
        if self.kind == "outlier":
            return self
        return replace(self, freedom=np.minimum(self.freedom, max(freedom, 1.0)))

    def inflated(self, factor: float | Array) -> "Family":
        """With each statistic's variance multiplied by `factor`."""
        if self.kind == "outlier":
            return self
        return replace(
            self, standard_error=self.standard_error * factor**0.5, ess=self.ess / factor
        )

    def _threshold(self, level: float) -> Array:
        return np.asarray(-stdtrit(self.freedom, level / self.count / 2))


def one_at_a_time(scores: Scores) -> list[Family]:
    """The mean, spread, tails, skew and farthest draw of each score."""
    z, count = scores.values, len(scores)
    subjects: list[tuple[Subject, ...]] = [(subject,) for subject in scores.subjects]
    n = z[0].size

    def family(kind: Kind, found: Averages, mean: float, variance: float, size: Array) -> Family:
        return _family(kind, subjects, count, size, found, mean, variance, n)

    means = in_blocks(count, n, lambda rows: z[rows])
    squares = in_blocks(count, n, lambda rows: z[rows] ** 2)
    tails = in_blocks(count, n, lambda rows: (np.abs(z[rows]) > TAIL).astype(float))
    skews = in_blocks(count, n, lambda rows: skew(z[rows]))
    # A chain that missed its long stays in the tails would also underrate how long they last.
    tails, skews = (
        found._replace(
            time=np.maximum(found.time, squares.time),
            freedom=np.minimum(found.freedom, squares.freedom),
        )
        for found in (tails, skews)
    )
    # The union bound over all draws holds however they are correlated.
    farthest, ones = np.maximum(z.max(axis=(1, 2)), -z.min(axis=(1, 2))), np.ones(count)
    return [
        family("mean", means, 0.0, 1.0, means.mean),
        family("spread", squares, 1.0, 2.0, np.sqrt(means.variance)),
        family("tails", tails, TAIL_MASS, TAIL_MASS * (1 - TAIL_MASS), tails.mean),
        family("skew", skews, 0.0, _SKEW_VARIANCE, SKEWNESS * skews.mean),
        Family("outlier", subjects, count * n, farthest, farthest, ones, n * ones, np.inf * ones),
    ]


def products(left: Scores, right: Scores | None = None, expected: Array | None = None) -> Family:
    """Each score of `left` times each of `right`, or without it times each other of its own."""
    other = left if right is None else right
    a, b = left.values, other.values
    n = a[0].size
    exact = np.zeros((len(a), len(b))) if expected is None else expected
    errors = a.reshape(len(a), n) @ b.reshape(len(b), n).T / n - exact
    i, j = np.triu_indices(len(a), 1) if right is None else np.indices(errors.shape).reshape(2, -1)
    count, farthest = len(i), np.argsort(-np.abs(errors[i, j]))[:MAX_PRODUCTS]
    i, j = i[farthest], j[farthest]
    found = in_blocks(len(i), n, lambda rows: a[i[rows]] * b[j[rows]])
    subjects: list[tuple[Subject, ...]] = [
        (left.subjects[p], other.subjects[q]) for p, q in zip(i, j, strict=True)
    ]
    sizes = [correlation(a[p], b[q]) for p, q in zip(i, j, strict=True)] - exact[i, j]
    return _family("product", subjects, count, sizes, found, exact[i, j], 1 + exact[i, j] ** 2, n)


def skew(z: Array) -> Array:
    """clip(z, -1, 1), less its regression on z, responds much as z³ does, but has light tails."""
    return np.asarray(_SLOPE * z - z.clip(-1, 1))


def correlation(a: Array, b: Array) -> float:
    a, b = a.ravel() - a.mean(), b.ravel() - b.mean()
    return float(a @ b / max(math.sqrt((a @ a) * (b @ b)), 1e-300))


def in_blocks(count: int, n: int, statistic: Callable[[slice], Array]) -> Averages:
    step = max(BLOCK_ENTRIES // n, 1)
    blocks = [average(statistic(slice(at, at + step))) for at in range(0, count, step)]
    return Averages._make(np.concatenate(part) for part in zip(*blocks, strict=True))


def _family(
    kind: Kind,
    subjects: list[tuple[Subject, ...]],
    count: int,
    size: Array,
    found: Averages,
    mean: float | Array,
    variance: float | Array,
    n: int,
) -> Family:
    ess = n / found.time
    standard_error = np.sqrt(np.maximum(variance, found.variance) / ess)
    return Family(
        kind, subjects, count, size, found.mean - mean, standard_error, ess, found.freedom
    )
