"""The exact posterior, with labels."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from linbayes.analytic.exact import Exact
from linbayes.analytic.explained import explained_shares
from linbayes.analytic.leave_one_out import leave_one_out
from linbayes.analytic.mixture.distributions import Multivariate
from linbayes.analytic.prior_influence import prior_share, without_prior
from linbayes.analytic.rules.rule import Need, Nodes
from linbayes.arguments import require_counts
from linbayes.models.data.batch import Batch
from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices, Seed
from linbayes.results.base import EXACT_HABITS, ExactResult
from linbayes.results.display import noted
from linbayes.results.fit import Fit
from linbayes.results.labels import CI_PROB, Contrasts, contrast_matrix, interval
from linbayes.results.panels import panel_notes
from linbayes.results.prediction import Predicted, Prediction
from linbayes.results.questions.predictor import FIT_HABITS
from linbayes.results.series import NO_FORECASTS, runs_in_time
from linbayes.results.variables import as_tree

if TYPE_CHECKING:
    import xarray as xr

    from linbayes.results.elpd import ExactLoo
    from linbayes.results.sampled.target import Target

#: The summary points out a weight whose posterior keeps more of its prior variance than this.
PRIOR_SHARE = 0.5

#: And one that a prior of the user's has moved by more sds than this.
MOVED_SDS = 2


class Posterior(Fit, ExactResult):
    """The exact posterior of a `Regression`, from its `exact` method.

    It holds the weights `w`, along `coef`, and each unknown hyperparameter.
    """

    _habits: ClassVar[Mapping[str, str]] = FIT_HABITS | EXACT_HABITS

    @property
    def _exact(self) -> Exact:  # type: ignore[override]
        return self.internals.exact

    @property
    def cov(self) -> "xr.DataArray":
        """The covariance of `w`, along `coef` and `coef2`."""
        return self._labels.covariance(self._exact.covariance.copy())

    def contrast(self, coefficients: Contrasts) -> Prediction:
        """The distribution of Σ c_j · w_j, along `contrast`.

        Give c by position or by name, as in ``{"species[T.Gentoo]": 1, "species[T.Chinstrap]":
        -1}``. For several, give a matrix, or a dict or table with one for each label or row.
        """
        matrix, labels = contrast_matrix(coefficients, self._labels.coef_names)
        complete = np.ones(len(labels), dtype=bool)
        return Prediction(Predicted(self._exact.contrasts(matrix), complete, labels, "contrast"))

    def draw(
        self,
        n: int = 1000,
        *,
        chains: int = 1,
        seed: Seed = None,
        log_likelihood: bool = False,
        log_prior: bool = False,
        posterior_predictive: bool = False,
        prior: bool = False,
        prior_predictive: bool = False,
    ) -> "xr.DataTree":
        """`n` independent draws for each chain, laid out like those of `Regression.sample`.

        Each flag adds ArviZ's group of that name, as there. `prior` adds as many draws of the
        prior, and `prior_predictive` those and a response for each.
        """
        from linbayes.results.sampled.draw_groups import Extras

        require_counts(n=n, chains=chains)
        extras = Extras(log_likelihood, log_prior, posterior_predictive, prior, prior_predictive)
        rows, rng = extras.rows(self._model, n * chains), np.random.default_rng(seed)
        weights, theta = self._exact.draw(n * chains, rng)
        return as_tree(extras.groups(self.internals, weights, theta, chains, rows, rng))

    def loo(self, by: str | None = None) -> "ExactLoo":
        """Exact leave-one-out cross-validation, as an ArviZ `ELPDData`.

        The scales are integrated anew for each row; the priors and transforms keep their
        full-data values. A row with a count stands for that many observations, left out one by one.
        With `by`, a column of the data, the rows that share its value are left out together.
        """
        from linbayes.results.elpd import as_elpd_data, by_group

        if by is None:
            found = as_elpd_data(leave_one_out(self._exact, lambda: self._model.together("loo()")))
        else:
            found = by_group(self._exact, self._model, by)
        found.notes = [NO_FORECASTS] * runs_in_time(self._model)
        return found

    def r2(self, ci_prob: float = CI_PROB, *, n: int = 4000, seed: Seed = 0) -> pd.DataFrame:
        """The Bayesian R², var(fit) / (var(fit) + var(residuals)), as a summary of one row.

        It comes from `n` independent draws, the same ones on every call. `mcse` is the error of its
        mean; that of an interval's end is about twice as large. The fit includes the group
        effects, an offset counts as taken from y, and the variances use the rows' weights.
        """
        require_counts(n=n)
        ends, names = interval(ci_prob)
        shares = explained_shares(self._exact, n, np.random.default_rng(seed))
        row = [shares.mean(), shares.std(), *np.quantile(shares, ends), shares.std() / np.sqrt(n)]
        return noted(pd.DataFrame([row], ["r2"], ["mean", "sd", *names, "mcse"]), ())

    def target(self) -> "Target":
        """This posterior as a flat, unconstrained log density, for testing a sampler."""
        from linbayes.results.sampled.target import Target

        return Target(self.model, self._labels, self._exact)

    def save(self, path: str | PathLike[str], *, rows: bool = False) -> None:
        """Write one netCDF file for `lb.load`. It holds the rows only if asked to."""
        from linbayes.storage.format import save

        design = self._model.design.with_like_neighbours(self._like_neighbours)
        save(replace(self._model, design=design), self.internals.tolerance, path, rows)

    def _predict(self, batch: Batch, noise: bool) -> Multivariate:
        return self._exact.predict(batch, noise)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        weights, (means, sds) = self._exact.weights, self._exact.rule.moments
        return np.append(weights.mean, means), np.append(weights.sd, sds)

    @property
    def _scales(self) -> tuple[Exact, Nodes]:
        """The shortest nodes, since degrees of freedom are wanted to a decimal or two."""
        rule = self._exact.rule
        nodes = rule.nodes(Need.MOMENTS)
        return self._exact, next(rule.shorter(nodes, self._n_coef), nodes)

    def _quantiles(self, q: Array) -> Array:
        return np.hstack([self._exact.weights.quantile(q), self._exact.rule.quantile(q)])

    def _marginals(self, places: Indices, q: Array) -> Array:
        """The weights must come first."""
        own, rule = self._exact.weights, self._exact.rule
        weights, scales = places[places < self._n_coef], places[places >= self._n_coef]
        if not np.array_equal(weights, np.arange(self._n_coef)):
            own = own.take(weights)
        of_weights = np.empty((2 + len(q), 0))
        if len(weights):
            of_weights = np.vstack([own.mean, own.sd, own.quantile(q)])
        of_scales = np.vstack([*rule.moments, rule.quantile(q)])
        return np.hstack([of_weights, of_scales[:, scales - self._n_coef]])

    @property
    def _unnormalised(self) -> str | None:
        if self._model.problem.proper:
            return None
        return (
            "under an improper prior (Flat, Jeffreys, or GPrior's intercept). Give proper priors, "
            "or use loo() or lb.compare."
        )

    @cached_property
    def _noise_notes(self) -> list[str]:
        problem = self._model.problem
        if not problem.noise.correlated:
            return panel_notes(self._model, self._exact)
        means, sds = (each[problem.noise_places] for each in self._exact.rule.moments)
        return problem.noise.posterior_notes(means, sds)

    def _notes(self) -> list[str]:
        names = self._model.design.names
        notes = super()._notes() + self._noise_notes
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
