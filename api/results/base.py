"""What every distribution over a model's variables offers, and what an exact one adds.

A kind of result gives its table of variables, and its moments and quantiles along that table's
places. The datasets, the summary and the printing follow from those.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NoReturn

import numpy as np
import pandas as pd

from linbayes.analytic.exact import Integrated
from linbayes.analytic.mixture.distributions import check_probabilities
from linbayes.models.types import Array, Indices
from linbayes.results.display import Printable, Section, noted, shown_rows
from linbayes.results.labels import CI_PROB, interval, probabilities
from linbayes.results.variables import Leading, Variables

if TYPE_CHECKING:
    import xarray as xr

_NO_DRAWS = (
    "It is exact, and holds no draws. Give ArviZ posterior.draw() or the draws of a sampler, or "
    "use posterior.summary()."
)

EXACT_HABITS = {
    **dict.fromkeys(("posterior", "children", "groups", "data_vars"), _NO_DRAWS),
    "sample": "Use .draw() for independent draws, or sample its .model for MCMC.",
}


class Result(Printable):
    """A distribution over a model's variables. One that is held at a single value has sd 0."""

    _labels: Variables

    @property
    def mean(self) -> "xr.Dataset":
        """The mean of each variable, along its own dims; inf where one does not exist."""
        return self._dataset(self._moments[0])

    @property
    def sd(self) -> "xr.Dataset":
        """The standard deviations, laid out like `mean`."""
        return self._dataset(self._moments[1])

    def quantile(self, q: float | Sequence[float] | Array) -> "xr.Dataset":
        """The marginal quantiles at a probability, or at several along `quantile`.

        That is `quantile_` in a model that has a dimension or a variable named `quantile`.
        """
        values, leading = probabilities(q)
        check_probabilities(values)
        found = self._quantiles(values)
        return self._dataset(found if leading else found[0], leading)

    def summary(
        self, ci_prob: float = CI_PROB, *, var_names: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The mean, the sd and an equal-tailed interval, a row for each parameter.

        `var_names` picks variables such as "tau", or single rows.
        """
        if var_names is None:
            return noted(self._table(self._summarised, ci_prob), self._notes())
        places = np.array(self._labels.select(var_names, "var_names"), dtype=np.intp)
        table = self._table(self._labels.by_variable(places), ci_prob)
        if len(table) < len(places):
            raise ValueError(f"This result does not hold all of {var_names!r}. See its summary().")
        return noted(table, self._notes())

    @property
    @abstractmethod
    def _moments(self) -> tuple[Array, Array]:
        """The means and the sds, along the places."""

    @abstractmethod
    def _quantiles(self, q: Array) -> Array:
        """Shaped (probability, place)."""

    def _marginals(self, places: Indices, q: Array) -> Array:
        """Rows of means, sds and quantiles at some places, which may cost less than at all."""
        return np.vstack([*self._moments, self._quantiles(q)])[:, places]

    @property
    def _summarised(self) -> Indices:
        """The places that a summary has unasked."""
        return self._labels.order

    @property
    def _printed(self) -> Indices:
        return self._summarised

    def _notes(self) -> list[str]:
        return []

    def _dataset(self, values: Array, leading: Leading | None = None) -> "xr.Dataset":
        return self._labels.dataset(values, leading)

    def _table(self, places: Indices, ci_prob: float) -> pd.DataFrame:
        ends, names = interval(ci_prob)
        check_probabilities(ends)
        values = self._marginals(places, ends)
        return pd.DataFrame(values.T, self._labels.rows(places), ["mean", "sd", *names])

    def _body(self) -> list[Section]:
        """What prints below the title. Of too many rows, only those that show are worked out."""
        return [self._table(self._printed[shown_rows(len(self._printed))], CI_PROB)]


class ExactResult(Result):
    """The exact posterior of any kind of model."""

    _exact: Integrated
    _title: str

    _habits: ClassVar[Mapping[str, str]] = EXACT_HABITS

    def __getitem__(self, group: object) -> NoReturn:
        """ArviZ asks for a group of draws."""
        raise TypeError(f"A {type(self).__name__} has no {group!r}. {_NO_DRAWS}")

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        """ArviZ asks for an array of draws. Only pandas and NumPy ask for one of objects."""
        if np.dtype(object) != dtype:
            raise TypeError(f"A {type(self).__name__} is not an array. {_NO_DRAWS}")
        return np.fromiter([self], object).reshape(())

    @property
    def log_evidence(self) -> float:
        """log p(y), with all its constants and any Potentials.

        An error under a prior that is improper, or that PyMC does not normalise.
        """
        if self._unnormalised:
            raise ValueError(f"The evidence is not defined {self._unnormalised}")
        return self._exact.log_evidence

    @property
    def error(self) -> float:
        """A cautious estimate of the error: in the log evidence, and in posterior sds."""
        return self._exact.error

    @property
    @abstractmethod
    def _unnormalised(self) -> str | None:
        """Why there is no evidence, with the way out; None if there is one."""

    def _sections(self) -> Sequence[Section]:
        return [*self._framed(*self._body()), *self._notes()]

    def _framed(self, *body: Section) -> list[Section]:
        """A table between the posterior's title and its evidence."""
        evidence = "" if self._unnormalised else f"log evidence {self.log_evidence:.4f}, "
        return [
            f"Exact posterior of {self._title}",
            *body,
            f"{evidence}numerical error below {self.error:.0e}",
        ]
