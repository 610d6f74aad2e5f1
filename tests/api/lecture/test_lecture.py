"""The lecture's tools against textbook formulas, SciPy and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from brute_force import Dense, regression
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.linear_model import Ridge
from statsmodels.stats.power import NormalIndPower

import linbayes as lb
from linbayes.lecture import (
    ZTest,
    bayesian_experiment,
    compare_approximations,
    entropy,
    frequentist_experiment,
    kl_divergence,
    prior_sensitivity,
)

X, Y = regression(12, 3)
W = np.array([1.0, -0.5, 0.2])


def within_monte_carlo_error(result):
    for name in ("bias", "variance", "mse"):
        assert (abs(result[name] - result[f"{name}_exact"]) < 4 * result[f"{name}_mcse"]).all()
    assert_allclose(result.mse, result.variance + result.bias**2)


def test_the_mean_of_n_values():
    sizes = np.array([1, 10, 1000])
    result = frequentist_experiment(np.ones((1, 1)), 3, 2, n=sizes, seed=0).squeeze("coef")
    within_monte_carlo_error(result)
    assert_allclose(result.variance_exact, 4 / sizes)
    assert_allclose(result.bias_mcse, 2 / np.sqrt(sizes * 2000), rtol=0.1)
    assert_allclose(result.mse_mcse, 4 / sizes * np.sqrt(2 / 2000), rtol=0.2)
    assert stats.kstest(result.estimate.sel(n=10), stats.norm(3, 2 / 10**0.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize("design", [X, X[:2]])
def test_ridge_has_its_textbook_bias_and_variance(design):
    result = frequentist_experiment(design, W, 2, "map", penalty=[0.5, 8], seed=0)
    within_monte_carlo_error(result)
    for penalty in (0.5, 8):
        gain = np.linalg.solve(design.T @ design + penalty * np.eye(3), design.T)
        assert_allclose(result.bias_exact.sel(penalty=penalty), gain @ design @ W - W)
        assert_allclose(result.variance_exact.sel(penalty=penalty), 4 * (gain @ gain.T).diagonal())


def test_a_biased_estimator_wins_until_there_are_many_rows():
    pool = regression(2000, 8)[0]
    result = frequentist_experiment(pool, 0.5, 1, "map", n=[10, 2000], penalty=[0, 4], seed=0)
    (ml_few, map_few), (ml_many, map_many) = result.mse.sum("coef").values
    assert map_few < ml_few / 3
    assert_allclose(map_many, ml_many, rtol=0.1)


def test_the_two_noise_variances():
    ml, unbiased = (
        frequentist_experiment(X, W, 2, name, seed=0) for name in ("sigma2_ml", "sigma2_unbiased")
    )
    within_monte_carlo_error(ml)
    within_monte_carlo_error(unbiased)
    assert_allclose([ml.bias_exact, unbiased.bias_exact], [-4 * 3 / 12, 0])
    assert_allclose(unbiased.variance_exact, stats.chi2(9, scale=4 / 9).var())


@pytest.mark.parametrize(
    ("name", "penalty", "function", "truth"),
    [
        ("ml", None, lambda X, y: np.linalg.lstsq(X, y)[0], None),
        ("map", 3, lambda X, y: Ridge(3, fit_intercept=False).fit(X, y).coef_, None),
        ("sigma2_ml", None, lambda X, y: np.linalg.lstsq(X, y)[1][0] / len(y), 4),
    ],
)
def test_a_function_sees_the_same_data_sets(name, penalty, function, truth):
    options = {"n": [7, 30], "replications": 20, "seed": 1}
    built_in = frequentist_experiment(X, W, 2, name, penalty=penalty, **options)
    own = frequentist_experiment(X, W, 2, function, truth=truth, **options)
    assert_allclose(own.estimate, built_in.estimate, rtol=1e-9)


def test_the_data_sets_are_white_noise_around_the_truth():
    result = frequentist_experiment(X, W, 2, lambda X, y: y, truth=X @ W, replications=4000, seed=0)
    noise = (result.estimate - result.truth).values / 2
    assert_allclose(noise.T @ noise / 4000, np.eye(12), atol=4 * np.sqrt(2 / 4000))
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3


def test_a_models_rows_bring_their_weights_and_counts():
    weights, counts = np.linspace(0.5, 3, 12), np.arange(12) % 3 + 1
    model = lb.Regression("y ~ x", {"x": X[:, 1], "y": Y}, weights=weights, counts=counts)
    result = frequentist_experiment(model, {"x": 2, "Intercept": 1}, 0.5)
    cov = 0.25 * np.linalg.inv((X[:, :2].T * weights * counts) @ X[:, :2])
    assert_allclose(result.variance_exact.sel(coef=["Intercept", "x"]), cov.diagonal())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 2}, "3 columns but only 2 rows"),
        ({"n": 0}, "at least 1"),
        ({"estimator": "map"}, "penalty"),
        ({"estimator": "map", "penalty": -1}, "from 0 up"),
        ({"estimator": "ols"}, "'ml', 'map'"),
        ({"estimator": "sigma2_unbiased", "n": 3}, "more than 3 rows"),
        ({"estimator": lambda X, y: y.mean()}, "truth="),
        ({"estimator": lambda X, y: W * np.nan}, "NaN"),
        ({"replications": 1}, "at least 2"),
    ],
)
def test_bad_experiments(options, message):
    with pytest.raises(ValueError, match=message):
        frequentist_experiment(X, W, 1, **options)


def test_the_bayesian_experiment_for_a_mean():
    model = lb.Regression(
        "y ~ 1", {"y": [0, 1, 5]}, counts=[1, 2, 1], prior=lb.Isotropic(1), sigma=2
    )
    result = bayesian_experiment(model, replications=1000, ci_prob=0.8, seed=0).squeeze("coef")
    credible, confidence = (result.sel(interval=name) for name in ("credible", "confidence"))
    assert stats.kstest(result.truth, "norm").pvalue > 1e-3
    assert_allclose(credible.estimate, confidence.estimate / (1 + 4 / 4))
    assert_allclose(credible.width, 2 * stats.norm.ppf(0.9) * np.sqrt(4 / (4 + 4)))
    assert (abs(result.coverage - 0.8) < 4 * result.coverage_mcse).all()
    assert_allclose(result.coverage_mcse, np.sqrt(0.16 / 1000), rtol=0.1)
    assert_allclose(result.mse, [0.5, 1], rtol=4 * np.sqrt(2 / 1000))


@pytest.mark.long
def test_credible_intervals_cover_under_hyperpriors_and_groups():
    data = {"x": X[:, 1], "g": np.arange(12) % 3, "y": Y}
    model = lb.Regression("y ~ x + (1|g)", data, weights=np.geomspace(0.1, 10, 12), group_sd=1)
    result = bayesian_experiment(model, replications=300, ci_prob=0.5, seed=0)
    assert list(result.interval) == ["credible"]
    assert (abs(result.coverage - 0.5) < 4 * np.sqrt(0.25 / 300)).all()
    with pytest.raises(ValueError, match="improper"):
        bayesian_experiment(lb.Regression("y ~ x", data, prior=lb.Flat()))


@pytest.mark.parametrize(
    ("alternative", "theirs", "mean"),
    [("two-sided", "two-sided", 0.2), ("greater", "larger", 1.7), ("less", "smaller", 0.5)],
)
def test_z_test(alternative, theirs, mean):
    test, peer = ZTest(2, null=1, level=0.01, alternative=alternative), NormalIndPower()
    means = np.linspace(-1, 3, 9)
    power = peer.power((means - 1) / 2, 25, 0.01, ratio=0, alternative=theirs)
    assert_allclose(test.power(means, 25), power)
    assert_allclose(test.type_ii_error(means, 25), 1 - power, atol=1e-15)
    assert_allclose(test.power(1, 25), 0.01)
    size = peer.solve_power((mean - 1) / 2, None, 0.01, 0.9, ratio=0, alternative=theirs)
    assert test.sample_size(mean, 0.9) == np.ceil(size)

    null = stats.norm(1, 2 / 3)
    for sample in (np.linspace(2, 4, 9), np.linspace(-2, 0, 9), np.linspace(0, 3, 9)):
        tails = {"less": null.cdf(sample.mean()), "greater": null.sf(sample.mean())}
        z, p_value, reject = test.test(sample)
        assert_allclose(z, (sample.mean() - 1) * 3 / 2)
        assert_allclose(p_value, tails.get(alternative, 2 * min(tails.values())))
        assert reject != (test.critical_values[0] < z < test.critical_values[1])


def test_z_test_edges():
    assert_allclose(ZTest(1, level=0.01).critical_values, [-2.575829, 2.575829], rtol=1e-6)
    assert_allclose(ZTest(1).type_ii_error([-2, 2], 100), stats.norm.cdf(1.959963985 - 20))
    assert ZTest(1).sample_size(0.001, power=0.01) == 1
    with pytest.raises(ValueError, match="never exceeds"):
        ZTest(1, alternative="less").sample_size(1)
    with pytest.raises(ValueError, match="between 0 and 1"):
        ZTest(1, level=5)
    with pytest.raises(ValueError, match="finite"):
        ZTest(1).test([1, np.nan])


def test_gaussians():
    a, b = X.T @ X, np.diag([1.0, 4.0, 9.0])
    assert_allclose(entropy(lb.Gaussian(W, cov=a)), stats.multivariate_normal(W, a).entropy())
    assert_allclose(entropy(lb.Gaussian(5, 2)), stats.norm(5, 2).entropy())
    inverse = np.linalg.inv(a)
    expected = (
        np.trace(inverse @ b) + W @ inverse @ W - 3 - np.log(np.linalg.det(inverse @ b))
    ) / 2
    assert_allclose(kl_divergence(lb.Gaussian(0, [1, 2, 3]), lb.Gaussian(W, cov=a)), expected)
    named = lb.Gaussian({"a": 1, "b": 0}, 1), lb.Gaussian({"b": 0, "a": 3}, 1)
    assert_allclose(kl_divergence(*named), 2)


def classical(n):
    """A posterior whose predictions are known Student t distributions."""
    model = lb.Regression.from_arrays(X[:n], Y[:n], prior=lb.Flat(), sigma=lb.Jeffreys())
    coef, rss = np.linalg.lstsq(X[:n], Y[:n])[:2]
    leverage = X[-1] @ np.linalg.solve(X[:n].T @ X[:n], X[-1])
    return model, stats.t(n - 3, X[-1] @ coef, np.sqrt(rss[0] / (n - 3) * (1 + leverage)))


def by_quadrature(p, q):
    return integrate.quad(lambda y: p.pdf(y) * (p.logpdf(y) - q.logpdf(y)), -np.inf, np.inf)[0]


@pytest.mark.parametrize("n", [4, 7, 11])
def test_predictions(n):
    (model, t), (other, other_t) = classical(n), classical(12)
    new = np.vstack([X[-1], X[-1] * np.nan])
    p, q = model.exact().predict(new), other.ols().predict(new)
    assert_allclose(entropy(p), [t.entropy(), np.nan], rtol=1e-7)
    assert_allclose(kl_divergence(p, q)[0], by_quadrature(t, other_t), rtol=1e-6)
    truth = lb.Gaussian([0.3, 0], 0.7)
    assert_allclose(kl_divergence(truth, p)[0], by_quadrature(stats.norm(0.3, 0.7), t), rtol=1e-6)
    expected = np.inf if n == 4 else by_quadrature(t, stats.norm(0.3, 0.7))
    assert_allclose(kl_divergence(p, truth)[0], expected, rtol=1e-6)
    with pytest.raises(ValueError, match="same complete rows"):
        kl_divergence(p, other.ols().predict(X))


def test_the_mean_log_likelihood_tends_to_minus_entropy_minus_divergence():
    y = np.random.default_rng(0).normal(1, 2, 100_000)
    truth = lb.Gaussian(1, 2)
    limit = -entropy(truth) - kl_divergence(truth, lb.Gaussian(0, 3))
    found = lb.Regression("y ~ 1", {"y": y}).log_likelihood([0], 3) / len(y)
    assert abs(found - limit) < 4 * stats.norm.logpdf(y, 0, 3).std() / np.sqrt(len(y))


def test_the_table_of_approximations():
    model = lb.Regression.from_arrays(X, Y, prior=lb.Isotropic(1), sigma=0.5)
    table = compare_approximations(model, 2 * X, seed=0)
    ratios = 1 + 4 * np.einsum("ij,jk,ik->i", X, np.linalg.inv(X.T @ X + np.eye(3) / 4), X)
    divergences = (ratios - 1 - np.log(ratios)) / 2
    expected = [divergences.mean(), divergences.max(), 0, np.mean(ratios**-0.5)]
    assert_allclose(table.loc["MAP"], expected, atol=1e-9)
    assert_allclose(table.loc["evidence framework"], [0, 0, 0, 1], atol=1e-9)
    assert 0 < table.kl_mean["Monte Carlo"] < 0.01


@pytest.mark.parametrize("noise", [{"errors": lb.AR1("t")}, {"sigma_by": "arm"}])
def test_the_frequentist_experiment_refuses_a_noise_that_it_would_not_simulate(noise):
    table = pd.DataFrame({"y": Y, "t": range(12), "arm": list("ab") * 6})
    with pytest.raises(ValueError, match="one sigma and independent errors"):
        frequentist_experiment(lb.Regression("y ~ t", table, **noise), [0, 1], 1)


def test_prior_sensitivity():
    model = lb.Regression.from_arrays(X, Y, prior=lb.Isotropic(lb.HalfNormal(1)), sigma=0.5)
    result = prior_sensitivity(model, [0.1, 3], ci_prob=0.9)
    for alpha in (0.1, 3):
        dense, own = Dense(X, Y, lambda a=alpha: (a**2 * np.eye(3), 0.5)), result.sel(alpha=alpha)
        assert_allclose([own["mean"], own.sd], [dense.mean, dense.sd])
        assert_allclose([own.lower, own.upper], stats.norm.interval(0.9, dense.mean, dense.sd))
        assert_allclose(own.log_evidence, dense.log_evidence)
    assert_allclose(prior_sensitivity(model).alpha.median(), model.exact().quantile(0.5).alpha)
    data = pd.DataFrame({"x": X[:, 1], "y": Y})
    assert "log_evidence" not in prior_sensitivity(lb.Regression("y ~ x", data, sigma=lb.Flat()), 1)
    with pytest.raises(ValueError, match="no single alpha"):
        prior_sensitivity(lb.Regression("y ~ x", data, prior=lb.Flat()))
