"""Each kind of `Term` in PyTensor: the root Λ of its prior covariance, and what it reports.

`values` holds the term's hyperparameters as their priors see them, such as sds and partial
correlations. A new kind of term needs one subclass of `SymbolicTerm`, with its entry in `KINDS`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from linbayes.models.priors.correlated import CorrelatedTerm
from linbayes.models.priors.structured import Length, StructuredTerm
from linbayes.models.priors.tensor import TensorTerm
from linbayes.models.priors.terms import FlatTerm, ScaledTerm, Term
from linbayes.models.pymc.among import Independent, SymbolicAmong, SymbolicKernel, SymbolicMarkov
from linbayes.models.related.kernel import Kernel
from linbayes.models.related.markov import Markov


class SymbolicRoot(NamedTuple):
    """Λ = matrix · diag(sds), of size k × k. The methods take a column for each level."""

    sds: Tensor
    matrix: Tensor | None = None
    inverse: Tensor | None = None
    log_volume: Tensor | float = 0.0
    """log |matrix|."""

    def colour(self, xi: Tensor) -> Tensor:
        scaled = self.sds[:, None] * xi
        return scaled if self.matrix is None else self.matrix @ scaled

    def whiten(self, u: Tensor) -> Tensor:
        return (u if self.inverse is None else self.inverse @ u) / self.sds[:, None]

    @property
    def log_determinant(self) -> Tensor:
        return pt.log(self.sds).sum() + self.log_volume

    @property
    def precision(self) -> Tensor:
        """(ΛΛᵀ)⁻¹."""
        if self.inverse is None:
            return pt.diag(self.sds**-2)
        whitening = self.inverse / self.sds[:, None]
        return whitening.T @ whitening

    @property
    def precision_diagonal(self) -> Tensor:
        return self.sds**-2 if self.inverse is None else self.sds**-2 @ self.inverse**2


@dataclass(frozen=True)
class SymbolicTerm[T: Term](ABC):
    term: T

    @abstractmethod
    def root(self, values: Tensor, sigma: Tensor) -> SymbolicRoot: ...

    def among(self, values: Tensor) -> SymbolicAmong:
        return Independent(self.term.free_levels, self.term.flat)

    def report(self, values: Tensor) -> Tensor:
        """What results show, as `Term.report` does."""
        return values

    @property
    def prefixes(self) -> list[str]:
        """For each value, what sets its name apart from the reported one's; "" if they are one."""
        return [""] * len(self.term.hyperparameters)

    def as_written(self) -> T:
        """The term for a user's own prior on its scales, which means the reported ones."""
        return self.term


class _SymbolicScaled(SymbolicTerm[ScaledTerm]):
    def root(self, values: Tensor, sigma: Tensor) -> SymbolicRoot:
        term = self.term
        sds, matrix = pt.as_tensor(term.root.sds[: term.width]), term.root.matrix
        if term.scales:
            sds *= (values if len(term.scales) > 1 else values[0]) ** term.exponent
        if term.times_sigma:
            sds *= sigma
        if matrix is None:
            return SymbolicRoot(sds)
        inverse, log_volume = np.linalg.inv(matrix), np.linalg.slogdet(matrix)[1]
        return SymbolicRoot(sds, pt.as_tensor(matrix), pt.as_tensor(inverse), log_volume)


class _SymbolicCorrelated(SymbolicTerm[CorrelatedTerm]):
    def root(self, values: Tensor, sigma: Tensor) -> SymbolicRoot:
        """Λ = U · diag(τ) · L, entry by entry, which compiles to a single short loop."""
        rows, k, centre = self._centred_root(values), self.term.width, self.term.centre
        inverse = np.zeros((k, k), dtype=object)
        for i in range(k):  # forward substitution
            inverse[i, i] = 1 / rows[i, i]
            for j in range(i):
                inverse[i, j] = -(rows[i, j:i] @ inverse[j:i, j]) * inverse[i, i]
        log_volume = sum(map(pt.log, rows.diagonal()))
        if centre is not None:
            inverse += np.outer(inverse[:, 0], centre)
        return SymbolicRoot(pt.ones(k), self._moved_back(rows), _stacked(inverse), log_volume)

    def report(self, values: Tensor) -> Tensor:
        rows = self._moved_back(self._centred_root(values))
        sds, (j, i) = pt.sqrt((rows**2).sum(axis=1)), np.triu_indices(self.term.width, 1)
        correlations = (rows[j] * rows[i]).sum(axis=1) / (sds[j] * sds[i])
        unknown = np.array(self.term.unknown, dtype=np.intp)
        return pt.concatenate([sds[unknown], correlations.clip(-1, 1)])

    @property
    def prefixes(self) -> list[str]:
        moved = "" if self.term.centre is None else "centred_"
        sds = [moved * (i == 0) for i in self.term.unknown]
        pairs = combinations(range(self.term.width), 2)
        return [*sds, *("partial_" if j else moved for j, _ in pairs)]

    def as_written(self) -> CorrelatedTerm:
        return replace(self.term, centre=None)

    def _centred_root(self, values: Tensor) -> np.ndarray[Any, Any]:
        """diag(τ) · L, as an array of scalar tensors."""
        k, each = self.term.width, (values[n] for n in range(len(self.term.hyperparameters)))
        left = [np.float64(sd) if isinstance(sd, float) else next(each) for sd in self.term.sds]
        rows = np.zeros((k, k), dtype=object)
        for partial, (j, i) in zip(each, combinations(range(k), 2), strict=True):
            rows[i, j] = partial * left[i]
            left[i] = left[i] * pt.sqrt(1 - partial**2)
        for i in range(k):
            rows[i, i] = pt.as_tensor(left[i])
        return rows

    def _moved_back(self, rows: np.ndarray[Any, Any]) -> Tensor:
        """U · rows."""
        if self.term.centre is not None:
            rows = np.vstack([rows[0] - self.term.centre @ rows, rows[1:]])
        return _stacked(rows)


class _SymbolicTensor(SymbolicTerm[TensorTerm]):
    def root(self, values: Tensor, sigma: Tensor) -> SymbolicRoot:
        unknown = (values[k] for k in range(len(self.term.hyperparameters)))
        taus = (sd if isinstance(sd, float) else next(unknown) for sd in self.term.sds)
        parts = (own.shares / tau**2 for own, tau in zip(self.term.margins, taus, strict=True))
        return SymbolicRoot(pt.as_tensor(sum(parts)) ** -0.5)


class _SymbolicStructured(SymbolicTerm[StructuredTerm]):
    """The values are those of the term `within`, and then any unknown length."""

    def root(self, values: Tensor, sigma: Tensor) -> SymbolicRoot:
        return symbolic(self.term.within).root(values, sigma)

    def among(self, values: Tensor) -> SymbolicAmong:
        among, length = self.term.among, self.term.length
        if isinstance(among, Markov):
            return SymbolicMarkov(among)
        assert isinstance(among, Kernel)
        if isinstance(length, Length):
            return SymbolicKernel(among, values[-1])
        return SymbolicKernel(among, None if length is None else pt.as_tensor(np.float64(length)))

    def report(self, values: Tensor) -> Tensor:
        count = len(self.term.within.hyperparameters)
        return pt.concatenate([symbolic(self.term.within).report(values[:count]), values[count:]])

    @property
    def prefixes(self) -> list[str]:
        return symbolic(self.term.within).prefixes + [""] * isinstance(self.term.length, Length)

    def as_written(self) -> StructuredTerm:
        return replace(self.term, within=symbolic(self.term.within).as_written())


def _stacked(entries: np.ndarray[Any, Any]) -> Tensor:
    return pt.stack([pt.as_tensor(each, dtype="float64") for each in entries.flat]).reshape(
        entries.shape
    )


KINDS: dict[type[Term], type[SymbolicTerm[Any]]] = {
    ScaledTerm: _SymbolicScaled,
    FlatTerm: _SymbolicScaled,
    CorrelatedTerm: _SymbolicCorrelated,
    TensorTerm: _SymbolicTensor,
    StructuredTerm: _SymbolicStructured,
}


def symbolic(term: Term) -> SymbolicTerm[Any]:
    return KINDS[type(term)](term)
