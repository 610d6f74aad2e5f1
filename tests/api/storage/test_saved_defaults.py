"""A file holds the priors that were used, and `update` chooses the defaults among them again."""

import json
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import linbayes as lb
from linbayes.models.priors.fixed import scaled
from linbayes.storage import format

DATA = Path(__file__).parent / "data"
MAKER = runpy.run_path(str(DATA / "make_version_2_narrow.py"))
ANSWERS = json.loads((DATA / "version-2" / "narrow.json").read_text())
MODELS = MAKER["models"]()


@pytest.mark.parametrize("name", ANSWERS)
def test_version_2_keeps_defaults_that_would_now_be_wider(name, tmp_path):
    opened = lb.load(DATA / "version-2" / f"{name}.nc")
    opened.save(tmp_path / "again.nc")
    for posterior in (opened, lb.load(tmp_path / "again.nc")):
        found = MAKER["answers"](posterior)
        assert found["printed"] == ANSWERS[name]["printed"]
        assert_allclose(found["values"], ANSWERS[name]["values"], rtol=1e-7, atol=1e-9)
    assert repr(lb.Regression(*MODELS[name])) != ANSWERS[name]["printed"]


@pytest.mark.parametrize("name", ANSWERS)
def test_an_update_of_version_2_chooses_the_defaults_again(name):
    formula, table = MODELS[name]
    updated = lb.load(DATA / "version-2" / f"{name}.nc").model.update(table[:1])
    whole = lb.Regression(formula, table.iloc[[*range(len(table)), 0]])
    assert_allclose(updated.exact().mean.w, whole.exact().mean.w, rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_later_change_of_the_defaults_leaves_a_file_as_it_was(name, tmp_path, monkeypatch):
    posterior = lb.Regression(*MODELS[name]).exact()
    posterior.save(tmp_path / "fit.nc")
    monkeypatch.setattr(scaled, "DEFAULT_WIDTH", 1.0)
    loaded = lb.load(tmp_path / "fit.nc")
    assert MAKER["answers"](loaded) == MAKER["answers"](posterior)
    assert repr(lb.Regression(*MODELS[name])) != repr(loaded.model)


def test_an_update_chooses_the_defaults_again_and_no_others(tmp_path):
    formula, table = MODELS["cancelling"]
    given = {"sigma": lb.HalfNormal(3)}
    lb.Regression(formula, table[:60], **given).exact().save(tmp_path / "fit.nc")
    updated = lb.load(tmp_path / "fit.nc").model.update(table[60:])
    assert "HalfNormal(sigma=3)" in repr(updated)
    expected = lb.Regression(formula, table, **given).exact().log_evidence
    assert updated.exact().log_evidence == pytest.approx(expected, abs=1e-6)


def test_a_file_that_lacks_a_used_prior_is_damaged(tmp_path, monkeypatch):
    record = format.saved_priors.record
    monkeypatch.setattr(format.saved_priors, "record", lambda p: record(p) | {"group_sd": {}})
    lb.Regression(*MODELS["cancelling"]).exact().save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=r"damaged.*tau\[1\|g\] is missing"):
        lb.load(tmp_path / "fit.nc")
