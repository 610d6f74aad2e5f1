"""A Gaussian process with a Matérn kernel, in independent copies that share its length.

    A = p(r)·e^(−r),    r = √(2ν) · distance / length,

where p is 1, 1 + r or 1 + r + r²/3, for ν of ½, 3/2 or 5/2.

Source: Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006), 4.2.1.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import gammainc

from linbayes.models.array_api import namespace
from linbayes.models.related.among import Elsewhere
from linbayes.models.related.kernel import NUGGET, Kernel, distances
from linbayes.models.related.kriging import NewSites
from linbayes.models.scatter import OfTheta
from linbayes.models.types import Array, Indices

#: Further apart than this, a correlation is under 1e-30. Smaller ones would end in subnormal
#: products, which take a hundred times as long.
MAX_RANGE = 80.0

#: Sites that are closer than this share of their span are not neighbours, but all but the same.
MIN_SPACING = 1e-4


class Matern(Kernel):
    def __init__(self, copies: Indices, coordinates: Array, nu: float) -> None:
        """Of each level. `copies` are any whole numbers."""
        self.coordinates, self.nu, self.differentiable = coordinates, nu, nu > 1
        #: Each block's copy.
        self.copies, blocks = np.unique(copies, return_inverse=True)
        super().__init__(blocks, f"a Matérn process (nu={nu}) with sd {{tau}} and {{length}}")
        #: For each stack, the distances within its distinct blocks, and which of those each is.
        self._layouts: list[tuple[Array, Indices | slice]] = []
        nearest, span = [], 0.0
        for levels in self.stacks:
            at = coordinates[levels]
            layouts, which = np.unique(at - at[:, :1], axis=0, return_inverse=True)
            shared = 2 * len(layouts) <= len(at)
            own = distances(*[layouts if shared else at] * 2)
            self._layouts.append((own, which if shared else slice(None)))
            nearest.append(np.where(own > 0, own, np.inf).min(axis=2)[self._layouts[-1][1]].ravel())
            span = max(span, float(own.max()))
        if span:
            gaps = np.concatenate(nearest)
            self.distances = max(float(np.median(gaps[gaps < np.inf])), MIN_SPACING * span), span

    @cached_property
    def variances(self) -> Array:
        return np.ones(self.size)

    def correlation(self, apart: Array, log_length: Array, xp: Any = None) -> Array:
        """At some distances, with the nodes as a new first axis."""
        xp = xp or namespace(log_length)
        r: Array = self._scaled(apart, log_length, xp)
        decay: Array = xp.exp(-r)
        if self.nu == 0.5:
            return decay
        return decay * (1 + r if self.nu == 1.5 else 1 + r * (1 + r / 3))

    def variogram(self, apart: Array, log_length: Array) -> Array:
        """1 − `correlation`, with all its digits at the small distances that a slope is over."""
        r = self._scaled(apart, log_length)
        if self.nu == 2.5:
            return np.asarray((gammainc(2, r) + 2 * gammainc(3, r)) / 3)
        return np.asarray(gammainc(self.nu + 0.5, r))

    def roots(self, log_length: Array) -> list[Array]:
        found = []
        for own, which in self._layouts:
            size = own.shape[1]
            A = self.correlation(own, log_length) + np.diag(np.full(size, NUGGET * size))
            found.append(namespace(A).linalg.cholesky(A)[:, which])
        return found

    def covariances(self, levels: Indices, log_length: Any, xp: Any) -> Any:
        return self.correlation(distances(*[self.coordinates[levels]] * 2), log_length, xp)

    def changes(self, log_length: Array) -> list[Array]:
        found = []
        for own, which in self._layouts:
            r = self._scaled(own, log_length)
            falls = 1.0 if self.nu == 0.5 else r if self.nu == 1.5 else r * (1 + r) / 3
            found.append((r * falls * np.exp(-r))[:, which])
        return found

    def elsewhere(
        self, sites: NDArray[np.void], rows: sparse.csr_array, sd: OfTheta, log_length: OfTheta
    ) -> Elsewhere:
        kriged = NewSites.of(self, sites, rows, sd, log_length)
        return Elsewhere(kriged, kriged)

    def _scaled(self, apart: Array, log_length: Array, xp: Any = np) -> Any:
        rates = math.sqrt(2 * self.nu) * xp.exp(-log_length)
        return xp.minimum(rates[:, *[None] * apart.ndim] * apart, MAX_RANGE)
