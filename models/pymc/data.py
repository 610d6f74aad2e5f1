"""Rows as the values of a PyMC model's `pm.Data`. This module does not import PyMC."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from linbayes.models.data.batch import Batch
from linbayes.models.data.columns import row_name
from linbayes.models.data.inputs import RowLabels
from linbayes.models.data.times import Times
from linbayes.models.design.base import Design
from linbayes.models.model import Model
from linbayes.models.types import Array, Indices, Mask

#: Data in a PyMC model that lacks our likelihood. Samplers copy it into `constant_data`, where it
#: tells that the draws' noise need not be Gaussian.
OWN_LIKELIHOOD = "own_likelihood"


def columns_of(design: Design, batches: Sequence[Batch]) -> dict[str, Array | Indices]:
    """Each column that some batch has."""
    found: dict[str, Array | Indices] = {}

    def add(name: str, parts: Sequence[Array | Indices | None], absent: float = 1.0) -> None:
        if any(part is not None for part in parts):
            pairs = zip(batches, parts, strict=True)
            filled = [
                np.full(len(batch), absent) if part is None else part for batch, part in pairs
            ]
            found[name] = np.asarray(np.concatenate(filled))

    add("X", [batch.X for batch in batches])
    add("y_observed", [batch.observed for batch in batches])
    add("weights", [batch.weights for batch in batches])
    if design.noise.known:
        found["se"] = np.asarray(found.pop("weights") ** -0.5, dtype=float)
    add("row_stratum", [batch.strata for batch in batches])
    if design.clock is not None:
        times = Times.joined([batch.when for batch in batches])
        (earlier, later), previous = times.neighbours(), np.arange(len(times.ticks))
        previous[later] = earlier
        found |= {"previous": previous, "gap": times.ticks - times.ticks[previous]}
    add("counts", [batch.counts for batch in batches])
    add("offset", [batch.offset for batch in batches], absent=0.0)
    for i, grouping in enumerate(design.groupings):
        add(f"level[{grouping.name}]", [batch.groups[i].codes for batch in batches])
        add(f"value[{grouping.name}]", [batch.groups[i].values for batch in batches])
    return found


def new_columns(
    model: Model, batch: Batch, complete: Mask, labels: RowLabels
) -> dict[str, Array | Indices]:
    """See `Regression.pymc_data`."""
    if model.design.clock is not None:
        raise ValueError(
            "Under errors=AR1, the PyMC model takes each row given the observed one before it, so "
            "it cannot forecast. Use model.exact().predict(), or model.from_draws(draws).predict()."
        )
    if not complete.all():
        raise ValueError(
            f"PyMC needs complete rows, and {row_name(labels, int(complete.argmin()))} of the new "
            "data lacks a value. Drop such rows."
        )
    for grouping, group in zip(model.design.groupings, batch.groups, strict=True):
        if (unseen := group.codes < 0).any():
            raise ValueError(
                f"The PyMC model has no effect for {row_name(labels, int(unseen.argmax()))}, whose "
                f"group of ({grouping.name}) the fit has not seen. Drop such rows, or use "
                "model.exact().predict(), which integrates over a new group's effect."
            )
    if batch.weights is not None and not model.weighted:
        raise ValueError("The model was fitted without weights, so its PyMC model takes none.")
    counted = any(each.counts is not None for each in model.batches("pymc_data()"))
    filled = replace(batch, y=np.zeros(len(batch)), counts=np.ones(len(batch)) if counted else None)
    columns = columns_of(model.design, [filled]) | {"y_observed": np.zeros(len(batch))}
    return {variable_name(name): values for name, values in columns.items()}


def variable_name(name: str) -> str:
    """A slash would start a group in a netCDF file."""
    return name.replace("/", "÷")
