"""The `Solver` seam: given θ the weights are Gaussian, so they integrate out in closed form.

    p(w | y, θ) = N(mean(θ), cov(θ)),    p(y | θ) = ∫ p(y | w, θ) · p(w | θ) dw.

Every method takes many nodes of θ at once, shaped (node, hyperparameter).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from linbayes.analytic.gaussian.functions import Functions
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.priors.recentring import Recentring
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Mask

#: A scale's log ratio to σ is held to this, where its term has long been either absent or flat.
MAX_LOG_RATIO = 200.0


class Moments(Protocol):
    """The mean and covariance of the weights over some weighted nodes."""

    def of(self, functions: Functions) -> tuple[Array, Array]:
        """Each function's mean and variance."""

    def covariance(self, functions: Functions) -> Array: ...


class Projector(Protocol):
    """The weights' Gaussian at each of some nodes, as far as a prediction needs it."""

    @property
    def block(self) -> int:
        """How many functions are best projected at once."""

    def project(self, functions: Functions) -> tuple[Array, Array]:
        """Means and variances, shaped (node, function)."""


class Gaussians(Projector, Protocol):
    """The weights' Gaussian at each of some nodes."""

    def colour(self, scores: Array) -> Array:
        """Weights from standard normal scores, a row for each node."""

    def whiten(self, weights: Array) -> Array:
        """The inverse of `colour`."""

    def pool(self, weights: Array) -> Moments:
        """Of the mixture with these weights, which are positive and sum to 1."""


class Ridge(NamedTuple):
    """The data fix some coordinates only up to a function of another."""

    lifted: Mask
    along: int
    lift: Callable[[Array], Array]


@dataclass(frozen=True)
class Landscape:
    """What a rule may assume of the log evidence, and of what it costs.

    A coordinate that is `relative` is best measured from the last one, log σ. The evidence then
    bends at fixed places, and consecutive nodes that agree in their first coordinates share work.
    """

    relative: Mask
    bends: Array
    """Shaped (hyperparameter, 2): the range in which the evidence bends, if need be relative."""
    explains_all: Array
    """For each scale, the θ at which it alone would account for y; 0 for any other kind."""
    noise_bends: tuple[float, float]
    """The range in which the evidence bends along log σ; a single value if σ is known."""
    ends_with_sigma: bool
    """Whether the last coordinate is log σ."""
    may_fit_exactly: bool
    """Unless so, a residual that no weights explain keeps σ from zero."""
    farthest_bend: float
    """How far above its `bends` the known parts of the prior can still bend the evidence in σ."""
    reach: float
    """How far past the bends the evidence still has its digits."""
    node_seconds: float
    """A rough cost of a node that shares no work, from the shapes alone. It is never measured."""
    shared_node_seconds: float
    """The same for a node of a grid."""
    recentrings: tuple[tuple[slice, Recentring], ...] = ()
    """Some coordinates, and others in which the evidence is plainer."""
    ridge: Ridge | None = None


class Unknowns(Protocol):
    """All that a rule knows of a problem: θ's coordinates, and the values that results show."""

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]: ...

    @property
    def reports_separately(self) -> bool: ...

    def report(self, theta: Array) -> Array: ...

    def coordinates(self, values: Array) -> Array: ...


class AnySolver[P: Unknowns](Protocol):
    """Enough for a rule and for the verdict, whatever form the problem is stated in."""

    @property
    def problem(self) -> P: ...

    @property
    def offset(self) -> float:
        """The part of the log evidence that is kept apart, since it can swamp the rest's digits."""

    @property
    def landscape(self) -> Landscape: ...

    def log_evidence(self, theta: Array) -> Array:
        """log p(y | θ) − `offset`."""

    def at(self, theta: Array) -> Gaussians: ...

    def for_scattered_nodes(self) -> "AnySolver[P]":
        """The solver of the same problem that is fastest where nodes share no coordinates."""


class Solver(AnySolver[Problem], Protocol):
    """That of a regression."""

    def for_scattered_nodes(self) -> "Solver": ...

    def rounding(self, theta: Array, weights: Array) -> float:
        """What rounding can do at a typical θ and fixed weights, in sds and in the evidence."""

    def held_on_plateau(self, theta: Array, depth: float) -> Array:
        """The nodes, with σ raised to no less than `depth` nats below every other spread.

        If the weights can fit any response, everything levels off as σ vanishes, and this changes
        it by e^(−2·depth) at most. Otherwise the nodes stay as they are.
        """
