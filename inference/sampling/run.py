"""Draws of a model's weights and scales by NUTS, as arrays."""

from typing import Any, NamedTuple

import numpy as np

from linbayes.analytic.rules.choice import ScalePosterior
from linbayes.inference.sampling.collapsed import CollapsedDensity
from linbayes.inference.sampling.joint import JointDensity
from linbayes.inference.sampling.nuts import Settings, as_nutpie_model, run
from linbayes.models.data.batch import Array
from linbayes.models.priors.terms import Blocks
from linbayes.models.statistics.factor import Factor


class Sampled(NamedTuple):
    """The weights and the logs of the scales have a row for each draw, chain after chain."""

    weights: Array
    log_scales: Array
    statistics: dict[str, Any]


def sample_joint(
    factor: Factor,
    prior: Blocks,
    scales: ScalePosterior,
    settings: Settings,
    rng: np.random.Generator,
) -> Sampled:
    """The weights and the scales together, in coordinates that `scales` suggests."""
    density = JointDensity(factor, prior, scales)
    tune, target_accept = (100, 0.8) if density.nearly_standard else (300, 0.97)
    return _sample(density, settings, rng, tune, target_accept)


def sample_collapsed(
    factor: Factor, prior: Blocks, settings: Settings, rng: np.random.Generator
) -> Sampled:
    """The scales alone, and then the weights exactly."""
    return _sample(CollapsedDensity(factor, prior), settings, rng, 400, 0.9)


def _sample(
    density: JointDensity | CollapsedDensity,
    settings: Settings,
    rng: np.random.Generator,
    tune: int,
    target_accept: float,
) -> Sampled:
    trace = run(as_nutpie_model(density.data, density.start), settings, rng, tune, target_accept)
    return Sampled(*density.draws(trace.values["position"], rng), trace.statistics)
