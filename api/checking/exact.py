"""The exact posterior of the model that the user already has."""

import sys
from typing import TYPE_CHECKING, overload

from linbayes.analytic.choice import MAX_HYPERPARAMETERS, TOLERANCE
from linbayes.models.priors.hyperpriors import positive_number
from linbayes.regression import Regression
from linbayes.results.posterior import Posterior
from linbayes.results.user_model.posterior import ModelInternals, ModelPosterior

if TYPE_CHECKING:
    import bambi
    import pymc as pm

    from linbayes.models.pymc.reading.model import Reading


@overload
def exact(model: Regression, *, tolerance: float = ...) -> Posterior: ...
@overload
def exact(model: "pm.Model | bambi.Model", *, tolerance: float = ...) -> ModelPosterior: ...
def exact(
    model: "pm.Model | bambi.Model | Regression", *, tolerance: float = TOLERANCE
) -> ModelPosterior | Posterior:
    """The exact posterior of a PyMC or Bambi model, which is neither changed nor compiled.

    Parameters
    ----------
    model
        Any model that is Gaussian in most parameters, given up to 50 other continuous ones.
        A `Regression` gives what its own `exact` does.
    tolerance
        The most error that is accepted in the integral over those others, in posterior sds and in
        the log evidence. Where 1e-9 comes cheaply, the answer has that.
    """
    tolerance = positive_number(tolerance, "tolerance")
    if isinstance(model, Regression):
        return model.exact(tolerance=tolerance)
    if library_of(model) is None:
        raise TypeError(
            f"exact takes a PyMC or Bambi model, or a Regression, not a {type(model).__name__}."
        )
    from linbayes.models.pymc.reading.model import read

    return integrated(model, read(model, MAX_HYPERPARAMETERS), tolerance)


def integrated(
    model: "pm.Model | bambi.Model", reading: "Reading", tolerance: float = TOLERANCE
) -> ModelPosterior:
    from linbayes.analytic.user_model.exact import ModelExact

    title = f"a {library_of(model)} model that is Gaussian in {reading.block_size:,} of its "
    title += f"{reading.block_size + reading.n_others:,} parameters"
    return ModelPosterior(model, ModelInternals.of(ModelExact(reading, tolerance), title))


def library_of(model: object) -> str | None:
    """Which library's model it is. Neither is imported to find out."""
    for name in ("PyMC", "Bambi"):
        if (module := sys.modules.get(name.lower())) and isinstance(model, module.Model):
            return name
    return None
