"""The whole posterior of a mixed model beside lme4's point estimate, in CPU time on one thread.

It needs the data sets in ../shared/reference/r, and R with lme4. Without either it gives no rows.
"""

import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import arviz as az
import bambi
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import REFERENCE, Row, reference_model, seconds

import linbayes as lb

#: We may take this multiple of lme4's time, or these seconds if that is more.
ALLOWED = dict.fromkeys(["sleepstudy", "Dyestuff2", "Penicillin", "Pastes", "Oats"], (10, 0.3))
ALLOWED |= {"Chem97": (5, 0), "InstEval": (5, 0), "Machines": (30, 1), "egsingle": (30, 1)}

LMER = """
suppressMessages(library(lme4)); given <- commandArgs(TRUE); data <- read.csv(given[1])
keys <- lapply(findbars(as.formula(given[2])), \\(term) all.vars(term[[3]]))
for (name in unlist(keys)) data[[name]] <- factor(data[[name]])
fit <- \\() sum(system.time(suppressMessages(lmer(as.formula(given[2]), data)))[1:2])
cat(min(replicate(as.integer(given[3]), fit())))
"""


def r_seconds(script: str, path: Path, formula: str, turns: int) -> float | None:
    command = ["Rscript", "-e", script, str(path), formula, str(turns)]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    return None if done.returncode else float(done.stdout)


def our_seconds(formula: str, data: pd.DataFrame, **options: object) -> float:
    with threadpool_limits(1):
        start = time.process_time()
        str(lb.Regression(formula, data, **options).exact())
        return time.process_time() - start


def rows() -> Iterator[Row]:
    if not (REFERENCE.is_dir() and shutil.which("Rscript")):
        print("Mixed models are left out: R or the reference sets are absent.", file=sys.stderr)
        return
    for name, (multiple, at_least) in ALLOWED.items():
        formula, path = reference_model(name)
        data = pd.read_csv(path)
        turns = 1 if len(data) > 50_000 else 4
        if (theirs := r_seconds(LMER, path, formula, turns)) is None:
            print("Mixed models are left out: R has no lme4.", file=sys.stderr)
            return
        ours = min(our_seconds(formula, data) for _ in range(turns))
        job = f"{name}, table to printed posterior ({ours:.2g} s)"
        yield job, "lme4's point estimate", theirs / ours, theirs / max(multiple * theirs, at_least)

    # Bambi's effects are independent, which is the easier model.
    data = pd.read_csv(REFERENCE / "sleepstudy.csv").astype({"Subject": str})
    formula = "Reaction ~ Days + (Days|Subject)"
    for name in ("bambi", "pymc"):
        logging.getLogger(name).setLevel(logging.ERROR)

    def sampled() -> str:
        options = {"inference_method": "nutpie", "progressbar": False, "random_seed": 0}
        return str(az.summary(bambi.Model(formula, data).fit(chains=4, **options)))

    theirs = min(seconds(sampled) for _ in range(2))
    ours = min(seconds(lambda: str(lb.Regression(formula, data).exact())) for _ in range(3))
    yield "sleepstudy, the same", "Bambi, warm", theirs / ours, 2
