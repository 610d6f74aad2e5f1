"""A few of a sample's nodes, reweighted to keep its moments.

Whatever is linear in some features has the same average on no more nodes than there are features,
with positive weights (Tchakaloff's theorem), and non-negative least squares finds them. The
weights' Gaussians vary smoothly with θ, so polynomials serve as the features.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtr

from linbayes.analytic.rules.rule import Nodes
from linbayes.analytic.sobol.sample import Sample
from linbayes.analytic.sobol.surrogate import monomials, of_degree
from linbayes.models.types import Array, Indices

MAX_FEATURES = 400

#: The solutions take about this many seconds, times the cube of the number of features.
CUBE_SECONDS = 3e-8

#: Nodes are chosen from this many candidates for each feature.
CANDIDATES = 8

#: The features' averages must be kept this closely, in their own sds.
MAX_MISFIT = 1e-4

#: A CDF is judged at so many sds from the mean.
WATCHED_SCORES = (-1.6, -0.3, 0.3, 1.6)


class Gaps(NamedTuple):
    """How far half of some nodes is from the whole, in sds, for the worst of some functions."""

    moments: float
    quantiles: float
    scores: float
    """The normal scores of their CDFs."""

    @classmethod
    def between_halves(cls, nodes: Nodes, means: Array, variances: Array) -> "Gaps":
        weights, half = nodes.probes[:2]
        excess = means - weights @ means
        sd = np.sqrt(weights @ (variances + excess**2)).clip(1e-150)
        excess, sds = excess / sd, (np.sqrt(variances) / sd).clip(1e-150)
        moments = half @ excess, half @ (sds**2 + excess**2) / 2
        z = np.array(WATCHED_SCORES)[:, None]
        scores = (z[:, None] - excess) / sds
        cdfs = np.sqrt(2 * np.pi) * half @ ndtr(scores)
        densities = (weights @ (np.exp(-(scores**2) / 2) / sds)).clip(1e-3)
        gaps = moments, cdfs / densities, cdfs * np.exp(z**2 / 2)
        return cls(*(float(np.abs(each).max(initial=0.0)) for each in gaps))


def compress(
    sample: Sample, orders: list[int], degree: int, max_doubt: float, seconds: float
) -> Nodes | None:
    """Two independent solutions, each of which checks their average; None unless `seconds` do."""
    weights, terms = sample.weights, of_degree(sample.v.shape[1], degree)
    most = min(MAX_FEATURES, len(weights) / (4 * CANDIDATES), (seconds / CUBE_SECONDS) ** (1 / 3))
    if len(terms) > most:
        return None
    # A variance can grow like the square of a scale, which outgrows any polynomial in its log.
    values = sample.values[:, np.array(orders) == 2].T

    def features(rows: slice | Indices) -> Array:
        return np.vstack([monomials(sample.smooth[rows], terms), values[:, rows] ** 2])

    blocks = [slice(start, start + 4096) for start in range(0, len(weights), 4096)]
    means = np.sum([features(rows) @ weights[rows] for rows in blocks], axis=0)
    rng, size = np.random.default_rng(degree), CANDIDATES * len(means)
    # By the root of the weights, so that the candidates reach into the tails.
    keys = rng.exponential(size=len(weights)) / np.sqrt(weights)
    chosen = np.argsort(keys)[: 2 * size]
    halves = []
    for rows in (chosen[::2], chosen[1::2]):
        own = features(rows)
        Q, R = np.linalg.qr(own.T)
        wanted = np.linalg.lstsq(R.T, means, 1e-10)[0]
        try:
            solution, misfit = nnls(Q.T, wanted, maxiter=50 * len(R))
        except RuntimeError:  # it can cycle among nearly dependent nodes
            return None
        if misfit * np.sqrt(len(rows)) > MAX_MISFIT:
            return None
        halves.append((sample.theta[rows[solution > 0]], solution[solution > 0] / solution.sum()))
    pair = Nodes.paired(halves[0], halves[1], max_doubt)
    return Nodes(pair.theta, (pair.weights + pair.check) / 2, pair.check, pair.edge, max_doubt)
