"""The `Among` seam: the prior covariance A among a term's levels, at τ = 1.

A column of the term's ξ is N(0, A). A may depend on one hyperparameter, a length. Methods take its
log along the nodes, and a kind that has no length ignores it.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linbayes.models.scatter import OfTheta, Scatter
from linbayes.models.types import Array, Mask

if TYPE_CHECKING:
    from scipy import sparse

    from linbayes.models.related.kriging import NewSites


class Slopes(NamedTuple):
    """Of a log density, at each point."""

    by_effects: Array
    by_log_length: Array


class Elsewhere(NamedTuple):
    """Some rows' effects at new sites, given those of the levels."""

    residual: Scatter
    mean: "sparse.csr_array | NewSites"
    """As loadings on the levels; or if those depend on θ, as what gives them."""


class Among(ABC):
    size: int
    """The number of levels."""
    rank: int
    """Their number less that of the constraints on them."""
    description: str
    """The prior in words, with ``{tau}`` and ``{length}`` for those names."""

    runs_in_time = False
    differentiable = False

    #: If there is a length: about the distance between neighbouring sites, and their span.
    distances: tuple[float, float] | None = None

    #: The variance of a level that is related to no other.
    unrelated_variance = 1.0

    @property
    @abstractmethod
    def variances(self) -> Array:
        """The diagonal of A."""

    @property
    @abstractmethod
    def least_sd(self) -> float:
        """Roughly, that of a level given all the others."""

    @property
    def constraints(self) -> "sparse.csr_array":
        """B, where Bξ = 0. Only for a kind whose `rank` is less than its `size`."""
        raise TypeError("These levels are not constrained.")

    @property
    def null_basis(self) -> "sparse.csr_array":
        """N, whose columns are what the prior leaves open. Only for a kind with `constraints`."""
        raise TypeError("These levels are not constrained.")

    def nearly_fixed(self, log_length: float, share: float) -> Mask:
        """The levels that the earlier ones fix to within this share of their sd."""
        return np.zeros(self.size, bool)

    @abstractmethod
    def whitening(self, log_length: float) -> "sparse.csr_array":
        """D, with DᵀD = A⁻¹ within the constraints."""

    @abstractmethod
    def log_density(self, xi: Array, log_length: Array) -> Array:
        """½·k·log|A⁻¹| − ½ tr(ξA⁻¹ξᵀ), for ξ shaped (point, k, level). Keeps to the array API."""

    @abstractmethod
    def slopes(self, xi: Array, log_length: Array) -> Slopes:
        """Of `log_density`."""

    def elsewhere(
        self, sites: NDArray[np.void], rows: "sparse.csr_array", sd: OfTheta, log_length: OfTheta
    ) -> Elsewhere:
        """Of `rows` times the effects at some distinct new `sites`."""
        raise TypeError("Only a process has effects between and beyond its levels.")
