"""`sample()` on a model that only PyMC states."""

import arviz as az
import pytest
from growth_curves import Case
from related_models import table

import linbayes as lb
from linbayes.inference.sampling import through_pymc

pytestmark = pytest.mark.long

MODEL = lb.Regression("y ~ x + (x|g)", Case.random("plain", 4).table())


def test_correlated_effects_pass_with_every_group():
    draws = MODEL.sample(seed=1, log_likelihood=True, log_prior=True, posterior_predictive=True)
    lb.assert_matches(draws, MODEL, level=1e-4)
    assert az.summary(draws, round_to="none")["ess_bulk"].min() > 1000
    assert set(draws["log_prior"].data_vars) == {"w", "sigma", "tau", "corr"}
    assert draws["posterior_predictive"]["y"].shape == draws["log_likelihood"]["y"].shape


def test_seeds_and_calibration_build_no_other_graph(monkeypatch):
    first = MODEL.sample(20, seed=1)
    monkeypatch.setattr(through_pymc, "on_statistics", lambda *_: pytest.fail("built again"))
    assert lb.calibrate(MODEL, 10, draws=200, seed=1, progress=False).verdict != "fail"
    assert first["posterior"].equals(MODEL.sample(20, seed=1)["posterior"])


def test_a_loaded_fit_samples_without_its_rows(tmp_path):
    MODEL.exact().save(tmp_path / "fit.nc")
    loaded = lb.load(tmp_path / "fit.nc")
    lb.assert_matches(loaded.model.sample(seed=2), loaded, level=1e-4)


def test_a_process_passes_and_is_built_once(monkeypatch):
    given = {"group_sd": lb.HalfNormal(1), "sigma": lb.LogNormal(-1, 0.5)}
    model = lb.Regression("y ~ x + gp(t, nu=0.5)", table(), **given)
    groups = {"log_likelihood": True, "log_prior": True, "posterior_predictive": True}
    draws = model.sample(seed=1, **groups)
    lb.assert_matches(draws, model, level=1e-4)
    assert set(draws["log_prior"].data_vars) == {"w", "sigma", "tau", "length"}
    monkeypatch.setattr(through_pymc, "on_statistics", lambda *_: pytest.fail("built again"))
    assert lb.calibrate(model, 2, draws=100, seed=1, progress=False).verdict != "fail"
