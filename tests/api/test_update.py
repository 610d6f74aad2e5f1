"""Updating, streaming and every kind of table all give one fit to all the rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from brute_force import regression
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import linbayes as lb
from linbayes import files
from linbayes.files import text as file_text
from linbayes.models.data import progress
from linbayes.models.noise import base as noise

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


@pytest.fixture
def table():
    """The later rows lie elsewhere, are noisier, and bring new groups of both groupings."""
    rng, n = np.random.default_rng(0), 120
    drift = np.arange(n) / n
    table = pd.DataFrame(
        {
            "x": rng.normal(100 + 5 * drift),
            "g": np.resize(["a", "b", "c"], n),
            "site": [f"s{i}" for i in rng.integers(3 + 12 * drift)],
            "team": rng.integers(2 + 3 * drift),
            "w": rng.uniform(0.5, 2, n),
            "k": rng.integers(0, 4, n),
        }
    )
    table["y"] = table.x + table.team + rng.normal(0, 1 + drift)
    table.loc[[5, 77], "x"] = np.nan
    return table


def assert_same(model, expected):
    assert (model.n_rows, model.n_dropped) == (expected.n_rows, expected.n_dropped)
    ours, theirs = model.exact(), expected.exact()
    assert_frame_equal(ours.summary(), theirs.summary(), check_like=True, rtol=1e-7)
    assert ours.log_evidence == pytest.approx(theirs.log_evidence, abs=1e-7)


@pytest.mark.parametrize("through_a_file", [False, True])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * g", {}),
        ("y ~ 0 + x", {"weights": "w"}),
        ("y ~ x + g", {"counts": "k", "prior": lb.Standardized(lb.HalfNormal(1))}),
        ("y ~ x + (1|site)", {"weights": "w", "counts": "k"}),
        ("y ~ x + (1|site) + (0 + w|team)", {"group_sd": {"site": 0.5}}),
        ("y ~ x + (1|team) + (1|g)", {"group_sd": 0.5}),  # the largest grouping changes
        ("y ~ x + (1|g:team)", {}),
    ],
)
def test_updates_equal_one_fit(table, tmp_path, formula, options, through_a_file):
    model = lb.Regression(formula, table[:20], **options)
    for rows in (table[20:21], table[21:70], table[70:]):
        if through_a_file:
            model.exact().save(tmp_path / "fit.nc")
            model = lb.load(tmp_path / "fit.nc").model
        model = model.update(rows)
    assert_same(model, lb.Regression(formula, table, **options))


def test_transforms_keep_what_they_first_learned(table):
    first = table.x[:30]
    model = lb.Regression("y ~ scale(x)", table[:30], prior=lb.Isotropic(50)).update(table[30:])
    by_hand = table.assign(z=(table.x - first.mean()) / first.std())
    expected = lb.Regression("y ~ z", by_hand, prior=lb.Isotropic(50))
    assert_allclose(model.exact().summary(), expected.exact().summary(), rtol=1e-8)


def test_weights_may_come_with_some_rows_only(table):
    model = lb.Regression("y ~ x", table[:50]).update(table[50:], weights=table.w[50:])
    weights = table.w.where(table.index >= 50, 1.0)
    expected = lb.Regression("y ~ x", table, weights=weights)
    assert_same(model, expected)
    assert_allclose(model.exact().loo().elpd_i, expected.exact().loo().elpd_i, rtol=1e-8)


def test_a_new_level_shows_how_to_declare_it(table):
    first, later = table[table.g != "c"], table[table.g == "c"]
    declared = "C(g, levels=['a', 'b', 'c'])"
    with pytest.raises(ValueError, match="declare it") as error:
        lb.Regression("y ~ g", first).update(later)
    assert declared in str(error.value)
    model = lb.Regression(f"y ~ {declared}", first).update(later)
    assert_allclose(model.exact().summary(), lb.Regression("y ~ g", table).exact().summary())


def test_the_old_model_stays_as_it_was(table):
    old = lb.Regression("y ~ x + (1|site)", table[:40])
    old.update(table[40:])
    assert_same(old, lb.Regression("y ~ x + (1|site)", table[:40]))
    assert len(old.exact().loo().elpd_i) == 39


def test_a_batch_with_no_usable_row_adds_nothing(table):
    model = lb.Regression("y ~ x + (1|site)", table[6:70])
    updated = model.update(table[:0]).update(table[77:78])
    assert (updated.n_rows, updated.n_dropped) == (64, 1)
    assert_allclose(updated.exact().summary(), model.exact().summary())
    X, y = regression(10, 2)
    assert lb.Regression.from_arrays(X, y).update(X[:1], [np.nan]).n_dropped == 1


def test_row_by_row_from_wide_to_tall_reads_each_row_once(monkeypatch):
    X, y = regression(400, 12)
    expected, reduce_batch, read = lb.Regression.from_arrays(X, y), noise.reduce_independent, []

    def counted(batch, absorbed):
        read.append(len(batch))
        return reduce_batch(batch, absorbed)

    model = lb.Regression.from_arrays(X[:2], y[:2])
    monkeypatch.setattr(noise, "reduce_independent", counted)
    for i in range(2, 400):
        model = model.update(X[i], y[i : i + 1])
    assert sum(read) == 398
    assert model._model.statistics.R.shape == (14, 14)
    assert len(model._model.sources) <= np.log2(400)  # all else that an update copies
    assert_same(model, expected)
    assert_allclose(model.exact().loo().elpd_i, expected.exact().loo().elpd_i, rtol=1e-8)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda table: pl.from_pandas(table).lazy(),
        pa.Table.from_pandas,
        pd.DataFrame.to_xarray,
        lambda table: {name: column.to_numpy() for name, column in table.items()},
    ],
    ids=["polars", "lazy polars", "arrow", "xarray", "dict"],
)
def test_every_kind_of_table_fits_updates_and_predicts_alike(table, convert):
    formula = "y ~ x + g + (1|site)"
    model = lb.Regression(formula, convert(table[:60]), weights="w").update(convert(table[60:]))
    expected = lb.Regression(formula, table, weights="w")
    assert_same(model, expected)
    ours, theirs = model.exact().predict(convert(table)), expected.exact().predict(table)
    assert_allclose(ours.summary(), theirs.summary(), rtol=1e-8)


@pytest.fixture(params=["csv", "parquet", "function"])
def stream(request, tmp_path, monkeypatch):
    """Turns a table into a source of batches of about ten rows."""
    monkeypatch.setattr(file_text, "CHUNK_CHARACTERS", 700)
    monkeypatch.setattr(files, "_PARQUET_BATCH_ROWS", 10)

    def convert(table):
        if request.param == "function":
            return lambda: (table[start : start + 10] for start in range(0, len(table), 10))
        path = tmp_path / f"rows.{request.param}"
        getattr(table, f"to_{request.param}")(path, index=False)
        return path

    return convert


@pytest.mark.parametrize("formula", ["y ~ scale(x) * w + g + (1|site)", "y ~ x + log(w)"])
def test_a_stream_with_a_level_in_its_last_row(table, stream, formula):
    table.loc[119, ["g", "site"]] = "Late"  # it sorts first, and so becomes the baseline
    assert_same(lb.Regression(formula, stream(table)), lb.Regression(formula, table))


def test_a_late_fault_is_found_though_there_is_nothing_to_learn(table, stream):
    table.loc[118, "x"] = np.inf
    with pytest.raises(ValueError, match="'x' is inf in row"):
        lb.Regression("y ~ x", stream(table))


def test_a_streamed_fit_samples_and_validates_without_its_rows(table, tmp_path):
    path = tmp_path / "rows.parquet"
    table.to_parquet(path)
    model = lb.Regression("y ~ x + g", path)
    path.unlink()
    assert lb.validate(model.sample(seed=0), model, level=1e-4).verdict == "pass"


def test_only_a_long_pass_shows_progress(table, stream, monkeypatch, capsys):
    lb.Regression("y ~ x", stream(table))
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    model = lb.Regression("y ~ x", stream(table))
    shown = capsys.readouterr()
    assert (shown.out, model.n_rows) == ("", 118)
    assert "Reading" in shown.err
