"""The design of `from_arrays`: X as given."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data import tables
from linbayes.models.data.batch import MAX_DENSE_ENTRIES, Batch
from linbayes.models.data.columns import NUMBERS, TIMES, Column, row_name, unit_note
from linbayes.models.data.dask import aligned_parts, is_dask, map_reduce
from linbayes.models.data.inputs import ColumnLike, RowLabels, RowsLike
from linbayes.models.data.rows import Rows, batch_length
from linbayes.models.data.source import is_file
from linbayes.models.data.usable import usable_rows
from linbayes.models.design.array_input import (
    Matrix,
    Vectors,
    check_shape,
    is_numeric,
    learn_times,
    missing_in,
    named_columns,
    read_vector,
    separate,
    slice_rows,
    table_or_array,
)
from linbayes.models.design.base import Design
from linbayes.models.types import Array, Mask


@dataclass(frozen=True)
class ArrayDesign(Design):
    n_columns: int
    given_names: tuple[str, ...] | None = None
    """None if X was a bare array."""
    ones: int | None = None
    y_name: str = "y"
    roles: dict[str, str] = field(default_factory=dict)
    """The columns of a table that were named as ``y``, ``weights`` or ``counts``."""
    times: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The kind and the origin of each column of dates or durations."""

    @classmethod
    def learn(cls, X: Any, vectors: Vectors) -> tuple[Design, Rows]:
        if is_dask(X):
            return _learn_partitioned(X, vectors)
        design, X, vectors = cls.scan(X, vectors)
        design = replace(design, ones=next(design.columns_of_ones(X), None))
        return design, _ArrayRows(design, X, vectors)

    @classmethod
    def scan(cls, X: Any, vectors: Vectors) -> tuple["ArrayDesign", Matrix, Vectors]:
        """The design but for its intercept, and X apart from the vectors y, weights and counts."""
        roles = {role: name for role, name in vectors.items() if isinstance(name, str)}
        X = table_or_array(X)
        names = None
        if not isinstance(X, np.ndarray):
            named = named_columns(vectors)
            names = tuple(name for name in tables.column_names(X) if name not in named)
        X, vectors = separate(X, names, vectors)
        if X.ndim == 1:
            X = X[:, None]
        check_shape(X.shape)
        y_name = getattr(vectors["y"], "name", None)
        design = cls(X.shape[1], names, None, str(y_name or "y"), roles)
        if not is_numeric(X):
            design = replace(design, times=learn_times(design._columns(X)))
        return design, X, vectors

    @property
    def formula(self) -> None:
        return None

    @property
    def response(self) -> str:
        return self.y_name

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.given_names or tuple(f"x{j}" for j in range(self.n_columns))

    @property
    def width(self) -> int:
        return self.n_columns

    @property
    def intercept(self) -> int | None:
        return self.ones

    @property
    def weights_column(self) -> str | None:
        return self.roles.get("weights")

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.names, *self.roles.values())

    @property
    def predictors(self) -> dict[str, str]:
        return {name: self.times.get(name, (NUMBERS,))[0] for name in self.names}

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(unit_note(name, *time) for name, time in self.times.items())

    def encode(self, new: Any) -> tuple[Batch, Mask, pd.Index | None]:
        if is_dask(new):
            new = new.compute()
        elif is_file(new):
            new = pd.concat(new.tables(self.names, self.predictors))
        X, _ = self._match(new, {})
        labels = X.index if isinstance(X, pd.DataFrame) else None
        numbers = self.numbers(X, labels)
        usable = usable_rows(self.gaps(numbers, labels), None, None, labels)
        if usable.keep is None:
            return Batch(numbers, labels=labels), np.ones(len(X), dtype=bool), labels
        kept = usable.pick(np.arange(len(X)) if labels is None else labels)
        batch = Batch(
            usable.pick(numbers), labels=kept, n_dropped=usable.n_dropped, missing=usable.missing
        )
        return batch, usable.keep, labels

    def extend(
        self,
        data: RowsLike,
        y: ColumnLike | None = None,
        *,
        weights: ColumnLike | None = None,
        counts: ColumnLike | None = None,
    ) -> tuple[Design, Rows]:
        given = {"y": y, "weights": weights, "counts": counts}
        vectors = {role: self.roles.get(role) if v is None else v for role, v in given.items()}
        if is_dask(data):
            return self, _PartitionedRows(self, aligned_parts(data, vectors))
        X, vectors = self._match(data, vectors)
        if len(X):
            check_shape(X.shape)
        if self.ones is not None and (row := self._first_other_than_one(X, self.ones)) is not None:
            raise ValueError(
                f"Column {self.names[self.ones]!r} is the intercept, but it is not 1 in "
                f"{row_name(getattr(X, 'index', None), row)} of the new data. Fit all rows anew."
            )
        return self, _ArrayRows(self, X, vectors)

    def record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Design:
        saved = cls(**record)
        width, names = saved.n_columns, saved.given_names
        if not (
            type(width) is int
            and 0 < width <= MAX_DENSE_ENTRIES
            and (names is None or (isinstance(names, list) and len(set(names)) == width))
            and (saved.ones is None or (type(saved.ones) is int and 0 <= saved.ones < width))
            and all(type(s) is str for s in (saved.y_name, *(names or ()), *saved.roles.values()))
            and all(k in TIMES and type(origin) is int for k, origin in saved.times.values())
        ):
            raise ValueError("its columns are not described consistently")
        times = {name: (kind, origin) for name, (kind, origin) in saved.times.items()}
        return replace(saved, given_names=names and tuple(names), times=times)

    def numbers(self, X: Matrix, labels: pd.Index | None) -> Array:
        """Rows of X in float64, with NaN for what is missing; a view if X allows."""
        if is_numeric(X) and not self.times:
            return np.asarray(X, dtype=np.float64)
        columns = self._columns(pd.DataFrame(X, index=labels) if isinstance(X, np.ndarray) else X)
        return np.array([c.numbers(*self.times.get(c.name, (NUMBERS, 0))) for c in columns]).T

    def gaps(self, X: Array, labels: RowLabels) -> dict[str, Mask]:
        """Where each column with a missing value lacks it. Infinity is an error."""
        with np.errstate(all="ignore"):
            if np.isfinite(X.sum()):  # needs no array of the size of X
                return {}
            suspects = np.flatnonzero(~np.isfinite(X.sum(axis=0)))
        return {self.names[j]: missing_in(self.names[j], X[:, j], labels) for j in suspects}

    def _columns(self, X: Matrix) -> list[Column]:
        frame = pd.DataFrame(X) if isinstance(X, np.ndarray) else X
        pairs = zip(self.names, frame.items(), strict=True)
        return [Column(name, series, frame.index) for name, (_, series) in pairs]

    def _match(self, data: Any, vectors: Vectors) -> tuple[Matrix, Vectors]:
        """New data with this design's columns, in their order."""
        if isinstance(data, pd.Series) and set(self.names) <= set(map(str, data.index)):
            data = data.to_dict()  # one row of a table
        elif isinstance(data, pd.Series) and data.name is None and self.n_columns == 1:
            data = data.rename(self.names[0])
        data = table_or_array(data)
        names: Sequence[str] | None = None
        if not isinstance(data, np.ndarray):
            named = named_columns(vectors)
            found = [name for name in tables.column_names(data) if name not in named]
            names = self.names if self.given_names or set(self.names) <= set(found) else found
        X, vectors = separate(data, names, vectors)
        shape = X.shape
        if X.ndim == 1:
            X = X[:, None] if self.n_columns == 1 else X[None, :]
        if X.ndim != 2 or X.shape[1] != self.n_columns:
            raise ValueError(
                f"The model has {self.n_columns} columns, but the new X has shape {shape}."
            )
        return X, vectors

    def columns_of_ones(self, X: Any) -> Iterator[int]:
        head = self.numbers(slice_rows(X, 0, 1), None)[0]
        candidates = (~((head < 1) | (head > 1))).nonzero()[0]
        if len(candidates) > 1:  # indicator columns start with a 1 too, but seldom go on so
            head = self.numbers(slice_rows(X, 0, 32), None)[:, candidates]
            candidates = candidates[~((head < 1) | (head > 1)).any(axis=0)]
        return (int(j) for j in candidates if self._first_other_than_one(X, j) is None)

    def _first_other_than_one(self, X: Matrix, j: int) -> int | None:
        """The first row in which column j is neither 1 nor missing."""
        if isinstance(X, np.ndarray) and is_numeric(X):
            values = X[:, j]
        else:
            series = pd.DataFrame(X, copy=False).iloc[:, j]
            column = Column(self.names[j], series, series.index)
            values = column.numbers(*self.times.get(column.name, (NUMBERS, 0)))
        other = (values != 1).nonzero()[0]
        if len(other):
            other = other[~np.isnan(values[other])]
        return int(other[0]) if len(other) else None


class _ArrayRows(Rows):
    def __init__(self, design: ArrayDesign, X: Matrix, vectors: Vectors) -> None:
        if vectors["y"] is None:
            raise TypeError("y is missing: a model from arrays needs the response beside X.")
        self._design, self._X = design, X
        given = {role: values for role, values in vectors.items() if values is not None}
        self._labels = tables.shared_labels({"X": X, **given})
        self._vectors = {role: read_vector(role, values, len(X)) for role, values in given.items()}

    def batches(self, trust_finite: bool = False) -> Iterator[Batch]:
        X = self._X
        if isinstance(X, np.ndarray) and X.dtype == np.float64 and not self._design.times:
            whole = self._batch(
                np.asarray(X), self._vectors, self._labels, trust_finite, only_if_clean=True
            )
            if whole is not None:
                yield whole
                return
        labels = pd.RangeIndex(len(X)) if self._labels is None else self._labels
        step = batch_length(X.shape[1])
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            numbers = self._design.numbers(slice_rows(X, start, start + step), labels[rows])
            vectors = {role: values[rows] for role, values in self._vectors.items()}
            batch = self._batch(numbers, vectors, labels[rows], False, only_if_clean=False)
            assert batch is not None
            yield batch

    def _batch(
        self,
        X: Array,
        vectors: dict[str, Array],
        labels: RowLabels,
        trust: bool,
        only_if_clean: bool,
    ) -> Batch | None:
        gaps = {} if trust else self._design.gaps(X, labels)
        for role, values in vectors.items():
            if not np.isfinite(values).all():
                name = self._design.response if role == "y" else role
                gaps[name] = missing_in(name, values, labels) | gaps.get(name, False)
        y, weights, counts = vectors["y"], vectors.get("weights"), vectors.get("counts")
        usable = usable_rows(gaps, weights, counts, labels)
        if only_if_clean and usable.keep is not None:
            return None
        X, y, weights, counts, labels = map(usable.pick, (X, y, weights, counts, labels))
        return Batch(X, y, weights, counts, (), labels, usable.n_dropped, usable.missing)


type Partition = tuple[Matrix, Vectors]
"""Some rows of X, and their y, weights and counts."""


def _learn_partitioned(X: Any, vectors: Vectors) -> tuple[Design, Rows]:
    """From a Dask array or data frame, each of whose partitions is an X of its own."""
    parts = aligned_parts(X, vectors)
    found = map_reduce(parts, _ColumnScan.of, _ColumnScan.merge, enough=_ColumnScan.is_final)
    if found.design is None:
        raise ValueError("X has no rows.")
    design = replace(found.design, ones=min(found.ones, default=None))
    return design, _PartitionedRows(design, parts)


@dataclass(frozen=True)
class _ColumnScan:
    """What some partitions show of the columns."""

    design: ArrayDesign | None = None
    ones: frozenset[int] = frozenset()

    @classmethod
    def of(cls, part: Partition) -> "_ColumnScan":
        if not len(part[0]):
            return cls()
        design, X, _ = ArrayDesign.scan(*part)
        return cls(design, frozenset(design.columns_of_ones(X)))

    def merge(self, other: "_ColumnScan") -> "_ColumnScan":
        if self.design is None or other.design is None:
            return other if self.design is None else self
        times = self.design.times | {
            name: min(time, self.design.times.get(name, time))
            for name, time in other.design.times.items()
        }
        return _ColumnScan(replace(self.design, times=times), self.ones & other.ones)

    def is_final(self) -> bool:
        """Whether no other partition could change the design."""
        return self.design is not None and not self.ones and not self.design.times


class _PartitionedRows(Rows):
    def __init__(self, design: ArrayDesign, parts: list[Any]) -> None:
        self._design, self._parts = design, parts

    def batches(self, trust_finite: bool = False) -> Iterator[Batch]:
        for part in self._parts:
            yield from _rows(self._design, part.compute()).batches(trust_finite)

    def map_reduce[T](self, work: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        design = self._design  # the workers are sent no reference to the other partitions
        return map_reduce(self._parts, lambda part: work(_rows(design, part)), merge)


def _rows(design: ArrayDesign, part: Partition) -> Rows:
    X, vectors = part
    return design.extend(X, **vectors)[1]
