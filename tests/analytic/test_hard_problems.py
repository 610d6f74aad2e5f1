"""Quadrature and conditioning against extended precision."""

import numpy as np
import pandas as pd
import pytest
from brute_force import Dense, regression, rule
from hard_problems import PROBLEMS
from high_precision import Oracle, gaussian_posterior, scipy_twin
from marks import long_except, long_for
from numpy.testing import assert_allclose
from reference import POSTERIORDB, posteriordb_errors
from scipy import integrate, special, stats

import linbayes as lb


@pytest.mark.parametrize(
    "name",
    long_for(PROBLEMS, "wide", "distant modes", "one row", "hyperprior far below", "one weight"),
)
def test_against_extended_precision(name):
    posterior, oracle = PROBLEMS[name]().exact(), Oracle(PROBLEMS[name])
    errors = {"evidence": posterior.log_evidence - oracle.log_evidence}
    mean, sd, weight_tail = oracle.weight(0)
    errors |= {"w mean": (posterior.mean.w[0] - mean) / sd, "w sd": posterior.sd.w[0] / sd - 1}
    for axis, scale in enumerate(["sigma", "alpha"]):
        mean, sd = oracle.scale_moments(axis)
        if (name, scale) == ("one weight", "alpha"):
            assert posterior.sd[scale] == np.inf
            sd = mean
        else:
            errors[f"{scale} sd"] = posterior.sd[scale] / sd - 1
        errors[f"{scale} mean"] = (posterior.mean[scale] - mean) / sd
    worst = max(abs(float(error)) for error in errors.values())
    assert worst <= posterior.error, errors
    # In these three, float64 cannot hold the evidence, or the weights in their sds, any closer.
    coarse = name in ("a billion rows", "nearly perfect", "hyperprior far below")
    assert posterior.error < (1e-5 if coarse else 1e-8)

    for q in (1e-6, 0.3, 1 - 1e-6):
        found, upper = posterior.quantile(q), q > 0.5
        tails = [weight_tail(float(found.w[0]), upper)]
        tails += [
            oracle.scale_tail(i, float(found[s]), upper) for i, s in enumerate(["sigma", "alpha"])
        ]
        assert_allclose(tails, min(q, 1 - q), rtol=1e-6 if coarse or q != 0.3 else 1e-8)


def test_the_two_modes_are_two():
    p = Oracle(PROBLEMS["two modes"])
    profile = p._log_density([np.zeros(1), np.linspace(-7, 4, 100)])[0]
    peaks = profile[1:-1][(profile[1:-1] > profile[:-2]) & (profile[1:-1] > profile[2:])]
    assert len(peaks) == 2
    assert np.ptp(peaks) < 3


@pytest.mark.parametrize("name", POSTERIORDB)
def test_posteriordb(name):
    means, sds = posteriordb_errors(name)
    assert means.max() < 4
    assert sds.max() < 0.03


@pytest.mark.parametrize(("n", "m"), [(25, 6), (4, 9), (6, 6), (2500, 5)])
@pytest.mark.parametrize("seed", long_except(range(4), 0))
@pytest.mark.parametrize("isotropic", [True, False])
def test_columns_whose_scales_differ_by_1e16(n, m, seed, isotropic):
    X, y = regression(n, m, seed, intercept=False)
    rng = np.random.default_rng(seed)
    X = X * rng.permutation(np.logspace(-8, 8, m))
    sd = np.full(m, 2.0) if isotropic else 10 ** rng.uniform(-2, 2, m)
    prior = lb.Isotropic(2.0) if isotropic else lb.Gaussian(0, sd)
    posterior = lb.Regression.from_arrays(X, y, prior=prior, sigma=0.5).exact()
    mean, sd, log_evidence = gaussian_posterior(X, y, sd, 0.5)
    assert_allclose((posterior.mean.w - mean) / sd, 0, atol=1e-8)
    assert_allclose(posterior.sd.w, sd, rtol=1e-8)
    assert_allclose(posterior.log_evidence, log_evidence, atol=1e-8, rtol=0)


@pytest.mark.parametrize("alpha", [1.0, 1e6, 1e20])
def test_a_dependent_column_keeps_its_prior_however_vague(alpha):
    X, y = regression(20, 3)
    X = np.round(8 * X)
    X = np.column_stack([X, X[:, 1] - X[:, 2]])
    posterior = lb.Regression.from_arrays(X, y, prior=lb.Isotropic(alpha), sigma=0.5).exact()
    mean, sd, log_evidence = gaussian_posterior(X, y, [alpha] * 4, 0.5)
    assert_allclose(posterior.mean.w, mean, rtol=1e-9)
    assert_allclose(posterior.sd.w, sd, rtol=1e-8)
    assert_allclose(posterior.log_evidence, log_evidence, rtol=1e-10)
    flat = lb.Regression.from_arrays(X[:, :3], y, prior=lb.Flat(), sigma=0.5).exact()
    if alpha > 1:
        assert_allclose(posterior.predict(X).sd, flat.predict(X[:, :3]).sd, rtol=1e-8)


def test_timestamps_under_a_raw_prior():
    X, y = regression(40, 2)
    X[:, 1] = 1.7e9 + np.round(100 * X[:, 1])
    posterior = lb.Regression.from_arrays(X, y, prior=lb.Isotropic(1e9), sigma=0.5).exact()
    mean, sd, _ = gaussian_posterior(X, y, [1e9] * 2, 0.5)
    assert_allclose((posterior.mean.w - mean) / sd, 0, atol=1e-8)
    assert_allclose(posterior.sd.w, sd, rtol=1e-8)


def test_a_tail_so_slow_that_most_of_it_is_beyond_float64():
    """Under Gamma(0.001, 1), half the prior's mass lies below 1e-300."""
    X, y = np.ones((4, 1)), np.array([0.9, -0.3, 1.4, 0.2])
    prior = lb.Isotropic(lb.Gamma(0.001, 1))
    posterior = lb.Regression.from_arrays(X, y, prior=prior, sigma=1).exact()

    def likelihood(alpha):
        return stats.multivariate_normal(cov=np.eye(4) + alpha**2).pdf(y)

    def excess(alpha):
        return (likelihood(alpha) - likelihood(0)) * stats.gamma(0.001).pdf(alpha)

    evidence = likelihood(0) + integrate.quad(excess, 0, 60, epsabs=1e-16, limit=200)[0]
    assert_allclose(posterior.log_evidence, np.log(evidence), atol=1e-10)
    quantile = special.gammaincinv(0.001, 0.9 * evidence / likelihood(0))
    assert_allclose(posterior.quantile(0.9).alpha, quantile, rtol=1e-7)


def test_a_moment_that_barely_exists():
    X, y = regression(6, 3)
    model = lb.Regression.from_arrays(X, y, prior=lb.Flat(), sigma2=lb.InverseGamma(1e-3, 1))
    rss = np.linalg.lstsq(X, y)[1][0]
    shape, scale = 1e-3 + 1.5, 1 + rss / 2
    assert_allclose(
        model.exact().sd.w ** 2, scale / (shape - 1) * np.linalg.inv(X.T @ X).diagonal()
    )
    model = lb.Regression.from_arrays(
        X[:5], y[:5], prior=lb.Flat(), sigma2=lb.InverseGamma(1e-3, 1)
    )
    scale = 1 + np.linalg.lstsq(X[:5], y[:5])[1][0] / 2
    variances = scale / 1e-3 * np.linalg.inv(X[:5].T @ X[:5]).diagonal()
    assert_allclose(model.exact().sd.w ** 2, variances, rtol=1e-8)


@pytest.mark.parametrize(("n", "mean_exists", "sd_exists"), [(4, 0, 0), (5, 1, 0), (6, 1, 1)])
def test_student_t_moments_exist_by_their_degrees_of_freedom(n, mean_exists, sd_exists):
    X, y = regression(n, 3)
    posterior = lb.Regression.from_arrays(X, y, prior=lb.Flat(), sigma=lb.Jeffreys()).exact()
    for moment, exists in ((posterior.mean, mean_exists), (posterior.sd, sd_exists)):
        assert np.all(np.isfinite(moment.w) if exists else moment.w == np.inf)
        assert np.isfinite(moment.sigma) == exists
    assert np.isfinite(posterior.predict(X).sd).all() == sd_exists
    coef, rss = np.linalg.lstsq(X, y)[:2]
    exact = stats.t(n - 3, coef, np.sqrt(rss / (n - 3) * np.linalg.inv(X.T @ X).diagonal()))
    for q in (0.055, 1e-6):
        assert_allclose(posterior.quantile(q).w, exact.ppf(q), rtol=1e-7)


def test_only_the_weights_that_the_data_miss_inherit_a_heavy_tail():
    X, y = regression(10, 2, intercept=False)
    X[:, 1] = 0
    prior = lb.Isotropic(lb.HalfCauchy(1))
    posterior = lb.Regression.from_arrays(X, y, prior=prior, sigma=lb.HalfNormal(1)).exact()
    alone = lb.Regression.from_arrays(X[:, :1], y, prior=prior, sigma=lb.HalfNormal(1)).exact()
    assert_allclose(posterior.sd.w, [float(alone.sd.w[0]), np.inf], rtol=1e-9)
    assert_allclose(posterior.mean.w, [float(alone.mean.w[0]), 0], rtol=1e-9)


IMPROPER = {
    "perfect fit": ({}, 20, True, "fits the data perfectly"),
    "perfect fit, flat": ({"prior": lb.Flat(), "sigma": lb.Jeffreys()}, 20, True, "perfectly"),
    "Jeffreys on alpha": ({"prior": lb.Isotropic(lb.Jeffreys())}, 20, False, "alpha = 0"),
    "no spare rows": ({"prior": lb.Flat(), "sigma": lb.Flat()}, 4, False, "too few rows"),
    "flat on both": ({"prior": lb.Isotropic(lb.Flat()), "sigma": lb.Flat()}, 2, False, "too few"),
    "Jeffreys, wide": ({"prior": lb.Isotropic(1), "sigma": lb.Jeffreys()}, 2, False, "sigma = 0"),
    "flat, wide": ({"prior": lb.Flat(), "sigma": 1}, 2, False, "3 columns but only 2 rows"),
    "noise below rounding": ({"prior": lb.Flat(), "sigma": 1e-18}, 20, True, "rounding"),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_no_answer_is_an_error(name):
    arguments, n, perfect, message = IMPROPER[name]
    X, y = regression(n, 3, noise=0.0 if perfect else 1.0)
    with pytest.raises(ValueError, match=message):
        lb.Regression.from_arrays(X, y, **arguments).exact()


def test_a_hyperprior_too_narrow_to_resolve_is_an_error():
    X, y = regression(20, 3)
    with pytest.raises(ValueError, match="did not converge"):
        lb.Regression.from_arrays(X, y, sigma=lb.LogNormal(3, 1e-16)).exact()
    grouped = {"y": np.random.default_rng(0).normal(size=30), "g": np.arange(30) % 5}
    with pytest.raises(ValueError, match="did not converge"):
        lb.Regression("y ~ (1|g)", grouped, sigma=lb.LogNormal(3, 1e-16)).exact()


def test_slow_tails_in_two_directions():
    """σ's plateau toward zero and τ's tail toward infinity both run along log τ/σ."""
    data = {"g": [0, 1], "y": [0.5, 1.0]}
    sigma2, tau = lb.Gamma(0.18, 2), lb.InverseGamma(0.002, 0.08)
    model = lb.Regression("y ~ 1 + (1|g)", data, prior=lb.Flat(), sigma2=sigma2, group_sd=tau)
    t, s = np.exp(np.arange(-8, 40, 0.1))[:, None], np.exp(np.arange(-220, 5, 0.2))
    p = stats.norm.pdf(0.5, scale=np.sqrt(2 * (t**2 + s))) * t * s
    p *= scipy_twin(tau).pdf(t) * scipy_twin(sigma2).pdf(s)
    assert_allclose(model.exact().mean.sigma, (p * np.sqrt(s)).sum() / p.sum(), rtol=1e-9)


def test_groups_and_weights_that_together_can_fit_every_row():
    X, y = regression(6, 5)
    data = {"y": y, "g": [0, 0, 1, 1, 2, 2]} | {f"x{j}": X[:, j] for j in range(1, 5)}
    priors = {"prior": lb.Isotropic(2), "sigma": lb.Exponential(1), "group_sd": lb.Gamma(9, 9)}
    posterior = lb.Regression("y ~ x1 + x2 + x3 + x4 + (1|g)", data, **priors).exact()
    dense = Dense(
        np.hstack([X, np.eye(3)[data["g"]]]),
        y,
        lambda sigma, tau: (np.diag(np.repeat([4, tau**2], [5, 3])), sigma),
        [rule(stats.expon(), 1e-13, 40, 300), rule(stats.gamma(9, scale=1 / 9), 0.01, 7, 70)],
    )
    assert_allclose(posterior.log_evidence, dense.log_evidence, rtol=0, atol=1e-9)
    assert_allclose([posterior.mean.w, posterior.sd.w], [dense.mean, dense.sd], atol=1e-9)


@pytest.mark.parametrize("seed", long_except(range(6), 0))
def test_a_merged_factor_on_a_plateau_is_not_mistaken_for_a_perfect_fit(seed):
    X, y = regression(6, 3, seed)
    data = pd.DataFrame(
        {"x": X[:, 1], "z": X[:, 2], "y": y, "g": list("acaccb"), "h": list("ptrqts")}
    )
    formula, priors = (
        "y ~ x + (0 + z|h) + (1|g)",
        {"prior": lb.Conjugate(0, 3), "group_sd": {"g": 0.8}},
    )
    merged = lb.Regression(formula, data[:3], **priors).update(data[3:4]).update(data[4:]).exact()
    slopes, groups = pd.get_dummies(data.h).to_numpy() * X[:, 2:], pd.get_dummies(data.g).to_numpy()
    dense = Dense(
        np.hstack([X[:, :2], slopes, groups]),
        y,
        lambda sigma, tau: (np.diag(np.repeat([3 * sigma**2, tau**2, 0.64], [2, 5, 3])), sigma),
        [
            rule(stats.expon(scale=s), 1e-7 * s, 30 * s, 130)
            for s in (y.std(), y.std() / X[:, 2].std())
        ],
    )
    assert_allclose(merged.log_evidence, dense.log_evidence, rtol=0, atol=1e-5)
