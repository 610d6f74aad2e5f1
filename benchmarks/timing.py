"""What the benchmarks share: taking turns with a peer, and seeded data."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

#: R's public data sets, which live beside the checkout.
REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference" / "r"

#: The job, the peer, our speed as a multiple of the peer's, and the target for that.
Row = tuple[str, str, float, float]


def reference_model(name: str) -> tuple[str, Path]:
    """The formula that R fitted to one of its data sets, and the table's file."""
    formula = json.loads((REFERENCE / f"{name}.json").read_text())["formula"]
    return formula.replace("yield", "`yield`"), next(REFERENCE.glob(f"{name}.csv*"))


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def speed_ratio(
    ours: Callable[[], object],
    theirs: Callable[[], object],
    rounds: int = 3,
    number: int = 1,
    their_threads: Sequence[int | None] = (None, 1),
) -> float:
    """Their best time over ours. They take turns of `number` calls, so both meet the same load.

    We run at the defaults, and they at the best of `their_threads` for BLAS; None is its default.
    """

    def turn(job: Callable[[], object], threads: int | None) -> float:
        with threadpool_limits(threads):
            return min(seconds(job) for _ in range(number))

    times = np.min(
        [[turn(ours, None), *(turn(theirs, n) for n in their_threads)] for _ in range(rounds)],
        axis=0,
    )
    return float(times[1:].min() / times[0])


def problem(n: int, m: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """X, with an intercept first, and y."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, m))
    X[:, 0] = 1.0
    return X, X @ rng.normal(size=m) + rng.normal(size=n)


def as_table(X: np.ndarray, y: np.ndarray) -> tuple[str, pd.DataFrame]:
    """The same problem as a formula and a table."""
    table = pd.DataFrame(X).add_prefix("x").iloc[:, 1:]
    return f"y ~ {' + '.join(table.columns)}", table.assign(y=y)
