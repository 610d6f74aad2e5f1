"""Each smooth's or process's own curve, among the partial residuals."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linbayes.arguments import as_names, pick, require_flags
from linbayes.models.data.batch import Batch, concatenate
from linbayes.models.data.columns import listing
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.processes.terms import is_timed
from linbayes.models.design.formula.state import extent_key, spline_of
from linbayes.models.design.smooth import Smooth
from linbayes.models.model import Model
from linbayes.models.types import Array
from linbayes.plots.canvas import (
    POINTS,
    TEXT,
    band_probabilities,
    caption,
    label,
    panels,
    require_fit,
    single,
)
from linbayes.plots.effects import Panel, as_in_the_data, draw
from linbayes.plots.processes import Copy, copies, process_panels
from linbayes.plots.surfaces import surface
from linbayes.results.labels import CI_PROB
from linbayes.results.posterior import Posterior
from linbayes.results.smooth_rows import along, as_written

#: Unless they are named, so many copies of one process are drawn.
MAX_COPIES = 9

#: A series needs the whole width, so up to this many panels with one lie above each other.
MAX_STACKED = 4

type Drawn = Smooth | Copy


def smooth(
    posterior: Posterior,
    names: str | Sequence[str] | None = None,
    *,
    residuals: bool = True,
    ci_prob: float = CI_PROB,
    ax: Axes | None = None,
) -> Figure:
    """The effect of each smooth, walk, season or `gp`, with a pointwise band, in its own panel.

    `names` picks some, such as "s(x)", "s(x):arm[b]" or "rw(t)". The points are the curve plus each
    row's residual; without `residuals`, ticks show where the rows lie. A curve is centred on its
    rows, but a varying coefficient is drawn whole, with its constant part. For the response itself
    along x, use `fit`. A term of two columns is drawn by `surface`, if it is the only one.
    """
    require_fit(posterior, Posterior)
    require_flags(residuals=residuals)
    model, q = posterior.internals.model, band_probabilities(ci_prob)
    chosen, left_out = _chosen(model, names)
    if surfaces := [each for each in chosen if _is_surface(model, each)]:
        columns = list(
            dict.fromkeys(n for x in _written(model, surfaces[0]).args for n in x.columns)
        )
        if len(chosen) > 1 or ax is not None or len(columns) != 2:
            raise ValueError(f"{surfaces[0].term} is a surface. Draw it with plots.surface.")
        return surface(posterior, columns[0], columns[1])
    if ax is not None and len(chosen) > 1:
        raise ValueError(f"One ax takes one smooth. Name it: {listing([s.name for s in chosen])}.")
    rows = None if model.sources is None else concatenate(list(model.batches("plots.smooth")))
    left = posterior.residuals().to_numpy() if residuals and rows is not None else None
    found = process_panels(posterior, [e for e in chosen if isinstance(e, Copy)], rows, left, q)
    found |= {e.name: _panel(posterior, e, rows, left, q) for e in chosen if isinstance(e, Smooth)}
    figure, axes = _axes(chosen, ax)
    first: dict[str, Axes] = {}
    for own, each in zip(axes, chosen, strict=True):
        if first.setdefault(each.term, own) is not own:  # the levels of one term
            own.sharey(first[each.term])
        draw(own, found[each.name], len(axes) == 1)
    notes = f"{100 * ci_prob:g}% pointwise intervals"
    if left_out:
        notes += f"; pick {listing(left_out, 2)} with names="
    if len(axes) > 1:
        figure.suptitle(notes, size="small", **TEXT)
    else:
        axes[0].set_title(caption(f"{axes[0].get_title()}; {notes}", 80), size="small", **TEXT)
    return figure


def _chosen(model: Model, names: str | Sequence[str] | None) -> tuple[list[Drawn], list[str]]:
    """What to draw, and the names of what is left out unasked."""
    every: list[Drawn] = [*model.design.smooths, *copies(model.design)]
    if not every:
        raise ValueError("The model has no smooth, such as s(x) or rw(t). Draw it with plots.fit.")
    covered: dict[str, list[Drawn]] = {}
    for each in every:
        for name in {each.term, each.name}:
            covered.setdefault(name, []).append(each)
    asked = every if names is None else pick("names", names, covered)
    if names is None:
        asked = [each for each in every if not _is_surface(model, each)] or every
    # A process can have a copy for each of thousands of subjects.
    named = as_names(names)
    chosen = [
        each
        for each in asked
        if not isinstance(each, Copy) or each.copy < MAX_COPIES or each.name in named
    ]
    drawn = {each.name for each in chosen}
    return chosen, [each.name for each in (asked if named else every) if each.name not in drawn]


def _written(model: Model, drawn: Drawn) -> Node:
    return drawn.process if isinstance(drawn, Copy) else as_written(model, drawn)[0]


def _is_surface(model: Model, drawn: Drawn) -> bool:
    return len(_written(model, drawn).args) > 1


def _axes(chosen: Sequence[Drawn], ax: Axes | None) -> tuple[Figure, list[Axes]]:
    count = len(chosen)
    if count == 1:
        figure, ax = single(ax, (6.0, 3.8))
        return figure, [ax]
    if count <= MAX_STACKED and any(isinstance(e, Copy) and is_timed(e.process) for e in chosen):
        figure, axes = plt.subplots(count, figsize=(7.0, 0.3 + 2.1 * count), layout="constrained")
        return figure, list(axes)
    return panels(count, "", 3.3, 2.7)


def _panel(
    posterior: Posterior, smooth: Smooth, rows: Batch | None, left: Array | None, q: Array
) -> Panel:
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
    name, dated = node.args[0].text, as_in_the_data(node, state, x).dtype.kind == "M"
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
    if dated:
        grid, x = (as_in_the_data(node, state, own) for own in (grid, x))
    return Panel(
        name, height, ", ".join(title), grid, exact.contrasts(matrix).quantile(q), x, partial
    )
