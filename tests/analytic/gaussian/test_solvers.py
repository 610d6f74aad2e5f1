"""Every solver on every kind of model, against N × N algebra."""

import awkward
import dense_problem
import numpy as np
import pytest
from model_zoo import MANY_SCALES, MIXED, WITHIN_QUADRATURE, table
from noisy_models import NOISY, covariance, noisy, panel
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import linbayes as lb
from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian import solver_for, spectral
from linbayes.analytic.gaussian.functions import Coefficients, Combinations
from linbayes.analytic.gaussian.regression import RegressionSolver
from linbayes.inference.density import log_likelihood, log_prior

ZOO = WITHIN_QUADRATURE | MANY_SCALES | MIXED


def solvers(problem, observed=True):
    yield RegressionSolver(problem, observed)
    yield RegressionSolver(problem, observed, precise=True)
    if spectral.accepts(problem):
        yield spectral.SpectralSolver(problem, observed)


def check(solver, theta, X, expected):
    """`expected` holds the mean, the covariance and the log evidence at each node."""
    rng, statistics = np.random.default_rng(0), solver.problem.statistics
    means, covs, logs = map(np.array, zip(*expected, strict=True))
    size, gaussians = statistics.n_coef, solver.at(theta)
    assert_allclose(solver.log_evidence(theta) + solver.offset, logs, atol=1e-7)

    weights = rng.dirichlet(np.ones(len(theta)))
    between = means - weights @ means
    pooled = np.einsum("n,nij->ij", weights, covs) + between.T * weights @ between
    index, contrasts = rng.permutation(size)[:9], rng.normal(size=(4, size))
    for functions, matrix in [
        (Coefficients(index, statistics.n_fixed, size), np.eye(size)[index]),
        *((Combinations.of_matrix(each, statistics.n_fixed), each) for each in (X, contrasts)),
    ]:
        close = {"rtol": 1e-6, "atol": 1e-8}
        found = gaussians.project(functions)
        assert_allclose(found[0], means @ matrix.T, **close)
        assert_allclose(found[1], np.vecdot(matrix @ covs, matrix), **close)
        moments, cov = gaussians.pool(weights), matrix @ pooled @ matrix.T
        assert_allclose(
            moments.of(functions), [matrix @ (weights @ means), cov.diagonal()], **close
        )
        assert_allclose(moments.covariance(functions), cov, **close)

    scores = np.vstack([np.zeros(size), np.eye(size)])
    at_one = solver.at(theta[[-1] * len(scores)])
    draws = at_one.colour(scores)
    assert_allclose(draws[0], means[-1], **close)
    assert_allclose((draws[1:] - draws[0]).T @ (draws[1:] - draws[0]), covs[-1], **close)
    assert_allclose(at_one.whiten(draws), scores, atol=1e-7)
    assert_allclose(gaussians.colour(np.zeros(means.shape)), means, **close)


def nodes(problem, count=3):
    return np.random.default_rng(1).uniform(-1, 0.7, (count, len(problem.hyperparameters)))


@pytest.mark.parametrize("name", ZOO)
def test_every_solver_gives_the_dense_gaussian(name):
    model = ZOO[name]()._model
    problem, (X, y, precisions) = model.problem, dense_problem.design_matrix(model)
    theta = nodes(problem)
    sigmas = np.exp(problem.log_sigma(theta))
    pairs = zip(theta, sigmas, strict=True)
    expected = [dense_problem.posterior(problem, t, X, y, s**2 / precisions) for t, s in pairs]
    for solver in solvers(problem):
        check(solver, theta, X, expected)

    # Bayes' rule ties the plain densities, which the samplers use, to the same Gaussian.
    w = np.array([mean for mean, _, _ in expected])
    data, prior = log_likelihood(problem, w, theta), log_prior(problem, w, theta)
    heights = [np.linalg.slogdet(2 * np.pi * cov)[1] / 2 for _, cov, _ in expected]
    assert_allclose(data.value + prior.value + heights, [e[2] for e in expected], atol=1e-5)
    assert_allclose(data.by_weights, -prior.by_weights, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["default", "ARD", "known tau", "correlated", "nested", "large crossed"]
)
def test_every_solver_gives_the_prior_before_any_data(name):
    problem = ZOO[name]()._model.problem
    theta, size = nodes(problem), problem.statistics.n_coef
    expected = [(*dense_problem.prior(problem, t), 0.0) for t in theta]
    for solver in solvers(problem, observed=False):
        check(solver, theta, np.eye(size), expected)


@pytest.mark.parametrize("name", ["g-prior", "ARD", "correlated", "known sds", "categories"])
def test_the_densities_have_the_gradients_in_theta_that_they_state(name):
    problem = ZOO[name]()._model.problem
    theta = nodes(problem, 1)
    w = np.random.default_rng(0).normal(size=(1, problem.statistics.n_coef))
    steps = 1e-6 * np.eye(theta.shape[1])
    for log in (log_prior, log_likelihood):
        up, down = (log(problem, w.repeat(len(steps), 0), theta + s).value for s in (steps, -steps))
        assert_allclose(log(problem, w, theta).by_theta[0], (up - down) / 2e-6, 1e-5, 1e-4)


def test_a_single_theta_under_ard_gives_the_dense_means():
    model = ZOO["ARD"]()._model
    X, y, _ = dense_problem.design_matrix(model)
    scales = np.array([3.0, 0.2, 0.01, 1.5])
    precision = X.T @ X / scales[-1] ** 2 + np.diag(scales[:-1] ** -2)
    expected = np.linalg.solve(precision, X.T @ y / scales[-1] ** 2)
    assert_allclose(Exact(model.problem, at=np.log(scales)).weights.mean, expected, rtol=1e-10)


def test_levels_that_meet_few_crossed_effects_give_the_dense_gaussian():
    rng, n = np.random.default_rng(0), 450
    data = table(n).assign(s=np.arange(n) % 230, d=rng.permutation(np.arange(n) % 200))
    model = lb.Regression("y ~ x + (x|s) + (1|d)", data)._model
    solver, (X, y, _) = solver_for(model.problem), dense_problem.design_matrix(model)
    theta = nodes(model.problem, 2)
    expected = [
        dense_problem.posterior(model.problem, t, X, y, np.exp([2 * t[-1]] * n)) for t in theta
    ]
    check(solver, theta, X[:20], expected)


@pytest.mark.parametrize("name", NOISY)
def test_every_kind_of_noise_gives_the_dense_gaussian(name):
    data = panel()
    model = noisy(name, data)._model
    problem, (X, y, _) = model.problem, dense_problem.design_matrix(model)
    theta = nodes(problem)
    noises = [covariance(name, data, problem, t) for t in theta]
    pairs = zip(theta, noises, strict=True)
    expected = [dense_problem.posterior(problem, t, X, y, noise) for t, noise in pairs]
    for solver in solvers(problem):
        check(solver, theta, X, expected)

    w = np.array([mean for mean, _, _ in expected])
    found, steps = log_likelihood(problem, w, theta), 1e-6 * np.eye(theta.shape[1])
    dense = [multivariate_normal(X @ w[i], noise).logpdf(y) for i, noise in enumerate(noises)]
    assert_allclose(found.value, dense, rtol=1e-10)
    assert_allclose(found.by_weights, -log_prior(problem, w, theta).by_weights, atol=1e-5)
    up, down = (
        log_likelihood(problem, w[[0] * len(s)], theta[0] + s).value for s in (steps, -steps)
    )
    assert_allclose(found.by_theta[0], (up - down) / 2e-6, 1e-5, 1e-4)


@pytest.mark.parametrize("seed", [298, 440, 760, 898])
def test_rounding_makes_no_peak_where_one_stratums_sigma_vanishes(seed):
    """The evidence levels off if the terms can fit that stratum, and else falls."""
    posterior = awkward.problem(seed, related="none").model().exact(tolerance=0.1)
    exact = posterior.internals.exact
    theta = np.tile(exact.rule.typical, (60, 1))
    for lowered in np.eye(theta.shape[1])[exact.problem.noise_scales]:
        logs = exact.solver.log_evidence(theta - np.outer(np.linspace(6, 20, 60), lowered))
        assert np.isfinite(logs[0])
        assert logs.max() < logs[0] + 2
