"""What a formula's processes read of a table, and what they learn from it, pass by pass.

First come the clock and any copies; then the times or the sites; and last the open columns.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linbayes.models.data.batch import GroupColumn
from linbayes.models.data.columns import TIMES, Column
from linbayes.models.data.rows import batch_length
from linbayes.models.data.tables import Table
from linbayes.models.design.formula.evaluation import Evaluation
from linbayes.models.design.formula.layout import Layout
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.noise import time_column
from linbayes.models.design.formula.processes.open_columns import OpenColumns, Span
from linbayes.models.design.formula.processes.sites import MAX_COORDINATE, DistinctSites, as_sites
from linbayes.models.design.formula.processes.terms import by_note, is_timed
from linbayes.models.design.formula.processes.times import (
    DistinctTimes,
    StepCalendar,
    clock_of,
    takes_any_time,
)
from linbayes.models.design.formula.state import (
    OPEN_COLUMNS,
    State,
    clock_key,
    copies_of,
    earlier_key,
    process_levels,
    sites_key,
    time_levels,
    with_open_columns,
)
from linbayes.models.design.formula.summaries import Accumulator
from linbayes.models.design.formula.syntax.parse import Formula, GroupTerm
from linbayes.models.types import Array, Indices


class Located(NamedTuple):
    column: GroupColumn
    steps: Array
    """The first coordinate, and the multiplier: what `OpenColumns` takes."""


class _Places(NamedTuple):
    found: NDArray[Any]
    """The rows' ticks, or their sites."""
    multipliers: Array | None
    evidence: Callable[[Any], Accumulator]
    """For the levels, given the record of any fit that these rows extend."""


def with_copies(formula: Formula, state: State) -> Formula:
    """A formula that reads the copies as groups: for what to ask of a table, not to fit."""
    keys = filter(None, (copies_of(process, state) for process in formula.processes))
    return replace(formula, groups=(*formula.groups, *keys)) if formula.processes else formula


def locate(process: Node, state: State, rows: Table, evaluation: Evaluation) -> Located | None:
    """The rows in the process. Or None, after adding to the `evaluation` what is yet to learn."""
    places = (_times if is_timed(process) else _sites)(process, state, rows, evaluation)
    if places is None:
        evaluation.unfinished = True
        return None
    if (key := sites_key(process)) not in state:
        evaluation.parts[key] = places.evidence(state.get(earlier_key(key)))
        return None
    levels = process_levels(process, state)
    codes, sites = levels.locate(places.found)
    multipliers = np.ones(len(codes)) if places.multipliers is None else places.multipliers
    column = GroupColumn(codes, places.multipliers, levels.size, sites)
    return Located(column, np.array([sites["at"][:, 0], multipliers]))


def learn_open_columns(
    formula: Formula, state: State, values: Mapping[Node, Any], evaluation: Evaluation
) -> None:
    """Once all else is known."""
    processes = with_open_columns(formula, state)
    if not processes or OPEN_COLUMNS in state:
        return
    if evaluation.parts or evaluation.unfinished:
        evaluation.unfinished = True
        return
    levels = {process: time_levels(process, state) for process in formula.timed}
    candidates = [OpenColumns.all_of(p, levels[p].centre if p in levels else 0) for p in processes]
    every = {
        each.process.text: {"fields": each.fields, "centre": each.centre} for each in candidates
    }
    layout = Layout(formula.terms, state | {OPEN_COLUMNS: every}, False, processes)
    dated = [p for p, own in levels.items() if own.clock.on_calendar and _in_terms(p, formula)]
    span = Span(np.empty((0, layout.width)), candidates, dated)
    count = values[processes[0]].shape[1]
    for start in range(0, count, step := batch_length(layout.width)):
        span = span.merge(Span(layout.matrix(values, start, min(start + step, count))))
    evaluation.parts[OPEN_COLUMNS] = span


def process_notes(formula: Formula, state: State) -> Iterator[str]:
    for process in formula.processes:
        if (by := process.value["by"]) and by.op == "column" and not copies_of(process, state):
            yield by_note(process)
    for process in formula.timed:
        yield time_levels(process, state).note
        fields = state[OPEN_COLUMNS][process.text]["fields"]
        lacks_line = "linear" in set(OpenColumns.all_of(process, 0.0).fields) - set(fields)
        if lacks_line and not _in_terms(process, formula):
            yield (
                f"Other columns form a line in {process.args[0].text}, so the data cannot separate "
                f"them from the trend of {process.text}. Their weights include it."
            )


def _in_terms(process: Node, formula: Formula) -> bool:
    """Whether a fixed term reads its times too."""
    read = {name for term in formula.terms for factor in term for name in factor.columns}
    return not read.isdisjoint(process.columns)


def _sites(process: Node, state: State, rows: Table, evaluation: Evaluation) -> _Places | None:
    by, multipliers = process.value["by"], None
    copies: Indices | int | None = 0
    if by is not None and evaluation.is_category(by):
        copies = evaluation.group_codes(GroupTerm.of_levels(by))
    elif by is not None and (multipliers := _multipliers(process, evaluation)) is None:
        return None
    coordinates: list[Any] = [evaluation.coordinate(arg, process) for arg in process.args]
    bare = [rows.columns[arg.value] for arg in process.args if arg.op == "column"]
    if len({column.kind in TIMES for column in bare}) > 1:
        raise ValueError(
            f"The columns of {process.text} must be in one unit, and only some are times. Give "
            "space and time a term each, or write te(x, t)."
        )
    if copies is None or any(each is None for each in coordinates):
        return None
    if np.abs(coordinates).max() > MAX_COORDINATE:
        raise ValueError(f"{process.text} has a coordinate beyond {MAX_COORDINATE:g}.")
    sites = as_sites(copies, coordinates)
    return _Places(sites, multipliers, partial(DistinctSites.of, process, sites, multipliers))


def _times(process: Node, state: State, rows: Table, evaluation: Evaluation) -> _Places | None:
    if (by := process.value["by"]) is not None and evaluation.is_category(by):
        t, g = process.args[0].text, by.bare.text
        raise ValueError(
            f"In {process.text}, by= takes a number, but {g} is a category. For a series in each "
            f"level, write gp({t}, by={g}, nu=0.5); and for one level's departure from a common "
            f"one, by=({g} == level)."
        )
    multipliers = None if by is None else _multipliers(process, evaluation)
    ticks = _ticks(process, state, rows, evaluation)
    if ticks is None or (by is not None and multipliers is None):
        return None
    clock = clock_of(process, state[clock_key(process)])
    return _Places(ticks, multipliers, partial(DistinctTimes.of, process, clock, ticks))


def _multipliers(process: Node, evaluation: Evaluation) -> Array | None:
    return evaluation.number(process.value["by"], f"by= in {process.text}")


def _ticks(process: Node, state: State, rows: Table, evaluation: Evaluation) -> Any:
    (time,), key = process.args, clock_key(process)
    if time.op == "column":
        column = time_column(time.value, rows, evaluation)
    elif (values := evaluation.coordinate(time, process)) is not None:
        column = Column(time.text, pd.Series(values), rows.labels)
    else:
        return None
    if key not in state:
        evaluation.parts[key] = StepCalendar.of(column)
        return None
    clock = clock_of(process, state[key])
    if clock.unit == "numbers" and takes_any_time(process) and column.typed.dtype.kind != "i":
        return column.as_written.numbers()
    return clock.ticks(column)
