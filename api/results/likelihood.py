"""The likelihood at given weights and σ, with labels."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from linbayes.analytic import least_squares
from linbayes.models.data.columns import listing
from linbayes.models.priors.fixed.by_name import as_vector, require_positive, snapshot
from linbayes.models.types import Array
from linbayes.results.internals import Internals

if TYPE_CHECKING:
    import xarray as xr


def log_likelihood(internals: Internals, w: Any, sigma: Any) -> "float | Array | xr.DataArray":
    """log p(y | w, σ): a float, or an array over the leading axes of `w` and the axes of `sigma`.

    Two `DataArray`s, such as draws, broadcast by name and give one.
    """
    statistics, names = internals.model.statistics, internals.labels.coef_names

    def at(w: Any, sigma: ArrayLike) -> float | Array:
        weights, scale = snapshot(w, "w"), snapshot(sigma, "sigma")
        if np.ndim(weights) < 2:
            weights = as_vector(weights, names, "w")
        elif weights.shape[-1] != len(names):
            raise ValueError(
                f"w has shape {weights.shape}, but its last axis must run over the {len(names)} "
                f"coefficients: {listing(names)}."
            )
        if isinstance(scale, dict):
            raise TypeError("sigma takes a number or an array.")
        rss = least_squares.residual_squares(statistics, weights)
        found = least_squares.log_likelihood(
            statistics, rss, require_positive(np.array(scale), "sigma")
        )
        return found if found.ndim else float(found)

    dims = getattr(w, "dims", ())
    if "coef" not in dims or (len(dims) == 1 and not hasattr(sigma, "dims")):
        return at(w, np.asarray(sigma))
    import xarray as xr

    if "coef" in w.coords:
        given = {str(name): float(j) for j, name in enumerate(w.coords["coef"].values)}
        w = w.isel(coef=as_vector(given, names, "w").astype(np.intp))
    result: xr.DataArray = xr.apply_ufunc(
        at, w, sigma, input_core_dims=[["coef"], []], keep_attrs=False
    )
    return result.rename("log_likelihood") if result.ndim else float(result)
