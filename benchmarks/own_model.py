"""`lb.exact(model)` beside `pm.sample()` at its defaults, in CPU seconds with compiling included.

    python benchmarks/own_model.py [NAME ...] [--no-sampling]

Each is run once in a process of its own, after the imports. Run it twice for PyTensor's warm cache.
"""

import argparse
import os
import subprocess
import sys

import numpy as np
import pymc as pm

import linbayes as lb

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
    "85 intercepts, 900 rows": lambda: intercepts(900, 85),
    "300 intercepts, 3,000 rows": lambda: intercepts(3000, 300),
    "1,000 intercepts, 10,000 rows": lambda: intercepts(10_000, 1000),
    "18 correlated pairs, 180 rows": lambda: correlated(180, 18),
    "100 correlated pairs, 1,000 rows": lambda: correlated(1000, 100),
    "Gaussian process, 100 rows": lambda: process(100),
    "horseshoe on 6 columns": lambda: horseshoe(100, 6),
    "Student t, 5 weights, 500 rows": lambda: student(500, 5),
}


def measure(name, method):
    with pm.Model() as model:
        MODELS[name]()
    start = sum(os.times()[:4])
    if method == "sample":
        pm.sample(model=model, quiet=True)
    else:
        posterior = lb.exact(model)
        print(f"{sum(os.times()[:4]) - start:.1f} | ", end="")
        posterior.summary()
    print(f"{sum(os.times()[:4]) - start:.1f}", end="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="runs the models whose name holds one of these")
    parser.add_argument("--no-sampling", action="store_true")
    parser.add_argument("--method", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.method:
        return measure(arguments.names[0], arguments.method)
    print("| Model | `lb.exact` | With `summary()` | `pm.sample()` |\n|---|--:|--:|--:|")
    for name in MODELS:
        if any(text in name for text in arguments.names or [""]):
            methods = ["exact"] if arguments.no_sampling else ["exact", "sample"]
            commands = ([sys.executable, __file__, name, "--method", each] for each in methods)
            cells = [subprocess.check_output(each, text=True) for each in commands]
            print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
