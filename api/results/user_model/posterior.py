"""The exact posterior of a PyMC or Bambi model, with its own names."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from linbayes.arguments import require_counts
from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices, Seed
from linbayes.results.base import ExactResult
from linbayes.results.user_model.labels import ModelVariables, tree

if TYPE_CHECKING:
    import bambi
    import pymc as pm

    from linbayes.analytic.user_model.exact import ModelExact
    from linbayes.results.user_model.target import ModelTarget


class ModelInternals(NamedTuple):
    exact: "ModelExact"
    title: str


class ModelPosterior(ExactResult):
    """The exact posterior of a PyMC or Bambi model, from `lb.exact`.

    It holds the model's free variables and deterministics, under their own names and dims.
    """

    _exact: "ModelExact"

    def __init__(self, model: "pm.Model | bambi.Model", internals: ModelInternals) -> None:
        self._model, self.internals, (self._exact, self._title) = model, internals, internals
        shown = {v: at for v, at in self._exact.places.items() if not v.hidden}
        self._labels = ModelVariables(shown)
        #: The entry of the exact posterior at each place.
        self._entries = np.concatenate([np.arange(0), *shown.values()])

    @property
    def model(self) -> "pm.Model | bambi.Model":
        """The model that this came from. Later changes to it do not reach this posterior."""
        return self._model

    def draw(self, n: int = 1000, *, chains: int = 1, seed: Seed = None) -> xr.DataTree:
        """`n` independent draws for each chain, laid out like those of the model's own sampler."""
        require_counts(n=n, chains=chains)
        points = self._exact.draw(n * chains, np.random.default_rng(seed))
        return tree(self._exact.reading, points.reshape(chains, n, -1))

    def target(self) -> "ModelTarget":
        """This posterior as a flat, unconstrained log density, for testing a sampler."""
        from linbayes.results.user_model.target import ModelTarget

        return ModelTarget(self._model, self._exact)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self._exact.moments(self._entries)

    def _quantiles(self, q: Array) -> Array:
        return self._exact.quantile(self._entries, q)

    def _marginals(self, places: Indices, q: Array) -> Array:
        entries = self._entries[places]
        every = np.array_equal(entries, self._entries)
        moments = self._moments if every else self._exact.moments(entries)
        return np.vstack([*moments, self._exact.quantile(entries, q)])

    @property
    def _unnormalised(self) -> str | None:
        return self._exact.reading.unnormalised

    def _notes(self) -> list[str]:
        variables = self._exact.reading.variables
        if others := [v.name for v in variables if v.depends == "otherwise" and not v.hidden]:
            return [f"Not linear in the Gaussian variables, so only in draw(): {listing(others)}."]
        return []
