"""Printing in a terminal and in a notebook, where a user's text must stay text."""

import html
import math
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from linbayes.models.types import Array, Indices

#: Longer tables are shown by their first and last rows.
MAX_ROWS = 60

#: The significant digits of an sd. The rest of its row is rounded to the same place.
SD_DIGITS = 3

_ESTIMATES = re.compile(r"(exact_)?(mean|sd)|median|se|coef|estimate|.*_[lu]b")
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
        else _cells(section, max_rows).to_string(max_rows=max_rows, **_formats(section))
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
        else _cells(section, MAX_ROWS).to_html(max_rows=MAX_ROWS, border=0, **_formats(section))
        for section in sections
    )
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Printable(ABC):
    """An immutable object that prints as lines and tables."""

    #: For names that other libraries use, what to write here.
    _habits: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def _sections(self) -> Sequence[Section]: ...

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name):
            if name not in self._habits:
                return object.__getattribute__(self, name)  # raises the first error again
            raise AttributeError(f"A {type(self).__name__} has no {name!r}. {self._habits[name]}")

    def __repr__(self) -> str:
        return as_text(self._sections())

    def __format__(self, spec: str) -> str:
        """With "full", no row that the object has worked out is left out."""
        return as_text(self._sections(), None) if spec == "full" else super().__format__(spec)

    def _repr_html_(self) -> str:
        return as_html(self._sections())


class NotedTable(pd.DataFrame):
    """A data frame that prints the sentences in ``attrs["notes"]`` below itself.

    ``attrs["folded"]`` maps the start of some rows' labels to a line that prints in their place;
    but not in that of the rows in ``attrs["shown"]``.
    """

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())

    def _sections(self) -> list[Section]:
        folded, table = self.attrs.get("folded", {}), pd.DataFrame(self)
        lines = []
        for start, line in folded.items():
            shown = table.index.isin(self.attrs.get("shown", ()))
            if (hidden := table.index.astype(str).str.startswith(start) & ~shown).any():
                table = table.loc[~hidden]
                lines.append(line)
        return [table, *lines, *self.attrs.get("notes", ())]


def noted(table: pd.DataFrame, notes: Iterable[str]) -> pd.DataFrame:
    result = NotedTable(table)
    result.attrs["notes"] = list(notes)
    return result


def rounded(value: float, spread: float) -> str:
    """To the place of the last digit that `spread` is shown with."""
    if not (math.isfinite(value) and 0 < spread < math.inf):
        return _number(value)
    place = _exponent(spread) + 1 - SD_DIGITS
    if place >= -8 and max(abs(value), spread) < 1e10:
        return f"{value:z.{max(-place, 0)}f}"
    if not round(value, -place):
        return "0"
    return f"{value:.{min(max(_exponent(value) - place, 0), 16)}e}"


def _exponent(value: float) -> int:
    return int(f"{value:.{SD_DIGITS - 1}e}".partition("e")[2])


def _cells(table: pd.DataFrame, max_rows: int | None) -> pd.DataFrame:
    """The rows to print, with each estimate as text that has the digits its sd calls for."""
    if max_rows is not None and len(table) > max_rows:
        table = table.iloc[shown_rows(len(table))]
    table = _plain_table(table)
    if "edf" in table and table["edf"].dtype.kind == "f":  # only a smooth's row has any
        table["edf"] = ["" if math.isnan(edf) else f"{edf:.1f}" for edf in table["edf"]]
    floats = [str(name) for name, kind in table.dtypes.items() if kind.kind == "f"]
    estimates = {name: table[name].to_numpy() for name in floats if _ESTIMATES.fullmatch(name)}
    if len(estimates) < 2 or (spreads := _spreads(estimates)) is None:
        return table
    for name, values in estimates.items():
        table[name] = list(map(rounded, values.tolist(), spreads))
    return table


def _spreads(estimates: Mapping[str, Array]) -> Array | None:
    """What sets the digits of each row of estimates."""
    ends = [values for name, values in estimates.items() if name.endswith(("_lb", "_ub"))]
    if not (sds := [estimates[name] for name in ("sd", "se") if name in estimates]):
        # Back from a logarithm, the lower half of an interval is the narrower.
        return estimates["median"] - ends[0] if ends and "median" in estimates else None
    if len(ends) != 2:
        return sds[0]
    # A heavy tail makes an sd far wider than the interval, or infinite.
    widths = ends[1] - ends[0]
    return np.where((widths > 0) & (widths < sds[0]), widths, sds[0])


def _formats(table: pd.DataFrame) -> dict[str, Any]:
    """Log densities get two decimals."""
    floats = [name for name, kind in table.dtypes.items() if kind.kind == "f"]
    formatters = {n: "{:.2f}".format for n in floats if _LOG_DENSITIES.fullmatch(str(n))}
    return {"float_format": _number, "formatters": formatters}


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e10 else f"{value:.5g}"


def _may_hold_controls(labels: pd.Index) -> bool:
    return labels.nlevels > 1 or not all(str(label).isprintable() for label in labels)


def _plain_table(table: pd.DataFrame) -> pd.DataFrame:
    def clean(value: Hashable) -> Hashable:
        return plain(value) if isinstance(value, str) else value

    table = pd.DataFrame(table)
    texts = {
        name: table[name].map(clean) for name, kind in table.dtypes.items() if kind.kind == "O"
    }
    for name, column in texts.items():
        table[name] = column
    if any(map(_may_hold_controls, table.axes)):
        table = table.rename(index=clean, columns=clean)
    return table.rename_axis([clean(name) for name in table.index.names])
