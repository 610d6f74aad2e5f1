"""Where chains start when no marginal says: θ of the data's size, if the priors allow."""

from collections.abc import Callable

import numpy as np

from linbayes.analytic.rules.density import RegressionDensity
from linbayes.analytic.rules.region import central_start
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.types import Array

#: A guess is given up where its hyperprior is this many nats below its mode.
EXCLUDED = 100.0


def rough_theta(density: RegressionDensity) -> Array:
    """A point inside the hyperpriors' support."""
    pairs = zip(density.hyperparameters, central_start(density), strict=True)
    return np.array([_allowed(hyperparameter, guess) for hyperparameter, guess in pairs])


def jittered(start: Array) -> Callable[[int], Array]:
    """Each chain's first point from its seed: within 1 of `start`, as PyMC's are."""
    return lambda seed: start + np.random.default_rng(seed).uniform(-1, 1, len(start))


def _allowed(hyperparameter: Hyperparameter, guess: float) -> float:
    """The guess, unless the hyperprior all but excludes it. A merely heavy tail does not."""
    candidates = np.array([guess, *(at for at, _ in hyperparameter.modes[:1])])
    logs, support = hyperparameter.log_density(candidates), hyperparameter.support
    best = 0 if logs[0] > logs[-1] - EXCLUDED else -1
    if logs[best] == -np.inf or any(abs(candidates[best] - k) < 1e-3 for k in hyperparameter.knots):
        return float(support.to_coordinate(np.array([support.middle]))[0][0])
    return float(candidates[best])
