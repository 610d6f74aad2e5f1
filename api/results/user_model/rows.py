"""The fitted rows of a PyMC model: the entries of its observed variables, one after another."""

from typing import TYPE_CHECKING

import numpy as np

from linbayes.analytic.leave_one_out import LeaveOneOut
from linbayes.models.data.columns import listing
from linbayes.results.series import NO_FORECASTS

if TYPE_CHECKING:
    from linbayes.analytic.user_model.exact import ModelExact
    from linbayes.models.pymc.reading.rows.observations import Observations

#: An error in the elpd below this changes no printed digit, and goes unmentioned.
UNSEEN_ERROR = 0.005


def observations(exact: "ModelExact", var_name: str | None = None) -> "list[Observations]":
    from linbayes.models.pymc.reading.rows.observations import Observations  # which imports PyMC

    observed = exact.reading.model.observed_RVs
    if not observed:
        raise ValueError(
            "The model has no observed variable, so it has no rows. Write its likelihood with "
            "observed=, as pm.CustomDist takes it too, and not as a Potential."
        )
    if not (chosen := [rv for rv in observed if var_name in (None, rv.name)]):
        names = listing([rv.name for rv in observed])
        raise ValueError(f"var_name takes one observed variable, of {names}, not {var_name!r}.")
    return [Observations(exact.reading, rv) for rv in chosen]


def leave_one_out(exact: "ModelExact", var_name: str | None = None) -> LeaveOneOut:
    from linbayes.analytic.user_model import leaving_out

    parts = [leaving_out.leave_one_out(exact, each) for each in observations(exact, var_name)]
    return LeaveOneOut(*map(np.concatenate, zip(*parts, strict=True)))


def notes(exact: "ModelExact", result: LeaveOneOut) -> list[str]:
    """What a reader of the elpd must know."""
    from linbayes.models.pymc.reading.rows.observations import has_latent_series

    assert result.errors is not None
    found = [NO_FORECASTS] if has_latent_series(exact.reading) else []
    if (total := result.errors.sum()) > UNSEEN_ERROR:
        found.append(
            f"The numerical error is below {result.errors.max():.1g} in each row's elpd, and "
            f"{total:.2g} in their sum."
        )
    if potentials := [each.name for each in exact.reading.model.potentials]:
        found.append(f"A Potential counts as prior, and is never left out: {listing(potentials)}.")
    return found
