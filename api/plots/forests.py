"""Each group's own estimate beside its shrunken one."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linbayes.models.data.columns import listing
from linbayes.models.design.base import Design
from linbayes.plots import sideways
from linbayes.plots.canvas import (
    TEXT,
    band_probabilities,
    caption,
    label,
    legend,
    require_fit,
    single,
)
from linbayes.plots.group_estimates import estimates
from linbayes.results.labels import CI_PROB
from linbayes.results.posterior import Posterior


def forest(
    posterior: Posterior,
    term: str | None = None,
    *,
    ci_prob: float = CI_PROB,
    ax: Axes | None = None,
) -> Figure:
    """Each study's or group's own estimate beside its shrunken one, above the pooled one.

    `term` is a grouping, such as "study", for the mean of each group's rows; or a slope, such as
    "x|g". By default it is the first. The last row is the true value of a new group. An own
    estimate is that of least squares on the group's rows, with an interval from their noise alone.
    A slope is the group's whole one, with that of its arm or its school.
    """
    require_fit(posterior, Posterior)
    design = posterior.internals.model.design
    chosen, q = _chosen(design, term), band_probabilities(ci_prob)
    grouping, found = design.groupings[chosen], estimates(posterior, chosen, q)
    (fitted,), unit = np.nonzero(~np.isnan(found.shrunken[1])), ":".join(grouping.columns)
    order = fitted[sideways.ranked(found.shrunken[1, fitted])]
    count, named = len(order), len(order) <= sideways.MAX_NAMED
    figure, ax = single(ax, (7.0, sideways.height(count, 2) + 1.0))

    own = found.own[:, order]
    if not named:  # the intervals would hide each other
        own[::2] = np.nan
    series = {"own estimate": own, "shrunken": found.shrunken[:, order]}
    names = [label(grouping.levels[i]) for i in order]
    sideways.draw_rows(ax, names, series, ["0.6", "C0"])

    pitch = max(1.0, count / 25)
    rows = count - 0.5 + pitch * np.array([1.0, 2.0])
    (low, middle, high), new = found.overall.T
    ax.axhline(count - 0.5 + pitch / 4, color="0.8", linewidth=0.8)
    ax.axvline(middle, color="C1", linewidth=0.8, linestyle="--", zorder=0)
    ax.fill([low, middle, high, middle], rows[0] + pitch * np.array([0, 0.35, 0, -0.35]), "C1")
    ax.hlines(rows[1], new[0], new[2], color="C1", linewidth=2)
    ticks = [*range(count * named), *rows]
    texts = [*names * named, "pooled", label(f"new {unit}")]
    ax.set_yticks(ticks, texts, size="small", **TEXT)
    ax.set_ylim(rows[1] + pitch * 0.7, -0.7)
    numbers = np.hstack([found.shrunken[:, order[: count * named]], found.overall])
    sideways.write_numbers(ax, numbers, ticks)

    ax.set_xlabel(f"{label(found.what, 60)}, {100 * ci_prob:g}% interval", **TEXT)
    ax.set_ylabel(label(unit if named else f"{unit}: {count:,} levels, in order"), **TEXT)
    notes = caption(" ".join(found.notes))
    legend(ax, notes, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
    return figure


def _chosen(design: Design, term: str | None) -> int:
    every = [grouping.name for grouping in design.groupings]
    if not (names := [grouping.name for grouping in design.groupings if not grouping.along]):
        raise ValueError("The model has no group term, such as (1|study). Use plots.means.")
    for name in names[:1] if term is None else (term, f"1|{term}"):
        if name in names:
            return every.index(name)
    raise ValueError(f"term takes one of {listing(names)}, not {term!r}.")
