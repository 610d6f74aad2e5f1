"""Which columns depend on the others, decided after scaling them."""

from collections.abc import Callable, Sequence

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices


def dependent_columns(rows: Array, rounding: Array) -> Indices:
    """The columns in any combination that vanishes to within its `rounding` error."""
    n, width = rows.shape
    if n < width:
        return np.arange(width)
    _, d, Vt = np.linalg.svd(rows / np.where(rounding > 0, rounding, 1.0), full_matrices=False)
    null = np.linalg.norm(Vt[d <= 1], axis=0)
    return np.flatnonzero(null > 1e-8 * null.max(initial=0.0))


def require_full_rank(
    rows: Array, rounding: Array, n: float, names: Callable[[], Sequence[str]], consequence: str
) -> None:
    """Raise an error that names the dependent columns, if there are any."""
    if n < rows.shape[1]:
        raise ValueError(f"There are {rows.shape[1]} columns but only {n:g} rows, {consequence}")
    dependent = dependent_columns(rows, rounding)
    if len(dependent) == 1:
        name = names()[dependent[0]]
        raise ValueError(f"Column {name!r} is constant or zero throughout, {consequence}")
    if len(dependent):
        every = names()
        listed = listing([every[j] for j in dependent])
        raise ValueError(f"Columns {listed} are linearly dependent, {consequence}")
