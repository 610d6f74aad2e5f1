"""Linear functions of the weights: the weights themselves, contrasts, and rows' mean responses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linbayes.models.data.batch import Batch
from linbayes.models.scatter import ConditionalMean, Scatter, summing
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from scipy import sparse

    from linbayes.models.priors.structured import StructuredTerm
    from linbayes.models.related.among import Elsewhere
    from linbayes.models.related.kriging import NewSites

Selection = slice | Indices


@dataclass(frozen=True, eq=False)
class Combinations:
    """fixed · w[fixed] + effects · w[effects], a row for each function."""

    fixed: Array
    effects: "sparse.csr_array | None" = None

    @classmethod
    def of_rows(cls, batch: Batch) -> "Combinations":
        """An unseen level adds nothing. X is not copied."""
        return cls(batch.X, batch.indicators() if batch.groups else None)

    @classmethod
    def of_matrix(cls, matrix: Array, n_fixed: int) -> "Combinations":
        if matrix.shape[1] == n_fixed:
            return cls(matrix)
        from scipy import sparse

        return cls(matrix[:, :n_fixed], sparse.csr_array(matrix[:, n_fixed:]))

    def __len__(self) -> int:
        return len(self.fixed)

    @property
    def n_coef(self) -> int:
        return int(self.fixed.shape[1] + (0 if self.effects is None else self.effects.shape[1]))

    @property
    def matrix(self) -> "sparse.csr_array":
        """Shaped (function, weight)."""
        from scipy import sparse

        fixed = sparse.csr_array(self.fixed)
        return fixed if self.effects is None else sparse.hstack([fixed, self.effects], "csr")

    def take(self, rows: Selection) -> "Combinations":
        return Combinations(self.fixed[rows], None if self.effects is None else self.effects[rows])

    def combine(self, matrix: "sparse.csr_array") -> "Combinations":
        effects = None if self.effects is None else matrix @ self.effects
        return Combinations(matrix @ self.fixed, effects)

    def at(self, weights: Array, theta: Array | None = None) -> Array:
        """The functions' values, with the weights along the last axis. θ plays no part."""
        n_fixed = self.fixed.shape[1]
        values = weights[..., :n_fixed] @ self.fixed.T
        return values if self.effects is None else values + weights[..., n_fixed:] @ self.effects.T

    def combinations(self) -> "Combinations":
        return self


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Some of the weights themselves, with no matrix as large as their number squared."""

    index: Indices
    n_fixed: int
    n_coef: int

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Selection) -> "Coefficients":
        return Coefficients(self.index[rows], self.n_fixed, self.n_coef)

    def combine(self, matrix: "sparse.csr_array") -> Combinations:
        return self.combinations().combine(matrix)

    def at(self, weights: Array, theta: Array | None = None) -> Array:
        return weights[..., self.index]

    def combinations(self) -> Combinations:
        fixed = (self.index[:, None] == np.arange(self.n_fixed)).astype(float)
        if self.n_coef == self.n_fixed:
            return Combinations(fixed)
        from scipy import sparse

        rows = np.flatnonzero(self.index >= self.n_fixed)
        entries = np.ones(len(rows)), (rows, self.index[rows] - self.n_fixed)
        return Combinations(
            fixed, sparse.csr_array(entries, (len(self), self.n_coef - self.n_fixed))
        )


@dataclass(frozen=True, eq=False)
class VaryingCombinations:
    """Functions that depend on θ, as a forecast does: Σ multiplier(θ) · (piece · w + constant)."""

    pieces: Combinations
    constants: Array
    membership: "sparse.csr_array"
    """Shaped (function, piece), with a 1 in each column."""
    kind: Indices
    """Of each piece's multiplier; −1 for a multiplier of 1."""
    of_kinds: Callable[[Array, Indices], Array]

    @classmethod
    def of_rows(cls, own: Combinations, conditional_mean: ConditionalMean) -> "VaryingCombinations":
        """Their `own` x·w, plus a share of each neighbour's residual."""
        from scipy import sparse

        others, n = Combinations.of_rows(conditional_mean.neighbours), len(own)
        others = others.combine(sparse.diags_array(-conditional_mean.scale, format="csr"))
        both = [each.effects for each in (own, others) if each.effects is not None]
        assert conditional_mean.neighbours.y is not None
        return cls(
            Combinations(
                np.vstack([own.fixed, others.fixed]), sparse.vstack(both) if both else None
            ),
            np.append(np.zeros(n), conditional_mean.scale * conditional_mean.neighbours.y),
            summing(np.append(np.arange(n), conditional_mean.into), n),
            np.append(np.full(n, -1), conditional_mean.kind),
            conditional_mean.multipliers,
        )

    def __len__(self) -> int:
        return int(self.membership.shape[0])

    @property
    def n_coef(self) -> int:
        return self.pieces.n_coef

    @property
    def into(self) -> Indices:
        """The function that each piece is of."""
        return np.asarray(self.membership.tocsc().indices, dtype=np.intp)

    def take(self, rows: Selection) -> "VaryingCombinations":
        chosen = self.membership[rows].tocoo()
        at = chosen.col.astype(np.intp)
        return replace(
            self, pieces=self.pieces.take(at), constants=self.constants[at], kind=self.kind[at],
            membership=summing(chosen.row, chosen.shape[0]),
        )  # fmt: skip

    def combine(self, matrix: "sparse.csr_array") -> "VaryingCombinations":
        """The pieces of a result that have the same multiplier become one."""
        from scipy import sparse

        entries, kinds = (matrix @ self.membership).tocoo(), self.kind.max(initial=0) + 2
        keys = entries.row.astype(np.intp) * kinds + self.kind[entries.col] + 1
        keys, place = np.unique(keys, return_inverse=True)
        sums = sparse.csr_array((entries.data, (place, entries.col)), (len(keys), len(self.kind)))
        return replace(
            self, pieces=self.pieces.combine(sums), constants=sums @ self.constants,
            kind=keys % kinds - 1, membership=summing(keys // kinds, matrix.shape[0]),
        )  # fmt: skip

    def multipliers(self, theta: Array) -> Array:
        """Shaped (node, piece)."""
        kinds, place = np.unique(np.append(-1, self.kind), return_inverse=True)
        return np.hstack([np.ones((len(theta), 1)), self.of_kinds(theta, kinds[1:])])[:, place[1:]]

    def at(self, weights: Array, theta: Array) -> Array:
        """The functions' values, from a row of weights for each node."""
        pieces = (self.pieces.at(weights) + self.constants) * self.multipliers(theta)
        return np.asarray(pieces @ self.membership.T)

    def combinations(self) -> Combinations:
        raise TypeError("Functions that depend on θ have no fixed loadings.")


class Kriged(NamedTuple):
    term: "StructuredTerm"
    sites: "NewSites"


@dataclass(frozen=True, eq=False)
class WithNewSites:
    """Functions, plus the means of Gaussian processes at new sites, which depend on θ."""

    others: Combinations | VaryingCombinations
    kriged: tuple[Kriged, ...]

    def __len__(self) -> int:
        return len(self.others)

    @property
    def n_coef(self) -> int:
        return self.others.n_coef

    def take(self, rows: Selection) -> "WithNewSites":
        kriged = (Kriged(term, sites.take(rows)) for term, sites in self.kriged)
        return WithNewSites(self.others.take(rows), tuple(kriged))

    def combine(self, matrix: "sparse.csr_array") -> "WithNewSites":
        kriged = (Kriged(term, sites.combine(matrix)) for term, sites in self.kriged)
        return WithNewSites(self.others.combine(matrix), tuple(kriged))

    def at(self, weights: Array, theta: Array) -> Array:
        means = (sites.mean(weights[:, term.index], theta) for term, sites in self.kriged)
        return sum(means, self.others.at(weights, theta))

    def combinations(self) -> Combinations:
        raise TypeError("Functions that depend on θ have no fixed loadings.")


Functions = Combinations | Coefficients | VaryingCombinations | WithNewSites


def of_rows(
    batch: Batch,
    conditional_mean: ConditionalMean | None = None,
    elsewhere: "Mapping[StructuredTerm, Elsewhere] | None" = None,
) -> Combinations | VaryingCombinations | WithNewSites:
    """Each row's mean response, given any neighbours, and with its effects at any new sites."""
    own, kriged = Combinations.of_rows(batch), []
    for term, (_, mean) in (elsewhere or {}).items():
        if isinstance(mean, Scatter):
            kriged.append(Kriged(term, mean))
        else:
            assert own.effects is not None
            among_effects = summing(term.index - batch.X.shape[1], own.effects.shape[1])
            own = Combinations(own.fixed, own.effects + mean @ among_effects.T)
    found = own if conditional_mean is None else VaryingCombinations.of_rows(own, conditional_mean)
    return WithNewSites(found, tuple(kriged)) if kriged else found
