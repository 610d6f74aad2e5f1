"""Notes on what the data cannot tell apart, where only the priors then decide."""

from itertools import combinations

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.design.base import Design
from linbayes.models.statistics.collinearity import decorrelate
from linbayes.models.statistics.factor import Factor

#: A column is nearly dependent if the others multiply its weight's variance by more than this.
MAX_VARIANCE_INFLATION = 100.0


def column_notes(design: Design, factor: Factor) -> list[str]:
    """With more columns than rows, every one is dependent, and nobody needs telling."""
    centred = design.intercept is not None
    spreads = (factor.sd * factor.varies if centred else np.hypot(factor.sd, factor.mean))[:-1]
    columns = np.flatnonzero(spreads[: design.width])
    if not 1 < len(columns) <= factor.n_rows - centred:
        return []
    found = decorrelate(factor, columns, spreads[columns], centred)
    dependent = found.open_share > 1e-12
    nearly = ~dependent & (found.variance_inflation > MAX_VARIANCE_INFLATION)
    notes = []
    if dependent.any():
        notes.append(
            f"The data cannot separate {listing([design.names[j] for j in columns[dependent]])}, "
            "which are linearly dependent, so the prior does. Drop a column, or make a category "
            "a group effect, as in (1|id)."
        )
    if nearly.any():
        notes.append(
            f"Nearly dependent columns: {listing([design.names[j] for j in columns[nearly]])}. "
            "Each weight alone says little. Centre or drop a column, or shrink them with "
            "prior=lb.Standardized(alpha=lb.HalfCauchy(1))."
        )
    return notes


def grouping_notes(design: Design, factor: Factor, known: set[str], sigma_known: bool) -> list[str]:
    """`known` holds the group terms whose sd is given."""
    names = [f"tau[{grouping.name}]" for grouping in design.groupings]
    estimated = [i for i, grouping in enumerate(design.groupings) if grouping.name not in known]
    notes = []
    for i in estimated:
        size, has_slope = factor.group_sizes[i], factor.slope_moments[i, 1] > 0
        if size == factor.n and not has_slope and not sigma_known:
            notes.append(
                f"Each level of ({design.groupings[i].name}) has one row, so the data cannot "
                f"separate {names[i]} from sigma. Drop the term, or give sigma as a number."
            )
        elif size <= design.width and factor.spans(factor.group_columns(i)):
            notes.append(
                f"The fixed columns can fit every level of ({design.groupings[i].name}), so the "
                f"data cannot separate its effects from them, and says nothing of {names[i]}."
            )
    notes += [
        f"Two terms group the rows alike, so the data cannot separate {names[i]} from {names[j]}."
        for i, j in combinations(estimated, 2)
        if _group_alike(factor, i, j)
    ]
    return notes


def _group_alike(factor: Factor, first: int, second: int) -> bool:
    """Whether each column of one grouping is parallel to a column of the other."""
    if factor.group_sizes[first] != factor.group_sizes[second]:
        return False
    a, b = factor.group_columns(first), factor.group_columns(second)
    norms = np.outer(np.linalg.norm(a, axis=0), np.linalg.norm(b, axis=0))
    return bool((np.abs(a.T @ b) > (1 - 1e-10) * norms).any(axis=1).all())
