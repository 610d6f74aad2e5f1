"""CSV and its relatives as a grid, read a few megabytes at a time."""

import csv
import io
import itertools
import lzma
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from linbayes.files.formats import open_bytes
from linbayes.files.grid import HEAD_ROWS, CellGrid, Chunk, Request, Row, filled_length

SEPARATORS = (",", ";", "\t", "|")
CHUNK_CHARACTERS = 2**23

#: Decoded at a time, so that the copies on the way to UTF-8 stay in the processor's cache.
_PIECE_CHARACTERS = 2**16

#: In lines: a quoted name may hold a line break.
_LONGEST_HEADER = 50


@dataclass(frozen=True)
class TextGrid(CellGrid):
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
                rows.append((start + 1, next(self._reader(lines[start : start + _LONGEST_HEADER]))))
            except csv.Error:
                continue
        return rows

    def chunks(self, header: Row, request: Request) -> Iterator[Chunk]:
        number, names = header
        line = number + sum(name.count("\n") for name in names)
        shape = None
        with self._open() as text:
            for _ in range(line):
                text.readline()
            while pieces := _whole_lines(text):
                if shape is None:
                    shape = _RowWidths.of(names, self._first_rows(b"".join(pieces)), request)
                # The extra line is swallowed, and so miscounted, if the block ends inside a quote.
                data = b"".join([*pieces, self.sep.encode() * (len(names) - 1), b"\n"])
                n_lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) - 1
                chunk = (
                    self._regular(data, n_lines, line, len(names))
                    if shape.usual == len(names)
                    else None
                )
                if chunk is None:
                    lines = itertools.chain(io.StringIO(b"".join(pieces).decode()), text)
                    chunk, n_lines = self._irregular(lines, n_lines, line, shape)
                yield chunk
                line += n_lines

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with io.TextIOWrapper(open_bytes(self.path), encoding=self.encoding) as text:
                yield text
        except UnicodeError as error:
            raise ValueError(
                f"{self.path.name} is not {self.encoding.removesuffix('-sig')} text. Save it as "
                "UTF-8, or name its encoding, such as encoding='cp1252' or encoding='utf-16'. "
                "If it is not text at all, save it as CSV or Parquet, under that extension."
            ) from error
        except (OSError, EOFError, lzma.LZMAError) as error:
            raise ValueError(f"{self.path.name} cannot be read: {error}") from error

    def _first_rows(self, block: bytes) -> list[list[str]]:
        try:
            return list(self._reader(block.decode()[: 2**16].splitlines()[:HEAD_ROWS]))
        except csv.Error:
            return []

    def _reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.sep, skipinitialspace=True, strict=strict)

    def _regular(self, data: bytes, n_lines: int, line: int, width: int) -> Chunk | None:
        """Arrow's fast reading, if every line is one row of the header's width."""
        if self.sep == " " or self._may_quote_after_space(data):
            return None  # Arrow does not skip spaces before a cell
        names = list(map(str, range(width)))
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=names, block_size=len(data) + 1, use_threads=False
                ),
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

    def _may_quote_after_space(self, data: bytes) -> bool:
        if b'"' not in data or b" " not in data:
            return False
        codes = np.frombuffer(data, np.uint8)
        spaces = np.flatnonzero((codes[:-1] == ord(" ")) & (codes[1:] == ord('"')))
        return bool(np.any(codes[spaces + 2] != ord(self.sep)))

    def _irregular(
        self, lines: Iterator[str], n_lines: int, line: int, shape: "_RowWidths"
    ) -> tuple[Chunk, int]:
        """Whole rows from at least `n_lines` lines, and how many lines they took."""
        rows: list[Row] = []
        spanned: list[str] = []
        taken, width = 0, shape.width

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
            if number not in shape.request.skip and not shape.lines_up(cells):
                remedy = "Give it a cell for each column, even an empty one"
                if len(cells) > shape.named:
                    remedy = (
                        f"Put quotes around a cell that holds {self.sep!r}, and name every column"
                    )
                if len(cells) == shape.usual > width:
                    remedy += ". If the rows start with row names, pass row_names=True"
                raise ValueError(
                    f"Row {number} of {self.path.name} has {len(cells)} cells, but the header has "
                    f"{shape.named}: {spanned[0].strip()[:80]!r}. {remedy}. Or pass "
                    f"skip={[*shape.request.skip, number]} if it is not data, or sep= or header= "
                    "if the table was misjudged."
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


def _whole_lines(text: TextIO) -> list[bytes]:
    """The next chunk's lines in UTF-8, in pieces, of which the last ends with a line break."""
    size = min(_PIECE_CHARACTERS, CHUNK_CHARACTERS)
    read = [text.read(size).encode() for _ in range(CHUNK_CHARACTERS // size)]
    pieces = [piece for piece in (*read, text.readline().encode()) if piece]
    return [*pieces, b"\n"] if pieces and not pieces[-1].endswith(b"\n") else pieces


@dataclass(frozen=True)
class _RowWidths:
    """How many cells a row should have."""

    width: int
    named: int
    """The header's width up to its last name."""
    usual: int
    """More than `named` where every row ends in a separator."""
    request: Request

    @classmethod
    def of(cls, names: list[str], rows: list[list[str]], request: Request) -> "_RowWidths":
        named = filled_length(names)
        lengths = Counter(len(row) for row in rows if filled_length(row) and len(row) >= named)
        usual = max(sorted(lengths), key=lengths.__getitem__, default=len(names))
        return cls(len(names), named, usual, request)

    def lines_up(self, cells: list[str]) -> bool:
        """Whether no cell that is used can have slipped into another's column."""
        filled, needed = filled_length(cells), max(self.request.used, default=-1) + 1
        if len(cells) > self.usual:  # a stray separator would have pushed a cell along
            return filled <= min(needed, self.named - 1)
        if len(cells) == self.usual or filled == self.named:
            return filled <= self.width
        return len(cells) < needed or not filled  # such a row is left out for a missing value
