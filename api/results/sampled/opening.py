"""Opening anybody's draws, and the checks that hold whatever model they are of."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from linbayes.inference.arrangement import axes_are_swapped, interleaved_chains
from linbayes.models.data.columns import listing
from linbayes.models.types import Array
from linbayes.results.sampled.renaming import (
    PlainNames,
    is_list,
    plain_names,
)

#: PyMC's name for a variable on the sampler's own scale, such as sigma_log__.
_TRANSFORMED = re.compile(r"(.+)_[a-z0-9-]+__")

#: A tree or its dataset, the path of a netCDF file, arrays shaped (chain, draw, ...) by name, or
#: one array whose entries `names` lists.
type DrawsLike = xr.DataTree | xr.Dataset | str | PathLike[str] | Mapping[str, ArrayLike] | Array


class Naming(NamedTuple):
    names: list[str]
    """Along `Draws.series`."""
    order: list[str]
    """The same, as a table lists them."""
    unjudged: list[str]
    """The model's parameters that are not in the draws."""
    passed_over: tuple[str, ...] = ()
    """The model's variables that are in the draws, and have no exact distribution."""
    contradicted: tuple[str, ...] = ()
    """The deterministics whose draws are not what the draws of the free variables give."""


def open_draws(draws: Any, names: Any) -> tuple[dict[str, Any], PlainNames, int | None]:
    """The variables by name, what they stand for, and the number of divergences if recorded."""
    if isinstance(draws, str | PathLike):
        draws = _load(fspath(draws))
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


def _load(path: str) -> xr.DataTree:
    if not Path(path).is_file():
        raise ValueError(f"There is no file {path!r} to read draws from.")
    try:
        with xr.open_datatree(Path(path), engine="h5netcdf") as tree:
            return tree.load()
    except OSError as error:
        raise ValueError(
            f"{path!r} is not a netCDF-4 file. Write one with draws.to_netcdf(path)."
        ) from error


def check_names(names: PlainNames, is_known: Callable[[str], bool], choices: str) -> None:
    for theirs, ours in names.items():
        if ours is not None and not is_known(ours):
            raise ValueError(
                f"names maps {theirs!r} to {ours!r}, which the model does not have. It has "
                f"{choices}."
            )


def common_shape(arrays: Mapping[str, Array]) -> tuple[int, ...]:
    shapes = {values.shape[:2]: name for name, values in arrays.items()}
    if len(shapes) > 1:
        found = ", ".join(f"{name!r} has {shape}" for shape, name in shapes.items())
        raise ValueError(f"All variables must start with the same (chain, draw), but {found}.")
    return next(iter(shapes))


def check_axes(series: Array) -> None:
    _, chains, length = series.shape
    layout = "Draws are shaped (chain, draw, ...), while emcee and Stan put the draw first."
    if axes_are_swapped(series):
        raise ValueError(
            f"The chain and draw axes look swapped: each of these {chains:,} chains of {length:,} "
            f"follows on from the one before. {layout} Use values.swapaxes(0, 1)."
        )
    if period := interleaved_chains(series):
        raise ValueError(
            f"The draws look like {period:,} chains that take turns, or copies with that period. "
            f"{layout} Do not flatten or reshape them, but use values.swapaxes(0, 1)."
        )


def unread(given: Iterable[str], read: set[str]) -> tuple[str, ...]:
    return tuple(name for name in given if not {name, _TRANSFORMED.sub(r"\1", name)} & read)


def going_unread(unused: Sequence[str], absent: Sequence[str], ours: str) -> ValueError:
    return ValueError(
        f"The draws hold {listing(unused, 5)}, which would go unread, and lack "
        f"{listing(absent, 5)}, which would go unjudged. Say what each variable stands for, as "
        f"in names={{{unused[0]!r}: {ours!r}}}, or ignore it with names={{{unused[0]!r}: None}}. "
        "A function there converts one, as in lambda precision: {'sigma': precision ** -0.5}."
    )
