"""Named tuples of arrays and numbers, laid out as a C struct for compiled code."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from linbayes.inference.sampling.native.tables import ORDER, ScaleTable
from linbayes.models.types import Array, Indices


class Sparse(NamedTuple):
    """A matrix by rows: row i has `value` at `column`, from start[i] to start[i + 1]."""

    n_rows: int
    start: Indices
    column: Indices
    value: Array

    @classmethod
    def of(cls, matrix: Array) -> "Sparse":
        row, column = matrix.nonzero()
        start = row.searchsorted(np.arange(len(matrix) + 1))
        return cls(len(matrix), start, column, matrix[row, column])

    @classmethod
    def diagonal(cls, values: Array) -> "Sparse":
        return cls(len(values), np.arange(len(values) + 1), np.arange(len(values)), values)

    def shifted(self, columns: int) -> "Sparse":
        return self._replace(column=self.column + columns)

    def after_diagonal(self, diagonal: Array) -> "Sparse":
        """[diag(`diagonal`), self], with zeros under the diagonal where this has more rows."""
        n = len(diagonal)
        column = np.insert(self.column + n, self.start[:n], np.arange(n))
        start = self.start + np.minimum(np.arange(self.n_rows + 1), n)
        return Sparse(self.n_rows, start, column, np.insert(self.value, self.start[:n], diagonal))

    @classmethod
    def stack(cls, parts: list["Sparse"]) -> "Sparse":
        lengths = np.concatenate([np.diff(part.start) for part in parts])
        column = np.concatenate([part.column for part in parts])
        value = np.concatenate([part.value for part in parts])
        return cls(len(lengths), np.append(0, lengths.cumsum()), column, value)


class Tables(NamedTuple):
    """The panels of all the scales' `ScaleTable`s. Scale k has those from first[k] to last[k]."""

    n_scales: int
    order: int
    first: Indices
    last: Indices
    left: Array
    width: Array
    log_scale: Array
    log_density: Array


def joined_tables(tables: Sequence[ScaleTable]) -> Tables:
    """A table that several scales share is stored once."""
    distinct = list(dict.fromkeys(tables))
    ends = np.cumsum([0, *(len(table.left) for table in distinct)])
    which = np.array([distinct.index(table) for table in tables], dtype=np.intp)
    columns = (
        np.concatenate([np.empty(0), *(getattr(table, name).ravel() for table in distinct)])
        for name in ("left", "width", "log_scale", "log_density")
    )
    return Tables(len(tables), ORDER, ends[which], ends[which + 1] - 1, *columns)


def significant(rows: Array, tolerance: float) -> Sparse:
    """`rows` without the entries that are below `tolerance` times their column's norm."""
    return Sparse.of(rows * (np.abs(rows) > tolerance * np.linalg.norm(rows, axis=0)))


class Packed:
    """The struct's eight-byte `words` and Numba `layout`. It keeps alive what they point to."""

    def __init__(self, data: Any) -> None:
        self._arrays: list[Any] = []
        self._words: list[int] = []
        self.layout = self._add(data)
        self.words = np.array(self._words, dtype=np.uint64)

    def _add(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return types.BaseTuple.from_types([self._add(each) for each in value], type(value))
        whole = np.asarray(value).dtype.kind in "iu"
        array = np.ascontiguousarray(value, dtype=np.int64 if whole else np.float64)
        element = types.int64 if whole else types.float64
        if not isinstance(value, np.ndarray):
            self._words.append(int(array.view(np.uint64)[0]))
            return element
        self._arrays.append(array)
        self._words.append(array.ctypes.data)
        return types.CPointer(element)
