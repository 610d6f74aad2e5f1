"""A polynomial in place of a costly evidence, where large groupings make it nearly Gaussian.

The hyperpriors stay exact. For each degree in turn:

1. Take the density at more points, spread a little wider than the posterior.
2. Fit the log evidence by weighted least squares, in the smooth forms of the coordinates, whitened.
   Try several places for the scales' plateaus.
3. Judge the fit by leaving each point out. If the error has the root mean square ε under the
   posterior, no mean moves by more than ε sds (Cauchy and Schwarz).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri, softmax

from linbayes.analytic.rules.density import Density
from linbayes.analytic.sobol.pieces import sobol
from linbayes.analytic.sobol.polynomials import Monomials, count_of_degree, monomials, of_degree
from linbayes.analytic.sobol.profiles import Profiles
from linbayes.analytic.sobol.transport import LaplaceTransport
from linbayes.models.types import Array

#: The fitting points are this much wider than the posterior, so that they cover its tails.
WIDTH = 1.5

DEGREES = (2, 3, 4, 5, 6)

#: With so many points for each term, leaving one out says as much as a fresh one would. The most
#: terms then take a third of the nodes of the smallest sample.
POINTS_PER_TERM, MAX_TERMS = 2, 900

#: A scale's evidence levels off about so many nats under its peak.
PLATEAU_OFFSETS = (0.0, 0.6, 1.2, 1.8)

#: Past this many terms the best offset so far is kept, since the fits begin to cost.
MAX_COMPARED_TERMS = 100

#: A point in the tails counts at least this much beside a typical one, to keep the fit tame there.
MIN_WEIGHT = 1e-4

#: Anything this many nats below the peak is beyond a sample's reach, and no use to the fit.
MAX_DROP = 25.0

#: The polynomial is trusted as far out as this share of its points lie. Beyond that, it is believed
#: only if it falls by this share of what the profiles do.
TRUSTED_SHARE, PLAUSIBLE_DROP = 0.98, 0.7

#: Nowhere is it believed this many nats above the profiles: it may have a peak between its points.
MAX_EXCESS = 3.0


class Evaluations(NamedTuple):
    """The log density at some points, less the peak's height."""

    v: Array
    logs: Array
    log_weights: Array
    """Of each, as an importance sample of the posterior; −inf for the profiles' probes."""


@dataclass(frozen=True)
class Surrogate:
    """A stand-in for `density.on_line`."""

    density: Density
    profiles: Profiles
    reach: float
    """The drop along the profiles within which the fitting points are dense."""
    thresholds: Array
    centre: Array
    whitening: Array
    terms: Monomials
    coef: Array

    def __call__(self, v: Array) -> Array:
        logs, height = self.polynomial(v), self.profiles.peak.height
        # Far from its points a polynomial can rise again. There the density itself is asked.
        drops = self.profiles.drop(v)
        suspect = (drops > self.reach) & (logs > -np.minimum(PLAUSIBLE_DROP * drops, MAX_DROP))
        suspect |= logs > np.maximum(MAX_EXCESS - drops, -MAX_DROP)
        if suspect.any():
            logs[suspect] = self.density.on_line(v[suspect]) - height
        return logs + height

    def polynomial(self, v: Array) -> Array:
        """With the hyperpriors, and less the peak's height."""
        theta, log_jacobian = self.density.squeeze(v)
        return self.coef @ self.columns(theta) + self.density.log_prior(theta) + log_jacobian

    def columns(self, theta: Array) -> Array:
        x = (self.density.smooth(theta, self.thresholds) - self.centre) @ self.whitening
        return monomials(x, self.terms)


def fit_surrogate(
    density: Density, profiles: Profiles, allowed: float
) -> tuple[Surrogate, float] | None:
    """A surrogate and its error; None if none has an error that is `allowed`."""
    size, near = len(profiles.order), profiles.drops < MAX_DROP
    known = Evaluations(profiles.points[near], -profiles.drops[near], np.full(near.sum(), -np.inf))
    offsets, count = list(PLATEAU_OFFSETS), 0
    for degree in (each for each in DEGREES if count_of_degree(size, each) <= MAX_TERMS):
        terms = of_degree(size, degree)
        numbers = range(count, count := POINTS_PER_TERM * len(terms))
        pairs = zip(known, _evaluated(density, profiles, numbers), strict=True)
        known = Evaluations(*map(np.concatenate, pairs))
        if not np.isfinite(known.logs).all():
            break
        fits = [_fitted(_blank(density, profiles, at, known, terms), known) for at in offsets]
        best = int(np.argmin([error for _, error in fits]))
        if fits[best][1] <= allowed:
            return fits[best]
        if len(terms) >= MAX_COMPARED_TERMS:
            offsets = [offsets[best]]
    return None


def _evaluated(density: Density, profiles: Profiles, numbers: range) -> Evaluations:
    """At the points of one Sobol sequence that have these numbers."""
    z = ndtri(sobol(len(profiles.order), 2 ** numbers.stop.bit_length(), (0,))[numbers])
    v, log_jacobian = LaplaceTransport.along(profiles)(WIDTH * z)
    logs = density.on_line(v) - profiles.peak.height
    return Evaluations(v, logs, logs + log_jacobian + np.vecdot(z, z) / 2)


def _blank(
    density: Density, profiles: Profiles, offset: float, known: Evaluations, terms: Monomials
) -> Surrogate:
    """With coordinates in which the points have an sd of ½, and no coefficients yet."""
    v = known.v[known.log_weights > -np.inf]
    thresholds = density.squeeze(profiles.peak.position[None])[0][0] - offset
    x = density.smooth(density.squeeze(v)[0], thresholds)
    whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(x.T)))).T / 2
    reach = float(np.quantile(profiles.drop(v), TRUSTED_SHARE))
    centre = x.mean(axis=0)
    return Surrogate(density, profiles, reach, thresholds, centre, whitening, terms, np.empty(0))


def _fitted(blank: Surrogate, known: Evaluations) -> tuple[Surrogate, float]:
    """With the root mean square of the errors that each point has when it is left out."""
    theta, log_jacobian = blank.density.squeeze(known.v)
    weights = softmax(known.log_weights)
    roots = np.sqrt(weights * len(weights) + MIN_WEIGHT)
    Q, R = np.linalg.qr((blank.columns(theta) * roots).T)
    evidence = known.logs - blank.density.log_prior(theta) - log_jacobian
    surrogate = replace(blank, coef=solve_triangular(R, Q.T @ (evidence * roots)))
    leverages = np.vecdot(Q, Q)
    left_out = (surrogate.polynomial(known.v) - known.logs) / (1 - leverages).clip(1e-9)
    return surrogate, float(np.sqrt(weights @ left_out**2))
