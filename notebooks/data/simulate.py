"""Writes the tables of docs/analyses.md beside this file. Each function says what is true."""

from pathlib import Path

import numpy as np
import pandas as pd


def trial(rng: np.random.Generator) -> pd.DataFrame:
    """The drug lowers the score by 0.5 a week. Patients leave after a high score."""
    count, weeks = 120, np.array([2, 4, 8, 12])
    baseline, treated = rng.normal(30, 5, count), np.arange(count) % 2 == 1
    sds = 3 + weeks / 4
    covariance = np.outer(sds, sds) * (0.3 + 0.7 * 0.85 ** abs(weeks[:, None] - weeks))
    scores = 10 + 0.6 * baseline[:, None] - np.outer(0.2 + 0.5 * treated, weeks)
    scores += rng.normal(size=scores.shape) @ np.linalg.cholesky(covariance).T
    leaves = rng.random(scores.shape) < 1 / (1 + np.exp((33 - scores) / 3))
    patient, visit = np.nonzero(leaves.cumsum(axis=1) - leaves == 0)
    return pd.DataFrame(
        {
            "patient": patient + 1,
            "arm": np.where(treated, "drug", "placebo")[patient],
            "baseline": baseline[patient].round(1),
            "week": weeks[visit],
            "score": scores[patient, visit].round(1),
        }
    )


def studies(rng: np.random.Generator) -> pd.DataFrame:
    """The studies' true effects have a mean of 0.3 and an sd of 0.2."""
    se = rng.uniform(0.05, 0.35, 10)
    effect = rng.normal(0.3, np.hypot(0.2, se))
    return pd.DataFrame({"study": list("ABCDEFGHIJ"), "effect": effect, "se": se}).round(3)


def sales(rng: np.random.Generator) -> pd.DataFrame:
    """From 2024 on, a campaign adds 0.15 to the logarithm of sales."""
    month = pd.date_range("2017-01-01", "2024-12-01", freq="MS")
    level = 6 + rng.normal(0, 0.015, len(month)).cumsum()
    season = 0.2 * np.sin(np.pi * month.month / 6) + 0.25 * (month.month == 12)
    logs = level + season + 0.15 * (month.year >= 2024) + rng.normal(0, 0.03, len(month))
    return pd.DataFrame({"month": month, "sold": np.exp(logs).round().astype(int)})


def states(rng: np.random.Generator) -> pd.DataFrame:
    """From 2018 on, a law in half of the states lowers the rate by 1. Errors have a rho of 0.7."""
    count, years = 30, np.arange(2012, 2024)
    correlations = 0.7 ** abs(years[:, None] - years)
    errors = 0.6 * rng.normal(size=(count, len(years))) @ np.linalg.cholesky(correlations).T
    treated = np.arange(count) < count / 2
    law = np.outer(treated, years >= 2018)
    rates = rng.normal(10, 1, (count, 1)) + rng.normal(0.1, 0.2, len(years)).cumsum() - law + errors
    state, year = np.indices(rates.shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "state": state + 1,
            "year": years[year],
            "group": np.where(treated, "treated", "control")[state],
            "law": law.ravel().astype(int),
            "rate": rates.ravel().round(2),
        }
    )


def soil(rng: np.random.Generator) -> pd.DataFrame:
    """log(lead) is a Matérn 3/2 field, with an sd of 0.6 and a length of 300, plus noise of 0.2."""
    sites = rng.uniform(0, [1500, 1000], (120, 2)).round()
    scaled = np.sqrt(3) * np.linalg.norm(sites[:, None] - sites, axis=2) / 300
    covariance = 0.6**2 * (1 + scaled) * np.exp(-scaled) + 0.2**2 * np.eye(len(sites))
    lead = np.exp(4 + np.linalg.cholesky(covariance) @ rng.normal(size=len(sites)))
    return pd.DataFrame(sites.astype(int), columns=["east", "north"]).assign(lead=lead.round(1))


if __name__ == "__main__":
    for table in (trial, studies, sales, states, soil):
        path = Path(__file__).with_name(f"{table.__name__}.csv")
        table(np.random.default_rng(0)).to_csv(path, index=False)
