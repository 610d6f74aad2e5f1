"""A group term whose levels are related: its effects have the covariance ΛΛᵀ ⊗ A.

A `Markov` kind may be intrinsic. `w` then holds all its effects, within constraints Bξ = 0, and
`Term.log_prior` is a density in that subspace's own volume. A solver's `colour` forgets one score
for each constraint, which `whiten` draws. A `Kernel` may be singular to float64, so the solvers
take it only by its root.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.design.base import Grouping
from linbayes.models.priors.hyperparameters import Hyperparameter, Scale, read_scale
from linbayes.models.priors.hyperpriors import LogNormal
from linbayes.models.priors.terms import Root, Term
from linbayes.models.related.among import Among
from linbayes.models.types import Array

#: The default prior of a length has its ends this many sds from its middle.
ENDS = 2.0

#: And at least this sd of the log, since a few even sites say little of the length.
MIN_LENGTH_SD = 1.0


@dataclass(frozen=True)
class Length(Scale):
    """The distance over which a process forgets, with t its log. It multiplies nothing."""

    distances: tuple[float, float] = field(kw_only=True)
    """See `Among.distances`."""

    is_scale = False

    @classmethod
    def of(cls, name: str, among: Among, given: Scale | None = None) -> "Length":
        assert among.distances is not None
        low, high = map(math.log, among.distances)
        usual = LogNormal((low + high) / 2, max((high - low) / 2 / ENDS, MIN_LENGTH_SD))
        hyperprior = usual if given is None else given.hyperprior
        return cls("length", hyperprior, dim="process", label=name, distances=among.distances)

    @property
    def curved_range(self) -> tuple[float, float]:
        return math.log(self.distances[0]), math.log(self.distances[1])

    def smooth(self, t: Array, threshold: float) -> Array:
        return t


@dataclass(frozen=True, eq=False)
class StructuredTerm(Term):
    within: Term
    """The same term with independent levels."""
    among: Among
    length: Length | float | None = None

    @classmethod
    def of(cls, within: Term, among: Among, length: Length | float | None) -> "StructuredTerm":
        groupings, recentring = within.groupings, within.recentring
        return cls(within.index, within, among, length, groupings=groupings, recentring=recentring)

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        own = self.within.hyperparameters
        return (*own, self.length) if isinstance(self.length, Length) else own

    @property
    def among_levels(self) -> Among:
        return self.among

    def log_length(self, t: Array) -> Array:
        if isinstance(self.length, Length):
            return t[:, -1]
        return np.full(len(t), math.log(self.length or 1.0))

    def root_at(self, t: Array, log_sigma: Array) -> Root:
        return self.within.root_at(t[:, : self._count], log_sigma)

    def report(self, t: Array) -> Array:
        return np.hstack([self.within.report(t[:, : self._count]), np.exp(t[:, self._count :])])

    def coordinates(self, values: Array) -> Array:
        own, lengths = values[:, : self._count], values[:, self._count :]
        return np.hstack([self.within.coordinates(own), np.log(lengths)])

    @property
    def reports_separately(self) -> bool:
        return self.within.reports_separately

    def scaled_columns(self, norms: Array) -> list[tuple[Array, float]]:
        """The norms of two combinations: one like all the effects together, and the roughest."""
        found = []
        for sizes, power in self.within.scaled_columns(norms):
            whole = math.sqrt(sizes**2 @ self.among.variances)
            least = sizes.min(initial=whole, where=sizes > 0) * self.among.least_sd
            found.append((np.array([whole, min(least, whole)]), power))
        return found

    @property
    def free_levels(self) -> int:
        return self.among.rank

    def _log_kernel(self, xi: Array, t: Array) -> Array:
        return self.among.log_density(xi, self.log_length(t))

    def _kernel_slopes(self, xi: Array, t: Array) -> tuple[Array, Array]:
        by_xi, by_log_length = self.among.slopes(xi, self.log_length(t))
        return by_xi, by_log_length[:, None] * (np.arange(t.shape[1]) == self._count)

    @property
    def _count(self) -> int:
        return len(self.within.hyperparameters)


def read_lengths(groupings: Sequence[Grouping], length: object) -> dict[str, Length | float]:
    """The argument `length`: one for every process that has a length, or a dict by term."""
    if length is None:
        return {}
    amongs = {g.name: g.among for g in groupings if g.along and g.among and g.among.distances}
    if not amongs:
        raise ValueError("length was given, but the model has no gp() term.")
    by_spelling = {name.replace(" ", ""): name for name in amongs}
    by_term = length if isinstance(length, Mapping) else dict.fromkeys(amongs, length)
    lengths: dict[str, Length | float] = {}
    for key, value in by_term.items():
        if (name := by_spelling.get(str(key).replace(" ", ""))) is None:
            raise ValueError(f"length names {key!r}, but the terms are {listing(list(amongs))}.")
        if (given := read_scale("length", value)) is not None:
            lengths[name] = (
                Length.of(name, amongs[name], given) if isinstance(given, Scale) else given
            )
    return lengths
