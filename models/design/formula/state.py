"""What a formula has learned: the keys it is kept under, and the checks of a saved copy."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from linbayes.models.data.columns import CATEGORIES, DATES, KINDS, TEXT, ZONED_DATES
from linbayes.models.data.expectations import Conventions, Expectations
from linbayes.models.design.formula.expressions import Node
from linbayes.models.design.formula.parse import Formula
from linbayes.models.design.formula.splines import TIE, Spline
from linbayes.models.design.formula.transforms import BASES, SCALINGS

State = dict[str, Any]
"""What a formula has learned, as plain values under keys such as ``levels:species``."""


#: The entry of the state that holds `Conventions`, if the fit read a file that had any.
CONVENTIONS = "conventions"


def transform_key(factor: Node, node: Node) -> str:
    return f"transform:{node.text} in {factor.text}"


def extent_key(smooth: Node) -> str:
    """Where the range of x over all the rows is kept. Later rows can pass the knots."""
    return f"extent:{smooth.text}"


def off_knots_key(smooth: Node) -> str:
    """Where a pass over later rows leaves the range of their distances from the knots."""
    return f"off the knots:{smooth.text}"


def unsaturated(formula: Formula, state: State, found: State) -> State:
    """The splines that had a knot at every value, until later rows brought others."""
    keys = {transform_key(each, each): off_knots_key(each) for each in formula.smooths}
    return {
        key: state[key] | {"saturated": False}
        for key, distances in keys.items()
        if distances in found and found[distances][1] > TIE
    }


def earlier_key(state_key: str) -> str:
    """Where a grouping's levels wait while a pass finds those of new rows."""
    return f"earlier {state_key}"


def date_origin(factor: Node, state: State) -> int | None:
    """The dates within one factor share an origin, so that their differences are right."""
    keys = (f"origin:{name}" for name in factor.columns)
    return min((state[key] for key in keys if key in state), default=None)


def fixed_levels(factor: Node, state: State) -> list[Any] | None:
    """A category's levels, declared or learned; None for a factor that is no category."""
    declared = factor.value["levels"] if factor.op == "C" else None
    return declared or state.get(f"levels:{factor.text}")


def spline_of(smooth: Node, state: State) -> Spline:
    return Spline.from_record(state[transform_key(smooth, smooth)])


def key_levels(levels: Sequence[Any], i: int, n_keys: int) -> Sequence[Any]:
    """The levels of key `i`, among those of a crossing of `n_keys`."""
    return levels if n_keys == 1 else list(dict.fromkeys(level[i] for level in levels))


def level_label(level: Hashable | list[Hashable]) -> Hashable:
    """A level as it is shown: the parts of a crossed one are joined by colons."""
    return ":".join(map(str, level)) if isinstance(level, (tuple, list)) else level


def expectations(formula: Formula, state: State) -> Expectations:
    """What a file needs to know to read its cells as the fit did."""
    known: list[tuple[Node, Sequence[Any]]]
    known = [(factor, fixed_levels(factor, state) or ()) for factor in formula.inputs]
    for term in formula.groups:
        levels, n_keys = state.get(term.state_key, ()), len(term.keys)
        known += [(key, key_levels(levels, i, n_keys)) for i, key in enumerate(term.keys)]
    nodes = (node for factor in (formula.response, *formula.inputs) for node in factor.walk())
    known += [(node, node.value[1]) for node in nodes if node.op == "match"]
    texts: dict[str, list[str]] = {}
    for node, values in known:
        texts.setdefault(node.columns[0], []).extend(v for v in values if isinstance(v, str))
    return Expectations(formula.response.columns, texts, state.get(CONVENTIONS, {}))


def remember(state: State, found: Conventions) -> State:
    """The state with a file's conventions. Those of earlier files stand."""
    earlier = state.get(CONVENTIONS, {})
    if not any(found.values()):
        return state
    merged = {which: found[which] | earlier.get(which, {}) for which in ("decimal", "dayfirst")}
    missing = sorted({*found["missing"], *earlier.get("missing", ())})
    return state | {CONVENTIONS: merged | {"missing": missing}}


def check_state(formula: Formula, state: State) -> None:
    """Require a state from a file to be whole, and to hold only what a fit would have learned."""
    rules: dict[str, Callable[[Any], bool]] = (
        {CONVENTIONS: _are_conventions} if CONVENTIONS in state else {}
    )
    for factor in (formula.response, *formula.inputs):
        for node in factor.walk():
            if node.op == "column":
                rules[f"kind:{node.value}"] = KINDS.__contains__
                if state.get(f"kind:{node.value}") in (DATES, ZONED_DATES):
                    rules[f"origin:{node.value}"] = lambda day: type(day) is int
            elif node.op in (*SCALINGS, *BASES):
                rules[transform_key(factor, node)] = _is_basis if node.op in BASES else _is_scaling
    for smooth in formula.smooths:
        rules[transform_key(smooth, smooth)] = _is_spline
        rules[extent_key(smooth)] = lambda ends: len(ends) == 2 and _are_numbers(ends)
    for factor in formula.factors:
        is_text = factor.op == "column" and state.get(f"kind:{factor.value}") in (TEXT, CATEGORIES)
        if is_text or (factor.op == "C" and factor.value["levels"] is None):
            rules[f"levels:{factor.text}"] = _levels_of(1)
    for term in formula.groups:
        rules[term.state_key] = _levels_of(len(term.keys))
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
        set(value) == {"decimal", "dayfirst", "missing"}
        and all(mark in (".", ",") for mark in value["decimal"].values())
        and all(type(order) is bool for order in value["dayfirst"].values())
        and all(type(cell) is str for cell in value["missing"])
    )
