"""Exact answers beside those from Bambi's draws, with its compile cache warm."""

import logging
from collections.abc import Iterator
from typing import Any

import arviz as az
import bambi
import numpy as np
import pandas as pd
from timing import Row, as_table, problem, seconds, speed_ratio

import linbayes as lb

HYPERPRIOR = lb.Standardized(lb.HalfNormal(1))


def sampled(formula: str, data: pd.DataFrame) -> tuple[Any, Any]:
    model = bambi.Model(formula, data)
    return model, model.fit(chains=4, inference_method="nutpie", progressbar=False, random_seed=0)


def to_summary(formula: str, data: pd.DataFrame) -> float:
    return speed_ratio(
        lambda: str(lb.Regression(formula, data).exact().summary()),
        lambda: str(az.summary(sampled(formula, data)[1])),
    )


def radon_sized() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    county = np.append(np.arange(85), rng.choice(85, 815, p=rng.dirichlet(np.ones(85))))
    floor = rng.integers(2, size=900)
    y = 1.4 - 0.7 * floor + 0.3 * rng.normal(size=85)[county] + 0.75 * rng.normal(size=900)
    return pd.DataFrame({"y": y, "floor": floor, "county": county.astype(str)})


def leave_one_out_and_intervals() -> Iterator[Row]:
    formula, data = as_table(*problem(10_000, 10))
    new = as_table(*problem(10_000, 10, 1))[1]
    sampled(formula, data)
    fit: list[Any] = []

    def their_loo() -> object:
        fit[:] = model, draws = sampled(formula, data)
        model.compute_log_likelihood(draws)
        return az.loo(draws)

    def their_intervals() -> object:
        predicted = fit[0].predict(fit[1], kind="response", data=new, inplace=False)
        group = "predictions" if "predictions" in predicted else "posterior_predictive"
        return np.quantile(predicted[group]["y"].to_numpy(), [0.05, 0.95], axis=(0, 1))

    loo_seconds = seconds(their_loo)
    del fit[1]["log_likelihood"]
    interval_seconds = min(seconds(their_intervals) for _ in range(2))
    for prior, note in ((None, ""), (HYPERPRIOR, ", α unknown")):

        def posterior(prior: Any = prior) -> lb.Posterior:
            return lb.Regression(formula, data, prior=prior).exact()

        ours = min(seconds(lambda: posterior().loo()) for _ in range(3))
        yield (
            f"Exact leave-one-out, 10,000 rows{note}",
            "Bambi, then `az.loo`",
            loo_seconds / ours,
            50,
        )
        ours = min(
            seconds(lambda: posterior().predict(new).quantile([0.05, 0.95])) for _ in range(3)
        )
        job = f"90% intervals for 10,000 new rows{note}"
        yield job, "Bambi, from existing draws", interval_seconds / ours, 2


def rows() -> Iterator[Row]:
    for name in ("bambi", "pymc"):
        logging.getLogger(name).setLevel(logging.ERROR)
    ratio = to_summary(*as_table(*problem(1_000, 5)))
    yield "Formula to printed summary, 1,000 rows", "Bambi, warm", ratio, 100
    ratio = to_summary("y ~ floor + (1|county)", radon_sized())
    yield "The same, 900 rows in 85 groups", "Bambi, warm", ratio, 50
    yield from leave_one_out_and_intervals()
