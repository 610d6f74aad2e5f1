"""Predictive distributions, labelled row for row with the new data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linbayes.analytic.mixture.distributions import Matrix, Multivariate
from linbayes.arguments import require_counts, require_flags
from linbayes.models.data import tables
from linbayes.models.data.columns import Column
from linbayes.models.data.inputs import RowLabels
from linbayes.models.types import Array, Indices, Mask, Seed
from linbayes.results.display import Printable, Section, noted, shown_rows
from linbayes.results.labels import CI_PROB, Contrasts, contrast_matrix, interval, probabilities

if TYPE_CHECKING:
    import xarray as xr

#: A covariance of this many rows takes 800 MB.
MAX_COVARIANCE = 10_000

#: The dimension of rows that are combinations of several columns' levels.
CELL = "cell"


@dataclass(frozen=True, eq=False)
class Predicted:
    """The distributions of the complete rows, and where those stand among all the rows."""

    distributions: Multivariate
    complete: Mask
    labels: RowLabels = None
    dim: str = "obs"
    notes: Sequence[str] = ()
    inverse: Callable[[Array], Array] | None = None
    """From the response's scale to the units of its column, if the rows are on that scale."""
    source: "tuple[Multivariate, Matrix] | None" = None
    """If the rows are combinations of others, which may share their noise: of what, and how."""

    @cached_property
    def index(self) -> pd.Index:
        if isinstance(self.labels, pd.Index):
            return self.labels
        return pd.RangeIndex(len(self.complete)) if self.labels is None else pd.Index(self.labels)

    def take(self, rows: Indices) -> "Predicted":
        complete = self.complete[rows]
        places = (self.complete.cumsum() - 1)[rows[complete]]
        taken = self.distributions.take(places)
        source = self.source and (self.source[0], self.source[1][places])
        return replace(
            self, distributions=taken, complete=complete, labels=self.index[rows], source=source
        )

    def combine(self, matrix: Array | Matrix, labels: RowLabels, dim: str) -> "Predicted":
        """`matrix` times all the rows. A combination that needs an incomplete row is one."""
        from scipy import sparse

        matrix = sparse.csr_array(matrix)
        complete = abs(matrix) @ ~self.complete == 0
        base, matrix = self.distributions, matrix[complete][:, self.complete]
        if self.source:
            base, matrix = self.source[0], matrix @ self.source[1]
        return Predicted(base.combine(matrix), complete, labels, dim, source=(base, matrix))

    def covariance(self) -> Array:
        if not self.source:
            return self.distributions.covariance()
        base, matrix = self.source
        used = np.unique(matrix.indices).astype(np.intp)
        matrix = matrix[:, used]
        return np.asarray(matrix.dot(matrix.dot(base.take(used).covariance()).T))

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        if not self.source:
            return self.distributions.draw(n, rng)
        return np.asarray(self.source[0].draw(n, rng) @ self.source[1].T)

    def filled(self, values: Array) -> Array:
        """The complete rows' values, with NaN for the others."""
        if values.shape[-1] == len(self.complete):
            return values.copy()
        filled = np.full((*values.shape[:-1], len(self.complete)), np.nan)
        filled[..., self.complete] = values
        return filled

    def labelled(
        self, name: str, values: Array, leading: Mapping[str, Any] | None = None
    ) -> "xr.DataArray":
        import xarray as xr

        coords = {**(leading or {}), self.dim: self.index.to_flat_index().rename(self.dim)}
        found = xr.DataArray(self.filled(values), coords, tuple(coords), name)
        if self.dim != CELL or self.index.nlevels == 1 or set(coords) & set(self.index.names):
            return found
        assert isinstance(self.index, pd.MultiIndex)
        return found.assign_coords(xr.Coordinates.from_pandas_multiindex(self.index, CELL))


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

    @property
    def cov(self) -> "xr.DataArray":
        """The covariance of the rows, along `obs` and `obs2`."""
        rows = self.internals
        count = max(len(rows.complete), rows.source[1].shape[1] if rows.source else 0)
        if count > MAX_COVARIANCE:
            raise ValueError(
                f"cov takes at most {MAX_COVARIANCE:,} rows, not {count:,}. Use contrast() for a "
                "total or a difference, or draw()."
            )
        second = rows.index.to_flat_index().rename(f"{rows.dim}2")
        labelled = rows.labelled("cov", rows.filled(rows.covariance()).T, {f"{rows.dim}2": second})
        return labelled.T

    def quantile(
        self, q: float | Sequence[float] | Array, *, original_units: bool = False
    ) -> "xr.DataArray":
        """The quantiles at a probability, or at several along `quantile`.

        With `original_units`, those of y itself for a response such as ``log(y)`` or ``sqrt(y)``.
        """
        require_flags(original_units=original_units)
        values, leading = probabilities(q)
        rows, inverse = self._in_original_units() if original_units else (self.internals, np.array)
        found = inverse(self._distributions.quantile(values))
        return rows.labelled("value", found if leading else found[0], leading)

    def draw(self, n: int = 1000, *, seed: Seed = None) -> "xr.DataArray":
        """`n` independent draws of all the rows together, along `draw`."""
        require_counts(n=n)
        values = self.internals.draw(n, np.random.default_rng(seed))
        return self.internals.labelled("value", values, {"draw": np.arange(n)})

    def contrast(self, coefficients: Contrasts) -> "Prediction":
        """The distribution of Σ c_i · row_i, along `contrast`; ``contrast(1)`` is the total.

        Give c by position or by the rows' labels, and several as for `Posterior.contrast`. The
        label of a row for several columns is such as ``("a", "f")``, or ``"a, f"``.
        """
        index = self.internals.index
        names = [", ".join(map(str, own)) if isinstance(own, tuple) else str(own) for own in index]
        by_label = isinstance(coefficients, Mapping | pd.Series | pd.DataFrame)
        if by_label and len(set(names)) < len(names):
            raise ValueError("Some rows have the same label, so give the contrast by position.")
        if by_label:
            coefficients = _renamed(coefficients, dict(zip(index, names, strict=True)))
        matrix, labels = contrast_matrix(coefficients, names)
        return Prediction(self.internals.combine(matrix, labels, "contrast"))

    def logpdf(self, y: ArrayLike) -> "xr.DataArray":
        """The log density at `y`: one value for each row, or one for all."""
        return self._at("logpdf", self._distributions.logpdf, y)

    def cdf(self, y: ArrayLike) -> "xr.DataArray":
        """The probability of a value up to `y`: one value for each row, or one for all."""
        return self._at("cdf", self._distributions.cdf, y)

    def exceeds(self, y: ArrayLike) -> "xr.DataArray":
        """The probability of a value above `y`."""
        return self._at("exceeds", lambda at: self._distributions.cdf(at, upper=True), y)

    def summary(self, ci_prob: float = CI_PROB, *, original_units: bool = False) -> pd.DataFrame:
        """The mean, the sd and an equal-tailed interval, a row for each row.

        With `original_units`, the median and the interval of y itself, as for `quantile`. A mean
        and an sd do not carry over, and after a logarithm they seldom exist.
        """
        require_flags(original_units=original_units)
        (ends, names), own = interval(ci_prob), self._distributions
        if original_units:
            rows, inverse = self._in_original_units()
            values, names = inverse(own.quantile(np.append(0.5, ends))), ["median", *names]
        else:
            rows, names = self.internals, ["mean", "sd", *names]
            values = np.vstack([own.mean, own.sd, own.quantile(ends)])
        return noted(pd.DataFrame(rows.filled(values).T, rows.index, names), rows.notes)

    def _in_original_units(self) -> tuple[Predicted, Callable[[Array], Array]]:
        """The rows as they are labelled there, and the map to those units."""
        if self.internals.inverse is None:
            raise ValueError(
                "original_units takes predictions or means of log, log2, log10, log1p or sqrt of a "
                "column, and pairs of the first three's means, but no contrast or slope. Transform "
                "the result of draw()."
            )
        return self.internals, self.internals.inverse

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


def _renamed(given: Any, names: Mapping[Any, str]) -> Any:
    """One contrast or several, with the rows' names in place of their labels."""
    if isinstance(given, pd.DataFrame):
        given = {label: row.dropna() for label, row in given.iterrows()}
    if not isinstance(given, Mapping | pd.Series):
        return given
    return {names.get(key, key): _renamed(value, names) for key, value in given.items()}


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
