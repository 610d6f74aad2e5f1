"""An increasing function h that turns a normal score into a value with some other distribution.

    h(z) = level + Σₖ slopeₖ · rampₖ(z)

The ramps increase and sum to z, and each has most of its rise between two knots. So h′ is a smooth
average of the slopes, and far out h is straight.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

from linbayes.models.types import Array

#: h′ passes from one slope to the next at each of these scores, over about `BEND`. Twice as many
#: knots follow the noise of a sample, and cost the awkward problems two thirds more points.
KNOTS, BEND = np.array([-3.0, -1.5, 0.0, 1.5, 3.0]), 1.2

#: No slope is less than this share of the typical one, so that no tail is cut off.
MIN_SLOPE = 0.4

#: Neighbouring slopes are drawn together this weakly: it decides only where there are no points.
SMOOTHING = 0.03

#: h is fitted to this many quantiles, four for each slope.
QUANTILES = 25


class Shape(NamedTuple):
    level: float
    slopes: Array

    @classmethod
    def through(cls, z: Array, values: Array, weights: Array, typical_slope: float) -> "Shape":
        """By weighted least squares, with each slope's excess over its floor kept positive."""
        floor, ones = MIN_SLOPE * typical_slope, np.ones(len(z))
        basis = np.column_stack([ones, -ones, _ramps(z)[0].T]) * weights[:, None]
        differences = SMOOTHING * weights.max() * np.diff(np.eye(basis.shape[1])[2:], axis=0)
        wanted = np.append((values - floor * z) * weights, np.zeros(len(differences)))
        up, down, *excesses = nnls(np.vstack([basis, differences]), wanted)[0]
        return cls(up - down, np.array(excesses) + floor)

    @classmethod
    def of_sample(cls, values: Array, weights: Array) -> "Shape":
        """Through its quantiles, as far out as a single point's share of the weight."""
        order, rarest = np.argsort(values), min(float(weights @ weights), 0.05)
        below = weights[order].cumsum() - weights[order] / 2
        z = np.linspace(-1, 1, QUANTILES) * -ndtri(rarest)
        quantiles = np.interp(z, ndtri(below.clip(1e-9, 1 - 1e-9)), values[order])
        # Weighted as by a normal of twice the variance, since the tails' quantiles are noisiest.
        return cls.through(z, quantiles, np.exp(-(z**2) / 8), np.ptp(quantiles) / np.ptp(z))

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """h and h′."""
        ramps, shares = _ramps(z)
        return self.level + self.slopes @ ramps, self.slopes @ shares


def _ramps(z: Array) -> tuple[Array, Array]:
    """And their derivatives, a row for each. They are differences of hyperbolic hinges."""
    past_knots = z - KNOTS[:, None]
    distance = np.sqrt(past_knots**2 + BEND**2)
    nothing = np.zeros((1, len(z)))
    hinges = np.concatenate([z[None], (past_knots + distance) / 2, nothing])
    steps = np.concatenate([nothing + 1, (1 + past_knots / distance) / 2, nothing])
    return hinges[:-1] - hinges[1:], steps[:-1] - steps[1:]
