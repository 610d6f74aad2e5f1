"""The exact posterior, as arrays: a solver's Gaussians, mixed over a rule's nodes.

    p(w | y) = ∫ p(w | y, θ) · p(θ | y) dθ

Its error is the rule's own estimate, plus what rounding can do. `choice` picks the rule.
"""

from functools import cached_property, partial

import numpy as np

from linbayes.analytic.choice import TOLERANCE, integrate, require_few
from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.gaussian.functions import Coefficients, Combinations
from linbayes.analytic.gaussian.solver import MAX_LOG_RATIO, Solver
from linbayes.analytic.mixture.linear import Linear
from linbayes.analytic.rules.failure import advising
from linbayes.analytic.rules.rule import DensityRule, Need
from linbayes.models.data.batch import Batch
from linbayes.models.data.progress import working
from linbayes.models.problem import Problem
from linbayes.models.types import EPS, Array

#: Past this error, half an sd, rounding would decide the answer.
MAX_ROUNDING = 0.5

#: The log evidence is a sum of about so many terms of its own size, each of them rounded.
EVIDENCE_TERMS = 8


class Integrated:
    """What any exact posterior has, and all that the verdict needs of it."""

    def __init__(self, rule: DensityRule, weights: Coefficients) -> None:
        self.rule, self.coefficients, self.weights = rule, weights, Linear(rule, weights)
        self.problem, self.solver = rule.problem, rule.solver
        #: How many weights come before the first that follows from θ and earlier ones.
        self.n_independent = len(weights)

    @property
    def log_evidence(self) -> float:
        """log p(y), with an improper prior's density taken as it is written."""
        return self.rule.log_mass + self.solver.offset

    @property
    def rounding(self) -> float:
        """What rounding can do, in posterior sds and in the log evidence."""
        return EVIDENCE_TERMS * EPS * abs(self.log_evidence)

    @property
    def error(self) -> float:
        return float(self.rounding + self.rule.error)

    def contrasts(self, matrix: Array) -> Linear:
        """The distribution of each row of `matrix` times the weights."""
        return Linear(self.rule, Combinations.of_matrix(matrix, self.coefficients.n_fixed))


class Exact(Integrated):
    """The posterior; or, unless `observed`, the prior in the same form. `at` holds θ fixed."""

    problem: Problem
    solver: Solver

    def __init__(
        self,
        problem: Problem,
        *,
        at: Array | None = None,
        observed: bool = True,
        tolerance: float = TOLERANCE,
    ) -> None:
        if not (observed or problem.proper):
            raise ValueError(
                "The prior is improper, so it is not a distribution. Give a proper one."
            )
        if at is None:
            require_few(problem, observed)
        self.tolerance, self._observed, statistics = tolerance, observed, problem.statistics
        every = Coefficients(np.arange(statistics.n_coef), statistics.n_fixed, statistics.n_coef)
        with working("Integrating"), advising(partial(_way_out, problem)):
            solver = solver_for(problem, observed, precise=at is not None)
            known = at is None and not problem.noise_scales.any()
            if known and solver.scatter(problem.arbitrary_theta).max() > MAX_ROUNDING:
                raise _lost_in_rounding(problem)  # no rule would settle
            super().__init__(integrate(solver, tolerance, at), every)

    @cached_property
    def fixed_weights(self) -> Linear:
        n_fixed = self.problem.statistics.n_fixed
        return self.weights if n_fixed == len(self.weights) else self.weights.take(slice(n_fixed))

    @cached_property
    def typical_weights(self) -> Array:
        """Their mean at a typical θ, which takes one node."""
        return np.asarray(self.weights.at(self.rule.typical[None]).means[0])

    @cached_property
    def covariance(self) -> Array:
        return self.weights.covariance()

    @cached_property
    def rounding(self) -> float:
        """With the solver's, at a typical θ: that of the rows, and of their products."""
        fixed = np.where(np.isfinite(mean := self.fixed_weights.mean), mean, 0.0)
        nodes = self.rule.nodes(Need.THETA)
        has_sd = self.rule.density.scales & np.equal(self.rule.tails.orders, 2)
        masses = nodes.weights * _leverages(nodes.theta[:, has_sd], nodes.weights)
        own = self.solver.rounding(self.rule.typical, fixed, nodes.theta, masses)
        return own + super().rounding

    def predict(self, batch: Batch, noise: bool) -> Linear:
        """The distribution of each row's response, or of its mean. The batch is not copied."""
        return Linear.of_rows(self.rule, self.problem, batch, noise, self._observed)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent draws of the weights and of θ, a row for each."""
        with working("Drawing"):
            return self.rule.draw_jointly(n, self.problem.statistics.n_coef, rng)


def _leverages(logs: Array, masses: Array) -> Array:
    """How much each node's mass counts: in the evidence by 1, and in some scales' sds by z²/2."""
    values = np.exp((logs - masses @ logs).clip(max=MAX_LOG_RATIO))
    squares = (values - masses @ values) ** 2
    return np.asarray((squares / (2 * masses @ squares).clip(EPS)).max(axis=1, initial=1.0))


def _way_out(problem: Problem) -> str:
    slopes = any(len(term.groupings) > 1 for term in problem.terms)
    advice = "It may help to centre the variables of group slopes. " * slopes
    advice += f"{problem.noise.slow_to_integrate} model.sample() needs no integral.".lstrip()
    # A singular correlation matrix lies along no ray that `require_proper` follows.
    return advice + problem.noise.perfect_fits if problem.noise_correlations else advice


def _lost_in_rounding(problem: Problem) -> ValueError:
    advice = problem.noise.perfect_fits
    if any(term.among_levels for term in problem.terms):
        advice += " To interpolate data with no noise, give sigma as 1e-4 of the response's sd."
    return ValueError(
        "The noise is no larger than the rounding error of the data, which would decide the "
        "answer: the fit is perfect to float64's precision, or group effects are a million "
        "times the noise. Subtract a constant from large columns, or give a larger sigma or a "
        "hyperprior that keeps away from zero." + advice
    )


def exact_posterior(problem: Problem, tolerance: float = TOLERANCE) -> Exact:
    """The posterior, or an error if rounding would decide it."""
    exact = Exact(problem, tolerance=tolerance)
    if not exact.rounding < MAX_ROUNDING:
        raise _lost_in_rounding(problem)
    require_accurate(exact, tolerance)
    return exact


def require_accurate(exact: Integrated, tolerance: float) -> None:
    if exact.rule.error > tolerance:
        raise ValueError(
            f"The integral over the hyperparameters reached an error of {exact.rule.error:.2g}, "
            f"not the tolerance of {tolerance:g}. Give exact() a larger tolerance=."
        )
