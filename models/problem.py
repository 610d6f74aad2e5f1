"""A `Problem`: all that a posterior depends on, as a plain value that needs no formula.

    y = X·w[fixed] + Z·w[effects] + ε,    ε ~ N(0, σ²·Ω(θ)),    u ~ N(location, Λ(θ)·Λ(θ)ᵀ).

u is w but for a centred intercept: u[intercept] = w[intercept] + centre · w. θ holds each term's
coordinates in turn, and then the noise's. Nodes of θ are shaped (node, hyperparameter).
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from linbayes.models.array_api import namespace
from linbayes.models.noise.base import Noise
from linbayes.models.priors.hyperparameters import Hyperparameter, coordinates_of, values_of
from linbayes.models.priors.recentring import Recentred
from linbayes.models.priors.terms import Root, Term
from linbayes.models.shear import Shear
from linbayes.models.statistics.factor import Statistics
from linbayes.models.types import Array, Indices, Mask


@dataclass(frozen=True, eq=False)
class Problem:
    statistics: Statistics
    terms: tuple[Term, ...]
    noise: Noise
    location: Array
    intercept: int | None = None
    centre: Array | None = None
    """The means of the fixed columns, with 0 at the intercept and at the group effects."""

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        of_terms = (each for term in self.terms for each in term.hyperparameters)
        return (*of_terms, *self.noise.hyperparameters)

    @cached_property
    def places(self) -> dict[Term, slice]:
        """Where each term's coordinates lie in θ."""
        ends = pairwise(accumulate((len(term.hyperparameters) for term in self.terms), initial=0))
        return {term: slice(*pair) for term, pair in zip(self.terms, ends, strict=True)}

    @cached_property
    def arbitrary_theta(self) -> Array:
        """Two nodes, at which entries of a root are equal, or zero, only if they always are."""
        return np.random.default_rng(0).uniform(-1, 1, (2, len(self.hyperparameters)))

    def log_sigma(self, theta: Array) -> Array:
        return self.noise.log_sigma(self.noise.own(theta))

    def precisions(self, theta: Array) -> Array:
        """Of the parts of the statistics; see `Noise`."""
        return self.noise.precisions(self.noise.own(theta), self.statistics.kinds)

    def log_determinant(self, theta: Array) -> Array:
        return self.noise.log_determinant(self.noise.own(theta), self.statistics.kinds)

    @cached_property
    def noise_places(self) -> slice:
        """Where the noise's coordinates lie in θ."""
        count = len(self.hyperparameters)
        return slice(count - len(self.noise.hyperparameters), count)

    @cached_property
    def noise_scales(self) -> Mask:
        """Which coordinates of θ are the log of a σ."""
        own = [each.is_scale for each in self.noise.hyperparameters]
        return np.array([False] * (len(self.hyperparameters) - len(own)) + own, dtype=bool)

    @cached_property
    def ends_with_sigma(self) -> bool:
        """Whether there is just one unknown σ, whose log is then the last coordinate."""
        return int(self.noise_scales.sum()) == 1

    @cached_property
    def ridge(self) -> Shear:
        """θ from coordinates in which the data fix each σ whatever the noise's correlation."""
        if self.noise.log_sd_inflation is None:
            return Shear.identity(len(self.hyperparameters))
        return Shear(self.noise_scales, self.noise_places.start, self.noise.log_sd_inflation)

    @cached_property
    def recentrings(self) -> list[Recentred]:
        """Some terms' places in θ, each with coordinates in which its evidence is plainer."""
        every, places = np.arange(len(self.hyperparameters)), self.places.items()
        return [(every[own], term.recentring) for term, own in places if term.recentring]

    @cached_property
    def total_covariance(self) -> Recentred | None:
        """The same for a term and σ together, if the data cannot tell σ from it."""
        if not (self.ends_with_sigma and len(self.statistics.parts) == 1):
            return None
        for term, own in self.places.items():
            if total := term.total_covariance(self.statistics):
                return np.r_[own, len(self.hyperparameters) - 1], total
        return None

    def noise_recentring(self, theta: Array) -> Recentred | None:
        """The same for the noise, about one θ."""
        own, scales = np.arange(len(theta))[self.noise_places], self.noise_scales[self.noise_places]
        found = self.noise.recentring(theta[own])
        return None if found is None else (np.r_[own[scales], own[~scales]], found)

    def root(self, term: Term, theta: Array) -> Root:
        return term.root_at(theta[:, self.places[term]], self.log_sigma(theta))

    def report(self, theta: Array) -> Array:
        """The values that results show, such as sds and correlations, in the order of θ."""
        with np.errstate(over="ignore"):
            values = values_of(self.hyperparameters, theta)
            for term, own in self.joint_reports:
                values[:, own] = term.report(theta[:, own])
        return values

    def coordinates(self, values: Array) -> Array:
        """The inverse of `report`."""
        theta = coordinates_of(self.hyperparameters, values)
        for term, own in self.joint_reports:
            theta[:, own] = term.coordinates(values[:, own])
        return theta

    @property
    def reports_separately(self) -> bool:
        """Whether each reported value depends on its own coordinate alone."""
        return not self.joint_reports

    @cached_property
    def joint_reports(self) -> list[tuple[Term, slice]]:
        """The terms whose reported values each depend on several coordinates, and their places."""
        places = self.places | self.noise_correlations
        return [(term, own) for term, own in places.items() if not term.reports_separately]

    @cached_property
    def noise_correlations(self) -> dict[Term, slice]:
        """As `places`, for `Noise.correlations`."""
        if (term := self.noise.correlations) is None:
            return {}
        start = self.noise_places.start
        return {term: slice(start, start + len(term.hyperparameters))}

    @cached_property
    def flat_index(self) -> Indices:
        flat = [term.index for term in self.terms if term.flat]
        return np.concatenate(flat) if flat else np.empty(0, dtype=np.intp)

    @property
    def proper(self) -> bool:
        return not len(self.flat_index) and all(each.proper for each in self.hyperparameters)

    def origin(self, width: int) -> Array:
        """What to subtract from `width` columns [X … y] to centre them, and y on its location."""
        origin, n_fixed = np.zeros(width), self.statistics.n_fixed
        if self.centre is not None:
            origin[:n_fixed] = self.centre[:n_fixed]
        if self.intercept is not None:
            origin[-1] = self.location[self.intercept]
        return origin

    @cached_property
    def remaining_location(self) -> Array:
        """`location`, but for the intercept's, which `origin` holds."""
        location = self.location.copy()
        if self.intercept is not None:
            location[self.intercept] = 0.0
        return location

    def centred(self, X: Array) -> Array:
        """Loadings on the first weights of w, the fixed ones among them, as loadings on u."""
        if self.centre is None:
            return X
        centre, ones = self.origin(X.shape[1] + 1)[:-1], X[:, self.intercept]
        return X - (centre if np.all(ones == 1) else ones[:, None] * centre)

    def to_weights(self, u: Array) -> Array:
        """w from u, along the last axis."""
        return self._shift_intercept(u, -1.0)

    def from_weights(self, w: Array) -> Array:
        """u from w, along the last axis."""
        return self._shift_intercept(w, 1.0)

    def _shift_intercept(self, values: Array, sign: float) -> Array:
        if self.centre is None:
            return values
        moved = values[..., self.intercept] + sign * (values @ self.centre)
        is_intercept = np.arange(len(self.centre)) == self.intercept
        shifted: Array = namespace(values).where(is_intercept, moved[..., None], values)
        return shifted

    @cached_property
    def penalties(self) -> list[Term]:
        """The smooths' terms, in the order of the design's smooths."""
        return sorted((term for term in self.terms if term.penalty), key=lambda t: t.index[0])
