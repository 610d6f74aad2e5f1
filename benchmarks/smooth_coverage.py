"""How often a smooth's 90% intervals hold the truth: drawn from the model, or a fixed curve.

Usage: python benchmarks/smooth_coverage.py [data sets of each kind]
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

import linbayes as lb

ROWS, ENDS = 200, [0.05, 0.95]

CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "A straight line": lambda x: 2 * x,
    "One wave": lambda x: np.sin(2 * np.pi * x),
    "Four waves": lambda x: np.sin(8 * np.pi * x),
    "A wave on a slope of 10,000": lambda x: 1e4 * x + np.sin(2 * np.pi * x),
}


def shares(kind: str, rng: np.random.Generator) -> list[float]:
    """Of one data set's rows, those whose mean is covered, and those whose new response is."""
    data, priors = pd.DataFrame({"x": rng.uniform(size=ROWS), "y": 0.0}), {}
    if kind in CURVES:
        mean, sigma = CURVES[kind](data.x.to_numpy()), 0.3
    else:
        priors = {
            "prior": lb.Isotropic(1),
            "sigma": lb.Exponential(1),
            "group_sd": {"s(x)": lb.HalfCauchy(1)},
        }
        X, tau = lb.Regression("y ~ s(x)", data).X, abs(rng.standard_cauchy())
        mean, sigma = X @ (rng.normal(size=20) * np.repeat([1, tau], [2, 18])), rng.exponential()
    data["y"], new = mean + sigma * rng.normal(size=(2, ROWS))
    posterior = lb.Regression("y ~ s(x)", data, **priors).exact()
    bands = (posterior.predict(noise=noise).quantile(ENDS).to_numpy() for noise in (False, True))
    pairs = zip(bands, (mean, new), strict=True)
    return [np.mean((low < truth) & (truth < high)) for (low, high), truth in pairs]


def main(count: int = 400) -> None:
    print("| Truth | The mean | A new observation |\n|---|--:|--:|")
    for kind in ("Drawn from the priors", *CURVES):
        rng = np.random.default_rng(0)
        found = 100 * np.array([shares(kind, rng) for _ in range(count)])
        pairs = zip(found.mean(axis=0), found.std(axis=0) / np.sqrt(count), strict=True)
        print(f"| {kind} | {' | '.join(f'{a:.1f} ± {b:.1f}' for a, b in pairs)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
