"""What the approximations share: they answer as the exact posterior does."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from linbayes.analytic.gaussian.functions import Combinations
from linbayes.analytic.mixture.distributions import Distributions, check_probabilities
from linbayes.analytic.mixture.linear import Linear
from linbayes.analytic.rules.draws import DrawsRule
from linbayes.models.data.batch import Batch
from linbayes.models.problem import AddedVariance
from linbayes.models.types import Array
from linbayes.results.display import Printable, Section, noted
from linbayes.results.labels import CI_PROB, interval, probabilities
from linbayes.results.prediction import Prediction, predict

if TYPE_CHECKING:
    import xarray as xr

    from linbayes.regression import Regression


class ApproximateFit(Printable):
    """A distribution over a model's parameters. One that is held at a single value has sd 0.

    Its arrays run over the weights and then the prior's scales.
    """

    _method: str

    def __init__(self, regression: "Regression") -> None:
        self._regression, self._model = regression, regression._model
        self._labels, self._n_coef = regression._labels, regression._model.statistics.n_coef

    @property
    def model(self) -> "Regression":
        """The model that this came from."""
        return self._regression

    @property
    def mean(self) -> "xr.Dataset":
        """The means of `w`, along `coef`, and of each unknown scale."""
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
        columns = dict(
            zip(["mean", "sd", *names], [*self._moments, *self._quantiles(ends)], strict=True)
        )
        values = np.array(list((columns | self._diagnostics()).values()))
        values = self._labels.joined(values[:, : self._n_coef], values[:, self._n_coef :])
        table = pd.DataFrame(values.T, self._labels.parameters, [*columns, *self._diagnostics()])
        return noted(table.dropna(subset="mean"), self._notes())

    def predict(self, new: Any, *, noise: bool = True, weights: Any = None) -> Prediction:
        """The distribution of a new observation at each row, or with ``noise=False`` of its mean.

        `weights` are as for `Posterior.predict`. An unseen group's effect is integrated over.
        """
        return predict(self._model, new, noise, weights, self._predict)

    @property
    @abstractmethod
    def _moments(self) -> tuple[Array, Array]:
        """Means and sds; NaN for a scale of which nothing is known."""

    @abstractmethod
    def _predict(self, batch: Batch, noise: bool) -> Distributions: ...

    def _quantiles(self, q: Array) -> Array:
        mean, sd = self._moments
        return np.asarray(mean + np.where(sd > 0, ndtri(q)[:, None], 0.0) * sd)

    def _diagnostics(self) -> dict[str, Array]:
        return {}

    def _notes(self) -> list[str]:
        return self._regression._notes()

    def _dataset(self, values: Array, leading: Mapping[str, Array] | None = None) -> "xr.Dataset":
        weights, scales = np.split(values, [self._n_coef], axis=-1)
        dataset = self._labels.dataset(weights, scales, leading)
        return dataset.drop_vars([name for name in dataset if dataset[name].isnull().all()])

    def _mixture(self, draws: Array, batch: Batch, noise: bool) -> Linear:
        """The prediction from parameters shaped (draw, parameter)."""
        problem, (weights, values) = self._model.problem, np.split(draws, [self._n_coef], axis=1)
        added = AddedVariance.of(problem, batch, noise)
        for needed in added.hyperparameters:
            if np.isnan(values[0, problem.hyperparameters.index(needed)]):
                raise ValueError(
                    f"This prediction needs {needed}, which the draws lack. If it has another name "
                    f"there, map it, as in names={{'s': '{needed.name}'}}."
                )
        with np.errstate(divide="ignore"):
            theta = problem.coordinates(values)
        rule = DrawsRule(problem, weights, np.where(np.isnan(theta), 0.0, theta))
        return Linear(rule, Combinations.of_rows(batch), added)

    def _sections(self) -> Sequence[Section]:
        return [f"{self._method} for {self._regression._title()}", self.summary(), *self._notes()]
