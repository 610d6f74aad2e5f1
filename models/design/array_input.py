"""Reading the X and the vectors that `from_arrays` is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linbayes.models.data import tables
from linbayes.models.data.batch import MAX_DENSE_ENTRIES
from linbayes.models.data.columns import CATEGORIES, DURATIONS, TEXT, TIMES, Column, infinite_error
from linbayes.models.data.inputs import RowLabels
from linbayes.models.data.usable import length_error
from linbayes.models.types import Array, Mask

type Matrix = NDArray[np.generic] | pd.DataFrame

#: ``y``, ``weights`` and ``counts`` as they were given, from any library: values, a name, or None.
type Vectors = dict[str, Any]


def table_or_array(X: Any) -> Any:
    if type(X) is np.ndarray and X.dtype.kind == "f":
        return X
    if tables.is_table(X):
        return X
    if isinstance(X, pd.Series) or tables.library(X) == "polars":
        return X.to_frame(X.name if X.name not in (None, "") else "x0")
    if tables.library(X) == "xarray" and X.ndim == 2 and X.dims[1] in X.coords:
        return X.to_pandas()
    if hasattr(X, "toarray"):
        raise TypeError("X is a sparse matrix; pass X.toarray(), or a formula with (1|g) terms.")
    try:
        array = tables.as_array(X)
    except ValueError:
        raise ValueError("The rows of X differ in length.") from None
    if array.ndim == 0:
        raise TypeError(f"X must be an array or a table, but it is {type(X).__name__}.")
    # NumPy turns all of a list into text if one cell is text, which would hide that cell.
    return np.array(X, dtype=object) if array.dtype.kind == "U" else array


def named_columns(vectors: Vectors) -> list[str]:
    return [name for name in vectors.values() if isinstance(name, str)]


def separate(X: Any, names: Sequence[str] | None, vectors: Vectors) -> tuple[Any, Vectors]:
    """X with just the columns `names`, and the vectors with a column in place of each name."""
    named = named_columns(vectors)
    if names is None:
        if named:
            raise ValueError(f"X is a bare array, so it has no column {named[0]!r}; pass values.")
        return X, vectors
    frame = tables.as_frame(X, [*names, *named])
    found = tables.column_names(frame)
    tables.require_columns([*names, *named], found)
    position = {name: j for j, name in enumerate(found)}
    vectors = {
        role: frame.iloc[:, position[values]] if isinstance(values, str) else values
        for role, values in vectors.items()
    }
    return frame if found == list(names) else frame.iloc[:, [position[n] for n in names]], vectors


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"X must have rows and columns, but it has shape {shape}.")
    if min(shape) * shape[1] > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"X has shape {shape}, too large for an exact answer: min(rows, columns) × columns "
            f"may be at most {MAX_DENSE_ENTRIES:,}."
        )


def is_numeric(X: Matrix) -> bool:
    dtypes = (X.dtype,) if isinstance(X, np.ndarray) else set(X.dtypes.tolist())
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)


def slice_rows(X: Matrix, start: int, stop: int) -> Matrix:
    return X[start:stop] if isinstance(X, np.ndarray) else X.iloc[start:stop]


def learn_times(columns: list[Column]) -> dict[str, tuple[str, int]]:
    times = {}
    for column in columns:
        if column.missing.all():
            continue
        if column.kind in TIMES:
            times[column.name] = (column.kind, column.first_day() * (column.kind != DURATIONS))
        elif column.kind in (TEXT, CATEGORIES):
            try:
                column.numbers()
            except ValueError as error:
                raise ValueError(f"{error} For categories, use a formula.") from None
    return times


def read_vector(role: str, values: Any, rows: int) -> Array:
    if not (type(values) is np.ndarray and values.dtype == np.float64 and values.ndim == 1):
        series = tables.as_series(role, values)
        values = Column(role, series, series.index).numbers()
    if len(values) != rows:
        raise length_error(role, len(values), rows)
    return np.asarray(values)


def missing_in(name: str, values: Array, labels: RowLabels) -> Mask:
    infinite = np.isinf(values)
    if infinite.any():
        row = int(infinite.argmax())
        raise infinite_error(name, labels, row, values[row])
    return np.isnan(values)
