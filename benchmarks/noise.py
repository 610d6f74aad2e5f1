"""The whole posterior under each kind of noise beside nlme's REML fit, in CPU time on one thread.

It needs R with nlme, and gives no rows without it. `gls` holds a dense matrix for each series, so
its 100,000 rows are 2,000 series of 50.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from mixed_models import our_seconds, r_seconds
from scipy.signal import lfilter
from timing import Row

import linbayes as lb

#: By rows: we may take this multiple of nlme's time, or these seconds if that is more.
ALLOWED = {300: (5, 0.3), 100_000: (0.5, 0)}

NLME = """
suppressMessages(library(nlme)); given <- commandArgs(TRUE); data <- read.csv(given[1])
fit <- \\() sum(system.time(eval(parse(text=given[2])))[1:2])
cat(min(replicate(as.integer(given[3]), fit())))
"""

IN_TIME, AR1 = {"errors": lb.AR1("t", by="unit")}, "correlation=corAR1(form=~t|unit)"

#: Our group term and options, and nlme's function and arguments.
MODELS = {
    "known errors": ("", {"se": "se"}, "gls", "weights=varFixed(~I(se^2)), control=list(sigma=1)"),
    "2 strata": ("", {"sigma_by": "arm"}, "gls", "weights=varIdent(form=~1|arm)"),
    "6 strata": ("", {"sigma_by": "site"}, "gls", "weights=varIdent(form=~1|site)"),
    "AR(1)": ("", IN_TIME, "gls", AR1),
    "AR(1) and groups": (" + (1|unit)", IN_TIME, "lme", f"random=~1|unit, {AR1}"),
}


def table(n: int) -> pd.DataFrame:
    rng, (unit, t) = np.random.default_rng(0), np.divmod(np.arange(n), 50)
    errors = lfilter([1], [1, -0.6], rng.normal(size=(n // 50, 50))).ravel()
    data = pd.DataFrame({"x": rng.normal(size=n), "se": rng.uniform(1, 3, n), "t": t, "unit": unit})
    y = data.x + rng.normal(size=n // 50)[unit] + errors * (1 + unit % 2 / 4)
    return data.assign(
        y=y, arm=np.array(list("ab"))[unit % 2], site=np.array(list("uvwxyz"))[unit % 6]
    )


def rows() -> Iterator[Row]:
    for n, (multiple, at_least) in ALLOWED.items():
        data = table(n)
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := Path(folder) / "data.csv", index=False)
            for name, (term, options, function, arguments) in MODELS.items():
                call, turns = f"{function}(y ~ x + arm, data, {arguments})", 3 if n < 1000 else 1
                theirs = r_seconds(NLME, path, call, turns) if shutil.which("Rscript") else None
                if theirs is None:
                    print("Kinds of noise are left out: R or nlme is absent.", file=sys.stderr)
                    return
                ours = min(our_seconds(f"y ~ x + arm{term}", data, **options) for _ in range(3))
                job, allowed = f"{name} on {n:,} rows, printed ({ours:.2g} s)", multiple * theirs
                yield job, f"nlme::{function}", theirs / ours, theirs / max(allowed, at_least)
