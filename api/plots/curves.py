"""A fit along one predictor, with the data moved to where the others are held."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linbayes.analytic.mixture.distributions import Multivariate
from linbayes.files import as_data
from linbayes.models.data.batch import Batch
from linbayes.models.data.columns import CATEGORIES, NUMBERS, TEXT, listing
from linbayes.models.data.inputs import RowsLike
from linbayes.models.data.source import Source
from linbayes.models.design.base import Design
from linbayes.models.design.formula.design import FormulaDesign
from linbayes.models.types import Array, Mask
from linbayes.plots.canvas import POINTS
from linbayes.results.approximations import UnknownNoise
from linbayes.results.fit import Fit
from linbayes.results.least_squares import LeastSquares
from linbayes.results.prediction import Prediction
from linbayes.results.questions.rows import grouping_columns, named_groups, predict

#: A straight piece stands for a curve that it misses by less than this share of the band's range.
UNSEEN = 1e-3


class Curve(NamedTuple):
    """A fit along one predictor, with the others held."""

    name: str
    held: dict[str, object]
    averaged: list[str]
    """The group terms that are 0 in the mean, and of an unseen group in a new observation."""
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
    """The curve at each row's x, plus the row's residual and its effects among `averaged`."""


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
    table, response = _usable_rows(design, data, y)
    if by is None:
        return {None: _curve(fit, table, response, table, x, at, weight, band)}
    if by not in design.predictors or by == x or by in at:
        others = [name for name in design.predictors if name != x and name not in at]
        raise ValueError(f"by must name another predictor: {listing(others) or 'none'}.")
    if len(levels := _levels(table[by])) > most:
        raise ValueError(
            f"{by} has {len(levels):,} values, and this figure takes {most}. Use panels=True, or "
            "pass the rows of fewer."
        )
    masks = {level: (table[by] == level).to_numpy() for level in levels}
    return {
        level: _curve(fit, table[own], response[own], table, x, {**at, by: level}, weight, band)
        for level, own in masks.items()
    }


def _curve(
    fit: Fit | LeastSquares,
    table: pd.DataFrame,
    response: Array,
    whole: pd.DataFrame,
    x: str | None,
    at: Mapping[str, Any],
    weight: float | None,
    band: Array,
) -> Curve:
    model = fit.internals.model
    design = model.design
    ones = None if design.formula or design.intercept is None else design.names[design.intercept]
    kinds = {name: kind for name, kind in design.predictors.items() if name != ones}
    in_terms, in_offsets = _term_and_offset_columns(design)
    in_groups = grouping_columns(design)
    if x not in in_groups:
        free = {n: k for n, k in kinds.items() if n in in_terms | in_offsets and n not in at}
        x = _axis(x, free, in_terms)
    assert x is not None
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
    held = {name: value for name, value in held.items() if name not in decided}
    if weight is None and model.weighted:
        weight = float(np.exp(model.statistics.log_precision / model.statistics.n))

    # The band is of any row, and no forecast.
    timeless = replace(model, design=design.with_noise(design.noise.independent))
    given = weight**-0.5 if weight and design.noise.known else weight

    def in_new_groups(batch: Batch, noise: bool) -> Multivariate:
        groups = tuple(
            replace(own, codes=-1 - np.arange(len(batch))) if grouping.name in averaged else own
            for grouping, own in zip(design.groupings, batch.groups, strict=True)
        )
        return fit._predict(replace(batch, groups=groups), noise)  # noqa: SLF001

    def along(values: pd.Series, noise: bool) -> Prediction:
        rows = pd.DataFrame({x: values}).assign(**filled, **({ones: 1.0} if ones else {}))
        for name, unit in decided.items():
            rows[name] = _of_units(whole, rows[unit], name, filled[name])
        if noise:
            return predict(timeless, rows, True, given, in_new_groups)
        return predict(timeless, rows, False, given, fit._predict, kept)  # noqa: SLF001

    column = table[x]
    by_level = bool(kinds[x] in (TEXT, CATEGORIES) or design.levels(x) or column.dtype.kind == "b")
    if by_level:
        grid = pd.Series(_levels(whole[x]))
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
    return Curve(x, held, averaged, of, grid, by_level, mean, new, column, response)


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
    """The columns under the fixed terms and the slopes, and those under the offsets."""
    if not isinstance(design, FormulaDesign):
        return set(design.predictors), set()
    formula = design.encoder.formula
    factors = formula.factors
    in_offsets = {name for offset in formula.offsets for name in offset.columns}
    return {name for factor in factors for name in factor.columns}, in_offsets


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


def _usable_rows(design: Design, data: RowsLike, y: ArrayLike | None) -> tuple[pd.DataFrame, Array]:
    """The complete rows of `data` as a data frame, and their responses."""
    if isinstance(data, np.ndarray) and data.dtype.names is None and design.formula is None:
        design.encode(data)  # for its message about a wrong shape
        data = pd.DataFrame(data.reshape(len(data), -1), columns=list(design.names))
    parts = Source(design.prepared(as_data(data))).tables(design.columns, design.inputs)
    frames = (pd.DataFrame({name: c.series for name, c in part.columns.items()}) for part in parts)
    table = pd.concat(frames, ignore_index=True)
    # Without its curves, a design takes rows that are past their knots.
    _, rows = design.unpenalised.extend(table, None if y is None else np.asarray(y))
    batches = list(rows.batches())
    if not sum(map(len, batches)):
        raise ValueError("Every row of the data has a missing value.")
    usable = np.concatenate([batch.labels for batch in batches if len(batch)])
    return table.loc[usable], np.concatenate([batch.observed for batch in batches])


def _typical(column: pd.Series, kind: str) -> Any:
    """Always a value that occurs, since numbers can serve as levels."""
    if kind in (TEXT, CATEGORIES):
        return column.value_counts().index[0]
    return column.sort_values().iloc[len(column) // 2]
