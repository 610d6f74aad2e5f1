"""The formats that a file's extension stands for, and the readers of those that store types."""

import base64
import lzma
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}
TYPED = {
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), "Feather"),
    ".dta": "Stata",
}
_UNREAD = {
    "a zip archive": ".zip",
    "an archive": ".7z .rar .tar .tgz",
    "an SPSS file": ".sav .zsav .por",
    "a SAS file": ".sas7bdat .xpt",
    "an R file": ".rds .rda .rdata",
    "JSON": ".json .jsonl .ndjson",
    "markup": ".xml .html .htm",
    "an HDF5 or netCDF file": ".h5 .hdf5 .nc",
    "a pickle": ".pkl .pickle",
    "a file of arrays": ".npy .npz .mat",
    "a database": ".db .sqlite .duckdb",
}


def unread_format(path: Path) -> str | None:
    """What the file is, if its name shows it to be of a format that is not read."""
    suffix = path.suffix.lower()
    if suffix in COMPRESSIONS:
        suffix = Path(path.stem).suffix.lower()
        if suffix in (*WORKBOOKS, *TYPED):
            return f"a compressed {suffix} file"
    return next((name for name, suffixes in _UNREAD.items() if suffix in suffixes.split()), None)


def is_plain_text(path: Path) -> bool:
    return path.suffix.lower() not in (*WORKBOOKS, *TYPED, *COMPRESSIONS) and not unread_format(
        path
    )


def open_bytes(path: Path) -> Any:
    compression = COMPRESSIONS.get(path.suffix.lower())
    if compression is None:
        return path.open("rb")
    return lzma.open(path) if compression == "xz" else pa.input_stream(path, compression)


class TypedTable:
    """A Parquet, Feather or Stata file as Arrow batches. Only Parquet is not held whole."""

    def __init__(self, path: Path) -> None:
        self._path, self._format = path, TYPED[path.suffix.lower()]

    def names(self) -> list[str]:
        with self._named_errors():
            if self._format != "Parquet":
                return list(self._whole.schema.names)
            with self._parquet() as file:
                return list(file.schema_arrow.names)

    def batches(self, columns: Sequence[str], n_rows: int) -> Iterator[pa.RecordBatch]:
        with self._named_errors():
            if self._format != "Parquet":
                yield from self._whole.select(columns).to_batches(n_rows)
                return
            with self._parquet() as file:
                yield from file.iter_batches(n_rows, columns=columns)

    @cached_property
    def dictionaries(self) -> set[str]:
        """The columns that were written as categories. Parquet gives back only text as such."""
        if self._format != "Parquet":
            return set()
        with self._parquet() as file:
            written = (file.metadata.metadata or {}).get(b"ARROW:schema")
        fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))) if written else ()
        return {field.name for field in fields if pa.types.is_dictionary(field.type)}

    def _parquet(self) -> Any:
        from pyarrow import parquet

        # Without a buffer, a whole row group would be held in memory. In nanoseconds, Spark's
        # INT96 dates would wrap round outside 1677 to 2262.
        return parquet.ParquetFile(
            self._path, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )

    @cached_property
    def _whole(self) -> Any:
        from pyarrow import feather

        if self._format == "Feather":
            return feather.read_table(self._path)
        return pa.Table.from_pandas(pd.read_stata(self._path), preserve_index=False)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, pa.ArrowException, struct.error) as error:
            raise ValueError(
                f"{self._path.name} cannot be read as {self._format}: {error}"
            ) from error
