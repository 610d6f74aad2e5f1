"""Notes on what the data cannot tell apart, where only the priors then decide."""

from itertools import combinations

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.design.base import Design
from linbayes.models.statistics.collinearity import decorrelate, orthonormal_basis
from linbayes.models.statistics.factor import QRFactor, Statistics

#: A column is nearly dependent if the others multiply its weight's variance by more than this.
MAX_VARIANCE_INFLATION = 100.0

#: Columns count as parallel above this squared cosine.
PARALLEL = 1 - 1e-9

#: A column is uncentred if its mean is more sds than this from zero. Then zero is outside the
#: data: for values that are spread evenly from zero up, the ratio is √3.
UNCENTRED = 2.0


def column_notes(design: Design, factor: QRFactor) -> list[str]:
    """With more columns than rows, every one is dependent, and nobody needs telling."""
    design = design.unpenalised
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


def grouping_notes(
    design: Design, statistics: Statistics, known: set[str], sigma_known: bool
) -> list[str]:
    """`known` holds the group terms whose sd is given. Related levels are told apart by that."""
    names = [f"tau[{grouping.name}]" for grouping in design.groupings]
    estimated = [
        i
        for i, grouping in enumerate(design.groupings)
        if grouping.name not in known and grouping.relate is None
    ]
    notes = []
    for i in estimated:
        size, has_slope = statistics.group_sizes[i], statistics.slope_moments[i, 1] > 0
        if size == statistics.n and not has_slope and not sigma_known:
            notes.append(
                f"Each level of ({design.groupings[i].name}) has one row, so the data cannot "
                f"separate {names[i]} from sigma. Drop the term, or give sigma as a number."
            )
        elif size <= (width := design.unpenalised.width) and _fixed_span(statistics, width, i):
            notes.append(
                f"The fixed columns can fit every level of ({design.groupings[i].name}), so the "
                f"data cannot separate its effects from them, and says nothing of {names[i]}."
            )
    notes += [
        f"Two terms group the rows alike, so the data cannot separate {names[i]} from {names[j]}."
        for i, j in combinations(estimated, 2)
        if _group_alike(statistics, i, j)
    ]
    return notes


def origin_notes(design: Design, statistics: Statistics) -> list[str]:
    """A slope is independent of its intercept at one value of its column alone, which is 0."""
    notes, by_name = [], {grouping.name: grouping for grouping in design.groupings}
    for slope, (mean, squares) in zip(design.groupings, statistics.slope_moments, strict=True):
        column, _, keys = slope.name.rpartition("|")
        intercept, sd = by_name.get(f"1|{keys}"), np.sqrt(squares / statistics.fixed.total_weight)
        if intercept is None or not 0 < UNCENTRED * sd < abs(mean):
            continue
        together = (
            slope.correlated_in is not None and slope.correlated_in == intercept.correlated_in
        )
        indicator = np.isclose(mean**2 + sd**2, mean)
        if not (together or indicator):
            notes.append(
                f"({slope.name}) is independent of ({intercept.name}), as with ||, so the fit "
                f"depends on the origin of {column}: they are independent at 0, and its mean is "
                f"{mean:.4g}. Centre it, or let them be correlated, as in ({slope.name})."
            )
    return notes


def _fixed_span(statistics: Statistics, width: int, grouping: int) -> bool:
    """Whether the first fixed columns can form every column of a grouping: |QᵀZ|² = |Z|²."""
    from linbayes.models.statistics.sparse import CrossProducts

    products, origin = CrossProducts.of(statistics), np.zeros(statistics.n_fixed + 1)
    own = statistics.group_positions(grouping) - statistics.n_fixed
    to_basis = orthonormal_basis(products.fixed.rows_about(origin)[:, :width])[0]
    spanned = np.square(products.border(origin)[own, :width] @ to_basis).sum()
    return bool(spanned > PARALLEL * products.among_groups.diagonal()[own].sum())


def _group_alike(statistics: Statistics, first: int, second: int) -> bool:
    """Whether each column of one grouping is parallel to a column of the other."""
    if statistics.group_sizes[first] != statistics.group_sizes[second]:
        return False
    from linbayes.models.statistics.sparse import CrossProducts

    among = CrossProducts.of(statistics).among_groups
    a, b = (statistics.group_positions(i) - statistics.n_fixed for i in (first, second))
    squares, block = among.diagonal(), among[a][:, b].tocoo()
    parallel = block.data**2 > PARALLEL * squares[a][block.row] * squares[b][block.col]
    return len(np.unique(block.row[parallel])) == len(a)
