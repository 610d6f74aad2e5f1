"""Tests that a move changes nothing: each d = f(draw) − f(moved) is symmetric about zero.

Draws and their moves are ranked together, which keeps that symmetry and gives normal scores under
any tails. The standard error of the mean of d is √(mean d² / ESS). That ESS is no more than that of
f(draw), since the move's own noise can hide a chain's slow drift.

If the draws' density is p·(1 + k·f), the move shows the share E d² / (2·Var f) of the error in the
mean of f. That share is its *gain*: 1 for an independent move, and 0 for none. Errors are divided
by it, so a timid move is seen to miss much.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from linbayes.inference.validation.score_tests import (
    MAX_PRODUCTS,
    SKEWNESS,
    TAIL,
    Family,
    Kind,
    in_blocks,
    skew,
)
from linbayes.inference.validation.scores import MAX_JOINT, Scores, Subject
from linbayes.inference.validation.standard_errors import Averages
from linbayes.models.types import Array

#: Stands for the mean of d² where nothing has moved.
STILL = 1e-30

#: For some rows of the tests, a statistic of scores shaped (subject, chain, draw).
type Statistic = Callable[[Array, slice], Array]


def ranked_together(subjects: list[Subject], before: Array, after: Array) -> tuple[Scores, Scores]:
    """Of values shaped (subject, chain, draw)."""
    scores, n = np.empty((2, *before.shape)), 2 * before[0].size
    normal = ndtri(np.arange(2 * n) / (2 * n))
    for row, pair in enumerate(zip(before, after, strict=True)):
        _, places, ties = np.unique(pair, return_inverse=True, return_counts=True)
        # Ties share the mean of their ranks, which is a multiple of a half.
        scores[:, row] = normal[2 * ties.cumsum() - ties][places]
    return Scores(subjects, scores[0]), Scores(subjects, scores[1])


def changes(before: Scores, after: Scores) -> list[Family]:
    """In the mean, spread, tails, skew and reach of each score, and in their products."""
    z, moved = before.values, after.values
    subjects: list[tuple[Subject, ...]] = [(subject,) for subject in before.subjects]
    level = in_blocks(len(z), z[0].size, lambda rows: z[rows])
    spread = in_blocks(len(z), z[0].size, lambda rows: z[rows] ** 2)
    # A chain that missed its long stays in the tails would also underrate how long they last.
    slowest = Averages._make(np.where(level.time > spread.time, level, spread))

    def test(kind: Kind, f: Statistic, of_draws: Averages, variance: float | None = None) -> Family:
        found = in_blocks(len(z), z[0].size, lambda rows: f(z, rows) - f(moved, rows))
        return _family(kind, subjects, found, of_draws, z[0].size, variance)

    ratios = z.std(axis=(1, 2)) / moved.std(axis=(1, 2)).clip(STILL)
    skews = test("skew", lambda s, rows: skew(s[rows]), slowest)
    below, above = _extremes_of_others(z)
    starts = range(0, len(z) - 1, MAX_JOINT)
    return [
        test("mean", lambda s, rows: s[rows], level, 1.0),
        replace(test("spread", lambda s, rows: s[rows] ** 2, spread, 2.0), size=ratios),
        test("tails", lambda s, rows: (np.abs(s[rows]) > TAIL).astype(float), slowest),
        replace(skews, size=SKEWNESS * skews.size),
        test("low reach", lambda s, rows: (s[rows] < below[rows]).astype(float), slowest),
        test("high reach", lambda s, rows: (s[rows] > above[rows]).astype(float), slowest),
        *(_products(before[at : at + MAX_JOINT], after[at : at + MAX_JOINT]) for at in starts),
    ]


def halves(count: int) -> tuple[slice, slice]:
    """Of all the draws, chain after chain. Each is judged by what is learned from the other."""
    return slice(count // 2), slice(count // 2, count)


def _extremes_of_others(z: Array) -> tuple[Array, Array]:
    """For each draw, the least and the greatest of the other half. The flow past them shows a
    region that the sampler never enters, even where the move can go only a little way into it."""
    flat = z.reshape(len(z), -1)
    least, greatest = np.empty((2, *flat.shape))
    for own, other in zip(both := halves(flat.shape[1]), both[::-1], strict=True):
        least[:, own] = flat[:, other].min(axis=1, keepdims=True)
        greatest[:, own] = flat[:, other].max(axis=1, keepdims=True)
    return least.reshape(z.shape), greatest.reshape(z.shape)


def _products(before: Scores, after: Scores) -> Family:
    """Of each score with each other. Only those that change most surely are worked out in full."""
    z, moved, n = before.values, after.values, before.values[0].size
    a, b = z.reshape(-1, n), moved.reshape(-1, n)
    sums, shared = a @ a.T - b @ b.T, a * b
    a, b = a**2, b**2
    squares = (a @ a.T + b @ b.T - 2 * shared @ shared.T).clip(STILL)
    i, j = np.triu_indices(len(a), 1)
    count, surest = len(i), np.argsort(-(sums[i, j] ** 2) / squares[i, j])[:MAX_PRODUCTS]
    i, j = i[surest], j[surest]
    products = z[i] * z[j]
    of_draws = in_blocks(len(i), n, lambda rows: products[rows])
    found = in_blocks(len(i), n, lambda rows: products[rows] - moved[i[rows]] * moved[j[rows]])
    subjects: list[tuple[Subject, ...]] = [
        (before.subjects[p], before.subjects[q]) for p, q in zip(i, j, strict=True)
    ]
    return replace(_family("product", subjects, found, of_draws, n), count=count)


def _family(
    kind: Kind,
    subjects: list[tuple[Subject, ...]],
    found: Averages,
    of_draws: Averages,
    n: int,
    variance: float | None = None,
) -> Family:
    """With the `variance` of f, errors are the draws' own; without it, what the move showed."""
    squares = (found.variance + found.mean**2).clip(STILL)
    gain = 1.0 if variance is None else squares / (2 * variance)
    # However antithetic the draws, the move's own noise is independent.
    ess = n / np.maximum(found.time, of_draws.time).clip(1.0)
    freedom = np.minimum(found.freedom, of_draws.freedom)
    error, standard_error = found.mean / gain, np.sqrt(squares / ess) / gain
    return Family(kind, subjects, len(subjects), found.mean, error, standard_error, ess, freedom)
