"""Statistics in parts, for a noise that weighs rows differently at each θ.

With independent errors a part is the rows of one stratum. A correlated noise makes its own, in a
subclass. The parts that have a share of the observations sum to the whole. Any others are
differences of those same rows, and carry the products of two rows that have different σ.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from linbayes.models.data.batch import Batch
from linbayes.models.statistics.factor import PartKinds, QRFactor, Statistics
from linbayes.models.statistics.reduce import merged, reduce_batch
from linbayes.models.types import Array, Indices

#: Every node of θ combines all the parts.
MAX_STRATA = 1000

#: By their keys, as in `PartKinds`.
type Parts = Mapping[tuple[int, ...], Statistics]


class OutOfOrderError(ValueError):
    """Rows that cannot be reduced batch by batch, as they come. A table is then reduced whole."""


@dataclass(frozen=True, eq=False)
class Partitioned(Statistics):
    total: Statistics
    reduced: Parts
    """The parts, but for any rows that are still held as rows."""

    def __post_init__(self) -> None:
        names = "n", "n_rows", "log_precision", "group_sizes", "absorbed", "slope_moments"
        vars(self).update({name: getattr(self.total, name) for name in names})

    @property
    def saved_parts(self) -> Parts:
        """What a file holds beside the `kept` rows."""
        return self.reduced

    def all_parts(self) -> Parts:
        """With every row reduced."""
        return self.reduced

    def merge(self, other: "Partitioned") -> "Partitioned":
        return Partitioned(merged(self.whole, other.whole), summed(self.reduced, other.reduced))

    @property
    def whole(self) -> Statistics:
        return self.total

    @property
    def n_fixed(self) -> int:
        return self.whole.n_fixed

    @property
    def fixed(self) -> QRFactor:
        return self.whole.fixed

    @property
    def parts(self) -> tuple[Statistics, ...]:
        return tuple(self._in_order.values())

    @cached_property
    def kinds(self) -> PartKinds:
        keys = np.array(list(self._in_order), dtype=np.intp)
        return PartKinds(keys, np.array([float(part.n) for part in self.parts]))

    @cached_property
    def _in_order(self) -> Parts:
        parts = sorted(self.all_parts().items())
        return {key: part.widened(self.group_sizes) for key, part in parts}

    def squares(self, w: Array, origin: Array) -> Array:
        return self.whole.squares(w, origin)

    def residual_squares(self, w: Array, origin: Array) -> tuple[Array, Array]:
        return self.whole.residual_squares(w, origin)

    def widened(self, sizes: tuple[int, ...]) -> Self:
        return replace(self, total=self.whole.widened(sizes))


def reduce_independent(batch: Batch, absorbed: int | None) -> Statistics:
    """As `reduce_batch`, and in parts if the rows have strata."""
    whole = reduce_batch(batch, absorbed)
    return whole if batch.strata is None else Partitioned(whole, by_stratum(batch))


def by_stratum(batch: Batch) -> Parts:
    strata = batch.stratum
    if strata.max() >= MAX_STRATA:
        raise ValueError(
            f"sigma_by has more than the limit of {MAX_STRATA:,} levels. Give it a coarser column."
        )
    return {(k,): reduce_batch(batch.take(rows), None) for k, rows in by_value(strata)}


def by_value(values: Indices) -> Iterator[tuple[int, Indices]]:
    """Each distinct value, with the places that hold it."""
    order = np.argsort(values, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
        if len(places):
            yield int(values[places[0]]), places


def summed(a: Parts, b: Parts) -> Parts:
    return {**a, **{key: merged(a.get(key), part) for key, part in b.items()}}
