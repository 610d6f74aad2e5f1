"""The peaks of the hyperparameters' density: compass search from starts all over their box."""

import numpy as np
from scipy.stats import qmc

STARTS, SWEEPS = 64, 30

#: A climb ends when its steps are this short. The sampler's adaptation does the rest.
LAST_STEP = 0.1

#: A peak this far below the highest changes no variance by 1e-9, even from 1,000 sds away.
DEPTH = 35


def peaks(model, rng):
    """Their places, highest first, and the covariance that the curvature gives each."""
    lower, upper = model.box
    starts = lower + (upper - lower) * qmc.Sobol(len(lower), rng=rng).random(STARTS)
    places, heights = _climb(model, starts)
    found = []
    for i in np.argsort(-heights)[: np.sum(heights > heights.max() - DEPTH)]:
        # Within two sds of a higher peak, a climb was on its way there.
        if all((places[i] - at) @ np.linalg.solve(cov, places[i] - at) > 4 for at, cov in found):
            found.append((places[i], _covariance(model, places[i])))
    return tuple(map(np.array, zip(*found, strict=True)))


def _climb(model, places):
    """Along each axis in turn: a step that gains doubles, and one that fails turns and halves."""
    heights, steps = model(places).log_density, np.full(places.shape, -1.0)
    for _ in range(SWEEPS):
        active = np.flatnonzero(np.abs(steps).max(axis=1) > LAST_STEP)
        for axis in range(places.shape[1] * bool(len(active))):
            tried = places[active]
            tried[:, axis] += steps[active, axis]
            reached = model(tried).log_density
            gains = reached > heights[active]
            places[active[gains]], heights[active[gains]] = tried[gains], reached[gains]
            steps[active, axis] = (steps[active, axis] * np.where(gains, 2, -0.5)).clip(-3, 3)
    return places, heights


def _covariance(model, place, step=0.05):
    """By central differences. No sd is above 2, since a peak may be flat."""
    moves = step * np.eye(len(place))
    corners = np.array([a * moves[:, None] + b * moves for a in (1, -1) for b in (1, -1)])
    heights = model(place + corners.reshape(-1, len(place))).log_density.reshape(corners.shape[:-1])
    curvatures, axes = np.linalg.eigh(np.tensordot([-1, 1, 1, -1], heights, 1) / (2 * step) ** 2)
    return axes / curvatures.clip(1 / 4) @ axes.T
