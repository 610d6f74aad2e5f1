"""Rows as numbers: what a design hands to the statistics and to predictions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from scipy import sparse

#: The largest triangular factor, min(rows, columns) × columns: 2 GB of float64.
MAX_DENSE_ENTRIES = 250_000_000

#: Where a row lies along one margin of a smooth term, of which a surface has two.
ALONG = np.dtype(
    [
        ("x", float),
        ("curve", np.intp),  # which of the design's smooths acts on the row
        ("multiplier", float),  # of that smooth
        ("overhang", float),  # how far x is past the fitted range, as `Spline.overhang`
        ("slack", float),  # the overhang up to which a line may stand for the curve
    ]
)

#: Where a row lies in a process: in which copy, and at up to three coordinates. A time is in steps.
SITE = np.dtype([("copy", np.intp), ("at", float, 3)])


@dataclass(frozen=True)
class GroupColumn:
    """One group term, such as ``(1|g)``, on a batch of rows: never an indicator matrix."""

    codes: Indices
    """Each row's position among the term's levels. An unseen level has its own negative code."""
    values: Array | None
    """The slope's variable in ``(0 + x|g)``; None for an intercept."""
    size: int
    """The number of levels."""
    sites: NDArray[np.void] | None = None
    """`SITE`, for rows to be predicted by a process. Without it, unseen levels are unrelated."""

    @property
    def n_unseen(self) -> int:
        """The rows whose level the fit has not seen; or in a process, whose copy."""
        return int(((self.codes if self.sites is None else self.sites["copy"]) < 0).sum())


@dataclass(frozen=True)
class Batch:
    """Consecutive usable rows. The arrays may be views of the user's, so nothing writes to them."""

    X: Array
    """Shape (rows, fixed coefficients), the intercept's ones included, in any memory order."""
    y: Array | None = None
    """The response less the `offset`: what the weights have to explain."""
    weights: Array | None = None
    """Positive precisions: row i has noise variance σ² / weights[i]."""
    counts: Array | None = None
    """Positive whole numbers of repeats."""
    groups: tuple[GroupColumn, ...] = ()
    labels: Any = None
    """The rows' labels in their source (a pandas Index or an array); None means 0, 1, 2, …"""
    n_dropped: int = 0
    """How many rows of the source were left out for a missing value."""
    missing: Mapping[str, int] = field(default_factory=dict)
    """For each column to blame, how many of those rows lacked it."""
    offset: Array | None = None
    """The known part of each row's mean."""
    strata: Indices | None = None
    """Which σ each row has, if there are several."""
    series: Indices | None = None
    """If errors are correlated, which series each row is in; negative for one that is new."""
    ticks: Indices | None = None
    """Each row's time, as the design's `Clock` reads it."""
    along: NDArray[np.void] | None = None
    """`ALONG`, shaped (row, margin). Rows that were loaded from a saved fit lack it."""
    neighbours: "Batch | None" = None
    """For a prediction: fitted rows that tell of these rows' errors. `take` leaves them out."""

    def __len__(self) -> int:
        return len(self.X)

    @property
    def observed(self) -> Array:
        """The response itself."""
        assert self.y is not None
        return self.with_offset(self.y)

    @property
    def stratum(self) -> Indices:
        """`strata`, or 0 throughout."""
        return np.zeros(len(self), dtype=np.intp) if self.strata is None else self.strata

    @property
    def repeats(self) -> Array:
        """`counts`, or 1 throughout."""
        return np.ones(len(self)) if self.counts is None else self.counts

    def with_offset(self, values: Array) -> Array:
        """Values on the scale of `y`, along their last axis, on the scale of the response."""
        return values if self.offset is None else values + self.offset

    @property
    def precisions(self) -> Array | None:
        """What each row counts for: its weight times its repeats."""
        if self.weights is None or self.counts is None:
            return self.counts if self.weights is None else self.weights
        return self.weights * self.counts

    def indicators(self) -> "sparse.csr_array":
        """Z, with one entry for each row and grouping. That of an unseen level is zero."""
        from scipy import sparse

        starts = np.cumsum([0, *(g.size for g in self.groups)])
        seen = [g.codes >= 0 for g in self.groups]
        parts = list(zip(self.groups, seen, starts, strict=False))
        values = np.column_stack(
            [known * (1.0 if g.values is None else g.values) for g, known, _ in parts]
        )
        columns = np.column_stack([start + g.codes * known for g, known, start in parts])
        ends = np.arange(len(self) + 1) * len(self.groups)
        return sparse.csr_array((values.ravel(), columns.ravel(), ends), (len(self), starts[-1]))

    def take(self, rows: slice | Indices) -> "Batch":
        """The same batch on some of its rows, without the record of dropped ones."""

        def pick(values: Any) -> Any:
            return None if values is None else values[rows]

        groups = tuple(
            GroupColumn(g.codes[rows], pick(g.values), g.size, pick(g.sites)) for g in self.groups
        )
        y, weights, counts, labels = map(pick, (self.y, self.weights, self.counts, self.labels))
        return Batch(
            self.X[rows], y, weights, counts, groups, labels, offset=pick(self.offset),
            strata=pick(self.strata), series=pick(self.series), ticks=pick(self.ticks),
            along=pick(self.along),
        )  # fmt: skip


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Batches of one design as one."""
    if len(batches) == 1:
        return batches[0]

    def joined(parts: Sequence[Any]) -> Any:
        """A batch that lacks what others have, such as weights, has ones."""
        if all(part is None for part in parts):
            return None
        pairs = zip(parts, batches, strict=True)
        return np.concatenate([np.ones(len(b)) if part is None else part for part, b in pairs])

    groups = tuple(
        GroupColumn(
            np.concatenate([part.codes for part in parts]),
            joined([part.values for part in parts]),
            max(part.size for part in parts),
            None if any(p.sites is None for p in parts) else joined([p.sites for p in parts]),
        )
        for parts in zip(*(batch.groups for batch in batches), strict=True)
    )
    y, weights, counts, offset, strata, series, ticks = (
        joined([getattr(batch, name) for batch in batches])
        for name in ("y", "weights", "counts", "offset", "strata", "series", "ticks")
    )
    along = [batch.along for batch in batches if batch.along is not None]
    return Batch(
        np.concatenate([batch.X for batch in batches]), y, weights, counts, groups,
        joined_labels([(batch.labels, len(batch)) for batch in batches]),
        sum(batch.n_dropped for batch in batches),
        sum((Counter(batch.missing) for batch in batches), Counter()),
        offset, strata, series, ticks,
        np.concatenate(along) if len(along) == len(batches) else None,
    )  # fmt: skip


def joined_labels(parts: Sequence[tuple[Any, int]]) -> pd.Index:
    """From each batch's labels and length. Rows with no labels have their positions."""
    indexes, start = [], 0
    for labels, length in parts:
        own = pd.RangeIndex(start, start + length) if labels is None else labels
        indexes.append(own if isinstance(own, pd.Index) else pd.Index(own))
        start += length
    return indexes[0].append(indexes[1:])
