"""Each group's own estimate beside its shrunken one.

A group's own estimate is that of weighted least squares on its rows alone. With L for that linear
map, it is the shrunken estimate plus L times the residuals, and its variance is L·Ω·Lᵀ.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from linbayes.analytic.mixture.distributions import Matrix
from linbayes.models.data.batch import Batch, GroupColumn, concatenate
from linbayes.models.data.columns import listing
from linbayes.models.design.base import Design, Grouping
from linbayes.models.scatter import summing
from linbayes.models.types import Array
from linbayes.plots import sideways
from linbayes.plots.canvas import (
    TEXT,
    band_probabilities,
    caption,
    label,
    legend,
    require_fit,
    single,
)
from linbayes.results.labels import CI_PROB
from linbayes.results.posterior import Posterior
from linbayes.results.questions.rows import grouping_columns, population

#: A group's rows do not determine its slope if less than this share of the column's square is
#: left beside the other columns. The rest is rounding.
MIN_LEFT = 1e-12


class _Estimates(NamedTuple):
    """The lower ends, the medians and the upper ends."""

    own: Array
    shrunken: Array
    overall: Array
    """Of the population, and of a new group."""


def forest(
    posterior: Posterior,
    term: str | None = None,
    *,
    ci_prob: float = CI_PROB,
    ax: Axes | None = None,
) -> Figure:
    """Each study's or group's own estimate beside its shrunken one, above the pooled one.

    `term` is a grouping, such as "study", for the mean of each group's rows; or a slope, such as
    "x|g". By default it is the first. The last row is the true value of a new group. An own
    estimate is that of least squares on the group's rows, with an interval from their noise alone.
    """
    require_fit(posterior, Posterior)
    design = posterior.internals.model.design
    chosen = _chosen(design, term)
    grouping, found = design.groupings[chosen], _estimates(posterior, chosen, ci_prob)
    (fitted,), unit = np.nonzero(~np.isnan(found.shrunken[1])), ":".join(grouping.columns)
    order = fitted[sideways.ranked(found.shrunken[1, fitted])]
    count, named = len(order), len(order) <= sideways.MAX_NAMED
    figure, ax = single(ax, (7.0, sideways.height(count, 2) + 1.0))

    own = found.own[:, order]
    if not named:  # the intervals would hide each other
        own[::2] = np.nan
    series = {"own estimate": own, "shrunken": found.shrunken[:, order]}
    names = [label(grouping.levels[i]) for i in order]
    sideways.draw_rows(ax, names, series, ["0.6", "C0"])

    pitch = max(1.0, count / 25)
    rows = count - 0.5 + pitch * np.array([1.0, 2.0])
    (low, middle, high), new = found.overall.T
    ax.axhline(count - 0.5 + pitch / 4, color="0.8", linewidth=0.8)
    ax.axvline(middle, color="C1", linewidth=0.8, linestyle="--", zorder=0)
    ax.fill([low, middle, high, middle], rows[0] + pitch * np.array([0, 0.35, 0, -0.35]), "C1")
    ax.hlines(rows[1], new[0], new[2], color="C1", linewidth=2)
    ticks = [*range(count * named), *rows]
    texts = [*names * named, "pooled", label(f"new {unit}")]
    ax.set_yticks(ticks, texts, size="small", **TEXT)
    ax.set_ylim(rows[1] + pitch * 0.7, -0.7)
    numbers = np.hstack([found.shrunken[:, order[: count * named]], found.overall])
    sideways.write_numbers(ax, numbers, ticks)

    slope = _slope(grouping)
    what = f"coefficient of {slope}" if slope in design.names else f"effect of ({grouping.name})"
    what = what if slope else design.response
    ax.set_xlabel(f"{label(what, 60)}, {100 * ci_prob:g}% interval", **TEXT)
    ax.set_ylabel(label(unit if named else f"{unit}: {count:,} levels, in order"), **TEXT)
    notes = "" if slope else caption(_notes(design))
    legend(ax, notes, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
    return figure


def _notes(design: Design) -> str:
    """On what the last two rows are of, where that is not plain."""
    notes = []
    if others := [name for name in design.predictors if name not in grouping_columns(design)]:
        notes.append(f"The last two rows are averaged over the groups' {', '.join(others)}.")
    if len({grouping.columns for grouping in design.groupings if not grouping.along}) > 1:
        notes.append(f"The last is new in each of {population(design, ())}.")
    return " ".join(notes)


def _chosen(design: Design, term: str | None) -> int:
    every = [grouping.name for grouping in design.groupings]
    if not (names := [grouping.name for grouping in design.groupings if not grouping.along]):
        raise ValueError("The model has no group term, such as (1|study). Use plots.means.")
    for name in names[:1] if term is None else (term, f"1|{term}"):
        if name in names:
            return every.index(name)
    raise ValueError(f"term takes one of {listing(names)}, not {term!r}.")


def _slope(grouping: Grouping) -> str | None:
    column = grouping.name.removesuffix(f"|{grouping.name.rpartition('|')[2]}")
    return None if column == "1" else column


def _estimates(posterior: Posterior, chosen: int, ci_prob: float) -> _Estimates:
    model, exact = posterior.internals.model, posterior.internals.exact
    q = band_probabilities(ci_prob)
    rows, noise = concatenate(list(model.batches("plots.forest"))), model.problem.noise
    variances = noise.errors(rows, None).scatter.at(exact.rule.typical[None])[0] / rows.repeats
    column = rows.groups[chosen]
    if column.values is None:
        least_squares = _own_map(column, np.ones(len(rows)), [], 1 / variances)
        means = posterior.predict(noise=False).internals.combine(least_squares, None, "group")
        shrunken, typical = means.distributions, _average_row(rows, column)
    else:
        groupings = model.design.groupings
        others = [
            np.ones(len(rows)) if own.values is None else own.values
            for i, own in enumerate(rows.groups)
            if i != chosen
            and not groupings[i].along
            and groupings[i].columns == groupings[chosen].columns
        ]
        least_squares = _own_map(column, column.values, others, 1 / variances)
        each = _unit_rises(model.design, rows, chosen)
        shrunken, typical = posterior._predict(each, False), each.take(slice(1))  # noqa: SLF001

    estimate = shrunken.mean + least_squares @ posterior.residuals().to_numpy()
    # Correlated errors add to this variance, so the estimate then stands alone.
    sd = np.sqrt(least_squares.power(2) @ variances)
    own = estimate + np.outer(ndtri(q), sd)
    own[::2] = np.nan if noise.correlated else own[::2]
    own[:, sd == 0] = np.nan
    has_rows = np.bincount(column.codes, minlength=column.size) > 0  # some of `group_cov` have none
    shrunken_ends = np.where(has_rows, shrunken.quantile(q), np.nan)
    return _Estimates(own, shrunken_ends, _overall(posterior, typical, q))


def _own_map(column: GroupColumn, values: Array, others: list[Array], weights: Array) -> Matrix:
    """L: the coefficient of `values` beside the `others`, in each group. 0 if it is left open."""
    totals = summing(column.codes, column.size, weights)

    def over_squares(left: Array, whole: Array) -> Array:
        squares = totals @ left**2
        known = squares > MIN_LEFT * (totals @ whole**2)
        return np.asarray(left * np.divide(1, squares, where=known, out=0 * squares)[column.codes])

    # Gram–Schmidt within the groups, as in the theorem of Frisch, Waugh and Lovell.
    done: list[tuple[Array, Array]] = []
    for whole in (*others, values):
        left = whole
        for earlier, dual in done:
            left = left - earlier * (totals @ (dual * left))[column.codes]
        done.append((left, over_squares(left, whole)))
    return summing(column.codes, column.size, weights * done[-1][1])


def _average_row(rows: Batch, column: GroupColumn) -> Batch:
    """With each group counting alike."""
    shares = 1 / np.bincount(column.codes)[column.codes]
    shares /= shares.sum()

    def averaged(values: Array | None) -> Array | None:
        return None if values is None else shares[None] @ values

    groups = tuple(GroupColumn(g.codes[:1], averaged(g.values), g.size) for g in rows.groups)
    return Batch(shares[None] @ rows.X, groups=groups, offset=averaged(rows.offset))


def _unit_rises(design: Design, rows: Batch, chosen: int) -> Batch:
    """For each group, what a rise of 1 in a slope's column adds to a row."""
    count, slope = rows.groups[chosen].size, _slope(design.groupings[chosen])
    X = np.tile(np.array([name == slope for name in design.names], dtype=float), (count, 1))
    groups = [GroupColumn(np.zeros(count, np.intp), np.zeros(count), g.size) for g in rows.groups]
    groups[chosen] = GroupColumn(np.arange(count), np.ones(count), count)
    return Batch(X, groups=tuple(groups))


def _overall(posterior: Posterior, row: Batch, q: Array) -> Array:
    groupings = posterior.internals.model.design.groupings
    population = tuple(replace(own, values=np.zeros(1)) for own in row.groups)
    # A process is at its average, which is 0, and not at one new time or site.
    unseen = tuple(
        zero if grouping.along else replace(own, codes=np.full(1, -1))
        for grouping, own, zero in zip(groupings, row.groups, population, strict=True)
    )
    found = [
        posterior._predict(replace(row, groups=groups), False).quantile(q)  # noqa: SLF001
        for groups in (population, unseen)
    ]
    return row.with_offset(np.hstack(found))
