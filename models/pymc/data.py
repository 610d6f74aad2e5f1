"""Rows as the values of a PyMC model's `pm.Data`. This module does not import PyMC."""

from dataclasses import replace

import numpy as np

from linbayes.models.data.batch import Batch
from linbayes.models.data.columns import row_name
from linbayes.models.data.inputs import RowLabels
from linbayes.models.design.base import Design
from linbayes.models.model import Model
from linbayes.models.types import Array, Indices, Mask

#: Data in a PyMC model that lacks our likelihood. Samplers copy it into `constant_data`, where it
#: tells that the draws' noise need not be Gaussian.
OWN_LIKELIHOOD = "own_likelihood"


def columns_of(design: Design, batch: Batch) -> dict[str, Array | Indices]:
    """A copy of each column that the rows have."""
    found: dict[str, Array | Indices | None] = {"X": batch.X, "y_observed": batch.observed}
    if batch.weights is not None:
        found[design.noise.argument] = batch.weights**-0.5 if design.noise.known else batch.weights
    found["row_stratum"] = batch.strata
    found |= {"counts": batch.counts, "offset": batch.offset}
    for grouping, group in zip(design.groupings, batch.groups, strict=True):
        found |= {f"level[{grouping.name}]": group.codes, f"value[{grouping.name}]": group.values}
    return {name: values.copy("K") for name, values in found.items() if values is not None}


def new_columns(
    model: Model, batch: Batch, complete: Mask, labels: RowLabels
) -> dict[str, Array | Indices]:
    """See `Regression.pymc_data`."""
    if errors := model.design.noise.errors:
        raise ValueError(
            f"Under errors={errors}, the PyMC model takes each row given those observed before it, "
            "so it cannot forecast. Use model.exact().predict(), or "
            "model.from_draws(draws).predict()."
        )
    if not complete.all():
        raise ValueError(
            f"PyMC needs complete rows, and {row_name(labels, int(complete.argmin()))} of the new "
            "data lacks a value. Drop such rows."
        )
    for grouping, group in zip(model.design.groupings, batch.groups, strict=True):
        if (unseen := group.codes < 0).any() and grouping.along:
            raise ValueError(
                f"The PyMC model has no effect of {grouping.name} at "
                f"{row_name(labels, int(unseen.argmax()))}, a time or site that the fit has not "
                "seen. Use model.exact().predict() or model.from_draws(draws).predict(), which "
                "predict it from its neighbours."
            )
        if unseen.any():
            raise ValueError(
                f"The PyMC model has no effect for {row_name(labels, int(unseen.argmax()))}, whose "
                f"group of ({grouping.name}) the fit has not seen. Drop such rows, or use "
                "model.exact().predict(), which integrates over a new group's effect."
            )
    _require_no_new_bends(model.design, batch, labels)
    if batch.weights is not None and not model.weighted:
        raise ValueError("The model was fitted without weights, so its PyMC model takes none.")
    counted = any(each.counts is not None for each in model.batches("pymc_data()"))
    filled = replace(batch, y=np.zeros(len(batch)), counts=np.ones(len(batch)) if counted else None)
    columns = columns_of(model.design, filled) | {"y_observed": np.zeros(len(batch))}
    return {variable_name(name): values for name, values in columns.items()}


def _require_no_new_bends(design: Design, batch: Batch, labels: RowLabels) -> None:
    if (along := batch.along) is None:
        return
    if (far := (abs(along["overhang"]) > along["slack"]) & (along["multiplier"] != 0)).any():
        row, term = np.argwhere(far)[0]
        raise ValueError(
            "The PyMC model has no weights that could bend "
            f"{design.smooths[along['curve'][row, term]].name} at {row_name(labels, int(row))}, "
            "which is well past its knots. Drop such rows, or use model.exact().predict() or "
            "model.from_draws(draws).predict(), which allow for new bends."
        )


def variable_name(name: str) -> str:
    """A slash would start a group in a netCDF file."""
    return name.replace("/", "÷")
