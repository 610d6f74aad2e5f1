"""How often the true error of a mixed model's posterior is within its `.error`.

Usage: python benchmarks/integration_error.py [models of each kind]
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from growth_curves import KINDS, Case, errors


def ratios(kind: str, seed: int) -> tuple[float, float]:
    """The worst error in a moment or the evidence, over `.error`; and in a quantile, in sds."""
    case = Case.random(kind, seed)
    posterior = case.model().exact()
    in_moments, in_quantiles = errors(posterior, case.on_grid(24))
    if in_moments > 0.8 * posterior.error:  # the coarse grid's own error might decide
        in_moments, in_quantiles = errors(posterior, case.on_grid(38))
    return in_moments / posterior.error, in_quantiles


def main(count: int = 50) -> None:
    print("| Kind | Models | Within `.error` | Median | Worst | Worst quantile, in sds |")
    print("|---|--:|--:|--:|--:|--:|")
    for kind in KINDS:
        own = count // 4 if kind == "two modes" else count  # its grid is nine times as large
        moments, quantiles = np.array([ratios(kind, seed) for seed in range(100, 100 + own)]).T
        figures = f"{np.median(moments):.2f} | {moments.max():.2f} | {quantiles.max():.3f}"
        print(f"| {kind} | {own} | {(moments <= 1).sum()} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
