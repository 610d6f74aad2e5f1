"""The table of a model's variables: their names, dims and labels, and where their entries lie.

A result works with flat arrays that have a place for each entry of each variable. The table turns
such arrays into datasets and rows, and the names that users and samplers write into places.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linbayes.arguments import pick
from linbayes.models.labelled import Labelled
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    import xarray as xr

#: The coordinates of the axes that come before a variable's own, such as chain and draw.
type Leading = Mapping[str, ArrayLike]

#: The dimension of slots that have labels, under whatever name a sampler gives their axis.
ANY_DIM = ""


class Slots(NamedTuple):
    """Where the entries of a sampler's variable go."""

    places: Indices
    """Shaped like the variable."""
    coords: Mapping[str, Sequence[Any]] = {}
    squared: bool = False
    """Whether the draws are of the squares: a variance for a scale."""


class Variables(ABC):
    @property
    @abstractmethod
    def places(self) -> Mapping[Labelled, Indices]:
        """Of each variable's entries, in the order in which results show them."""

    @cached_property
    def order(self) -> Indices:
        """All the places, as a table lists them."""
        return np.concatenate([np.arange(0), *self.places.values()])

    @cached_property
    def parameters(self) -> list[str]:
        """ArviZ's label of each row of that table."""
        return [label for variable in self.places for label in variable.labels]

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.places]

    def rows(self, places: Indices) -> list[str]:
        """The labels at some places."""
        owners, entries = self._owners[:, places]
        labels = np.empty(len(places), dtype=object)
        for k, variable in enumerate(self.places):
            labels[owners == k] = variable.labels_at(entries[owners == k])
        return list(labels)

    def by_variable(self, places: Indices) -> Indices:
        """Some places, with their variables in the table's order."""
        return np.asarray(places[self._owners[0, places].argsort(kind="stable")])

    @cached_property
    def covered(self) -> Mapping[str, Sequence[int]]:
        """The places that each name covers which users can pick: a variable's, or a row's."""
        rows = {label: [place] for label, place in self._place_of.items()}
        whole = {variable.name: at.tolist() for variable, at in self.places.items()}
        return {**self._parts, **rows, **whole}

    def select(self, names: str | Sequence[str], argument: str) -> list[int]:
        """The places that some names cover, each once."""
        return pick(argument, names, self.covered, self.choices)

    @property
    def choices(self) -> list[str]:
        """The names to suggest to a user who picked one that the model lacks."""
        return self.names

    @property
    def example(self) -> dict[str, str]:
        """Of a sampler's names mapped to the model's."""
        return {"yours": self.names[0]}

    def slots(self, name: str) -> list[Slots]:
        """What a sampler's variable of this name may stand for, the likeliest first."""
        for variable, places in self.places.items():
            if name == variable.name:
                return [Slots(places.reshape(variable.shape), variable.coords)]
        is_entry = "[" in name and name in self._place_of
        return [Slots(np.array(self._place_of[name]))] if is_entry else []

    def dataset(self, values: Array, leading: Leading | None = None) -> "xr.Dataset":
        """From an array that has the `leading` axes, and then one along the places."""
        return as_dataset(self._split(values), leading)

    @cached_property
    def _owners(self) -> Indices:
        """Two rows along the places: which variable is there, and which of its entries."""
        found = np.empty((2, len(self.order)), dtype=np.intp)
        for k, places in enumerate(self.places.values()):
            found[0, places], found[1, places] = k, np.arange(len(places))
        return found

    @cached_property
    def _place_of(self) -> dict[str, int]:
        return dict(zip(self.parameters, self.order.tolist(), strict=True))

    @property
    def _parts(self) -> Mapping[str, Sequence[int]]:
        """Further names, for parts of a variable."""
        return {}

    def _split(self, values: Array) -> dict[Labelled, Array]:
        return {variable: values.take(at, axis=-1) for variable, at in self.places.items()}


def as_dataset(arrays: Mapping[Labelled, Array], leading: Leading | None = None) -> "xr.Dataset":
    """Each array has the `leading` axes, and then the variable's entries. None is copied.

    A leading axis whose name the model has taken gets an underscore.
    """
    import xarray as xr

    taken = {name for each in arrays for name in (each.name, *each.coords)}
    leading = {name + "_" * (name in taken): own for name, own in (leading or {}).items()}
    first = [np.size(labels) for labels in leading.values()]
    variables = {
        each.name: ((*leading, *each.coords), np.reshape(values, (*first, *each.shape)))
        for each, values in arrays.items()
    }
    coords = {dim: _index(own) for each in arrays for dim, own in each.coords.items()}
    return xr.Dataset(variables, {**leading, **coords})


def sample_axes(chains: int, draws: int) -> dict[str, Indices]:
    return {"chain": np.arange(chains), "draw": np.arange(draws)}


def as_tree(groups: Mapping[str, "xr.Dataset"]) -> "xr.DataTree":
    import xarray as xr

    return xr.DataTree(children={name: xr.DataTree(group) for name, group in groups.items()})


def _index(labels: Sequence[object]) -> pd.Index:
    """Text stays in objects, where pandas would choose a string type of its own."""
    values = pd.Index(list(labels), tupleize_cols=False).to_numpy()
    index: pd.Index = pd.Index(values, dtype=values.dtype, tupleize_cols=False)
    return index
