"""`Regression.sample` against the exact posterior, the textbook form and ArviZ."""

import subprocess
import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from brute_force import regression
from hard_problems import PROBLEMS
from marks import long_except, long_for
from model_zoo import MANY_SCALES, WITHIN_QUADRATURE, table
from numpy.testing import assert_allclose, assert_array_equal
from reference import POSTERIORDB, posteriordb_model
from scipy import stats

import linbayes as lb
from linbayes.inference.sampling import nuts

PENGUINS = pd.read_csv(Path(__file__).parents[2] / "notebooks/data/penguins.csv").dropna()

#: This file judges about sixty samples, so one false alarm in a hundred each would be too many.
LEVEL = 1e-4


def assert_passes(model, **options):
    draws = model.sample(seed=1, **options)
    report = lb.validate(draws, model.exact(), level=LEVEL)
    assert report.verdict == "pass", str(report)
    assert not draws["sample_stats"]["diverging"].any()


@pytest.mark.parametrize("name", WITHIN_QUADRATURE)
def test_every_kind_of_model(name):
    assert_passes(WITHIN_QUADRATURE[name]())


@pytest.mark.parametrize("name", long_for(PROBLEMS, "wide"))
def test_hard_problems(name):
    assert_passes(PROBLEMS[name]())


@pytest.mark.long
@pytest.mark.parametrize("name", POSTERIORDB)
def test_posteriordb(name):
    assert_passes(posteriordb_model(name))


@pytest.mark.long
def test_more_weights_than_rows_beside_a_grouping():
    assert_passes(lb.Regression("y ~ x * v * C(k) + (1|h)", table(9), group_sd=1))


def test_columns_of_very_different_sizes_and_a_repeated_one():
    X, y = regression(50, 4)
    X = np.column_stack([X * [1, 1e8, 1e-8, 1], X[:, 3]])
    assert_passes(lb.Regression.from_arrays(X, y, prior=lb.Isotropic(lb.HalfCauchy(1))))


def test_chains_cross_between_a_spike_and_a_slab():
    parts = [pm.LogNormal.dist(-8, 0.1), pm.LogNormal.dist(-2, 0.1)]
    prior = lb.Isotropic(pm.Mixture.dist([0.5, 0.5], parts))
    y = np.random.default_rng(0).normal(size=60)
    model = lb.Regression.from_arrays(regression(60, 5)[0], y, prior=prior, sigma=1)
    assert lb.validate(model.sample(seed=1), model.exact(), level=LEVEL).verdict == "pass"


@pytest.mark.long
@pytest.mark.parametrize(
    "priors",
    [
        {"prior": lb.Standardized(lb.HalfNormal(1))},
        {"prior": lb.Isotropic(alpha2=lb.InverseGamma(2, 1)), "sigma2": lb.InverseGamma(2, 1)},
    ],
    ids=["standardized", "far from the data's units"],
)
def test_the_textbook_form_passes_on_the_penguins(priors):
    model = lb.Regression("body_mass_g ~ flipper_length_mm + species", PENGUINS, **priors)
    assert_passes(model, form="textbook")


@pytest.mark.long
def test_many_scales_agree_with_the_textbook_form():
    prior = lb.ARD(alpha2=lb.InverseGamma(4, 3))
    model = lb.Regression("y ~ x + v + (1|g)", table(), prior=prior, group_sd=lb.LogNormal(0, 0.5))
    ours, textbook = (
        az.summary(model.sample(2000, seed=1, form=form, progress=False), round_to="none")
        for form in ("tuned", "textbook")
    )
    assert list(ours.index) == model._labels.parameters
    for moment in ("mean", "sd"):
        error = np.hypot(ours[f"mcse_{moment}"], textbook[f"mcse_{moment}"])
        assert ((ours[moment] - textbook[moment]).abs() < 4.5 * error).all()


@pytest.mark.long
def test_many_scales_are_calibrated():
    """The rank of a truth among the draws from its own data is uniform."""
    rng, X, ranks = np.random.default_rng(0), regression(12, 4)[0], []
    for _ in range(200):
        alpha, sigma = np.abs(rng.normal(size=4)), rng.exponential()
        w = alpha * rng.normal(size=4)
        y = X @ w + sigma * rng.normal(size=12)
        prior = lb.ARD(lb.HalfNormal(1))
        model = lb.Regression.from_arrays(X, y, prior=prior, sigma=lb.Exponential(1))
        draws = model.sample(400, chains=1, tune=150, seed=rng)["posterior"]
        truths = {"w": w, "alpha": alpha, "sigma": sigma}
        ranks.append(np.hstack([(draws[k].values[0] < v).mean(axis=0) for k, v in truths.items()]))
    assert stats.kstest(ranks, "uniform").pvalue.min() > 0.001


@pytest.mark.parametrize("name", long_except(MANY_SCALES, "ARD", "smooths"))
def test_many_scales_mix(name):
    draws = MANY_SCALES[name]().sample(seed=1)
    summary = az.summary(draws, round_to="none")
    assert summary["ess_bulk"].min() > 400
    assert summary["r_hat"].max() < 1.02


@pytest.mark.long
def test_a_sparse_problem_has_no_funnel():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(200, 50)), np.pad([3, -2, 1.5, 1, -1], (0, 45))
    prior = lb.ARD(lb.HalfCauchy(1))
    draws = lb.Regression.from_arrays(X, X @ w + rng.normal(size=200), prior=prior).sample(seed=1)
    assert not draws["sample_stats"]["diverging"].any()
    assert az.summary(draws, round_to="none")["ess_bulk"].min() > 1000
    assert_allclose(draws["posterior"]["w"].mean(("chain", "draw")), w, atol=0.3)


@pytest.mark.parametrize("form", ["tuned", "textbook"])
@pytest.mark.parametrize("prior", [lb.ARD(lb.Jeffreys()), lb.Isotropic(lb.Jeffreys())], ids=repr)
def test_an_improper_posterior_is_refused(prior, form):
    with pytest.raises(ValueError, match="improper"):
        lb.Regression("y ~ x + v", table(), prior=prior).sample(form=form)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_takes_the_draws_as_they_come():
    model = lb.Regression("y ~ x + (1|g)", table(), weights="precision", counts="repeats")
    draws = model.sample(seed=1, log_likelihood=True, log_prior=True, posterior_predictive=True)
    assert list(az.summary(draws).index) == list(model.exact().summary().index)
    assert az.loo(draws).elpd == pytest.approx(model.exact().loo().elpd, abs=0.5)
    assert len(az.psense_summary(draws)) == len(model.exact().summary())
    plt.switch_backend("agg")
    az.plot_trace(draws, var_names=["sigma", "tau"])
    for plot in (az.plot_forest, az.plot_energy):
        plot(draws)
    az.plot_ppc_dist(draws, num_samples=5)
    plt.close("all")


def test_the_optional_groups_hold_the_right_numbers():
    data, prior = table(), lb.Isotropic(alpha2=lb.InverseGamma(3, 2))
    model = lb.Regression("y ~ x", data, prior=prior, sigma=lb.HalfNormal(2), weights="precision")
    draws = model.sample(seed=1, log_likelihood=True, log_prior=True, posterior_predictive=True)
    w, sigma, alpha = (draws["posterior"][name].values for name in ("w", "sigma", "alpha"))
    mean = w[..., :1] + w[..., 1:] * data.x.values
    rows = stats.norm(mean, sigma[..., None] / np.sqrt(data.precision.values))
    assert_array_equal(draws["observed_data"]["y"], data.y)
    assert_allclose(draws["log_likelihood"]["y"], rows.logpdf(data.y.values))
    uniform = rows.cdf(draws["posterior_predictive"]["y"].values).ravel()
    assert stats.kstest(uniform, "uniform").pvalue > LEVEL
    logs = draws["log_prior"]
    assert_allclose(logs["w"], stats.norm(0, alpha[..., None]).logpdf(w).sum(axis=-1))
    assert_allclose(logs["sigma"], stats.halfnorm(scale=2).logpdf(sigma))
    assert_allclose(logs["alpha"], stats.invgamma(3, scale=2).logpdf(alpha**2), atol=1e-12)


def test_a_loaded_fit_samples_without_its_rows(tmp_path):
    WITHIN_QUADRATURE["grouping"]().exact().save(tmp_path / "fit.nc")
    model = lb.load(tmp_path / "fit.nc").model
    assert_passes(model)
    assert set(model.sample(10).children) == {"posterior", "sample_stats"}
    with pytest.raises(ValueError, match="log_likelihood=True needs the rows"):
        model.sample(log_likelihood=True)


def test_sizes_and_seeds():
    model = PROBLEMS["wide"]()
    first, again, other = (model.sample(7, chains=3, tune=20, seed=s) for s in (1, 1, 2))
    assert first["posterior"]["w"].shape == (3, 7, 500)
    assert first["sample_stats"]["energy"].shape == (3, 7)
    assert first["posterior"].equals(again["posterior"])
    assert len(np.unique([first["posterior"]["sigma"], other["posterior"]["sigma"]])) > 21


def test_progress_shows_on_long_runs_or_when_asked(capfd, monkeypatch):
    model = WITHIN_QUADRATURE["default"]()

    def shown(**options):
        model.sample(10, **options)
        out, err = capfd.readouterr()
        assert not out
        return "Sampling" in err

    assert shown(progress=True)
    assert not shown()
    monkeypatch.setattr(nuts, "LONG_RUN", 0.0)
    assert shown()
    assert not shown(progress=False)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"draws": 0}, ValueError, "draws must be at least 1"),
        ({"chains": 2.0}, TypeError, "chains must be a whole number"),
        ({"tune": -1}, ValueError, "tune must be at least 1"),
        ({"form": "fast"}, ValueError, '"tuned" or "textbook"'),
        ({"draws": 10**8, "log_likelihood": True}, ValueError, "Take fewer draws"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        WITHIN_QUADRATURE["default"]().sample(**options)


@pytest.mark.long
def test_a_new_process_compiles_nothing_and_loads_no_pymc():
    WITHIN_QUADRATURE["default"]().sample(10)
    script = """
import sys, numpy as np, linbayes as lb
from numba.core import event
with event.install_recorder("numba:run_pass") as passes:
    lb.Regression.from_arrays(np.vander(np.arange(9.0), 3), np.cos(np.arange(9))).sample(10)
assert not passes.buffer and "pymc" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weak_priors_of_a_grouped_model_are_not_called_sensitive():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=400), "g": np.arange(400) % 40})
    data["y"] = data.x + rng.normal(size=40)[data.g] + rng.normal(size=400)
    model = lb.Regression("y ~ x + (1|g)", data, prior=lb.Isotropic(5))
    draws = model.sample(seed=1, log_prior=True, log_likelihood=True)
    fixed = draws["posterior"]["w"].values[..., :2]
    assert_allclose(draws["log_prior"]["w"], stats.norm(0, 5).logpdf(fixed).sum(axis=-1))
    assert set(az.psense_summary(draws)["diagnosis"]) == {"✓"}


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_finds_the_samplers_statistics():
    draws = WITHIN_QUADRATURE["default"]().sample(200, seed=1)
    assert "treedepth" in az.diagnose(draws, show_diagnostics=False, return_diagnostics=True)[1]
    statistics = draws["sample_stats"]
    assert (statistics["n_steps"] < 2 ** (statistics["tree_depth"] + 1)).all()
    assert (statistics["energy"] > -statistics["lp"]).all()
    assert 0.6 < statistics["acceptance_rate"].mean() < 1


def test_chains_that_stick_in_a_mode_warn():
    with pytest.warns(UserWarning, match=r"effective draws of .*exact\(\).draw\(\)"):
        lb.suite.problem("two_modes").model.sample(seed=1)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_a_trace_beyond_the_address_space_is_an_error_and_no_abort():
    """The draws themselves, 0.2 GB, would fit."""
    import resource

    model = lb.Regression("y ~ (1|g)", {"g": np.arange(900) % 300, "y": np.sin(np.arange(900))})
    model.sample(10, seed=0)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + 15 * 10**8, limits[1]))
    try:
        with pytest.raises(MemoryError, match="NUTS must reserve"):
            model.sample(20_000, seed=0)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
