"""The values of --at, typed as their columns are."""

from collections.abc import Callable, Sequence

import pandas as pd

from linbayes.models.data.columns import DATES, DURATIONS, NUMBERS, ZONED_DATES
from linbayes.models.design.base import Design

_READERS: dict[str | None, Callable[[str], object]] = {
    NUMBERS: float,
    DATES: pd.Timestamp,
    ZONED_DATES: pd.Timestamp,
    DURATIONS: pd.Timedelta,
}


def read_held(texts: Sequence[str], design: Design) -> dict[str, list[object]]:
    held: dict[str, list[object]] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"--at takes a column, = and a value, such as dose=2, not {text!r}.")
        levels = {str(level): level for level in design.levels(name) or ()}
        kind = design.predictors.get(name)
        try:
            found = levels[value] if value in levels else _READERS.get(kind, str)(value)
        except ValueError:
            raise ValueError(f"{name} holds {kind}, so --at cannot set it to {value!r}.") from None
        held.setdefault(name, []).append(found)
    return held
