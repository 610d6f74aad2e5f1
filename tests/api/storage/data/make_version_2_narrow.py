"""Write fixtures of format version 2 whose default priors overruled the data, as 0.2.0 did."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import linbayes as lb

FOLDER = Path(__file__).parent / "version-2"


def models():
    i = np.arange(240.0)
    g, w = i // 12, 0.4 * np.sin(i**2)
    cancelling = {"g": g, "x": 70 + 25 * np.sin(g**2) + w, "y": 120 + 3 * w + 0.4 * np.cos(i**3)}
    arm, year = np.r_[0:8, 0:8, 0:3], np.repeat([2010, 2020, 2015], [8, 8, 3])
    y = np.sin(arm**2) * (year - 2015) + 0.1 * np.sin(i[:19] ** 2)
    return {
        "cancelling": ("y ~ x + (1|g)", pd.DataFrame(cancelling)),
        "crowded": ("y ~ year * C(arm)", pd.DataFrame({"arm": arm, "year": year, "y": y})),
    }


def answers(posterior):
    values = posterior.log_evidence, posterior.mean.w, posterior.sd.w, posterior.mean.sigma
    return {"printed": repr(posterior.model), "values": np.hstack(values).tolist()}


if __name__ == "__main__":
    found = {}
    for name, (formula, table) in models().items():
        posterior = lb.Regression(formula, table).exact()
        posterior.save(FOLDER / f"{name}.nc")
        found[name] = answers(posterior)
    (FOLDER / "narrow.json").write_text(json.dumps(found) + "\n")
