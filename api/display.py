"""Printing in a terminal and in a notebook, where a user's text must stay text."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

#: Longer tables are shown by their first and last rows.
MAX_ROWS = 60

type Section = str | pd.DataFrame


def plain(value: Any) -> str:
    """Text with no control characters, which a terminal would obey."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_text(sections: Iterable[Section], max_rows: int | None = MAX_ROWS) -> str:
    """Lines and tables, one below the other."""
    return "\n".join(
        plain(section)
        if isinstance(section, str)
        else _plain_table(section).to_string(float_format=_number, max_rows=max_rows)
        for section in sections
    )


def as_html(sections: Iterable[Section]) -> str:
    parts = (
        f'<div style="white-space: pre-wrap">{html.escape(plain(section)) or " "}</div>'
        if isinstance(section, str)
        else _plain_table(section).to_html(float_format=_number, max_rows=MAX_ROWS, border=0)
        for section in sections
    )
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Printable(ABC):
    """An immutable object that prints as lines and tables."""

    @abstractmethod
    def _sections(self) -> Sequence[Section]: ...

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())


class NotedTable(pd.DataFrame):  # type: ignore[misc]
    """A data frame that prints the sentences in ``attrs["notes"]`` below itself."""

    def __repr__(self) -> str:
        return as_text([self, *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str:
        return as_html([self, *self.attrs.get("notes", ())])


def noted(table: pd.DataFrame, notes: Iterable[str]) -> pd.DataFrame:
    result = NotedTable(table)
    result.attrs["notes"] = list(notes)
    return result


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e10 else f"{value:.5g}"


def _plain_table(table: pd.DataFrame) -> pd.DataFrame:
    def clean(value: Any) -> Any:
        return plain(value) if isinstance(value, str) else value

    table = pd.DataFrame(table)
    texts = {
        name: table[name].map(clean) for name, kind in table.dtypes.items() if kind.kind == "O"
    }
    for name, column in texts.items():
        table[name] = column
    if table.index.dtype.kind == "O":
        table = table.rename(index=clean)
    return table.rename(columns=clean)
