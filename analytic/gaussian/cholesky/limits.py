"""Where the evidence bends, judged roughly from the norms of the columns."""

import math

import numpy as np

from linbayes.analytic.gaussian.cholesky.structure import Structure
from linbayes.analytic.gaussian.solver import Landscape
from linbayes.models.priors.hyperparameters import Scale

#: Five nats past a bend the slope is within e⁻¹⁰ of its limit, and the products keep their digits.
REACH = 5.0

#: The noise is taken to bend the evidence down to this many nats below the size of y.
NOISE_RANGE = 2.0


def landscape(structure: Structure, node_seconds: float) -> Landscape:
    problem, statistics = structure.problem, structure.problem.statistics
    of_noise, count = problem.noise.hyperparameters, len(problem.hyperparameters)
    ends_with_sigma = len(of_noise) == 1 and isinstance(of_noise[0], Scale)
    signal = math.log(float(np.linalg.norm(structure.rows[:, -1])) or 1.0)
    size = signal - math.log(statistics.n) / 2
    if of_noise:
        noise = size - NOISE_RANGE, size
    else:
        noise = (float(problem.log_sigma(np.zeros((1, count)))[0]),) * 2

    # These hold for the noise's scales and for any other kind. The terms' scales follow.
    scales = np.array([isinstance(each, Scale) for each in problem.hyperparameters], dtype=bool)
    bends = np.where(scales[:, None], noise, (-1.0, 1.0))
    explains_all, relative = scales * noise[1], np.zeros(count, dtype=bool)
    norms = np.append(np.empty(statistics.n_fixed), np.sqrt(structure.effect_squares))
    norms[structure.fixed_index] = np.linalg.norm(structure.rows[:, :-1], axis=0)
    for term, own in problem.places.items():
        for k, (sizes, exponent) in enumerate(term.scaled_columns(norms), own.start):
            sizes = sizes[sizes > 0] if sizes.any() else np.ones(1)
            ends = -math.log(sizes.max()), max(signal - noise[0], 0) - math.log(sizes.min())
            relative[k] = ends_with_sigma and not term.relative_to_sigma
            shift = 0.0 if relative[k] or term.relative_to_sigma else noise[0]
            bends[k] = np.array(ends) / exponent + shift
            whole = signal - math.log(sizes @ sizes) / 2 - noise[1] * term.relative_to_sigma
            explains_all[k] = whole / exponent
    return Landscape(
        relative, bends, explains_all, noise, ends_with_sigma, may_fit_exactly=True,
        farthest_bend=0.0, reach=REACH, node_seconds=node_seconds, shared_node_seconds=node_seconds,
    )  # fmt: skip
