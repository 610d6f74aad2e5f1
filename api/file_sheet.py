"""A workbook's sheets as grids. A sheet has at most a million rows, and is read whole."""

import datetime as dt
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from linbayes.file_grid import Chunk, Grid, Row
from linbayes.models.columns import listing


class SheetGrid(Grid):
    def __init__(self, name: str, values: list[list[Any]]) -> None:
        self.name, self.sep, self._values = name, "", values

    def head(self, n_rows: int) -> list[Row]:
        return list(itertools.islice(self._rows(0), n_rows))

    def chunks(self, header: Row) -> Iterator[Chunk]:
        number, names = header
        stored = [
            pa.array([v if type(v) in (int, float) else None for v in column], pa.float64())
            for column in zip(*self._values[number:], strict=True)
        ]
        yield replace(Chunk.from_rows(list(self._rows(number)), len(names)), stored=stored)

    def _rows(self, start: int) -> Iterator[Row]:
        for number, values in enumerate(self._values[start:], start + 1):
            yield number, list(map(_text, values))


def sheets(path: Path, sheet: str | None) -> list[SheetGrid]:
    """The named sheet, or else all those that are visible."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise ValueError(
                    f"{path.name} has no sheet {sheet!r}; it has {listing(book.sheet_names)}."
                )
            visible = [
                about.name
                for about in book.sheets_metadata
                if about.visible == SheetVisibleEnum.Visible
                and about.typ == SheetTypeEnum.WorkSheet
            ]
            names = visible if sheet is None else [sheet]
            chosen = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            return [
                SheetGrid(one.name, one.to_python(skip_empty_area=False, preserve_errors=True))
                for one in chosen
            ]
    except CalamineError as error:
        raise ValueError(f"{path.name} cannot be read as a workbook: {error}") from error


def _text(value: Any) -> str:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value.isoformat() if isinstance(value, dt.date) else str(value)
