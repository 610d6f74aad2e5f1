"""The first `sample()` of models that PyMC compiles, in a new process with empty caches.

Usage: python benchmarks/compiling.py [model ...]

Times are CPU seconds. The first call includes the imports, and a second one compiles nothing.
"""

import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd

import linbayes as lb

SUBJECTS, VISITS = 40, 5

#: Each subject's effect is correlated with those of its neighbours in number.
KINSHIP = pd.DataFrame(0.5 ** abs(np.arange(SUBJECTS)[:, None] - np.arange(SUBJECTS)))

MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "correlated": ("y ~ x + (x|id)", {}),
    "sigma_by": ("y ~ x + (1|id)", {"sigma_by": "visit"}),
    "AR1": ("y ~ x", {"errors": lb.AR1("visit", by="id")}),
    "Unstructured": ("y ~ x", {"errors": lb.Unstructured("visit", by="id")}),
    "rw": ("y ~ x + rw(t)", {}),
    "gp": ("y ~ x + gp(t)", {}),
    "group_cov": ("y ~ x + (1|id)", {"group_cov": {"id": KINSHIP}}),
}


def table() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(SUBJECTS * VISITS), VISITS)
    (level, slope), x = rng.normal(size=(2, SUBJECTS)), rng.normal(size=len(subject))
    t = rng.integers(40, size=len(x))
    y = x + np.sin(t / 5) + level[subject] + slope[subject] * x / 2 + rng.normal(size=len(x)) / 2
    return pd.DataFrame({"y": y, "x": x, "t": t, "id": subject, "visit": visit})


def measure(name: str) -> None:
    formula, options = MODELS[name]
    model, clock, runs = lb.Regression(formula, table(), **options), [time.process_time()], []
    for seed in range(3):
        runs.append(model.sample(seed=seed, progress=False))
        clock.append(time.process_time())

    import arviz as az

    first, *later = np.diff(clock)
    least = [min(float(each.min()) for each in az.ess(run).data_vars.values()) for run in runs[1:]]
    print(f"| {name} | {first:.1f} | {np.mean(later):.2f} | {sum(least) / sum(later):,.0f} |")


def main(names: list[str]) -> None:
    print("| Model | First | Again | Effective draws per second |\n|---|--:|--:|--:|", flush=True)
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as cache:
            empty = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            command = [sys.executable, __file__, "--here", name]
            subprocess.run(command, env=os.environ | empty, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        measure(sys.argv[2])
    else:
        main(sys.argv[1:])
