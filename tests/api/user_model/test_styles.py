"""`lb.exact` on PyMC and Bambi models in many styles, against dense algebra."""

from itertools import pairwise

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import user_models
from marks import long_for
from scipy import integrate, stats
from user_models import EYE, HALF, STYLES, J, N, Twin, X, Z, diag, group, x, y

import linbayes as lb


def errors(posterior, twin, reference):
    """Of the means and the sds, in sds."""
    _, mean, sd = reference
    table = posterior.summary()
    rows = [row for name in twin.weights for row in table.index if row.split("[")[0] == name]
    table = table.loc[rows + list(twin.priors)]
    return np.abs([(table["mean"] - mean) / sd, table["sd"] / sd - 1])


@pytest.mark.parametrize(
    "name",
    long_for(
        STYLES,
        "non_centred",
        "zero_sum",
        "hyperprior_on_a_hyperprior",
        "precisions",
        "two_likelihoods",
        "marginal_process",
    ),
)
def test_up_to_two_hyperparameters(name):
    build, ranges = STYLES[name]
    model, twin = build()
    posterior = lb.exact(model)
    reference = twin.on_grid(ranges, 110) if ranges else twin.average(np.empty((1, 0)), 0.0)
    assert errors(posterior, twin, reference).max() < 1e-7
    assert posterior.internals.exact.log_evidence == pytest.approx(reference[0], abs=1e-7)
    assert posterior.error < 1e-7
    assert (
        lb.validate(posterior.draw(1000, chains=2, seed=0), posterior, level=1e-3).verdict == "pass"
    )


@pytest.mark.long
def test_correlated_effects_centred_or_not():
    twin = user_models.correlated_effects(True)[1]
    wider = {"s": stats.lognorm(0.2, scale=0.48), "root_stds[0]": stats.lognorm(0.45, scale=1.4)}
    reference = twin.on_points(wider | {"root_stds[1]": stats.lognorm(0.55, scale=0.8)})
    for centre in (True, False):
        posterior = lb.exact(user_models.correlated_effects(centre)[0])
        assert errors(posterior, twin, reference).max() < 0.01
        assert posterior.log_evidence == pytest.approx(reference[0], abs=0.01)
        assert posterior.sd["root_corr"][0, 0] == 0
        assert posterior.mean["u"].dims == ("g", "k")


@pytest.mark.long
def test_a_horseshoe():
    model, twin = user_models.horseshoe()
    posterior, reference = lb.exact(model), twin.on_points({})
    assert errors(posterior, twin, reference)[:, :4].max() < 0.01
    assert posterior.log_evidence == pytest.approx(reference[0], abs=0.01)
    # One weight and a half-Cauchy leave a local scale with a mean, but with no variance.
    assert np.isfinite(posterior.mean["lam"]).all()
    assert np.isinf(posterior.sd["lam"]).all()


def test_a_student_regression_has_no_block():
    axes = np.linspace(0.2, 2.2, 41), np.linspace(-0.2, 1.8, 41), np.linspace(0.2, 1.4, 41)
    a, b, s = points = np.array(np.meshgrid(*axes)).reshape(3, -1)
    logs = stats.t.logpdf(y[:, None], 4, a + b * x[:, None], s).sum(axis=0) + HALF.logpdf(s)
    mass = np.exp(logs + stats.norm.logpdf([a, b], 0, 3).sum(axis=0))
    mean, sd = points @ mass / mass.sum(), np.sqrt(np.cov(points, aweights=mass, ddof=0).diagonal())
    posterior = lb.exact(user_models.student())
    table = posterior.summary()
    assert np.abs([(table["mean"] - mean) / sd, table["sd"] / sd - 1]).max() < 0.01
    assert posterior.log_evidence == pytest.approx(np.log(mass.sum() * 0.05**2 * 0.03), abs=0.01)


def test_a_narrow_ridge_in_large_units_is_the_same_posterior():
    def fit(origin, unit):
        with pm.Model() as model:
            mean = pm.Flat("a") + pm.Flat("b") * (x + origin)
            pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("s", unit), observed=unit * y)
        return lb.exact(model).summary().loc[["b", "s"]] / unit

    plain, hard = fit(0, 1), fit(2000, 1e4)
    assert (hard - plain)[["mean", "sd"]].div(plain["sd"], axis=0).abs().max(axis=None) < 0.02


def test_bambis_defaults_with_groups_and_scale():
    data = pd.DataFrame({"x": 10 + 3 * x, "v": 5 + x**2, "g": np.array([*"abcdef"])[group], "y": y})
    model = bmb.Model("y ~ scale(x) + v + (1|g)", data)
    posterior = lb.exact(model)
    assert not model.built
    terms = model.conditional_parameters["mu"].terms
    columns = np.column_stack([(x - x.mean()) / x.std(), data.v])
    to_origin = np.eye(3 + J)
    to_origin[0, 1:3] = -columns.mean(axis=0)
    priors = [terms[name].prior.args for name in ("Intercept", "scale(x)", "v")]
    sds = [np.ravel(each["sigma"])[0] for each in priors]
    location = np.eye(3 + J)[0] * priors[0]["mu"]

    def gaussian(tau, s):
        K = to_origin @ diag(sds, [tau] * J) @ to_origin.T
        return np.column_stack([np.ones(N), columns, Z]), K, s**2 * EYE, y, location

    spread = float(terms["1|g"].prior.args["sigma"].args["sigma"])
    twin = Twin(
        {"1|g_sigma": stats.halfnorm(scale=spread), "sigma": stats.t(4, scale=y.std())},
        gaussian,
        ["Intercept", "scale(x)", "v", "1|g"],
    )
    reference = twin.on_grid([(-26, 0, 5), user_models.NOISE], 90)
    assert errors(posterior, twin, reference).max() < 1e-7
    assert posterior.log_evidence == pytest.approx(reference[0] + np.log(2), abs=1e-7)
    assert set(posterior.mean) == {"Intercept", "scale(x)", "v", "1|g", "1|g_sigma", "sigma"}


LOOKS_GAUSSIAN = {
    "Laplace, far from its kink": (
        lambda: pm.Laplace("b", -3, 0.5), lambda b: stats.laplace.logpdf(b, -3, 0.5), (-1, 3),
    ),
    "Laplace, on its kink": (
        lambda: pm.Laplace("b", 0.7, 0.1), lambda b: stats.laplace.logpdf(b, 0.7, 0.1), (-1, 3),
    ),
    "truncated": (
        lambda: pm.TruncatedNormal("b", 0, 1, upper=0.7),
        lambda b: stats.truncnorm.logpdf(b, -np.inf, 0.7), (-1, 0.7),
    ),
    "truncated, with no transform": (
        lambda: pm.TruncatedNormal("b", 0, 1, lower=-2, upper=0.7, default_transform=None),
        lambda b: stats.truncnorm.logpdf(b, -2, 0.7), (-1, 0.7),
    ),
    "a wall in a potential": (
        lambda: (b := pm.Normal("b"), pm.Potential("p", pt.switch(b < 0.7, 0, -np.inf)))[0],
        stats.norm.logpdf, (-1, 0.7),
    ),
    "a cubic potential": (
        lambda: (b := pm.Normal("b"), pm.Potential("p", -pt.abs(b) ** 3))[0],
        lambda b: stats.norm.logpdf(b) - abs(b) ** 3, (-1, 3),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", LOOKS_GAUSSIAN)
def test_what_only_looks_gaussian(name):
    variable, log_prior, ends = LOOKS_GAUSSIAN[name]
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + variable() * x, 1, observed=y)
    noise = stats.multivariate_normal(cov=EYE + 1)

    def integral(power, upper=ends[1]):
        def integrand(b):
            return b**power * np.exp(log_prior(b) + noise.logpdf(y - b * x) + 40)

        return integrate.quad(integrand, ends[0], upper, points=[0.7], epsabs=0, epsrel=1e-11)[0]

    posterior, mass = lb.exact(model), integral(0)
    assert posterior.internals.exact.reading.block_owners == ["a"]
    assert posterior.error < 1e-7
    assert posterior.log_evidence == pytest.approx(np.log(mass) - 40, abs=posterior.error + 1e-11)
    assert posterior.mean["b"] == pytest.approx(integral(1) / mass, abs=1e-8)
    assert integral(0, float(posterior.quantile(0.9)["b"])) / mass == pytest.approx(0.9, abs=1e-7)


def test_an_ordered_transform_constrains():
    with pm.Model() as model:
        w = pm.Normal("w", shape=2, transform=pm.distributions.transforms.ordered)
        pm.Normal("y", X @ w, 1, observed=y)
    cov = np.linalg.inv(X.T @ X + np.eye(2))
    free, gap = cov @ X.T @ y, np.array([-1, 1])
    sd = np.sqrt(gap @ cov @ gap)
    moved = stats.truncnorm.mean(-gap @ free / sd, np.inf) * cov @ gap / sd
    posterior = lb.exact(model)
    assert posterior.mean["w"].values == pytest.approx(free + moved, abs=1e-8)
    assert lb.validate(posterior.draw(2000, seed=0), posterior).verdict == "pass"


def test_both_signs_of_a_normal_scale_are_found():
    def fit(family):
        with pm.Model() as model:
            u = pm.Deterministic("u", family("tau", sigma=2) * pm.Normal("z", shape=J))
            pm.Normal("y", u[group], 0.8, observed=y)
        return lb.exact(model)

    both, half = fit(pm.Normal), fit(pm.HalfNormal)
    assert both.log_evidence == pytest.approx(half.log_evidence, abs=1e-7)
    assert both.sd["u"].values == pytest.approx(half.sd["u"].values, rel=1e-7)
    assert both.mean["tau"] == pytest.approx(0, abs=1e-7)


def test_quantiles_of_every_kind_of_variable():
    with pm.Model() as model:
        s, t = pm.HalfFlat("s"), pm.Gamma("t", 3, 1)
        pm.Potential("Jeffreys", -pt.log(s))
        pm.Deterministic("precision", s**-2)
        pm.Deterministic("ratio", t * s**2)
        a = pm.Flat("a")
        pm.Deterministic("growth", pt.exp(a))
        pm.Normal("y", a, s, observed=y)
    posterior, q, rss = lb.exact(model), np.array([0.01, 0.5, 0.9]), N * y.var()
    found = posterior.quantile(q)
    assert found["a"].values == pytest.approx(stats.t.ppf(q, N - 1, y.mean(), stats.sem(y)))
    assert found["precision"].values == pytest.approx(stats.chi2.ppf(q, N - 1) / rss)
    ratio = stats.betaprime(3, (N - 1) / 2, scale=rss / 2)
    assert found["ratio"].values == pytest.approx(ratio.ppf(q), abs=0.01 * ratio.std())
    assert posterior.sd["ratio"] == pytest.approx(ratio.std())
    assert np.log(found["growth"].values) == pytest.approx(
        found["a"].values, abs=0.1 * stats.sem(y)
    )
    draws = posterior.draw(5, seed=0)["posterior"]
    assert draws["growth"].values == pytest.approx(np.exp(draws["a"].values))


@pytest.mark.parametrize("rows", [2, 3, 4, 6])
@pytest.mark.parametrize("form", ["sd", "log", "precision"])
def test_which_moments_exist(form, rows):
    """Under Jeffreys' prior, the mean is Student t on rows − 1 degrees of freedom."""
    with pm.Model() as model:
        if form == "log":
            s = pt.exp(pm.Flat("free"))
        else:
            pm.Potential("Jeffreys", -pt.log(free := pm.HalfFlat("free")))
            s = free if form == "sd" else free**-0.5
        pm.Deterministic("variance", s**2)
        pm.Normal("y", pm.Flat("a"), s, observed=y[:rows])
    posterior, freedom = lb.exact(model), rows - 1
    a = stats.t(freedom, y[:rows].mean(), stats.sem(y[:rows]))
    variance = stats.invgamma(freedom / 2, scale=rows * y[:rows].var() / 2)
    for name, truth in {"a": a, "variance": variance}.items():
        expected = np.nan_to_num([truth.mean(), truth.std()], nan=np.inf, posinf=np.inf)
        assert [posterior.mean[name].item(), posterior.sd[name].item()] == pytest.approx(
            expected, rel=1e-7
        )


def test_a_location_with_heavy_tails_on_both_sides():
    with pm.Model() as model:
        pm.StudentT("a", nu=2.5, mu=1000, sigma=50)
    assert lb.exact(model).sd["a"] == pytest.approx(50 * np.sqrt(5), rel=1e-7)
    with pm.Model() as model:
        pm.Cauchy("a", 1000, 50)
    posterior = lb.exact(model)
    assert posterior.mean["a"] == np.inf
    assert posterior.quantile(0.25)["a"] == pytest.approx(950)


def test_a_change_point_makes_too_many_steps_for_panels(monkeypatch):
    monkeypatch.setattr("linbayes.analytic.user_model.exact.MAX_PANEL_NODES", 20_000)
    with pm.Model() as model:
        mean = pt.switch(x < pm.Uniform("cut", -1, 1), pm.Normal("a"), pm.Normal("b"))
        pm.Normal("y", mean, pm.Uniform("s", 0.5, 3), observed=y)
    posterior, sds = lb.exact(model), np.linspace(0.5, 3, 51)
    ends = np.unique(np.append(x, [-1, 1]).clip(-1, 1))
    masses = []
    for low, high in pairwise(ends):
        same = np.equal.outer(x <= low, x <= low)
        densities = [stats.multivariate_normal.pdf(y, cov=same + s**2 * EYE) for s in sds]
        masses.append(integrate.simpson(densities, x=sds) * (high - low) / 5)
    assert posterior.log_evidence == pytest.approx(np.log(sum(masses)), abs=posterior.error)
    cut = np.average((ends[1:] + ends[:-1]) / 2, weights=masses)
    assert abs(posterior.mean["cut"] - cut) < posterior.error * posterior.sd["cut"]


def test_an_angle():
    with pm.Model() as model:
        pm.VonMises("angle", 3, 2)
    posterior = lb.exact(model)
    mean = integrate.quad(lambda a: a * stats.vonmises.pdf(a, 2, 3), -np.pi, np.pi)[0]
    assert posterior.mean["angle"] == pytest.approx(mean, abs=1e-7)
    assert posterior.log_evidence == pytest.approx(0, abs=1e-7)


def test_a_conditional_autoregression():
    ring = np.roll(np.eye(J), 1, 0) + np.roll(np.eye(J), -1, 0)
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("u", np.zeros(J), ring, 0.8, 3.0)[group], 1, observed=y)
    mean = np.linalg.solve(3 * (2 * np.eye(J) - 0.8 * ring) + Z.T @ Z, Z.T @ y)
    assert lb.exact(model).mean["u"].values == pytest.approx(mean)


def test_a_model_with_named_dims():
    import pymc.dims as pmd

    with pm.Model(coords={"g": range(J), "row": range(N)}) as named:
        u = pmd.ZeroSumNormal("u", core_dims="g").isel(g=pmd.as_xtensor(group, dims=["row"]))
        pmd.Normal("y", u, pmd.HalfNormal("s"), observed=pmd.as_xtensor(y, dims=["row"]))
    with pm.Model() as plain:
        pm.Normal("y", pm.ZeroSumNormal("u", shape=J)[group], pm.HalfNormal("s"), observed=y)
    posterior, same = lb.exact(named), lb.exact(plain)
    assert posterior.log_evidence == pytest.approx(same.log_evidence, abs=1e-9)
    assert posterior.summary().values == pytest.approx(same.summary().values)
    assert lb.validate(posterior.draw(seed=0), posterior).verdict == "pass"
