"""A pass over a CSV of 2 million rows beside pyarrow's bare read of it, in CPU time."""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from scale import FORMULA, write_file
from timing import Row

import linbayes as lb

N_ROWS = 2_000_000


def write_survey(path: Path) -> None:
    """Whole numbers, gaps, names with spaces, an unused column, and Windows line ends."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=N_ROWS).round(3)
    columns = {
        "y": pa.array(y, mask=rng.random(N_ROWS) < 0.02),
        "age": pa.array(rng.integers(18, 90, N_ROWS), mask=rng.random(N_ROWS) < 0.02),
        "income": rng.lognormal(10, size=N_ROWS).round(2),
        "town": rng.choice(["New York", "San Jose", "Reno"], N_ROWS),
        "id": np.arange(N_ROWS),
    }
    csv.write_csv(pa.table(columns), path, csv.WriteOptions(eol="\r\n"))


def cpu_seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def bare_read(path: Path) -> None:
    for _ in csv.open_csv(path, csv.ReadOptions(use_threads=False)):  # threads cost CPU time
        pass


def one_pass(path: Path, columns: list[str]) -> None:
    for _ in lb.read(path).tables(columns):
        pass


def rows() -> Iterator[Row]:
    warnings.filterwarnings("ignore", ".* left out for a missing value")
    files = [
        ("12 columns", partial(write_file, n_rows=N_ROWS), FORMULA),
        ("5 columns with gaps and names", write_survey, "y ~ age + income + town"),
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        for name, write, formula in files:
            write(path)
            used = [column for column in pd.read_csv(path, nrows=1) if column in formula]
            jobs = (
                partial(bare_read, path),
                partial(one_pass, path, used),
                partial(lb.Regression, formula, path),
            )
            bare, read, fit = np.min([list(map(cpu_seconds, jobs)) for _ in range(3)], axis=0)
            job = f"A pass over a CSV of 2,000,000 rows, {name} ({read:.2g} s)"
            yield job, "pyarrow's bare read", bare / read, 1 / 1.5
            yield (
                f"The whole fit, in two passes ({fit:.2g} s)",
                "two reads",
                2 * bare / fit,
                1 / 1.5,
            )
