"""CSV and its relatives as a grid, read a few megabytes at a time."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from linbayes.file_grid import Chunk, Grid, Row

SEPARATORS = (",", ";", "\t", "|")
CHUNK_CHARACTERS = 2**23


@dataclass(frozen=True)
class TextGrid(Grid):
    path: Path
    encoding: str
    sep: str

    def head(self, n_rows: int) -> list[Row]:
        rows: list[Row] = []
        with self._open() as text:
            lines = list(itertools.islice(text, n_rows + _LONGEST_HEADER))
        # Each line starts a row of its own, so a stray quote in a title cannot hide the header.
        for start in range(min(n_rows, len(lines))):
            try:
                rows.append((start + 1, next(self._reader(lines[start:][:_LONGEST_HEADER]))))
            except csv.Error:
                continue
        return rows

    def chunks(self, header: Row) -> Iterator[Chunk]:
        number, names = header
        line = number + sum(name.count("\n") for name in names)
        with self._open() as text:
            for _ in range(line):
                text.readline()
            while block := text.read(CHUNK_CHARACTERS) + text.readline():
                block += "" if block.endswith("\n") else "\n"
                n_lines = block.count("\n")
                chunk = self._regular(block, n_lines, line, len(names))
                if chunk is None:
                    lines = itertools.chain(io.StringIO(block), text)
                    chunk, n_lines = self._irregular(lines, n_lines, line, len(names))
                yield chunk
                line += n_lines

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self.encoding) as text:
                yield text
        except UnicodeError as error:
            raise ValueError(
                f"{self.path.name} is not {self.encoding.removesuffix('-sig')} text. Save it as "
                "UTF-8, or name its encoding, such as encoding='cp1252' or encoding='utf-16'."
            ) from error

    def _reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.sep, skipinitialspace=True, strict=strict)

    def _regular(self, block: str, n_lines: int, line: int, width: int) -> Chunk | None:
        """Arrow's fast reading, if every line is one row of the header's width."""
        if self.sep == " " or ('"' in block and ' "' in block.replace(f' "{self.sep}', "")):
            return None  # Arrow does not skip spaces before a cell
        names = list(map(str, range(width)))
        # The extra line is swallowed, and so miscounted, if the block ends inside a quote.
        data = (block + self.sep * (width - 1) + "\n").encode()
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(column_names=names, block_size=len(data) + 1),
                arrow_csv.ParseOptions(delimiter=self.sep, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != n_lines + 1:
            return None
        cells = [column.combine_chunks()[:n_lines] for column in table.columns]
        return Chunk(np.arange(line + 1, line + 1 + n_lines), cells)

    def _irregular(
        self, lines: Iterator[str], n_lines: int, line: int, width: int
    ) -> tuple[Chunk, int]:
        """Whole rows from at least `n_lines` lines, and how many lines they took."""
        rows: list[Row] = []
        spanned: list[str] = []
        taken = 0

        def watched() -> Iterator[str]:
            for text in lines:
                spanned.append(text)
                yield text

        reader = self._reader(watched())
        while taken < n_lines:
            number = line + taken + 1
            try:
                cells = next(reader)
                if any("\n" in cell for cell in cells):
                    self._check_quotes(spanned, width)
            except csv.Error:
                raise ValueError(
                    f"Row {number} of {self.path.name} opens a quote that runs on into the rows "
                    f"below: {spanned[0].strip()[:80]!r}. Close the quote or remove it."
                ) from None
            if any(cell.strip() for cell in cells[width:]):
                raise ValueError(
                    f"Row {number} of {self.path.name} has {len(cells)} cells, but the header has "
                    f"{width}: {spanned[0].strip()[:80]!r}. Put quotes around a cell that holds "
                    f"{self.sep!r}, or pass sep= or header= if the table was misjudged."
                )
            rows.append((number, cells))
            taken += len(spanned)
            spanned.clear()
        return Chunk.from_rows(rows, width), taken

    def _check_quotes(self, lines: list[str], width: int) -> None:
        """A cell may span lines, but a stray quote must not swallow rows."""
        next(self._reader(lines, strict=True))
        if width > 2 and all(text.count(self.sep) == width - 1 for text in lines):
            raise csv.Error


_LONGEST_HEADER = 50
"""In lines: a quoted name may hold a line break."""
