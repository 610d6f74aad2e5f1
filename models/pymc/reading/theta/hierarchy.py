"""Effects u under a centred prior: about N(location, scale²), where the scale is itself unknown.

If the likelihood is not Gaussian they are hyperparameters, and form a funnel: the density grows
without bound as the scale vanishes and they all meet at the location. So it has no highest mode to
integrate about. A `Noncentring` removes the funnel by a change of variables.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors, explicit_graph_inputs

from linbayes.models.pymc.reading import refusals
from linbayes.models.pymc.reading.graphs.graph import Variable
from linbayes.models.stacks import cholesky
from linbayes.models.types import LOG_2PI, Array, Indices

#: For each of some variables, the location and the scale of its prior.
type Priors = dict[Variable, list[Variable]]

#: By the family and its transform: the mode of the unconstrained variable and the scale that its
#: curvature has there, from the distribution's parameters.
FAMILIES: dict[tuple[str, str | None], Callable[..., tuple[Variable, Variable]]] = {
    ("Normal", None): lambda mu, sigma: (mu, sigma),
    ("StudentT", None): lambda nu, mu, sigma: (mu, sigma / pt.sqrt(1 + 1 / nu)),
    ("LogNormal", "log"): lambda mu, sigma: (mu, sigma),
    ("ZeroSumNormal", "zerosum"): lambda sigma, _: (pt.zeros(()), sigma),
    ("Beta", "logodds"): lambda a, b: (pt.log(a / b), pt.sqrt(1 / a + 1 / b)),
    ("Gamma", "log"): lambda shape, scale: (pt.log(shape * scale), 1 / pt.sqrt(shape)),
}

#: These tend to a Gaussian as the scale vanishes, while their log density is a difference of terms
#: like 1/scale². Under this scale its rounding, some 1e-5, exceeds its distance from the Gaussian.
CANCELLING, LEAST_SCALE = ("Beta", "Gamma"), 3e-5

#: Fewer effects are left to a product rule, which follows a funnel of so few dimensions.
MIN_EFFECTS = 3

#: More hyperparameters than this get no integral, so the block is left as large as it can be.
MAX_OTHERS = 50

#: The likelihood counts for at least this share of the prior's precision, since the differences
#: that measure it can tell no less from none.
LEAST_INFORMATION = 1e-3

#: Points are recentred so many at a time that their matrices hold about this many numbers.
CHUNK_ENTRIES = 2**18


def centred_priors(model: pm.Model) -> Priors:
    """In the value variables, for each free variable whose prior has an unknown scale."""
    found = {}
    for rv in model.free_RVs:
        key = refusals.family(rv), getattr(model.rvs_to_transforms[rv], "name", None)
        if key in FAMILIES and type(rv.type) is pt.TensorType:
            location, scale = FAMILIES[key](*rv.owner.op.dist_params(rv.owner))
            if {*ancestors([scale], model.free_RVs)} & {*model.free_RVs}:
                found[rv] = model.replace_rvs_by_values([location, scale])
    return found


def without_cancellation(model: pm.Model, terms: list[Variable], priors: Priors) -> list[Variable]:
    """The log density's terms, the priors first. Their rounding would make peaks of its own."""
    terms = list(terms)
    for rv, (location, scale) in priors.items():
        if refusals.family(rv) in CANCELLING:
            k, scores = model.free_RVs.index(rv), (model.rvs_to_values[rv] - location) / scale
            gaussian = -(scores**2 + LOG_2PI) / 2 - pt.log(scale)
            terms[k] = pt.switch(scale < LEAST_SCALE, gaussian, terms[k])
    return terms


def in_levels(
    priors: Priors, sizes: Mapping[Variable, int], block: Collection[Variable]
) -> list[Priors]:
    """Those of a graph's inputs that form funnels, the lowest level first.

    Their `parents` must leave the block, and may then form a funnel of their own.
    """
    candidates = {
        effect: prior
        for effect, prior in priors.items()
        if sizes[effect] >= MIN_EFFECTS and {*ancestors(prior[1:])} & {*sizes}
    }
    left: Priors = {}
    others = {v for v in sizes if v not in block}
    for effect in reversed(candidates):  # a model lists a parent before its children
        if effect in others:
            left[effect] = candidates[effect]
            others |= parents([left])
    levels: list[Priors] = []
    while left and sum(sizes[v] for v in others) <= MAX_OTHERS:
        above = parents([left])
        levels.append({v: left.pop(v) for v in candidates if v in left and v not in above})
    return levels


def parents(levels: list[Priors]) -> set[Variable]:
    """The inputs that their locations and scales depend on."""
    expressions = [each for level in levels for prior in level.values() for each in prior]
    return set(explicit_graph_inputs(expressions))


def stacked(priors: Priors) -> Variable:
    """A row of the locations of all their entries, and a row of the scales."""
    rows = (
        pt.stack([pt.broadcast_to(each, effect.type.shape).ravel() for each in prior])
        for effect, prior in priors.items()
    )
    return pt.concatenate(list(rows), axis=1)


@dataclass(frozen=True)
class Level:
    """Some centred effects among the hyperparameters. Points are shaped (point, entry of v)."""

    effects: Indices
    parents: Indices
    """The entries that their priors depend on. None of them is among the effects."""
    prior: Callable[[Array], Array]
    """The effects' locations m and scales s, shaped (2, point, effect)."""


class Noncentring:
    """Coordinates in which the effects keep their place and their spread, whatever their prior.

    Take the log likelihood as gᵀ(u − u₀) − ½·(u − u₀)ᵀΛ(u − u₀). With S = diag(s), the effects
    given the rest are then Gaussian, with the scores z:

        I + SΛS = LLᵀ,    b = S·(g + Λ·(u₀ − m)),    u = m + S·L⁻ᵀ(L⁻¹b + z).

    Their coordinates are the u that has the same scores at one reference point. So they are centred
    where the data decide, and non-centred where the prior does. Whatever the true likelihood, this
    is an exact change of variables (Papaspiliopoulos, Roberts and Sköld's partial non-centring).
    """

    def __init__(self, level: Level, reference: Array, precision: Array) -> None:
        """At the `reference` the effects have their mode given the rest, with this precision."""
        self.level, self._mode = level, reference[level.effects]
        (location,), (scale,) = level.prior(reference[None])
        squares = np.outer(scale, scale)
        totals, axes = np.linalg.eigh(precision * squares)
        self._information = axes * (totals - 1).clip(LEAST_INFORMATION) @ axes.T / squares
        self._slope = (self._mode - location) / scale**2
        #: The scores are (coordinates − u₀) times this.
        self._whitening = self._conditional(reference[None])[2][0] / scale[:, None]

    @np.errstate(all="ignore")
    def centred(self, v: Array) -> tuple[Array, Array]:
        """The points with the effects in place of their coordinates, and the log Jacobian."""
        result, log_jacobian, effects = v.copy(), np.empty(len(v)), self.level.effects
        step = CHUNK_ENTRIES // len(effects) ** 2
        for rows in (slice(start, start + step) for start in range(0, len(v), step)):
            location, scale, lower, b = self._conditional(v[rows])
            scores = (v[rows, effects] - self._mode) @ self._whitening
            result[rows, effects] = location + scale * _back(lower, _forward(lower, b) + scores)
            log_jacobian[rows] = np.log(scale / lower.diagonal(0, 1, 2)).sum(axis=1)
        return result, log_jacobian + np.log(self._whitening.diagonal()).sum()

    @np.errstate(all="ignore")
    def recentred(self, v: Array) -> Array:
        """The inverse of `centred`."""
        result, effects = v.copy(), self.level.effects
        location, scale, lower, b = self._conditional(v)
        scores = np.vecmat((v[:, effects] - location) / scale, lower) - _forward(lower, b)
        result[:, effects] = self._mode + scores @ np.linalg.inv(self._whitening)
        return result

    def _conditional(self, v: Array) -> tuple[Array, Array, Array, Array]:
        """m, s, L and b."""
        location, scale = self.level.prior(v)
        precision = self._information * scale[:, None] * scale[..., None] + np.eye(scale.shape[1])
        b = scale * (self._slope + (self._mode - location) @ self._information)
        return location, scale, cholesky(precision), b


def centred(recentrings: Sequence[Noncentring], v: Array) -> tuple[Array, Array]:
    """Through those of several levels, the lowest of which is listed first and applied last."""
    total = np.zeros(len(v))
    for recentring in reversed(recentrings):
        v, log_jacobian = recentring.centred(v)
        total += log_jacobian
    return v, total


def _forward(lower: Array, x: Array) -> Array:
    """L⁻¹x by substitution, which on many small matrices is quicker than NumPy's solve."""
    x = x.copy()
    for j in range(x.shape[1]):
        x[:, j] = (x[:, j] - np.vecdot(lower[:, j, :j], x[:, :j])) / lower[:, j, j]
    return x


def _back(lower: Array, x: Array) -> Array:
    """L⁻ᵀx. In reverse order, Lᵀ is a lower triangle."""
    return _forward(lower.mT[:, ::-1, ::-1], x[:, ::-1])[:, ::-1]
