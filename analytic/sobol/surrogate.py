"""A polynomial in place of a costly density, where large groupings make it nearly Gaussian.

Through a transport that follows its axes, the scores have the log density r(z) − |z|²/2, with r
small and smooth. r is fitted by least squares, and judged by leaving each point out. If its error
has the root mean square ε under the posterior, no mean moves by more than ε sds (Cauchy-Schwarz).
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import ndtri

from linbayes.analytic.sobol.sample import Proposal, sobol
from linbayes.models.types import Array

#: The fitting points are this much wider than the posterior, so that they cover its tails.
WIDTH = 1.3

#: Each axis gets these points as well. r is held at its value there farther out.
AXIS_POINTS = np.array([-6.0, -5.0, -4.0, -3.0, 3.0, 4.0, 5.0, 6.0])

#: The degree in one coordinate alone, and the degrees that are tried in several.
AXIS_DEGREE, DEGREES = 8, (2, 3, 4, 5, 6)

POINTS_PER_TERM, MAX_TERMS = 2.5, 900

#: A point in the tails counts at least this much beside a typical one, to keep r tame there.
MIN_WEIGHT = 1e-3


@dataclass(frozen=True)
class Polynomial:
    terms: list[tuple[int, ...]]
    """The coordinates that each multiplies. A term's leading part comes before it."""
    coef: Array
    level: float

    def __call__(self, z: Array) -> Array:
        squares = np.vecdot(z, z)
        r = self.coef @ _monomials(z.clip(AXIS_POINTS[0], AXIS_POINTS[-1]), self.terms)
        # Far from every point a polynomial could outgrow the Gaussian, which the density cannot.
        return np.asarray(self.level + np.minimum(r, 2 + squares / 4) - squares / 2)


def with_stand_in(proposal: Proposal, allowed: float, most: float) -> tuple[Proposal, float]:
    """The proposal with a stand-in, and its error; as it was if `most` points cannot make one."""
    size = len(proposal.transport.order)
    z, r = np.empty((0, size)), np.empty(0)
    on_axes = (AXIS_POINTS[:, None, None] * np.eye(size)).reshape(-1, size)
    for degree in DEGREES:
        terms = _terms(size, degree)
        count = int(POINTS_PER_TERM * len(terms))
        if len(terms) > MAX_TERMS or count > most:
            break
        spread = WIDTH * ndtri(sobol(size, 2 ** count.bit_length(), (0,))[:count])
        new = np.vstack([on_axes, spread])[len(z) :]
        v, log_jacobian = proposal.transport(new)
        z = np.vstack([z, new])
        r = np.append(r, proposal.log_density(v) + log_jacobian + np.vecdot(new, new) / 2)
        if not np.isfinite(r).all():
            break
        polynomial, error = _fit(z, r, terms, len(on_axes))
        if error <= allowed:
            return replace(proposal, stand_in=polynomial), error
    return proposal, 0.0


def _fit(
    z: Array, r: Array, terms: list[tuple[int, ...]], on_axes: int
) -> tuple[Polynomial, float]:
    level = float(np.median(r))
    logs = r - level - np.vecdot(z, z) * (1 - WIDTH**-2) / 2
    weights = np.exp(logs - logs.max()) * (np.arange(len(z)) >= on_axes)
    weights /= weights.sum()
    roots = np.sqrt(weights * len(z) + MIN_WEIGHT)
    Q, R = np.linalg.qr((_monomials(z, terms) * roots).T)
    target = (r - level) * roots
    left_out = (target - Q @ (Q.T @ target)) / (1 - np.vecdot(Q, Q)).clip(1e-9) / roots
    polynomial = Polynomial(terms, np.linalg.solve(R, Q.T @ target), level)
    return polynomial, float(np.sqrt(weights @ left_out**2))


def _terms(size: int, degree: int) -> list[tuple[int, ...]]:
    mixed = (combinations_with_replacement(range(size), d) for d in range(degree + 1))
    alone = ((k,) * d for d in range(degree + 1, AXIS_DEGREE + 1) for k in range(size))
    return [*(term for each in mixed for term in each), *alone]


def _monomials(z: Array, terms: list[tuple[int, ...]]) -> Array:
    """Shaped (term, point)."""
    values, rows, place = (
        np.ones((len(terms), len(z))),
        z.T.copy() / 3,
        {t: i for i, t in enumerate(terms)},
    )
    for i, term in enumerate(terms[1:], 1):
        np.multiply(values[place[term[:-1]]], rows[term[-1]], out=values[i])
    return values
