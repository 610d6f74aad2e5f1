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


def related_cases():
    """Fourteen subjects of three visits. The last two subjects come later."""
    row = np.arange(42)
    table = pd.DataFrame({"id": row // 3, "visit": row % 3, "g": row * 5 % 6 + 1})
    table["month"] = pd.date_range("2020-01-01", periods=len(row), freq="MS")
    table["east"], table["north"] = np.sin(row * 2.0) * (row < 36), np.cos(row**2.0) / 2
    table["y"] = np.sin(row / 4) + table.east + table.g / 3 + np.sin(row**3.0) / 2
    levels = np.arange(1, 8)
    relations = {
        "matrix": pd.DataFrame(0.5 ** abs(levels[:, None] - levels), levels, levels),
        "neighbours": lb.Neighbours([(1, 2), (2, 3), (4, 5), (6, 6), (3, 7)]),
        "pedigree": lb.Pedigree([(3, 1, 2), (4, 1, 2), (5, 3, 4), (6, 5, None), (7, 5, 2)]),
    }
    models = {
        "walk": ("y ~ rw(month) + season(month, 4) + rw(id, order=2, by=north)", {}),
        "process": ("y ~ gp(east, north) + gp(id, by=C(visit), nu=0.5)", {}),
        "surface": ("y ~ te(east, north, k=4)", {}),
        "visits": ("y ~ east", {"errors": lb.Unstructured("visit", by="id")}),
        **{name: ("y ~ (1|g)", {"group_cov": {"g": own}}) for name, own in relations.items()},
    }
    later = table.loc[[36, 37, 39, 40, 41]]
    return {name: (*model, table[:36], later) for name, model in models.items()}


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
        **related_cases(),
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
    answered = FOLDER / "answers.json"
    found = json.loads(answered.read_text()) if answered.exists() else {}
    for name, (formula, options, rows, later) in cases().items():
        if name in found:
            continue
        with tempfile.TemporaryDirectory() as folder:
            if name == "amounts":
                rows.assign(x=rows.x.astype(str) + " mg").to_csv(path := Path(folder, "rows.csv"))
                rows = lb.read(path)
            model = lb.Regression(formula, rows, **options)
            model.exact().save(FOLDER / f"{name}.nc", rows=name == "series")
            found[name] = answers(model, later)
    answered.write_text(json.dumps(found) + "\n")
