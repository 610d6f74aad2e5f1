"""The frequentist experiment and ols(), timed beside statsmodels.

Usage: python benchmarks/experiments.py
"""

import timeit
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import linbayes as lb

REPLICATIONS = 2000


def speed_ratio(ours: Callable[[], object], theirs: Callable[[], object], number: int) -> float:
    """Their best time over ours, taking turns so that both meet the same load."""
    times = [[timeit.timeit(job, number=number) for job in (ours, theirs)] for _ in range(3)]
    our_best, their_best = np.min(times, axis=0)
    return float(their_best / our_best)


def problem(n: int, m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(n, m)), rng.normal(size=m)
    X[:, 0] = 1.0
    return X, w, X @ w + rng.normal(size=n)


def experiment(n: int, m: int) -> float:
    X, w, _ = problem(n, m)

    def ours() -> object:
        return lb.lecture.frequentist_experiment(X, w, 1.0, replications=REPLICATIONS, seed=0)

    def theirs() -> object:
        rng, mean = np.random.default_rng(0), X @ w
        fits = [sm.OLS(mean + rng.normal(size=n), X).fit().params for _ in range(REPLICATIONS)]
        return np.mean(fits, axis=0) - w, np.var(fits, axis=0)

    return speed_ratio(ours, theirs, 1)


def least_squares(n: int, m: int, source: str) -> float:
    X, _, y = problem(n, m)
    names = [f"x{j}" for j in range(1, m)]
    formula, table = f"y ~ {' + '.join(names)}", pd.DataFrame(X[:, 1:], columns=names).assign(y=y)
    arrays = source == "arrays"

    def ours() -> object:
        fit = (lb.Regression.from_arrays(X, y) if arrays else lb.Regression(formula, table)).ols()
        return fit.coef, fit.se

    def theirs() -> object:
        fit = (sm.OLS(y, X) if arrays else smf.ols(formula, table)).fit()
        return fit.params, fit.bse

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-9)
    return speed_ratio(ours, theirs, max(1, 20_000 // n))


def rows() -> Iterator[tuple[str, str, float, float]]:
    """The job, the peer, the measured ratio in our favour, and its target."""
    for n, m in ((50, 3), (1000, 10)):
        job = f"Frequentist experiment, {REPLICATIONS:,} data sets of {n:,} × {m}"
        yield job, "a loop over statsmodels", experiment(n, m), 50.0
    for n, m, source in ((1000, 10, "arrays"), (1000, 10, "a formula"), (100_000, 50, "arrays")):
        job = f"`ols()` with standard errors, from {source}, {n:,} × {m}"
        yield job, "statsmodels", least_squares(n, m, source), 2.0


if __name__ == "__main__":
    for job, peer, ratio, target in rows():
        print(f"{job}: {ratio:.3g} times the speed of {peer} (target {target:g})")
