"""Plain PyMC models of four reference sets, as a user would write them, under `pm.sample()`.

Each has weakly informative priors in the data's units. Gaussian processes are marginalised, as
PyMC's guide advises under Gaussian noise, and effects are non-centred. Run this file to time them.
"""

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits
from timing import REFERENCE


class Run(NamedTuple):
    seconds: float
    """Of CPU time on one thread, with the compiling."""
    least_ess: float
    divergences: int


def ukgas() -> pm.Model:
    """y ~ rw(t, order=2) + season(t, 4)"""
    y = pd.read_csv(REFERENCE / "UKgas.csv").y.to_numpy()
    n = len(y)
    sums = np.tri(n) - np.tri(n, k=-4)
    with pm.Model() as model:
        sigma, tau = pm.HalfNormal("sigma", 0.5), pm.HalfNormal("tau", [0.05, 0.5])
        slope = pm.Normal("slope", 0, 0.1) + pt.cumsum(tau[0] * pm.Normal("bends", shape=n - 2))
        trend = pm.Normal("level", 5, 2) + pt.cumsum(pt.concatenate([[0, slope[0]], slope]))
        shocks = pm.Normal("pattern", 0, 1, shape=3), tau[1] * pm.Normal("shocks", shape=n - 3)
        season = np.linalg.inv(sums) @ pt.concatenate(shocks)
        pm.Normal("y", trend + season, sigma, observed=y)
    return model


def meuse() -> pm.Model:
    """log(zinc) ~ sqrt(dist) + gp(x, y, nu=0.5)"""
    data = pd.read_csv(REFERENCE / "meuse.csv")
    sites = (data[["x", "y"]] - data[["x", "y"]].mean()).to_numpy()
    with pm.Model() as model:
        w = pm.Normal("w", [6, 0], 5)
        sigma, tau = pm.HalfNormal("sigma", 1), pm.HalfNormal("tau", 1)
        kernel = tau**2 * pm.gp.cov.Matern12(2, ls=pm.LogNormal("length", 6.5, 1))
        log_zinc = np.log(data.zinc.to_numpy())
        cov = kernel(sites) + sigma**2 * np.eye(len(data))
        pm.MvNormal("y", w[0] + w[1] * np.sqrt(data.dist.to_numpy()), cov, observed=log_zinc)
    return model


def lim2014() -> pm.Model:
    """yi ~ 1 + (1|article) + (1|es) + (1|phy), with known errors and a phylogeny"""
    data = pd.read_csv(REFERENCE / "lim2014.csv")
    A = pd.read_csv(REFERENCE / "lim2014-cov.csv.gz", index_col=0)
    (article, articles), species = pd.factorize(data.article), A.index.get_indexer(data.phy)
    with pm.Model() as model:
        tau = pm.HalfNormal("tau", 1, shape=3)
        mu = pm.Normal("mean", 0, 2) + tau[0] * pm.Normal("article", shape=len(articles))[article]
        mu += tau[1] * pm.Normal("es", shape=len(data))
        mu += tau[2] * (np.linalg.cholesky(A) @ pm.Normal("phy", shape=len(A)))[species]
        pm.Normal("y", mu, data.se.to_numpy(), observed=data.yi.to_numpy())
    return model


def ovary() -> pm.Model:
    """follicles ~ sin(2π Time) + cos(2π Time) + (1|Mare) + gp(Time, by=Mare, nu=0.5)"""
    data = pd.read_csv(REFERENCE / "Ovary-continuous.csv")
    with pm.Model() as model:
        w = pm.Normal("w", [12, 0, 0], 10)
        sigma, tau = pm.HalfNormal("sigma", 5), pm.HalfNormal("tau", 5, shape=2)
        length = pm.LogNormal("length", -1.4, 1)
        for mare, own in data.groupby("Mare"):
            t = own.Time.to_numpy()
            mu = w[0] + w[1] * np.sin(2 * np.pi * t) + w[2] * np.cos(2 * np.pi * t)
            serial = tau[1] ** 2 * pt.exp(-np.abs(t[:, None] - t) / length)
            cov = tau[0] ** 2 + serial + sigma**2 * np.eye(len(t))
            pm.MvNormal(f"y_{mare}", mu, cov, observed=own.follicles.to_numpy(float))
    return model


MODELS: dict[str, Callable[[], pm.Model]] = {
    "UKgas": ukgas,
    "meuse": meuse,
    "lim2014": lim2014,
    "Ovary-continuous": ovary,
}


def run(name: str) -> Run:
    """Two chains of 1,000 draws, which is the default on two cores."""
    start = time.process_time()
    with MODELS[name](), threadpool_limits(1):
        draws = pm.sample(
            chains=2, cores=1, nuts_sampler="nutpie", random_seed=0, progressbar=False
        )
    seconds, sizes = time.process_time() - start, az.ess(draws).data_vars.values()
    divergences = int(draws["sample_stats"]["diverging"].sum())
    return Run(seconds, min(float(each.min()) for each in sizes), divergences)


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print(name, run(name), flush=True)
