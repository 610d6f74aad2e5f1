"""What a formula's processes read of a table, and what they learn from it, pass by pass.

First come the clock and any copies; then the times or the sites; and last the open columns.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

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
from linbayes.models.design.formula.processes.terms import by_note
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
)
from linbayes.models.design.formula.syntax.parse import Formula, GroupTerm
from linbayes.models.types import Array


class Located(NamedTuple):
    column: GroupColumn
    steps: Array
    """The first coordinate, and the multiplier: what `OpenColumns` takes."""


def with_copies(formula: Formula, state: State) -> Formula:
    """A formula that reads the copies as groups: for what to ask of a table, not to fit."""
    keys = filter(None, (copies_of(process, state) for process in formula.processes))
    return replace(formula, groups=(*formula.groups, *keys)) if formula.processes else formula


def locate(process: Node, state: State, rows: Table, evaluation: Evaluation) -> Located | None:
    """The rows in the process. Or None, after adding to the `evaluation` what is yet to learn."""
    by, copies = _by(process, evaluation)
    if process.op == "gp":
        found = _sites(process, copies, rows, evaluation)
    else:
        found = _ticks(process, state, rows, evaluation)
    if found is None or by is None:
        evaluation.unfinished = True
        return None
    multipliers = by if isinstance(by, np.ndarray) else None
    if (key := sites_key(process)) not in state:
        earlier = state.get(earlier_key(key))
        if process.op == "gp":
            evaluation.parts[key] = DistinctSites.of(process, found, multipliers, earlier)
        else:
            clock = clock_of(process, state[clock_key(process)])
            evaluation.parts[key] = DistinctTimes(process, clock, np.unique(found), earlier)
        return None
    levels = process_levels(process, state)
    codes, sites = levels.locate(found)
    column = GroupColumn(codes, multipliers, levels.size, sites)
    return Located(column, np.array(np.broadcast_arrays(sites["at"][:, 0], by)))


def learn_open_columns(
    formula: Formula, state: State, values: Mapping[Node, Any], evaluation: Evaluation
) -> None:
    """Once all else is known."""
    in_time = [process for process in formula.processes if process.op != "gp"]
    if not in_time or OPEN_COLUMNS in state:
        return
    if evaluation.parts or evaluation.unfinished:
        evaluation.unfinished = True
        return
    levels = {process: time_levels(process, state) for process in in_time}
    candidates = [OpenColumns.all_of(process, own.centre) for process, own in levels.items()]
    every = {
        each.process.text: {"fields": each.fields, "centre": each.centre} for each in candidates
    }
    layout = Layout(formula.terms, state | {OPEN_COLUMNS: every}, False, formula.processes)
    read = {name for term in formula.terms for factor in term for name in factor.columns}
    dated = [p for p, own in levels.items() if own.clock.on_calendar and read & set(p.columns)]
    span, count = Span(np.empty((0, layout.width)), candidates, dated), values[in_time[0]].shape[1]
    for start in range(0, count, step := batch_length(layout.width)):
        span = span.merge(Span(layout.matrix(values, start, min(start + step, count))))
    evaluation.parts[OPEN_COLUMNS] = span


def process_notes(formula: Formula, state: State) -> Iterator[str]:
    for process in formula.processes:
        yield from filter(None, [process_levels(process, state).note])
        if (by := process.value["by"]) and by.op == "column" and not copies_of(process, state):
            yield by_note(process)


def _by(process: Node, evaluation: Evaluation) -> tuple[Array | float | None, Any]:
    """The rows' multipliers and their copies. Either is None if it has to wait."""
    if (by := process.value["by"]) is None:
        return 1.0, 0
    if not evaluation.is_category(by):
        return evaluation.number(by, f"by= in {process.text}"), 0
    if process.op != "gp":
        t, g = process.args[0].text, (by.args[0] if by.op == "C" else by).text
        raise ValueError(
            f"In {process.text}, by= takes a number, but {g} is a category. For a series in each "
            f"level, write gp({t}, by={g}, nu=0.5); and for one level's departure from a common "
            f"one, by=({g} == level)."
        )
    return 1.0, evaluation.group_codes(GroupTerm.of_levels(by))


def _sites(process: Node, copies: Any, rows: Table, evaluation: Evaluation) -> Any:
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
    return as_sites(copies, coordinates)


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
