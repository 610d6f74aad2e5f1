"""The exact posterior as a scikit-learn regressor."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from linbayes.arguments import require_flags
from linbayes.estimator.fit import FittedState
from linbayes.models.design.arrays import ArrayDesign
from linbayes.models.prior_set import PriorSet
from linbayes.models.priors.fixed.scaled import Standardized
from linbayes.models.priors.fixed.weights import Prior
from linbayes.models.priors.hyperparameters import ScaleLike
from linbayes.models.priors.hyperpriors import Flat, HalfCauchy
from linbayes.models.statistics.factor import QRFactor
from linbayes.models.statistics.reduce import reduce_batch
from linbayes.models.statistics.tally import Tally
from linbayes.models.types import Array
from linbayes.results.posterior import Posterior

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import (
        assert_all_finite,
        check_array,
        check_is_fitted,
        validate_data,
    )
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "BayesianRegressor needs scikit-learn. Install it, or linbayes with its extra: "
        "linbayes[sklearn].",
        name="sklearn",
    ) from error

DEFAULT_PRIOR = Standardized(alpha=HalfCauchy(1))


class BayesianRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression with the noise and the amount of shrinkage integrated out exactly.

    Parameters
    ----------
    prior
        The prior on the weights, with the intercept first. The default,
        ``Standardized(alpha=HalfCauchy(1))``, learns α and needs no scaling of the features.
    sigma, sigma2
        The noise's standard deviation, or its variance, as in `Regression`.
    fit_intercept
        Whether to add an intercept.
    """

    def __init__(
        self,
        prior: Prior | Flat | None = None,
        *,
        sigma: ScaleLike = None,
        sigma2: ScaleLike = None,
        fit_intercept: bool = True,
    ) -> None:
        self.prior = prior
        self.sigma = sigma
        self.sigma2 = sigma2
        self.fit_intercept = fit_intercept

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit anew. As everywhere in scikit-learn, a weight of 2 is that row twice."""
        self.__dict__.pop("_fit", None)
        fit = self._fit_of(self._reduce(X, y, sample_weight, reset=True))
        fit.coefficients  # noqa: B018 - solve now, so that any error is raised by fit
        self._fit = fit
        return self

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The result is that of one `fit` to all of them, and none is kept."""
        first = not self.__sklearn_is_fitted__()
        factor = self._reduce(X, y, sample_weight, reset=first)
        self._fit = self._fit_of(factor if first else self._fit.factor.merge(factor))
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The predictive means, and if asked the standard deviations, noise included."""
        coef, intercept = self._fitted().coefficients
        rows = validate_data(self, X, reset=False)
        return self._fit.predictive(rows) if return_std else np.asarray(rows @ coef + intercept)

    @property
    def coef_(self) -> Array:
        """The posterior means. A constant feature gets 0, unless the prior is in raw units."""
        return self._fitted().coefficients[0]

    @property
    def intercept_(self) -> float:
        """The intercept's posterior mean."""
        return self._fitted().coefficients[1]

    @property
    def posterior_(self) -> Posterior:
        """The whole `Posterior`. It holds no rows."""
        return self._fitted().posterior

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def _fitted(self) -> FittedState:
        check_is_fitted(self)
        return self._fit

    def _fit_of(self, factor: QRFactor) -> FittedState:
        require_flags(fit_intercept=self.fit_intercept)
        prior = DEFAULT_PRIOR if self.prior is None else self.prior
        priors = PriorSet.read(None, prior, self.sigma, self.sigma2, None)
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        return FittedState(factor, names, priors, bool(self.fit_intercept))

    def _reduce(self, X: Any, y: Any, sample_weight: ArrayLike | None, reset: bool) -> QRFactor:
        # The factor shows a value that is not finite, so X needs no pass of its own for that.
        X, y = validate_data(self, X, y, reset=reset, y_numeric=True, ensure_all_finite=False)
        weights = None if sample_weight is None else _weights(sample_weight, len(X))
        _, rows = ArrayDesign(X.shape[1]).extend(X, np.asarray(y, np.float64), weights=weights)
        tally = Tally.of(rows, reduce_batch, None)
        if tally.n_dropped:
            assert_all_finite(X, input_name="X", estimator_name=type(self).__name__)
        if tally.statistics is None:
            raise ValueError("Every sample_weight is zero, so there is nothing to fit.")
        if weights is None:
            return tally.statistics.fixed
        # Repeats differ from precisions only in these totals, and need not be whole numbers here.
        return replace(
            tally.statistics.fixed,
            n=float(weights.sum()),
            log_precision=0.0,
            unweighted_response=None,
        )


def _weights(sample_weight: ArrayLike, n_rows: int) -> Array:
    values = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    values = check_array(
        values, ensure_2d=False, dtype=np.float64, ensure_non_negative=True,
        input_name="sample_weight",
    )  # fmt: skip
    if values.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {values.shape}, but X has {n_rows} rows.")
    return np.asarray(values)
