"""A workbook's sheets as grids. A sheet has at most a million rows, and is read whole."""

import datetime as dt
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from linbayes.files.grid import CellGrid, Chunk, Request, Row
from linbayes.models.data.columns import listing

Merge = tuple[int, int, int]
"""The column of a merged cell, and its first and last rows, all from 0."""


class SheetGrid(CellGrid):
    def __init__(self, name: str, values: list[list[Any]], merges: list[Merge]) -> None:
        self.name, self.sep, self._values, self._merges = name, "", values, merges

    @cached_property
    def errors(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(v.value for row in self._values for v in row if type(v) is CellError)

    def head(self, n_rows: int) -> list[Row]:
        return _rows(self._unmerged(self._values[:n_rows], ()), 0)

    def chunks(self, header: Row, request: Request) -> Iterator[Chunk]:
        number, names = header
        tall_names = (
            last + 1 for j, first, last in self._merges if first < number and j in request.used
        )
        start = max([number, *tall_names])
        # A label holds for each of its rows, but a response was observed once.
        values = self._unmerged(self._values, request.response)[start:]
        stored = [
            pa.array([v if type(v) in (int, float) else None for v in column], pa.float64())
            for column in zip(*values, strict=True)
        ]
        yield replace(Chunk.from_rows(_rows(values, start), len(names)), stored=stored)

    def _unmerged(self, values: list[list[Any]], keep: Sequence[int]) -> list[list[Any]]:
        """With each merged cell repeated down its rows, except in the columns `keep`."""
        rows = list(values)
        for j, first, last in self._merges:
            for i in range(first + 1, min(last + 1, len(rows))):
                if j not in keep and j < len(rows[i]) and any(v != "" for v in values[i]):
                    rows[i] = [*rows[i][:j], rows[first][j], *rows[i][j + 1 :]]
        return rows


def _rows(values: list[list[Any]], start: int) -> list[Row]:
    return [(number, list(map(_text, row))) for number, row in enumerate(values, start + 1)]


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
            is_ods = path.suffix.lower() == ".ods"
            grids = []
            for name in names:
                one = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
                values = one.to_python(skip_empty_area=False, preserve_errors=True)
                ranges = () if is_ods else one.merged_cell_ranges
                merges = [(j, first, last) for (first, j), (last, _) in ranges]
                grids.append(
                    SheetGrid(name, values, list(_ods_merges(path, name)) if is_ods else merges)
                )
            return grids
    except CalamineError as error:
        raise ValueError(f"{path.name} cannot be read as a workbook: {error}") from error


def _ods_merges(path: Path, sheet: str) -> Iterator[Merge]:
    """Calamine does not report these."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if b"number-rows-spanned" not in content:
        return
    prefix = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
    tables = ElementTree.fromstring(content).iter(f"{prefix}table")
    i = 0
    for row in next(t for t in tables if t.get(f"{prefix}name") == sheet).iter(
        f"{prefix}table-row"
    ):
        j = 0
        for cell in row:
            if (span := int(cell.get(f"{prefix}number-rows-spanned", 1))) > 1:
                yield j, i, i + span - 1
            j += int(cell.get(f"{prefix}number-columns-repeated", 1))
        i += int(row.get(f"{prefix}number-rows-repeated", 1))


def _text(value: object) -> str:
    if type(value) is str:
        return value
    if type(value) is float:
        return repr(value).removesuffix(".0")
    if type(value) is CellError:
        return value.value
    return value.isoformat() if isinstance(value, dt.date) else str(value)
