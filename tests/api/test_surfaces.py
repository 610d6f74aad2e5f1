"""te() from the formula to the results, against N × N algebra, mgcv and known truths."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from reference import r_case
from scipy import special, stats
from scipy.interpolate import CubicSpline

import linbayes as lb
from linbayes.cli import main

X_SD, Z_SD = "te(x, z)[x]", "te(x, z)[z]"
KNOWN = {"sigma": 0.3, "group_sd": {X_SD: 0.8, Z_SD: 0.3}}


def table(truth=lambda x, z: np.sin(5 * x) * np.cos(3 * z), n=80, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    x, z, w = rng.uniform(size=(3, n))
    y = truth(x, z) + noise * rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "w": w, "g": np.resize(list("abcde"), n), "y": y})


def columns(model, new):
    return model.internals.model.design.encode(new)[0].X


def variances(model, of_x, of_z):
    """Of the penalised weights. The tests of the design check these shares."""
    first, second = model.internals.model.design.smooths[0].margins
    return 1 / (first.shares / of_x**2 + second.shares / of_z**2)


def test_the_posterior_is_that_of_dense_algebra():
    data = table(n=30)
    model = lb.Regression("y ~ te(x, z, k=[5, 4])", data, prior=lb.Isotropic(2), sigma=0.3)
    X, y, step = model.X, model.y, 0.4
    t = np.mgrid[-14:14:step, -14:14:step].reshape(2, -1, 1)
    prior = np.pad(variances(model, *np.exp(t)), ((0, 0), (4, 0)), constant_values=4.0)
    marginal = (X * prior[:, None]) @ X.T + 0.09 * np.eye(30)
    gain = np.linalg.solve(marginal, X * prior[:, None]).mT
    misfit = np.linalg.slogdet(2 * np.pi * marginal)[1] + np.linalg.solve(marginal, y) @ y
    logs = (stats.halfcauchy(0, y.std()).logpdf(np.exp(t)) + t).sum(axis=(0, 2)) - misfit / 2
    weights, means, shares = special.softmax(logs), gain @ y, np.vecdot(gain, X.T)
    mean = weights @ means
    posterior = model.exact(tolerance=1e-6)
    assert_allclose(posterior.log_evidence, special.logsumexp(logs) + 2 * np.log(step), atol=1e-5)
    assert_allclose(posterior.mean["w"], mean, atol=1e-5)
    spread = weights @ (prior * (1 - shares) + (means - mean) ** 2)
    assert_allclose(posterior.sd["w"] ** 2, spread, rtol=1e-4)
    assert_allclose(posterior.edf, 3 + weights @ shares[:, 4:].sum(axis=1), atol=0.02)


def test_ozone_is_as_in_mgcv():
    """Its knots are at quantiles, so the two bases are close but not the same."""
    _, formula, data = r_case("ozone-surface")
    found = lb.Regression(formula, data).exact().predict(noise=False)
    reml = lb.Regression(formula, data, prior=lb.Flat()).evidence_framework().predict(noise=False)
    for mean in found.mean, reml.mean:
        assert np.sqrt(np.mean(((mean.to_numpy() - data.mgcv_fit) / data.mgcv_se) ** 2)) < 0.3
    assert_allclose(found.sd, data.mgcv_se, rtol=0.2)


def test_the_fit_is_free_of_units_origins_and_order():
    data = table()
    other = data.assign(x=1e9 - 1e4 * data.x, z=1e-6 * data.z, y=1e3 * data.y + 5)
    first = lb.Regression("y ~ te(x, z, k=4)", data, sigma=0.3).exact().predict()
    second = lb.Regression("y ~ te(z, x, k=4)", other, sigma=300).exact().predict()
    assert_allclose((second.mean - 5) / 1e3, first.mean, atol=1e-5)
    assert_allclose(second.sd / 1e3, first.sd, rtol=1e-5)


def test_a_tau_of_zero_leaves_it_straight_along_that_margin():
    model = lb.Regression("y ~ te(x, z, k=4)", table(), sigma=0.3)
    problem, zero = model.internals.model.problem, -np.inf
    theta = np.array([[0.5, zero], [zero, zero], [zero, 300.0]])
    sds = problem.root(problem.penalties[0], theta).sds
    across = problem.penalties[0].margins[1].shares
    assert_allclose(sds, [np.exp(0.5) * (across == 0), 0 * across, np.exp(300) * (across == 1)])
    known = lb.Regression("y ~ te(x, z)", table(), sigma=0.3, group_sd={X_SD: 1, Z_SD: 1e-12})
    along = known.exact().predict({"x": [0.3] * 3 + [2] * 3, "z": [0, 0.4, 0.8] * 2}, noise=False)
    kinks = along.contrast(np.kron(np.eye(2), [1, -2, 1]))
    assert_allclose([kinks.mean, kinks.sd], 0, atol=1e-7)


@pytest.mark.parametrize("known", [{}, {X_SD: 0.7}, {Z_SD: 2.0}])
def test_the_log_prior_has_the_right_slopes(known):
    model = lb.Regression("y ~ te(x, z, k=4)", table(), group_sd=known or None)
    term, rng = model.internals.model.problem.penalties[0], np.random.default_rng(0)
    u, t = rng.normal(size=(3, 12)), rng.normal(size=(3, 2 - len(known)))

    def density(u, t):
        unknown = iter(np.exp(t.T[..., None]))
        taus = (known.get(name) or next(unknown) for name in (X_SD, Z_SD))
        return stats.norm.logpdf(u, 0, np.sqrt(variances(model, *taus))).sum(axis=1)

    found, du, dt = term.log_prior(u, t, np.zeros(3)), *(1e-6 * np.cos(each) for each in (u, t))
    assert_allclose(found.value, density(u, t))
    for slopes, step, rise in (
        (found.by_weights, du, density(u + du, t) - density(u - du, t)),
        (found.by_coordinates, dt, density(u, t + dt) - density(u, t - dt)),
    ):
        assert_allclose(np.vecdot(slopes, 2 * step), rise, rtol=1e-6)


@pytest.mark.parametrize("by", ["", ", by=w"])
def test_new_bends_are_joint_among_the_rows(by):
    """Past an end, the intensity of f″ is that of the smoothest curves in that direction."""
    grid = np.linspace(0, 1, 5)
    data = table(n=100).assign(x=np.tile(grid, 20), z=np.tile(grid.repeat(5), 4))
    name = "te(x, z)" + ":w" * bool(by)
    taus = {f"{name}[x]": 0.8, f"{name}[z]": 0.3}
    model = lb.Regression(f"y ~ te(x, z{by})", data, sigma=0.3, group_sd=taus)
    new = pd.DataFrame({"x": [1.5, 1.2, -0.3, 0.5, 0.2, 1.4], "z": [0.1, 0.7, 0.5, 2, 0.3, 1.3]})
    new["w"], posterior = [1, 2, -1, 0.5, 3, 1], model.exact()
    X, prior = columns(model, new), variances(model, 0.8, 0.3)
    cov, fine = X @ posterior.cov.values @ X.T, np.linspace(0, 1, 2001)
    places = np.full((5, 5), -1)
    places[np.logical_or(*np.indices((5, 5)) > 1)] = range(21)
    for along, smoothest in ("x", places[2]), ("z", places[:, 2]):
        lines = (new.loc[[i] * 5].assign(**{along: grid}) for i in new.index)
        at_knots = np.array([columns(model, line)[:, -21:][:, smoothest] for line in lines])
        seconds = CubicSpline(grid, at_knots, axis=1, bc_type="natural")(fine, 2)
        products = np.einsum("atj,btj,j->abt", seconds, seconds, prior[smoothest])
        d = (new[along] - new[along].clip(0, 1)).to_numpy()
        near, far = np.minimum.outer(abs(d), abs(d)), np.maximum.outer(abs(d), abs(d))
        cov += np.trapezoid(products, fine) * near**2 * (3 * far - near) / 6 * (np.outer(d, d) > 0)
    found = posterior.predict(new, noise=False)
    assert_allclose(found.cov, cov, rtol=1e-5, atol=1e-9)
    assert f"past the fitted range of '{name}'" in str(found)
    with pytest.raises(ValueError, match=r"bend te\(x, z\).* at row 0"):
        model.pymc_data(new)


@pytest.mark.long
def test_tables_and_the_command_show_both_sds(tmp_path):
    data, formula = table(lambda x, z: np.sin(6 * x) * z, n=200), "y ~ te(x, z, k=[6, 4])"
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    posterior = lb.Regression(formula, data, sigma=0.3).exact()
    summary = posterior.summary()
    assert list(summary.index) == ["w[Intercept]", f"tau[{X_SD}]", f"tau[{Z_SD}]"]
    assert_allclose(summary.edf[1:], posterior.edf.item())
    assert np.diff(posterior.quantile(0.5).tau) < 0
    assert len(posterior.summary(var_names="te(x, z)")) == 23
    printed = CliRunner().invoke(main, ["fit", str(path), formula, "--sigma", "0.3", "--json"])
    assert_allclose(json.loads(printed.stdout)["edf"]["te(x, z)"], posterior.edf)
    panel = lb.plots.smooth(posterior).axes[0]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("x", "z")


def test_slopes_and_means_follow_the_surface():
    data = table(n=400, noise=0.1)
    posterior = lb.Regression("y ~ g + te(x, z)", data, sigma=0.1, group_sd={"te(x,z)": 1}).exact()
    z = np.array([0.2, 0.5, 0.8])
    slopes = posterior.slopes("x", by="z", at={"x": 0.5, "z": z})
    assert np.all(np.abs(slopes.mean - 5 * np.cos(2.5) * np.cos(3 * z)) < 3 * slopes.sd)
    assert slopes.sd.max() < 0.5
    everywhere = posterior.slopes("x", by=["x", "z"], at={"x": data.x[:30], "z": data.z[:30]})
    assert np.isfinite(everywhere.mean).all()  # some column is always near a turning point
    far, near = (posterior.means("g", at={"x": x, "z": x}).pairs().sd for x in (3, 0.5))
    assert_allclose(far, near)


def test_a_note_says_when_k_is_too_small():
    def printed(waves, k):
        data = table(lambda x, z: np.sin(waves * x) * np.sin(waves * z), n=1000)
        return str(lb.Regression(f"y ~ te(x, z, k={k})", data, **KNOWN).exact())

    assert "Neighbours along te(x, z) have like residuals" in printed(25, 7)
    assert "whether k=12 changes the surface" in printed(25, 7)
    assert "too small" not in printed(4, 7)


def test_saving_and_updating_keep_the_columns(tmp_path):
    data = table()
    first = lb.Regression("y ~ te(x, z, k=4)", data[:60], prior=lb.Isotropic(2), **KNOWN)
    first.exact().save(tmp_path / "fit.nc")
    updated = lb.load(tmp_path / "fit.nc").model.update(data[60:]).exact()
    X, prior = columns(first, data), np.append([4.0] * 4, variances(first, 0.8, 0.3))
    marginal = (X * prior) @ X.T + 0.09 * np.eye(80)
    assert_allclose(updated.log_evidence, stats.multivariate_normal(cov=marginal).logpdf(data.y))
    far = {"x": [2.0], "z": [0.5]}
    assert_allclose(updated.predict(far).sd, first.update(data[60:]).exact().predict(far).sd)
    with pytest.raises(ValueError, match=r"z in te\(x, z\) has its knots.*Fit all the rows again"):
        first.update(data.assign(z=data.z + 1))


def test_partitions_and_files_give_the_answer_of_one_table(tmp_path):
    data, formula = table().sort_values("x"), "y ~ te(x, z, k=4, by=w)"
    data.to_parquet(path := tmp_path / "rows.parquet")
    options = {"sigma": 0.3, "group_sd": {"te(x, z):w[z]": 0.5}}
    expected = lb.Regression(formula, data, **options).exact().summary()
    for source in dd.from_pandas(data, npartitions=4, sort=False), path:
        found = lb.Regression(formula, source, **options).exact().summary()
        assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.long
@pytest.mark.parametrize(
    "truth",
    [
        lambda x, z: 1e5 * x * z + np.sin(5 * x),
        lambda x, z: 1e3 * np.sin(4 * x) + z**2,
        lambda x, z: x - z,
    ],
    ids=["steep", "tall along one margin", "plane"],
)
def test_the_default_priors_do_not_overrule_the_data(truth):
    data = table(truth, n=300)
    found = lb.Regression("y ~ te(x, z)", data).exact().predict(noise=False)
    reml = lb.Regression("y ~ te(x, z)", data, prior=lb.Flat()).evidence_framework()
    assert np.mean(((found.mean - reml.predict(noise=False).mean) / found.sd) ** 2) < 0.5**2


@pytest.mark.long
def test_intervals_cover_on_data_from_the_model():
    data, formula, rng = table(n=40), "y ~ te(x, z, k=4)", np.random.default_rng(0)
    priors = {"prior": lb.Isotropic(1), "sigma": 0.5, "group_sd": {X_SD: lb.HalfCauchy(1), Z_SD: 2}}
    model, ranks = lb.Regression(formula, data), []
    for row in rng.integers(40, size=80):
        prior = np.append(np.ones(4), variances(model, rng.standard_cauchy(), 2))
        mean = model.X @ rng.normal(0, np.sqrt(prior))
        new = data.assign(y=mean + 0.5 * rng.normal(size=40))
        found = lb.Regression(formula, new, **priors).exact()
        ranks.append(float(found.predict(new[row : row + 1], noise=False).cdf(mean[row])[0]))
    assert stats.kstest(ranks, "uniform").pvalue > 0.001


@pytest.mark.long
def test_nuts_agrees_with_the_exact_posterior():
    model = lb.Regression("y ~ te(x, z, k=4)", table())
    assert lb.validate(model.sample(seed=0), model).verdict == "pass"
