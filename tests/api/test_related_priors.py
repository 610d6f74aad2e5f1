"""The priors of walks, seasons, processes and related levels, and their integrated posteriors."""

import numpy as np
import pandas as pd
import pytest
from held_out import KINDS, forecast_share, shares
from numpy.testing import assert_allclose
from reference import REFERENCE, needs_reference
from related_models import kinship, matern, table
from scipy import special, stats

import linbayes as lb
from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.rules.density import RegressionDensity

T, NOISE = np.arange(40), np.random.default_rng(0).normal(size=40)


def about_the_prior_modes(model):
    """log p(y, θ), at some nodes that are placed by the hyperpriors alone."""
    problem = model._model.problem
    centre = np.array([each.modes[0][0] for each in problem.hyperparameters])
    theta = centre + np.random.default_rng(0).normal(size=(4, len(centre)))
    solver = solver_for(problem)
    return RegressionDensity(solver)(theta) + solver.offset


@pytest.mark.parametrize(
    "terms",
    [
        "rw(t) + season(t, 4)",
        "rw(t, order=2, by=x)",
        "rw(u) + season(t, 3, by=x)",
        "gp(east, north) + gp(u, by=x, nu=0.5)",
        "gp(t, by=g, nu=2.5) + (1|g)",
    ],
)
def test_the_defaults_do_not_depend_on_units_origins_or_steps(terms):
    data = table()
    moved = data.assign(
        t=5 * data.t + 1990, u=data.u * 1e-3 + 7, x=data.x * 1e4, y=data.y * 50 - 9e3
    )
    moved[["east", "north"]] = 1e3 * data[["north", "east"]].to_numpy() + [2e5, -4e6]
    found = [
        about_the_prior_modes(lb.Regression(f"y ~ {terms}", rows, group_cov=group_cov))
        for rows, unit in ((data, 1.0), (moved, 1e-5))
        for group_cov in [{"g": unit * kinship()} if "|" in terms else None]
    ]
    assert_allclose(found[1] + len(data) * np.log(50), found[0], atol=1e-6)


@pytest.mark.parametrize(
    ("terms", "x"),
    [
        ("rw(t, by=x)", 1 + 30 * (T == 0)),
        ("rw(t, order=2)", 1),
        ("x + season(t, 4)", T % 4 + 1e-3 * NOISE[::-1]),
    ],
)
def test_the_defaults_yield_to_a_signal_that_is_far_above_the_noise(terms, x):
    y = np.sin(T / 6) * x if "rw" in terms else 1e3 * (x - T % 4)
    data = pd.DataFrame({"t": T, "x": x, "y": y}).loc[T.repeat(2)]
    noisy = data.assign(y=data.y + 0.01 * np.random.default_rng(1).normal(size=len(data)))
    posterior = lb.Regression(f"y ~ {terms}", noisy).exact()
    assert abs(posterior.mean["sigma"] - 0.01) < 3 * posterior.sd["sigma"] < 0.005


@pytest.mark.parametrize(("length", "low", "high"), [(0.01, 0.005, 0.02), (10, 1, np.inf)])
def test_the_default_length_yields_far_below_the_span_and_above_it(length, low, high):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": (rng.uniform(size=(10, 1)) + 0.02 * rng.uniform(size=(10, 6))).ravel()}
    )
    data["y"] = rng.multivariate_normal(np.zeros(60), matern(data, ["x"], 1.5, length))
    data["y"] += 0.01 * data.y.std() * rng.normal(size=60)
    posterior = lb.Regression("y ~ gp(x)", data).exact(tolerance=0.05)
    assert low < posterior.quantile(0.5)["length"].item() < high


@pytest.mark.parametrize(
    ("length", "prior", "infinite"),
    [
        (None, lb.Flat(), set()),
        (lb.InverseGamma(3, 10), None, set()),
        (lb.InverseGamma(2, 10), None, {"sd length"}),
        (lb.HalfCauchy(10), None, {"mean length", "sd length"}),
        (lb.HalfCauchy(10), lb.Flat(), {"mean length", "sd length", "sd tau", "sd w"}),
    ],
)
def test_moments_that_a_long_length_denies(length, prior, infinite):
    """Of a line, which puts no bound on it. With a flat intercept, τ can grow with it."""
    data = {"t": T[:20], "y": T[:20] / 5 + 0.3 * NOISE[:20]}
    posterior = lb.Regression("y ~ gp(t)", data, length=length, prior=prior).exact(tolerance=0.05)
    moments = {"mean": posterior.mean, "sd": posterior.sd}
    found = {
        f"{k} {name}" for k, own in moments.items() for name in own if np.isinf(own[name]).any()
    }
    assert found == infinite


@pytest.mark.parametrize(
    ("order", "y"), [(1, NOISE.cumsum()), pytest.param(2, np.sin(T / 5), marks=pytest.mark.long)]
)
def test_a_walk_with_no_noise(order, y):
    """σ can vanish. Under a flat prior the differences have a banded covariance in any case."""
    scales = {"group_sd": lb.HalfNormal(1), "sigma": lb.HalfNormal(1), "prior": lb.Flat()}
    posterior = lb.Regression(f"y ~ rw(t, order={order})", {"t": T, "y": y}, **scales).exact()
    D = np.diff(np.eye(len(T)), order, axis=0)
    values, axes = np.linalg.eigh(D @ D.T)
    tau, sigma = np.exp(np.mgrid[-7:2:0.05, -30:2:0.1])
    sds = np.sqrt(tau[..., None] ** 2 + sigma[..., None] ** 2 * values)
    logs = stats.norm.logpdf(D @ y @ axes, scale=sds).sum(axis=2)
    masses = special.softmax(logs + np.log(tau * sigma) - (tau**2 + sigma**2) / 2)
    for name, own in {"tau": tau, "sigma": sigma}.items():
        sd = np.sqrt((masses * (own - (mean := (masses * own).sum())) ** 2).sum())
        found = posterior.mean[name].item(), posterior.sd[name].item()
        assert_allclose(found, (mean, sd), rtol=0, atol=sd * posterior.error)
    assert posterior.error < 1e-3


@pytest.mark.long
def test_panels_settle_though_a_long_length_rounds_the_kernel():
    data = {"t": T[:25], "y": T[:25] / 5 + 0.3 * NOISE[:25]}
    assert lb.Regression("y ~ gp(t, nu=2.5)", data, sigma=0.3, prior=lb.Flat()).exact().error < 1e-5


@pytest.mark.long
def test_a_computer_experiment_is_interpolated():
    def branin(a, b):
        return (b - 0.129 * a * a + 1.59 * a - 6) ** 2 + 9.6 * np.cos(a)

    rows = pd.DataFrame(
        np.random.default_rng(0).uniform([-5, 0], [10, 15], (100, 2)), None, [*"ab"]
    )
    rows["y"] = branin(rows.a, rows.b)
    posterior = lb.Regression("y ~ gp(a, b, nu=2.5)", rows[:80]).exact()
    prediction = posterior.predict(rows[80:], noise=False)
    assert posterior.error < 0.02
    assert (abs(prediction.mean - rows.y[80:]) < 3 * prediction.sd).all()
    assert np.median(prediction.sd) < 0.02 * rows.y.std()
    with pytest.raises(ValueError, match="To interpolate data with no noise, give sigma"):
        lb.Regression("y ~ gp(a, b, nu=2.5)", rows, sigma=1e-7).exact()


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_intervals_cover(kind):
    """Not by three standard errors less than 90%. benchmarks/related_coverage.py has more."""
    rng = np.random.default_rng(1)
    found = np.array([shares(kind, rng) for _ in range(6)])
    if kind == "`gp`, length 0.02":  # no data can tell such a process from the noise
        found = found[:, -1:]
    assert (found.mean(axis=0) + 3 * stats.sem(found) > 0.9).all()
    assert found.mean() > 0.75


@pytest.mark.long
@needs_reference
def test_forecasts_of_air_passengers_cover():
    data = pd.read_csv(REFERENCE / "r" / "AirPassengers.csv")
    found = [forecast_share(data, "t + rw(t) + season(t, 12)", years) for years in (5, 8, 11)]
    assert np.mean(found) > 0.75
