"""The verdict by a move, on draws that are known in closed form."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from marks import long_except
from model_zoo import MIXED
from noisy_models import NOISY, noisy
from numpy.testing import assert_allclose
from related_models import CASES
from scipy import signal, special, stats

import linbayes as lb
from linbayes.checking.budget import own_model_nodes
from linbayes.models.pymc.reading.gradient import Differentiated
from linbayes.models.pymc.reading.model import read

SHAPE = (4, 1000)


def normals(size, seed=0, phi=0.0):
    z = np.random.default_rng(seed).normal(size=(*SHAPE, size))
    z[:, 1:] *= np.sqrt(1 - phi**2)
    return signal.lfilter([1], [1, -phi], z, axis=1)


def normal(x):
    return -np.square(x).sum(axis=-1) / 2, -x


def cauchy(x):
    return -np.log1p(x**2).sum(axis=-1), -2 * x / (1 + x**2)


def exponential(x):
    return np.where((x > 0).all(axis=-1), -x.sum(axis=-1), -np.inf), -np.ones(x.shape)


def funnel(x):
    """log τ is standard normal, and the rest are N(0, τ²)."""
    t, u = x[..., :1], x[..., 1:]
    scores = np.square(u / np.exp(t))
    by_t = (scores - 1).sum(axis=-1, keepdims=True) - t
    logp = -(t[..., 0] ** 2) / 2 - (scores / 2 + t).sum(axis=-1)
    return logp, np.concatenate([by_t, -u / np.exp(2 * t)], axis=-1)


def in_funnel(z):
    return np.concatenate([z[..., :1], z[..., 1:] * np.exp(z[..., :1])], axis=-1)


KNOWN = {
    "normal": (normal, lambda z: z),
    "heavy tails": (cauchy, lambda z: stats.cauchy.ppf(special.ndtr(z))),
    "hard bounds": (exponential, lambda z: -special.log_ndtr(z)),
    "funnel": (funnel, in_funnel),
}


@pytest.mark.parametrize("name", KNOWN)
def test_correct_draws_are_consistent_and_the_report_says_what_it_cannot_see(name):
    density, from_normals = KNOWN[name]
    report = lb.validate(from_normals(normals(5)), density)
    assert report.verdict == "consistent", report
    assert "cannot see a missed mode" in report.reason


@pytest.mark.long
@pytest.mark.parametrize("name", KNOWN)
def test_sticky_chains_fail_no_more_often_than_the_level(name):
    density, from_normals = KNOWN[name]
    runs = (from_normals(normals(3, seed, 0.9)) for seed in range(40))
    assert sum(lb.validate(x, density, level=0.05).failed for x in runs) <= 5  # 1.4% by chance


def test_each_kind_of_fault_is_named():
    z, first = normals(6), np.eye(6)[0]
    names = list("abcdef")
    assert "mean of a is too high" in lb.validate(z + 0.2 * first, normal, names=names).reason
    assert "spread of x[0] is" in lb.validate(z * (1 - 0.2 * first), normal).reason
    with pytest.raises(AssertionError, match=r"correlation of x\[0\] and x\[1\] is too high"):
        lb.assert_matches(z + first * (0.3 * z[..., 1:2] + (0.91**0.5 - 1) * z), normal)
    z[..., 0] = special.ndtri(0.1 + 0.9 * special.ndtr(z[..., 0]))
    reason = lb.validate(in_funnel(z), funnel).reason
    assert re.search(r"x\[0\] (is too high|stop short of its lower tail)", reason)


def test_a_missed_mode_is_not_seen_and_so_is_no_pass():
    def two_modes(x):
        return normal(np.abs(x) - 20)[0], 20 * np.sign(x) - x

    lb.assert_matches(20 + normals(2), two_modes)
    assert lb.validate(20 + normals(2), two_modes).verdict == "consistent"


def test_a_timid_move_is_inconclusive():
    def ring(x):
        radius = np.linalg.norm(x, axis=-1, keepdims=True)
        return -((1e4 * (radius[..., 0] - 1)) ** 2) / 2, -1e8 * (radius - 1) * x / radius

    z = normals(3)
    x = z[..., 1:] / np.linalg.norm(z[..., 1:], axis=-1, keepdims=True) * (1 + 1e-4 * z[..., :1])
    report = lb.validate(x, ring)
    assert report.verdict == "inconclusive"
    assert "too timid" in report.reason


def test_a_wrong_gradient_fails_no_correct_draws():
    assert not lb.validate(normals(3), lambda x: (normal(x)[0], 1 - 2 * x)).failed


def test_a_function_of_one_point_that_raises_outside_its_support():
    def like_stans(x):
        if min(x) <= 0:
            raise RuntimeError("x is negative")
        return -sum(x), [-1.0, -1.0]

    x = -special.log_ndtr(normals(2))[:2]
    lb.assert_matches(x, like_stans)
    x[0, :3] *= -1
    assert "no density at 3 of" in lb.validate(x, like_stans).reason


def test_weighted_draws():
    x = 1.3 * normals(3)
    log_weights = normal(x)[0] - normal(x / 1.3)[0]
    lb.assert_matches(x, normal, log_weights=log_weights)
    assert lb.validate(x, normal, log_weights=0.3 * log_weights).failed


def test_bad_input_with_a_function():
    z = normals(2)
    for points, function, options, error, message in [
        (z[0], normal, {}, ValueError, r"use points\[None\]"),
        ({"x": z}, normal, {}, TypeError, "one array"),
        (z, lambda x: normal(x)[0], {}, TypeError, "log density and its gradient"),
        (z.round(), normal, {}, ValueError, "discrete"),
        (z, normal, {"names": ["a"]}, ValueError, "each of the 2 entries"),
        (z, normal, {"tolerance": 0.1}, ValueError, "need an exact posterior"),
    ]:
        with pytest.raises(error, match=message):
            lb.validate(points, function, **options)
    assert lb.validate(z[:1, :9], normal).verdict == "inconclusive"
    z[0, 0, 1] = np.nan
    assert "x[1] is NaN" in lb.validate(z, normal).reason


def test_a_pymc_model_with_no_block():
    counts, rng = np.arange(60) % 5, np.random.default_rng(0)
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1, shape=60)
        pm.Deterministic("total", rate.sum())
        pm.Poisson("y", rate, observed=counts)
    right, no_jacobian = (rng.gamma(shape + counts, 0.5, (*SHAPE, 60)) for shape in (2, 1))
    assert lb.validate({"rate": right, "total": right.sum(-1)}, model).verdict == "consistent"
    assert "is too low" in lb.validate({"rate": no_jacobian}, model).reason
    assert (
        "not what the model" in lb.validate({"rate": right, "total": right[..., 0]}, model).reason
    )
    with pytest.raises(ValueError, match="lack 'rate'"):
        lb.validate({"total": right.sum(-1)}, model)


def test_a_pymc_models_block_is_tested_given_the_rest(beyond_quadrature):
    with pm.Model() as model:
        tau = pm.LogNormal("tau", 0, 2, shape=3)
        pm.Normal("u", 0, tau, shape=(4, 3))
    z = normals(15)
    tau, scores = np.exp(2 * z[..., :3]), z[..., 3:].reshape(*SHAPE, 4, 3)
    u = tau[..., None, :] * scores
    assert lb.validate({"tau": tau, "u": u}, model).verdict == "consistent"
    assert lb.validate({"tau": tau, "u": u[::-1]}, model).failed
    assert "(whitened given" in lb.validate({"tau": tau, "u": 1.1 * u}, model).reason


def test_an_integral_that_costs_too_much_gives_way_to_a_move(monkeypatch):
    with pm.Model() as model:
        pm.Gamma("rate", 3, 1, shape=4)
    draws = {"rate": np.random.default_rng(0).gamma(3, size=(*SHAPE, 4))}
    assert lb.validate(draws, model).verdict == "pass"
    monkeypatch.setattr("linbayes.checking.budget.COMPILING", 0)
    monkeypatch.setattr("linbayes.checking.budget.GRADIENTS_PER_DRAW", 1)
    assert lb.validate(draws, model).verdict == "consistent"
    assert lb.validate(draws, model, tolerance=0.2).verdict == "pass"


def test_the_nodes_that_judging_takes_count_toward_an_integrals_cost():
    assert own_model_nodes(3, 1e6, 1e4, 4000) == pytest.approx(1000, rel=0.01)
    assert own_model_nodes(3, 5e6, 5e4, 4000) == 0


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_pymc_models_gradient_is_its_densitys(compiled):
    with pm.Model() as model:
        shares, s = pm.Dirichlet("shares", np.ones(3)), pm.HalfNormal("s")
        pm.Poisson("y", 5 * shares * pm.math.exp(s * pm.Normal("z", shape=3)), observed=[0, 2, 7])
    reading, x = read(model, 50), normals(6)[0, :4]
    whole = Differentiated(reading)
    values, gradients = (whole.compiled if compiled else whole.batched(x))(x)
    assert_allclose(values, reading.as_written(x))
    steps = 1e-6 * np.eye(6)
    rises = [reading.as_written(each + steps) - reading.as_written(each - steps) for each in x]
    assert_allclose(gradients, np.divide(rises, 2e-6), atol=1e-5)


def test_an_improper_pymc_model_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b"), pm.HalfNormal("s"), observed=[0.0, 1.0])
    a, b, s = np.moveaxis(normals(3), 2, 0)
    with pytest.raises(ValueError, match="improper"):
        lb.validate({"a": a, "b": b, "s": np.exp(s)}, model)


REGRESSIONS = {
    **{name: partial(noisy, name) for name in NOISY},
    **{name: MIXED[name] for name in ("categories", "same levels")},
    **{name: CASES[name].model for name in ("structural", "map", "slopes in areas", "pedigree")},
}


@pytest.mark.parametrize("name", long_except(REGRESSIONS, next(iter(NOISY))))
def test_a_regression_of_any_kind(name, monkeypatch):
    model = REGRESSIONS[name]()
    draws = model.exact().draw(1000, chains=4, seed=0)["posterior"].to_dataset()
    monkeypatch.setattr("linbayes.analytic.choice.MAX_HYPERPARAMETERS", -1)
    report = lb.validate(draws, model, level=0.001)
    assert report.verdict == "consistent", report
    assert lb.validate(draws.assign(w=draws.w + 0.2 * draws.w.std(["chain", "draw"])), model).failed


@pytest.mark.long
def test_a_bambi_model_whose_draws_lack_its_offsets():
    bambi, rng = pytest.importorskip("bambi"), np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(360) % 60, "x": rng.normal(size=360)})
    data["y"] = rng.poisson(np.exp(0.5 * data.x + 0.7 * rng.normal(size=60)[data.g]))
    model = bambi.Model("y ~ x + (1|g)", data, family="poisson")
    draws = model.fit(1500, chains=4, cores=1, random_seed=0, progressbar=False)["posterior"]
    assert lb.validate(draws, model).verdict == "consistent"
    assert lb.validate(draws.to_dataset().assign(x=draws["x"] + 0.01), model).failed
