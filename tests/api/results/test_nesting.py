"""Means and slopes of nested levels, against averages of predictions that are written out."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linbayes as lb
from linbayes.models.design import from_json
from linbayes.regression import regression_of

SITES = {"a": "north", "b": "north", "c": "north", "d": "south", "e": "south"}
KNOWN = {"sigma": 0.5, "prior": lb.Isotropic(100)}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": np.repeat(list(SITES), 8), "arm": ["old", "new"] * 20})
    table["region"], table["x"] = table.site.map(SITES), rng.normal(size=40)
    table["plot"] = table.site.map({"a": 1, "b": 2, "c": 3, "d": 1, "e": 2})
    table["south"] = table.region == "south"
    table["y"] = 10 + table.south * (40 + 3 * table.x) + table["plot"] + rng.normal(0, 0.3, 40)
    return table


def fit(formula, data):
    spread = {"group_sd": 20} if "|" in formula else {}
    return lb.Regression(formula, data, **KNOWN, **spread).exact()


def assert_same(found, expected):
    assert_allclose(found.mean, expected.mean, atol=1e-6)
    assert_allclose(found.cov, expected.cov, atol=1e-6)


@pytest.mark.parametrize(
    "terms",
    [
        "region + (1|site)",
        "region + site",
        "south + (1|site)",
        "C(south) + site",
        "I(region == 'south') + (1|site)",
        "(1|region) + (1|site)",
        "(1|region/site)",
        "region + (1|region:site)",
    ],
)
def test_each_site_is_in_its_own_region(data, terms):
    posterior = fit(f"y ~ {terms}", data)
    means = posterior.means("site")
    assert list(means.summary().index) == list(SITES)
    assert_same(means, posterior.predict(data.drop_duplicates("site"), noise=False))
    assert_allclose(means.mean, data.groupby("site").y.mean(), atol=0.2)
    assert "site is nested in" in str(means)


@pytest.mark.parametrize("terms", ["arm + region + site", "arm + region/C(plot)"])
def test_regions_weigh_equally_and_share_that_among_their_sites(data, terms):
    posterior = fit(f"y ~ {terms}", data)
    cells = data.drop_duplicates(["arm", "site"])
    each, share = posterior.predict(cells, noise=False), np.where(cells.south, 1 / 4, 1 / 6)
    for column in "arm", "region":
        means = posterior.means(column)
        assert_same(means, each.contrast(pd.get_dummies(cells[column]).T.to_numpy() * share))
        assert "cannot determine" not in str(means)


def test_labels_that_recur_are_told_apart_by_their_region(data):
    posterior = fit("y ~ region + (1|region:plot)", data)
    means = posterior.means("plot")
    cells = data.drop_duplicates("site")
    assert list(means.summary().index) == list(zip(cells.region, cells["plot"], strict=True))
    assert_same(means, posterior.predict(cells, noise=False))


def test_by_and_at_keep_to_the_sites_that_exist(data):
    posterior = fit("y ~ region + arm + (1|site)", data)
    means = posterior.means("site").mean
    pairs = posterior.means("site", by="region").pairs().summary()["mean"]
    assert list(pairs.index) == [
        ("a - b", "north"), ("a - c", "north"), ("b - c", "north"), ("d - e", "south")
    ]  # fmt: skip
    assert_allclose(pairs, means[[0, 0, 1, 3]].values - means[[1, 2, 2, 4]].values)
    assert_allclose(posterior.means("site", at={"region": "south"}).mean, means[3:])
    assert_allclose(posterior.means("arm", at={"site": "d"}).mean.mean(), means[3])
    with pytest.raises(ValueError, match=r"no such combination.*site is nested in region"):
        posterior.means("arm", at={"site": "d", "region": "north"})


def test_a_slope_is_that_of_the_site_in_its_region(data):
    posterior = fit("y ~ x + x:region + (0 + x|site) + south", data)
    sites = data.drop_duplicates("site")
    ends = posterior.predict(pd.concat([sites.assign(x=1), sites.assign(x=0)]), noise=False)
    assert_same(posterior.slopes("x", by="site"), ends.contrast(np.kron([1, -1], np.eye(5))))


def test_an_unseen_site_is_in_any_region_and_cancels_from_a_difference(data):
    posterior = fit("y ~ region + (1|site)", data)
    means = posterior.means("region", at={"site": "z"})
    assert_same(means, posterior.predict({"region": ["north", "south"], "site": "z"}, noise=False))
    assert_same(means.pairs(), posterior.means("region").pairs())


def test_dates_as_units_may_be_given_as_dates(data):
    days = pd.to_datetime("2020-01-01") + pd.to_timedelta(np.arange(40) // 8, "D")
    posterior = fit("y ~ region + (1|day)", data.assign(day=days))
    assert_allclose(posterior.means(at={"day": days[-1]}).mean, posterior.means("day").mean[-1])


def test_streams_files_and_updates_find_what_one_table_does(data, tmp_path):
    formula, options = "y ~ region + arm + (1|site)", KNOWN | {"group_sd": 20}
    first, later = data[data.site.isin(["a", "d"])], data[~data.site.isin(["a", "d"])]
    fit(formula, first).save(tmp_path / "fit.nc")
    updated = lb.load(tmp_path / "fit.nc").model.update(later)
    streamed = lb.Regression(formula, [data[i : i + 1] for i in range(40)], **options)
    expected = fit(formula, data).means("site").summary()
    for model in updated, streamed:
        assert_allclose(model.exact().means("site").summary().sort_index(), expected)
    moved = data[:1].assign(region="south")
    for model in updated.update(moved), lb.Regression(formula, [data, moved], **options):
        assert "Averaged over region, arm." in str(model.exact().means("site"))


def test_an_update_can_cross_fixed_factors(data):
    model = lb.Regression("y ~ region + site", data, **KNOWN)
    assert "nested" not in str(model.update(data[:1].assign(region="south")).exact().means("site"))


def test_a_fit_saved_with_no_record_of_nesting_says_so(data):
    model = fit("y ~ region + (1|site)", data).internals.model
    record = model.design.record()
    record["state"] = {key: own for key, own in record["state"].items() if key != "nests"}
    old = regression_of(replace(model, design=from_json(json.dumps(record)))).update(data).exact()
    assert "no record of nesting" in str(old.means("site"))
    assert "nesting" not in str(old.means("region"))
