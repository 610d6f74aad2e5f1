"""Row names never shift the columns, and a column of one currency or unit is its numbers."""

import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import linbayes as lb
from linbayes.cli import main
from linbayes.files import text as file_text
from linbayes.models.design import from_formula, from_json


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(content, name="data.csv", **options):
    Path(name).write_text(content, encoding="utf-8")
    return lb.read(name, **options)


def sheet(rows, **options):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("data.xlsx")
    return lb.read("data.xlsx", **options)


def column(*cells, name="data.csv", **options):
    return text("y;x\n" + "".join(f"{i};{x}\n" for i, x in enumerate(cells)), name, **options)


def fitted(data, formula="y ~ 0 + x"):
    """y beside X."""
    batches = from_formula(formula, data)[1].batches()
    return np.vstack([np.column_stack([batch.y, batch.X]) for batch in batches])


def saved(data):
    return from_json(from_formula("y ~ 0 + x", data)[0].to_json())


ROWS = [[2.5, 7], [1.5, 9], [4, 8], [3, 1]]


def named_rows(names, sep=",", header="y,x,note", end=""):
    rows = (f"{name},{y},{x},{end}" for name, (y, x) in zip(names, ROWS, strict=True))
    return "\n".join([header, *rows, ""]).replace(",", sep)


@pytest.mark.parametrize("sep", [",", "\t"])
@pytest.mark.parametrize(
    "names",
    [
        "1234",
        "7295",
        ["0.0", "1.0", "2.0", "3.0"],
        ['"1"', '"2"', '"3"', '"4"'],
        ["Ann", "Bo", *"CD"],
    ],
)
@pytest.mark.parametrize(
    "layout", [{}, {"end": "a"}, {"header": "y,x,note,", "end": ","}, {"header": "y,x,"}]
)
def test_row_names_are_asked_about_and_then_passed_over(names, sep, layout):
    content = named_rows(names, sep, **layout)
    with pytest.raises(ValueError, match=r"row names.*row_names=True"):
        fitted(text(content))
    assert_array_equal(fitted(text(content, row_names=True)), ROWS)


def test_the_row_numbers_of_stacked_tables_are_names_though_they_repeat():
    with pytest.raises(ValueError, match="row names"):
        fitted(text("y,x,note\n" + "".join(f"{i % 4},1.5,{i},\n" for i in range(8))))


def test_row_names_in_a_sheet_in_a_later_file_and_under_the_dot():
    rows = [["y", "x"], *([i, *row] for i, row in enumerate(ROWS))]
    with pytest.raises(ValueError, match="row names"):
        fitted(sheet(rows))
    assert_array_equal(fitted(sheet(rows, row_names=True)), ROWS)
    with pytest.raises(ValueError, match="row names"):
        saved(column(1, 2)).encode(text(named_rows("1234")))
    with pytest.raises(ValueError, match="row names"):
        fitted(text(named_rows("1234")), "y ~ .")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("y,x,note\n2.5,7,a,\n1.5,9,b,\n4,8,c,\n3,1,d,\n", {}),
        (named_rows("aabb", header="g,y,x,note", end="a,"), {}),
        (named_rows("1234", header="id,y,x"), {}),
        (named_rows("1234", header="id,y,x,note", end="a,"), {"row_names": False}),
        (named_rows("1234", header=",y,x,note"), {"row_names": True}),
    ],
)
def test_a_separator_at_the_end_of_each_row_is_no_row_name(content, options):
    assert_array_equal(fitted(text(content, **options)), ROWS)


def test_row_names_that_the_file_cannot_have():
    with pytest.raises(ValueError, match="as long as its rows"):
        fitted(column(1, 2, row_names=True))


@pytest.mark.parametrize(
    ("cells", "x"),
    [
        (["$8.65", "($3.20)", "-$1,200.50", "$-4", "$(5)"], [8.65, -3.2, -1200.5, -4, -5]),
        ([" $ 8.65 ", " $-   ", "NA", "", "$.50"], [8.65, 0, 0.5]),
        (["8,65\u00a0€", "−1.200,00 €", "€3", "(2,5 €)"], [8.65, -1200, 3, -2.5]),
        (["₹1200", "₹950", "₹300"], [1200, 950, 300]),
        (["Rs.500", "Rs. 1,250.5"], [500, 1250.5]),
        (["R$ 1.200", "R$ 2,50"], [1200, 2.5]),
        (["CHF 1'200.50", "CHF 3"], [1200.5, 3]),
        (["$2.5/kg", "$3/kg"], [2.5, 3]),
        (["", "6.1 mg", "7.2mg", "-", "1e-3 mg"], [6.1, 7.2, 0.001]),
        (["5 \u00b5g/m³", "6 \u03bcg/m3"], [5, 6]),
        (["-3.5 °C", "+21 °C"], [-3.5, 21]),
        (["5g", "10g"], [5, 10]),
        (["12s", "12.5s"], [12, 12.5]),
        (["1 200 sq ft", "850 sq ft"], [1200, 850]),
        (["5 mg", "5 mg"], [5, 5]),
    ],
)
@pytest.mark.parametrize("chunk", [1, 2**20])
def test_one_currency_or_unit_is_its_numbers(cells, x, chunk, monkeypatch):
    monkeypatch.setattr(file_text, "CHUNK_CHARACTERS", chunk)
    assert_array_equal(fitted(column(*cells))[:, 1], x)


def test_amounts_in_a_sheet():
    rows = [["y", "x"], ["$1.50", "6.1 mg"], ["($2)", "7 mg"]]
    assert_array_equal(fitted(sheet(rows)), [[1.5, 6.1], [-2, 7]])
    with pytest.raises(ValueError, match="'8' in row 4, which is not a number in 'mg'"):
        fitted(sheet([*rows, ["$3", 8]]))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["6.1 mg", "7.2 mg", "0.1 g"], "'0.1 g' in row 4, which is not a number in 'mg'"),
        (["6.1 mg", "7.2 mg", "1 Mg"], "'1 Mg' in row 4"),
        (["$1", "$2", "€3"], "'€3' in row 4.*cannot be mixed"),
        (["$1", "$2", "3"], "'3' in row 4"),
        (["1", "$2", "$3"], r"'\$2' in row 3"),
        (["$1", "$2", "-($3)"], "in row 4"),
        (["$1", "$2", "($3"], "in row 4"),
        (["$1", "$2", "$3M"], "in row 4"),
        (["1 mg", "2 mg", "(3 mg)"], "in row 4"),
        (["1 mg", "2 mg", "<1 mg"], "in row 4"),
        (["1 mg", "2 mg", "n.d."], r"missing=\['n.d.'\]"),
        (["$1,200", "$950"], "decimal="),
        (["12%", "15%"], "'12%' in row 2"),
        *(
            (pair.split("|"), "looks like")
            for pair in (
                "6.1 mg|7.2 g", "12 percent|15 percent", "$1.2M|$3.5M", "$5m|$6m", "1.5k|2k",
                "1h30|2h30", "11am|12am", "3 Jan|4 Jan", "1980s|1990s", "1A|2A",
            )
        ),
    ],
)  # fmt: skip
@pytest.mark.parametrize("chunk", [1, 2**20])
def test_other_amounts_are_errors(cells, message, chunk, monkeypatch):
    monkeypatch.setattr(file_text, "CHUNK_CHARACTERS", chunk)
    with pytest.raises(ValueError, match=message):
        fitted(column(*cells))


@pytest.mark.parametrize(
    "labels", ["4th|5th", "Lot 3|Lot 4", "1 low|2 high", "A1|A2", "1A|1B", "18-24 y|25-34 y"]
)
def test_labels_stay_levels(labels):
    names = from_formula("y ~ 0 + x", column(*labels.split("|")))[0].names
    assert names == tuple(f"x[{label}]" for label in labels.split("|"))


def test_amounts_that_the_formula_takes_as_text_stay_text():
    doses = column("5 mg", "10 mg", "1 g")
    assert from_formula("y ~ (1|x)", doses)[0].groupings[0].levels == ("1 g", "10 mg", "5 mg")
    assert_array_equal(fitted(doses, "y ~ 0 + I(x == '10 mg')")[:, 1], [0, 1, 0])


def test_amounts_outside_the_fit_stay_text():
    doses = ["5 mg", "10 mg", "1 g", "5 mg"]
    rows = "".join(f"${y},{x},{dose}\n" for (y, x), dose in zip(ROWS, doses, strict=True))
    left_out = lb.Regression("y ~ x", text("y,x,dose\n" + rows), sigma=1).exact().loo(by="dose")
    assert list(left_out.elpd_i["dose"]) == ["1 g", "10 mg", "5 mg"]


def test_amounts_settle_the_decimal_mark_of_other_columns():
    assert_array_equal(fitted(text("y;x\n$8.65;$1,200\n$2;$950\n")), [[8.65, 1200], [2, 950]])


@pytest.mark.parametrize("cell", ["2.500 €", "€ 2.500", "2.500"])
def test_a_later_file_has_the_fits_unit_or_none(cell):
    design = saved(column("1.200,50 €", "3 €"))
    assert design.notes == ("x is counted in €.",)
    assert_array_equal(design.encode(column(cell, name="later.csv"))[0].X, [[2500]])


@pytest.mark.parametrize(
    ("first", "later", "had"),
    [
        ("${}", "€3", r"numbers in '\$'"),
        ("{} mg", "3 g", "in 'mg'"),
        ("{}", "3 g", "plain numbers"),
    ],
)
def test_a_later_file_in_another_unit_is_an_error(first, later, had):
    design = saved(column(first.format(1), first.format(2)))
    design = design.extend(column(4, name="plain.csv"))[0]
    for use in (design.encode, design.extend):
        with pytest.raises(ValueError, match=f"'{later}' in row 2, but the fit had .*{had}"):
            use(column(later, name="later.csv"))


def test_the_unit_of_the_response_is_held_to_as_well():
    lb.Regression("y ~ x", text("y,x\n$1,1\n$3,2\n$4,3\n")).exact().save("fit.nc")
    with pytest.raises(ValueError, match=r"Column 'y'.*the fit had numbers in '\$'"):
        lb.load("fit.nc").model.update(text("y,x\n£5,4\n", "later.csv"))


def test_a_damaged_unit_is_refused():
    record = from_formula("y ~ x", column("1 mg", "2 mg"))[0].to_json()
    with pytest.raises(ValueError, match=r"damaged.*conventions"):
        from_json(record.replace('"mg"', "3"))


def test_the_command_takes_row_names_and_units():
    text("y,x,note\n" + "".join(f"{i},{y},{x} mg,\n" for i, (y, x) in enumerate(ROWS)))
    fit, run = ["fit", "data.csv", "y ~ x", "--save", "fit.nc"], CliRunner().invoke
    assert "--row-names if they do, or --no-row-names" in run(main, fit).stderr
    assert "x is counted in mg." in run(main, [*fit, "--row-names"]).stderr
    printed = run(main, ["predict", "fit.nc", "data.csv", "--row-names"]).stdout
    clean = pd.DataFrame(ROWS, columns=["y", "x"])
    expected = lb.Regression("y ~ x", clean).exact().predict(clean).mean
    assert_allclose(pd.read_csv(io.StringIO(printed))["mean"], expected)
