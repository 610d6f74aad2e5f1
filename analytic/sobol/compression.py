"""A few of a sample's nodes, reweighted to keep its moments.

Whatever is linear in some features has the same average on no more nodes than there are features,
with positive weights (Tchakaloff's theorem), and non-negative least squares finds them. The
weights' Gaussians vary smoothly with θ, so polynomials serve as the features.

1. Average the features over the whole sample.
2. Draw two disjoint sets of candidates, and solve for weights on each.
3. The mean of the two solutions is the rule, and either one checks it.
"""

import numpy as np
from scipy.optimize import nnls

from linbayes.analytic.rules.rule import Nodes
from linbayes.analytic.sobol.pieces import BLOCK
from linbayes.analytic.sobol.polynomials import count_of_degree, monomials, of_degree
from linbayes.analytic.sobol.sample import Sample, standardised
from linbayes.models.types import Array, Indices

#: The solutions take about so many operations, times the cube of the number of features.
CUBE_OPERATIONS = 50

#: Beyond this many features, the solutions lose their digits and often fail.
MAX_FEATURES = 400

#: Candidates for each feature. With fewer, the averages often lie outside their convex hull.
CANDIDATES = 8

#: The features' averages must be kept this closely, in their own sds: a hundredth of the tolerance.
MAX_MISFIT = 1e-4

#: The Gaussians vary with a scale's log down to about this many nats under its typical value.
PLATEAU_OFFSET = 1.8


def compress(sample: Sample, degree: int, tolerance: float, operations: float) -> Nodes | None:
    """None if it fails, would take more than so many `operations`, or would hardly be shorter."""
    weights, size = sample.weights, sample.v.shape[1]
    affordable = (operations / CUBE_OPERATIONS) ** (1 / 3)
    if count_of_degree(size, degree) > min(MAX_FEATURES, affordable, len(weights) / CANDIDATES / 4):
        return None
    terms = of_degree(size, degree)
    smooth = sample.density.smooth(sample.theta, sample.typical - PLATEAU_OFFSET)
    smooth = standardised(smooth, weights)
    # A variance can grow like the square of a scale, which outgrows any polynomial in its log.
    squares = sample.values[:, sample.orders == 2].T ** 2

    def features(rows: slice | Indices) -> Array:
        return np.vstack([monomials(smooth[rows], terms), squares[:, rows]])

    blocks = [slice(start, start + BLOCK) for start in range(0, len(weights), BLOCK)]
    means = np.sum([features(rows) @ weights[rows] for rows in blocks], axis=0)
    halves = []
    for rows in _candidates(weights, CANDIDATES * len(means), degree):
        if (solution := _matching_weights(features(rows), means)) is None:
            return None
        halves.append((sample.theta[rows[solution > 0]], solution[solution > 0] / solution.sum()))
    pair = Nodes.paired(halves[0], halves[1], tolerance)
    return Nodes(pair.theta, (pair.weights + pair.check) / 2, pair.check, pair.edge, tolerance)


def _candidates(weights: Array, count: int, seed: int) -> tuple[Indices, Indices]:
    """Drawn by the root of the weights, so that they reach into the tails."""
    keys = np.random.default_rng(seed).exponential(size=len(weights)) / np.sqrt(weights)
    chosen = np.argsort(keys)[: 2 * count]
    return chosen[::2], chosen[1::2]


def _matching_weights(features: Array, means: Array) -> Array | None:
    """Not negative, with features · weights = means. The features are orthonormalised first."""
    Q, R = np.linalg.qr(features.T)
    wanted = np.linalg.lstsq(R.T, means, 1e-10)[0]
    try:
        solution, misfit = nnls(Q.T, wanted, maxiter=50 * len(R))
    except RuntimeError:  # it can cycle among nearly dependent nodes
        return None
    return solution if misfit * np.sqrt(len(Q)) <= MAX_MISFIT else None
