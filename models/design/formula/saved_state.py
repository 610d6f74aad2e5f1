"""Checks that a state read from a file is whole, and holds only what a fit would have learned."""

import math
from collections.abc import Callable
from typing import Any

from linbayes.models.data.columns import CATEGORIES, DATES, KINDS, TEXT, ZONED_DATES
from linbayes.models.data.expectations import CONVENTIONS, are_conventions
from linbayes.models.design.formula.evaluation import transform_key
from linbayes.models.design.formula.parse import Formula
from linbayes.models.design.formula.state import State
from linbayes.models.design.formula.transforms import BASES, SCALINGS


def check_state(formula: Formula, state: State) -> None:
    rules: dict[str, Callable[[Any], bool]] = (
        {CONVENTIONS: are_conventions} if CONVENTIONS in state else {}
    )
    for factor in (formula.response, *formula.inputs):
        for node in factor.walk():
            if node.op == "column":
                rules[f"kind:{node.value}"] = KINDS.__contains__
                if state.get(f"kind:{node.value}") in (DATES, ZONED_DATES):
                    rules[f"origin:{node.value}"] = lambda day: type(day) is int
            elif node.op in (*SCALINGS, *BASES):
                rules[transform_key(factor, node)] = _is_basis if node.op in BASES else _is_scaling
    for factor in formula.factors:
        is_text = factor.op == "column" and state.get(f"kind:{factor.value}") in (TEXT, CATEGORIES)
        if is_text or (factor.op == "C" and factor.value["levels"] is None):
            rules[f"levels:{factor.text}"] = _levels_of(1)
    for term in formula.groups:
        rules[term.state_key] = _levels_of(len(term.keys))
    for key in rules.keys() | state.keys():
        if not (key in rules and key in state and rules[key](state[key])):
            raise ValueError(f"its entry {key!r} is missing, unknown or of the wrong form")


def _are_numbers(value: Any) -> bool:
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
