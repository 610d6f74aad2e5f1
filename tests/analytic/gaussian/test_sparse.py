"""The sparse factor on random patterns, and terms with a precision among levels, against dense."""

import dense_problem
import mpmath
import numpy as np
import pandas as pd
import pytest
from model_zoo import table
from numpy.testing import assert_allclose
from scipy import sparse, stats

import linbayes as lb
from linbayes.analytic.gaussian import solver_for, sweeps
from linbayes.analytic.gaussian.functions import Coefficients, Combinations
from linbayes.analytic.gaussian.regression import RegressionSolver
from linbayes.models.cholesky import Bilinear, Cholesky, Pattern, SparseRows

#: The unknowns, the border, the entries of a row, and how many unknowns every row has besides.
SHAPES = {
    "one": (1, 1, 1, 0),
    "scattered": (30, 2, 2, 0),
    "no border": (25, 0, 2, 1),
    "a tree": (300, 1, 1, 1),
    "a dense end": (220, 3, 3, 0),
    "a wide border": (150, 60, 1, 0),
    "many common columns": (260, 1, 1, 70),
}


def random_rows(size, border, length, common, nodes=3):
    """Shaped (node, row, column), with one pattern."""
    rng = np.random.default_rng(size)
    used = np.zeros((2 * size + border, size + border), dtype=bool)
    used[np.arange(len(used))[:, None], rng.integers(size, size=(len(used), length))] = True
    used[:, :common] = used[:, size:] = True
    used = np.vstack([used, np.eye(size, size + border, dtype=bool)])
    return used * rng.uniform(0.5, 1.5, (nodes, *used.shape)) * rng.choice([-1, 1], used.shape)


def as_rows(pattern, A):
    i, j = A[0].nonzero()
    rows = SparseRows(
        pattern, A.shape[1], j, Bilinear(i, np.ones(len(i)), np.arange(len(i)), 0 * i)
    )
    return rows, rows.values(A[:, i, j].T, np.ones((1, 1)), len(A))


def factors_of(A, size):
    """By products, and by rotations."""
    G = A.mT @ A
    i, j = np.tril(np.abs(G[0])).nonzero()
    pattern = Pattern(i, j, size, A.shape[2] - size)
    values = np.zeros((pattern.entries, len(A)))
    values[pattern.position(i, j)] = G[:, i, j].T
    return Cholesky.of_matrix(pattern, values), Cholesky.of_rows(pattern, *as_rows(pattern, A))


@pytest.mark.parametrize("name", SHAPES)
def test_a_random_pattern_gives_the_dense_gaussian(name):
    A, (size, border, *_) = random_rows(*SHAPES[name]), SHAPES[name]
    G, rng, close = A.mT @ A, np.random.default_rng(0), {"rtol": 1e-9, "atol": 1e-10}
    cov = np.linalg.inv(G[:, :size, :size])
    slopes = -cov @ G[:, :size, size:]
    corner = G[:, size:, size:] + G[:, size:, :size] @ slopes
    off_pattern = (rng.random((5, size + border)) < 0.3) * rng.normal(size=(3, 5, size + border))
    weights, v = np.array([0.2, 0.3, 0.5]), rng.normal(size=(3, border))
    for factor in factors_of(A, size):
        pattern = factor.pattern
        assert (pattern.width > border) == (name in ("a dense end", "many common columns"))
        assert pattern.blas_height or name not in ("a wide border", "many common columns")
        assert_allclose(-2 * factor.log_determinant, np.linalg.slogdet(cov)[1], **close)
        assert_allclose(np.triu(factor.corner), np.triu(corner), **close)
        for F in (np.hstack([A, off_pattern]), off_pattern):
            rows, own = as_rows(pattern, F), F[:, :, :size]
            expected = own @ cov @ own.mT
            assert_allclose(factor.slopes(*rows).T, own @ slopes + F[:, :, size:], **close)
            assert_allclose(factor.variances(*rows).T, expected.diagonal(0, 1, 2), **close)
            assert_allclose(factor.covariance(*rows, weights), expected.T @ weights, **close)
        assert_allclose(factor.root(*rows) @ factor.root(*rows).mT, expected, **close)
        inverse = factor._inverse()[pattern.start[:size]][pattern.place[:size]]
        assert_allclose(inverse.T, cov.diagonal(0, 1, 2), **close)
        scores = rng.normal(size=(3, size))
        excess = factor.colour(scores, v) - np.matvec(slopes, v)
        distances = np.vecdot(excess, np.matvec(G[:, :size, :size], excess))
        assert_allclose(distances, np.vecdot(scores, scores), **close)
        assert_allclose(factor.whiten(factor.colour(scores, v), v), scores, **close)


def test_a_node_that_is_not_positive_definite_spoils_no_other():
    A = random_rows(*SHAPES["a dense end"])
    pattern = factors_of(A, 220)[0].pattern
    values = np.zeros((pattern.entries, 3))
    values[pattern.start] = 4.0
    values[pattern.start[0], 0] = values[pattern.start[219], 2] = -1.0
    logs = Cholesky.of_matrix(pattern, values).log_determinant
    assert_allclose(logs, [np.nan, 220 * np.log(2), np.nan])


def test_the_steps_of_a_stiff_walk_keep_their_variances():
    """Each is 1e-18 of the entries of the inverse that it is a difference of."""
    steps = np.diff(np.eye(600), axis=0)
    factor = factors_of(np.vstack([1e10 * steps, np.eye(600)])[None], 600)[1]
    assert_allclose(factor.variances(*as_rows(factor.pattern, steps[None])), 1e-20, rtol=1e-8)


def assert_dense_gaussian(solver, model, theta, priors):
    (X, y, _), problem = dense_problem.design_matrix(model), solver.problem
    rows = Combinations.of_matrix(np.vstack([X, np.eye(X.shape[1])]), problem.statistics.n_fixed)
    found = zip(solver.log_evidence(theta), *solver.at(theta).project(rows), strict=True)
    for t, prior, (log, means, variances) in zip(theta, priors, found, strict=True):
        marginal = X @ prior @ X.T + np.exp(2 * t[-1]) * np.eye(len(y))
        gain, F = np.linalg.solve(marginal, X @ prior).T, np.vstack([X, np.eye(X.shape[1])])
        expected = stats.multivariate_normal(cov=marginal).logpdf(y)
        assert log + solver.offset == pytest.approx(expected, abs=1e-9)
        assert_allclose(means, F @ gain @ y, atol=1e-10)
        assert_allclose(variances, np.vecdot(F @ (prior - gain @ X @ prior), F), atol=1e-10)


@pytest.mark.parametrize("precise", [False, True])
def test_an_sd_of_zero_and_a_correlation_of_one(precise):
    model = lb.Regression("y ~ x + (x|g) + (1|h)", table(), prior=lb.Isotropic(2))._model
    theta = np.zeros((5, 5))
    theta[0, 0] = theta[1, 1] = theta[2, :4] = theta[3, 2] = -np.inf
    theta[4, 2] = np.inf
    priors = [dense_problem.prior(model.problem, t.clip(-300, 300))[1] for t in theta]
    assert_dense_gaussian(solver_for(model.problem, precise=precise), model, theta, priors)


@pytest.mark.parametrize("precise", [False, True])
def test_far_out_the_evidence_is_never_too_high(precise):
    model = lb.Regression("y ~ x + (x|g) + (1|h)", table(24), prior=lb.Isotropic(2))._model
    problem, (X, y, _) = model.problem, dense_problem.design_matrix(model)
    theta = np.random.default_rng(0).choice([-18.5, -9, 0, 9, 18.5], (10, 5)) * [1, 1, 0.1, 1, 0]
    theta = np.vstack([theta, [0, 0, 0, 0, -18.5], [0, 0, 0, 0, 18.5]])
    solver = solver_for(problem, precise=precise)
    for t, found in zip(theta, solver.log_evidence(theta) + solver.offset, strict=True):
        roots = [problem.root(term, t[None]).dense[0] for term in problem.terms]
        pairs = zip(problem.terms, roots, strict=True)
        columns = [
            X[:, own.index] @ np.kron(r, np.eye(len(own.index) // len(r))) for own, r in pairs
        ]
        with mpmath.workdps(60):
            A, data = mpmath.matrix(np.hstack(columns)), mpmath.matrix(y)
            marginal = A * A.T + mpmath.exp(2 * t[-1]) * mpmath.eye(len(y))
            misfit = (data.T * mpmath.cholesky_solve(marginal, data))[0]
            exact = -float(misfit + mpmath.log(mpmath.det(2 * mpmath.pi * marginal))) / 2
        assert found <= exact + 1e-9 * abs(exact)
        if (t[:-1] - t[-1]).max() < 10:
            assert found == pytest.approx(exact, abs=1e-4)
    wild = np.random.default_rng(1).choice([-np.inf, -700, 0, 700, np.inf, np.nan], (50, 5))
    assert (solver.log_evidence(wild) < np.inf).all()


def smooths_by_level(noise, **options):
    rng, g = np.random.default_rng(0), np.arange(6).repeat(40)
    x, weight = rng.uniform(0.5, 1.5, (2, len(g)))
    y = x * g + noise * rng.normal(size=len(g))
    data = pd.DataFrame({"y": y, "x": x, "g": pd.Categorical(g), "weight": weight})
    return lb.Regression("y ~ g + s(x, by=g)", data, **options)._model.problem


@pytest.mark.parametrize("options", [{}, {"weights": "weight"}, {"sigma_by": "g"}])
def test_smooths_by_level_stay_sparse_though_centring_ties_them(options):
    problem = smooths_by_level(0.3, **options)
    fast, precise, size = RegressionSolver(problem), RegressionSolver(problem, precise=True), 120
    assert fast.split.sparse.pattern.size == size
    assert fast.split.sparse.pattern.entries < size**2 / 8
    theta = np.random.default_rng(0).uniform(-2, 1, (3, len(problem.hyperparameters)))
    assert_allclose(fast.log_evidence(theta), precise.log_evidence(theta), atol=1e-7)
    for functions in (Coefficients(np.arange(size), size, size), Combinations(np.tri(size))):
        assert_allclose(
            *(each.at(theta).project(functions) for each in (fast, precise)), 1e-7, 1e-9
        )


def test_fixed_weights_stay_out_of_the_products_where_the_noise_is_tiny():
    assert RegressionSolver(smooths_by_level(1e-7)).split.sparse is None


def test_running_moments_equal_those_of_all_the_nodes_at_once(monkeypatch):
    problem = lb.Regression("y ~ x + (x|g) + (1|h)", table())._model.problem
    rng, size = np.random.default_rng(0), problem.statistics.n_coef
    theta, weights = rng.uniform(-1, 1, (100, 5)), rng.dirichlet(np.ones(100))
    functions = Combinations.of_matrix(sparse.random(70, size, 0.3, rng=rng).toarray(), 2)
    means, variances = solver_for(problem).at(theta).project(functions)
    for name in ("BLOCK_ENTRIES", "MAX_BLOCK_ENTRIES"):
        monkeypatch.setattr(sweeps, name, 1)
    monkeypatch.setattr(sweeps, "MAX_CHUNK_ENTRIES", 10_000)
    mean, variance = solver_for(problem).at(theta).pool(weights).of(functions)
    assert_allclose([mean, variance + mean**2], weights @ [means, variances + means**2], atol=1e-12)
