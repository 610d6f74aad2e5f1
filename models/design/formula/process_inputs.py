"""What a formula's processes read of a table, and what they learn from it, pass by pass.

First come the clock and any copies; then the times or the sites; and last the open columns.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linbayes.models.data.batch import GroupColumn
from linbayes.models.data.columns import Column
from linbayes.models.data.rows import batch_length
from linbayes.models.data.tables import Table
from linbayes.models.data.times import Calendar
from linbayes.models.design.formula.evaluation import Evaluation
from linbayes.models.design.formula.layout import Layout
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.noise import time_column
from linbayes.models.design.formula.parse import Formula, GroupTerm
from linbayes.models.design.formula.processes.open_columns import OpenColumns, Span
from linbayes.models.design.formula.processes.sites import DistinctSites, as_sites
from linbayes.models.design.formula.processes.times import DistinctTimes, clock_of, takes_any_time
from linbayes.models.design.formula.state import (
    OPEN_COLUMNS,
    State,
    clock_key,
    copies_of,
    earlier_key,
    process_levels,
    sites_key,
)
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
        coordinates = [evaluation.coordinate(arg, process) for arg in process.args]
        ready = copies is not None and all(each is not None for each in coordinates)
        found: Any = as_sites(copies, coordinates) if ready else None  # type: ignore[arg-type]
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
    candidates = [OpenColumns.all_of(p, process_levels(p, state).centre) for p in in_time]  # type: ignore[union-attr]
    every = {
        each.process.text: {"fields": each.fields, "centre": each.centre} for each in candidates
    }
    layout = Layout(formula.terms, state | {OPEN_COLUMNS: every}, False, formula.processes)
    span, count = Span(candidates, np.empty((0, layout.width))), values[in_time[0]].shape[1]
    for start in range(0, count, step := batch_length(layout.width)):
        span = span.merge(Span((), layout.matrix(values, start, min(start + step, count))))
    evaluation.parts[OPEN_COLUMNS] = span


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
            f"one, by=({g} == 'b')."
        )
    return 1.0, evaluation.group_codes(GroupTerm.of_levels(by))


def _ticks(process: Node, state: State, rows: Table, evaluation: Evaluation) -> Any:
    (time,), key = process.args, clock_key(process)
    if time.op == "column":
        column = time_column(time.value, rows, evaluation)
    elif (values := evaluation.coordinate(time, process)) is not None:
        column = Column(time.text, pd.Series(values), rows.labels)
    else:
        return None
    if key not in state:
        evaluation.parts[key] = Calendar.of(column)
        return None
    clock = clock_of(process, state[key])
    if clock.unit == "numbers" and takes_any_time(process) and column.typed.dtype.kind != "i":
        return column.as_written.numbers()
    return clock.ticks(column)
