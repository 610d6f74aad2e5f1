"""Short runs of each route through PyMC, uncompiled. The long tests judge the compiled ones."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from interpreted_nuts import interpret
from marks import long_except
from model_zoo import table

import linbayes as lb
from linbayes.inference.sampling import through_pymc

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"t": np.arange(30), "y": 50 + 4 * rng.normal(size=30)})


@pytest.fixture(autouse=True)
def interpreted(uncompiled, monkeypatch):
    monkeypatch.setattr("nutpie.compile_pymc._compile_pymc_model_numba", interpret)
    monkeypatch.setattr("linbayes.inference.sampling.through_pymc._last", {})


@pytest.mark.parametrize(("form", "errors"), [("textbook", None), ("tuned", lb.AR1("t"))])
def test_the_draws_have_the_exact_means(form, errors):
    model = lb.Regression("y ~ 1", DATA, errors=errors)
    draws = model.sample(150, tune=80, chains=1, seed=0, form=form, progress=False)
    found, exact = az.summary(draws, round_to="none"), model.exact().summary()
    assert list(found.index) == list(exact.index)
    # At least 50 effective draws make this 3.5 standard errors.
    assert ((found["mean"] - exact["mean"]).abs() < 0.5 * exact["sd"]).all()


def test_correlated_effects_come_with_every_group():
    model = lb.Regression("y ~ x + (x|g)", table())
    groups = {"log_likelihood": True, "log_prior": True, "posterior_predictive": True}
    draws = model.sample(30, tune=30, chains=1, seed=0, progress=False, **groups)
    assert set(draws["log_prior"].data_vars) == {"w", "sigma", "tau", "corr"}
    assert draws["posterior_predictive"]["y"].shape == draws["log_likelihood"]["y"].shape
    exact = model.exact()
    for name in ("sigma", "tau", "corr"):
        mean = draws["posterior"][name].mean(("chain", "draw"))
        assert (abs(mean - exact.mean[name]) < 1.5 * exact.sd[name]).all()


def test_calibration_fits_a_pymc_model_to_each_simulated_data_set(monkeypatch):
    monkeypatch.setattr("linbayes.inference.validation.pymc_calibration.TUNE", 40)

    def model(offset):
        with pm.Model() as built:
            pm.Normal("y", pm.Normal("m", 0, 10) + offset, 0.1, observed=[0.0, 1.0])
        return built

    options = {"draws": 60, "seed": 0, "progress": False}
    right = lb.calibrate(model(0), 8, **options)
    assert list(right.table.index) == ["m", "log likelihood"]
    assert right.table.loc["m", "coverage_90"] > 0.5
    wrong = lb.calibrate(model(0), 8, simulate_from=model(3), **options)
    assert wrong.table.loc["m", "coverage_90"] == 0


@pytest.mark.parametrize("form", long_except(["tuned", "textbook"], "tuned"))
def test_a_walk_is_sampled_within_its_constraint(form):
    model = lb.Regression("y ~ rw(t)", DATA[:12], sigma=4.0, group_sd=2.0)
    draws = model.sample(100, tune=40, chains=1, seed=0, form=form, progress=False)
    w, exact = draws["posterior"]["w"], model.exact()
    assert abs(w[..., 1:].sum("coef")).max() < 1e-10
    assert (abs(w.mean(("chain", "draw")) - exact.mean["w"]) < 0.5 * exact.sd["w"]).all()


@pytest.mark.long
def test_a_hyperprior_that_no_tape_can_hold_is_left_to_pymc():
    mixture = pm.Mixture.dist([0.5, 0.5], [pm.Gamma.dist(20, 10), pm.Gamma.dist(20, 7)])
    model = lb.Regression("y ~ 1", DATA, errors=lb.AR1("t"), sigma=mixture)
    found = model.sample(200, tune=80, chains=1, seed=0, progress=False)["posterior"]["sigma"]
    (density,), exact = through_pymc._last.values(), model.exact()
    assert "_compiled" in vars(density)
    assert abs(found.mean() - exact.mean["sigma"]) < 0.5 * exact.sd["sigma"]


def test_a_process_of_many_sites_is_refused(monkeypatch):
    monkeypatch.setattr("linbayes.inference.sampling.run.MAX_SITES", 29)
    with pytest.raises(ValueError, match=r"gp\(t\) has 30 sites in one copy.*exact\(\).draw"):
        lb.Regression("y ~ gp(t)", DATA).sample()
