"""The fit over two columns, as a map."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from linbayes.models.data.columns import NUMBERS, listing
from linbayes.models.data.inputs import RowsLike
from linbayes.models.types import Array, Mask
from linbayes.plots.canvas import TEXT, caption, label, require_fit
from linbayes.plots.tables import read_table
from linbayes.results.fit import Fit
from linbayes.results.least_squares import LeastSquares
from linbayes.results.prediction import Prediction

#: Along each side of the grid.
CELLS = 50

#: A cell is left blank if no site is within this share of the sides, since the sd out there would
#: take all the colours; nor within so many times the median distance between neighbours, which
#: leaves sites that are strewn at random a hole in 2⁻¹⁶ of the map.
TOO_FAR, SPACINGS = 0.1, 4

#: Of more sites than this, an even selection is drawn.
MAX_SITES = 2000

#: Rows lie on a lattice if it has at most this many cells for each of them.
MAX_CELLS_PER_ROW = 20


def surface(
    posterior: Fit | LeastSquares,
    x: str,
    y: str,
    new: RowsLike | None = None,
    *,
    at: Mapping[str, object] | None = None,
) -> Figure:
    """The mean response and its sd over the columns `x` and `y`, with the fitted sites.

    Other predictors are held as in `means`, or at `at`, and places far from any site are blank.
    To let them vary over the map, pass a table of its points as `new`.
    """
    require_fit(posterior, Fit | LeastSquares)
    model = posterior.internals.model
    design = model.design
    numbers = [n for n, kind in design.predictors.items() if kind == NUMBERS]
    if x == y or not all(name in numbers and not design.levels(name) for name in (x, y)):
        raise ValueError(f"x and y must name two predictors that are numbers: {listing(numbers)}.")
    columns = [model.column(name, "plots.surface").to_numpy(float) for name in (x, y)]
    sites = np.unique(np.column_stack(columns), axis=0)
    found: Prediction
    if new is None:
        sides = {x: _side(x, sites[:, 0]), y: _side(y, sites[:, 1])}
        found = posterior.means([x, y], at=sides | dict(at or {}))
        points = found.internals.index.to_frame().to_numpy(float)
        shown = _near(points, sites)
    elif at:
        raise ValueError("new gives every predictor its values, so pass no at=.")
    else:
        table = read_table(design, new, [x, y])
        found, points = posterior.predict(new, noise=False), table.to_numpy(float)
        shown = ~np.isnan(points).any(axis=1)

    spans = np.ptp(np.vstack([points[shown], sites]), axis=0)
    to_scale = any({x, y} <= set(grouping.along) for grouping in design.groupings)
    shape = float(np.clip(spans[1] / spans[0], 0.4, 1.6)) if to_scale else 0.9
    figure, axes = plt.subplots(
        1, 2, sharex=True, sharey=True, figsize=(9.0, 1.2 + 3.2 * shape), layout="constrained"
    )
    maps = {
        f"mean of {label(design.response)}": (found.mean, "viridis"),
        "its sd": (found.sd, "magma"),
    }
    for ax, (title, (values, colours)) in zip(axes, maps.items(), strict=True):
        drawn = _paint(ax, points[shown], values.to_numpy()[shown], colours)
        figure.colorbar(drawn, ax=ax, shrink=0.85)
        ax.plot(
            *sites[:: len(sites) // MAX_SITES + 1].T, "o", color="white", mec="0.1", mew=0.4,
            markersize=3 if len(sites) < MAX_SITES / 4 else 1.5, rasterized=True,
        )  # fmt: skip
        ax.set_title(title, size="medium", **TEXT)
        ax.set_xlabel(label(x), **TEXT)
        ax.set_aspect("equal" if to_scale else "auto")
        ax.locator_params(nbins=4)
    axes[0].set_ylabel(label(y), **TEXT)
    if notes := found.internals.notes:
        figure.suptitle(caption(" ".join(notes), 120), size="small", **TEXT)
    return figure


def _side(name: str, values: Array) -> Array:
    if not np.ptp(values):
        raise ValueError(f"{name} has one value, so there is no surface. Use plots.fit.")
    return np.linspace(values.min(), values.max(), CELLS)


def _near(points: Array, sites: Array) -> Mask:
    spans = np.ptp(sites, axis=0)
    tree = KDTree(sites / spans)
    spacing = np.median(tree.query(sites / spans, k=2)[0][:, 1])
    return np.asarray(tree.query(points / spans)[0] <= max(TOO_FAR, SPACINGS * spacing))


def _paint(ax: Axes, points: Array, values: Array, colours: str) -> Any:
    """As cells if the points lie on a lattice, and else as dots."""
    (columns, across), (rows, up) = (pd.factorize(own, sort=True) for own in points.T)
    if len(across) * len(up) > MAX_CELLS_PER_ROW * len(points) or min(len(across), len(up)) < 2:
        return ax.scatter(
            points[:, 0], points[:, 1], c=values, cmap=colours, s=16, lw=0, rasterized=True
        )
    cells = np.full((len(up), len(across)), np.nan)
    cells[rows, columns] = values
    return ax.pcolormesh(across, up, cells, cmap=colours, shading="nearest", rasterized=True)
