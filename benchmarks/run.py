"""Time every feature beside its fastest peer, and print the ratios as a Markdown table.

Usage: python benchmarks/run.py [part ...]
"""

import importlib
import os
import platform
import sys

PARTS = (
    "exact",
    "against_bambi",
    "mixed_models",
    "noise",
    "visits",
    "related",
    "smooths",
    "questions",
    "own_model",
    "averaging",
    "sampling",
    "experiments",
    "command",
    "streaming",
)


def main(parts: list[str]) -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| Job | Peer | Times as fast | Target | |\n|---|---|--:|--:|---|")
    for part in parts or PARTS:
        for job, peer, ratio, target in importlib.import_module(part).rows():
            figure = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}"
            verdict = "missed" if ratio < target else ""
            print(
                f"| {job} | {peer} | {figure} | {float(f'{target:.2g}'):g} | {verdict} |",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
