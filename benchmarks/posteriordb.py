"""Print how far the exact answers are from posteriordb's reference draws.

Usage: python benchmarks/posteriordb.py
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

import reference

if not reference.REFERENCE.is_dir():
    sys.exit(f"Nothing to compare with: {reference.ABSENT}.")
print("| Posterior | Worst mean, in MCSEs | Worst sd |\n|---|--:|--:|")
for name in reference.POSTERIORDB:
    means, sds = reference.posteriordb_errors(name)
    print(f"| {name} | {means.max():.1f} | {sds.max():.1%} |")
