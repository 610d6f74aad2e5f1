"""Files as people save them give the clean table's numbers, or a message with the way out."""

import datetime as dt
import pickle

import numpy as np
import openpyxl
import pandas as pd
import pytest
from marks import long_for
from numpy.testing import assert_allclose, assert_array_equal

from linbayes.files import read
from linbayes.files import text as file_text
from linbayes.models.design import from_arrays, from_formula

CLEAN = "y,x,g\n1.5,1200,a\n-2.25,,b\n3,3400.5,b\n4,5,a\n"
EXPECTED = [[1.5, 1, 1200, 0], [3, 1, 3400.5, 1], [4, 1, 5, 0]]


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8", **options):
        path = tmp_path / "data.csv"
        path.write_bytes(text.encode(encoding))
        return read(path, **options)

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(sheets, **options):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "data.xlsx")
        return read(tmp_path / "data.xlsx", **options)

    return write


@pytest.fixture(params=["whole", "line by line"])
def chunking(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(file_text, "CHUNK_CHARACTERS", 1)


def numbers(file, formula="y ~ x + g"):
    """y beside X."""
    rows = from_formula(formula, file)[1]
    return np.vstack([np.column_stack([batch.y, batch.X]) for batch in rows.batches()])


def lines(*cells, header="y,x"):
    return header + "\n" + "".join(f'{i},"{cell}"\n' for i, cell in enumerate(cells))


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\ny;x;g\n1,5;1.200;a\n−2,25;#N/A;b\n3;3.400,5;b\n4;5;a\n",
        'y,x,g\n1.5,"1,200",a\n-2.25,NA,b\n3,"3,400.5","b"\n+4,5e0, a \n',
        'y\nA "title, with x\n\n' + CLEAN.replace("y,x,g", " Y ,X\u00a0,G"),
        ",y,,x,g,\n,,,,,\n,1.5,,1200,a,\n\n,-2.25,,n/a,b,\n  \n,3,,3 400.5,b,\n,4,,5,a,\n,,\n",
        'y,g,x,note\n1.5,a,1200,"two\n\nlines"\n-2.25,b\n3,b,3400.5,5" pipe\n4,a,5,,,\n',
    ],
)
def test_untidy_files_give_the_clean_answer(text, save):
    file = save(text)
    assert_array_equal(numbers(file), EXPECTED)
    assert sum(batch.n_dropped for batch in from_formula("y ~ x + g", file)[1].batches()) == 1


def test_the_dot_skips_unnamed_columns(save):
    file = save("Title\n,Y,x,g,\n0,1.5,1200,a,\n1,3,3400.5,b,\n2,4,5,a,\n")
    assert_array_equal(numbers(file, "y ~ ."), EXPECTED)


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize(
    ("text", "message", "option", "x"),
    [
        (lines("1,234", "5"), "'x'.*'1,234' in row 2.*decimal=", {"decimal": ","}, [1.234, 5]),
        (lines("5", "1,234"), "'x'.*'1,234' in row 3.*decimal=", {"decimal": "."}, [5, 1234]),
        ("y;x\n1;1.234\n2;5\n", "'x'.*'1.234' in row 2.*decimal=", {"decimal": ","}, [1234, 5]),
        ('y,x\n"1,5",1.234\n2,5\n', "'1.234' in row 2.*decimal=", {"decimal": ","}, [1234, 5]),
        ("y,x\nkg,cm\n1,2\n3,4\n", r"'y'.*'kg' in row 2.*skip=\[2\]", {"skip": [2]}, [2, 4]),
        (
            lines(1, "oops", 3),
            r"'x'.*'oops' in row 3.*missing=\['oops'\]",
            {"missing": "oops"},
            [1, 3],
        ),
        (lines(1, 2, "#DIV/0!"), "'x'.*'#DIV/0!' in row 4", {"missing": ["#DIV/0!"]}, [1, 2]),
        ("n,y,x\na,1,2\nTotal,1,2\n", r"'Total' in row 3.*skip=\[3\]", {"skip": [3]}, [2]),
        ("n,y,x\na,1,2\nTotal,1,3\n", r"skip=\[\]", {"skip": []}, [2, 3]),
        (
            lines("03/04/2021", "04/04/2021"),
            "'03/04/2021' in row 2.*dayfirst=",
            {"dayfirst": False},
            [0, 31],
        ),
        (lines("31/12/99", "1/1/00"), "'31/12/99' in row 2.*dayfirst=", {"dayfirst": True}, [0, 1]),
        ("y x\n1 2\n3  4\n", "no column 'y'.*sep=", {"sep": " "}, [2, 4]),
        ("y,x\nfirst,second\ny,x\n1,2\n", "'first' in row 2", {"header": 3}, [2]),
    ],
)
def test_an_error_names_the_option_that_settles_it(text, message, option, x, save):
    with pytest.raises(ValueError, match=message):
        numbers(save(text), "y ~ x")
    assert_allclose(numbers(save(text, **option), "y ~ x")[:, 2], x)


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize(
    ("text", "x"),
    [
        (lines("1.234", "5.678"), [1.234, 5.678]),
        ('y,x,ids\n1.5,1.234,"1,5"\n2,5,"2,7"\n', [1.234, 5]),
        (lines("1,234", "5,678", "0,5"), [1.234, 5.678, 0.5]),
        (lines("1.234", "5.678", "1.000,5"), [1234, 5678, 1000.5]),
        ("y;x;other\n1;1,234;\n2;5;0,5\n", [1.234, 5]),
        (lines("TRUE", "false", "", "True"), [1, 0, 1]),
        (lines("03/04/2021", "13/04/2021"), [0, 10]),
        (lines("03/04/2021", "03/14/2021 6:00 PM"), [0, 10.75]),
        ("y,x,other\n1,03.04.2021,\n2,04.04.2021,25.12.2021\n", [0, 1]),
        (lines("3 Apr 2021", "April 4, 2021", "2021/4/5", "06-APR-2021", "2021-04-07"), range(5)),
        (lines("2021-04-03T00:00Z", "2021-04-03 14:00:00+02:00"), [0, 0.5]),
    ],
)
def test_the_file_settles_what_it_can(text, x, save):
    assert_allclose(numbers(save(text), "y ~ x")[:, 2], x)


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y,x\n1,2\n3,4,5\n", "Row 3 .* has 3 cells"),
        ('y,x,n\n1,2,"open\n3,4,a\n5,6,b,\n', "Row 2 .* opens a quote"),
        ('y,x,n\n1,2,a\n3,4,"\n5,6,"\n', "Row 3 .* opens a quote"),
        ('y,x,n\n1,2,"a\nb"\n\n3,4,c\n3,oops,c\n', "'oops' in row 6"),
        (lines("1.5", "2.5", "3,5"), "'3,5' in row 4.*decimal='.'"),
        (lines("1", "inf"), "'x' is inf in row 3"),
        (lines("1.5", "2.5-", "3.5-"), "'2.5-' in row 3"),
        (lines("a", "b", "#REF!"), "'#REF!' in row 4"),
        (lines("13/04/2021", "04/14/2021"), "'04/14/2021' in row 3.*dayfirst=True"),
        (lines("2021-02-01", "2021-02-30"), "'2021-02-30' in row 3"),
        (lines("2021-02-01", "2021-02-02 10:00Z"), "time zone"),
        ("y,X, X\n1,2,3\n", "2 columns named 'x'"),
        ("y,z\n1,2\n", "no column 'x'.*'y', 'z'"),
        ("y,x\n", "no rows"),
        ("", "empty"),
    ],
)
def test_faults_name_their_place(text, message, save):
    with pytest.raises(ValueError, match=message):
        numbers(save(text), "y ~ x")


@pytest.mark.parametrize("chunk", long_for([2**8, 2**23], 2**23))
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_gaps_and_names_may_change_their_spelling_down_a_file(chunk, end, tmp_path, monkeypatch):
    monkeypatch.setattr(file_text, "CHUNK_CHARACTERS", chunk)
    monkeypatch.setattr(file_text, "_PIECE_CHARACTERS", 7)
    rng = np.random.default_rng(0)
    x, names = rng.integers(1, 99, 300) / 4, rng.choice(["Zürich", "São Paulo", "北京"], 300)
    absent, spaces = rng.random(300) < 0.2, rng.choice(["", " ", "\u00a0"], 300)
    gaps = np.repeat(["", "-99", "NA", "null", " n.a.", "NA"], 50)
    cells = np.where(absent, gaps, x.astype(str)), np.where(absent[::-1], "NA", names + spaces)
    rows = ["y,x,g", *(f'{i},{a},"{b}"' for i, (a, b) in enumerate(zip(*cells, strict=True)))]
    (path := tmp_path / "data.csv").write_bytes(end.join(rows).encode())
    file = read(path, missing=["-99"])
    for _ in range(2):
        table = pd.concat(file.tables(["x", "g"]))
        file = pickle.loads(pickle.dumps(file))
        assert_array_equal(table.index, np.arange(2, 302))
        assert_array_equal(table.x.astype(float), np.where(absent, np.nan, x))
        assert_array_equal(table.g.fillna("?"), np.where(absent[::-1], "?", names))


@pytest.mark.usefixtures("chunking")
def test_long_ids_stay_apart_whatever_the_gap(save):
    table = pd.concat(save(lines(2**53 + 1, "", "nan", 2**53)).tables(["x"]))
    assert table.x.dropna().tolist() == [2**53 + 1, 2**53]


def test_a_decimal_mark_far_below_the_first_rows_still_counts(save):
    first = "y;x\n" + "1;1.250\n" * 5000
    assert next(save(first + "2;0,5\n").tables(["x"])).x.iloc[0] == 1250
    with pytest.raises(ValueError, match="'0,5' in row 5003"):
        list(save(first.replace("1.250", "0.25\n1;1.250", 1) + "2;0,5\n").tables(["x"]))


def test_encoding_is_an_option(save):
    text = CLEAN.replace("b", "é")
    with pytest.raises(ValueError, match="encoding="):
        numbers(save(text, "cp1252"))
    file = read(save(text, "cp1252").path, encoding="cp1252")
    assert from_formula("y ~ g", file)[0].names == ("Intercept", "g[T.é]")


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["10", "2", "NA", "2.0"], (2, 10)),
        (["7", "007"], ("007", "7")),
        (["1", "2", "3+"], ("1", "2", "3+")),
        (["None", "low"], ("None", "low")),
        (["9007199254740993", "9007199254740992"], (9007199254740992, 9007199254740993)),
        (["13/01/2021", "02/02/2021"], ("2021-01-13", "2021-02-02")),
    ],
)
def test_levels_are_read_alike_at_fit_and_at_prediction(cells, levels, save):
    design, _ = from_formula("y ~ (1|x)", save(lines(*cells)))
    assert design.groupings[0].levels == levels
    assert design.encode(save(lines(cells[0])))[0].groups[0].codes[0] >= 0


def test_a_file_that_changes_is_read_anew(save):
    file = pickle.loads(pickle.dumps(save(CLEAN)))
    assert_array_equal(numbers(file), EXPECTED)
    file.path.write_text("g;x;y\na;1,5;2\nb;3;4\n")
    assert_array_equal(numbers(file), [[2, 1, 1.5, 0], [4, 1, 3, 1]])


def test_rows_come_back_as_they_were_written(save):
    file = save("Title\nID;X\n007; 1,50\n\n008;NA\n")
    ((table, text),) = file.tables_with_text(["x"])
    assert_array_equal(table.x, [1.5, np.nan])
    assert text.to_dict("index") == {3: {"ID": "007", "X": " 1,50"}, 5: {"ID": "008", "X": "NA"}}
    batch, mask, labels = from_arrays({"x": [1, 2]}, [1, 2])[0].encode(file)
    assert (batch.X.tolist(), list(mask), list(labels)) == ([[1.5]], [True, False], [3, 5])


def test_parquet(tmp_path):
    frame = pd.DataFrame({"Y": [1.5, -2.25, 3, 4], "x": [1200, None, 3400.5, 5], "g": [*"abba"]})
    frame.set_axis([9, 3, 5, 1]).to_parquet(tmp_path / "data.parquet", row_group_size=2)
    file = read(tmp_path / "data.parquet")
    assert_array_equal(numbers(file, "y ~ ."), EXPECTED)
    ((table, text),) = file.tables_with_text(["g"])
    assert (list(table.index), list(text.x)) == ([1, 2, 3, 4], ["1200", "", "3400.5", "5"])


def test_the_sheet_is_found_by_its_columns(workbook):
    rows = [
        ["Title"],
        [],
        [None, "Y", "x", "g"],
        [None, 1.5, 1200, "a"],
        [None, -2.25, "#N/A", "b"],
    ]
    rows += [[], [None, 3, "3400,5", "b"], [None, 4, 5, "a"]]
    assert_array_equal(numbers(workbook({"notes": [["y is mass"]], "data": rows})), EXPECTED)
    with pytest.raises(ValueError, match=r"'one', 'two'.*sheet='one'"):
        numbers(workbook({"one": rows[:4], "two": rows}))
    assert_array_equal(numbers(workbook({"one": rows[:4], "two": rows}, sheet="two")), EXPECTED)
    with pytest.raises(ValueError, match="no sheet 'three'"):
        numbers(workbook({"one": rows}, sheet="three"))


def test_a_sheets_error_cell_is_no_gap(workbook):
    with pytest.raises(ValueError, match=r"'x'.*'#DIV/0!' in row 3"):
        numbers(workbook({"data": [["y", "x"], [1, 2], [2, "#DIV/0!"], [3, 4]]}), "y ~ x")


def test_a_sheets_own_numbers_and_dates_have_no_locale(workbook):
    rows = [["y", "x"], [1.234, dt.date(2021, 4, 3)], ["2,5", dt.datetime(2021, 4, 5, 12)]]
    file = workbook({"data": rows}, decimal=",", dayfirst=True)
    assert_array_equal(numbers(file, "y ~ x"), [[1.234, 1, 0], [2.5, 1, 2.5]])


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_a_damaged_file(name, tmp_path):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        numbers(read(tmp_path / name))


@pytest.mark.parametrize(
    "option", [{"sep": ";;"}, {"decimal": ";"}, {"header": 0}, {"skip": ["a"]}, {"encoding": "?"}]
)
def test_wrong_options(option, save):
    with pytest.raises(ValueError, match=next(iter(option))):
        read(save(CLEAN).path, **option)


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        read(tmp_path / "absent.csv")
