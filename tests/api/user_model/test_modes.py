"""Users' models whose modes lie far from the initial point."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import linbayes as lb


@pytest.mark.parametrize("rows", [200, pytest.param(5000, marks=pytest.mark.long)])
def test_exchangeable_components_have_equal_means(rows):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(rows) < 0.35, 55, 80) + 6 * rng.normal(size=rows)
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", 70, 20, shape=2)
        pm.NormalMixture("y", w, mu, pm.HalfNormal("s", 10), observed=y)
    posterior = lb.exact(model)
    assert np.ptp(posterior.mean["mu"].values) < 2 * posterior.error * posterior.sd["mu"][0]
    draws = {name: x.values for name, x in posterior.draw(500, chains=2, seed=0).posterior.items()}
    order = draws["mu"].argsort(axis=-1)
    draws |= {name: np.take_along_axis(draws[name], order, -1) for name in ("w", "mu")}
    assert lb.validate(draws, posterior).verdict == "fail"


def test_components_written_one_by_one_are_exchanged_too():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(200) < 0.2, 10, 1) * rng.normal(size=200)
    with pm.Model() as model:
        w, sds = pm.Beta("w", 1, 1), pt.stack([pm.HalfNormal("s1", 10), pm.HalfNormal("s2", 10)])
        pm.NormalMixture("y", pt.stack([w, 1 - w]), 0, sds, observed=y)
    assert lb.exact(model).mean["w"].item() == pytest.approx(0.5, abs=0.005)


@pytest.mark.long
@pytest.mark.parametrize(("rows", "seed"), [(300, 0), (300, 1), (300, 2), (300, 3), (3000, 0)])
def test_a_narrow_bump_at_an_unknown_place(rows, seed):
    """Among 3,000 rows its sd is 2e-4 in the logit, and light peaks all over add to the error."""
    rng, t = np.random.default_rng(seed), np.arange(float(rows))
    y = 4 * np.exp(-((t - rng.uniform(0, rows)) ** 2) / 2) + 0.5 * rng.normal(size=rows)
    with pm.Model() as model:
        bump = pt.exp(-((t - pm.Uniform("c", 0, rows)) ** 2) / 2)
        pm.Normal("y", pm.Normal("a", 0, 5) * bump, 0.5, observed=y)
    places = np.arange(0.02, rows, 0.04)
    near = places.astype(int)[:, None] + np.arange(-9, 11)  # the bump is 1e-18 at other rows
    x = np.exp(-((near - places[:, None]) ** 2) / 2) * (near >= 0) * (near < rows)
    precision = (x * x).sum(axis=1) / 0.25 + 1 / 25
    fit = (x * y[near % rows]).sum(axis=1) / 0.25
    weights = softmax(fit**2 / precision / 2 - np.log(precision) / 2)
    mean, posterior = weights @ places, lb.exact(model)
    sd = np.sqrt(weights @ (places - mean) ** 2)
    assert posterior.internals.exact.rule.regular  # a grid, and not the slower panels
    assert posterior.error < (1e-8 if rows == 300 else 1e-7)
    assert_allclose(posterior.mean["c"], mean, rtol=0, atol=posterior.error * sd)
    assert_allclose(posterior.sd["c"], sd, rtol=posterior.error)


@pytest.mark.parametrize(
    ("period", "rows"), [(2.6, 200), pytest.param(7, 5000, marks=pytest.mark.long)]
)
def test_an_unknown_period(period, rows):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 365, rows)
    y = 2 * np.sin(2 * np.pi * t / period + 1) + stats.t(4).rvs(rows, random_state=rng)
    with pm.Model() as model:
        angle = 2 * np.pi * t / pm.Uniform("period", 2, 30)
        mean = pm.Normal("a", 0, 3) * pt.sin(angle) + pm.Normal("b", 0, 3) * pt.cos(angle)
        pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("s", 2), observed=y)
    posterior = lb.exact(model)
    assert abs(posterior.mean["period"] - period) < 4 * posterior.sd["period"] < 0.02


def test_effects_that_cancel():
    rng = np.random.default_rng(0)
    g, year = np.repeat(np.arange(15), 20), np.tile(np.arange(2000.0, 2020), 15)
    a, b = rng.normal(size=(2, 15))
    y = a[g] + b[g] * (year - 2009.5) + 0.3 * rng.normal(size=300)
    with pm.Model() as model:
        u, v = (pm.Normal(n, 0, pm.HalfCauchy(f"sd_{n}", 5), shape=15) for n in "uv")
        pm.Normal("y", u[g] + v[g] * year, pm.HalfCauchy("sigma", 5), observed=y)
    assert lb.exact(model).mean["sigma"].item() == pytest.approx(0.3, abs=0.04)


def test_the_advice_of_a_failure_fits_the_model():
    with pm.Model() as model:
        pm.Potential("ripples", 10 * pt.cos(30 * pm.Uniform("x", 0, 10)))
    with pytest.raises(ValueError, match=r"modes, which differ in 'x'.*lb\.validate") as caught:
        lb.exact(model)
    assert "sample()" not in str(caught.value)
