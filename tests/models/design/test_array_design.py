"""`from_arrays` uses X as given."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import sparse

from linbayes.models.design import from_arrays, from_json


@pytest.fixture
def X():
    return np.column_stack([[1, 1, 1, 0], np.ones(4), np.arange(4.0), np.ones(4)])


y = np.array([1.0, 3.0, 2.0, 5.0])


def only(rows, **options):
    (batch,) = rows.batches(**options)
    return batch


def test_a_clean_array_is_not_copied(X):
    design, rows = from_arrays(X, y)
    assert only(rows).X is X
    assert (design.names, design.intercept, design.formula) == (("x0", "x1", "x2", "x3"), 1, None)
    assert from_arrays(X[:, [0, 2]], y)[0].intercept is None


def test_a_column_that_only_starts_with_ones_is_no_intercept():
    X = np.ones((100, 2))
    X[-1, 0] = 0
    assert from_arrays(X, np.arange(100))[0].intercept == 1


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.asmatrix,
        np.ma.asarray,
        pd.DataFrame,
        pl.DataFrame,
        xr.DataArray,
        *(lambda a, t=dtype: a.astype(t) for dtype in (np.int8, np.float32, ">f8", object)),
    ],
)
def test_every_kind_of_array(convert, X):
    design, rows = from_arrays(convert(X), convert(y[:, None]))
    batch = only(rows)
    assert_array_equal(batch.X, X)
    assert_array_equal(batch.y, y)
    assert (batch.X.dtype, batch.y.dtype, design.intercept) == (np.float64, np.float64, 1)
    assert_array_equal(design.encode(convert(X))[0].X, X)


def test_missing_values_and_zero_weights(X):
    X[0, 2] = X[1, 2] = np.nan
    design, rows = from_arrays(X, [1, 2, None, 4], weights=[1, 0, 1, 2])
    batch = only(rows)
    assert (list(batch.labels), list(batch.weights)) == ([3], [2])
    assert (batch.n_dropped, batch.missing) == (2, {"x2": 1, "y": 1})
    assert list(design.encode(X)[1]) == [False, False, True, True]


def test_trust_skips_only_the_scan_of_x(X):
    X[2, 2] = np.inf
    rows = from_arrays(X, y)[1]
    assert only(rows, trust_finite=True).X is X
    with pytest.raises(ValueError, match="'x2' is inf in row 2"):
        only(rows)
    with pytest.raises(ValueError, match="'y' is -inf in row 1"):
        only(from_arrays(np.ones(2), np.array([0, -np.inf]))[1], trust_finite=True)


def test_a_long_array_with_a_gap_is_copied_a_block_at_a_time():
    X = np.arange(3_000_000.0).reshape(-1, 10)
    X[200_000, 3] = np.nan
    batches = list(from_arrays(X, X[:, 0])[1].batches())
    assert max(batch.X.size for batch in batches) <= 2**20
    labels = np.concatenate([batch.labels for batch in batches])
    assert_array_equal(labels, np.delete(np.arange(len(X)), 200_000))
    assert_array_equal(np.concatenate([batch.y for batch in batches]), 10 * labels)


def test_new_tables_are_matched_by_name_and_arrays_by_position(X):
    frame = pd.DataFrame(X, columns=[*"abcd"], index=[*"pqrs"])
    design, rows = from_arrays(frame, pd.Series(y, frame.index, name="mass"))
    assert (design.response, list(only(rows).labels)) == ("mass", [*"pqrs"])
    for copy in (from_json(design.to_json()), pickle.loads(pickle.dumps(design))):
        assert copy == design
        assert_array_equal(copy.encode(frame[[*"dcba"]].assign(extra="text"))[0].X, X)
    for row in (X[2], frame.iloc[2, ::-1], frame.iloc[2].to_dict()):
        assert_array_equal(design.encode(row)[0].X, X[[2]])
    with pytest.raises(ValueError, match="no column 'd'"):
        design.encode(frame[[*"abc"]])
    with pytest.raises(ValueError, match=r"4 columns.*\(4, 3\)"):
        design.encode(X[:, :3])


def test_one_column_is_matched_by_name_too():
    design, _ = from_arrays(pd.Series(y, name="x"), y)
    assert_array_equal(design.encode(pd.Series([7, 8]))[0].X, [[7], [8]])
    with pytest.raises(ValueError, match="no column 'x'"):
        design.encode(pd.Series([7, 8], name="z"))


def test_extend_remembers_named_columns(X):
    frame = pd.DataFrame(X, columns=[*"abcd"]).assign(n=[1, 2, 3, 4])
    design, _ = from_arrays(frame, y, counts="n")
    assert design.names == (*"abcd",)
    batch = only(design.extend(frame.iloc[2:, ::-1], y[2:])[1])
    assert_array_equal(batch.X, X[2:])
    assert_array_equal(batch.counts, [3, 4])
    with pytest.raises(ValueError, match=r"'b' is the intercept.*row 1"):
        design.extend(frame.assign(b=[1, 2, 1, 1]), y)
    with pytest.raises(TypeError, match="y is missing"):
        design.extend(frame)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.ones((6, 2)), np.ones((6, 2)), r"y must be one column.*\(6, 2\)"),
        (np.ones((6, 2)), np.ones(5), "5 values.*6 rows"),
        (np.ones((2, 2, 2)), np.ones(2), r"shape \(2, 2, 2\)"),
        (np.ones((0, 2)), np.ones(0), r"shape \(0, 2\)"),
        ([[1, 2], [3]], [1, 2], "differ in length"),
        ([[1, 2], [3, "oops"]], [1, 2], "'x1'.*'oops' in row 1"),
        ([[1], [2]], [1, "oops"], "'y'.*'oops' in row 1"),
        (pd.DataFrame({"g": ["a", "b"]}), [1, 2], "'g'.*use a formula"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [1], "2 columns named 'a'"),
        (pd.DataFrame({"x": [1, 2]}), pd.Series([1, 2], [1, 0]), "another order"),
        (np.ones((2, 1), complex), [1, 2], "complex"),
        (sparse.eye_array(2), [1, 2], "sparse"),
        (None, [1], "array or a table"),
        (np.ones((2, 1)), "y", "no column 'y'"),
        (np.broadcast_to(0.0, (20_000, 20_000)), np.ones(20_000), "too large"),
    ],
)
def test_wrong_arrays(X, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_arrays(X, y)


@pytest.mark.parametrize(
    "damage", [{"ones": 9}, {"given_names": ["a"]}, {"n_columns": "4"}, {"?": 1}]
)
def test_a_damaged_record_is_refused(damage, X):
    record = json.loads(from_arrays(X, y)[0].to_json())
    with pytest.raises(ValueError, match="damaged"):
        from_json(json.dumps(record | damage))
