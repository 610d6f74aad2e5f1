"""The base of every distribution over a model's parameters, exact or approximate."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linbayes.analytic.mixture.distributions import Distributions, check_probabilities
from linbayes.models.data.batch import Batch
from linbayes.models.data.inputs import ColumnLike, RowsLike
from linbayes.models.types import Array, Indices
from linbayes.results.display import Printable, noted
from linbayes.results.internals import Internals
from linbayes.results.labels import CI_PROB, interval, probabilities
from linbayes.results.prediction import Prediction, predict

if TYPE_CHECKING:
    import xarray as xr

    from linbayes.regression import Regression


class Result(Printable):
    """A distribution over a model's parameters. One that is held at a single value has sd 0.

    Its arrays run over the weights and then the hyperparameters.
    """

    def __init__(self, regression: "Regression", internals: Internals) -> None:
        self._regression, self.internals = regression, internals
        self._model, self._labels = internals.model, internals.labels
        self._n_coef = internals.model.statistics.n_coef

    @property
    def model(self) -> "Regression":
        """The model that this came from."""
        return self._regression

    @property
    def mean(self) -> "xr.Dataset":
        """The means of `w`, along `coef`, and of each unknown scale; inf if one does not exist."""
        return self._dataset(self._moments[0])

    @property
    def sd(self) -> "xr.Dataset":
        """The standard deviations, laid out like `mean`."""
        return self._dataset(self._moments[1])

    def quantile(self, q: float | Sequence[float] | Array) -> "xr.Dataset":
        """The marginal quantiles at a probability, or at several along `quantile`."""
        values, leading = probabilities(q)
        check_probabilities(values)
        found = self._quantiles(values)
        return self._dataset(found if leading else found[0], leading)

    def summary(self, ci_prob: float = CI_PROB) -> pd.DataFrame:
        """The mean, the sd and an equal-tailed interval, a row for each parameter."""
        ends, names = interval(ci_prob)
        check_probabilities(ends)
        columns = zip(["mean", "sd", *names], [*self._moments, *self._quantiles(ends)], strict=True)
        return noted(self._table(dict(columns) | self._diagnostics()), self._notes())

    def predict(
        self, new: RowsLike, *, noise: bool = True, weights: ColumnLike | None = None
    ) -> Prediction:
        """The distribution of a new observation at each row, or with ``noise=False`` of its mean.

        `weights` are the new rows' precisions: a number, an array or a column name. After a fit
        with weights the noise needs them, and they default to the column that the fit named. An
        unseen group's effect is integrated over.
        """
        return predict(self._model, new, noise, weights, self._predict)

    @property
    @abstractmethod
    def _moments(self) -> tuple[Array, Array]:
        """Means and sds; NaN for a hyperparameter of which nothing is known."""

    @abstractmethod
    def _quantiles(self, q: Array) -> Array:
        """Shaped (probability, parameter)."""

    @abstractmethod
    def _predict(self, batch: Batch, noise: bool) -> Distributions: ...

    def _diagnostics(self) -> dict[str, Array]:
        return {}

    def _notes(self) -> list[str]:
        return list(self._model.notes)

    def _table(self, columns: Mapping[str, Array], weights: Indices | None = None) -> pd.DataFrame:
        """From columns over some `weights`, by default all, and then the hyperparameters."""
        labels, count = self._labels, self._n_coef if weights is None else len(weights)
        values = np.array(list(columns.values()))
        values = labels.joined(values[:, :count], values[:, count:])
        rows = labels.parameters if weights is None else labels.rows(weights.tolist())
        table, unknown = pd.DataFrame(values.T, rows, list(columns)), np.isnan(values[0])
        return table[~unknown] if unknown.any() else table

    def _dataset(self, values: Array, leading: Mapping[str, Array] | None = None) -> "xr.Dataset":
        weights, scales = values[..., : self._n_coef], values[..., self._n_coef :]
        dataset = self._labels.dataset(weights, scales, leading)
        if not np.isnan(scales).any():
            return dataset
        return dataset.drop_vars([name for name in dataset if dataset[name].isnull().all()])
