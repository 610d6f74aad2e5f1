"""Write the fixtures of format version 3, and what they answered. They are never written again."""

import json
import runpy
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import linbayes as lb
from linbayes.analytic.exact import Exact

FOLDER = Path(__file__).parent / "version-3"
VERSION_2 = runpy.run_path(str(FOLDER.parent / "make_version_2.py"))
NARROW = runpy.run_path(str(FOLDER.parent / "make_version_2_narrow.py"))["models"]()


def cases():
    """Each one's formula, options, fitted rows and later rows."""
    table = VERSION_2["table"]()
    table["region"] = np.where(table.g < "r", "north", "south")
    table["tick"] = pd.to_timedelta(1500 * np.delete(np.arange(49), 7), "ns")
    on_table = VERSION_2["MODELS"] | {
        "nested": ("y ~ region + (1|g)", {"sigma": lb.HalfNormal(3)}),
        "nanoseconds": ("y ~ x", {"errors": lb.AR1("tick")}),
        "amounts": ("y ~ x", {}),
    }
    x = np.linspace(0, 1, 400)
    waves = pd.DataFrame({"x": x, "y": np.sin(40 * x) + 0.1 * np.sin(np.arange(400.0) ** 2)})
    return {
        **{name: (*model, table[:40], table[40:]) for name, model in on_table.items()},
        **{name: (formula, {}, rows, rows[:3]) for name, (formula, rows) in NARROW.items()},
        "waves": ("y ~ s(x, k=6)", {}, waves, waves[::50]),
    }


def answers(model, later):
    """At one θ, so that they do not depend on how θ is integrated."""
    problem, design = model.internals.model.problem, model.internals.model.design
    exact = Exact(problem, at=np.linspace(-0.4, 0.6, len(problem.hyperparameters)))
    new = exact.predict(design.encode(later)[0], noise=True)
    values = exact.log_evidence, exact.weights.mean, exact.weights.sd, new.mean, new.sd
    return np.hstack(values).tolist()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    found = {}
    for name, (formula, options, rows, later) in cases().items():
        with tempfile.TemporaryDirectory() as folder:
            if name == "amounts":
                rows.assign(x=rows.x.astype(str) + " mg").to_csv(path := Path(folder, "rows.csv"))
                rows = lb.read(path)
            model = lb.Regression(formula, rows, **options)
            model.exact().save(FOLDER / f"{name}.nc", rows=name == "series")
            found[name] = answers(model, later)
    (FOLDER / "answers.json").write_text(json.dumps(found) + "\n")
