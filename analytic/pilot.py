"""A quick fit with no prior on the weights, to see how much room the data need.

It starts with every term as good as fixed, since that is the mode which narrow priors hide, and
takes a few of MacKay's steps toward the nearest maximum of the evidence:

    τ² ← τ² · Σ E[ξ]² / (γ + 1),    γ = Σ (1 − Var ξ),    σ² ← RSS / χ²₀.₂(N − p − Σγ),

with ξ = Λ⁻¹u for the effects u of each scale, and p fixed weights. MacKay has γ and N − p − Σγ as
the divisors ("Bayesian Interpolation", 1992). Ours err toward small effects and much noise, so that
only what is well beyond its standard error survives.

Every step is continuous in the statistics, and so is the result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.gaussian.functions import Coefficients, Combinations, Functions
from linbayes.analytic.gaussian.solver import Gaussians
from linbayes.analytic.prior_influence import VAGUE, whitened
from linbayes.models.design.base import Design
from linbayes.models.factor_size import TooLargeError
from linbayes.models.prior_set import PriorSet
from linbayes.models.priors.fixed.data_scales import DataScales
from linbayes.models.priors.fixed.overrides import Normal
from linbayes.models.priors.fixed.scaled import ScaledPrior
from linbayes.models.priors.groups import level_shares, means_and_spreads, tau_name, variable_size
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.priors.terms import Root, Term
from linbayes.models.statistics.factor import Statistics
from linbayes.models.types import EPS, Array

#: A Gaussian or half-Cauchy default stays as it is until the data need this many times its scale.
#: Up to there it costs the fit under 2 nats, and moves no weight by half an sd.
TOLERATED = 2.0

#: An exponential one yields sooner: few groups leave τ a long tail, which it cuts off, and that
#: moves the slopes that the groups cancel. Data that are drawn from the model need about 1 at most.
TOLERATED_BY_EXPONENTIAL = 1.3

#: A default that yields gets a scale of this many times the need, for the same tail.
ROOM = 4.0

#: On the way there it grows as this power of the need, and so arrives at 1.35 times what is
#: tolerated, or sooner.
RAMP = 8

#: What the data determine settles in two or three steps. The rest shrinks severalfold in each.
STEPS = 10

#: Added to γ. A lone effect then survives from 2.4 standard errors on.
SCEPTICISM = 1.0

#: σ is taken at its upper confidence limit of this level.
CONFIDENCE = 0.8

#: A term's τ times the norm of its columns is held within this factor of σ. The normal equations
#: then keep six digits, though the groups span the intercept.
MAX_RATIO = 1e5

#: A correlation that can stand in for a level starts at tanh of this: only changes then count.
FAR_CORRELATION = 6.0


def widening(
    usual: PriorSet, defaults: Sequence[str], design: Design, statistics: Statistics
) -> dict[str, float]:
    """The factor by which to widen each of the `defaults` that is too narrow in `usual`."""
    data = usual.data_scales(design, statistics)
    if not data.factor.varies[-1] or _is_plain(design, statistics, data):
        return {}
    try:
        pilot = _Pilot(usual, design, statistics)
    except TooLargeError:  # to_pymc() is then the way out, and must not need a factor
        return {}
    exponential = {
        "sigma",
        *(tau_name(grouping.name) for grouping in design.groupings if not grouping.relate),
    }

    def factor(name: str, need: float) -> float:
        tolerated = TOLERATED_BY_EXPONENTIAL if name in exponential else TOLERATED
        return max(1.0, min(ROOM * need, (need / tolerated) ** RAMP))

    theta, ceiling = pilot.start(), math.inf
    for _ in range(STEPS):
        step = pilot.step(theta)
        theta, needs = step.theta, pilot.needs(step)
        # No default gets more than any one step asked for at most, so stopping early is no jump.
        if (ceiling := min(ceiling, max(factor(name, needs[name]) for name in defaults))) == 1:
            return {}
    if "intercept" in defaults:  # large effects leave it uncertain, and its prior must let them
        needs["intercept"] = math.hypot(needs["intercept"], pilot.intercept_error(step))
    factors = {name: min(factor(name, needs[name]), ceiling) for name in defaults}
    return {name: factor for name, factor in factors.items() if factor > 1}


def _is_plain(design: Design, statistics: Statistics, data: DataScales) -> bool:
    """Whether least squares is the fit. Neither it nor its residuals can be larger than y."""
    if design.groupings or design.smooths or len(statistics.parts) > 1:
        return False
    if statistics.fixed.unweighted_response is None:
        return True
    spread = statistics.fixed.sd[-1]
    return bool(
        design.intercept is not None and spread <= TOLERATED_BY_EXPONENTIAL * data.response_spread
    )


@dataclass(frozen=True, repr=False)
class _Vague(ScaledPrior):
    """Unlike a flat prior, it leaves a posterior where columns are dependent or constant."""

    def slope_root(self, data: DataScales) -> Array:
        factor, centred = data.factor, data.design.intercept is not None
        sizes = factor.sd * factor.varies if centred else np.hypot(factor.sd, factor.mean)
        return data.response_spread / np.where(sizes > 0, sizes, VAGUE**2)[data.slopes]


class _Step(NamedTuple):
    gaussians: Gaussians
    u: Array
    """Their mean, about the priors' location."""
    log_sigmas: Array
    """Of its residuals; none if σ is known."""
    theta: Array
    """For the next step."""


class _Pilot:
    def __init__(self, usual: PriorSet, design: Design, statistics: Statistics) -> None:
        self.design, self.statistics = design, statistics
        self.data = data = usual.data_scales(design, statistics)
        level = Normal(float(data.factor.mean[-1]), VAGUE * data.response_spread)
        vague = _Vague(VAGUE, intercept=None if design.intercept is None else level)
        self.problem = problem = replace(usual, weights=vague).problem(design, statistics)
        self.solver = solver_for(problem)
        self.is_scale = np.array([h.is_scale for h in problem.hyperparameters], bool)
        self.is_tau = self.is_scale & ~problem.noise_scales
        self.moments = means_and_spreads(statistics)
        self.log_norms = np.log(self._norms())
        # σ starts as all of y, whatever its own prior is.
        start = replace(usual, sigma=None).with_defaults(design, statistics, {}).sigma
        assert isinstance(start, Scale)
        self.usual_log_sigma = start.modes[0][0]

    def start(self) -> Array:
        theta, noise = np.where(self.is_tau, np.inf, 0.0), self.problem.noise_places
        correlation = FAR_CORRELATION if self.problem.ridge.moved.any() else 0.0
        theta[noise] = np.where(self.is_scale[noise], self.usual_log_sigma, correlation)
        for k, each in enumerate(self.problem.hyperparameters):
            if each.curved_range:
                theta[k] = np.mean(each.curved_range)
        return theta

    def step(self, theta: Array) -> _Step:
        problem, statistics, theta = self.problem, self.statistics, self._solvable(theta)
        gaussians, moved = self.solver.at(theta[None]), theta.copy()
        w = gaussians.colour(np.zeros((1, statistics.n_coef)))
        u, spare = problem.from_weights(w) - problem.location, statistics.n - self.data.design.width
        for term in (term for term in problem.terms if term.structural):
            squares, determined = self._effects(term, theta, gaussians)
            unknown = self._unknown_columns(term)
            own = problem.places[term].start + np.arange(len(unknown))
            with np.errstate(divide="ignore"):
                moved[own] += np.log(squares / (determined + SCEPTICISM))[unknown] / 2
            spare -= determined.sum()
        log_sigmas, moved[problem.noise_places] = self._noise(u, spare)
        return _Step(gaussians, u[0], log_sigmas, moved)

    def needs(self, step: _Step) -> dict[str, float]:
        """The size that each default has to allow, over its usual scale."""
        design, data, factor, u = self.design, self.data, self.statistics.fixed, step.u
        rows = factor.rows_about(factor.mean * (design.intercept is not None))

        def height(columns: Sequence[int]) -> float:
            """The root mean square of what they add to the fit."""
            return float(np.linalg.norm(rows[:, columns] @ u[columns]) / factor.total_weight**0.5)

        needs = {"slopes": height(data.slopes.tolist()) / data.response_spread}
        if design.intercept is not None:
            needs["intercept"] = abs(float(u[design.intercept])) / data.response_spread
        log_taus = dict(zip(map(str, self.problem.hyperparameters), step.theta, strict=True))
        for i, grouping in enumerate(design.groupings):
            size = math.exp(log_taus.get(name := tau_name(grouping.name), -math.inf))
            if grouping.among is not None:  # its height, as for a smooth
                effects = u[self.statistics.group_positions(i)]
                size = math.sqrt(level_shares(self.statistics, i) @ effects**2)
            needs[name] = (
                size * variable_size(grouping, self.statistics, i) / data.unexplained_spread
            )
        for smooth in design.smooths:  # its heavy tail already allows a τ far above its height
            need = height(smooth.penalised) / data.unexplained_spread
            needs |= dict.fromkeys(map(tau_name, smooth.taus), need)
        needs["sigma"] = math.exp(step.log_sigmas.max(initial=-np.inf) - self.usual_log_sigma)
        return needs

    def intercept_error(self, step: _Step) -> float:
        """Its sd at the column means, in the units of its need."""
        at_means = np.zeros((1, self.statistics.n_coef))
        at_means[0, : self.design.width] = self.statistics.fixed.mean[:-1]
        variance = step.gaussians.project(Combinations.of_matrix(at_means, self.design.width))[1]
        return math.sqrt(variance.item()) / self.data.response_spread

    def _solvable(self, theta: Array) -> Array:
        """θ with each τ within `MAX_RATIO` of the noise, either way."""
        problem, held, reach = self.problem, theta.copy(), math.log(MAX_RATIO)
        log_noise = problem.log_sigma(theta[None])[0]
        log_noise -= math.log(problem.precisions(theta[None]).max()) / 2
        level = log_noise - self.log_norms
        held[self.is_tau] = theta[self.is_tau].clip(level - reach, level + reach)
        return held

    def _unknown_columns(self, term: Term) -> list[int]:
        """Those whose sd is a hyperparameter. A smooth is one column, so its τ move as one."""
        taus = {each.label for each in term.hyperparameters if each.is_scale}
        if not term.groupings:
            return [0] * len(taus)
        return [k for k, i in enumerate(term.groupings) if self.design.groupings[i].name in taus]

    def _norms(self) -> Array:
        """For each τ, the root mean square of the norms of the columns that it scales."""
        statistics, factor = self.statistics, self.statistics.fixed
        of_groupings = np.hypot(*self.moments.T) / np.sqrt(statistics.group_sizes)
        of_fixed, sizes = np.hypot(factor.sd, factor.mean), list[float]()
        for term in self.problem.terms:
            own = of_groupings[list(term.groupings)]
            if not term.groupings:
                own = np.sqrt(np.mean(of_fixed[term.index] ** 2, keepdims=True))
            sizes.extend(own[self._unknown_columns(term)])
        return np.where(np.array(sizes) > 0, sizes, 1.0) * math.sqrt(factor.total_weight)

    def _effects(self, term: Term, theta: Array, gaussians: Gaussians) -> tuple[Array, Array]:
        """Σ E[ξ]² and γ, for each of its columns."""
        statistics, (sds, matrix) = self.statistics, self.problem.root(term, theta[None])
        functions: Functions = Coefficients(term.index, statistics.n_fixed, statistics.n_coef)
        unit = sds[0]
        if matrix is not None or term.among_levels is not None:
            root = Root(sds[0], None if matrix is None else matrix[0])
            functions, unit = whitened(self.problem, term, root, theta), np.ones(1)
        shape = len(term.groupings) or 1, -1
        means, variances = (each.reshape(shape) for each in gaussians.project(functions))
        redundant = means.shape[1] - term.free_levels if term.groupings else 0
        determined = (1 - variances / unit**2).sum(axis=1) - redundant
        return ((means / unit) ** 2).sum(axis=1), determined.clip(0)

    def _noise(self, u: Array, spare: float) -> tuple[Array, Array]:
        """Its coordinates as the residuals have them, and with σ at its upper limit."""
        problem, statistics, kinds = self.problem, self.statistics, self.statistics.kinds
        origin = problem.origin(statistics.n_fixed + 1)
        squares = np.array([part.squares(u, origin)[0] for part in statistics.parts]).clip(0)
        if not squares.any():  # a perfect fit, of which a noise would guess σ = 1 in any units
            squares = kinds.n * (EPS * math.exp(self.usual_log_sigma)) ** 2
        sums, n = kinds.by_stratum(squares)
        # A noise holds its correlation to what its rows can show. Here they count as countless.
        rough = problem.noise.estimate(squares * MAX_RATIO, kinds._replace(n=kinds.n * MAX_RATIO))
        scales = self.is_scale[problem.noise_places]
        if scales.sum() > 1:  # a small stratum could be fitted exactly, but for one average row
            rough[scales] = np.logaddexp(2 * rough[scales], np.log(sums.sum() / n.sum() / n)) / 2
        # With under one degree of freedom the limit runs off to infinity.
        margin = math.log(statistics.n / chdtri(max(spare, 0.1), CONFIDENCE)) / 2
        limit = np.minimum(rough + margin, np.maximum(rough, self.usual_log_sigma))
        # Residuals below this are the work of `MAX_RATIO`, or of rounding.
        limit = limit.clip(self.usual_log_sigma - math.log(MAX_RATIO))
        return rough[scales], np.where(scales, limit, rough)
