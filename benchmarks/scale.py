"""Memory on files of 2 and 20 million rows, and 100 million generated rows on a Dask cluster.

    python benchmarks/scale.py [memory] [cluster]

The memory part writes about 2 GB to the temporary folder, and runs on Linux and macOS. Imports are
local, because a child's peak memory starts from that of its parent.
"""

import json
import math
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

WIDTH = 10
PARTITION_ROWS = 1_000_000
WORKERS = 2
MACHINES, CORES = 100, 8

#: The level "late" is in the last 100 rows only, and scale() needs a first pass too.
FORMULA = "y ~ scale(x0) + " + " + ".join(f"x{j}" for j in range(1, WIDTH)) + " + g"
LATE_EFFECT = 5.0
SCRIPT = """
import sys, linbayes as lb
posterior = lb.Regression(sys.argv[2], sys.argv[1]).exact()
print(float(posterior.mean["w"].sel(coef="g[T.late]")))
"""


def write_file(path: Path, n_rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet

    rng, step = np.random.default_rng(0), 500_000
    names = ["y", *(f"x{j}" for j in range(WIDTH)), "g"]
    schema = pa.schema([(name, pa.string() if name == "g" else pa.float64()) for name in names])
    writer = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with writer(path, schema) as file:
        for start in range(0, n_rows, step):
            X = rng.normal(size=(WIDTH, step)).round(5)
            late = np.arange(start, start + step) >= n_rows - 100
            y = (X.sum(axis=0) + LATE_EFFECT * late + rng.normal(size=step)).round(5)
            g = np.where(late, "late", rng.choice(["a", "b"], step))
            file.write_table(pa.table([y, *X, g], schema=schema))


def measure(arguments: list[str]) -> tuple[str, float, float]:
    """A Python process's output, peak MiB and CPU seconds."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return output, peak, usage.ru_utime + usage.ru_stime


def memory() -> None:
    print("format   through   rows        peak MiB  CPU s  late effect (5 ± 0.1)")
    for suffix in ("parquet", "csv"):
        for n_rows in (2_000_000, 20_000_000):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"rows.{suffix}")
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    pool.apply(write_file, (path, n_rows))
                ways = {
                    "Python": ["-c", SCRIPT, str(path), FORMULA],
                    "command": ["-m", "linbayes", "fit", "--json", str(path), FORMULA],
                }
                for way, arguments in ways.items():
                    output, peak, seconds = measure(arguments)
                    late = json.loads(output)
                    late = late["parameters"]["g[T.late]"]["mean"] if way == "command" else late
                    print(
                        f"{suffix:8} {way:9} {n_rows:<11,} {peak:8.0f} {seconds:6.1f}  {late:.3f}",
                        flush=True,
                    )


def generated_fit(n_partitions: int, partition_rows: int) -> tuple[Any, float]:
    """The posterior of rows made on the workers, with every weight 1, and its wall seconds."""
    import dask.array as da

    import linbayes as lb

    rng, n_rows = da.random.default_rng(0), n_partitions * partition_rows
    X = rng.standard_normal((n_rows, WIDTH), chunks=(partition_rows, WIDTH))
    y = X.sum(axis=1) + rng.standard_normal(n_rows, chunks=partition_rows)
    start = time.perf_counter()
    posterior = lb.Regression.from_arrays(X, y).exact()
    return posterior, time.perf_counter() - start


def cluster() -> None:
    from distributed import Client, LocalCluster

    from linbayes.models.data.dask import FAN_IN

    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
        ) as local,
        Client(local) as client,
    ):
        generated_fit(8, 100)  # the workers import what they need
        before = sum(client.run(time.process_time).values())
        posterior, seconds = generated_fit(100, PARTITION_ROWS)
        work = (sum(client.run(time.process_time).values()) - before) / 100
        _, round_trip = generated_fit(1, 100)
        # The client and the scheduler are this process, and their work does not spread.
        start = time.process_time()
        generated_fit(1000, 100)
        serial = (time.process_time() - start) / 1000

    errors = abs((posterior.mean["w"] - 1) / posterior.sd["w"])
    print(f"{posterior.model.n_rows:,} rows on {WORKERS} workers: {seconds:.1f} s")
    print(f"largest error of a weight: {float(errors.max()):.1f} posterior sds")
    print(
        f"each partition: {work:.3f} s of a core, {1e3 * serial:.1f} ms of the scheduler, ", end=""
    )
    print(f"{len(pickle.dumps(posterior.internals.model.statistics)):,} bytes sent")
    print(f"a fit of one tiny partition, taken as the cost of a level: {1e3 * round_trip:.0f} ms")
    print(f"Worked out, not measured, for {MACHINES} machines of {CORES} cores:")
    for n_partitions in (100, 10_000, 100_000):
        reduce = math.ceil(n_partitions / (MACHINES * CORES)) * work
        tree = math.ceil(math.log(n_partitions, FAN_IN)) * round_trip
        total = work + reduce + n_partitions * serial + tree  # the first partition goes ahead
        print(
            f"{n_partitions * PARTITION_ROWS:>16,} rows: {total:.1f} s "
            f"(workers {work + reduce:.1f}, scheduler {n_partitions * serial:.1f}, tree {tree:.1f})"
        )


if __name__ == "__main__":
    parts = {"memory": memory, "cluster": cluster}
    for name in sys.argv[1:] or parts:
        parts[name]()
