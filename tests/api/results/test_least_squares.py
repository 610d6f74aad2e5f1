"""Least squares against statsmodels and NIST's certified values."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from brute_force import regression
from numpy.testing import assert_allclose
from reference import REFERENCE, needs_reference
from scipy import stats

import linbayes as lb

NIST = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "nist.py"))

#: The digits of the best peer at its defaults, as published with the sets.
BEST_PEER = {
    "Norris": 12.4, "Pontius": 6.3, "NoInt1": 14.7, "NoInt2": 15.0, "Filip": 0.0, "Longley": 13.6,
    "Wampler1": 9.7, "Wampler2": 10.6, "Wampler3": 9.4, "Wampler4": 7.6, "Wampler5": 5.6,
}  # fmt: skip


def close(actual, expected):
    assert_allclose(np.squeeze(np.asarray(actual, float)), np.squeeze(expected), rtol=1e-10)


def design(kind, n):
    X, y = regression(n, 4, noise=n**0.5 / 2, intercept=kind != "none")
    if kind == "last":
        X = X[:, ::-1]
    if kind == "indicators":
        X[:, :2] = np.eye(2)[np.arange(n) % 2]
    return X, y


@pytest.mark.parametrize("kind", ["first", "last", "none", "indicators"])
@pytest.mark.parametrize("extra", ["", "weights", "counts"])
@pytest.mark.parametrize("n", [12, 3000])
def test_everything_equals_statsmodels(kind, extra, n):
    X, y = design(kind, n)
    values = np.random.default_rng(1).integers(1, 5, n)
    fit = lb.Regression.from_arrays(X, y, **({extra: values} if extra else {})).ols()
    repeats = values if extra == "counts" else 1
    weights = values if extra == "weights" else 1.0
    peer = sm.WLS(y.repeat(repeats), X.repeat(repeats, axis=0), weights).fit()

    close(fit.coef, peer.params)
    close(fit.se, peer.bse)
    close(fit.cov, peer.cov_params())
    close([fit.sigma**2, fit.sigma_ml**2], [peer.scale, peer.ssr / peer.nobs])
    close([fit.rss, fit.df_resid, fit.log_likelihood], [peer.ssr, peer.df_resid, peer.llf])
    close([fit.r_squared, fit.r_squared_adjusted], [peer.rsquared, peer.rsquared_adj])
    close(fit.f_test(), [peer.fvalue, peer.f_pvalue, peer.df_model, peer.df_resid])
    summary = fit.summary(0.95)
    close(summary[["t", "p_value"]].T, [peer.tvalues, peer.pvalues])
    close(summary[["ci95_lb", "ci95_ub"]], peer.conf_int())

    contrasts, nulls = np.array([[1, -1, 0, 0], [0.5, 0, 2, 1]]), np.array([0.3, -1])
    test, joint = peer.t_test((contrasts, nulls)), peer.f_test((contrasts, nulls))
    expected = [test.effect, test.sd, test.tvalue, test.pvalue, *test.conf_int(0.11).T]
    close(fit.t_test(contrasts, nulls).T, expected)
    close(fit.f_test(contrasts, nulls), [joint.fvalue, joint.pvalue, 2, joint.df_denom])

    new, precisions = X[:3] * [1, 1, 1.5, 1], np.array([1.0, 2.0, 0.5])
    predicted = peer.get_prediction(new, weights=precisions)
    for noise in (True, False):
        ends = fit.predict(new, noise=noise, weights=precisions).quantile([0.025, 0.975])
        close(ends.T, predicted.conf_int(obs=noise))
    student = stats.t(peer.df_resid, predicted.predicted_mean, predicted.se_obs)
    ours = fit.predict(new, weights=precisions)
    close([ours.mean, ours.sd], [student.mean(), student.std()])
    close([ours.logpdf(1), ours.exceeds(1)], [student.logpdf(1), student.sf(1)])


@needs_reference
@pytest.mark.parametrize("name", BEST_PEER)
def test_nist(name):
    X, y, certified = NIST["load"](REFERENCE / "nist", name)
    floor = {"Filip": 6.5, "Pontius": 11}.get(name, BEST_PEER[name] - 1)
    fit = lb.Regression.from_arrays(X, y).ols()
    sigma = certified["residual_sd"]
    flat = lb.Regression.from_arrays(X, y, prior=lb.Flat(), sigma=sigma or 1).exact()
    assert NIST["digits"](fit.coef, certified["estimates"]) >= floor
    assert NIST["digits"](flat.mean.w, certified["estimates"]) >= floor
    assert NIST["digits"](fit.se, certified["standard_errors"]) >= floor
    assert NIST["digits"]([fit.sigma, fit.r_squared], [sigma, certified["r_squared"]]) >= floor
    if sigma:
        assert NIST["digits"](flat.sd.w, certified["standard_errors"]) >= floor


@pytest.fixture
def table():
    return pd.DataFrame(
        {"x": range(6), "z": [1, 0, 2, 1, 3, 0], "g": list("abcabc"), "k": 2.0}
    ).assign(y=[1.1, 2.9, 5.2, 6.8, 9.1, 11.2])


def test_names_test_a_term(table):
    full, small = (lb.Regression(formula, table).ols() for formula in ("y ~ x + g", "y ~ x"))
    test = full.f_test(["g[T.b]", "g[T.c]"])
    close(test.statistic, (small.rss - full.rss) / 2 / full.sigma**2)
    close(full.t_test("x"), full.summary().loc["w[x]"])
    assert "F(3, 2)" in repr(full)


def test_priors_are_never_used(table):
    close(lb.Regression("k ~ x", table, prior=lb.Gaussian(sd=1e-9)).ols().coef[0], 2)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + k", "'k' is constant"),
        ("y ~ x + z + I(x - 2 * z)", "'x', 'z', 'I.*' are linearly dependent"),
        ("y ~ x * g + z", "7 columns but only 6 rows"),
        ("y ~ x + (1|g)", r"group term \(1\|g\)"),
    ],
)
def test_no_unique_solution(table, formula, message):
    with pytest.raises(ValueError, match=message):
        lb.Regression(formula, table).ols()


def test_a_perfect_fit_has_estimates_and_no_tests(table):
    fit = lb.Regression("I(0.1 + 0.3 * x) ~ x", table).ols()
    close(fit.coef, [0.1, 0.3])
    assert (fit.sigma, fit.r_squared) == (0, 1)
    assert "perfect" in repr(fit)
    with pytest.raises(ValueError, match="perfect"):
        fit.summary()
    saturated = lb.Regression("y ~ x", table[:2]).ols()
    close(saturated.coef, [1.1, 1.8])
    with pytest.raises(ValueError, match="no residual"):
        saturated.se  # noqa: B018


def test_bad_hypotheses(table):
    fit = lb.Regression("y ~ x + z", table).ols()
    with pytest.raises(ValueError, match="linearly dependent"):
        fit.f_test([[0, 1, 1], [0, 2, 2]])
    with pytest.raises(ValueError, match="zero throughout"):
        fit.t_test([0, 0, 0])
    with pytest.raises(ValueError, match="one for each of 2"):
        fit.t_test(["x", "z"], [1, 2, 3])


def test_log_likelihood_with_groups_weights_and_counts(table):
    weights, counts = np.linspace(0.5, 3, 6), np.array([1, 2, 1, 3, 1, 2])
    table["h"] = [0, 0, 0, 1, 1, 1]
    model = lb.Regression("y ~ x + (1|h) + (0 + z|g)", table, weights=weights, counts=counts)
    slopes = np.eye(3)[[0, 1, 2] * 2] * table[["z"]].to_numpy()
    X = np.column_stack([np.ones(6), table.x, np.eye(2)[table.h], slopes])
    w, sigma = np.random.default_rng(0).normal(size=(4, 7)), np.array([0.5, 1, 2, 3])
    expected = stats.norm.logpdf(table.y, w @ X.T, sigma[:, None] / weights**0.5) @ counts
    close(model.log_likelihood(w, sigma), expected)
    close(model.log_likelihood(dict(zip(model.coef_names, w[0], strict=True)), 0.5), expected[0])
    labelled = xr.DataArray(w, {"coef": list(model.coef_names)}, ("draw", "coef"))
    assert model.log_likelihood(labelled[0], sigma)[0] == pytest.approx(expected[0])
    found = model.log_likelihood(labelled[:, ::-1].T, xr.DataArray(sigma, dims="draw"))
    close(found.transpose("draw"), expected)
    with pytest.raises(ValueError, match="sigma must be positive"):
        model.log_likelihood(w, 0)
    with pytest.raises(ValueError, match="7 coefficients"):
        model.log_likelihood(w.T, 1)
