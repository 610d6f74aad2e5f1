"""A fit along one predictor, with the data moved to where the others are held."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linbayes.analytic.mixture.distributions import Multivariate
from linbayes.models.data.batch import Batch, GroupColumn
from linbayes.models.data.columns import CATEGORIES, NUMBERS, TEXT, listing
from linbayes.models.data.inputs import RowsLike
from linbayes.models.design.base import Design
from linbayes.models.design.formula.design import FormulaDesign
from linbayes.models.types import Array, Mask
from linbayes.plots.canvas import POINTS
from linbayes.plots.followers import followers, is_series
from linbayes.plots.tables import usable_rows
from linbayes.results.approximations import UnknownNoise
from linbayes.results.fit import Fit
from linbayes.results.least_squares import LeastSquares
from linbayes.results.prediction import Prediction
from linbayes.results.questions.rows import (
    grouping_columns,
    named_groups,
    population,
    predict,
    stepped_columns,
)

#: A straight piece stands for a curve that it misses by less than this share of the band's range.
UNSEEN = 1e-3


class Curve(NamedTuple):
    """A fit along one predictor, with the others held."""

    name: str
    held: dict[str, object]
    following: list[str]
    """The predictors that are not held, since they go with this one, as a season does."""
    population: str
    """The groupings that have no effect in the mean, and an unseen group in a new observation."""
    noise: str
    """What sets a new observation's, such as " of weight 2"."""
    grid: pd.Series
    """Values in order, or the levels of a category."""
    by_level: bool
    mean: Array
    """The lower end, the median and the upper end for the mean response, along `grid`."""
    new: Array | None
    """The same for a new observation; None if its noise is not known."""
    x: pd.Series
    y: Array
    """The curve at each row's x, plus the row's residual and its effects of the `population`."""


def fitted_curves(
    fit: Fit | LeastSquares,
    data: RowsLike,
    x: str | None,
    y: ArrayLike | None,
    at: Mapping[str, Any],
    weight: float | None,
    band: Array,
    by: str | None,
    most: int,
) -> dict[Any, Curve]:
    """One for each level of `by`, on that level's rows; with no `by`, one under the key None."""
    design = fit.internals.model.design
    table, response = usable_rows(design, data, y)
    if by is not None and (by not in design.predictors or by == x or by in at):
        others = [name for name in design.predictors if name != x and name not in at]
        raise ValueError(f"by must name another predictor: {listing(others) or 'none'}.")
    masks = {None: np.ones(len(table), dtype=bool)}
    if by is not None:
        if len(levels := _levels(table[by])) > most:
            raise ValueError(
                f"{by} has {len(levels):,} values, and this figure takes {most}. Use panels=True, "
                "or pass the rows of fewer."
            )
        masks = {level: (table[by] == level).to_numpy() for level in levels}
    in_groups, (in_terms, in_offsets) = grouping_columns(design), _term_and_offset_columns(design)
    free = {
        name: kind
        for name, kind in design.predictors.items()
        if name in in_terms | in_offsets and name not in {*at, by, _ones(design)}
    }
    x = x if x is not None and x in in_groups else _axis(x, free, in_terms)
    tables = {level: table[own] for level, own in masks.items()}
    unnamed = [name for name in free if name not in {x, *in_groups}]
    following = [] if _by_level(design, table[x]) else followers([*tables.values()], x, unnamed)
    return {
        level: _curve(
            fit, tables[level], response[own], table, x, following,
            at if by is None else {**at, by: level}, weight, band,
        )
        for level, own in masks.items()
    }  # fmt: skip


def _curve(
    fit: Fit | LeastSquares,
    table: pd.DataFrame,
    response: Array,
    whole: pd.DataFrame,
    x: str,
    following: list[str],
    at: Mapping[str, Any],
    weight: float | None,
    band: Array,
) -> Curve:
    model = fit.internals.model
    design = model.design
    ones = _ones(design)
    kinds = {name: kind for name, kind in design.predictors.items() if name != ones}
    in_terms, in_offsets = _term_and_offset_columns(design)
    others = [name for name in kinds if name != x]
    if strangers := [name for name in at if name not in others]:
        raise ValueError(
            f"at names {listing(strangers)}, but the other predictors are "
            f"{listing(others) or 'none'}."
        )
    filled = {
        name: at[name] if name in at else _typical(whole[name], kinds[name]) for name in others
    }
    held = {name: filled[name] for name in others if name in {*at, *in_terms, *in_offsets}}
    if (strata := design.noise.strata) is not None and strata not in kinds:
        filled[strata] = held[strata] = _typical(whole[strata], CATEGORIES)
    kept = named_groups(design, {x, *held})
    averaged = [g.name for g in design.groupings if not set(g.columns) <= set(kept)]
    decided = _decided_by_units(design, {x, *at}, {*held, *kept})
    column, by_level = table[x], _by_level(design, table[x])
    at_each_x = table.drop_duplicates(x).sort_values(x)
    held = {name: value for name, value in held.items() if name not in {*decided, *following}}
    if weight is None and model.weighted:
        weight = float(np.exp(model.statistics.log_precision / model.statistics.n))

    # The band is of any row, and no forecast.
    timeless = replace(model, design=design.with_noise(design.noise.independent))
    given = weight**-0.5 if weight and design.noise.known else weight

    def in_new_groups(batch: Batch, noise: bool) -> Multivariate:
        groups = tuple(
            _in_new_groups(own) if grouping.name in averaged else own
            for grouping, own in zip(design.groupings, batch.groups, strict=True)
        )
        return fit._predict(replace(batch, groups=groups), noise)  # noqa: SLF001

    def along(values: pd.Series, noise: bool) -> Prediction:
        rows = pd.DataFrame({x: values}).assign(**filled, **({ones: 1.0} if ones else {}))
        for name, unit in decided.items():
            rows[name] = _of_units(whole, rows[unit], name, filled[name])
        for name in following:
            rows[name] = at_each_x[name].array.take(pd.Index(at_each_x[x]).get_indexer(values))
        if noise:
            return predict(timeless, rows, True, given, in_new_groups)
        return predict(timeless, rows, False, given, fit._predict, kept)  # noqa: SLF001

    if by_level:
        grid = pd.Series(_levels(whole[x]))
    elif (
        following or x in stepped_columns(design) or (len(at_each_x) > POINTS and is_series(column))
    ):
        # An even grid would have no season between the rows, or too few points for a short one.
        grid = at_each_x[x].reset_index(drop=True)
    else:
        column = column.astype(float) if kinds[x] == NUMBERS else column
        grid = column.min() + pd.Series(np.linspace(0, 1, POINTS)) * (column.max() - column.min())
        grid = grid.clip(upper=column.max())  # a spline refuses a value that rounding took outside
        grid = grid[_corners(along(grid, False))]
    mean = along(grid, False).quantile(band).to_numpy()
    try:
        new = along(grid, True).quantile(band).to_numpy()
    except UnknownNoise:
        new = None
    if held:
        fitted = fit.predict(table, noise=False, groups=kept).quantile(0.5).to_numpy()
        response = response + along(column, False).quantile(0.5).to_numpy() - fitted
    of = "" if given is None else f" of {design.noise.argument.removesuffix('s')} {given:.3g}"
    of += " in a new group" * bool(averaged)
    over = population(design, kept)
    return Curve(x, held, following, over, of, grid, by_level, mean, new, column, response)


def _in_new_groups(column: GroupColumn) -> GroupColumn:
    """Each row in one of its own, and in its own copy of a process."""
    codes = -1 - np.arange(len(column.codes))
    if column.sites is None:
        return replace(column, codes=codes)
    sites = column.sites.copy()
    sites["copy"] = codes
    return replace(column, codes=codes, sites=sites)


def _ones(design: Design) -> str | None:
    """The column of an intercept among arrays."""
    return None if design.formula or design.intercept is None else design.names[design.intercept]


def _by_level(design: Design, column: pd.Series) -> bool:
    name = str(column.name)
    is_category = design.predictors[name] in (TEXT, CATEGORIES) or column.dtype.kind == "b"
    return is_category or bool(design.levels(name))


def _decided_by_units(design: Design, given: set[str], held: set[str]) -> dict[str, list[str]]:
    """Columns that follow others, as a site's region does the site, each with those others."""
    decided: dict[str, list[str]] = {}
    # The given units decide first, and then the innermost.
    for nest in sorted(
        design.nests or (), key=lambda n: (given.isdisjoint(n.inner), -len(n.cells))
    ):
        # A label that recurs, as "plot 1" does in each field, decides nothing alone.
        recurs = pd.DataFrame(nest.cells).duplicated(nest.inner).any()
        unit = [*nest.inner, *(nest.within if recurs else ())]
        if set(unit) <= (given | held) - decided.keys():
            decided = {name: unit for name in nest.outer if name not in {*given, *unit}} | decided
    return decided


def _of_units(table: pd.DataFrame, units: pd.DataFrame, name: str, default: Any) -> list[Any]:
    """Each unit's value of a column in the table; the default for a unit that is not there."""
    first = table.drop_duplicates(list(units))
    found = dict(zip(first[list(units)].itertuples(index=False), first[name], strict=True))
    return [found.get(unit, default) for unit in units.itertuples(index=False)]


def _corners(curve: Prediction) -> Mask:
    """Enough of some evenly spaced rows to draw them by, since quantiles cost more than moments."""
    mean, sd = curve.mean.to_numpy(), curve.sd.to_numpy()
    if not np.isfinite(sd).all():
        return np.ones(len(sd), dtype=bool)
    edges, at = mean + np.outer([-2, 0, 2], sd), np.arange(len(sd))
    kept = np.isin(at, at[[0, -1]])
    while True:
        misses = np.abs([edge - np.interp(at, at[kept], edge[kept]) for edge in edges]).max(axis=0)
        if misses.max() <= UNSEEN * np.ptp(edges):
            return kept
        kept[misses.argmax()] = True


def _term_and_offset_columns(design: Design) -> tuple[set[str], set[str]]:
    """The columns under the terms, the slopes and the processes; and those under the offsets."""
    if not isinstance(design, FormulaDesign):
        return set(design.predictors), set()
    formula = design.encoder.formula
    factors = (*formula.factors, *formula.processes)
    in_offsets = {name for offset in formula.offsets for name in offset.columns}
    multipliers = [each.value["by"] for each in formula.processes if each.value["by"]]
    in_terms = {name for factor in (*factors, *multipliers) for name in factor.columns}
    copies = {name for g in design.groupings if g.along for name in g.columns}
    return in_terms - copies, in_offsets


def _axis(x: str | None, kinds: Mapping[str, str], preferred: set[str]) -> str:
    numbers = [name for name, kind in kinds.items() if kind not in (TEXT, CATEGORIES)]
    likely = [name for name in numbers if name in preferred] or numbers or list(kinds)
    if x is None and len(likely) == 1:
        x = likely[0]
    if x is None or x not in kinds:
        raise ValueError(f"x must name a predictor: {listing(list(kinds)) or 'none'}.")
    return x


def _levels(column: pd.Series) -> list[Any]:
    return list(column.drop_duplicates().sort_values())


def _typical(column: pd.Series, kind: str) -> Any:
    """Always a value that occurs, since numbers can serve as levels."""
    if kind in (TEXT, CATEGORIES):
        return column.value_counts().index[0]
    return column.sort_values().iloc[len(column) // 2]
