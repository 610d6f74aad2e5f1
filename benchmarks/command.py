"""`linbayes fit` beside a statsmodels script that prints the same table, as whole processes."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from timing import Row, speed_ratio

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 + g"
PEER = """
import sys
import pandas as pd
import statsmodels.formula.api as smf
print(smf.ols(sys.argv[2], pd.read_csv(sys.argv[1], engine="pyarrow")).fit().summary())
"""


def write_csv(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5, n_rows)).round(5)
    columns = {f"x{j}": x for j, x in enumerate(X)}
    columns["y"] = (X.sum(axis=0) + rng.normal(size=n_rows)).round(5)
    csv.write_csv(pa.table(columns | {"g": rng.choice(list("abcd"), n_rows)}), path)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        # Both sides run from cached bytecode, as installed packages do. The first run makes it.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        path = Path(folder, "rows.csv")
        ours, peer = ["-m", "linbayes", "fit", str(path), FORMULA], ["-c", PEER, str(path), FORMULA]
        run = partial(subprocess.run, env=environment, check=True, capture_output=True)
        for n_rows, rounds in ((300, 4), (1_000_000, 2)):
            write_csv(path, n_rows)
            jobs = (partial(run, [sys.executable, *arguments]) for arguments in (ours, peer))
            job = f"The command on a CSV of {n_rows:,} rows, whole process"
            yield job, "a statsmodels script", speed_ratio(next(jobs), next(jobs), rounds), 1.0
