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


def followers(tables: Sequence[pd.DataFrame], x: str, names: Sequence[str]) -> list[str]:
    """The columns that x decides in every table, and that move with it in some."""
    firsts = [table.drop_duplicates(x).sort_values(x) for table in tables]
    count = sum(map(len, firsts))
    return [
        name
        for name in names
        if sum(len(table.drop_duplicates([x, name])) for table in tables) == count
        and any(_moves(first[name], first[x]) for first in firsts)
    ]


def _moves(column: pd.Series, x: pd.Series) -> bool:
    """Along a series, any change counts. Elsewhere, x may decide it only for never repeating."""
    if is_series(x):
        return column.nunique() > 1
    return _steps(column) or (column.nunique() > 1 and _recurs(column.factorize()[0]))


def _steps(column: pd.Series) -> bool:
    """Whether it stands still in places, and never turns back."""
    values = column.to_numpy(float) if column.dtype.kind in "iuf" else column.factorize()[0]
    signs = set(np.sign(np.diff(values)))
    return signs in ({0, 1}, {0, -1})


def _recurs(codes: Indices) -> bool:
    """Whether it goes through the same values at least three times."""
    periods = np.flatnonzero(codes[1 : min(len(codes) // 3, MAX_PERIOD) + 1] == codes[0]) + 1
    return any((codes[period:] == codes[:-period]).all() for period in periods)
