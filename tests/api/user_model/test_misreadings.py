"""Graphs that are easy to misread, and the checks against PyTensor that catch a misreading."""

import datetime
import operator

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import integrate, sparse, special, stats

import linbayes as lb
from linbayes.models.pymc.reading.graphs import batched

x = np.linspace(0.05, 3, 12)
y = 2 * np.sqrt(np.maximum(x - 1.3, 0)) + 0.4 * np.random.default_rng(0).normal(size=12)
PATH = np.eye(4, k=1) + np.eye(4, k=-1)
COORDS = {"g": range(4)}


def exact(build, coords=COORDS):
    with pm.Model(coords=coords) as model:
        build()
    return lb.exact(model)


def threshold(mean):
    c, b = pm.Uniform("c", 0.5, 2.5), pm.Normal("b", 0, 5)
    pm.Normal("y", mean(b, c), 0.4, observed=y)


def switched(b, c):
    return pt.switch(x > c, b * pt.sqrt(x - c), 0)


def test_a_nan_in_the_branch_that_is_not_taken():
    def density(c, power):
        column = np.sqrt(np.maximum(x - c, 0))
        cov = 0.16 * np.eye(12) + 25 * np.outer(column, column)
        return c**power * stats.multivariate_normal.pdf(y, cov=cov) / 2

    mass, first = (integrate.quad(density, 0.5, 2.5, k, points=x, epsabs=0)[0] for k in (0, 1))
    posterior = exact(lambda: threshold(switched))
    assert posterior.log_evidence == pytest.approx(np.log(mass), abs=1e-7)
    assert posterior.mean["c"] == pytest.approx(first / mass, abs=1e-7)


GAPPY = np.where(x < 1, np.nan, y)
DISCARDING = {
    "a switch": lambda a, s: pt.switch(x < 1, 0, pm.logp(pm.Normal.dist(a, s), GAPPY)),
    "a mask": lambda a, s: pm.logp(pm.Normal.dist(a, s), GAPPY)[x >= 1],
    "a slice": lambda a, s: pm.logp(
        pm.Normal.dist(a * pt.sqrt(s * np.sign(x - 1)) / pt.sqrt(s), s), y
    )[4:],
    "overwriting": lambda a, s: pm.logp(pm.Normal.dist(a / (x > 1), s), y)[:4].set(0),
}


@pytest.mark.parametrize("how", DISCARDING)
def test_other_ways_to_discard_a_nan(how):
    found = exact(lambda: pm.Potential("y", DISCARDING[how](pm.Normal("a"), pm.HalfNormal("s"))))
    same = exact(lambda: pm.Normal("y", pm.Normal("a"), pm.HalfNormal("s"), observed=y[4:]))
    assert found.log_evidence == pytest.approx(same.log_evidence, abs=1e-8)
    assert found.sd["a"] == pytest.approx(same.sd["a"].item(), abs=1e-8)


def test_a_square_that_is_overwritten_does_not_count():
    def build():
        u = pm.Normal("u", shape=2)
        pm.Potential("p", -pt.zeros(1)[[0, 0]].set(1.5 * u**2).sum())

    assert exact(build).sd["u"].values == pytest.approx([1, 0.5])


def test_mass_that_the_reading_misses_is_an_error(monkeypatch):
    monkeypatch.setattr("linbayes.models.pymc.reading.model.made_harmless", lambda _, v, __: v)

    def build():
        c, b = pm.Uniform("c", 0, 1.5), pm.Normal("b")
        pm.Normal("y", pt.switch(c < 1, b * pt.sqrt(1 - c), b), observed=1.0)

    with pytest.raises(ValueError, match=r"Where c is 1.*, PyMC finds mass"):
        exact(build)


@pytest.mark.parametrize("shape", [0.01, 0.05])
def test_mass_that_float64_cuts_off_is_an_error(shape):
    with pytest.raises(ValueError, match="p lies nearer to 1 than float64"):
        exact(lambda: pm.Binomial("y", 10, pm.Beta("p", shape, shape), observed=10))
    with pytest.raises(ValueError, match="s lies nearer to 0 than float64"):
        exact(lambda: pm.Gamma("s", shape / 10, 1))


@pytest.mark.parametrize(("shape", "successes"), [(0.01, 0), (0.3, 10)])
def test_a_little_such_mass_counts_in_the_error(shape, successes):
    posterior = exact(lambda: pm.Binomial("y", 10, pm.Beta("p", shape, shape), observed=successes))
    truth = special.betaln(shape, shape + 10) - special.betaln(shape, shape)
    assert abs(posterior.log_evidence - truth) < posterior.error < 0.01


def test_a_linear_deterministic_with_named_dims_is_judged():
    def build():
        u = pmd.Deterministic("u", pmd.HalfNormal("tau") * pmd.Normal("z", dims="g"))
        pmd.Normal("y", u, 1, observed=pmd.as_xtensor(y[:4], dims=["g"]))

    posterior = exact(build)
    draws = posterior.draw(500, seed=0)["posterior"].to_dataset()
    assert "The mean of u[" in lb.validate(draws.assign(u=draws.u + 5), posterior).reason


def test_any_deterministic_must_follow_from_the_free_variables():
    def build():
        a, s = pm.Normal("a"), pm.Gamma("s", 2, 1)
        pm.Deterministic("growth", pt.exp(a))
        pm.Deterministic("variance", s**2)
        pm.Deterministic("rows", a * x + s)
        pm.Deterministic("positive", a > 0)

    posterior = exact(build)
    draws = posterior.draw(500, seed=0)["posterior"].to_dataset().astype(np.float32)
    assert not lb.validate(draws, posterior).failed
    draws["rows"][..., -1] += 1
    wrong = draws.assign(growth=draws.growth + 5, variance=draws.s)
    report = lb.validate(wrong, posterior)
    assert report.verdict == "fail"
    assert all(name in report.reason for name in ("'growth'", "'variance'", "'rows'"))


def walk(start):
    return pm.GaussianRandomWalk("u", init_dist=start, shape=4)


ZERO_SUM = transforms.ZeroSumTransform([-1])
UNNORMALISED = {
    "pm.CAR": lambda: pm.CAR("u", np.zeros(4), PATH, 0.5, 1.0),
    "pm.ICAR": lambda: pm.ICAR("u", PATH.astype(int)),
    r"transform \(ordered": lambda: pm.Normal("u", shape=2, transform=transforms.ordered),
    r"transform \(log": lambda: pm.Normal("u", 10, 3, transform=transforms.log),
    r"transform \(chain": lambda: pm.Gamma("u", 2, 1, transform=transforms.Interval(0, 5)),
    r"transform \(zerosum": lambda: pm.Normal("u", shape=3, transform=ZERO_SUM),
    "point masses": lambda: pm.Censored("u", pm.Normal.dist(), -1, None),
    "sd_dist": lambda: pm.LKJCholeskyCov("u", 2, 2, pm.Normal.dist(), compute_corr=False),
    "improper prior": lambda: pmd.Flat("u").values,
    "improper prior,": lambda: walk(pm.Flat.dist()),
    "improper prior, as": lambda: pm.AR("u", [0.5], init_dist=pm.Flat.dist(), shape=4),
}  # fmt: skip


@pytest.mark.parametrize("cause", UNNORMALISED)
def test_a_prior_that_is_not_normalised_has_no_evidence(cause):
    posterior = exact(lambda: pm.Potential("y", -((UNNORMALISED[cause]() - 1) ** 2).sum()))
    with pytest.raises(ValueError, match=cause) as caught:
        _ = posterior.log_evidence
    assert "'u'" in str(caught.value)


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.HalfNormal("u", default_transform=transforms.log_exp_m1),
        lambda: pm.Uniform("u", 0, pm.Uniform("top", 1, 2)),
        lambda: pm.TruncatedNormal("u", 0, 1, lower=1),
        lambda: pm.Dirichlet("u", [2, 3]),
        lambda: pm.LKJCorr("u", 2, 2),
        lambda: pmd.Beta("u", 2, 3),
        lambda: pmd.VonMises("u", 3, 2),
        lambda: walk(pm.Normal.dist()),
    ],
)
def test_a_normalised_prior_alone_has_an_evidence_of_one(prior):
    assert exact(prior).log_evidence == pytest.approx(0, abs=1e-7)


LOPSIDED = np.array([[3.0, 1, 0.5], [-1, 4, 1], [1, 0, 5]])
GAPPED = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(np.triu(LOPSIDED, 1)))
DETERMINISTICS = {
    "the size of a mask": lambda u: u[u > 0].size,
    "a mean under a mask": lambda u: u[u > u.min()].mean(),
    "the upper triangle": lambda u: pt.linalg.solve(LOPSIDED, u, assume_a="pos"),
    "the lower triangle": lambda u: pt.linalg.solve(
        LOPSIDED + u / 9, u, assume_a="sym", lower=True
    ),
    "three diagonals": lambda u: pt.linalg.solve(LOPSIDED, u, assume_a="tridiagonal"),
    "crossed bounds": lambda u: pt.clip(u, 0.5, -0.5),
    "a running count": lambda u: pt.cumsum(u > 0),
    "a constant running count": lambda u: u * pt.cumsum(np.ones(3, bool)),
    "a count spread as booleans": lambda u: pt.second(np.ones((2, 3)), pt.cumsum(u > 0)),
    "ifelse": lambda u: pytensor.ifelse(u[0] > 0, u, 2 * u),
    "a NaN that no stored entry meets": lambda u: pytensor.sparse.dot(GAPPED, u * [np.nan, 1, 1]),
    "the same from the right": lambda u: pytensor.sparse.dot(
        pt.stack([u, u**2]) * [1, 1, np.nan], GAPPED * u.sum()
    ),
}


@pytest.mark.parametrize("name", DETERMINISTICS)
def test_a_deterministic_has_pytensors_values(name):
    posterior = exact(lambda: pm.Deterministic("d", DETERMINISTICS[name](pm.Normal("u", shape=3))))
    draws, u = posterior.draw(20, seed=0)["posterior"], pt.vector(shape=(3,))
    mode = pytensor.compile.mode.Mode(linker="py", optimizer=None)
    function = pytensor.function([u], DETERMINISTICS[name](u), mode=mode)
    assert draws["d"].values[0] == pytest.approx(np.array([*map(function, draws["u"].values[0])]))


def test_a_misread_deterministic_is_an_error(monkeypatch):
    monkeypatch.setitem(batched.ELEMENTWISE, "Tanh", np.arctan)
    with pytest.raises(ValueError, match="computes d otherwise than PyMC"):
        exact(lambda: pm.Deterministic("d", pt.tanh(pm.Normal("a"))))


def test_a_deterministic_of_no_fixed_shape_is_an_error():
    with pytest.raises(ValueError, match="The shape of d depends on the parameters"):
        exact(lambda: pm.Deterministic("d", (u := pm.Normal("u", shape=5))[u > 0]))


def test_a_deterministic_that_is_nan_spoils_no_other():
    def build():
        a, u = pm.Laplace("a", 3, 0.2), pm.Normal("u", 1, shape=2)
        pm.Deterministic("d", pt.log(a) * u)

    posterior = exact(build)
    assert posterior.mean["u"].values == pytest.approx([1, 1])
    assert posterior.summary().loc["a", "sd"] == pytest.approx(0.2 * np.sqrt(2))


DAYS = pd.to_datetime(["2024-03-01", "2024-01-01", "2024-02-01"])


@pytest.mark.parametrize(
    ("labels", "stored"),
    [
        (DAYS, DAYS.as_unit("ns")),
        (DAYS.values, DAYS.strftime("%Y-%m-%d")),
        (DAYS.date, DAYS),
        (DAYS.tz_localize("Europe/Paris"), DAYS.tz_localize("Europe/Paris").tz_convert("UTC")),
        ([datetime.timedelta(k) for k in (3, 1, 2)], pd.to_timedelta([3, 1, 2], "D")),
        (DAYS.to_period("M"), DAYS.to_period("M").astype(str)),
        ([3, 1, 2], [3.0, 1.0, 2.0]),
        (["c", "a", "b"], [b"c", b"a", b"b"]),
    ],
)
def test_draws_are_matched_by_label_whatever_its_type(labels, stored):
    posterior = exact(lambda: pm.Normal("u", [0, 5, 10], dims="t"), {"t": labels})
    draws = posterior.draw(200, seed=0)["posterior"].to_dataset().assign_coords(t=stored)
    assert not lb.validate(draws.sortby("t"), posterior).failed


def test_an_axis_that_is_only_numbered_is_matched_by_position():
    posterior = exact(lambda: pm.Normal("u", [0, 5, 10], dims="g"), {"g": [2, 0, 1]})
    draws = posterior.draw(200, seed=0)["posterior"].to_dataset().drop_vars("g")
    assert not lb.validate(draws, posterior).failed
    assert not lb.validate(
        draws.rename(g="u_dim_0").assign_coords(u_dim_0=range(3)), posterior
    ).failed


@pytest.mark.parametrize(
    ("name", "message"),
    [("response", "values of y are NaN or infinite in 4 of 12"), ("x", "y depends on x, .* NaN")],
)
def test_data_that_hold_a_nan_are_named(name, message):
    def build():
        mean = pm.Normal("b") * pm.Data("x", x)
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=pm.Data("response", y))
        pm.set_data({name: GAPPY})

    with pytest.raises(ValueError, match=message):
        exact(build)


def test_data_that_hold_an_infinity_are_named():
    endless = np.where(x < 1, np.inf, x)
    with pytest.raises(ValueError, match=r"y depends on x, .* infinite in 4 of 12"):
        exact(lambda: pm.Normal("y", pm.Normal("b") * pm.Data("x", endless), observed=y))


def test_bambis_categorical_intercepts_are_at_the_origin():
    data = pd.DataFrame({"x": 5 + x, "k": list("abacbbcacbcc")})
    model = bmb.Model("k ~ x", data, family="categorical")
    posterior = lb.exact(model, tolerance=0.05)
    model.build()
    centred = lb.exact(model.backend.model, tolerance=0.05).mean
    at_origin = centred["Intercept"] - data.x.mean() * centred["x"]
    assert posterior.mean["Intercept"].values == pytest.approx(at_origin.values, abs=0.2)


def test_rows_chosen_by_a_parameter():
    few = np.array([0.3, 0.6])
    posterior = exact(lambda: pm.Potential("p", -pt.as_tensor(few)[few < pm.Uniform("c")].sum()))
    mass = 0.3 + 0.3 * np.exp(-0.3) + 0.4 * np.exp(-0.9)
    assert posterior.log_evidence == pytest.approx(np.log(mass), abs=1e-7)


@pytest.mark.long
def test_rows_chosen_by_one_of_two_parameters():
    """PyTensor itself computes each node, so panels across all the steps would take minutes."""

    def build(chosen):
        logs = pm.logp(pm.Normal.dist(pm.Normal("a")), y)
        pm.Potential("p", chosen(logs, x < pm.Uniform("c", 0, 3)).sum())

    found, same = exact(lambda: build(operator.getitem)), exact(lambda: build(operator.mul))
    assert found.log_evidence == pytest.approx(same.log_evidence, abs=found.error)


def test_a_sparse_matrix_times_a_parameter():
    def build(W, dot):
        u = pm.Normal("u", shape=4)
        pm.Normal("y", u + dot(pm.Uniform("rho") * W, u), 1, observed=y[-4:])

    W = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(PATH))
    found, same = exact(lambda: build(W, pytensor.sparse.dot)), exact(lambda: build(PATH, pt.dot))
    assert "Gaussian in 4" in str(found)
    assert found.log_evidence == pytest.approx(same.log_evidence, abs=1e-9)


def test_a_dimension_named_quantile():
    posterior = exact(lambda: pm.Normal("u", [0, 1], dims="quantile"), {"quantile": [0.1, 0.9]})
    found = posterior.quantile([0.5, stats.norm.cdf(1)])["u"]
    assert found.dims == ("quantile_", "quantile")
    assert found.values == pytest.approx(np.array([[0, 1], [1, 2]]))


@pytest.mark.long
def test_calibration_takes_named_dims():
    with pm.Model(coords={"g": list("abc")}) as model:
        u = pmd.Normal("u", dims="g")
        noise = pmd.LogNormal("s", 0, 0.2)
        pmd.Normal("y", u, noise, observed=pmd.as_xtensor(y[:3], dims=["g"]))
    result = lb.calibrate(model, 40, draws=100, seed=0, progress=False)
    assert list(result.ranks) == ["u[a]", "u[b]", "u[c]", "s", "log likelihood"]
    assert result.verdict != "fail"
    assert result.table["score_sd"].between(0.6, 1.5).all()
