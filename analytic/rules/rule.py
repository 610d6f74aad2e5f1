"""A quadrature rule over the scales."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linbayes.models.data.batch import Array

#: What two rules must agree to.
TOLERANCE = 1e-9

#: Nodes whose density is this many nats below the highest form the rule's edge.
EDGE_DEPTH = 25.0


@dataclass(frozen=True, eq=False)
class Rule:
    x: Array
    """Nodes shaped (node, scale), sorted, in the sheared coordinates of `Conditional`."""
    weights: Array
    """Positive, with sum 1."""
    coarse: Array
    """The weights of a rule on every other node."""
    edge: Array
    """The weights on the edge: an integrand that gets much from there continues beyond it."""
    log_mass: float
    error: float

    @classmethod
    def point(cls, x: Array, log_mass: float) -> "Rule":
        return cls(x[None], np.ones(1), np.ones(1), np.zeros(1), log_mass, 0.0)

    @cached_property
    def thinned(self) -> "Rule":
        """The coarse rule, which is enough for an integrand that is bounded and smooth."""
        used = self.coarse > 1e-14
        weights = self.coarse[used] / self.coarse[used].sum()
        return Rule(self.x[used], weights, weights, 0 * weights, self.log_mass, self.error)

    @cached_property
    def probes(self) -> Array:
        """Three rows of weights: for an integral, and for two signs that it is in doubt."""
        return np.array([self.weights, self.coarse - self.weights, self.edge])


def doubt(sums: Array) -> Array:
    """The relative error that `probes` times a positive integrand may have."""
    return np.asarray((np.abs(sums[1]) + sums[2]) / np.maximum(sums[0], 1e-300))


def not_converged() -> ValueError:
    return ValueError(
        "The integral over the scales did not converge. A hyperprior may be too narrow for float64 "
        "(give the scale as a number), far from the data (check its units), or too wide."
    )
