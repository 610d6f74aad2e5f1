"""The passes that a formula makes over its data: to learn from it, and to turn it into numbers."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.batch import MAX_DENSE_ENTRIES, Batch, GroupColumn
from linbayes.models.data.columns import CATEGORIES, Column
from linbayes.models.data.dask import is_dask
from linbayes.models.data.inputs import ColumnLike
from linbayes.models.data.noise_columns import NoiseColumns
from linbayes.models.data.rows import Rows, batch_length
from linbayes.models.data.source import Source, is_file
from linbayes.models.data.tables import Table, as_series, shared_labels
from linbayes.models.data.times import Clock
from linbayes.models.data.usable import Usable, length_error, usable_rows
from linbayes.models.design.formula import noise
from linbayes.models.design.formula.evaluation import Evaluation
from linbayes.models.design.formula.groups import GroupLayout
from linbayes.models.design.formula.layout import Layout
from linbayes.models.design.formula.nesting import Nesting
from linbayes.models.design.formula.process_inputs import learn_open_columns, locate, with_copies
from linbayes.models.design.formula.state import (
    State,
    copies_of,
    expectations,
    kind_key,
    process_levels,
)
from linbayes.models.design.formula.summaries import ColumnKind, Summary
from linbayes.models.design.formula.syntax.parse import Formula
from linbayes.models.types import Array

_Evaluated = tuple[Any, list[Any], dict[Any, Any], tuple[Any, ...]]
"""The response, the offsets, the fixed factors' values and each group term's codes."""


@dataclass(frozen=True)
class Encoder:
    """A formula and what it has learned so far. It holds no rows, and can be sent to a worker."""

    formula: Formula
    state: State
    roles: dict[str, str] = field(default_factory=dict)
    """The columns that hold the ``weights``, which may be standard errors, and the ``counts``."""
    with_response: bool = True
    noise: NoiseColumns = field(default_factory=NoiseColumns)
    new_groups: bool = False
    """Whether each row is in groups that the fit has not seen, and needs no column to say which."""

    @cached_property
    def inputs(self) -> Formula:
        """All that is read of a table, as a formula."""
        formula = self.formula
        if self.new_groups:
            groups = tuple(replace(g, keys=()) for g in formula.groups)
            processes = tuple(p for p in formula.processes if not copies_of(p, self.state))
            formula = replace(formula, groups=groups, processes=processes)
        return noise.with_noise(with_copies(formula, self.state), self.noise)

    @property
    def columns(self) -> tuple[str, ...]:
        response = self.formula.response.columns if self.with_response else ()
        return tuple(dict.fromkeys((*response, *self.inputs.predictors, *self.roles.values())))

    @cached_property
    def clock(self) -> Clock | None:
        """Once the state is whole."""
        return noise.clock_of(self.noise, self.state)

    @cached_property
    def group_layout(self) -> GroupLayout:
        """Once the state is whole."""
        return GroupLayout(self.formula.groups, self.state)

    def summarise(self, table: Table, in_memory: bool = False) -> Summary:
        """The table's evidence for whatever the state lacks."""
        usable, rows = self.complete(table)
        parts, unfinished = {}, False
        if len(rows):
            evaluation = Evaluation(rows, self.state, self._role(rows, "counts"), in_memory)
            values = self._evaluate(evaluation)[2]
            self._locate(rows, evaluation, values)
            evaluation.learn_nesting(self.formula)
            noise.learn(self.noise, self.state, rows, evaluation)
            learn_open_columns(self.formula, self.state, values, evaluation)
            parts, unfinished = evaluation.parts, evaluation.unfinished
        return Summary(parts, len(rows), len(table), Counter(usable.missing), unfinished)

    def complete(self, table: Table) -> tuple[Usable, Table]:
        """Which rows can be used, and those rows."""
        gaps = {name: column.missing for name, column in table.columns.items()}
        weights, counts = self._role(table, "weights"), self._role(table, "counts")
        usable = usable_rows(gaps, weights, counts, table.labels)
        return usable, table if usable.keep is None else table.take(usable.keep)

    def batches(self, usable: Usable, rows: Table, layout: Layout, length: int) -> Iterator[Batch]:
        """Complete rows in batches of `length`. The first reports those that were dropped."""
        weights, counts = self._role(rows, "weights"), self._role(rows, "counts")
        evaluation = Evaluation(rows, self.state, counts, False, self.with_response)
        y, offsets, values, codes = self._evaluate(evaluation) if len(rows) else self._nothing()
        if self.new_groups:
            codes = (np.full(len(rows), -1),) * len(self.formula.groups)
        groups = (
            *self.group_layout.columns(codes, values),
            *self._locate(rows, evaluation, values),
        )
        offset: Array | None = sum(offsets, np.zeros(len(rows))) if self.formula.offsets else None
        if y is not None and offset is not None:
            y = y - offset
        # X is built a batch at a time; here a matrix with no columns keeps its place.
        whole = Batch(
            np.empty((len(rows), 0)), y, weights, counts, groups, rows.labels, offset=offset,
            strata=noise.strata_of(self.noise, self.state, rows, evaluation),
            series=noise.series_of(self.noise, rows, evaluation),
            ticks=noise.ticks_of(self.clock, rows, evaluation),
        )  # fmt: skip
        for start in range(0, max(len(rows), 1), length):
            stop = min(start + length, len(rows))
            X = layout.matrix(values, start, stop) if stop else np.empty((0, layout.width))
            n_dropped, missing = (0, {}) if start else (usable.n_dropped, usable.missing)
            batch, along = whole.take(slice(start, stop)), layout.along(values, start, stop)
            yield replace(batch, X=X, along=along, n_dropped=n_dropped, missing=missing)

    def _role(self, table: Table, role: str) -> Array | None:
        if role not in self.roles:
            return None
        values = table.columns[self.roles[role]].numbers()
        return self.noise.precisions(values, table.labels) if role == "weights" else values

    def _evaluate(self, evaluation: Evaluation) -> _Evaluated:
        formula = self.formula
        y = evaluation.number(formula.response, "The response") if self.with_response else None
        values = {factor: evaluation.factor(factor) for factor in formula.factors}
        offsets = [evaluation.number(offset, "An offset") for offset in formula.offsets]
        groups = () if self.new_groups else formula.groups
        return y, offsets, values, tuple(map(evaluation.group_codes, groups))

    def _locate(
        self, rows: Table, evaluation: Evaluation, values: dict[Any, Any]
    ) -> list[GroupColumn]:
        """The processes' columns, as far as they are known. Their steps join the `values`."""
        columns = []
        for process in self.formula.processes:
            if not len(rows) or process not in self.inputs.processes:
                size = process_levels(process, self.state).size
                columns.append(GroupColumn(np.full(len(rows), -1), None, size))
            elif found := locate(process, self.state, rows, evaluation):
                column, values[process] = found
                columns.append(replace(column, sites=None) if self.with_response else column)
        return columns

    def _nothing(self) -> _Evaluated:
        """What `_evaluate` stands for when there are no rows, and so no types to check."""
        codes = (np.empty(0, dtype=np.intp),) * len(self.formula.groups)
        return np.empty(0) if self.with_response else None, [], {}, codes


def as_read_by(data: Any, formula: Formula, state: State) -> Any:
    """A file that knows what the formula has learned. Other data need not."""
    return data.expecting(expectations(formula, state)) if is_file(data) else data


class Query:
    """What to ask a source for. Weights and counts that came as arrays join it as columns."""

    def __init__(self, data: object, encoder: Encoder, given: dict[str, ColumnLike | None]) -> None:
        arrays = {r: v for r, v in given.items() if v is not None and not isinstance(v, str)}
        spelt = {role: encoder.noise.argument if role == "weights" else role for role in arrays}
        if arrays and is_dask(data):
            raise TypeError(
                f"With a Dask data frame, {next(iter(spelt.values()))} takes the name of a column. "
                "Add the values to the frame with assign()."
            )
        shared_labels({"the data": data} | {spelt[role]: arrays[role] for role in arrays})
        self._arrays = {spelt[role]: as_series(spelt[role], arrays[role]) for role in arrays}
        named = {role: name for role, name in encoder.roles.items() if role not in arrays}
        self.columns = replace(encoder, roles=named).columns
        self.roles = named | {role: f"{spelt[role]}=" for role in arrays}
        # Every pass asks a file for the same kinds, so that it reads its cells the same way.
        self._kinds = dict.fromkeys(encoder.inputs.level_columns, CATEGORIES) | {
            name: encoder.state[kind_key(name)]
            for name in self.columns
            if kind_key(name) in encoder.state
        }

    def tables(self, source: Source) -> Iterator[Table]:
        start = 0
        for table in source.tables(self.columns, self._kinds):
            columns, stop = dict(table.columns), start + len(table)
            for role, series in self._arrays.items():
                if len(series) < stop:
                    raise length_error(role, len(series), f"at least {stop}")
                columns[f"{role}="] = Column(role, series.iloc[start:stop], table.labels)
            yield Table(columns, table.labels)
            start = stop
        for role, series in self._arrays.items():
            if len(series) != start:
                raise length_error(role, len(series), start)

    def column(self, source: Source, name: str) -> pd.Series:
        """Any column of the source, on all its rows."""
        tables = source.tables(list(dict.fromkeys([*self.columns, name])), self._kinds)
        parts: list[pd.Series] = [table.columns[name].series for table in tables]
        return pd.concat(parts, ignore_index=True)

    def summarise(self, source: Source, encoder: Encoder) -> Summary:
        """The evidence for what `encoder` lacks, from no more rows than that takes."""
        encoder = replace(encoder, roles=self.roles)

        def enough(summary: Summary) -> bool:
            return _needs_no_more_rows(encoder, summary)

        def summarise(part: Source) -> Summary:
            summary = Summary()
            for table in self.tables(part):
                if part.rewinds and enough(summary):
                    break
                summary = summary.merge(encoder.summarise(table, part.in_memory))
            return summary

        return source.map_reduce(self.columns, summarise, Summary.merge, enough)


def _needs_no_more_rows(encoder: Encoder, summary: Summary) -> bool:
    """Whether only the columns' kinds were lacking. The fit holds every later row to those."""
    # No later row can nest what these have crossed.
    parts = (p for p in summary.parts.values() if not isinstance(p, Nesting) or p.tables)
    only_kinds = all(isinstance(part, ColumnKind) for part in parts)
    if not (summary.n_rows and only_kinds) or summary.unfinished:
        return False
    # The limit on a design's size depends on the number of rows only if it is this wide.
    width = Layout(encoder.formula.terms, encoder.state | summary.result()).width
    return width**2 <= MAX_DENSE_ENTRIES


class FormulaRows(Rows):
    def __init__(self, encoder: Encoder, layout: Layout, query: Query, source: Source) -> None:
        self._encoder, self._layout = replace(encoder, roles=query.roles), layout
        self._query, self._source = query, source

    @property
    def path(self) -> Path | None:
        return self._source.path

    @property
    def is_stream(self) -> bool:
        return not self._source.rewinds

    def batches(self, trust_finite: bool = False) -> Iterator[Batch]:
        return self._batches(self._query.tables(self._source))

    def thinned(self, share: float) -> Iterator[Batch]:
        rng, tables = np.random.default_rng(0), self._query.tables(self._source)
        return self._batches(table.take(rng.random(len(table)) < share) for table in tables)

    def _batches(self, tables: Iterator[Table]) -> Iterator[Batch]:
        encoder, layout, empty = self._encoder, self._layout, True
        length = min(batch_length(layout.width), encoder.group_layout.most_rows)
        for table in tables:
            empty = False
            usable, rows = encoder.complete(table)
            for batch in encoder.batches(usable, rows, layout, length):
                series = [] if batch.series is None else [batch.series]
                if any((codes < 0).any() for codes in [*series, *(g.codes for g in batch.groups)]):
                    raise ValueError(
                        "The rows have changed since the fit: a group or a site is new."
                    )
                yield batch
        if empty:
            raise ValueError(
                "The data gave no rows when it was read again. A function passed as data must "
                "return a fresh iterator on each call."
            )

    def column(self, name: str) -> pd.Series:
        kept = []
        for table in self._query.tables(self._source):
            keep = self._encoder.complete(table)[0].keep
            kept.append(np.ones(len(table), dtype=bool) if keep is None else keep)
        # As a later file, so that text such as "5 mg" in a column outside the fit stays text.
        source = Source(as_read_by(self._source.data, self._encoder.inputs, self._encoder.state))
        return self._query.column(source, name).take(np.flatnonzero(np.concatenate(kept)))

    def beginning(self, count: int) -> tuple[Table, Callable[[], Batch]] | None:
        if self.is_stream:
            return None
        table = next(self._query.tables(self._source))
        if len(table) > count:
            table = table.take(np.arange(len(table)) < count)
        usable, rows = self._encoder.complete(table)
        return rows, lambda: next(self._encoder.batches(usable, rows, self._layout, count))

    def map_reduce[T](self, work: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        # The workers are sent no reference to the other partitions.
        encoder, layout, query = self._encoder, self._layout, self._query
        return self._source.map_reduce(
            query.columns, lambda part: work(FormulaRows(encoder, layout, query, part)), merge
        )
