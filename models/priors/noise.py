"""The `Noise` seam: the covariance of the errors, σ²·Ω(θ), as far as the statistics can hold it.

The statistics come in parts, each the cross-products of some rows. At θ they combine as

    [Z X y]ᵀ Ω⁻¹ [Z X y] = Σ precisionsₚ(θ) · partₚ.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from linbayes.models.data.batch import Batch
from linbayes.models.priors.hyperparameters import Hyperparameter, Scale
from linbayes.models.types import Array


class Noise(ABC):
    """In every method, t is shaped (node, own hyperparameter).

    `log_sigma`, `precisions` and `log_determinant` keep to the array API, for a target under JAX.
    """

    @property
    @abstractmethod
    def hyperparameters(self) -> tuple[Hyperparameter, ...]: ...

    @abstractmethod
    def log_sigma(self, t: Array) -> Array:
        """At each node."""

    @abstractmethod
    def precisions(self, t: Array) -> Array:
        """Shaped (node, part); with one row if they are the same at every node."""

    @abstractmethod
    def log_determinant(self, t: Array) -> Array:
        """log |Ω| at each node, but for the rows' known precisions."""

    @abstractmethod
    def variances(self, t: Array) -> Array:
        """Shaped (node, kind of row)."""

    @abstractmethod
    def loadings(self, batch: Batch) -> Array:
        """Shaped (row, kind of row): a new row's variance is its loadings times `variances`."""


@dataclass(frozen=True)
class ConstantNoise(Noise):
    """Independent errors of variance σ² / weight."""

    sigma: Scale | float

    @property
    def hyperparameters(self) -> tuple[Scale, ...]:
        return (self.sigma,) if isinstance(self.sigma, Scale) else ()

    def log_sigma(self, t: Array) -> Array:
        return t[:, 0] if isinstance(self.sigma, Scale) else np.full(len(t), math.log(self.sigma))

    def precisions(self, t: Array) -> Array:
        return np.ones((1, 1))

    def log_determinant(self, t: Array) -> Array:
        return np.zeros(len(t))

    def variances(self, t: Array) -> Array:
        held = self.log_sigma(t)[:, None].clip(-300, 300)  # within float64's range
        return np.asarray(np.exp(2 * held))

    def loadings(self, batch: Batch) -> Array:
        return np.ones((len(batch), 1)) if batch.weights is None else 1 / batch.weights[:, None]
