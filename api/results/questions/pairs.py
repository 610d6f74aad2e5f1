"""Which rows are subtracted from which: every two, or each from a control."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from linbayes.analytic.mixture.distributions import Matrix
from linbayes.models.data.columns import listing
from linbayes.models.types import Indices

#: Every pair of about 450 levels, which is more than anyone reads.
MAX_PAIRS = 100_000


def every_pair(within: Indices) -> tuple[Indices, Indices]:
    """The earlier and the later of each two rows that are `within` one set."""
    sizes = np.bincount(within)
    if not 0 < (sizes * (sizes - 1) // 2).sum() <= MAX_PAIRS:
        raise ValueError(
            f"pairs() takes from 1 to {MAX_PAIRS:,} pairs, and there are {sizes.max():,} rows "
            "to compare. Name a category, as in means('arm') or slopes('x', by='arm'), or give "
            "a number several values with at=."
        )
    rows = pd.DataFrame({"within": within, "row": np.arange(len(within))})
    both = rows.merge(rows, on="within").query("row_x < row_y")
    return both["row_x"].to_numpy(), both["row_y"].to_numpy()


def against_control(
    control: object, compared: pd.DataFrame, names: Sequence[str], within: Indices
) -> tuple[Indices, Indices]:
    """The other rows, and for each the control's row that is `within` the same set."""
    wanted = tuple(control) if isinstance(control, tuple | list) else (control,)
    levels = list(compared.itertuples(index=False, name=None))
    found = np.array([wanted in (own, (name,)) for own, name in zip(levels, names, strict=True)])
    if not found.any() or found.all():
        choices = list(dict.fromkeys(own if len(own) > 1 else own[0] for own in levels))
        raise ValueError(
            f"control takes one of two or more levels, here {listing(choices)}, not {control!r}."
        )
    controls = np.full(within.max() + 1, -1)
    controls[within[found]] = np.flatnonzero(found)
    if (controls < 0).any():
        raise ValueError(
            f"{control!r} does not occur in every level of by. Drop by=, or hold it with at=."
        )
    others = np.flatnonzero(~found)
    return others, controls[within[others]]


def subtracting(higher: Indices, lower: Indices, count: int) -> Matrix:
    """The matrix that takes the differences of some pairs among `count` rows."""
    from scipy import sparse

    columns = np.column_stack([higher, lower]).ravel()
    entries = np.tile([1.0, -1.0], len(higher)), columns, np.arange(0, len(columns) + 1, 2)
    return sparse.csr_array(entries, (len(higher), count))
