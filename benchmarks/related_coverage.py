"""How often 90% intervals hold the truth under walks, seasons, processes and related levels.

The last table, which needs ../shared/reference, forecasts each of AirPassengers' last eight years.

Usage: python benchmarks/related_coverage.py [data sets of each kind]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from held_out import KINDS, forecast_share, shares
from reference import REFERENCE

TRENDS = "t + rw(t)", "rw(t)", "rw(t, order=2)"


def print_row(name: str, found: list[object]) -> None:
    percent = 100 * np.reshape(found, (len(found), -1))
    pairs = zip(percent.mean(axis=0), percent.std(axis=0) / np.sqrt(len(found)), strict=True)
    print(f"| {name} | {' | '.join(f'{a:.0f} ± {b:.0f}' for a, b in pairs)} |", flush=True)


def main(count: int = 40) -> None:
    print("| Truth | Fitted means | New means | New rows |\n|---|--:|--:|--:|")
    for kind in KINDS:
        rng = np.random.default_rng(0)
        print_row(kind, [shares(kind, rng) for _ in range(count)])
    if REFERENCE.is_dir():
        print("\n| Terms | The next year |\n|---|--:|")
        data = pd.read_csv(REFERENCE / "r" / "AirPassengers.csv")
        for terms in (f"{trend} + season(t, 12)" for trend in TRENDS):
            print_row(f"`{terms}`", [forecast_share(data, terms, years) for years in range(4, 12)])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
