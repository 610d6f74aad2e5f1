"""The priors of the smooths' penalised weights: independent, with one sd τ for each margin."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from linbayes.models.design.base import Design
from linbayes.models.priors.fixed.data_scales import DataScales
from linbayes.models.priors.groups import as_tau, tau_name
from linbayes.models.priors.hyperparameters import Scale, describe_scale
from linbayes.models.priors.hyperpriors import HalfCauchy
from linbayes.models.priors.tensor import TensorTerm
from linbayes.models.priors.terms import ScaledTerm, Term


def smooth_terms(design: Design, sds: Mapping[str, Scale | float]) -> list[Term]:
    terms: list[Term] = []
    for smooth in design.smooths:
        index = np.array(smooth.penalised, dtype=np.intp)
        taus = tuple(sds[name] for name in smooth.taus)
        if smooth.margins:
            terms.append(TensorTerm(index, smooth.margins, taus, penalty=True))
        else:
            terms.append(replace(ScaledTerm.of(index, np.ones(len(index)), taus[0]), penalty=True))
    return terms


def describe_smooths(design: Design, sds: Mapping[str, Scale | float]) -> list[str]:
    lines = []
    for smooth in design.smooths:
        sd = "an sd between its two tau" if smooth.margins else tau_name(smooth.name)
        lines.append(
            f"{len(smooth.penalised)} penalised weights of {smooth.name} ~ Normal(0, {sd})"
        )
        lines += (describe_scale(tau_name(name), sds[name]) for name in smooth.taus)
    return lines


def with_smooth_defaults(
    given: Mapping[str, Scale | float],
    design: Design,
    data: DataScales,
    widening: Mapping[str, float],
) -> dict[str, Scale | float]:
    """The tail is heavy: many waves need a τ of many times their height."""
    sds, factor = dict(given), data.factor
    for smooth in design.smooths:
        j = smooth.multiplier
        size = 1.0 if j is None else float(np.hypot(factor.sd[j], factor.mean[j]))
        for name in (tau for tau in smooth.taus if tau not in given):
            if not size:
                raise ValueError(
                    f"The multiplier in {smooth.name} is zero throughout. Drop the term."
                )
            room = data.unexplained_spread * widening.get(tau_name(name), 1.0)
            sds[name] = as_tau(name, Scale("tau", HalfCauchy(room / size)))
    return sds
