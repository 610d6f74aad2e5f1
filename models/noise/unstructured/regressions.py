"""The regression of one visit's error on those of some other visits.

With e = L·z and z ~ N(0, I), visit k is row k of L. Gram and Schmidt's method takes the given rows
out of it, and what is left is the root of its residual. The same steps on the rows of I give the
coefficients. Nothing is squared, so a variance stays positive however high the correlations are.

A set of visits is a pattern: a whole number with bit k set for visit k.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from linbayes.models.array_api import namespace
from linbayes.models.types import Array, Indices, Mask


class Residuals(NamedTuple):
    """Each is coefficients · e = root · z, with an sd of 1. Nodes are the last axis."""

    coefficients: Array
    """Shaped (regression, visit, node)."""
    root: Array
    sds: Array
    """Before they were scaled to 1; shaped (regression, node)."""


class Regressions:
    """Of each of some `visits`, on the pattern that is `given` beside it."""

    def __init__(self, given: Indices, visits: Indices) -> None:
        wanted = list(zip(given.tolist(), visits.tolist(), strict=True))
        # Each builds on the regressions of its given visits on the ones before them.
        needed = {*wanted, *(step for pattern in set(given.tolist()) for step in _steps(pattern))}
        needed.add((0, 0))  # so that there is a layer even if none is wanted
        by_depth: dict[int, list[tuple[int, int]]] = {}
        for pattern, visit in sorted(needed):
            by_depth.setdefault(pattern.bit_count(), []).append((pattern, visit))
        layers = [by_depth[depth] for depth in range(len(by_depth))]
        places = {each: i for layer in layers for i, each in enumerate(layer)}
        #: For each number of given visits: the visits, and where their steps lie in earlier layers.
        self._layers = [
            (
                np.array([visit for _, visit in layer]),
                np.array([[places[step] for step in _steps(pattern)] for pattern, _ in layer]).T,
            )
            for layer in layers
        ]
        starts = np.cumsum([0, *map(len, layers)])
        self._wanted = np.array([starts[p.bit_count()] + places[p, k] for p, k in wanted], np.intp)
        #: How many regressions a node takes.
        self.count = len(needed)

    def at(self, root: Array) -> Residuals:
        """From L, shaped (visit, visit, node), in its library."""
        xp, size = namespace(root), len(root)
        rows = xp.concat([root, np.eye(size)[:, :, None] + xp.zeros_like(root)], axis=1)
        done, sds = list[Array](), list[Array]()
        for visits, steps in self._layers:
            left = rows[visits]
            for layer, places in zip(done, steps, strict=True):
                step = layer[places]
                left = left - _dot(left[:, :size], step[:, :size])[:, None] * step
            sds.append(xp.sqrt(_dot(left[:, :size], left[:, :size])))
            done.append(left / sds[-1][:, None])
        found = xp.concat(done)[self._wanted]
        return Residuals(found[:, size:], found[:, :size], xp.concat(sds)[self._wanted])


@lru_cache(maxsize=8)
def on_earlier_visits(patterns: tuple[int, ...], size: int) -> Regressions:
    """For each pattern and each of `size` visits. One that the pattern lacks is only a filler."""
    own, visits = np.array(patterns)[:, None], np.arange(size)
    visits = np.where(members(own[:, 0], size), visits, np.log2(own & -own).astype(np.intp))
    return Regressions(before(own, visits).ravel(), visits.ravel())


def members(patterns: Indices, size: int) -> Mask:
    """Shaped (pattern, visit)."""
    return np.asarray(patterns[:, None] >> np.arange(size) & 1, dtype=bool)


def visits_of(pattern: int) -> list[int]:
    return [k for k in range(pattern.bit_length()) if pattern >> k & 1]


def before(patterns: Indices, visits: Indices) -> Indices:
    """What each pattern holds of the visits before one."""
    return patterns & ((1 << visits) - 1)


def _steps(pattern: int) -> list[tuple[int, int]]:
    """Each of its visits, given the earlier ones."""
    return [(pattern % 2**k, k) for k in visits_of(pattern)]


def _dot(a: Array, b: Array) -> Array:
    """With no conjugate, for derivatives by complex steps."""
    products: Array = namespace(a).einsum("rvn,rvn->rn", a, b)
    return products
