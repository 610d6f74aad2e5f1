"""A file means what its data frame means, at the fit and afterwards, or it is an error."""

import bz2
import datetime as dt
import gzip
import io
import lzma
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import dataset, parquet

import linbayes as lb
from linbayes.cli import main
from linbayes.models.design import from_formula, from_json

FRAME = pd.DataFrame({"y": [1.5, 2.5, 4.0, 3.0], "x": [1.0, 2.0, 4.0, 8.0], "g": [*"abab"]})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(content, name="data.csv", **options):
    Path(name).write_text(content, encoding="utf-8")
    return lb.read(name, **options)


def sheet(rows, merged=(), errors=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    for cell in errors:
        book.active[cell].data_type = "e"
    book.save("data.xlsx")
    return lb.read("data.xlsx")


def numbers(rows):
    """y beside X."""
    return np.vstack([np.column_stack([batch.y, batch.X]) for batch in rows.batches()])


def fitted(formula, data):
    return numbers(from_formula(formula, data)[1])


def saved(formula, data):
    return from_json(from_formula(formula, data)[0].to_json())


@pytest.mark.parametrize(
    "cells",
    [
        ["6.1 mg", "7.2 g", "8.0 kg"],
        ["12%", "9%", "3%"],
        [dt.time(14, 35), dt.time(9, 10), dt.time(7)],
        [dt.timedelta(hours=h) for h in (1.5, 30, 2)],
    ],
)
def test_a_quantity_in_a_file_is_no_category(cells):
    rows = [["y", "x"], *enumerate(cells)]
    for file in (sheet(rows), text("\n".join(f"{y};{x}" for y, x in rows))):
        with pytest.raises(ValueError, match=r"in row 2.*C\(x\)"):
            fitted("y ~ x", file)


def test_times_and_durations_in_parquet():
    spans = pd.to_timedelta([6, 12, 24, 48], "h")
    FRAME.assign(span=spans, time=[dt.time(h) for h in range(4)]).to_parquet("data.parquet")
    assert_array_equal(fitted("y ~ span", lb.read("data.parquet"))[:, 2], [0.25, 0.5, 1, 2])
    with pytest.raises(ValueError, match=r"in row 1.*C\(time\)"):
        fitted("y ~ time", lb.read("data.parquet"))


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([10, 2, 2, 3]),
        pd.Categorical([0.5, 0.1, 0.1, 2.0]),
        pd.Categorical([True, False, True, True]),
        pd.Categorical([*"abca"], categories=[*"cab"]),
    ],
)
def test_a_categorical_stays_one(column):
    frame = FRAME.assign(k=column)
    frame.to_parquet("data.parquet", row_group_size=2)
    frame.to_feather("data.feather")
    for data in (
        lb.read("data.parquet"),
        lb.read("data.feather"),
        parquet.read_table("data.parquet"),
    ):
        assert from_formula("y ~ k", data)[0].names == from_formula("y ~ k", frame)[0].names
        assert_array_equal(fitted("y ~ k", data), fitted("y ~ k", frame))


def test_a_stored_category_of_numbers_serves_a_fit_of_numbers():
    pd.DataFrame({"x": pd.Categorical([10, None, 2])}).to_parquet("data.parquet")
    assert_array_equal(saved("y ~ 0 + x", FRAME).encode(lb.read("data.parquet"))[0].X, [[10], [2]])


def test_an_arrow_dictionary_of_numbers_stays_a_category():
    parquet.write_table(pa.table({"y": [1, 2], "k": pa.array([7, 3]).dictionary_encode()}), "k.pq")
    assert from_formula("y ~ k", lb.read("k.pq"))[0].names == ("Intercept", "k[T.7]")


def test_numbers_as_levels_sort_as_numbers():
    frame = pd.DataFrame({"y": [1, 2, 3], "x": [10, 1e-05, 2]})
    expected = from_formula("y ~ C(x)", frame)[0].names
    for file in (sheet([["y", "x"], *frame.to_numpy().tolist()]), text(frame.to_csv())):
        assert from_formula("y ~ C(x)", file)[0].names == expected
    grouped = from_formula("y ~ (1|x)", text("y;x\n1;1.200,5\n2;300\n3;+2\n"))[0]
    assert grouped.groupings[0].levels == (2, 300, 1200.5)
    codes = from_formula("y ~ (1|x)", text("y,x\n1,10.100.200\n2,10.100.201\n"))[0]
    assert codes.groupings[0].levels == ("10.100.200", "10.100.201")


GERMAN = "y;x;day\n1;1.200,5;13.04.2021\n2;900;14.04.2021\n"


@pytest.mark.parametrize("later", ["y;x;day", "y,x,day", "y\tx\tday"])
def test_a_fit_remembers_its_conventions(later):
    design = saved("y ~ 0 + x + day", text(GERMAN))
    file = text(later + "\n" + later[1].join(["3", "2.500", "01.05.2021"]), "later.csv")
    assert_array_equal(design.encode(file)[0].X, [[2500, 18]])
    assert_array_equal(numbers(design.extend(file)[1]), [[3, 2500, 18]])


def test_an_option_or_the_file_itself_overrules_what_is_remembered():
    design = saved("y ~ 0 + x + day", text(GERMAN))
    file = text("x,day\n2.500,05/01/2021\n", decimal=".", dayfirst=False)
    assert_array_equal(design.encode(file)[0].X, [[2.5, 18]])
    file = text("x,day\n2.500,05/01/2021\n0.5,04/13/2021\n")
    assert_array_equal(design.encode(file)[0].X, [[2.5, 18], [0.5, 0]])


def test_options_and_the_conventions_of_an_update_are_remembered_too():
    design = saved("y ~ 0 + x", FRAME).extend(text("y;x\n1;5\n", decimal=",", missing="-999"))[0]
    batch, complete, _ = design.encode(text("x\n2.500\n-999\n"))
    assert (batch.X.tolist(), list(complete)) == ([[2500]], [True, False])


def test_damaged_conventions_are_refused():
    record = from_formula("y ~ x", text(GERMAN))[0].to_json()
    with pytest.raises(ValueError, match=r"damaged.*conventions"):
        from_json(record.replace('"x": ","', '"x": ";"'))


def test_the_command_predicts_with_the_fits_conventions_levels_and_weights():
    data = FRAME.assign(g=["NA", "EU"] * 2, w=[1.0, 2, 3, 4])
    german = text("y;x;g;w\n1;1.200,5;EU;1\n")
    posterior = lb.Regression("y ~ x + g", data, weights="w").update(german).exact()
    posterior.save("fit.nc")
    file = text("x,g,w\n2.500,NA,1.000\n")
    result = CliRunner().invoke(main, ["predict", "fit.nc", "data.csv"], catch_exceptions=False)
    expected = posterior.predict({"x": 2500, "g": "NA", "w": 1000}).summary()[["mean", "sd"]]
    assert_allclose(pd.read_csv(io.StringIO(result.stdout))[["mean", "sd"]], expected)
    assert_allclose(posterior.predict(file).summary()[["mean", "sd"]], expected)


@pytest.mark.parametrize("sep", ["\t", "|", ","])
def test_a_point_that_may_separate_thousands_is_an_error(sep):
    content = "y,x\n1,850\n2,950\n3,1.050\n".replace(",", sep)
    with pytest.raises(ValueError, match=r"'1.050' in row 4.*decimal="):
        fitted("y ~ x", text(content))
    assert_array_equal(fitted("y ~ x", text(content, decimal=","))[:, 2], [850, 950, 1050])


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("y,x,z\n1,2,3\n4,6\n7,8,9\n", 3),
        ("y,x,note\n1,2,\n3,1,200,\n5,6,a\n", 3),
        ("y,x,a,b\n1,2,,\n3,1,200,,\n5,6,,\n", 3),
        ("y,x,\n1,2\n3,1,200\n5,6\n", 3),
        ("y,x,z\n1,2,3,\n4,6,\n7,8,9,\n", 3),
        ("y,x,note\n1,1.5,2,\n2,2.5,3,a\n", 3),
        ("y,x,z\n1,2\n3,4\n", 2),
    ],
)
def test_a_row_that_does_not_line_up_is_an_error(content, row):
    with pytest.raises(ValueError, match=rf"Row {row} .* cells, but the header.*skip=\[{row}\]"):
        fitted("y ~ x", text(content))


@pytest.mark.parametrize(
    ("content", "skip"),
    [
        ("y,x\n1,2,\n3,4,\n", None),
        ("y,x\n1,2,\n3,4,\n,,,,\n", None),
        ("y,x,\n1,2\n3,4\n", None),
        ("y,x\n1,2\n3,4\nSources: a, b, c\n", [4]),
    ],
)
def test_a_ragged_end_that_shifts_nothing_is_read(content, skip):
    assert_array_equal(fitted("y ~ x", text(content, skip=skip)), [[1, 1, 2], [3, 1, 4]])


def test_a_merged_label_holds_for_each_of_its_rows():
    rows = [["g", "x", "y"], [], ["a", 5, 1], [None, None, 2], ["b", 7, 3], [None, None, 4]]
    file = sheet(rows, ["A1:A2", "B1:B2", "C1:C2", "A3:A4", "A5:A6", "B3:B4", "B5:B6"])
    expected = [[1, 1, 5, 0], [2, 1, 5, 0], [3, 1, 7, 1], [4, 1, 7, 1]]
    assert_array_equal(fitted("y ~ x + g", file), expected)
    assert saved("y ~ g", FRAME).encode(file)[1].all()


def test_a_merged_response_counts_once():
    rows = [["y", "x", "note"], [1, 5, "p"], [None, None, "q"], [2, 7, "r"]]
    assert_array_equal(fitted("y ~ x", sheet(rows, ["A2:A3", "B2:B3"])), [[1, 1, 5], [2, 1, 7]])


def test_a_merged_label_in_an_open_document():
    def cell(value, span=1):
        return (
            f'<table:table-cell office:value-type="string" table:number-rows-spanned="{span}">'
            f"<text:p>{value}</text:p></table:table-cell>"
        )

    rows = [cell("y") + cell("g"), cell(1) + cell("a", 2), cell(2) + "<table:covered-table-cell/>"]
    rows.append(cell(3) + cell("b"))
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile("data.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="s">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert_array_equal(fitted("y ~ g", lb.read("data.ods")), [[1, 1, 0], [2, 1, 0], [3, 1, 1]])


@pytest.mark.parametrize("error", ["#BUSY!", "#WERT!", "#¡VALOR!", "#FIELD!"])
@pytest.mark.parametrize("term", ["g", "C(g)", "(1|g)"])
def test_an_error_cell_is_no_level(error, term):
    rows = [["y", "g"], [1, "a"], [2, error], [3, "b"]]
    for file in (sheet(rows, errors=["B3"]), text("\n".join(f"{y},{g}" for y, g in rows))):
        with pytest.raises(ValueError, match=f"'{error}' in row 3, which is a spreadsheet's error"):
            fitted(f"y ~ {term}", file)


def test_a_sheet_says_which_cells_are_errors():
    with pytest.raises(ValueError, match="'#ODD' in row 3, which is a spreadsheet's error"):
        fitted("y ~ g", sheet([["y", "g"], [1, "a"], [2, "#ODD"]], errors=["B3"]))


@pytest.mark.parametrize("level", ["NA", "null", "N/A", "Leeds "])
@pytest.mark.parametrize("term", ["g", "C(g)", "(1|g)", "(1|g:h)"])
def test_a_fitted_level_is_read_as_that_level(level, term):
    frame = FRAME.assign(g=[level, "EU"] * 2, h="k")
    design, file = saved(f"y ~ {term}", frame), text(frame.to_csv().replace("Leeds ", "Leeds"))
    (batch, complete, _), expected = design.encode(file), design.encode(frame)[0]
    assert complete.all()
    assert_array_equal(batch.X, expected.X)
    assert [list(g.codes) for g in batch.groups] == [list(g.codes) for g in expected.groups]
    assert len(numbers(design.extend(file)[1])) == 4


def test_a_fitted_level_is_no_row_of_totals():
    design = saved("y ~ g", FRAME.assign(g=["average", "good"] * 2))
    assert_array_equal(design.encode(text("g\ngood\naverage\n"))[0].X, [[1, 1], [1, 0]])


def test_the_formula_can_name_such_a_level_and_an_option_can_unname_it():
    content = "y,g\n1,NA\n2,EU\n3,\n"
    assert_array_equal(fitted("y ~ 0 + I(g == 'NA')", text(content)), [[1, 1], [2, 0]])
    design, rows = from_formula("y ~ C(g, levels=['EU', 'NA'])", text(content))
    assert_array_equal(numbers(rows), [[1, 1, 1], [2, 1, 0]])
    assert list(design.encode(text(content, missing="NA"))[1]) == [False, True, False]


@pytest.mark.parametrize(
    ("content", "skip", "rows"),
    [
        ("n,y,x\n,kg,m\na,1,2\nTotal,1,2\n", [2], "2, 4"),
        ("n,y,x\na,1,2\nTotal,1,2\nMean,1,2\n", None, "3"),
        ("n,y,x\na,1,2\nSubtotal,1,2\nb,3,4\nSubtotal,3,4\n", None, "3, 5"),
    ],
)
def test_totals_are_never_fitted_unasked(content, skip, rows):
    with pytest.raises(ValueError, match=rf"looks like a summary.*skip=\[{rows}\]"):
        fitted("y ~ x", text(content, skip=skip))


def test_an_old_date_does_not_wrap_round():
    days = pa.array([dt.datetime(1500, 1, 1), dt.datetime(1500, 1, 3)])
    data = pa.table({"y": [1, 2], "day": days})
    parquet.write_table(data, "data.parquet", use_deprecated_int96_timestamps=True)
    design, rows = from_formula("y ~ day", lb.read("data.parquet"))
    assert design.notes == ("day is counted in days since 1500-01-01.",)
    assert_array_equal(numbers(rows)[:, 2], [0, 2])


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv.gz", lambda path: path.write_bytes(gzip.compress(FRAME.to_csv().encode()))),
        ("a.csv.bz2", lambda path: path.write_bytes(bz2.compress(FRAME.to_csv().encode()))),
        ("a.CSV.XZ", lambda path: path.write_bytes(lzma.compress(FRAME.to_csv().encode()))),
        ("a.csv.zst", lambda path: path.write_bytes(pa.compress(FRAME.to_csv().encode(), "zstd"))),
        ("a.feather", FRAME.to_feather),
        ("a.dta", FRAME.to_stata),
    ],
)
def test_other_formats(name, write):
    write(Path(name))
    assert_array_equal(fitted("y ~ x + g", lb.read(name)), fitted("y ~ x + g", FRAME))
    Path(name).write_text("y,x,g\n")
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        fitted("y ~ x + g", lb.read(name))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.zip", "a zip archive"),
        ("a.tar.gz", "an archive"),
        ("a.sav", "SPSS"),
        ("a.json", "JSON"),
        ("a.xlsx.gz", "a compressed .xlsx file"),
        ("a.xlsb", "cannot be read as a workbook"),
        ("a.bin", "not text at all"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, cause):
    Path(name).write_bytes(b"\xff\x00")
    with pytest.raises(ValueError, match=cause):
        fitted("y ~ x", lb.read(name))


@pytest.mark.parametrize("option", [{"missing": ["-999"]}, {"skip": [2]}])
def test_an_option_that_parquet_cannot_obey_is_refused(option):
    FRAME.to_parquet("data.parquet")
    with pytest.raises(ValueError, match="for text files and workbooks"):
        lb.read("data.parquet", **option)


def test_an_arrow_dataset_is_a_stream():
    FRAME.to_parquet("parts", partition_cols=["g"])
    data = dataset.dataset("parts", partitioning="hive")
    assert_array_equal(fitted("y ~ .", data), fitted("y ~ .", FRAME.sort_values("g")))
    with pytest.raises(ValueError, match="no column 'z'"):
        fitted("y ~ z", data)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ offset(x) + (1|g)"])
def test_a_prediction_can_be_pickled(formula):
    posterior = lb.Regression(formula, FRAME).exact()
    for prediction in (posterior.predict(FRAME), posterior.contrast({"Intercept": 1})):
        expected = prediction.summary()
        assert_array_equal(pickle.loads(pickle.dumps(prediction)).summary(), expected)


def test_printing_to_a_narrow_encoding(monkeypatch):
    model = lb.Regression("y ~ g", FRAME.assign(g=["Bath", "Łódź"] * 2), prior=lb.GPrior(4))
    output = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", output)
    print(model, model.exact(), model.exact().summary())
    printed = output.buffer.getvalue().decode("cp1252")
    assert "\\u1d40" in printed
    assert "g[T.\\u0141ód\\u017a]" in printed


def test_the_command_prints_to_a_narrow_encoding():
    text(FRAME.assign(g=["Bath", "Łódź"] * 2).to_csv())
    result = CliRunner(charset="cp1252").invoke(main, ["fit", "data.csv", "y ~ g"])
    assert result.exit_code == 0
    assert "g[T.\\u0141ód\\u017a]" in result.stdout


def test_a_later_file_whose_codes_lost_their_zeros_has_the_same_groups():
    first = lb.Regression("y ~ (1|id)", text("y,id\n1,007\n2,08\n4,008\n3,12\n5,012\n"))
    later = first.update(text("y,id\n2,7\n3,8\n1,12\n", "later.csv"))
    # 8 could be either of two codes, and 12 is one of its own.
    assert later.coef_names == (*first.coef_names, "1|id[8]")
    ids = [later.coef_names[1 + j] for j in later.X[5:, 1:].argmax(axis=1)]
    assert ids == ["1|id[007]", "1|id[8]", "1|id[12]"]
