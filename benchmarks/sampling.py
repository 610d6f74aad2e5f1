"""`Regression.sample` beside hand-written PyMC with nutpie.

On new data the peer reuses its compiled model, and is credited with the best of its forms and mass
matrices. Our time runs from the arrays to the labelled draws. Every run has four chains.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from timing import REFERENCE, Row, problem, reference_model, seconds, speed_ratio

import linbayes as lb

PEER = "PyMC with nutpie"

REFERENCE_SETS = [
    "sleepstudy", "Dyestuff2", "Penicillin", "Pastes", "Oats", "Machines", "Chem97", "egsingle",
]  # fmt: skip


def data(n: int, m: int, seed: int) -> tuple[Any, Any]:
    """An intercept and columns that are uncentred and share a factor, unlike those of `problem`."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, m)) + 0.5 * rng.normal(size=(n, 1)) + rng.normal(size=m)
    X[:, 0] = 1.0
    return X, X @ rng.normal(size=m) + 0.5 * rng.normal(size=n)


def ours(X: Any, y: Any, seed: int, prior: Any = None) -> Any:
    prior = prior or lb.Isotropic(lb.HalfNormal(1))
    model = lb.Regression.from_arrays(X, y, prior=prior, sigma=lb.HalfNormal(1))
    return model.sample(seed=seed, progress=False)


def hand_written(X: Any, y: Any, form: str = "isotropic") -> Any:
    """The compiled model: "isotropic", or ARD as "centred" or "non-centred"."""
    import nutpie
    import pymc as pm

    m = X.shape[1]
    with pm.Model() as model:
        if form == "isotropic":
            alpha = pm.HalfNormal("alpha", 1)
        else:
            alpha = pm.HalfCauchy("alpha", 1, shape=m)
        if form == "non-centred":
            w = pm.Deterministic("w", alpha * pm.Normal("z", shape=m))
        else:
            w = pm.Normal("w", 0, alpha, shape=m)
        sigma = pm.HalfNormal("sigma", 1)
        pm.Normal("response", pm.Data("X", X) @ w, sigma, observed=pm.Data("y", y))
    return nutpie.compile_pymc_model(model)


def peer(compiled: Any, X: Any, y: Any, seed: int, adaptation: str = "diag") -> Any:
    import nutpie

    options = {"progress_bar": False, "save_warmup": False, "adaptation": adaptation}
    return nutpie.sample(compiled.with_data(X=X, y=y), chains=4, seed=seed, **options)


def rate(sampler: Callable[[int], Any], repeats: int) -> float:
    """The median over seeds of the least bulk ESS per second."""
    import arviz as az

    rates = []
    for seed in range(repeats):
        start = time.perf_counter()
        draws = sampler(seed)
        elapsed = time.perf_counter() - start
        names = {"w", "effects", "sigma", "alpha", "tau", "corr"} & set(draws["posterior"])
        ess = az.ess(draws, var_names=list(names))
        rates.append(min(float(each.min()) for each in ess.data_vars.values()) / elapsed)
    return statistics.median(rates)


def new_data() -> Iterator[Row]:
    first = data(1000, 10, seed=0)
    compiled = hand_written(*first)
    ours(*first, 0)
    for name, second in {"": data(1000, 10, 1), ", independent": problem(1000, 10, 1)}.items():
        job, our_rate = f"ESS per second, 1,000 × 10{name}", rate(partial(ours, *second), 9)
        default, low_rank = (
            rate(partial(peer, compiled, *second, adaptation=kind), 5)
            for kind in ("diag", "low_rank")
        )
        yield job, f"{PEER}, best mass matrix", our_rate / max(default, low_rank), 10
        if not name:
            yield job, f"{PEER}, defaults", our_rate / default, 10
    X, y = data(1000, 10, 1)
    draws = ours(X, y, 0)

    def validated() -> str:
        prior, sigma = lb.Isotropic(lb.HalfNormal(1)), lb.HalfNormal(1)
        posterior = lb.Regression.from_arrays(X, y, prior=prior, sigma=sigma).exact()
        return str(lb.validate(draws, posterior))

    job = "A printed `validate` of 4,000 draws of 10 weights"
    ratio = speed_ratio(validated, lambda: peer(hand_written(X, y), X, y, 0))
    yield job, f"{PEER}, building and sampling", ratio, 4
    ratio = speed_ratio(validated, partial(peer, compiled, X, y, 0))
    yield job, f"{PEER}, compiled already", ratio, 4
    # The diagonal mass matrix is the slower one on these columns, and would take a minute here.
    tall = data(50_000, 10, seed=2)
    best = rate(partial(peer, compiled, *tall, adaptation="low_rank"), 1)
    job = "ESS per second, 50,000 × 10"
    yield job, f"{PEER}, best mass matrix", rate(partial(ours, *tall), 9) / best, 100


def many_scales() -> Iterator[Row]:
    rng = np.random.default_rng(3)
    X = rng.normal(size=(200, 50))
    y = X[:, :5] @ [3, -2, 1.5, 1, -1] + rng.normal(size=200)
    best = max(
        rate(partial(peer, hand_written(X, y, form), X, y), 3)
        for form in ("centred", "non-centred")
    )
    ratio = rate(partial(ours, X, y, prior=lb.ARD(lb.HalfCauchy(1))), 3) / best
    yield "ESS per second, ARD, sparse 200 × 50", f"{PEER}, better form", ratio, 2


def hand_written_mixed(table: Any, y: str, x: str, group: str, centred: bool) -> Any:
    """The compiled ``y ~ x + (x|group)``, with priors of the defaults' families and sizes."""
    import nutpie
    import pymc as pm

    codes, levels = pd.factorize(table[group])
    slope, spread = (table[x] - table[x].mean()).to_numpy(), table[y].std()
    units = spread / np.array([1, slope.std()])
    with pm.Model() as model:
        sds = pm.Exponential.dist(1 / units)
        root, corr, tau = pm.LKJCholeskyCov("root", n=2, eta=1, sd_dist=sds, store_in_trace=False)
        if centred:
            effects = pm.MvNormal("effects", 0, chol=root, shape=(len(levels), 2))
        else:
            effects = pm.Deterministic("effects", pm.Normal("z", shape=(len(levels), 2)) @ root.T)
        pm.Deterministic("tau", tau)
        pm.Deterministic("corr", corr[0, 1])
        w = pm.Normal("w", [table[y].mean(), 0], 2.5 * units)
        mu = w[0] + effects[codes, 0] + (w[1] + effects[codes, 1]) * slope
        pm.Normal("y", mu, pm.Exponential("sigma", 1 / spread), observed=table[y].to_numpy())
    return nutpie.compile_pymc_model(model)


def mixed_model(name: str, table: Any, y: str, x: str, group: str) -> Row:
    """Both sides have compiled already."""
    import nutpie

    def theirs(compiled: Any, seed: int) -> Any:
        return nutpie.sample(compiled, chains=4, seed=seed, progress_bar=False, save_warmup=False)

    model = lb.Regression(f"{y} ~ {x} + ({x}|{group})", table)
    model.sample(10, progress=False)
    forms = (hand_written_mixed(table, y, x, group, centred) for centred in (True, False))
    best = max(rate(partial(theirs, form), 3) for form in forms)
    ratio = rate(lambda seed: model.sample(seed=seed, progress=False), 3) / best
    return f"ESS per second, {name}", f"{PEER}, better form", ratio, 2


def mixed_models() -> Iterator[Row]:
    if (path := REFERENCE / "sleepstudy.csv").exists():
        yield mixed_model("sleepstudy", pd.read_csv(path), "Reaction", "Days", "Subject")
    rng, g = np.random.default_rng(4), np.arange(2000) % 100
    x, (a, b) = rng.normal(size=2000), rng.normal(size=(2, 100))
    y = 1 + x + a[g] + 0.2 * (a + b)[g] * x + rng.normal(size=2000)
    table = pd.DataFrame({"y": y, "x": x, "g": g})
    yield mixed_model("correlated slopes, 2,000 rows in 100 groups", table, "y", "x", "g")


def first_draws() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        caches = {"NUMBA_CACHE_DIR": f"{cache}/numba", "PYTENSOR_FLAGS": f"base_compiledir={cache}"}

        def in_new_process(who: str) -> float:
            command = [sys.executable, __file__, who]
            return seconds(partial(subprocess.run, command, env=os.environ | caches, check=True))

        for state in ("empty", "warm"):
            ratio = in_new_process("peer") / in_new_process("ours")
            yield f"First draws in a new process, cache {state}", PEER, ratio, 1


def rows() -> Iterator[Row]:
    """The job, the peer, how many times better we are, and the least that is wanted."""
    yield from new_data()
    yield from many_scales()
    yield from mixed_models()
    yield from first_draws()


def verdicts(names: list[str]) -> None:
    """Print what `pm.sample` at its defaults earns on the mixed models in ../shared/reference."""
    import pymc as pm

    for name in names:
        formula, path = reference_model(name)
        model = lb.Regression(formula, pd.read_csv(path))
        draws = pm.sample(model=model.to_pymc(), chains=4, random_seed=1, quiet=True)
        report = lb.validate(draws, model)
        print(name, report.verdict, report.reason, sep=": ", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["verdicts"]:
        verdicts(sys.argv[2:] or REFERENCE_SETS)
    elif sys.argv[1:] == ["ours"]:  # the new process of `first_draws`
        ours(*data(1000, 10, seed=0), 0)
    elif sys.argv[1:] == ["peer"]:
        peer(hand_written(*data(1000, 10, seed=0)), *data(1000, 10, seed=0), 0)
