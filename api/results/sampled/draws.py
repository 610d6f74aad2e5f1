"""Anybody's draws as a regression's weights and hyperparameters, or as plain points."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import cast

import numpy as np

from linbayes.inference.draws import Draws
from linbayes.models.pymc.data import variable_name
from linbayes.results.labels import Labels
from linbayes.results.sampled.matching import Naming, check_axes, match, unread
from linbayes.results.sampled.opening import DrawsLike
from linbayes.results.sampled.renaming import Names, by_chain, is_list

#: `to_pymc` names a free variable so, where the parameter that results show follows from it.
_BEHIND = "centred_", "partial_"


def read_draws(
    draws: DrawsLike, labels: Labels, names: Names | None = None
) -> tuple[Draws, Naming]:
    places, values, divergences, unused, conflicts = match(draws, labels, names)
    n_coef = len(labels.coef_names)
    count = int(np.searchsorted(places, n_coef))
    weights, scales = values[..., :count], values[..., count:]
    found = Draws(weights, places[:count], scales, places[count:] - n_coef, divergences)
    check_axes(found.series)

    rows, present = labels.rows(places), np.isin(labels.order, places)
    order, absent = labels.rows(labels.order[present]), labels.rows(labels.order[~present])
    behind = {variable_name(prefix + row) for row in rows for prefix in _BEHIND}
    return found, Naming(rows, order, absent, unread(unused, behind), conflicts)


def read_points(points: DrawsLike, names: Names | None) -> tuple[Draws, Naming]:
    """One array, for a function of a flat vector."""
    if isinstance(points, Mapping | str | PathLike):
        raise TypeError(
            "With a function, the draws are one array (chain, draw, entry) of the points that it "
            f"takes, not a {type(points).__name__}."
        )
    values = by_chain("points", points)
    if values.ndim != 3 or not values.size:
        raise ValueError(
            f"The points must be shaped (chain, draw, entry), and not be empty, but their shape is "
            f"{values.shape}. For a single chain, use points[None]."
        )
    size = values.shape[2]
    labels = list(cast("Sequence[str]", names)) if is_list(names) else []
    if names is not None and not (len(labels) == size and all(isinstance(n, str) for n in labels)):
        raise ValueError(f"With a function, names lists a name for each of the {size} entries.")
    labels = labels or [f"x[{j}]" for j in range(size)]
    varied = np.ptp(values, axis=(0, 1)) > 0
    if (whole := varied & (values == values.round()).all(axis=(0, 1))).any():
        raise ValueError(
            f"{labels[whole.argmax()]} is discrete, since its draws are whole numbers, and a move "
            "takes only continuous parameters. Sum it out of the density."
        )
    found = Draws.of_weights(values)
    check_axes(found.series)
    return found, Naming(labels, labels, [], (), ())
