"""Exact fits and predictions beside scikit-learn and statsmodels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn.linear_model import BayesianRidge
from timing import Row, problem, speed_ratio

import linbayes as lb

BOTH = {"prior": lb.Isotropic(alpha2=lb.InverseGamma(2, 1)), "sigma2": lb.InverseGamma(2, 1)}

#: Rows, columns, the target, and how many calls make a turn.
SHAPES = [
    (1_000_000, 50, 20, 1),
    (10_000, 50, 8, 10),
    (5_000, 1_000, 2, 1),
    (200, 20_000, 2, 1),
    (1_000, 10, 1, 50),
    (77_000, 23, 2, 3),
    (900, 700, 2, 1),
    (60, 2_500, 2, 1),
]


def fit(X: np.ndarray, y: np.ndarray) -> object:
    posterior = lb.Regression.from_arrays(X, y, **BOTH).exact()
    return posterior.mean, posterior.sd


def ridge(X: np.ndarray, y: np.ndarray) -> BayesianRidge:
    return BayesianRidge(fit_intercept=False, copy_X=False).fit(X, y)


def fits(n: int, m: int, target: float, number: int) -> Iterator[Row]:
    X, y = problem(n, m)
    # The widest takes the peer a minute, in products that gain from every thread.
    rounds, threads = (1, [None]) if m > 10_000 else (3, [None, 1])
    ratio = speed_ratio(lambda: fit(X, y), lambda: ridge(X, y), rounds, number, threads)
    yield f"Exact means and sds, both hyperpriors, {n:,} × {m:,}", "BayesianRidge", ratio, target
    if n == 1_000_000:
        floor = speed_ratio(lambda: fit(X, y), lambda: X.T @ X, 5)
        yield "The same, against the floor", "`X.T @ X`", floor, 1 / 1.2
    if m in (10, 23):
        ratio = speed_ratio(
            lambda: lb.BayesianRegressor().fit(X[:, 1:], y),
            lambda: BayesianRidge().fit(X[:, 1:], y),
            3,
            number,
        )
        yield f"`BayesianRegressor.fit`, {n:,} × {m - 1}", "BayesianRidge", ratio, target


def categories(n: int) -> Row:
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    data["a"], data["b"] = (rng.choice(list(levels), n) for levels in ("abcdefghij", "uvwxyz"))
    data["y"] = data.x + (data.a == "c") + rng.normal(size=n)
    formula = "y ~ x + z + a + b"
    ratio = speed_ratio(
        lambda: lb.Regression(formula, data).exact().summary(),
        lambda: smf.ols(formula, data).fit().conf_int(),
        2 if n > 10_000 else 10,
    )
    return f"Formula with categories, {n:,} rows", "statsmodels", ratio, 3 if n > 10_000 else 2


def predictions(m: int) -> Iterator[Row]:
    X, y = problem(5_000, m)
    new = problem(1_000_000, m, 1)[0]
    posterior, peer = lb.Regression.from_arrays(X, y, **BOTH).exact(), ridge(X, y)
    estimator = lb.BayesianRegressor().fit(X, y)

    def ours() -> object:
        prediction = posterior.predict(new)
        return prediction.mean, prediction.sd

    def theirs() -> object:
        return peer.predict(new, return_std=True)

    job = f"Means and sds for 1,000,000 new rows of {m}"
    yield job, "BayesianRidge", speed_ratio(ours, theirs), 1
    ratio = speed_ratio(lambda: estimator.predict(new, return_std=True), theirs)
    yield "The same, by `BayesianRegressor`", "BayesianRidge", ratio, 1


def wide_loo() -> Row:
    """The leverages alone take one product of X with a square matrix."""
    X, y = problem(10_000, 2_000)
    posterior, square = lb.Regression.from_arrays(X, y).exact(), X[:2_000]
    ratio = speed_ratio(posterior.loo, lambda: X @ square, 2)
    return "Exact leave-one-out, 10,000 × 2,000", "`X @ M`", ratio, 0.5


def rows() -> Iterator[Row]:
    for shape in SHAPES:
        yield from fits(*shape)
    yield from map(categories, (1_000_000, 1_000))
    yield from predictions(20)
    yield wide_loo()
