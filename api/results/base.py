"""The base of every distribution over a model's parameters, exact or approximate."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linbayes.analytic.exact import Exact
from linbayes.analytic.mixture.distributions import check_probabilities
from linbayes.analytic.rules.rule import Nodes
from linbayes.models.design.smooth import Smooth
from linbayes.models.types import Array, Indices
from linbayes.results.display import noted, shown_rows
from linbayes.results.internals import Internals
from linbayes.results.labels import CI_PROB, interval, probabilities
from linbayes.results.questions.predictor import Predictor
from linbayes.results.smooth_rows import like_neighbours
from linbayes.results.smooths import effective_degrees, plain_weights, smooth_notes, with_degrees

if TYPE_CHECKING:
    import xarray as xr

    from linbayes.regression import Regression


class Result(Predictor):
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

    @property
    def edf(self) -> "xr.DataArray":
        """Each smooth's effective degrees of freedom, along `group`. A straight line has 1."""
        import xarray as xr

        names = pd.Index([smooth.name for smooth in self._edf], dtype=object)
        return xr.DataArray(np.array([*self._edf.values()]), {"group": names}, "group", "edf")

    def quantile(self, q: float | Sequence[float] | Array) -> "xr.Dataset":
        """The marginal quantiles at a probability, or at several along `quantile`."""
        values, leading = probabilities(q)
        check_probabilities(values)
        found = self._quantiles(values)
        return self._dataset(found if leading else found[0], leading)

    def summary(
        self, ci_prob: float = CI_PROB, *, var_names: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The mean, the sd and an equal-tailed interval, a row for each parameter.

        `var_names` picks variables such as "tau", terms such as "species" or "1|g", or single rows.
        Unless its weights are picked, a smooth is the row of its sd, with its `edf`.
        """
        places = self._with_scales(plain_weights(self._model.design, self._n_coef))
        if var_names is not None:
            places = np.array(self._labels.select(var_names, "var_names"))
        table = self._table(places, ci_prob)
        if var_names is not None and len(table) < len(places):
            raise ValueError(f"This result does not hold all of {var_names!r}. See its summary().")
        return noted(table, self._notes())

    @property
    @abstractmethod
    def _moments(self) -> tuple[Array, Array]:
        """Means and sds; NaN for a hyperparameter of which nothing is known."""

    @abstractmethod
    def _quantiles(self, q: Array) -> Array:
        """Shaped (probability, parameter)."""

    @property
    def _scales(self) -> tuple[Exact, Nodes] | None:
        """Nodes that stand for θ, and a posterior that has the Gaussians there; None if unknown."""
        return None

    @cached_property
    def _edf(self) -> dict[Smooth, float]:
        scales = self._scales if self._model.design.smooths else None
        return {} if scales is None else effective_degrees(self._model, *scales)

    @cached_property
    def _smooth_notes(self) -> list[str]:
        return smooth_notes(self._model, self._edf, self._like_neighbours)

    @cached_property
    def _like_neighbours(self) -> Mapping[str, float]:
        scales = self._scales if self._model.design.smooths else None
        return {} if scales is None else like_neighbours(self._model, scales[0])

    def _marginals(self, weights: Indices, q: Array) -> Array:
        """Rows of means, sds and quantiles, over some `weights` and then the hyperparameters."""
        return np.vstack([*self._moments, self._quantiles(q)])[:, self._with_scales(weights)]

    def _with_scales(self, weights: Indices) -> Indices:
        return np.append(weights, self._n_coef + np.arange(len(self._labels.hyperparameters)))

    def _diagnostics(self) -> dict[str, Array]:
        return {}

    def _notes(self) -> list[str]:
        return [*self._model.notes, *self._smooth_notes]

    def _table(self, places: Indices, ci_prob: float) -> pd.DataFrame:
        """The rows of the parameters at some places, the weights first."""
        ends, names = interval(ci_prob)
        check_probabilities(ends)
        labels, weights = self._labels, places[places < self._n_coef]
        own, extra = self._with_scales(weights), self._diagnostics()
        values = np.vstack([self._marginals(weights, ends), *(v[own] for v in extra.values())])
        values = np.vstack([values, np.isin(own, places)])
        values = labels.joined(values[:, : len(weights)], values[:, len(weights) :])
        rows = labels.rows(weights.tolist())
        table = pd.DataFrame(values[:-1].T, rows, ["mean", "sd", *names, *extra])
        table = table.take(np.flatnonzero((values[-1] > 0) & ~np.isnan(values[0])))
        return with_degrees(table, self._edf)

    def _printed_table(self, ci_prob: float = CI_PROB) -> pd.DataFrame:
        """The fixed weights and the scales; of too many, only those that will show."""
        fixed = plain_weights(self._model.design, self._model.statistics.n_fixed)
        places = np.append(fixed, self._n_coef + self._labels.scale_order)
        return self._table(places[shown_rows(len(places))], ci_prob)

    def _grouping_lines(self) -> list[str]:
        return [
            f"({g.name}): {len(g.levels):,} effects, in summary(var_names={g.name!r})"
            for g in self._model.design.groupings
        ]

    def _dataset(self, values: Array, leading: Mapping[str, Array] | None = None) -> "xr.Dataset":
        weights, scales = values[..., : self._n_coef], values[..., self._n_coef :]
        dataset = self._labels.dataset(weights, scales, leading)
        if not np.isnan(scales).any():
            return dataset
        return dataset.drop_vars([name for name in dataset if dataset[name].isnull().all()])
