"""`lb.exact(model)` beside `pm.sample()` at its defaults, in seconds with compiling included.

    python benchmarks/own_model.py [NAME ...]

prints CPU seconds. Each is run once in a process of its own, after importing PyMC. Run it twice for
PyTensor's warm cache. As a part of `run.py` it goes by the wall clock, and stops a sampler that has
clearly lost.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterator

import numpy as np
import pymc as pm
from timing import Row

import linbayes as lb

#: Our speed, as a multiple of the sampler's.
TARGET = 2.0

#: In `run.py`, a sampler gets this many seconds, or what it needs to meet the target.
PATIENCE = 10.0

rng = np.random.default_rng(0)


def regression(rows, columns):
    X = rng.normal(size=(rows, columns))
    y = X @ rng.normal(size=columns) + rng.normal(size=rows)
    w = pm.Normal("w", 0, pm.HalfNormal("alpha"), shape=columns)
    pm.Normal("y", X @ w, pm.HalfNormal("sigma"), observed=y)


def grouped(rows, levels):
    x, g = rng.normal(size=rows), np.arange(rows) % levels
    return x, g, x + 0.5 * rng.normal(size=levels)[g] + rng.normal(size=rows)


def intercepts(rows, levels):
    x, g, y = grouped(rows, levels)
    u = pm.Deterministic("u", pm.HalfNormal("tau") * pm.Normal("z", shape=levels))
    mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x + u[g]
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)


def correlated(rows, levels):
    x, g, y = grouped(rows, levels)
    root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
    u = pm.Normal("w", 0, 5, shape=2) + pm.Normal("z", shape=(levels, 2)) @ root.T
    pm.Normal("y", u[g, 0] + u[g, 1] * x, pm.HalfNormal("sigma"), observed=y)


def crossed(rows, levels, others):
    x, g, y = grouped(rows, levels)
    h = rng.integers(0, others, rows)
    u = pm.Normal("u", pm.Normal("a", 0, 5), pm.HalfNormal("tau_u"), shape=levels)
    v = pm.Normal("v", 0, pm.HalfNormal("tau_v"), shape=others)
    mean, y = pm.Normal("b", 0, 5) * x + u[g] + v[h], y + 0.5 * rng.normal(size=others)[h]
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)


def walk(rows):
    start = pm.Normal.dist(0, 5)
    level = pm.GaussianRandomWalk("level", sigma=pm.HalfNormal("tau"), init_dist=start, shape=rows)
    y = 0.2 * rng.normal(size=rows).cumsum() + rng.normal(size=rows)
    pm.Normal("y", level, pm.HalfNormal("sigma"), observed=y)


def process(rows):
    t = np.linspace(0, 10, rows)
    kernel = pm.HalfNormal("size") ** 2 * pm.gp.cov.Matern52(1, pm.LogNormal("length"))
    y = np.sin(t) + 0.3 * rng.normal(size=rows)
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", t[:, None], y, pm.HalfNormal("sigma"))


def horseshoe(rows, columns):
    X = rng.normal(size=(rows, columns))
    scales = pm.HalfNormal("tau") * pm.HalfCauchy("local", 1, shape=columns)
    w = pm.Deterministic("w", scales * pm.Normal("z", shape=columns))
    pm.Normal("y", X @ w, pm.HalfNormal("sigma"), observed=X[:, 0] + rng.normal(size=rows))


def student(rows, columns):
    X = rng.normal(size=(rows, columns))
    mean, y = X @ pm.Normal("w", 0, 5, shape=columns), X[:, 0] + rng.standard_t(4, rows)
    pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mean, sigma=pm.HalfNormal("sigma"), observed=y)


MODELS = {
    "10 weights, 100 rows": lambda: regression(100, 10),
    "50 weights, 20,000 rows": lambda: regression(20_000, 50),
    "300 weights, 1,000 rows": lambda: regression(1000, 300),
    "85 intercepts, 900 rows": lambda: intercepts(900, 85),
    "1,000 intercepts, 10,000 rows": lambda: intercepts(10_000, 1000),
    "300 by 30 crossed, 3,000 rows": lambda: crossed(3000, 300, 30),
    "100 correlated pairs, 1,000 rows": lambda: correlated(1000, 100),
    "random walk, 1,000 steps": lambda: walk(1000),
    "Gaussian process, 100 rows": lambda: process(100),
    "horseshoe on 6 columns": lambda: horseshoe(100, 6),
    "Student t, 5 weights, 500 rows": lambda: student(500, 5),
}


def cpu_seconds():
    return sum(os.times()[:4])


def measure(name, method, clock, pipe):
    with pm.Model() as model:
        MODELS[name]()
    pipe.send("ready")
    start = clock()
    if method == "sample":
        pm.sample(model=model, quiet=True)
        return pipe.send([clock() - start])
    posterior = lb.exact(model)
    fitted = clock() - start
    posterior.summary()
    return pipe.send([fitted, clock() - start, posterior.error])


def in_a_process(name, method, clock=time.perf_counter, patience=None):
    """What `measure` finds; None if that takes too long."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pymc", "linbayes"])
    ours, theirs = context.Pipe()
    child = context.Process(target=measure, args=(name, method, clock, theirs))
    child.start()
    theirs.close()
    ours.recv()
    found = ours.recv() if ours.poll(patience) else None
    child.terminate()
    child.join()
    return found


def rows() -> Iterator[Row]:
    for name in MODELS:
        ours = in_a_process(name, "exact")[0]
        patience = max(PATIENCE, TARGET * ours)
        theirs = in_a_process(name, "sample", patience=patience)
        peer = "`pm.sample()`" if theirs else f"`pm.sample()`, stopped after {patience:.0f} s"
        yield f"`lb.exact`, {name}", peer, (theirs or [patience])[0] / ours, TARGET


def main(names):
    print("| Model | `lb.exact` | With `summary()` | `.error` | `pm.sample()` |")
    print("|---|--:|--:|--:|--:|")
    for name in MODELS:
        if any(text in name for text in names or [""]):
            cells = [
                x for each in ("exact", "sample") for x in in_a_process(name, each, cpu_seconds)
            ]
            print("| {} | {:.1f} | {:.1f} | {:.0e} | {:.1f} |".format(name, *cells), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
