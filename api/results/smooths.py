"""A smooth in a table: the row of its sd, with its effective degrees of freedom."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from linbayes.analytic.exact import Exact
from linbayes.analytic.rules.rule import Nodes
from linbayes.analytic.shrinkage import degrees_of_freedom
from linbayes.models.design.base import Design
from linbayes.models.design.smooth import Smooth
from linbayes.models.model import Model
from linbayes.models.types import Indices

#: A smooth may lack knots if the data determine more than this share of its penalised weights.
CROWDED_SHARE = 0.85


def effective_degrees(model: Model, exact: Exact, nodes: Nodes) -> dict[Smooth, float]:
    """Averaged over some nodes of θ. A straight line has 1."""
    smooths, terms = model.design.smooths, [term for term in model.problem.terms if term.penalty]
    terms.sort(key=lambda term: term.index[0])
    found = degrees_of_freedom(exact, terms, nodes)
    return {each: len(each.linear) + float(edf) for each, edf in zip(smooths, found, strict=True)}


def with_degrees(table: pd.DataFrame, edf: Mapping[Smooth, float]) -> pd.DataFrame:
    """With the column `edf`, if the table has a smooth's row."""
    by_row = {f"tau[{smooth.name}]": value for smooth, value in edf.items()}
    column = np.array([by_row.get(row, np.nan) for row in table.index])
    return table if np.isnan(column).all() else table.assign(edf=column)


def degree_notes(model: Model, edf: Mapping[Smooth, float]) -> list[str]:
    notes = []
    for smooth, value in edf.items():
        if isinstance(tau := model.priors.groups.sds.get(smooth.name), float):
            notes.append(
                f"{smooth.name} has {value:.1f} effective degrees of freedom, at tau = {tau:g}."
            )
        if smooth.knots and value - len(smooth.linear) > CROWDED_SHARE * len(smooth.penalised):
            notes.append(
                f"{smooth.name} uses {value:.1f} of its {len(smooth.columns)} degrees of freedom, "
                f"so k may be too small. See whether k={2 * smooth.knots} changes the curve."
            )
    return notes


def plain_weights(design: Design, count: int) -> Indices:
    """Of the first `count` weights, those that belong to no smooth."""
    return np.delete(np.arange(count), [j for smooth in design.smooths for j in smooth.columns])
