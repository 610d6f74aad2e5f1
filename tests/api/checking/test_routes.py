"""Weighted draws, evidence estimates, tolerances and converted names, against textbook algebra."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import linbayes as lb

X = np.random.default_rng(0).normal(size=(12, 2))
Y = X @ [1.0, -0.5] + np.random.default_rng(1).normal(size=12)
KNOWN = lb.Regression.from_arrays(X, Y, prior=lb.Isotropic(1), sigma=1).exact()
COV = np.linalg.inv(X.T @ X + np.eye(2))
MEAN, SD = COV @ X.T @ Y, np.sqrt(COV.diagonal())
LOG_EVIDENCE = stats.multivariate_normal(cov=X @ X.T + np.eye(12)).logpdf(Y)
UNKNOWN = lb.Regression.from_arrays(X, Y, prior=lb.Isotropic(1), sigma=lb.HalfNormal(2)).exact()


def normal(width=1.0, shape=(2, 2000)):
    return np.random.default_rng(2).multivariate_normal(MEAN, width**2 * COV, shape)


def importance(width, prior=1.0, shape=(2, 2000)):
    w = normal(width, shape)
    joint = stats.norm.logpdf(Y, w @ X.T).sum(-1) + prior * stats.norm.logpdf(w).sum(-1)
    return {"w": w}, joint - stats.multivariate_normal(MEAN, width**2 * COV).logpdf(w)


def test_weights_mend_a_wrong_proposal():
    draws, logs = importance(1.6)
    assert lb.validate(draws, KNOWN).verdict == "fail"
    report = lb.validate(draws, KNOWN, log_weights=logs + 1e4)
    weights = np.exp(logs - logs.max())
    kish = weights.sum() ** 2 / np.sum(weights**2)
    assert report.verdict == "pass"
    assert kish / 2 < report.ess <= kish * (1 + 1e-9)
    assert f"effective size is {kish:,.0f} of 4,000" in str(report)
    weighted = np.average(draws["w"].reshape(-1, 2), 0, weights.ravel())
    assert (np.abs(report.table["mean"] - weighted) < 2 * report.table["mcse_mean"]).all()
    labelled = xr.DataArray(logs.T, dims=("draw", "chain"))
    assert lb.validate(draws, KNOWN, log_weights=labelled).reason == report.reason


def test_wrong_weights_fail():
    draws, logs = importance(1.6, prior=0.0)
    assert "mean of w[x0] is too high" in lb.validate(draws, KNOWN, log_weights=logs).reason


def test_a_draw_without_weight_may_be_anything():
    draws, logs = importance(1.6)
    draws["w"][:, ::7], logs[:, ::7] = np.nan, -np.inf
    lb.assert_matches(draws, KNOWN, log_weights=logs)


@pytest.mark.parametrize("logs", [importance(0.4)[1], 100.0 * np.arange(4000).reshape(2, -1)])
def test_uneven_weights_allow_no_verdict(logs):
    report = lb.validate(importance(0.4)[0], KNOWN, log_weights=logs)
    assert report.verdict == "inconclusive"
    assert "too uneven for any test" in str(report)


@pytest.mark.parametrize(
    ("bias", "sd", "verdict", "words"),
    [
        (0.0, 0.0, "pass", "agrees"),
        (0.0, 0.1, "pass", "agrees"),
        (-np.log(2), 0.1, "fail", "too low by 0.693"),
        (0.2, 0.1, "fail", "too high by 0.2"),
        (-2.0, 2.0, "inconclusive", "too noisy"),  # unbiased for the evidence itself
    ],
)
def test_estimates_of_the_evidence(bias, sd, verdict, words):
    estimates = LOG_EVIDENCE + bias + sd * stats.norm.ppf((np.arange(40) + 0.5) / 40)
    report = lb.validate({"w": normal()}, KNOWN, log_evidence=estimates)
    assert report.verdict == verdict
    assert f"log evidence {'is ' * (verdict != 'pass')}{words}" in report.reason


@pytest.mark.parametrize(("error", "verdict"), [(0.15, "pass"), (-0.25, "fail")])
def test_one_estimate_of_the_evidence_against_a_tolerance(error, verdict):
    report = lb.validate({"w": normal()}, KNOWN, log_evidence=LOG_EVIDENCE + error, tolerance=0.2)
    assert report.verdict == verdict


@pytest.mark.parametrize(
    ("draws", "error", "where"),
    [(normal() + [0, 0.3] * SD, 0.3, "mean of w[x1]"), (normal(0.7), 0.3, "sd of w[x")],
)
def test_a_tolerance_says_how_close(draws, error, where):
    reports = [lb.validate({"w": draws}, KNOWN, tolerance=t) for t in (0.2, 0.3, 0.4)]
    assert [report.verdict for report in reports] == ["fail", "inconclusive", "pass"]
    for report in reports:
        assert error - 0.1 < report.closeness.lower < error < report.closeness.upper < error + 0.1
        assert f"in the {where}" in report.reason
    assert lb.validate({"w": draws}, KNOWN).closeness is None


def test_a_tolerance_excuses_no_defect():
    report = lb.validate({"w": np.tile(MEAN, (2, 500, 1))}, KNOWN, tolerance=10)
    assert report.verdict == "fail"
    assert "constant" in report.reason


DRAWN = UNKNOWN.draw(500, chains=2, seed=0)["posterior"]
W, SIGMA = DRAWN["w"].values, DRAWN["sigma"].values
JOINED = np.dstack([W[..., 0], SIGMA**2, 0 * SIGMA, W[..., 1]])


@pytest.mark.parametrize(
    ("draws", "names"),
    [
        ({"theta": JOINED}, {"theta": ["w", "sigma2", None, "w"]}),
        (JOINED, ("x0", "sigma2", None, "w[x1]")),
        ({"b": W, "prec": SIGMA**-2}, {"b": "w", "prec": lambda p: {"sigma": p**-0.5}}),
        (
            {"w": W, "sigma": np.log(DRAWN["sigma"]).T},
            {"sigma": lambda t: {"sigma": np.exp(t)}},
        ),
        (
            {"z": W / SIGMA[..., None], "s": SIGMA},
            lambda d: {"w": d["z"] * d["s"][..., None], "sigma": d["s"]},
        ),
    ],
)
def test_lists_and_functions_as_names(draws, names):
    expected = lb.validate({"w": W, "sigma": SIGMA}, UNKNOWN).table
    assert_allclose(lb.validate(draws, UNKNOWN, names=names).table, expected, rtol=1e-3)
    assert_allclose(UNKNOWN.model.from_draws(draws, names=names).mean["sigma"], SIGMA.mean())


def test_every_route_at_once_on_a_pymc_model():
    import pymc as pm

    with pm.Model() as mine:
        beta = pm.Normal("beta", shape=2)
        pm.Normal("y", X @ beta, 1, observed=Y)
    draws, logs = importance(1.6, shape=(10, 400))
    options = {
        "names": ["beta", "beta"], "log_weights": logs, "tolerance": 0.2,
        "log_evidence": np.log(np.exp(logs).mean(axis=1)),
    }  # fmt: skip
    posterior = lb.exact(mine)
    lb.assert_matches(draws["w"], posterior, **options)
    assert lb.validate(draws["w"] + 0.4 * SD, posterior, **options).verdict == "fail"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"log_weights": np.zeros(4000)}, ValueError, r"like the draws, \(2, 2000\)"),
        ({"log_weights": np.full((2, 2000), np.nan)}, ValueError, "must be finite"),
        ({"log_weights": np.full((2, 2000), -np.inf)}, ValueError, "no finite value"),
        ({"log_evidence": -20.0}, ValueError, "several independent runs"),
        ({"log_evidence": [1.0, np.inf]}, ValueError, "must be finite"),
        ({"tolerance": 0}, ValueError, "tolerance must be positive"),
        ({"names": {"w": ["x0"]}}, ValueError, "lists 1 entries"),
        ({"names": {"w": ["x0", "z"]}}, ValueError, "which the model does not have"),
        ({"names": {"w": 3}}, TypeError, "or a function"),
        ({"names": {"w": np.exp}}, TypeError, "must return a dict"),
    ],
)
def test_errors_name_the_cause(options, error, message):
    with pytest.raises(error, match=message):
        lb.validate({"w": normal()}, KNOWN, **options)


def test_an_improper_prior_has_no_evidence_to_compare():
    flat = lb.Regression.from_arrays(X, Y, prior=lb.Flat(), sigma=1)
    with pytest.raises(ValueError, match="improper prior"):
        lb.validate({"w": normal()}, flat, log_evidence=[1.0, 2.0])


def test_the_rows_as_numbers():
    table = pd.DataFrame({"x": [1.0, 2, 4], "g": list("bab"), "y": [3.0, 5, 6], "u": 1.0})
    model = lb.Regression(
        "y ~ x + offset(u) + (0 + x|g)", table, weights=[1, 2, 3], counts=[1, 2, 1]
    )
    assert model.coef_names == ("Intercept", "x", "x|g[a]", "x|g[b]")
    assert_array_equal(model.X, [[1, 1, 0, 1], [1, 2, 2, 0], [1, 2, 2, 0], [1, 4, 0, 4]])
    assert_array_equal(model.y, [2, 4, 4, 5])
    assert_array_equal(model.weights, [1, 2, 2, 3])
    with pytest.raises(ValueError, match="read-only"):
        model.y[0] = 0


def test_a_sampler_under_calibration_gets_the_simulated_rows():
    rng = np.random.default_rng(0)

    def sampler(each):
        return {"w": rng.multivariate_normal(COV @ each.X.T @ each.y, COV, (1, 100))}

    assert lb.calibrate(KNOWN.model, 150, sampler=sampler, seed=0, progress=False).verdict == "pass"


def test_among_many_parameters_the_slowest_is_still_found(monkeypatch):
    monkeypatch.setattr("linbayes.checking.report.MAX_DIAGNOSED", 5)
    posterior = lb.Regression.from_arrays(
        np.eye(70), np.zeros(70), prior=lb.Isotropic(1), sigma=1
    ).exact()
    w = np.random.default_rng(0).normal(0, 0.5**0.5, (2, 400, 70))
    w[..., 40] = w[:, :50, 40].repeat(8, axis=1)
    report = lb.validate({"w": w}, posterior)
    assert report.ess == report.table[["ess_bulk", "ess_tail"]].min(axis=None) < 200
    last = next(line for line in str(report).splitlines() if line.startswith("w[x69]"))
    assert float(last.split()[2]) == pytest.approx(w[..., 69].mean(), abs=5e-4)
