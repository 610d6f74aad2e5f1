"""Correct digits on NIST's linear regression sets, beside the peers at their defaults.

Usage: python benchmarks/nist.py [FOLDER], where FOLDER holds NAME.csv and NAME.json for each set.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import linbayes as lb

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "reference" / "nist"
SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
SETS += [f"Wampler{i}" for i in range(1, 6)]


def load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray, dict]:
    """The design, neither centred nor scaled, the response and the certified values."""
    certified = json.loads((folder / f"{name}.json").read_text())
    data = pd.read_csv(folder / f"{name}.csv", dtype=str).map(float)
    X = data.drop(columns="y").to_numpy()
    if X.shape[1] == 1:
        X = X ** np.arange(1, certified["degree"] + 1)
    if certified["intercept"]:
        X = np.column_stack([np.ones(len(X)), X])
    return X, data["y"].to_numpy(), certified


def digits(values: np.ndarray, certified: list[float]) -> float:
    """−log10 of the largest relative error, or of the absolute one where the truth is 0."""
    truth = np.array(certified)
    errors = np.abs(np.asarray(values) - truth) / np.where(truth == 0, 1.0, np.abs(truth))
    return float(-np.log10(np.nan_to_num(errors, nan=1.0).max().clip(1e-15, 1.0)) + 0.0)


def measure(X: np.ndarray, y: np.ndarray, certified: dict) -> dict[str, float]:
    """Digits of the coefficients, and then of their standard errors."""
    estimates, errors, intercept = (
        certified[key] for key in ("estimates", "standard_errors", "intercept")
    )
    ours = lb.Regression.from_arrays(X, y).ols()
    # With σ known and a flat prior, the posterior sds are the standard errors. A set with no
    # noise has none to check them by.
    sigma = certified["residual_sd"]
    flat = lb.Regression.from_arrays(X, y, prior=lb.Flat(), sigma=sigma or 1.0).exact()
    with warnings.catch_warnings(action="ignore"):
        statsmodels = sm.OLS(y, X).fit()
        scikit = LinearRegression(fit_intercept=intercept).fit(X[:, int(intercept) :], y)
    return {
        "`ols()`": digits(ours.coef, estimates),
        "flat-prior mean": digits(flat.mean.w, estimates),
        "NumPy": digits(np.linalg.lstsq(X, y)[0], estimates),
        "statsmodels": digits(statsmodels.params, estimates),
        "scikit-learn": digits(
            np.append([scikit.intercept_][: int(intercept)], scikit.coef_), estimates
        ),
        "`ols()` se": digits(ours.se, errors),
        "flat-prior sd": digits(flat.sd.w, errors) if sigma else np.nan,
        "statsmodels se": digits(statsmodels.bse, errors),
    }


def main(folder: Path) -> None:
    if not folder.is_dir():
        sys.exit(f"There is no folder {folder}. Name the one that holds NIST's sets.")
    table = {name: measure(*load(folder, name)) for name in SETS}
    columns = list(table[SETS[0]])
    print(f"| Set | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, row in table.items():
        cells = ("–" if np.isnan(value) else f"{value:.1f}" for value in row.values())
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER)
