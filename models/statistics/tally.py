"""One pass over the rows, and the rows themselves by reference, for a later pass."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from linbayes.models.data.batch import MAX_FACTOR_ENTRIES, Batch, concatenate
from linbayes.models.data.rows import Rows
from linbayes.models.statistics.factor import Statistics
from linbayes.models.statistics.parts import OutOfOrderError, reduce_rows
from linbayes.models.statistics.reduce import NotFiniteError, merged, reduce_batch

#: The batches' checksums are the digits of one number, taken modulo a prime, so that they merge.
_BASE, _PRIME = 2**32, 2**64 - 59


@dataclass
class Tally:
    """What one pass over some rows found."""

    lead: int | None = None
    statistics: Statistics | None = None
    checksum: int = 0
    """Notices a change in the rows' order, which the statistics cannot."""
    n_batches: int = 0
    n_dropped: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    parted: bool = True
    """Whether the statistics heed the rows' strata and times."""

    @classmethod
    def of(cls, rows: Rows, lead: int | None = None) -> "Tally":
        try:
            return rows.map_reduce(lambda part: cls._of_part(part, lead), cls.merge)
        except OutOfOrderError:
            if rows.is_stream:
                raise
            # A table that is not in order of time has to be sorted whole.
            tally = cls(lead, parted=False)._add_all(rows.batches())
            found = tally.statistics
            if found is None or found.n_rows * found.n_fixed > MAX_FACTOR_ENTRIES:
                raise
            return replace(tally, statistics=reduce_rows(concatenate(list(rows.batches())), lead))

    @classmethod
    def _of_part(cls, rows: Rows, lead: int | None) -> "Tally":
        try:
            return cls(lead)._add_all(rows.batches(trust_finite=True))
        except NotFiniteError:
            return cls(lead)._add_all(rows.batches())

    def _add_all(self, batches: Iterable[Batch]) -> "Tally":
        for batch in batches:
            self.add(batch)
        return self

    def add(self, batch: Batch) -> None:
        self.n_dropped += batch.n_dropped
        if batch.missing:
            self.missing.update(batch.missing)
        if not len(batch):
            return
        reduce = reduce_rows if self.parted else reduce_batch
        self.statistics = merged(self.statistics, reduce(batch, self.lead))
        digit, sample = 0, batch.X[:: max(1, batch.X.size // 256)]
        of_noise = (batch.strata, *((batch.times.ticks, batch.times.series) if batch.times else ()))
        for values in (batch.y, batch.offset, batch.weights, batch.counts, sample, *of_noise):
            if values is not None and values.size:
                digit = zlib.crc32(np.ascontiguousarray(values).data, digit)
        self.checksum = (self.checksum * _BASE + digit) % _PRIME
        self.n_batches += 1

    def merge(self, later: "Tally") -> "Tally":
        """What one pass over these rows and then the `later` ones would have found."""
        return Tally(
            self.lead,
            merged(self.statistics, later.statistics) if later.statistics else self.statistics,
            (self.checksum * pow(_BASE, later.n_batches, _PRIME) + later.checksum) % _PRIME,
            self.n_batches + later.n_batches,
            self.n_dropped + later.n_dropped,
            self.missing + later.missing,
        )


@dataclass(frozen=True)
class FittedRows:
    """Rows held by reference, with what the fit saw in them."""

    rows: Rows
    statistics: Statistics
    checksum: int
    earlier: tuple["FittedRows", ...] = ()
    """Rows that come before these."""

    def after(self, sources: tuple["FittedRows", ...]) -> tuple["FittedRows", ...]:
        """`sources`, then this one, nested as a binomial heap so that no long list is copied."""
        last = self
        while sources and len(sources[-1].earlier) == len(last.earlier):
            sources, last = sources[:-1], replace(last, earlier=(sources[-1], *last.earlier))
        return (*sources, last)

    def batches(self) -> Iterator[Batch]:
        """The rows again. The last step of the iteration raises if they have changed."""
        again = Tally(self.statistics.lead, parted=False)
        for batch in self.rows.batches():
            again.add(batch)
            if len(batch):
                yield batch
        same = again.statistics is not None and again.statistics.matches(self.statistics.whole)
        if not same or again.checksum != self.checksum:
            raise ValueError(
                "The data has changed since the model was built, and this needs its rows. Build "
                "the model again, from a copy if the data will change."
            )


def in_order(sources: tuple[FittedRows, ...]) -> Iterator[FittedRows]:
    for source in sources:
        yield from in_order(source.earlier)
        yield source
