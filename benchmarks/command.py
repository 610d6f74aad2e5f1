"""`linbayes fit` beside a statsmodels script that prints the same table, as whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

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


def seconds(arguments: list[str], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def rows() -> Iterator[tuple[str, str, float, float]]:
    """Each job, its peer, the peer's time over ours, and the target for that ratio."""
    with tempfile.TemporaryDirectory() as folder:
        # Both sides run from cached bytecode, as installed packages do. The first run makes it.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        path = Path(folder, "rows.csv")
        ours, peer = ["-m", "linbayes", "fit", str(path), FORMULA], ["-c", PEER, str(path), FORMULA]
        for n_rows, repeats in ((300, 4), (1_000_000, 2)):
            write_csv(path, n_rows)
            times = [[seconds(run, environment) for run in (ours, peer)] for _ in range(repeats)]
            best = np.min(times, axis=0)
            job = f"The command on a CSV of {n_rows:,} rows, whole process"
            yield job, "a statsmodels script", float(best[1] / best[0]), 1.0


if __name__ == "__main__":
    for job, peer, ratio, target in rows():
        print(f"{job}: {ratio:.2f}× the speed of {peer} (target {target:g}×)")
