"""What rows add to x·w at θ: their noise, and the effects of groups that the fit has not seen.

Each is Gaussian about zero. A row's variance is its `loadings` times a few `variances` of θ, so
that many rows cost little more than one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from linbayes.models.data.batch import Batch
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from scipy import sparse

#: Values at nodes of θ, along a first axis.
type OfTheta = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Scatter:
    """Of independent rows."""

    loadings: "Array | sparse.csr_array"
    """Shaped (row, source)."""
    variances: OfTheta
    """Shaped (node, source)."""

    #: Whether a node takes about as long as it takes a solver, so that few should be asked for.
    costly = False

    def at(self, theta: Array) -> Array:
        """Each row's variance, shaped (node, row)."""
        return np.asarray(self.variances(theta) @ self.loadings.T)

    def by_rows(self, theta: Array) -> Callable[[slice], Array]:
        """`at`, for one block of the rows after another."""
        sources = self.variances(theta)
        return lambda rows: np.asarray(sources @ self.loadings[rows].T)

    def averaged(self, theta: Array, weights: Array) -> Array:
        """Each row's variance, over weighted nodes."""
        return np.asarray(self.loadings @ (weights @ self.variances(theta)))

    def take(self, rows: slice | Indices) -> Self:
        return replace(self, loadings=self.loadings[rows])

    def combine(self, matrix: "sparse.csr_array") -> "Scatter":
        """`matrix` times the rows. Only each result's own variance is right."""
        loadings: Any = matrix**2 @ self.loadings
        return Scatter(loadings, self.variances)

    def between(self, theta: Array, weights: Array) -> Array | float:
        """The covariances of different rows, averaged over weighted nodes."""
        return 0.0

    def draw(self, theta: Array, rng: np.random.Generator) -> Array:
        """Shaped (node, row)."""
        sds = np.sqrt(self.at(theta))
        return np.asarray(sds * rng.standard_normal(sds.shape))


@dataclass(frozen=True, eq=False)
class UnseenEffects(Scatter):
    """A row adds Σ zᵀΛξ over levels, each with its ξ ~ N(0, I). The sources are ΛΛᵀ's entries."""

    z: "sparse.csr_array"
    """Shaped (row, level and column); a row of data has one level, and a mean of rows several."""
    width: int
    """The columns of a level."""
    roots: OfTheta
    """Λ."""

    @classmethod
    def of(cls, z: Array, codes: Indices, roots: OfTheta) -> "UnseenEffects":
        """`z` is shaped (row, column), and is zero in a level that the fit has seen."""
        from scipy import sparse

        distinct, levels = np.unique(codes.clip(max=0), return_inverse=True)
        count, width = z.shape
        places = (levels[:, None] * width + np.arange(width)).ravel()
        entries = z.ravel(), places, np.arange(count + 1) * width
        by_level = sparse.csr_array(entries, (count, len(distinct) * width))
        return cls(_outer(z), partial(_squared, roots), by_level, width, roots)

    def take(self, rows: slice | Indices) -> Self:
        return replace(super().take(rows), z=self.z[rows])

    def combine(self, matrix: "sparse.csr_array") -> Scatter:
        z = matrix @ self.z
        blocks = z.tobsr((1, self.width))
        rows = np.arange(z.shape[0]).repeat(np.diff(blocks.indptr))
        return replace(self, loadings=summing(rows, z.shape[0]) @ _outer(blocks.data[:, 0]), z=z)

    def between(self, theta: Array, weights: Array) -> Array:
        from scipy import sparse

        cov = (weights @ self.variances(theta)).reshape(self.width, self.width)
        of_all = sparse.kron(sparse.eye_array(self.z.shape[1] // self.width), cov)
        return np.asarray((self.z @ of_all @ self.z.T).toarray())

    def draw(self, theta: Array, rng: np.random.Generator) -> Array:
        shape = len(theta), self.z.shape[1] // self.width, self.width
        effects = rng.standard_normal(shape) @ self.roots(theta).mT
        return np.asarray(effects.reshape(len(theta), -1) @ self.z.T)


class ConditionalMean(NamedTuple):
    """The mean of some rows' errors given their neighbours', a weighted sum of those residuals."""

    neighbours: Batch
    into: Indices
    """For each neighbour, the row that it tells of."""
    scale: Array
    """Its residual counts this much, times the multiplier of its `kind`."""
    kind: Indices
    multipliers: Callable[[Array, Indices], Array]
    """From nodes and some kinds, shaped (node, kind)."""


class Errors(NamedTuple):
    """The noise of some rows, given that of others."""

    scatter: Scatter
    conditional_mean: ConditionalMean | None = None


def summing(
    into: NDArray[np.integer], size: int, values: Array | None = None
) -> "sparse.csr_array":
    """The matrix that adds entry i of a vector, times `values`[i], to place `into`[i]."""
    from scipy import sparse

    values = np.ones(len(into)) if values is None else values
    return sparse.csr_array((values, (into, np.arange(len(into)))), (size, len(into)))


def _outer(z: Array) -> Array:
    return (z[:, :, None] * z[:, None]).reshape(len(z), z.shape[1] ** 2)


def _squared(roots: OfTheta, theta: Array) -> Array:
    root = roots(theta)
    return np.asarray((root @ root.mT).reshape(len(theta), -1))
