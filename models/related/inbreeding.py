"""The diagonal of a pedigree's relationship matrix A = T·M·Tᵀ, without forming it.

An individual's inbreeding is half the relationship of its parents. For each sire, one pass up the
pedigree and one down give his column of A, at all his mates.

Source: Colleau, "An Indirect Approach to the Extensive Calculation of Relationship Coefficients"
(2002).
"""

import numpy as np
from numba import njit

from linbayes.models.types import Array, Indices

#: After some thirty generations of selfing, nothing is left to inherit. This keeps A⁻¹ finite.
MIN_SAMPLING_VARIANCE = 1e-10


def relationships(parents: Indices) -> tuple[Array, Array]:
    """Of individuals that come after their parents: A's diagonal, and M's."""
    size = len(parents)
    # Place `size` is the unknown parent, with nothing to pass on.
    known = np.where(parents < 0, size, parents)
    children = np.bincount(known.ravel(), minlength=size + 1)
    # The parent with more children is taken as the sire, so that few passes are needed.
    known = np.where(
        (children[known[:, 0]] >= children[known[:, 1]])[:, None], known, known[:, ::-1]
    )
    bred = np.flatnonzero((known < size).all(axis=1))
    bred = bred[np.argsort(known[bred, 0], kind="stable")]
    starts = known[bred, 0].searchsorted(np.arange(size + 1))
    own, sampling = np.append(np.ones(size), 0.0), np.empty(size)
    sires, dams = np.ascontiguousarray(known.T)
    _passes(sires, dams, bred, starts, own, sampling, np.zeros(size + 1))
    return own[:size], sampling


@njit(cache=True)  # type: ignore[untyped-decorator]
def _passes(
    sires: Indices,
    dams: Indices,
    bred: Indices,
    starts: Indices,
    own: Array,
    sampling: Array,
    column: Array,
) -> None:
    for sire in range(len(sires)):
        sampling[sire] = max(1 - (own[sires[sire]] + own[dams[sire]]) / 4, MIN_SAMPLING_VARIANCE)
        if starts[sire] == starts[sire + 1]:
            continue
        last = sire
        for child in bred[starts[sire] : starts[sire + 1]]:
            last = max(last, dams[child])
        column[: last + 1] = 0.0
        column[sire] = 1.0
        for i in range(sire, -1, -1):
            if column[i] != 0:
                column[sires[i]] += column[i] / 2
                column[dams[i]] += column[i] / 2
                column[i] *= sampling[i]
        column[-1] = 0.0
        for i in range(last + 1):
            column[i] += (column[sires[i]] + column[dams[i]]) / 2
        for child in bred[starts[sire] : starts[sire + 1]]:
            own[child] = 1 + column[dams[child]] / 2
