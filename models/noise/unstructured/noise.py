"""Errors with any covariance Σ = diag(σ)·R·diag(σ) among the visits of a subject.

R has the prior LKJ(1). A subject's missed visits drop out of Σ, which is right if they are missing
at random. With u the coefficients of each visit's standardised residual on the earlier ones that
the subject has, its precision matrix is Q = Σ u·uᵀ, and log |Q| = −2·Σ log(the residuals' sds).
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import ClassVar

import numpy as np

from linbayes.models.array_api import namespace
from linbayes.models.data.batch import Batch, concatenate
from linbayes.models.data.noise_columns import ErrorStructure
from linbayes.models.design.base import Design, Grouping
from linbayes.models.noise.base import (
    MAX_LOG,
    IndependentNoise,
    Noise,
    StratifiedNoise,
    Tensor,
    Tensors,
    by_kind,
    relative_variances,
)
from linbayes.models.noise.correlated_errors import CorrelatedErrors, bare, distinct
from linbayes.models.noise.unstructured.regressions import (
    Regressions,
    Residuals,
    before,
    members,
    on_earlier_visits,
    visits_of,
)
from linbayes.models.noise.unstructured.statistics import (
    OTHER,
    PATTERN,
    VisitStatistics,
    patterns_of,
    subjects_of,
)
from linbayes.models.priors.correlated import LKJ, CorrelatedTerm, ErrorCorrelation
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.priors.recentring import PrecisionFactor, Recentring, cholesky_factors
from linbayes.models.scatter import ConditionalMean, Errors, Scatter, summing
from linbayes.models.statistics.factor import PartKinds, Statistics
from linbayes.models.statistics.parts import Parts
from linbayes.models.statistics.reduce import Reduce
from linbayes.models.types import Array, Indices, Mask

#: Regressions take so many numbers at a time, which stay in the processor's cache.
BLOCK_ENTRIES = 2**17

#: A rough correlation matrix has no eigenvalue below this. Parts cancel to about its inverse.
MIN_EIGENVALUE = 1e-6

#: For each visit. With fewer, the posterior of Σ is far from normal: eight visits on 24 subjects
#: take many times as long as on 300.
FEW_SUBJECTS = 5


@dataclass(frozen=True)
class Unstructured(ErrorStructure):
    """Errors with any covariance among the visits of a subject, for ``errors=``.

    Each visit has its own `sigma`, and each two have their own `corr`.

    Parameters
    ----------
    visit
        The column of visits. A subject may miss any of them.
    by
        The column that tells the subjects apart.
    """

    visit: str
    by: str

    roles: ClassVar = {"strata": "visit", "series": "by"}

    def __post_init__(self) -> None:
        if not (isinstance(self.visit, str) and isinstance(self.by, str)):
            raise TypeError(
                "Unstructured takes the names of columns, as in lb.Unstructured('visit', by='id'). "
                "For subjects that two columns define, join them in one."
            )
        if self.visit == self.by:
            raise ValueError(
                f"Unstructured needs one column for the visit and another for by, not {self}."
            )


@dataclass(frozen=True)
class UnstructuredNoise(Noise):
    """t holds the partial correlations' arctanh, and then the log of each visit's σ."""

    marginal: StratifiedNoise
    design: Design = field(compare=False)
    patterns: tuple[int, ...]
    """Those of the fit, in order."""
    correlated = runs_in_time = True
    perfect_fits = (
        " Under Unstructured, a visit whose residuals follow from those of others, as when values "
        "are carried forward, leaves no posterior: drop it."
    )

    @classmethod
    def reducer(cls, design: Design) -> Reduce:
        return partial(VisitStatistics.of, design)

    @classmethod
    def restore(
        cls, design: Design, whole: Statistics, parts: Parts, kept: Batch | None
    ) -> Statistics:
        patterns = {key[-1] for key in parts if 0 < key[-1] < 2 ** len(design.strata)}
        pairs = ((p, combinations_with_replacement(visits_of(p), 2)) for p in patterns)
        if set(parts) != {(j, k, pattern) for pattern, own in pairs for j, k in own}:
            raise ValueError("its parts are not those of visits")
        return VisitStatistics(whole, parts, design=design, closed=np.arange(len(design.series)))

    @classmethod
    def of(cls, marginal: IndependentNoise, statistics: Statistics) -> Noise:
        assert isinstance(marginal, StratifiedNoise)
        assert isinstance(statistics, VisitStatistics)
        patterns = np.unique(statistics.kinds.keys[:, PATTERN])
        return cls(marginal, statistics.design, tuple(patterns.tolist()))

    @classmethod
    def covers(cls, design: Design, grouping: Grouping) -> bool:
        """An independent effect for each subject, or a process along the visits in each."""
        noise = design.noise
        own = set(grouping.along) == {noise.strata} if grouping.along else grouping.relate is None
        return own and grouping.columns == (noise.series,)

    def reduce(self, batch: Batch, absorbed: int | None) -> Statistics:
        return VisitStatistics.of(self.design, batch, absorbed)

    @property
    def size(self) -> int:
        """The number of visits."""
        return len(self.marginal.sigmas)

    @cached_property
    def correlations(self) -> CorrelatedTerm:
        names = tuple(str(sigma.label) for sigma in self.marginal.sigmas)
        return CorrelatedTerm(np.arange(self.size), (1.0,) * self.size, LKJ(1), names)

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        own = (ErrorCorrelation(**asdict(each)) for each in self.correlations.hyperparameters)
        return *own, *self.marginal.sigmas

    def describe(self) -> list[str]:
        among = f"among the errors of each {self.design.noise.series}"
        return [*self.marginal.describe(), f"corr ~ {self.correlations.prior!r}, {among}"]

    def log_sigma(self, t: Array) -> Array:
        return self.marginal.log_sigma(t[:, -self.size :])

    def precisions(self, t: Array, kinds: PartKinds) -> Array:
        xp, (j, k, _) = namespace(t), kinds.keys.T
        found, held, pattern = self._on_earlier(t, kinds)
        u = found.coefficients.reshape(*held.shape, self.size, len(t)) * held[:, :, None, None]
        Q = xp.einsum("pijn,pikn->pjkn", u, u)
        entries = xp.where((j == k)[:, None], Q.sum(axis=2)[pattern, j], -4 * Q[pattern, j, k])
        precisions: Array = entries.T
        return precisions

    def log_determinant(self, t: Array, kinds: PartKinds) -> Array:
        found, held, pattern = self._on_earlier(t, kinds)
        counts = np.bincount(pattern * self.size + kinds.stratum, kinds.n, held.size)
        logs: Array = 2 * counts @ namespace(t).log(found.sds)
        return logs

    def estimate(self, squares: Array, kinds: PartKinds) -> Array:
        """Each correlation is that of the subjects with both visits, shrunk until they agree."""
        (j, k, patterns), shape = kinds.keys.T, (self.size, self.size)
        beside = np.zeros(shape)  # the squares of visit j, in subjects that have visit k too
        np.add.at(beside, j, (squares * (j == k))[:, None] * members(patterns, self.size))
        differences = np.bincount(j * self.size + k, squares * (j < k), beside.size).reshape(shape)
        products, norms = (beside + beside.T) / 2 - 2 * (differences + differences.T), beside**0.5
        R = np.divide(products, norms * norms.T, out=np.eye(self.size), where=norms * norms.T > 0)
        # A negative eigenvalue shows how far off the correlations are.
        least, floor = np.linalg.eigvalsh(R)[0], max(self.size / kinds.n.sum(), MIN_EIGENVALUE)
        pairs = R[np.triu_indices(self.size, 1)] / (1 + max(max(floor, -least) - least, 0.0))
        angles = self.correlations.coordinates(pairs[None])[0]
        return np.append(angles, self.marginal.estimate(squares, kinds))

    def recentring(self, t: Array) -> Recentring:
        return PrecisionFactor.about(self._root(t[None], 0.0)[:, :, 0])

    def neighbours(
        self, batch: Batch, fitted: Statistics, batches: Callable[[], Iterator[Batch]]
    ) -> Batch | None:
        """All the fitted rows of the same subjects."""
        assert isinstance(fitted, VisitStatistics)
        subjects, source = subjects_of(batch), iter(fitted.held)
        if np.isin(subjects, fitted.closed).any():
            source = batches()
        found = [
            replace(rows, labels=None).take(np.flatnonzero(np.isin(subjects_of(rows), subjects)))
            for rows in source
        ]
        return concatenate(found) if any(found) else None

    def errors(self, batch: Batch, fitted: Statistics | None) -> Errors:
        """Given the subject's fitted visits. A row at one of those is of a new subject."""
        if batch.series is None:
            return self.marginal.errors(batch, fitted)
        known = None if fitted is None else batch.neighbours
        given = self._given(batch, known)
        alone, conditional_mean = self._conditioned(batch, given, known)
        chain = distinct(batch.series, given)[1]
        scatter = VisitErrors(alone.loadings, alone.variances, bare(batch), chain, given, self)
        return Errors(scatter, conditional_mean)

    def errors_given_others(self, batch: Batch) -> Errors:
        return self._conditioned(batch, patterns_of(batch) ^ (1 << batch.stratum), batch)

    def innovations(self, batch: Batch, errors: Array, theta: Array) -> Array:
        """Each error less its regression on the subject's earlier visits."""
        kinds, kind = distinct(before(patterns_of(batch), batch.stratum), batch.stratum)
        unit = np.hstack([self.own(theta)[:, : -self.size], np.zeros((1, self.size))])
        u = Regressions(*kinds.T).at(self._root(unit, 0.0)).coefficients[kind, :, 0]
        by_subject = np.zeros((subjects_of(batch).max() + 1, self.size))
        by_subject[batch.series, batch.stratum] = errors
        return np.asarray(np.vecdot(u, by_subject[batch.series]))

    @property
    def slow_to_integrate(self) -> str:
        if (subjects := len(self.design.series)) >= FEW_SUBJECTS * self.size:
            return ""
        return (
            f"{subjects} subjects say little of a covariance among {self.size} visits, which makes "
            f"its integral slow. Give tolerance=0.05; or take errors=lb.AR1 with sigma_by=, or "
            f"(1|{self.design.noise.series}), which have fewer unknowns."
        )

    def prediction_notes(self, batch: Batch, fitted: Statistics) -> list[str]:
        count = (self._given(batch, batch.neighbours) == 0).sum()
        note = (
            f"{count:,} of the rows are predicted as in a new subject, with no regard to the "
            "fitted residuals, since their subject is new or their visit was fitted."
        )
        return [note] if count else []

    def pymc_columns(self, batch: Batch) -> dict[str, Array | Indices]:
        pattern = np.searchsorted(self.patterns, patterns_of(batch))
        return {"row_subject": subjects_of(batch), "row_pattern": pattern}

    def pymc_given_earlier(
        self, variables: Tensors, mu: Tensor, rows: Tensors
    ) -> tuple[Tensor, Tensor]:
        import pytensor.tensor as pt

        subject, visit, observed = rows["row_subject"], rows["row_stratum"], rows["y_observed"]
        sd = self.marginal.pymc_given_earlier(variables, mu, rows)[1]
        errors = pt.zeros((subject.max() + 1, self.size))[subject, visit].set((observed - mu) / sd)
        whitening, own = self._pymc_whitening(variables), (rows["row_pattern"], visit)
        left = sd / whitening[*own, visit]
        return observed - left * (whitening[own] * errors[subject]).sum(axis=1), left

    def pymc_log_likelihood(self, variables: Tensors, squares: Tensor, kinds: PartKinds) -> Tensor:
        import pytensor.tensor as pt

        j, k, sigma = kinds.stratum, kinds.keys[:, OTHER], variables["sigma"]
        pattern = (kinds.keys[:, PATTERN, None] > np.array(self.patterns)).sum(axis=1)
        whitening = self._pymc_whitening(variables)
        Q = (whitening[:, :, :, None] * whitening[:, :, None]).sum(axis=1) * sigma[:, None] / sigma
        weighted = squares * pt.where(pt.eq(j, k), Q.sum(axis=2)[pattern, j], -4 * Q[pattern, j, k])
        log_volume = (kinds.n * whitening[pattern, j, j].log()).sum()
        return self.marginal.pymc_log_likelihood(variables, weighted, kinds) + log_volume

    def _pymc_whitening(self, variables: Tensors) -> Tensor:
        """For each pattern, the inverse Cholesky factor of R, with I at the visits it lacks."""
        import pytensor.tensor as pt

        (j, k), held = np.triu_indices(self.size, 1), members(np.array(self.patterns), self.size)
        upper = pt.zeros((self.size, self.size))[j, k].set(variables["corr"][: len(j)])
        R = np.eye(self.size) + (upper + upper.T) * (held[:, :, None] & held[:, None])
        return pt.linalg.solve_triangular(pt.linalg.cholesky(R), np.eye(self.size), lower=True)

    def regressed(self, kinds: Indices, pick: Callable[[Residuals], Array], theta: Array) -> Array:
        """What `pick` takes, nodes first, from the regressions of some rows (pattern, visit)."""
        regressions, t = Regressions(*kinds.T), self.own(theta).clip(-MAX_LOG, MAX_LOG)
        step = max(BLOCK_ENTRIES // (regressions.count * self.size), 16)
        blocks = (self._root(t[at : at + step], 0.0) for at in range(0, len(t), step))
        return np.concatenate([pick(regressions.at(root)).T for root in blocks])

    def _root(self, t: Array, log_unit: Array | float) -> Array:
        """Σ's Cholesky factor, shaped (row, column, node)."""
        sds = namespace(t).exp(t.T[-self.size :] - log_unit)
        return cholesky_factors(sds, t.T[: -self.size])

    def _on_earlier(self, t: Array, kinds: PartKinds) -> tuple[Residuals, Mask, Indices]:
        """Each pattern's regressions, and its `members`; and each part's pattern."""
        patterns, pattern = np.unique(kinds.keys[:, PATTERN], return_inverse=True)
        regressions = on_earlier_visits(tuple(patterns.tolist()), self.size)
        found = regressions.at(self._root(t, self.log_sigma(t)))
        return found, members(patterns, self.size), pattern

    def _given(self, batch: Batch, known: Batch | None) -> Indices:
        """For each row, its subject's pattern among the `known` rows; 0 if that holds its visit."""
        if known is None:
            return np.zeros(len(batch), dtype=np.intp)
        patterns = ((_places(batch, known, self.size) >= 0) << np.arange(self.size)).sum(axis=1)
        return np.where(patterns >> batch.stratum & 1, 0, patterns)

    def _conditioned(self, batch: Batch, given: Indices, known: Batch | None) -> Errors:
        """Each row alone, given the `known` rows of its subject at the visits of a pattern."""
        kinds, kind = distinct(given, batch.stratum)
        variances = partial(self.regressed, kinds, _variances)
        scatter = Scatter(by_kind(batch, kind, len(kinds)), variances)
        if known is None or not given.any():
            return Errors(scatter)
        into, visit = members(given, self.size).nonzero()
        neighbours = known.take(_places(batch, known, self.size)[into, visit])
        scale = np.sqrt(relative_variances(batch)[into] / relative_variances(neighbours))
        slopes, own = partial(self._slopes, kinds), kind[into] * self.size + visit
        return Errors(scatter, ConditionalMean(neighbours, into, scale, own, slopes))

    def _slopes(self, kinds: Indices, theta: Array, chosen: Indices) -> Array:
        """Each of the `chosen` is one of the `kinds` of regression, and one of its given visits."""
        kind, visit = np.divmod(chosen, self.size)

        def pick(found: Residuals) -> Array:
            return np.asarray(-found.coefficients[own, visit] * found.sds[own])

        used, own = np.unique(kind, return_inverse=True)
        return self.regressed(kinds[used], pick, theta)


@dataclass(frozen=True, eq=False)
class VisitErrors(CorrelatedErrors):
    """A chain is a subject's rows that have the same pattern `given`."""

    noise: UnstructuredNoise

    def covariances(self, i: Indices, j: Indices) -> Scatter:
        visits, sds = self.rows.stratum, np.sqrt(relative_variances(self.rows))
        kinds, kind = distinct(self.given[i], visits[i], visits[j])

        loadings = summing(kind, len(kinds), sds[i] * sds[j]).T.tocsr()
        both = np.vstack([kinds[:, [0, 1]], kinds[:, [0, 2]]])
        return Scatter(loadings, partial(self.noise.regressed, both, _covariances))

    def draw(self, theta: Array, rng: np.random.Generator) -> Array:
        kinds, kind = distinct(self.given, self.rows.stratum)
        chains, chain = distinct(self.chain)
        roots = self.noise.regressed(kinds, _roots, theta)
        errors = np.zeros((len(theta), len(kind)))
        for column in roots.swapaxes(0, 1):
            errors += column[:, kind] * rng.standard_normal((len(theta), len(chains)))[:, chain]
        return np.asarray(errors * np.sqrt(relative_variances(self.rows)))


def _variances(found: Residuals) -> Array:
    return found.sds**2


def _roots(found: Residuals) -> Array:
    return found.root * found.sds[:, None]


def _covariances(found: Residuals) -> Array:
    """Of each regression in the first half with its like in the second."""
    first, second = np.split(_roots(found), 2)
    return np.asarray((first * second).sum(axis=1))


def _places(batch: Batch, known: Batch, size: int) -> Indices:
    """Shaped (row, visit): which of the `known` rows its subject has there, or −1."""
    subjects, subject = distinct(np.append(subjects_of(known), subjects_of(batch)))
    places = np.full((len(subjects), size), -1)
    places[subject[: len(known)], known.stratum] = np.arange(len(known))
    return places[subject[len(known) :]]
