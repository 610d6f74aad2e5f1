"""Printing in a terminal and in a notebook, where a user's text must stay text."""

import html
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.types import Indices

#: Longer tables are shown by their first and last rows.
MAX_ROWS = 60

_ESTIMATES = re.compile(r"(exact_)?mean|coef|estimate|.*_[lu]b")
_LOG_DENSITIES = re.compile(r"log_evidence|elpd")

type Section = str | pd.DataFrame


def shown_rows(count: int) -> Indices:
    """The rows to work out for printing: those at each end, and one for the gap to stand for."""
    if count <= MAX_ROWS:
        return np.arange(count)
    return np.append(np.arange(MAX_ROWS // 2 + 1), np.arange(count - MAX_ROWS // 2, count))


def plain(value: object) -> str:
    """Text with no control characters, which a terminal would obey."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_text(sections: Iterable[Section], max_rows: int | None = MAX_ROWS) -> str:
    """Lines and tables, one below the other."""
    text = "\n".join(
        plain(section)
        if isinstance(section, str)
        else _plain_table(section).to_string(max_rows=max_rows, **_formats(section))
        for section in sections
    )
    return encodable(text)


def encodable(text: str) -> str:
    """With an escape for each character that standard output cannot write."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def as_html(sections: Iterable[Section]) -> str:
    parts = (
        f'<div style="white-space: pre-wrap">{html.escape(plain(section)) or " "}</div>'
        if isinstance(section, str)
        else _plain_table(section).to_html(max_rows=MAX_ROWS, border=0, **_formats(section))
        for section in sections
    )
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Printable(ABC):
    """An immutable object that prints as lines and tables."""

    @abstractmethod
    def _sections(self) -> Sequence[Section]: ...

    def __repr__(self) -> str:
        return as_text(self._sections())

    def __format__(self, spec: str) -> str:
        """With "full", no row that the object has worked out is left out."""
        return as_text(self._sections(), None) if spec == "full" else super().__format__(spec)

    def _repr_html_(self) -> str:
        return as_html(self._sections())


class NotedTable(pd.DataFrame):
    """A data frame that prints the sentences in ``attrs["notes"]`` below itself."""

    def __repr__(self) -> str:
        return as_text([self, *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str:
        return as_html([self, *self.attrs.get("notes", ())])


def noted(table: pd.DataFrame, notes: Iterable[str]) -> pd.DataFrame:
    result = NotedTable(table)
    result.attrs["notes"] = list(notes)
    return result


def _formats(table: pd.DataFrame) -> dict[str, Any]:
    """Estimates get the digits that their errors call for, and log densities two decimals."""
    floats = [name for name, kind in table.dtypes.items() if kind.kind == "f"]
    formatters: dict[Hashable, Any] = {
        n: "{:.2f}".format for n in floats if _LOG_DENSITIES.fullmatch(str(n))
    }
    estimates = [name for name in floats if _ESTIMATES.fullmatch(str(name))]
    if estimates and (spread := next((name for name in ("sd", "se") if name in floats), None)):
        with np.errstate(all="ignore"):
            ratios = np.abs(table[estimates[0]].to_numpy()) / table[spread].to_numpy()
        needed = int(np.log10(ratios.max(initial=1.0, where=np.isfinite(ratios)))) + 3
        formatters |= dict.fromkeys(estimates, partial(_number, digits=min(max(needed, 5), 16)))
    return {"float_format": _number, "formatters": formatters}


def _number(value: float, digits: int = 5) -> str:
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e10 else f"{value:.{digits}g}"


def _plain_table(table: pd.DataFrame) -> pd.DataFrame:
    def clean(value: Hashable) -> Hashable:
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
