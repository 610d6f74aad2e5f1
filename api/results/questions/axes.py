"""Whether a column's values have an order, as visits do and varieties do not."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from linbayes.models.data.columns import CATEGORIES, NUMBERS, TEXT, TIMES
from linbayes.models.data.times import CODED_YEARS
from linbayes.models.model import Model

#: More numbered levels than the hours of a day are taken for IDs, unless they are years.
MAX_NUMBERED = 24

_NUMBERED = re.compile(r"(\D*)(\d+(?:\.\d+)?)(\D*)")


class Axis(NamedTuple):
    by_level: bool
    places: dict[Any, float] | None
    """Where each value lies, if they have an order."""


def axis_of(model: Model, name: str, values: Sequence[Any]) -> Axis:
    design = model.design
    kind, levels = design.predictors[name], design.levels(name)
    places = _places(kind, values)
    ranks = {value: float(i) for i, value in enumerate(dict.fromkeys([*(levels or ()), *values]))}
    if not levels:
        is_flag = kind == NUMBERS and set(values) == {0, 1}
        return Axis(False, places if kind in (NUMBERS, *TIMES) and not is_flag else None)
    if kind in (TEXT, CATEGORIES) and _is_ordered_category(model, name):
        rising = places and pd.Series(places).reindex(list(ranks)).dropna().is_monotonic_increasing
        return Axis(True, places if rising else ranks)
    if name == design.noise.time or kind in TIMES:
        return Axis(True, places or ranks)
    if places is None:
        return Axis(True, None)
    years = all(CODED_YEARS[0] <= place <= CODED_YEARS[1] for place in places.values())
    is_grouping = any(name in grouping.columns for grouping in design.groupings)
    # Two numbered levels are more often codes for two arms than two times.
    few = 2 < len(levels) <= MAX_NUMBERED and not is_grouping
    return Axis(True, places if years or few else None)


def _places(kind: str, values: Sequence[Any]) -> dict[Any, float] | None:
    """Of numbers and times, and of labels that differ only in a number, as "week 2" does."""
    if kind in TIMES or not any(isinstance(value, str) for value in values):
        numbers = pd.Series(values)
        if kind in TIMES:
            return {value: float(i) for i, value in enumerate(numbers.sort_values())}
        return {value: float(value) for value in values} if numbers.dtype.kind in "iuf" else None
    found = [_NUMBERED.fullmatch(str(value)) for value in values]
    if len({match and (match[1], match[3]) for match in found}) > 1:
        return None
    places = {value: float(match[2]) for value, match in zip(values, found, strict=True) if match}
    return places if len(set(places.values())) == len(values) else None


def _is_ordered_category(model: Model, name: str) -> bool:
    with suppress(ValueError):  # a saved fit has no columns
        return bool(getattr(model.column(name, "This").dtype, "ordered", False))
    return False
