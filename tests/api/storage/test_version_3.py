"""Files of format version 3 open with the answers, priors and notes that they had."""

import json
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import linbayes as lb
from linbayes.models.priors.fixed import scaled
from linbayes.regression import regression_of
from linbayes.storage.format import read

DATA = Path(__file__).parent / "data"
MAKER = runpy.run_path(str(DATA / "make_version_3.py"))
ANSWERS = json.loads((DATA / "version-3" / "answers.json").read_text())
CASES = MAKER["cases"]()


def opened(name):
    return regression_of(read(DATA / "version-3" / f"{name}.nc")[0])


@pytest.mark.parametrize("name", CASES)
def test_the_answers_are_those_that_were_saved_whatever_the_defaults_become(name, monkeypatch):
    monkeypatch.setattr(scaled, "DEFAULT_WIDTH", 1.0)
    found = MAKER["answers"](opened(name), CASES[name][-1])
    assert_allclose(found, ANSWERS[name], rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_an_update_is_that_of_a_fit_of_today(name, monkeypatch):
    monkeypatch.setattr(scaled, "DEFAULT_WIDTH", 1.0)
    formula, options, rows, later = CASES[name]
    models = opened(name), lb.Regression(formula, rows, **options)
    found, expected = (MAKER["answers"](each.update(later[:2]), later[2:]) for each in models)
    assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cancelling", "widened for 'slopes', 'intercept', 'tau[1|g]'"),
        ("crowded", "the default prior is Whitened"),
        ("waves", "too small"),
    ],
)
def test_the_notes_stay(name, words):
    assert words in str(lb.load(DATA / "version-3" / f"{name}.nc"))


def test_the_nesting_stays():
    assert "g is nested in" in str(lb.load(DATA / "version-3" / "nested.nc").means("g"))


def test_the_unit_stays(tmp_path):
    (tmp_path / "later.csv").write_text("y,x\n1,2 g\n2,3 g\n")
    with pytest.raises(ValueError, match="'mg'"):
        opened("amounts").update(lb.read(tmp_path / "later.csv"))
