"""Correlated noise: the whole likelihood for ArviZ, and times in any unit."""

import numpy as np
import pandas as pd
import pytest
from noisy_models import NOISY, covariance, noisy, panel
from numpy.testing import assert_allclose
from scipy import signal, stats

import linbayes as lb
from linbayes.regression import regression_of
from linbayes.results.sampled.draw_groups import Extras
from linbayes.storage.format import read, save


@pytest.mark.parametrize("name", NOISY)
def test_the_group_that_is_power_scaled_sums_to_the_likelihood(name):
    data, rng, extras = panel(), np.random.default_rng(0), Extras(True, True, False)
    model = noisy(name, data)
    problem, rows = model._model.problem, extras.rows(model._model, 2)
    w = rng.normal(size=(2, len(model.coef_names)))
    theta = rng.uniform(-1, 1, (2, len(problem.hyperparameters)))
    group = extras.groups(model.internals, w, theta, 1, rows, rng)["log_likelihood"]
    expected = [
        stats.multivariate_normal(model.X @ own, covariance(name, data, problem, t)).logpdf(model.y)
        for own, t in zip(w, theta, strict=True)
    ]
    assert_allclose(sum(group.sum("obs").values())[0], expected, rtol=1e-10)
    assert ("dependence" in group) == ("errors" in NOISY[name][1])


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_scales_the_likelihood_and_leaves_rows_out_from_the_same_draws():
    import arviz as az

    y, t = signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=80)), np.arange(80)
    posterior = lb.Regression("y ~ 1", {"y": y, "t": t}, errors=lb.AR1("t")).exact()
    draws = posterior.draw(seed=0, log_likelihood=True, log_prior=True)
    assert az.loo(draws, var_name="y").elpd == pytest.approx(posterior.loo().elpd, abs=0.3)
    found, own = az.psense(draws, group="likelihood"), draws["posterior"]
    e, rho, sigma = y - own.w.values, own.rho.values[..., None], own.sigma.values[..., None]
    logs = stats.norm.logpdf(e[..., 1:], rho * e[..., :-1], sigma * np.sqrt(1 - rho**2))
    logs = np.concatenate([stats.norm.logpdf(e[..., :1], 0, sigma), logs], axis=-1)
    draws["log_likelihood"] = draws["log_likelihood"].to_dataset()[["y"]].copy(data={"y": logs})
    expected = az.psense(draws, group="likelihood")
    assert_allclose([found.sigma, found.rho], [expected.sigma, expected.rho], rtol=1e-6)


STEPS = np.delete(np.arange(23), [7, 12, 13])
START = pd.Timestamp("2024-03-01 23:59:59.999990")
FINE = pd.to_timedelta(STEPS * 1500, "ns")
TIMES = {
    "durations of 1,500 ns": FINE,
    "instants 1,500 ns apart": START + FINE,
    "with a zone": (START + FINE).tz_localize("Asia/Tokyo"),
    "all within a microsecond": START + pd.to_timedelta(STEPS * 7, "ns"),
    "as objects": (START + FINE).astype(object),
    "periods": (START + FINE).to_period("ns"),
    "nanoseconds since 1970": START.value + 1500 * STEPS,
    "long steps with a nanosecond over": START + pd.to_timedelta(STEPS * (10**16 + 1), "ns"),
    "months a nanosecond late": pd.date_range("2020", periods=23, freq="MS")[STEPS]
    + FINE[1] / 1500,
    "hours before nanoseconds begin": pd.date_range("1500", periods=23, freq="h", unit="s")[STEPS],
}


def series(times):
    return pd.DataFrame({"y": np.random.default_rng(0).normal(size=20).cumsum(), "t": times})


@pytest.mark.parametrize("name", TIMES)
def test_the_unit_of_time_changes_nothing(name, tmp_path):
    def answers(data):
        early = lb.Regression("y ~ 1", [data[:8], data[8:14]], errors=lb.AR1("t"))
        save(early._model, 0.01, tmp_path / "fit.nc", False)
        posterior = regression_of(read(tmp_path / "fit.nc")[0]).update(data[14:18]).exact()
        return np.append(posterior.log_evidence, posterior.predict(data[18:]).mean)

    assert_allclose(answers(series(TIMES[name])), answers(series(STEPS)), rtol=1e-10)


@pytest.mark.parametrize("origin", [START, pd.Timedelta(0)])
def test_later_times_are_not_cut_to_the_microseconds_of_the_fit(origin):
    data = series(origin + pd.to_timedelta(STEPS, "us"))
    model = lb.Regression("y ~ 1", data, errors=lb.AR1("t"))
    with pytest.raises(ValueError, match="counted in us, which cannot hold"):
        model.update(pd.DataFrame({"y": [0.0], "t": [origin + pd.Timedelta(25_500, "ns")]}))


def test_a_step_of_nanoseconds_is_printed():
    assert "1500 ns apart" in str(lb.Regression("y ~ 1", series(FINE), errors=lb.AR1("t")))


@pytest.mark.long
@pytest.mark.parametrize("name", ["instants 1,500 ns apart", "hours before nanoseconds begin"])
def test_the_unit_of_time_changes_nothing_in_pymc(name):
    def log_density(times):
        built = lb.Regression("y ~ 1", series(times), errors=lb.AR1("t")).to_pymc()
        point = {key: np.full_like(value, -0.5) for key, value in built.initial_point().items()}
        return built.compile_logp(mode="FAST_COMPILE")(point)

    assert log_density(TIMES[name]) == pytest.approx(log_density(STEPS))
