"""Estimates with their intervals: coefficients, and inclusion probabilities."""

from collections.abc import Hashable, Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linbayes.arguments import as_names, require_kind
from linbayes.models.data.columns import listing
from linbayes.models.types import Array
from linbayes.plots import sideways
from linbayes.plots.canvas import (
    BESIDE,
    MAX_COLOURS,
    MAX_ROWS,
    TEXT,
    band_probabilities,
    label,
    legend,
    require_fit,
    single,
)
from linbayes.results.average import ModelAverage
from linbayes.results.fit import Fit
from linbayes.results.labels import CI_PROB
from linbayes.results.smooths import plain_weights
from linbayes.results.user_model.posterior import ModelPosterior

#: Beyond this ratio of their sizes, a common axis would shrink some weights to a dot at zero.
MAX_RATIO = 20.0

#: For each row's name, the interval's lower end, the median and the upper end.
type Intervals = dict[str, Array]

type AnyFit = Fit | ModelPosterior


def coefficients[Name: Hashable](
    posterior: AnyFit | Mapping[Name, AnyFit],
    names: str | Sequence[str] | None = None,
    *,
    ci_prob: float = CI_PROB,
    ax: Axes | None = None,
) -> Figure:
    """The weights' medians and equal-tailed intervals, for one fit or a dict of several.

    `names` picks weights, terms, groupings or scales; by default, the fixed weights. Of a PyMC
    model it picks variables; by default, all but deterministics of each row. Terms of very
    different sizes get a panel and an axis each, unless `ax` is given.
    """
    fits = dict(posterior) if isinstance(posterior, Mapping) else {"": posterior}
    if not 0 < len(fits) <= MAX_COLOURS:
        raise ValueError(f"coefficients overlays from 1 to {MAX_COLOURS} fits, not {len(fits)}.")
    series: dict[Hashable, Intervals] = {}
    terms: dict[str, str] = {}
    for (name, fit), places in zip(fits.items(), _places(list(fits.values()), names), strict=True):
        series[name] = _intervals(fit, places, ci_prob)
        terms |= dict(zip(series[name], _terms(fit)[places], strict=True))
    rows = list(terms)[: MAX_ROWS if names is None else None]
    blocks = [rows] if ax else _blocks(rows, terms, list(series.values()))
    if ax is None:
        height = 0.6 + 0.4 * len(blocks) + (0.18 + 0.12 * len(fits)) * len(rows)
        figure, grid = plt.subplots(
            len(blocks), squeeze=False, height_ratios=list(map(len, blocks)),
            figsize=(7.5, height), layout="constrained",
        )  # fmt: skip
        axes = list(grid[:, 0])
    else:
        figure, axes = single(ax, (0, 0))[0], [ax]
    for own, block in zip(axes, blocks, strict=True):
        _draw(own, block, series)
    axes[-1].set_xlabel(f"median and {100 * ci_prob:g}% interval")
    if len(rows) < len(terms):
        axes[0].set_title(f"{len(rows)} of {len(terms):,}; pick others with names=", size="small")
    if len(fits) > 1:
        legend(axes[0], **BESIDE)
    return figure


def inclusion(average: ModelAverage, *, ax: Axes | None = None) -> Figure:
    """Each term's posterior probability in `Regression.average`, beside its prior one."""
    require_kind("inclusion", average, ModelAverage, "model.average()")
    order = np.argsort(-average.inclusion.to_numpy(), kind="stable")
    after, before = average.inclusion[order], average.prior_inclusion[order]
    figure, ax = single(ax, (5.5, 1.1 + 0.26 * len(order)))
    rows = np.arange(len(order))
    ax.barh(rows, after, height=0.65, color="C0", label="posterior")
    ax.plot(before, rows, "|", color="0.1", markersize=12, label="prior", clip_on=False)
    ax.set_yticks(rows, [label(name) for name in after["term"].to_numpy()], **TEXT)
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), xlabel="probability of inclusion")
    legend(ax, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    return figure


def _places(fits: Sequence[AnyFit], names: str | Sequence[str] | None) -> list[list[int]]:
    """Each fit's rows. A name need only be known to one fit."""
    for fit in fits:
        require_fit(fit, Fit | ModelPosterior)
    if names is None:
        return [_usual_places(fit) for fit in fits]
    wanted = as_names(names)
    known = [fit.internals.labels.covered for fit in fits]
    if not wanted or not all(any(name in own for own in known) for name in wanted):
        fits[0].internals.labels.select(names, "names")  # for its message
    return [list(dict.fromkeys(j for n in wanted for j in own.get(n, ()))) for own in known]


def _usual_places(fit: AnyFit) -> list[int]:
    """The fixed weights but the smooths'; with a lone intercept, the group effects too."""
    if isinstance(fit, ModelPosterior):
        return fit.internals.entries.parameters()
    model = fit.internals.model
    sizes = model.statistics
    count = sizes.n_fixed if sizes.n_fixed > 1 else sizes.n_coef
    return [int(j) for j in plain_weights(model.design, count)]


def _intervals(fit: AnyFit, places: list[int], ci_prob: float) -> Intervals:
    if isinstance(fit, ModelPosterior):
        entries, chosen = fit.internals.entries, np.array(places, dtype=np.intp)
        ends = entries.quantile(chosen, band_probabilities(ci_prob))
        rows = [_row(label) for label in entries.labels.rows(chosen)]
        return dict(zip(rows, ends.T, strict=True))
    labels, found = fit.internals.labels, fit.quantile(band_probabilities(ci_prob))
    every, ends = (
        [*labels.coef_names, *labels.hyperparameters],
        np.full((3, len(labels.order)), np.nan),
    )
    for variable, at in labels.places.items():
        if variable.name in found:
            ends[:, at] = found[variable.name].to_numpy().reshape(3, -1)
    if unknown := [str(every[j]) for j in places if np.isnan(ends[1, j])]:
        raise ValueError(f"A {type(fit).__name__} holds no {listing(unknown)} to draw.")
    return {str(every[j]): ends[:, j] for j in places}


def _terms(fit: AnyFit) -> np.ndarray:
    """Each parameter's term."""
    if isinstance(fit, ModelPosterior):
        places = fit.internals.labels.places
        return np.array(
            [_row(label) if v.name == "w" else v.name for v in places for label in v.labels]
        )
    design = fit.internals.model.design
    fixed = [term.name for term in design.terms for _ in term.columns]
    effects = [grouping.name for grouping in design.groupings for _ in grouping.levels]
    return np.array([*fixed, *effects, *map(str, fit.internals.labels.hyperparameters)])


def _row(label: str) -> str:
    """The weights of `to_pymc()` share their rows with the regression's own."""
    return label[2:-1] if label.startswith("w[") and not label[2].isdigit() else label


def _blocks(
    rows: list[str], terms: Mapping[str, str], series: Sequence[Intervals]
) -> list[list[str]]:
    """Runs of whole terms that can share an axis."""
    blocks: list[list[str]] = []
    sizes: list[float] = []
    for term in dict.fromkeys(terms[row] for row in rows):
        own = [row for row in rows if terms[row] == term]
        sizes.append(max(np.abs(each[row]).max() for each in series for row in own if row in each))
        if not blocks or max(sizes) > MAX_RATIO * min(filter(None, sizes), default=0):
            blocks.append([])
            sizes = sizes[-1:]
        blocks[-1] += own
    return blocks


def _draw(ax: Axes, rows: list[str], series: Mapping[Hashable, Intervals]) -> None:
    absent = np.full(3, np.nan)
    ends = {
        name: np.column_stack([own.get(row, absent) for row in rows])
        for name, own in series.items()
    }
    ax.axvline(0, color="0.6", linewidth=0.8)
    sideways.draw_rows(ax, rows, ends, most_named=len(rows))  # the figure grows to hold them
    if len(ends) == 1:
        sideways.write_numbers(ax, next(iter(ends.values())))
