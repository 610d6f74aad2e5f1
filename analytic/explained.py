"""The Bayesian R² at given weights, from the statistics alone.

    R²(w) = var(fit) / (var(fit) + var(y − fit)),    fit = X·w[fixed] + Z·w[effects].

Source: Gelman, Goodrich, Gabry and Vehtari (2019), "R-squared for Bayesian Regression Models".
"""

import numpy as np

from linbayes.models.statistics.factor import Statistics
from linbayes.models.types import Array


def explained_share(statistics: Statistics, w: Array) -> Array:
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
