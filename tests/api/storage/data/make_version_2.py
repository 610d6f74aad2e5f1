"""Write the fixtures of format version 2, and what they answered. They are never written again."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd

import linbayes as lb
from linbayes.analytic.exact import Exact

FOLDER = Path(__file__).parent / "version-2"

MODELS = {
    "slopes": ("y ~ x + offset(w) + (x|g)", {"prior": {"x": lb.Normal(0, 2)}}),
    "smooth": ("y ~ s(x, k=6) + s(k, cyclic=3)", {"se": "w"}),
    "series": ("y ~ x + (1|g)", {"errors": lb.AR1("month", by="arm"), "sigma_by": "arm"}),
    "strata": ("y ~ x", {"sigma_by": "arm"}),
}


def table():
    first = runpy.run_path(str(FOLDER.parent / "make_version_1.py"))["table"]()
    return first.assign(month=pd.date_range("2020-01-01", periods=24, freq="MS").repeat(2))


def answers(model):
    """At one θ, so that they do not depend on how θ is integrated."""
    found = {}
    for name, own in (("as saved", model), ("updated", model.update(table()[40:44]))):
        problem, design = own.internals.model.problem, own.internals.model.design
        exact = Exact(problem, at=np.linspace(-0.4, 0.6, len(problem.hyperparameters)))
        later = exact.predict(design.encode(table()[44:])[0], noise=True)
        values = exact.log_evidence, exact.weights.mean, exact.weights.sd, later.mean, later.sd
        found[name] = np.hstack(values).tolist()
    return found


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    found = {}
    for name, (formula, options) in MODELS.items():
        model = lb.Regression(formula, table()[:40], **options)
        model.exact().save(FOLDER / f"{name}.nc", rows=name == "series")
        found[name] = answers(model)
    (FOLDER / "answers.json").write_text(json.dumps(found) + "\n")
