"""The user's data by reference, read a bounded number of rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data import dask as partitions
from linbayes.models.data.expectations import Conventions
from linbayes.models.data.progress import with_progress
from linbayes.models.data.rows import batch_length
from linbayes.models.data.tables import (
    Table,
    as_frame,
    column_names,
    is_table,
    library,
    require_columns,
    select,
)


def is_file(data: object) -> bool:
    return not (is_table(data) or partitions.is_dask(data)) and hasattr(data, "tables")


class Source:
    """One table, a stream of them, a Dask data frame, an Arrow dataset, or a file.

    A file is anything with the methods of `linbayes.files.File`.
    """

    def __init__(self, data: Any) -> None:
        if isinstance(data, pd.Series):  # a row of a table, or else a column of one
            data = data.to_dict() if data.index.inferred_type == "string" else data.to_frame()
        self.data = data
        self.in_memory = is_table(data)
        self._is_dask = partitions.is_dask(data)
        self._is_file = is_file(data)
        self._is_dataset = library(data) == "pyarrow" and hasattr(data, "scanner")
        # A pass over a stream is never cut short: the next might go on from where it stopped.
        self.rewinds = self.in_memory or self._is_file or self._is_dataset
        if isinstance(data, Iterator):
            raise TypeError(
                "The data is an iterator, which can be read only once. Pass a list of tables, "
                "or a function that takes no arguments and returns a fresh iterator."
            )
        if isinstance(data, np.ndarray | str) and not self.in_memory:
            raise _not_a_table(data)
        if self._is_dask and not hasattr(data, "select_dtypes"):
            raise _not_a_table(data)
        if not (self.rewinds or callable(data) or isinstance(data, Iterable)):
            raise _not_a_table(data)

    @property
    def path(self) -> Path | None:
        return getattr(self.data, "path", None) if self._is_file else None

    def conventions(self, columns: Sequence[str]) -> Conventions:
        """How a file spells its cells, as far as they have been read."""
        return dict(self.data.conventions(columns)) if self._is_file else {}

    def names(self, wanted: Sequence[str]) -> list[str]:
        """All the column names. A file finds its header by those that are `wanted`."""
        if self._is_file:
            return list(self.data.names(wanted))
        if self._is_dask:
            return [str(name) for name in self.data.columns]
        if self._is_dataset:
            return column_names(self.data)
        return next((column_names(part) for part in self._parts((), {})), [])

    def tables(self, columns: Sequence[str], kinds: Mapping[str, str]) -> Iterator[Table]:
        """The columns, some rows at a time. `kinds` tells a file how to read its cells."""
        return with_progress(self._tables(columns, kinds))

    def map_reduce[T](
        self,
        columns: Sequence[str],
        work: Callable[["Source"], T],
        merge: Callable[[T, T], T],
        enough: Callable[[T], bool] | None = None,
    ) -> T:
        """The `work` on this source; for Dask, that on each partition's `columns`, merged."""
        if not self._is_dask:
            return work(self)
        parts = self._delayed(columns)
        return partitions.map_reduce(parts, lambda part: work(_DaskPartition(part)), merge, enough)

    def _tables(self, columns: Sequence[str], kinds: Mapping[str, str]) -> Iterator[Table]:
        step, start = batch_length(len(columns) // 2 + 4), 0
        for part in self._parts(columns, kinds):
            frame = as_frame(part, columns, start)
            start += len(frame)
            for first in range(0, max(len(frame), 1), step):
                rows = frame if len(frame) <= step else frame.iloc[first : first + step]
                yield select(rows, columns)

    def _parts(self, columns: Sequence[str], kinds: Mapping[str, str]) -> Iterator[Any]:
        if self._is_file:
            parts = self.data.tables(columns, kinds)
        elif self._is_dataset:
            require_columns(columns, column_names(self.data))
            parts = self.data.to_batches(columns=list(columns) or None)
        elif self._is_dask:
            parts = (part.compute() for part in self._delayed(columns))
        else:
            parts = self.data() if callable(self.data) else self.data
        for part in [parts] if is_table(parts) else parts:
            if not is_table(part):
                raise _not_a_table(part)
            yield part

    def _delayed(self, columns: Sequence[str]) -> list[Any]:
        """The partitions, with only the columns needed, so that Dask reads no others."""
        index = pd.Index([], name=self.data.index.name)
        select(pd.DataFrame(columns=self.data.columns, index=index), columns)  # all are there
        needed = [name for name in self.data.columns if str(name) in columns]
        return partitions.delayed_parts(self.data[needed] if needed else self.data)


class _DaskPartition(Source):
    """One table of many, on a worker, where nobody would see its progress."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.in_memory = False

    def tables(self, columns: Sequence[str], kinds: Mapping[str, str]) -> Iterator[Table]:
        return self._tables(columns, kinds)


def _not_a_table(data: object) -> TypeError:
    return TypeError(
        f"A formula needs named columns, but got {type(data).__name__}. Pass a pandas, Polars, "
        "Arrow, xarray or Dask table, a dict of arrays, a list of those, or a file from read()."
    )
