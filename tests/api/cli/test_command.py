"""The command, as a user in a shell meets it."""

import csv
import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import linbayes as lb
from linbayes.analytic import choice
from linbayes.analytic.rules.failure import not_converged
from linbayes.cli import main
from linbayes.cli.priors import parse_prior
from linbayes.files import text as file_text

ROOT = Path(__file__).parents[3]
SIX = "x,z,g,y\n0,1,a,1.1\n1,0,b,2.9\n2,2,c,5.2\n3,1,a,6.8\n4,3,b,9.1\n5,0,c,11.2\n"
KNOWN = "--prior 'Isotropic(alpha=2)' --sigma 0.5"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("six.csv").write_text(SIX)


def run(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(line, status=0):
    return json.loads(run(f"{line} --json", status).stdout, parse_constant=pytest.fail)


def refusal(line):
    result = run(line, status=2)
    assert not result.stdout
    assert "Traceback" not in result.stderr
    return result.stderr


def test_fit_gives_the_known_posterior():
    result = run_json(f"fit six.csv 'y ~ x' {KNOWN} --ci-prob 0.95")
    assert list(result["parameters"]) == ["Intercept", "x"]
    slope = result["parameters"]["x"]
    assert_allclose([slope["mean"], slope["sd"]], [2.021582, 0.118018], atol=1e-6)
    assert_allclose(slope["interval"], 2.021582 + 0.118018 * np.array([-1.96, 1.96]), atol=1e-5)
    assert result["log_evidence"] == pytest.approx(-7.361839, abs=1e-6)
    assert (result["rows_used"], result["rows_dropped"]) == (6, 0)
    text = run(f"fit six.csv 'y ~ x' {KNOWN} --ci-prob 0.95").stdout
    assert re.search(r"eti95_ub\n.*\nw\[x\] +2.022 +0.118 +1.790 +2.253", text)


@pytest.mark.parametrize(("option", "evidence"), [("weights", -6.810894), ("counts", -8.956513)])
def test_weights_and_counts(option, evidence):
    pd.read_csv("six.csv").assign(k=[1, 2, 1, 3, 1, 2]).to_parquet("six.parquet")
    result = run_json(f"fit six.parquet 'y ~ x' {KNOWN} --{option} k")
    assert result["log_evidence"] == pytest.approx(evidence, abs=1e-6)


def test_notes_go_to_standard_error_once():
    Path("gap.csv").write_text(SIX.replace("5.2", "NA"))
    result = run("fit gap.csv 'y ~ x'")
    assert result.stderr == "1 row was left out for a missing value (y in 1).\n"
    assert "left out" not in result.stdout


@pytest.mark.parametrize("spelling", ["A", "a.", "ａ"])
def test_a_level_in_two_spellings_is_refused(spelling):
    Path("typo.csv").write_text(SIX.replace("3,1,a", f"3,1,{spelling}"), encoding="utf-8")
    assert repr(spelling) in refusal("fit typo.csv 'y ~ g'")
    assert not run("fit typo.csv 'y ~ C(g)'").stderr


def test_a_long_summary_is_printed_whole():
    rng = np.random.default_rng(0)
    pd.DataFrame({"id": np.arange(200) % 100, "y": rng.normal(size=200)}).to_csv("many.csv")
    assert run("fit many.csv 'y ~ (1|id)' --var-name w").stdout.count("w[1|id[") == 100


def test_json_has_null_for_what_does_not_exist():
    Path("three.csv").write_text("x,y\n0,1\n1,3\n2,4\n")
    result = run_json("fit three.csv 'y ~ x' --prior 'Flat()' --sigma 'Jeffreys()'")
    assert (result["log_evidence"], result["parameters"]["x"]["sd"]) == (None, None)
    assert np.mean(result["parameters"]["x"]["interval"]) == pytest.approx(1.5)


def test_a_column_called_sigma_stays_apart_from_the_noise():
    Path("clash.csv").write_text(SIX.replace("x,z", "sigma,w[sigma]"))
    ours = run_json("fit clash.csv 'y ~ sigma + `w[sigma]`'")["parameters"]
    plain = run_json("fit six.csv 'y ~ x + z'")["parameters"]
    assert list(ours) == ["Intercept", "w[w[sigma]]", "w[sigma]", "sigma"]
    assert list(ours.values()) == list(plain.values())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 1e-2", 0.01),
        ("lb.InverseGamma(1/2, beta=2**3 - 2)", lb.InverseGamma(0.5, 6)),
        ("Isotropic(alpha2=LogNormal(-1, 2))", lb.Isotropic(alpha2=lb.LogNormal(-1, 2))),
        ("Gaussian({'x': 1}, sd=[2, 3])", lb.Gaussian({"x": 1}, sd=[2, 3])),
    ],
)
def test_priors_are_written_as_in_python(text, expected):
    assert repr(parse_prior(text, "--prior")) == repr(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("""--sigma "open('ran', 'w')" """, "open is not among the priors"),
        ("--sigma 'HalfNormal(1).__class__'", "is not among the priors"),
        ("--sigma 'HalfNormal(9**9**9)'", "Cannot read --sigma"),
        ("--sigma 'HalfNormal(-1)'", "must be positive"),
        ("--sigma 'HalfNormal(2'", "as in Python"),
        ("--sigma 1 --sigma2 1", "not both"),
        ("--prior Flat", "brackets"),
        ("--prior 'HalfNormal(1)'", "prior takes"),
        ("--group-sd 1", "no group term"),
        ("--weights w", "no column 'w'"),
        ("--skip two", "row numbers"),
        ("--ci-prob 95", "--ci-prob"),
        ("--save six.csv", "is an input"),
        ("--save nowhere/fit.nc", "does not exist"),
        ("--save a.png --plot ./a.png", "the same file"),
        ("--plot plot.txt", ".png"),
    ],
)
def test_bad_options_get_one_message_and_write_nothing(options, message):
    assert message in refusal(f"fit six.csv 'y ~ x' {options}")
    assert [path.name for path in Path().iterdir()] == ["six.csv"]
    assert Path("six.csv").read_text() == SIX


def test_bad_files_and_formulas_get_one_message():
    assert "does not exist" in refusal("fit absent.csv 'y ~ x'")
    assert "Cannot read the formula" in refusal("fit six.csv 'y ~ x +'")
    assert "not a linbayes model" in refusal("predict six.csv six.csv")
    for name in ("bad.xlsx", "bad.parquet", "bad.csv"):
        Path(name).write_bytes(bytes(range(256)))
        assert name in refusal(f"fit {name} 'y ~ x'")


@pytest.mark.parametrize(
    ("text", "option"),
    [
        (SIX.replace("y\n", "y\nmg,,,kg\n"), "--skip 2"),
        (SIX.replace("5.2", "no data"), "--missing 'no data'"),
        (SIX.replace("5,0,c", "5,0,Total"), "--skip none"),
        ("x;y\n1,234;1\n2,345;3\n4,111;4\n", "--decimal ','"),
        ("x,y\n01/02/2021,1\n03/04/2021,3\n05/06/2021,4\n", "--no-dayfirst"),
    ],
)
def test_a_message_names_the_option_that_settles_it(text, option):
    Path("odd.csv").write_text(text)
    assert option in refusal("fit odd.csv 'y ~ x'")
    run(f"fit odd.csv 'y ~ x' {option}")


def test_plot():
    run("fit six.csv 'y ~ x' --plot weights.png")
    assert Path("weights.png").read_bytes().startswith(b"\x89PNG")


def test_predict_writes_every_row_as_it_came(monkeypatch):
    run(f"fit six.csv 'y ~ x + g' {KNOWN} --save fit.nc")
    monkeypatch.setattr(file_text, "CHUNK_CHARACTERS", 8)
    Path("new.csv").write_text("id;G;X\n007;c;2,0\n008;a;NA\n009;b;2\n")
    result = run("predict fit.nc new.csv")
    rows = pd.read_csv(io.StringIO(result.stdout), dtype={"id": str})
    assert list(rows) == ["id", "G", "X", "mean", "sd", "eti89_lb", "eti89_ub"]
    assert list(rows.id) == ["007", "008", "009"]
    expected = [[5.207382, 0.639039], [np.nan, np.nan], [5.002990, 0.612598]]
    assert_allclose(rows[["mean", "sd"]], expected, atol=1e-6)
    assert "1 of 3 rows" in result.stderr


def test_predict_options():
    run(f"fit six.csv 'y ~ x' {KNOWN} --save fit.nc")
    Path("new.csv").write_text("x,mean\n3,4\n")
    run("predict fit.nc new.csv -o line.csv --no-noise")
    run("predict fit.nc new.csv -o row.csv --weights mean")
    line, row = pd.read_csv("line.csv").iloc[0], pd.read_csv("row.csv").iloc[0]
    assert (row["mean"], row.predicted_mean) == pytest.approx((4, 7.050522))
    assert row.predicted_sd**2 - line.predicted_sd**2 == pytest.approx(0.5**2 / 4)


def test_predict_harms_no_file():
    run("fit six.csv 'y ~ g' --save fit.nc")
    Path("new.csv").write_text("g\nd\n")
    Path("empty.csv").write_text("g\n")
    assert "is an input" in refusal("predict fit.nc six.csv -o ./six.csv")
    assert "is an input" in refusal("predict fit.nc six.csv -o fit.nc")
    assert "'d' in row 2" in refusal("predict fit.nc new.csv -o six.csv")
    assert "no rows" in refusal("predict fit.nc empty.csv -o six.csv")
    assert "writes CSV" in refusal("predict fit.nc six.csv -o out.xlsx")
    assert Path("six.csv").read_text() == SIX
    assert len(list(Path().iterdir())) == 4


def test_a_users_text_stays_text():
    cells = ["=1+1", "\t@SUM(A1)", "-2+3", "-1.5e3", "\x1b[2Jred", "two\nlines, é"]
    table = pd.read_csv("six.csv").assign(**{"+note": cells}, g=["\x1b[31m", "\x1b[32m"] * 3)
    table.to_csv("text.csv", index=False)
    outputs = [
        CliRunner().invoke(main, shlex.split(line), color=True).output
        for line in (
            "fit text.csv 'y ~ x + g' --save fit.nc",
            "fit text.csv '\x1b[31m ~ x'",
            "predict fit.nc text.csv",
        )
    ]
    assert all("\x1b" not in text and r"\x1b" in text for text in outputs)
    written = [row[4] for row in csv.reader(io.StringIO(outputs[-1]))]
    assert written == [
        "'+note",
        "'=1+1",
        "'\t@SUM(A1)",
        "'-2+3",
        "-1.5e3",
        r"\x1b[2Jred",
        cells[-1],
    ]


def test_compare():
    models = run_json(f"compare six.csv 'y ~ x + z' 'y ~ x' {KNOWN}")["models"]
    assert list(models) == ["y ~ x", "y ~ x + z"]
    assert models["y ~ x + z"]["log_bayes_factor"] == pytest.approx(-2.321853, abs=1e-6)
    assert models["y ~ x"]["elpd"] == pytest.approx(-2.973599, abs=1e-6)
    text = run("compare six.csv 'y ~ x' 'y ~ x + (1|g)' --group-sd 1 --no-loo").stdout
    assert "y ~ x + (1|g)" in text
    assert "elpd" not in text
    Path("gap.csv").write_text(SIX.replace("1,0,b", "1,,b"))
    assert "different rows" in refusal("compare gap.csv 'y ~ x' 'y ~ x + z'")


@pytest.mark.parametrize(
    ("n", "shift", "verdict", "status"),
    [(1000, 0, "pass", 0), (1000, 0.1, "fail", 1), (50, 0, "inconclusive", 3)],
)
def test_each_verdict_has_its_own_status(n, shift, verdict, status):
    model = lb.Regression("y ~ x", "six.csv", prior=lb.Isotropic(2), sigma=0.5)
    draws = model.exact().draw(n, chains=4, seed=0).posterior.to_dataset()
    (draws.rename(w="beta") + shift).to_netcdf("draws.nc", group="posterior")
    line = f"validate six.csv 'y ~ x' {KNOWN} --draws draws.nc --level 1e-4"
    assert run(f"{line} --name beta=w", status).stdout.endswith(f"verdict: {verdict}\n")
    result = run_json(f"{line} --name beta=w", status)
    assert result["verdict"] == verdict
    assert result["parameters"]["x"]["exact_mean"] == pytest.approx(2.021582, abs=1e-6)


@pytest.mark.parametrize(("failure", "verdict"), [(None, "pass"), (not_converged(), "consistent")])
def test_validate_integrates_once(failure, verdict):
    model = lb.Regression("y ~ x", "six.csv", prior=lb.Isotropic(2), sigma=lb.HalfNormal(1))
    draws = model.exact().draw(1000, chains=4, seed=0)
    draws.posterior.to_dataset().to_netcdf("draws.nc", group="posterior")
    line = "validate six.csv 'y ~ x' --prior 'Isotropic(2)' --sigma 'HalfNormal(1)'"
    with patch.object(
        choice, "product_rule", wraps=choice.product_rule, side_effect=failure
    ) as rule:
        assert run_json(f"{line} --draws draws.nc --tolerance 0.02")["verdict"] == verdict
    assert rule.call_count == 1


def test_validate_refuses_what_it_would_ignore():
    assert "netCDF" in refusal("validate six.csv 'y ~ x' --draws six.csv")
    assert "nothing is sampled" in refusal("validate six.csv 'y ~ x' --draws six.csv --seed 1")
    assert "--draws" in refusal("validate six.csv 'y ~ x' --name beta=w")


def test_a_crash_is_not_taken_for_a_verdict(monkeypatch):
    monkeypatch.setattr(lb.Regression, "sample", lambda self: 1 / 0)
    assert "ZeroDivisionError" in run("validate six.csv 'y ~ x'", status=4).stderr


@pytest.mark.parametrize(
    ("line", "absent"),
    [
        ("fit --help", "numpy pandas"),
        ("fit six.csv y~x+g", "xarray h5py pymc arviz numba matplotlib tqdm dask scipy.stats"),
    ],
)
def test_nothing_needless_is_imported(line, absent):
    command = [sys.executable, "-X", "importtime", "-m", "linbayes", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {entry.rpartition("|")[2].strip() for entry in log.splitlines()}
    assert "click" in imported
    assert not imported & set(absent.split())


def test_the_manuals_examples_run():
    """This is also the test of validate with sampling."""
    Path("penguins.csv").write_bytes((ROOT / "notebooks/data/penguins.csv").read_bytes())
    page = (ROOT / "docs/command-line.md").read_text(encoding="utf-8").replace("\\\n", "")
    lines = re.findall(r"^linbayes (.*)", "".join(re.findall(r"```sh\n(.*?)```", page, re.S)), re.M)
    assert {line.split()[0] for line in lines} == set(main.commands)
    for line in lines:
        assert run(line).stdout or Path("predicted.csv").exists()


def test_correlated_effects_take_their_prior_and_a_tolerance():
    rng, g = np.random.default_rng(0), np.arange(40) % 5
    data = pd.DataFrame({"g": g, "x": rng.normal(size=40), "y": g + rng.normal(size=40)})
    data.to_parquet("groups.parquet")
    options = "--group-corr 'LKJ(4)' --group-sd 1 --tolerance 0.05"
    model = lb.Regression("y ~ (x|g)", data, group_corr=lb.LKJ(4), group_sd=1)
    expected = model.exact(tolerance=0.05)
    result = run_json(f"fit groups.parquet 'y ~ (x|g)' {options} --save fit.nc")
    assert_allclose([p["sd"] for p in result["parameters"].values()], expected.summary()["sd"])
    assert lb.load("fit.nc").internals.tolerance == 0.05
    formulas = "'y ~ (x|g)' 'y ~ (1|g)' 'y ~ x'"
    table = run_json(f"compare groups.parquet {formulas} --no-loo {options}")["models"]
    assert table["y ~ (x|g)"]["log_evidence"] == pytest.approx(expected.log_evidence)


@pytest.mark.parametrize("command", ["fit", "compare", "validate"])
def test_a_tolerance_must_be_positive(command):
    assert "tolerance" in refusal(f"{command} six.csv 'y ~ x' --tolerance 0")


def test_a_message_spells_how_to_ignore_a_variable():
    draws = lb.Regression("y ~ x", "six.csv").exact().draw(500, chains=4, seed=0)
    draws["posterior"].to_dataset().rename(sigma="lp").to_netcdf("draws.nc", engine="h5netcdf")
    line = "validate six.csv 'y ~ x' --draws draws.nc"
    assert "ignore it with --name lp=." in refusal(line)
    assert list(run_json(f"{line} --name lp=")["parameters"]) == ["Intercept", "x"]


def test_too_little_memory_is_one_message(monkeypatch):
    def exhaust(*_, **__):
        raise MemoryError("Unable to allocate 75 GiB")

    monkeypatch.setattr(lb.Regression, "exact", exhaust)
    message = run("fit six.csv 'y ~ x'", status=4).stderr
    assert message.startswith("Error: There is not enough memory. Unable to allocate 75 GiB.")
    assert message.count("\n") == 1
