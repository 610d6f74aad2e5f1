"""The exact posterior against a dense calculation."""

import numpy as np
import pandas as pd
import pytest
from brute_force import Dense, regression, rule, standardized, whitened
from high_precision import scipy_twin
from marks import long_except, long_for
from numpy.testing import assert_allclose
from scipy import linalg, stats

import linbayes as lb


def agree(posterior, dense, X_new, new=None, scales=(), tolerance=1e-8):
    """Every summary of the weights and of predictions, in units of its sd."""

    def close(actual, expected, unit=1.0):
        assert_allclose((np.asarray(actual) - expected) / unit, 0, atol=tolerance)

    close(posterior.log_evidence, dense.log_evidence)
    close(posterior.mean.w, dense.mean, dense.sd)
    close(posterior.sd.w, dense.sd, dense.sd)
    close(posterior.cov, dense.cov, np.outer(dense.sd, dense.sd))
    summary = posterior.summary()
    close(summary.loc[list(scales), "mean"], dense.scale_mean, dense.scale_sd)
    close(summary.loc[list(scales), "sd"], dense.scale_sd, dense.scale_sd)
    for j, unit in list(enumerate(np.eye(len(dense.sd))))[:: max(1, len(dense.sd) // 4)]:
        close(summary["eti89_lb"].iloc[j], dense.quantile(unit, 0.055), dense.sd[j])
    for noise in (True, False):
        prediction = posterior.predict(X_new if new is None else new, noise=noise, weights=1)
        upper, logpdf = (
            prediction.quantile(0.99),
            prediction.logpdf(prediction.mean + prediction.sd),
        )
        for i, x in enumerate(X_new[:3]):
            added = dense.sigmas**2 * noise
            mean, sd = dense.moments(x, added)
            close([prediction.mean[i], prediction.sd[i]], [mean, sd], sd)
            close(upper[i], dense.quantile(x, 0.99, added), sd)
            close(logpdf[i], dense.logpdf(x, mean + sd, added))
    assert posterior.error < 1e-8


SHAPES = [(40, 4), (3000, 5), (6, 15), (5, 5), (1, 3), (30, 1)]


@pytest.mark.parametrize(("n", "m"), SHAPES)
@pytest.mark.parametrize("intercept", [True, False])
def test_known_scales(n, m, intercept):
    X, y = regression(n, m, intercept=intercept)
    posterior = lb.Regression.from_arrays(X, y, prior=lb.Isotropic(alpha=1.5), sigma=0.7).exact()
    agree(posterior, Dense(X, y, lambda: (2.25 * np.eye(m), 0.7)), regression(80, m, 1)[0])


@pytest.mark.parametrize(("n", "m"), SHAPES)
def test_hyperpriors_on_both_variances(n, m):
    X, y = regression(n, m)
    prior, sigma2 = lb.Isotropic(alpha2=lb.InverseGamma(4, 3)), lb.InverseGamma(5, 2)
    posterior = lb.Regression.from_arrays(X, y, prior=prior, sigma2=sigma2).exact()
    sigma_range = (0.44, 0.57) if n > 100 else (0.15, 100)
    rules = [
        rule(stats.invgamma(5, scale=2), *sigma_range, 140, on_square=True),
        rule(stats.invgamma(4, scale=3), 0.2, 300, 100, on_square=True),
    ]
    dense = Dense(X, y, lambda sigma, alpha: (alpha**2 * np.eye(m), sigma), rules)
    agree(posterior, dense, regression(3, m, 1)[0], scales=["sigma", "alpha"])


@pytest.mark.parametrize("weighted", [False, True])
def test_default_priors(weighted):
    X, y = regression(25, 4)
    weights = np.random.default_rng(0).uniform(0.2, 5, 25) if weighted else np.ones(25)
    mean, cov, s = whitened(X, y, weights)
    noise = stats.expon(scale=s * np.sqrt(weights.mean()))
    dense = Dense(X, y, lambda sigma: (cov, sigma), [rule(noise, 0.1, 30)], mean, weights)
    model = lb.Regression.from_arrays(X, y, weights=weights if weighted else None)
    agree(model.exact(), dense, regression(50, 4, 1)[0], scales=["sigma"])


@pytest.mark.parametrize(("n", "m"), [(30, 5), (8, 12)])
def test_standardized_with_a_hyperprior(n, m):
    X, y = regression(n, m)
    prior = lb.Standardized(alpha=lb.LogNormal(-1, 0.5))
    posterior = lb.Regression.from_arrays(X, y, prior=prior, sigma=lb.Gamma(12, 20)).exact()
    rules = [
        rule(stats.gamma(12, scale=0.05), 0.02, 4, 120),
        rule(stats.lognorm(0.5, scale=np.exp(-1)), 0.01, 20),
    ]
    mean = standardized(X, y)[0]
    dense = Dense(X, y, lambda sigma, alpha: (standardized(X, y, alpha)[1], sigma), rules, mean)
    agree(posterior, dense, regression(3, m, 1)[0], scales=["sigma", "alpha"])


@pytest.mark.parametrize(("n", "m"), [(20, 3), (4, 7)])
def test_gaussian_with_a_covariance(n, m):
    X, y = regression(n, m)
    root, mean = np.random.default_rng(1).normal(size=(m, m + 2)), np.linspace(-1, 1, m)
    model = lb.Regression.from_arrays(
        X, y, prior=lb.Gaussian(mean, cov=root @ root.T), sigma=lb.Uniform(0.3, 2)
    )
    rules = [rule(stats.uniform(0.3, 1.7), 0.3, 2)]
    dense = Dense(X, y, lambda sigma: (root @ root.T, sigma), rules, mean)
    agree(model.exact(), dense, regression(40, m, 1)[0], scales=["sigma"])


def test_alpha_unknown_and_sigma_known():
    X, y = regression(20, 6)
    model = lb.Regression.from_arrays(X, y, prior=lb.Isotropic(lb.HalfStudentT(4, 2)), sigma2=0.3)
    s, w = rule(stats.t(4, scale=2), 0.03, 1e3, 150)
    dense = Dense(X, y, lambda alpha: (alpha**2 * np.eye(6), 0.3**0.5), [(s, 2 * w)])
    agree(model.exact(), dense, X, scales=["alpha"])


def grouped(n=40, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(2, 1, n), "w": rng.uniform(0.5, 2, n)})
    data["g"] = np.append(np.arange(7), rng.choice(7, n - 7, p=np.arange(1, 8) / 28))
    data["h"] = np.append(np.arange(3), rng.choice(3, n - 3, p=[0.1, 0.3, 0.6]))
    effects = rng.normal(size=7)[data.g] + rng.normal(size=3)[data.h]
    data["y"] = 1 + data.x + effects + 0.5 * rng.normal(size=n)
    return data, np.column_stack([np.ones(n), data.x]), np.eye(7)[data.g], np.eye(3)[data.h]


NEAR_ONE = lb.LogNormal(0, 0.3), rule(stats.lognorm(0.3), 0.11, 9, 44)


def test_one_grouping_with_weights():
    data, X, G, _ = grouped()
    model = lb.Regression("y ~ x + (1|g)", data, weights="w", group_sd=lb.Uniform(0.2, 1.2))
    mean, cov, s = whitened(X, data.y, data.w)
    noise = stats.expon(scale=s * np.sqrt(data.w.mean()))
    rules = [rule(noise, 0.2, 8), rule(stats.uniform(0.2, 1), 0.2, 1.2, 40)]
    dense = Dense(
        np.hstack([X, G]),
        data.y,
        lambda sigma, tau: (linalg.block_diag(cov, tau**2 * np.eye(7)), sigma),
        rules,
        np.pad(mean, (0, 7)),
        data.w.to_numpy(),
    )
    agree(model.exact(), dense, np.hstack([X, G]), data, ["sigma", "tau[1|g]"])

    unseen = model.exact().predict({"x": [1.5], "g": [99]}, weights=1)
    x, added = np.pad([1, 1.5], (0, 7)), (dense.scales**2).sum(axis=1)
    assert_allclose([unseen.mean[0], unseen.sd[0]], dense.moments(x, added), rtol=1e-8)
    assert_allclose(unseen.quantile(0.1), dense.quantile(x, 0.1, added), rtol=1e-8)
    difference = model.exact().contrast({"1|g[0]": 1, "1|g[5]": -1})
    x = np.eye(9)[2] - np.eye(9)[7]
    assert_allclose([difference.mean[0], difference.sd[0]], dense.moments(x), rtol=1e-8)


@pytest.mark.long
@pytest.mark.parametrize("second", ["(1|h)", "(0 + x|g)", "alpha"])
def test_three_unknown_scales(second):
    data, X, G, H = grouped()
    hyperprior, near_one = NEAR_ONE
    other = {"(1|h)": H, "(0 + x|g)": G * X[:, 1:], "alpha": X[:, :0]}[second]
    model = lb.Regression(
        "y ~ x + (1|g)" + f" + {second}" * (second != "alpha"),
        data,
        prior=lb.Isotropic(hyperprior if second == "alpha" else 2.0),
        sigma=lb.LogNormal(-0.3, 0.2),
        group_sd=hyperprior,
    )

    def cov_and_sigma(sigma, tau, last):
        fixed = last if second == "alpha" else 2.0
        return np.diag(np.repeat([fixed, tau, last], [2, 7, other.shape[1]]) ** 2), sigma

    rules = [rule(stats.lognorm(0.2, scale=np.exp(-0.3)), 0.25, 2.4, 50), near_one, near_one]
    full = np.hstack([X, G, other])
    last = {"(1|h)": "tau[1|h]", "(0 + x|g)": "tau[x|g]", "alpha": "alpha"}[second]
    dense = Dense(full, data.y, cov_and_sigma, rules)
    agree(model.exact(), dense, full, data, ["sigma", "tau[1|g]", last])


def test_known_group_sd_and_no_fixed_weights():
    data, _, G, H = grouped()
    model = lb.Regression("y ~ 0 + (1|h) + (1|g)", data, group_sd={"g": 2, "(1|h)": 3}, sigma=1)
    cov = np.diag(np.repeat([9.0, 4.0], [3, 7]))
    agree(
        model.exact(), Dense(np.hstack([H, G]), data.y, lambda: (cov, 1.0)), np.hstack([H, G]), data
    )


@pytest.mark.parametrize(("n", "m"), [(15, 3), (3, 6)])
def test_normal_inverse_gamma_has_its_student_t_forms(n, m):
    X, y = regression(n, m)
    mean, cov, a, b = np.full(m, 0.3), np.eye(m) * 2 + 0.5, 3.0, 1.5
    model = lb.Regression.from_arrays(
        X, y, prior=lb.Conjugate(mean, cov), sigma2=lb.InverseGamma(a, b)
    )
    posterior = model.exact()
    cov_n = np.linalg.inv(np.linalg.inv(cov) + X.T @ X)
    mean_n = cov_n @ (np.linalg.solve(cov, mean) + X.T @ y)
    marginal = np.eye(n) + X @ cov @ X.T
    a_n, b_n = a + n / 2, b + (y - X @ mean) @ np.linalg.solve(marginal, y - X @ mean) / 2
    weights = stats.t(2 * a_n, mean_n, np.sqrt(b_n / a_n * cov_n.diagonal()))
    evidence = stats.multivariate_t(X @ mean, b / a * marginal, 2 * a).logpdf(y)
    assert_allclose(posterior.log_evidence, evidence, rtol=1e-10)
    assert_allclose(posterior.mean.w, weights.mean(), rtol=1e-10)
    assert_allclose(posterior.sd.w, weights.std(), rtol=1e-10)
    for q in (0.03, 0.9):
        assert_allclose(posterior.quantile(q).w, weights.ppf(q), rtol=1e-10)
        sigma = stats.invgamma(a_n, scale=b_n).ppf(q) ** 0.5
        assert_allclose(posterior.quantile(q).sigma, sigma, rtol=1e-10)
    for q in (1e-6, 1 - 1e-6, 1e-9):
        assert_allclose(posterior.quantile(q).w, weights.ppf(q), rtol=1e-7)
        sigma = stats.invgamma(a_n, scale=b_n).ppf(q) ** 0.5
        assert_allclose(posterior.quantile(q).sigma, sigma, rtol=1e-7)
    new = stats.t(2 * a_n, X @ mean_n, np.sqrt(b_n / a_n * (1 + np.sum(X @ cov_n * X, axis=1))))
    for value in (0.4, 1e4):
        assert_allclose(posterior.predict(X).logpdf(value), new.logpdf(value), rtol=1e-10)
    before = stats.t(2 * a, X @ mean, np.sqrt(b / a * marginal.diagonal()))
    assert_allclose(model.prior_predictive(X).sd, before.std(), rtol=1e-10)
    assert_allclose(model.prior_predictive(X).quantile(0.2), before.ppf(0.2), rtol=1e-9)


def test_flat_priors_give_the_classical_intervals():
    X, y = regression(12, 3)
    posterior = lb.Regression.from_arrays(X, y, prior=lb.Flat(), sigma=lb.Jeffreys()).exact()
    coef, rss = np.linalg.lstsq(X, y)[:2]
    classical = stats.t(9, coef, np.sqrt(rss / 9 * np.linalg.inv(X.T @ X).diagonal()))
    assert_allclose(posterior.quantile(0.975).w, classical.ppf(0.975), rtol=1e-10)
    assert_allclose(posterior.sd.w, classical.std(), rtol=1e-10)
    with pytest.raises(ValueError, match="improper"):
        posterior.log_evidence  # noqa: B018


@pytest.mark.parametrize("known", [True, False])
def test_g_prior_shrinks_least_squares(known):
    X, y = regression(30, 4, noise=2)
    zellner_siow = stats.invgamma(0.5, scale=15)
    prior = lb.GPrior(30 if known else lb.InverseGamma(0.5, 15))
    posterior = lb.Regression.from_arrays(X, y, prior=prior, sigma=lb.Jeffreys()).exact()
    coef, rss = np.linalg.lstsq(X, y)[:2]
    g, p = (np.array([30.0]), np.ones(1)) if known else rule(zellner_siow, 0.1, 1e16, 400)
    p = p * (1 + g) ** (26 / 2) * (1 + g * rss / (30 * y.var())) ** (-29 / 2)
    assert_allclose(posterior.mean.w[1:], coef[1:] * (p @ (g / (1 + g))) / p.sum(), rtol=1e-9)
    assert_allclose(X.mean(axis=0) @ posterior.mean.w.values, y.mean(), rtol=1e-10)
    if not known:
        assert_allclose(posterior.mean.g, p @ g / p.sum(), rtol=1e-8)
        assert posterior.sd.g == np.inf


@pytest.mark.parametrize("n", long_for([30, 2000], 30))
@pytest.mark.parametrize("prior", [lb.Standardized(), lb.Standardized(lb.HalfNormal(1))])
def test_a_prediction_does_not_depend_on_how_many_rows_come_with_it(n, prior):
    posterior = lb.Regression.from_arrays(*regression(n, 4), prior=prior).exact()
    X, y = regression(8000, 4)
    X[:4, 1], y = [0, 3, 30, 3000], X @ posterior.mean.w.values + np.linspace(2, -2, len(y))
    many, few = posterior.predict(X), posterior.predict(X[:6])
    assert_allclose(many.summary()[:6], few.summary(), rtol=1e-8)
    assert_allclose(many.cdf(0.5)[:6], few.cdf(0.5), atol=1e-9)
    assert_allclose(many.logpdf(y)[:6], few.logpdf(y[:6]), rtol=1e-8)


@pytest.mark.long
def test_two_groupings_whose_uniform_edges_cut_the_mass():
    data, X, G, H = grouped()
    model = lb.Regression(
        "y ~ x + (1|g) + (1|h)", data, prior=lb.Isotropic(2), sigma=lb.LogNormal(-0.3, 0.2),
        group_sd=lb.Uniform(0.3, 1.1),
    )  # fmt: skip
    edges, full = rule(stats.uniform(0.3, 0.8), 0.3, 1.1, 24), np.hstack([X, G, H])
    dense = Dense(
        full,
        data.y,
        lambda sigma, g, h: (np.diag(np.repeat([2, g, h], [2, 7, 3]) ** 2), sigma),
        [rule(stats.lognorm(0.2, scale=np.exp(-0.3)), 0.25, 2.4, 50), edges, edges],
    )
    agree(model.exact(tolerance=1e-8), dense, full, data, ["sigma", "tau[1|g]", "tau[1|h]"])


@pytest.mark.parametrize("bounds", long_except([None, (0, 1.2), (0.2, 1.2)], (0, 1.2)))
def test_quantiles_of_a_group_scale(bounds):
    data, X, G, _ = grouped()
    hyperprior = lb.Uniform(*bounds) if bounds else lb.HalfNormal(1)
    model = lb.Regression(
        "y ~ x + (1|g)", data, prior=lb.Isotropic(2), sigma=lb.HalfNormal(1), group_sd=hyperprior
    )
    low, high = bounds or (0, 9)

    def log_mass(upper):
        taus = rule(scipy_twin(hyperprior), max(low, 1e-11), upper, 120)
        return Dense(
            np.hstack([X, G]),
            data.y,
            lambda sigma, tau: (np.diag(np.repeat([2, tau], [2, 7]) ** 2), sigma),
            [rule(stats.halfnorm(), 0.2, 5, 90), taus],
        ).log_evidence

    q = [0.01, 0.5, 0.999]
    masses = [log_mass(tau) - log_mass(high) for tau in model.exact().quantile(q).tau.values[:, 0]]
    assert_allclose(np.exp(masses), q, rtol=1e-8)
