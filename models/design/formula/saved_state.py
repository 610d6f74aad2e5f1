"""The checks of a formula's state as a saved file gives it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from linbayes.models.data.columns import CATEGORIES, DATES, KINDS, TEXT, ZONED_DATES
from linbayes.models.data.times import UNITS
from linbayes.models.design.formula.nesting import are_nests
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.processes.open_columns import OpenColumns
from linbayes.models.design.formula.related_levels import among_of
from linbayes.models.design.formula.smooths.splines import Spline
from linbayes.models.design.formula.smooths.terms import is_surface
from linbayes.models.design.formula.state import (
    CLOCK,
    CONVENTIONS,
    LIKE_NEIGHBOURS,
    NESTS,
    OPEN_COLUMNS,
    State,
    clock_key,
    extent_key,
    kind_key,
    levels_key,
    origin_key,
    process_levels,
    relations_key,
    sites_key,
    surface_of,
    transform_key,
    with_open_columns,
)
from linbayes.models.design.formula.syntax.parse import Formula
from linbayes.models.design.formula.transforms import BASES, SCALINGS


def check_state(formula: Formula, state: State, timed: bool) -> None:
    """Require a state from a file to be whole, and to hold only what a fit would have learned."""
    rules: dict[str, Callable[[Any], bool]] = {CLOCK: _is_clock} if timed else {}
    if CONVENTIONS in state:
        rules[CONVENTIONS] = _are_conventions
    if NESTS in state:
        rules[NESTS] = lambda records: are_nests(records, formula.predictors)
    if LIKE_NEIGHBOURS in state:
        rules[LIKE_NEIGHBOURS] = lambda found: _are_numbers(list(found.values()))
    for factor in (formula.response, *formula.inputs):
        for node in factor.walk():
            if node.op == "column":
                rules[kind_key(node.value)] = KINDS.__contains__
                if state.get(kind_key(node.value)) in (DATES, ZONED_DATES):
                    rules[origin_key(node.value)] = lambda day: type(day) is int
            elif node.op in (*SCALINGS, *BASES):
                rules[transform_key(factor, node)] = _is_basis if node.op in BASES else _is_scaling
    for smooth in filter(is_surface, formula.smooths):
        rules[transform_key(smooth, smooth)] = partial(_is_surface, smooth, state)
    for smooth in formula.margins:
        rules[transform_key(smooth, smooth)] = _is_spline
        rules[extent_key(smooth)] = lambda ends: len(ends) == 2 and _are_numbers(ends)
    for factor in formula.factors:
        is_text = factor.op == "column" and state.get(kind_key(factor.value)) in (TEXT, CATEGORIES)
        if is_text or (factor.op == "C" and factor.value["levels"] is None):
            rules[levels_key(factor)] = _levels_of(1)
    for term in formula.groups:
        rules[term.state_key] = _levels_of(len(term.keys))
        if term.related:
            rules[relations_key(term)] = partial(_are_relations, state.get(term.state_key, ()))
    for process in formula.processes:
        rules[sites_key(process)] = partial(_are_sites, process, state)
    for process in formula.timed:
        rules[clock_key(process)] = _is_clock_with_day
    if processes := with_open_columns(formula, state):
        rules[OPEN_COLUMNS] = partial(_are_open_columns, processes)
    for key in rules.keys() | state.keys():
        if not (key in rules and key in state and rules[key](state[key])):
            raise ValueError(f"its entry {key!r} is missing, unknown or of the wrong form")


def _are_numbers(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_are_numbers, value))
    return isinstance(value, int | float) and math.isfinite(value)


def _is_scaling(value: Any) -> bool:
    return len(value) == 2 and all(map(math.isfinite, value)) and value[1] != 0


def _is_basis(value: Any) -> bool:
    return (
        all(entry is None or _are_numbers(entry) for entry in value["state"].values())
        and all(type(field) is str for field in value["fields"])
        and type(value["spans_intercept"]) is bool
    )


def _is_spline(value: Any) -> bool:
    if not all(map(_are_numbers, value.values())):
        return False
    spline = Spline.from_record(value)
    size = len(spline.knots) - spline.cyclic
    if spline.knots.ndim != 1 or spline.values.shape != (size - 2 + spline.cyclic, size):
        return False
    _, sd = spline.moments
    return size > 2 and bool(min(spline.unit, sd, *(spline.knots[1:] - spline.knots[:-1])) > 0)


def _is_surface(smooth: Node, state: State, value: Any) -> bool:
    if not all(map(_are_numbers, value.values())):
        return False
    surface = surface_of(smooth, state)
    knots = [len(spline.knots) for spline in surface.splines]
    return surface.projections.shape == (*knots, 4) and surface.scale > 0


def _levels_of(n_keys: int) -> Callable[[Any], bool]:
    def check(levels: Any) -> bool:
        rows = [(level,) if n_keys == 1 else tuple(level) for level in levels]
        return (
            isinstance(levels, list)
            and 0 < len(set(rows)) == len(rows)
            and all(len(row) == n_keys for row in rows)
            and all(isinstance(part, str | int | float) for row in rows for part in row)
        )

    return check


def _are_conventions(value: Any) -> bool:
    return (
        set(value) - {"unit"} == {"decimal", "dayfirst", "missing"}
        and all(mark in (".", ",") for mark in value["decimal"].values())
        and all(type(order) is bool for order in value["dayfirst"].values())
        and all(type(unit) is str for unit in value.get("unit", {}).values())
        and all(type(cell) is str for cell in value["missing"])
    )


def _is_clock(value: Any) -> bool:
    unit, zone, of_day = value
    return unit in UNITS and isinstance(zone, str | None) and type(of_day) is int


def _is_clock_with_day(value: Any) -> bool:
    *clock, day = value
    return _is_clock(clock) and day in range(1, 32)


def _are_relations(levels: Sequence[Any], value: Any) -> bool:
    return among_of(value, len(levels)).size == len(levels)


def _are_sites(process: Node, state: State, value: Any) -> bool:
    if not all(map(_are_numbers, value.values())):
        return False
    levels = process_levels(process, state)
    return levels.among().size == len(set(levels.labels)) == levels.size


def _are_open_columns(processes: Sequence[Node], value: Any) -> bool:
    return all(
        _are_numbers(value[each.text]["centre"])
        and set(value[each.text]["fields"]) <= set(OpenColumns.all_of(each, 0.0).fields)
        for each in processes
    )
