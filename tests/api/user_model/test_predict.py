"""Predictions and nonlinear deterministics of a user's model."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from user_models import N, group, x, y

import linbayes as lb

DATA = pd.DataFrame({"x": x, "g": group, "y": y})
NEW = pd.DataFrame({"x": [0.0, 1.0, 8.0], "g": [0, 1, 1]}, index=list("abc"))
Q = np.array([0.055, 0.5, 0.945])


@pytest.fixture(scope="module")
def mine():
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau", 2), shape=6)
        mu = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * pm.Data("x", x) + u[pm.Data("g", group)]
        pm.Normal("y", pm.Deterministic("mu", mu), pm.HalfNormal("s"), observed=y)
    return lb.exact(model)


@pytest.fixture(scope="module")
def meant():
    priors = {"prior": lb.Isotropic(5), "sigma": lb.HalfNormal(1), "group_sd": lb.HalfNormal(2)}
    return lb.Regression("y ~ x + (1|g)", DATA, **priors).exact()


@pytest.mark.parametrize("noise", [True, False])
def test_the_same_model_as_a_regression(mine, meant, noise):
    found, expected = mine.predict(NEW, noise=noise), meant.predict(NEW, noise=noise)
    for ask in (
        lambda p: p.summary(),
        lambda p: p.cov,
        lambda p: p.logpdf([0.0, 2.0, 40.0]),
        lambda p: p.exceeds(2.0),
        lambda p: p.contrast({"c": 1, "b": -1}).summary(),
    ):
        assert_allclose(ask(found), ask(expected), atol=1e-7)
    assert list(found.summary().index) == list("abc")
    draws = found.draw(4000, seed=0)
    assert_allclose(np.cov(draws.T), found.cov, atol=0.1 * found.sd.max().item() ** 2)
    assert_allclose(draws.std("draw"), found.sd, rtol=0.05)


@pytest.mark.long
def test_correlated_slopes_by_sobol_points():
    model = lb.Regression("y ~ x + (x|g)", DATA)
    ours, own = model.exact(), lb.exact(model.to_pymc())
    for noise in (True, False):
        expected, found = (
            ours.predict(NEW, noise=noise),
            own.predict(model.pymc_data(NEW), noise=noise),
        )
        gaps = (found.summary().values - expected.summary().values) / expected.sd.values[:, None]
        assert np.abs(gaps).max() < 2 * (ours.error + own.error)
        assert "Numerical error below" in str(found)


def test_a_mediation():
    """With known noise the paths are independent Gaussians, whose product has known moments."""
    mediator = 0.5 * x + np.sin(np.arange(N))
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        m = pm.Normal("m", a * pm.Data("x", x), 1, observed=pm.Data("mediator", mediator))
        pm.Normal("y", b * m, 1, observed=y)
        pm.Deterministic("indirect", a * b)
    posterior = lb.exact(model)
    variances = 1 / (1 + np.array([x @ x, mediator @ mediator]))
    means = variances * [x @ mediator, mediator @ y]
    found = posterior.summary(var_names="indirect").iloc[0]
    assert abs(found["mean"] - means.prod()) < 4 * found["mcse"]
    variance = (means**2 + variances).prod() - means.prod() ** 2
    assert found["sd"] == pytest.approx(np.sqrt(variance), rel=0.02)
    given = posterior.predict({"mediator": [2.0]}, var_name="y")
    assert given.mean.item() == pytest.approx(2 * means[1])
    with pytest.raises(ValueError, match="y depends on m, whose own distribution"):
        posterior.predict({"x": -x}, var_name="y")


def test_fitted_rows_and_deterministics(mine, meant):
    assert_allclose(mine.predict().sd, meant.predict().sd)
    assert_allclose(mine.predict(NEW, var_name="mu").sd, meant.predict(NEW, noise=False).sd)
    assert "as in the fit: 'g'" in str(mine.predict({"x": -x}))
    assert "other rows" not in str(mine.predict(NEW))


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ({"z": [1.0]}, {}, "no pm.Data named 'z'. Its data are 'x', 'g'"),
        ({"x": [1.0, 2.0]}, {}, "Give 'g' too"),
        ({"x": [1.0], "g": [6]}, {}, "must be of a fitted level"),
        ({"x": [1.0], "g": [0.5]}, {}, "must be of a fitted level"),
        ({"x": [1.0], "g": [-1]}, {}, "g is an index and has a negative value"),
        ({"x": [np.nan], "g": [1]}, {}, "NaN"),
        ({"x": 1.0, "g": [1]}, {}, r"cannot have the shape \(\)"),
        ({"x": ["a"], "g": [1]}, {}, "takes numbers"),
        (np.ones(3), {}, "by the names of the model's pm.Data"),
        (None, {"var_name": "a"}, "of 'y', 'mu', not 'a'"),
    ],
)
def test_new_data_that_do_not_fit(mine, new, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mine.predict(new, **options)


def test_what_new_data_would_change_in_silence():
    with pm.Model() as model:
        t, other = pm.Data("t", x[:5]), pm.Data("other", y[:5])
        pm.Normal("latent", pm.Normal("f", t), 1, observed=y[:5])
        pm.Normal("centred", pm.Normal("b") * (t - t.mean()), 1, observed=other)
        pm.MvNormal("joint", t, np.eye(5), observed=y[:5])
    posterior, new = lb.exact(model), {"t": np.arange(5)}
    with pytest.raises(ValueError, match="f, whose own distribution or shape depends on t"):
        posterior.predict(new, var_name="latent")
    with pytest.raises(ValueError, match="does not depend on 'other'"):
        posterior.predict({"other": y[:5]}, var_name="centred")
    with pytest.raises(ValueError, match="MvNormal, row by row"):
        posterior.predict(new, var_name="joint")


ACROSS_ROWS = {
    "centred": lambda x, b: b * (x - x.mean()),
    "centred after the slope": lambda x, b: b * x - (b * x).mean(),
    "from the first": lambda x, b: b * (x - x[0]),
    "by the largest": lambda x, b: b * x / x.max(),
    "by the median": lambda x, b: b * (x - pt.median(x)),
    "by the norm": lambda x, b: b * x / pt.sqrt(pt.dot(x, x)),
    "cumulated": lambda x, b: b * x.cumsum(),
    "by place": lambda x, b: b * x + pt.arange(x.shape[0]),
    "an array that is no Data": lambda x, b: b * x + group,
    "an effect for each row": lambda x, b: b * x + pm.Normal("e", shape=N),
}
ROW_BY_ROW = {
    "a line": lambda x, b: b * x + pt.zeros_like(x),
    "a sum over columns": lambda x, b: (pt.stack([x, x**2]) * b).sum(axis=0),
    "groups": lambda x, b: b * x + pm.Normal("u", shape=6)[pm.Data("g", group)],
}


@pytest.mark.parametrize("name", [*ACROSS_ROWS, *ROW_BY_ROW])
def test_a_row_that_depends_on_others_is_remarked_on(name):
    with pm.Model() as model:
        mean = (ACROSS_ROWS | ROW_BY_ROW)[name](pm.Data("x", x), pm.Normal("b"))
        pm.Normal("y", mean, 1, observed=y)
    printed = str(lb.exact(model).predict({"x": x + 1}))
    assert ("on its place or on other rows" in printed) == (name in ACROSS_ROWS)


@pytest.mark.parametrize("rows", [2, 3, 4, 9])
def test_heavy_tails_of_the_noise_under_a_precision(rows):
    """The prediction is a Student t on rows − 1 degrees of freedom."""
    with pm.Model() as model:
        pm.Potential("Jeffreys", -pt.log(precision := pm.HalfFlat("precision")))
        pm.Normal("y", pm.Flat("a"), tau=precision, observed=y[:rows])
    found = lb.exact(model).predict()
    truth = stats.t(rows - 1, y[:rows].mean(), y[:rows].std(ddof=1) * np.sqrt(1 + 1 / rows))
    assert found.quantile(Q).values[:, 0] == pytest.approx(truth.ppf(Q))
    assert found.sd.values == pytest.approx(truth.std() if rows > 3 else np.inf, rel=1e-6)


def test_a_mean_that_a_hyperparameter_sets():
    """Far out, the Gaussians are too narrow for the nodes, and draws take over."""
    with pm.Model() as model:
        rate = pm.Logistic("rate", 0, 1)
        pm.Normal("y", rate * pm.Data("x", x), 1.0, observed=y)
    posterior, rate = lb.exact(model), np.linspace(-1, 3, 40_001)[:, None]
    weights = special.softmax(
        stats.norm.logpdf(y, rate * x).sum(axis=1) + stats.logistic.logpdf(rate[:, 0])
    )
    for at in (1.0, 10.0, 1000.0):
        found = posterior.predict({"x": [at]})
        reached = weights @ stats.norm.cdf(found.quantile(Q).values[:, 0], rate * at)
        assert reached == pytest.approx(Q, abs=0.01 if hasattr(found, "mcse") else 1e-6)
    assert "Not exact" in str(found)


def test_a_model_with_named_dims():
    with pm.Model(coords={"obs": range(N)}) as model:
        mu = pmd.Normal("b", 0, 2) * pmd.Data("x", x, dims="obs")
        pmd.Normal("y", mu, 1, observed=pmd.Data("response", y, dims="obs"))
    variance = 1 / (0.25 + x @ x)
    found = lb.exact(model).predict({"x": [2.0]})
    assert found.mean.item() == pytest.approx(2 * variance * x @ y)
    assert found.sd.item() == pytest.approx(np.sqrt(1 + 4 * variance))


def _censored_cdf(value, mu):
    return np.where(value >= 3, 1.0, stats.norm.cdf(value, mu))


def _zero_inflated(function):
    return lambda value, mu: (
        0.3 * (value == 0 if function == "pmf" else 1)
        + 0.7 * getattr(stats.poisson(np.exp(mu)), function)(value)
    )


#: Each family at a location, and its density and CDF at a value.
FAMILIES = {
    "Student t": (
        lambda mu, **given: pm.StudentT("y", 5, mu=mu, sigma=1, **given),
        lambda value, mu: stats.t.pdf(value, 5, mu),
        lambda value, mu: stats.t.cdf(value, 5, mu),
    ),
    "censored": (
        lambda mu, **given: pm.Censored("y", pm.Normal.dist(mu), None, 3, **given),
        lambda value, mu: np.where(value < 3, stats.norm.pdf(value, mu), stats.norm.sf(3, mu)),
        _censored_cdf,
    ),
    "zero-inflated": (
        lambda mu, **given: pm.ZeroInflatedPoisson("y", 0.7, pt.exp(mu), **given),
        _zero_inflated("pmf"), _zero_inflated("cdf"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", FAMILIES)
def test_other_likelihoods_against_quadrature(name):
    (family, density, cdf), t = FAMILIES[name], np.linspace(0, 1, 6)
    response, new = np.array([0, 1, 0, 2, 3, 3]), np.array([0.5, 1.5])
    with pm.Model() as model:
        family(pm.Normal("b") * pm.Data("t", t), observed=response)
    found, b = lb.exact(model).predict({"t": new}), np.linspace(-5, 7, 600)[:, None]
    weights = stats.norm.pdf(b[:, 0]) * density(response, b * t).prod(axis=1)
    weights /= weights.sum()
    for value in (0, 2, 3):
        assert found.cdf(value).values == pytest.approx(weights @ cdf(value, b * new), abs=0.01)
        expected = np.log(weights @ density(value, b * new))
        assert found.logpdf(value).values == pytest.approx(expected, abs=0.04)
    if name == "Student t":
        assert (np.abs(found.mean - weights @ (b * new)) < 4 * found.mcse).all()
        difference = found.contrast([-1, 1])
        assert abs(difference.mean.item() - weights @ b[:, 0]) < 4 * difference.mcse.item()
    assert found.draw(7, seed=0).shape == (7, 2)
    assert "Not exact: from 40,000 independent draws" in str(found)


@pytest.mark.parametrize("gaussian", [True, False])
def test_nonlinear_deterministics(gaussian):
    """Under a likelihood that says nothing, the same variables are hyperparameters."""
    with pm.Model() as model:
        a, b, c = pm.Normal("a", 1, 0.5), pm.Normal("b", 1, 0.25), pm.Normal("c", 20, 1)
        if not gaussian:
            pm.Logistic("y", 1e-9 * (a + b + c), 1, observed=0)
        pm.Deterministic("product", a * b)
        pm.Deterministic("growth", pt.exp(a))
        pm.Deterministic("positive", a > 0)
        pm.Deterministic("removable", pt.expm1(a) / a)
        pm.Deterministic("far pole", 1 / c)
        pm.Deterministic("ratio", a / b)
        pm.Deterministic("heavy", pt.exp(10 * a))
        pm.Deterministic("divergent", pt.exp(4 * a**2))
    posterior = lb.exact(model)
    table = posterior.summary()
    truths = {
        "product": (1.0, np.sqrt(1.25 * 1.0625 - 1)),
        "growth": (stats.lognorm(0.5, scale=np.e).mean(), stats.lognorm(0.5, scale=np.e).std()),
        "positive": (p := stats.norm.cdf(2), np.sqrt(p * (1 - p))),
        "removable": (stats.norm(1, 0.5).expect(special.exprel, lb=-5, ub=7), 0.55),
        "far pole": (stats.norm(20).expect(lambda c: 1 / c, lb=10, ub=30), 0.00252),
    }
    for name, (mean, sd) in truths.items():
        allowed = 4 * table.loc[name, "mcse"] or posterior.error * sd
        assert abs(table.loc[name, "mean"] - mean) < allowed < 0.03 * sd
        assert table.loc[name, "sd"] == pytest.approx(sd, rel=0.05)
    assert np.isinf(table.loc["ratio", ["mean", "sd"]]).all()
    assert np.isnan(table.loc["heavy", ["mean", "sd"]]).all()
    assert not np.isfinite(table.loc["divergent", ["mean", "sd"]]).any()
    assert np.log(posterior.quantile(Q)["heavy"].values) == pytest.approx(
        stats.norm.ppf(Q, 10, 5), abs=0.2
    )
    assert "tails are too heavy" in str(table)
    some = posterior.summary(var_names=["product", "a"])
    assert_allclose(some, table.loc[["a", "product"], some.columns])
    if gaussian:
        assert "Not exact" in str(posterior)
        assert posterior.mcse["a"] == 0 < posterior.mcse["product"]


def test_a_divergent_deterministic_does_not_spoil_the_others_on_a_grid():
    with pm.Model() as model:
        a = pm.Logistic("a")
        pm.Deterministic("growth", pt.exp(a / 4))
        pm.Deterministic("positive", a > 0.3)
        pm.Deterministic("divergent", pt.exp(a**2 / 9))
    posterior = lb.exact(model)
    for name, mean in (("a", 0), ("growth", 1 / np.sinc(0.25)), ("positive", special.expit(-0.3))):
        assert abs(posterior.mean[name] - mean) < 4 * posterior.mcse[name] + 1e-7
    assert not np.isfinite(posterior.mean["divergent"])


def test_coefficients_are_plotted(mine, meant):
    def labels(*arguments):
        figure = lb.plots.coefficients(*arguments)
        found = [each.get_text() for ax in figure.axes for each in ax.get_yticklabels()]
        plt.close(figure)
        return found

    assert labels(mine) == ["tau", *(f"u[{k}]" for k in range(6)), "a", "b", "s"]
    assert labels({"mine": mine, "meant": meant}, ["b", "x"]) == ["b", "x"]
    line = lb.Regression("y ~ x", DATA)
    both = {"ours": line.exact(), "own": lb.exact(line.to_pymc())}
    assert labels(both) == ["Intercept", "x", "sigma"]
