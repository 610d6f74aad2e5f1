"""Smooths from the formula to the results, against N × N algebra, mgcv and known truths."""

import json

import dask.dataframe as dd
import dense_problem
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from reference import r_case
from scipy import optimize, stats
from scipy.interpolate import make_smoothing_spline

import linbayes as lb
from linbayes.analytic.gaussian.functions import Combinations
from linbayes.analytic.gaussian.regression import RegressionSolver
from linbayes.cli import main


def table(truth=lambda x: np.sin(6 * x), n=80, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(size=n), rng.normal(size=n)
    y = truth(x) + noise * rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "g": np.resize(["a", "b"], n), "y": y})


def test_with_a_knot_at_every_value_it_is_the_smoothing_spline():
    data = table(n=15).sort_values("x")
    fit = lb.Regression("y ~ s(x)", data, prior=lb.Flat()).evidence_framework()

    def hat(log_penalty):
        return make_smoothing_spline(data.x, np.eye(15), lam=np.exp(log_penalty))(data.x)

    def reml(log_penalty):  # Wahba's generalised maximum likelihood
        left = np.eye(15) - hat(log_penalty)
        return np.log(data.y @ left @ data.y) - np.log(np.linalg.eigvalsh(left)[2:]).mean()

    H = hat(optimize.minimize_scalar(reml, bounds=(-12, 0), options={"xatol": 1e-7}).x)
    found, variance = fit.predict(noise=False), data.y @ (data.y - H @ data.y) / 13
    assert_allclose(found.mean, H @ data.y, atol=1e-4)
    assert_allclose(found.sd**2, variance * H.diagonal(), rtol=1e-3)
    assert_allclose(fit.edf, np.trace(H) - 1, rtol=1e-4)


def test_the_posterior_is_that_of_dense_algebra():
    data = table(n=30)
    model = lb.Regression("y ~ z + s(x, k=8)", data, prior=lb.Isotropic(2), sigma=0.3)
    X, y, penalised = model.X, model.y, np.arange(9) > 2
    logs, means, edf = [], [], []
    for tau in np.exp(t := np.linspace(-12, 8, 201)):
        prior = np.where(penalised, tau**2, 4.0)
        marginal = (X * prior) @ X.T + 0.09 * np.eye(30)
        gain = np.linalg.solve(marginal, X * prior).T
        misfit = np.linalg.slogdet(2 * np.pi * marginal)[1] + y @ np.linalg.solve(marginal, y)
        logs.append(stats.halfcauchy(0, y.std()).logpdf(tau) + np.log(tau) - misfit / 2)
        means.append(gain @ y)
        edf.append(1 + (gain @ X).diagonal() @ penalised)
    posterior, weights = model.exact(), np.exp(logs) * (t[1] - t[0])
    assert_allclose(posterior.log_evidence, np.log(weights.sum()), atol=1e-6)
    assert_allclose(posterior.mean["w"], weights @ means / weights.sum(), atol=1e-6)
    assert_allclose(posterior.edf, weights @ edf / weights.sum(), atol=0.01)
    drawn = model.from_draws(posterior.draw(1000, seed=0))
    assert_allclose(drawn.edf, posterior.edf, atol=0.1)


def test_mcycle_is_as_in_mgcv():
    case, formula, data = r_case("mcycle")
    posterior = lb.Regression(formula, data).exact()
    found = posterior.predict(noise=False)
    assert np.sqrt(np.mean(((found.mean.to_numpy() - data.mgcv_fit) / data.mgcv_se) ** 2)) < 0.1
    assert_allclose(found.sd, data.mgcv_se, rtol=0.1)
    assert posterior.summary().attrs["notes"] == []
    # mgcv's basis is a thin plate spline, which is close to ours but not the same.
    reml = lb.Regression(formula, data, prior=lb.Flat()).evidence_framework()
    assert_allclose(reml.mean["sigma"], case["sigma"], rtol=1e-3)
    assert_allclose(reml.effective_parameters, case["edf"], atol=0.25)


@pytest.mark.parametrize("slope", [1, 1e6], ids=["by products", "too steep for them"])
def test_the_evidence_of_many_smooths_is_that_of_dense_algebra(slope):
    data = table(lambda x: slope * x + np.sin(6 * x), n=50).assign(v=lambda d: np.sin(99 * d.x))
    model = lb.Regression("y ~ s(x, k=14) + s(z, k=12) + s(v, k=12)", data, prior=lb.Flat())
    problem, X, y = model._model.problem, model.X, model.y
    solver, theta = RegressionSolver(problem), np.random.default_rng(0).normal(-1, 1, (5, 4))
    found = solver.at(theta).project(Combinations(X))
    for i, t in enumerate(theta):
        # The line is taken off y first, which changes no flat weight's evidence.
        line = slope * data.x.to_numpy()
        mean, cov, evidence = dense_problem.posterior(
            problem, t, X, y - line, np.exp([2 * t[3]] * 50)
        )
        assert_allclose(solver.log_evidence(theta)[i] + solver.offset, evidence, atol=1e-6)
        assert_allclose(found[0][i] - line, X @ mean, atol=1e-7)
        assert_allclose(found[1][i], np.vecdot(X @ cov, X), rtol=1e-7)


def test_the_fit_is_free_of_units_and_origins():
    data, formula = table(), "y ~ s(x, k=8, by=z)"
    other = data.assign(x=1e9 - 1e4 * data.x, z=1e-6 * data.z, y=1e3 * data.y + 5)
    first, second = (lb.Regression(formula, d).exact().predict() for d in (data, other))
    assert_allclose((second.mean - 5) / 1e3, first.mean, atol=1e-7)
    assert_allclose(second.sd / 1e3, first.sd, rtol=1e-7)


@pytest.mark.parametrize(
    ("truth", "k"),
    [
        (lambda x: np.sin(60 * x), 60),
        (lambda x: 1e5 * x + np.sin(6 * x), 20),
        (lambda x: 5 * np.tanh(40 * (x - 0.5)), 60),
        (lambda x: 2 * x, 20),
    ],
    ids=["wiggly", "steep", "step", "straight"],
)
def test_the_default_priors_do_not_overrule_the_data(truth, k):
    data, formula = table(truth, n=400), f"y ~ s(x, k={k})"
    posterior = lb.Regression(formula, data).exact()
    reml = lb.Regression(formula, data, prior=lb.Flat()).evidence_framework()
    found = posterior.predict(noise=False)
    assert np.mean(((found.mean - reml.predict(noise=False).mean) / found.sd) ** 2) < 0.5**2
    assert_allclose(posterior.edf, reml.edf, atol=1.5)


@pytest.mark.parametrize(
    "prior",
    [
        lb.Flat(),
        lb.GPrior(80),
        lb.Standardized(),
        lb.Gaussian([0, 0, 0], [5, 5, 5]),
        lb.Conjugate(0, 100.0),
        lb.ARD(lb.LogNormal(0, 0.3)),
        {"z": lb.Normal(0, 5)},
    ],
    ids=repr,
)
def test_a_prior_on_the_weights_leaves_the_penalty(prior):
    data = table()
    usual, found = (lb.Regression("y ~ z + s(x)", data, prior=p).exact() for p in (None, prior))
    assert_allclose(found.edf, usual.edf, atol=0.15)
    assert not any("s(x)" in note for note in found.summary().attrs["notes"])


def test_a_knot_at_every_row_leaves_the_noise():
    data = table(n=10)
    model = lb.Regression("y ~ s(x)", data)
    X, spread = model.X, data.y.std(ddof=0)
    tau, sigma = np.exp(np.mgrid[-12:8:0.2, -16:3:0.2]).reshape(2, -1, 1, 1)
    cov = (2.5 * spread) ** 2 * X[:, :2] @ X[:, :2].T + tau**2 * (X[:, 2:] @ X[:, 2:].T)
    cov, y = cov + sigma**2 * np.eye(10), model.y - model.y.mean()
    logs = -(np.linalg.slogdet(cov)[1] + np.linalg.solve(cov, y) @ y) / 2
    priors = tau * sigma * stats.halfcauchy.pdf(tau / spread) * np.exp(-sigma / spread)
    expected = np.average(sigma.ravel(), weights=np.exp(logs) * priors.ravel())
    assert_allclose(model.exact().mean["sigma"], expected, rtol=1e-4)


def test_the_basis_does_not_crowd_the_design():
    posterior = lb.Regression("y ~ z + s(x, by=g)", table(n=24), sigma=0.3).exact()
    assert list(posterior.mean) == ["w", "tau"]
    assert posterior.summary().attrs["notes"] == []


def test_tables_give_each_smooth_one_row(tmp_path):
    data = table()
    data["y"] = data.y.where(data.g == "a", data.x + 0.3 * data.z)
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    formula = "y ~ s(x, k=12, by=g)"
    posterior = lb.Regression(formula, data, sigma=0.3).exact()
    summary, taus = posterior.summary(), ["tau[s(x):g[a]]", "tau[s(x):g[b]]"]
    assert list(summary.index) == ["w[Intercept]", "w[g[T.b]]", *taus]
    assert summary.edf[taus[0]] > 5 > 3.5 > summary.edf[taus[1]]
    assert f"{summary.edf[taus[0]]:.1f}\n" in str(posterior)
    assert "NaN" not in str(posterior)
    assert len(posterior.summary(var_names="s(x):g")) == 22
    assert posterior.summary(var_names="s(x):g[b]").index[0] == "w[s(x)[linear]:g[b]]"
    printed = CliRunner().invoke(main, ["fit", str(path), formula, "--sigma", "0.3", "--json"])
    assert_allclose(list(json.loads(printed.stdout)["edf"].values()), posterior.edf)


def test_a_note_says_when_k_is_too_small():
    data = table(lambda x: np.sin(25 * x), n=300)
    assert "degrees of freedom, so k" in str(lb.Regression("y ~ s(x, k=16)", data).exact())
    missed = lb.Regression("y ~ s(x)", table(lambda x: np.sin(120 * x), n=300)).exact()
    assert missed.edf < 8  # the waves pass for noise
    assert "whether k=60" in str(missed)
    assert "too small" not in str(lb.Regression("y ~ s(x, k=40)", data).exact())
    few = table(n=300, noise=0.01).assign(x=lambda d: (4 * d.x).round(), y=lambda d: d.x % 2 + d.y)
    assert "too small" not in str(lb.Regression("y ~ s(x)", few).exact())


def test_saving_and_updating_keep_the_knots(tmp_path):
    data = table()
    options = {"prior": lb.Isotropic(2), "sigma": 0.3, "group_sd": {"s(x)": 1.5}}
    first = lb.Regression("y ~ s(x, k=6)", data[:50], **options)
    first.exact().save(tmp_path / "fit.nc")
    updated = lb.load(tmp_path / "fit.nc").model.update(data[50:]).exact()
    X = first.update(data[50:]).X
    marginal = (X * np.repeat([4, 1.5**2], [2, 4])) @ X.T + 0.09 * np.eye(80)
    assert_allclose(updated.log_evidence, stats.multivariate_normal(cov=marginal).logpdf(data.y))


def test_questions_and_comparisons():
    data = table(n=300, noise=0.1)
    curved, straight = (lb.Regression(f"y ~ g + {x}", data).exact() for x in ("s(x)", "x"))
    at = np.array([0.25, 0.5, 0.75])
    slopes = curved.slopes("x", by="x", at={"x": at})
    assert np.all(np.abs(slopes.mean - 6 * np.cos(6 * at)) < 3 * slopes.sd)
    assert slopes.sd.max() < 1
    beyond = curved.means("x", at={"x": [2, 3, 4]}).mean
    assert_allclose(np.diff(beyond, 2), 0, atol=1e-9)
    ranking = lb.compare({"curved": curved, "straight": straight})
    assert ranking.probability["curved"] > 0.999
    assert ranking.elpd_diff["straight"] < -100
    assert np.isfinite(curved.model.prior_predictive(data[:3]).quantile([0.1, 0.9])).all()


@pytest.mark.long
def test_intervals_cover_on_data_from_the_model():
    data = table(n=40)
    model = lb.Regression("y ~ s(x, k=8)", data)
    spread, X, rng = data.y.std(ddof=0), model.X, np.random.default_rng(0)
    priors = {
        "prior": lb.Isotropic(1),
        "sigma": lb.HalfNormal(1),
        "group_sd": {"s(x)": lb.HalfCauchy(spread)},
    }
    ranks = []
    for row in rng.integers(40, size=80):
        tau, sigma = spread * abs(rng.standard_cauchy()), abs(rng.normal())
        mean = X @ (rng.normal(size=8) * np.repeat([1, tau], [2, 6]))
        new = data.assign(y=mean + sigma * rng.normal(size=40))
        found = lb.Regression("y ~ s(x, k=8)", new, **priors).exact()
        ranks.append(float(found.predict(new[row : row + 1], noise=False).cdf(mean[row])[0]))
    assert stats.kstest(ranks, "uniform").pvalue > 0.001


def test_partitions_and_files_give_the_answer_of_one_table(tmp_path):
    data, formula = table().sort_values("x"), "y ~ s(x, k=6, by=z)"
    data.to_parquet(path := tmp_path / "rows.parquet")
    expected = lb.Regression(formula, data).exact().summary()
    for source in dd.from_pandas(data, npartitions=4, sort=False), path:
        model = lb.Regression(formula, source)
        assert_allclose(model.exact().summary(), expected, rtol=1e-7)
    path.unlink()
    assert "tau[s(x):z]" in str(model.exact())


@pytest.mark.parametrize(
    "noise", [{"se": "se"}, {"sigma_by": "g"}, {"errors": lb.AR1("t")}], ids=str
)
def test_any_noise_takes_a_smooth(noise):
    data = table(n=30).assign(t=np.arange(30), se=np.linspace(0.2, 0.4, 30))
    model = lb.Regression("y ~ s(x, k=7)", data, prior=lb.Flat(), **noise)
    fit, X = model.evidence_framework(), model.X
    sds = data.se if "se" in noise else np.resize(fit.mean["sigma"], 30)
    errors = np.outer(sds, sds) * float(fit.mean.get("rho", 0)) ** abs(
        data.t.values[:, None] - range(30)
    )
    information = X.T @ np.linalg.solve(errors, X)
    cov = np.linalg.inv(information + np.diag(np.repeat([0, fit.mean["tau"].item() ** -2], [2, 5])))
    assert_allclose(fit.mean["w"], cov @ X.T @ np.linalg.solve(errors, model.y), atol=1e-8)
    assert_allclose(fit.edf, np.trace(cov @ information) - 1)


def test_the_plot_draws_the_curve_and_its_partial_residuals():
    data = table().assign(
        day=lambda d: pd.Timestamp("2021-01-01") + pd.to_timedelta(400 * d.x, "D")
    )
    posterior = lb.Regression("y ~ s(day, k=8, by=g)", data, sigma=0.3).exact()
    ax, own = lb.plots.smooth(posterior, "s(day):g[b]").axes[0], data[data.g == "b"]
    (days, points), (grid, curve) = (line.get_data() for line in ax.lines[1:])
    level = posterior.predict(own).mean.mean().item()
    assert_allclose(points + level, own.y)
    assert np.abs(days - own.day).max() < pd.Timedelta("1s")
    found = posterior.predict({"day": grid, "g": "b"}, noise=False)
    assert_allclose(curve + level, found.mean, atol=0.02)  # a median, and a mean
    assert len(lb.plots.smooth(posterior, residuals=False).axes) == 2

    varying = lb.Regression("y ~ s(x, k=8, by=z)", data.assign(y=data.y * data.z)).exact()
    grid, curve = lb.plots.smooth(varying).axes[0].lines[-1].get_data()
    slopes = varying.slopes("z", by="x", at={"x": grid})
    assert_allclose(curve, slopes.quantile(0.5), atol=1e-6)
    plt.close("all")


def test_refusals():
    data = table()
    model = lb.Regression("y ~ z + s(x)", data)
    for call in model.ols, model.average:
        with pytest.raises(ValueError, match=r"smooth,? (such as )?s\(x\)"):
            call()
    with pytest.raises(ValueError, match="drop the smooths' penalty"):
        model.to_pymc(w=lambda: None)
    with pytest.raises(ValueError, match="goes by name"):
        lb.Regression("y ~ s(x)", data, group_sd=1)
    with pytest.raises(ValueError, match="fixed weights are"):
        lb.Regression("y ~ s(x)", data, prior={"s(x)[1]": lb.Normal(0, 1)})


def test_a_knot_at_every_value_is_too_few_once_an_update_brings_others():
    data = table(lambda x: np.sin(12 * x), n=200, noise=0.1)
    doses = data.assign(x=(2 * data.x).round() / 2, y=lambda d: d.z + 50 * (d.x == 0.5))[:30]
    assert "too small" not in str(lb.Regression("y ~ s(x)", doses).update(doses).exact())
    assert "too small" in str(lb.Regression("y ~ s(x)", doses.assign(y=0.0)).update(data).exact())
