"""MAP, the evidence framework and Monte Carlo, against scikit-learn and dense searches."""

import numpy as np
import pandas as pd
import pytest
from brute_force import Dense, regression
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.linear_model import BayesianRidge, Ridge

import linbayes as lb

ANY = lb.HalfCauchy(1)


def both_unknown(X, y):
    return lb.Regression.from_arrays(X, y, prior=lb.Isotropic(ANY), sigma=ANY)


def log_evidence(X, y, variances, sigma):
    return Dense(X, y, lambda: (np.diag(variances * np.ones(X.shape[1])), sigma)).log_evidence


def highest(function, starts):
    options = {"xatol": 1e-9, "fatol": 1e-11}
    found = [
        optimize.minimize(
            lambda t: -function(*np.exp(t)), start, method="Nelder-Mead", options=options
        )
        for start in np.log(starts)
    ]
    best = min(found, key=lambda result: result.fun)
    return np.exp(best.x), -best.fun


@pytest.fixture
def grouped():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.normal(size=48), "g": np.arange(48) % 8, "h": np.arange(48) // 12}
    )
    effects = rng.normal(size=8)[data.g] + rng.normal(size=4)[data.h]
    return data.assign(y=1 + data.x + effects + 0.5 * rng.normal(size=48))


@pytest.mark.parametrize(("n", "m"), [(40, 4), (6, 15)])
def test_map_is_ridge(n, m):
    X, y = regression(n, m)
    fit = lb.Regression.from_arrays(X, y, prior=lb.Isotropic(0.4), sigma=0.8).map()
    ridge = Ridge(4.0, fit_intercept=False).fit(X, y)
    assert_allclose(fit.mean.w, ridge.coef_, rtol=1e-10)
    plug_in, ours = stats.norm(ridge.predict(X), 0.4), fit.predict(X, weights=4)
    assert_allclose(ours.logpdf(y), plug_in.logpdf(y), rtol=1e-10)
    assert_allclose(ours.cdf(y), plug_in.cdf(y), rtol=1e-10)
    assert_allclose(ours.quantile(0.1), plug_in.ppf(0.1), rtol=1e-10)
    assert_allclose(fit.predict(X, noise=False).quantile(0.1), ridge.predict(X), rtol=1e-10)
    with pytest.raises(ValueError, match="no density"):
        fit.predict(X, noise=False).logpdf(y)


def test_map_sets_unknown_scales_to_their_mode():
    X, y = regression(15, 4)
    fit = both_unknown(X, y).map()

    def density_of_logs(*scales):
        prior = np.sum(stats.halfcauchy.logpdf(scales) + np.log(scales))
        return log_evidence(X, y, scales[1] ** 2, scales[0]) + prior

    (sigma, alpha), _ = highest(density_of_logs, [(1, 1)])
    assert_allclose([fit.mean.sigma, fit.mean.alpha], [sigma, alpha], rtol=1e-6)
    ridge = Ridge((sigma / alpha) ** 2, fit_intercept=False).fit(X, y)
    assert_allclose(fit.mean.w, ridge.coef_, rtol=1e-6)
    assert "mode" in repr(fit)


def test_map_at_the_edge_of_a_hyperprior():
    X, y = regression(30, 3)
    prior = lb.Isotropic(lb.Uniform(0.01, 0.1))
    fit = lb.Regression.from_arrays(X, y, prior=prior, sigma=lb.Uniform(0.1, 0.2)).map()
    assert_allclose([fit.mean.sigma, fit.mean.alpha], [0.2, 0.1], rtol=1e-6)


@pytest.mark.parametrize(("n", "m"), [(40, 4), (25, 15), (50_000, 6)])
def test_evidence_framework_is_bayesian_ridge(n, m):
    X, y = regression(n, m)
    fit = both_unknown(X, y).evidence_framework()
    no_hyperpriors = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0.0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-14, compute_score=True, **no_hyperpriors)
    peer.fit(X, y)
    scales = np.array([peer.alpha_, peer.lambda_]) ** -0.5
    assert_allclose([fit.mean.sigma, fit.mean.alpha], scales, rtol=1e-6)
    assert_allclose(fit.mean.w, peer.coef_, rtol=1e-6)
    assert_allclose(fit.sd.w, np.sqrt(peer.sigma_.diagonal()), rtol=1e-6)
    assert_allclose(fit.quantile(0.2).w, stats.norm.ppf(0.2, fit.mean.w, fit.sd.w))
    assert_allclose(fit.log_evidence, peer.scores_[-1], rtol=1e-10)
    assert_allclose(fit.effective_parameters, m - peer.lambda_ * np.trace(peer.sigma_), rtol=1e-6)
    ours = fit.predict(X[:5])
    assert_allclose([ours.mean, ours.sd], peer.predict(X[:5], return_std=True), rtol=1e-6)


@pytest.mark.parametrize("far_signal", [5.0, 6.5])
def test_the_higher_of_two_maxima_is_found(far_signal):
    X = np.eye(40, 2) * [1e3, 1e-1]
    y = np.append([6.0, far_signal], np.resize([1.0, -1.0], 38))
    fit = both_unknown(X, y).evidence_framework()
    peaks = [highest(lambda s, a: log_evidence(X, y, a**2, s), [(1, a)]) for a in (0.005, 50)]
    assert peaks[1][0][1] > 100 * peaks[0][0][1]
    scales, height = peaks[int(far_signal > 6)]
    assert height == max(peak[1] for peak in peaks)
    assert_allclose([fit.mean.sigma, fit.mean.alpha], scales, rtol=1e-5)


def test_a_maximum_at_alpha_zero():
    X, y = regression(30, 3)
    y = y - 0.99 * X @ np.linalg.lstsq(X, y)[0]
    fit = both_unknown(X, y).evidence_framework()
    sigma = np.sqrt(np.mean(y**2))
    assert fit.mean.alpha == 0
    assert not fit.summary().iloc[:3].to_numpy().any()
    assert_allclose([fit.mean.sigma, fit.predict(X).sd[0]], sigma, rtol=1e-7)
    assert_allclose(fit.log_evidence, stats.norm.logpdf(y, 0, sigma).sum(), rtol=1e-12)
    assert fit.effective_parameters < 1e-100
    assert "highest at alpha = 0" in repr(fit)


def test_a_maximum_at_sigma_zero():
    X, y = np.diag([3.0, 1.0]), np.array([6.0, 0.5])
    fit = both_unknown(X, y).evidence_framework()
    assert fit.mean.sigma == 0
    assert_allclose(fit.mean.alpha, np.sqrt((2**2 + 0.5**2) / 2), rtol=1e-6)
    assert_allclose(fit.effective_parameters, 2, rtol=1e-6)


def test_evidence_framework_with_two_groupings(grouped):
    fit = lb.Regression(
        "y ~ x + (1|h) + (1|g)", grouped, prior=lb.Isotropic(2)
    ).evidence_framework()
    X = np.column_stack([np.ones(48), grouped.x, np.eye(4)[grouped.h], np.eye(8)[grouped.g]])

    def variances(h, g):
        return np.repeat([2, h, g], [2, 4, 8]) ** 2

    scales, height = highest(
        lambda s, *t: log_evidence(X, grouped.y, variances(*t), s), [(1, 1, 1)]
    )
    assert_allclose([fit.mean.sigma, *fit.mean.tau], scales, rtol=1e-5)
    assert_allclose(fit.log_evidence, height, rtol=1e-10)
    hat = X @ np.linalg.solve(X.T @ X + np.diag(scales[0] ** 2 / variances(*scales[1:])), X.T)
    assert_allclose(fit.effective_parameters, np.trace(hat), rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_flat_weights_leave_the_unbiased_variance(unit):
    X, y = regression(12, 3)
    fit = lb.Regression.from_arrays(X, y * unit, prior=lb.Flat()).evidence_framework()
    assert_allclose(fit.mean.sigma, unit * np.sqrt(np.linalg.lstsq(X, y)[1][0] / 9), rtol=1e-6)
    assert_allclose(fit.effective_parameters, 3)


def test_evidence_with_no_maximum_to_find():
    X, y = regression(12, 3, noise=0)
    with pytest.raises(ValueError, match="perfectly"):
        both_unknown(X, y).evidence_framework()
    with pytest.raises(ValueError, match="from_draws"):
        lb.Regression.from_arrays(*regression(80, 50), prior=lb.ARD(ANY)).evidence_framework()


def test_monte_carlo_errors_describe_its_distance_from_the_exact_answer(grouped):
    model = lb.Regression("y ~ x + (0 + x|h) + (1|g)", grouped, group_sd={"x|h": 0.7})
    posterior, new = model.exact(), {"x": [0.5, 2.0, np.nan], "g": [1, 99, 1], "h": [0, 99, 0]}
    draws = posterior.draw(2000, chains=2, seed=0)
    fit = model.from_draws(draws)
    summary, exact = fit.summary(), posterior.summary()
    assert (abs(summary["mean"] - exact["mean"]) < 4 * summary.mcse_mean).all()
    assert (abs(summary["sd"] - exact["sd"]) < 4 * summary.mcse_sd).all()
    assert_allclose(fit.mcse.w, posterior.sd.w / np.sqrt(4000), rtol=0.2)
    for noise in (True, False):
        ours, truth = fit.predict(new, noise=noise), posterior.predict(new, noise=noise)
        assert (abs(ours.mean - truth.mean) < 4 * ours.mcse)[:2].all()
        assert_allclose(ours.sd, truth.sd, rtol=0.05)
        assert_allclose(truth.cdf(ours.quantile(0.9))[:2], 0.9, atol=4 * np.sqrt(0.09 / 4000))
        assert_allclose(ours.exceeds(ours.quantile(0.9))[:2], 0.1, atol=1 / 4000)
    sticky = model.from_draws(draws.isel(draw=np.arange(200).repeat(10)))
    expected = posterior.predict(new, noise=False).sd[0] / np.sqrt(400)
    assert_allclose(sticky.predict(new).mcse[0], expected, rtol=0.3)


def test_monte_carlo_beyond_quadrature_is_the_mixture_of_its_draws():
    X, y = regression(10, 3)
    model = lb.Regression.from_arrays(X, y, prior=lb.ARD(ANY))
    rng = np.random.default_rng(0)
    w, sigma = rng.normal(size=(1, 50, 3)), rng.uniform(0.5, 1, (1, 50))
    fit = model.from_draws({"beta": w, "s2": sigma**2}, names={"beta": "w", "s2": "sigma2"})
    assert list(fit.mean) == ["w", "sigma"]
    assert fit.summary().shape == (4, 8)
    assert_allclose(fit.quantile(0.3).w, np.quantile(w[0], 0.3, axis=0))
    components, ours = stats.norm(w[0] @ X.T, sigma.T), fit.predict(X)
    assert_allclose(ours.logpdf(y), np.log(components.pdf(y).mean(axis=0)))
    assert_allclose(components.cdf(ours.quantile(0.05)).mean(axis=0), 0.05, rtol=1e-8)

    assert_allclose(model.from_draws({"w": w}).predict(X, noise=False).mean, X @ w[0].mean(axis=0))
    with pytest.raises(ValueError, match="needs sigma"):
        model.from_draws({"w": w}).predict(X)
    with pytest.raises(ValueError, match="lack the weights"):
        model.from_draws({"sigma": sigma})
    with pytest.raises(ValueError, match="draws of sigma"):
        model.from_draws({"w": w, "sigma": -sigma})


@pytest.mark.parametrize("small", [1e-2, 1e-9])
def test_sigma_may_lie_far_below_the_size_of_y(small):
    # Only σ can explain the second row, and only α the first.
    X, y = np.diag([1.0, small**2]), np.array([1.0, small])
    fit = both_unknown(X, y).evidence_framework()
    noise = small**2 / (1 + small**2)  # at which each row's variance equals its square
    assert_allclose([fit.mean.sigma, fit.mean.alpha], np.sqrt([noise, 1 - noise]), rtol=1e-6)
