"""The fit among its data."""

import math
from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from linbayes.models.data.inputs import RowsLike
from linbayes.plots.canvas import (
    BESIDE,
    MAX_COLOURS,
    TEXT,
    band_probabilities,
    caption,
    category_ticks,
    date_ticks,
    dodge,
    label,
    legend,
    require_fit,
    single,
)
from linbayes.plots.curves import Curve, fitted_curves
from linbayes.results.fit import Fit
from linbayes.results.labels import CI_PROB
from linbayes.results.least_squares import LeastSquares

MAX_SMALL_PANELS = 48

#: Its multiples spread the points of a level evenly, and the same way each time.
GOLDEN = (math.sqrt(5) - 1) / 2


def fit(
    posterior: Fit | LeastSquares,
    data: RowsLike,
    x: str | None = None,
    *,
    by: str | None = None,
    panels: bool = False,
    y: ArrayLike | None = None,
    at: Mapping[str, object] | None = None,
    weight: float | None = None,
    ci_prob: float = CI_PROB,
    ax: Axes | None = None,
) -> Figure:
    """The fit along the column `x`, with a band for the mean and one for a new observation.

    `data` is the table whose rows are drawn; a model from arrays takes X, and `y`. `x` may be a
    category. Each level of `by` gets a colour and the mean's band, or with `panels` a small panel.
    Other predictors are held at the values in `at`, or else at their median or commonest level, and
    each point is moved to those values by the fit, so that its distance from the line is its
    residual. A season or an intervention's step goes with time, and is held only by `at`.
    The line is the population's, with no group's effect, unless a group is named.
    The points then keep their groups' effects, and the new observation is in a new group.
    `weight` is the new observation's; by default, the geometric mean of the fit's weights.
    """
    require_fit(posterior, Fit | LeastSquares)
    if panels and (by is None or ax is not None):
        raise ValueError("panels=True needs by=, and makes its own axes, so pass no ax.")
    most, band = MAX_SMALL_PANELS if panels else MAX_COLOURS, band_probabilities(ci_prob)
    curves = fitted_curves(posterior, data, x, y, at or {}, weight, band, by, most)
    first, percent = next(iter(curves.values())), f"{100 * ci_prob:g}%"
    held = ", ".join(f"{name} = {label(value)}" for name, value in first.held.items() if name != by)
    adjusted = [f"data adjusted to {held}"] * bool(held)
    if first.following:
        adjusted.append(f"{', '.join(first.following)} as in the data")
    if first.population:
        adjusted.append(f"population mean over {first.population}")
    response = label(posterior.internals.model.design.response)
    bands = f"{percent} intervals for the mean"
    if panels:
        figure, axes = _small_panels(len(curves))
        for own, (level, curve) in zip(axes, curves.items(), strict=True):
            _draw(own, curve, "C0", percent)
            own.set_title(label(f"{by} = {label(level)}", 24), size="small", **TEXT)
        figure.supxlabel(label(first.name), size="medium", **TEXT)
        figure.supylabel(response, size="medium", **TEXT)
        bands += f" and a new observation{first.noise}" * (first.new is not None)
        width = int(12 * figure.get_figwidth())
        figure.suptitle(caption("; ".join([bands, *adjusted]), width), size="small", **TEXT)
        return figure
    figure, ax = single(ax, (6.5, 4.0))
    if by is None:
        _draw(ax, first, "C0", percent, "data, adjusted" if held else "data")
    else:
        for i, (level, curve) in enumerate(curves.items()):
            _draw(ax, curve, f"C{i}", None, label(level), dodge(i, len(curves)))
    ax.set_xlabel(label(first.name), **TEXT)
    ax.set_ylabel(response, **TEXT)
    ax.set_title(caption("; ".join([bands] * bool(by) + adjusted)), size="small", **TEXT)
    place = BESIDE if first.by_level else {}
    legend(ax, label(by or ""), markerscale=1 if by is None else 2, **place)
    return figure


def _draw(
    ax: Axes, curve: Curve, colour: str, percent: str | None, name: str = "", shift: float = 0.0
) -> None:
    """With no `percent` it is one of several: the mean's band alone, and points in its colour."""
    new = f"new observation{curve.noise}"
    bands = [(curve.new, 0.15, f"{new}, {percent}"), (curve.mean, 0.35, f"mean, {percent}")]
    grid, x, half = curve.grid.to_numpy(), curve.x.to_numpy(), 0.2 if percent else 0.08
    if curve.by_level:
        category_ticks(ax, list(curve.grid))
        grid = np.arange(len(grid)) + shift
        x = grid[pd.Index(curve.grid).get_indexer(pd.Index(curve.x))]
        x += 1.6 * half * (np.arange(len(x)) * GOLDEN % 1 - 0.5)
    elif curve.grid.dtype.kind == "M":
        date_ticks(ax, 8 if name else 5)
    for band, alpha, what in bands if percent else [(curve.mean, 0.25, "")]:
        if band is None:
            continue
        if curve.by_level:
            height = band[2] - band[0]
            boxes = ax.bar(grid, height, 2 * half, band[0], color=colour, alpha=alpha, label=what)
            for box in boxes:
                box.sticky_edges.y.clear()
        else:
            ax.fill_between(grid, *band[::2], color=colour, alpha=alpha, lw=0, label=what)
    if curve.by_level:
        ax.hlines(
            curve.mean[1], grid - half, grid + half, color=colour if percent else "0.1", zorder=3
        )
        if not percent:  # points of the band's own colour would hide it
            ax.vlines(grid, *curve.mean[::2], color="0.1", zorder=3)
    else:
        ax.plot(grid, curve.mean[1], color=colour)
    dots = "0.2" if percent else colour
    ax.plot(x, curve.y, ".", color=dots, markersize=4, label=name, rasterized=True)


def _small_panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = count if count <= 4 else min(math.ceil(math.sqrt(2 * count)), 6)
    rows = math.ceil(count / columns)
    side = min(8.5 / columns, 2.6)
    figure, grid = plt.subplots(
        rows, columns, sharex=True, sharey=True, squeeze=False,
        figsize=(0.5 + side * columns, 0.7 + 1.1 * side * rows), layout="constrained",
    )  # fmt: skip
    axes = list(grid.flat)
    for i in range(count, len(axes)):
        axes[i].remove()
        axes[i - columns].tick_params(labelbottom=True)
    return figure, axes[:count]
