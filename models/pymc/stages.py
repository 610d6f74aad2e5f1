"""The weights' posterior given θ as a chain of small Gaussians, for a sampler's coordinates.

With v = u − location, the residual sum of squares is [−1, v]ᵀ·G·[−1, v]. The weights are placed in
stages: the fixed ones and the groupings of few levels together, and then each other grouping, the
largest last. Given the earlier stages, and with the later ones integrated out, a level has

    precision = D/σ² + (ΛΛᵀ)⁻¹,    mean = −precision⁻¹ · C·[−1, earlier v]/σ²,

where D is its k × k block and C its rows of the Schur complement of G. D and C are found by
`elimination`, once, at a rough θ. This is exact at that θ unless large groupings cross. An error
costs a sampler time and never biases it, since the model's density does not use these numbers.
"""

from dataclasses import replace
from operator import mul
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from linbayes.models.priors.structured import Length, StructuredTerm
from linbayes.models.priors.terms import Term
from linbayes.models.problem import Problem
from linbayes.models.pymc.bases import MAX_DENSE
from linbayes.models.pymc.elimination import (
    JITTER,
    VANISHING,
    EliminationStage,
    StageGaussian,
    at_rough_theta,
    jittered,
    levels,
)
from linbayes.models.related.kernel import Kernel
from linbayes.models.statistics.factor import Statistics
from linbayes.models.statistics.sparse import CrossProducts
from linbayes.models.types import Array, Indices

#: With no more levels than this, τ is too uncertain for a rough value to stand in for it.
FEW_LEVELS = 15

#: A Cholesky factor of more weights than this costs a gradient more than it saves.
MAX_JOINT = 150

#: Past this many fixed weights, even one factor takes seconds, and there are no stages.
MAX_FIXED = 1000

type Numbers = dict[str, Array | Indices]


class Plan(NamedTuple):
    stages: list[EliminationStage]
    numbers: Numbers
    """Each stage's, under names that start with its position; and "rough sigma" and "w"."""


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
    rough = at_rough_theta(problem, stages, sum(grams[1:], grams[0]))
    if len(grams) > 1:  # again, with the parts weighed as those residuals suggest
        bordered = np.append(-1, rough.v)
        squares = np.array([bordered @ (gram @ bordered) for gram in grams])
        t = problem.noise.estimate(squares, statistics.kinds)
        weighed = list(map(mul, problem.noise.precisions(t[None], statistics.kinds)[0], grams))
        rough = at_rough_theta(problem, stages, sum(weighed[1:], weighed[0]))

    conditionals, v, variance, limit = rough
    u = problem.location.copy()
    u[order] += v
    numbers: Numbers = {"rough sigma": np.array(variance**0.5), "w": problem.to_weights(u)}
    for s, (stage, found) in enumerate(zip(stages, conditionals, strict=True)):
        if stage.kind == "constant":
            root = np.linalg.cholesky(jittered(found.covariance[0] * variance))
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


def _in_two_parts(found: StageGaussian, limit: StageGaussian, variance: float) -> Numbers:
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


def _of_levels(stage: EliminationStage, found: StageGaussian) -> Numbers:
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
    if isinstance(term.length, Length):
        return "each block"
    small_blocks = isinstance(term.among, Kernel) and term.among.sizes.max() <= MAX_JOINT
    too_many = term.length is not None and levels(term) > MAX_DENSE
    return "each block" if small_blocks and too_many else "rotated"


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


def _split(matrix: sparse.csr_array, width: int) -> Numbers:
    """The first `width` columns as an array, and the entries of the others if there are any."""
    numbers: Numbers = {"dense": matrix[:, :width].toarray()}
    if (rest := matrix[:, width:].tocoo()).nnz:
        rows, columns = (each.astype(np.intp) for each in rest.coords)
        numbers |= {"rows": rows, "columns": columns + width, "values": rest.data}
    return numbers
