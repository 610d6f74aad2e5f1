"""From rows, new or fitted, to their prediction."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from linbayes.analytic.mixture.distributions import Multivariate, Shifted
from linbayes.arguments import require_flags
from linbayes.files import as_data
from linbayes.models.data.batch import Batch, GroupColumn, concatenate
from linbayes.models.data.columns import NUMBERS, listing, row_name
from linbayes.models.data.inputs import ColumnLike, RowLabels, RowsLike
from linbayes.models.data.noise_columns import NoiseColumns
from linbayes.models.data.source import Source
from linbayes.models.data.tables import MissingColumnError
from linbayes.models.design.base import Design
from linbayes.models.model import Model
from linbayes.models.statistics.reduce import MAX_MAGNITUDE
from linbayes.models.types import Array, Mask
from linbayes.results.prediction import Predicted, Prediction, row_values

#: Whose effects a prediction includes: all, none, those that some source columns decide, or `NEW`.
type Groups = bool | str | Collection[str]

#: Each row is in unseen groups of its own.
NEW = "new"


def predict(
    model: Model,
    new: RowsLike | None,
    noise: bool,
    weights: ColumnLike | None,
    distributions: Callable[[Batch, bool], Multivariate],
    groups: Groups = True,
) -> Prediction:
    """Encode the rows, and label the `distributions` of the complete ones, plus any offset.

    `weights` are standard errors if the fit's were.
    """
    require_flags(noise=noise)
    design = predicting(model.design, noise, groups)
    if new is None:
        batch = concatenate(list(model.batches("predict() with no table")))
        complete, labels, encoded = np.ones(len(batch), dtype=bool), batch.labels, model.design
        if isinstance(weights, str):
            weights = model.column(weights, f"{design.noise.argument}=").to_numpy()
        if weights is not None:
            batch, complete = _with_weights(design.noise, batch, complete, labels, weights)
        batch = batch if design.noise.errors else replace(batch, series=None, ticks=None)
    else:
        encoded = design
        with offering_no_groups(design):
            batch, complete, labels = encode(design, new, weights, noise and model.weighted)
    if fresh := _asks_for_new(model.design, groups):
        apart = -1 - np.arange(len(batch))
        pairs = zip(encoded.groupings, batch.groups, strict=True)
        groups_apart = (replace(g, codes=apart) if each.columns else g for each, g in pairs)
        batch = replace(batch, groups=tuple(groups_apart))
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
    if batch.series is not None and new is not None:
        fitted_rows = partial(model.batches, "A prediction for a fitted subject")
        nearest = model.problem.noise.neighbours(batch, model.statistics, fitted_rows)
        batch = replace(batch, neighbours=nearest)
    found = distributions(replace(batch, X=X, groups=columns), bool(noise))
    if batch.offset is not None:
        found = Shifted(found, batch.offset)
    notes = [
        f"{count:,} of the rows are in groups of {grouping.written} that the fit has not seen."
        for grouping in design.groupings
        if not fresh and (count := own[grouping.name].n_unseen)
    ]
    if past := _smooths_passed(model.design, batch):
        notes.append(
            f"Some rows are past the fitted range of {listing(past)}. The curve goes on along its "
            "tangent there, and the band allows for the bends that its prior expects."
        )
    if batch.series is not None and new is not None:
        notes += model.problem.noise.prediction_notes(batch, model.statistics)
    return Prediction(Predicted(found, complete, labels, "obs", notes, design.response_inverse))


def encode(
    design: Design, new: RowsLike, weights: ColumnLike | None, needs_weights: bool
) -> tuple[Batch, Mask, RowLabels]:
    """As `Design.encode`, with the rows' weights."""
    new = as_data(new)
    batch, complete, labels = design.encode(new)
    if weights is None and needs_weights:
        weights = _weights_as_fitted(design, new)
    elif isinstance(weights, str):
        weights = _read_column(design, new, weights)
    if weights is not None:
        batch, complete = _with_weights(design.noise, batch, complete, labels, weights)
    return batch, complete, labels


def grouping_columns(design: Design) -> list[str]:
    return list(dict.fromkeys(name for g in design.groupings for name in g.columns))


def stepped_columns(design: Design) -> list[str]:
    """The times of the walks and the seasons."""
    walks = (g for g in design.groupings if g.along and g.among and g.among.runs_in_time)
    return list(dict.fromkeys(name for grouping in walks for name in grouping.along))


def named_groups(design: Design, names: Collection[str]) -> list[str]:
    """The grouping columns among `names`, and those that they lie in: a class has its school."""
    columns = grouping_columns(design)
    named = set(names).intersection(columns)
    outer = {name for nest in design.nests or () if set(nest.inner) <= named for name in nest.outer}
    return [name for name in columns if name in named | outer]


def population(design: Design, kept: Collection[str]) -> str:
    """The groupings that a mean has no effect of, when it has those of the `kept` columns."""
    left_out = (g.columns for g in design.groupings if not set(g.columns) <= set(kept))
    return ", ".join(dict.fromkeys(":".join(columns) for columns in left_out))


def predicting(design: Design, noise: bool, groups: Groups) -> Design:
    """The design that reads no more of a table than a prediction needs."""
    columns, fresh = design.noise, _asks_for_new(design, groups)
    kept = design.with_new_groups() if fresh else _with_groups(design, groups)
    if not noise:
        return kept.with_noise(NoiseColumns(columns.known))
    left_out = set(grouping_columns(design)) - set(grouping_columns(kept))
    if fresh or not groups or columns.series in left_out:
        return kept.with_noise(columns.independent)
    return kept


@contextmanager
def offering_no_groups(design: Design) -> Iterator[None]:
    """While a table is read, the error for a grouping's absent column gets its ways out."""
    try:
        yield
    except MissingColumnError as error:
        if error.column not in design.inputs.keys() - design.with_new_groups().inputs.keys():
            raise
        raise ValueError(
            f"{error} To do without it, pass groups=False for the population, or groups='new' for "
            "a group that is yet unseen."
        ) from None


def _asks_for_new(design: Design, groups: Groups) -> bool:
    return isinstance(groups, str) and groups == NEW and NEW not in grouping_columns(design)


def _smooths_passed(design: Design, batch: Batch) -> list[str]:
    if (along := batch.along) is None:
        return []
    curves = np.unique(along["curve"][along["overhang"] * along["multiplier"] != 0])
    return [design.smooths[curve].name for curve in curves]


def _with_groups(design: Design, groups: Groups) -> Design:
    if isinstance(groups, bool | np.bool_):
        return design if groups else design.with_groups(())
    names, known = [groups] if isinstance(groups, str) else groups, grouping_columns(design)
    if not isinstance(names, Collection) or not set(names) <= set(known):
        raise ValueError(
            f"groups takes True, False, 'new' or some of the grouping columns "
            f"({listing(known) or 'there are none'}), not {groups!r}."
        )
    return design.with_groups(names)


def _weights_as_fitted(design: Design, new: RowsLike) -> Array:
    """The new rows' values in the column that gave the fit its weights."""
    name = design.noise.argument
    request = (
        f"The model was fitted with {name}, so a new observation's noise depends on its "
        f"{name.removesuffix('s')}. Pass {name}= (one number, an array or a column name), or "
        "noise=False for the mean."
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
    noise: NoiseColumns, batch: Batch, complete: Mask, labels: RowLabels, weights: ArrayLike
) -> tuple[Batch, Mask]:
    """The rows with their weights. One that lacks its weight is no longer complete."""
    values = row_values(noise.argument, weights, len(complete), labels)
    if (wrong := complete & (values <= 0)).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"The {noise.argument} of the new rows must be positive and finite, but "
            f"{row_name(labels, row)} has {values[row]:g}. The mean, with noise=False, needs none."
        )
    known = ~np.isnan(values)
    batch = replace(batch, weights=noise.precisions(values[complete], None))
    return batch if known.all() else batch.take(known[complete].nonzero()[0]), complete & known
