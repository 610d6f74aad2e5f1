"""Figures of exact results. Each function returns a Matplotlib `Figure`.

Names come from users' data, so they are drawn as plain text and never as mathematics.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from linbayes.comparison import compare
from linbayes.models.data.columns import listing
from linbayes.models.data.inputs import RowsLike
from linbayes.plots.data import densities, fitted_curve
from linbayes.regression import Regression
from linbayes.results.base import Result
from linbayes.results.display import plain
from linbayes.results.labels import CI_PROB, interval
from linbayes.results.least_squares import LeastSquares
from linbayes.results.posterior import Posterior

__all__ = ["coefficients", "evidence", "fit", "prior_posterior", "sensitivity"]

#: Unless told which, a figure shows at most this many rows, or this many panels.
_MAX_ROWS, _MAX_PANELS = 40, 12

#: Beyond this ratio of their sizes, a common axis would shrink some weights to a dot at zero.
_MAX_RATIO = 20.0

_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def coefficients(
    posterior: Result,
    names: Sequence[str] | None = None,
    *,
    ci_prob: float = CI_PROB,
    ax: Axes | None = None,
) -> Figure:
    """The weights' medians and equal-tailed intervals; `names` picks some.

    Weights of very different sizes each get a scale of their own, with zero in line. The effects of
    one grouping always share theirs.
    """
    _require(posterior, Result)
    every = posterior.model.coef_names
    chosen, omitted = _choose(names, every, _MAX_ROWS)
    low, high = interval(ci_prob)[0]
    ends = posterior.quantile([low, 0.5, high])["w"].to_numpy()[:, chosen]
    sizes = np.abs(ends).max(axis=0)
    statistics = posterior.internals.model.statistics
    for grouping in range(len(statistics.group_sizes)):
        if (together := np.isin(chosen, statistics.group_positions(grouping))).any():
            sizes[together] = sizes[together].max()
    separate = sizes.max() > _MAX_RATIO * sizes.min()
    shown = ends / np.where(sizes > 0, sizes, 1.0) if separate else ends

    figure, ax = _single(ax, (7.5, 1.1 + 0.3 * len(chosen)))
    rows = np.arange(len(chosen))
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.hlines(rows, shown[0], shown[2], color="C0", linewidth=2)
    ax.plot(shown[1], rows, "o", color="C0")
    ax.set_yticks(rows, [_label(every[j]) for j in chosen], **_TEXT)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    numbers = ax.secondary_yaxis("right")
    numbers.set_yticks(rows, [f"{m:.4g}  [{a:.4g}, {b:.4g}]" for a, m, b in ends.T], size="small")
    numbers.tick_params(length=0)
    if separate:
        ax.set_xticks([0], ["0"])
    scale = ", on separate scales" if separate else ""
    ax.set_xlabel(f"median and {100 * ci_prob:g}% interval{scale}")
    ax.set_title(omitted, size="small")
    return figure


def fit(
    posterior: Result | LeastSquares,
    data: RowsLike,
    x: str | None = None,
    *,
    y: ArrayLike | None = None,
    at: Mapping[str, object] | None = None,
    weight: float | None = None,
    ci_prob: float = CI_PROB,
    ax: Axes | None = None,
) -> Figure:
    """The fit along the column `x`, with a band for the mean and one for a new observation.

    `data` is the table whose rows are drawn; a model from arrays takes X, and `y`. Other predictors
    are held at the values in `at`, or else at their median or commonest level, and each point is
    moved to those values by the fit, so that its distance from the line is its residual. The
    line is the population's, with no group's effect, unless `at` names a group. `weight` is the new
    observation's; by default, the geometric mean of the fit's weights.
    """
    _require(posterior, Result, LeastSquares)
    curve = fitted_curve(posterior, data, x, y, at or {}, weight, interval(ci_prob)[0])
    figure, ax = _single(ax, (6.5, 4.0))
    percent = f"{100 * ci_prob:g}%"
    new = "new observation" + ("" if curve.weight is None else f" of weight {curve.weight:.3g}")
    for band, alpha, what in ((curve.new, 0.15, new), (curve.mean, 0.35, "mean")):
        if band is not None:
            label = f"{what}, {percent}"
            ax.fill_between(curve.grid, *band[::2], color="C0", alpha=alpha, lw=0, label=label)
    ax.plot(curve.grid, curve.mean[1], color="C0")
    label = "data, adjusted" if curve.held or curve.averaged else "data"
    ax.plot(curve.x, curve.y, ".", color="0.2", markersize=4, label=label, rasterized=True)
    ax.set_xlabel(_label(curve.name), **_TEXT)
    ax.set_ylabel(_label(posterior.internals.model.design.response), **_TEXT)
    settings = {**curve.held, **{f"({term})": 0 for term in curve.averaged}}
    held = ", ".join(f"{name} = {value}" for name, value in settings.items())
    ax.set_title(_label(f"at {held}", 90) if held else "", size="small", **_TEXT)
    ax.legend(frameon=False, fontsize="small")
    return figure


def prior_posterior(posterior: Posterior, names: Sequence[str] | None = None) -> Figure:
    """Each parameter's marginal prior and posterior density, around the posterior.

    `names` picks coefficients, or scales such as "sigma". An improper prior is not drawn.
    """
    _require(posterior, Posterior)
    coefs, scales = posterior.model.coef_names, posterior.internals.model.problem.hyperparameters
    every = [*coefs, *map(str, scales)]
    chosen, omitted = _choose(names, every, _MAX_PANELS)
    if omitted and len(scales) < _MAX_PANELS:  # the scales come last, and matter most
        chosen = [*range(_MAX_PANELS - len(scales)), *range(len(coefs), len(every))]
    figure, axes = _panels(len(chosen), omitted)
    for ax, j, (after, before) in zip(axes, chosen, densities(posterior, chosen), strict=True):
        ax.fill_between(*after, color="C0", alpha=0.3, linewidth=0)
        ax.plot(*after, color="C0", label="posterior")
        if before is not None:
            ax.plot(*before, color="C1", label="prior")
        improper = before is None if j < len(coefs) else not scales[j - len(coefs)].proper
        ax.set_xlabel(_label(every[j]) + " (improper prior)" * improper, **_TEXT)
        ax.set(yticks=[], ylim=(0, min(ax.get_ylim()[1], 2 * after[1].max())))
        ax.locator_params(axis="x", nbins=4)
    max(axes, key=lambda ax: len(ax.lines)).legend(frameon=False, fontsize="small")
    return figure


def evidence[Name: Hashable](models: Mapping[Name, Regression | Posterior]) -> Figure:
    """The evidence and the posterior probability of some models, from fewest weights to most."""
    table = compare(models, loo=False)
    order = sorted(models, key=lambda name: models[name].internals.model.statistics.n_coef)
    table = table.iloc[[list(table.index).index(name) for name in order]]
    figure, (top, bottom) = plt.subplots(
        2, sharex=True, height_ratios=[2, 1], figsize=(6.5, 4.2), layout="constrained"
    )
    positions, column = np.arange(len(order)), str(table.columns[0])
    top.plot(positions, table[column], "o-", color="C0")
    top.set_ylabel("log evidence" if column == "log_evidence" else "log Bayes statistics")
    bottom.bar(positions, table["probability"], color="C0")
    bottom.set(ylabel="probability", ylim=(0, 1), xlabel="model, from fewest weights to most")
    labels = [_label(name) for name in order]
    crowded = len(labels) * max(map(len, labels)) > 60
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
    bottom.set_xticks(positions, labels, **slant, **_TEXT)
    return figure


def sensitivity(result: xr.Dataset, names: Sequence[str] | None = None) -> Figure:
    """The result of `lb.lecture.prior_sensitivity`: each weight, and the evidence, against α."""
    if not isinstance(result, xr.Dataset) or not {"alpha", "coef"} <= set(result.dims):
        raise TypeError("sensitivity takes the result of lb.lecture.prior_sensitivity(model).")
    result, every = result.sortby("alpha"), list(result["coef"].to_numpy())
    chosen, omitted = _choose(names, every, _MAX_PANELS - 1)
    figure, axes = _panels(len(chosen) + ("log_evidence" in result), omitted)
    for ax, j in zip(axes, chosen, strict=False):
        own = result.isel(coef=j)
        ax.fill_between(own["alpha"], own["lower"], own["upper"], color="C0", alpha=0.3, lw=0)
        ax.plot(own["alpha"], own["mean"], color="C0")
        ax.set_title(_label(every[j]), size="medium", **_TEXT)
    if "log_evidence" in result:
        axes[-1].plot(result["alpha"], result["log_evidence"], color="C1")
        axes[-1].set_title("log evidence", size="medium")
    for ax in axes:
        ax.set(xscale="log", xlabel="α")
    return figure


def _require(given: object, *kinds: type) -> None:
    if not isinstance(given, kinds):
        raise TypeError(
            f"This plot takes a fit, such as model.exact(), not {type(given).__name__}."
        )


def _choose(names: Sequence[str] | None, every: Sequence[str], most: int) -> tuple[list[int], str]:
    """The positions to draw, and a caption if some are left out unasked."""
    if names is None:
        omitted = f"{most} of {len(every):,}; pick others with names=" * (len(every) > most)
        return list(range(min(len(every), most))), omitted
    wanted = [names] if isinstance(names, str) else list(names)
    if not wanted or not set(wanted) <= set(every):
        raise ValueError(f"names takes some of {listing(every)}, not {names!r}.")
    return [every.index(name) for name in wanted], ""


def _label(value: object, most: int = 44) -> str:
    """Shortened in the middle, since related names differ at their ends."""
    text = plain(value)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _single(ax: Axes | None, size: tuple[float, float]) -> tuple[Figure, Axes]:
    if ax is None:
        return plt.subplots(figsize=size, layout="constrained")
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def _panels(count: int, caption: str) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(3.0 * columns, 0.2 + 2.0 * rows), layout="constrained")
    if caption:
        figure.suptitle(caption, size="small")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
