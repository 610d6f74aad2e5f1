"""Predictive distributions, labelled row for row with the new data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linbayes.analytic.mixture.distributions import Distributions, Shifted, StudentT
from linbayes.analytic.mixture.linear import Linear
from linbayes.arguments import require_flags
from linbayes.files import as_data
from linbayes.models.data import tables
from linbayes.models.data.batch import Batch
from linbayes.models.data.columns import NUMBERS, Column, row_name
from linbayes.models.data.inputs import ColumnLike, RowLabels, RowsLike
from linbayes.models.data.source import Source
from linbayes.models.design.base import Design
from linbayes.models.model import Model
from linbayes.models.statistics.reduce import MAX_MAGNITUDE
from linbayes.models.types import Array, Indices, Mask
from linbayes.results.display import Printable, Section, noted, shown_rows
from linbayes.results.labels import CI_PROB, interval, probabilities

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Predicted:
    """The distributions of the complete rows, and where those stand among all the rows."""

    distributions: Distributions
    complete: Mask
    labels: RowLabels = None
    dim: str = "obs"
    notes: Sequence[str] = ()

    @cached_property
    def index(self) -> pd.Index:
        return pd.RangeIndex(len(self.complete)) if self.labels is None else pd.Index(self.labels)

    def take(self, rows: Indices) -> "Predicted":
        complete = self.complete[rows]
        places = (self.complete.cumsum() - 1)[rows[complete]]
        taken = _take(self.distributions, places)
        return replace(self, distributions=taken, complete=complete, labels=self.index[rows])

    def filled(self, values: Array) -> Array:
        """The complete rows' values, with NaN for the others."""
        if values.shape[-1] == len(self.complete):
            return values.copy()
        filled = np.full((*values.shape[:-1], len(self.complete)), np.nan)
        filled[..., self.complete] = values
        return filled

    def labelled(
        self, name: str, values: Array, leading: Mapping[str, Array] | None = None
    ) -> "xr.DataArray":
        import xarray as xr

        coords = {**(leading or {}), self.dim: self.index.to_flat_index().rename(self.dim)}
        return xr.DataArray(self.filled(values), coords, tuple(coords), name)


def _take(distributions: Distributions, rows: Indices) -> Distributions:
    match distributions:
        case Shifted(base, shift):
            return Shifted(_take(base, rows), shift[rows])
        case StudentT(location, scale, freedom):
            return StudentT(location[rows], scale[rows], freedom)
    assert isinstance(distributions, Linear)
    return distributions.take(rows)


class Prediction(Printable):
    """A distribution for each row, along `obs`. A row with a missing value gives NaN."""

    def __init__(self, predicted: Predicted) -> None:
        self.internals, self._distributions = predicted, predicted.distributions

    @property
    def mean(self) -> "xr.DataArray":
        """The means; inf where one does not exist."""
        return self.internals.labelled("mean", self._distributions.mean)

    @property
    def sd(self) -> "xr.DataArray":
        """The standard deviations; inf where one does not exist."""
        return self.internals.labelled("sd", self._distributions.sd)

    def quantile(self, q: float | Sequence[float] | Array) -> "xr.DataArray":
        """The quantiles at a probability, or at several along `quantile`."""
        values, leading = probabilities(q)
        found = self._distributions.quantile(values)
        return self.internals.labelled("value", found if leading else found[0], leading)

    def logpdf(self, y: ArrayLike) -> "xr.DataArray":
        """The log density at `y`: one value for each row, or one for all."""
        return self._at("logpdf", self._distributions.logpdf, y)

    def cdf(self, y: ArrayLike) -> "xr.DataArray":
        """The probability of a value up to `y`: one value for each row, or one for all."""
        return self._at("cdf", self._distributions.cdf, y)

    def exceeds(self, y: ArrayLike) -> "xr.DataArray":
        """The probability of a value above `y`."""
        return self._at("exceeds", lambda at: self._distributions.cdf(at, upper=True), y)

    def summary(self, ci_prob: float = CI_PROB) -> pd.DataFrame:
        """The mean, the sd and an equal-tailed interval, a row for each row."""
        ends, names = interval(ci_prob)
        own = self._distributions
        rows = self.internals
        values = rows.filled(np.vstack([own.mean, own.sd, own.quantile(ends)]))
        return noted(pd.DataFrame(values.T, rows.index, ["mean", "sd", *names]), rows.notes)

    def _sections(self) -> Sequence[Section]:
        rows = self.internals
        if len(shown := shown_rows(len(rows.complete))) < len(rows.complete):
            rows = rows.take(shown)
        return [Prediction(rows).summary(), *rows.notes]

    def _at(self, name: str, function: Callable[[Array], Array], y: ArrayLike) -> "xr.DataArray":
        complete = self.internals.complete
        if isinstance(y, float) and np.isinf(y):  # an open end of an interval
            return self.internals.labelled(name, function(np.full(complete.sum(), y)))
        values = row_values("y", y, len(complete), self.internals.labels)[complete]
        absent = np.isnan(values)
        found = function(
            np.where(absent, np.nan_to_num(self._distributions.mean, posinf=0), values)
        )
        return self.internals.labelled(name, np.where(absent, np.nan, found))


def require_same_order(name: str, index: RowLabels, labels: RowLabels) -> None:
    """Rows are paired by position, which would be wrong if `index` is a shuffle of `labels`."""
    if index is not None and labels is not None:
        tables.shared_labels(
            {"the new data": pd.Series(index=labels), name: pd.Series(index=index)}
        )


def row_values(name: str, values: Any, rows: int, labels: RowLabels) -> Array:
    """One number for each row, by position."""
    if isinstance(values, pd.Series | pd.DataFrame):
        require_same_order(name, values.index, labels)
    elif tables.library(values) == "xarray" and len(values.indexes) == values.ndim == 1:
        require_same_order(name, next(iter(values.indexes.values())), labels)
    if np.ndim(values) == 0:
        values = np.full(rows, np.asarray(values))
    series = tables.as_series(name, values)
    if len(series) != rows:
        raise ValueError(f"{name} has {len(series):,} values, but there are {rows:,} rows.")
    return np.asarray(Column(name, series, series.index).numbers())


@dataclass(frozen=True)
class WithoutEffects:
    """New rows in which the effects of some groupings are 0, their mean in the population."""

    rows: pd.DataFrame
    groupings: Sequence[str]


def predict(
    model: Model,
    new: RowsLike | WithoutEffects,
    noise: bool,
    weights: ColumnLike | None,
    distributions: Callable[[Batch, bool], Distributions],
) -> Prediction:
    """Encode `new`, and label the `distributions` of its complete rows, plus any offset."""
    require_flags(noise=noise)
    design = model.design
    new, averaged = (new.rows, new.groupings) if isinstance(new, WithoutEffects) else (new, ())
    batch, complete, labels = encode(design, new, weights, noise and model.weighted)
    # Quantiles are computed later, by when the caller may have changed the data.
    groups = [g if g.values is None else replace(g, values=g.values.copy()) for g in batch.groups]
    for i, grouping in enumerate(design.groupings):
        if grouping.name in averaged:
            zeros = np.zeros(len(batch))
            groups[i] = replace(groups[i], codes=zeros.astype(np.intp), values=zeros)
    X = batch.X.copy(order="K") if design.formula is None else batch.X
    with np.errstate(over="ignore"):
        if X.ravel("K") @ X.ravel("K") > MAX_MAGNITUDE**2:
            raise ValueError(f"The new data holds a value beyond {MAX_MAGNITUDE:g}.")
    found = distributions(replace(batch, X=X, groups=tuple(groups)), bool(noise))
    if batch.offset is not None:
        found = Shifted(found, batch.offset)
    unseen = (int((group.codes < 0).sum()) for group in batch.groups)
    notes = [
        f"{count:,} of the rows are in groups of ({grouping.name}) that the fit has not seen."
        for grouping, count in zip(design.groupings, unseen, strict=True)
        if count
    ]
    return Prediction(Predicted(found, complete, labels, notes=notes))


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
        batch, complete = _with_weights(batch, complete, labels, weights)
    return batch, complete, labels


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
