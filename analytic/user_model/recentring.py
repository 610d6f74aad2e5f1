"""The reference point of each `Noncentring`, which should lie where the posterior does.

1. Climb to the mode of each level's effects in turn, with all else held. That gives its recentring.
2. Climb in all their coordinates, where no funnel draws the climb in. Go back to 1.
"""

from typing import TYPE_CHECKING

import numpy as np

from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.analytic.rules.ascent import Ascent, Peak
from linbayes.analytic.user_model.region import Priors, ascent_in
from linbayes.models.pymc.reading.theta.hierarchy import Noncentring, centred
from linbayes.models.types import Array, Indices

if TYPE_CHECKING:
    from linbayes.models.pymc.reading.model import Reading

#: The first reference is the prior's centre, and the second has the right scales. By the third,
#: the effects no longer make up for a poor start of other parameters, such as an intercept.
ROUNDS = 3

#: A climb is held near its start with this sd, in units. Under an improper prior it would otherwise
#: run down the neck, to where the likelihood is lost in the prior's rounding.
TETHER_SD = 2.0


def without_funnels(reading: "Reading") -> "Reading":
    """With recentrings that suit its own density, in place of any that it has."""
    if not reading.levels:
        return reading
    reading = reading.recentred((), centred(reading.recentrings, reading.start[None])[0][0])
    log_density = QuadraticSolver.of(reading, reading.affine([])).log_density
    recentrings: list[Noncentring] = []

    def objective(v: Array) -> Array:
        plain, log_jacobian = centred(recentrings, v)
        return np.fmax(log_density(plain) + log_jacobian, -np.inf)

    ascent, point = ascent_in(reading, objective, Priors.of(reading)), reading.start.copy()
    tethers = np.full(len(point), TETHER_SD**-2)
    for _ in range(ROUNDS):
        if recentrings:
            for peak in ascent.peaks(point[None], tethers=tethers):
                point = centred(recentrings, peak.position[None])[0][0]
            recentrings.clear()
        for level in reading.levels:
            if not (found := _peaks_in(ascent, point, level.effects)):
                return reading
            point[level.effects] = found[0].position
            recentrings.append(Noncentring(level, point, found[0].precision))
    return reading.recentred(recentrings, point)


def _peaks_in(ascent: Ascent, point: Array, moving: Indices) -> list[Peak]:
    """Of a climb in some coordinates alone."""

    def objective(x: Array) -> Array:
        v = np.tile(point, (len(x), 1))
        v[:, moving] = x
        return ascent.objective(v)

    units = np.asarray(ascent.units)[moving]
    return Ascent(objective, ascent.scales[moving], units).peaks(point[None, moving])
