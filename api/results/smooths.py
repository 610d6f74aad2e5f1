"""A smooth in a table: the row of its sd, with its effective degrees of freedom."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from linbayes.analytic.exact import Exact
from linbayes.analytic.rules.rule import Nodes
from linbayes.analytic.shrinkage import degrees_of_freedom
from linbayes.models.design.base import Design
from linbayes.models.design.formula.smooths.options import MAX_KNOTS, MAX_SURFACE_KNOTS
from linbayes.models.design.smooth import Smooth
from linbayes.models.model import Model
from linbayes.models.types import Indices

#: A smooth may lack knots if the data determine more than this share of its penalised weights.
CROWDED_SHARE = 0.85


def effective_degrees(model: Model, exact: Exact, nodes: Nodes) -> dict[Smooth, float]:
    """Averaged over some nodes of θ. A straight line has 1."""
    smooths, found = model.design.smooths, degrees_of_freedom(exact, model.problem.penalties, nodes)
    return {each: len(each.linear) + float(edf) for each, edf in zip(smooths, found, strict=True)}


def with_degrees(table: pd.DataFrame, edf: Mapping[Smooth, float]) -> pd.DataFrame:
    """With the column `edf`, if the table has a smooth's row."""
    by_row = {f"tau[{tau}]": value for smooth, value in edf.items() for tau in smooth.taus}
    column = np.array([by_row.get(row, np.nan) for row in table.index])
    return table if np.isnan(column).all() else table.assign(edf=column)


def smooth_notes(
    model: Model, edf: Mapping[Smooth, float], correlations: Mapping[str, float]
) -> list[str]:
    """`correlations` are those of neighbours' residuals, where they are large."""
    notes = []
    for smooth, value in edf.items():
        name, knots = smooth.name, smooth.knots or 0
        taus = [model.priors.groups.sds.get(tau) for tau in smooth.taus]
        if all(isinstance(tau, float) for tau in taus):
            at = " and ".join(f"{tau:g}" for tau in taus)
            notes.append(f"{name} has {value:.1f} effective degrees of freedom, at tau = {at}.")
        if name in correlations:
            in_time = " If they are neighbours in time, consider errors=lb.AR1(time)."
            notes.append(
                f"Neighbours along {name} have like residuals (correlation "
                f"{correlations[name]:.2f}), so k may be too small. {_advice(smooth, 3)}"
                + ("" if model.design.noise.errors else in_time)
            )
        elif knots and value - len(smooth.linear) > CROWDED_SHARE * len(smooth.penalised):
            notes.append(
                f"{name} uses {value:.1f} of its {len(smooth.columns)} degrees of freedom, so k "
                f"may be too small. {_advice(smooth, 2)}"
            )
    return notes


def _advice(smooth: Smooth, factor: int) -> str:
    """To multiply its weights by about `factor`."""
    knots = round((smooth.knots or 0) * factor ** (1 / len(smooth.taus)))
    if smooth.margins and knots**2 > MAX_SURFACE_KNOTS:
        return f"Its two k can multiply to {MAX_SURFACE_KNOTS}; or add a curve s() along a margin."
    if knots > MAX_KNOTS:
        return f"It can be up to {MAX_KNOTS}; or transform x, or add a cyclic smooth."
    return f"See whether k={knots} changes the {'surface' if smooth.margins else 'curve'}."


def plain_weights(design: Design, count: int) -> Indices:
    """Of the first `count` weights, those that belong to no smooth."""
    return np.delete(np.arange(count), [j for smooth in design.smooths for j in smooth.columns])
