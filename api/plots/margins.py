"""Marginal means, slopes and their pairs."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linbayes.arguments import require_flags, require_kind
from linbayes.models.types import Array
from linbayes.plots import sideways
from linbayes.plots.canvas import (
    BESIDE,
    MAX_COLOURS,
    TEXT,
    band_probabilities,
    caption,
    category_ticks,
    dodge,
    label,
    legend,
    single,
    time_axis,
)
from linbayes.results.labels import CI_PROB
from linbayes.results.prediction import Prediction
from linbayes.results.questions.axes import Axis
from linbayes.results.questions.means import LogRatios, Means

#: More means than this along a number are drawn as a line with a band.
MAX_TICKS = 8

#: For each colour's name, the lower end, the median and the upper end along an axis; or NaN.
type Series = dict[Any, Array]


def means(
    result: Prediction,
    *,
    original_units: bool = False,
    ci_prob: float = CI_PROB,
    ax: Axes | None = None,
) -> Figure:
    """The result of a fit's `means` or `slopes`, with a colour for each level of `by`.

    A column with an order, such as visits, goes along the axis, with a line for each level of the
    others. More than 12 levels with no order are sorted, and turned sideways. It also draws
    `pairs`, and any contrasts, against zero; with `original_units`, ratios against one.
    """
    require_kind("means", result, Prediction, "a result such as fit.means('g')")
    require_flags(original_units=original_units)
    found = result.quantile(band_probabilities(ci_prob), original_units=original_units)
    ends, what = found.to_numpy(), f"{100 * ci_prob:g}% interval"
    if isinstance(result, Means):
        design, title = result.margins.design, f"{result.title}, {what}"
        if original_units and design.columns[0] != design.response:
            title = f"{design.columns[0]} at the {title}"
        figure, ax = _levels(result, ends, title, ax)
    else:
        index = found.indexes[found.dims[1]]
        # Rows within the levels of `by` stay together.
        order = sideways.ranked(ends[1]) if index.nlevels == 1 else np.arange(len(index))
        rows, ends = [joined(each) for each in index[order]], ends[:, order]
        figure, ax = single(ax, (7.5, sideways.height(len(rows))))
        are_ratios = original_units and isinstance(result, LogRatios)
        ax.axvline(1 if are_ratios else 0, color="0.6", linewidth=0.8)
        sideways.draw_rows(ax, rows, {"": ends})
        if len(rows) <= sideways.MAX_NAMED:
            sideways.write_numbers(ax, ends)
        ax.set_xlabel(f"median and {what}")
    ax.set_title(caption(" ".join(result.internals.notes)), size="small", **TEXT)
    return figure


def joined(key: object) -> str:
    """The label of a row for one column or several."""
    return ", ".join(map(label, key)) if isinstance(key, tuple) else label(key)


def _levels(result: Means, ends: Array, title: str, ax: Axes | None) -> tuple[Figure, Axes]:
    cells = result.internals.index.to_frame(index=False)
    axes = dict(zip(cells, result.margins.axes or [Axis(True, None)], strict=True))
    name = _along_the_axis(cells, axes)
    axis, others = axes[name], cells.drop(columns=name)
    levels = list(cells[name].drop_duplicates())
    if axis.places:
        levels.sort(key=axis.places.__getitem__)
    series: Series = {}
    places = pd.Index(levels).get_indexer(pd.Index(cells[name]))
    for key, place, own in zip(map(tuple, others.to_numpy(object)), places, ends.T, strict=True):
        series.setdefault(key, np.full((3, len(levels)), np.nan))[:, place] = own
    series = {joined(key): own for key, own in series.items()}
    name = label(name or "")
    if axis.places or len(levels) <= sideways.FEW_ROWS:
        figure, ax = single(ax, (5.5 + (len(series) > 1), 3.6))
        _upright(ax, levels, axis, series)
        ax.set_xlabel(name, **TEXT)
        ax.set_ylabel(caption(title, 36), **TEXT)
    else:
        figure, ax = single(ax, (6.0, sideways.height(len(levels), len(series))))
        order = sideways.ranked(np.nanmean([own[1] for own in series.values()], axis=0))
        names = [label(levels[i]) for i in order]
        sideways.draw_rows(ax, names, {key: own[:, order] for key, own in series.items()})
        ax.set_xlabel(caption(title), **TEXT)
        ax.set_ylabel(f"{name}: {len(levels):,} levels, in order", **TEXT)
    if others.shape[1]:
        legend(ax, label(joined(tuple(others))), **BESIDE)
    return figure, ax


def _along_the_axis(cells: pd.DataFrame, axes: dict[Any, Axis]) -> Any:
    """The first column that leaves few enough colours, unless a later one has a better order."""
    colours = {name: len(set(map(tuple, cells.drop(columns=name).to_numpy()))) for name in axes}
    if not (possible := [name for name in axes if colours[name] <= MAX_COLOURS]):
        raise ValueError(
            f"Whichever column goes along the axis, the rest have {min(colours.values()):,} "
            f"levels or more, for {MAX_COLOURS} colours. Pick some with at=."
        )
    return next((name for name in possible if axes[name].places), possible[0])


def _upright(ax: Axes, levels: list[Any], axis: Axis, series: Series) -> None:
    if axis.places and len(levels) > (sideways.FEW_ROWS if axis.by_level else MAX_TICKS):
        x = pd.Series(levels)
        is_text = isinstance(levels[0], str)
        at = np.array([axis.places[v] for v in levels]) if is_text else time_axis(ax, x)
        for i, (name, (low, middle, high)) in enumerate(series.items()):
            ax.fill_between(at, low, high, color=f"C{i}", alpha=0.25, lw=0)
            ax.plot(at, middle, color=f"C{i}", label=name)
        if is_text:
            step = -(-len(levels) // MAX_TICKS)
            category_ticks(ax, levels[::step], at[::step])
            ax.set_xlim(at[0], at[-1])
        return
    at = np.array([axis.places[v] for v in levels] if axis.places else range(len(levels)), float)
    # Where true distances would run two labels together, as doses of 1, 2 and 100 do.
    if len(at) < 2 or np.ptp(at) > 2 * sideways.FEW_ROWS * np.diff(at).min():
        at = np.arange(len(at), dtype=float)
    gap = np.diff(at).min() if len(at) > 1 else 1.0
    with_lines = bool(axis.places) and len(series) > 1
    for i, (name, (low, middle, high)) in enumerate(series.items()):
        own = at + gap * dodge(i, len(series), 0.1 if with_lines else 0.22)
        ax.vlines(own, low, high, color=f"C{i}", linewidth=2)
        ax.plot(own, middle, "o-" if with_lines else "o", color=f"C{i}", label=name)
    category_ticks(ax, levels, at)
