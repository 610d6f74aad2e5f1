"""The figures draw the numbers that they claim to."""

import io
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.uniform(0, 3, 30), "g": list("aab") * 10}, index=[7] * 30)
DATA["y"] = 1 + 2 * DATA.x + 3 * (DATA.g == "b") + RNG.normal(size=30)


def test_coefficients():
    posterior = lb.Regression("y ~ x + g", DATA).exact()
    ax = lb.plots.coefficients(posterior, ["x", "Intercept"], ci_prob=0.5).axes[0]
    expected = posterior.summary(0.5).loc[["w[x]", "w[Intercept]"], ["eti50_lb", "eti50_ub"]]
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], expected)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "Intercept"]
    uneven = lb.Regression("y ~ I(1000 * x) + (1|g)", DATA).exact()
    axes = lb.plots.coefficients(uneven, ["Intercept", "I(1000 * x)", "1|g"]).axes
    assert [len(ax.get_yticks()) for ax in axes] == [1, 1, 2]
    assert_allclose(np.hstack([ax.lines[1].get_xdata() for ax in axes]), uneven.quantile(0.5).w)
    smaller = lb.Regression("y ~ x", DATA).exact()
    ax = lb.plots.coefficients({"both": posterior, "x": smaller}, ["g", "sigma"]).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["g[T.b]", "sigma"]
    assert_allclose(ax.lines[2].get_xdata(), smaller.quantile(0.5).sigma)
    with pytest.raises(ValueError, match="names takes some of 'Intercept'"):
        lb.plots.coefficients(posterior, ["z"])


@pytest.mark.parametrize("term", ["x", "I(sin(9 * x))", "I(x > 1.3)"])
def test_fit_draws_a_curve_by_few_points_and_misses_no_bend(term):
    posterior = lb.Regression(f"y ~ x + {term}", DATA).exact()
    ax = lb.plots.fit(posterior, DATA).axes[0]
    x, y = ax.lines[0].get_data()
    fine = np.linspace(DATA.x.min(), DATA.x.max(), 200)
    exact = posterior.predict({"x": fine}, noise=False).quantile(0.5)
    assert_allclose(np.interp(fine, x, y), exact, rtol=0, atol=2e-3 * np.ptp(ax.get_ylim()))
    assert len(x) < 25 or "sin" in term


@pytest.mark.filterwarnings("ignore:1 row was left out")
def test_fit_draws_both_bands_and_adjusts_the_points():
    gap = DATA.assign(y=np.append(np.nan, DATA.y[1:]))
    posterior = lb.Regression("y ~ x + g", gap, sigma=1).exact()
    ax = lb.plots.fit(posterior, gap, at={"g": "a"}).axes[0]
    for band, noise in zip(ax.collections, (True, False), strict=True):
        x, y = band.get_paths()[0].vertices.T
        below = posterior.predict({"x": x, "g": "a"}, noise=noise).cdf(y)
        assert_allclose(abs(below - 0.5), 0.445, rtol=1e-6)
    effect = posterior.mean.w.sel(coef="g[T.b]").item()
    assert_allclose(ax.lines[1].get_ydata(), (DATA.y - effect * (DATA.g == "b"))[1:])
    with pytest.raises(ValueError, match="x must name"):
        lb.plots.fit(posterior, gap, "z")


def test_fit_takes_arrays_and_dates():
    X = np.column_stack([np.ones(30), DATA.x])
    line, points = (
        lb.plots.fit(lb.Regression.from_arrays(X, DATA.y).ols(), X, y=DATA.y).axes[0].lines
    )
    assert_allclose(line.get_ydata(), np.polyval(np.polyfit(DATA.x, DATA.y, 1), line.get_xdata()))
    assert_allclose(points.get_ydata(), DATA.y)
    dated = DATA.assign(day=pd.date_range("2020-01-01", periods=30))
    days = lb.plots.fit(lb.Regression("y ~ day", dated).map(), dated).axes[0].lines[0].get_xdata()
    assert (days[0], days[-1]) == (dated.day.min(), dated.day.max())


def test_prior_against_posterior():
    model = lb.Regression("y ~ 1", DATA, prior=lb.Conjugate(4, 1), sigma2=lb.InverseGamma(3, 8))
    b = 8 + (30 * DATA.y.var(ddof=0) + 30 / 31 * (DATA.y.mean() - 4) ** 2) / 2
    weight, sigma = lb.plots.prior_posterior(model.exact()).axes
    after = stats.t(36, (4 + DATA.y.sum()) / 31, np.sqrt(b / 18 / 31))
    for line, known in zip(weight.lines, (after, stats.t(6, 4, np.sqrt(8 / 3))), strict=True):
        assert_allclose(line.get_ydata(), known.pdf(line.get_xdata()), rtol=1e-3)
    variances = stats.invgamma(18, scale=b), stats.invgamma(3, scale=8)
    for (x, y), known in zip((line.get_data() for line in sigma.lines), variances, strict=True):
        assert_allclose(y, 2 * x * known.pdf(x**2), rtol=1e-3)
    improper = lb.plots.prior_posterior(lb.Regression("y ~ 1", DATA, sigma=lb.Jeffreys()).exact())
    assert [len(ax.lines) for ax in improper.axes] == [2, 1]


def test_a_density_from_sobol_points_is_the_known_one():
    rows = pd.DataFrame({"g": list("abcd") * 10, "y": np.random.default_rng(1).normal(size=40)})
    model = lb.Regression("y ~ 0 + g", rows, sigma_by="g", prior=lb.Flat(), sigma=lb.Jeffreys())
    panels = lb.plots.prior_posterior(model.exact(), ["sigma"]).axes
    for ax, variance in zip(panels, rows.groupby("g").y.var(), strict=True):
        x, y = ax.lines[0].get_data()
        known = 2 * x * stats.invgamma(9 / 2, scale=9 * variance / 2).pdf(x**2)
        assert_allclose(y, known, atol=0.05 * known.max())


def test_evidence_and_sensitivity():
    models = {formula: lb.Regression(formula, DATA) for formula in ("y ~ x * g", "y ~ 1", "y ~ x")}
    top, bottom = lb.plots.evidence(models).axes
    order = [label.get_text() for label in bottom.get_xticklabels()]
    assert order == ["y ~ 1", "y ~ x", "y ~ x * g"]
    assert_allclose(top.lines[0].get_ydata(), [models[name].exact().log_evidence for name in order])
    result = lb.lecture.prior_sensitivity(models["y ~ x"], [0.1, 1, 10])
    slope, evidence = lb.plots.sensitivity(result, "x").axes
    assert_allclose(slope.lines[0].get_ydata(), result["mean"].sel(coef="x"))
    assert_allclose(evidence.lines[0].get_ydata(), result.log_evidence)


def test_names_are_never_read_as_mathematics():
    broken = "$a^^_$"
    data = DATA.rename(columns={"x": broken, "y": "$y^^$"}).replace({"a": broken, "b": "$b^^$"})
    model = lb.Regression(f"`$y^^$` ~ `{broken}` + g", data)
    figures = [
        lb.plots.coefficients(model.exact()),
        lb.plots.fit(model.exact(), data),
        lb.plots.fit(model.exact(), data, by="g"),
        lb.plots.fit(model.exact(), data, by="g", panels=True),
        lb.plots.means(model.exact().means("g")),
        lb.plots.forecast(model.exact(), data.iloc[:3], by="g"),
        lb.plots.forest(lb.Regression("`$y^^$` ~ (1|g)", data, sigma=1).exact()),
        lb.plots.inclusion(model.average()),
        lb.plots.prior_posterior(model.exact(), broken),
        lb.plots.evidence({broken: model}),
        lb.plots.sensitivity(lb.lecture.prior_sensitivity(model, [1, 2]), broken),
    ]
    for figure in figures:
        with plt.rc_context({"svg.fonttype": "none"}):
            figure.savefig(drawn := io.StringIO(), format="svg")
        assert f">{broken}</text>" in drawn.getvalue()


def test_fit_draws_the_population_unless_a_group_is_named():
    data = DATA.assign(site=np.arange(30) % 3)
    posterior = lb.Regression("y ~ x + (1|site) + (0 + x|g)", data, sigma=1).exact()
    ax = lb.plots.fit(posterior, data).axes[0]
    (x, y), points = ax.lines[0].get_data(), ax.lines[1].get_ydata()

    def population(x):
        return posterior.contrast(pd.DataFrame({"Intercept": 1.0, "x": np.array(x)}))

    assert_allclose(y, population(x).quantile(0.5))
    edge, height = ax.collections[1].get_paths()[0].vertices.T
    assert_allclose(abs(population(edge).cdf(height) - 0.5), 0.445, rtol=1e-5)
    assert_allclose(points, data.y)
    assert ax.get_title() == "population mean over site, g"
    at = {"site": 2, "g": "b"}
    x, own = lb.plots.fit(posterior, data, at=at).axes[0].lines[0].get_data()
    assert_allclose(own, posterior.predict({"x": np.array(x), **at}, noise=False).quantile(0.5))


def test_fit_holds_an_offset_and_adds_it_back():
    data = DATA.assign(z=np.arange(30.0))
    fit = lb.Regression("y ~ x + offset(z)", data).ols()
    line, points = lb.plots.fit(fit, data, at={"z": 100}).axes[0].lines
    assert_allclose(
        line.get_ydata(), fit.coef[0].item() + fit.coef[1].item() * line.get_xdata() + 100
    )
    assert_allclose(points.get_ydata(), data.y - data.z + 100)


@pytest.mark.parametrize(("given", "weight"), [(None, 200), (3, 3)])
def test_fit_gives_a_new_observation_a_typical_weight(given, weight):
    fit = lb.Regression("y ~ x", DATA, weights=np.tile([100, 400], 15)).ols()
    band = lb.plots.fit(fit, DATA, weight=given).axes[0].collections[0]
    x, y = band.get_paths()[0].vertices.T
    assert_allclose(abs(fit.predict({"x": x}, weights=weight).cdf(y) - 0.5), 0.445)
    assert f"of weight {weight}," in band.get_label()


def test_fit_takes_by_and_categories():
    posterior = lb.Regression("y ~ x * g", DATA).exact()
    lines = lb.plots.fit(posterior, DATA, by="g").axes[0].lines
    panel = lb.plots.fit(posterior, DATA, by="g", panels=True).axes[1].lines
    for line, points in (lines[2:], panel):
        x, y = line.get_data()
        assert_allclose(y, posterior.predict({"x": x, "g": "b"}, noise=False).quantile(0.5))
        assert_allclose(points.get_ydata(), DATA.y[DATA.g == "b"])
    ax = lb.plots.fit(posterior, DATA, "g", at={"x": 1}).axes[0]
    low = posterior.predict({"g": ["a", "b"], "x": 1}).quantile(0.055)
    assert_allclose([box.get_y() for box in ax.patches[:2]], low)
    assert_allclose(ax.lines[0].get_xdata().round(), DATA.g == "b")
    with pytest.raises(ValueError, match="30 values"):
        lb.plots.fit(posterior, DATA, "g", by="x")


@pytest.mark.parametrize("outlier", [0, 8])
def test_residuals_draw_the_studentised_ones_under_flat_priors(outlier):
    y = DATA.y.to_numpy() + outlier * (np.arange(30) == 3)
    model = lb.Regression("y ~ x + g", DATA.assign(y=y), prior=lb.Flat(), sigma=lb.Jeffreys())
    spread, quantiles = lb.plots.residuals(model.exact()).axes
    X = np.column_stack([np.ones(30), DATA.x, DATA.g == "b"])
    hat = X @ np.linalg.pinv(X)
    e, rest = y - hat @ y, 1 - hat.diagonal()
    assert_allclose(spread.lines[1].get_data(), [hat @ y, e])
    studentised = e / np.sqrt(rest * (e @ e - e**2 / rest) / 26)
    scores = stats.norm.ppf(stats.t(26).cdf(np.sort(studentised)))
    assert_allclose(quantiles.lines[1].get_ydata(), scores, atol=1e-5)


def test_means_and_inclusion():
    model = lb.Regression("y ~ x * g", DATA)
    means = model.exact().means("g", by="x", at={"x": [1, 2]})
    ax = lb.plots.means(means).axes[0]
    assert_allclose(ax.lines[1].get_ydata(), means.quantile(0.5).sel(g="b"))
    ax = lb.plots.means(means.pairs()).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a - b, 1", "a - b, 2"]
    assert_allclose(ax.lines[1].get_xdata(), means.pairs().quantile(0.5))
    average = model.average()
    ax = lb.plots.inclusion(average).axes[0]
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert_allclose([bar.get_width() for bar in ax.patches], average.inclusion.sel(term=names))


def test_means_along_a_number_are_drawn_in_order_and_levels_stay_apart():
    posterior = lb.Regression("y ~ x + C(k)", DATA.assign(k=np.arange(30) % 10)).exact()
    ax = lb.plots.means(posterior.means("x", at={"x": RNG.permutation(10)})).axes[0]
    assert list(ax.lines[0].get_xdata()) == list(range(10))
    assert lb.plots.means(posterior.means("k")).axes[0].lines[0].get_linestyle() == "None"


def test_long_captions_and_many_levels_stay_legible():
    held = {f"a_rather_long_name_{j}": RNG.normal(size=30) for j in range(3)}
    data = DATA.assign(**held, id=300 + np.arange(30) % 18, flag=DATA.g == "b")
    posterior = lb.Regression(f"y ~ flag + {' + '.join(held)} + (1|id)", data).exact()
    some = posterior.means("id", at={"id": range(300, 312)})
    for figure in (lb.plots.fit(posterior, data, "id"), lb.plots.means(some)):
        figure.draw_without_rendering()
        ax = figure.axes[0]
        assert all(name in ax.get_title() for name in held)
        assert (
            0 <= ax.title.get_window_extent().x0 < ax.title.get_window_extent().x1 <= figure.bbox.x1
        )
        ticks = [tick.get_window_extent() for tick in ax.get_xticklabels()]
        assert all(left.x1 < right.x0 for left, right in pairwise(ticks))
    ticks = lb.plots.fit(posterior, data, "flag").axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["False", "True"]
