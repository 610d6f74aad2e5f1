"""What follows a fit: marginal means, forecasts, and a verdict on many parameters."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from mixed_models import r_seconds
from scipy.signal import lfilter
from statsmodels.tsa.statespace.sarimax import SARIMAX
from threadpoolctl import threadpool_limits
from timing import Row, speed_ratio

import linbayes as lb

EMMEANS = """
suppressMessages(library(emmeans)); given <- commandArgs(TRUE); data <- read.csv(given[1])
job <- \\() capture.output(confint(pairs(emmeans(lm(as.formula(given[2]), data), ~ a | b))))
cat(min(replicate(as.integer(given[3]), sum(system.time(job())[1:2]))))
"""


def means(n: int) -> Iterator[Row]:
    rng, formula = np.random.default_rng(0), "y ~ x + a * b"
    data = pd.DataFrame({"a": rng.choice(list("pqrst"), n), "b": rng.choice(list("uvw"), n)})
    data = data.assign(x=rng.normal(size=n), y=(data.a == "q") + rng.normal(size=n))
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder) / "data.csv", index=False)
        theirs = r_seconds(EMMEANS, path, formula, 3) if shutil.which("Rscript") else None

    def our_seconds() -> float:
        start = time.process_time()
        str(lb.Regression(formula, data).exact().means("a", by="b").pairs())
        return time.process_time() - start

    if theirs is not None:
        with threadpool_limits(1):
            ours = min(our_seconds() for _ in range(3))
        job = f"A fit and 30 pairs of marginal means, {n:,} rows ({ours:.2g} s)"
        yield job, "lm and emmeans", theirs / ours, 2


def forecast(n: int) -> Row:
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": np.arange(n + 24), "x": rng.normal(size=n + 24)})
    data["y"] = data.x + lfilter([1], [1, -0.8], rng.normal(size=n + 24))
    old, new = data[:n], data[n:]

    def ours() -> object:
        return lb.Regression("y ~ x", old, errors=lb.AR1("t")).exact().predict(new).summary()

    def theirs() -> object:
        fit = SARIMAX(old.y, old.x, order=(1, 0, 0), trend="c").fit(disp=False)
        return fit.get_forecast(24, exog=new.x).summary_frame()

    job = f"An AR(1) fit and 24 forecasts, {n:,} rows"
    return job, "statsmodels' point estimate", speed_ratio(ours, theirs, 2), 2


def verdict(groups: int) -> Row:
    rng, g = np.random.default_rng(0), np.arange(groups).repeat(5)
    data = {"g": g, "y": rng.normal(size=groups)[g] + rng.normal(size=len(g))}
    posterior = lb.Regression("y ~ (1|g)", data).exact()
    draws = posterior.draw(chains=4, seed=0)
    ratio = speed_ratio(
        lambda: str(lb.validate(draws, posterior)), lambda: az.summary(draws), 1, 1, [None]
    )
    return f"A printed `validate` of 4,000 draws of {groups:,} groups", "`az.summary`", ratio, 2


def rows() -> Iterator[Row]:
    for n in (600, 300_000):
        yield from means(n)
    yield from map(forecast, (200, 20_000))
    yield verdict(2_000)
