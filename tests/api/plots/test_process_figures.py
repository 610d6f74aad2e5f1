"""Walks, seasons, Gaussian processes and related levels, in each figure."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb

ROW = np.arange(48)
DATA = pd.DataFrame({"t": ROW, "x": np.cos(ROW**2), "g": np.array(list("abc"))[ROW % 3]})
DATA["y"] = np.sin(ROW / 7) + (ROW % 4 == 0) + DATA.x + 0.3 * np.sin(ROW**3)
DATA["month"] = pd.date_range("2001-01-01", periods=48, freq="MS")


def exact(terms, data=DATA, **options):
    return lb.Regression(f"y ~ {terms}", data, sigma=0.3, group_sd=0.5, **options).exact()


def curve(ax):
    return ax.lines[-1].get_data()


def band_at(ax, x, which=0):
    corners = ax.collections[which].get_paths()[0].vertices
    return np.unique(corners[np.isclose(corners[:, 0], x), 1])


@pytest.mark.parametrize("walk", ["rw(month)", "rw(month, order=2)"])
def test_a_level_and_a_season_add_up_to_the_fit(walk):
    posterior = exact(f"{walk} + season(month, 4)", DATA.sample(frac=1, random_state=0))
    axes = lb.plots.smooth(posterior).axes
    (times, level), (_, season) = map(curve, axes)
    assert (times == DATA.month).all()
    fitted = posterior.predict(DATA, noise=False).mean
    assert_allclose(level + season + posterior.mean.w.sel(coef="Intercept").item(), fitted)
    times, points = axes[1].lines[1].get_data()
    assert_allclose(points[times.argsort()], season + DATA.y - fitted)


def test_a_walk_s_band_is_the_textbook_s_across_a_gap():
    data = DATA.query("t < 15 or t > 32")
    ax = lb.plots.smooth(exact("rw(t)", data, prior=lb.Flat())).axes[0]
    t, middle = curve(ax)
    assert ((t > 15) & (t < 32)).sum() > 50
    # A walk from far back, less its average over the rows, is the centred walk.
    (rows,), prior = np.nonzero(np.isin(t, data.t)), 0.25 * (np.minimum.outer(t, t) + 1e7)
    gain = np.linalg.solve(prior[np.ix_(rows, rows)] + 0.09 * np.eye(len(rows)), prior[rows]).T
    centring = np.eye(len(t)) - np.isin(t, data.t) / len(rows)
    assert_allclose(middle, centring @ gain @ data.y, atol=1e-5)
    sds = np.sqrt(np.diag(centring @ (prior - gain @ prior[rows]) @ centring.T))
    widest = np.ptp(band_at(ax, t[sds.argmax()]))
    assert widest == pytest.approx(2 * stats.norm.ppf(0.945) * sds.max(), rel=1e-5)


@pytest.mark.parametrize("term", ["rw(t)", "gp(t)"])
@pytest.mark.parametrize(
    "times",
    [DATA.month, pd.to_timedelta(ROW, unit="D"), pd.date_range("2001", periods=48, freq="h")],
)
def test_a_curve_runs_along_the_data_s_own_times(term, times):
    data = DATA.assign(t=times).drop(range(20, 30))
    posterior = exact(term, data, **({"length": 9} if "gp" in term else {}))
    t = pd.Series(curve(lb.plots.smooth(posterior).axes[0])[0])
    assert t.is_unique
    assert len(t) > len(data)
    expected = data.t.dt.days if data.t.dtype.kind == "m" else data.t
    assert set(expected) <= set(t.dt.round("s") if t.dtype.kind == "M" else t)


@pytest.mark.parametrize("term", ["rw(t, by=x)", "x + gp(t, by=x)"])
def test_a_coefficient_that_varies_is_drawn_whole(term):
    posterior = exact(term, **({"length": 9} if "gp" in term else {}))
    ax = lb.plots.smooth(posterior).axes[0]
    t, drawn = curve(ax)
    high, low = (posterior.predict({"t": t, "x": x}, noise=False).mean for x in (1.0, 0.0))
    assert_allclose(drawn, high - low, atol=1e-9)
    assert ax.get_ylabel() == "coefficient of x"


def test_processes_beside_each_other_keep_to_their_own_effects(tmp_path):
    posterior = exact("gp(x) + gp(t, by=g, nu=0.5) + rw(t)", length=2)
    axes = lb.plots.smooth(posterior).axes
    x, drawn = curve(axes[0])
    whole = posterior.predict({"x": x, "t": 0}, noise=False, groups=False).mean
    assert np.ptp(whole.to_numpy() - drawn) < 1e-9
    assert abs(np.interp(DATA.x, x, drawn).mean()) < 1e-9
    t, drawn = curve(axes[2])
    rows = {"x": 0.0, "t": t, "g": "b"}
    own, population = (posterior.predict(rows, noise=False, groups=g).mean for g in (True, False))
    assert_allclose(drawn, own - population, atol=1e-9)
    posterior.save(tmp_path / "fit.nc")
    loaded = lb.plots.smooth(lb.load(tmp_path / "fit.nc"), "gp(t, by=g, nu=0.5)[b]").axes[0]
    assert_allclose(curve(loaded)[1], drawn)


def test_a_process_of_two_columns_is_a_map_to_scale():
    ax = lb.plots.smooth(exact("gp(t, x)", length=9)).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_aspect()) == ("t", "x", 1)


def test_fit_and_forecast_find_a_walk_s_time():
    posterior = exact("rw(month, order=2) + season(month, 4)", DATA[:40])
    expected = posterior.predict(DATA).mean
    assert_allclose(lb.plots.fit(posterior, DATA).axes[0].lines[0].get_ydata(), expected)
    _, _, ahead, happened, _ = lb.plots.forecast(posterior, DATA[40:]).axes[0].lines
    assert_allclose([ahead.get_ydata(), happened.get_ydata()], [expected[40:], DATA.y[40:]])


def test_a_new_group_has_a_new_copy_of_a_process():
    posterior = exact("t + gp(t, by=g)", length=9)
    expected = posterior.predict({"t": [47]}, groups="new").quantile([0.055, 0.945])
    assert_allclose(band_at(lb.plots.fit(posterior, DATA).axes[0], 47), expected[:, 0])


def test_a_forest_leaves_out_processes_and_levels_with_no_rows():
    related = pd.DataFrame(0.5 + 0.5 * np.eye(4), list("abcd"), list("abcd"))
    posterior = exact("rw(t) + (1|g)", group_cov={"g": related})
    ax = lb.plots.forest(posterior).axes[0]
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [*"abc", "pooled", "new g"]
    fitted = posterior.predict(noise=False).mean.to_series()
    assert_allclose(ax.lines[1].get_xdata(), fitted.groupby(DATA.g).mean())
    with pytest.raises(ValueError, match="no group term"):
        lb.plots.forest(exact("rw(t)"))
