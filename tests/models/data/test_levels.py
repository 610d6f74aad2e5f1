"""A level is a label, spelt one way, and the same however it is stored."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linbayes.models.design import from_formula, from_json


def table(values, repeats=3):
    column = pd.concat([pd.Series(values)] * repeats, ignore_index=True)
    return pd.DataFrame({"y": np.arange(len(column)), "x": column, "h": "k"})


def matrix(formula, data):
    return np.vstack([batch.X for batch in from_formula(formula, data)[1].batches()])


@pytest.mark.parametrize(
    "cells",
    [
        ["6.1 mg", "7.2 mg", "8 mg"],
        ["5mg", "10mg", "20mg"],
        ["5g", "10g", "20g"],
        ["500 g", "1.2 kg", "750 g"],
        ["₹1200", "₹950", "₹3,000"],
        ["R$ 12", "R$ 15", "R$ 19"],
        ["USD 12.50", "USD 13.75", "USD 9.00"],
        ["1 200 kr", "950 kr", "3 000 kr"],
        ["-3°C", "12°C", "20°C"],
        ["１２円", "１５円", "３０円"],
        ["5'11\"", "6'0\"", "5'4\""],
        ["14:35", "09:10", "7:05"],
        ["2:35 PM", "9:10 AM", "7:05 AM"],
        ["1h 30m", "2h 5m", "0h 45m"],
        ["1/2", "3/4", "1/8"],
        ["3 März 2021", "14 Mai 2021", "1 Okt. 2021"],
        ["2021年3月4日", "2021年3月5日", "2021年4月1日"],
        ["Mar-21", "Apr-21", "May-21"],
        ["March 3, 2021", "April 4, 2021", "May 1, 2021"],
        ["2021-03", "2021-04", "2021-05"],
        ["2021Q1", "2021Q2", "2021Q3"],
        ["03.04.21", "04.04.21", "05.04.21"],
        [dt.time(14, 35), dt.time(9, 10), dt.time(7, 5)],
    ],
    ids=lambda cells: str(cells[0]),
)
def test_a_quantity_is_no_category_unless_asked(cells):
    with pytest.raises(ValueError, match=r"looks like.*in row \d.*C\(x\)"):
        from_formula("y ~ x", table(cells))
    assert from_formula("y ~ C(x)", table(cells))[0].width == 3


def test_text_with_digits_that_never_repeats_is_no_category():
    with pytest.raises(ValueError, match=r"'USD 100'.*C\(x\)"):
        from_formula("y ~ x", table([f"USD {100 + i}" for i in range(20)], repeats=1))


@pytest.mark.parametrize(
    "cells",
    [
        ["A1", "A2", "B1"],
        ["Lot 3", "Lot 4", "Lot 2021"],
        ["1st", "2nd", "3rd", "4th", "5th"],
        ["18-24", "25-34", "35–44"],
        ["<18", "18-64", "65+"],
        ["18 to 24 years", "25 to 34 years", "65 and over"],
        ["$0-$10", "$10-$20", "$20+"],
        ["1990-1999", "2000-2009", "2010-2019"],
        ["(0, 5]", "(5, 10]", "(10, 20]"],
        ["1A", "1B", "2A", "2B"],
        ["1 - low", "2 - middling", "3 - high"],
        ["v1.2", "v1.3", "v13"],
        ["A", "A+", "A-"],
        ["C", "C#", "C++"],
        ["#1", "#2", "#3"],
        [f"S{i}" for i in range(30)],
    ],
    ids=lambda cells: cells[0],
)
def test_labels_with_digits_and_signs_are_categories(cells):
    assert from_formula("y ~ x", table(cells))[0].width == len(cells)


RESPELLINGS = ["st ives", "St Ives ", "St  Ives", "St\u00a0Ives", "St. Ives", "St Ives.", "St-Ives"]
RESPELLINGS += ["Ｓｔ Ｉｖｅｓ", "St Ivés", "St Ives\u200b", "St Ives\0"]


@pytest.mark.parametrize("other", RESPELLINGS, ids=ascii)
@pytest.mark.parametrize("term", ["x", "(1|x)", "(1|h:x)"])
def test_one_level_spelt_twice_is_an_error_that_shows_both(term, other):
    clean, respelt = table(["St Ives", "York"]), table([other, "York"])
    design, _ = from_formula(f"y ~ {term}", clean)
    for use in (
        lambda: from_formula(f"y ~ {term}", [clean, respelt]),
        lambda: from_formula(f"y ~ {term}", pd.concat([clean, respelt]).astype({"x": "category"})),
        lambda: design.encode(respelt),
        lambda: list(design.extend(respelt)[1].batches()),
    ):
        with pytest.raises(ValueError, match=r"C\(x\)") as caught:
            use()
        assert repr(other) in str(caught.value)
        assert "'St Ives'" in str(caught.value)


def test_new_groups_are_not_spelt_twice_either():
    design, _ = from_formula("y ~ (1|x)", table(["York", "Hull"]))
    with pytest.raises(ValueError, match="'Leeds' and 'leeds'"):
        design.extend([table(["Leeds"]), table(["leeds"])])


def test_c_keeps_spellings_apart():
    data = table(["Leeds", "leeds", "Leeds."])
    assert from_formula("y ~ C(x)", data)[0].width == 3
    design, _ = from_formula("y ~ (1|C(x))", data)
    assert list(design.encode({"x": ["leeds", "Leeds "]})[0].groups[0].codes.clip(-1)) == [2, -1]
    assert len(design.extend(table(["Leeds "]))[0].groupings[0].levels) == 4


def test_a_comparison_does_not_miss_a_respelling():
    with pytest.raises(ValueError, match="names 'Leeds', but x holds 'leeds'"):
        matrix("y ~ I(x == 'Leeds')", table(["Leeds", "leeds", "York"]))
    both = matrix("y ~ 0 + I(x in ['Leeds', 'leeds'])", table(["Leeds", "leeds", "York"], 1))
    assert_array_equal(both[:, 0], [1, 1, 0])


def with_levels(levels, data):
    """The design of a grouping, read from a record that holds these levels."""
    record = from_formula("y ~ (1|x)", data)[0].record()
    return from_json(json.dumps(record | {"state": record["state"] | {"groups:x": levels}}))


def test_a_record_keeps_levels_that_a_fit_would_refuse():
    design, both = with_levels(["Leeds", "leeds"], table(["a", "b"])), table(["leeds", "Leeds"], 1)
    assert list(design.encode(both)[0].groups[0].codes) == [1, 0]
    assert design.extend(both)[0].groupings == design.groupings


def test_a_date_spelt_otherwise_is_no_new_group():
    design, _ = from_formula("y ~ (1|x)", table(pd.to_datetime(["2021-04-03", "2021-04-13"])))
    assert list(design.encode({"x": ["2021-04-13", "2021-05-01"]})[0].groups[0].codes.clip(-1)) == [
        1,
        -1,
    ]
    with pytest.raises(ValueError, match="x has changed type: it is '13/04/2021'"):
        design.encode({"x": ["13/04/2021"]})


def test_a_spreadsheets_error_is_no_level():
    with pytest.raises(ValueError, match="'#REF!', which is a spreadsheet's error"):
        from_formula("y ~ (1|x)", table(["a", "b", "#REF!"]))


TENTHS = pd.Series([0.1, 0.2, 0.7])
MONTHS = pd.Series(pd.period_range("2021-01", periods=3, freq="M"))
STORED_TENTHS = [
    *(TENTHS.astype(t) for t in ("float32", "float16", "Float32", "float32[pyarrow]", "category")),
    TENTHS.astype("float32").astype("category"),
    pd.Series(list(TENTHS.to_numpy("float32")), dtype=object),
    pd.Series([Decimal("0.1"), Decimal("0.2"), Decimal("0.7")]),
    pd.Series([Decimal("0.1"), Decimal("0.2"), Decimal("0.7")], dtype="category"),
]
STORED_MONTHS = [MONTHS.astype("category"), MONTHS.astype(object), MONTHS.dt.to_timestamp()]


@pytest.mark.parametrize(
    ("plain", "stored"),
    [*((TENTHS, s) for s in STORED_TENTHS), *((MONTHS, s) for s in STORED_MONTHS)],
    ids=lambda column: str(column.dtype),
)
def test_a_level_is_the_same_however_it_is_stored(plain, stored):
    for first, later in ((plain, stored), (stored, plain)):
        design, _ = from_formula("y ~ 0 + C(x) + (1|x) + (1|h:x)", table(first))
        batch = design.encode(table(later, 1))[0]
        assert_array_equal(batch.X, np.eye(3))
        assert [list(group.codes) for group in batch.groups] == [[0, 1, 2]] * 2
        assert design.extend(table(later))[0].coef_names == design.coef_names


@pytest.mark.parametrize("stored", STORED_TENTHS, ids=lambda column: str(column.dtype))
def test_a_comparison_is_the_same_however_the_value_is_stored(stored):
    formula = (
        "y ~ I(x == 0.1) + I(x > 0.2) + I(x >= 0.7) + I(x in [0.2]) + C(x, levels=[0.7, 0.2, 0.1])"
    )
    formula += " + I(x - 0.1 > 0) + I(0.2 < x)"
    assert_array_equal(matrix(formula, table(stored)), matrix(formula, table(TENTHS)))


def test_a_splines_bounds_hold_however_they_are_stored():
    wide = table(np.linspace(0.1, 0.7, 7).round(1))
    for first, later in (
        (wide, wide.astype({"x": "float32"})),
        (wide.astype({"x": "float32"}), wide),
    ):
        design, _ = from_formula("y ~ bs(x, df=4)", first)
        # The values inside the bounds keep their float32 rounding.
        assert_allclose(design.encode(later)[0].X, design.encode(first)[0].X, atol=1e-6)


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (TENTHS.astype("float32"), TENTHS.astype("float32").tolist()),
        (MONTHS.astype(object), ["2021-01", "2021-02", "2021-03"]),
        (MONTHS.astype("category"), ["2021-01", "2021-02", "2021-03"]),
    ],
)
def test_a_value_also_matches_a_level_that_is_its_stored_form(column, levels):
    design = with_levels(levels, table(column))
    assert list(design.encode(table(column, 1))[0].groups[0].codes) == [0, 1, 2]
    assert design.extend(table(column))[0].groupings == design.groupings


@pytest.mark.parametrize(
    "ids",
    [
        [2**63 + 1, 2**63 + 2],
        pa.array([Decimal(2**60 + 1), Decimal(2**60 + 2)]),
        pl.Series([2**60 + 1, 2**60 + 2], dtype=pl.Int128),
    ],
)
def test_large_ids_stay_apart(ids):
    first, second = from_formula("y ~ (1|g)", {"y": [1, 2], "g": ids})[0].groupings[0].levels
    assert second - first == 1


def test_integers_beyond_64_bits_are_refused_by_name():
    data = pl.DataFrame({"y": [1, 2], "x": pl.Series([1, 2**100], dtype=pl.Int128)})
    with pytest.raises(ValueError, match="'x' holds integers beyond 64 bits"):
        from_formula("y ~ x", data)


@pytest.mark.parametrize("make", [pl.DataFrame, pl.LazyFrame, pa.table, pd.DataFrame])
def test_a_name_is_no_pattern(make):
    data = make({"y": [1, 2], "*": [3, 4], "^y$": [5, 7]})
    assert_array_equal(matrix("y ~ 0 + `*` + `^y$`", data), [[3, 5], [4, 7]])
    assert_array_equal(matrix("y ~ 0 + .", data), [[3, 5], [4, 7]])
