"""Simulated walks, seasons, processes and related levels, with rows that are held out."""

from functools import partial

import numpy as np
import pandas as pd
from related_models import icar, kinship, matern

import linbayes as lb

ROWS, NEW_ROWS, SIGMA, ENDS = 60, 12, 0.5, [0.05, 0.95]


def _draw(cov, rng):
    return rng.multivariate_normal(np.zeros(len(cov)), cov, method="eigh")


def _in_time(rng, *, terms, mean):
    """The last times are new."""
    rows = pd.DataFrame({"t": np.arange(ROWS + NEW_ROWS), "x": rng.normal(1, 1, ROWS + NEW_ROWS)})
    return terms, rows.assign(mean=mean(rng.normal(size=len(rows)), rows.x)), {}


def _seasonal(changes, x):
    effects = [1.0, -1.0, 0.5]
    for change in 0.2 * changes[3:]:
        effects.append(change - sum(effects[-3:]))
    return effects


def _map(rng, *, length):
    """Of the unit square."""
    rows = pd.DataFrame(rng.uniform(size=(ROWS + NEW_ROWS, 2)), columns=["east", "north"])
    mean = _draw(matern(rows, ["east", "north"], 1.5, length), rng)
    return "gp(east, north)", rows.assign(mean=mean), {}


def _related(rng, *, relate):
    """Two rows for each level, but for the new ones, which have none."""
    levels = list(range(1, ROWS // 2 + NEW_ROWS + 1))
    (given, A), order = relate(levels, rng), rng.permutation(levels)
    g = np.append(order[: ROWS // 2], order)
    rows = pd.DataFrame({"g": g, "mean": _draw(A, rng)[g - 1]})
    return "(1|g)", rows, {"group_cov": {"g": given}}


def _lattice(levels, rng):
    pairs = [(a, a + 1) for a in levels if a % 6] + [(a, a + 6) for a in levels[:-6]]
    return lb.Neighbours(pairs), icar(pairs, levels)


def _herd(levels, rng):
    parents = [(a, *rng.choice(a - 1, 2, replace=False) + 1) for a in levels[6:]]
    parents += [(a, None, None) for a in levels[:6]]
    return lb.Pedigree(parents), kinship(parents, levels)


KINDS = {
    "`rw`": partial(_in_time, terms="rw(t)", mean=lambda e, x: 0.3 * e.cumsum()),
    "`rw`, `by=`": partial(_in_time, terms="rw(t, by=x)", mean=lambda e, x: 0.2 * e.cumsum() * x),
    "`rw`, `order=2`": partial(
        _in_time, terms="rw(t, order=2)", mean=lambda e, x: 0.05 * e.cumsum().cumsum()
    ),
    "`season`": partial(_in_time, terms="season(t, 4)", mean=_seasonal),
    "`gp`, length 0.02": partial(_map, length=0.02),
    "`gp`, length 0.3": partial(_map, length=0.3),
    "`gp`, length 5": partial(_map, length=5.0),
    "`Neighbours`": partial(_related, relate=_lattice),
    "`Pedigree`": partial(_related, relate=_herd),
}


def covered(prediction, values):
    low, high = prediction.quantile(ENDS).to_numpy()
    return (low < values) & (values < high)


def shares(kind, rng):
    """Those that 90% intervals hold: of the fitted rows' means, the new means, and the new y."""
    terms, rows, arguments = KINDS[kind](rng)
    rows["y"] = rows["mean"] + SIGMA * rng.normal(size=len(rows))
    posterior = lb.Regression(f"y ~ {terms}", rows[:ROWS], **arguments).exact(tolerance=0.05)
    means = covered(posterior.predict(rows, noise=False), rows["mean"].to_numpy())
    new = covered(posterior.predict(rows[ROWS:]), rows.y.to_numpy()[ROWS:])
    return means[:ROWS].mean(), means[ROWS:].mean(), new.mean()


def forecast_share(data, terms, years):
    """Of the logs of AirPassengers in the year after so many."""
    fitted, later = data[: 12 * years], data[12 * years :][:12]
    posterior = lb.Regression(f"log(passengers) ~ {terms}", fitted).exact(tolerance=0.05)
    return covered(posterior.predict(later), np.log(later.passengers.to_numpy())).mean()
