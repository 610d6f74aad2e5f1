"""How often `validate` fails correct draws and catches wrong ones, beside the usual diagnostics.

    python benchmarks/error_rates.py [correct] [wrong] [mistakes] [many] [own] [routes]

prints the cases behind the manual's figures. `moves.py` has those of the verdict by a move.
`--only TEXT` picks rows by name, and `--effort 0.1` runs fewer.
"""

import argparse
import math
import sys
import time
import zlib
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
from known_draws import CORRECT, WRONG
from many_scales import MANY_CORRECT, MANY_WRONG
from other_routes import ROUTES
from own_model_draws import OWN_CORRECT, OWN_WRONG
from real_mistakes import MISTAKES

import linbayes as lb

#: ArviZ's diagnostics cost more than the tests, so they see only this many (run, parameter) pairs.
DIAGNOSED = 1200


def measure(name, scenario, runs):
    """The cells of one row. The seed comes from the name, so each row can be rerun alone."""
    start, rng = time.process_time(), np.random.default_rng(zlib.crc32(name.encode()))
    posterior, source = scenario()
    names = getattr(getattr(posterior, "model", posterior), "coef_names", None)
    diagnosed = math.ceil(DIAGNOSED / (len(posterior.summary() if names is None else names) + 2))
    failed, alarms, divergent = [], [], []
    for run in range(runs):
        report = lb.validate(source(rng), posterior)
        failed.append(report.failed)
        if report.divergences is not None:
            divergent.append(report.divergences > 0)
        if run < min(max(diagnosed, 10), 100):
            table = report.table
            r_hat = table["r_hat"].max()
            few = table[["ess_bulk", "ess_tail"]].min(axis=None) < 400
            apart = np.nan if np.isnan(r_hat) else r_hat > 1.01  # one chain has no R-hat
            alarms.append([report.verdict == "inconclusive", apart, few])
    print(f"{name}: {time.process_time() - start:.0f} s", file=sys.stderr)
    others = [*np.mean(alarms, axis=0), np.mean(divergent) if divergent else np.nan]
    shares = ["–" if np.isnan(share) else f"{share:.0%}" for share in others]
    return [name, f"{runs:,}", f"**{np.mean(failed):.1%}**", *shares]


def print_table(title, rows, effort):
    columns = [title, "Runs", "Fail", "Inconclusive", "R-hat > 1.01", "ESS < 400", "Divergences"]
    print(f"\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for name, scenario, runs in rows:
        print(f"| {' | '.join(measure(name, scenario, math.ceil(runs * effort)))} |", flush=True)


def print_routes(only, effort):
    print("\n| Route | Runs | Fail | Inconclusive | Pass |\n|---|--:|--:|--:|--:|")
    for name, (scenario, runs) in ROUTES.items():
        if only in name:
            run, rng = scenario(), np.random.default_rng(zlib.crc32(name.encode()))
            verdicts = np.array([run(rng).verdict for _ in range(math.ceil(runs * effort))])
            shares = [
                f"{np.mean(verdicts == each):.1%}" for each in ("fail", "inconclusive", "pass")
            ]
            print(f"| {name} | {len(verdicts):,} | {' | '.join(shares)} |", flush=True)


def main():
    tables = {
        "correct": ("Correct draws", [(name, each, 1000) for name, each in CORRECT.items()]),
        "wrong": (
            "Error",
            [
                (f"{name}, {size} weights", partial(each, size), runs)
                for size, runs in ((10, 400), (200, 50))
                for name, each in WRONG.items()
            ],
        ),
        "mistakes": (
            "Mistake",
            [
                (f"{name}, {rows} rows", partial(each, rows), 30)
                for rows in (30, 342)
                for name, each in MISTAKES.items()
            ],
        ),
        "many": (
            "Draws",
            [(f"correct: {name}", each, 400) for name, each in MANY_CORRECT.items()]
            + [(name, each, 40) for name, each in MANY_WRONG.items()],
        ),
        "own": (
            "Draws",
            [
                (f"correct: {name}", each, 300 if "closed" in name else 60)
                for name, each in OWN_CORRECT.items()
            ]
            + [(name, each, 20) for name, each in OWN_WRONG.items()],
        ),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=[*tables, "routes"])
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the number of runs")
    parser.add_argument("--only", default="", help="runs the rows whose name holds this text")
    arguments = parser.parse_args()
    for name in arguments.tables or [*tables, "routes"]:
        if name == "routes":
            print_routes(arguments.only, arguments.effort)
            continue
        title, rows = tables[name]
        chosen = [row for row in rows if arguments.only in row[0]]
        # Small models stand in for those with too many hyperparameters for an exact posterior.
        withheld = patch("linbayes.analytic.choice.MAX_HYPERPARAMETERS", 2)
        with withheld if name == "many" else nullcontext():
            print_table(title, chosen, arguments.effort)


if __name__ == "__main__":
    main()
