"""The model that users describe."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, ClassVar, Literal

from numpy.typing import ArrayLike

from linbayes.analytic.choice import TOLERANCE
from linbayes.analytic.defaults import choose_defaults
from linbayes.analytic.exact import Exact
from linbayes.arguments import require_flags
from linbayes.files import as_data
from linbayes.inference.simulation.data import DenseRows, dense_rows
from linbayes.models.data.inputs import ColumnLike, DataLike, RowsLike
from linbayes.models.data.noise_columns import ErrorStructure, NoiseColumns
from linbayes.models.data.rows import Rows
from linbayes.models.design import from_arrays, from_formula
from linbayes.models.design.base import Design
from linbayes.models.model import Model, absorbed_grouping, describe_missing
from linbayes.models.prior_set import PriorSet
from linbayes.models.priors.correlated import LKJ
from linbayes.models.priors.fixed.overrides import Normal
from linbayes.models.priors.fixed.weights import Prior
from linbayes.models.priors.hyperparameters import ScaleLike
from linbayes.models.priors.hyperpriors import Flat, positive_number
from linbayes.models.types import Array, Indices, Seed
from linbayes.results.display import Printable, Section
from linbayes.results.internals import Internals
from linbayes.results.labels import Labels, WeightsLike
from linbayes.results.posterior import Posterior
from linbayes.results.prediction import Prediction
from linbayes.results.questions.rows import encode, predict

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm
    import xarray as xr
    from pytensor.tensor import TensorVariable

    from linbayes.models.related.relations import Relations
    from linbayes.results.approximations import EvidenceFit, MapFit, MonteCarloFit
    from linbayes.results.average import ModelAverage
    from linbayes.results.least_squares import LeastSquares
    from linbayes.results.sampled.opening import DrawsLike
    from linbayes.results.sampled.renaming import Names


class Regression(Printable):
    """A linear model with Gaussian noise, from a formula and a table.

    Parameters
    ----------
    formula
        Such as ``"y ~ x + species + (1|island)"``.
    data
        A table (pandas, Polars, Arrow, xarray, Dask or a dict), a file's path, `lb.read` of one,
        or a function that returns batches of rows.
    prior
        The prior on the weights: by default `Whitened`, unless the slopes crowd the rows. A dict
        such as ``{"x": lb.Normal(0, 5)}`` sets some weights' priors and leaves the rest.
    sigma, sigma2
        The noise's standard deviation, or its variance: a number, or a hyperprior on exactly
        that quantity. By default σ is exponential, with the spread of y as its mean.
    group_sd
        The standard deviation of the group effects: a number, a hyperprior, or a dict of those by
        term.
    group_corr
        The prior of the correlations in a term such as ``(x|g)``; ``lb.LKJ(1)`` by default.
    group_cov
        By a grouping's column, how its levels are related: a square data frame of their
        covariance, labelled by level; ``lb.Neighbours(pairs)``; or ``lb.Pedigree(table)``.
    length
        The length of a ``gp()``, given as `group_sd` is. By default it is log-normal, from about
        the distance between neighbouring sites to their span.
    weights, counts
        Precisions (row i has variance σ² / weight) and repeats, each an array or a column name.
    se
        Each row's noise sd, where that is known: an array or a column name.
    sigma_by
        A column whose levels each have a σ of their own, under the hyperprior `sigma`.
    errors
        ``lb.AR1(time, by=)``, for errors that are correlated in time; or
        ``lb.Unstructured(visit, by=)``, for any covariance among a subject's visits.
    """

    _habits: ClassVar[Mapping[str, str]] = {
        "fit": "Use model.exact() for the posterior, or model.sample() for MCMC draws.",
        **{
            name: f"Ask its posterior: model.exact().{name}()."
            for name in ("predict", "summary", "means", "slopes", "residuals", "r2", "loo", "save")
        },
    }

    def __init__(
        self,
        formula: str,
        data: DataLike,
        *,
        prior: Prior | Flat | Mapping[str, Normal] | None = None,
        sigma: ScaleLike = None,
        sigma2: ScaleLike = None,
        group_sd: ScaleLike = None,
        group_corr: LKJ | None = None,
        group_cov: "Mapping[str, pd.DataFrame | Relations] | None" = None,
        length: ScaleLike = None,
        weights: ColumnLike | None = None,
        counts: ColumnLike | None = None,
        se: ColumnLike | None = None,
        sigma_by: str | None = None,
        errors: ErrorStructure | None = None,
    ) -> None:
        if not isinstance(formula, str):
            raise TypeError(
                f"Regression takes a formula and then the data, not a {type(formula).__name__} "
                "first. For arrays, use Regression.from_arrays(X, y)."
            )
        noise = NoiseColumns.read(se, sigma_by, errors, weights, counts)
        design, rows = from_formula(
            formula,
            as_data(data),
            weights=noise.either(weights, se),
            counts=counts,
            noise=noise,
            group_cov=group_cov,
        )
        priors = PriorSet.read(design, prior, sigma, sigma2, group_sd, group_corr, length)
        self.internals = Internals(_fit(design, rows, priors))

    @classmethod
    def from_arrays(
        cls,
        X: RowsLike,
        y: ColumnLike,
        *,
        prior: Prior | Flat | Mapping[str, Normal] | None = None,
        sigma: ScaleLike = None,
        sigma2: ScaleLike = None,
        weights: ColumnLike | None = None,
        counts: ColumnLike | None = None,
    ) -> "Regression":
        """The model y = Xw + ε, with X as given. Its first column of ones is the intercept."""
        design, rows = from_arrays(X, y, weights=weights, counts=counts)
        priors = PriorSet.read(design, prior, sigma, sigma2, None)
        return regression_of(_fit(design, rows, priors), cls)

    @property
    def formula(self) -> str | None:
        """The formula as written; None for a model from arrays."""
        return self._model.design.formula

    @property
    def coef_names(self) -> tuple[str, ...]:
        """The fixed weights, then each grouping's effects."""
        return self._labels.coef_names

    @property
    def n_rows(self) -> int:
        """How many rows the model uses."""
        return self._model.statistics.n_rows

    @property
    def n_dropped(self) -> int:
        """How many rows were left out for a missing value."""
        return self._model.n_dropped

    @property
    def X(self) -> Array:
        """The rows as numbers, along `coef_names`: y = Xw + noise. A row with a count repeats."""
        return self._dense_rows.X

    @property
    def y(self) -> Array:
        """The response for each row of `X`, less any offset."""
        return self._dense_rows.y

    @property
    def weights(self) -> Array:
        """The precision of each row of `X`, whose noise has variance σ² / weight; 1 by default."""
        return self._dense_rows.weights

    def exact(self, *, tolerance: float = TOLERANCE) -> Posterior:
        """The posterior: in closed form if the scales are known, and else by quadrature.

        `tolerance` is the most error that is accepted in the integral over the hyperparameters, in
        posterior sds and in the log evidence. Where 1e-9 comes cheaply, the answer has that.
        """
        posterior = _posterior(self, positive_number(tolerance, "tolerance"))
        _ = posterior.internals.exact  # an error about the integral belongs to this call
        return posterior

    def sample(
        self,
        draws: int = 1000,
        *,
        chains: int = 4,
        tune: int | None = None,
        seed: Seed = None,
        form: Literal["tuned", "textbook"] = "tuned",
        progress: bool | None = None,
        log_likelihood: bool = False,
        log_prior: bool = False,
        posterior_predictive: bool = False,
    ) -> "xr.DataTree":
        """Draws by NUTS, ready for ArviZ.

        The tuned form costs the same for any number of rows; "textbook" samples `to_pymc`.
        Progress shows on long runs unless `progress` says otherwise. `log_likelihood` adds what
        ``az.loo`` needs, `log_prior` what ``az.psense`` needs, and `posterior_predictive` what
        predictive checks need.
        """
        from linbayes.sampling import sample

        return sample(
            self.internals, draws, chains=chains, tune=tune, seed=seed, form=form,
            progress=progress, log_likelihood=log_likelihood, log_prior=log_prior,
            posterior_predictive=posterior_predictive,
        )  # fmt: skip

    def to_pymc(self, *, likelihood: bool = True, **replacements: "TensorVariable") -> "pm.Model":
        """The textbook PyMC model on the raw rows, to sample or to extend.

        With ``likelihood=False`` it stops at the mean, for a likelihood of your own. A keyword
        such as ``sigma=`` or ``w=`` replaces that variable's prior by a PyMC ``.dist()``, or by
        a function that adds variables and returns a ``.dist()`` or an expression of them.
        """
        require_flags(likelihood=likelihood)
        from linbayes.models.pymc.build import on_rows

        return on_rows(self._model, likelihood, replacements).model

    def pymc_data(
        self, new: RowsLike, *, weights: ColumnLike | None = None, se: ColumnLike | None = None
    ) -> dict[str, Array | Indices]:
        """What ``pm.set_data`` needs to predict new rows with a model from `to_pymc`.

        `y_observed` is zeros, which only give its length. `weights` and `se` are as for `predict`.
        A missing value, or a group that the fit has not seen, is an error.
        """
        from linbayes.models.pymc.data import new_columns

        model, given = self._model, self._model.design.noise.either(weights, se)
        return new_columns(model, *encode(model.design, new, given, model.weighted))

    def update(
        self,
        rows: RowsLike,
        y: ColumnLike | None = None,
        *,
        weights: ColumnLike | None = None,
        counts: ColumnLike | None = None,
        se: ColumnLike | None = None,
    ) -> "Regression":
        """The model of the old rows and the new, in time that depends on the new ones alone.

        Default priors are chosen for all the rows; transforms keep what they first learned. `y` is
        for a model from arrays. After a fit with an array of weights, the new rows need `weights`,
        and likewise `se`. Under `AR1`, they must come after the old rows of their series.
        """
        given = self._model.design.noise.either(weights, se)
        model = self._model.update(as_data(rows), y, weights=given, counts=counts)
        if dropped := model.n_dropped - self.n_dropped:
            missing = Counter(model.missing) - Counter(self._model.missing)
            warnings.warn(describe_missing(dropped, missing), stacklevel=2)
        return regression_of(model, type(self))

    def prior_predictive(
        self,
        new: RowsLike,
        *,
        noise: bool = True,
        weights: ColumnLike | None = None,
        se: ColumnLike | None = None,
    ) -> Prediction:
        """The exact distribution of each new row's response before any data is seen."""
        prior = Exact(self._model.problem, observed=False)
        given = self._model.design.noise.either(weights, se)
        return predict(self._model, new, noise, given, prior.predict)

    def log_likelihood(self, w: WeightsLike, sigma: ArrayLike) -> "float | Array | xr.DataArray":
        """log p(y | w, σ), with `w` by name or along the last axis."""
        from linbayes.results.likelihood import log_likelihood

        self._model.design.noise.require_plain("log_likelihood()", "Use exact().target().")
        return log_likelihood(self.internals, w, sigma)

    def ols(self) -> "LeastSquares":
        """Least squares, with the classical tests and intervals. It ignores the priors."""
        from linbayes.results.least_squares import LeastSquares

        return LeastSquares(self.internals)

    def average(
        self, *, keep: str | Sequence[str] = (), beta_binomial: tuple[float, float] | None = None
    ) -> "ModelAverage":
        """The posterior averaged over every subset of the terms, under `GPrior` or `Whitened`.

        A category enters whole, and an interaction only with its margins. The terms in `keep`
        always stay. Subsets are equally likely, unless `beta_binomial` gives the shapes of a beta
        prior on the share of terms that enter.
        """
        from linbayes.results.average import ModelAverage

        return ModelAverage(self, keep, beta_binomial)

    def map(self) -> "MapFit":
        """The weights' mode, at the mode of the log scales, predicting as if it were the truth."""
        from linbayes.results.approximations import MapFit

        return MapFit(self)

    def evidence_framework(self) -> "EvidenceFit":
        """The weights' posterior with the unknown scales set to the maximum of the evidence."""
        from linbayes.results.approximations import EvidenceFit

        return EvidenceFit(self)

    def from_draws(self, draws: "DrawsLike", *, names: "Names | None" = None) -> "MonteCarloFit":
        """Summaries and predictions by Monte Carlo, from any draws that `lb.validate` takes."""
        from linbayes.results.approximations import MonteCarloFit

        return MonteCarloFit(self, draws, names)

    @cached_property
    def _dense_rows(self) -> DenseRows:
        return dense_rows(self._model)

    @property
    def _model(self) -> Model:
        return self.internals.model

    @property
    def _labels(self) -> Labels:
        return self.internals.labels

    def _sections(self) -> Sequence[Section]:
        model = self._model
        try:
            priors = model.used_priors.describe(model.design, model.statistics)
        except ValueError as error:  # ols() still works, so printing must
            priors = [str(error)]
        return [
            f"Regression {self.internals.title}",
            *(f"  {line}" for line in priors),
            *model.notes,
        ]


def load(path: str | PathLike[str]) -> Posterior:
    """The posterior that `Posterior.save` wrote. Nothing in the file is run as code.

    It predicts, validates draws and, through ``.model``, samples and updates as the original did.
    `loo` and `to_pymc` need a file saved with ``rows=True``.
    """
    from linbayes.storage.format import read

    model, tolerance = read(path)
    return _posterior(regression_of(model), tolerance)


def regression_of(model: Model, kind: type[Regression] = Regression) -> Regression:
    """The front of a model that is fitted already."""
    regression = kind.__new__(kind)
    regression.internals = Internals(model)
    return regression


def _posterior(regression: Regression, tolerance: float) -> Posterior:
    """It integrates when it is first asked, so a fit that is loaded to be updated never does."""
    own = regression.internals
    usual = tolerance == own.tolerance
    return Posterior(regression, own if usual else Internals(own.model, tolerance))


def _fit(design: Design, rows: Rows, priors: PriorSet) -> Model:
    model = Model.fit(design, rows, priors, choose_defaults, absorbed_grouping(design))
    if model.n_dropped:
        warnings.warn(describe_missing(model.n_dropped, model.missing), stacklevel=3)
    return model
