"""Leave-one-out of a user's model, against refits by dense algebra and against dense quadrature."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
import user_models
from marks import long_except
from model_zoo import MIXED, WITHIN_QUADRATURE
from noisy_models import noisy
from scipy import special, stats
from user_models import SCHOOLS, TIMES, WAVE, N, group, x, y

import linbayes as lb
from linbayes.analytic.leave_one_out import leave_one_out
from linbayes.analytic.user_model import leaving_out
from linbayes.results.user_model import rows


def assert_within_its_error(posterior, expected, slack=1e-7):
    found = rows.leave_one_out(posterior.internals.exact)
    assert (np.abs(found.left_out - expected) <= found.errors + slack).all()
    assert found.errors.max() < 0.03
    return found


def by_refits(covariance, log_weights, response):
    """From y's covariance at each node of a grid, by the evidence with and without each row."""

    def log_evidence(kept):
        own, r = covariance[:, kept][:, :, kept], response[kept]
        squares = np.linalg.solve(own, r[:, None])[..., 0] @ r
        return special.logsumexp(
            log_weights - (squares + np.linalg.slogdet(2 * np.pi * own)[1]) / 2
        )

    every = np.arange(len(response))
    return np.array([log_evidence(every) - log_evidence(np.delete(every, i)) for i in every])


def scale_grid(prior, low, high, size=400):
    scales = np.exp(np.linspace(low, high, size))
    return scales[:, None, None], prior.logpdf(scales) + np.log(scales)


REGRESSIONS = {name: WITHIN_QUADRATURE[name] for name in ("default", "conjugate", "grouping")}
REGRESSIONS |= {"correlated": MIXED["correlated"], "se": partial(noisy, "se")}


@pytest.mark.parametrize("name", long_except(REGRESSIONS, "default", "grouping"))
def test_the_same_model_as_a_regression(name):
    model = REGRESSIONS[name]()
    ours, posterior = model.exact(), lb.exact(model.to_pymc())
    expected = leave_one_out(ours.internals.exact, lambda: ours.internals.model.together("loo()"))
    found = assert_within_its_error(posterior, expected.left_out, 1e-7 + ours.error)
    assert found.included == pytest.approx(expected.included, abs=1e-7 + 2 * ours.error)


@pytest.mark.parametrize("vague", [3.0, 1e4])
def test_an_outlier_and_a_row_that_alone_informs_an_effect(vague):
    X = np.column_stack([np.ones(12), x[:12], np.arange(12) == 3])
    response = 1 + x[:12] + 0.05 * WAVE + 30 * (np.arange(12) == 7)
    with pm.Model() as model:
        w = pm.Normal("w", 0, [3, 3, vague])
        pm.Normal("y", X @ w, pm.HalfNormal("s", 5), observed=response)
    s, weights = scale_grid(stats.halfnorm(scale=5), -8, 4)
    expected = by_refits(X * [9, 9, vague**2] @ X.T + s**2 * np.eye(12), weights, response)
    assert expected[7] < -40
    assert_within_its_error(lb.exact(model), expected, 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_random_designs_with_heavy_tailed_columns_and_errors(seed):
    rng = np.random.default_rng(seed)
    X, sds = rng.standard_cauchy((9, 3)) * (rng.random((9, 3)) < 0.6), 10 ** rng.uniform(-1, 2, 3)
    response = X @ rng.normal(0, sds) + rng.standard_cauchy(9)
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("w", 0, sds), pm.LogNormal("s"), observed=response)
    s, weights = scale_grid(stats.lognorm(1), -6, 10)
    expected = by_refits(X * sds**2 @ X.T + s**2 * np.eye(9), weights, response)
    assert_within_its_error(lb.exact(model), expected, 1e-6)


@pytest.mark.parametrize("build", [user_models.funnel, user_models.random_walk])
def test_an_effect_for_each_row(build):
    model, twin = build()
    s, weights = scale_grid(*twin.priors.values(), -25, 8)
    parts = (twin.gaussian(each) for each in s.ravel())
    covariance = np.array([X @ K @ X.T + R for X, K, R, _ in parts])
    response = SCHOOLS[0] if build is user_models.funnel else WAVE
    assert_within_its_error(lb.exact(model), by_refits(covariance, weights, response))


def test_a_noise_that_may_vanish():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 0, 1, shape=12), pm.HalfNormal("s"), observed=WAVE)
    s, weights = scale_grid(stats.halfnorm(), -25, 3)
    assert_within_its_error(lb.exact(model), by_refits((1 + s**2) * np.eye(12), weights, WAVE))


def test_a_marginal_process_leaves_out_each_row_given_the_others():
    kernel, response = user_models.kernel(1.0), WAVE + 40 * (np.arange(12) == 5)
    with pm.Model() as model:
        covariance = kernel + pm.HalfNormal("s", 5) ** 2 * np.eye(12)
        pm.MvNormal("y", pm.Normal("a", 0, 2) + 0 * TIMES, covariance, observed=response)
    s, weights = scale_grid(stats.halfnorm(scale=5), -25, 4, 800)
    expected = by_refits(4 + kernel + s**2 * np.eye(12), weights, response)
    assert_within_its_error(lb.exact(model), expected)


def test_a_log_normal_has_its_jacobian_and_two_likelihoods_follow_each_other():
    with pm.Model() as model:
        a, s = pm.Normal("a", 0, 2), pm.HalfNormal("s", 2)
        pm.LogNormal("first", a, s, observed=np.exp(WAVE[:5]))
        pm.Normal("second", a, s, observed=WAVE[5:])
    posterior, (s, weights) = lb.exact(model), scale_grid(stats.halfnorm(scale=2), -4, 3)
    expected = by_refits(4 + s**2 * np.eye(12), weights, WAVE) - WAVE * (np.arange(12) < 5)
    assert_within_its_error(posterior, expected)
    assert posterior.loo(var_name="second").elpd_i.values == pytest.approx(expected[5:])
    with pytest.raises(ValueError, match="one observed variable, of 'first', 'second'"):
        posterior.loo(var_name="a")


def by_quadrature(log_prior, log_likelihoods):
    """On an even grid, with the rows along a last axis."""
    total = log_prior + log_likelihoods.sum(axis=-1)
    without = (special.logsumexp(total - own) for own in np.moveaxis(log_likelihoods, -1, 0))
    return special.logsumexp(total) - np.array(list(without))


def line_grid(size):
    """Densest where the posteriors of these tests lie."""
    z = np.linspace(-1, 1, size)
    axes = 1 + np.sinh(5 * z) / 4, 1 + np.sinh(5 * z) / 4, np.exp(-0.7 + np.sinh(2 * z))
    a, b, s = np.ix_(*axes)
    log_prior = stats.norm.logpdf(a, 0, 3) + stats.norm.logpdf(b, 0, 3) - s**2 / 8
    log_prior += sum(np.log(np.gradient(own, axis=k)) for k, own in enumerate([a, b, s]))
    return a[..., None], b[..., None], s[..., None], log_prior


@pytest.mark.parametrize("case", long_except(["plain", "leverage", "alone", "censored"], "plain"))
def test_other_likelihoods_against_quadrature(case):
    t, response = x[:12].copy(), 1 + x[:12] + 0.7 * WAVE
    if case == "leverage":
        t[0], response[0] = 12.0, -4.0
    if case == "alone":
        t = 1.0 * (np.arange(12) == 0)
    if case == "censored":
        response = response.clip(max=1.5)
    with pm.Model() as model:
        mu, s = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * t, pm.HalfNormal("s", 2)
        if case == "censored":
            pm.Censored("y", pm.Normal.dist(mu, s), None, 1.5, observed=response)
        else:
            pm.StudentT("y", 4, mu=mu, sigma=s, observed=response)
    a, b, s, log_prior = line_grid(60 if case == "plain" else 110)
    z = (response - a - b * t) / s
    if case == "censored":
        logs = np.where(response < 1.5, stats.norm.logpdf(z) - np.log(s), special.log_ndtr(-z))
    else:
        logs = np.log(3 / 8 / s) - 2.5 * np.log1p(z**2 / 4)
    assert_within_its_error(lb.exact(model), by_quadrature(log_prior, logs), 1e-3)


def test_a_row_that_bounds_a_parameter():
    """Without the largest row, the bound may lie where the posterior has no mass."""
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 1, 0.1), observed=[1.0, 3.0, 2.0])

    def evidence(count, largest):
        return 0.1 / (count + 1) / largest ** (count + 1)

    expected = np.log(evidence(3, 3) / evidence(2, np.array([3.0, 2.0, 3.0])))
    model.set_initval(model["top"], 5.0)
    assert_within_its_error(lb.exact(model), expected, 1e-6)


def test_later_data_do_not_reach_it_and_dims_are_read():
    with pm.Model(coords={"obs": range(N)}) as model:
        mu = pmd.Normal("a", 0, 10) + pmd.Normal("b", 0, 2) * pmd.Data("x", x, dims="obs")
        response = pmd.Data("response", y + 50 * (np.arange(N) == 1), dims="obs")
        pmd.Normal("y", mu, pmd.HalfNormal("s", 2), observed=response)
    posterior = lb.exact(model)
    pm.set_data({"x": -x[::-1], "response": 0 * y}, model=model)
    s, weights = scale_grid(stats.halfnorm(scale=2), -2, 3, 150)
    covariance = 100 + 4 * np.outer(x, x) + s**2 * np.eye(N)
    assert_within_its_error(posterior, by_refits(covariance, weights, y + 50 * (np.arange(N) == 1)))


def test_what_cannot_be_left_out(monkeypatch):
    def loo(likelihood):
        with pm.Model() as model:
            likelihood(pm.HalfNormal("s"))
        return lb.exact(model).loo()

    def lagged(s):
        series = pm.Data("series", WAVE)
        pm.Normal("y", 0.5 * series[:-1], s, observed=series[1:])

    with pytest.raises(ValueError, match=r"y\[0\] cannot be left out. The posterior is improper"):
        loo(lambda s: pm.Normal("y", pm.Flat("u", shape=2)[[0, 1, 1, 1]], s, observed=y[:4]))
    with pytest.raises(ValueError, match="no observed variable"):
        loo(lambda s: pm.Potential("y", -s))
    with pytest.raises(ValueError, match="is of several together"):
        loo(lambda s: pm.GaussianRandomWalk("y", 0, s, init_dist=pm.Normal.dist(), observed=WAVE))
    with pytest.raises(ValueError, match="depends on its own data, series"):
        loo(lagged)
    monkeypatch.setattr(leaving_out, "MAX_REFITS", 2)
    with pytest.raises(ValueError, match="again for 3 rows of y"):
        loo(lambda s: pm.Uniform("y", -s, s, observed=[0.1, 0.2, -0.3]))


def test_a_comparison_with_regressions():
    data = pd.DataFrame({"x": x, "g": group, "y": y})
    line, mixed = lb.Regression("y ~ x", data), lb.Regression("y ~ x + (1|g)", data)
    own, expected = lb.exact(line.to_pymc()), lb.compare({"line": line, "mixed": mixed})
    table = lb.compare({"line": own, "mixed": mixed})
    pd.testing.assert_frame_equal(table, expected, atol=1e-6)
    flat = lb.Regression("y ~ x", data, prior=lb.Flat())
    for improper in (flat, lb.exact(flat.to_pymc())):
        table = lb.compare({"own": own, "flat": improper})
        assert table.columns[0] == "elpd"
        assert "No Bayes factors" in str(table)
    for other, fault in ((data[1:], "rows"), (data[::-1], "responses")):
        with pytest.raises(ValueError, match=f"fitted to different {fault}"):
            lb.compare({"own": own, "other": lb.Regression("y ~ x", other)})
    with pytest.raises(TypeError, match=r"give lb\.exact\(model\)"):
        lb.compare({"own": line.to_pymc()})


def test_a_comparison_remarks_on_counts_and_on_potentials():
    counts = np.array([1, 4, 2, 0, 3])
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Potential("nothing", 0 * rate)
        pm.Poisson("y", rate, observed=counts)
    table = lb.compare({"normal": lb.Regression("y ~ 1", {"y": counts}), "own": lb.exact(model)})
    exact = stats.nbinom.logpmf(counts, 2 + counts.sum() - counts, 5 / 6)
    assert table.loc["own", "elpd"] == pytest.approx(exact.sum())
    assert "as continuous and 'own' as discrete" in str(table)
    assert "never left out: 'nothing'" in str(table)
    assert "Potential as written: 'nothing'" in str(lb.compare({"own": lb.exact(model)}, loo=False))


def _scanned(shocks):
    start = pt.zeros((), "float64")
    return pytensor.scan(lambda e, s: 0.5 * s + e, [shocks], [start], return_updates=False)


LATENT = {
    "a walk": lambda: pm.GaussianRandomWalk("f", init_dist=pm.Normal.dist(), shape=8),
    "an AR": lambda: pm.AR("f", [0.5], init_dist=pm.Normal.dist(), shape=8),
    "a scan of shocks": lambda: _scanned(pm.Normal("e", shape=8)),
    "no series: a scan of data": lambda: _scanned(pm.Normal("b") * x[:8]),
}


@pytest.mark.parametrize("name", LATENT)
def test_a_latent_series_is_no_test_of_forecasts(name):
    with pm.Model() as model:
        pm.Normal("y", LATENT[name](), 1, observed=y[:8])
    remarked = "no test of forecasts" in str(lb.exact(model).loo())
    assert remarked != name.startswith("no series")
