"""Text files, workbooks and files of typed columns as data for a model, read in batches."""

import codecs
import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from linbayes.arguments import require_flags
from linbayes.files.cells import CellOptions, CellReader
from linbayes.files.formats import TYPED, WORKBOOKS, TypedTable, unread_format
from linbayes.files.grid import Header, find_header, respell
from linbayes.files.row_names import align_header
from linbayes.files.sheet import sheets
from linbayes.files.text import SEPARATORS, TextGrid
from linbayes.models.data.columns import listing
from linbayes.models.data.expectations import Conventions, Expectations
from linbayes.models.data.tables import as_frame, require_columns

_PARQUET_BATCH_ROWS = 2**17

#: Each batch as a table, and then the names and the cells of its columns as they are stored.
type _Batches = Iterator[tuple[pd.DataFrame, Sequence[str], Sequence[pa.Array]]]


def read(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    dayfirst: bool | None = None,
    sheet: str | None = None,
    missing: Iterable[str] = (),
    skip: Iterable[int] | None = None,
    encoding: str = "utf-8-sig",
    row_names: bool | None = None,
) -> "File":
    """Name a file as data. Nothing is read until a model asks for columns.

    The options settle what the file itself leaves open; an error says when one is needed.

    Parameters
    ----------
    path
        The extension gives the format. A file of no known format is read as text.
    sep
        The character between cells.
    decimal
        The decimal mark, ``"."`` or ``","``.
    header
        The number of the row that holds the column names, counting from 1.
    dayfirst
        Whether 03/04/2021 is the 3rd of April.
    sheet
        The name of a workbook's sheet.
    missing
        Spellings of a missing value, beside the usual ones.
    skip
        The numbers of rows that are not data, such as a row of units or of totals.
    encoding
        The encoding of a text file. The default is UTF-8, with or without a byte-order mark.
    row_names
        Whether each row starts with a name for which the header has no cell, as R writes tables.
    """
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        problem = "is not a regular file" if file.exists() else "does not exist"
        raise ValueError(f"{os.fspath(path)} {problem}.")
    if format_name := unread_format(file):
        raise ValueError(
            f"{file.name} is {format_name}, which is not read. Unpack it or save it as CSV or "
            "Parquet, or load it yourself and pass the data frame."
        )
    if dayfirst is not None:
        require_flags(dayfirst=dayfirst)
        dayfirst = bool(dayfirst)
    if row_names is not None:
        require_flags(row_names=row_names)
        row_names = bool(row_names)
    sep = "\t" if sep == "\\t" else sep
    if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\r\n'):
        raise ValueError(f"sep must be one character, such as ',' or ';', not {sep!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    rows = None if skip is None else tuple(skip) if isinstance(skip, Iterable) else (skip,)
    for number in (*(rows or ()), *([] if header is None else [header])):
        if not hasattr(number, "__index__") or number < 1:
            raise ValueError(f"header and skip take row numbers from 1, not {number!r}.")
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is no known encoding.") from None
    gaps = tuple(map(str, missing)) if _is_list(missing) else (str(missing),)
    if file.suffix.lower() in TYPED:
        if gaps or rows:
            raise ValueError(
                f"missing= and skip= are for text files and workbooks, not {file.name}. Load it "
                "yourself, correct it and pass the data frame."
            )
        return _TypedFile(file)
    options = CellOptions(decimal, dayfirst, gaps, rows, row_names)
    return _CellFile(file, sep, header, sheet, encoding, options)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


class File(ABC):
    """A table on disk, made by `read`. Its rows are labelled by their numbers in the file."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __repr__(self) -> str:
        return f"read({str(self.path)!r})"

    def expecting(self, expectations: Expectations) -> "File":
        """The file as read by a design that knows these things."""
        return self

    def conventions(self, columns: Sequence[str]) -> Conventions:
        """How the cells read so far spell numbers, units, dates and missing values."""
        return {}

    @abstractmethod
    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        """The column names. Those in `wanted` show where the header is, and keep that spelling."""

    def tables(
        self, columns: Sequence[str], kinds: Mapping[str, str] | None = None
    ) -> Iterator[pd.DataFrame]:
        """The columns, in batches of rows. `kinds`, from a design, says what each should hold."""
        return (table for table, _, _ in self._tables(columns, kinds or {}, whole=False))

    def tables_with_text(
        self, columns: Sequence[str], kinds: Mapping[str, str] | None = None
    ) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Each batch of `tables`, beside the same rows with all their cells as text."""
        for table, names, cells in self._tables(columns, kinds or {}, whole=True):
            text = pa.Table.from_arrays(list(map(_as_text, cells)), names=list(names))
            yield table, text.to_pandas().set_axis(table.index)

    @abstractmethod
    def _tables(self, columns: Sequence[str], kinds: Mapping[str, str], whole: bool) -> _Batches:
        """Unless `whole`, the stored columns may be only those that were asked for."""


class _CellFile(File):
    """A text file or a workbook, whose header and types have to be worked out."""

    def __init__(
        self,
        path: Path,
        sep: str | None,
        header: int | None,
        sheet: str | None,
        encoding: str,
        options: CellOptions,
    ) -> None:
        super().__init__(path)
        self._sep, self._header, self._sheet = sep, header, sheet
        self._encoding, self._options = encoding, options
        self._expectations = Expectations()
        self._latest: tuple[object, CellReader] | None = None

    def expecting(self, expectations: Expectations) -> File:
        file = copy.copy(self)
        file._expectations, file._latest = expectations, None
        return file

    def conventions(self, columns: Sequence[str]) -> Conventions:
        return self._reader(columns).conventions()

    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        return [name for name in self._reader(wanted).names if name]

    def _tables(self, columns: Sequence[str], kinds: Mapping[str, str], whole: bool) -> _Batches:
        reader = self._reader(columns)
        try:
            require_columns(columns, self.names(columns))
        except ValueError as error:
            hint = f"If that is not the header of {self.path.name}, pass header= or sep=."
            error.args = (f"{error} {hint}",)
            raise
        position = {name: j for j, name in enumerate(reader.names)}
        for chunk in reader.chunks():
            typed = {
                name: reader.column(chunk, position[name], kinds.get(name)) for name in columns
            }
            table = pd.DataFrame(typed, index=pd.Index(chunk.rows, name="row"), copy=False)
            yield table, reader.header, chunk.cells

    def _reader(self, wanted: Sequence[str]) -> CellReader:
        """A fit reads the file more than once, and what it settled holds until the file changes."""
        status = self.path.stat()
        key = (tuple(wanted), status.st_mtime_ns, status.st_size)
        if self._latest is None or self._latest[0] != key:
            header = self._find_header(wanted)
            if header is None:
                where = "" if self._header is None else f" in row {self._header}"
                raise ValueError(f"{self.path.name} has no header{where}: it is empty there.")
            skip, row_names = self._options.skip or (), self._options.row_names
            header = align_header(self.path.name, header, wanted, skip, row_names)
            reader = CellReader(self.path.name, header, wanted, self._options, self._expectations)
            self._latest = key, reader
        return self._latest[1]

    def _find_header(self, wanted: Sequence[str]) -> Header | None:
        if self.path.suffix.lower() not in WORKBOOKS:
            seps = SEPARATORS if self._sep is None else [self._sep]
            grids = (TextGrid(self.path, self._encoding, sep) for sep in seps)
            return find_header(grids, wanted, self._header)
        found = {
            sheet.name: header
            for sheet in sheets(self.path, self._sheet)
            if (header := find_header([sheet], wanted, self._header))
        }
        complete = [name for name, header in found.items() if header.matches == len(wanted)]
        if len(complete) > 1:
            raise ValueError(
                f"The sheets {listing(complete)} of {self.path.name} all have these columns. "
                f"Choose one, as in sheet={complete[0]!r}."
            )
        return max(found.values(), key=lambda header: header.matches, default=None)


class _TypedFile(File):
    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        return respell(_stored_names(TypedTable(self.path)), wanted)

    def _tables(self, columns: Sequence[str], kinds: Mapping[str, str], whole: bool) -> _Batches:
        source = TypedTable(self.path)
        stored = _stored_names(source)
        names = respell(stored, columns)
        require_columns(columns, names)
        chosen = [stored[names.index(name)] for name in columns]
        categories = dict.fromkeys(source.dictionaries.intersection(chosen), "category")
        start = 1
        needed = stored if whole else chosen or stored[:1]
        for batch in source.batches(needed, _PARQUET_BATCH_ROWS):
            table = as_frame(batch, chosen, start)[chosen]
            table = table.astype(categories) if categories else table
            table = table.set_axis(list(columns), axis=1).rename_axis("row")
            yield table, batch.schema.names, batch.columns
            start += len(batch)


def _stored_names(source: TypedTable) -> list[str]:
    return [name for name in source.names() if not name.startswith("__index_level_")]


def _as_text(values: pa.Array) -> pa.Array:
    try:
        text = values.cast(pa.string())
    except pa.ArrowException:  # lists, structs and raw bytes
        text = pa.array([v if v is None else str(v) for v in values.to_pylist()], pa.string())
    return text.fill_null("")


def as_data[T](data: T) -> T | File:
    """A path as its file, read with the default options; anything else as it is."""
    return read(data) if isinstance(data, str | os.PathLike) else data
