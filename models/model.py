"""A model: a design, the factor of its rows, and priors."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from linbayes.models.data.batch import Batch
from linbayes.models.data.rows import Rows
from linbayes.models.design.base import Design
from linbayes.models.identification import column_notes, grouping_notes
from linbayes.models.priors.resolve import PriorSet
from linbayes.models.priors.terms import Blocks
from linbayes.models.statistics.factor import Factor
from linbayes.models.statistics.reduce import NotFiniteError, largest_grouping, reduce_batch

#: The batches' checksums are the digits of one number, taken modulo a prime, so that they merge.
_BASE, _PRIME = 2**32, 2**64 - 59


@dataclass
class Tally:
    """What one pass over some rows found."""

    lead: int | None = None
    factor: Factor | None = None
    checksum: int = 0
    """Notices a change in the rows' order, which the factor cannot."""
    n_batches: int = 0
    n_dropped: int = 0
    missing: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, rows: Rows, lead: int | None = None) -> "Tally":
        return rows.map_reduce(lambda part: cls._of_part(part, lead), cls.merge)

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
        if self.lead is None:
            self.lead = largest_grouping(batch)
        self.factor = _merged(self.factor, reduce_batch(batch, self.lead))
        digit, sample = 0, batch.X[:: max(1, batch.X.size // 256)]
        for values in (batch.y, batch.offset, batch.weights, batch.counts, sample):
            if values is not None and values.size:
                digit = zlib.crc32(np.ascontiguousarray(values).data, digit)
        self.checksum = (self.checksum * _BASE + digit) % _PRIME
        self.n_batches += 1

    def merge(self, later: "Tally") -> "Tally":
        """What one pass over these rows and then the `later` ones would have found."""
        return Tally(
            later.lead if self.lead is None else self.lead,
            _merged(self.factor, later.factor),
            (self.checksum * pow(_BASE, later.n_batches, _PRIME) + later.checksum) % _PRIME,
            self.n_batches + later.n_batches,
            self.n_dropped + later.n_dropped,
            self.missing + later.missing,
        )


def _merged(first: Factor | None, second: Factor | None) -> Factor | None:
    return first.merge(second) if first and second else first or second


@dataclass(frozen=True)
class Source:
    """Rows held by reference, with what the fit saw in them."""

    rows: Rows
    factor: Factor
    checksum: int
    earlier: tuple["Source", ...] = ()
    """Sources whose rows come before these."""

    def after(self, sources: tuple["Source", ...]) -> tuple["Source", ...]:
        """`sources`, then this one, nested as a binomial heap so that no long list is copied."""
        last = self
        while sources and len(sources[-1].earlier) == len(last.earlier):
            sources, last = sources[:-1], replace(last, earlier=(sources[-1], *last.earlier))
        return (*sources, last)

    def batches(self) -> Iterator[Batch]:
        """The rows again. The last step of the iteration raises if they have changed."""
        again = Tally(self.factor.lead)
        for batch in self.rows.batches():
            again.add(batch)
            if len(batch):
                yield batch
        same = again.factor is not None and again.factor.matches(self.factor)
        if not same or again.checksum != self.checksum:
            raise ValueError(
                "The data has changed since the model was built, and this needs its rows. Build "
                "the model again, from a copy if the data will change."
            )


def _in_order(sources: tuple[Source, ...]) -> Iterator[Source]:
    for source in sources:
        yield from _in_order(source.earlier)
        yield source


@dataclass(frozen=True, eq=False)
class Model:
    design: Design
    factor: Factor
    priors: PriorSet
    sources: tuple[Source, ...] | None = None
    """None if the rows are absent, as after loading a file saved without them."""
    n_dropped: int = 0
    missing: Mapping[str, int] = field(default_factory=dict)
    """For each column to blame, how many of the dropped rows lacked it."""

    @classmethod
    def fit(cls, design: Design, rows: Rows, priors: PriorSet, lead: int | None = None) -> "Model":
        """Reduce the rows, in one pass."""
        tally = Tally.of(rows, lead)
        if tally.factor is None:
            why = describe_missing(tally.n_dropped, tally.missing) or "The data is empty."
            raise ValueError(f"There are no usable rows. {why}")
        sources = (Source(rows, tally.factor, tally.checksum),)
        return cls(design, tally.factor, priors, sources, tally.n_dropped, tally.missing)

    @cached_property
    def prior(self) -> Blocks:
        """The priors as numbers. An error about a prior arises here, when it is first used."""
        return self.priors.blocks(self.design, self.factor)

    @property
    def weighted(self) -> bool:
        """Whether any row came with a weight. No later row can then be taken to have weight 1."""
        return self.factor.unweighted_response is not None

    @cached_property
    def notes(self) -> list[str]:
        """What a user should know of the model before reading its weights."""
        design, factor, priors = self.design, self.factor, self.priors
        known = {term for term, sd in priors.group_sd.items() if isinstance(sd, float)}
        return [
            *design.notes,
            *filter(None, [describe_missing(self.n_dropped, self.missing)]),
            *priors.notes(design, factor),
            *column_notes(design, factor),
            *grouping_notes(design, factor, known, isinstance(priors.sigma, float)),
        ]

    def update(
        self, data: Any, y: Any = None, *, weights: Any = None, counts: Any = None
    ) -> "Model":
        """The model of the old rows and the new, at the cost of the new ones alone."""
        if self.weighted and weights is None and self.design.weights_column is None:
            raise ValueError(
                "The model was fitted with weights, so the new rows need theirs. Pass weights=, "
                "with a value for each row."
            )
        design, rows = self.design.extend(data, y, weights=weights, counts=counts)
        new = Tally.of(rows, self.factor.lead)
        factor, sources = self.factor, self.sources
        if new.factor is not None:
            factor = factor.merge(new.factor)
            sources = sources and Source(rows, new.factor, new.checksum).after(sources)
        missing = Counter(self.missing) + new.missing
        return Model(design, factor, self.priors, sources, self.n_dropped + new.n_dropped, missing)

    def paths(self) -> list[Path]:
        """The files that the rows came from."""
        return [path for source in _in_order(self.sources or ()) if (path := source.rows.path)]

    def batches(self, purpose: str) -> Iterator[Batch]:
        """The rows, for `purpose`. Read them to the end: only then are they known unchanged."""
        if self.sources is None:
            raise ValueError(
                f"{purpose} needs the rows, and this model holds only their factor. Build the "
                "model from its data, or save it with rows=True."
            )
        sizes = self.factor.group_sizes
        for source in _in_order(self.sources):
            for batch in source.batches():
                groups = (replace(g, size=n) for g, n in zip(batch.groups, sizes, strict=True))
                yield replace(batch, groups=tuple(groups))


def describe_missing(n_dropped: int, missing: Mapping[str, int]) -> str:
    if not n_dropped:
        return ""
    columns = ", ".join(f"{name} in {count:,}" for name, count in missing.items())
    rows = "1 row was" if n_dropped == 1 else f"{n_dropped:,} rows were"
    return f"{rows} left out for a missing value ({columns})."
