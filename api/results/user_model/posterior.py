"""The exact posterior of a PyMC or Bambi model, with its own names."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from linbayes.analytic.mixture.distributions import check_probabilities
from linbayes.arguments import require_counts
from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices, Seed
from linbayes.results.display import Printable, Section, noted, shown_rows
from linbayes.results.labels import CI_PROB, interval, probabilities
from linbayes.results.user_model import labels

if TYPE_CHECKING:
    import bambi
    import pymc as pm

    from linbayes.analytic.user_model.exact import ModelExact
    from linbayes.results.user_model.target import ModelTarget


class ModelInternals(NamedTuple):
    exact: "ModelExact"
    title: str


class ModelPosterior(Printable):
    """The exact posterior of a PyMC or Bambi model, from `lb.exact`.

    It holds the model's free variables and deterministics, under their own names and dims.
    """

    def __init__(self, model: "pm.Model | bambi.Model", internals: ModelInternals) -> None:
        self._model, self.internals, self._exact = model, internals, internals.exact
        self._places = {v: at for v, at in self._exact.places.items() if not v.hidden}
        self._index = np.concatenate([np.arange(0), *self._places.values()])

    @property
    def model(self) -> "pm.Model | bambi.Model":
        """The model that this came from. Later changes to it do not reach this posterior."""
        return self._model

    @property
    def mean(self) -> xr.Dataset:
        """The means; inf where one does not exist."""
        return self._dataset(self._moments[0])

    @property
    def sd(self) -> xr.Dataset:
        """The standard deviations, laid out like `mean`."""
        return self._dataset(self._moments[1])

    @property
    def log_evidence(self) -> float:
        """The log of the integral of the model's density, Potentials included.

        An error under a prior that is improper, or that PyMC does not normalise.
        """
        if obstacle := self._exact.reading.unnormalised:
            raise ValueError(f"The evidence is not defined {obstacle}")
        return self._exact.log_evidence

    @property
    def error(self) -> float:
        """A cautious estimate of the error: in the log evidence, and in posterior sds."""
        return self._exact.error

    def quantile(self, q: float | Sequence[float] | Array) -> xr.Dataset:
        """The marginal quantiles at a probability, or at several along `quantile`.

        That is `quantile_` in a model that has a dimension or a variable named `quantile`.
        """
        values, leading = probabilities(q)
        check_probabilities(values)
        found = self._exact.quantile(self._index, values)
        return self._dataset(found if leading else found[0], leading)

    def summary(self, ci_prob: float = CI_PROB) -> pd.DataFrame:
        """The mean, the sd and an equal-tailed interval, a row for each entry."""
        return noted(self._table(ci_prob, np.arange(len(self._index))), self._notes())

    def draw(self, n: int = 1000, *, chains: int = 1, seed: Seed = None) -> xr.DataTree:
        """`n` independent draws for each chain, laid out like those of the model's own sampler."""
        require_counts(n=n, chains=chains)
        points = self._exact.draw(n * chains, np.random.default_rng(seed))
        return labels.tree(self._exact.reading, points.reshape(chains, n, -1))

    def target(self) -> "ModelTarget":
        """This posterior as a flat, unconstrained log density, for testing a sampler."""
        from linbayes.results.user_model.target import ModelTarget

        return ModelTarget(self._model, self._exact)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self._exact.moments(self._index)

    def _dataset(self, values: Array, leading: Mapping[str, Array] | None = None) -> xr.Dataset:
        parts = np.split(values, np.cumsum([each.size for each in self._places]), axis=-1)
        return labels.dataset(dict(zip(self._places, parts, strict=False)), leading)

    def _table(self, ci_prob: float, rows: Indices) -> pd.DataFrame:
        (ends, names), index = interval(ci_prob), self._index[rows]
        check_probabilities(ends)
        moments = self._moments if len(rows) == len(self._index) else self._exact.moments(index)
        values = np.vstack([*moments, self._exact.quantile(index, ends)])
        every = [label for each in self._places for label in each.labels]
        return pd.DataFrame(values.T, [every[j] for j in rows], ["mean", "sd", *names])

    def _notes(self) -> list[str]:
        variables = self._exact.reading.variables
        if others := [v.name for v in variables if v.depends == "otherwise" and not v.hidden]:
            return [f"Not linear in the Gaussian variables, so only in draw(): {listing(others)}."]
        return []

    def _sections(self) -> Sequence[Section]:
        defined = not self._exact.reading.unnormalised
        evidence = f"log evidence {self.log_evidence:.4f}, " if defined else ""
        return [
            f"Exact posterior of {self.internals.title}",
            self._table(CI_PROB, shown_rows(len(self._index))),
            f"{evidence}numerical error below {self.error:.0e}",
            *self._notes(),
        ]
