"""The `Solver` seam: given θ the weights are Gaussian, so they integrate out in closed form.

    p(w | y, θ) = N(mean(θ), cov(θ)),    p(y | θ) = ∫ p(y | w, θ) · p(w | θ) dw.

Every method takes many nodes of θ at once, shaped (node, hyperparameter).
"""

import math
from dataclasses import dataclass
from typing import Protocol

from linbayes.analytic.gaussian.functions import Functions
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Mask

#: A scale's log ratio to σ is held to this, where its term has long been either absent or flat.
MAX_LOG_RATIO = 200.0


class ImproperError(ValueError):
    """A user's model has no posterior, so no draws can be right."""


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


@dataclass(frozen=True)
class Landscape:
    """What a regression's solver knows of its log evidence before it evaluates any."""

    relative: Mask
    """The coordinates that are best measured from the last one, log σ. The `ranges` are then fixed,
    and consecutive nodes that agree in their first coordinates can share work."""
    ranges: Array
    """Shaped (hyperparameter, 2): where the log evidence is curved. Outside, it nears a line."""
    explains_all: Array
    """For each scale, the θ at which it alone would account for y; for any other kind, a middle."""
    may_fit_exactly: bool
    """Unless so, a residual that no weights explain keeps σ from zero."""
    may_cancel: bool = True
    """Whether large effects can cancel, so that the evidence is curved above those ranges too."""
    reach: float = math.inf
    """How far past the `ranges` the evidence still has its digits."""
    known_spread: float = 0.0
    """How far above σ's range the known parts of the prior still curve the evidence."""
    grid_share: float = 1.0
    """The share of its `operations` that a node takes in a grid."""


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
    def operations(self) -> float:
        """The rough cost of a node, from the shapes alone, in multiply-adds of a sparse factor."""

    def log_evidence(self, theta: Array) -> Array:
        """log p(y | θ) − `offset`."""

    def at(self, theta: Array) -> Gaussians: ...

    def for_scattered_nodes(self) -> "AnySolver[P]":
        """The solver of the same problem that is fastest where nodes share no coordinates."""


class Solver(AnySolver[Problem], Protocol):
    """That of a regression."""

    @property
    def landscape(self) -> Landscape: ...

    def for_scattered_nodes(self) -> "Solver": ...

    def rounding(self, theta: Array, weights: Array, nodes: Array, masses: Array) -> float:
        """What rounding can do, in sds and in the evidence.

        From a typical θ, the fixed weights, and some nodes of θ with what their masses count for.
        """

    def scatter(self, theta: Array) -> Array:
        """About how far rounding moves the log evidence at each node, beyond its last digits."""

    def held_on_plateau(self, theta: Array, depth: float) -> Array:
        """The nodes, with σ raised to no less than `depth` nats below every other spread.

        If the weights can fit any response, everything levels off as σ vanishes, and this changes
        it by e^(−2·depth) at most. Otherwise the nodes stay as they are.
        """
