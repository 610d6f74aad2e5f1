"""Every kind of table and of column gives the same numbers."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from linbayes.models.design import from_arrays, from_formula, from_json

COLUMNS = {"y": [1.0, 2.0, 3.0, 4.0], "x": [1.0, np.nan, 0.0, 5.0], "g": ["b", "b", "a", "c"]}
DAYS = pd.Series(pd.to_datetime(["2021-03-02", None, "2021-03-01", "2021-04-01"]))


def only(rows):
    (batch,) = rows.batches()
    return batch


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        pa.record_batch,
        lambda c: pl.DataFrame(c).with_columns(pl.col("g").cast(pl.Categorical)),
        lambda c: pa.table(c | {"g": pa.array(c["g"]).dictionary_encode()}),
        lambda c: pa.table(c).to_pandas(types_mapper=pd.ArrowDtype),
        lambda c: pd.DataFrame(c).convert_dtypes(),
        lambda c: pd.DataFrame(c).astype(object),
        lambda c: pd.DataFrame(c).set_index("g"),
        lambda c: pd.DataFrame(c, index=[7, 7, 7, 7]),
        lambda c: pd.DataFrame(c, index=pd.MultiIndex.from_product([[1, 2], ["p", "q"]])),
        lambda c: pd.DataFrame(c).to_records(),
        lambda c: xr.Dataset({name: ("obs", values) for name, values in c.items()}),
        lambda c: {name: np.array(values) for name, values in c.items()},
        lambda c: {name: pl.Series(values) for name, values in c.items()},
        lambda c: c | {"x": np.ma.masked_array([1, 9, 0, 5], [0, 1, 0, 0])},
        lambda c: c | {"x": np.array(c["x"], dtype=">f8")},
    ],
)
def test_every_kind_of_table(make):
    expected = [[1, 1, 1, 0], [1, 0, 0, 0], [1, 5, 0, 1]]
    design, rows = from_formula("y ~ x + g", make(COLUMNS))
    assert_array_equal(only(rows).X, expected)
    assert only(rows).missing == {"x": 1}
    assert_array_equal(design.encode(COLUMNS)[0].X, expected)
    assert_array_equal(from_formula("y ~ x + g", COLUMNS)[0].encode(make(COLUMNS))[0].X, expected)


def test_a_dataset_is_broadcast_over_the_dimensions_in_use():
    variables = {"y": (("t", "site"), [[1, 2], [3, 4], [5, 6]]), "unused": ("other", [1, 2])}
    data = xr.Dataset(variables, coords={"t": [10, 20, 30], "site": ["a", "b"]})
    batch = only(from_formula("y ~ 0 + t + site", data)[1])
    assert_array_equal(batch.y, [1, 2, 3, 4, 5, 6])
    assert_array_equal(batch.X[:3], [[10, 1, 0], [10, 0, 1], [20, 1, 0]])
    assert batch.labels[3] == (20, "b")


def both_designs(column):
    data = pd.DataFrame({"x": column, "y": range(4)})
    return from_formula("y ~ 0 + x", data), from_arrays(data[["x"]], data.y)


@pytest.mark.parametrize(
    "column",
    [
        *(
            pd.Series([1, None, 0, 1], dtype=dtype)
            for dtype in (
                "float16",
                "float32",
                "longdouble",
                "Int8",
                "UInt64",
                "Float32",
                "boolean",
            )
        ),
        *(pd.Series([1, None, 0, 1], dtype=t) for t in ("int8[pyarrow]", "Sparse[float]", object)),
        pd.Series([True, None, False, True], dtype="bool[pyarrow]"),
        pd.Series([True, pd.NA, False, True], dtype=object),
        pd.Series([Decimal(1), None, 0.0, True]),
        pd.Series(
            [Decimal(1), None, Decimal(0), Decimal(1)], dtype=pd.ArrowDtype(pa.decimal128(3))
        ),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array([1, np.nan, 0, 1]))),
    ],
    ids=lambda column: str(column.dtype),
)
def test_every_kind_of_number(column):
    for design, rows in both_designs(column):
        assert_array_equal(only(rows).X, [[1], [0], [1]])
        assert only(rows).X.dtype == np.float64
        assert list(design.encode({"x": column})[1]) == [True, False, True, True]


@pytest.mark.parametrize(
    "column",
    [
        *(DAYS.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")),
        DAYS.dt.date,
        DAYS.astype(object),
        DAYS.dt.to_period("D"),
        DAYS.astype("timestamp[ms][pyarrow]"),
        DAYS.astype("date32[pyarrow]"),
    ],
    ids=lambda column: str(column.dtype),
)
def test_every_kind_of_date(column):
    for design, rows in both_designs(column):
        assert_array_equal(only(rows).X, [[1], [0], [31]])
        assert design.notes == ("x is counted in days since 2021-03-01.",)
        later = from_json(design.to_json()).encode({"x": dt.datetime(2021, 3, 3, 6)})
        assert later[0].X == 2.25


def test_nanoseconds_are_not_lost():
    ticks = np.array([0, 1, 2, 7])
    for _, rows in both_designs(pd.Timestamp("2024-05-06") + pd.to_timedelta(ticks, "ns")):
        assert_array_equal(only(rows).X[:, 0], ticks / 86_400e9)


def test_time_zones_name_instants():
    for design, _ in both_designs(DAYS.dt.tz_localize("UTC")):
        tokyo = pd.Timestamp("2021-03-02 09:00", tz="Asia/Tokyo")
        assert design.encode({"x": [tokyo]})[0].X == 1
        with pytest.raises(ValueError, match="must hold dates with a time zone"):
            design.encode({"x": DAYS})


def test_durations_and_arithmetic_on_dates():
    data = {"y": range(4), "start": DAYS, "end": DAYS + pd.Timedelta(hours=36)}
    data["span"] = data["end"] - data["start"]
    design, rows = from_formula("y ~ 0 + I(end - start) + span + I(end > '2021-03-03')", data)
    assert_array_equal(only(rows).X, [[1.5, 1.5, 1], [1.5, 1.5, 0], [1.5, 1.5, 1]])
    assert "span is counted in days." in design.notes
    with pytest.raises(ValueError, match="write a date as"):
        from_formula("y ~ I(end > 'soon')", data)


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        ([2**60 + 1, None, 2**60, 2**60], (2**60, 2**60 + 1)),
        (DAYS, ("2021-03-01", "2021-03-02", "2021-04-01")),
        (pd.cut([9, np.nan, 1, 11], [0, 5, 10, 20]), ("(0, 5]", "(5, 10]", "(10, 20]")),
        (["\u00e9", None, "a", "e\u0301"], ("a", "\u00e9")),
        ([b"b", None, b"a", b"a"], ("a", "b")),
        (["b", None, 2, (1, 2)], (2, "(1, 2)", "b")),
        ([True, None, False, True], (False, True)),
    ],
)
def test_every_kind_of_level_survives_saving(column, levels):
    data = {"y": range(4), "g": column}
    design = from_json(from_formula("y ~ (1|g)", data)[0].to_json())
    assert design.groupings[0].levels == levels
    codes = design.encode(data)[0].groups[0].codes
    assert (codes[1], sorted(set(codes))) == (0, list(range(len(levels))))


@pytest.mark.parametrize("column", [[1j, 2, 3, 4], [[1], [2], [3], [4]]])
def test_columns_that_are_no_data(column):
    with pytest.raises(TypeError, match="Column 'x' holds"):
        from_formula("y ~ x", pd.DataFrame({"x": column, "y": range(4)}))


def test_the_table_is_left_as_it_was():
    data = pd.DataFrame(COLUMNS).set_index("g")
    before = data.copy(deep=True)
    only(from_formula("y ~ scale(x) + g", data, weights="y")[1])
    pd.testing.assert_frame_equal(data, before)
