"""Walks, seasons, Gaussian processes and related levels, listed as the other terms are.

Each states its covariance among levels by the textbook formula, and draws its signal from that.
"""

from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from related_models import icar, kinship

import linbayes as lb
from awkward.columns import named
from awkward.oracle import Sites
from awkward.terms import Effects, Part, nothing


def _part(written, effects, root, rng, **others):
    """Its signal has a root mean square of 1 over the levels."""
    values = root @ rng.normal(size=root.shape[1])
    by_level = pd.Series(values / np.sqrt(np.mean(values**2)), effects.labels)
    (column,) = effects.columns.values()
    signal = by_level[effects.levels].to_numpy() * column / np.sqrt(np.mean(column**2))
    return Part((written,), signal, effects=(effects,), **others)


def _multiplier(table, rng, by):
    """As written, as a column, and as the fixed columns that go with it."""
    if not by:
        return "", np.ones(len(table)), {}
    table["price"] = rng.normal(rng.choice([0, 3, 30]), 1, len(table))
    return ", by=price", table.price.to_numpy(), {"price": table.price}


def _times(table, rng):
    """One a row; or with gaps; or repeated. The step is 1, and the origin may be far."""
    if "time" not in table:
        lags = rng.choice([[1] * 6, [1, 1, 1, 1, 2, 4], [0, 0, 1, 1, 1, 2]])
        lags = np.append([1] * 6, rng.choice(lags, len(table) - 6))
        table["time"] = rng.choice([0, 1990]) + lags.cumsum()
    return table.time.to_numpy()


def _in_time(table, rng, *, written, weights, by=False):
    """The recursion runs from zeros, and the fit of what it leaves open is taken off."""
    times, (option, column, fixed) = _times(table, rng), _multiplier(table, rng, by)
    every, order = np.arange(times.min(), times.max() + 1), len(weights) - 1
    paths, fitted = np.eye(len(every)), np.isin(every, times)
    for i in range(order, len(every)):
        paths[i] -= weights[:-1] @ paths[i - order : i]
    null, root = np.hsplit(paths, [order])
    root = root - null @ np.linalg.lstsq(null[fitted], root[fitted])[0]
    kept = fitted | (weights != [-1, 1])  # a first-order walk has no effect at a skipped time
    name = f"{written}{option})"
    effects = Effects(times, {name: column}, every[kept], root[kept])
    return _part(name, effects, root[kept], rng, columns=fixed)


_walk = partial(_in_time, written="rw(time", weights=[-1, 1])
_second_order = partial(_in_time, written="rw(time, order=2", weights=[1, -2, 1])
_season = partial(_in_time, written="season(time, 4", weights=[1] * 4)


def _process(table, rng, names, by=None):
    """The true length is from far below the sites' spacing to far above their span."""
    nu, at = rng.choice([0.5, 1.5, 2.5]), table[names].to_numpy(float)
    option, column, fixed = _multiplier(table, rng, by == "price")
    levels = np.array([", ".join(f"{x:.10g}" for x in site) for site in at], dtype=object)
    copies = np.zeros(len(table), int)
    if by == "g":
        option, levels, copies = (
            ", by=g",
            table.g.to_numpy() + ": " + levels,
            table.g.factorize()[0],
        )
    labels, first = np.unique(levels, return_index=True)
    sites, name = Sites(at[first], copies[first], nu), f"gp({', '.join(names)}, nu={nu}{option})"
    length = np.ptp(at, axis=0).max() * 10 ** rng.uniform(-2.3, 1)
    root = sites.roots(np.array([length]))[0]
    return _part(name, Effects(levels, {name: column}, labels, sites), root, rng, columns=fixed)


def _process_in_time(table, rng, by=None):
    _times(table, rng)
    return _process(table, rng, ["time"], by)


def _map(table, rng):
    """Of sites that are spread out, or repeated, or in tight clusters; in any unit."""
    n = len(table)
    centres = rng.uniform(size=(n, 2))[rng.integers(n // 2, size=n) if rng.random() < 0.6 else ...]
    sites = centres + rng.choice([0, 1e-6, 1e-2]) * rng.normal(size=(n, 2))
    table[["east", "north"]] = (sites + rng.choice([0, 100])).round(7) * 10.0 ** rng.integers(-2, 4)
    return _process(table, rng, ["east", "north"])


def _neighbours(levels, rng):
    """A chain with a few short cuts and breaks, which can leave islands."""
    pairs = [pair for pair in pairwise(levels) if rng.random() < 0.85] + [
        (own, own) for own in levels
    ]
    pairs += [tuple(rng.choice(levels, 2)) for _ in range(len(levels) // 4)]
    return lb.Neighbours(pairs), icar(pairs, levels)


def _pedigree(levels, rng):
    """Parents are unknown, or any two of the last few, so there is much inbreeding."""
    parents = [(own, None, None) for own in levels[:3]]
    for k in range(3, len(levels)):
        parents.append((levels[k], *rng.choice([*levels[max(k - 5, 0) : k], None], 2, False)))
    return lb.Pedigree(parents), kinship(parents, levels)


def _matrix(levels, rng):
    """From a few markers, and so singular, or from many; in any unit."""
    markers = rng.normal(rng.choice([0, 2]), 1, (len(levels), rng.choice([3, 100])))
    A = pd.DataFrame(markers @ markers.T * 10 ** rng.uniform(-4, 2), levels, levels)
    return A, A


def _related_levels(table, rng, *, relate, twin=False):
    """A level may have one row, and the last two have none. Their `twin` is independent."""
    count = min(len(table) // rng.choice([1, 2, 3]), 30)
    labels = named("a", range(count + 2))
    table["area"] = table["unit"] = named("a", rng.permutation(len(table)) % count)
    given, A = relate(labels, rng)
    values, axes = np.linalg.eigh(A)
    root = axes * np.sqrt(values * (values > 1e-12 * values.max()))
    effects = Effects(table.area.to_numpy(), {"1|area": np.ones(len(table))}, labels, root)
    part = _part("(1|area)", effects, root, rng, arguments={"group_cov": {"area": given}})
    if not twin:
        return part
    own = Effects(table.unit.to_numpy(), {"1|unit": np.ones(len(table))}, labels[:count])
    return _together(part, _part("(1|unit)", own, np.eye(count), rng), rng)


def _together(first, second, rng):
    signal = first.signal + 10 ** rng.uniform(-1.5, 0.5) * second.signal
    effects = first.effects + second.effects
    return Part(first.formula + second.formula, signal, {}, effects, first.arguments)


def _both(table, rng, *, kinds):
    return _together(*(kind(table, rng) for kind in kinds), rng)


RELATED = {
    "none": (24, nothing),
    "rw": (1, _walk),
    "rw by a number": (1, partial(_walk, by=True)),
    "rw of order 2": (1, _second_order),
    "season": (1, _season),
    "rw + season": (1, partial(_both, kinds=(_walk, _season))),
    "rw + gp": (1, partial(_both, kinds=(_walk, _process_in_time))),
    "gp in time": (1, _process_in_time),
    "gp by a category": (1, partial(_process_in_time, by="g")),
    "gp by a number": (1, partial(_process_in_time, by="price")),
    "gp on a map": (1.5, _map),
    "Neighbours": (1, partial(_related_levels, relate=_neighbours)),
    "Neighbours + (1|g)": (1, partial(_related_levels, relate=_neighbours, twin=True)),
    "Pedigree": (1, partial(_related_levels, relate=_pedigree)),
    "matrix": (1, partial(_related_levels, relate=_matrix)),
}
