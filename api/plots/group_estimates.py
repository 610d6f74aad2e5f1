"""Each group's mean or slope: by its own rows, shrunken, and pooled.

A group's own estimate is that of weighted least squares on its rows alone. With L for that linear
map, it is the shrunken estimate plus L times the residuals, and its variance is L·Ω·Lᵀ.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from linbayes.analytic.mixture.distributions import Multivariate, Shifted
from linbayes.models.data.batch import Batch, GroupColumn, concatenate
from linbayes.models.design.base import Design
from linbayes.models.scatter import summing
from linbayes.models.types import Array, Mask
from linbayes.results.posterior import Posterior
from linbayes.results.questions.rows import grouping_columns

#: A column follows from others if they leave less than this share of its square. The rest is
#: rounding.
MIN_LEFT = 1e-12


class Estimates(NamedTuple):
    """The arrays hold the lower ends, the medians and the upper ends."""

    own: Array
    shrunken: Array
    overall: Array
    """Of the population, and of a new group."""
    what: str
    notes: list[str]


class _WithinGroups:
    """Least squares in each group, by Gram–Schmidt, as in the theorem of Frisch, Waugh and Lovell.

    Columns are shaped (row, column).
    """

    def __init__(self, groups: GroupColumn, columns: list[Array], weights: Array) -> None:
        self._codes, self._weights = groups.codes, weights
        self._totals = summing(groups.codes, groups.size, weights)
        self._basis: list[tuple[Array, Array]] = []
        for whole in (each[:, None] for each in columns):
            left = self._left_of(whole)
            squares = self._totals @ left**2
            known = squares > MIN_LEFT * (self._totals @ whole**2)
            inverses = np.divide(1, squares, where=known, out=np.zeros_like(squares))
            self._basis.append((left, left * inverses[groups.codes]))
        #: The groups whose rows determine the last column's coefficient.
        self.determined: Mask = known[:, 0]
        #: L, which gives that coefficient, and 0 in the other groups.
        self.map = summing(groups.codes, groups.size, weights * self._basis[-1][1][:, 0])

    def coefficients(self, columns: Array) -> Array:
        """Of the last column, in those that are such a line within every group, and else 0.

        Where a group's rows leave it open, it is the one that the others share, or NaN.
        """
        sizes, found = self._weights @ columns**2, self.map @ columns
        is_line = self._weights @ self._left_of(columns) ** 2 <= MIN_LEFT * sizes
        rounding = np.sqrt(MIN_LEFT * sizes / (self._weights @ self._basis[-1][0] ** 2))
        found = np.where(is_line & (np.abs(found) > rounding), found, 0.0)
        known = found[self.determined]
        found[~self.determined] = np.where(np.ptp(known, axis=0) <= rounding, known[0], np.nan)
        return found

    def _left_of(self, columns: Array) -> Array:
        for earlier, dual in self._basis:
            columns = columns - earlier * (self._totals @ (dual * columns))[self._codes]
        return columns


def estimates(posterior: Posterior, chosen: int, q: Array) -> Estimates:
    """For one of the design's groupings. A group that cannot be shown has NaN."""
    model, exact = posterior.internals.model, posterior.internals.exact
    design, grouping = model.design, model.design.groupings[chosen]
    rows, noise = concatenate(list(model.batches("plots.forest"))), model.problem.noise
    variances = noise.errors(rows, None).scatter.at(exact.rule.typical[None])[0] / rows.repeats
    column, notes = rows.groups[chosen], []
    shown = np.bincount(column.codes, minlength=column.size) > 0  # some of `group_cov` have no rows
    if column.values is None:
        within = _WithinGroups(column, [np.ones(len(rows))], 1 / variances)
        means = posterior.predict(noise=False).internals.combine(within.map, None, "group")
        shrunken, typical = means.distributions, _average_row(rows, chosen)
        what = design.response
        others = [name for name in design.predictors if name not in grouping_columns(design)]
        if others:
            notes.append(f"The last two rows are averaged over the groups' {', '.join(others)}.")
    else:
        within = _WithinGroups(column, _own_columns(design, rows, chosen), 1 / variances)
        if not within.determined.any():
            raise ValueError(f"No group's own rows determine its ({grouping.name}).")
        rises, known = _unit_rises(design, rows, chosen, within)
        slope = grouping.name.rpartition("|")[0]
        what = f"coefficient of {slope}" if rises.X.any() else f"effect of ({grouping.name})"
        if not np.allclose(rises.X[known], rises.X[within.determined][0]):
            notes.append("The last two rows are averaged over the groups.")
        if count := np.count_nonzero(shown & ~known):
            notes.append(f"Left out, with too few rows: {count:,}.")
        shown &= known
        shrunken = _predicted(posterior, rises)
        typical = _average_row(rises.take(shown.nonzero()[0]), chosen)
    pairs = zip(design.groupings, typical.groups, strict=True)
    acting = (g for g, own in pairs if not g.along and _values(own).any())
    units = dict.fromkeys(":".join(g.columns) for g in acting)
    if len(units) > 1:
        notes.append(f"The last is new in each of {', '.join(units)}.")

    estimate = shrunken.mean + within.map @ posterior.residuals().to_numpy()
    # Correlated errors add to this variance, so the estimate then stands alone.
    sd = np.sqrt(within.map.power(2) @ variances)
    own = estimate + np.outer(ndtri(q), sd)
    own[::2] = np.nan if noise.correlated else own[::2]
    own[:, ~within.determined] = np.nan
    ends = np.where(shown, shrunken.quantile(q), np.nan)
    return Estimates(own, ends, _overall(posterior, typical, q), what, notes)


def _values(column: GroupColumn) -> Array:
    return np.ones(len(column.codes)) if column.values is None else column.values


def _own_columns(design: Design, rows: Batch, chosen: int) -> list[Array]:
    """Those with an effect in each of the same groups, the chosen one last."""
    unit = design.groupings[chosen].columns
    alike = [i for i, g in enumerate(design.groupings) if not g.along and g.columns == unit]
    return [_values(rows.groups[i]) for i in sorted(alike, key=lambda i: i == chosen)]


def _unit_rises(
    design: Design, rows: Batch, chosen: int, within: _WithinGroups
) -> tuple[Batch, Mask]:
    """For each group, what a rise of 1 in a slope's column adds to a row; and where that is known.

    So much of the mean rises with it as is a line in the group's own columns: x:arm, scale(x), or
    the slope of the group's school. The rest is held.
    """
    own = rows.groups[chosen]
    offset = rows.with_offset(np.zeros(len(rows)))
    X, rest = np.hsplit(
        within.coefficients(np.column_stack([rows.X, offset, *map(_values, rows.groups)])),
        [rows.X.shape[1]],
    )
    groups, known = [], ~np.isnan(X).any(axis=1) & ~np.isnan(rest[:, 0])
    for grouping, column, values in zip(design.groupings, rows.groups, rest.T[1:], strict=True):
        codes = np.zeros(own.size, np.intp)
        codes[own.codes] = column.codes
        if grouping.along or (codes[own.codes] != column.codes).any():  # a group has several
            groups.append(GroupColumn(codes, np.zeros(own.size), column.size))
        else:
            groups.append(GroupColumn(codes, np.nan_to_num(values), column.size))
            known &= ~np.isnan(values)
    return Batch(np.nan_to_num(X), groups=tuple(groups), offset=np.nan_to_num(rest[:, 0])), known


def _average_row(rows: Batch, chosen: int) -> Batch:
    """With each group counting alike."""
    codes = rows.groups[chosen].codes
    shares = 1 / np.bincount(codes)[codes]
    shares /= shares.sum()

    def averaged(values: Array | None) -> Array | None:
        return None if values is None else shares[None] @ values

    groups = tuple(GroupColumn(g.codes[:1], averaged(g.values), g.size) for g in rows.groups)
    return Batch(shares[None] @ rows.X, groups=groups, offset=averaged(rows.offset))


def _overall(posterior: Posterior, row: Batch, q: Array) -> Array:
    groupings = posterior.internals.model.design.groupings
    pooled = tuple(replace(own, values=np.zeros(1)) for own in row.groups)
    # A process is at its average, which is 0, and not at one new time or site.
    unseen = tuple(
        zero if grouping.along else replace(own, codes=np.full(1, -1))
        for grouping, own, zero in zip(groupings, row.groups, pooled, strict=True)
    )
    rows = (replace(row, groups=groups) for groups in (pooled, unseen))
    return np.hstack([_predicted(posterior, each).quantile(q) for each in rows])


def _predicted(posterior: Posterior, rows: Batch) -> Multivariate:
    found = posterior._predict(rows, False)  # noqa: SLF001
    return found if rows.offset is None else Shifted(found, rows.offset)
