"""The PyMC model: its coordinates, its draws, prediction, and what users can swap in it."""

import numpy as np
import pymc as pm
import pytest
from marks import long_except
from model_zoo import INTERPRET, MANY_SCALES, WITHIN_QUADRATURE, jacobian, table
from numpy.testing import assert_allclose
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import linbayes as lb

pytestmark = pytest.mark.usefixtures("uncompiled")

ZOO = WITHIN_QUADRATURE | MANY_SCALES
QUICK = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "random_seed": 1}


def logp(pymc_model, **point):
    return remove_value_transforms(pymc_model).compile_logp(mode=INTERPRET)(point)


@pytest.mark.parametrize(
    "name", long_except(ZOO, "grouping and alpha", "g-prior", "bounds", "smooth")
)
def test_the_sampler_coordinates_carry_their_jacobian(name):
    model = ZOO[name]().to_pymc()
    names = [variable.name for variable in model.free_RVs]
    values = model.replace_rvs_by_values(model.free_RVs)
    natural = model.compile_fn(values, inputs=model.value_vars, mode=INTERPRET)
    sizes = (tuple(rv.shape.eval(mode="FAST_COMPILE")) for rv in model.free_RVs)
    shapes = dict(zip((value.name for value in model.value_vars), sizes, strict=True))
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])

    def point(x):
        return {k: p.reshape(shapes[k]) for k, p in zip(shapes, np.split(x, ends), strict=False)}

    x = 0.3 * np.random.default_rng(0).normal(size=ends[-1])
    x += 1.0 * (name == "from PyMC")  # out of the mixture's gap
    volume = np.linalg.slogdet(jacobian(lambda x: np.hstack(natural(point(x))), x))[1]
    expected = logp(model, **dict(zip(names, natural(point(x)), strict=True))) + volume
    assert np.isfinite(expected)
    assert model.compile_logp(mode=INTERPRET)(point(x)) == pytest.approx(expected, abs=1e-6)


def test_the_lecture_model_reads_as_written():
    prior = lb.Isotropic(lb.HalfNormal(3))
    data = table()
    model = lb.Regression("y ~ x", data, prior=prior, sigma=lb.Exponential(2)).to_pymc()
    assert {variable.name for variable in model.basic_RVs} == {"w", "alpha", "sigma", "y"}
    assert model.coords["coef"] == ("Intercept", "x")
    expected = (
        stats.norm(4 + 0.5 * data.x, 1.5).logpdf(data.y).sum()
        + stats.norm(0, 2).logpdf([4, 0.5]).sum()
        + stats.halfnorm(scale=3).logpdf(2)
        + stats.expon(scale=0.5).logpdf(1.5)
    )
    assert logp(model, w=[4, 0.5], alpha=2.0, sigma=1.5) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["default", "known tau", "covariance"])
def test_prior_draws_have_the_exact_moments(name):
    model = ZOO[name]()
    pymc_model = model.to_pymc(likelihood=False)
    mu = pm.draw(pymc_model["mu"][:3], 2000, random_seed=1, mode="FAST_COMPILE")
    exact = model.prior_predictive(table().iloc[:3], noise=False)
    assert_allclose((mu.mean(axis=0) - exact.mean) / exact.sd, 0, atol=0.1)
    assert_allclose(mu.std(axis=0), exact.sd, rtol=0.12)


@pytest.mark.parametrize("name", ["variances", "grouping"])
@pytest.mark.filterwarnings("ignore:The effect of Potentials")
def test_pymc_predicts_new_rows_from_our_draws(name):
    model, new = ZOO[name](), table().iloc[:3]
    columns = {"X": np.column_stack([np.ones(3), new.x, new.v])}
    if name == "grouping":
        ones = np.ones(3)
        columns = {"X": columns["X"][:, :2], "level[1|g]": new.g, "weights": ones, "counts": ones}
    with model.to_pymc():
        pm.set_data(columns, coords={"obs": range(3)})
        draws = model.exact().draw(2000, seed=1)
        y = pm.sample_posterior_predictive(draws, predictions=True, progressbar=False, **QUICK)
    y, exact = y["predictions"]["y"].values[0], model.exact().predict(new, weights=1)
    assert_allclose((y.mean(axis=0) - exact.mean) / exact.sd, 0, atol=0.1)
    assert_allclose(y.std(axis=0), exact.sd, rtol=0.07)


@pytest.mark.parametrize(
    ("hyperprior", "twin"),
    [
        (lb.Uniform(4, 9), stats.uniform(4, 5)),
        (pm.Truncated.dist(pm.Exponential.dist(1), upper=9), stats.truncexpon(9)),
    ],
)
def test_a_hyperprior_on_a_variance(hyperprior, twin):
    model = lb.Regression("y ~ x", table(), sigma2=hyperprior).to_pymc()
    assert float(pm.logp(model["sigma"], 2.5).eval(mode=INTERPRET)) == pytest.approx(
        twin.logpdf(2.5**2) + np.log(2 * 2.5)
    )
    variances = pm.draw(model["sigma2"], 500, random_seed=1, mode="FAST_COMPILE")
    assert stats.kstest(variances, twin.cdf).pvalue > 1e-3


def test_a_likelihood_of_the_users_own():
    model = ZOO["default"]()
    with model.to_pymc(likelihood=False) as own:
        pm.StudentT("y", nu=1e7, mu=own["mu"], sigma=own["sigma"], observed=own["y_observed"])
    point = {"w": [4, 1, 0.01], "sigma": 2.0}
    assert logp(own, **point) == pytest.approx(logp(model.to_pymc(), **point), abs=1e-3)


def test_replacements_change_one_prior_and_nothing_else():
    model, w = lb.Regression("y ~ x", table(), prior=lb.Isotropic(2), sigma=lb.Flat()), [4, 0.5]
    before = logp(model.to_pymc(), w=w, sigma=1.5)
    weibull = logp(model.to_pymc(sigma=pm.Weibull.dist(2, 1)), w=w, sigma=1.5)
    assert weibull - before == pytest.approx(stats.weibull_min(2).logpdf(1.5))
    variance = logp(model.to_pymc(sigma2=pm.Exponential.dist(1)), w=w, sigma2=2.25)
    assert variance - before == pytest.approx(-2.25)
    lasso = model.to_pymc(w=lambda: pm.Laplace.dist(0, pm.Exponential("b", 1)))
    change = (stats.laplace(0, 3).logpdf(w) - stats.norm(0, 2).logpdf(w)).sum() - 3
    assert logp(lasso, w=w, sigma=1.5, b=3.0) - before == pytest.approx(change)


def test_replacing_the_fixed_weights_keeps_the_group_effects():
    model = lb.Regression("y ~ x + (1|g)", table(), prior=lb.Isotropic(2))
    w, scales = np.linspace(-1, 1, 8), {"sigma": 1.5, "tau": [0.7]}
    replaced = logp(model.to_pymc(w=pm.Normal.dist(0, 2)), w_fixed=w[:2], w_group=w[2:], **scales)
    assert replaced == pytest.approx(logp(model.to_pymc(), w=w, **scales))


@pytest.mark.parametrize(
    ("replacements", "error", "message"),
    [
        ({"alpha": pm.HalfNormal.dist(1)}, ValueError, "no variable 'alpha'.*sigma, sigma2, w"),
        ({"sigma": 2.0}, TypeError, r"from \.dist\(\)"),
        ({"w": pm.Normal.dist([0, 0])}, ValueError, r"shape \(2,\), but w has shape \(3,\)"),
        (dict.fromkeys(["sigma", "sigma2"], pm.HalfFlat.dist()), ValueError, "not both"),
    ],
)
def test_bad_replacements(replacements, error, message):
    with pytest.raises(error, match=message):
        ZOO["default"]().to_pymc(**replacements)


def test_changed_rows_are_an_error():
    X, y = np.vander(np.arange(9.0), 2), np.cos(np.arange(9))
    model = lb.Regression.from_arrays(X, y)
    X[3, 0] += 1
    with pytest.raises(ValueError, match="changed"):
        model.to_pymc()
