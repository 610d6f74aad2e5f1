"""Each smooth's own curve, among the partial residuals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linbayes.arguments import pick, require_flags
from linbayes.models.data.batch import Batch, concatenate
from linbayes.models.data.columns import DATES, ZONED_DATES, listing
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.state import date_origin, extent_key, spline_of
from linbayes.models.design.smooth import Smooth
from linbayes.models.types import Array
from linbayes.plots.canvas import (
    POINTS,
    TEXT,
    band_probabilities,
    date_ticks,
    label,
    panels,
    require_fit,
    single,
)
from linbayes.results.labels import CI_PROB
from linbayes.results.posterior import Posterior
from linbayes.results.smooth_rows import along, as_written

#: Of more rows than this, an even selection is drawn.
MAX_POINTS = 5000


class _Panel(NamedTuple):
    along: str
    height: str
    title: str
    grid: Any
    band: Array
    """The lower end, the median and the upper end, along `grid`."""
    x: Any
    partial: Array | None
    """The curve at each row's x, plus the row's residual."""


def smooth(
    posterior: Posterior,
    names: str | Sequence[str] | None = None,
    *,
    residuals: bool = True,
    ci_prob: float = CI_PROB,
    ax: Axes | None = None,
) -> Figure:
    """Each smooth's effect, centred on its rows, with a pointwise band and in a panel of its own.

    `names` picks smooths, such as "s(x)" or "s(x):arm[b]". The points are the curve plus each
    row's residual; without `residuals`, ticks show where the rows lie. A varying coefficient is
    drawn whole, with its constant part. For the response itself along x, use `fit`; and for
    a `te`, which is left out here, `surface`.
    """
    require_fit(posterior, Posterior)
    require_flags(residuals=residuals)
    model, q = posterior.internals.model, band_probabilities(ci_prob)
    chosen = _chosen(model.design.smooths, names)
    if ax is not None and len(chosen) > 1:
        raise ValueError(f"One ax takes one smooth. Name it: {listing([s.name for s in chosen])}.")
    rows = None if model.sources is None else concatenate(list(model.batches("plots.smooth")))
    left = posterior.residuals().to_numpy() if residuals and rows is not None else None
    figure, axes = _axes(len(chosen), ax)
    first: dict[str, Axes] = {}
    for own, each in zip(axes, chosen, strict=True):
        if first.setdefault(each.term, own) is not own:  # the levels of one term
            own.sharey(first[each.term])
        _draw(own, _panel(posterior, each, rows, left, q), len(axes) == 1)
    bands = f"{100 * ci_prob:g}% pointwise intervals"
    if len(axes) > 1:
        figure.suptitle(bands, size="small")
    else:
        axes[0].set_title(f"{axes[0].get_title()}; {bands}", size="small", **TEXT)
    return figure


def _chosen(smooths: Sequence[Smooth], names: str | Sequence[str] | None) -> list[Smooth]:
    if not smooths:
        raise ValueError("The model has no smooth, such as s(x). Draw it with plots.fit.")
    covered = {each.term: [own for own in smooths if own.term == each.term] for each in smooths}
    covered |= {each.name: [each] for each in smooths}
    curves = [each for each in smooths if not each.margins]
    chosen = (curves or list(smooths)) if names is None else pick("names", names, covered)
    for surface in (each for each in chosen if each.margins):
        raise ValueError(f"{surface.name} is a surface. Draw it with plots.surface.")
    return chosen


def _axes(count: int, ax: Axes | None) -> tuple[Figure, list[Axes]]:
    if count > 1:
        return panels(count, "", 3.3, 2.7)
    figure, ax = single(ax, (6.0, 3.8))
    return figure, [ax]


def _panel(
    posterior: Posterior, smooth: Smooth, rows: Batch | None, left: Array | None, q: Array
) -> _Panel:
    model, exact = posterior.internals.model, posterior.internals.exact
    node, state = as_written(model, smooth)
    spline, (start, end) = spline_of(node, state), state[extent_key(node)]
    x, partial, centre = np.empty(0), None, np.zeros(len(smooth.columns))
    if rows is not None and rows.along is not None:
        used, (x,) = along(model, smooth, rows)
        start, end = (x.min(), x.max()) if len(x) and np.ptp(x) else (start, end)
        if smooth.multiplier is None and len(used):
            # A level's curve is centred on its own rows, or the band would be that of its mean.
            columns = rows.X[np.ix_(used, smooth.columns)]
            centre = np.average(columns, 0, None if rows.counts is None else rows.counts[used])
            if left is not None:
                partial = left[used] + (columns - centre) @ exact.fixed_weights.mean[smooth.columns]
    name, dated = node.args[0].text, _is_date(node, state)
    if spline.cyclic and end - start > spline.unit:  # one turn shows all there is
        start = spline.origin
        x, end = start + (x - start) % spline.unit, start + spline.unit
        name += f", days into each {spline.unit:g}" if dated else f", modulo {spline.unit:g}"
        dated = False

    grid, matrix = np.linspace(start, end, POINTS), np.zeros((POINTS, model.statistics.n_coef))
    basis = np.vstack([spline.line(grid)[: len(smooth.linear)], spline.curves(grid)])
    matrix[:, smooth.columns], height = basis.T - centre, f"effect on {model.design.response}"
    if smooth.multiplier is not None:
        matrix[:, smooth.multiplier] = 1.0
        height = f"coefficient of {model.design.names[smooth.multiplier]}"
    title = [f"{float(posterior.edf.sel(group=smooth.name)):.1f} effective df"]
    if level := smooth.name.removeprefix(smooth.term)[1:-1]:
        title.insert(0, label(f"{node.value['by'].columns[0]} = {level}", 28))
    if not (smooth.linear or spline.cyclic):
        title.append("without its trend")
    band, origin = exact.contrasts(matrix).quantile(q), date_origin(node, state) or 0
    axis = (pd.to_datetime(origin + v, unit="D").to_numpy() if dated else v for v in (grid, x))
    return _Panel(name, height, ", ".join(title), next(axis), band, next(axis), partial)


def _is_date(smooth: Node, state: dict[str, Any]) -> bool:
    (x,) = smooth.args
    return x.op == "column" and state[f"kind:{x.value}"] in (DATES, ZONED_DATES)


def _draw(ax: Axes, panel: _Panel, alone: bool) -> None:
    ax.axhline(0, color="0.75", linewidth=0.8, zorder=0)
    shown = slice(None, None, len(panel.x) // MAX_POINTS + 1)
    x, size = panel.x[shown], 5 if len(panel.x) < 500 else 2.5
    if panel.partial is not None:
        ax.plot(
            x, panel.partial[shown], ".", color="0.45", ms=size, mew=0, zorder=1, rasterized=True
        )
    else:
        ax.plot(
            x, np.zeros(len(x)), "|", color="0.3", markersize=8, mew=0.5,
            transform=ax.get_xaxis_transform(), rasterized=True,
        )  # fmt: skip
    ax.fill_between(panel.grid, *panel.band[::2], color="C0", alpha=0.35, lw=0, zorder=2)
    ax.plot(panel.grid, panel.band[1], color="C0", zorder=3)
    if panel.grid.dtype.kind == "M":
        date_ticks(ax, 8 if alone else 6)
    elif len(x) and np.all(x % 1 == 0):
        ax.locator_params(axis="x", integer=True)
    ax.set_title(panel.title, size="small", **TEXT)
    ax.set_xlabel(label(panel.along), **TEXT)
    ax.set_ylabel(label(panel.height, 44 if alone else 30), **TEXT)
