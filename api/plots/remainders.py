"""What a fit leaves of its data."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import betaincinv, ndtri

from linbayes.analytic.autocorrelation import autocorrelations
from linbayes.analytic.leave_one_out import left_out_probabilities
from linbayes.analytic.mixture.distributions import MIN_PROBABILITY
from linbayes.models.data.batch import concatenate
from linbayes.models.data.columns import Column
from linbayes.models.data.times import Times
from linbayes.models.model import Model
from linbayes.models.types import Array
from linbayes.plots.canvas import TEXT, label, legend, require_fit
from linbayes.results.labels import CI_PROB, interval
from linbayes.results.posterior import Posterior


def residuals(
    posterior: Posterior,
    *,
    time: str | None = None,
    by: str | None = None,
    ci_prob: float = CI_PROB,
) -> Figure:
    """The residuals against the fit, and a normal quantile plot of the leave-one-out PIT.

    Each row's PIT is its exact probability under the other rows. The band holds each ordered value
    with probability `ci_prob`, if the model is right. Where rows differ in their noise, each
    residual is over its own sd. A row with a count is drawn once.

    Under `AR1`, a third panel shows the autocorrelation of the residuals, and of the innovations,
    which should have none. For another model, name the columns `time` and `by` as for `AR1`.
    """
    require_fit(posterior, Posterior)
    ends, model, exact = interval(ci_prob)[0], posterior.internals.model, posterior.internals.exact
    rows, theta = concatenate(list(model.batches("plots.residuals"))), exact.rule.typical[None]
    noise, clock, left = model.problem.noise, model.design.clock, posterior.residuals().to_numpy()
    if clock is not None and (time or by):
        raise ValueError(
            f"The model has its times from errors={model.design.noise.errors}, so pass no "
            "time= or by=."
        )
    times = _times(model, time, by) if clock is None else clock.times(rows)
    sds = np.sqrt(noise.errors(rows, None).scatter.at(theta)[0])
    alike, count = rows.weights is None and rows.strata is None, 2 + (times is not None)
    figure, axes = plt.subplots(
        1,
        count,
        figsize=(3.6 * count + 0.8, 3.6),
        layout="constrained",
        gridspec_kw={"wspace": 0.08},
    )
    axes[0].axhline(0, color="0.6", linewidth=0.8)
    _points(axes[0], rows.observed - left, left if alike else left / sds)
    axes[0].set_xlabel(label(f"fitted {model.design.response}"), **TEXT)
    axes[0].set_ylabel("residual" if alike else "residual / its noise sd")
    band = f"{100 * ci_prob:g}% pointwise"
    _quantiles(axes[1], left_out_probabilities(exact, rows), ends, band)
    if times is not None:
        series = {"residuals": left / sds}
        if noise.correlated:
            series["innovations"] = noise.innovations(rows, left / sds, theta)
        _autocorrelations(axes[2], series, times, ends, band)
    return figure


def _times(model: Model, time: str | None, by: str | None) -> Times | None:
    if time is None:
        if by is not None:
            raise ValueError("by= tells series apart, so it needs time=.")
        return None
    own, series = (
        None if name is None else Column(name, model.column(name, "time="), None)
        for name in (time, by)
    )
    assert own is not None
    return Times.of(own, series)


def _points(ax: Axes, x: Array, y: Array) -> None:
    ax.plot(x, y, ".", color="C0", markersize=4, rasterized=True)


def _quantiles(ax: Axes, pit: Array, ends: Array, band: str) -> None:
    # The i-th smallest of n uniforms is Beta(i, n + 1 − i).
    ranks = np.arange(1, len(pit) + 1)
    low, high, middle = ndtri(betaincinv(ranks, ranks[::-1], np.append(ends, 0.5)[:, None]))
    ax.fill_between(middle, low, high, color="0.88", lw=0, label=band)
    ax.plot(middle, middle, color="0.6", linewidth=0.8)
    _points(ax, middle, ndtri(np.sort(pit.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))))
    ax.set(xlabel="normal quantile", ylabel="leave-one-out PIT, as a normal score")
    legend(ax, loc="upper left")


def _autocorrelations(
    ax: Axes, series: dict[str, Array], times: Times, ends: Array, band: str
) -> None:
    """The last of the `series` should be white noise."""
    ax.axhline(0, color="0.6", linewidth=0.8)
    for i, (name, values) in enumerate(series.items(), 1 - len(series)):
        lags, found, pairs = autocorrelations(values, times)
        if i == 0:
            ax.vlines(lags, 0, found, color="C0", linewidth=1)
        ax.plot(lags, found, "o", color="0.55" if i else "C0", markersize=3.5, label=name)
    low, high = np.outer(ndtri(ends), pairs**-0.5)
    ax.fill_between(lags, low, high, step="mid", color="0.88", lw=0, label=band, zorder=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel(label(f"lag, in steps of {times.clock.column}"), **TEXT)
    ax.set_ylabel("autocorrelation")
    legend(ax, loc="upper right")
