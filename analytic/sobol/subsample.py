"""The first points of each scramble, reweighted to have the whole sample's averages of polynomials.

The weights' Gaussians vary smoothly with θ. So write an integrand as βᵀf + e, for polynomials f:

1. Calibrate the points' weights, so that they average f as the whole sample does. Then βᵀf has only
   the error that it inherits from the whole, and the few points answer for e alone.
2. Find β by least squares, and each e with its own point left out.
3. Each scramble then gives one independent value of the error, as in `sample`.

Source: Deville and Särndal, "Calibration estimators in survey sampling" (1992).
"""

import math
from dataclasses import dataclass

import numpy as np

from linbayes.analytic.sobol.pieces import BLOCK, SCRAMBLES
from linbayes.analytic.sobol.polynomials import count_of_degree, monomials, of_degree
from linbayes.analytic.sobol.sample import Sample
from linbayes.models.types import Array, Indices

#: With fewer points for each polynomial, their averages often lie outside the points' convex hull.
POINTS_PER_POLYNOMIAL = 3

#: Calibrating takes some p² operations for each point. With p at most this many roots of a
#: node's operations, that is about what mixing over the node takes.
POLYNOMIALS_PER_ROOT = 2

MAX_DEGREE = 5

#: Newton's method takes about five steps, if there are such weights. It ends once the averages are
#: this close, in their sds.
MAX_STEPS, MAX_MISFIT = 12, 1e-6


@dataclass(frozen=True, eq=False)
class Subsample:
    rows: Indices
    weights: Array
    replicates: Array
    """A row for each scramble. Times an integrand with mean 0, it gives that scramble's error."""
    added: Array
    """The part of those rows that is for e, and that more points of the sample would lessen."""

    @classmethod
    def whole(cls, sample: Sample) -> "Subsample":
        replicates = sample.by_scramble()
        return cls(np.arange(len(sample.weights)), sample.weights, replicates, 0 * replicates)

    @classmethod
    def of(cls, sample: Sample, share: float) -> "Subsample":
        """By as many of the polynomials as it can match, which come in order of their degree."""
        rows, weights = sample.beginning(share)
        root = math.sqrt(sample.density.solver.operations)
        most = min(len(rows) / POINTS_PER_POLYNOMIAL, POLYNOMIALS_PER_ROOT * root)
        f, of_scrambles = _polynomials(sample, rows, most)
        count = f.shape[1]
        while (calibrated := _calibrated(weights, f[:, :count])) is None:
            count //= 2
        parts = _replicates(sample, rows, calibrated, f[:, :count], of_scrambles[:, :count])
        return cls(rows, calibrated, *parts)


def _polynomials(sample: Sample, rows: Indices, most: float) -> tuple[Array, Array]:
    """At some rows, and as each scramble averages them; both less the whole sample's averages."""
    size, members = sample.v.shape[1], sample.by_scramble()
    degree = max(d for d in range(MAX_DEGREE + 1) if not d or count_of_degree(size, d) <= most)
    terms = of_degree(size, degree)
    # A variance can grow like the square of a scale, which outgrows any polynomial in its log.
    squares = sample.values[:, sample.density.logs & (sample.orders == 2)].T ** 2

    def at(rows: slice | Indices) -> Array:
        powers = monomials(sample.smooth[rows], terms)[1:]
        return np.vstack([squares[:, rows], powers])[: int(most)].T

    blocks = [slice(start, start + BLOCK) for start in range(0, len(sample.weights), BLOCK)]
    sums = np.sum([members[:, block] @ at(block) for block in blocks], axis=0)
    means = sums.mean(axis=0)
    return at(rows) - means, sums - np.outer(members.sum(axis=1), means)


def _calibrated(weights: Array, f: Array) -> Array | None:
    """The weights times h(λᵀ[1, f]) that sum to 1 and average f to 0; None if there are none.

    h(x) = x + √(1 + x²) is positive, and grows slowly enough for Newton's method in heavy tails.
    """
    f = np.column_stack([np.ones(len(f)), f @ _whitening(weights, f)])
    wanted, x = np.eye(f.shape[1])[0], np.zeros(len(f))
    for _ in range(MAX_STEPS):
        calibrated = weights * np.exp(np.arcsinh(x))
        if np.linalg.norm(misfit := calibrated @ f - wanted) < MAX_MISFIT:
            return np.asarray(calibrated / calibrated.sum())
        jacobian = _gram(calibrated / np.hypot(1, x), f)
        x -= f @ np.linalg.solve(jacobian + MAX_MISFIT * np.eye(len(misfit)), misfit)
    return None


def _replicates(
    sample: Sample, rows: Indices, weights: Array, f: Array, of_scrambles: Array
) -> tuple[Array, Array]:
    """All of each scramble's error, and the added part, as linear maps of the integrand."""
    whitening = _whitening(weights, f)
    f, of_scrambles = f @ whitening, of_scrambles @ whitening
    to_slopes, leverages = f.T * weights, weights * (1 + np.vecdot(f, f))
    members = sample.scramble[rows] == np.arange(SCRAMBLES)[:, None]
    left_out = SCRAMBLES * members * weights / (1 - leverages).clip(1e-9)
    added = left_out - left_out @ f @ to_slopes
    return added + of_scrambles @ to_slopes, added


def _gram(weights: Array, f: Array) -> Array:
    """fᵀ·diag(weights)·f, as a symmetric product, which takes half the operations."""
    root = f * np.sqrt(weights)[:, None]
    return np.asarray(root.T @ root)


def _whitening(weights: Array, f: Array) -> Array:
    """Makes the columns orthonormal under the weights, and drops those that depend on the rest."""
    gram = _gram(weights, f)
    norms = np.sqrt(gram.diagonal()).clip(1e-150)
    variances, axes = np.linalg.eigh(gram / norms / norms[:, None])
    kept = variances > 1e-10
    return np.asarray(axes[:, kept] / np.sqrt(variances[kept]) / norms[:, None])
