"""The Bayesian R² of draws of the weights, from the statistics alone.

    R²(w) = var(fit) / (var(fit) + var(y − fit)),    fit = X·w[fixed] + Z·w[effects].

Source: Gelman, Goodrich, Gabry and Vehtari (2019), "R-squared for Bayesian Regression Models".
"""

import numpy as np

from linbayes.analytic.exact import Exact
from linbayes.models.data.progress import working
from linbayes.models.statistics.factor import Statistics
from linbayes.models.types import Array

#: The weights that are drawn at once, which bounds the memory with many groups.
BLOCK_ENTRIES = 2**21

#: Fewer draws do not tell their own error.
MIN_DRAWS = 100


def explained_shares(exact: Exact, n: int, rng: np.random.Generator) -> Array:
    """Of `n` independent draws."""
    if n < MIN_DRAWS:
        raise ValueError(f"n must be at least {MIN_DRAWS}, not {n}.")
    statistics = exact.problem.statistics
    step = max(BLOCK_ENTRIES // statistics.n_coef, 1)
    with working("Drawing"):
        blocks = (exact.draw(min(step, n - start), rng)[0] for start in range(0, n, step))
        return np.concatenate([_explained_share(statistics, w) for w in blocks])


def _explained_share(statistics: Statistics, w: Array) -> Array:
    """For each row of `w`. With Q(w) = |y − fit|² about the means of X and y,

    |fit|² = (Q(w) + Q(−w)) / 2 − Q(0),    and raising y's origin by c adds 2c·Σ fit + c²·Σ 1.
    """
    factor = statistics.fixed
    origin, total, step = factor.mean, factor.total_weight, factor.sd[-1]
    if not factor.varies[-1]:
        raise ValueError("R² is not defined: the response does not vary.")
    raised = np.append(origin[:-1], origin[-1] + step)
    residual, opposite, moved = (
        statistics.residual_squares(weights, at)[0]
        for weights, at in ((w, origin), (-w, origin), (w, raised))
    )
    # Only the group effects can leave the fit a mean.
    of_mean = ((moved - residual) / step - step * total) ** 2 / (4 * total)
    fitted = np.maximum((residual + opposite) / 2 - total * step**2 - of_mean, 0.0)
    return np.asarray(fitted / (fitted + np.maximum(residual - of_mean, 0.0)))
