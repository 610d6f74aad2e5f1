"""Models with many or costly nodes: CPU seconds on one thread, from table to printed posterior.

Usage: python benchmarks/cliffs.py [part of a name ...]

A small model first loads the compiled code. Those on R's data sets need ../shared/reference/r.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import REFERENCE, reference_model

import linbayes as lb

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

#: A fit, with its table at hand.
type Fit = Callable[[], object]


def regression(formula: str, data: pd.DataFrame, **options: object) -> Fit:
    return lambda: lb.Regression(formula, data, **options).exact()


def from_r(name: str, formula: str | None = None, **options: object) -> Fit:
    data = pd.read_csv(next(REFERENCE.glob(f"{name}.csv*")))
    return regression(formula or reference_model(name)[0], data, **options)


def smooths_by_level(levels: int = 12, rows: int = 200) -> Fit:
    rng, g = np.random.default_rng(0), np.arange(levels).repeat(rows)
    x = rng.uniform(size=len(g))
    y = np.sin(2 * np.pi * x + g) * rng.uniform(0.5, 2, levels)[g] + rng.normal(0, 0.3, len(g))
    return regression("y ~ g + s(x, by=g)", pd.DataFrame({"y": y, "x": x, "g": pd.Categorical(g)}))


def level_ar_and_season() -> Fit:
    import series_models  # and so PyMC, which the regressions do without

    return partial(lb.exact, series_models.level_ar_and_season(192, 12)[0])


def many_effects(levels: int = 100_000) -> Fit:
    import pymc as pm

    rng, g = np.random.default_rng(0), np.arange(levels).repeat(3)
    x = rng.normal(size=len(g))
    y = 1 + x + rng.normal(0, 0.5, levels)[g] + rng.normal(size=len(g))
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 1), shape=levels)
        pm.Normal("y", a[g] + pm.Normal("b", 0, 5) * x, pm.HalfNormal("sigma", 1), observed=y)
    return partial(lb.exact, model)


def long_walk() -> Fit:
    import series_models

    return partial(lb.exact, series_models.walk(100_000)[0])


MODELS: dict[str, Callable[[], Fit]] = {
    "lim2014, three groupings": partial(from_r, "lim2014", se="se"),
    "s(x, by=g), 12 levels of 200 rows": smooths_by_level,
    "BtheB, (0 + visit|id)": partial(
        from_r, "BtheB", "bdi ~ bdi_pre + drug + length + treatment * visit + (0 + visit|id)"
    ),
    "OrchardSprays, sigma_by and two groupings": partial(
        from_r,
        "OrchardSprays",
        "decrease ~ treatment + (1|rowpos) + (1|colpos)",
        sigma_by="treatment",
    ),
    **{
        name: partial(from_r, name)
        for name in ("sleepstudy", "Machines", "Oats", "Chem97", "InstEval")
    },
    "PyMC: a level, AR and season on 192 rows": level_ar_and_season,
    "PyMC: 100,000 effects": many_effects,
    "PyMC: a walk of 100,000 steps": long_walk,
}


def cpu_seconds[T](job: Callable[[], T]) -> tuple[float, T]:
    start = time.process_time()
    result = job()
    return time.process_time() - start, result


def printed(fit: Fit) -> object:
    str(posterior := fit())
    return posterior


def main(wanted: list[str]) -> None:
    printed(smooths_by_level(3, 30))
    print("| Model | Fitted and printed | Then 1,000 draws | Error |\n|---|--:|--:|--:|")
    for name, prepare in MODELS.items():
        if not wanted or any(part in name for part in wanted):
            seconds, posterior = cpu_seconds(partial(printed, prepare()))
            drawing = cpu_seconds(posterior.draw)[0]
            print(f"| {name} | {seconds:.3g} | {drawing:.2g} | {posterior.error:.0e} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:])
