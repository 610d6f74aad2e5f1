"""The frequentist answer, with labels."""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import fdtrc

from linbayes.analytic import least_squares
from linbayes.analytic.least_squares import Solution
from linbayes.analytic.mixture.distributions import Multivariate
from linbayes.arguments import as_names, pick
from linbayes.models.data.batch import Batch
from linbayes.models.priors.fixed.by_name import snapshot
from linbayes.models.types import Array
from linbayes.results.display import Section, noted
from linbayes.results.internals import Internals
from linbayes.results.labels import CI_PROB, Contrasts, contrast_matrix, interval
from linbayes.results.questions.predictor import Predictor

if TYPE_CHECKING:
    import xarray as xr


class FTest(NamedTuple):
    """An F statistic, its p-value, and the degrees of freedom of its numerator and denominator."""

    statistic: float
    p_value: float
    df_num: int
    df_den: int


class LeastSquares(Predictor):
    """The maximum-likelihood fit of a `Regression`, from its `ols` method.

    It respects `weights` and `counts`, and ignores the priors, a known σ among them. A group term
    is refused, since a group effect is defined by its prior. A prediction is a Student t, whose
    quantiles end prediction intervals, or with ``noise=False`` confidence intervals for the mean.
    """

    def __init__(self, internals: Internals) -> None:
        design = internals.model.design
        design.require_fixed(
            "ols()",
            "To keep it, use exact(), or for REML evidence_framework() under prior=lb.Flat().",
        )
        if design.noise.known:
            raise ValueError(
                "ols() estimates sigma, so it cannot go with se=, which gives the noise in full. "
                "For the inverse-variance estimates, use exact() under prior=lb.Flat(); for errors "
                "known but for a factor, give weights= of 1 / se**2."
            )
        self.internals, self._design = internals, design
        self._solution = Solution(
            internals.model.statistics.fixed, design.intercept, lambda: design.names
        )

    @property
    def coef(self) -> "xr.DataArray":
        """The estimates, along `coef`."""
        return self.internals.labels.vector(self._solution.coef)

    @property
    def se(self) -> "xr.DataArray":
        """Their standard errors."""
        return self.internals.labels.vector(self._solution.student(self._identity).scale)

    @property
    def cov(self) -> "xr.DataArray":
        """Their estimated covariance, along `coef` and `coef2`."""
        root = self.sigma * self._solution.spread(self._identity)
        return self.internals.labels.covariance(root.T @ root)

    @property
    def rss(self) -> float:
        """The weighted sum of squared residuals; 0 if they are only rounding error."""
        return self._solution.rss

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom, N − rank X, with repeats counted in N."""
        return round(self._solution.freedom)

    @property
    def sigma(self) -> float:
        """The root of the unbiased estimate of the noise variance, RSS / (N − rank X)."""
        return self._solution.sigma

    @property
    def sigma_ml(self) -> float:
        """The root of the maximum-likelihood estimate, RSS / N, which is biased low."""
        return math.sqrt(self.rss / self._solution.factor.n)

    @property
    def log_likelihood(self) -> float:
        """The maximum of the log-likelihood; inf for a perfect fit."""
        if not self.rss:
            return math.inf
        return float(least_squares.log_likelihood(self._solution.factor, self.rss, self.sigma_ml))

    @property
    def r_squared(self) -> float:
        """The share of y's variance that is explained; of its mean square, with no constant."""
        explained = self._solution.explained_squares
        if not explained + self.rss:
            raise ValueError(f"R² is not defined: {self._design.response} does not vary.")
        return explained / (explained + self.rss)

    @property
    def r_squared_adjusted(self) -> float:
        """R² with both sums of squares divided by their degrees of freedom."""
        solution = self._solution
        freedom = solution.factor.n - solution.spans_constant
        if self.r_squared == 1:
            return 1.0
        return 1 - (1 - self.r_squared) * freedom / solution.freedom

    def summary(
        self, ci_prob: float = CI_PROB, *, var_names: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Each weight's estimate, standard error, t test against 0 and confidence interval.

        `var_names` picks terms, or single rows.
        """
        table = self._t_table(self._identity, 0.0, ci_prob)
        table.index = pd.Index([f"w[{name}]" for name in self._design.names])
        if var_names is not None:
            table = table.iloc[sorted(self._columns(var_names, "var_names").values())]
        return noted(table, self.internals.model.notes)

    def t_test(
        self, contrasts: Contrasts, value: ArrayLike = 0.0, *, ci_prob: float = CI_PROB
    ) -> pd.DataFrame:
        """Two-sided tests of Σ c_j · w_j = `value`, a row for each contrast.

        Contrasts are written as for `Posterior.contrast`.
        """
        matrix, labels, values = self._hypotheses(contrasts, value)
        if not matrix.any(axis=1).all():
            raise ValueError("A contrast is zero throughout, so there is nothing to test.")
        return self._t_table(matrix, values, ci_prob).set_axis(labels)

    def f_test(self, contrasts: Contrasts | None = None, value: ArrayLike = 0.0) -> FTest:
        """The joint test that every contrast equals `value`.

        Give contrasts as for `Posterior.contrast`, or names of coefficients or terms. By default
        it tests the whole model against a constant, or against zero if it cannot form one.
        """
        solution = self._solution
        if contrasts is None:
            count, squares = (
                self._design.width - solution.spans_constant,
                solution.explained_squares,
            )
            if not count:
                raise ValueError("The model is only a constant. Name the weight to test.")
            if np.any(value):
                raise ValueError("value needs contrasts: say which weights should equal it.")
        else:
            matrix, _, values = self._hypotheses(contrasts, value)
            count, squares = len(matrix), solution.hypothesis_squares(matrix, values)
        statistic = squares / count / self._noise() ** 2
        p_value = float(fdtrc(count, solution.freedom, statistic))
        return FTest(statistic, p_value, count, self.df_resid)

    def r2(self) -> float:
        """`r_squared`, under the name that a posterior has for it."""
        return self.r_squared

    def _predict(self, batch: Batch, noise: bool) -> Multivariate:
        precisions = 1.0 if batch.weights is None else batch.weights
        return self._solution.student(batch.X, noise / precisions)

    @property
    def _identity(self) -> Array:
        return np.eye(self._design.width)

    def _noise(self) -> float:
        if not self.sigma:
            raise ValueError(
                "The fit is perfect, so there is no noise to test against. The estimates are in "
                ".coef."
            )
        return self.sigma

    def _columns(self, names: str | Sequence[str], argument: str) -> dict[str, int]:
        """The weights that some names cover. It asks nothing of the priors, which may not exist."""
        design, wanted = self._design, as_names(names)
        known = self.internals.labels.weight_places
        pick(argument, names, known, [term.name for term in design.terms])
        return {
            name if len(known[name]) == 1 else design.names[j]: j
            for name in wanted
            for j in known[name]
        }

    def _hypotheses(
        self, contrasts: Contrasts, value: ArrayLike
    ) -> tuple[Array, list[Hashable], Array]:
        listed = [contrasts] if isinstance(contrasts, str) else contrasts
        if isinstance(listed, list | tuple) and listed and all(isinstance(n, str) for n in listed):
            columns = self._columns(listed, "A test")
            contrasts = {name: {self._design.names[j]: 1.0} for name, j in columns.items()}
        matrix, labels = contrast_matrix(contrasts, self._design.names)
        values = snapshot(value, "value")
        if isinstance(values, dict) or np.shape(values) not in ((), (len(labels),)):
            raise ValueError(f"value takes one number, or one for each of {len(labels)} contrasts.")
        return matrix, labels, np.broadcast_to(values, len(labels))

    def _t_table(self, matrix: Array, values: Array | float, ci_prob: float) -> pd.DataFrame:
        self._noise()
        ends, names = interval(ci_prob)
        student = self._solution.student(matrix)
        gaps = student.location - values
        p_values = 2 * student.cdf(student.location - np.abs(gaps))
        columns = [student.location, student.scale, gaps / student.scale, p_values]
        names = ["estimate", "se", "t", "p_value", *(n.replace("eti", "ci") for n in names)]
        return pd.DataFrame(np.vstack([*columns, student.quantile(ends)]).T, columns=names)

    def _sections(self) -> Sequence[Section]:
        title, notes = f"Least squares for {self.internals.title}", self.internals.model.notes
        if not self.rss:
            estimates = pd.DataFrame({"estimate": self._solution.coef}, list(self._design.names))
            return [title, estimates, "The fit is perfect, so there are no tests.", *notes]
        lines = [
            f"sigma {self.sigma:.5g} on {self.df_resid:,} degrees of freedom (maximum likelihood: "
            f"{self.sigma_ml:.5g}), log-likelihood {self.log_likelihood:.4f}",
            f"R² {self.r_squared:.4f}, adjusted {self.r_squared_adjusted:.4f}",
        ]
        if self._design.width > self._solution.spans_constant:
            test = self.f_test()
            lines[-1] += (
                f", F({test.df_num}, {test.df_den}) = {test.statistic:.5g}, p = {test.p_value:.3g}"
            )
        return [title, self.summary(), *lines, *notes]
