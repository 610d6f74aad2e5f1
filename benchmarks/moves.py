"""The verdict by a move: its error rates, and its time beside that of `pm.sample`.

    python benchmarks/moves.py [rates] [small] [speed] [--only TEXT] [--effort 0.5] [--cache DIR]

prints the figures of the manual. A run of `rates` takes 4,000 draws from a pool of 40,000, which
come from a closed form or from thinned NUTS. So each run is a true sample, but runs overlap.
"""

import argparse
import math
import sys
import time
import zlib
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import signal, special, stats
from unlike_models import FUNCTIONS, PYMC, ard, built, crossed, many_groups

import linbayes as lb

SHAPE, DRAWS, POOL, THINNING = (4, 1000), 4000, 40_000, 4


class Layout(NamedTuple):
    """Named draws as points: each variable's shape, and whether a point holds its log."""

    shapes: dict[str, tuple[int, ...]]
    logged: set[str]

    def points(self, draws):
        values = (np.log(draws[v]) if v in self.logged else draws[v] for v in self.shapes)
        return np.hstack([np.reshape(x.values, (x.shape[0] * x.shape[1], -1)) for x in values])

    def draws(self, points):
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(points, ends[:-1], axis=-1), strict=True)
        named = {v: x.reshape(*SHAPE, *shape) for (v, shape), x in parts}
        return {v: np.exp(x) if v in self.logged else x for v, x in named.items()}


def of_pymc(define):
    model = built(define)
    start = model.initial_point()
    shapes = {v.name: start[model.rvs_to_values[v].name].shape for v in model.free_RVs}
    layout = Layout(shapes, {name for name in shapes if f"{name}_log__" in start})

    def pool():
        length = POOL * THINNING // 4
        draws = pm.sample(
            length, tune=1000, chains=4, cores=1, target_accept=0.9, random_seed=0, model=model,
            progressbar=False, compute_convergence_checks=False,
        )  # fmt: skip
        return layout.points(draws["posterior"])[::THINNING]

    return pool, lambda x: lb.validate(layout.draws(x), model)


def of_regression(build):
    model, layout = build(), Layout({"alpha": (50,), "sigma": (), "w": (50,)}, {"alpha", "sigma"})

    def pool():
        draws = model.sample(POOL * THINNING // 4, seed=0, progress=False)
        return layout.points(draws["posterior"])[::THINNING]

    return pool, lambda x: lb.validate(layout.draws(x), model)


def of_function(density):
    return lambda: density.draw(np.random.default_rng(0), POOL), lambda x: lb.validate(x, density)


CASES = {
    **{name: partial(of_pymc, define) for name, define in PYMC.items()},
    "`Regression` under `ARD`": partial(of_regression, ard),
    **{name: partial(of_function, density) for name, density in FUNCTIONS.items()},
}


def independent(pool, rng):
    return rng.choice(pool, DRAWS, replace=False)


def sticky(pool, rng):
    """Each draw stays with a chance of 0.6 to 0.9, the more the smaller its scale is, as in a
    funnel. It is then picked that much less often, which keeps the posterior."""
    leaves = 0.1 + 0.3 * stats.rankdata(pool[:, 0]) / len(pool)
    picks = rng.choice(len(pool), DRAWS // 2, replace=False, p=leaves / leaves.sum())
    return pool[picks.repeat(rng.geometric(leaves[picks]))[-DRAWS:]]


def shifted(pool, rng):
    x, j = independent(pool, rng), rng.integers(pool.shape[1])
    x[:, j] += 0.2 * pool[:, j].std()
    return x


def stretched(pool, rng):
    x, j = independent(pool, rng), rng.integers(pool.shape[1])
    x[:, j] += rng.choice([-0.2, 0.2]) * (x[:, j] - pool[:, j].mean())
    return x


def no_jacobian(pool, rng):
    """Of the one scale alone."""
    return pool[rng.choice(len(pool), DRAWS, replace=False, p=special.softmax(-pool[:, 0]))]


def mean_field(pool, rng):
    """Independent normals, which even have the right means and sds."""
    return rng.normal(pool.mean(axis=0), pool.std(axis=0), (DRAWS, pool.shape[1]))


def no_lowest_tenth(pool, rng):
    return independent(pool[pool[:, 0] > np.quantile(pool[:, 0], 0.1)], rng)


SOURCES = {
    "Correct": (independent, 20),
    "Correct, sticky": (sticky, 20),
    "Mean": (shifted, 20),
    "Sd": (stretched, 20),
    "Jacobian": (no_jacobian, 10),
    "Mean-field": (mean_field, 5),
    "Lowest tenth": (no_lowest_tenth, 10),
}


def generator(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def rates(arguments):
    """How many runs fail, and in brackets how many more are inconclusive."""
    print_row("Posterior", *SOURCES)
    for name in filter(lambda name: arguments.only in name, CASES):
        draw_pool, judge = CASES[name]()
        file = arguments.cache / f"{zlib.crc32(name.encode())}.npy" if arguments.cache else None
        pool = np.load(file) if file and file.exists() else draw_pool()
        if file:
            np.save(file, pool)
        cells, start = [], time.process_time()
        for kind, (source, runs) in SOURCES.items():
            rng, runs = generator(name + kind), math.ceil(runs * arguments.effort)
            samples = (source(pool, rng).reshape(*SHAPE, -1) for _ in range(runs))
            found = Counter(judge(x).verdict for x in samples)
            unsure = f" ({found['inconclusive']})" if found["inconclusive"] else ""
            cells.append(f"{found['fail']}/{runs}{unsure}")
        print(f"{name}: {time.process_time() - start:.0f} s", file=sys.stderr)
        print_row(name, *cells)


def _funnel(x):
    t, u = x[:, :1], x[:, 1:]
    squares = np.square(u * np.exp(-t))
    by_t = (squares - 1).sum(axis=1, keepdims=True) - t
    logp = -(t[:, 0] ** 2) / 2 - (squares / 2 + t).sum(axis=1)
    return logp, np.hstack([by_t, -u * np.exp(-2 * t)])


#: Of four parameters: the log density and gradient, and the map from standard normals.
SMALL = {
    "normal": (lambda x: (-np.square(x).sum(axis=1) / 2, -x), lambda z: z),
    "Cauchy": (
        lambda x: (-np.log1p(x**2).sum(axis=1), -2 * x / (1 + x**2)),
        lambda z: np.tan(np.pi * (special.ndtr(z) - 0.5)),
    ),
    "uniform on a box": (
        lambda x: (np.where(np.abs(x - 0.5).max(axis=1) < 0.5, 0, -np.inf), 0 * x),
        special.ndtr,
    ),
    "funnel": (_funnel, lambda z: z * np.exp(z[..., :1] * [0, 1, 1, 1])),
}

#: The lag-one correlation of the normals, and the shape of the draws.
CHAINS = {
    "Independent": (0.0, SHAPE),
    "φ = 0.8": (0.8, SHAPE),
    "φ = 0.98": (0.98, SHAPE),
    "φ = 0.9, one chain": (0.9, (1, DRAWS)),
}


def small(arguments):
    """The share of correct chains that fail."""
    print_row("Posterior", *CHAINS)
    for name in filter(lambda name: arguments.only in name, SMALL):
        (density, from_normals), cells = SMALL[name], []
        for kind, (phi, shape) in CHAINS.items():
            rng, failed = generator(name + kind), []
            for _ in range(math.ceil(400 * arguments.effort)):
                z = rng.normal(size=(*shape, 4))
                z[:, 1:] *= math.sqrt(1 - phi**2)
                x = from_normals(signal.lfilter([1], [1, -phi], z, axis=1))
                failed.append(lb.validate(x, density).failed)
            cells.append(f"{np.mean(failed):.1%}")
        print_row(name, *cells)


def speed(arguments):
    """CPU seconds, with compiling included. Run it twice for PyTensor's warm cache."""
    print_row("Model", "`pm.sample`", "`validate`", "Share", "Verdict")
    models = PYMC | {"Poisson, 1,000 groups": many_groups, "600 × 500 crossed": crossed}
    for name in filter(lambda name: arguments.only in name, models):
        model, start = built(models[name]), time.process_time()
        draws = pm.sample(chains=4, cores=1, random_seed=0, model=model, progressbar=False)
        middle = time.process_time()
        verdict = lb.validate(draws, model).verdict
        theirs, ours = middle - start, time.process_time() - middle
        print_row(name, f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.2f}", verdict)


def main():
    tables = {each.__name__: each for each in (rates, small, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=tables)
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the number of runs")
    parser.add_argument("--only", default="", help="runs the rows whose name holds this text")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the pools of draws")
    arguments = parser.parse_args()
    for name in arguments.tables or tables:
        tables[name](arguments)


if __name__ == "__main__":
    main()
