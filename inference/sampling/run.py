"""Draws of a model's weights and scales by NUTS, as arrays."""

from typing import Any, NamedTuple

import numpy as np

from linbayes.analytic.rules.density import Density
from linbayes.analytic.rules.rule import DensityRule
from linbayes.inference.sampling.collapsed import CollapsedDensity
from linbayes.inference.sampling.joint import JointDensity
from linbayes.inference.sampling.nuts import Settings, as_nutpie_model, run
from linbayes.models.problem import Problem
from linbayes.models.types import Array


class Sampled(NamedTuple):
    """The weights and θ have a row for each draw, chain after chain."""

    weights: Array
    theta: Array
    statistics: dict[str, Any]


def sample_joint(
    problem: Problem,
    scales: DensityRule,
    settings: Settings,
    rng: np.random.Generator,
) -> Sampled:
    """The weights and the scales together, in coordinates that `scales` suggests."""
    density = JointDensity(problem, scales)
    tune, target_accept = (100, 0.8) if density.nearly_standard else (300, 0.97)
    return _sample(density, settings, rng, tune, target_accept)


def sample_collapsed(density: Density, settings: Settings, rng: np.random.Generator) -> Sampled:
    """The scales alone, and then the weights exactly."""
    return _sample(CollapsedDensity(density), settings, rng, 400, 0.9)


def _sample(
    density: JointDensity | CollapsedDensity,
    settings: Settings,
    rng: np.random.Generator,
    tune: int,
    target_accept: float,
) -> Sampled:
    trace = run(as_nutpie_model(density.data, density.start), settings, rng, tune, target_accept)
    return Sampled(*density.draws(trace.values["position"], rng), trace.statistics)
