"""The base of every distribution over a regression's parameters, exact or approximate."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linbayes.analytic.exact import Exact
from linbayes.analytic.rules.rule import Nodes
from linbayes.arguments import require_flags
from linbayes.models.design.smooth import Smooth
from linbayes.models.types import Array, Indices
from linbayes.results.base import Result
from linbayes.results.display import Section, noted
from linbayes.results.internals import Internals
from linbayes.results.labels import CI_PROB, Labels
from linbayes.results.questions.predictor import Predictor
from linbayes.results.smooth_rows import like_neighbours
from linbayes.results.smooths import effective_degrees, plain_weights, smooth_notes, with_degrees
from linbayes.results.variables import Leading

if TYPE_CHECKING:
    import xarray as xr

    from linbayes.regression import Regression


class Fit(Predictor, Result):
    """Any Bayesian fit of a `Regression`, with `w` along `coef` and each unknown hyperparameter.

    Its moments and quantiles are NaN for a hyperparameter of which it knows nothing.
    """

    _labels: Labels

    def __init__(self, regression: "Regression", internals: Internals) -> None:
        self._regression, self.internals = regression, internals
        self._model, self._labels, self._title = internals.model, internals.labels, internals.title
        self._n_coef = internals.model.statistics.n_coef

    @property
    def model(self) -> "Regression":
        """The model that this came from."""
        return self._regression

    @property
    def edf(self) -> "xr.DataArray":
        """Each smooth's effective degrees of freedom, along `group`. A straight line has 1."""
        import xarray as xr

        names = pd.Index([smooth.name for smooth in self._edf], dtype=object)
        return xr.DataArray(np.array([*self._edf.values()]), {"group": names}, "group", "edf")

    def summary(
        self,
        ci_prob: float = CI_PROB,
        *,
        var_names: str | Sequence[str] | None = None,
        groups: bool = True,
    ) -> pd.DataFrame:
        """The mean, the sd and an equal-tailed interval, a row for each parameter.

        `var_names` picks variables such as "tau", single rows, terms such as "species" or "1|g",
        or a column for its terms. Unless its weights are picked, a smooth is the row of its sd,
        with its `edf`, and a grouping's effects print as one line. ``groups=False`` drops them.
        """
        require_flags(groups=groups)
        if var_names is not None:
            if not groups:
                raise ValueError("var_names picks the rows itself, so pass no groups=False.")
            return super().summary(ci_prob, var_names=var_names)
        if not groups:
            return noted(self._table(self._printed, ci_prob), self._notes())
        table = super().summary(ci_prob)
        if self._folded:
            table.attrs["folded"] = self._folded
            # Those of a season's fixed pattern start as its effects' do.
            names = (f"w[{name}]" for name in self._model.design.names)
            table.attrs["shown"] = [name for name in names if name.startswith(tuple(self._folded))]
        return table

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

    @property
    def _summarised(self) -> Indices:
        return self._with_scales(self._n_coef)

    @property
    def _printed(self) -> Indices:
        return self._with_scales(self._model.statistics.n_fixed)

    def _with_scales(self, count: int) -> Indices:
        """Those of the first `count` weights that are no smooth's, and the hyperparameters."""
        weights = plain_weights(self._model.design, count)
        return np.append(weights, self._labels.order[self._n_coef :])

    def _diagnostics(self) -> dict[str, Array]:
        """Further columns of the table, along the places."""
        return {}

    def _notes(self) -> list[str]:
        return [*self._model.notes, *self._smooth_notes]

    def _dataset(self, values: Array, leading: Leading | None = None) -> "xr.Dataset":
        dataset = super()._dataset(values, leading)
        if not np.isnan(values[..., self._n_coef :]).any():
            return dataset
        return dataset.drop_vars([name for name in dataset if dataset[name].isnull().all()])

    def _table(self, places: Indices, ci_prob: float) -> pd.DataFrame:
        table = super()._table(places, ci_prob)
        for name, values in self._diagnostics().items():
            table[name] = values[places]
        known = ~np.isnan(table.to_numpy()[:, 0])
        return with_degrees(table if known.all() else table.loc[known], self._edf)

    def _body(self) -> list[Section]:
        return [*super()._body(), *self._folded.values()]

    @property
    def _folded(self) -> dict[str, str]:
        """For each grouping, how its rows' labels start, and the line that stands for them."""
        return {
            f"w[{g.name}[": (
                f"{g.written}: {len(g.levels):,} effects, in summary(var_names={g.name!r})"
            )
            for g in self._model.design.groupings
        }
