"""Least squares on every subset of some terms, by doubling a stack of triangles.

With the centred [X y] = Q·R, a subset either takes the next column, which drops R's first row and
column, or passes over it, which drops the column and restores the triangle by Givens rotations.
Taking column j adds one vector v to a root of the inverse, so that over the columns taken

    (XᵀX)⁻¹ = Σ v·vᵀ,    ŵ = Σ v · (Qᵀy)ⱼ.

Subsets that begin alike share this work. Source: Gatu and Kontoghiorghes (2006), "Branch-and-Bound
Algorithms for Computing the Best-Subset Regression Models". Stacks run along the last axis.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from linbayes.models.types import Array, Indices, Mask

MAX_SUBSETS = 2**20

#: Subsets × columns × the widest term's columns, which bounds the memory at about a gigabyte.
MAX_ENTRIES = 2**25


class Choice(NamedTuple):
    """A term, and what the subsets may do with it."""

    width: int
    margins: list[int]
    """Earlier terms without which it cannot enter."""
    stays: bool


class Split(NamedTuple):
    """The subsets so far that pass over a term, and those that take it, in their new order."""

    passing: Indices
    taking: Indices

    @property
    def parents(self) -> Indices:
        return np.append(self.passing, self.taking)


class Subsets:
    """`R` is the triangle of the terms' columns in turn, and then y."""

    def __init__(self, R: Array, choices: Sequence[Choice]) -> None:
        self.members, self._splits = _enumerate(choices)
        self.widths = np.array([choice.width for choice in choices])
        self.sizes: Indices = self.widths @ self.members
        self._roots: list[list[Array]] = []
        # The coefficients of each remaining column on those taken.
        stack, fits = R[..., None], np.empty((0, len(R), 1))
        for split, width in zip(self._splits, self.widths, strict=True):
            # Unlike an index, `take` leaves the subsets adjacent in memory.
            passed, taken = ((stack.take(own, -1), fits.take(own, -1)) for own in split)
            self._roots.append([])
            for _ in range(width):
                passed, (*rest, v) = _pass(*passed), _take(*taken)
                taken = rest[0], rest[1]
                self._roots[-1].append(v)
            stack, fits = (np.concatenate(both, -1) for both in zip(passed, taken, strict=True))
        self.rss: Array = stack[0, 0] ** 2
        self.estimates: Array = fits[:, 0]

    def __len__(self) -> int:
        return len(self.rss)

    def inverse(self, weights: Array) -> Array:
        """Σ weight · (XᵀX)⁻¹ over the subsets, with zeros for the columns that each lacks."""
        total = np.zeros((len(self.estimates),) * 2)
        for split, roots in zip(self._splits[::-1], self._roots[::-1], strict=True):
            for v in roots:
                total[: len(v), : len(v)] += (v * weights[len(split.passing) :]) @ v.T
            weights = np.bincount(split.parents, weights)
        return total

    def roots(self, chosen: Indices) -> Iterator[tuple[Mask, Array]]:
        """For each column, which of the `chosen` subsets take it, and their vectors v."""
        for split, roots in zip(self._splits[::-1], self._roots[::-1], strict=True):
            taking = chosen >= len(split.passing)
            for v in roots:
                yield taking, v[:, chosen[taking] - len(split.passing)]
            chosen = split.parents[chosen]


def _enumerate(choices: Sequence[Choice]) -> tuple[Mask, list[Split]]:
    """Which terms each subset holds, shaped (term, subset)."""
    members, splits = np.empty((0, 1), dtype=bool), []
    widths = [choice.width for choice in choices]
    most = min(MAX_SUBSETS, MAX_ENTRIES // (sum(widths) * max(widths)))
    for choice in choices:
        passing = np.arange(0 if choice.stays else members.shape[1])
        split = Split(passing, np.flatnonzero(members[choice.margins].all(axis=0)))
        if (count := len(passing) + len(split.taking)) > most:
            raise ValueError(
                f"The {len(choices):,} terms have over {most:,} subsets, the limit for columns "
                "like these. Name terms that always stay with keep=, or drop some."
            )
        members = np.vstack([members[:, split.parents], np.arange(count) >= len(passing)])
        splits.append(split)
    return members, splits


def _take(stack: Array, fits: Array) -> tuple[Array, Array, Array]:
    v = np.vstack([-fits[:, 0], np.ones(stack.shape[-1])]) / stack[0, 0]
    grown = v[:, None] * stack[0, 1:]
    grown[:-1] += fits[:, 1:]
    return stack[1:, 1:], grown, v


def _pass(stack: Array, fits: Array) -> tuple[Array, Array]:
    rows = stack[:, 1:].copy()
    for i in range(len(rows) - 1):
        upper, lower = rows[i, i:], rows[i + 1, i:]
        length = np.hypot(upper[0], lower[0])
        cos, sin = upper[0] / length, lower[0] / length
        rows[i, i:], rows[i + 1, i:] = cos * upper + sin * lower, cos * lower - sin * upper
    return rows[:-1], np.pad(fits[:, 1:], ((0, 1), (0, 0), (0, 0)))
