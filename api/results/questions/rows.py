"""From rows, new or fitted, to their prediction."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from linbayes.analytic.mixture.distributions import Joint, Shifted
from linbayes.arguments import require_flags
from linbayes.files import as_data
from linbayes.models.data.batch import Batch, GroupColumn, concatenate
from linbayes.models.data.columns import NUMBERS, listing, row_name
from linbayes.models.data.inputs import ColumnLike, RowLabels, RowsLike
from linbayes.models.data.source import Source
from linbayes.models.design.base import Design
from linbayes.models.model import Model
from linbayes.models.statistics.reduce import MAX_MAGNITUDE
from linbayes.models.types import Array, Mask
from linbayes.results.prediction import Predicted, Prediction, row_values

#: Whose effects a prediction includes: all, none, or those that some source columns decide.
type Groups = bool | str | Collection[str]


def predict(
    model: Model,
    new: RowsLike | None,
    noise: bool,
    weights: ColumnLike | None,
    distributions: Callable[[Batch, bool], Joint],
    groups: Groups = True,
) -> Prediction:
    """Encode the rows, and label the `distributions` of the complete ones, plus any offset."""
    require_flags(noise=noise)
    design = _with_groups(model.design, groups)
    if new is None:
        batch = concatenate(list(model.batches("predict() with no table")))
        complete, labels, encoded = np.ones(len(batch), dtype=bool), batch.labels, model.design
        if isinstance(weights, str):
            weights = model.column(weights, "weights=").to_numpy()
    else:
        new, encoded = as_data(new), design
        batch, complete, labels = design.encode(new)
        if weights is None and noise and model.weighted:
            weights = _weights_as_fitted(design, new)
        elif isinstance(weights, str):
            weights = _read_column(design, new, weights)
    if weights is not None:
        batch, complete = _with_weights(batch, complete, labels, weights)
    # Quantiles are computed later, by when the caller may have changed the data.
    kept = {grouping.name for grouping in design.groupings}
    own = {
        grouping.name: g if g.values is None else replace(g, values=g.values.copy())
        for grouping, g in zip(encoded.groupings, batch.groups, strict=True)
        if grouping.name in kept
    }
    zeros = np.zeros(len(batch))
    columns = tuple(
        own.get(g.name) or GroupColumn(zeros.astype(np.intp), zeros, len(g.levels))
        for g in model.design.groupings
    )
    X = batch.X.copy(order="K") if design.formula is None else batch.X
    with np.errstate(over="ignore"):
        if X.ravel("K") @ X.ravel("K") > MAX_MAGNITUDE**2:
            raise ValueError(f"The new data holds a value beyond {MAX_MAGNITUDE:g}.")
    found = distributions(replace(batch, X=X, groups=columns), bool(noise))
    if batch.offset is not None:
        found = Shifted(found, batch.offset)
    notes = [
        f"{count:,} of the rows are in groups of ({name}) that the fit has not seen."
        for name, group in own.items()
        if (count := int((group.codes < 0).sum()))
    ]
    return Prediction(Predicted(found, complete, labels, "obs", notes, design.response_inverse))


def grouping_columns(design: Design) -> list[str]:
    return list(dict.fromkeys(name for g in design.groupings for name in g.columns))


def _with_groups(design: Design, groups: Groups) -> Design:
    if isinstance(groups, bool | np.bool_):
        return design if groups else design.with_groups(())
    names, known = [groups] if isinstance(groups, str) else groups, grouping_columns(design)
    if not isinstance(names, Collection) or not set(names) <= set(known):
        raise ValueError(
            f"groups takes True, False or some of the grouping columns "
            f"({listing(known) or 'there are none'}), not {groups!r}."
        )
    return design.with_groups(names)


def _weights_as_fitted(design: Design, new: RowsLike) -> Array:
    """The new rows' values in the column that gave the fit its weights."""
    request = (
        "The model was fitted with weights, so a new observation's noise depends on its weight. "
        "Pass weights= (one number, an array or a column name), or noise=False for the mean."
    )
    if design.weights_column is None:
        raise ValueError(request)
    try:
        return _read_column(design, new, design.weights_column)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{request} {error}") from error


def _read_column(design: Design, new: RowsLike, name: str) -> Array:
    parts = Source(design.prepared(new)).tables([name], {name: NUMBERS})
    return np.concatenate([part.columns[name].numbers() for part in parts])


def _with_weights(
    batch: Batch, complete: Mask, labels: RowLabels, weights: ArrayLike
) -> tuple[Batch, Mask]:
    """The rows with their weights. One that lacks its weight is no longer complete."""
    values = row_values("weights", weights, len(complete), labels)
    if (wrong := complete & (values <= 0)).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"The weights of the new rows must be positive and finite, but {row_name(labels, row)} "
            f"has {values[row]:g}. The mean, with noise=False, needs none."
        )
    known = ~np.isnan(values)
    batch = replace(batch, weights=values[complete])
    return batch if known.all() else batch.take(known[complete].nonzero()[0]), complete & known
