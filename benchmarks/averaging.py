"""The average over all 32,768 subsets of UScrime beside R's BMS, in CPU time on one thread.

It needs the data sets in ../shared/reference/r, and R with BMS. Without either it gives no rows.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
from timing import REFERENCE, Row

#: Each prints the seconds of four calls in a new process. The first loads what the call needs.
OURS = """
import sys, time
import pandas as pd
from linbayes import GPrior, Jeffreys, Regression
data = pd.read_csv(sys.argv[1])
for _ in range(4):
    start = time.process_time()
    average = Regression("y ~ .", data, prior=GPrior(47), sigma=Jeffreys()).average()
    average.inclusion, average.mean, average.sd, average.best()
    print(time.process_time() - start)
"""
BMS = """
data <- read.csv(commandArgs(TRUE)[1])
fit <- \\() BMS::bms(data, g=47, mprior="uniform", mcmc="enumerate", nmodel=5, user.int=FALSE)
cat(replicate(4, sum(system.time(coef(fit()))[1:2])))
"""


def seconds(*command: str) -> list[float]:
    """Empty if the command fails."""
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    table = str(REFERENCE / "UScrime.csv")
    done = subprocess.run([*command, table], capture_output=True, text=True, env=env, check=False)
    return [] if done.returncode else list(map(float, done.stdout.split()))


def rows() -> Iterator[Row]:
    if not (shutil.which("Rscript") and (first := seconds("Rscript", "-e", BMS))):
        print("Averaging is left out: R, BMS or the reference sets are absent.", file=sys.stderr)
        return
    theirs = np.min([first, seconds("Rscript", "-e", BMS)], axis=0)
    ours = np.min([seconds(sys.executable, "-c", OURS) for _ in range(2)], axis=0)
    job = f"`average()` on UScrime with a fixed g ({ours.min():.2g} s)"
    yield job, "BMS", theirs.min() / ours.min(), 5
    yield f"The same, first call in a process ({ours[0]:.2g} s)", "BMS", theirs[0] / ours[0], 5
