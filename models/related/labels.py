"""The labels of a table of relations, matched to a grouping's levels whatever their type.

One reader keeps an ID as the text "007", another makes it 7, and a column with gaps holds 7.0.
"""

import re
import reprlib
from collections.abc import Iterable
from typing import Any

import pandas as pd

from linbayes.models.data.columns import as_level

_WHOLE = re.compile(r"0*(\d+)(?:\.0+)?", re.ASCII)

#: How programs for maps and for breeding write that there is no neighbour or no known parent.
_NOBODY = re.compile(r"0|-\d+(\.0+)?|[<#]?n/?a>?|nan|none|null|unk|unknown|[-*.?]+", re.IGNORECASE)


def spelling(label: object) -> str:
    """As text; "" if it is missing."""
    if pd.isna(label):
        return ""
    level = as_level(label)
    return str(int(level) if isinstance(level, float) and level.is_integer() else level).strip()


def key(label: object) -> str:
    """What is the same for every way to write a label."""
    text = spelling(label)
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def keys(labels: Iterable[Any], where: str) -> list[str]:
    """Of one column, in which two spellings could be two levels."""
    found, first = [], dict[str, str]()
    for text in map(spelling, labels):
        found.append(own := key(text))
        if (twin := first.setdefault(own, text)) != text:
            raise ValueError(
                f"There are both {twin!r} and {text!r} in {where}. Spell them alike if they are "
                "one level, and else rename one."
            )
    return found


def spellings(*columns: Iterable[Any]) -> dict[str, str]:
    """By `key`, each label as it is first written."""
    found: dict[str, str] = {}
    for text in dict.fromkeys(spelling(label) for column in columns for label in column):
        found.setdefault(key(text), text)
    return found


def may_mean_nobody(label: str) -> bool:
    return bool(_NOBODY.fullmatch(label))


def as_table(table: Any, what: str) -> pd.DataFrame:
    """From a data frame of any library, a dict of columns or a list of rows, less empty rows."""
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    try:
        return pd.DataFrame(table).dropna(how="all")
    except (ValueError, TypeError):
        raise TypeError(
            f"{what} takes a data frame or a list of rows, not {reprlib.repr(table)}."
        ) from None
