"""`linbayes fit` beside a statsmodels script that prints the same table, as whole processes."""

import os
import shutil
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

#: With a smooth, a group term and a σ for each level, which takes R's `gamm`.
RICH = "y ~ s(x0) + x1 + (1|g)", "--sigma-by", "h"
GAMM = """
suppressMessages(library(mgcv)); data <- read.csv(commandArgs(TRUE)[1], stringsAsFactors=TRUE)
fit <- gamm(y ~ s(x0, k=20) + x1, random=list(g=~1), weights=varIdent(form=~1|h), data=data)
print(summary(fit$gam))
"""


def write_csv(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5, n_rows)).round(5)
    columns = {f"x{j}": x for j, x in enumerate(X)}
    columns["y"] = (X.sum(axis=0) + rng.normal(size=n_rows)).round(5)
    columns |= {"g": rng.choice(list("abcd"), n_rows), "h": rng.choice(list("uv"), n_rows)}
    csv.write_csv(pa.table(columns), path)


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
        rich = partial(run, [sys.executable, "-m", "linbayes", "fit", str(path), *RICH])
        for n_rows in (300, 30_000) if shutil.which("Rscript") else ():
            write_csv(path, n_rows)
            ratio = speed_ratio(
                rich, partial(run, ["Rscript", "-e", GAMM, str(path)]), 2, 1, [None]
            )
            job = f"The same with a smooth, groups and strata, {n_rows:,} rows"
            yield job, "a script for mgcv's `gamm`", ratio, 1.0
