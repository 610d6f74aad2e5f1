"""A variable as users see it, whatever kind of model it is of."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.models.types import Indices


@dataclass(frozen=True, eq=False)
class Labelled:
    name: str
    shape: tuple[int, ...]
    coords: Mapping[str, tuple[Any, ...]]
    """Each axis's dimension, and its labels."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def labels(self) -> list[str]:
        """ArviZ's label of each entry."""
        return self.labels_at(np.arange(self.size))

    def labels_at(self, entries: Indices) -> list[str]:
        if not self.shape:
            return [self.name] * len(entries)
        axes = zip(self.coords.values(), np.unravel_index(entries, self.shape), strict=True)
        along = ([str(labels[i]) for i in at.tolist()] for labels, at in axes)
        return [f"{self.name}[{', '.join(each)}]" for each in zip(*along, strict=True)]
