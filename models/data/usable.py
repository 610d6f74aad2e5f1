"""Which rows count: those with no missing value, and with a weight and a count above zero."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from linbayes.models.data.columns import row_name
from linbayes.models.data.inputs import RowLabels
from linbayes.models.types import Array, Mask


@dataclass(frozen=True)
class Usable:
    keep: Mask | None
    """None if every row is kept."""
    n_dropped: int
    missing: dict[str, int]

    def pick(self, values: Any) -> Any:
        return values if values is None or self.keep is None else values[self.keep]


def usable_rows(
    gaps: Mapping[str, Mask], weights: Array | None, counts: Array | None, labels: RowLabels
) -> Usable:
    """Judge rows by each column's `gaps`, which include those of the weights and the counts."""
    wanted = None
    for name, values in (("weights", weights), ("counts", counts)):
        if values is not None:
            _check(name, values, labels)
            wanted = values != 0 if wanted is None else wanted & (values != 0)
    if wanted is not None:
        # A row that was given no weight is left out on purpose, whatever it lacks.
        gaps = {name: gap & wanted for name, gap in gaps.items()}
    missing = {name: n for name, gap in gaps.items() if (n := int(np.count_nonzero(gap)))}
    if not missing:
        return Usable(None if wanted is None or wanted.all() else wanted, 0, {})
    dropped = np.logical_or.reduce([gaps[name] for name in missing])
    return Usable(~dropped if wanted is None else wanted & ~dropped, int(dropped.sum()), missing)


def _check(name: str, values: Array, labels: RowLabels) -> None:
    wrong, rule = values < 0, "zero or more"
    if name == "counts":
        wrong, rule = wrong | (np.floor(values) < values), "whole numbers, zero or more"
    if wrong.any():
        row = int(wrong.argmax())
        hint = " For precisions, use weights=." if name == "counts" and values[row] > 0 else ""
        raise ValueError(
            f"{name} must be {rule}, but {row_name(labels, row)} has {values[row]:g}.{hint}"
        )


def length_error(name: str, length: int, rows: int | str) -> ValueError:
    return ValueError(f"{name} has {length} values, but the data has {rows} rows.")
