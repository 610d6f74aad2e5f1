"""Anybody's draws as a regression's weights and hyperparameters."""

import numpy as np

from linbayes.inference.draws import Draws
from linbayes.models.pymc.data import variable_name
from linbayes.results.labels import Labels
from linbayes.results.sampled.matching import Naming, check_axes, match, unread
from linbayes.results.sampled.opening import DrawsLike
from linbayes.results.sampled.renaming import Names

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
