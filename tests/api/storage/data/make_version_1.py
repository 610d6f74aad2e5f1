"""Write the fixtures of format version 1, and what they answered. Run it with commit 6ec1b17."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import linbayes as lb

FOLDER = Path(__file__).parent / "version-1"

MODELS = {
    "interaction": ("y ~ year * arm", {}),
    "weights": ("y ~ x + (1|g)", {"weights": "w", "counts": "k"}),
    "array-weights": ("y ~ x", {"weights": np.linspace(1, 900, 48)}),
    "known-sigma": ("y ~ x + (1|g)", {"sigma": 9.0}),
    "learned-alpha": ("y ~ x + arm", {"prior": lb.Standardized(lb.HalfNormal(1)), "weights": "w"}),
    "groups": ("y ~ (1|g) + (0 + x|arm)", {"group_sd": {"g": 2.0}}),
    "no-intercept": ("y ~ 0 + x + (1|g)", {}),
    "splines": ("y ~ bs(x, knots=[8, 2, 6, 4]) + cr(year, df=4) + cc(w, df=3)", {}),
    "refused-since": ("y ~ I(x > 5 & flag) + town + dose", {}),
    "coded-slope": ("y ~ x + (0 + mg|g)", {"group_sd": {"mg|g": 0.5}}),
    "coded-slope-and-term": ("y ~ mg + (0 + mg|g)", {"group_sd": {"mg|g": 0.5}}),
}


def table():
    i = np.arange(48)
    columns = {
        "x": 10 * (i * 0.618034 % 1),
        "year": 1990 + i // 2,
        "arm": np.array(["a", "b"])[i % 2],
        "g": np.array(list("pqrst"))[i % 5],
        "w": 0.5 + (7 * i % 11) ** 2,
        "k": 1 + i % 3,
        "flag": i % 3 == 0,
        "town": np.array(["Leeds", "leeds", "York"])[i // 4 % 3],
        "dose": np.array(["1.5 mg", "6.1 mg"])[i // 3 % 2],
        "mg": pd.Categorical(np.array([1, 2, 5])[i // 2 % 3]),
    }
    y = 20 + 0.3 * columns["x"] + 0.1 * (i - 24) * (i % 2) + np.cos(i % 5) + np.sin(i**2)
    return pd.DataFrame({**columns, "y": y})


def answers(posterior):
    prediction = posterior.predict(table()[::7], noise=False)
    return {
        "parameters": list(posterior.summary().index),
        "summary": posterior.summary().to_numpy().tolist(),
        "prediction": prediction.summary().to_numpy().tolist(),
        "log_evidence": posterior.log_evidence,
        "elpd": float(posterior.loo().elpd),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    found = {}
    for name, (formula, options) in MODELS.items():
        posterior = lb.Regression(formula, table(), **options).exact()
        posterior.save(FOLDER / f"{name}.nc", rows=True)
        found[name] = answers(posterior)
    (FOLDER / "answers.json").write_text(json.dumps(found) + "\n")
