"""What a formula has learned, and the keys that it is kept under."""

from collections.abc import Hashable, Sequence
from typing import Any

from linbayes.models.data.columns import CATEGORIES, TEXT
from linbayes.models.data.expectations import Conventions, Expectations
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.processes.sites import SiteLevels
from linbayes.models.design.formula.processes.terms import is_timed
from linbayes.models.design.formula.processes.times import TimeLevels, clock_of
from linbayes.models.design.formula.smooths.splines import Spline
from linbayes.models.design.formula.smooths.surfaces import Surface
from linbayes.models.design.formula.smooths.terms import margins_of
from linbayes.models.design.formula.syntax.parse import Formula, GroupTerm, term_text

State = dict[str, Any]
"""What a formula has learned, as plain values under keys such as ``levels:species``."""


#: The entry of the state that holds `Conventions`, if the fit read a file that had any.
CONVENTIONS = "conventions"

#: The entry that holds the unit, the zone and the time of day of the noise's times.
CLOCK = "clock"

#: The entry that holds `Design.nests`, if the formula has a category and another column.
NESTS = "nests"

#: The entry that holds `Design.like_neighbours`, if there are any.
LIKE_NEIGHBOURS = "like neighbours"

#: The entry that holds the `OpenColumns` of the processes, if there are any.
OPEN_COLUMNS = "open columns"


def kind_key(column: str) -> str:
    return f"kind:{column}"


def origin_key(column: str) -> str:
    return f"origin:{column}"


def levels_key(factor: Node) -> str:
    return f"levels:{factor.text}"


def transform_key(factor: Node, node: Node) -> str:
    return f"transform:{node.text} in {factor.text}"


def extent_key(smooth: Node) -> str:
    """Where the range of x over all the rows is kept. Later rows can pass the knots."""
    return f"extent:{smooth.text}"


def clock_key(process: Node) -> str:
    return f"clock:{process.text}"


def sites_key(process: Node) -> str:
    return f"sites:{process.text}"


def relations_key(term: GroupTerm) -> str:
    return f"relations:{term_text(term.keys)}"


def off_knots_key(smooth: Node) -> str:
    """Where a pass over later rows leaves the range of their distances from the knots."""
    return f"off the knots:{smooth.text}"


def earlier_key(state_key: str) -> str:
    """Where a grouping's levels, or the nests, wait while a pass finds those of new rows."""
    return f"earlier {state_key}"


def date_origin(factor: Node, state: State) -> int | None:
    """The dates within one factor share an origin, so that their differences are right."""
    keys = (origin_key(name) for name in factor.columns)
    return min((state[key] for key in keys if key in state), default=None)


def fixed_levels(factor: Node, state: State) -> list[Any] | None:
    """A category's levels, declared or learned; None for a factor that is no category."""
    declared = factor.value["levels"] if factor.op == "C" else None
    return declared or state.get(levels_key(factor))


def spline_of(smooth: Node, state: State) -> Spline:
    return Spline.from_record(state[transform_key(smooth, smooth)])


def surface_of(smooth: Node, state: State) -> Surface:
    splines = [spline_of(margin, state) for margin in margins_of(smooth)]
    return Surface.from_record(splines, state[transform_key(smooth, smooth)])


def copies_of(process: Node, state: State) -> GroupTerm | None:
    """If its `by` is a category."""
    if (by := process.value["by"]) is None:
        return None
    is_text = by.op == "column" and state.get(kind_key(by.value)) in (TEXT, CATEGORIES)
    return GroupTerm.of_levels(by) if is_text or by.op == "C" else None


def with_open_columns(formula: Formula, state: State) -> list[Node]:
    """The processes that may need any: walks, seasons and coefficients that vary."""
    varying = (p for p in formula.sited if p.value["by"] and not copies_of(p, state))
    return [*formula.timed, *varying]


def time_levels(process: Node, state: State) -> TimeLevels:
    clock = clock_of(process, state[clock_key(process)])
    return TimeLevels(process, clock, state[sites_key(process)])


def process_levels(process: Node, state: State) -> TimeLevels | SiteLevels:
    if is_timed(process):
        return time_levels(process, state)
    copies = copies_of(process, state)
    return SiteLevels(process, state[copies.state_key] if copies else (), state[sites_key(process)])


def key_levels(levels: Sequence[Any], i: int, n_keys: int) -> Sequence[Any]:
    """The levels of key `i`, among those of a crossing of `n_keys`."""
    return levels if n_keys == 1 else list(dict.fromkeys(level[i] for level in levels))


def level_label(level: Hashable | list[Hashable]) -> Hashable:
    """A level as it is shown: the parts of a crossed one are joined by colons."""
    return ":".join(map(str, level)) if isinstance(level, (tuple, list)) else level


def known_levels(
    formula: Formula, factors: Sequence[Node], state: State
) -> list[tuple[Node, Sequence[Any]]]:
    """Those of each of the `factors`, and then of each key of a group term. They may be none."""
    known: list[tuple[Node, Sequence[Any]]] = [(f, fixed_levels(f, state) or ()) for f in factors]
    for term in formula.groups:
        levels, n_keys = state.get(term.state_key, ()), len(term.keys)
        known += [(key, key_levels(levels, i, n_keys)) for i, key in enumerate(term.keys)]
    return known


def expectations(formula: Formula, state: State) -> Expectations:
    """What a file needs to know to read its cells as the fit did."""
    known = known_levels(formula, formula.inputs, state)
    nodes = (node for factor in (formula.response, *formula.inputs) for node in factor.walk())
    known += [(node, node.value[1]) for node in nodes if node.op == "match"]
    texts: dict[str, list[str]] = {}
    for node, values in known:
        texts.setdefault(node.columns[0], []).extend(v for v in values if isinstance(v, str))
    units = units_of(state) if state else None
    return Expectations(formula.response.columns, texts, state.get(CONVENTIONS, {}), units)


def units_of(state: State) -> dict[str, str]:
    """The currency or unit of each column whose cells carried one."""
    return dict(state.get(CONVENTIONS, {}).get("unit", {}))


def remember(state: State, found: Conventions) -> State:
    """The state with a file's conventions. Those of earlier files stand."""
    earlier = state.get(CONVENTIONS, {})
    if not any(found.values()):
        return state
    by_column = ("decimal", "dayfirst", "unit")
    merged = {which: found[which] | earlier.get(which, {}) for which in by_column}
    missing = sorted({*found["missing"], *earlier.get("missing", ())})
    return state | {CONVENTIONS: merged | {"missing": missing}}
