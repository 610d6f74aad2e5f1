"""A model: a design, the statistics of its rows, and priors."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from linbayes.models.data.batch import Batch, concatenate
from linbayes.models.data.columns import listing
from linbayes.models.data.inputs import ColumnLike, RowsLike
from linbayes.models.data.rows import Rows
from linbayes.models.design.base import Design
from linbayes.models.identification import (
    column_notes,
    grouping_notes,
    origin_notes,
    require_still_spanned,
)
from linbayes.models.noise.kinds import kind_of
from linbayes.models.prior_set import PriorSet
from linbayes.models.priors.fixed.scaled import ScaledPrior
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.problem import Problem
from linbayes.models.statistics.factor import Statistics
from linbayes.models.statistics.reduce import merged
from linbayes.models.statistics.tally import FittedRows, Tally, in_order

#: Groupings beside the largest are dense columns of the statistics up to this many effects in all.
#: Past it, and for correlated effects, they are kept sparse.
MAX_DENSE_EFFECTS = 64

#: Fills in the defaults. That takes a pilot fit, which is the work of a layer above this one.
type Chooser = Callable[[PriorSet, Design, Statistics], PriorSet]


@dataclass(frozen=True, eq=False)
class Model:
    design: Design
    statistics: Statistics
    priors: PriorSet
    """As the user gave them."""
    choose: Chooser
    sources: tuple[FittedRows, ...] | None = None
    """None if the rows are absent, as after loading a file saved without them."""
    n_dropped: int = 0
    missing: Mapping[str, int] = field(default_factory=dict)
    """For each column to blame, how many of the dropped rows lacked it."""
    held: PriorSet | None = None
    """The priors to use on these rows, if they were chosen earlier, as for a saved fit."""

    @classmethod
    def fit(
        cls, design: Design, rows: Rows, priors: PriorSet, choose: Chooser, absorbed: int | None
    ) -> "Model":
        """Reduce the rows, in one pass."""
        tally = Tally.of(rows, kind_of(design).reducer(design), absorbed)
        if tally.statistics is None:
            why = describe_missing(tally.n_dropped, tally.missing) or "The data is empty."
            raise ValueError(f"There are no usable rows. {why}")
        tally.statistics.check()
        sources = (FittedRows(rows, tally.statistics, tally.checksum),)
        return cls(
            design, tally.statistics, priors, choose, sources, tally.n_dropped, tally.missing
        )

    @cached_property
    def used_priors(self) -> PriorSet:
        """With the defaults filled in. An error about one arises here, when it is first used."""
        return self.held or self.choose(self.priors, self.design, self.statistics)

    @cached_property
    def problem(self) -> Problem:
        """The model as numbers."""
        return self.used_priors.problem(self.design, self.statistics)

    @property
    def weighted(self) -> bool:
        """Whether any row came with a weight. No later row can then be taken to have weight 1."""
        return self.statistics.fixed.unweighted_response is not None

    @cached_property
    def notes(self) -> list[str]:
        """What a user should know of the model before reading its weights."""
        design, statistics, priors = self.design, self.statistics, self.priors
        known = {term for term, sd in priors.groups.sds.items() if isinstance(sd, float)}
        return [
            *design.notes,
            *filter(None, [describe_missing(self.n_dropped, self.missing)]),
            *self._notes_on_defaults(),
            *column_notes(design, statistics.fixed),
            *grouping_notes(design, statistics, known, isinstance(priors.sigma, float)),
            *origin_notes(design, statistics),
        ]

    def _notes_on_defaults(self) -> list[str]:
        try:
            used = self.used_priors
        except ValueError:  # least squares needs no priors
            return []
        if used.widened:
            return [
                "The data need larger effects than the spread of the response suggests, so the "
                f"default prior was widened for {listing(used.widened)}."
            ]
        learned = isinstance(used.weights, ScaledPrior) and isinstance(used.weights.scale, Scale)
        if not (learned and "slopes" in self.priors.defaults(self.design)):
            return []
        slopes = self.design.unpenalised.width - (self.design.intercept is not None)
        return [
            f"With {slopes:,} slopes for {self.statistics.n:,.0f} observations, the default prior "
            f"is {type(used.weights).__name__}(alpha=HalfCauchy(1)), which learns how much to "
            "shrink."
        ]

    def update(
        self,
        data: RowsLike,
        y: ColumnLike | None = None,
        *,
        weights: ColumnLike | None = None,
        counts: ColumnLike | None = None,
    ) -> "Model":
        """The model of the old rows and the new, at the cost of the new ones alone."""
        if self.weighted and weights is None and self.design.weights_column is None:
            name = self.design.noise.argument
            raise ValueError(
                f"The model was fitted with {name}, so the new rows need theirs. Pass {name}=, "
                "with a value for each row."
            )
        design, rows = self.design.extend(data, y, weights=weights, counts=counts)
        absorbed = None if absorbed_grouping(design) is None else self.statistics.absorbed
        new = Tally.of(rows, kind_of(design).reducer(design), absorbed)
        statistics, sources = self.statistics, self.sources
        if new.statistics is not None:
            statistics = merged(statistics, new.statistics)
            statistics.check()
            require_still_spanned(design, statistics, self.design, self.statistics)
            sources = sources and FittedRows(rows, new.statistics, new.checksum).after(sources)
        return replace(
            self, design=design, statistics=statistics, sources=sources,
            n_dropped=self.n_dropped + new.n_dropped, missing=Counter(self.missing) + new.missing,
            held=self.held if new.statistics is None else None,
        )  # fmt: skip

    def paths(self) -> list[Path]:
        """The files that the rows came from."""
        return [path for source in in_order(self.sources or ()) if (path := source.rows.path)]

    def batches(self, purpose: str, share: float = 1.0) -> Iterator[Batch]:
        """The rows, for `purpose`. Read them to the end: only then are they known unchanged.

        A random `share` of them is quicker, and is never known to be.
        """
        if self.sources is None:
            raise ValueError(
                f"{purpose} needs the rows, and this model holds only their factor. Build the "
                "model from its data, or save it with rows=True."
            )
        sizes = self.statistics.group_sizes
        for source in in_order(self.sources):
            batches = source.batches() if share >= 1 else filter(len, source.rows.thinned(share))
            for batch in batches:
                groups = (replace(g, size=n) for g, n in zip(batch.groups, sizes, strict=True))
                yield replace(batch, groups=tuple(groups))

    def together(self, purpose: str) -> Iterator[Batch]:
        """As `batches`, but with the rows that the noise correlates in one batch."""
        batches = self.batches(purpose)
        return iter([concatenate(list(batches))]) if self.design.noise.errors else batches

    def column(self, name: str, purpose: str) -> pd.Series:
        """A source column on the rows of `batches`, which alone notices if they have changed."""
        found = [source.rows.column(name) for source in in_order(self.sources or ())]
        parts = [part for part in found if part is not None]
        if not parts or len(parts) < len(found):
            raise ValueError(
                f"{purpose} needs the column {name}, and this model holds only numbers. Build the "
                "model from a formula and its data."
            )
        return pd.concat(parts, ignore_index=True)


def describe_missing(n_dropped: int, missing: Mapping[str, int]) -> str:
    if not n_dropped:
        return ""
    columns = ", ".join(f"{name} in {count:,}" for name, count in missing.items())
    rows = "1 row was" if n_dropped == 1 else f"{n_dropped:,} rows were"
    return f"{rows} left out for a missing value ({columns})."


def absorbed_grouping(design: Design) -> int | None:
    """The grouping that a factor would keep by level; None if the statistics need none."""
    sizes = [len(grouping.levels) for grouping in design.groupings]
    correlated = any(g.correlated_in is not None or g.relate for g in design.groupings)
    if not sizes or correlated or sum(sizes) - max(sizes) > MAX_DENSE_EFFECTS:
        return None
    return sizes.index(max(sizes))
