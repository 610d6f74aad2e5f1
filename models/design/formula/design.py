"""The design of `from_formula`: learned in passes over the data, then applied to any table."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.batch import Batch, concatenate
from linbayes.models.data.columns import TIMES, unit_note
from linbayes.models.data.inputs import ColumnLike, DataLike, RowsLike
from linbayes.models.data.noise_columns import NoiseColumns
from linbayes.models.data.rows import Rows
from linbayes.models.data.source import Source, is_file
from linbayes.models.data.tables import require_columns
from linbayes.models.data.times import Clock
from linbayes.models.design.base import Design, FixedTerm, Grouping
from linbayes.models.design.formula.groups import process_grouping
from linbayes.models.design.formula.later_rows import with_later_rows
from linbayes.models.design.formula.layout import Layout
from linbayes.models.design.formula.noise import levels_of, with_noise
from linbayes.models.design.formula.passes import Encoder, FormulaRows, Query, as_read_by
from linbayes.models.design.formula.process_inputs import process_notes, with_copies
from linbayes.models.design.formula.related_levels import as_related, read_relations, with_relations
from linbayes.models.design.formula.saved_state import check_state
from linbayes.models.design.formula.smooths.notes import smooth_notes
from linbayes.models.design.formula.state import (
    LIKE_NEIGHBOURS,
    NESTS,
    State,
    copies_of,
    date_origin,
    extent_key,
    fixed_levels,
    kind_key,
    known_levels,
    origin_key,
    remember,
    spline_of,
    time_levels,
    units_of,
    with_open_columns,
)
from linbayes.models.design.formula.summaries import Summary
from linbayes.models.design.formula.syntax.checks import refuse_misreadings
from linbayes.models.design.formula.syntax.parse import Formula, GroupTerm, parse
from linbayes.models.design.nest import Nest
from linbayes.models.design.smooth import Smooth
from linbayes.models.related.relations import Relations
from linbayes.models.types import Array, Mask

#: Increasing transforms of a response, each with its inverse.
_INVERSES: dict[str, Callable[[Array], Array]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": partial(np.power, 10.0),
    "log1p": np.expm1,
    "sqrt": lambda root: np.maximum(root, 0) ** 2,
}


@dataclass(frozen=True, repr=False)
class FormulaDesign(Design):
    encoder: Encoder
    """Its roles are only those that were given by name, since those apply to later tables."""
    penalised: bool = True
    """Whether X has the smooths' penalised columns."""

    @classmethod
    def learn(
        cls,
        text: str,
        data: DataLike,
        weights: ColumnLike | None,
        counts: ColumnLike | None,
        noise: NoiseColumns,
        group_cov: object = None,
    ) -> tuple[Design, Rows]:
        formula = parse(text)
        source = Source(as_read_by(data, with_noise(formula, noise), {}))
        given = {"weights": weights, "counts": counts}
        roles = {role: name for role, name in given.items() if isinstance(name, str)}
        if formula.dot is not None:
            # The noise's columns stay, so that a change of noise never changes the mean.
            taken = list(roles.values())
            names = source.names([*formula.mentioned, *taken, *noise.names])
            require_columns(formula.mentioned, names)
            formula = parse(text, [name for name in names if name not in taken])
        relations = read_relations(formula, group_cov)
        encoder = Encoder(formula, {}, roles, noise=noise)
        query = Query(source.data, encoder, given)
        refuse_misreadings(formula, query.tables(source))
        design = cls.from_passes(encoder, partial(query.summarise, source))
        if conventions := source.conventions(query.columns):
            design = cls(replace(encoder, state=remember(design.encoder.state, conventions)))
        if relations:
            design = design._with_relations(relations)
        return design, FormulaRows(design.encoder, design.layout, query, source)

    @classmethod
    def from_passes(
        cls, encoder: Encoder, one_pass: Callable[[Encoder], Summary]
    ) -> "FormulaDesign":
        """Learn what `encoder` lacks. `one_pass` merges its summaries of all the tables."""
        while True:
            summary = one_pass(encoder)
            state = encoder.state | summary.result()
            encoder = replace(encoder, state=state | _offset_origins(encoder.formula, state))
            if not summary.unfinished:
                break
        design = cls(encoder)
        design.layout.check_size(summary.n_rows, len(design.strata))
        encoder.group_layout.check_size(design.width)
        if len(design.names) + len(design.groupings) == 0:
            raise ValueError(f"The formula {design.formula!r} gives no coefficients on this data.")
        return design

    def _with_relations(self, relations: Mapping[GroupTerm, Relations]) -> "FormulaDesign":
        state = with_relations(self.encoder.state, relations)
        encoder = replace(
            self.encoder, formula=as_related(self.encoder.formula, state), state=state
        )
        replaced = {term.state_key for term in relations}
        replaced -= {term.state_key for term in encoder.inputs.groups}
        encoder = replace(encoder, state={k: v for k, v in state.items() if k not in replaced})
        encoder.group_layout.check_size(self.width)
        return FormulaDesign(encoder)

    def __repr__(self) -> str:
        return f"FormulaDesign({self.formula!r})"

    @cached_property
    def layout(self) -> Layout:
        formula, state = self.encoder.formula, self.encoder.state
        return Layout(formula.terms, state, self.penalised, with_open_columns(formula, state))

    @property
    def formula(self) -> str:
        return self.encoder.formula.text

    @property
    def response(self) -> str:
        return self.encoder.formula.response.text

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.layout.names()

    @property
    def numeric_parts(self) -> list[str]:
        return self.layout.numeric_parts()

    @property
    def width(self) -> int:
        return self.layout.width

    @property
    def intercept(self) -> int | None:
        return 0 if () in self.encoder.formula.terms else None

    @cached_property
    def groupings(self) -> tuple[Grouping, ...]:
        processes = (
            process_grouping(p, self.encoder.state) for p in self.encoder.formula.processes
        )
        return (*self.encoder.group_layout.groupings(), *processes)

    @cached_property
    def terms(self) -> tuple[FixedTerm, ...]:
        return tuple(self.layout.terms)

    @property
    def smooths(self) -> tuple[Smooth, ...]:
        return tuple(self.layout.smooths)

    @cached_property
    def unpenalised(self) -> Design:
        return replace(self, penalised=False) if self.smooths else self

    @property
    def like_neighbours(self) -> Mapping[str, float]:
        return dict(self.encoder.state.get(LIKE_NEIGHBOURS, {}))

    def with_like_neighbours(self, found: Mapping[str, float]) -> Design:
        state = {key: own for key, own in self.encoder.state.items() if key != LIKE_NEIGHBOURS}
        state |= {LIKE_NEIGHBOURS: dict(found)} if found else {}
        return replace(self, encoder=replace(self.encoder, state=state))

    def with_groups(self, columns: Collection[str]) -> Design:
        formula, state = self.encoder.formula, self.encoder.state

        def named(term: GroupTerm | None) -> bool:
            return not term or all(name in columns for key in term.keys for name in key.columns)

        groups = tuple(filter(named, formula.groups))
        processes = tuple(each for each in formula.processes if named(copies_of(each, state)))
        formula = replace(formula, groups=groups, processes=processes)
        return FormulaDesign(replace(self.encoder, formula=formula))

    @property
    def response_alone(self) -> Design:
        """The design that reads the response of any later rows, and nothing else of them."""
        formula = replace(self.encoder.formula, terms=((),), groups=(), offsets=(), processes=())
        state = {key: own for key, own in self.encoder.state.items() if key != NESTS}
        return FormulaDesign(Encoder(formula, state, {}))

    def with_new_groups(self) -> Design:
        return FormulaDesign(replace(self.encoder, new_groups=True))

    @property
    def noise(self) -> NoiseColumns:
        return self.encoder.noise

    def with_noise(self, noise: NoiseColumns) -> Design:
        return self if noise == self.noise else FormulaDesign(replace(self.encoder, noise=noise))

    @property
    def strata(self) -> Sequence[Any]:
        return levels_of(self.noise.strata, self.encoder.state)

    @property
    def series(self) -> Sequence[Any]:
        return levels_of(self.noise.series, self.encoder.state)

    @property
    def clock(self) -> Clock | None:
        return self.encoder.clock

    def levels(self, column: str) -> Sequence[Any] | None:
        return list(self._levels[column]) if column in self._levels else None

    @cached_property
    def _levels(self) -> dict[str, Sequence[Any]]:
        """Of each column that has any, from the first factor that gives them."""
        formula = with_copies(self.encoder.formula, self.encoder.state)
        found: dict[str, Sequence[Any]] = {}
        for factor, own in known_levels(formula, formula.factors, self.encoder.state):
            if own and factor.bare.op == "column":
                found.setdefault(factor.bare.value, own)
        return found

    def fitted_times(self, column: str) -> Sequence[Any] | None:
        for process in self.encoder.formula.timed:
            if process.args[0].op == "column" and column in process.columns:
                return time_levels(process, self.encoder.state).fitted_times()
        return None

    @property
    def nests(self) -> Sequence[Nest] | None:
        records = self.encoder.state.get(NESTS)
        return None if records is None else [Nest(**record) for record in records]

    @property
    def response_inverse(self) -> Callable[[Array], Array] | None:
        response = self.encoder.formula.response
        if response.op == "column":
            return np.asarray
        bare = [arg.op for arg in response.args] == ["column"]
        return _INVERSES.get(response.op) if bare else None

    @property
    def offsets(self) -> tuple[str, ...]:
        return tuple(offset.text for offset in self.encoder.formula.offsets)

    @property
    def weights_column(self) -> str | None:
        return self.encoder.roles.get("weights")

    @property
    def columns(self) -> tuple[str, ...]:
        return self.encoder.columns

    @property
    def predictors(self) -> dict[str, str]:
        return {
            name: self.encoder.state[kind_key(name)] for name in self.encoder.formula.predictors
        }

    @property
    def inputs(self) -> dict[str, str]:
        return {name: self.encoder.state[kind_key(name)] for name in self.encoder.inputs.predictors}

    @property
    def notes(self) -> tuple[str, ...]:
        formula, state = self.encoder.formula, self.encoder.state
        sites = (arg for each in formula.sited for arg in each.args)
        notes = (
            unit_note(name, kind, date_origin(factor, state) or 0)
            for factor in (formula.response, *formula.factors, *formula.offsets, *sites)
            for name in factor.columns
            if factor.op != "C" and (kind := state[kind_key(name)]) in TIMES
        )
        units = (f"{name} is counted in {unit}." for name, unit in units_of(state).items())
        return (
            *dict.fromkeys(notes),
            *units,
            *self._smooth_notes(),
            *process_notes(formula, state),
        )

    def _smooth_notes(self) -> Iterator[str]:
        state = self.encoder.state
        for smooth in self.encoder.formula.margins:
            by, extent = smooth.value["by"], state[extent_key(smooth)]
            by_level = by is not None and fixed_levels(by, state) is not None
            yield from smooth_notes(smooth, spline_of(smooth, state), extent, by_level)

    def prepared[T](self, data: T) -> T:
        prepared: T = as_read_by(data, self.encoder.inputs, self.encoder.state)
        return prepared

    def encode(self, new: RowsLike) -> tuple[Batch, Mask, pd.Index | None]:
        encoder = replace(self.encoder, roles={}, with_response=False)
        batches: list[Batch] = []
        masks, labels = [], []
        for table in Source(self.prepared(new)).tables(encoder.columns, self.inputs):
            usable, rows = encoder.complete(table)
            batches += encoder.batches(usable, rows, self.layout, max(len(rows), 1))
            masks.append(np.ones(len(table), dtype=bool) if usable.keep is None else usable.keep)
            labels.append(table.labels)
        if not batches:
            raise ValueError("The new data has no rows.")
        return concatenate(batches), np.concatenate(masks), labels[0].append(labels[1:])

    def extend(
        self,
        data: RowsLike,
        y: ColumnLike | None = None,
        *,
        weights: ColumnLike | None = None,
        counts: ColumnLike | None = None,
    ) -> tuple[Design, Rows]:
        if y is not None:
            raise TypeError(f"The response {self.response} comes from the table, so pass no y.")
        given = {"weights": weights, "counts": counts}
        roles = self.encoder.roles | {r: name for r, name in given.items() if isinstance(name, str)}
        known = replace(self.encoder, roles=roles)
        source = Source(self.prepared(data))
        query = Query(source.data, known, given)
        state = known.state
        one_pass = partial(query.summarise, source)
        if known.inputs.groups or known.formula.smooths or known.formula.processes or self.nests:
            state = with_later_rows(known, one_pass, self.penalised)
        elif is_file(data):
            next(query.tables(source), None)  # its first rows show its conventions
        state = remember(state, source.conventions(query.columns))
        design = FormulaDesign(replace(known, state=state))
        design.encoder.group_layout.check_size(design.width)
        return design, FormulaRows(design.encoder, design.layout, query, source)

    def record(self) -> dict[str, Any]:
        formula, state, roles = self.encoder.formula, self.encoder.state, self.encoder.roles
        record = {"formula": formula.text, "dot": formula.dot, "roles": roles, "state": state}
        return record if self.noise == NoiseColumns() else record | {"noise": asdict(self.noise)}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Design:
        dot, roles = record["dot"] or (), record["roles"]
        noise, state = NoiseColumns(**record.get("noise", {})), record["state"]
        names = (*dot, *roles.values(), *noise.names)
        if set(roles) - {"weights", "counts"} or not all(type(name) is str for name in names):
            raise ValueError("its columns are not named by text")
        formula = as_related(parse(record["formula"], dot, most_terms=math.inf), state)
        encoder = Encoder(formula, state, roles, noise=noise)
        check_state(encoder.inputs, state, timed=noise.time is not None)
        return cls(encoder)


def _offset_origins(formula: Formula, state: State) -> State:
    """One origin for the dates of the response and the offsets, since they are subtracted."""
    factors = (formula.response, *formula.offsets) if formula.offsets else ()
    keys = {origin_key(name) for factor in factors for name in factor.columns} & state.keys()
    return dict.fromkeys(keys, min((state[key] for key in keys), default=None))
