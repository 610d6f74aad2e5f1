"""Pictures of a report and of a calibration."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from scipy.ndimage import gaussian_filter
from scipy.special import ndtr

from linbayes.analytic.exact import Integrated
from linbayes.arguments import pick
from linbayes.inference.draws import Draws
from linbayes.inference.validation import scores
from linbayes.models.types import Array
from linbayes.results.display import plain

PANELS = 4
SAMPLED, EXACT, BAND = "C0", "black", "0.88"

#: Where an ECDF is drawn, and the masses inside the contours.
PROBABILITIES = np.linspace(0, 1, 51)
CONTOURS = (0.99, 0.9, 0.5)

#: The ends of a density's panel, and between them the quartiles.
SHOWN = (0.002, 0.25, 0.75, 0.998)


def plot_draws(
    draws: Draws,
    exact: Integrated,
    names: list[str],
    ess: Array,
    parameters: Sequence[str] | None,
    verdict: str,
    level: float,
) -> Figure:
    values = scores.of_parameters(exact, draws).values
    uniforms = ndtr(values.reshape(len(values), -1))
    chosen = _choose(uniforms, ess, names, parameters)
    contours = len(draws.scale_index) > 1
    rows = [[f"{kind} {j}" for j in chosen] + ["scales"] * contours for kind in ("pdf", "ecdf")]
    widths = [1.0] * len(chosen) + [1.6] * contours
    figure, axes = _figure(rows, widths, verdict)
    for j in chosen:
        _marginal(axes[f"pdf {j}"], exact, draws, j)
        _ecdf(axes[f"ecdf {j}"], uniforms[j], ess[j], level / len(values))
    if contours:
        _scales(axes["scales"], exact, draws, names)
    return _labelled(figure, axes, chosen, names)


def plot_moves(
    before: Array,
    after: Array,
    names: list[str],
    ess: Array,
    parameters: Sequence[str] | None,
    verdict: str,
    level: float,
) -> Figure:
    """The moved draws stand for the exact posterior. They are a sample too, which at the most
    doubles the variance of the ECDF."""
    before, after = (each.reshape(len(each), -1) for each in (before, after))
    ranks = [np.searchsorted(np.sort(moved), own) for own, moved in zip(before, after, strict=True)]
    uniforms, ess = np.array(ranks) / after.shape[1], np.minimum(ess, after.shape[1]) / 2
    chosen = _choose(uniforms, ess, names, parameters)
    rows = [[f"{kind} {j}" for j in chosen] for kind in ("pdf", "ecdf")]
    figure, axes = _figure(rows, [1.0] * len(chosen), verdict)
    for j in chosen:
        ends = _span(before[j], np.quantile(after[j], SHOWN))
        x, density = _heights(after[j], *ends)
        _histogram(axes[f"pdf {j}"], before[j], x.repeat(2)[1:-1], density.repeat(2), "moved")
        _ecdf(axes[f"ecdf {j}"], uniforms[j], ess[j], level / len(names))
        axes[f"ecdf {j}"].set_xlabel("rank among the moved draws")
    return _labelled(figure, axes, chosen, names)


def _labelled(figure: Figure, axes: dict[Any, Any], chosen: list[int], names: list[str]) -> Figure:
    for j in chosen:
        axes[f"pdf {j}"].set_title(plain(names[j]), parse_math=False, fontsize="medium")
    axes[f"pdf {chosen[0]}"].set_ylabel("density")
    axes[f"ecdf {chosen[0]}"].set_ylabel("ECDF − uniform")
    _legend(figure, axes[f"pdf {chosen[0]}"], axes[f"ecdf {chosen[0]}"])
    return figure


def plot_ranks(
    ranks: Array, names: list[str], parameters: Sequence[str] | None, verdict: str, level: float
) -> Figure:
    chosen = _choose(ranks.T, np.ones(len(names)), names, parameters)
    figure, axes = _figure([[str(j) for j in chosen]], [1.0] * len(chosen), verdict)
    for j in chosen:
        _ecdf(axes[str(j)], ranks[:, j], len(ranks), level / len(names))
        axes[str(j)].set_title(plain(names[j]), parse_math=False, fontsize="medium")
        axes[str(j)].set_xlabel("rank of the truth")
    axes[str(chosen[0])].set_ylabel("ECDF − uniform")
    _legend(figure, axes[str(chosen[0])])
    return figure


def _figure(rows: Any, widths: list[float], verdict: str) -> tuple[Figure, dict[Any, Any]]:
    size = max(2.6 * sum(widths), 5.0), 0.9 + 2.1 * len(rows)
    figure, axes = plt.subplot_mosaic(rows, width_ratios=widths, figsize=size, layout="constrained")
    figure.suptitle(f"verdict: {verdict}")
    return figure, axes


def _legend(figure: Figure, *axes: Any) -> None:
    handles = [handle for ax in axes for handle in ax.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)


def _choose(
    uniforms: Array, ess: Array, names: list[str], parameters: Sequence[str] | None
) -> list[int]:
    if parameters is None:
        inner = PROBABILITIES[1:-1]
        gaps = np.array([_ecdf_gap(row)[1:-1] for row in uniforms]) / np.sqrt(inner * (1 - inner))
        misfit = np.abs(gaps).max(axis=1) * np.sqrt(ess)
        return [int(j) for j in np.argsort(-misfit, kind="stable")[:PANELS]]
    return pick("parameters", parameters, {name: [j] for j, name in enumerate(names)})


def _ecdf_gap(uniforms: Array) -> Array:
    below = np.searchsorted(np.sort(uniforms), PROBABILITIES, "right")
    return np.asarray(below / len(uniforms) - PROBABILITIES)


def _ecdf(ax: Any, uniforms: Array, ess: float, level: float) -> None:
    """The band is binomial on `ess` draws, and holds at all the points drawn at once."""
    n, tail = max(round(ess), 1), level / len(PROBABILITIES) / 2
    low, high = stats.binom.ppf([[tail], [1 - tail]], n, PROBABILITIES) / n - PROBABILITIES
    ax.fill_between(PROBABILITIES, low, high, color=BAND, label="where correct draws stay")
    ax.axhline(0, color=EXACT, linewidth=0.6)
    ax.plot(PROBABILITIES, _ecdf_gap(uniforms), color=SAMPLED)
    ax.set(xlabel="exact CDF of the draws (PIT)", xlim=(0, 1))


def _marginal(ax: Any, exact: Integrated, draws: Draws, j: int) -> None:
    values, n_weights = draws.series[j], len(draws.weight_index)
    shown = np.array(SHOWN)
    if j < n_weights:
        weight = exact.weights.take(draws.weight_index[[j]])
        x = np.linspace(*_span(values, weight.quantile(shown)[:, 0]), 201)
        density = np.exp(weight.bulk_logpdf(x[:, None]))
    else:
        k = int(draws.scale_index[j - n_weights])
        marginal, hyperparameter = exact.rule.marginal(k), exact.problem.hyperparameters[k]
        x = np.linspace(*_span(values, hyperparameter.value(marginal.quantile(shown))), 201)
        t = hyperparameter.coordinate(x)
        density = marginal.pdf(t) * np.exp(-hyperparameter.log_slope(t))
    _histogram(ax, values, x, density.ravel())


def _span(values: Array, exact: Array) -> tuple[float, float]:
    """Enough to show both the draws and the exact density, but not all of a heavy tail."""
    first, lower, upper, last = np.column_stack([exact, np.quantile(values, SHOWN)])
    reach = 4 * (upper - lower)
    return np.maximum(first, lower - reach).min(), np.minimum(last, upper + reach).max()


def _heights(values: Array, low: float, high: float) -> tuple[Array, Array]:
    """A histogram's edges, and its densities."""
    counts, edges = np.histogram(values, np.linspace(low, high, 41))
    return edges, counts / values.size / np.diff(edges)


def _histogram(ax: Any, values: Array, x: Array, density: Array, label: str = "exact") -> None:
    edges, heights = _heights(values, x[0], x[-1])
    ax.stairs(heights, edges, fill=True, color=SAMPLED, alpha=0.55, label="draws")
    ax.plot(x, density, color=EXACT, linewidth=1.2, label=label)
    ax.set_yticks([])
    ax.locator_params(axis="x", nbins=4)


def _scales(ax: Any, exact: Integrated, draws: Draws, names: list[str]) -> None:
    """The last scale, which is σ if that is unknown, against the first."""
    pair, ends = draws.scale_index[[-1, 0]].tolist(), ndtr(np.array([-3.8, 3.8]))
    points, density = _joint_density(
        exact, pair, [exact.rule.marginal(k).quantile(ends) for k in pair]
    )
    descending = np.sort(density, axis=None)[::-1]
    levels = descending[np.searchsorted(descending.cumsum() / density.sum(), CONTOURS)]

    shown = draws.scales.reshape(-1, len(draws.scale_index))
    shown = shown[:: max(len(shown) // 2000, 1)]
    ax.scatter(shown[:, -1], shown[:, 0], s=4, color=SAMPLED, alpha=0.3, linewidths=0)
    x, y = (exact.problem.hyperparameters[k].value(t) for k, t in zip(pair, points, strict=True))
    ax.contour(x, y, density.T, np.unique(levels), colors=EXACT, linewidths=1.0)
    ax.set(
        xscale="log" if x[-1] > 30 * x[0] > 0 else "linear",
        yscale="log" if y[-1] > 30 * y[0] > 0 else "linear",
    )
    ax.set_title("exact contours: 50%, 90%, 99%", fontsize="medium")
    ax.set_xlabel(plain(names[-1]), parse_math=False)
    ax.set_ylabel(plain(names[len(draws.weight_index)]), parse_math=False)


def _joint_density(
    exact: Integrated, pair: list[int], limits: list[Array]
) -> tuple[list[Array], Array]:
    """Of two coordinates on a grid, unnormalised; from a smoothed sample if there are others."""
    problem, size = exact.problem, 80
    points = [np.linspace(low, high, size) for low, high in limits]
    if len(problem.hyperparameters) == 2 and problem.reports_separately:
        grid = np.stack(np.meshgrid(*points, indexing="ij"), axis=-1).reshape(-1, 2)
        logs = exact.rule.density(grid[:, np.argsort(pair)]).reshape(size, size)
        return points, np.exp(logs - logs.max())
    values = problem.report(exact.rule.draw(40_000, np.random.default_rng(0)))
    t = [problem.hyperparameters[k].coordinate(values[:, k]) for k in pair]
    counts, *edges = np.histogram2d(t[0], t[1], size, limits)
    return [(own[1:] + own[:-1]) / 2 for own in edges], gaussian_filter(counts, 2.0)
