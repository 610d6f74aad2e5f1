"""Where the evidence bends, judged roughly from the norms of the columns."""

import math

import numpy as np

from linbayes.analytic.gaussian.cholesky.factorisation import Factorisation
from linbayes.analytic.gaussian.cholesky.structure import Structure
from linbayes.analytic.gaussian.solver import Landscape
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.types import Array

#: Five nats past a bend the slope is within e⁻¹⁰ of its limit, and the products keep their digits.
REACH = 5.0

#: The noise is taken to bend the evidence down to this many nats below the least-squares residual,
#: or to the residual within the groups if that is less.
NOISE_RANGE = 2.0

#: The latter is measured with σ this many nats below the former.
PROBE_DEPTH = 13.5

#: A residual this many nats below y is only rounding.
PERFECT_FIT = 30.0


def landscape(structure: Structure, node_seconds: float) -> Landscape:
    problem, statistics = structure.problem, structure.problem.statistics
    of_noise, count = problem.noise.hyperparameters, len(problem.hyperparameters)
    ends_with_sigma = len(of_noise) == 1 and isinstance(of_noise[0], Scale)
    signal = math.log(float(np.linalg.norm(structure.rows[:, -1])) or 1.0)
    size = signal - math.log(statistics.n) / 2
    # What the fixed columns leave can be far smaller than y, and is all that the groups explain.
    left = math.log(structure.least_residual or 1e-300)
    left = left if left > signal - PERFECT_FIT else signal
    if of_noise:
        noise = size - signal + left - NOISE_RANGE, size
    else:
        noise = (float(problem.log_sigma(np.zeros((1, count)))[0]),) * 2

    scales = np.array([isinstance(each, Scale) for each in problem.hyperparameters], dtype=bool)
    explains_all, relative = scales * (noise[0] + NOISE_RANGE), np.zeros(count, dtype=bool)
    norms = np.append(np.empty(statistics.n_fixed), np.sqrt(structure.effect_squares))
    norms[structure.fixed_index] = np.linalg.norm(structure.rows[:, :-1], axis=0)
    of_terms = []
    for term, own in problem.places.items():
        for k, (sizes, exponent) in enumerate(term.scaled_columns(norms), own.start):
            sizes, most = (
                sizes[sizes > 0] if sizes.any() else np.ones(1),
                left if term.groupings else signal,
            )
            whole = most - math.log(sizes @ sizes) / 2 - noise[1] * term.relative_to_sigma
            explains_all[k] = whole / exponent
            relative[k] = ends_with_sigma and not term.relative_to_sigma
            of_terms.append((k, sizes, exponent, most, relative[k] or term.relative_to_sigma))
    if ends_with_sigma and structure.links:
        noise = min(noise[0], _least_noise(structure, explains_all)), noise[1]

    bends = np.where(scales[:, None], noise, (-1.0, 1.0))
    for k, sizes, exponent, most, per_sigma in of_terms:
        ends = -math.log(sizes.max()), max(most - noise[0], 0) - math.log(sizes.min())
        bends[k] = np.array(ends) / exponent + (0.0 if per_sigma else noise[0])
    return Landscape(
        relative, bends, explains_all, noise, ends_with_sigma, may_fit_exactly=True,
        farthest_bend=0.0, reach=REACH, node_seconds=node_seconds, shared_node_seconds=node_seconds,
        recentrings=tuple((own, t.recentring) for t, own in problem.places.items() if t.recentring),
    )  # fmt: skip


def _least_noise(structure: Structure, explains_all: Array) -> float:
    """log σ of the residual that no effects explain; inf if they leave none."""
    theta, statistics = explains_all.copy(), structure.problem.statistics
    theta[-1] -= PROBE_DEPTH
    with np.errstate(all="ignore"):
        misfit = float(Factorisation(structure, theta[None]).misfit[0])
    # Each weight's prior adds about 1 to the misfit, whatever σ is.
    if not misfit > 20 * statistics.n_coef:
        return math.inf
    return float(theta[-1]) + math.log(misfit / statistics.n) / 2
