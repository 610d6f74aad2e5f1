"""A series, and what a fit expects of it from where its rows end."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linbayes.arguments import require_counts, require_flags
from linbayes.models.data.columns import CATEGORIES, TEXT, listing
from linbayes.models.data.inputs import RowsLike
from linbayes.models.data.tables import MissingColumnError
from linbayes.models.design.formula.design import FormulaDesign
from linbayes.models.model import Model
from linbayes.plots import canvas
from linbayes.plots.canvas import (
    MAX_PANELS,
    band_probabilities,
    label,
    legend,
    panels,
    require_fit,
    single,
    time_axis,
)
from linbayes.plots.tables import read_table, responses
from linbayes.results.fit import Fit
from linbayes.results.labels import CI_PROB
from linbayes.results.least_squares import LeastSquares
from linbayes.results.questions.rows import stepped_columns

#: By default the past is this many times as long as the forecast, or `MIN_HISTORY` times.
HISTORY_RATIO, MIN_HISTORY = 8, 150

#: The probability of the inner band, and its ends with the outer band's and the median.
INNER, ENDS = 0.5, ["low", "median", "high", "inner low", "inner high"]

PURPOSE = "plots.forecast"


def forecast(
    posterior: Fit | LeastSquares,
    future: RowsLike,
    time: str | None = None,
    *,
    by: str | None = None,
    history: int | None = None,
    original_units: bool = False,
    ci_prob: float = CI_PROB,
    ax: Axes | None = None,
) -> Figure:
    """The fitted series, where it ends, and bands for a new observation at each row of `future`.

    If `future` has the response, that is drawn too. So a fit to the rows before an intervention
    shows the counterfactual beside what happened. `time` names the column along the axis, if the
    model does not tell. Each level of `by` in `future` gets a panel; by default, each series of
    the model. `history` is how many past times to show: by default 150, or 8 for each future one.
    """
    require_fit(posterior, Fit | LeastSquares)
    require_flags(original_units=original_units)
    if history is not None:
        require_counts(history=history)
    model = posterior.internals.model
    design = model.design
    copies = (name for g in design.groupings if g.along for name in g.columns)
    by = by or design.noise.series or next(copies, None)
    if not isinstance(design, FormulaDesign):
        raise ValueError(f"{PURPOSE} needs a formula and its data. For arrays, use plots.fit.")
    time = time or _time_column(model, future)
    keys = {"time": time} | ({"by": by} if by else {})

    past = pd.DataFrame({key: model.column(name, PURPOSE) for key, name in keys.items()})
    past["observed"] = np.concatenate([batch.observed for batch in model.batches(PURPOSE)])
    past["fitted"] = past["observed"] - posterior.residuals().to_numpy()
    ahead = read_table(design, future, [*keys.values()])
    ahead = pd.DataFrame({key: ahead[name] for key, name in keys.items()})
    q = np.append(band_probabilities(ci_prob), band_probabilities(INNER)[::2])
    ahead[ENDS] = posterior.predict(future).quantile(q, original_units=original_units).to_numpy().T
    ahead["observed"] = np.nan
    with suppress(MissingColumnError):
        alone = design.response_alone
        ahead["observed"] = responses(alone, read_table(design, future, alone.columns))
    response = design.response
    if original_units:
        assert design.response_inverse is not None
        response = design.columns[0]
        for table, name in ((past, "observed"), (past, "fitted"), (ahead, "observed")):
            table[name] = design.response_inverse(table[name].to_numpy())

    series = _series(past, ahead, time, by)
    if len(series) == 1:
        figure, only = single(ax, (7.5, 3.8))
        axes = [only]
    elif ax is None:
        figure, axes = panels(len(series), "", 3.6, 2.5)
    else:
        raise ValueError(f"One ax takes one series. Pass the future rows of one {by}.")
    for own, (level, (before, after)) in zip(axes, series.items(), strict=True):
        shown = history or max(MIN_HISTORY, HISTORY_RATIO * len(after))
        _draw(own, before.iloc[-shown:], after, ci_prob, 8 if len(axes) == 1 else 5)
        own.set_xlabel(label(time), **canvas.TEXT)
        own.set_ylabel(label(response), **canvas.TEXT)
        own.set_title(label(f"{by} = {label(level)}") if by else "", size="small", **canvas.TEXT)
    if len(axes) == 1 and not by:
        legend(axes[0], loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, borderaxespad=0)
    elif ax is None:
        entries = axes[0].get_legend_handles_labels()
        figure.legend(
            *entries, loc="outside upper center", ncols=3, frameon=False, fontsize="small"
        )
    else:
        legend(ax)
    return figure


def _time_column(model: Model, future: RowsLike) -> str:
    """That of the noise or of a walk; or else the one predictor whose future values are later."""
    design = model.design
    if design.noise.time is not None:
        return design.noise.time
    names = [name for name, kind in design.predictors.items() if kind not in (TEXT, CATEGORIES)]
    names = stepped_columns(design) or names
    if len(names) > 1:
        table = read_table(design, future, names)
        past = {name: model.column(name, PURPOSE) for name in names}
        names = [name for name in names if past[name].nunique() > 2] or names  # a step is no time
        names = [name for name in names if table[name].min() > past[name].max()] or names
    if len(names) != 1:
        likely = f", such as one of {listing(names)}" * bool(names)
        raise ValueError(f"time must name the column that goes along the axis{likely}.")
    return names[0]


def _series(
    past: pd.DataFrame, ahead: pd.DataFrame, time: str, by: str | None
) -> dict[Any, tuple[pd.DataFrame, pd.DataFrame]]:
    """The past and the future rows of each, in order."""
    ahead = ahead.dropna(subset=["time", "median"])
    if not len(ahead):
        raise ValueError("Every row of future has a missing value.")
    if isinstance(ahead["time"].iloc[0], str) or isinstance(past["time"].iloc[0], str):
        raise ValueError(f"{time} holds text. Make it numbers, or dates with pd.to_datetime.")
    past, ahead = past.dropna(subset="time").sort_values("time"), ahead.sort_values("time")
    found: dict[Any, tuple[pd.DataFrame, pd.DataFrame]] = {None: (past, ahead)}
    if by is not None:
        each = ahead.groupby("by", observed=True)
        if each.ngroups > MAX_PANELS:
            raise ValueError(
                f"future has {each.ngroups:,} levels of {by}, for {MAX_PANELS} panels. Pass the "
                "rows of fewer."
            )
        found = {level: (past[past["by"] == level], own) for level, own in each}
    if any(rows["time"].duplicated().any() for pair in found.values() for rows in pair):
        raise ValueError(f"{time} repeats. Name the column that tells the series apart, with by=.")
    return found


def _draw(ax: Axes, past: pd.DataFrame, ahead: pd.DataFrame, ci_prob: float, ticks: int) -> None:
    before, after = time_axis(ax, past["time"], ticks), time_axis(ax, ahead["time"], ticks)
    dots: dict[str, Any] = {"marker": ".", "markersize": 3.5, "linewidth": 0.6}
    ax.plot(before, past["observed"], color="0.15", label="data", zorder=3, **dots)
    ax.plot(before, past["fitted"], color="C0", linewidth=1, alpha=0.6, label="fitted mean")
    marker = "o" if len(after) == 1 else ""
    ax.plot(after, ahead["median"], color="C0", marker=marker, label="forecast", zorder=3)
    for band, alpha, share in (("", 0.2, ci_prob), ("inner ", 0.35, INNER)):
        ends = ahead[f"{band}low"], ahead[f"{band}high"]
        style: dict[str, Any] = {"color": "C0", "alpha": alpha, "label": f"{100 * share:g}% band"}
        if len(after) == 1:  # a band with no length
            ax.vlines(after, *ends, linewidth=6, **style)
        else:
            ax.fill_between(after, *ends, lw=0, **style)
    if ahead["observed"].notna().any():
        ax.plot(after, ahead["observed"], color="C3", label="what happened", zorder=4, **dots)
    if len(before):
        ax.axvline(before[-1], color="0.5", linewidth=0.8, linestyle="--")
