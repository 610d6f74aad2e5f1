"""The terms of a formula. To add one, write its function and list it with its odds.

Each function takes the table, to which it may add columns, and a random generator.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from awkward.columns import named, place_in_group, standardised


@dataclass(frozen=True)
class Effects:
    """A group term, whose columns are correlated if it has several."""

    levels: np.ndarray
    """Each row's."""
    columns: dict
    """By the library's name, such as "x|g"."""
    labels: list | None = None
    """Of all the levels, if some may have no rows."""
    among: object = None
    """If they are related: a root of their covariance, or the `Sites` of a process."""


@dataclass(frozen=True)
class Part:
    """Some terms: as written, as design columns under the library's names, and as a signal."""

    formula: tuple = ()
    signal: np.ndarray | float = 0.0
    """Their true share of y, of a size near 1."""
    columns: dict = field(default_factory=dict)
    effects: tuple = ()
    arguments: dict = field(default_factory=dict)


def nothing(table, rng):
    return Part()


def _indicators(table, name, contrast="T."):
    levels = sorted(set(table[name]))[bool(contrast) :]
    return {f"{name}[{contrast}{level}]": 1.0 * (table[name] == level) for level in levels}


def _by_level(levels, rng):
    codes, distinct = pd.factorize(np.asarray(levels))
    return rng.normal(size=len(distinct))[codes]


def _slope(table, rng):
    return Part(("x",), standardised(table.x), {"x": table.x})


def _slope_within_groups(table, rng):
    """The groups' means of x do not show in y, so group effects have to cancel them."""
    within = table.x - table.groupby("g").x.transform("mean")
    return Part(("x",), standardised(within), {"x": table.x})


def _plain(table, rng):
    signal = standardised(table.x) + rng.normal() * standardised(table.z) + _by_level(table.f, rng)
    return Part(("x", "z", "f"), signal, {"x": table.x, "z": table.z} | _indicators(table, "f"))


def _cell_means(table, rng):
    signal = standardised(table.x) + _by_level(table.f, rng)
    return Part(("0", "f", "x"), signal, _indicators(table, "f", "") | {"x": table.x})


def _product(table, rng):
    x, z = standardised(table.x), standardised(table.z)
    columns = {"x": table.x, "z": table.z, "x:z": table.x * table.z}
    return Part(("x * z",), rng.normal(size=3) @ [x, z, x * z], columns)


def _slope_by(table, rng, category="f"):
    levels = _indicators(table, category)
    slopes = {f"x:{name}": table.x * column for name, column in levels.items()}
    signal = _by_level(table[category], rng) * standardised(table.x)
    return Part((f"x * {category}",), signal, {"x": table.x} | levels | slopes)


def _slope_by_many_arms(table, rng):
    n = len(table)
    table["arm"] = named("a", _spread(n, min(int(n / rng.uniform(2.2, 3.5)), 20)))
    return _slope_by(table, rng, "arm")


def _many_columns(table, rng):
    n = len(table)
    count = min(int(n * rng.uniform(0.6, 0.95)), 40)
    values = rng.normal(size=(count, n)) + rng.uniform(0, 2) * rng.normal(size=n)
    columns = {f"v{j}": column for j, column in enumerate(values)}
    table[list(columns)] = values.T
    weights = rng.normal(size=count) * (np.arange(count) < rng.choice([2, count]))
    return Part(tuple(columns), standardised(weights @ values), columns)


def _spread(n, count):
    return np.arange(n) * count // n


FIXED = {
    "intercept": (1, nothing),
    "slope": (3, _slope),
    "slope within groups": (2, _slope_within_groups),
    "plain": (2, _plain),
    "no intercept": (0.7, _cell_means),
    "number * number": (1, _product),
    "number * category": (1.5, _slope_by),
    "number * many levels": (0.6, _slope_by_many_arms),
    "nearly a column a row": (0.8, _many_columns),
}


def _intercepts_of(name, levels):
    return Effects(np.asarray(levels), {f"1|{name}": np.ones(len(levels))})


def _intercepts(table, rng):
    return Part(("(1|g)",), _by_level(table.g, rng), effects=(_intercepts_of("g", table.g),))


def _lines(table, rng):
    """A line for each group. Their heights and slopes may be all but perfectly correlated."""
    heights, correlation = _by_level(table.g, rng), rng.choice([0, 0, -0.6, 0.99])
    slopes = correlation * heights + np.sqrt(1 - correlation**2) * _by_level(table.g, rng)
    return heights + rng.choice([1, 1, 0.1]) * slopes * standardised(table.x)


def _independent_slopes(table, rng):
    effects = _intercepts_of("g", table.g), Effects(np.asarray(table.g), {"x|g": table.x})
    return Part(("(x||g)",), _lines(table, rng), effects=effects)


def _correlated_slopes(table, rng):
    effects = Effects(np.asarray(table.g), {"1|g": np.ones(len(table)), "x|g": table.x})
    return Part(("(x|g)",), _lines(table, rng), effects=(effects,))


def _nested(table, rng):
    table["k"] = named("k", place_in_group(pd.factorize(table.g)[0]) % rng.integers(2, 4))
    inner = table.g + ":" + table.k
    signal = _by_level(table.g, rng) + 10 ** rng.uniform(-1.5, 0.5) * _by_level(inner, rng)
    effects = _intercepts_of("g", table.g), _intercepts_of("g:k", inner)
    return Part(("(1|g/k)",), signal, effects=effects)


def _crossed(table, rng):
    table["h"] = named("h", rng.permutation(_spread(len(table), rng.choice([2, 3, 5, 6, 7]))))
    signal = _by_level(table.g, rng) + 10 ** rng.uniform(-1.5, 0.5) * _by_level(table.h, rng)
    effects = _intercepts_of("g", table.g), _intercepts_of("h", table.h)
    return Part(("(1|g)", "(1|h)"), signal, effects=effects)


GROUPS = {
    "none": (3, nothing),
    "(1|g)": (3, _intercepts),
    "(x||g)": (2, _independent_slopes),
    "(x|g)": (2, _correlated_slopes),
    "nested": (1, _nested),
    "crossed": (1, _crossed),
}


def _curve(table, rng):
    """The smooth's arguments, and a wave along its column, which other terms may use too."""
    name = "x" if rng.random() < 0.5 and table.x.nunique() >= 10 else "z"
    along = standardised(table[name].rank() if rng.random() < 0.5 else table[name])
    wave = np.sin(rng.uniform(1, 4) * along + rng.uniform(0, 2 * np.pi))
    return f"{name}, k={rng.integers(7, 11)}", wave


def _smooth(table, rng):
    arguments, wave = _curve(table, rng)
    return Part((f"s({arguments})",), wave)


def _smooth_by_category(table, rng):
    arguments, wave = _curve(table, rng)
    signal = wave * _by_level(table.f, rng)
    return Part(("f", f"s({arguments}, by=f)"), signal, _indicators(table, "f"))


def _smooth_by_number(table, rng):
    arguments, wave = _curve(table, rng)
    table["dose"] = rng.gamma(2, 5, len(table))
    return Part(("dose", f"s({arguments}, by=dose)"), wave * table.dose / 10, {"dose": table.dose})


def _cyclic_smooth(table, rng):
    table["hour"] = rng.uniform(0, rng.choice([12, 24]), len(table)) + 6
    wave = np.sin(rng.integers(1, 3) * table.hour * np.pi / 12)
    return Part((f"s(hour, cyclic=24, k={rng.integers(7, 11)})",), wave)


def _surface(table, rng):
    """It may be straight along one margin, and other terms may span some of its plane."""
    first = "x" if table.x.nunique() >= 5 else "depth"
    table["depth"] = rng.gamma(2, 5, len(table))
    x, z = (standardised(table[name].rank()) for name in (first, "z"))
    across = np.cos(rng.uniform(1, 2) * z) if rng.random() < 0.5 else standardised(table.z)
    wave = np.sin(rng.uniform(1, 3) * x + rng.uniform(0, 2 * np.pi)) * across
    return Part((f"te({first}, z, k={rng.integers(4, 7, 2).tolist()})",), wave)


SMOOTHS = {
    "none": (9, nothing),
    "s(x)": (2, _smooth),
    "by a category": (0.8, _smooth_by_category),
    "by a number": (0.6, _smooth_by_number),
    "cyclic": (0.8, _cyclic_smooth),
    "te(x, z)": (0.8, _surface),
}
