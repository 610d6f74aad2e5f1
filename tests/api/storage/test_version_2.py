"""Files of format version 2 open with the answers that they had."""

import json
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from linbayes.regression import regression_of
from linbayes.storage.format import read

DATA = Path(__file__).parent / "data"
ANSWERS = json.loads((DATA / "version-2" / "answers.json").read_text())


@pytest.mark.parametrize("name", ANSWERS)
def test_the_answers_are_those_that_were_saved(name):
    answers = runpy.run_path(str(DATA / "make_version_2.py"))["answers"]
    found = answers(regression_of(read(DATA / "version-2" / f"{name}.nc")[0]))
    for key, expected in ANSWERS[name].items():
        assert_allclose(found[key], expected, rtol=1e-8, atol=1e-10)
