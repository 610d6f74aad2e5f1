"""Columns that go with the one along the axis, as a season or an intervention goes with time.

Holding one of them would take out of a figure what it is meant to show.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from linbayes.models.types import Indices

#: The longest season that is sought, in rows: a year of days.
MAX_PERIOD = 366


def is_series(x: pd.Series) -> bool:
    """Whether the values are dates, or whole numbers of which most are one step apart."""
    if x.dtype.kind not in "iuf":
        return x.dtype.kind in "Mm"
    values = np.unique(x.to_numpy(float))
    return len(values) > 2 and not (values % 1).any() and np.median(np.diff(values)) == 1


def followers(table: pd.DataFrame, x: str, names: Sequence[str]) -> list[str]:
    """Of the columns that x decides: all along a series, and else those that step or recur."""
    first = table.drop_duplicates(x).sort_values(x)
    decided = [
        name
        for name in names
        if first[name].nunique() > 1 and len(table.drop_duplicates([x, name])) == len(first)
    ]
    if is_series(first[x]):
        return decided
    return [name for name in decided if _steps(first[name]) or _recurs(first[name].factorize()[0])]


def _steps(column: pd.Series) -> bool:
    """Whether it stands still in places, and never turns back."""
    values = column.to_numpy(float) if column.dtype.kind in "iuf" else column.factorize()[0]
    signs = set(np.sign(np.diff(values)))
    return signs in ({0, 1}, {0, -1})


def _recurs(codes: Indices) -> bool:
    """Whether it goes through the same values at least three times."""
    periods = np.flatnonzero(codes[1 : min(len(codes) // 3, MAX_PERIOD) + 1] == codes[0]) + 1
    return any((codes[period:] == codes[:-period]).all() for period in periods)
