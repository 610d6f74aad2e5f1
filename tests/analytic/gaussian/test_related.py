"""Related levels at given hyperparameters, against N × N algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from related_models import CASES, dense_gaussian, matern, new_table, table
from scipy import sparse, stats

import linbayes as lb
from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian import solver_for
from linbayes.inference.density import log_prior
from linbayes.models.stacks import MAX_STACKED_GRAM

every_case = pytest.mark.parametrize("name", CASES)


def nodes(model, count=3):
    return np.random.default_rng(0).uniform(
        -1, 1, (count, len(model._model.problem.hyperparameters))
    )


def expected(name, model, new, theta):
    values = model._model.problem.report(theta[None])[0, model._labels.scale_order]
    return dense_gaussian(CASES[name], model, new, values)


@every_case
@pytest.mark.parametrize("rows", [table, new_table])
def test_evidence_and_predictions(name, rows):
    model, new = CASES[name].model(), rows()
    problem, theta = model._model.problem, nodes(model)
    theta[-1, 0] = -np.inf  # τ = 0
    logs, means, covs = map(
        np.array, zip(*(expected(name, model, new, t) for t in theta), strict=True)
    )
    solver = solver_for(problem)
    assert_allclose(solver.log_evidence(theta) + solver.offset, logs, atol=1e-8)
    found = Exact(problem, at=theta[0]).predict(model._model.design.encode(new)[0], noise=False)
    assert_allclose(found.covariance(), covs[0], atol=1e-8)
    assert_allclose(found.at(theta).means, means, atol=1e-8)
    assert_allclose(found.at(theta).variances, covs.diagonal(0, 1, 2), atol=1e-8)
    C = np.random.default_rng(1).normal(size=(3, len(new)))
    combined = found.combine(sparse.csr_array(C)).take(np.array([2, 0]))
    assert_allclose(combined.mean, C[[2, 0]] @ means[0], atol=1e-7)
    assert_allclose(combined.covariance(), C[[2, 0]] @ covs[0] @ C[[2, 0]].T, atol=1e-7)


@every_case
def test_joint_draws_of_new_rows(name):
    model, new, count = CASES[name].model(), new_table().iloc[:-1], 1500
    theta = nodes(model)[0]
    _, mean, cov = expected(name, model, new, theta)
    batch = model._model.design.encode(new)[0]
    found = Exact(model._model.problem, at=theta).predict(batch, noise=False)
    values, axes = np.linalg.eigh(cov)
    spread = values > 1e-9
    scores = (found.draw(count, np.random.default_rng(2)) - mean) @ axes[:, spread]
    scores /= np.sqrt(values[spread])
    assert np.abs(scores.mean(axis=0)).max() < 4.5 / np.sqrt(count)
    assert np.abs(np.cov(scores.T) - np.eye(spread.sum())).max() < 4.5 * np.sqrt(2 / count)


@every_case
def test_whitened_draws_are_standard_normal_and_colour_back(name):
    model, count = CASES[name].model(), 600
    problem = model._model.problem
    gaussians = solver_for(problem).at(nodes(model, 1).repeat(count, axis=0))
    w = gaussians.colour(np.random.default_rng(3).normal(size=(count, problem.statistics.n_coef)))
    scores = gaussians.whiten(w)
    assert_allclose(gaussians.colour(scores), w, atol=1e-7)
    assert np.abs(scores.mean(axis=0)).max() < 4.5 / np.sqrt(count)
    assert np.abs(np.cov(scores.T) - np.eye(w.shape[1])).max() < 5 * np.sqrt(2 / count)


@pytest.mark.parametrize("name", [name for name in CASES if name != "singular matrix"])
def test_the_log_prior_is_that_of_the_prior_draws(name):
    model = CASES[name].model()
    problem, theta = model._model.problem, nodes(model, 1)
    prior = Exact(problem, at=theta[0], observed=False)
    w, (values, axes) = prior.draw(1, np.random.default_rng(4))[0], np.linalg.eigh(prior.covariance)
    free = values > 1e-10
    scores = w[0] @ axes[:, free] / np.sqrt(values[free])
    found = log_prior(problem, w, theta)
    dense = -(scores @ scores + np.log(2 * np.pi * values[free]).sum()) / 2
    assert found.value[0] == pytest.approx(dense, abs=1e-5)
    pull = -scores / np.sqrt(values[free])
    assert_allclose(found.by_weights[0] @ axes[:, free], pull, rtol=1e-4, atol=1e-6)
    steps = 1e-5 * np.eye(theta.shape[1])
    up, down = (log_prior(problem, w[[0] * len(s)], theta + s).value for s in (steps, -steps))
    assert_allclose(found.by_theta[0], (up - down) / 2e-5, 1e-4, 1e-4)


def test_a_large_block_has_the_dense_evidence():
    east, north, y = np.random.default_rng(5).uniform(size=(3, MAX_STACKED_GRAM + 1))
    data = pd.DataFrame({"east": east, "north": north, "y": y})
    known = {"prior": lb.Isotropic(1), "sigma": 0.3, "group_sd": 2.0, "length": 0.2}
    cov = 1 + 4 * matern(data, ["east", "north"], 1.5, 0.2) + 0.09 * np.eye(len(y))
    found = lb.Regression("y ~ gp(east, north)", data, **known).exact().log_evidence
    assert found == pytest.approx(stats.multivariate_normal(cov=cov).logpdf(y), abs=1e-7)
