"""The `Term` seam: some weights, and the root Λ(θ) of their prior covariance.

    u[index] = location[index] + Λ(θ) · ξ,    ξ ~ N(0, I).

The effects of a group term repeat one k × k root for each level. Any other term is one level.
Levels are independent, unless the term gives a covariance A among them. Then each of the k columns
of ξ is N(0, A), and the effects have the covariance ΛΛᵀ ⊗ A.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from linbayes.models.array_api import namespace
from linbayes.models.priors.hyperparameters import Hyperparameter, Scale, coordinates_of, values_of
from linbayes.models.priors.recentring import Recentring
from linbayes.models.related.among import Among
from linbayes.models.statistics.factor import Statistics
from linbayes.models.types import LOG_2PI, Array, Indices

#: An imaginary step this small gives a derivative to rounding, since nothing is subtracted.
COMPLEX_STEP = 1e-30


class Root(NamedTuple):
    """Λ = matrix · diag(sds), perhaps one for each node along a leading axis.

    The methods take stacks of row vectors, shaped (..., row, k).
    """

    sds: Array
    matrix: Array | None = None

    @classmethod
    def of(cls, root: Array) -> "Root":
        """From standard deviations, or from a square matrix."""
        return cls(root) if root.ndim == 1 else cls(np.ones(len(root)), root)

    def load(self, rows: Array) -> Array:
        """rows · Λ: loadings on u as loadings on ξ."""
        return (rows if self.matrix is None else rows @ self.matrix) * self.sds[..., None, :]

    def colour(self, xi: Array) -> Array:
        """Λξ for each row."""
        scaled = xi * self.sds[..., None, :]
        return scaled if self.matrix is None else scaled @ self.matrix.mT

    def whiten(self, u: Array) -> Array:
        """Λ⁻¹u for each row."""
        scaled = u if self.matrix is None else u @ np.linalg.inv(self.matrix).mT
        return scaled / self.sds[..., None, :]

    @property
    def dense(self) -> Array:
        matrix = np.eye(self.sds.shape[-1]) if self.matrix is None else self.matrix
        return matrix * self.sds[..., None, :]

    @property
    def variances(self) -> Array:
        """The diagonal of ΛΛᵀ."""
        if self.matrix is None:
            return self.sds**2
        return np.asarray(np.vecdot(self.matrix**2, self.sds[..., None, :] ** 2))


class LogPrior(NamedTuple):
    """log p(u | θ) at each point, and its derivatives."""

    value: Array
    by_weights: Array
    by_coordinates: Array
    by_log_sigma: Array


class Bend(NamedTuple):
    """Each row adds its multiplier times a path of `models.bends`, at its overhang."""

    overhangs: Array
    multipliers: Array
    weight: int
    """Which of the term's weights has the variance that the path has for τ²."""


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """In every method, t is shaped (node, own hyperparameter) and log σ (node,)."""

    index: Indices
    """Along the coefficients. For a group term, all levels of its first column come first."""
    groupings: tuple[int, ...] = field(default=(), kw_only=True)
    """Which of the design's groupings are its columns; none for fixed weights."""
    recentring: Recentring | None = field(default=None, kw_only=True)
    """Coordinates in which its hyperparameters are easier to integrate."""
    penalty: bool = field(default=False, kw_only=True)
    """Whether it shrinks columns of X as a smooth does, apart from the prior on the weights."""

    flat = False

    @property
    def structural(self) -> bool:
        """Whether it is part of the model, as group effects are, and no belief about a weight."""
        return self.penalty or bool(self.groupings)

    @property
    def width(self) -> int:
        """k."""
        return len(self.groupings) or len(self.index)

    @property
    @abstractmethod
    def hyperparameters(self) -> tuple[Hyperparameter, ...]: ...

    @abstractmethod
    def root_at(self, t: Array, log_sigma: Array) -> Root: ...

    @property
    def among_levels(self) -> Among | None:
        """A, for a group term whose levels are not independent."""
        return None

    def bends(self, along: NDArray[np.void]) -> Iterator[Bend]:
        """What a `penalty` adds past the fitted range. `along` is `Batch.along` for its margins."""
        yield Bend(along["overhang"][:, 0], along["multiplier"][:, 0], 0)

    @property
    def free_levels(self) -> int:
        """Their number, less that of any constraints on them."""
        return len(self.index) // self.width

    def total_covariance(self, statistics: Statistics) -> Recentring | None:
        """Coordinates for its hyperparameters and σ, if the data cannot tell σ from them."""
        return None

    def report(self, t: Array) -> Array:
        """The values that results show for its hyperparameters."""
        return values_of(self.hyperparameters, t)

    def coordinates(self, values: Array) -> Array:
        """The inverse of `report`."""
        return coordinates_of(self.hyperparameters, values)

    @property
    def reports_separately(self) -> bool:
        """Whether each reported value depends on its own coordinate alone."""
        return True

    @property
    def relative_to_sigma(self) -> bool:
        """Whether Λ is a multiple of σ."""
        return False

    @abstractmethod
    def scaled_columns(self, norms: Array) -> list[tuple[Array, float]]:
        """For each of its leading hyperparameters that is a scale, roughly where that matters.

        From the norms of all the columns: the norms of those that it multiplies, and its power.
        """

    def log_density(self, u: Array, t: Array, log_sigma: Array) -> Array:
        """The value of `log_prior`, in the library of u. So `root_at` keeps to the array API."""
        return self._whitened(u, t, log_sigma)[0]

    def log_prior(self, u: Array, t: Array, log_sigma: Array) -> LogPrior:
        """At u − location, shaped (point, weight). With ξ = Λ⁻¹u for each of L free levels,

        log p = −L · log|Λ| − ½·k·log|A| − ½ tr(ξA⁻¹ξᵀ) + constant,

        and a change in Λ changes that by tr(Λ⁻¹ dΛ (ξA⁻¹ξᵀ − L · I)).
        """
        k, arguments = self.width, np.column_stack([t, log_sigma])
        value, inverse, xi = self._whitened(u, t, log_sigma)
        by_xi, by_t = self._kernel_slopes(xi, t)
        by_root = -inverse.mT @ (by_xi @ xi.mT + self.free_levels * np.eye(k))
        slopes = np.empty(arguments.shape)
        for i, step in enumerate(1j * COMPLEX_STEP * np.eye(arguments.shape[1])):
            moved = arguments + step
            change = self.root_at(moved[:, :-1], moved[:, -1]).dense.imag / COMPLEX_STEP
            slopes[:, i] = (by_root * change).sum(axis=(1, 2))
        by_weights = (inverse.mT @ by_xi).reshape(u.shape)
        return LogPrior(value, by_weights, slopes[:, :-1] + by_t, slopes[:, -1])

    def _log_kernel(self, xi: Array, t: Array) -> Array:
        """−½·k·log|A| − ½ tr(ξA⁻¹ξᵀ), for ξ shaped (point, k, level)."""
        return -(xi**2).sum((1, 2)) / 2

    def _kernel_slopes(self, xi: Array, t: Array) -> tuple[Array, Array]:
        """Of that, by ξ and by t."""
        return -xi, np.zeros(t.shape)

    def _whitened(self, u: Array, t: Array, log_sigma: Array) -> tuple[Array, Array, Array]:
        """log p, Λ⁻¹ and ξ. Where rounding makes Λ singular, log p is −∞."""
        xp, k, root = namespace(u), self.width, self.root_at(t, log_sigma).dense
        levels, log_volume = self.free_levels, xp.linalg.slogdet(root)[1]
        regular = xp.isfinite(log_volume)
        inverse = xp.linalg.inv(xp.where(regular[:, None, None], root, np.eye(k)))
        xi = inverse @ u.reshape(len(u), k, len(self.index) // k)
        value = -levels * (log_volume + k * LOG_2PI / 2) + self._log_kernel(xi, t)
        return xp.where(regular, value, -np.inf), inverse, xi


@dataclass(frozen=True, eq=False)
class ScaledTerm(Term):
    """Λ = `root` · diag(scales^exponent), times σ if `times_sigma`."""

    root: Root
    """Over all the weights, also of a group term."""
    scales: tuple[Scale, ...] = ()
    """None, one for the whole term, or one for each weight, as under ARD."""
    times_sigma: bool = False
    exponent: float = 1.0

    @classmethod
    def of(
        cls, index: Indices, root: Array, scale: Scale | float = 1.0, exponent: float = 1.0
    ) -> "ScaledTerm":
        """A scale that is known becomes part of the root."""
        if isinstance(scale, Scale):
            return cls(index, Root.of(root), (scale,), exponent=exponent)
        return cls(index, Root.of(root * scale**exponent))

    @property
    def hyperparameters(self) -> tuple[Scale, ...]:
        return self.scales

    @property
    def relative_to_sigma(self) -> bool:
        return self.times_sigma

    @property
    def correlated(self) -> bool:
        return self.root.matrix is not None

    def root_at(self, t: Array, log_sigma: Array) -> Root:
        sds = self.root.sds[: self.width] * namespace(t).exp(self._log_multiple(t, log_sigma))
        return Root(sds, self.root.matrix)

    def scaled_columns(self, norms: Array) -> list[tuple[Array, float]]:
        if not self.scales:
            return []
        sizes = norms[self.index] * np.sqrt(self.root.variances)
        return [(own, self.exponent) for own in sizes.reshape(len(self.scales), -1)]

    def without(self, index: Indices) -> "ScaledTerm":
        """The marginal prior of the weights other than those at `index`."""
        kept = ~np.isin(self.index, index)
        root = Root(self.root.sds[kept])
        if self.correlated:
            root = Root.of(np.linalg.qr(self.root.dense[kept].T, mode="r").T)
        scales = self.scales
        if self.scales and self.scales[0].label is not None and not self.groupings:
            scales = tuple(scale for scale, keep in zip(scales, kept, strict=True) if keep)
        return replace(self, index=self.index[kept], root=root, scales=scales)

    def log_density(self, u: Array, t: Array, log_sigma: Array) -> Array:
        return self.log_prior(u, t, log_sigma).value

    def log_prior(self, u: Array, t: Array, log_sigma: Array) -> LogPrior:
        """As for any term, but in time linear in the weights where the root is diagonal."""
        (inverse, log_volume), log_multiple = self._inverse, self._log_multiple(t, log_sigma)
        shrink = namespace(u).exp(-log_multiple) / self.root.sds
        xi = (u if inverse is None else u @ inverse.T) * shrink
        value = -(log_multiple + (xi**2 + LOG_2PI) / 2).sum(axis=1) - log_volume
        pull, excess = -xi * shrink, xi**2 - 1
        total = excess.sum(axis=1, keepdims=True)
        by_t = self.exponent * (excess if t.shape[1] > 1 else total[:, : t.shape[1]])
        by_u = pull if inverse is None else pull @ inverse
        return LogPrior(value, by_u, by_t, total[:, 0] * self.times_sigma)

    def _log_multiple(self, t: Array, log_sigma: Array) -> Array:
        return log_sigma[:, None] * self.times_sigma + (self.exponent * t if self.scales else 0.0)

    @cached_property
    def _inverse(self) -> tuple[Array | None, float]:
        """Of the root's matrix; and the log determinant of the whole root."""
        sds, matrix = self.root
        if matrix is None:
            return None, float(np.log(sds).sum())
        return np.linalg.inv(matrix), float(np.log(sds).sum() + np.linalg.slogdet(matrix)[1])


@dataclass(frozen=True, eq=False)
class FlatTerm(ScaledTerm):
    """Density 1: ξ has no prior, and the root sets only its units."""

    flat = True

    @classmethod
    def at(cls, index: Indices) -> "FlatTerm":
        return cls(index, Root(np.ones(len(index))))

    def log_prior(self, u: Array, t: Array, log_sigma: Array) -> LogPrior:
        nothing = np.zeros(len(u))
        return LogPrior(nothing, np.zeros(u.shape), np.zeros(t.shape), nothing)
