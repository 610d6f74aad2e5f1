"""Files of format version 1 open with the very posterior that they had."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linbayes as lb

DATA = Path(__file__).parent / "data"
MAKER = runpy.run_path(str(DATA / "make_version_1.py"))
ANSWERS = json.loads((DATA / "version-1" / "answers.json").read_text())


@pytest.mark.parametrize("name", ANSWERS)
def test_the_answers_are_those_of_the_release(name, tmp_path):
    opened = lb.load(DATA / "version-1" / f"{name}.nc")
    opened.save(tmp_path / "again.nc", rows=True)
    for posterior in (opened, lb.load(tmp_path / "again.nc")):
        found, expected = MAKER["answers"](posterior), dict(ANSWERS[name])
        slope = "I(mg)|g" if name == "coded-slope-and-term" else "mg|g"
        labels = [label.replace("mg|g", slope) for label in expected.pop("parameters")]
        assert found.pop("parameters") == labels
        for key, values in expected.items():
            assert_allclose(found[key], values, rtol=1e-7, atol=1e-9, err_msg=key)


@pytest.mark.parametrize("name", ANSWERS)
def test_the_old_defaults_hold_through_an_update(name, tmp_path):
    def lines(model):
        kept = ("Intercept", "sigma", "tau")
        return [line for line in repr(model).splitlines() if line.strip().startswith(kept)]

    model, rows = lb.load(DATA / "version-1" / f"{name}.nc").model, MAKER["table"]()[:9]
    weights = np.full(9, 30.0) if name == "array-weights" else None
    updated = model.update(rows.assign(y=3 * rows.y), weights=weights)
    updated.exact().save(tmp_path / "updated.nc")
    assert lines(model) == lines(updated) == lines(lb.load(tmp_path / "updated.nc").model)
    assert "correlated" not in repr(updated)
