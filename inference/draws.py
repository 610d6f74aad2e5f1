"""Draws from any sampler, matched to a model's parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linbayes.analytic.gaussian.solver import Unknowns
from linbayes.inference.arrangement import Repeats
from linbayes.models.types import Array, Indices


@dataclass(frozen=True)
class Draws:
    """Both indexes ascend, so complete draws are in the model's own order."""

    weights: Array
    """Shaped (chain, draw, weight), for the coefficients at `weight_index`."""
    weight_index: Indices
    scales: Array
    """Shaped (chain, draw, hyperparameter), for those at `scale_index`: sds and correlations."""
    scale_index: Indices
    divergences: int | None = None
    """None if the sampler does not record them."""

    @classmethod
    def of_weights(cls, values: Array, divergences: int | None = None) -> "Draws":
        """Of parameters that are not told apart, shaped (chain, draw, parameter)."""
        return cls(values, np.arange(values.shape[2]), values[..., :0], np.arange(0), divergences)

    @cached_property
    def series(self) -> Array:
        """Shaped (parameter, chain, draw): the weights, then the scales."""
        joined = np.concatenate([self.weights, self.scales], axis=-1)
        return np.ascontiguousarray(np.moveaxis(joined, -1, 0))

    def theta(self, problem: Unknowns) -> Array:
        """A row for each draw, of draws that hold every hyperparameter."""
        chains, length, count = self.scales.shape
        return problem.coordinates(self.scales.reshape(chains * length, count))

    @cached_property
    def repeats(self) -> Repeats:
        return Repeats(self.series)
