"""Whether somebody's draws may come from a model whose noise is not Gaussian, or not this one's."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from linbayes.models.pymc.data import OWN_LIKELIHOOD

#: What the degrees of freedom of a Student t are usually called.
_FREEDOM = ("nu", "df")


def sign_of_other_noise(draws: Any, unread: Sequence[str]) -> str | None:
    """What suggests another likelihood, as a clause; `unread` are the variables of no parameter."""
    groups: Mapping[str, Any] = draws.children if isinstance(draws, xr.DataTree) else {}
    # The mean along `obs` is still there if only the posterior group was passed on.
    variables = groups.get("posterior", draws)
    mean = variables.get("mu") if isinstance(variables, Mapping) else None
    if OWN_LIKELIHOOD in groups.get("constant_data", ()) or "obs" in getattr(mean, "dims", ()):
        return "they come from a model built on to_pymc(likelihood=False)"
    if "sigma" in unread:
        return "they hold 'sigma', though the model's noise is known"
    return next(
        (f"they hold {name!r}, as a Student t's do" for name in _FREEDOM if name in unread), None
    )
