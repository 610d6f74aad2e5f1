"""How often linbayes misreads a random PyMC graph, or misses a random model's posterior.

Usage: python benchmarks/random_pymc.py graphs|models [count] [first seed]

Each seed that is not right, or not within `.error`, is printed. The generators are the tests'.
"""

import sys
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import random_graphs
import random_models

OUTCOMES = "within .error", "within three times", "above", "refused", "raw traceback", "unsettled"

#: A grid whose own error is above the default tolerance can judge nothing.
MAX_DOUBT = 0.01


def graphs(seeds: range) -> None:
    counts: Counter[tuple[str, bool]] = Counter()
    for seed in seeds:
        try:
            found = random_graphs.comparisons(seed)
        except Exception as error:
            found = [(f"raised {type(error).__name__}", False)]
        if wrong := {how for how, agrees in found if not agrees}:
            print(f"seed {seed}: {', '.join(wrong)}", flush=True)
        counts.update(found)
    print("| Read as | Comparisons | Differ |\n|---|--:|--:|")
    for how in sorted({how for how, _ in counts}):
        print(f"| {how} | {counts[how, True] + counts[how, False]:,} | {counts[how, False]:,} |")


def classified(outcome: random_models.Outcome) -> str:
    """A refusal is a `ValueError` that linbayes itself raises."""
    if outcome.doubt > MAX_DOUBT:
        return OUTCOMES[5]
    if outcome.raised is None:
        return OUTCOMES[0 if outcome.ratio <= 1 else 1 if outcome.ratio <= 3 else 2]
    last = traceback.extract_tb(outcome.raised.__traceback__)[-1]
    ours = "linbayes" in Path(last.filename).parts and (last.line or "").startswith("raise")
    return OUTCOMES[3 if ours and isinstance(outcome.raised, ValueError) else 4]


def models(seeds: range) -> None:
    found: dict[str, list[random_models.Outcome]] = {"smooth": [], "with kinks": []}
    for seed in seeds:
        outcome = random_models.outcome(seed)
        found["with kinks" if outcome.kinked else "smooth"].append(outcome)
        if (kind := classified(outcome)) != OUTCOMES[0]:
            how = outcome.raised or f"{outcome.ratio:.2g} times {outcome.error:.1g}"
            print(f"seed {seed}, {kind} ({outcome.words}): {how}", flush=True)
    columns = "Density", "Models", *OUTCOMES, "worst error above .error", "worst quantile"
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for name, own in found.items():
        counts = Counter(map(classified, own))
        beyond = (each for each in own if classified(each) in OUTCOMES[1:3])
        worst = max((each.ratio * each.error for each in beyond), default=0)
        quantile = np.nanmax([0, *(each.quantile_error for each in own)])
        cells = name, len(own), *(counts[k] for k in OUTCOMES), f"{worst:.1g}", f"{quantile:.1g}"
        print(f"| {' | '.join(map(str, cells))} |")
    doubts = [each.doubt for own in found.values() for each in own]
    print(
        "The grid's own error: median {:.0e}, worst {:.0e}".format(
            *np.nanquantile(doubts, [0.5, 1])
        )
    )


if __name__ == "__main__":
    part, count, first = [*sys.argv[1:], *["models", "1000", "0"][len(sys.argv) - 1 :]]
    {"graphs": graphs, "models": models}[part](range(int(first), int(first) + int(count)))
