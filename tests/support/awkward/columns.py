"""The columns that terms and noises draw on. The rows of each level of g are adjacent."""

import numpy as np
import pandas as pd

ROWS = {"15 to 25": (6, (15, 26)), "26 to 60": (13, (26, 61)), "80 to 120": (0.6, (80, 121))}

LEVELS = {
    "two": (1, lambda n, rng: 2),
    "three": (1, lambda n, rng: 3),
    "five to twelve": (6, lambda n, rng: rng.integers(5, min(12, n // 3) + 1)),
    "nearly one a row": (1.2, lambda n, rng: min(int(n / rng.uniform(1.2, 2.5)), 30)),
}


def _balanced(n, count, rng):
    return np.arange(n) * count // n


def _unequal(n, count, rng):
    """One level has all the rows but one to three for each of the others."""
    sizes = rng.integers(1, np.clip(n // (2 * count), 1, 3) + 1, count)
    sizes[rng.integers(count)] += n - sizes.sum()
    return np.repeat(np.arange(count), sizes)


SIZES = {"balanced": (2, _balanced), "wildly unequal": (1, _unequal)}


def _centred(g, rng):
    return rng.normal(size=len(g))


def _uncentred(g, rng):
    return (10 ** rng.uniform(1, 3) + rng.normal(size=len(g))) * 10 ** rng.uniform(-2, 2)


def _skewed(g, rng):
    return rng.lognormal(3, rng.uniform(1, 2.5), len(g))


def _between_groups(g, rng):
    return 70 + 25 * rng.normal(size=g.max() + 1)[g] + rng.normal(0, rng.uniform(0.1, 2), len(g))


def _year(g, rng):
    return 2000.0 + place_in_group(g)


SHAPES = {
    "centred": (2, _centred),
    "uncentred": (2, _uncentred),
    "skewed": (2, _skewed),
    "between groups": (2, _between_groups),
}


def place_in_group(g):
    return np.arange(len(g)) - np.searchsorted(g, g)


def named(prefix, codes):
    """Levels whose order as text is that of their codes."""
    return [f"{prefix}{code:02}" for code in codes]


def standardised(x):
    x = np.asarray(x, dtype=float)
    return (x - x.mean()) / x.std()


def common_columns(lottery):
    """The grouping g, the numbers x and z, and the category f, which has three rows a level."""
    n = lottery.stream("rows").integers(*lottery.choose("rows", ROWS))
    count = lottery.choose("levels", LEVELS)(n, lottery.stream("levels"))
    g = lottery.choose("sizes", SIZES)(n, count, lottery.stream("sizes"))
    x = lottery.choose("x", SHAPES | {"year": (3, _year)})(g, lottery.stream("x"))
    z = lottery.choose("z", SHAPES)(g, lottery.stream("z"))
    rng = lottery.stream("f")
    shares = rng.dirichlet(np.full(rng.integers(2, 4), 1.5))
    f = np.repeat(np.arange(len(shares)), 3 + rng.multinomial(n - 3 * len(shares), shares))
    return pd.DataFrame({"g": named("g", g), "x": x, "z": z, "f": named("f", rng.permutation(f))})
