"""Means, forests, forecasts and maps draw what independent sums, or predictions, say."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb

ROW = np.arange(96)
SERIES = pd.DataFrame({"t": ROW, "month": ROW % 12, "post": ROW >= 60, "z": np.cos(ROW**3)})
SERIES["y"] = 9 + ROW / 20 + np.sin(ROW * np.pi / 6) + 2 * SERIES.post + 0.3 * np.sin(ROW**2)


def line(ax, name):
    (found,) = (own for own in ax.lines if own.get_label() == name)
    return found


def texts(labels):
    return [label.get_text() for label in labels]


def intervals(collection):
    """Of horizontal ones: the ends, shaped (row, 2)."""
    return np.array(collection.get_segments())[:, :, 0]


@pytest.mark.parametrize("count", [13, 79, 300])
def test_many_means_are_sorted_and_their_names_never_overlap(count):
    data = pd.DataFrame({"school": np.arange(count).repeat(2) + 1000})
    data["y"] = np.sin(data.school**2) + 0.1 * np.cos(data.index)
    means = lb.Regression("y ~ (1|school)", data, sigma=0.1, group_sd=1).exact().means("school")
    figure = lb.plots.means(means)
    expected, ax = means.quantile(0.5).to_series().sort_values(ascending=False), figure.axes[0]
    assert_allclose(ax.lines[0].get_xdata(), expected)
    assert texts(ax.get_yticklabels()) == list(map(str, expected.index)) * (count < 100)
    figure.draw_without_rendering()
    boxes = [tick.get_window_extent() for tick in ax.get_yticklabels()]
    assert all(upper.y0 >= lower.y1 for upper, lower in pairwise(boxes))


@pytest.mark.parametrize(
    "visits",
    [
        ["week 2", "week 4", "week 12"],
        [2, 4, 12],
        pd.Categorical(["before", "during", "after"], ["before", "during", "after"], ordered=True),
    ],
)
@pytest.mark.parametrize("named", [("arm", "visit"), ("visit", "arm")])
def test_visits_go_along_the_axis_in_their_order_with_a_line_for_each_arm(visits, named):
    data = SERIES.assign(
        visit=pd.Series(visits).array.take(ROW % 3), arm=np.where(ROW % 2, "a", "b")
    )
    means = lb.Regression("y ~ arm * C(visit)", data).ols().means(named[0], by=named[1])
    ax = lb.plots.means(means).axes[0]
    assert texts(ax.get_xticklabels()) == list(map(str, visits))
    expected = data[data.arm == "b"].groupby("visit").y.mean().loc[list(visits)]
    assert_allclose(line(ax, "b").get_ydata(), expected)
    assert line(ax, "b").get_linestyle() == "-"


def test_ratios_are_drawn_against_one():
    means = lb.Regression("log(y) ~ post", SERIES).ols().means("post")
    typical = SERIES.groupby("post").y.agg(stats.gmean).to_numpy()
    ax = lb.plots.means(means, original_units=True).axes[0]
    assert_allclose(ax.lines[0].get_ydata(), typical)
    one, ratio = lb.plots.means(means.pairs(control=0), original_units=True).axes[0].lines
    assert_allclose([one.get_xdata()[0], *ratio.get_xdata()], [1, typical[1] / typical[0]])


@pytest.mark.parametrize(
    "times", [ROW, 1990 + ROW / 12, pd.date_range("2001-01-01", periods=96, freq="MS")]
)
def test_fit_keeps_a_season_and_a_step_unless_they_are_held(times):
    data = SERIES.assign(t=times)
    fit = lb.Regression("y ~ t + C(month) + post", data).ols()
    ax = lb.plots.fit(fit, data, "t").axes[0]
    assert_allclose(ax.lines[0].get_ydata(), data.y - fit.residuals())
    assert_allclose(ax.lines[1].get_ydata(), data.y)
    ax = lb.plots.fit(fit, data, "t", at={"month": 3}).axes[0]
    assert ax.get_title() == "data adjusted to month = 3; post as in the data"
    assert_allclose(ax.lines[0].get_ydata(), fit.predict(data.assign(month=3)).mean)


def test_a_step_in_one_arm_is_not_given_to_the_other():
    arms = [SERIES.assign(arm="a", post=False), SERIES.assign(arm="b", post=ROW > 5)]
    data = pd.concat([*arms, arms[1]])
    fit = lb.Regression("y ~ t + arm + post", data).ols()
    lines = lb.plots.fit(fit, data, "t", by="arm").axes[0].lines
    for drawn, arm in zip(lines[::2], arms, strict=True):
        assert_allclose(drawn.get_ydata(), fit.predict(arm).mean)


def test_fit_still_holds_a_column_that_only_happens_to_have_one_value_at_each_x():
    data = SERIES.assign(t=ROW / 7)
    ax = lb.plots.fit(lb.Regression("y ~ t + z", data).ols(), data, "t").axes[0]
    assert ax.get_title().startswith("data adjusted to z = ")


def test_a_forest_of_studies_is_the_textbook_s():
    y, se, tau = np.array([0.9, 0.1, 0.5, -0.3]), np.array([0.3, 0.1, 0.2, 0.4]), 0.25
    studies = pd.DataFrame({"study": list("abcd"), "y": y, "se": se})
    model = lb.Regression("y ~ (1|study)", studies, se="se", prior=lb.Flat(), group_sd=tau)
    ax = lb.plots.forest(model.exact(), ci_prob=0.95).axes[0]
    precisions, z = 1 / (se**2 + tau**2), stats.norm.ppf([0.025, 0.975])
    pooled, variance = np.average(y, weights=precisions), 1 / precisions.sum()
    own, shrunken, new = map(intervals, ax.collections)
    assert_allclose(own, y[:, None] + np.outer(se, z))
    assert_allclose(shrunken.mean(axis=1), pooled + tau**2 * precisions * (y - pooled))
    assert_allclose(ax.patches[0].get_xy()[[0, 2], 0], pooled + z * np.sqrt(variance))
    assert_allclose(new[0], pooled + z * np.sqrt(variance + tau**2))
    assert texts(ax.get_yticklabels()) == [*"abcd", "pooled", "new study"]


@pytest.mark.parametrize("seed", range(3))
def test_a_group_s_own_estimates_are_those_of_least_squares_on_its_rows(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"g": np.append(np.arange(30) % 5, 5), "x": rng.normal(50, 1, 31)})
    data = data.assign(y=rng.normal(size=31), w=rng.uniform(1, 4, 31), n=rng.integers(1, 4, 31))
    options = {"weights": "w", "counts": "n", "sigma": 2, "group_sd": 1}
    posterior = lb.Regression("y ~ x + (x||g)", data, **options).exact()
    z, groups = stats.norm.ppf([0.055, 0.945]), [own for _, own in data.groupby("g")]
    for term, degree, count in (("g", 0, 6), ("x|g", 1, 5)):  # one row has no slope
        ax = lb.plots.forest(posterior, term).axes[0]
        fits = [
            np.polyfit(own.x, own.y, degree, w=np.sqrt(own.w * own.n) / 2, cov="unscaled")
            for own in groups[:count]
        ]
        expected = [coef[0] + z * np.sqrt(cov[0, 0]) for coef, cov in fits]
        assert_allclose(intervals(ax.collections[0]), expected, rtol=1e-6)
    slopes = posterior.slopes("x", by="g").quantile([0.055, 0.945]).T
    assert_allclose(intervals(ax.collections[1]), slopes, rtol=1e-5)
    slope = posterior.slopes("x")
    assert_allclose(
        intervals(ax.collections[2])[0], slope.mean.item() + z * np.hypot(slope.sd, 1).item()
    )


def growth():
    """Eight children in two arms and four schools."""
    rng, child = np.random.default_rng(0), np.arange(48) // 6
    data = pd.DataFrame({"g": child, "x": np.arange(48) % 6, "school": child // 2})
    data = data.assign(arm=np.where(child < 4, "a", "b"), v=np.where(data.x % 2, "q", "p"))
    return data.assign(y=10 + (1 + 3 * (child >= 4)) * data.x + rng.normal(size=48))


@pytest.mark.parametrize(
    "terms", ["x * arm", "scale(x)", "x + offset(2 * x)", "x + (0 + x|school)", "x + x:C(school)"]
)
def test_a_forest_of_slopes_has_each_group_s_whole_slope(terms):
    data = growth()
    posterior = lb.Regression(f"y ~ {terms} + (x||g)", data, sigma=1, group_sd=1).exact()
    ax = lb.plots.forest(posterior, "x|g").axes[0]
    own, shrunken, new = (intervals(each).mean(axis=1) for each in ax.collections)
    assert_allclose(own, [np.polyfit(rows.x, rows.y, 1)[0] for _, rows in data.groupby("g")])
    for found, groups in ((shrunken, True), (new, False)):
        fitted = posterior.predict(noise=False, groups=groups).mean.to_numpy().reshape(8, 6)
        slopes = fitted[:, 1] - fitted[:, 0]
        assert_allclose(found, slopes if groups else slopes.mean())


def test_a_forest_of_one_level_has_each_group_s_mean_there():
    data = growth()
    posterior = lb.Regression("y ~ v + (0 + v|g)", data, sigma=1, group_sd=1).exact()
    ax = lb.plots.forest(posterior, "v[q]|g").axes[0]
    expected = data.query("v == 'q'").groupby("g").y.mean()
    assert_allclose(line(ax, "own estimate").get_xdata(), expected)
    means = posterior.means("g", at={"v": "q"}).quantile(0.5)
    assert_allclose(line(ax, "shrunken").get_xdata(), means)


def test_a_forest_holds_other_columns_and_says_whom_it_leaves_out():
    data = growth()[:43].assign(z=np.cos(np.arange(43) ** 2))  # the last child has one row
    posterior = lb.Regression("y ~ z + x * arm + (x||g)", data, sigma=1, group_sd=1).exact()
    ax = lb.plots.forest(posterior, "x|g").axes[0]
    held = data.assign(y=data.y - data.z * posterior.mean["w"].sel(coef="z").item())
    expected = [np.polyfit(rows.x, rows.y, 1)[0] for _, rows in held[:42].groupby("g")]
    assert_allclose(line(ax, "own estimate").get_xdata(), expected)
    assert "too few rows: 1" in ax.get_legend().get_title().get_text().replace("\n", " ")


def test_a_counterfactual_at_fitted_times_finds_its_axis():
    data = SERIES.assign(post=1 * SERIES.post)
    posterior = lb.Regression("y ~ t + post", data).exact()
    ax = lb.plots.forecast(posterior, data[60:].assign(post=0)).axes[0]
    gap = line(ax, "fitted mean").get_ydata()[60:] - line(ax, "forecast").get_ydata()
    assert_allclose(gap, posterior.mean["w"].sel(coef="post"), rtol=1e-3)


def test_a_forest_gives_no_own_interval_that_correlated_errors_would_falsify():
    data = SERIES.assign(g=ROW // 24)
    model = lb.Regression("y ~ (1|g)", data, errors=lb.AR1("t", by="g"), group_sd=1)
    ax = lb.plots.forest(model.exact()).axes[0]
    assert_allclose(line(ax, "own estimate").get_xdata(), data.groupby("g").y.mean())
    assert not any(map(len, ax.collections[0].get_segments()))
    with pytest.raises(ValueError, match=r"term takes one of '1\|g', not 'h'"):
        lb.plots.forest(model.exact(), "h")


def test_a_counterfactual_stands_beside_what_happened():
    before, after = SERIES[:60], SERIES[60:]
    posterior = lb.Regression("log(y) ~ t + C(month)", before, errors=lb.AR1("t")).exact()
    ax = lb.plots.forecast(posterior, after[::-1], original_units=True, history=24).axes[0]
    assert_allclose(line(ax, "data").get_xydata(), before[["t", "y"]][-24:])
    assert_allclose(line(ax, "what happened").get_xydata(), after[["t", "y"]])
    for band, tail in zip(ax.collections, (0.445, 0.25), strict=True):
        t, y = band.get_paths()[0].vertices.T
        below = posterior.predict({"t": t, "month": t % 12}).cdf(np.log(y))
        assert_allclose(abs(below - 0.5), tail, rtol=1e-5)
    assert ax.lines[-1].get_xdata()[0] == 59
    assert ax.get_ylabel() == "y"
    for unknown in (after.drop(columns="y"), after.assign(y=np.nan)):
        labels = lb.plots.forecast(posterior, unknown).axes[0].get_legend_handles_labels()[1]
        assert "what happened" not in labels


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2001-01-01", periods=96, tz="Europe/Oslo"),
        pd.period_range("2001-01", periods=96, freq="M"),
        pd.to_timedelta(ROW, unit="D"),
    ],
)
def test_a_forecast_finds_its_time_of_any_kind(times):
    data = SERIES.assign(t=times)
    fit = lb.Regression("y ~ z + t + month", data[:90]).ols()
    figure = lb.plots.forecast(fit, data[90:])
    figure.draw_without_rendering()
    assert figure.axes[0].get_xlabel() == "t"
    assert_allclose(line(figure.axes[0], "forecast").get_ydata(), fit.predict(data[90:]).mean)


def test_each_series_of_a_panel_gets_its_own_axes():
    data = SERIES.assign(shop=ROW % 3, t=ROW // 3)
    fit, future = lb.Regression("y ~ t + C(shop)", data[:90]).ols(), data[90:]
    with pytest.raises(ValueError, match="t repeats"):
        lb.plots.forecast(fit, future)
    axes = lb.plots.forecast(fit, future, by="shop").axes
    assert_allclose(line(axes[2], "data").get_ydata(), data.y[2:90:3])
    assert_allclose(line(axes[2], "forecast").get_ydata(), fit.predict(future[2::3]).mean)


def test_a_surface_is_the_prediction_and_is_blank_far_from_the_sites():
    data = SERIES.assign(u=np.sin(ROW**2) + 1, v=np.cos(ROW**3 + 1) + 1).query("u + v < 2.5")
    fit = lb.Regression("y ~ u * v + t", data).ols()
    mean, sd = lb.plots.surface(fit, "u", "v", at={"t": 5}).axes[:2]
    u, v = np.meshgrid(*(np.linspace(own.min(), own.max(), 50) for own in (data.u, data.v)))
    expected = fit.predict({"u": u.ravel(), "v": v.ravel(), "t": 5}, noise=False)
    for ax, values in ((mean, expected.mean), (sd, expected.sd)):
        cells = ax.collections[0].get_array()
        assert cells.mask[-1, -1]
        assert not cells.mask[0, 0]
        assert_allclose(cells.compressed(), values.to_numpy()[~cells.mask.ravel()])
        assert len(ax.lines[0].get_xdata()) == len(data)
    dots = lb.plots.surface(fit, "u", "v", data).axes[0].collections[0]
    assert_allclose(dots.get_array(), data.y - fit.residuals())
    with pytest.raises(ValueError, match="two predictors that are numbers"):
        lb.plots.surface(fit, "u", "w")
