"""Weighted nodes of the hyperparameters: an importance sample, or a lattice.

Both work in v, where t = peak + 2·sinh v. Tails that fall exponentially in t, as they do on a
plateau toward τ = 0 and under a half-Cauchy, then fall faster than a Gaussian's. So the importance
weights are bounded, and the lattice is short.
"""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import special
from scipy.stats import qmc

from awkward.oracle.mixture import Mixture
from awkward.oracle.model import Nodes
from awkward.oracle.search import peaks

REPLICATES = 8

#: The proposal is adapted until no point has this share of the weight, or for this many rounds.
SETTLED_SHARE, ROUNDS, ROUND_SIZE = 1 / 300, 8, 2048

#: The lattice ends where a node matters this little beside the highest.
NEGLIGIBLE = 1e-15

#: A wide plateau still ends in a cliff, which is about this wide in v.
MAX_AXIS_UNIT = 0.12


def moments(nodes):
    """The log of the total weight, the means and the sds, in one vector."""
    shares = special.softmax(nodes.log_density)
    typical = nodes.means[shares.argmax()]  # a long sum would round a large mean
    means = typical + shares @ (nodes.means - typical)
    variances = shares @ (nodes.variances + (nodes.means - means) ** 2)
    return np.concatenate([[special.logsumexp(nodes.log_density)], means, np.sqrt(variances)])


class Integrand:
    """The model's density in v, with a proposal that is adapted to it."""

    def __init__(self, model, rng):
        self.model, self.rng = model, rng
        places, covariances = peaks(model, rng)
        self.peak, self.dimension = places[0], places.shape[1]
        self.finite = self._finite_variances()
        centres = self._v(places)
        slopes = 2 * np.cosh(centres)
        shares = np.full(len(centres), 1 / len(centres))
        at_peaks = Mixture(shares, centres, covariances / slopes[:, None] / slopes[:, :, None])
        everywhere = Mixture(np.ones(1), 0 * centres[:1], np.eye(self.dimension)[None] * 1.5**2)
        self.defence = Mixture.of((0.4, at_peaks), (0.4, at_peaks.widened(2)), (0.2, everywhere))
        self.adapt()

    def __call__(self, v):
        nodes = self.model(self.peak + 2 * np.sinh(v))
        return replace(nodes, log_density=nodes.log_density + np.log(2 * np.cosh(v)).sum(axis=1))

    def adapt(self):
        """Each round fits the points of all the rounds, weighted as from their pooled proposals.

        Source: Cornuet, Marin, Mira and Robert, "Adaptive multiple importance sampling".
        """
        proposals, points, parts = [self.defence], [], []
        for _ in range(ROUNDS):
            points.append(proposals[-1].points(self._sobol().random(ROUND_SIZE)))
            parts.append(self(points[-1]))
            v, nodes = np.vstack(points), Nodes.joined(parts)
            pooled = special.logsumexp([each.log_density(v) for each in proposals], axis=0)
            nodes = replace(nodes, log_density=nodes.log_density - pooled)
            self.means, sds = np.split(moments(nodes)[1:], 2)
            self.units = np.where(self.finite, np.maximum(sds, self.model.least_units), np.inf)
            weights = special.softmax(nodes.log_density) * self._leverage(nodes)
            settled = weights.max() < SETTLED_SHARE * weights.sum()
            # Truncated, so that a lone point in a new region draws a component and not the whole.
            weights = weights.clip(max=np.sort(weights)[-10])
            kept = weights > 1e-4 * weights.max()
            fit = Mixture.fitted(v[kept], weights[kept], 2 * self.dimension, self.rng)
            parts_of = (0.87, fit), (0.1, fit.widened(1.8)), (0.03, self.defence)
            proposals.append(Mixture.of(*parts_of).dyadic())
            if settled:
                break
        self.proposal, self.visited = proposals[-1], v[kept]

    def samples(self, size):
        """`REPLICATES` independent importance samples, each of `size`, and then ever doubled."""
        sequences, count = [self._sobol() for _ in range(REPLICATES)], size
        parts = [[] for _ in sequences]
        while True:
            for own, sequence in zip(parts, sequences, strict=True):
                v = self.proposal.points(sequence.random(count))
                nodes = self(v)
                own.append(
                    replace(nodes, log_density=nodes.log_density - self.proposal.log_density(v))
                )
            count = sequences[0].num_generated
            joined = [Nodes.joined(own) for own in parts]
            yield [replace(n, log_density=n.log_density - np.log(count)) for n in joined]

    def lattice(self, step):
        """The trapezoid rule, with a `step` in the axes' sds.

        It spreads from where the sampler found mass, until nothing is left at its edge.
        """
        steps = step * self.visited.std(axis=0).clip(max=MAX_AXIS_UNIT)
        shape, origin = (2**20,) * self.dimension, 2**19
        around = np.array(list(product((-1, 0, 1), repeat=self.dimension)))
        edge = np.rint(self.visited / steps).astype(int)
        done, parts, highest = np.empty(0, dtype=int), [], -np.inf
        while True:
            wanted = np.ravel_multi_index((edge[:, None] + around + origin).T, shape)
            new = np.setdiff1d(np.unique(wanted), done, assume_unique=True)
            if not len(new):
                break
            places = np.column_stack(np.unravel_index(new, shape)) - origin
            parts.append(nodes := self(places * steps))
            highest = max(highest, nodes.log_density.max())
            shares = np.exp(nodes.log_density - highest) * self._leverage(nodes)
            edge, done = places[shares > NEGLIGIBLE], np.append(done, new)
        nodes = Nodes.joined(parts)
        return replace(nodes, log_density=nodes.log_density + np.log(steps).sum())

    def typical(self, count):
        """Coordinates t where the mass is."""
        return self.peak + 2 * np.sinh(self.rng.choice(self.visited, count))

    def _leverage(self, nodes):
        """How much a node's weight matters: to the evidence by 1, and to an sd by up to z²/2."""
        squares = (nodes.variances + (nodes.means - self.means) ** 2) / self.units**2
        return np.hypot(1, squares.max(axis=1) / 2)

    def _finite_variances(self):
        """Far out along an axis, density × second moment goes as a whole power of the scale."""
        far = self.peak + np.diag(self.model.box[1] + 5 - self.peak)
        near, further = (self.model(far + step * np.eye(self.dimension)) for step in (0, 1))
        with np.errstate(invalid="ignore", divide="ignore"):  # where there is no mass
            growth = (further.variances + further.means**2) / (near.variances + near.means**2)
            powers = (further.log_density - near.log_density)[:, None] + np.log(growth)
        # A power of the scale falls by tens of nats on the way. After hundreds, it is no power yet.
        counts = near.log_density > self.model(self.peak[None]).log_density - 500
        return ~(powers[counts] > -0.5).any(axis=0)

    def _v(self, t):
        return np.arcsinh((t - self.peak) / 2)

    def _sobol(self):
        return qmc.Sobol(self.dimension + 1, rng=self.rng)
