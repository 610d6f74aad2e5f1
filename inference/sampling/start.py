"""Where chains start when no marginal says: scales of the data's size, if the priors allow."""

import math

import numpy as np

from linbayes.inference.sampling.transport import Support
from linbayes.inference.scaled_rows import ScaledRows
from linbayes.models.data.batch import Array
from linbayes.models.priors.hyperparameters import Scale


def rough_log_scales(rows: ScaledRows) -> Array:
    """A point inside the hyperpriors' support."""
    pairs = zip(rows.prior.scales, _guesses(rows), strict=True)
    return np.array([_allowed(scale, guess) for scale, guess in pairs])


def _guesses(rows: ScaledRows) -> Array:
    """The logs of the scales at which the noise, and each class of weights, would explain y."""
    size = float(np.linalg.norm(rows.y)) or 1.0
    squares = np.concatenate([rows.level_norms**2, *((c**2).sum(axis=0) for c in rows.columns)])
    totals = np.bincount(np.concatenate(rows.classes), squares, len(rows.powers))
    logs = np.log(rows.factor.n / np.where(totals > 0, totals, rows.factor.n)) / 2
    logs[0] = math.log(size / math.sqrt(rows.factor.n))
    # Each scale has a class of its own, σ's being the first.
    own = [c for c in range(1, len(logs)) if (rows.powers[c, :-1] > 0).any()]
    own += [0] * isinstance(rows.prior.sigma, Scale)
    offset = rows.powers[own, -1]
    return np.asarray(np.linalg.solve(rows.powers[own, :-1], logs[own] - offset))


def _allowed(scale: Scale, guess: float) -> float:
    """The guess, unless the hyperprior all but excludes it. A merely heavy tail does not."""
    candidates = np.array([guess, *(at for at, _ in scale.modes[:1])])
    logs = scale.log_density(candidates)
    best = 0 if logs[0] > logs[-1] - 100 else -1
    if logs[best] == -np.inf or any(abs(candidates[best] - k) < 1e-3 for k in scale.knots):
        return float(Support(scale).to_log(np.zeros(1))[0][0])
    return float(candidates[best])
