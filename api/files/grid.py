"""A text file or a sheet as a grid of cells, and where in it the table starts."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linbayes.models.data.text_levels import looks_numeric
from linbayes.models.types import Indices

#: How far down a header is looked for.
HEAD_ROWS = 200

Row = tuple[int, list[str]]
"""A row's number in the file, from 1, and its cells."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, with an Arrow array of text for each column."""

    rows: Indices
    cells: list[pa.Array]
    stored: list[Any] | None = None
    """For a sheet, the cells that it stores as numbers, null elsewhere: no locale affects them."""

    @classmethod
    def from_rows(cls, rows: Sequence[Row], width: int) -> "Chunk":
        columns = [[cells[j] if j < len(cells) else "" for _, cells in rows] for j in range(width)]
        numbers = np.array([number for number, _ in rows], dtype=np.intp)
        return cls(numbers, [pa.array(column, pa.string()) for column in columns])

    def first(self, n_rows: int) -> "Chunk":
        stored = self.stored and [column[:n_rows] for column in self.stored]
        return Chunk(self.rows[:n_rows], [column[:n_rows] for column in self.cells], stored)

    def without(self, skip: Sequence[int]) -> "Chunk":
        """The chunk without its empty rows and those numbered in `skip`."""
        empty = np.arange(len(self.rows))
        for column in self.cells:
            cells = column if len(empty) == len(column) else column.take(empty)
            empty = empty[np.asarray(pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)))]
            if not len(empty):
                break
        keep = ~np.isin(self.rows, skip)
        keep[empty] = False
        if keep.all():
            return self
        stored = self.stored and [column.filter(keep) for column in self.stored]
        return Chunk(self.rows[keep], [column.filter(keep) for column in self.cells], stored)


@dataclass(frozen=True)
class Request:
    """What is asked of the rows below a header. Columns are given by position."""

    used: Sequence[int]
    response: Sequence[int]
    skip: Sequence[int]


class CellGrid(ABC):
    """One way to see a file as cells: with some separator, or on some sheet."""

    sep: str
    """Empty for a sheet."""
    errors: frozenset[str] = frozenset()
    """The cells that a sheet marks as errors."""

    @abstractmethod
    def head(self, n_rows: int) -> list[Row]: ...

    @abstractmethod
    def chunks(self, header: Row, request: Request) -> Iterator[Chunk]:
        """The rows below the header, as wide as it is."""


@dataclass(frozen=True)
class Header:
    grid: CellGrid
    row: Row
    matches: int
    """How many of the wanted names it holds."""


def find_header(grids: Iterable[CellGrid], wanted: Sequence[str], at: int | None) -> Header | None:
    """The first row that holds the most wanted names; with none of them, the most words."""
    folded = set(map(_fold, wanted))
    best, best_score = None, None
    for grid in grids:
        for number, cells in grid.head(at or HEAD_ROWS):
            names = [name for name in map(_fold, cells) if name]
            if not names or at not in (None, number):
                continue
            matches = len(folded.intersection(names))
            # A title that happens to be a column's name stands alone in its row.
            shape = len(names) > 1 if matches else sum(not looks_numeric(n) for n in names)
            score = (matches, shape, -number, len(names))
            if best_score is None or score > best_score:
                best, best_score = Header(grid, (number, cells), matches), score
            if folded and matches == len(folded) and shape:
                break
    return best


def respell(found: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """A file's column names, spelled as wanted where only letter case or spaces differ."""
    names = [name.strip().lstrip("\ufeff") for name in found]
    loose = {_fold(name): name for name in wanted if name not in names}
    exact = set(wanted)
    return [name if name in exact else loose.get(_fold(name), name) for name in names]


def filled_length(cells: list[str]) -> int:
    """The length without the empty cells at the end."""
    length = len(cells)
    while length and not cells[length - 1].strip():
        length -= 1
    return length


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).lstrip("\ufeff").casefold().split())
