"""Time, space and kinship, in CPU time on one thread, to the printed posterior.

The peers give a point estimate by REML. PyMC's models are those of related_pymc.py.
"""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import related_pymc
from mixed_models import our_seconds, r_seconds
from noise import NLME
from statsmodels.tsa.statespace.structural import UnobservedComponents
from threadpoolctl import threadpool_limits
from timing import REFERENCE, Row, reference_model

import linbayes as lb

type Peer = tuple[str, Callable[[pd.DataFrame], float | None]] | None
type Case = tuple[str, str, pd.DataFrame, dict[str, object], float, Peer]

TREE = REFERENCE / "lim2014-cov.csv.gz"
METAFOR = (
    f"metafor::rma.mv(yi, se^2, random=list(~1|article, ~1|es, ~1|phy), data=data, "
    f"R=list(phy=as.matrix(read.csv('{TREE}', row.names=1, check.names=FALSE))))"
)
KRIGING = "gls({}, data, correlation=corExp(form=~x + y, nugget=TRUE))"
SERIAL = "lme({}, data, random=~1|{id}, correlation=corExp(form=~{t}, nugget=TRUE))"
WAVES = "follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time)"


def cpu_seconds(job: Callable[[], object]) -> float:
    with threadpool_limits(1):
        start = time.process_time()
        job()
        return time.process_time() - start


def in_r(name: str, call: str) -> Peer:
    def seconds(data: pd.DataFrame) -> float | None:
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := Path(folder) / "data.csv", index=False)
            return r_seconds(NLME, path, call, 2) if shutil.which("Rscript") else None

    return name, seconds


def by_kalman_filter(level: str, season: int | None = None) -> Peer:
    def fit(data: pd.DataFrame) -> None:
        UnobservedComponents(data.y.to_numpy(), level, seasonal=season).fit(disp=False)

    return "statsmodels", lambda data: cpu_seconds(partial(fit, data))


def subjects(count: int, visits: int) -> pd.DataFrame:
    """Each at times of their own."""
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 10, (count, visits)))
    root = np.linalg.cholesky(np.exp(-np.abs(t[:, :, None] - t[:, None]) / 2))
    y = t / 10 + rng.normal(size=(count, 1)) + np.matvec(root, rng.normal(size=t.shape))
    y += rng.normal(0, 0.5, t.shape)
    return pd.DataFrame({"y": y.ravel(), "t": t.ravel(), "id": np.arange(count).repeat(visits)})


def walk(count: int) -> pd.DataFrame:
    changes, noise = np.random.default_rng(0).normal(size=(2, count))
    return pd.DataFrame({"t": np.arange(count), "y": changes.cumsum() / 10 + noise})


def field(count: int) -> pd.DataFrame:
    x, y, noise = np.random.default_rng(0).uniform(size=(3, count))
    return pd.DataFrame({"x": x, "y": y, "z": np.sin(7 * x) * np.cos(5 * y) + noise})


def areas(side: int) -> tuple[pd.DataFrame, lb.Neighbours]:
    """The squares of a board."""
    board, noise = np.arange(side**2).reshape(side, side), np.random.default_rng(0).normal
    pairs = [np.column_stack([each[1:].ravel(), each[:-1].ravel()]) for each in (board, board.T)]
    y = np.sin(board // side / 7) * np.cos(board % side / 5) + noise(0, 0.7, board.shape)
    return pd.DataFrame({"area": board.ravel(), "y": y.ravel()}), lb.Neighbours(np.vstack(pairs))


def herd(count: int, generations: int = 10) -> tuple[pd.DataFrame, lb.Pedigree]:
    """One in fifty is a sire, and the founders have no records."""
    rng, size = np.random.default_rng(0), count // generations
    parents, merit = np.full((count, 2), -1), rng.normal(size=count)
    for start in range(size, count, size):
        own = slice(start, start + size)
        parents[own] = start - size + rng.integers([0, size // 2], [size // 50, size], (size, 2))
        merit[own] = merit[parents[own]].mean(axis=1) + merit[own] / np.sqrt(2)
    ids = np.arange(1, count + 1)
    data = pd.DataFrame({"id": ids, "y": merit + rng.normal(0, 1.3, count)})
    return data[size:], lb.Pedigree(np.column_stack([ids, parents + 1]))


def cases() -> Iterator[Case]:
    """Each with the seconds that we may take."""
    peers = {
        "UKgas": (1, by_kalman_filter("smooth trend", 4)),
        "meuse": (5, in_r("nlme", KRIGING.format("log(zinc) ~ sqrt(dist)"))),
        "lim2014": (5, in_r("metafor", METAFOR)),
        "Ovary-continuous": (5, in_r("nlme", SERIAL.format(WAVES, id="Mare", t="Time"))),
    }
    for name, (allowed, peer) in peers.items() if REFERENCE.is_dir() else ():
        formula, path = reference_model(name)
        options = {"se": "se", "group_cov": {"phy": pd.read_csv(TREE)}} if name == "lim2014" else {}
        yield name, formula, pd.read_csv(path), options, allowed, peer
    peer = in_r("nlme", SERIAL.format("y ~ t", id="id", t="t"))
    formula = "y ~ t + (1|id) + gp(t, by=id, nu=0.5)"
    yield "A process in each of 300 subjects", formula, subjects(300, 8), {}, 10, peer
    yield "A walk of 100,000", "y ~ rw(t)", walk(100_000), {}, 15, by_kalman_filter("local level")
    data, neighbours = areas(55)
    yield "3,025 areas", "y ~ (1|area)", data, {"group_cov": {"area": neighbours}}, 10, None
    data, pedigree = herd(50_000)
    yield "A pedigree of 50,000", "y ~ (1|id)", data, {"group_cov": {"id": pedigree}}, 60, None
    yield "1,500 sites", "z ~ gp(x, y)", field(1500), {}, 180, None


def rows() -> Iterator[Row]:
    our_seconds("y ~ rw(t)", walk(10))  # loads the compiled kernels
    for name, formula, data, options, allowed, peer in cases():
        ours = our_seconds(formula, data, **options)
        job = f"{name}, printed ({ours:.2g} s)"
        yield job, f"{allowed} s", allowed / ours, 1
        if peer and (theirs := peer[1](data)):
            yield (
                job,
                f"{peer[0]}'s point estimate ({theirs:.2g} s)",
                theirs / ours,
                theirs / allowed,
            )
        if name in related_pymc.MODELS:
            run = related_pymc.run(name)
            yield (
                job,
                f"PyMC ({run.seconds:.3g} s, least ESS {run.least_ess:.0f})",
                run.seconds / ours,
                10,
            )
        if name == "meuse":
            found = (
                lb.Regression(formula, data)
                .exact()
                .predict(pd.read_csv(REFERENCE / "meuse-grid.csv"))
            )
            ours = cpu_seconds(partial(getattr, found, "sd"))
            yield f"meuse's 3,103 new sites, with sds ({ours:.2g} s)", "3 s", 3 / ours, 1
