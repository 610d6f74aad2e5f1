"""The suite's problems are what their names say, and its table tells samplers apart."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import linbayes as lb


def draws_of(name):
    return lb.suite.problem(name).draw(4000, seed=0)["posterior"]


def test_the_problems_are_as_hard_as_their_names():
    correlation = np.corrcoef(draws_of("correlated")["w"][0].T)
    assert np.linalg.cond(correlation) > 1000
    sds = lb.suite.problem("badly_scaled").sd["w"]
    assert sds.max() / sds.min() > 1e5
    wide = lb.suite.problem("wide").model
    assert len(wide.coef_names) > wide.n_rows
    assert (
        np.abs(draws_of("heavy_tails")["w"][0] / lb.suite.problem("heavy_tails").sd["w"]).max() > 8
    )
    low, high = lb.suite.problem("funnel").quantile([0.01, 0.99])["tau"].values.ravel()
    assert high / low > 100
    assert lb.suite.problem("bounded").quantile(0.9)["sigma"] > 0.98
    first, valley, second = np.histogram(draws_of("two_modes")["alpha"], [0, 0.3, 0.9, 99])[0]
    assert min(first, second) > 10 * valley > 0


@pytest.mark.long
def test_a_correct_sampler_passes_every_problem():
    table = lb.suite.run(lambda target: target.model.exact().draw(1000, chains=2, seed=0))
    assert list(table.index) == list(lb.suite.NAMES)
    assert set(table["verdict"]) == {"pass"}
    assert table["mean_error"].max() < 0.1
    assert (table["ess_per_second"] == table["ess"] / table["seconds"]).all()


def test_laplaces_approximation_passes_only_where_it_is_exact():
    def laplace(target):
        steps = 1e-4 * np.eye(target.dim)
        hessian = [target.grad(target.start - h) - target.grad(target.start + h) for h in steps]
        cov = np.linalg.inv(np.add(hessian, np.transpose(hessian)) / 4e-4)
        return np.random.default_rng(0).multivariate_normal(target.start, cov, (4, 1000))

    table = lb.suite.run(laplace, ["gaussian", "heavy_tails"])
    assert list(table["verdict"]) == ["pass", "fail"]
    assert table["sd_error"].iloc[0] < 0.05 < 0.3 < table["sd_error"].iloc[1]
    assert "heavy_tails: The " in repr(table)


def test_a_crash_on_one_problem_leaves_the_others():
    def fragile(target):
        if target.dim > 3:
            raise FloatingPointError("overflow")
        return target.model.exact().draw(1000, seed=0)

    table = lb.suite.run(fragile, ["wide", "gaussian"])
    assert list(table["verdict"]) == ["error", "pass"]
    assert "wide: the sampler raised FloatingPointError('overflow')" in repr(table)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"no problem 'banana'. The suite has 'gaussian'"):
        lb.suite.run(print, ["banana"])
    with pytest.raises(TypeError, match="sampler must be a function"):
        lb.suite.run("nuts")


def independent_points(target):
    """The weights of "gaussian", whose scales are known."""
    return target.model.exact().draw(500, chains=2, seed=0)["posterior"]["w"].values


class Foreign:
    """An array of another library."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    "convert",
    [
        Foreign,
        tuple,
        memoryview,
        lambda x: pd.DataFrame(np.concatenate(x)),
        lambda x: xr.DataArray(x, dims=("chain", "draw", "k")).transpose("k", "draw", "chain"),
    ],
)
def test_any_array_type(convert):
    table = lb.suite.run(lambda target: convert(independent_points(target)), ["gaussian"])
    assert table.loc["gaussian", ["verdict", "unjudged"]].tolist() == ["pass", 0]


def test_what_was_left_unjudged_shows():
    def only_sigma(target):
        return target.model.exact().draw(1000, seed=0)["posterior"].to_dataset()[["sigma"]]

    table = lb.suite.run(only_sigma, ["hyperpriors"])
    assert table.loc["hyperpriors", ["verdict", "unjudged"]].tolist() == ["pass", 6]
    assert "not judged: 'w[x0]'" in repr(table)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "must be an array"),
        (np.zeros((9, 2)), "must have shape"),
        ({"beta": np.ones((1, 9, 5)), "sigma": np.ones((1, 9))}, "names="),
    ],
)
def test_unreadable_draws_on_one_problem_leave_the_others(result, message):
    table = lb.suite.run(
        lambda target: result if target.dim > 3 else independent_points(target),
        ["hyperpriors", "gaussian"],
    )
    assert list(table["verdict"]) == ["error", "pass"]
    assert list(table["unjudged"]) == [7, 0]
    assert message in repr(table)


def test_posteriors_of_ones_own():
    def exact(target):
        return target.model.exact().draw(1000, seed=0)

    mine = lb.Regression("y ~ 1", {"y": [1.0, 2.0, 4.0]}).exact()
    assert list(lb.suite.run(exact, ["gaussian", mine]).index) == ["gaussian", "posterior 1"]
    assert list(lb.suite.run(exact, mine)["dim"]) == [2]
    table = lb.suite.run(independent_points, {"theirs": "gaussian", "mine": mine})
    assert table["verdict"].to_dict() == {"theirs": "pass", "mine": "error"}
    with pytest.raises(TypeError, match=r"model.exact\(\) .* not a Regression"):
        lb.suite.run(exact, [mine.model])
