"""Priors on held-out rows, from many rows for each column down to wide data.

Each is judged by the exact predictive distribution: its mean log density, and the coverage of its
90% intervals. The columns of the generated problems share a common factor.
"""

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

import linbayes as lb

REPEATS, HELD_OUT = 60, 100
PRIORS = {
    "default": None,
    "Standardized()": lb.Standardized(),
    "Standardized(Exponential(1))": lb.Standardized(lb.Exponential(1)),
    "Standardized(HalfCauchy(1))": lb.Standardized(lb.HalfCauchy(1)),
    "Whitened(HalfCauchy(1))": lb.Whitened(lb.HalfCauchy(1)),
}
DIABETES = load_diabetes(return_X_y=True)


def correlated(rng, n, width):
    X = rng.normal(size=(n + HELD_OUT, width)) + rng.normal(size=(n + HELD_OUT, 1))
    return X, X @ rng.normal(0, 1 / np.sqrt(width), width) + rng.normal(size=len(X))


def trends(rng, n, width):
    year, arm = rng.uniform(1990, 2020, n + HELD_OUT), rng.integers(2, size=n + HELD_OUT)
    y = 0.4 * (arm - 0.5) * (year - 2005) + 0.5 * rng.normal(size=len(year))
    return np.column_stack([year, arm, year * arm]), y


def diabetes(rng, n, width):
    rows = rng.permutation(len(DIABETES[1]))[: n + HELD_OUT]
    return DIABETES[0][rows], DIABETES[1][rows]


PROBLEMS = [
    (trends, 60, 3),
    (diabetes, 300, 10),
    (diabetes, 30, 10),
    *((correlated, 60, width) for width in (3, 15, 30, 45, 46, 59, 120)),
    (correlated, 12, 10),
]


def scores(X, y, n, prior):
    X = np.column_stack([np.ones(len(X)), X])
    prediction = lb.Regression.from_arrays(X[:n], y[:n], prior=prior).exact().predict(X[n:])
    inside = np.abs(prediction.cdf(y[n:]) - 0.5) < 0.45
    return float(prediction.logpdf(y[n:]).mean()), float(inside.mean())


def table():
    rng, rows = np.random.default_rng(0), {}
    for make, n, width in PROBLEMS:
        data = [make(rng, n, width) for _ in range(REPEATS)]
        means = (
            np.mean([scores(*each, n, prior) for each in data], 0) for prior in PRIORS.values()
        )
        rows[f"{make.__name__}, {n} × {width}"] = [f"{a:.2f}, {b:.0%}" for a, b in means]
    return pd.DataFrame(rows, list(PRIORS)).T


if __name__ == "__main__":
    print(table().to_string())
