"""Opening anybody's draws, whatever holds them."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from linbayes.models.data.columns import listing
from linbayes.models.types import Array
from linbayes.results.sampled.renaming import (
    PlainNames,
    is_list,
    plain_names,
)

#: A tree or its dataset, the path of a netCDF file, arrays shaped (chain, draw, ...) by name, or
#: one array whose entries `names` lists.
type DrawsLike = xr.DataTree | xr.Dataset | str | PathLike[str] | Mapping[str, ArrayLike] | Array


def open_draws(draws: Any, names: Any) -> tuple[dict[str, Any], PlainNames, int | None]:
    """The variables that are not ignored, the names of those renamed, and any divergences."""
    draws = in_memory(draws)
    if is_list(names) and not isinstance(draws, Mapping):
        draws, names = {"draws": draws}, {"draws": names}
    statistics = draws
    if isinstance(draws, xr.DataTree):
        if "posterior" not in draws.children and not draws.data_vars:
            raise ValueError(
                f"The draws have no 'posterior' group, only {listing(list(draws.children))}."
            )
        statistics = draws.children.get("sample_stats", {})
        draws = draws.children.get("posterior", draws).to_dataset()
    if not isinstance(draws, Mapping):
        raise TypeError(
            "draws must be a DataTree, a Dataset, the path of a netCDF file, or a dict of arrays "
            f"shaped (chain, draw, ...) such as {{'w': w, 'sigma': sigma}}, not a "
            f"{type(draws).__name__}. For one array, list its entries in names=."
        )
    diverging = statistics.get("diverging")
    variables = {str(name): values for name, values in draws.items() if name != "diverging"}
    divergences = None if diverging is None else int(np.count_nonzero(diverging))
    return *plain_names(variables, names), divergences


def in_memory(draws: DrawsLike) -> DrawsLike:
    """A file's tree; any other draws as they are."""
    if not isinstance(draws, str | PathLike):
        return draws
    if not Path(path := fspath(draws)).is_file():
        raise ValueError(f"There is no file {path!r} to read draws from.")
    try:
        with xr.open_datatree(Path(path), engine="h5netcdf") as tree:
            return tree.load()
    except OSError as error:
        raise ValueError(
            f"{path!r} is not a netCDF-4 file. Write one with draws.to_netcdf(path)."
        ) from error
