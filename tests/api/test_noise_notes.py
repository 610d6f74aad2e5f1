"""What a printed result says of errors that run in time."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import signal

import linbayes as lb
from linbayes.cli import main

DIFFERENCES = "y ~ post + C(state) + C(year)"
ADVICE = "errors=lb.AR1('year', by='state')"


def states(rho, seed=0):
    rng, (state, t) = np.random.default_rng(seed), np.divmod(np.arange(240), 12)
    errors = signal.lfilter([1], [1, -rho], rng.normal(size=(20, 12))).ravel()
    data = pd.DataFrame({"state": state, "year": 2000 + t, "post": 1 * (state < 8) * (t > 5)})
    y = rng.normal(size=20)[state] + rng.normal(size=12)[t] + errors
    return data.assign(y=y).sample(frac=0.95, random_state=seed)


@pytest.mark.parametrize("formula", [DIFFERENCES, "y ~ post + C(year) + (1|state)"])
def test_a_panel_whose_residuals_run_in_time_is_told_its_errors(formula):
    assert ADVICE in str(lb.Regression(formula, states(0.8)).exact())
    assert "AR1" not in str(lb.Regression(formula, states(0.0)).exact())


def test_a_panel_may_have_dates_or_come_from_a_file(tmp_path):
    data = states(0.8)
    dated = data.assign(year=pd.to_datetime(data.year.astype(str)))
    assert ADVICE in str(lb.Regression(DIFFERENCES, dated).exact())
    data.to_csv(path := tmp_path / "states.csv", index=False)
    printed = CliRunner().invoke(main, ["fit", str(path), DIFFERENCES]).output
    assert "--ar1 year --ar1-by state" in " ".join(printed.split())


def test_a_panel_prints_once_its_table_has_lost_a_column():
    data = states(0.8)
    posterior = lb.Regression(DIFFERENCES, data).exact()
    del data["year"]
    assert "post" in str(posterior)


@pytest.mark.parametrize(("rho", "pressed"), [(1.0, True), (0.6, False)])
def test_a_rho_that_is_pressed_against_one_is_remarked_on(rho, pressed):
    y = signal.lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=100))
    posterior = lb.Regression("y ~ 1", {"y": y, "day": range(100)}, errors=lb.AR1("day")).exact()
    assert ("rw(day)" in str(posterior)) == pressed


def test_loo_on_a_series_says_that_it_is_no_test_of_forecasts():
    data = states(0.5).query("state < 2")
    for errors in (lb.AR1("year", by="state"), None):
        printed = str(lb.Regression("y ~ 1", data, errors=errors).exact().loo())
        assert ("no test of forecasts" in printed) == (errors is not None)


@pytest.mark.parametrize(
    ("along", "in_time"), [("day", True), ("t", True), ("t, by=x", True), ("t, x", False)]
)
def test_a_process_along_times_is_no_test_of_forecasts_either(along, in_time):
    t = np.arange(12.0) ** 1.5
    data = pd.DataFrame({"y": np.sin(t), "t": t, "x": np.cos(t), "since": pd.to_timedelta(t, "D")})
    data["day"] = pd.Timestamp("2020-01-01") + data.since
    posterior = lb.Regression(f"y ~ gp({along})", data, length=3, group_sd=1).exact()
    for result in (posterior.loo(), lb.compare({"gp": posterior})):
        assert ("no test of forecasts" in str(result)) == in_time


@pytest.mark.parametrize("days", [[0.5, 13.2, 50.1, 71.9], [0, 13, 50, 71]])
def test_irregular_times_are_pointed_to_a_process(days):
    data = {"y": [1, 3, 2, 5], "day": days, "id": 1}
    with pytest.raises(ValueError, match=r"gp\(day, by=id, nu=0.5\)"):
        lb.Regression("y ~ 1", data, errors=lb.AR1("day", by="id"))
