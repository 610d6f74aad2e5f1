"""The command's files of relations, as people save them."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from related_models import CASES, LEVELS, PAIRS, PARENTS, kinship, table

import linbayes as lb
from linbayes.cli import main

KNOWN = "--prior 'Isotropic(2)' --sigma 0.5 --group-sd 0.4"
A = kinship()
NUMBER = dict(zip(LEVELS, range(1, 9), strict=True))

#: The first pair is listed once, and is a set of its own.
EDGES = pd.DataFrame(sorted(PAIRS[1:], key=lambda pair: pair != ("e", "f")), columns=["from", "to"])
FAMILY = pd.DataFrame(PARENTS, columns=["id", "sire", "dam"]).replace({0: None})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().assign(n=lambda d: d.g.map(NUMBER)).to_csv("rows.csv", index=False)


def run(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def fit(option, text, column="g", status=0, more=""):
    if text is not None:
        Path("r.csv").write_bytes(text.encode())
    given = option if "=" in option else f"{option} {column}=r.csv"
    return run(f"fit rows.csv 'y ~ x + (1|{column})' {given} {KNOWN} {more} --json", status)


def assert_is(name, result):
    expected = CASES[name].known().exact().log_evidence
    assert json.loads(result.stdout)["log_evidence"] == pytest.approx(expected, abs=1e-9)


def as_r_writes(frame, sep=","):
    """With quoted names for the rows; by write.csv, or with a space by write.table."""
    text = frame.to_csv(sep=sep, quoting=2).replace(f'{sep}""', f"{sep}NA")
    return text.removeprefix('"" ')


@pytest.mark.parametrize(
    "text",
    [
        A.to_csv(),
        as_r_writes(A),
        as_r_writes(A, " "),
        A.iloc[::-1].to_csv(index_label="species", sep="\t"),
        A.to_csv(index=False),
        A.to_csv(header=False),
        "\ufeff" + A.to_csv(sep=";", decimal=",", lineterminator="\r\n"),
        f"Kinship, by hand\n\n{A.to_csv()}\nSource: the stud book\n",
        A.to_string(),
    ],
)
def test_a_matrix(text):
    assert_is("matrix", fit("--matrix", text))


def spellings(frame):
    numbered = frame.replace(NUMBER).astype(float)
    return [
        (frame.to_csv(index=False), "g"),
        (frame.to_csv(index=False, header=False), "g"),
        (frame.to_csv(), "g"),
        (as_r_writes(frame), "g"),
        (as_r_writes(frame, " "), "g"),
        (f"A title\n\n{frame.to_csv(index=False, sep=';')};;\n", "g"),
        (numbered.to_csv(index=False), "n"),
        (numbered.fillna(0).astype(int).to_csv(index=False, header=False, sep=" "), "n"),
        (numbered.set_axis(range(frame.shape[1]), axis=1).to_csv(), "n"),
    ]


@pytest.mark.parametrize(("text", "column"), spellings(EDGES))
def test_neighbours(text, column):
    result = fit("--neighbours", text, column)
    assert_is("areas", result)
    assert "r.csv is read as Neighbours(6 pairs of 8 levels)" in result.stderr


@pytest.mark.parametrize(("text", "column"), spellings(FAMILY))
def test_a_pedigree(text, column):
    result = fit("--pedigree", text, column)
    assert_is("pedigree", result)
    assert "r.csv is read as Pedigree(8 individuals)" in result.stderr


@pytest.mark.parametrize("form", ["{:.0e}", "{:,}", "{},0", "{:_}"])
def test_parents_written_as_other_numbers_are_the_same_individuals(form):
    large = {level: 100_000 * number for level, number in NUMBER.items()}
    table().assign(n=lambda d: d.g.map(large)).to_csv("rows.csv", index=False)
    written = {level: form.format(number).replace("_", ".") for level, number in large.items()}
    family = FAMILY.replace(written).assign(id=FAMILY.id.map(large))
    assert_is("pedigree", fit("--pedigree", family.to_csv(index=False, sep=";"), "n"))


def test_a_parent_that_could_be_either_of_two_individuals_needs_the_decimal_mark():
    ids = {level: 1000 * number for level, number in NUMBER.items()} | {LEVELS[-1]: 1}
    table().assign(n=lambda d: d.g.map(ids)).to_csv("rows.csv", index=False)
    family = FAMILY.replace(ids | {LEVELS[0]: "1.000"}).assign(id=FAMILY.id.map(ids))
    text = family.to_csv(index=False, sep=";")
    assert "'1.000' could be 1 or 1000" in fit("--pedigree", text, "n", status=2).stderr
    table().assign(n=lambda d: d.g.map(ids)).to_csv("rows.csv", index=False, sep=";", decimal=",")
    assert_is("pedigree", fit("--pedigree", text, "n", more="--decimal ,"))


def test_workbooks_and_parquet():
    A.to_parquet("a.parquet")
    assert_is("matrix", fit("--matrix g=a.parquet", None))
    A.to_excel("a.xlsx", startrow=2, startcol=1)
    assert_is("matrix", fit("--matrix g=a.xlsx", None))
    FAMILY.replace(NUMBER).to_excel("family.xlsx", index=False)
    assert_is("pedigree", fit("--pedigree n=family.xlsx", None, "n"))


def test_the_decimal_mark_of_the_data_settles_only_a_doubt():
    table().to_csv("rows.csv", index=False, sep=";", decimal=",")
    assert_is("matrix", fit("--matrix", A.to_csv(), more="--decimal ,"))


def test_the_spelling_of_a_gap_carries_over():
    text = FAMILY.fillna("wild").to_csv(index=False)
    assert "r.csv: Both parents of 'a' are 'wild'" in fit("--pedigree", text, status=2).stderr
    assert_is("pedigree", fit("--pedigree", text, more="--missing wild"))


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("--matrix", A.to_csv(index=False, header=False), "must hold the same labels"),
        ("--matrix", EDGES.to_csv(index=False), "Pairs of levels go in --neighbours"),
        ("--matrix", A.to_csv().replace("0.0", "?", 1), "r.csv: The matrix needs a number"),
        ("--matrix", A.iloc[1:, 1:].to_csv(), "g has 'a', which --matrix, --neighbours or"),
        ("--matrix", ";a;b\na;2,000;1,000\nb;1,000;2,000", "Pass --decimal '.' or --decimal ','"),
        ("--matrix", "", "0 rows"),
        ("--matrix", A.iloc[:, 1:].to_csv(), "9 rows of 8 cells"),
        ("--neighbours", "", "No row of r.csv names a level"),
        ("--neighbours", A.to_csv(), "must have just 2 columns, but row 2 has 9"),
        ("--neighbours", "0,1\n1,2\n2,3\n", "could be levels or the columns' numbers"),
        ("--neighbours", 'a,b\n"b,c\nc,d\n', "Row 2 of r.csv opens a quote"),
        ("--pedigree", EDGES.to_csv(index=False), "must have just 3 columns"),
        ("--pedigree", FAMILY.assign(sex=1).to_csv(index=False), "must have just 3 columns"),
        ("--pedigree", "a,b,0\nb,a,0\n", "r.csv: The pedigree has a loop"),
        ("--pedigree g=absent.csv", None, "absent.csv does not exist"),
        ("--pedigree id=r.csv", "1,0,0\n", "names 'id', but takes the column"),
        ("--pedigree =r.csv", None, "write the grouping's column, = and a file"),
        ("--matrix g=r.csv --pedigree g=r.csv", A.to_csv(), "g is given two files"),
        ("--matrix g=r.csv --save r.csv", A.to_csv(), "r.csv is an input"),
    ],
)
def test_refusals(option, text, message):
    assert message in fit(option, text, status=2).stderr


def test_a_saved_fit_needs_no_file_to_predict_a_level_with_no_rows():
    fit("--pedigree", FAMILY.to_csv(index=False), more="--save fit.nc")
    Path("r.csv").write_text("g,x\nh,1\n")
    found = float(run("predict fit.nc r.csv").stdout.splitlines()[1].split(",")[2])
    expected = CASES["pedigree"].known().exact().predict({"g": ["h"], "x": [1]}).mean
    assert found == pytest.approx(expected.item())


def test_compare_gives_each_formula_the_options_that_it_can_use():
    EDGES.to_csv("r.csv", index=False)
    names = {f"y ~ x + {CASES[name].terms}": name for name in ("walk", "map", "areas")}
    options = f"{KNOWN} --length 3 --neighbours g=r.csv --no-loo --json"
    found = json.loads(run(f"compare rows.csv 'y ~ x' {shlex.join(names)} {options}").stdout)
    for formula, name in names.items():
        expected = CASES[name].known().exact().log_evidence
        assert found["models"][formula]["log_evidence"] == pytest.approx(expected)


def test_a_series_of_dates_is_fitted_and_forecast():
    data = table().assign(t=lambda d: pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * d.t, "D"))
    data.to_csv("rows.csv", index=False)
    result = run(f"fit rows.csv 'y ~ rw(t) + season(t, 4)' {KNOWN} --save fit.nc")
    assert "a step is 7 days" in result.stderr
    assert "rw(t): 27 effects, with --var-name 'rw(t)'" in result.stdout
    Path("next.csv").write_text("t\n2020-12-30\n")
    found = float(run("predict fit.nc next.csv").stdout.splitlines()[1].split(",")[1])
    expected = lb.load("fit.nc").predict({"t": [pd.Timestamp("2020-12-30")]}).mean
    assert found == pytest.approx(expected.item())
    assert "give --length beside" in run("fit rows.csv 'y ~ gp(t, length=2)'", 2).stderr
