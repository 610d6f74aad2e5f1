"""Fit generated awkward problems, and hold each answer and its `.error` against an oracle.

`run` appends one JSON line for each seed to a file, and skips the seeds that the file has.
`report` prints the rates by kind, the faults, and the slowest twentieth.
"""

import argparse
import json
import signal
import sys
import time
import traceback
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from awkward import problem, yielding
from awkward.comparison import MAX_NODES, MULTIPLES, compare, oracle_for, quantile_errors
from awkward.oracle import PROBABILITIES

from linbayes.analytic.rules.failure import NotConvergedError


class OutOfTime(BaseException):
    """Not an `Exception`, so that nothing on its way takes it for its own."""


@contextmanager
def timed(line, stage, limit):
    """Notes the CPU seconds of a stage, and stops it at the limit."""

    def stop(*_):
        raise OutOfTime(f"over {limit:g} CPU seconds")

    line["stage"], start = stage, time.process_time()
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        line[f"{stage}_seconds"] = round(time.process_time() - start, 3)


def use(posterior):
    """What follows a fit."""
    return repr(posterior), posterior.quantile(PROBABILITIES), posterior.draw(1000, seed=0)


def examine(case, options):
    line = {"seed": case.seed, "formula": case.formula, "rows": len(case.table)}
    line["kinds"] = case.kinds
    try:
        with timed(line, "fit", options.seconds):
            model = case.model()
            line["hyperparameters"] = len(model.internals.model.problem.hyperparameters)
            posterior = model.exact()
        with timed(line, "use", options.seconds):
            use(posterior)
        with timed(line, "oracle", 10 * options.seconds):
            answer = oracle_for(case, posterior, options.cache, options.nodes)
            comparison = compare(posterior, answer)
            line |= asdict(comparison) | {"oracle_nodes": int(answer.nodes)}
            line |= {f"within_{multiple}": comparison.within(multiple) for multiple in MULTIPLES}
            for kind, (gap, least) in quantile_errors(posterior, answer).items():
                line |= {f"quantile_gap_of_{kind}": gap, f"quantile_least_of_{kind}": least}
        if yielding.applies(case, posterior):
            with timed(line, "reference", 10 * options.seconds):
                line["breaches"] = yielding.breaches(case, posterior, options.cache)
        return line | {"stage": None, "outcome": "answered"}
    except OutOfTime as error:
        return line | {"outcome": "out of time", "message": str(error)}
    except Exception as error:
        if _is_refusal(error):
            return line | {"outcome": "refused", "message": str(error)}
        return line | {"outcome": "traceback", "message": traceback.format_exc()}


def _is_refusal(error):
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    own = frame.f_globals["__name__"].startswith("linbayes.")
    return own and type(error) in (ValueError, NotConvergedError)


def run(options):
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    done = {line["seed"] for line in read(options.lines)} if options.lines.exists() else set()
    # Imports and compilation are no part of a problem's time.
    use(problem(0, groups="(x|g)", smooth="none", related="none").model().exact())
    for seed in range(options.first, options.last + 1):
        case = problem(seed, **dict(each.split("=") for each in options.pin))
        if seed not in done and case.kinds.get(options.having) != "none":
            line = examine(case, options)
            with options.lines.open("a", encoding="utf-8") as file:
                print(json.dumps(line), file=file)


def read(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def rates(lines):
    """Every problem here has a proper posterior, so a refusal is a miss too."""

    def count(key, value):
        return sum(line.get(key) is value for line in lines)

    def worst(key):
        return f"{max(line.get(key, 0) for line in lines):.3f}"

    failed = sum(line["stage"] in ("fit", "use") for line in lines)
    checked = [line["breaches"] for line in lines if "breaches" in line]
    return {
        "Problems": len(lines),
        "No answer": failed,
        "Within `.error`": count("within_1", True),
        "Beyond": count("within_1", False),
        "Unsettled": count("within_1", None) - failed,
        "Beyond 3 times": count("within_3", False),
        "Unsettled at 3 times": count("within_3", None) - failed,
        "Weights' quantiles, in sds": worst("quantile_least_of_weights"),
        "Others', in probability": worst("quantile_least_of_hyperparameters"),
        "Defaults yield": f"{checked.count([])} of {len(checked)}",
        "Fits over 10 s": sum(line["fit_seconds"] > 10 for line in lines),
        "Slow to use": sum(
            line.get("use_seconds", 0) > max(3 * line["fit_seconds"], 1) for line in lines
        ),
    }


def faults(line):
    if line["outcome"] != "answered":
        yield f"{line['outcome']} in the {line['stage']}: {line['message'].splitlines()[-1]}"
    if line.get("within_1") is False:
        yield f"error {line['error']:.2g} for an `.error` of {line['claimed']:.2g}: {line['worst']}"
    if breaches := line.get("breaches"):
        yield f"the defaults move {len(breaches)}: {breaches[0]}"


def print_table(rows):
    if rows:
        for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
            print("|", " | ".join(str(cell).replace("|", r"\|") for cell in cells), "|")
        print()


def described(line):
    kinds = line["kinds"]
    others = ", ".join(kinds[choice] for choice in ("x", "memory", "variance", "prior"))
    formula = line["formula"] if len(line["formula"]) < 60 else f"y ~ … {line['formula'][-50:]}"
    return {"Seed": line["seed"], "Formula": formula, "x, noise and priors": others}


def report(options):
    lines, by_kind = read(options.lines), {}
    for line in lines:
        for kind in (*line["kinds"].items(), ("hyperparameters", str(line.get("hyperparameters")))):
            by_kind.setdefault(": ".join(kind), []).append(line)
    kinds = [("All", lines), *sorted(by_kind.items())]
    print_table([{"Kind": kind} | rates(own) for kind, own in kinds])
    print_table([described(line) | {"Fault": fault} for line in lines for fault in faults(line)])
    seconds = pd.DataFrame(lines).filter(like="_seconds").fillna(0)
    slowest = seconds.filter(regex="fit|use").sum(axis=1).nlargest(max(len(lines) // 20, 1))
    shown = "hyperparameters", "fit_seconds", "use_seconds"
    print_table(
        [described(lines[i]) | {k: lines[i].get(k, "") for k in shown} for i in slowest.index]
    )
    print_table([{f"Mean {stage}": f"{mean:.2f}" for stage, mean in seconds.mean().items()}])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    running, reporting = commands.add_parser("run"), commands.add_parser("report")
    for command, action in ((running, run), (reporting, report)):
        command.add_argument("lines", type=Path, help="the file of JSON lines")
        command.set_defaults(action=action)
    running.add_argument("first", type=int, help="the first seed")
    running.add_argument("last", type=int, help="the last seed")
    running.add_argument("--cache", type=Path, help="a folder for the oracle's answers")
    running.add_argument("--seconds", type=float, default=30, help="the CPU limit of a fit")
    running.add_argument("--nodes", type=int, default=MAX_NODES, help="where the oracle gives up")
    running.add_argument("--pin", nargs="+", default=[], help="choices, such as groups=none")
    running.add_argument("--having", help="skip the seeds with no such term, such as related")
    options = parser.parse_args()
    options.action(options)


if __name__ == "__main__":
    main()
