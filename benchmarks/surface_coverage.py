"""How often 90% intervals hold a true surface, inside the fitted square and past it.

The last row is a curve under s(), for comparison past the range.

Usage: python benchmarks/surface_coverage.py [data sets of each kind]
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

import linbayes as lb

ROWS, NEW_ROWS, SIGMA, ENDS = 200, 20, 0.3, [0.05, 0.95]

#: The ranges of x and z at which the mean is asked for. The rows fill the unit square.
REGIONS = {
    "Inside": ((0, 1), (0, 1)),
    "Past x": ((1, 1.3), (0, 1)),
    "Past both": ((1, 1.3), (1, 1.3)),
}

type Truth = Callable[[np.ndarray, np.ndarray], np.ndarray]

TRUTHS: dict[str, tuple[str, Truth]] = {
    "A plane": ("te(x, z)", lambda x, z: 2 * x - z),
    "A wave times a wave": ("te(x, z)", lambda x, z: np.sin(6 * x) * np.cos(5 * z)),
    "A diagonal wave": ("te(x, z)", lambda x, z: np.sin(4 * (x + z))),
    "A wave along x": ("te(x, z)", lambda x, z: np.sin(6 * x)),
    "The same, by `s(x)`": ("s(x)", lambda x, z: np.sin(6 * x)),
}


def shares(term: str, truth: Truth, rng: np.random.Generator) -> list[float]:
    """Of the new rows in each region, those whose mean is covered."""
    x, z = rng.uniform(size=(2, ROWS))
    data = pd.DataFrame({"x": x, "z": z, "y": truth(x, z) + SIGMA * rng.normal(size=ROWS)})
    posterior = lb.Regression(f"y ~ {term}", data).exact()
    x, z = np.hstack([[rng.uniform(*ends, NEW_ROWS) for ends in own] for own in REGIONS.values()])
    low, high = posterior.predict({"x": x, "z": z}, noise=False).quantile(ENDS).to_numpy()
    return list(((low < truth(x, z)) & (truth(x, z) < high)).reshape(-1, NEW_ROWS).mean(axis=1))


def main(count: int = 30) -> None:
    print(f"| Truth | {' | '.join(REGIONS)} |\n|---|--:|--:|--:|")
    for kind, (term, truth) in TRUTHS.items():
        rng = np.random.default_rng(0)
        found = 100 * np.array([shares(term, truth, rng) for _ in range(count)])
        pairs = zip(found.mean(axis=0), found.std(axis=0) / np.sqrt(count), strict=True)
        print(f"| {kind} | {' | '.join(f'{a:.0f} ± {b:.0f}' for a, b in pairs)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
