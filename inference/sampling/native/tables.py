"""A hyperparameter's t, such as a scale's log, and its log prior, as polynomials in an unbounded z.

Compiled code reads the polynomials, so a new family of hyperpriors needs no new compiling.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from linbayes.inference.sampling.quantile_map import IDENTITY, QuantileMap
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.priors.hyperpriors import LOG_RANGE
from linbayes.models.priors.support import Support
from linbayes.models.types import EPS, Array, Mask

#: The number of coefficients in a panel, and the error in the log density at which it is split.
ORDER, TOLERANCE = 12, 1e-10

#: Below this log density, rounding hides any likelihood.
NEGLIGIBLE = -1e15

#: Only rounding noise keeps this many panels splitting at once.
MAX_SPLITS = 2000

#: A panel splits into this many, since a round costs more than a panel.
PIECES = 8

_NODES = chebyshev.chebpts1(ORDER)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, ORDER - 1)).T
_TO_POWERS = np.array(
    [np.pad(chebyshev.cheb2poly(row), (0, ORDER))[:ORDER] for row in np.eye(ORDER)]
)


@dataclass(frozen=True, eq=False)
class ScaleTable:
    """Each panel's polynomials run over [−1, 1], with the highest power first."""

    left: Array
    width: Array
    log_scale: Array
    log_density: Array
    """Of z: the hyperprior's, with every Jacobian."""

    @classmethod
    def of(cls, scale: Hyperparameter, to_v: QuantileMap = IDENTITY) -> "ScaleTable":
        """By default z is the support's own v."""
        support = scale.support

        def evaluate(z: Array) -> tuple[Array, Array]:
            v, log_stretch = to_v(z)
            t, log_slope = support.to_coordinate(v)
            return t, scale.log_density(t) + log_slope + log_stretch

        breaks = _breaks(scale, support, to_v)
        left, width, done = breaks[:-1], np.diff(breaks), []
        while len(left):
            t, logs = evaluate(left[:, None] + width[:, None] * (_NODES + 1) / 2)
            possible = logs.max(axis=1) > NEGLIGIBLE
            finite = logs.min(axis=1) > -1e100
            logs = np.fmax(logs, -1e100)
            split = possible & _unresolved(t, logs) & (width > 1e-12 * (1 + np.abs(left)))
            split &= split.sum() < MAX_SPLITS
            powers = _powers(logs)
            powers[~(possible & finite), -1] = -np.inf
            done.append([each[~split] for each in (left, width, _powers(t), powers)])
            left, width = left[split], width[split] / PIECES
            left, width = (
                (left + width * np.arange(PIECES)[:, None]).ravel(),
                np.tile(width, PIECES),
            )
        columns = [np.concatenate(parts) for parts in zip(*done, strict=True)]
        return cls(*(column[columns[0].argsort()] for column in columns))

    def log_scale_at(self, z: float) -> float:
        panel = self.left.searchsorted(z, "right") - 1
        x = (z - self.left[panel]) * (2 / self.width[panel]) - 1
        return float(np.polyval(self.log_scale[panel], x))


def _breaks(scale: Hyperparameter, support: Support, to_v: QuantileMap) -> Array:
    """The first panels' ends: every feature that their nodes could miss, and doubling outward."""
    narrow = [(at, width) for at, width in scale.modes if width < 0.2]
    near_modes = [at + width * step for at, width in narrow for step in (-8, -1, 1, 8)]
    features = support.to_line(np.array([*near_modes, *scale.knots]))
    # A density that falls slowly has mass far beyond the scales that a float can hold.
    reach = [LOG_RANGE + (40 / rate if rate > 0 else 0.0) for rate in scale.decay]
    low = to_v.inverse(min(-reach[0], to_v.v[0] - 1))
    high = to_v.inverse(max(reach[1], to_v.v[-1] + 1))
    steps = 2.0 ** np.arange(math.log2(max(-low, high, 2.0)) + 1)
    outward = np.concatenate([to_v.z[0] - steps, to_v.z[-1] + steps, [low, high]])
    breaks = np.concatenate([to_v.z, outward, [to_v.inverse(v) for v in features]])
    return np.unique(breaks.clip(low, high))


def _unresolved(t: Array, logs: Array) -> Mask:
    def remainder(values: Array) -> Array:
        return np.asarray(np.abs((values - values[:, :1]) @ _TO_CHEBYSHEV[:, -2:]).sum(axis=1))

    rounding = 16 * EPS * (1 + np.abs(t).max(axis=1))
    noise = rounding * np.ptp(logs, axis=1) / np.maximum(np.ptp(t, axis=1), rounding)
    allowed = TOLERANCE + 1e-13 * np.abs(logs).min(axis=1) + np.minimum(noise, 1e-4)
    return np.asarray((remainder(logs) > allowed) | (remainder(t) > 16 * rounding))


def _powers(values: Array) -> Array:
    """By way of Chebyshev's coefficients, and about the first value, which both keep digits."""
    powers = (values - values[:, :1]) @ _TO_CHEBYSHEV @ _TO_POWERS
    powers[:, 0] += values[:, 0]
    return np.asarray(powers[:, ::-1])
