"""The posterior of up to two hyperparameters and some Gaussian weights, on a dense product grid.

It shares no code with the library. Each axis is cut into panels of Gauss-Legendre nodes, which are
laid out from a scan of the density and end at every known kink.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

#: By the number of hyperparameters: the points of a scan along each axis, and its panels.
SCAN, PANELS = {0: 0, 1: 1001, 2: 41}, {0: 0, 1: 60, 2: 12}

#: The nodes in a panel, for the answer and for the lesser rule that shows its error.
ORDERS = 10, 8

#: The grid reaches to where the density, times the square of a scale, is this far below its peak.
DEPTH = 36

#: So many nodes are evaluated at once.
CHUNK = 20_000


@dataclass
class Axis:
    """The grid is laid in t: a logit, a log, or the arcsinh of the prior's standard score."""

    name: str
    prior: object
    kinks: tuple = ()

    def __post_init__(self):
        self.low, self.high = self.prior.support()
        self.middle, self.unit = self.prior.median(), np.ptp(self.prior.interval(0.5))

    def value(self, t):
        """And the log of its derivative."""
        if np.isfinite(self.high):
            width = self.high - self.low
            slope = np.log(width) + special.log_expit(t) + special.log_expit(-t)
            return self.low + width * special.expit(t), slope
        if np.isfinite(self.low):
            return self.low + self.unit * np.exp(t), np.log(self.unit) + t
        return self.middle + self.unit * np.sinh(t), np.log(self.unit * np.cosh(t))

    def coordinate(self, value):
        if np.isfinite(self.high):
            return special.logit((value - self.low) / (self.high - self.low))
        if np.isfinite(self.low):
            return np.log((value - self.low) / self.unit)
        return np.arcsinh((value - self.middle) / self.unit)

    @property
    def range(self):
        return (-34.0, 34.0) if np.isfinite(self.low) else (-12.0, 12.0)


class Answer(NamedTuple):
    log_evidence: float
    mean: np.ndarray
    """Of the weights, and then the hyperparameters."""
    sd: np.ndarray
    ends: np.ndarray
    """The first weight's quantiles at 5.5% and 94.5%, if it has any spread given the others."""

    def distance(self, other):
        """The worst error: in the log evidence, and in sds."""
        errors = np.abs([self.mean - other.mean, self.sd - other.sd]) / self.sd
        return max(abs(self.log_evidence - other.log_evidence), errors.max())


def integrate(axes, given, effort=1):
    """The `Answer`, and its distance from a lesser rule's.

    `given` takes each axis's values by name, and gives log p(y | θ) and the weights' means and
    variances, with a first axis over the nodes. `effort` multiplies the panels, and its square the
    points that look for narrow modes.
    """
    with np.errstate(all="ignore"):
        edges = _edges(axes, given, effort)
        best, lesser = (_answer(axes, given, edges, order) for order in ORDERS)
    return best, best.distance(lesser)


def _evaluate(axes, given, ts):
    """On the product of some values of t for each axis."""
    places = [each.ravel() for each in np.indices(list(map(len, ts)))]
    values, logs = {}, 0.0
    for axis, t, at in zip(axes, ts, places, strict=True):
        value, slope = axis.value(t)
        values[axis.name], logs = value[at], logs + (axis.prior.logpdf(value) + slope)[at]
    starts = range(0, np.size(logs), CHUNK)
    chunks = ({name: x[at : at + CHUNK] for name, x in values.items()} for at in starts)
    log_likelihood, means, variances = map(np.concatenate, zip(*map(given, chunks), strict=True))
    logs = np.nan_to_num(logs + log_likelihood, nan=-np.inf, neginf=-np.inf)
    theta = np.reshape(list(values.values()), (len(axes), len(logs))).T
    return logs, np.hstack([means, theta]), np.hstack([variances, 0 * theta])


def _edges(axes, given, effort):
    """Of each axis's panels: even in s, where t = centre + width·sinh(s)."""
    spans = [(*axis.range, 0.0, 0.5) for axis in axes]
    for _ in range(2 * bool(axes)):
        ts = [_spread(*span, SCAN[len(axes)] * effort**2) for span in spans]
        logs = _evaluate(axes, given, ts)[0].reshape(list(map(len, ts)))
        spans = []
        for k, t in enumerate(ts):
            profile = np.moveaxis(logs, k, 0).reshape(len(t), -1).max(axis=1) - logs.max()
            centre = t[profile.argmax()]
            heavy = np.flatnonzero(profile + 2 * np.maximum(t - centre, 0) > -DEPTH)
            near = np.flatnonzero(profile > -2)
            wide, narrow = (t[np.clip([i[0] - 1, i[-1] + 1], 0, len(t) - 1)] for i in (heavy, near))
            spans.append((*wide, centre, min(np.ptp(narrow) / 2, 1.5)))
    edges = []
    for axis, span in zip(axes, spans, strict=True):
        # A bounded setting, such as a wave's period, can have narrow modes anywhere.
        bounded = axis.high == 1 and not axis.kinks
        even = np.linspace(axis.low, axis.high, 16 * effort**2 + 1)[1:-1] if bounded else []
        kinks = axis.coordinate(np.append(axis.kinks, even))
        inside = kinks[(kinks > span[0]) & (kinks < span[1])]
        edges.append(np.union1d(_spread(*span, PANELS[len(axes)] * effort + 1), inside))
    return edges


def _spread(low, high, centre, width, count):
    ends = np.arcsinh((np.array([low, high]) - centre) / width)
    return centre + width * np.sinh(np.linspace(*ends, count))


def _answer(axes, given, edges, order):
    ts, volumes = [], np.ones(1)
    for axis, own in zip(axes, edges, strict=True):
        u, weights = np.polynomial.legendre.leggauss(order * (2 if axis.kinks else 1))
        if axis.kinks:  # which makes a square root at either end smooth
            u, weights = (3 * u - u**3) / 2, weights * 1.5 * (1 - u**2)
        halves = np.diff(own)[:, None] / 2
        ts.append((own[:-1, None] + halves * (u + 1)).ravel())
        volumes = np.outer(volumes, halves * weights).ravel()
    logs, means, variances = _evaluate(axes, given, ts)
    log_evidence = special.logsumexp(logs, b=volumes)
    weights = volumes * np.exp(logs - log_evidence)
    weights, means, variances = (each[weights > 0] for each in (weights, means, variances))
    mean = weights @ means
    mean += weights @ (means - mean)  # or a mean of many sds would magnify the weights' rounding
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))

    def excess(x, p):
        return weights @ special.ndtr((x - means[:, 0]) / np.sqrt(variances[:, 0])) - p

    bracket = mean[0] + 5 * sd[0] * np.array([-1, 1])
    probabilities = (0.055, 0.945) if order == ORDERS[0] and variances[:, 0].all() else ()
    ends = [optimize.brentq(excess, *bracket, p, xtol=1e-10 * sd[0]) for p in probabilities]
    return Answer(log_evidence, mean, sd, np.array(ends))
