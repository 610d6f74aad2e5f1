"""What the scikit-learn estimator has learned: a factor, and the posterior that follows from it."""

import warnings
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from linbayes.analytic.defaults import choose_defaults
from linbayes.models.data.batch import Batch
from linbayes.models.data.rows import batch_length
from linbayes.models.design.arrays import ArrayDesign
from linbayes.models.model import Model
from linbayes.models.prior_set import PriorSet
from linbayes.models.priors.fixed.scaled import DefaultPrior, ScaledPrior
from linbayes.models.priors.fixed.weights import Gaussian, GPrior
from linbayes.models.priors.hyperpriors import Flat
from linbayes.models.statistics.factor import QRFactor
from linbayes.models.statistics.factor_columns import select_columns, with_intercept
from linbayes.models.types import Array, Indices
from linbayes.regression import regression_of
from linbayes.results.posterior import Posterior

#: Where the fit is perfect σ has no posterior, and is held at this share of the size of y.
NOISE_FLOOR = 1e-6

SCALED = ScaledPrior | DefaultPrior


@dataclass(frozen=True, eq=False)
class FittedState:
    """Nothing is solved until it is asked for, so a run of `partial_fit` only merges factors."""

    factor: QRFactor
    """Of the features as they came. A constant one may yet vary in a later batch."""
    names: tuple[str, ...] | None
    priors: PriorSet
    intercept: bool

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def kept(self) -> Indices:
        """The features in the model. A prior that is scaled by their spread needs them to vary."""
        if self.intercept and isinstance(self.priors.weights, SCALED | GPrior | Flat):
            return np.flatnonzero(self.factor.varies[:-1])
        return np.arange(self.factor.n_fixed)

    @cached_property
    def posterior(self) -> Posterior:
        factor = select_columns(self.factor, self.kept)
        if self.intercept:
            factor = with_intercept(factor)
        model = Model(self._design(), factor, self.priors, choose_defaults)
        try:
            return regression_of(model).exact()
        except ValueError:
            if self.priors.sigma is not None or not _fits_perfectly(factor, self.intercept):
                raise
        return regression_of(replace(model, priors=self._noise_free_priors())).exact()

    @cached_property
    def coefficients(self) -> tuple[Array, float]:
        """The posterior means: one for each feature, and the intercept's."""
        mean, coef = self.posterior.internals.exact.weights.mean, np.zeros(self.factor.n_fixed)
        coef[self.kept] = mean[int(self.intercept) :]
        return coef, float(mean[0]) if self.intercept else 0.0

    def predictive(self, X: Array) -> tuple[Array, Array]:
        """The means and the standard deviations."""
        exact, first = self.posterior.internals.exact, int(self.intercept)
        kept = slice(None) if len(self.kept) == X.shape[1] else self.kept
        (mean, sd), step = np.empty((2, len(X))), batch_length(X.shape[1]) // 8 + 64
        block = np.ones((min(step, len(X)), first + len(self.kept)))
        for start in range(0, len(X), step):
            rows = X[start : start + step, kept]
            block[: len(rows), first:] = rows
            found = exact.predict(Batch(block[: len(rows)]), noise=True)
            mean[start : start + step], sd[start : start + step] = found.mean, found.sd
        return mean, sd

    def _design(self) -> ArrayDesign:
        names = [self.names[j] if self.names else f"x{j}" for j in self.kept.tolist()]
        if self.intercept:
            names.insert(0, "(Intercept)" if "Intercept" in names else "Intercept")
        return ArrayDesign(len(names), tuple(names), 0 if self.intercept else None)

    def _noise_free_priors(self) -> PriorSet:
        if self.factor.n_rows == 1:
            raise ValueError(
                "1 sample cannot tell the size of the noise. Fit more rows, or give sigma= and a "
                "prior in raw units, such as prior=lb.Isotropic(alpha=1)."
            )
        sd, size = float(self.factor.sd[-1]), abs(float(self.factor.mean[-1])) or 1.0
        if self.factor.varies[-1]:
            return replace(self.priors, sigma=NOISE_FLOOR * max(sd, NOISE_FLOOR * size))
        warnings.warn("y is constant, so it is predicted with no uncertainty.", stacklevel=2)
        priors = replace(self.priors, sigma=NOISE_FLOOR * size)
        scaled_by_size = not self.intercept and self.factor.mean[-1] != 0
        if scaled_by_size or not isinstance(priors.weights, SCALED):
            return priors
        # The default prior's limit as sd(y) goes to zero.
        mean = {self._design().names[0]: self.factor.mean[-1]} if self.intercept else 0.0
        return replace(priors, weights=Gaussian(mean, sd=NOISE_FLOOR**2 * size))


def _fits_perfectly(factor: QRFactor, intercept: bool) -> bool:
    """Whether least squares leaves no more of y than the floor."""
    rows = factor.rows_about(factor.mean * intercept)
    norms = np.linalg.norm(rows, axis=0)
    X, y = rows[:, :-1] / np.where(norms > 0, norms, 1.0)[:-1], rows[:, -1]
    residual = np.linalg.norm(y - X @ np.linalg.lstsq(X, y)[0])
    return bool(residual <= NOISE_FLOOR * norms[-1] + factor.rounding[-1])
