"""The noises. To add one, write its function and list it with its odds.

Each function takes the noise so far, the table, to which it may add columns, and a random
generator. It returns the noise with its own feature added, or None if they do not combine.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

import linbayes as lb
from awkward.columns import named


@dataclass(frozen=True)
class Noise:
    errors: np.ndarray
    """The true ones, of a size near 1."""
    sds: np.ndarray
    """Each row's, over its σ."""
    sigmas: np.ndarray | None
    """The name of each row's σ; None if the sds are known."""
    series: np.ndarray | None = None
    times: np.ndarray | None = None
    """In steps, and rising within each series, whose rows are adjacent."""
    visits: np.ndarray | None = None
    """Under `Unstructured`, from 0; they rise within each series."""
    arguments: dict = field(default_factory=dict)


def white(errors):
    return Noise(errors, np.ones(len(errors)), np.full(len(errors), "sigma"))


def _unchanged(noise, table, rng):
    return noise


def _autoregressive(noise, table, rng, *, gaps, by):
    n, rho = len(table), rng.choice([-0.7, 0.0, 0.5, 0.9, 0.99])
    series = pd.factorize(table[by])[0] if by else np.zeros(n, dtype=int)
    first = np.append(True, np.diff(series) != 0)
    lags = rng.choice([1, 1, 1, 2, 3, 8], n) if gaps else np.ones(n, dtype=int)
    lags[np.argmin(first)] = 1  # so that the step is 1
    table["t"] = times = pd.Series(lags).groupby(series).cumsum().to_numpy()
    errors = noise.errors.copy()
    for i in np.flatnonzero(~first):
        phi = rho ** lags[i]
        errors[i] = phi * errors[i - 1] + np.sqrt(1 - phi**2) * errors[i]
    arguments = noise.arguments | {"errors": lb.AR1("t", by=by)}
    return replace(noise, errors=errors, series=series, times=times, arguments=arguments)


def _unstructured(noise, table, rng):
    """Of two or three visits, any of which a subject may miss."""
    count = rng.integers(2, 4)
    cells = np.flatnonzero(rng.random(20 * len(table)) < rng.uniform(0.6, 1))[: len(table)]
    subjects, visits = np.divmod(cells, count)
    table["subject"], table["visit"] = subjects, named("v", visits)
    shared = rng.choice([-0.7, 0.0, 0.5, 0.9, 0.99], count)[visits]
    errors = shared * rng.normal(size=subjects[-1] + 1)[subjects]
    errors += np.sqrt(1 - shared**2) * noise.errors
    return replace(
        noise,
        errors=errors * rng.lognormal(0, 1, count)[visits],
        sigmas=np.array([f"sigma[{level}]" for level in table.visit]),
        series=subjects,
        visits=visits,
        arguments=noise.arguments | {"errors": lb.Unstructured("visit", by="subject")},
    )


MEMORIES = {
    "independent": (9, _unchanged),
    "AR1": (1, partial(_autoregressive, gaps=False, by=None)),
    "AR1, gaps": (0.7, partial(_autoregressive, gaps=True, by=None)),
    "AR1, series": (1, partial(_autoregressive, gaps=False, by="g")),
    "AR1, series, gaps": (0.7, partial(_autoregressive, gaps=True, by="g")),
    "Unstructured": (1, _unstructured),
}


def _weights(noise, table, rng):
    sds = rng.lognormal(0, rng.uniform(0.2, 1.5), len(table))
    table["weight"] = 10 ** rng.uniform(-2, 3) / sds**2
    arguments = noise.arguments | {"weights": "weight"}
    known = table.weight.to_numpy() ** -0.5
    return replace(noise, errors=noise.errors * sds, sds=known, arguments=arguments)


def _known_errors(noise, table, rng):
    if noise.visits is not None:
        return None
    table["se"] = sds = rng.lognormal(0, rng.uniform(0.2, 1.5), len(table))
    arguments = noise.arguments | {"se": "se"}
    return replace(noise, errors=noise.errors * sds, sds=sds, sigmas=None, arguments=arguments)


def _sigma_by(noise, table, rng):
    """Each of several series keeps its level, and a single one passes through them all."""
    if noise.visits is not None:
        return None
    several = noise.series is not None and noise.series.any()
    codes = noise.series % 2 if several else pd.factorize(table.f)[0]
    table["lab"] = named("lab", codes)
    errors = noise.errors * rng.lognormal(0, 1.5, 3)[codes]
    sigmas = np.array([f"sigma[{level}]" for level in table.lab])
    arguments = noise.arguments | {"sigma_by": "lab"}
    return replace(noise, errors=errors, sigmas=sigmas, arguments=arguments)


VARIANCES = {
    "constant": (5, _unchanged),
    "weights": (1.3, _weights),
    "se": (1.3, _known_errors),
    "sigma_by": (1.5, _sigma_by),
}

#: A noise takes one of each, in this order. The first option of each changes nothing.
NOISES = {"memory": MEMORIES, "variance": VARIANCES}
