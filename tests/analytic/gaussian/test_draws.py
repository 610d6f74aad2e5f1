"""Independent draws, and the map between weights and scores behind them."""

import numpy as np
import pandas as pd
import pytest
from brute_force import Dense, regression
from hard_problems import PROBLEMS
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb
from linbayes.analytic.gaussian.spectral.chain import Conditional
from linbayes.analytic.gaussian.spectral.whitening import colour, whiten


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


@pytest.mark.parametrize("n", [30, 5])
@pytest.mark.parametrize("prior", [lb.ARD(lb.HalfNormal(1)), lb.Isotropic(lb.HalfNormal(1))])
@pytest.mark.parametrize("groups", ["", " + (1|g) + (1|h)"])
def test_scores_map_to_the_dense_gaussian_and_back(n, prior, groups):
    regression_, X, y = grouped(f"y ~ a + b + c{groups}", n, prior=prior)
    model, m = regression_._model, len(regression_.coef_names)
    conditional, rng = Conditional(model.factor, model.prior), np.random.default_rng(0)
    scales = rng.uniform(0.3, 2, len(model.prior.scales))
    sd = np.empty(m)
    for block in model.prior.blocks:
        sd[block.index] = [scales[model.prior.scales.index(scale)] for scale in block.scales]
    dense = Dense(X[:, :m], y, lambda: (np.diag(sd**2), scales[-1]))
    x = np.tile(conditional.shear(np.log(scales)), (m + 1, 1))
    scores = np.vstack([np.zeros(m), np.eye(m)])
    weights = colour(conditional, x, scores)
    assert_allclose(weights[0], dense.mean, atol=1e-10)
    assert_allclose(
        (weights[1:] - weights[0]).T @ (weights[1:] - weights[0]), dense.cov, atol=1e-10
    )
    assert_allclose(whiten(conditional, x, weights), scores, atol=1e-10)
    assert_allclose(conditional.log_evidence(x) + conditional.offset, dense.log_evidence)
