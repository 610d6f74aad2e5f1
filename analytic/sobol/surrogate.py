"""A polynomial in place of a costly evidence, where large groupings make it nearly Gaussian.

In the hyperparameters' smooth coordinates, whitened, the log evidence is fitted by least squares
and judged by leaving each point out. The hyperpriors stay exact. If the error has the root mean
square ε under the posterior, no mean moves by more than ε sds (Cauchy and Schwarz).
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri, softmax

from linbayes.analytic.rules.density import Density
from linbayes.analytic.sobol.sample import sobol
from linbayes.analytic.sobol.transport import Profiles, Transport
from linbayes.models.types import Array

#: The fitting points are this much wider than the posterior, so that they cover its tails.
WIDTH = 1.5

#: The degrees that are tried. In one coordinate alone, the degree is higher by `AXIS_DEGREES`.
DEGREES, AXIS_DEGREES = (2, 3, 4, 5, 6), 3

#: A scale's evidence levels off below a knee, which is sought this many nats under its peak.
KNEE_OFFSETS = (0.0, 0.6, 1.2, 1.8)

#: Past this many terms, the best knee so far is kept.
MAX_COMPARED_TERMS = 100

POINTS_PER_TERM, MAX_TERMS = 2.0, 900

#: A point in the tails counts at least this much beside a typical one, to keep the fit tame there.
MIN_WEIGHT = 1e-4

#: Probes that are more nats than this below the peak are no use to the fit.
MAX_DROP = 25.0

#: Out of reach, the polynomial is believed if it falls by this share of what the profiles do.
PLAUSIBLE_DROP = 0.7

Monomials = list[tuple[int, ...]]
"""The coordinates that each multiplies. A monomial's leading part comes before it."""


@dataclass(frozen=True)
class Surrogate:
    """A stand-in for `density.on_line`."""

    density: Density
    profiles: Profiles
    reach: float
    """The drop along the profiles within which the fitting points are dense."""
    knees: Array
    centre: Array
    whitening: Array
    terms: Monomials
    coef: Array

    def __call__(self, v: Array) -> Array:
        logs, height = self.polynomial(v), self.profiles.peak.height
        # Far from its points a polynomial can rise again. There the density itself is asked.
        drops = self.profiles.drop(v)
        doubtful = (drops > self.reach) & (logs > -np.minimum(PLAUSIBLE_DROP * drops, MAX_DROP))
        if doubtful.any():
            logs[doubtful] = self.density.on_line(v[doubtful]) - height
        return logs + height

    def polynomial(self, v: Array) -> Array:
        """With the hyperpriors, and less the peak's height."""
        theta, log_jacobian = self.density.squeeze(v)
        return self.coef @ self.columns(theta) + self.density.log_prior(theta) + log_jacobian

    def columns(self, theta: Array) -> Array:
        x = (self.density.smooth(theta, self.knees) - self.centre) @ self.whitening
        return monomials(x, self.terms)


def fit_surrogate(
    density: Density, profiles: Profiles, allowed: float, most: float
) -> tuple[Surrogate, float] | None:
    """A surrogate and its error; None if `most` points cannot make one whose error is `allowed`."""
    peak, transport = profiles.peak, Transport.along(profiles)
    size, typical = len(peak.position), density.squeeze(peak.position[None])[0][0]
    near = profiles.drops < MAX_DROP
    v, logs, log_weights = (
        profiles.points[near],
        -profiles.drops[near],
        np.full(near.sum(), -np.inf),
    )
    offsets = list(KNEE_OFFSETS)
    for degree in DEGREES:
        terms = of_degree(size, degree)
        count = int(POINTS_PER_TERM * len(terms))
        if len(terms) > MAX_TERMS or count > most:
            break
        z = ndtri(sobol(size, 2 ** count.bit_length(), (0,))[len(v) - near.sum() : count])
        new, log_jacobian = transport(WIDTH * z)
        v, logs = np.vstack([v, new]), np.append(logs, density.on_line(new) - peak.height)
        log_weights = np.append(log_weights, logs[-len(z) :] + log_jacobian + np.vecdot(z, z) / 2)
        if not np.isfinite(logs).all():
            break
        blanks = [
            _blank(density, profiles, typical - offset, v[near.sum() :], terms)
            for offset in offsets
        ]
        fits = [_fitted(blank, v, logs, softmax(log_weights)) for blank in blanks]
        best = int(np.argmin([error for _, error in fits]))
        surrogate, error = fits[best]
        offsets = offsets if len(terms) < MAX_COMPARED_TERMS else [offsets[best]]
        if error <= allowed:
            return surrogate, error
    return None


def _blank(
    density: Density, profiles: Profiles, knees: Array, v: Array, terms: Monomials
) -> Surrogate:
    """With coordinates that are whitened for some points, and no coefficients yet."""
    x = density.smooth(density.squeeze(v)[0], knees)
    whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(x.T)))).T / 2
    reach = float(np.quantile(profiles.drop(v), 0.98))
    return Surrogate(density, profiles, reach, knees, x.mean(axis=0), whitening, terms, np.empty(0))


def _fitted(blank: Surrogate, v: Array, logs: Array, weights: Array) -> tuple[Surrogate, float]:
    """With the root mean square of the errors that each point has when it is left out."""
    theta, log_jacobian = blank.density.squeeze(v)
    roots = np.sqrt(weights * len(v) + MIN_WEIGHT)
    Q, R = np.linalg.qr((blank.columns(theta) * roots).T)
    target = (logs - blank.density.log_prior(theta) - log_jacobian) * roots
    surrogate = replace(blank, coef=solve_triangular(R, Q.T @ target))
    misfit = surrogate.polynomial(v) - logs
    return surrogate, float(np.sqrt(weights @ (misfit / (1 - np.vecdot(Q, Q)).clip(1e-9)) ** 2))


def of_degree(size: int, degree: int) -> Monomials:
    """All up to a total degree, and higher powers of each coordinate alone."""
    mixed = (t for d in range(degree + 1) for t in combinations_with_replacement(range(size), d))
    alone = ((k,) * d for d in range(degree + 1, degree + AXIS_DEGREES + 1) for k in range(size))
    return [*mixed, *alone]


def monomials(x: Array, terms: Monomials) -> Array:
    """Shaped (term, point)."""
    values, rows, place = (
        np.ones((len(terms), len(x))),
        x.T.copy(),
        {t: i for i, t in enumerate(terms)},
    )
    for i, term in enumerate(terms[1:], 1):
        np.multiply(values[place[term[:-1]]], rows[term[-1]], out=values[i])
    return values
