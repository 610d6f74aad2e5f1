"""The predictions of a PyMC model, at new values of its `pm.Data`."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linbayes.analytic.mixture.drawn import Drawn
from linbayes.analytic.user_model import prediction
from linbayes.analytic.user_model.exact import ModelExact
from linbayes.arguments import require_flags, require_kind
from linbayes.models.data import tables
from linbayes.models.data.inputs import RowLabels
from linbayes.models.pymc.reading.rows.new_data import Target
from linbayes.results.approximations import MonteCarloPrediction
from linbayes.results.prediction import Predicted, Prediction

#: An error below this changes no printed digit, and goes unmentioned.
UNSEEN_ERROR = 1e-4


def predict(
    exact: ModelExact,
    new: Mapping[str, ArrayLike] | pd.DataFrame | None,
    noise: bool,
    var_name: str | None,
) -> Prediction:
    require_flags(noise=noise)
    what = 'values by the names of the model\'s pm.Data, such as {"x": new_x}'
    require_kind("predict", new, Mapping | pd.DataFrame | None, what)
    columns = {} if new is None else {str(name): values for name, values in new.items()}
    target = Target(exact.reading, var_name, columns, noise)
    rows, error = prediction.predict(exact, target)
    complete, labels = np.ones(math.prod(target.shape), dtype=bool), _labels(columns, target.shape)
    if isinstance(rows, Drawn):
        note = (
            f"Not exact: from {rows.count:,} independent draws, so a mean has a standard error of "
            f"{rows.count**-0.5:.1g} sd (.mcse), and an interval's end about twice that. What the "
            "draws cannot tell, such as a moment under heavy tails, is NaN."
        )
        predicted = Predicted(rows, complete, labels, notes=[note, *target.notes])
        return MonteCarloPrediction(Prediction(predicted), chains=1)
    notes = [f"Numerical error below {error:.0e}."] if error and error > UNSEEN_ERROR else []
    return Prediction(Predicted(rows, complete, labels, notes=[*notes, *target.notes]))


def _labels(columns: Mapping[str, ArrayLike], shape: tuple[int, ...]) -> RowLabels:
    """Those of pandas' rows; and for a variable with several axes, each entry's positions."""
    if len(shape) > 1:
        return pd.MultiIndex.from_product([range(size) for size in shape])
    own = {
        name: column
        for name, column in columns.items()
        if isinstance(column, pd.Series | pd.DataFrame) and (len(column),) == shape
    }
    return tables.shared_labels(own)
