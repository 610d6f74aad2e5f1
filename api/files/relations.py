"""Files of relations among levels: a labelled matrix, pairs of neighbours or a pedigree.

These have no column names to look for, and often no header, so their labels show where they start.
"""

import sys
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from linbayes.files import spellings
from linbayes.files.formats import TYPED, WORKBOOKS, TypedTable
from linbayes.files.grid import HEAD_ROWS, Row, filled_length
from linbayes.files.sheet import sheets
from linbayes.files.text import TextGrid
from linbayes.models.data.columns import listing
from linbayes.models.data.text_levels import looks_numeric
from linbayes.models.related.labels import key

#: A comma can be a decimal mark, and a space part of a name, so those come last.
SEPARATORS = (";", "\t", "|", ",", " ")

_ALL_ROWS = sys.maxsize // 2


@dataclass(frozen=True)
class RelationsFile:
    path: Path
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    missing: Sequence[str] = ()

    def matrix(self) -> pd.DataFrame:
        """Labelled by its header, by its first column or by both."""
        if self.path.suffix.lower() in TYPED:
            return self._typed()
        rows = [cells for _, cells in self._rows() if len(cells) - cells.count("") > 1]
        width = max(map(len, rows), default=0)
        while rows and len(rows[0]) < width - 1:  # a title
            del rows[0]
        size = min(len(rows), width) - (len(rows) == width)
        named = any(row[0] and not looks_numeric(row[0]) for row in rows[1:])
        if not rows or abs(len(rows) - width) > 1 or (named and size == width):
            raise ValueError(
                f"{self.path.name} has {len(rows):,} rows of {width:,} cells, and so is no square "
                "matrix with labels. Pairs of levels go in lb.Neighbours, and parents in "
                "lb.Pedigree."
            )
        cells = [(row + [""] * (width - len(row))) for row in rows[-size:]]
        names = [row[0] for row in cells] if width > size else rows[0]
        header = rows[0][-size:] if len(rows) > size else names
        unlike = sorted(map(key, names)) != sorted(map(key, header))
        if len(rows) == width and (unlike or looks_numeric(rows[0][0])):
            raise ValueError(
                f"The first row and the first column of {self.path.name} must hold the same "
                f"labels, after a corner that is empty or a word. They start with "
                f"{listing(rows[0], 3)}, and {listing([row[0] for row in rows], 3)}."
            )
        numbers = self._numbers([cell for row in cells for cell in row[-size:]])
        return pd.DataFrame(numbers.reshape(size, size), names, header)

    def table(self, width: int, levels: Collection[str]) -> tuple[pd.DataFrame, int | None]:
        """Columns of labels, and the row of any header. `levels` are those of the data."""
        if self.path.suffix.lower() in TYPED:
            return self._typed(), None
        known = set(map(key, levels))
        rows = self._with_plain_numbers(self._rows(), known)
        start = self._first_of_labels(rows, width, known)
        (number, header), rows = rows[start - 1] if start else (None, []), rows[start:]
        gaps = {*spellings.MISSING, *self.missing}
        cells = [[None if cell in gaps else cell for cell in row] for _, row in rows]
        table = pd.DataFrame(cells, [number for number, _ in rows])
        # R and pandas start each row with its name, under an empty cell or none.
        unnamed = sum(map(bool, header)) == width == table.shape[1] - 1 and all(header[-width:])
        if unnamed and table[0].is_unique:
            table = table.iloc[:, 1:]
        if table.shape[1] > width or max(table.shape[1], len(header)) < width:
            number, row = max(rows, key=lambda row: len(row[1]))
            raise ValueError(
                f"{self.path.name} must have just {width} columns, but row {number} has "
                f"{len(row)}: {listing(row, 5)}."
            )
        return table.set_axis(range(table.shape[1]), axis=1).reindex(columns=range(width)), number

    def _with_plain_numbers(self, rows: list[Row], levels: set[str]) -> list[Row]:
        """With 100000 for R's 1e+05, or for 100,000 or 100000,0, if the file or the data have it.

        One column may be written so and another not, and a parent would then be a stranger.
        """
        distinct = {cell for _, cells in rows for cell in cells}
        odd = pa.array([c for c in distinct - levels if not c.isdecimal()], pa.string())
        labels, plain = levels | distinct, dict[str, str]()
        for mark in [self.decimal] if self.decimal else spellings.NUMBER:
            cells = odd.filter(spellings.matches(odd, spellings.NUMBER[mark]))
            numbers = spellings.plain_numbers(cells, mark).cast(pa.float64()).to_pylist()
            for cell, number in zip(cells.to_pylist(), numbers, strict=True):
                known = number.is_integer() and (label := key(number)) in labels
                if known and plain.setdefault(cell, label) != label:
                    raise ValueError(
                        f"In {self.path.name}, {cell!r} could be {plain[cell]} or {label}. Write "
                        "plain numbers, or pass decimal='.' or decimal=','."
                    )
        return [(n, [plain.get(c, c) for c in cells]) for n, cells in rows] if plain else rows

    def _first_of_labels(self, rows: list[Row], width: int, levels: set[str]) -> int:
        """Past the rows that name no level of the data or of another row, and start with a word."""
        labels = [set(map(key, filter(None, cells))) for _, cells in rows]
        counts, numbered = Counter(each for own in labels for each in own), range(width)
        for i, ((number, cells), own) in enumerate(zip(rows, labels, strict=True)):
            known = any(counts[each] > 1 or each in levels for each in own)
            as_pandas_does = cells == list(map(str, numbered))
            if as_pandas_does and known and labels.count(own) == 1:
                raise ValueError(
                    f"Row {number} of {self.path.name} is {','.join(cells)}, which could be levels "
                    "or the columns' numbers. Put a header of words above it, or in its place."
                )
            under_corner = not cells[0] and len(own) >= width
            if not under_corner and (known or (cells[0].isdecimal() and not as_pandas_does)):
                return i
        raise ValueError(
            f"No row of {self.path.name} names a level of the data: {listing(sorted(levels), 5)}."
        )

    def _rows(self) -> list[Row]:
        """Those that hold anything, without the empty cells around the table."""
        if self.path.suffix.lower() in WORKBOOKS:
            filled = [s for s in sheets(self.path, None) if _trimmed(s.head(HEAD_ROWS))]
            if len(filled) > 1:
                raise ValueError(
                    f"{self.path.name} has the sheets {listing([s.name for s in filled])}. Save "
                    "the relations in a file of their own."
                )
            return _trimmed(filled[0].head(_ALL_ROWS)) if filled else []
        grids = [TextGrid(self.path, self.encoding, sep) for sep in SEPARATORS]
        rows = _trimmed(next(filter(_splits, grids), grids[0]).head(_ALL_ROWS))
        if number := next((n for n, cells in rows if "\n" in "".join(cells)), None):
            raise ValueError(f"Row {number} of {self.path.name} opens a quote that it leaves open.")
        return rows

    def _numbers(self, cells: list[str]) -> np.ndarray:
        """A cell that is no number stays text, for an error to show with its labels."""
        text = pa.array(cells, pa.string())
        if self.decimal != ",":
            with suppress(pa.ArrowInvalid):  # the quick way, for numbers as a program writes them
                return np.array(text.cast(pa.float64()))
        valid = {mark: spellings.matches(text, form) for mark, form in spellings.NUMBER.items()}
        decimal = max(valid, key=lambda mark: valid[mark].sum())
        if valid["."].all() and valid[","].all():
            if not self.decimal and "," in "".join(cells):
                raise ValueError(
                    f"Nothing in {self.path.name} tells whether its comma is the decimal mark or "
                    "separates thousands. Pass decimal='.' or decimal=','."
                )
            decimal = self.decimal or decimal
        plain = spellings.plain_numbers(spellings.nullify(text, ~valid[decimal]), decimal)
        numbers: np.ndarray = plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if valid[decimal].all():
            return numbers
        return np.where(valid[decimal], numbers.astype(object), np.array(cells, dtype=object))

    def _typed(self) -> pd.DataFrame:
        source = TypedTable(self.path)
        batches = list(source.batches(source.names(), 2**20))
        return pa.Table.from_batches(batches).to_pandas() if batches else pd.DataFrame()


def _splits(grid: TextGrid) -> bool:
    lengths = [len(cells) for _, cells in grid.head(HEAD_ROWS) if filled_length(cells)]
    return 2 * sum(length > 1 for length in lengths) >= len(lengths)


def _trimmed(rows: list[Row]) -> list[Row]:
    kept = [(n, [*map(str.strip, cells[: filled_length(cells)])]) for n, cells in rows]
    kept = [row for row in kept if row[1]]
    margin = min((next(j for j, c in enumerate(cells) if c) for _, cells in kept), default=0)
    return [(number, cells[margin:]) for number, cells in kept]
