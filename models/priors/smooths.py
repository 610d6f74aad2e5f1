"""The priors of the smooths' penalised weights: independent, with one sd τ for each curve."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from linbayes.models.design.base import Design
from linbayes.models.design.smooth import Smooth
from linbayes.models.priors.fixed.data_scales import DataScales
from linbayes.models.priors.groups import as_tau, tau_name
from linbayes.models.priors.hyperparameters import Scale, describe_scale
from linbayes.models.priors.hyperpriors import HalfCauchy
from linbayes.models.priors.terms import ScaledTerm


def smooth_terms(design: Design, sds: Mapping[str, Scale | float]) -> list[ScaledTerm]:
    terms = []
    for smooth in design.smooths:
        index = np.array(smooth.penalised, dtype=np.intp)
        term = ScaledTerm.of(index, np.ones(len(index)), sds[smooth.name])
        terms.append(replace(term, penalty=True))
    return terms


def describe_smooths(design: Design, sds: Mapping[str, Scale | float]) -> list[str]:
    lines = []
    for smooth in design.smooths:
        tau = tau_name(smooth.name)
        lines.append(
            f"{len(smooth.penalised)} penalised weights of {smooth.name} ~ Normal(0, {tau})"
        )
        lines.append(describe_scale(tau, sds[smooth.name]))
    return lines


def default_smooth_sd(smooth: Smooth, data: DataScales, widening: Mapping[str, float]) -> Scale:
    """Its tail is heavy: a curve with many waves needs a τ of many times its height."""
    size, j = 1.0, smooth.multiplier
    if j is not None and not (size := float(np.hypot(data.factor.sd[j], data.factor.mean[j]))):
        raise ValueError(f"The multiplier in {smooth.name} is zero throughout. Drop the term.")
    room = data.unexplained_spread * widening.get(tau_name(smooth.name), 1.0)
    return as_tau(smooth.name, Scale("tau", HalfCauchy(room / size)))
