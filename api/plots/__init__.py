"""Figures of exact results. Each function returns a Matplotlib `Figure`.

Names come from users' data, so they are drawn as plain text and never as mathematics.
"""

from collections.abc import Hashable, Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from linbayes.comparison import compare
from linbayes.plots.canvas import MAX_PANELS, TEXT, category_ticks, choose, label, panels
from linbayes.plots.forecasts import forecast
from linbayes.plots.forests import forest
from linbayes.plots.intervals import coefficients, inclusion
from linbayes.plots.marginals import prior_posterior
from linbayes.plots.margins import means
from linbayes.plots.remainders import residuals
from linbayes.plots.response import fit
from linbayes.plots.smooths import smooth
from linbayes.plots.surfaces import surface
from linbayes.regression import Regression
from linbayes.results.posterior import Posterior

__all__ = [
    "coefficients",
    "evidence",
    "fit",
    "forecast",
    "forest",
    "inclusion",
    "means",
    "prior_posterior",
    "residuals",
    "sensitivity",
    "smooth",
    "surface",
]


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
    top.set_ylabel("log evidence" if column == "log_evidence" else "log Bayes factor")
    bottom.bar(positions, table["probability"], color="C0")
    bottom.set(ylabel="probability", ylim=(0, 1), xlabel="model, from fewest weights to most")
    category_ticks(bottom, order)
    return figure


def sensitivity(result: xr.Dataset, names: Sequence[str] | None = None) -> Figure:
    """The result of `lb.lecture.prior_sensitivity`: each weight, and the evidence, against α."""
    if not isinstance(result, xr.Dataset) or not {"alpha", "coef"} <= set(result.dims):
        raise TypeError("sensitivity takes the result of lb.lecture.prior_sensitivity(model).")
    result, every = result.sortby("alpha"), list(result["coef"].to_numpy())
    chosen, omitted = choose(names, every, MAX_PANELS - 1)
    figure, axes = panels(len(chosen) + ("log_evidence" in result), omitted)
    for ax, j in zip(axes, chosen, strict=False):
        own = result.isel(coef=j)
        ax.fill_between(own["alpha"], own["lower"], own["upper"], color="C0", alpha=0.3, lw=0)
        ax.plot(own["alpha"], own["mean"], color="C0")
        ax.set_title(label(every[j]), size="medium", **TEXT)
    if "log_evidence" in result:
        axes[-1].plot(result["alpha"], result["log_evidence"], color="C1")
        axes[-1].set_title("log evidence", size="medium")
    for ax in axes:
        ax.set(xscale="log", xlabel="α")
    return figure
