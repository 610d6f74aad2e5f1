"""The strata and the times of a table's rows, which are learned as a formula's groups are."""

from dataclasses import replace
from typing import Any

import numpy as np

from linbayes.models.data.columns import CATEGORIES, NUMBERS, TEXT, TIMES, Column, listing
from linbayes.models.data.noise_columns import NoiseColumns
from linbayes.models.data.tables import Table
from linbayes.models.data.times import Calendar, Clock
from linbayes.models.design.formula.evaluation import Evaluation
from linbayes.models.design.formula.node import column
from linbayes.models.design.formula.state import CLOCK, State
from linbayes.models.design.formula.syntax.parse import Formula, GroupTerm
from linbayes.models.types import Indices


def with_noise(formula: Formula, noise: NoiseColumns) -> Formula:
    """A formula that reads the noise's columns too: for what to ask of a table, not to fit."""
    if not noise.names:
        return formula
    keys = tuple(_key(name) for name in (noise.strata, noise.series) if name is not None)
    times = () if noise.time is None else (column(noise.time),)
    return replace(formula, groups=formula.groups + keys, offsets=formula.offsets + times)


def levels_of(name: str | None, state: State) -> list[Any]:
    return [] if name is None else list(state[_key(name).state_key])


def clock_of(noise: NoiseColumns, state: State) -> Clock | None:
    if noise.time is None:
        return None
    unit, zone, of_day = state[CLOCK]
    return Clock(noise.time, unit, zone, of_day, noise.series, levels_of(noise.series, state))


def learn(noise: NoiseColumns, state: State, rows: Table, evaluation: Evaluation) -> None:
    """Add to the `evaluation` its evidence for what the state lacks."""
    for name in (name for name in (noise.strata, noise.series) if name is not None):
        evaluation.group_codes(_key(name))
    if noise.time is not None and CLOCK not in state:
        evaluation.parts[CLOCK] = Calendar.of(time_column(noise.time, rows, evaluation))


def strata_of(
    noise: NoiseColumns, state: State, rows: Table, evaluation: Evaluation
) -> Indices | None:
    if noise.strata is None:
        return None
    codes = _codes(noise.strata, rows, evaluation)
    if (unseen := codes < 0).any():
        raise ValueError(
            f"{noise.strata} is {rows.columns[noise.strata].cell(int(unseen.argmax()))}, which has "
            f"no sigma: the fit has one for {listing(levels_of(noise.strata, state))}. The mean, "
            "with noise=False, needs none."
        )
    return codes


def series_of(noise: NoiseColumns, rows: Table, evaluation: Evaluation) -> Indices | None:
    return None if noise.errors is None else _codes(noise.series, rows, evaluation)


def ticks_of(clock: Clock | None, rows: Table, evaluation: Evaluation) -> Indices | None:
    if clock is None:
        return None
    if not len(rows):
        return np.empty(0, dtype=np.intp)
    return clock.ticks(time_column(clock.column, rows, evaluation))


def _key(name: str) -> GroupTerm:
    return GroupTerm.of_levels(column(name))


def _codes(name: str | None, rows: Table, evaluation: Evaluation) -> Indices:
    codes = evaluation.group_codes(_key(name)) if name is not None and len(rows) else None
    return np.zeros(len(rows), dtype=np.intp) if codes is None else codes


def time_column(name: str, rows: Table, evaluation: Evaluation) -> Column:
    """Of the kind that the fit read."""
    found = rows.columns[name]
    if found.kind == CATEGORIES:
        found = Column(name, found.series.astype(object), found.labels)
    if found.kind == TEXT or (found.kind in TIMES and rows.columns[name].kind == CATEGORIES):
        raise ValueError(
            f"Times must be whole {NUMBERS} or dates, but {name} holds {rows.columns[name].kind}: "
            f"{found.cell(0)}. Convert the column, as with pd.to_datetime."
        )
    evaluation.number(column(name), "A time")
    return found
