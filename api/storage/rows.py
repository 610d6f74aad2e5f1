"""The variables of a saved fit that hold rows."""

import numpy as np
from numpy.typing import NDArray

from linbayes.models.data.batch import Batch, GroupColumn
from linbayes.models.design.base import Design
from linbayes.models.types import Array, Indices
from linbayes.storage.netcdf import Arrays, Variables, checked


def rows_as_arrays(batch: Batch, prefix: str = "") -> Arrays:
    # An update may bring weights to rows that had none, so every row gets a weight and a count.
    given = {"y": batch.y, "weights": batch.weights, "counts": batch.counts}
    columns: dict[str, NDArray[np.number] | None] = {
        name: np.ones(len(batch)) if values is None else values for name, values in given.items()
    }
    columns |= {"offset": batch.offset, "strata": batch.strata}
    columns |= {"ticks": batch.ticks, "series": batch.series}
    for i, group in enumerate(batch.groups):
        columns |= {f"codes_{i}": group.codes.astype(np.int64), f"slope_{i}": group.values}
    return {f"{prefix}X": ((f"{prefix}obs", "fixed_coef"), batch.X)} | {
        prefix + name: ((f"{prefix}obs",), values)
        for name, values in columns.items()
        if values is not None
    }


def read_rows(variables: Variables, design: Design, count: int, prefix: str = "") -> Batch:
    def column(name: str) -> Array:
        return checked(variables, prefix + name, (count,))

    def codes(name: str, size: int) -> Indices:
        found = column(name).astype(np.intp)
        if not 0 <= found.min() <= found.max() < size:
            raise ValueError("a row belongs to no group")
        return found

    groups = []
    for i, size in enumerate(len(grouping.levels) for grouping in design.groupings):
        slope = column(f"slope_{i}") if f"{prefix}slope_{i}" in variables else None
        groups.append(GroupColumn(codes(f"codes_{i}", size), slope, size))
    weights, counts = (None if (v == 1).all() else v for v in map(column, ("weights", "counts")))
    # Not through `column`, since ticks are too long for float64.
    ticks = (
        variables[f"{prefix}ticks"].astype(np.intp).reshape(count) if design.noise.time else None
    )
    return Batch(
        checked(variables, f"{prefix}X", (count, design.width)), column("y"), weights, counts,
        tuple(groups), offset=column("offset") if design.offsets else None,
        strata=codes("strata", len(design.strata)) if design.strata else None,
        series=codes("series", len(design.series) or 1) if design.noise.errors else None,
        ticks=ticks,
    )  # fmt: skip
