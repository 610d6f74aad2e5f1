"""What an update adds to a formula's state. A pass finds it as if the state lacked it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from linbayes.models.design.formula.nesting import Nesting
from linbayes.models.design.formula.passes import Encoder
from linbayes.models.design.formula.process_inputs import with_copies
from linbayes.models.design.formula.smooths.notes import past_the_knots
from linbayes.models.design.formula.smooths.splines import TIE
from linbayes.models.design.formula.state import (
    NESTS,
    State,
    earlier_key,
    extent_key,
    off_knots_key,
    sites_key,
    spline_of,
    transform_key,
)
from linbayes.models.design.formula.summaries import Extent, Summary


def with_later_rows(
    known: Encoder, one_pass: Callable[[Encoder], Summary], penalised: bool
) -> State:
    """With their groups, nests, ranges of x, times and sites.

    If the design is `penalised`, its curves have to follow those rows.
    """
    state, formula = known.state, known.formula
    groups = {term.state_key for term in known.inputs.groups if not term.related}
    nests, extents = {NESTS} if state.get(NESTS) else set(), set(map(extent_key, formula.margins))
    # A site is in a copy, so the processes wait for the groups.
    but_processes = replace(with_copies(formula, state), processes=())
    aside = _set_aside(state, groups | nests | extents)
    if not (summary := one_pass(replace(known, formula=but_processes, state=aside))).n_rows:
        return state
    found = summary.result()
    state = state | {key: _appended(state[key], found[key]) for key in groups}
    for smooth in formula.margins:
        spline, key = spline_of(smooth, state), extent_key(smooth)
        if penalised and not spline.reaches(*found[key]):
            raise ValueError(past_the_knots(smooth, spline, *found[key]))
        state[key] = Extent(*state[key]).merge(Extent(*found[key])).result()
        if spline.saturated and found[off_knots_key(smooth)][1] > TIE:
            state[transform_key(smooth, smooth)] = replace(spline, saturated=False).record()
    if nests:
        later = summary.parts[NESTS]
        assert isinstance(later, Nesting)
        state[NESTS] = Nesting.of_state(state[NESTS]).merge(later).result()
    if sites := set(map(sites_key, formula.processes)):
        state |= one_pass(replace(known, state=_set_aside(state, sites))).result()
    return state


def _set_aside(state: State, keys: Collection[str]) -> State:
    return {earlier_key(key) if key in keys else key: own for key, own in state.items()}


def _appended(known: list[Any], found: list[Any]) -> list[Any]:
    def key(level: Any) -> Any:
        return tuple(level) if isinstance(level, list) else level

    seen = set(map(key, known))
    return known + [level for level in found if key(level) not in seen]
