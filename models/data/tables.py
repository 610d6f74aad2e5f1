"""A table from any library, as named columns."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.columns import Column, listing
from linbayes.models.types import Mask


@dataclass(frozen=True)
class Table:
    """Columns of equal length, and the rows' labels as a pandas Index."""

    columns: dict[str, Column]
    labels: pd.Index

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Mask) -> "Table":
        labels = self.labels[rows]
        return Table({name: c.take(rows, labels) for name, c in self.columns.items()}, labels)


def library(data: object) -> str:
    """The package that defines an object's type, found without importing that package."""
    return type(data).__module__.partition(".")[0]


def is_table(data: object) -> bool:
    """Whether `data` is one table with named columns."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return isinstance(data, pd.DataFrame | Mapping) or (
        library(data) in ("polars", "pyarrow") and hasattr(type(data), "select")
    )


def column_names(table: Any) -> list[str]:
    if library(table) == "xarray":
        return [str(name) for name in table.data_vars]
    if library(table) == "polars":
        return list(table.collect_schema().names())
    if library(table) == "pyarrow":
        return list(table.schema.names)
    if isinstance(table, pd.DataFrame):
        return [str(key) for key in table.columns.tolist()]
    keys = table.dtype.names if isinstance(table, np.ndarray) else table.keys()
    return [str(key) for key in keys]


class MissingColumnError(ValueError):
    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


def require_columns(wanted: Iterable[str], found: Sequence[str]) -> None:
    """Raise unless each wanted name occurs exactly once."""
    counts = Counter(found)
    for name in wanted:
        if counts[name] > 1:
            raise ValueError(f"The data has {counts[name]} columns named {name!r}; rename one.")
        if not counts[name]:
            folded = {other.casefold(): other for other in found}
            close = difflib.get_close_matches(name.casefold(), folded, n=1)
            hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
            has = f"Its columns are {listing(found, 20)}." if found else "It has no columns."
            raise MissingColumnError(f"The data has no column {name!r}.{hint} {has}", name)


def as_frame(table: Any, columns: Sequence[str], start: int = 0) -> pd.DataFrame:
    """A pandas DataFrame with at least `columns`. Rows without labels count from `start`."""
    if isinstance(table, pd.DataFrame):
        return table
    if library(table) == "xarray":
        return _from_xarray(table, columns)
    names = column_names(table)
    require_columns(columns, names)
    columns = list(columns) or names[:1]  # some column has to give the number of rows
    if library(table) == "polars":
        frame = _from_polars(table, [names.index(name) for name in columns])
    elif library(table) == "pyarrow":
        frame = _from_arrow(table.select(columns))
    else:
        keys = dict(zip(names, table if isinstance(table, Mapping) else names, strict=True))
        frame = _from_mapping({name: table[keys[name]] for name in columns})
        if any(isinstance(table[keys[name]], pd.Series) for name in columns):
            return frame
    frame.index = pd.RangeIndex(start, start + len(frame))
    return frame


def _from_polars(table: Any, positions: list[int]) -> pd.DataFrame:
    import polars as pl

    # By position, since Polars takes a name such as * for a pattern.
    frame = table.lazy().select(pl.nth(positions)).collect()
    columns = frame.get_columns()
    for j, column in enumerate(columns):
        if str(column.dtype) in ("Int128", "UInt128"):  # Arrow has no such type
            columns[j] = column.cast(pl.Int64, strict=False)
            if columns[j].null_count() > column.null_count():
                raise ValueError(
                    f"Column {column.name!r} holds integers beyond 64 bits. Cast it to Float64 if "
                    "they are amounts, or to String if they are labels."
                )
    return _from_arrow(pl.DataFrame(columns).to_arrow())


def _from_arrow(table: Any) -> pd.DataFrame:
    import pyarrow as pa

    def exact(type_: Any) -> Any:
        # NumPy would hold integers with a gap as floats, which merges large IDs.
        return pd.ArrowDtype(type_) if pa.types.is_integer(type_) else None

    frame: pd.DataFrame = table.to_pandas(
        ignore_metadata=True, date_as_object=False, types_mapper=exact
    )
    from_pandas = (table.schema.pandas_metadata or {}).get("columns", ())
    categoricals = {c["field_name"] for c in from_pandas if c["pandas_type"] == "categorical"}
    for name, dtype in frame.dtypes.items():
        if not isinstance(dtype, pd.CategoricalDtype):
            if name in categoricals:  # Parquet gives back only text as a dictionary
                frame[name] = frame[name].astype("category")
        elif not (dtype.ordered or name in categoricals):
            # An Arrow dictionary lists its values as they came, which is no choice of baseline.
            frame[name] = frame[name].cat.reorder_categories(dtype.categories.sort_values())
    return frame


def _from_xarray(dataset: Any, columns: Sequence[str]) -> pd.DataFrame:
    keys = {str(key): key for key in (*dataset.variables, *dataset.dims)}
    require_columns(columns, list(keys))
    used = {dim for name in columns for dim in dataset[keys[name]].dims} or set(dataset.dims)
    sizes = {dim: size for dim, size in dataset.sizes.items() if dim in used}
    indexes = [dataset.get_index(dim) for dim in sizes] or [pd.RangeIndex(1)]
    labels = indexes[0] if len(indexes) == 1 else pd.MultiIndex.from_product(indexes)
    flat = {}
    for name in columns:
        variable = dataset[keys[name]].variable
        flat[name] = variable.set_dims(sizes).values.ravel()
        if isinstance(variable.dtype, pd.CategoricalDtype):  # its order sets the baseline
            flat[name] = pd.Categorical(flat[name], dtype=variable.dtype)
    return pd.DataFrame(flat, index=labels, copy=False)


def _from_mapping(mapping: Mapping[str, Any]) -> pd.DataFrame:
    """Columns are paired by position, and a single value stands for every row."""
    given = {name: value for name, value in mapping.items() if not _is_scalar(value)}
    series = {name: as_series(name, value) for name, value in given.items()}
    lengths = {name: len(column) for name, column in series.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns differ in length: {lengths}.")
    labels = shared_labels(given)
    if labels is None:
        labels = pd.RangeIndex(max(lengths.values(), default=1 if mapping else 0))
    columns = {name: column.set_axis(labels) for name, column in series.items()}
    return pd.DataFrame({**mapping, **columns}, index=labels, copy=False)


def _is_scalar(value: Any) -> bool:
    return (
        isinstance(value, str | bytes)
        or getattr(value, "ndim", None) == 0
        or (not hasattr(value, "__len__"))
    )


def shared_labels(parts: Mapping[str, Any]) -> pd.Index | None:
    """The index of the first pandas object, if any. Raises if another's is a shuffle of it."""
    indexed = [(k, v.index) for k, v in parts.items() if isinstance(v, pd.Series | pd.DataFrame)]
    if not indexed:
        return None
    first, labels = indexed[0]
    for name, index in indexed[1:]:
        if not index.equals(labels) and set(index) == set(labels) and len(index) == len(labels):
            raise ValueError(
                f"{name} has the row labels of {first} in another order. Reindex it to pair the "
                "rows by label, or pass .to_numpy() to pair them by position."
            )
    return labels


def as_series(name: str, values: Any) -> pd.Series:
    """One column, from any one-dimensional array or a table of one column."""
    if isinstance(values, pd.Series):
        return values
    if is_table(values):
        frame = as_frame(values, column_names(values))
        if frame.shape[1] != 1:
            raise ValueError(f"{name} must be one column, but it has shape {frame.shape}.")
        return frame.iloc[:, 0]
    if library(values) == "polars":
        return _from_polars(values.to_frame(name), [0])[name]
    if library(values) == "pyarrow":
        import pyarrow as pa

        return _from_arrow(pa.table({name: values}))[name]
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values, copy=False)
    if _is_scalar(values):
        raise TypeError(f"{name} must hold a value for each row, but it is {values!r}.")
    # As objects, a list of numbers with one word in it does not turn into text.
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else values
    array = as_array(array)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise ValueError(f"{name} must be one column, but it has shape {array.shape}.")
    return pd.Series(array.reshape(len(array)), copy=False)


def as_array(values: Any) -> Any:
    """A plain NumPy array in this machine's byte order, with masked entries as missing ones."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), _gap(values.dtype), np.asarray(values))
    array = np.asarray(values)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _gap(dtype: Any) -> Any:
    return np.nan if dtype.kind in "biuf" else np.array(None, dtype if dtype.kind in "mM" else "O")


def select(frame: Any, columns: Sequence[str]) -> Table:
    """The named columns of a DataFrame. A name of any type matches its text."""
    names = column_names(frame)
    if not set(columns) <= set(names):
        levels = [name for name in frame.index.names if str(name) in set(columns) - set(names)]
        frame = frame.assign(**{str(name): frame.index.get_level_values(name) for name in levels})
        names = column_names(frame)
    require_columns(columns, names)
    keys = dict(zip(names, frame.columns, strict=True))
    labels = frame.index
    return Table({name: Column(name, frame[keys[name]], labels) for name in columns}, labels)
