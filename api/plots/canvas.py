"""What the figures share: axes, labels and colours."""

import textwrap
from collections.abc import Sequence
from types import UnionType
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from linbayes.arguments import pick, require_kind
from linbayes.models.types import Array
from linbayes.results.display import plain
from linbayes.results.labels import interval

#: Unless told which, a figure shows at most this many rows, or this many panels.
MAX_ROWS, MAX_PANELS = 40, 12

#: A curve has at most this many.
POINTS = 200

#: Matplotlib's cycle has ten colours.
MAX_COLOURS = 10

#: Names come from users' data, so they are never read as mathematics.
TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

#: For a legend that would otherwise cover something.
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}


def require_fit(given: object, kinds: type | UnionType) -> None:
    require_kind("This plot", given, kinds, "a Bayesian fit, such as model.exact()")


def choose(names: Sequence[str] | None, every: Sequence[str], most: int) -> tuple[list[int], str]:
    """The positions to draw, and a caption if some are left out unasked."""
    if names is None:
        omitted = f"{most} of {len(every):,}; pick others with names=" * (len(every) > most)
        return list(range(min(len(every), most))), omitted
    return pick("names", names, {name: [j] for j, name in enumerate(every)}), ""


def band_probabilities(ci_prob: float) -> Array:
    """Of an interval's lower end, the median and the upper end."""
    return np.insert(interval(ci_prob)[0], 1, 0.5)


def label(value: object, most: int = 44) -> str:
    """Shortened in the middle, since related names differ at their ends."""
    text = plain(f"{value:.6g}" if isinstance(value, float) else value)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def caption(text: str, width: int = 64) -> str:
    """In up to four lines, which break neither a name nor a setting such as "x = 1"."""
    unbroken = plain(text).replace(" = ", "\0=\0")
    return textwrap.fill(unbroken, width, max_lines=4, placeholder=" …").replace("\0", " ")


def single(ax: Axes | None, size: tuple[float, float]) -> tuple[Figure, Axes]:
    if ax is None:
        return plt.subplots(figsize=size, layout="constrained")
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def panels(
    count: int, caption: str, width: float = 3.0, height: float = 2.0
) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(width * columns, 0.2 + height * rows), layout="constrained")
    if caption:
        figure.suptitle(caption, size="small")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def legend(ax: Axes, title: str = "", **options: Any) -> None:
    """Of whatever has a label."""
    drawn = ax.legend(frameon=False, fontsize="small", title_fontsize="small", **options)
    drawn.set_title(title)
    for text in (*drawn.get_texts(), drawn.get_title()):
        text.set(**TEXT)


def category_ticks(ax: Axes, levels: Sequence[object], at: Array | None = None) -> None:
    """Along x, one apart unless `at` says where, and slanted if they are crowded."""
    labels = [label(level) for level in levels]
    at = np.arange(len(labels), dtype=float) if at is None else at
    gap = np.diff(at).min() if len(at) > 1 else 1.0
    slant: dict[str, Any] = {}
    if (np.ptp(at) / gap + 1) * (max(map(len, labels)) + 1) > 48:
        slant = {"rotation": 90} if len(labels) > 12 else {"rotation": 30, "ha": "right"}
    ax.set_xticks(at, labels, **slant, **TEXT)
    ax.set_xlim(at[0] - gap / 2, at[-1] + gap / 2)


def time_axis(ax: Axes, values: pd.Series, most: int = 8) -> np.ndarray:
    """Numbers or times as Matplotlib takes them, with ticks to suit. Durations are in days."""
    index = pd.Index(values.to_list() if values.dtype.kind == "O" else values)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        date_ticks(ax, most)
        return np.asarray(index.tz_localize(None))
    if isinstance(index, pd.TimedeltaIndex):
        index = index / pd.Timedelta(days=1)
    found: Array = index.to_numpy(float)
    ax.locator_params(axis="x", integer=not (found % 1).any(), nbins=most)
    return found


def date_ticks(ax: Axes, most: int) -> None:
    """Along x, few and short enough not to run into each other."""
    locator = AutoDateLocator(minticks=2, maxticks=most)  # type: ignore[no-untyped-call]
    formatter = ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
    ax.xaxis.set(major_locator=locator, major_formatter=formatter)


def dodge(i: int, count: int, most: float = 0.22) -> float:
    """How far series `i` is moved, so that those at one tick stand side by side."""
    return (i - (count - 1) / 2) * min(most, 0.7 / count)
