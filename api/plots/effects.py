"""One term's effect along its column, among the partial residuals."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linbayes.models.data.columns import DATES, ZONED_DATES
from linbayes.models.design.formula.node import Node
from linbayes.models.design.formula.state import State, date_origin, kind_key
from linbayes.models.types import Array
from linbayes.plots.canvas import TEXT, date_ticks, label

#: Of more rows than this, an even selection is drawn.
MAX_POINTS = 5000


class Panel(NamedTuple):
    along: str
    height: str
    title: str
    grid: Any
    band: Array
    """The lower end, the median and the upper end, along `grid`."""
    x: Any
    partial: Array | None
    """The curve at each row's x, plus the row's residual."""


def as_in_the_data(term: Node, state: State, x: Array) -> Any:
    """Values of a term's one argument: as dates, if that is a column of them."""
    (argument,) = term.args
    if argument.op == "column" and state[kind_key(argument.value)] in (DATES, ZONED_DATES):
        return pd.to_datetime((date_origin(term, state) or 0) + x, unit="D").to_numpy()
    return x


def draw(ax: Axes, panel: Panel, alone: bool) -> None:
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
