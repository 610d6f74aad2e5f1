"""What AR(1) errors need of the rows.

A row's square is shared between the pairs (a, b) of neighbours that it is in, and the ends of its
series:

    Σ r²  =  Σ_ends r²/2  +  Σ_pairs ((a + b)/2)²  +  Σ_pairs ((b − a)/2)².

A series has two ends, be they one row. A part's key is its stratum, its gap in ticks, its sign, and
the stratum of the pairs' other rows. The sign is 1 for sums, −1 for differences, and 0 for halves
r²/2. The ends are halves with a gap of 0. A pair in two strata gives two halves, and a difference
that has no share of the observations.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from linbayes.models.data.batch import Batch, concatenate
from linbayes.models.data.times import MAX_GAPS, Clock
from linbayes.models.noise.correlated_errors import distinct
from linbayes.models.statistics.factor import Statistics
from linbayes.models.statistics.parts import (
    OutOfOrderError,
    Partitioned,
    Parts,
    by_stratum,
    by_value,
    summed,
)
from linbayes.models.statistics.reduce import merged, reduce_batch, reduce_differences, reduce_pairs
from linbayes.models.types import Indices

#: Where a part's key holds these.
GAP, SIGN, OTHER = 1, 2, 3


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesStatistics(Partitioned):
    """Each series' last row is `kept`, in the order of the series, since later rows join it."""

    kept: Batch = field()
    clock: Clock
    first: Batch | None = None
    """Each series' first row, which earlier rows may yet lead to; None once none can."""
    examples: Mapping[int, str] = field(default_factory=dict)
    """For a gap, two times that are so far apart."""

    @classmethod
    def of(cls, clock: Clock, batch: Batch, absorbed: int | None) -> "SeriesStatistics":
        whole, batch = reduce_batch(batch, absorbed), replace(batch, labels=None)
        earlier, later = clock.times(batch).neighbours()
        pairs, examples = _of_pairs(clock, batch, earlier, later)
        first, last = (_by_series(_without(batch, inner)) for inner in (later, earlier))
        return cls(whole, pairs, kept=last, clock=clock, first=first, examples=examples)

    @cached_property
    def step(self) -> int:
        """In ticks; or an error if the times are irregular."""
        counts = Counter[int]()
        for key, part in self.reduced.items():
            if key[SIGN] < 0:
                counts[key[GAP]] += part.n_rows
        return self.clock.step(counts, self.examples)

    def check(self) -> None:
        _ = self.step

    @cached_property
    def saved_parts(self) -> Parts:
        """With the first rows reduced, so that only later rows can be merged."""
        return summed(self.reduced, _of_ends(self.first))

    def all_parts(self) -> Parts:
        return summed(self.saved_parts, _of_ends(self.kept))

    def merge(self, other: Partitioned) -> "SeriesStatistics":
        """`other` must hold the later rows of any series that both have."""
        assert isinstance(other, SeriesStatistics)
        assert other.first is not None
        clock = other.clock  # which knows the most series
        ours, theirs = clock.times(self.kept), clock.times(other.first)
        _, ends, starts = np.intersect1d(ours.series, theirs.series, return_indices=True)
        if (early := theirs.ticks[starts] <= ours.ticks[ends]).any():
            end, start = ends[early.argmax()], starts[early.argmax()]
            raise OutOfOrderError(
                f"{clock.column} goes back or repeats: after {ours.show(end)} comes "
                f"{clock.show(-1, theirs.ticks[start])}. Under AR1, a stream must come in order of "
                "time, and update() takes only later times. Sort the rows, or fit them as one "
                "table."
            )
        joints = concatenate([self.kept.take(ends), other.first.take(starts)])
        bridges, examples = _of_pairs(clock, joints, *np.arange(len(joints)).reshape(2, -1))
        reduced = summed(summed(self.reduced, other.reduced), bridges)
        new_series = _without(other.first, starts)
        if self.first is None:
            reduced = summed(reduced, _of_ends(new_series))
        return SeriesStatistics(
            merged(self.whole, other.whole),
            reduced,
            kept=_by_series(concatenate([_without(self.kept, ends), other.kept])),
            clock=clock,
            first=self.first and _by_series(concatenate([self.first, new_series])),
            examples={**examples, **other.examples, **self.examples},
        )


def _of_ends(rows: Batch | None) -> Parts:
    if not rows:
        return {}
    return {(k, 0, 0, k): part for (k,), part in by_stratum(_halved(rows)).items()}


def _of_pairs(
    clock: Clock, batch: Batch, earlier: Indices, later: Indices
) -> tuple[Parts, dict[int, str]]:
    """The parts of some neighbours, and an example of each gap."""
    times, strata, parts = clock.times(batch), batch.stratum, dict[tuple[int, ...], Statistics]()
    (counts, examples), gaps = times.gaps(earlier, later), times.ticks[later] - times.ticks[earlier]
    if len(counts) > MAX_GAPS:  # other rows of a shuffled table may yet fill them
        raise OutOfOrderError(clock.irregular(counts, examples))
    kinds, kind = distinct(strata[earlier], gaps, strata[later])
    for code, pairs in by_value(kind):
        k, gap, other = kinds[code].tolist()
        first, second = batch.take(earlier[pairs]), batch.take(later[pairs])
        if k == other:
            parts[k, gap, 1, k], parts[k, gap, -1, k] = reduce_pairs(first, second)
            continue
        parts[k, gap, -1, other] = reduce_differences(first, second)
        for key, rows in ((k, gap, 0, other), first), ((other, gap, 0, k), second):
            parts[key] = merged(parts.get(key), reduce_batch(_halved(rows), None))
    return parts, examples


def _halved(rows: Batch) -> Batch:
    return replace(rows, counts=np.full(len(rows), 0.5))


def _without(batch: Batch, rows: Indices) -> Batch:
    return batch.take(np.delete(np.arange(len(batch)), rows))


def _by_series(ends: Batch) -> Batch:
    assert ends.series is not None
    return ends.take(np.argsort(ends.series))
