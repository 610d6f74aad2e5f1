"""Everything that takes a model takes a correlated, a nested and a large crossed one."""

from functools import cache

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from marks import long_for
from model_zoo import table
from numpy.testing import assert_allclose

import linbayes as lb

DATA = table(260).assign(
    pupil=np.arange(260) % 90,
    form=np.arange(260) % 90 % 72,
    item=np.random.default_rng(1).permutation(np.arange(260) % 70),
)
DATA["y"] += np.sin(DATA.pupil) + np.cos(DATA.form) + np.sin(DATA["item"]) + DATA.x * np.cos(DATA.g)

FORMULAS = {
    "correlated": "y ~ x + (x|g)",
    "nested": "y ~ x + (1|pupil) + (1|form)",
    "large crossed": "y ~ x + (1|pupil) + (1|item)",
}

pytestmark = pytest.mark.parametrize("name", long_for(FORMULAS, "nested", "large crossed"))


def build(name, data=DATA, **options):
    return lb.Regression(FORMULAS[name], data, **options)


def known(name, data=DATA):
    """With few hyperparameters, so that two routes to it agree to many digits."""
    return build(name, data, sigma=None if name == "correlated" else 1.0, group_sd=0.7)


@cache
def fitted(name):
    """σ is given where the groupings are many, which keeps the integral short."""
    return build(name, sigma=None if name == "correlated" else 2.0).exact()


def assert_same(found, expected):
    summary = expected.summary()
    assert len(found.summary()) == len(summary)
    assert_allclose(found.summary().loc[summary.index], summary, rtol=1e-6, atol=1e-8)
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-7)


def test_compare(name):
    posterior = fitted(name)
    found = lb.compare({"groups": posterior, "line": lb.Regression("y ~ x", DATA)})
    assert found.log_evidence.is_monotonic_decreasing
    assert found.log_evidence["groups"] == posterior.log_evidence
    assert found.elpd["groups"] == pytest.approx(posterior.loo().elpd)


def test_prior_sensitivity(name):
    model = known(name)
    found = lb.lecture.prior_sensitivity(model, [0.01, 2.5])
    assert_allclose(found["mean"].sel(alpha=2.5), model.exact().mean["w"], atol=1e-9)
    slopes = found["mean"].sel(coef="x").to_numpy()
    assert 0 < slopes[0] < slopes[1] / 2


def test_plots(name):
    posterior = fitted(name)
    for names, count in ((None, 2), ("w", len(posterior.model.coef_names))):
        axes = lb.plots.coefficients(posterior, names).axes
        assert sum(len(ax.get_yticks()) for ax in axes) == count
    line = lb.plots.fit(posterior, DATA, "x").axes[0].lines[0]
    slope, intercept = np.polyfit(*line.get_data(), 1)
    gaps = ([intercept, slope] - posterior.mean["w"][:2]) / posterior.sd["w"][:2]
    assert np.abs(gaps).max() < 0.1  # the line is of medians
    plt.close("all")


def test_the_prior_is_drawn_beside_the_posterior(name):
    posterior = fitted(name)
    scales = list(posterior.summary().index[len(posterior.model.coef_names) :])
    panels = lb.plots.prior_posterior(posterior, ["x", *scales]).axes
    assert [ax.get_xlabel() for ax in panels] == ["x", *scales]
    assert all(len(ax.lines) == 2 for ax in panels)
    plt.close("all")


def test_from_draws(name):
    posterior, new = fitted(name), DATA[:3].assign(g=99, pupil=999)
    fit = posterior.model.from_draws(posterior.draw(1000, chains=2, seed=0))
    found, exact = fit.summary(), posterior.summary()
    assert list(found.index) == list(exact.index)
    assert ((found["mean"] - exact["mean"]) / found["mcse_mean"]).abs().max() < 5
    assert_allclose(fit.predict(new).sd, posterior.predict(new).sd, rtol=0.05)


@pytest.mark.parametrize("method", ["map", "evidence_framework"])
def test_point_estimates_lie_in_the_bulk(name, method):
    posterior = fitted(name)
    fit, exact = getattr(posterior.model, method)(), posterior.summary()
    assert list(fit.summary().index) == list(exact.index)
    assert ((fit.summary()["mean"] - exact["mean"]) / exact["sd"]).abs().max() < 2
    gaps = fit.predict(DATA[:5]).mean - posterior.predict(DATA[:5]).mean
    assert np.abs(gaps / posterior.predict(DATA[:5], noise=False).sd).max() < 1


@pytest.mark.parametrize("rows", [False, True])
def test_saving(name, rows, tmp_path):
    options = {"group_corr": lb.LKJ(3)} if name == "correlated" else {}
    posterior = build(name, group_sd=0.7, **options).exact(tolerance=0.02)
    posterior.save(tmp_path / "fit.nc", rows=rows)
    loaded = lb.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), posterior.summary(), check_exact=True)
    assert (loaded.internals.tolerance, repr(loaded.model)) == (0.02, repr(posterior.model))
    if rows:
        assert loaded.loo().elpd == pytest.approx(posterior.loo().elpd)


@pytest.mark.parametrize("first_levels", [3, 80])
def test_an_update_with_new_levels(name, first_levels, tmp_path):
    early = (DATA.pupil < first_levels) & (DATA.g < 5)
    known(name, DATA[early]).exact().save(tmp_path / "fit.nc")
    for model in (known(name, DATA[early]), lb.load(tmp_path / "fit.nc").model):
        assert_same(model.update(DATA[~early]).exact(), known(name).exact())


def test_streams_and_dask(name):
    stream = [DATA[start : start + 50] for start in range(0, len(DATA), 50)]
    for data in (stream, dd.from_pandas(DATA, npartitions=4)):
        assert_same(known(name, data).exact(), known(name).exact())
