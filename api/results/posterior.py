"""The exact posterior, with labels."""

from collections.abc import Sequence
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linbayes.analytic.exact import Exact
from linbayes.analytic.leave_one_out import leave_one_out
from linbayes.analytic.mixture.distributions import Distributions, check_probabilities
from linbayes.analytic.prior_influence import prior_share, without_prior
from linbayes.models.data.batch import Batch
from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Seed
from linbayes.results.display import Printable, Section, noted
from linbayes.results.labels import CI_PROB, contrast_matrix, interval, probabilities
from linbayes.results.prediction import Prediction, predict

if TYPE_CHECKING:
    import xarray as xr

    from linbayes.regression import Regression
    from linbayes.results.target import Target

#: The summary points out a weight whose posterior keeps more of its prior variance than this.
PRIOR_SHARE = 0.5

#: And one that a prior of the user's has moved by more sds than this.
MOVED_SDS = 2


class Posterior(Printable):
    """The exact posterior of a `Regression`, from its `exact` method."""

    def __init__(self, model: "Regression", exact: Exact) -> None:
        self._regression, self._exact = model, exact
        self._model, self._labels = model._model, model._labels

    @property
    def model(self) -> "Regression":
        """The model that this came from."""
        return self._regression

    @property
    def mean(self) -> "xr.Dataset":
        """The means of `w`, along `coef`, and of each unknown scale; inf if one does not exist."""
        return self._labels.dataset(self._exact.weights.mean, self._exact.rule.moments[0])

    @property
    def sd(self) -> "xr.Dataset":
        """The standard deviations, laid out like `mean`."""
        return self._labels.dataset(self._exact.weights.sd, self._exact.rule.moments[1])

    @property
    def cov(self) -> "xr.DataArray":
        """The covariance of `w`, along `coef` and `coef2`."""
        import xarray as xr

        coords = {dim: self._labels.coef.rename(dim) for dim in ("coef", "coef2")}
        return xr.DataArray(self._exact.covariance.copy(), coords, tuple(coords), "cov")

    @property
    def log_evidence(self) -> float:
        """log p(y), with all its constants. An error under an improper prior."""
        if not self._model.problem.proper:
            raise ValueError(
                "The evidence is not defined under an improper prior (Flat, Jeffreys, or GPrior's "
                "intercept). Give proper priors, or use loo() or lb.compare."
            )
        return self._exact.log_evidence

    @property
    def error(self) -> float:
        """A cautious estimate of the error: in the log evidence, and in posterior sds."""
        return self._exact.error

    def quantile(self, q: float | Sequence[float] | Array) -> "xr.Dataset":
        """The marginal quantiles at a probability, or at several along `quantile`."""
        values, leading = probabilities(q)
        weights, scales = self._quantiles(values)
        pick = slice(None) if leading else 0
        return self._labels.dataset(weights[pick], scales[pick], leading)

    def summary(self, ci_prob: float = CI_PROB) -> pd.DataFrame:
        """The mean, the sd and an equal-tailed interval, a row for each parameter."""
        ends, names = interval(ci_prob)
        weights, scales = self._quantiles(ends)
        own = self._exact.weights
        values = self._labels.joined(
            np.vstack([own.mean, own.sd, weights]), np.vstack([*self._exact.rule.moments, scales])
        )
        table = pd.DataFrame(values.T, self._labels.parameters, ["mean", "sd", *names])
        return noted(table, self._notes())

    def predict(self, new: Any, *, noise: bool = True, weights: Any = None) -> Prediction:
        """The distribution of a new observation at each row, or with ``noise=False`` of its mean.

        `weights` are the new rows' precisions: a number, an array or a column name. After a fit
        with weights the noise needs them, and they default to the column that the fit named. An
        unseen group's effect is integrated over.
        """
        return predict(self._model, new, noise, weights, self._predict)

    def contrast(self, coefficients: Any) -> Prediction:
        """The distribution of Σ c_j · w_j, along `contrast`.

        Give c by position or by name, as in ``{"species[T.Gentoo]": 1, "species[T.Chinstrap]":
        -1}``. For several, give a matrix, or a dict or table with one for each label or row.
        """
        matrix, labels = contrast_matrix(coefficients, self._model.design.coef_names)
        complete = np.ones(len(labels), dtype=bool)
        return Prediction(self._exact.contrasts(matrix), complete, labels, "contrast")

    def draw(self, n: int = 1000, *, chains: int = 1, seed: Seed = None) -> "xr.DataTree":
        """`n` independent draws for each chain, laid out like those of `Regression.sample`."""
        require_counts(n=n, chains=chains)
        weights, theta = self._exact.draw(n * chains, np.random.default_rng(seed))
        scales = self._model.problem.report(theta).reshape(chains, n, theta.shape[1])
        return self._labels.tree(weights.reshape(chains, n, -1), scales)

    def loo(self) -> Any:
        """Exact leave-one-out cross-validation, as an ArviZ `ELPDData`.

        The scales are integrated anew for each row; the priors and transforms keep their
        full-data values. A row with a count stands for that many observations, left out one by one.
        """
        from linbayes.results.elpd import as_elpd_data

        return as_elpd_data(leave_one_out(self._exact, lambda: self._model.batches("loo()")))

    def target(self) -> "Target":
        """This posterior as a flat, unconstrained log density, for testing a sampler."""
        from linbayes.results.target import Target

        return Target(self)

    def save(self, path: str | PathLike[str], *, rows: bool = False) -> None:
        """Write one netCDF file for `lb.load`. It holds the rows only if asked to."""
        from linbayes.storage.format import save

        save(self, path, rows=rows)

    def _predict(self, batch: Batch, noise: bool) -> Distributions:
        return self._exact.predict(batch, noise)

    def _quantiles(self, q: Array) -> tuple[Array, Array]:
        check_probabilities(q)
        return self._exact.weights.quantile(q), self._exact.rule.quantile(q)

    def _notes(self) -> list[str]:
        names = self._model.design.names
        notes = self._regression._notes()
        led = prior_share(self._exact) > PRIOR_SHARE
        if self._model.priors.may_overrule and len(names) < self._model.statistics.n_rows:
            estimates, errors = without_prior(self._exact)
            mean, sd = self._exact.fixed_weights.mean, self._exact.fixed_weights.sd
            # A prior that is narrow has its own note, and moves a weight by many of its small sds.
            unit = np.where(led | np.isinf(errors), errors, np.minimum(sd, errors))
            if len(moved := np.flatnonzero(np.abs(mean - estimates) > MOVED_SDS * unit)):
                notes.append(
                    f"The prior moves {listing([names[j] for j in moved])} by over {MOVED_SDS} sd "
                    "from where the data put it. Check the prior's units, or compare the default."
                )
        if led.any():
            listed = listing([names[j] for j in np.flatnonzero(led)])
            notes.append(f"The prior, more than the data, determines {listed}.")
        return notes

    def _sections(self) -> Sequence[Section]:
        summary = self.summary()
        evidence = f"log evidence {self.log_evidence:.4f}, " if self._model.problem.proper else ""
        return [
            f"Exact posterior of {self._regression._title()}",
            summary,
            f"{evidence}numerical error below {self.error:.0e}",
            *summary.attrs["notes"],
        ]


def require_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, Integral):
            raise TypeError(f"{name} must be a whole number, not {count!r}.")
        if int(count) < 1:
            raise ValueError(f"{name} must be at least 1, not {count}.")
