"""`se=`, `sigma_by=` and `errors=`: against R, closed forms and N × N algebra."""

import io

import arviz as az
import dense_problem
import mpmath
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from marks import long_except
from noisy_models import IN_TIME, NOISY, covariance, noisy, panel, persons
from numpy.testing import assert_allclose
from pytensor.graph.replace import graph_replace
from reference import r_case
from scipy import integrate, signal, stats
from scipy.special import logsumexp, softmax

import linbayes as lb
from linbayes.analytic.exact import Exact
from linbayes.analytic.leave_one_out import leave_one_out, left_out_probabilities
from linbayes.analytic.quadrature.rules import GridRule, PanelRule
from linbayes.cli import main
from linbayes.models.noise.autoregression.noise import NEVER, complements
from linbayes.models.pymc.build import on_statistics, statistics_plan
from linbayes.regression import regression_of
from linbayes.results.questions.rows import predict
from linbayes.storage.format import read, save

REFERENCE_PRIORS = {"prior": lb.Flat(), "sigma": lb.Jeffreys()}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bcg", {"se": "se"}),
        ("InsectSprays", {"sigma_by": "spray"}),
        ("LakeHuron", {"errors": lb.AR1("t")}),
        ("LakeHuron-gaps", {"errors": lb.AR1("t")}),
        ("Ovary", {"errors": lb.AR1("t", by="Mare")}),
    ],
)
def test_the_evidence_framework_is_reml(name, options):
    case, formula, data = r_case(name)
    fit = lb.Regression(formula, data, prior=lb.Flat(), **options).evidence_framework()

    def theirs(key):
        return list(case[key].values()) if isinstance(case[key], dict) else case[key]

    size = len(case["fixed"])
    assert_allclose(fit.mean.w[:size], theirs("fixed"), rtol=2e-5)
    assert_allclose(fit.sd.w[:size], theirs("se"), rtol=2e-5)
    for key in {"sigma", "tau", "rho"} & set(case):
        assert_allclose(fit.mean[key], theirs(key), rtol=2e-5)
    if "reml_criterion" in case:
        assert -2 * fit._exact.log_evidence == pytest.approx(case["reml_criterion"], abs=1e-6)


def test_two_arms_give_the_behrens_fisher_distribution():
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, 1, 5), rng.normal(2, 6, 8)
    data = {"y": np.append(a, b), "arm": ["a"] * 5 + ["b"] * 8}
    posterior = lb.Regression("y ~ arm", data, sigma_by="arm", **REFERENCE_PRIORS).exact()
    first, second = (stats.t(len(y) - 1, y.mean(), stats.sem(y)) for y in (a, b))
    for q in (0.001, 0.3, 0.975):
        at = float(posterior.quantile(q).w[1])
        below = integrate.quad(lambda m, at=at: first.pdf(m) * second.cdf(m + at), -np.inf, np.inf)
        assert below[0] == pytest.approx(q, abs=1e-7)
    assert posterior.sd.w[1] == pytest.approx(np.hypot(first.std(), second.std()), rel=1e-7)


@given(st.floats(-25, 25), st.integers(0, 10**6))
@settings(max_examples=60, derandomize=True, deadline=None)
def test_powers_of_rho_keep_their_digits_near_one(t, lag):
    found = complements(np.array([t]), np.array([lag, NEVER]))
    with mpmath.workdps(60):
        phi = mpmath.tanh(t) ** lag
        assert_allclose(found, [[[float(1 - phi), 1]], [[float(1 + phi), 1]]], rtol=1e-9)


#: Before a series, in gaps of one step, and three rows that share a longer gap.
GAPS = [("a", -2), ("a", 0), ("a", 3), ("c", 8), ("b", 7), ("b", 5), ("b", 6)]


def future(data, more=()):
    """Forecasts, a row at a fitted time, and two unseen series."""
    rows = [("a", 14), ("c", 20), ("a", 17), ("a", 15), ("b", 3), ("e", 1), ("f", 1), ("e", 3)]
    new = pd.DataFrame([*rows, *more], columns=["unit", "t"])
    arm = np.where(new.unit < "c", "quiet", "loud")
    new["person"] = persons(new)
    return new.assign(x=np.cos(new.t), arm=arm, season=new.t % 3, w=1 + new.t / 9, y=0.0)


def dense_forecast(name, data, new, theta):
    """The new rows' mean and covariance, by conditioning the joint Gaussian of all rows."""
    problem, n = noisy(name, data)._model.problem, len(data)
    # The rows of a series at fitted times stand for another series.
    fitted = new.set_index(["unit", "t"]).index.isin(data.set_index(["unit", "t"]).index)
    apart = new.assign(unit=new.unit.mask(fitted, new.unit + "'"))
    noise = covariance(name, pd.concat([data, apart]), problem, theta)
    X, y, _ = dense_problem.design_matrix(noisy(name, data)._model)
    mean, cov, _ = dense_problem.posterior(problem, theta, X, y, noise[:n, :n])
    batch = noisy(name, data)._model.design.encode(new)[0]
    rows = np.hstack([batch.X, *([batch.indicators().toarray()] if batch.groups else [])])
    gain = np.linalg.solve(noise[:n, :n], noise[:n, n:]).T
    loadings = rows - gain @ X
    cov = loadings @ cov @ loadings.T + noise[n:, n:] - gain @ noise[:n, n:]
    for term in problem.terms:
        if term.groupings and (batch.groups[term.groupings[0]].codes < 0).any():
            values = (batch.groups[i].values for i in term.groupings)
            z = np.column_stack([np.ones(len(new)) if v is None else v for v in values])
            z = z @ problem.root(term, theta[None]).dense[0] * (new.unit > "d").to_numpy()[:, None]
            cov += z @ z.T * (new.unit.to_numpy()[:, None] == new.unit.to_numpy())
    return batch.with_offset(loadings @ mean + gain @ y), cov


@pytest.mark.parametrize("name", NOISY)
def test_predictions_are_those_of_the_joint_gaussian(name):
    data, rng = panel().query("unit != 'b' or t != 6"), np.random.default_rng(2)
    model, new = noisy(name, data)._model, future(data, GAPS)
    theta = rng.uniform(-1, 1, len(model.problem.hyperparameters))
    found = predict(model, new, True, None, Exact(model.problem, at=theta).predict)
    mean, cov = dense_forecast(name, data, new, theta)
    assert_allclose(found.mean, mean, rtol=1e-8)
    assert_allclose(found.cov, cov, rtol=1e-7, atol=1e-10)
    matrix = rng.normal(size=(3, len(new)))
    totals = found.contrast(matrix)
    assert_allclose(totals.mean, matrix @ mean, rtol=1e-8)
    assert_allclose(totals.sd**2, np.diag(matrix @ cov @ matrix.T), rtol=1e-7)
    scores = (found.draw(4000, seed=0).values - mean) @ np.linalg.inv(np.linalg.cholesky(cov)).T
    assert_allclose(scores.T @ scores / 4000, np.eye(len(new)), atol=0.1)  # 4.5 sds


def test_a_gap_is_filled_only_where_the_fitted_rows_are_at_hand(tmp_path):
    posterior, gap = noisy("AR").exact(), future(panel(), GAPS)[-2:-1]
    for rows in (True, False):
        posterior.save(tmp_path / "fit.nc", rows=rows)
        found = lb.load(tmp_path / "fit.nc").predict(gap)
        assert ("save with rows=True" in str(found)) != rows
        assert_allclose(found.sd, posterior.predict(gap, groups=rows).sd, rtol=1e-6)


def on_a_grid(name, data):
    """Nodes of two hyperparameters, with the dense log posterior and noise at each."""
    model = noisy(name, data)._model
    problem, (X, y, _) = model.problem, dense_problem.design_matrix(model)
    theta = np.dstack(np.meshgrid(np.linspace(-0.6, 2.6, 33), np.linspace(-0.6, 2.2, 41)))
    theta = theta.reshape(-1, 2)
    noises = [covariance(name, data, problem, t) for t in theta]
    found = [
        dense_problem.posterior(problem, t, X, y, v) for t, v in zip(theta, noises, strict=True)
    ]
    prior = sum(h.log_density(t) for h, t in zip(problem.hyperparameters, theta.T, strict=True))
    return theta, prior + [each[2] for each in found] + np.log(0.1 * 0.07), found, X, y


def test_a_forecast_and_the_evidence_are_integrated_over_rho_and_sigma():
    data = panel()
    theta, logs, found, X, y = on_a_grid("AR", data)
    posterior, weights = noisy("AR", data).exact(), softmax(logs)
    assert posterior.log_evidence == pytest.approx(logsumexp(logs), abs=1e-5)
    assert posterior.mean.rho == pytest.approx(weights @ np.tanh(theta[:, 0]), abs=1e-5)
    last = data.index[data.unit == "a"][data.t[data.unit == "a"].argmax()]
    row = np.array([1, 0.5, data.t[last] + 2])
    phi, sigma = np.tanh(theta[:, 0]) ** 2, np.exp(theta[:, 1])
    loadings = row - phi[:, None] * X[last]
    means = np.array([a @ f[0] for a, f in zip(loadings, found, strict=True)]) + phi * y[last]
    spreads = np.array([a @ f[1] @ a for a, f in zip(loadings, found, strict=True)])
    sds = np.sqrt(spreads + sigma**2 * (1 - phi**2))
    forecast = posterior.predict({"unit": ["a"], "x": [0.5], "t": [row[2]], "w": [0]})
    assert forecast.mean.item() == pytest.approx(weights @ means, abs=1e-5)
    upper = forecast.quantile(0.95).item()
    assert weights @ stats.norm.cdf(upper, means, sds) == pytest.approx(0.95, abs=1e-5)


@pytest.mark.parametrize("name", NOISY)
def test_leaving_a_row_out_conditions_on_all_the_others(name):
    data = panel()
    model = noisy(name, data)._model
    problem, (X, y, _) = model.problem, dense_problem.design_matrix(model)
    theta = np.random.default_rng(3).uniform(-1, 1, len(problem.hyperparameters))
    noise, exact = covariance(name, data, problem, theta), Exact(problem, at=theta)
    whole = dense_problem.posterior(problem, theta, X, y, noise)[2]
    rests = (np.delete(np.arange(len(y)), i) for i in range(len(y)))
    expected = [
        whole - dense_problem.posterior(problem, theta, X[r], y[r], noise[np.ix_(r, r)])[2]
        for r in rests
    ]
    assert_allclose(leave_one_out(exact, lambda: model.together("")).left_out, expected, atol=1e-7)


@pytest.mark.long
@pytest.mark.parametrize("name", ["strata", "AR"])
def test_loo_equals_refits_even_for_a_gross_outlier(name):
    data, (formula, options) = panel(), NOISY[name]
    data.loc[5, "y"] += 300
    options = {**options, "prior": lb.Isotropic(3), "sigma": lb.HalfCauchy(1)}

    def fit(rows):
        return lb.Regression(formula, rows, **options).exact()

    posterior = fit(data)
    expected = [posterior.log_evidence - fit(data.drop(i)).log_evidence for i in (4, 5)]
    assert_allclose(posterior.loo().elpd_i[[4, 5]], expected, atol=1e-6)
    (rows,) = posterior._model.together("")
    assert left_out_probabilities(posterior._exact, rows)[5] == pytest.approx(1)
    for column, value in (("unit", "a"), ("season", 0)):
        rest = fit(data[data[column] != value]).log_evidence
        assert posterior.loo(by=column).elpd_i[0] == pytest.approx(posterior.log_evidence - rest)


def at_one_theta(model, new):
    """What should not depend on how the rows came: the evidence, the weights and a forecast."""
    model = model._model
    theta = np.linspace(-0.5, 0.5, len(model.problem.hyperparameters))
    exact = Exact(model.problem, at=theta)
    found = predict(model, new, True, None, exact.predict)
    return np.hstack([exact.log_evidence, exact.fixed_weights.mean, found.mean, found.sd])


@pytest.mark.parametrize(
    "name", long_except(NOISY, "AR", "AR with changing strata", "strata with slopes", "visits")
)
def test_streams_updates_and_saved_fits_give_the_fit_of_one_table(name, tmp_path):
    data = panel()
    data = data[(data.unit != "d") | (data.t > 6)]  # a series that starts late
    new, expected = future(data), at_one_theta(noisy(name, data), future(data))
    pieces = [data[data.t // 5 == i] for i in range(3)]
    assert_allclose(at_one_theta(noisy(name, pieces), new), expected, rtol=1e-9)
    early = noisy(name, pieces[0])
    assert_allclose(at_one_theta(early.update(pieces[1:]), new), expected, rtol=1e-9)
    if "visits" in name:  # a saved fit takes only new subjects
        return
    for rows in (False, True):
        save(early._model, 0.01, tmp_path / "fit.nc", rows)
        loaded = regression_of(read(tmp_path / "fit.nc")[0]).update(pieces[1]).update(pieces[2])
        assert_allclose(at_one_theta(loaded, new), expected, rtol=1e-9)
    assert_allclose(np.sort(loaded.y), np.sort(noisy(name, data).y))


def test_a_large_table_may_be_shuffled_but_a_stream_may_not(monkeypatch):
    data = panel(length=80)
    new, expected = future(data), at_one_theta(noisy("AR", data), future(data))
    monkeypatch.setattr("linbayes.models.data.rows.BATCH_ENTRIES", 1)
    assert_allclose(at_one_theta(noisy("AR", data), new), expected, rtol=1e-9)
    with pytest.raises(ValueError, match="a stream must come in order"):
        noisy("AR", [data[:100], data[100:]])
    with pytest.raises(ValueError, match=r"after 79 in unit 'a' comes 79.*only later times"):
        noisy("AR", data).update(data[(data.unit == "a") & (data.t == 79)])


def test_a_saved_fit_holds_only_the_last_row_of_each_series(tmp_path):
    data = panel()
    noisy("AR within groups", data).exact().save(tmp_path / "fit.nc")
    content = (tmp_path / "fit.nc").read_bytes()
    ends = data.groupby("unit").t.transform("max") == data.t
    firsts = data.groupby("unit").t.transform("min") == data.t
    assert all(np.float64(y).tobytes() in content for y in data.y[ends])
    assert not any(np.float64(y).tobytes() in content for y in data.y[firsts])


STEPS = np.delete(np.arange(43), [7, 20, 21])
CALENDARS = {
    "years by five": 1800 + 5 * np.arange(43),
    "month starts": pd.date_range("2019-11-01", periods=43, freq="MS"),
    "month ends": pd.date_range("2019-11-30", periods=43, freq="ME"),
    "the 30th": pd.DatetimeIndex(
        [pd.Timestamp("2019-01-30") + pd.DateOffset(months=i) for i in range(43)]
    ),
    "quarters": pd.period_range("1999Q1", periods=43, freq="Q"),
    "years": pd.date_range("1890-07-01", periods=43, freq="YS-JUL").date,
    "weeks": pd.date_range("2021-01-04", periods=43, freq="7D"),
    "days across a change of clocks": pd.date_range("2021-03-10", periods=43, tz="Europe/London"),
    "hours across one": pd.date_range("2021-10-30", periods=43, freq="h", tz="Europe/Berlin"),
    "days since 1970": 20_001 + np.arange(43),
    "Januaries as one number": 198_001 + 100 * np.arange(43),
    "durations": pd.to_timedelta(np.arange(43) * 250, "ms"),
    "categories": pd.Categorical(np.arange(43)),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_regular_times_are_their_steps(name, tmp_path):
    y = np.random.default_rng(0).normal(size=38).cumsum()

    def found(times):
        old, new = (
            pd.DataFrame({"y": y, "t": times[STEPS[:38]]}),
            pd.DataFrame({"t": times[[41, 42]]}),
        )
        save(
            lb.Regression("y ~ 1", old[::-1], errors=lb.AR1("t"))._model,
            0.01,
            tmp_path / "f",
            False,
        )
        return at_one_theta(regression_of(read(tmp_path / "f")[0]), new)

    assert_allclose(found(CALENDARS[name]), found(np.arange(43)), rtol=1e-10)


def dated(*texts):
    return pd.to_datetime(list(texts))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2, 2, 3], r"t repeats 2\. If these are several series"),
        (dated("2020-01-01", "2020-02-01", "2020-02-01", "2020-03-01"), "repeats 2020-02"),
        ([1, 2, 2.5, 3], r"not whole steps: it holds 2\.5 in row 2"),
        ([0, 1013, 1950, 3001], "0 and 1013 are 1013 apart"),
        (
            dated("2021-01-04", "2021-01-11", "2021-01-19", "2021-01-26"),
            "2021-01-11 and 2021-01-19 are 8 days",
        ),
        (["2020-01", "2020-02", "2020-03", "2020-04"], "holds text.*pd.to_datetime"),
        ([202111, 202112, 202201, 202202], "a year and a month or a week as one number"),
        ([202101, 202102, 202103, 202104], "such as 202101, and those jump at each new year"),
        ([20213, 20214, 20221, 20222], "a year and a quarter"),
        ([20211101, 20211201, 20220101, 20220201], "a year, a month and a day"),
        ([2021113022, 2021113023, 2021120100, 2021120101], "a date and an hour"),
        (pd.date_range("2021-03-26", periods=4, tz="CET").tz_convert("UTC"), "a local clock"),
    ],
)
def test_repeated_or_irregular_times_are_shown(times, message):
    with pytest.raises(ValueError, match=message):
        lb.Regression("y ~ 1", {"y": [1, 3, 2, 5], "t": times}, errors=lb.AR1("t"))


@pytest.mark.parametrize(
    ("step", "zone", "later", "message"),
    [
        ("D", None, pd.date_range("2021-06-01", periods=2, freq="13h"), "another time of day"),
        ("MS", None, dated("2021-06-30", "2021-07-01"), "new rows fall on several"),
        ("MS", "America/Lima", pd.date_range("2021-06", periods=2, freq="MS", tz="UTC"), "Lima"),
    ],
)
def test_later_dates_are_not_rounded_to_the_steps_of_the_fit(step, zone, later, message):
    times = pd.date_range("2021-01-01", periods=4, freq=step, tz=zone)
    model = lb.Regression("y ~ 1", {"y": [1, 3, 2, 5], "t": times}, errors=lb.AR1("t"))
    new, posterior = pd.DataFrame({"y": [4, 6], "t": later}), model.exact()
    for call in (posterior.predict, model.update):
        with pytest.raises(ValueError, match=message):
            call(new)
    assert_allclose(posterior.predict(new, groups=False).mean, posterior.mean.w.item())


def test_a_dot_means_the_same_columns_under_any_noise():
    data = panel()[["y", "x", "arm", "t", "unit"]]
    plain = lb.Regression("y ~ . - unit", data).coef_names
    assert lb.Regression("y ~ . - unit", data, sigma_by="arm", **IN_TIME).coef_names == plain


def test_known_errors_are_never_rescaled():
    data = panel()
    model = lb.Regression("y ~ x", data, se=data.w.to_numpy())
    with pytest.raises(ValueError, match=r"ols.*se="):
        model.ols()
    rescaled = model.from_draws(lb.Regression("y ~ x", data, weights=data.w**-2).exact().draw())
    with pytest.raises(ValueError, match="they hold 'sigma'"):
        rescaled.predict(data, se=1)
    gaps = lb.lecture.compare_approximations(model, data[:2], se=0.5, seed=0)
    assert_allclose(gaps.loc["evidence framework", "sd_ratio"], 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": "w", "weights": "w"}, "se=.*weights="),
        ({"se": "w", "sigma_by": "arm"}, "se=.*sigma_by="),
        ({"se": "w", "sigma": lb.HalfNormal(1)}, "se=.*sigma="),
        ({"se": "x"}, "se must be positive, but row"),
        ({"se": "t"}, "se must be positive, but row .* has 0"),
        ({"se": [1, 2]}, "se has 2 values"),
        ({"sigma_by": "arm", "sigma": 2}, "sigma_by=.*no number"),
        ({"sigma_by": "arm", "prior": lb.GPrior(4)}, "GPrior.*sigma_by="),
        ({**IN_TIME, "counts": "t"}, "AR1.*counts="),
        ({"errors": lb.AR1("t", by="x")}, "No series has two values"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        lb.Regression("y ~ x", panel(), **options).exact()


@pytest.mark.parametrize("name", ["strata", "AR"])
def test_what_assumes_plain_noise_says_so(name):
    model = noisy(name)
    for call in (model.ols, model.average, lambda: model.log_likelihood([0, 0, 0], 1)):
        with pytest.raises(ValueError, match="takes one sigma and independent errors"):
            call()


def test_a_prediction_asks_for_what_its_noise_needs():
    studies, new = noisy("se").exact(), {"x": [0.0], "unit": ["new"]}
    with pytest.raises(ValueError, match="Pass se="):
        studies.predict(new)
    with pytest.raises(ValueError, match="give the new rows se="):
        studies.predict(new, weights=1)
    true_effect = studies.predict({"x": [0.0]}, noise=False, groups="new")
    assert_allclose(true_effect.quantile(0.9), studies.predict(new, noise=False).quantile(0.9))
    for observed in (studies.predict(new, se=3), studies.predict(new | {"w": [3]})):
        assert_allclose(observed.sd**2, true_effect.sd**2 + 9)
    arms = lb.Regression("y ~ x", panel(), sigma_by="arm").exact()
    assert arms.predict({"x": [0]}, noise=False).sd < 1
    with pytest.raises(ValueError, match="'other' in row 0, which has no sigma"):
        arms.predict({"x": [0], "arm": ["other"]})


def test_a_forecast_widens_to_the_stationary_distribution():
    data = panel().assign(t=lambda d: 2 * d.t)
    posterior = lb.Regression("y ~ 1", data, **IN_TIME).exact()
    forecast = posterior.predict({"unit": "a", "t": [28, 30, 34, 40, 4000]})
    assert (np.diff(forecast.sd) > 0).all()
    assert_allclose(forecast.sd[-1], posterior.predict(data[["x"]][:1], groups=False).sd, rtol=1e-6)
    assert "as in a new series" in str(posterior.predict({"unit": ["a"], "t": [4]}))
    with pytest.raises(ValueError, match="steps of 2 in the fit"):
        posterior.predict({"unit": ["a"], "t": [31]})


@pytest.mark.parametrize("name", ["se", "strata", "AR"])
def test_the_default_priors_are_free_of_units(name):
    data = panel()
    other = data.assign(y=1e4 * data.y, w=1e4 * data.w, t=data.t * 60 + 10**9)
    first, second = (noisy(name, rows).exact().quantile(0.9) for rows in (data, other))
    for key in set(first) - {"w"}:
        assert_allclose(second[key], first[key] * (1 if key == "rho" else 1e4), rtol=1e-6)


def test_the_default_prior_leaves_a_rare_noisy_stratum_and_a_rare_quiet_one_to_their_rows():
    sds = np.repeat([1e3, 1.0, 1e-4], [12, 50_000, 12])
    y = np.random.default_rng(0).normal(0, sds)
    posterior = lb.Regression("y ~ C(arm)", {"y": y, "arm": sds}, sigma_by="arm").exact()
    own = pd.Series(y).groupby(sds).std()
    assert_allclose(posterior.quantile(0.5).sigma, own, rtol=0.1)


@pytest.mark.parametrize("seed", [3, 7, 10])
def test_strata_that_disagree_about_their_one_mean_have_a_mode_each(seed):
    rng, count, size = np.random.default_rng(seed), 8, 30
    y = rng.normal(0, 100, (count, 1)) + rng.normal(size=(count, size))
    posterior = lb.Regression(
        "y ~ 1", {"y": y.ravel(), "g": np.arange(count).repeat(size)}, sigma_by="g",
        sigma2=lb.InverseGamma(2, 1), prior={"Intercept": lb.Normal(0, 100)},
    ).exact()  # fmt: skip
    mu = np.linspace(y.min(), y.max(), 50_000)
    squares = size * (y.var(axis=1) + (mu[:, None] - y.mean(axis=1)) ** 2)
    weights = softmax(-(2 + size / 2) * np.log1p(squares / 2).sum(axis=1) - mu**2 / 2e4)
    sd = np.sqrt(np.cov(mu, aweights=weights, ddof=0))
    assert_allclose([posterior.mean.w, posterior.sd.w], [[weights @ mu], [sd]], atol=0.02 * sd)


@pytest.mark.parametrize("seed", [0, 4])
def test_rho_takes_either_sign_where_nearly_all_gaps_are_even(seed):
    rng, t = np.random.default_rng(seed), np.arange(0, 120, 2)
    times = np.array([np.append(t[:-1], t[-2] + 1), t, t, t, t, t])
    y = np.take_along_axis(signal.lfilter([1], [1, -0.85], rng.normal(size=(6, 120))), times, 1)
    posterior = lb.Regression(
        "y ~ 1", {"y": y.ravel(), "t": times.ravel(), "unit": np.arange(6).repeat(len(t))},
        **IN_TIME, sigma_by="unit", sigma2=lb.InverseGamma(2, 1), prior=lb.Isotropic(1e-6),
    ).exact()  # fmt: skip
    rho = np.linspace(-0.99, 0.99, 400)
    phi = rho[:, None, None] ** np.diff(times)
    squares = y[:, 0] ** 2 + ((y[:, 1:] - phi * y[:, :-1]) ** 2 / (1 - phi**2)).sum(axis=2)
    logs = np.log1p(-(phi**2)).sum(axis=2) / 2 + (2 + len(t) / 2) * np.log1p(squares / 2)
    assert_allclose(posterior.mean.rho, softmax(-logs.sum(axis=1)) @ rho, atol=0.02)


@pytest.mark.long
def test_a_series_of_three_rows_has_its_answer():
    t, x, y = np.array([[1, 3, 4], [0.41, 1.04, -0.13], [1.37, -0.67, 0.35]])
    posterior = lb.Regression(
        "y ~ x", {"t": t, "x": x, "y": y}, errors=lb.AR1("t"), prior=lb.Isotropic(2),
        sigma=lb.Exponential(1),
    ).exact()  # fmt: skip
    rho, sigma = np.linspace(-1, 1, 201)[1::2], np.linspace(0, 12, 601)[1::2]
    noise = sigma[:, None, None, None] ** 2 * rho[:, None, None] ** np.abs(t[:, None] - t)
    cov = 4 * (1 + np.outer(x, x)) + noise
    logs = -(np.linalg.slogdet(2 * np.pi * cov)[1] + np.linalg.solve(cov, y) @ y) / 2
    expected = logsumexp(logs - sigma[:, None]) + np.log(0.04 / len(rho))
    assert_allclose(posterior.log_evidence, expected, atol=0.01)


def test_a_response_that_is_constant_within_each_series_is_named():
    data = panel().assign(y=lambda rows: rows.unit.map(ord))
    with pytest.raises(ValueError, match="constant within each series"):
        lb.Regression("y ~ 1", data, **IN_TIME).exact()


def test_a_stratum_with_no_spread_is_named():
    data = {"y": [0, 0, 0, 0, 1, 3, 2, 6], "arm": list("aaaabbbb")}
    model = lb.Regression("y ~ arm", data, sigma_by="arm")
    for call in (model.exact, model.evidence_framework):
        with pytest.raises(ValueError, match=r"perfectly.*sigma\[a\]"):
            call()


def test_under_reference_priors_a_random_walk_leaves_sigma_and_the_level_no_variance():
    """Toward ρ = 1 the evidence levels off, and the density of σ falls like 1/σ³."""
    data = {"y": np.random.default_rng(0).normal(size=40).cumsum(), "t": range(40)}
    posterior = lb.Regression("y ~ t", data, errors=lb.AR1("t"), **REFERENCE_PRIORS).exact()
    assert np.isinf([posterior.sd.sigma, posterior.sd.w[0]]).all()
    assert np.isfinite([posterior.mean.sigma, posterior.sd.rho, posterior.sd.w[1]]).all()
    far, farther = posterior.quantile([1 - 1e-4, 1 - 1e-6]).sigma
    assert farther / far == pytest.approx(10, rel=0.01)


def agrees_with_panels(model):
    rule = model.internals.exact.rule
    panels, q = PanelRule(rule.density, rule.tails), np.array([0.001, 0.5, 0.99])
    assert isinstance(rule, GridRule)
    assert rule.log_mass == pytest.approx(panels.log_mass, abs=1e-8)
    assert_allclose(rule.quantile(q), panels.quantile(q), rtol=1e-8)


@pytest.mark.parametrize("rho", [-0.99, 0.999])
def test_a_grid_along_the_ridge_agrees_with_panels(rho):
    y = signal.lfilter([1], [1, -rho], np.random.default_rng(1).normal(size=3000))
    agrees_with_panels(lb.Regression("y ~ 1", {"y": y, "t": range(3000)}, errors=lb.AR1("t")))


@pytest.mark.long
def test_a_grid_may_reach_where_a_prior_falls_faster_than_any_polynomial():
    """The level could also be an error that persists, so the grid runs far toward ρ = 1."""
    x = [961, -1306, 821, -1275, -434, 324, 1293, 526, 1333, -963, 518, 987, 490]
    x += [2112, 493, 78, -955, 1804, 324, 194, -481, 935, 526, -1181, -1138, 265]
    y = [884, 1036, 891, 1014, 982, 924, 891, 912, 875, 1002, 915, 902, 913]
    y += [834, 917, 952, 1008, 846, 945, 920, 988, 886, 925, 1016, 1010, 929]
    t = np.delete(np.arange(16), [3, 8, 9])
    data = {
        "x": np.divide(x, 1e3),
        "y": np.divide(y, -1e3),
        "t": [*t, *t],
        "unit": np.arange(26) // 13,
    }
    model = lb.Regression("y ~ x", data, prior=lb.Isotropic(1), sigma=lb.HalfNormal(1), **IN_TIME)
    agrees_with_panels(model)


@pytest.mark.long
def test_draws_by_pymc_pass_validation():
    model = noisy("AR with strata")
    draws = model.sample(2000, seed=0, progress=False, log_likelihood=True)
    assert lb.validate(draws, model).verdict == "pass"
    assert az.loo(draws).elpd == pytest.approx(model.exact().loo().elpd, abs=0.5)
    new = future(panel())[:4]
    exact, sampled = model.exact().predict(new), model.from_draws(draws).predict(new)
    assert (abs(sampled.mean - exact.mean) < 4 * sampled.mcse).all()


@pytest.mark.parametrize(
    "name",
    [
        "se",
        "weighted strata with groups",
        "AR with se",
        "AR with changing strata",
        "weighted visits with slopes",
    ],
)
def test_the_pymc_likelihood_is_the_dense_gaussian(name):
    data = panel()
    model = noisy(name, data)
    problem, pymc_model = model._model.problem, model.to_pymc()
    theta = np.linspace(-0.5, 0.7, len(problem.hyperparameters))
    w = np.cos(np.arange(len(model.coef_names)))
    values = model._labels.dataset(np.append(w, problem.report(theta[None])))
    at = {pymc_model[key]: pt.as_tensor(value.to_numpy()) for key, value in values.items()}
    found = graph_replace(pm.logp(pymc_model["y"], model.y).sum(), at, strict=False)
    noise = covariance(name, data, problem, theta)
    expected = stats.multivariate_normal(model.X @ w, noise).logpdf(model.y)
    assert found.eval(mode="FAST_COMPILE") == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    "name",
    [
        "weighted strata with groups",
        "AR within and across",
        "AR with changing strata",
        "weighted visits with slopes",
    ],
)
def test_the_pymc_likelihood_on_statistics_is_the_dense_one_but_for_a_constant(name):
    data, gaps = panel(), []
    model = noisy(name, data)
    problem = model._model.problem
    pymc_model = on_statistics(model._model, statistics_plan(problem)).model
    for shift in (0.0, 0.5):
        theta = np.linspace(-0.5, 0.7, len(problem.hyperparameters)) + shift
        w = np.cos(np.arange(len(model.coef_names)) + shift)
        values = model._labels.dataset(np.append(w, problem.report(theta[None])))
        at = {pymc_model[key]: pt.as_tensor(value.to_numpy()) for key, value in values.items()}
        found = graph_replace(pymc_model["likelihood"], at, strict=False).eval(mode="FAST_COMPILE")
        dense = stats.multivariate_normal(model.X @ w, covariance(name, data, problem, theta))
        gaps.append(found - dense.logpdf(model.y))
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-8)


def test_the_command_fits_and_forecasts(tmp_path):
    data, new = panel(), future(panel())[:4]
    months = {t: f"{2020 + t // 12}-{t % 12 + 1:02}-01" for t in range(24)}
    data.assign(t=data.t.map(months)).to_csv(tmp_path / "old.csv", index=False)
    new.assign(t=new.t.map(months)).to_csv(tmp_path / "new.csv", index=False)
    old, fit = str(tmp_path / "old.csv"), str(tmp_path / "fit.nc")
    options = ["--ar1", "t", "--ar1-by", "unit", "--se", "w", "--save", fit]
    assert "rho" in CliRunner().invoke(main, ["fit", old, "y ~ x", *options]).stdout
    printed = CliRunner().invoke(main, ["predict", fit, str(tmp_path / "new.csv")]).stdout
    expected = noisy("AR with se").exact().predict(new).summary()
    assert_allclose(pd.read_csv(io.StringIO(printed))[list(expected)], expected, rtol=1e-9)
    refused = CliRunner().invoke(main, ["fit", old, "y ~ x", "--se", "w", "--sigma-by", "arm"])
    assert "--se gives each row's noise in full, so it cannot go with --sigma-by" in refused.stderr
