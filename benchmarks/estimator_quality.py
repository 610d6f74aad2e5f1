"""BayesianRegressor beside BayesianRidge on held-out rows: log density and coverage.

Both are judged by the Gaussian that ``predict(return_std=True)`` gives.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import linbayes as lb

REPEATS = 200
type Split = tuple[np.ndarray, np.ndarray, int]
"""X, y, and how many of the first rows are for training."""

DIABETES = load_diabetes(return_X_y=True)
ESTIMATORS = {
    "linbayes": lb.BayesianRegressor(),
    "BayesianRidge": BayesianRidge(),
    "scaler + BayesianRidge": make_pipeline(StandardScaler(), BayesianRidge()),
}


def diabetes(rng: np.random.Generator, n: int) -> Split:
    order = rng.permutation(len(DIABETES[1]))
    return DIABETES[0][order], DIABETES[1][order], n


def generated(rng: np.random.Generator, n: int, width: int, decades: float = 0) -> Split:
    """A signal of variance 4 under noise of variance 1, with units spread over `decades`."""
    X = rng.normal(size=(n + 500, width))
    y = X @ rng.normal(0, 2 / np.sqrt(width), width) + rng.normal(size=len(X))
    return X * np.logspace(-decades / 2, decades / 2, width), y, n


PROBLEMS: dict[str, Callable[[np.random.Generator], Split]] = {
    "diabetes, 350 × 10": partial(diabetes, n=350),
    "diabetes, 30 × 10": partial(diabetes, n=30),
    "small, 12 × 5": partial(generated, n=12, width=5),
    "wide, 40 × 100": partial(generated, n=40, width=100),
    "badly scaled, 100 × 10": partial(generated, n=100, width=10, decades=8),
}


def scores(X: np.ndarray, y: np.ndarray, n: int) -> np.ndarray:
    """For each estimator, the mean log density and the coverage of its 90% intervals."""
    found = []
    for estimator in ESTIMATORS.values():
        mean, sd = estimator.fit(X[:n], y[:n]).predict(X[n:], return_std=True)
        inside = np.abs(y[n:] - mean) < stats.norm.ppf(0.95) * sd
        found.append((stats.norm.logpdf(y[n:], mean, sd).mean(), inside.mean()))
    return np.array(found)


def table() -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), {}
    for problem, split in PROBLEMS.items():
        runs = np.array([scores(*split(rng)) for _ in range(REPEATS)])
        for i, name in enumerate(ESTIMATORS):
            gaps = runs[:, i, 0] - runs[:, 0, 0]
            rows[problem, name] = (*runs[:, i].mean(axis=0), gaps.mean(), stats.sem(gaps))
    columns = ["log density", "90% coverage", "less linbayes", "its se"]
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows), columns)


if __name__ == "__main__":
    print(table().round(3).to_string())
