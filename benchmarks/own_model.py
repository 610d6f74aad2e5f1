"""`lb.exact(model)` beside `pm.sample()` at its defaults, on the models of `gallery.py`.

    python benchmarks/own_model.py [--keep FOLDER] [NAME ...]

Each side runs once in a process of its own, after importing PyMC and building the model. The times
are CPU seconds, with compiling included. "Gap" is the largest of the draws' means and sds from the
exact ones, in the draws' Monte Carlo standard errors. `--keep` saves the sampler's runs, and reuses
those that it finds.
"""

import argparse
import multiprocessing
import os
import pickle
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gallery
import numpy as np
import pymc as pm
from arviz_stats.base import array_stats
from timing import Row

import linbayes as lb

#: Our speed as a multiple of the sampler's: on the median model, and on the worst.
TARGETS = 5.0, 1.0


def cpu_seconds():
    return sum(os.times()[:4])


def exact(name):
    model, start = gallery.build(name), cpu_seconds()
    posterior = lb.exact(model)
    seconds = cpu_seconds() - start
    moments = {k: (posterior.mean[k].values, posterior.sd[k].values) for k in posterior.mean}
    return seconds, posterior.error, moments


def sample(name):
    model, start = gallery.build(name), cpu_seconds()
    fit = pm.sample(model=model, quiet=True, random_seed=1)
    seconds = cpu_seconds() - start
    draws = {k: x.values for k, x in fit["posterior"].data_vars.items()}
    return seconds, int(fit["sample_stats"]["diverging"].sum()), draws


def in_a_process(job, name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, name).result()


def sampled(name, folder):
    if folder is None:
        return in_a_process(sample, name)
    if not (path := folder / f"{name}.pickle").exists():
        folder.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps(in_a_process(sample, name)))
    return pickle.loads(path.read_bytes())


def largest_gap(moments, draws):
    gaps = []
    for name, x in draws.items():
        for method, ours, theirs in zip(
            ("mean", "sd"), moments[name], (np.mean, np.std), strict=True
        ):
            errors = array_stats.mcse(x, chain_axis=0, draw_axis=1, method=method)
            gaps.append(np.max(np.abs(theirs(x, axis=(0, 1)) - ours) / errors))
    return max(gaps)


def rows() -> Iterator[Row]:
    ratios = [in_a_process(sample, k)[0] / in_a_process(exact, k)[0] for k in gallery.MODELS]
    for which, summary, target in zip(("median", "worst"), (np.median, min), TARGETS, strict=True):
        yield f"`lb.exact`, the {which} of twenty models", "`pm.sample()`", summary(ratios), target


def main(names, folder):
    print("| Model | `lb.exact` | `pm.sample()` | Times as fast | `.error` | Gap | Divergences |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for name in names or gallery.MODELS:
        ours, error, moments = in_a_process(exact, name)
        theirs, divergences, draws = sampled(name, folder)
        ratios.append(theirs / ours)
        print(
            f"| {name} | {ours:.1f} | {theirs:.1f} | {ratios[-1]:.1f} | {error:.0e} "
            f"| {largest_gap(moments, draws):.1f} | {divergences} |",
            flush=True,
        )
    print(f"\nMedian {np.median(ratios):.1f}, worst {min(ratios):.1f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    main(arguments.names, arguments.keep)
