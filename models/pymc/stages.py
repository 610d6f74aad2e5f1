"""The weights' posterior given θ as a chain of small Gaussians, for a sampler's coordinates.

With v = u − location, the residual sum of squares is [−1, v]ᵀ·G·[−1, v]. The weights are placed in
stages: the fixed ones and the groupings of few levels together, and then each other grouping, the
largest last. Given the earlier stages, and with the later ones integrated out, a level has

    precision = D/σ² + (ΛΛᵀ)⁻¹,    mean = −precision⁻¹ · C·[−1, earlier v]/σ²,

where D is its k × k block and C its rows of the Schur complement of G. D and C are found here,
once, at a rough θ. This is exact at that θ unless large groupings cross. An error costs a sampler
time and never biases it, since the model's density does not use these numbers.

Related levels are first turned into independent ones, by a `RelatedBasis`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import mul
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from linbayes.models.priors.structured import Length, StructuredTerm
from linbayes.models.priors.terms import Term
from linbayes.models.problem import Problem
from linbayes.models.pymc.bases import MAX_DENSE, RelatedBasis, is_filled
from linbayes.models.statistics.factor import Statistics
from linbayes.models.statistics.sparse import CrossProducts
from linbayes.models.types import Array, Indices

#: With no more levels than this, τ is too uncertain for a rough value to stand in for it.
FEW_LEVELS = 15

#: A Cholesky factor of more fixed weights than this costs a gradient more than it saves.
MAX_JOINT = 150

#: Past this many fixed weights, even one factor takes seconds, and there are no stages.
MAX_FIXED = 1000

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

type Numbers = dict[str, Array | Indices]


@dataclass(frozen=True)
class EliminationStage:
    """Some terms' weights, as `levels` independent blocks."""

    terms: tuple[Term, ...]
    kind: Literal["constant", "joint", "each weight", "each level", "rotated", "each block"]
    """"constant" does not follow θ, and "each weight" follows it with a marginal for each. Related
    levels are "rotated" by one basis, or by one for "each block" that follows the length."""
    follows_sigma: bool = True
    """Not before related levels, but for a first joint stage: see `_in_two_parts`."""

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


class Plan(NamedTuple):
    stages: list[EliminationStage]
    numbers: Numbers
    """Each stage's, under names that start with its position; and "rough sigma" and "w"."""


class _StageGaussian(NamedTuple):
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


class _Rough(NamedTuple):
    """What EM found."""

    conditionals: list[_StageGaussian]
    v: Array
    variance: float
    limit: _StageGaussian | None
    """Before related levels, the first stage as σ vanishes."""


def levels(term: Term) -> int:
    return len(term.index) // term.width


def centred_products(problem: Problem, part: Statistics) -> tuple[Array, Array, sparse.csr_array]:
    """For the columns [y X] as v sees them: rows with their cross-products, Zᵀ[y X], and ZᵀZ."""
    origin, location = problem.origin(part.n_fixed + 1), problem.remaining_location[: part.n_fixed]

    def y_first(columns: Array) -> Array:
        return np.column_stack([columns[:, -1] - columns[:, :-1] @ location, columns[:, :-1]])

    rows = y_first(part.fixed.rows_about(origin))
    if not part.group_sizes:
        return rows, np.empty((0, len(origin))), sparse.csr_array((0, 0))
    products = CrossProducts.of(part)
    return rows, y_first(products.border(origin)), products.among_groups


def plan(problem: Problem, fixed_apart: bool = False) -> Plan:
    """If `fixed_apart`, the first stage holds the fixed weights and nothing else."""
    statistics = problem.statistics
    large = (t for t in problem.terms if t.among_levels and levels(t) > MAX_DENSE)
    if statistics.n_fixed > MAX_FIXED or any(_kind(term) == "rotated" for term in large):
        return Plan([], {"rough sigma": np.array(1.0), "w": problem.to_weights(problem.location)})
    stages = _stages(problem, fixed_apart)
    order = np.concatenate([stage.index for stage in stages])
    grams = [
        _gram(problem, part)[np.ix_(*[np.append(0, order + 1)] * 2)] for part in statistics.parts
    ]
    rough = _at_rough_theta(problem, stages, sum(grams[1:], grams[0]))
    if len(grams) > 1:  # again, with the parts weighed as those residuals suggest
        bordered = np.append(-1, rough.v)
        squares = np.array([bordered @ (gram @ bordered) for gram in grams])
        t = problem.noise.estimate(squares, statistics.kinds)
        weighed = list(map(mul, problem.noise.precisions(t[None], statistics.kinds)[0], grams))
        rough = _at_rough_theta(problem, stages, sum(weighed[1:], weighed[0]))

    conditionals, v, variance, limit = rough
    u = problem.location.copy()
    u[order] += v
    numbers: Numbers = {"rough sigma": np.array(variance**0.5), "w": problem.to_weights(u)}
    for s, (stage, found) in enumerate(zip(stages, conditionals, strict=True)):
        if stage.kind == "constant":
            root = np.linalg.cholesky(_jittered(found.covariance[0] * variance))
            own: Numbers = {"mean": v[: len(root)], "root": root}
        elif stage.kind == "each weight":
            # What the data add to each weight's precision, and to its precision times its mean.
            spread = found.covariance[0].diagonal()
            share = np.vecdot(found.covariance[0], found.information[0]).clip(JITTER, 1)
            coupling = (v[: len(spread)] / spread)[:, None]
            own = {"information": (share / spread)[None, None], "dense": coupling}
        elif s == 0 and limit is not None:
            own = _in_two_parts(found, limit, variance)
        else:
            own = _of_levels(stage, found)
            own |= _split(found.coupling, 1 + len(stages[0].index) * (s > 0))
        numbers |= {f"{s} {name}": value for name, value in own.items()}
    return Plan(stages, numbers)


def _in_two_parts(found: _StageGaussian, limit: _StageGaussian, variance: float) -> Numbers:
    """D and C of the first stage: a part that grows as σ falls, and a "steady" part.

    Related levels can take all of σ's variance, and then most weights are known no better for a
    small σ. But what a constraint leaves to them, such as the intercept, is known to within σ.
    """
    D, C = limit.information[0], limit.coupling.toarray()
    whole = found.information[0]
    steady = whole - D + VANISHING * np.diag(whole.diagonal())
    if linalg.lapack.dpotrf(steady)[1]:  # crossed groupings can make the limit too rough
        D, C, steady = 0 * D, 0 * C, whole
    return {
        "information": D[:, :, None].copy(),
        "dense": C,
        "steady_information": steady[:, :, None] / variance,
        "steady_linear": (C - found.coupling.toarray())[:, 0] / variance,
    }


def _of_levels(stage: EliminationStage, found: _StageGaussian) -> Numbers:
    if stage.kind == "each block":
        return {"information": found.diagonal.clip(0)}
    numbers: Numbers = {"information": found.information.transpose(1, 2, 0).copy()}
    if found.basis is not None:
        basis = sparse.csr_array(found.basis).toarray()
        Q, R = np.linalg.qr(basis)
        inverse, volume = linalg.solve_triangular(R, Q.T), np.log(np.abs(R.diagonal())).sum()
        numbers |= {"basis": basis, "inverse": inverse.copy("C"), "volume": np.array(volume)}
    return numbers


def _kind(term: Term) -> Literal["each level", "rotated", "each block"]:
    """Of a grouping's own stage."""
    if not isinstance(term, StructuredTerm):
        return "each level"
    too_many = term.length is not None and levels(term) > MAX_DENSE
    return "each block" if isinstance(term.length, Length) or too_many else "rotated"


def _stages(problem: Problem, fixed_apart: bool) -> list[EliminationStage]:
    fixed = tuple(term for term in problem.terms if not term.groupings)
    groups = sorted((term for term in problem.terms if term.groupings), key=levels)
    small = tuple(term for term in groups if levels(term) <= FEW_LEVELS and not term.among_levels)
    wide = problem.statistics.n_fixed > MAX_JOINT
    first, second = (fixed, small) if fixed and (wide or fixed_apart) else (fixed + small, ())
    stages = [EliminationStage(first, "constant"), EliminationStage(second, "joint")]
    related = any(term.among_levels for term in groups)
    if any(term.hyperparameters for term in first) or (related and not wide):
        stages[0] = EliminationStage(first, "each weight" if wide else "joint")
    stages += [EliminationStage((term,), _kind(term)) for term in groups if term not in small]
    stages = [stage for stage in stages if stage.terms]
    last = max((s for s, stage in enumerate(stages) if stage.related), default=0)
    for s in range(stages[0].kind == "joint", last):
        stages[s] = replace(stages[s], follows_sigma=False)
    return stages


def _gram(problem: Problem, part: Statistics) -> sparse.csr_array:
    """A part's share of G."""
    rows, border, among = centred_products(problem, part)
    top = sparse.csr_array(np.hstack([rows.T @ rows, border.T]))
    gram = sparse.vstack([top, sparse.hstack([sparse.csr_array(border), among])])
    return sparse.csr_array(gram + JITTER * sparse.diags_array(gram.diagonal()))


def _at_rough_theta(
    problem: Problem, stages: list[EliminationStage], gram: sparse.csr_array
) -> _Rough:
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
    return _Rough(conditionals, v[1:], variance, limit)


def _ends(stages: list[EliminationStage]) -> Indices:
    """Where to split v by term."""
    return np.cumsum([len(term.index) for stage in stages for term in stage.terms])[:-1]


def _second_moments(
    stage: EliminationStage, found: _StageGaussian, mean: Array, variance: float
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
        return np.linalg.inv(_jittered(moments))
    at_zero = term.root_at(np.zeros((1, len(term.hyperparameters))), np.zeros(1)).dense
    inverse = np.linalg.inv(at_zero.reshape(moments.shape))
    return np.asarray(inverse.T @ inverse * term.width / abs(np.vdot(inverse @ moments, inverse)))


def _eliminate(
    gram: sparse.csr_array,
    stages: list[EliminationStage],
    priors: dict[Term, Array],
    bases: Mapping[Term, RelatedBasis],
) -> list[_StageGaussian]:
    """From the last stage to the first. `priors` holds each term's σ²(ΛΛᵀ)⁻¹."""
    found, head = [], 1 + len(stages[0].index)
    for stage in reversed(stages):
        count, start = stage.levels, gram.shape[0] - len(stage.index)
        own, coupling = gram[start:, start:], gram[start:, :start]
        diagonal, of_levels, basis = own.diagonal(), coupling, None
        if stage.related:
            basis = bases[stage.terms[0]].rotated(own)
            own, coupling = _on_basis(basis, _on_basis(basis, own).T), _on_basis(basis, coupling)
        prior = linalg.block_diag(
            *(np.kron(priors[term], np.eye(term.free_levels // count)) for term in stage.terms)
        )
        at = np.arange(stage.free_size).reshape(-1, count).T
        i, j = (each.ravel() for each in np.broadcast_arrays(at[:, :, None], at[:, None]))
        information = (own.toarray() if count == 1 else own)[i, j].reshape(count, *prior.shape)
        covariance = np.linalg.inv(_jittered(information + prior))
        slope = sparse.csr_array((covariance.ravel(), (i, j))) @ coupling
        found.append(_StageGaussian(information, of_levels, covariance, slope, diagonal, basis))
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


def _jittered(matrices: Array) -> Array:
    return matrices * (1 + JITTER * np.eye(matrices.shape[-1]))


def _split(matrix: sparse.csr_array, width: int) -> Numbers:
    """The first `width` columns as an array, and the entries of the others if there are any."""
    numbers: Numbers = {"dense": matrix[:, :width].toarray()}
    if (rest := matrix[:, width:].tocoo()).nnz:
        rows, columns = (each.astype(np.intp) for each in rest.coords)
        numbers |= {"rows": rows, "columns": columns + width, "values": rest.data}
    return numbers
