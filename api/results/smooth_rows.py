"""A smooth along the rows of its fit, and whether it has left a pattern in their residuals."""

import math

import numpy as np
import pandas as pd

from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian.functions import Combinations
from linbayes.models.data.batch import Batch, concatenate
from linbayes.models.data.source import Source
from linbayes.models.design.formula.design import FormulaDesign
from linbayes.models.design.formula.evaluation import Evaluation
from linbayes.models.design.formula.expressions import Node
from linbayes.models.design.formula.smooth_terms import smooth_name
from linbayes.models.design.formula.state import State, spline_of
from linbayes.models.design.smooth import Smooth
from linbayes.models.model import Model
from linbayes.models.types import Array, Indices

#: The residuals are read for a note only up to this many rows.
MAX_CHECKED_ROWS = 20_000

#: Neighbours' residuals are alike past this correlation, if it is also so many standard errors.
MIN_CORRELATION, MIN_SCORE = 0.15, 3.5


def as_written(model: Model, smooth: Smooth) -> tuple[Node, State]:
    """The smooth in its formula, and what the formula has learned."""
    assert isinstance(model.design, FormulaDesign)
    encoder = model.design.encoder
    return next(n for n in encoder.formula.smooths if smooth_name(n) == smooth.term), encoder.state


def along(model: Model, smooth: Smooth, rows: Batch, purpose: str) -> tuple[Indices, Array]:
    """Which of the fit's rows the smooth acts on, and their x."""
    node, state = as_written(model, smooth)
    columns = {name: model.column(name, purpose) for name in node.columns}
    tables = Source(pd.DataFrame(columns)).tables(list(columns), model.design.predictors)
    parts = (Evaluation(table, state, None, True, False).factor(node) for table in tables)
    used = np.flatnonzero(rows.X[:, smooth.penalised].any(axis=1))
    return used, np.concatenate([np.asarray(part, dtype=float) for part in parts])[used]


def neighbour_correlations(model: Model, exact: Exact) -> dict[Smooth, float]:
    """For each smooth that leaves the residuals of neighbours along x alike, their correlation.

    Waves that are too short for its knots look like noise to a smooth, and only this shows them.
    Under AR(1) errors neighbours are meant to be alike.
    """
    smooths = [smooth for smooth in model.design.smooths if smooth.knots]
    if not smooths or model.design.clock or model.statistics.n_rows > MAX_CHECKED_ROWS:
        return {}
    try:
        rows = concatenate(list(model.batches("A note")))
        places = {smooth: along(model, smooth, rows, "A note") for smooth in smooths}
    except (ValueError, OSError):  # a fit prints without its rows
        return {}
    weights = exact.weights.at(exact.rule.typical[None]).means[0]
    left, found = rows.observed - rows.with_offset(Combinations.of_rows(rows).at(weights)), {}
    if rows.weights is not None:
        left *= np.sqrt(rows.weights)
    for smooth, (used, x) in places.items():
        spline, own = spline_of(*as_written(model, smooth)), left[used]
        if smooth.multiplier is not None:
            own = own * rows.X[used, smooth.multiplier]
        # Ties are shuffled, since the order of the table may follow something else.
        ties = np.random.default_rng(0).random(len(x))
        own = own[np.lexsort([ties, x % spline.unit if spline.cyclic else x])]
        products = own[1:] * own[:-1]
        least = max(MIN_CORRELATION * float(own @ own), MIN_SCORE * math.sqrt(products @ products))
        if products.sum() > least:
            found[smooth] = float(products.sum() / (own @ own))
    return found
