"""Statistics in parts, for a noise that weighs rows differently at each θ.

Each stratum has its own parts. Without times, that is one: its rows. With times, a row's square is
shared between the pairs (a, b) of neighbours that it is in, and the ends of its series:

    Σ r²  =  Σ_ends r²/2  +  Σ_pairs ((a + b)/2)²  +  Σ_pairs ((b − a)/2)²,

with sums and differences apart for each length of gap. A series has two ends, be they one row.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from linbayes.models.data.batch import Batch, concatenate
from linbayes.models.data.times import MAX_GAPS, Times
from linbayes.models.statistics.factor import Factor, PartKinds, Statistics
from linbayes.models.statistics.reduce import merged, reduce_batch, reduce_pairs
from linbayes.models.types import Array, Indices

#: Every node of θ combines all the parts.
MAX_STRATA = 1000

#: The stratum, the gap and the sign, as in `PartKinds`.
type Kind = tuple[int, int, int]


class OutOfOrderError(ValueError):
    """Rows that cannot be reduced batch by batch, as they come."""


@dataclass(frozen=True, eq=False)
class Parted(Statistics):
    unparted: Statistics
    pieces: Mapping[Kind, Statistics]
    """The parts, but for the ends that are still held as rows."""
    first: Batch | None = None
    """Each series' first row, which earlier rows may yet lead to; None once none can."""
    last: Batch | None = None
    examples: Mapping[int, str] = field(default_factory=dict)
    """For a gap, two times that are so far apart."""

    def __post_init__(self) -> None:
        names = "n", "n_rows", "log_precision", "group_sizes", "lead", "slope_moments"
        vars(self).update({name: getattr(self.unparted, name) for name in names})

    @property
    def whole(self) -> Statistics:
        return self.unparted

    @property
    def n_fixed(self) -> int:
        return self.whole.n_fixed

    @property
    def fixed(self) -> Factor:
        return self.whole.fixed

    @property
    def parts(self) -> tuple[Statistics, ...]:
        return tuple(self._parts.values())

    @cached_property
    def kinds(self) -> PartKinds:
        stratum, gap, sign = np.array(list(self._parts), dtype=np.intp).T
        return PartKinds(stratum, gap, sign, np.array([float(part.n) for part in self.parts]))

    @cached_property
    def closed(self) -> "Parted":
        """With the first rows among the pieces, so that only later rows can be merged."""
        return replace(self, pieces=_summed(self.pieces, _of_ends(self.first)), first=None)

    @cached_property
    def _parts(self) -> dict[Kind, Statistics]:
        parts = sorted(_summed(self.closed.pieces, _of_ends(self.last)).items())
        return {kind: part.widened(self.group_sizes) for kind, part in parts}

    @property
    def gaps(self) -> tuple[Mapping[int, int], Mapping[int, str]]:
        counts = Counter[int]()
        for (_, gap, sign), piece in self.pieces.items():
            counts.update({gap: piece.n_rows} if sign > 0 else {})
        return counts, self.examples

    def squares(self, w: Array, origin: Array) -> Array:
        return self.whole.squares(w, origin)

    def residual_squares(self, w: Array, origin: Array) -> tuple[Array, Array]:
        return self.whole.residual_squares(w, origin)

    def widened(self, sizes: tuple[int, ...]) -> "Parted":
        return replace(self, unparted=self.whole.widened(sizes))

    def merge(self, other: "Parted") -> "Parted":
        """With times, `other` must hold the later rows of any series that both have."""
        whole, pieces = merged(self.whole, other.whole), _summed(self.pieces, other.pieces)
        if self.last is None or other.first is None or other.last is None:
            return Parted(whole, pieces)
        ours, theirs = self.last.when, other.first.when
        _, ends, starts = np.intersect1d(ours.series, theirs.series, return_indices=True)
        if (early := theirs.ticks[starts] <= ours.ticks[ends]).any():
            end, start = ends[early.argmax()], starts[early.argmax()]
            raise OutOfOrderError(
                f"{theirs.clock.column} goes back or repeats: after "
                f"{theirs.clock.show(ours.series[end], ours.ticks[end])} comes "
                f"{theirs.clock.show(-1, theirs.ticks[start])}. Under AR1, a stream must come in "
                "order of time, and update() takes only later times. Sort the rows, or fit them "
                "as one table."
            )
        joints = concatenate([self.last.take(ends), other.first.take(starts)])
        bridges, examples = _of_pairs(joints, *np.arange(len(joints)).reshape(2, -1))
        pieces, first = _summed(pieces, bridges), _without(other.first, starts)
        if self.first is None:
            pieces = _summed(pieces, _of_ends(first))
        return Parted(
            whole,
            pieces,
            self.first and _by_series(concatenate([self.first, first])),
            _by_series(concatenate([_without(self.last, ends), other.last])),
            {**examples, **other.examples, **self.examples},
        )


def reduce_rows(batch: Batch, lead: int | None) -> Statistics:
    """As `reduce_batch`, and in parts if the rows have strata or times."""
    whole = reduce_batch(batch, lead)
    if batch.strata is None and batch.times is None:
        return whole
    if batch.times is None:
        return Parted(whole, _of_rows(batch))
    batch = replace(batch, labels=None)
    earlier, later = batch.when.neighbours()
    pieces, examples = _of_pairs(batch, earlier, later)
    first, last = (_by_series(_without(batch, inner)) for inner in (later, earlier))
    return Parted(whole, pieces, first, last, examples)


def continued(statistics: Statistics | None, times: Times) -> tuple[Indices, Batch | None]:
    """The rows that come after their series' last fitted one; and that one, for each."""
    if statistics is None or statistics.last is None:
        return np.arange(0), None
    last = statistics.last.when
    end = last.series.searchsorted(times.series).clip(max=len(last.series) - 1)
    rows = np.flatnonzero((last.series[end] == times.series) & (last.ticks[end] < times.ticks))
    return rows, statistics.last.take(end[rows]) if len(rows) else None


def _of_rows(batch: Batch) -> dict[Kind, Statistics]:
    strata = batch.stratum
    if strata.max() >= MAX_STRATA:
        raise ValueError(
            f"sigma_by has more than the limit of {MAX_STRATA:,} levels. Give it a coarser column."
        )
    return {(k, 0, 0): reduce_batch(batch.take(rows), None) for k, rows in _by_value(strata)}


def _of_ends(rows: Batch | None) -> dict[Kind, Statistics]:
    return _of_rows(replace(rows, counts=np.full(len(rows), 0.5))) if rows else {}


def _of_pairs(
    batch: Batch, earlier: Indices, later: Indices
) -> tuple[dict[Kind, Statistics], dict[int, str]]:
    """The parts of some neighbours, and an example of each gap."""
    times, strata, pieces = batch.when, batch.stratum, dict[Kind, Statistics]()
    (counts, examples), gaps = times.gaps(earlier, later), times.ticks[later] - times.ticks[earlier]
    if len(changed := np.flatnonzero(strata[earlier] != strata[later])):
        raise changing_stratum(times.show(earlier[changed[0]], later[changed[0]]))
    if len(counts) > MAX_GAPS:  # other rows of a shuffled table may yet fill them
        raise OutOfOrderError(times.clock.irregular(counts, examples))
    for k, own in _by_value(strata[later]):
        for gap, pairs in _by_value(gaps[own]):
            both = reduce_pairs(batch.take(earlier[own[pairs]]), batch.take(later[own[pairs]]))
            pieces |= dict(zip([(k, gap, 1), (k, gap, -1)], both, strict=True))
    return pieces, examples


def changing_stratum(times: str) -> ValueError:
    return ValueError(
        f"errors=AR1 goes with sigma_by only if each series keeps one sigma, but it changes "
        f"between {times}. Give AR1 a by= within which the column of sigma_by is constant."
    )


def _by_value(values: Indices) -> Iterator[tuple[int, Indices]]:
    """Each distinct value, with the places that hold it."""
    order = np.argsort(values, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
        if len(places):
            yield int(values[places[0]]), places


def _summed(a: Mapping[Kind, Statistics], b: Mapping[Kind, Statistics]) -> dict[Kind, Statistics]:
    return {**a, **{kind: merged(a.get(kind), piece) for kind, piece in b.items()}}


def _without(batch: Batch, rows: Indices) -> Batch:
    return batch.take(np.delete(np.arange(len(batch)), rows))


def _by_series(batch: Batch) -> Batch:
    return batch.take(batch.when.order())
