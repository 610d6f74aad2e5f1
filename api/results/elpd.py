"""Leave-one-out results in ArviZ's form."""

import math

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from linbayes.analytic.leave_one_out import LeaveOneOut

#: ArviZ compares models observation by observation, so a row with a count is written out.
MAX_OBSERVATIONS = 50_000_000


class ExactLoo(ELPDDataLOO):  # type: ignore[misc]
    def _header(self) -> str:
        return f"Computed exactly, with no draws, from {self.n_data_points} observations."


def as_elpd_data(result: LeaveOneOut) -> ExactLoo:
    n = int(result.counts.sum())
    if n > MAX_OBSERVATIONS:
        raise ValueError(
            f"loo() gives a value for each observation, and the counts sum to {n:,}, more than the "
            f"limit of {MAX_OBSERVATIONS:,}. Compare such models by their evidence."
        )
    pointwise = result.left_out.repeat(result.counts.astype(np.intp))
    elpd_i = xr.DataArray(pointwise, {"obs": np.arange(n)}, "obs", "elpd_i")
    return ExactLoo(
        elpd=float(pointwise.sum()),
        se=math.sqrt(n * pointwise.var()),
        p=float(result.counts @ (result.included - result.left_out)),
        n_samples=0,
        n_data_points=n,
        scale="log",
        warning=False,
        good_k=None,
        elpd_i=elpd_i,
    )
