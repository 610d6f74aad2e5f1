"""A Dask collection gives the answer of the same rows in memory, on threads or on a cluster."""

import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from brute_force import regression
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import linbayes as lb

FORMULA = "y ~ scale(x) + day + g + (1|site)"


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 600
    table = pd.DataFrame(
        {
            "x": rng.normal(1e6, 2, n),
            "day": pd.Timestamp("2021-06-01") - pd.to_timedelta(np.arange(n) // 5, "D"),
            "g": np.where(np.arange(n) < n - 4, rng.choice(["b", "c"], n), "a"),
            "site": np.sort(rng.integers(12, size=n)),
            "w": rng.uniform(0.5, 2, n),
        }
    )
    table["y"] = table.x + np.sin(table.site) + rng.normal(size=n)
    return table


def assert_same(model, expected):
    assert (model.n_rows, model.n_dropped) == (expected.n_rows, expected.n_dropped)
    pd.testing.assert_frame_equal(model.exact().summary(), expected.exact().summary(), rtol=1e-7)
    assert model.exact().log_evidence == pytest.approx(expected.exact().log_evidence, abs=1e-6)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x + w", "y ~ . - day"])
def test_a_frame_gives_the_answer_in_memory(table, formula):
    model = lb.Regression(formula, dd.from_pandas(table, npartitions=20), weights="w")
    assert_same(model, lb.Regression(formula, table, weights="w"))


@pytest.mark.filterwarnings("ignore:.*left out")
def test_partitions_may_be_empty_or_wholly_missing(table):
    table = table.assign(x=table.x.mask(table.index.isin(range(60, 125))))
    frame = dd.from_pandas(table, npartitions=10)
    for formula in (FORMULA, "y ~ x"):
        model = lb.Regression(formula, frame.map_partitions(lambda part: part.loc[60:]))
        assert model.n_dropped == 65
        assert_same(model, lb.Regression(formula, table[60:]))


def test_the_rows_can_be_read_again_updated_and_predicted(table):
    formula = "y ~ x + (1|site)"
    first, later = (dd.from_pandas(part, npartitions=11) for part in (table[:400], table[400:]))
    ours = lb.Regression(formula, first).update(later).exact()
    expected = lb.Regression(formula, table).exact()
    assert_allclose(ours.loo().elpd_i, expected.loo().elpd_i, rtol=1e-7)
    pd.testing.assert_frame_equal(
        ours.predict(later).summary(), expected.predict(table[400:]).summary(), rtol=1e-7
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda X, y: (da.from_array(X, chunks=(30, 2)), da.from_array(y, chunks=70)),
        lambda X, y: (da.from_array(X, chunks=((0, 1, 299), 4)), y),
        lambda X, y: (frame_of(X).values, frame_of(y)[0].values),
        lambda X, y: (frame_of(X).values, da.from_array(y, chunks=-1)),
        lambda X, y: (da.from_array(X, chunks=100), frame_of(y)[0]),
    ],
    ids=["other chunks", "numpy y", "unknown lengths", "unknown X", "series y"],
)
def test_arrays_give_the_answer_in_memory(convert):
    X, y = regression(300, 4)
    weights = np.linspace(0.5, 2, 300)
    model = lb.Regression.from_arrays(*convert(X, y), weights=weights)
    assert_same(model, lb.Regression.from_arrays(X, y, weights=weights))


def test_a_block_that_X_and_y_share_is_made_once():
    X, y = regression(300, 3, intercept=False)
    made = []

    def make(block):
        made.append(len(block))
        return block

    both = da.from_array(np.column_stack([X, y]), chunks=30).map_blocks(make, meta=X[:0])
    model = lb.Regression.from_arrays(both[:, :3], both[:, 3])
    assert sum(made) == 30 + 300  # the first block is looked at beforehand
    assert_same(model, lb.Regression.from_arrays(X, y))


def frame_of(values):
    return dd.from_pandas(pd.DataFrame(values), npartitions=7)


def test_a_column_is_the_intercept_only_if_it_is_one_in_every_partition():
    X, y = regression(300, 3)
    X = np.column_stack([np.arange(300) < 290, X])
    model = lb.Regression.from_arrays(da.from_array(X, chunks=50), y)
    assert_same(model, lb.Regression.from_arrays(X, y))
    twice = lb.Regression.from_arrays(np.vstack([X, X]), np.tile(y, 2))
    assert_same(model.update(da.from_array(X, chunks=80), y), twice)


def test_a_frame_as_arrays(table):
    table = table[["day", "x", "y"]].assign(one=1.0)
    model = lb.Regression.from_arrays(dd.from_pandas(table, npartitions=5), "y")
    assert_same(model, lb.Regression.from_arrays(table, "y"))


def test_bad_input_names_its_cause(table):
    frame = dd.from_pandas(table, npartitions=6)
    broken = dd.from_pandas(table.assign(x=table.x.mask(table.index == 450, np.inf)), npartitions=6)
    with pytest.raises(ValueError, match=r"partition 4: Column 'x' is inf in row 450"):
        lb.Regression("y ~ x", broken)
    with pytest.raises(ValueError, match=r"no column 'sight'\. Did you mean 'site'"):
        lb.Regression("y ~ sight", frame)
    with pytest.raises(ValueError, match="explicit parameters"):
        lb.Regression("y ~ bs(w, df=4)", frame)
    with pytest.raises(TypeError, match="weights takes the name of a column"):
        lb.Regression("y ~ x", frame, weights=table.w)
    with pytest.raises(ValueError, match="y has 9 values, but the data has 10 rows"):
        lb.Regression.from_arrays(da.ones((10, 2), chunks=5), np.ones(9))
    with pytest.raises(TypeError, match="named columns"):
        lb.Regression("y ~ x", da.ones((10, 2)))


@pytest.mark.long
def test_a_cluster_that_loses_a_worker_gives_the_same_answer(table, tmp_path):
    def load(start, log):
        # The first pass reads each partition once, so the second reading is amid the fit.
        with (log / str(start)).open("a") as readers:
            print(os.getpid(), file=readers)
        if start == 300 and len((log / "300").read_text().split()) == 2:
            os._exit(1)
        return table[start : start + 30]

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path / "workers"),
    )
    with cluster, Client(cluster):
        frame = dd.from_map(load, range(0, 600, 30), args=[tmp_path], meta=table[:0])
        model = lb.Regression(FORMULA, frame)
        X, y = regression(300, 4)
        arrays = lb.Regression.from_arrays(da.from_array(X, chunks=25), da.from_array(y, chunks=25))

    _, lost, *successors = (tmp_path / "300").read_text().split()
    assert successors
    assert lost not in successors
    assert str(os.getpid()) not in [lost, *successors]
    assert_same(model, lb.Regression(FORMULA, table))
    assert_same(arrays, lb.Regression.from_arrays(X, y))
