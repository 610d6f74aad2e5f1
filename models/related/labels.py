"""The labels of a table of relations, matched to a grouping's levels whatever their type."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from linbayes.models.data.columns import as_level


def spelling(label: object) -> str:
    """A header's "7", an index's 7 and the 7.0 of a column with gaps are one label."""
    level = as_level(label)
    if isinstance(level, float) and level.is_integer():
        level = int(level)
    return str(level).strip()


def spellings(labels: Iterable[Any]) -> list[str]:
    """With "" for a missing one."""
    return ["" if pd.isna(label) else spelling(label) for label in labels]


def as_table(table: Any, what: str) -> pd.DataFrame:
    """From a data frame of any library, a dict of columns or a list of rows, less empty rows."""
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    try:
        return pd.DataFrame(table).dropna(how="all")
    except (ValueError, TypeError):
        raise TypeError(f"{what} takes a table, not {table!r}.") from None
