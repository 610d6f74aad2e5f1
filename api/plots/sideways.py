"""Intervals that lie on their side, a row for each name."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from linbayes.models.types import Array, Indices
from linbayes.plots.canvas import TEXT, dodge, label
from linbayes.results.display import rounded

#: Up to this many rows keep their order and have room. More are sorted, and set close.
FEW_ROWS = 12

#: More rows than this, set close, would not fit on a page. They lose their names.
MAX_NAMED = 100

#: Inches for a row: with room, set close, and for each further series in it.
ROOMY, CLOSE, FURTHER = 0.3, 0.14, 0.05


def height(rows: int, series: int = 1) -> float:
    """Of a figure, in inches."""
    if rows > MAX_NAMED:
        return 5.0
    pitch = max(CLOSE, ROOMY * min(1, FEW_ROWS / rows)) + FURTHER * (series - 1)
    return 1.3 + pitch * rows


def ranked(medians: Array) -> Indices:
    """The order of the rows: as they come if they are few, and else the highest first."""
    if len(medians) <= FEW_ROWS:
        return np.arange(len(medians))
    return np.argsort(-medians, kind="stable")


def draw_rows[Name: Hashable](
    ax: Axes,
    names: Sequence[str],
    series: Mapping[Name, Array],
    colours: Sequence[str] = (),
    most_named: float = MAX_NAMED,
) -> None:
    """Each series has the lower end, the median and the upper end, along `names`; or NaN."""
    # In points. Lines thin out as they crowd, and the thinnest let each other show through.
    width = 2.0 if len(names) <= FEW_ROWS else float(np.clip(120 / len(names), 0.4, 1.3))
    for i, (name, ends) in enumerate(series.items()):
        (rows,) = np.nonzero(~np.isnan(ends[1]))
        at, (low, middle, high) = rows + dodge(i, len(series), 0.3), ends[:, rows]
        colour = colours[i] if colours else f"C{i}"
        ax.hlines(at, low, high, color=colour, linewidth=width, alpha=min(1, width))
        ax.plot(middle, at, "o", color=colour, markersize=1 + 2 * width, label=label(name))
    if len(names) <= most_named:
        size = "medium" if len(names) <= FEW_ROWS else "small"
        ax.set_yticks(range(len(names)), [label(name) for name in names], size=size, **TEXT)
    else:
        ax.set_yticks([])
    ax.set_ylim(len(names) - 0.5, -0.5)


def write_numbers(ax: Axes, ends: Array, rows: Sequence[float] | None = None) -> None:
    """Each row's median and interval, at the right."""
    # Two digits of the sd, which is about a third of the interval, are enough for a figure.
    texts = ([rounded(value, 3 * np.ptp(own)) for value in own] for own in ends.T)
    numbers = ax.secondary_yaxis("right")
    numbers.set_yticks(
        range(ends.shape[1]) if rows is None else rows,
        [f"{middle}  [{low}, {high}]" for low, middle, high in texts],
        size="small",
    )
    numbers.tick_params(length=0)
