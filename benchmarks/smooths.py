"""The whole posterior of an additive model beside mgcv's REML fit, in CPU time on one thread.

Both have 20 knots for each smooth, and 7 by 7 for a surface. On many rows mgcv is credited with the
faster of `bam` and `bam(discrete=TRUE)`. It needs R with mgcv, and gives no rows without it.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from mixed_models import our_seconds, r_seconds
from timing import Row

#: By rows: we may take this multiple of mgcv's time, or these seconds if that is more.
ALLOWED = {400: (5, 0.3), 100_000: (0.5, 0)}

FORMULAS = {
    "1 smooth": "y ~ s(a, k=20)",
    "2 smooths": "y ~ s(a, k=20) + s(b, k=20)",
    "3 smooths": "y ~ s(a, k=20) + s(b, k=20) + s(c, k=20)",
    "4 smooths": "y ~ s(a, k=20) + s(b, k=20) + s(c, k=20) + s(d, k=20)",
    "A surface": "y ~ te(a, b, k=7)",
}

MGCV = """
suppressMessages(library(mgcv)); given <- commandArgs(TRUE); data <- read.csv(given[1])
model <- as.formula(given[2]); cubic <- as.formula(gsub("k=", "bs='cr', k=", given[2]))
fits <- list(\\() gam(model, data=data, method="REML"))
if (nrow(data) > 10000)
  fits <- list(\\() bam(cubic, data=data), \\() bam(cubic, data=data, discrete=TRUE))
seconds <- \\(fit) min(replicate(as.integer(given[3]), sum(system.time(fit())[1:2])))
cat(min(sapply(fits, seconds)))
"""


def table(n: int) -> pd.DataFrame:
    """Gu and Wahba's four curves, the last of them flat."""
    rng = np.random.default_rng(0)
    a, b, c, d = rng.uniform(size=(4, n))
    bumps = 0.2 * a**11 * (10 * (1 - a)) ** 6 + 10 * (10 * a) ** 3 * (1 - a) ** 10
    y = bumps + 2 * np.sin(np.pi * b) + np.exp(2 * c) + 2 * rng.normal(size=n)
    return pd.DataFrame({"y": y, "a": a, "b": b, "c": c, "d": d})


def rows() -> Iterator[Row]:
    for n, (multiple, at_least) in ALLOWED.items():
        data = table(n)
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := Path(folder) / "data.csv", index=False)
            for name, formula in FORMULAS.items():
                theirs = r_seconds(MGCV, path, formula, 3) if shutil.which("Rscript") else None
                if theirs is None:
                    print("Smooths are left out: R or mgcv is absent.", file=sys.stderr)
                    return
                ours = min(our_seconds(formula, data) for _ in range(3))
                job = f"{name} on {n:,} rows, printed ({ours:.2g} s)"
                yield (
                    job,
                    "mgcv's REML fit",
                    theirs / ours,
                    theirs / max(multiple * theirs, at_least),
                )
