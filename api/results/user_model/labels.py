"""Arrays as a PyMC model's own variables."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from linbayes.models.labelled import Labelled
from linbayes.models.types import Array, Indices
from linbayes.results.variables import Leading, Variables, as_dataset, as_tree, sample_axes

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.model import Reading


class ModelVariables(Variables):
    """Some of the model's variables, whose places follow one another."""

    def __init__(self, variables: Iterable[Labelled]) -> None:
        self._places, start = {}, 0
        for each in variables:
            self._places[each] = np.arange(start, start + each.size)
            start += each.size

    @property
    def places(self) -> Mapping[Labelled, Indices]:
        return self._places


def tree(reading: "Reading", points: Array) -> xr.DataTree:
    """Unconstrained points shaped (chain, draw, entry), laid out as `pm.sample` would."""

    def copied[V: Labelled](
        arrays: Mapping[V, Array], leading: Leading | None = None
    ) -> xr.Dataset:
        return as_dataset({each: np.array(own) for each, own in arrays.items()}, leading)

    chains, length, size = points.shape
    posterior = copied(reading.values(points.reshape(-1, size)), sample_axes(chains, length))
    data = {name: copied(own) for name, own in reading.data.items() if own}
    return as_tree({"posterior": posterior, **data})
