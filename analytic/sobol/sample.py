"""The points of all the pieces as one weighted sample of θ, and the error of its averages.

An average Σ weightᵢ · f(θᵢ) is, to first order, off by the sum over the points of weightᵢ times an
influence function: f less its mean. Each scramble gives that sum once, independently of the others.
Their spread gives a standard error for each of these:

- the log of the total mass;
- the mean of each coordinate v, in its sds;
- the mean and the sd of each reported value, in its sds, as far as they exist. A mean with no sd
  counts in its own size, and no sd counts as less than its hyperparameter's `least_unit`.

The sample's error is `STANDARD_ERRORS` times the largest of them.
"""

from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.failure import not_converged
from linbayes.analytic.sobol.pieces import SCRAMBLES, Piece
from linbayes.models.types import Array, Indices

#: Student's t on the scrambles' 7 degrees of freedom exceeds this once in 200.
STANDARD_ERRORS = 4.0

#: A point this many nats below the heaviest is dropped. It would add under 1e-8 to a relative
#: variance even from a billion sds away.
DEPTH = 60.0

#: An sd that is less than this in the unit of its error is as good as 0.
MIN_SD = 0.005

#: The Gaussians vary with a scale's log down to about this many nats under its typical value.
PLATEAU_OFFSET = 1.8


class Sample:
    def __init__(self, density: Density, pieces: list[Piece], orders: list[int]) -> None:
        """`orders` says how many moments of each reported value are wanted."""
        self.density, self.pieces, self.orders = density, pieces, np.array(orders)
        logs = np.concatenate([piece.log_weights - np.log(len(piece)) for piece in pieces])
        if not (top := logs.max()) > top - 1:  # it is −inf, or so large that it has no digits left
            raise not_converged()
        used = logs > top - DEPTH
        weights = np.exp(logs[used] - top)
        self.log_mass = float(top + np.log(weights.sum()))
        self.weights: Array = weights / weights.sum()
        self.v: Array = np.concatenate([piece.v for piece in pieces])[used]
        self.theta = density.squeeze(self.v)[0]
        ends = used.nonzero()[0].searchsorted([*accumulate(map(len, pieces), initial=0)])
        #: Each piece's rows.
        self.rows = [slice(*pair) for pair in pairwise(ends)]
        self.scramble = used.nonzero()[0] % SCRAMBLES
        #: Each point's number in its piece.
        self._numbers = np.concatenate([np.arange(len(each)) for each in pieces])[used]

    def __len__(self) -> int:
        """The points that it took."""
        return sum(map(len, self.pieces))

    def by_scramble(self) -> Array:
        """A row of weights for each scramble alone."""
        members = self.scramble == np.arange(SCRAMBLES)[:, None]
        return np.asarray(members * (SCRAMBLES * self.weights))

    def beginning(self, share: float) -> tuple[Indices, Array]:
        """The rows and weights of about this share of each piece, which are a Sobol sample too."""
        sizes = np.array([len(piece) for piece in self.pieces])
        counts = (2 ** np.log2(share * sizes).round()).clip(SCRAMBLES)
        piece = np.repeat(np.arange(len(sizes)), [own.stop - own.start for own in self.rows])
        (rows,) = (self._numbers < counts[piece]).nonzero()
        weights = self.weights[rows] * (sizes / counts)[piece[rows]]
        return rows, weights / weights.sum()

    @cached_property
    def reported(self) -> Array:
        return self.density.problem.report(self.theta)

    @property
    def values(self) -> Array:
        """The reported ones over their typical size, which keeps their squares within range."""
        return np.asarray((self.reported / self._sizes).clip(-1e100, 1e100))

    @cached_property
    def scores(self) -> Array:
        """The values that have a variance, less their means, in the units of their errors."""
        least = np.array([each.least_unit for each in self.density.hyperparameters]) / self._sizes
        has_variance = self.orders == 2
        return standardised(self.values[:, has_variance], self.weights, least[has_variance])

    @property
    def sd_influences(self) -> Array:
        """z²/2 over the sd of the scores z, which is less than 1 if their unit is not their sd."""
        squares = self.scores**2
        return np.asarray(squares / 2 / np.sqrt(self.weights @ squares).clip(MIN_SD))

    @cached_property
    def typical(self) -> Array:
        """The θ that is nearest to the mean."""
        v = standardised(self.v, self.weights)
        return np.asarray(self.theta[np.vecdot(v, v).argmin()])

    @cached_property
    def smooth(self) -> Array:
        """Standardised forms of θ, in which the weights' Gaussians are nearly polynomials."""
        forms = self.density.smooth(self.theta, self.typical - PLATEAU_OFFSET)
        return standardised(forms, self.weights)

    @cached_property
    def error(self) -> float:
        return error_of(self._replicates.sum(axis=0))

    def error_of_moments(self, values: Array) -> float:
        """Of the means and the sds of some more functions of θ, with a column for each."""
        scores = standardised(values, self.weights)
        return error_of(self.by_scramble() @ np.hstack([scores, (scores**2 - 1) / 2]))

    @property
    def piece_variances(self) -> Array:
        """What each piece adds to the variance of the average that it harms the most."""
        return np.asarray(self._replicates.var(axis=1).max(axis=1))

    @cached_property
    def _replicates(self) -> Array:
        """The sums of weight times influence, shaped (piece, scramble, average)."""
        weights, changes = self.weights, self.sd_influences
        only_means = self.reported[:, self.orders == 1]
        influences = [
            np.ones((len(weights), 1)),
            standardised(self.v, weights),
            self.scores,
            changes - weights @ changes,
            (only_means - weights @ only_means) / (weights @ np.abs(only_means)),
        ]
        members = self.by_scramble()
        sums = [[members[:, own] @ each[own] for each in influences] for own in self.rows]
        return np.array([np.hstack(of_piece) for of_piece in sums])

    @cached_property
    def _sizes(self) -> Array:
        return np.asarray(np.abs(self.reported[self.weights.argmax()]).clip(1e-300))


def error_of(replicates: Array) -> float:
    """Of the worst of some averages, from a row of their errors for each scramble."""
    variance = replicates.var(axis=0, ddof=1).max(initial=0.0) / SCRAMBLES
    return float(STANDARD_ERRORS * np.sqrt(variance)) if np.isfinite(variance) else np.inf


def resampled(points: Array, weights: Array, count: int) -> Array:
    """So many of equal weight, by systematic resampling."""
    return points[weights.cumsum().searchsorted((np.arange(count) + 0.5) / count * weights.sum())]


def standardised(values: Array, weights: Array, least: Array | float = 0.0) -> Array:
    """Each column less its weighted mean, over its weighted sd or over `least`."""
    centred = values - weights @ values
    return np.asarray(centred / np.maximum(np.sqrt(weights @ centred**2), least + 1e-300))
