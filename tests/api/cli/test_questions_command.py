"""`means`, and the options of `fit` and `predict` that pick what to show."""

import io
import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import linbayes as lb
from linbayes.cli import main

ROWS = "x,arm,g,y\n0,a,1,1.1\n1,b,1,2.9\n2,a,2,5.2\n3,b,2,6.8\n4,a,3,9.1\n5,b,3,13\n7,b,3,NA\n"
FORMULA = "log(y) ~ sqrt(x + 1) * arm + (1|g)"
MODEL = f"rows.csv '{FORMULA}' --sigma 0.2"


@pytest.fixture
def posterior(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text(ROWS)
    return lb.Regression(FORMULA, pd.read_csv("rows.csv").dropna(), sigma=0.2).exact()


def run(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def test_means_slopes_and_pairs(posterior):
    cases = {
        "": posterior.means(),
        "arm --by g": posterior.means("arm", by="g"),
        "x --at x=1 --at x=2 --at g=3": posterior.means("x", at={"x": [1, 2], "g": 3}),
        "arm --slope x --pairs": posterior.slopes("x", by="arm").pairs(),
    }
    for options, expected in cases.items():
        rows = json.loads(run(f"means {MODEL} {options} --json"))["rows"]
        found = [[row["mean"], row["sd"], *row["interval"]] for row in rows]
        assert_allclose(found, expected.summary(), rtol=1e-6)
    assert rows[0]["at"] == {"contrast": "a - b"}
    assert "a - b" in run(f"means {MODEL} arm --pairs --plot pairs.svg")
    assert "<svg" in Path("pairs.svg").read_text()
    assert "x holds numbers" in run(f"means {MODEL} arm --at x=low", 2)


def test_fit_shows_group_effects_on_request(posterior):
    assert "(1|g): 3 effects, with --var-name '1|g'" in run(f"fit {MODEL}")
    assert "w[1|g[2]]" in run(f"fit {MODEL} --var-name '1|g'")
    found = json.loads(run(f"fit {MODEL} --var-name tau --var-name arm --json"))["parameters"]
    assert list(found) == ["arm[T.b]", "tau[1|g]"]
    assert found["tau[1|g]"]["mean"] == pytest.approx(posterior.mean.tau.item())


def test_predict_for_the_population_in_the_responses_units(posterior):
    posterior.save("fit.nc")
    Path("new.csv").write_text("x,arm\n1,a\n3,b\n")
    found = pd.read_csv(io.StringIO(run("predict fit.nc new.csv --no-groups --original-units")))
    expected = posterior.predict("new.csv", groups=False).quantile(0.5, original_units=True)
    assert_allclose(found["median"], expected)
    assert "pass --no-groups for the population, or --new-groups" in run(
        "predict fit.nc new.csv", 2
    )
