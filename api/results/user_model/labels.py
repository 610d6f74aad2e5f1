"""Arrays as a PyMC model's own variables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from linbayes.models.types import Array

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.model import Reading
    from linbayes.models.pymc.reading.variables import Labelled


def dataset(
    arrays: "Mapping[Labelled, Array]", leading: Mapping[str, ArrayLike] | None = None
) -> xr.Dataset:
    """Each array has the `leading` axes, and then the variable's entries.

    A leading axis whose name the model has taken gets an underscore.
    """
    taken = {name for each in arrays for name in (each.name, *each.coords)}
    leading = {name + "_" * (name in taken): own for name, own in (leading or {}).items()}
    first = [np.size(labels) for labels in leading.values()]
    variables = {
        each.name: ((*leading, *each.coords), np.reshape(values, (*first, *each.shape)).copy())
        for each, values in arrays.items()
    }
    coords = {dim: _index(own) for each in arrays for dim, own in each.coords.items()}
    return xr.Dataset(variables, leading | coords)


def tree(reading: "Reading", points: Array) -> xr.DataTree:
    """Unconstrained points shaped (chain, draw, entry), laid out as `pm.sample` would."""
    leading = {"chain": np.arange(points.shape[0]), "draw": np.arange(points.shape[1])}
    values = reading.values(points.reshape(-1, points.shape[2]))
    groups = {name: dataset(own) for name, own in reading.data.items() if own}
    return xr.DataTree.from_dict({"posterior": dataset(values, leading), **groups})


def _index(labels: tuple[object, ...]) -> object:
    return pd.Index(list(labels), tupleize_cols=False).to_numpy()
