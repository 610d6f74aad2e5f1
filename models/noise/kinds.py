"""The noise that the arguments of a model ask for, with the default prior of its σ."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from linbayes.models.design.base import Design
from linbayes.models.noise.autoregression.noise import AutoregressiveNoise
from linbayes.models.noise.base import ConstantNoise, IndependentNoise, Noise, StratifiedNoise
from linbayes.models.noise.unstructured.noise import UnstructuredNoise
from linbayes.models.priors.fixed.data_scales import DataScales
from linbayes.models.priors.hyperparameters import Scale, ScaleLike, read_scale
from linbayes.models.priors.hyperpriors import Exponential
from linbayes.models.priors.terms import Term
from linbayes.models.statistics.factor import Statistics

#: By the name of the `ErrorStructure` that asks for each.
KINDS: dict[str | None, type[Noise]] = {
    None: ConstantNoise,
    "AR1": AutoregressiveNoise,
    "Unstructured": UnstructuredNoise,
}


def kind_of(design: Design) -> type[Noise]:
    return KINDS[design.noise.errors]


def read_sigma(design: Design | None, sigma: ScaleLike, sigma2: ScaleLike) -> Scale | float | None:
    """Known errors are weights of 1/se², with σ = 1."""
    if design is not None and design.noise.known:
        if sigma is not None or sigma2 is not None:
            raise ValueError(
                "se= gives each row's noise in full, so it cannot go with sigma=. For more spread "
                "between rows, add a term such as (1|study); for errors known but for a factor, "
                "give weights= of 1 / se**2."
            )
        return 1.0
    given = read_scale("sigma", sigma, sigma2)
    if design is not None and design.noise.strata is not None and isinstance(given, float):
        raise ValueError(
            f"{design.noise.strata_argument} estimates a sigma for each level, so sigma takes the "
            "hyperprior of each, and no number. For noise that is known, give se=."
        )
    return given


def require_one_sigma(design: Design, prior: object, terms: Sequence[Term]) -> None:
    if design.noise.strata is not None and any(term.relative_to_sigma for term in terms):
        raise ValueError(
            f"{type(prior).__name__} is in units of the one sigma, so it cannot go with "
            f"{design.noise.strata_argument}. Use the default prior, or one in the data's units."
        )


def noise_of(sigma: Scale | float, data: DataScales, statistics: Statistics) -> Noise:
    design = data.design
    marginal: IndependentNoise = ConstantNoise(sigma)
    if design.noise.strata is not None and not isinstance(sigma, float):
        each = (replace(sigma, dim="stratum", label=str(level)) for level in design.strata)
        marginal = StratifiedNoise(tuple(each), design.noise.strata)
    return kind_of(design).of(marginal, statistics)


def describe_noise(sigma: Scale | float, data: DataScales, statistics: Statistics) -> list[str]:
    lines = noise_of(sigma, data, statistics).describe()
    return ["each row's noise has the sd se", *lines[1:]] if data.design.noise.known else lines


def default_sigma(data: DataScales, statistics: Statistics, widening: float) -> Scale:
    # σ is the noise of a row of weight 1, so it grows with the root of the weights' units.
    factor = data.factor
    mean = data.unexplained_spread * math.sqrt(factor.total_weight / factor.n)
    if data.design.strata:  # the spread of all rows would overrule that of a few noisy ones
        centred = data.design.intercept is not None or factor.spans_constant
        origin = statistics.fixed.mean * centred
        squares = [np.sum(part.fixed.rows_about(origin)[:, -1] ** 2) for part in statistics.parts]
        sums, n = statistics.kinds.by_stratum(np.array(squares))
        mean = max(mean, math.sqrt(np.max(sums / np.maximum(n, 1))))
    return Scale("sigma", Exponential(1 / (mean * widening)))
