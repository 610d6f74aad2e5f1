"""Draws of a model's weights and θ by NUTS, as arrays: which density is sampled, and how."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from linbayes.analytic.choice import MAX_PRODUCT, has_exact_posterior
from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.rules.density import RegressionDensity
from linbayes.analytic.rules.failure import NotConvergedError
from linbayes.analytic.rules.rule import DensityRule
from linbayes.analytic.rules.tails import require_proper
from linbayes.inference.sampling.collapsed import CollapsedDensity
from linbayes.inference.sampling.joint import JointDensity
from linbayes.inference.sampling.nuts import Settings, as_nutpie_model, run
from linbayes.inference.sampling.scaled_rows import ScaledRows
from linbayes.inference.sampling.start import rough_theta
from linbayes.models.data.progress import announced
from linbayes.models.model import Model
from linbayes.models.priors.structured import Length, StructuredTerm
from linbayes.models.problem import Problem
from linbayes.models.related.kernel import Kernel
from linbayes.models.types import Array

#: Warm-up draws and the target acceptance rate. The less a density is like a standard normal, the
#: more there is to learn, and the shorter the steps that keep it from diverging.
NEARLY_STANDARD, BENT, COLLAPSED = (100, 0.8), (300, 0.97), (400, 0.9)
ON_STATISTICS, ON_ROWS = (400, 0.85), (1000, 0.9)

#: Each gradient factors a kernel whose length is unknown. With this many sites, a run takes hours.
MAX_SITES = 500


class Sampled(NamedTuple):
    """The weights and θ have a row for each draw, chain after chain."""

    weights: Array
    theta: Array
    statistics: dict[str, Any]


def sample_model(
    model: Model,
    exact_rule: Callable[[], DensityRule],
    textbook: bool,
    settings: Settings,
    rng: np.random.Generator,
) -> Sampled:
    """By the fastest method that takes the model; or, if `textbook`, by PyMC on its rows."""
    problem = model.problem
    compiled, count = not textbook and ScaledRows.accepts(problem), len(problem.hyperparameters)
    own_scales = any(len(term.hyperparameters) > 1 for term in problem.terms)
    if compiled and count <= MAX_PRODUCT and not own_scales and has_exact_posterior(problem):
        with suppress(NotConvergedError):  # the other methods need no integral
            rule = exact_rule()
            if rule.regular or count < MAX_PRODUCT:  # its marginals are exact enough to follow
                return sample_joint(problem, rule, settings, rng)
    _require_quick_gradients(problem)
    of_theta = RegressionDensity(solver_for(problem))
    require_proper(of_theta)  # NUTS would wander over an improper posterior without a word
    if compiled:
        return sample_collapsed(of_theta, settings, rng)

    from linbayes.inference.sampling import through_pymc  # only now, which spares importing PyMC

    prepare = through_pymc.of_rows if textbook else through_pymc.of_statistics
    with announced("Preparing the model", settings.progress is not False):
        started = prepare(model, rough_theta(of_theta))
    # Without stages, a diagonal mass matrix would crawl along the ridges of correlated columns.
    values, statistics = run(
        started.density, settings, rng, *(ON_ROWS if textbook else ON_STATISTICS), low_rank=textbook
    )
    return Sampled(values["w"], started.theta(problem, values), statistics)


def _require_quick_gradients(problem: Problem) -> None:
    for term in problem.terms:
        if not (isinstance(term, StructuredTerm) and isinstance(term.among, Kernel)):
            continue
        if isinstance(term.length, Length) and (sites := term.among.sizes.max()) > MAX_SITES:
            raise ValueError(
                f"{term.length.label} has {sites:,} sites in one copy, and sample() takes "
                f"{MAX_SITES}, since NUTS would factor their covariance at every step. "
                "model.exact().draw() gives independent draws. Or give a known length=."
            )


def sample_joint(
    problem: Problem,
    scales: DensityRule,
    settings: Settings,
    rng: np.random.Generator,
) -> Sampled:
    """The weights and the scales together, in coordinates that `scales` suggests."""
    density = JointDensity(problem, scales)
    return _sample(density, settings, rng, *(NEARLY_STANDARD if density.nearly_standard else BENT))


def sample_collapsed(
    density: RegressionDensity, settings: Settings, rng: np.random.Generator
) -> Sampled:
    """The scales alone, and then the weights exactly."""
    return _sample(CollapsedDensity(density), settings, rng, *COLLAPSED)


def _sample(
    density: JointDensity | CollapsedDensity,
    settings: Settings,
    rng: np.random.Generator,
    tune: int,
    target_accept: float,
) -> Sampled:
    started = as_nutpie_model(density.kernels, density.data, density.start)
    trace = run(started, settings, rng, tune, target_accept)
    return Sampled(*density.draws(trace.values["position"], rng), trace.statistics)
