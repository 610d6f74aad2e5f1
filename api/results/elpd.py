"""Leave-one-out results in ArviZ's form."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from linbayes.analytic.exact import Exact
from linbayes.analytic.leave_one_out import LeaveOneOut
from linbayes.analytic.refits import leave_groups_out
from linbayes.models.data.batch import concatenate
from linbayes.models.model import Model

#: ArviZ compares models observation by observation, so a row with a count is written out.
MAX_OBSERVATIONS = 50_000_000

#: Leaving out a group costs one fit.
MAX_GROUPS = 2000


class ExactLoo(ELPDDataLOO):  # type: ignore[misc]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        """ArviZ's table, under a first line that counts no draws."""
        dim = self.elpd_i.dims[0]
        units = "observations" if dim == "obs" else f"groups of {dim}"
        table = super().__str__().partition("\n")[2]
        text = f"Computed exactly, with no draws, from {self.n_data_points} {units}.\n{table}"
        return "\n\n".join([text, *self.notes])


def as_elpd_data(result: LeaveOneOut) -> ExactLoo:
    n = int(result.counts.sum())
    if n > MAX_OBSERVATIONS:
        raise ValueError(
            f"loo() gives a value for each observation, and the counts sum to {n:,}, more than the "
            f"limit of {MAX_OBSERVATIONS:,}. Compare such models by their evidence."
        )
    pointwise = result.left_out.repeat(result.counts.astype(np.intp))
    elpd_i = xr.DataArray(pointwise, {"obs": np.arange(n)}, "obs", "elpd_i")
    return _from_pointwise(elpd_i, float(result.counts @ (result.included - result.left_out)))


def by_group(exact: Exact, model: Model, by: str) -> ExactLoo:
    """Each group's joint log density, given the others. `p` is not worked out, and is NaN."""
    if not isinstance(by, str):
        raise TypeError(
            f"by takes the name of one column, not a {type(by).__name__}. Put the groups in a "
            "column of the data."
        )
    rows = concatenate(list(model.batches("loo()")))
    codes, levels = pd.factorize(model.column(by, "loo(by=)"), sort=True)
    if (codes < 0).any():
        raise ValueError(f"{by} is missing in some fitted rows, so they are in no group.")
    if not 2 <= len(levels) <= MAX_GROUPS:
        raise ValueError(
            f"loo(by=) fits once for each of 2 to {MAX_GROUPS:,} groups, and {by} has "
            f"{len(levels):,}. Give it a column of folds that keep the groups whole."
        )
    groups = [
        (f"The group {by} = {level}", np.flatnonzero(codes == i)) for i, level in enumerate(levels)
    ]
    elpd_i = xr.DataArray(leave_groups_out(exact, rows, groups), {by: list(levels)}, by, "elpd_i")
    return _from_pointwise(elpd_i, math.nan)


def _from_pointwise(elpd_i: xr.DataArray, p: float) -> ExactLoo:
    pointwise, n = elpd_i.to_numpy(), len(elpd_i)
    return ExactLoo(
        elpd=float(pointwise.sum()),
        se=math.sqrt(n * pointwise.var()),
        p=p,
        n_samples=0,
        n_data_points=n,
        scale="log",
        warning=False,
        good_k=None,
        elpd_i=elpd_i,
    )
