"""The rows that a figure draws, as a data frame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linbayes.files import as_data
from linbayes.models.data.inputs import RowsLike
from linbayes.models.data.source import Source
from linbayes.models.design.base import Design
from linbayes.models.types import Array


def read_table(design: Design, data: RowsLike, names: Sequence[str]) -> pd.DataFrame:
    """Some columns, read as the fit read its own, with the rows numbered from 0."""
    source = Source(design.prepared(as_data(data)))
    parts = source.tables(list(dict.fromkeys(names)), design.inputs)
    frames = (pd.DataFrame({name: c.series for name, c in part.columns.items()}) for part in parts)
    return pd.concat(frames, ignore_index=True)


def responses(design: Design, table: pd.DataFrame, y: ArrayLike | None = None) -> Array:
    """Each row's, on the scale of the formula; NaN where the row lacks any value."""
    # Without its curves, a design takes rows that are past their knots.
    _, rows = design.unpenalised.extend(table, None if y is None else np.asarray(y))
    found = np.full(len(table), np.nan)
    for batch in filter(len, rows.batches()):
        found[np.asarray(batch.labels)] = batch.observed
    return found


def usable_rows(design: Design, data: RowsLike, y: ArrayLike | None) -> tuple[pd.DataFrame, Array]:
    """The complete rows of `data`, and their responses."""
    if isinstance(data, np.ndarray) and data.dtype.names is None and design.formula is None:
        design.encode(data)  # for its message about a wrong shape
        data = pd.DataFrame(data.reshape(len(data), -1), columns=list(design.names))
    table = read_table(design, data, design.columns)
    found = responses(design, table, y)
    if not (usable := ~np.isnan(found)).any():
        raise ValueError("Every row of the data has a missing value.")
    return table.loc[usable], found[usable]
