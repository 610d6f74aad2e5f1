"""A PyMC model's variables under its own names, dims and labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.backends.arviz import find_constants, find_observations

from linbayes.models.labelled import Labelled
from linbayes.models.pymc.reading.graphs.graph import Variable, interpreting, is_ragged
from linbayes.models.types import Array

#: On θ alone, or on the block as well.
type Dependence = Literal["on theta", "affinely", "otherwise"]


@dataclass(frozen=True, eq=False)
class Named(Labelled):
    """A free variable or a deterministic."""

    copy: Variable
    depends: Dependence
    free: bool
    hidden: bool

    @property
    def ragged(self) -> bool:
        return is_ragged(self.copy)

    def broadcast_to(self, shape: tuple[int, ...]) -> Variable:
        """As an expression in copies."""
        return pt.broadcast_to(pt.cast(self.copy, "float64"), shape)

    def stacked(self, values: Sequence[Array] | Array) -> Array:
        """Its values at some points, as one array."""
        if not isinstance(values, np.ndarray) and {np.shape(x) for x in values} - {self.shape}:
            raise ValueError(
                f"The shape of {self.name} depends on the parameters' values, so its draws form no "
                "array. Write it with pt.switch in place of a mask, or leave it out."
            )
        return np.asarray(values)


def data_of(model: pm.Model) -> dict[str, dict[Labelled, Array]]:
    """The groups that `pm.sample` stores beside its draws."""
    with interpreting():
        groups = {"observed_data": find_observations(model), "constant_data": find_constants(model)}
    return {
        group: {
            Labelled(name, np.shape(x), coords_of(model, name, np.shape(x))): np.array(x)
            for name, x in arrays.items()
        }
        for group, arrays in groups.items()
    }


def coords_of(model: pm.Model, name: str, shape: tuple[int, ...]) -> dict[str, tuple[Any, ...]]:
    """An axis with no dimension of its own gets ArviZ's name for it."""
    given = [*model.named_vars_to_dims.get(name, ()), *[None] * len(shape)]
    counts, coords = Counter(given), {}
    for k, (dim, size) in enumerate(zip(given, shape, strict=False)):
        labels = model.coords.get(dim)
        fits = labels is None or len(labels) == size
        own = dim if dim is not None and counts[dim] == 1 and fits else f"{name}_dim_{k}"
        coords[own] = tuple(labels if labels is not None and fits else range(size))
    return coords
