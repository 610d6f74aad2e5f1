"""The frequentist experiment and ols(), beside statsmodels."""

from collections.abc import Iterator

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from timing import Row, as_table, problem, speed_ratio

import linbayes as lb

REPLICATIONS = 2000


def experiment(n: int, m: int) -> float:
    X, w = problem(n, m)[0], np.linspace(-1, 1, m)

    def ours() -> object:
        return lb.lecture.frequentist_experiment(X, w, 1.0, replications=REPLICATIONS, seed=0)

    def theirs() -> object:
        rng, mean = np.random.default_rng(0), X @ w
        fits = [sm.OLS(mean + rng.normal(size=n), X).fit().params for _ in range(REPLICATIONS)]
        return np.mean(fits, axis=0) - w, np.var(fits, axis=0)

    return speed_ratio(ours, theirs)


def least_squares(n: int, m: int, source: str) -> float:
    X, y = problem(n, m)
    formula, table = as_table(X, y)
    arrays = source == "arrays"

    def ours() -> object:
        fit = (lb.Regression.from_arrays(X, y) if arrays else lb.Regression(formula, table)).ols()
        return fit.coef, fit.se

    def theirs() -> object:
        fit = (sm.OLS(y, X) if arrays else smf.ols(formula, table)).fit()
        return fit.params, fit.bse

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-9)
    return speed_ratio(ours, theirs, number=max(1, 20_000 // n))


def rows() -> Iterator[Row]:
    for n, m in ((50, 3), (1000, 10)):
        job = f"Frequentist experiment, {REPLICATIONS:,} data sets of {n:,} × {m}"
        yield job, "a loop over statsmodels", experiment(n, m), 50.0
    for n, m, source in ((1000, 10, "arrays"), (1000, 10, "a formula"), (100_000, 50, "arrays")):
        job = f"`ols()` with standard errors, from {source}, {n:,} × {m}"
        yield (
            job,
            "statsmodels",
            least_squares(n, m, source),
            1.0 if (n, source) == (1000, "arrays") else 2.0,
        )
