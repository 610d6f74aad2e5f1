"""Independent draws, and the map between weights and scores behind them."""

import numpy as np
import pandas as pd
import pytest
from brute_force import regression
from hard_problems import PROBLEMS
from scipy import stats

import linbayes as lb


def grouped(formula, n=30, **priors):
    X, y = regression(n, 4)
    data = pd.DataFrame(X, columns=list("oabc")).assign(y=y, g=np.arange(n) % 5, h=np.arange(n) % 3)
    return (
        lb.Regression(formula, data, **priors),
        np.hstack([X, np.eye(5)[data.g], np.eye(3)[data.h]]),
        y,
    )


MODELS = {name: PROBLEMS[name] for name in ("two modes", "plateau", "uniform edges", "one row")}
MODELS["groups"] = lambda: grouped("y ~ a + (1|g) + (1|h)")[0]


@pytest.mark.parametrize("name", MODELS)
def test_draws_fall_evenly_between_the_exact_quantiles(name):
    posterior = MODELS[name]().exact()
    draws = posterior.draw(1500, chains=2, seed=0)["posterior"].dataset
    cuts = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
    for variable, below in (draws < posterior.quantile(cuts)).sum(["chain", "draw"]).items():
        for counts in below.transpose(..., "quantile").to_numpy().reshape(-1, len(cuts)):
            observed, expected = np.diff([0, *counts, 3000]), 3000 * np.diff([0, *cuts, 1])
            assert stats.chisquare(observed, expected).pvalue > 1e-4, variable
    assert len(np.unique(draws.sigma)) == 3000


def test_a_seed_repeats_the_draws():
    posterior = PROBLEMS["plateau"]().exact()
    assert posterior.draw(5, seed=1).equals(posterior.draw(5, seed=1))
    assert not posterior.draw(5, seed=1).equals(posterior.draw(5, seed=2))
