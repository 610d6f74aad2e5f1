"""The Gaussians of some `stages` at a rough θ, which EM finds from the matrix G alone.

Related levels are first turned into independent ones, η, by a `RelatedBasis`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from linbayes.models.priors.structured import StructuredTerm
from linbayes.models.priors.terms import Term
from linbayes.models.problem import Problem
from linbayes.models.pymc.bases import RelatedBasis
from linbayes.models.sparsity import is_filled
from linbayes.models.types import Array, Indices

#: The most products that integrating out a grouping may spend on others that cross it.
MAX_FILL = 3e7

#: Diagonals grow by this share, so that rounding leaves every precision positive definite.
JITTER = 1e-12

#: Rounds of EM for the rough θ. It is slow only toward a τ of 0, which it need not reach.
ROUNDS = 8

#: Most of a related term's η are left to their prior, which would stall EM. They count this much,
#: which moves no fixed point; 0 would be MacKay's update, which can reach a τ of 0.
PRIOR_SHARE = 0.01

#: Priors this weak stand for a σ that vanishes, and still outweigh the jitter.
VANISHING = 1e-8


@dataclass(frozen=True)
class EliminationStage:
    """Some terms' weights, as `levels` independent blocks."""

    terms: tuple[Term, ...]
    kind: Literal["constant", "joint", "each weight", "each level", "rotated", "each block"]
    """"constant" does not follow θ, and "each weight" follows it with a marginal for each. Related
    levels are "rotated" by one basis, or by one for "each block" that follows the length."""
    follows_sigma: bool = True
    """Not before related levels, but for a first joint stage: see `stages._in_two_parts`."""

    @property
    def index(self) -> Indices:
        return np.concatenate([term.index for term in self.terms])

    @property
    def levels(self) -> int:
        return self.terms[0].free_levels if self.kind == "each level" or self.related else 1

    @property
    def related(self) -> bool:
        return self.kind in ("rotated", "each block")

    @property
    def free_size(self) -> int:
        return sum(term.width * term.free_levels for term in self.terms)


class StageGaussian(NamedTuple):
    information: Array
    """D, shaped (level, k, k)."""
    coupling: sparse.csr_array
    """C."""
    covariance: Array
    """Of each level, in units of σ²."""
    slope: sparse.csr_array
    """The mean is −slope · [−1, earlier v]."""
    diagonal: Array
    """Of the stage's block of the Schur complement."""
    basis: Array | sparse.csr_array | None
    """Of related levels. Then `information`, `covariance` and `slope` are for η."""


class Rough(NamedTuple):
    """What EM found."""

    conditionals: list[StageGaussian]
    v: Array
    variance: float
    limit: StageGaussian | None
    """Before related levels, the first stage as σ vanishes."""


def levels(term: Term) -> int:
    return len(term.index) // term.width


def at_rough_theta(
    problem: Problem, stages: list[EliminationStage], gram: sparse.csr_array
) -> Rough:
    """The stages' Gaussians, v's mean and σ², by EM from priors that are too wide.

    It ignores the hyperpriors. σ² is RSS / (N − effective weights), as in MacKay, "Bayesian
    Interpolation" (1992), and a term's covariance the mean second moment of its levels.
    """
    n, theta = problem.statistics.n, np.zeros((1, len(problem.hyperparameters)))
    known = not problem.noise_scales.any()
    variance = float(np.exp(2 * problem.log_sigma(theta)[0]) if known else gram[0, 0] / n) or 1.0
    sizes, start = np.split(gram.diagonal()[1:], _ends(stages)), gram[0, 0] + n * variance
    terms = [term for stage in stages for term in stage.terms]
    bases: dict[Term, RelatedBasis] = {
        t: RelatedBasis(t) for t in terms if isinstance(t, StructuredTerm)
    }
    learned = {}
    for term, size in zip(terms, sizes, strict=True):
        if term.hyperparameters:  # at first each column could explain all of y
            variances = term.among_levels.variances if term.among_levels else 1.0
            total = (size.reshape(term.width, -1) * variances).sum(axis=1)
            learned[term] = np.diag(np.where(total > 0, total, 1.0) / start)

    def prior_precision(term: Term) -> Array:
        if term in learned:
            return learned[term]
        root = term.root_at(theta[:, :0], np.log([variance]) / 2).dense.reshape(term.width, -1)
        inverse = np.linalg.inv(root)
        return np.asarray(inverse.T @ inverse * (not term.flat))

    for round_ in range(ROUNDS + 1):
        priors = {term: prior_precision(term) * variance for term in terms}
        conditionals, v, means = _eliminate(gram, stages, priors, bases), np.array([-1.0]), []
        for found in conditionals:
            means.append(mean := -(found.slope @ v))
            if found.basis is not None:
                mean = (mean.reshape(-1, found.basis.shape[1]) @ found.basis.T).ravel()
            v = np.append(v, mean)
        if round_ == ROUNDS:
            break
        for stage, found, mean in zip(stages, conditionals, means, strict=True):
            moments = zip(stage.terms, _second_moments(stage, found, mean, variance), strict=True)
            learned |= {term: _precision_of(term, own) for term, own in moments if term in learned}
        if not known:
            effective = sum(np.vdot(each.covariance, each.information) for each in conditionals)
            variance = max(float(v @ (gram @ v) / max(n - effective, 1.0)), JITTER * variance)
    limit = None
    if bases and stages[0].kind == "joint":
        weak = {
            term: own * VANISHING ** (term not in stages[0].terms) for term, own in priors.items()
        }
        limit = _eliminate(gram, stages, weak, bases)[0]
    return Rough(conditionals, v[1:], variance, limit)


def _ends(stages: list[EliminationStage]) -> Indices:
    """Where to split v by term."""
    return np.cumsum([len(term.index) for stage in stages for term in stage.terms])[:-1]


def _second_moments(
    stage: EliminationStage, found: StageGaussian, mean: Array, variance: float
) -> list[Array]:
    """Each term's, of size k × k, averaged over its levels."""
    if stage.kind == "each level" or stage.related:
        rows, share = mean.reshape(-1, stage.levels), PRIOR_SHARE if stage.related else 1.0
        effective = max(float(np.vdot(found.covariance, found.information)) / len(rows), 0.0)
        total = rows @ rows.T + share * variance * found.covariance.sum(axis=0)
        return [total / (effective + share * (stage.levels - effective))]
    moments, start = [], 0
    for term in stage.terms:
        own, start = slice(start, start + len(term.index)), start + len(term.index)
        block = found.covariance[0, own, own].reshape((term.width, levels(term)) * 2)
        rows = mean[own].reshape(term.width, -1)
        moments.append((rows @ rows.T + variance * np.einsum("albl->ab", block)) / levels(term))
    return moments


def _precision_of(term: Term, moments: Array) -> Array:
    """From second moments. Fixed weights are a single level, so they give just one scale."""
    if term.groupings:
        return np.linalg.inv(jittered(moments))
    at_zero = term.root_at(np.zeros((1, len(term.hyperparameters))), np.zeros(1)).dense
    inverse = np.linalg.inv(at_zero.reshape(moments.shape))
    return np.asarray(inverse.T @ inverse * term.width / abs(np.vdot(inverse @ moments, inverse)))


def _eliminate(
    gram: sparse.csr_array,
    stages: list[EliminationStage],
    priors: dict[Term, Array],
    bases: Mapping[Term, RelatedBasis],
) -> list[StageGaussian]:
    """From the last stage to the first. `priors` holds each term's σ²(ΛΛᵀ)⁻¹."""
    found, head = [], 1 + len(stages[0].index)
    for stage in reversed(stages):
        count, start = stage.levels, gram.shape[0] - len(stage.index)
        own, coupling = gram[start:, start:], gram[start:, :start]
        diagonal, of_levels, basis = own.diagonal(), coupling, None
        if stage.related:
            basis = bases[stage.terms[0]].rotated(own)
            own, coupling = (
                _on_basis(basis, _on_basis(basis, own).T.tocsr()),
                _on_basis(basis, coupling),
            )
        prior = linalg.block_diag(
            *(np.kron(priors[term], np.eye(term.free_levels // count)) for term in stage.terms)
        )
        at = np.arange(stage.free_size).reshape(-1, count).T
        i, j = (each.ravel() for each in np.broadcast_arrays(at[:, :, None], at[:, None]))
        information = (own.toarray() if count == 1 else own)[i, j].reshape(count, *prior.shape)
        covariance = np.linalg.inv(jittered(information + prior))
        slope = sparse.csr_array((covariance.ravel(), (i, j))) @ coupling
        found.append(StageGaussian(information, of_levels, covariance, slope, diagonal, basis))
        if stage is stages[0]:
            break
        if np.sum(np.diff(slope[:, head:].indptr) ** 2.0) > MAX_FILL:
            slope = slope @ sparse.diags_array(1.0 * (np.arange(start) < head))
        # The quadratic form along that mean. Where it is the exact one, this is Schur's complement.
        whole = own + sparse.csr_array((np.tile(prior.ravel(), count), (i, j)))
        gram = sparse.csr_array(
            gram[:start, :start] - coupling.T @ slope + slope.T @ (whole @ slope - coupling)
        )
    return found[::-1]


def _on_basis(basis: Array | sparse.csr_array, matrix: sparse.csr_array) -> sparse.csr_array:
    """Vᵀ times the rows of each of a term's columns."""
    size, parts = basis.shape[0], []
    for start in range(0, matrix.shape[0], size):
        rows = matrix[start : start + size]
        parts.append(sparse.csr_array(basis.T @ (rows.toarray() if is_filled(rows) else rows)))
    return sparse.csr_array(sparse.vstack(parts))


def jittered(matrices: Array) -> Array:
    return matrices * (1 + JITTER * np.eye(matrices.shape[-1]))
