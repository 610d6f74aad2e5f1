"""One pass over the rows, and the rows themselves by reference, for a later pass."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from linbayes.models.data.batch import MAX_DENSE_ENTRIES, Batch, concatenate
from linbayes.models.data.rows import Rows, batch_length
from linbayes.models.statistics.factor import QRFactor, Statistics
from linbayes.models.statistics.parts import OutOfOrderError
from linbayes.models.statistics.reduce import NotFiniteError, Reduce, merged

#: The batches' checksums are the digits of one number, taken modulo a prime, so that they merge.
_BASE, _PRIME = 2**32, 2**64 - 59

#: Relative to the columns' norms, this is above the rounding of a sum over any number of rows.
PROBE_TOLERANCE = 1e-12


@dataclass
class Tally:
    """What one pass over some rows found."""

    statistics: Statistics | None = None
    checksum: int = 0
    """Of all but X, and of a sample of that. It notices a change in the rows' order."""
    n_batches: int = 0
    n_dropped: int = 0
    missing: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, rows: Rows, reduce: Reduce, absorbed: int | None) -> "Tally":
        try:
            return rows.map_reduce(lambda part: cls._of_part(part, reduce, absorbed), cls.merge)
        except OutOfOrderError:
            if rows.is_stream:
                raise
            tally, held, entries = cls(), list[Batch](), 0
            for batch in rows.batches():
                tally.count(batch)
                held.append(batch)
                if (entries := entries + batch.X.size) > MAX_DENSE_ENTRIES:
                    raise
            return replace(tally, statistics=reduce(concatenate(held), absorbed))

    @classmethod
    def _of_part(cls, rows: Rows, reduce: Reduce, absorbed: int | None) -> "Tally":
        try:
            return cls._of_batches(rows.batches(trust_finite=True), reduce, absorbed)
        except NotFiniteError:
            return cls._of_batches(rows.batches(), reduce, absorbed)

    @classmethod
    def _of_batches(cls, batches: Iterable[Batch], reduce: Reduce, absorbed: int | None) -> "Tally":
        tally = cls()
        for batch in batches:
            tally.count(batch)
            if len(batch):
                tally.statistics = merged(tally.statistics, reduce(batch, absorbed))
        return tally

    def count(self, batch: Batch) -> None:
        """All but the statistics."""
        self.n_dropped += batch.n_dropped
        if batch.missing:
            self.missing.update(batch.missing)
        if not len(batch):
            return
        digit, sample = 0, batch.X[:: max(1, batch.X.size // 256)]
        columns = [batch.y, batch.offset, batch.weights, batch.counts, batch.strata, sample]
        columns += [own for group in batch.groups for own in (group.codes, group.values)]
        columns += [batch.ticks, batch.series]
        for values in columns:
            if values is not None and values.size:
                digit = zlib.crc32(np.ascontiguousarray(values).data, digit)
        self.checksum = (self.checksum * _BASE + digit) % _PRIME
        self.n_batches += 1

    def merge(self, later: "Tally") -> "Tally":
        """What one pass over these rows and then the `later` ones would have found."""
        return Tally(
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
        again, probe = Tally(), _Probe(self.statistics.fixed)
        for batch in self.rows.batches():
            again.count(batch)
            if len(batch):
                probe.add(batch)
                yield batch
        if not (again.checksum == self.checksum and probe.agrees):
            raise ValueError(
                "The data has changed since the model was built, and this needs its rows. Build "
                "the model again, from a copy if the data will change."
            )


class _Probe:
    """Whether rows have a factor's cross-products G, by G·v for one v: a pass that forms no G.

    Source: Freivalds, "Probabilistic Machines Can Use Less Running Time" (1977).
    """

    def __init__(self, factor: QRFactor) -> None:
        rows = factor.rows_about(factor.mean)
        self._origin, self._sizes = factor.mean, np.linalg.norm(rows, axis=0)
        self._sizes += factor.rounding / PROBE_TOLERANCE
        self._v = np.cos(np.arange(len(self._sizes))) / np.where(self._sizes > 0, self._sizes, 1.0)
        self._gap = (rows @ self._v) @ rows

    def add(self, batch: Batch) -> None:
        for start in range(0, len(batch), step := batch_length(len(self._v)) // 8):
            part = batch.take(slice(start, start + step))
            assert part.y is not None
            rows = np.column_stack([part.X, part.y])
            rows -= self._origin
            precisions = 1.0 if part.precisions is None else part.precisions
            self._gap -= (rows @ self._v * precisions) @ rows

    @property
    def agrees(self) -> bool:
        return bool(np.all(np.abs(self._gap) <= PROBE_TOLERANCE * len(self._v) * self._sizes))


def in_order(sources: tuple[FittedRows, ...]) -> Iterator[FittedRows]:
    for source in sources:
        yield from in_order(source.earlier)
        yield source
