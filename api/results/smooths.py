"""A smooth in a table: the row of its sd, with its effective degrees of freedom."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from linbayes.analytic.exact import Exact
from linbayes.analytic.rules.rule import Nodes
from linbayes.analytic.shrinkage import degrees_of_freedom
from linbayes.models.design.base import Design
from linbayes.models.design.formula.smooths.options import MAX_KNOTS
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
    by_row = {f"tau[{smooth.name}]": value for smooth, value in edf.items()}
    column = np.array([by_row.get(row, np.nan) for row in table.index])
    return table if np.isnan(column).all() else table.assign(edf=column)


def smooth_notes(
    model: Model, edf: Mapping[Smooth, float], correlations: Mapping[str, float]
) -> list[str]:
    """`correlations` are those of neighbours' residuals, where they are large."""
    notes = []
    for smooth, value in edf.items():
        name, knots = smooth.name, smooth.knots or 0
        if isinstance(tau := model.priors.groups.sds.get(name), float):
            notes.append(f"{name} has {value:.1f} effective degrees of freedom, at tau = {tau:g}.")
        if name in correlations:
            notes.append(
                f"Neighbours along {name} have like residuals (correlation "
                f"{correlations[name]:.2f}), so k may be too small. {_advice(3 * knots)} If they "
                "are neighbours in time, consider errors=lb.AR1(time)."
            )
        elif knots and value - len(smooth.linear) > CROWDED_SHARE * len(smooth.penalised):
            notes.append(
                f"{name} uses {value:.1f} of its {len(smooth.columns)} degrees of freedom, so k "
                f"may be too small. {_advice(2 * knots)}"
            )
    return notes


def _advice(knots: int) -> str:
    if knots > MAX_KNOTS:
        return f"It can be up to {MAX_KNOTS}; or transform x, or add a cyclic smooth."
    return f"See whether k={knots} changes the curve."


def plain_weights(design: Design, count: int) -> Indices:
    """Of the first `count` weights, those that belong to no smooth."""
    return np.delete(np.arange(count), [j for smooth in design.smooths for j in smooth.columns])
