"""The exact posterior of a PyMC or Bambi model, with its own names."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from linbayes.arguments import require_counts
from linbayes.models.types import Array, Indices, Seed
from linbayes.results.base import ExactResult
from linbayes.results.prediction import Prediction
from linbayes.results.user_model import rows
from linbayes.results.user_model.entries import Entries
from linbayes.results.user_model.labels import tree
from linbayes.results.variables import Variables

if TYPE_CHECKING:
    import bambi
    import pymc as pm

    from linbayes.analytic.user_model.exact import ModelExact
    from linbayes.results.elpd import ExactLoo
    from linbayes.results.user_model.target import ModelTarget


class ModelInternals(NamedTuple):
    exact: "ModelExact"
    title: str
    entries: Entries

    @classmethod
    def of(cls, exact: "ModelExact", title: str) -> "ModelInternals":
        return cls(exact, title, Entries(exact))

    @property
    def labels(self) -> Variables:
        return self.entries.labels


class ModelPosterior(ExactResult):
    """The exact posterior of a PyMC or Bambi model, from `lb.exact`.

    It holds the model's free variables and deterministics, under their own names and dims.
    """

    _exact: "ModelExact"

    def __init__(self, model: "pm.Model | bambi.Model", internals: ModelInternals) -> None:
        self._model, self.internals, self._labels = model, internals, internals.labels
        self._exact, self._title, self._entries = internals

    @property
    def model(self) -> "pm.Model | bambi.Model":
        """The model that this came from. Later changes to it do not reach this posterior."""
        return self._model

    @property
    def mcse(self) -> xr.Dataset:
        """The standard error of each mean that comes from draws, and 0 for one that is exact."""
        return self._dataset(self._entries.moments(self._labels.order)[2])

    def predict(
        self,
        new: Mapping[str, ArrayLike] | pd.DataFrame | None = None,
        *,
        noise: bool = True,
        var_name: str | None = None,
    ) -> Prediction:
        """The distribution of a new observation at each row, or with `noise=False` of its mean.

        `new` gives values by the names of the model's `pm.Data`; without it, the rows are the
        fitted ones. `var_name` picks one of several observed variables, or a deterministic. What is
        not Gaussian given the hyperparameters comes from independent draws, and has an `mcse`.
        """
        from linbayes.results.user_model.prediction import predict

        return predict(self._exact, new, noise, var_name)

    def loo(self, *, var_name: str | None = None) -> "ExactLoo":
        """Exact leave-one-out cross-validation, as an ArviZ `ELPDData`.

        Each entry of each observed variable, or of `var_name` alone, is left out in turn. Where
        that takes the posterior past its nodes, the model is fitted again.
        """
        from linbayes.results.elpd import as_elpd_data

        result = rows.leave_one_out(self._exact, var_name)
        found = as_elpd_data(result)
        found.notes = rows.notes(self._exact, result)
        return found

    def draw(self, n: int = 1000, *, chains: int = 1, seed: Seed = None) -> xr.DataTree:
        """`n` independent draws for each chain, laid out like those of the model's own sampler."""
        require_counts(n=n, chains=chains)
        points = self._exact.draw(n * chains, np.random.default_rng(seed))
        return tree(self._exact.reading, points.reshape(chains, n, -1))

    def target(self) -> "ModelTarget":
        """This posterior as a flat, unconstrained log density, for testing a sampler."""
        from linbayes.results.user_model.target import ModelTarget

        return ModelTarget(self._model, self._exact)

    @property
    def _moments(self) -> tuple[Array, Array]:
        mean, sd, _ = self._entries.moments(self._labels.order)
        return mean, sd

    def _quantiles(self, q: Array) -> Array:
        return self._entries.quantile(self._labels.order, q)

    def _marginals(self, places: Indices, q: Array) -> Array:
        return np.vstack([self._entries.moments(places)[:2], self._entries.quantile(places, q)])

    def _table(self, places: Indices, ci_prob: float) -> pd.DataFrame:
        table = super()._table(places, ci_prob)
        if self._entries.are_drawn(places).any():
            table["mcse"] = self._entries.moments(places)[2]
        return table

    @property
    def _unnormalised(self) -> str | None:
        return self._exact.reading.unnormalised

    def _notes(self) -> list[str]:
        return self._entries.notes()
