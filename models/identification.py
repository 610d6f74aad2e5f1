"""What the data cannot tell apart, where only the priors then decide."""

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.design.base import Design
from linbayes.models.noise.kinds import kind_of
from linbayes.models.priors.groups import tau_name
from linbayes.models.statistics.collinearity import decorrelate, orthonormal_basis
from linbayes.models.statistics.factor import QRFactor, Statistics
from linbayes.models.types import Array

if TYPE_CHECKING:
    from linbayes.models.statistics.sparse import CrossProducts

#: A column is nearly dependent if the others multiply its weight's variance by more than this.
MAX_VARIANCE_INFLATION = 100.0

#: Columns count as parallel above this squared cosine.
PARALLEL = 1 - 1e-9

#: What was left of a spanned column, by rounding or by months of unequal length, may grow by so
#: much with more rows.
MAX_GROWTH = 100.0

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
    """`known` holds the group terms whose sd is given."""
    names = [tau_name(grouping.name) for grouping in design.groupings]
    estimated = [i for i, grouping in enumerate(design.groupings) if grouping.name not in known]
    # Their relations tell related levels from the noise and from other groupings.
    independent = [i for i in estimated if design.groupings[i].relate is None]
    notes = []
    for i in estimated:
        grouping, has_slope = design.groupings[i], statistics.slope_moments[i, 1] > 0
        one_row_each = i in independent and statistics.group_sizes[i] == statistics.n
        if one_row_each and not has_slope and not sigma_known:
            notes.append(
                f"Each level of {grouping.written} has one row, so the data cannot "
                f"separate {names[i]} from sigma. Drop the term, or give sigma as a number."
            )
        elif not has_slope and kind_of(design).covers(design, grouping):
            notes.append(
                f"errors={design.noise.errors} allows all that {grouping.written} does, so the "
                f"data cannot separate {names[i]} from sigma and corr. Drop the term."
            )
        elif _fixed_span(design, statistics, i):
            notes.append(
                f"The fixed columns can fit every level of {grouping.written}, so the "
                f"data cannot separate its effects from them, and says nothing of {names[i]}."
            )
    notes += [
        f"Two terms group the rows alike, so the data cannot separate {names[i]} from {names[j]}."
        for i, j in combinations(independent, 2)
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


def require_still_spanned(
    design: Design, statistics: Statistics, earlier: Design, before: Statistics
) -> None:
    """After an update, the fixed columns must still form what each walk or season leaves open.

    The first rows decided which columns to add for that, and a covariate may have followed time in
    those rows alone.
    """
    for i, grouping in enumerate(design.groupings):
        if not (grouping.along and grouping.among and grouping.among.runs_in_time):
            continue
        left = _left_open(design, statistics, i)
        if left > 1 - PARALLEL and left > MAX_GROWTH * _left_open(earlier, before, i):
            raise ValueError(
                "In the first rows, other columns could form the level, the line or the pattern "
                f"of {grouping.name}, so it has no weights of its own for that. With the new rows "
                "they no longer can. Fit all the rows again, with lb.Regression."
            )


def _left_open(design: Design, statistics: Statistics, grouping: int) -> float:
    """The largest share that the fixed columns leave of the squares of a column of Z·N."""
    among = design.groupings[grouping].among
    assert among is not None
    products, N = _products(statistics), among.null_basis
    squares = (N**2).T @ products.level_squares(grouping)
    spanned = np.square(N.T @ _on_fixed(design, products, grouping)).sum(axis=1)
    return float((np.abs(squares - spanned) / squares.clip(1e-300)).max())


def _fixed_span(design: Design, statistics: Statistics, grouping: int) -> bool:
    """Whether the fixed columns can form every column of a grouping: |QᵀZ|² = |Z|²."""
    width, own = design.unpenalised.width, design.groupings[grouping]
    if len(own.levels) > width and own.relate is None:  # only related levels can lack rows
        return False
    products = _products(statistics)
    squares = products.level_squares(grouping)
    if np.count_nonzero(squares) > width:
        return False
    return bool(np.square(_on_fixed(design, products, grouping)).sum() > PARALLEL * squares.sum())


def _on_fixed(design: Design, products: "CrossProducts", grouping: int) -> Array:
    """ZᵀQ, for an orthonormal basis Q of the unpenalised fixed columns."""
    width, origin = design.unpenalised.width, np.zeros(products.n_fixed + 1)
    if design.intercept is not None:  # centred columns then span the same, with less rounding
        origin = np.where(np.arange(len(origin)) == design.intercept, 0.0, products.fixed.mean)
    own = products.group_positions(grouping) - products.n_fixed
    to_basis = orthonormal_basis(products.fixed.rows_about(origin)[:, :width])[0]
    return np.asarray(products.border(origin)[own, :width] @ to_basis)


def _products(statistics: Statistics) -> "CrossProducts":
    from linbayes.models.statistics.sparse import CrossProducts  # spares importing scipy.sparse

    return CrossProducts.of(statistics)


def _group_alike(statistics: Statistics, first: int, second: int) -> bool:
    """Whether each column of one grouping is parallel to a column of the other."""
    if statistics.group_sizes[first] != statistics.group_sizes[second]:
        return False
    among = _products(statistics).among_groups
    a, b = (statistics.group_positions(i) - statistics.n_fixed for i in (first, second))
    squares, block = among.diagonal(), among[a][:, b].tocoo()
    parallel = block.data**2 > PARALLEL * squares[a][block.row] * squares[b][block.col]
    return len(np.unique(block.row[parallel])) == len(a)
