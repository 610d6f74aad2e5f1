"""Where the evidence is curved, judged roughly from the norms of the columns."""

import math

import numpy as np

from linbayes.analytic.gaussian.regression.factorisation import Factorisation, SplitTerms
from linbayes.analytic.gaussian.solver import Landscape
from linbayes.models.problem import Problem
from linbayes.models.statistics.collinearity import orthonormal_basis
from linbayes.models.types import Array

#: Five nats past a range the slope is within e⁻¹⁰ of its limit, and the products keep their digits.
REACH = 5.0

#: The noise is taken to curve the evidence down to this many nats below the least-squares residual,
#: or to the residual within the groups if that is less.
NOISE_RANGE = 2.0

#: The latter is measured with σ this many nats below the former.
PROBE_DEPTH = 13.5

#: A residual this many nats below y is only rounding.
PERFECT_FIT = 30.0


def landscape(split: SplitTerms) -> Landscape:
    problem, statistics, rows = split.problem, split.problem.statistics, split.columns.rows
    sigmas, count = problem.noise_scales, len(problem.hyperparameters)
    signal = math.log(float(np.linalg.norm(rows[:, -1])) or 1.0)
    size = signal - math.log(statistics.n) / 2
    # What the fixed columns leave can be far smaller than y, and is all that the groups explain.
    left = math.log(split.columns.least_residual or 1e-300)
    left = left if left > signal - PERFECT_FIT else signal
    if sigmas.any():
        noise = size - signal + left - NOISE_RANGE, size
    else:
        noise = (float(problem.log_sigma(np.zeros((1, count)))[0]),) * 2

    scales = np.array([each.is_scale for each in problem.hyperparameters], dtype=bool)
    explains_all, relative = scales * (noise[0] + NOISE_RANGE), np.zeros(count, dtype=bool)
    norms = np.empty(statistics.n_coef)
    if split.sparse is not None:
        norms[split.sparse.index] = np.sqrt(split.sparse.squares)
    norms[: statistics.n_fixed] = np.linalg.norm(rows[:, :-1], axis=0)
    of_terms = []
    for term, own in problem.places.items():
        for k, (sizes, exponent) in enumerate(term.scaled_columns(norms), own.start):
            sizes, most = (
                sizes[sizes > 0] if sizes.any() else np.ones(1),
                left if term.groupings else signal,
            )
            whole = most - math.log(sizes @ sizes) / 2 - noise[1] * term.relative_to_sigma
            explains_all[k] = whole / exponent
            relative[k] = problem.ends_with_sigma and not term.relative_to_sigma
            of_terms.append((k, sizes, exponent, most, relative[k] or term.relative_to_sigma))
    ranges = np.where(scales[:, None], noise, (-1.0, 1.0))
    for k, each in enumerate(problem.hyperparameters):
        if each.curved_range:
            ranges[k], explains_all[k] = each.curved_range, np.mean(each.curved_range)
    if len(statistics.parts) > 1:  # each stratum has its own range, and ρ one that grows with N
        own = problem.noise_places
        rough, largest = _noise_estimates(problem)
        explains_all[own] = np.where(sigmas[own], rough.clip(noise[0] - PROBE_DEPTH), rough)
        ranges[own, 0] = np.minimum(ranges[own, 0], explains_all[own] - NOISE_RANGE)
        ranges[own, 1] = np.maximum(ranges[own, 1], np.where(sigmas[own], largest, rough + 1))
    if sigmas.any():
        if statistics.group_sizes or not problem.ends_with_sigma:
            ranges[sigmas, 0] = np.minimum(ranges[sigmas, 0], _least_noise(split, explains_all))
        noise = float(ranges[sigmas, 0].min()), float(ranges[sigmas, 1].max())
    for k, sizes, exponent, most, per_sigma in of_terms:
        ends = -math.log(sizes.max()), max(most - noise[0], 0) - math.log(sizes.min())
        ranges[k] = np.array(ends) / exponent + (0.0 if per_sigma else noise[0])
    return Landscape(relative, ranges, explains_all, may_fit_exactly=True, reach=REACH)


def _noise_estimates(problem: Problem) -> tuple[Array, Array]:
    """The noise's coordinates if it were what least squares leaves, and if it were all of y."""
    statistics, origin = problem.statistics, problem.origin(problem.statistics.n_fixed + 1)
    rows = statistics.fixed.rows_about(origin)
    to_basis = orthonormal_basis(rows[:, :-1])[0]
    fit = np.append(to_basis @ (rows[:, -1] @ rows[:, :-1] @ to_basis), -1.0)
    parts = [part.fixed.rows_about(origin) for part in statistics.parts]
    squares = np.array([(np.sum((own @ fit) ** 2), np.sum(own[:, -1] ** 2)) for own in parts])
    rough, largest = (problem.noise.estimate(each, statistics.kinds) for each in squares.T)
    return rough, largest


def _least_noise(split: SplitTerms, explains_all: Array) -> Array:
    """For each σ, the log of the residual that no weights explain; inf if they leave none."""
    problem, statistics = split.problem, split.problem.statistics
    down = np.eye(len(explains_all))[problem.noise_scales]
    theta = np.vstack([explains_all - depth * down for depth in (PROBE_DEPTH, PROBE_DEPTH - 1)])
    with np.errstate(all="ignore"):
        misfits = np.array([Factorisation(split, node[None]).dense.misfit[0] for node in theta])
        # Only the residual's share grows as σ shrinks. A weight's prior adds about 1 at the most.
        own = np.subtract(*misfits.reshape(2, -1)) / -math.expm1(-2)
        logs = explains_all[problem.noise_scales] - PROBE_DEPTH + np.log(own / statistics.n) / 2
    return np.where(own > 20 * statistics.n_coef, logs, np.inf)
