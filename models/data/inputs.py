"""The types of the data that users pass. Polars and Dask are described, and not imported."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import xarray as xr


class Frame(Protocol):
    """A pandas, Polars, Arrow or Dask table."""

    @property
    def columns(self) -> object: ...


class Dataset(Protocol):
    """An Arrow dataset, which is read in batches."""

    def scanner(self) -> object: ...


class FileLike(Protocol):
    """What `lb.read` gives."""

    def tables(self, columns: list[str], kinds: Mapping[str, str]) -> Iterable[object]: ...


type TableLike = Frame | xr.Dataset | Mapping[str, object] | pd.Series | NDArray[np.void]

#: A table, a file, or batches of rows that can be read more than once.
type DataLike = (
    TableLike
    | str
    | PathLike[str]
    | FileLike
    | Dataset
    | Iterable[TableLike]
    | Callable[[], Iterable[TableLike]]
)

#: Data, or for a model from arrays a matrix.
type RowsLike = DataLike | ArrayLike

#: A number for each row, or the name of the column that holds them.
type ColumnLike = ArrayLike | str

#: What the user's table calls its rows; None if they are only numbered.
type RowLabels = pd.Index | NDArray[np.intp] | list[Hashable] | None
