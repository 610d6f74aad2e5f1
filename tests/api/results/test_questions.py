"""Residuals, R², marginal means and joint predictions, against algebra done by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import r_case
from scipy import stats

import linbayes as lb

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.uniform(1, 3, 48),
        "arm": RNG.choice(list("abc"), 48, p=[0.5, 0.3, 0.2]),
        "sex": RNG.choice(list("fm"), 48),
        "g": np.arange(48) % 6,
        "z": RNG.normal(size=48),
        "precision": RNG.uniform(1, 4, 48),
    },
    index=np.arange(48)[::-1] + 100,
)
DATA["y"] = 9 + DATA.x * (1 + (DATA.arm == "b")) + np.sin(DATA.g) + RNG.normal(size=48) / 2
DESIGN = np.column_stack([np.ones(48), DATA.x, np.eye(6)[DATA.g]])


@pytest.fixture(scope="module")
def mixed():
    return lb.Regression("y ~ x + (1|g) + offset(z)", DATA, weights="precision").exact()


def test_the_fitted_rows_and_their_residuals(mixed):
    pd.testing.assert_frame_equal(mixed.predict().summary(), mixed.predict(DATA).summary())
    assert_allclose(mixed.residuals(), DATA.y - DATA.z - DESIGN @ mixed.mean.w.values)
    assert list(mixed.residuals().obs) == list(DATA.index)


def test_least_squares_has_residuals_over_several_tables():
    fit = lb.Regression("y ~ x", [DATA[:20], DATA[20:]]).ols()
    line = np.polyval(np.polyfit(DATA.x, DATA.y, 1), DATA.x)
    assert_allclose(fit.predict().mean, line)
    assert_allclose(fit.residuals(), DATA.y - line)
    assert_allclose(fit.r2(), np.corrcoef(DATA.x, DATA.y)[0, 1] ** 2)


def test_the_population_needs_no_group_column(mixed):
    population = mixed.predict({"x": [2.0], "z": [0.0]}, noise=False, groups=False)
    assert_allclose(population.summary(), mixed.contrast({"Intercept": 1, "x": 2}).summary())
    fitted = mixed.predict(noise=False, groups=False).mean
    assert_allclose(fitted, DESIGN[:, :2] @ mixed.mean.w.values[:2] + DATA.z)
    crossed = lb.Regression("y ~ (1|arm) + (1|g)", DATA, sigma=1, group_sd=1).exact()
    own = crossed.predict({"g": [2]}, noise=False, groups="g").summary()
    assert_allclose(own, crossed.contrast({"Intercept": 1, "1|g[2]": 1}).summary())
    with pytest.raises(ValueError, match="grouping columns"):
        mixed.predict(groups="x")
    with pytest.raises(ValueError, match=r"no column 'g'.*groups=False.*groups='new'"):
        mixed.predict({"x": [2.0], "z": [0.0]}, noise=False)
    with pytest.raises(ValueError, match=r"no column 'x'(?!.*groups=)"):
        mixed.predict({"g": [2], "z": [0.0]}, noise=False)


@pytest.mark.parametrize("formula", ["y ~ x + (1|g)", "y ~ x + (x|g)"])
def test_r2_is_that_of_the_draws_on_the_rows(formula):
    posterior = lb.Regression(formula, DATA).exact(tolerance=0.1)
    w = posterior.draw(200, seed=1).posterior.w.values[0]
    design = np.hstack([DESIGN, DESIGN[:, 2:] * DESIGN[:, [1]]])[:, : w.shape[1]]
    fit = w @ design.T
    shares = fit.var(axis=1) / (fit.var(axis=1) + (DATA.y.values - fit).var(axis=1))
    expected = [shares.mean(), shares.std(), *np.quantile(shares, [0.25, 0.75])]
    assert_allclose(posterior.r2(0.5, n=200, seed=1).iloc[0, :4], expected)


def test_means_and_pairs_equal_emmeans():
    case, _, data = r_case("warpbreaks")
    flat = lb.Regression(case["formula"], data, prior=lb.Flat(), sigma=lb.Jeffreys())
    expected = pd.DataFrame(case["means"]).set_index("tension")
    pairs = pd.DataFrame(case["pairs"]).set_index("contrast")
    for fit in (flat.exact(), flat.ols()):
        means = fit.means("tension")
        found = means.summary(0.95).loc[expected.index]
        assert_allclose(found.iloc[:, [0, 2, 3]], expected[["emmean", "lower.CL", "upper.CL"]])
        found = means.pairs().summary().loc[["L - M", "H - L", "H - M"]]
        assert_allclose(found["mean"] * [1, -1, -1], pairs.estimate)
        assert_allclose(found["sd"], pairs.SE * np.sqrt(39 / 37))


def test_means_weight_categories_equally_and_hold_numbers_at_their_means():
    gap = DATA.assign(y=DATA.y.where(DATA.index != 147))
    with pytest.warns(UserWarning, match="left out"):
        posterior = lb.Regression("y ~ log(x) + arm * sex + (1|g)", gap).exact()
    common = {"Intercept": 1, "log(x)": np.log(DATA.x[1:].mean()), "sex[T.m]": 0.5}
    by_hand = {"a": common, "b": common | {"arm[T.b]": 1, "arm[T.b]:sex[T.m]": 0.5}}
    assert_allclose(posterior.means("arm").summary()[:2], posterior.contrast(by_hand).summary())
    within = posterior.means("arm", by="sex", at={"x": 2}).pairs().summary()
    by_hand = posterior.contrast({"arm[T.b]": -1, "arm[T.b]:sex[T.m]": -1}).summary()
    assert_allclose(within.loc[[("a - b", "m")]], by_hand)
    of_groups = posterior.means("g").pairs().summary().loc[["0 - 3"]]
    assert_allclose(of_groups, posterior.contrast({"1|g[0]": 1, "1|g[3]": -1}).summary())
    with pytest.raises(ValueError, match="'dose' is not among"):
        posterior.means("dose")
    with pytest.raises(ValueError, match="1 rows to compare"):
        posterior.means("x").pairs()


def test_means_of_several_columns_are_selected_and_contrasted_by_their_levels():
    posterior = lb.Regression("y ~ x + arm * sex", DATA).exact()
    means = posterior.means("arm", by="sex")
    of_men = posterior.means("arm", at={"sex": "m"})
    assert_allclose(means.mean.sel(sex="m"), of_men.mean)
    assert_allclose(means.quantile([0.1, 0.9]).unstack().sel(sex="m"), of_men.quantile([0.1, 0.9]))
    assert_allclose(means.cov.sel(sex="m")[:, 1::2], of_men.cov)
    gap = of_men.pairs().mean.sel(contrast="a - b")
    assert_allclose(means.pairs().mean.sel(contrast="a - b", sex="m"), gap)
    by_tuple = {("a", "m"): 1, ("b", "m"): -1}
    tables = pd.Series(by_tuple), pd.DataFrame([by_tuple])
    for given in (by_tuple, {"a, m": 1, "b, m": -1}, {"gap": by_tuple}, *tables):
        assert_allclose(means.contrast(given).mean, [gap])
    at_two = posterior.means("x", by="sex", at={"x": [1.5, 2]})
    assert_allclose(at_two.contrast({(2, "m"): 1}).mean, [at_two.mean.sel(x=2, sex="m")])
    clash = lb.Regression("y ~ cell * sex", DATA.rename(columns={"arm": "cell"})).exact()
    assert clash.means("cell", by="sex").mean.shape == (6,)


def test_the_covariance_of_too_many_pairs_is_refused():
    pairs = lb.Regression("y ~ x", DATA).exact().means("x", at={"x": range(150)}).pairs()
    with pytest.raises(ValueError, match="at most 10,000 rows, not 11,175"):
        _ = pairs.cov


def test_a_named_indicator_has_two_levels():
    posterior = lb.Regression("y ~ x + treated", DATA.assign(treated=DATA.arm == "b")).exact()
    gap = posterior.means("treated").pairs().summary().loc[["False - True"]]
    assert_allclose(gap, posterior.contrast({"treated": -1}).summary())


def test_slopes_are_derivatives():
    posterior = lb.Regression("y ~ x * arm + I(x**3)", DATA).exact()
    slopes = posterior.slopes("x", by="arm", at={"x": 2})
    common = {"x": 1, posterior.model.coef_names[4]: 12}
    by_hand = posterior.contrast({"a": common, "b": common | {"x:arm[T.b]": 1}})
    assert_allclose(slopes.summary()[:2], by_hand.summary(), rtol=1e-7)
    difference = posterior.contrast({"x:arm[T.b]": -1}).summary()
    assert_allclose(slopes.pairs().summary()[:1], difference, rtol=1e-7)
    with pytest.raises(ValueError, match="numbers or dates: 'x'"):
        posterior.slopes("arm")


def test_an_indicator_is_averaged_as_a_category_is(tmp_path):
    data = DATA.assign(treated=DATA.arm == "b", coded=(DATA.arm == "b") * 1)
    expected = lb.Regression("y ~ sex * C(treated)", data).exact().means("sex").summary()
    for name in ("treated", "coded"):
        lb.Regression(f"y ~ sex * {name}", data).exact().save(tmp_path / "fit.nc")
        assert_allclose(lb.load(tmp_path / "fit.nc").means("sex").summary(), expected)


def test_means_that_only_the_prior_determines_are_named():
    def last_note(result):
        return result.summary().attrs["notes"][-1]

    posterior = lb.Regression("y ~ arm * sex", DATA[(DATA.arm != "c") | (DATA.sex == "f")]).exact()
    means = posterior.means("arm")
    assert "cannot determine 'c', so" in last_note(means)
    assert "cannot determine 'a - c', 'b - c', so" in last_note(means.pairs())
    assert last_note(posterior.means("arm", at={"sex": "f"}).pairs()) == "At sex = f."
    twice = lb.Regression("y ~ x + twice", DATA.assign(twice=2 * DATA.x)).exact()
    assert "cannot" not in last_note(twice.means())
    assert "cannot" in last_note(twice.slopes("x"))


@pytest.mark.parametrize(
    ("term", "x", "at", "derivative"),
    [
        ("log(x)", np.exp(8 * DATA.z), [1e-9, 0.1, 1e5], [1e9, 10, 1e-5]),
        ("I((x - 1e9)**3)", 1e9 + 100 * DATA.z, [1e9 + 10], [300]),
        ("I(x**4)", DATA.z, [0, -1], [0, -4]),
        ("sin(x)", DATA.z, [0, np.pi / 2], [1, 0]),
        ("abs(x)", DATA.z, [-1e-7, 1e-7], [-1, 1]),
        ("bs(x, df=1, degree=1)", np.linspace(0, 4, 48), [0, 1, 4], [0.25] * 3),
        ("x", pd.Timestamp("2020") + pd.to_timedelta(DATA.z, "D"), [pd.Timestamp("2020")], [1]),
    ],
)
def test_slopes_hold_at_any_scale_and_at_a_bound(term, x, at, derivative):
    fit = lb.Regression(f"y ~ {term}", DATA.assign(x=x)).ols()
    found = fit.slopes("x", by="x", at={"x": at}).mean / fit.coef[1]
    assert_allclose(found, derivative, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("term", ["abs(g - 2)", "I(g > 2)", "sqrt(abs(g - 2))"])
def test_a_corner_or_a_jump_has_no_slope(term):
    with pytest.raises(ValueError, match="no slope at g = 2"):
        lb.Regression(f"y ~ {term}", DATA).exact().slopes("g", at={"g": 2})


@pytest.mark.parametrize("noise", [{"sigma_by": "sex"}, {"errors": lb.AR1("t")}], ids=str)
def test_means_and_slopes_need_none_of_the_noises_columns(noise):
    posterior = lb.Regression("y ~ t", DATA.assign(t=np.arange(48)), **noise).exact()
    assert_allclose(posterior.slopes("t").summary(), posterior.contrast({"t": 1}).summary())
    assert_allclose(posterior.means().summary(), posterior.contrast([1, 23.5]).summary())


def test_a_loaded_fit_needs_only_the_values_that_it_lacks(tmp_path):
    posterior = lb.Regression("y ~ log(x)", DATA).exact()
    posterior.save(tmp_path / "fit.nc")
    loaded = lb.load(tmp_path / "fit.nc")
    expected = posterior.contrast({"log(x)": 0.5}).summary()
    assert_allclose(loaded.slopes("x", at={"x": 2}).summary(), expected)
    with pytest.raises(ValueError, match="as in at="):
        loaded.means()


def test_r2_in_blocks_is_within_its_error(mixed, monkeypatch):
    whole = mixed.r2().loc["r2"]
    pd.testing.assert_series_equal(mixed.r2().loc["r2"], whole)
    monkeypatch.setattr("linbayes.analytic.explained.BLOCK_ENTRIES", 8 * 900)
    in_blocks = mixed.r2().loc["r2"]
    assert 0 < abs(in_blocks["mean"] - whole["mean"]) < 6 * whole.mcse
    assert in_blocks.mcse == pytest.approx(whole.mcse, rel=0.1)


def test_least_squares_takes_terms():
    fit, small = (lb.Regression(f"y ~ x{more}", DATA).ols() for more in (" + arm", ""))
    assert list(fit.summary(var_names="arm").index) == ["w[arm[T.b]]", "w[arm[T.c]]"]
    assert_allclose(fit.f_test("arm").statistic, (small.rss / fit.rss - 1) * fit.df_resid / 2)


def test_arguments_of_the_wrong_kind_are_named(mixed):
    with pytest.raises(TypeError, match="at takes a dict"):
        mixed.means(at="x")
    with pytest.raises(TypeError, match="name of one column"):
        mixed.loo(by=["g", "arm"])
    with pytest.raises(ValueError, match="at least 100"):
        mixed.r2(n=1)


def test_rows_vary_together(mixed):
    prediction, X, rows = mixed.predict(DATA[:5]), DESIGN[:5], DATA[:5]
    noise = (mixed.mean.sigma**2 + mixed.sd.sigma**2).item() / rows.precision.values
    cov = X @ mixed.cov.values @ X.T + np.diag(noise)
    assert_allclose(prediction.cov, cov)
    matrix = np.array([[1, 1, 1, 1, 1], [1, -1, 0, 0, 0], [2, 0, 0, 0, 1]])
    combined = prediction.contrast(matrix)
    assert_allclose(combined.mean, matrix @ prediction.mean.values)
    assert_allclose(combined.cov, matrix @ cov @ matrix.T)
    assert_allclose(combined.contrast([1, 0, -1]).sd ** 2, (c := matrix[0] - matrix[2]) @ cov @ c)
    assert_allclose(prediction.contrast({147: 1, 146: -1}).sd, combined.sd[1])
    draws = prediction.draw(4000, seed=0).values @ matrix[0]
    total = prediction.contrast(1)
    assert (
        stats.kstest(draws, lambda x: total.internals.distributions.cdf(x[:, None])[:, 0]).pvalue
        > 1e-4
    )
    one_new_group = mixed.predict(rows.assign(g=9))
    assert_allclose(one_new_group.contrast(1).sd ** 2, one_new_group.cov.sum())


def test_quantiles_in_the_responses_own_units():
    posterior = lb.Regression("log(y) ~ arm", DATA).exact()
    for prediction in (posterior.predict(), posterior.means("arm")):
        own = prediction.quantile([0.1, 0.9], original_units=True)
        assert_allclose(np.log(own), prediction.quantile([0.1, 0.9]))
        table = prediction.summary(0.8, original_units=True)
        assert list(table) == ["median", "eti80_lb", "eti80_ub"]
        assert_allclose(np.log(table).T, prediction.quantile([0.5, 0.1, 0.9]))
    with pytest.raises(ValueError, match="no contrast"):
        posterior.means("arm").contrast([1, -1, 0]).quantile(0.5, original_units=True)


@pytest.mark.parametrize("function", ["log", "log2", "log10"])
def test_pairs_of_a_logarithm_are_ratios_of_geometric_means(function):
    pairs = lb.Regression(f"{function}(y) ~ arm", DATA).ols().means("arm").pairs(control="b")
    table, typical = pairs.summary(original_units=True), DATA.groupby("arm").y.agg(stats.gmean)
    assert list(table.index) == ["a / b", "c / b"]
    assert_allclose(table["median"], typical[["a", "c"]] / typical["b"])
    logged = lb.Regression("log(y) ~ C(arm, contr.treatment('b'))", DATA).ols().summary()
    assert_allclose(table.iloc[:, 1:], np.exp(logged.iloc[1:, -2:]))
    assert list(pairs.summary().index) == ["a - b", "c - b"]
    assert "Ratios of geometric means." in repr(table)


@pytest.mark.parametrize("response", ["sqrt(y)", "log1p(y)"])
def test_other_pairs_and_slopes_have_no_original_units(response):
    fit = lb.Regression(f"{response} ~ arm + x", DATA).ols()
    for result in (fit.means("arm").pairs(), fit.slopes("x", by="arm").pairs(), fit.slopes("x")):
        with pytest.raises(ValueError, match="original_units takes"):
            result.summary(original_units=True)


def test_pairs_with_a_control_have_the_coefficients_signs():
    data = DATA.assign(treated=DATA.g > 2)
    fit = lb.Regression("y ~ arm * sex + treated", data).ols()
    found = fit.means("arm", by="sex").pairs(control="a").mean.sel(sex="f")
    assert list(found.contrast) == ["b - a", "c - a"]
    assert_allclose(found, fit.coef.sel(coef=["arm[T.b]", "arm[T.c]"]))
    assert_allclose(fit.means("treated").pairs(control=False).mean, fit.coef.sel(coef=["treated"]))
    cells = fit.means(["arm", "sex"]).pairs(control=("a", "f")).mean
    assert_allclose(cells.sel(contrast="a m - a f"), fit.coef.sel(coef="sex[T.m]"))
    with pytest.raises(ValueError, match="here 'a', 'b', 'c', not 'placebo'"):
        fit.means("arm").pairs(control="placebo")
    nested = lb.Regression("y ~ treated + C(g)", data).exact().means("g", by="treated")
    with pytest.raises(ValueError, match="does not occur in every level"):
        nested.pairs(control=0)


@pytest.mark.parametrize("term", ["small", "log(1 + small)", "I(small > 0)", "C(small)"])
def test_the_slope_of_a_column_with_two_levels_is_their_difference(term):
    data = DATA.assign(small=DATA.g % 2)
    slope = lb.Regression(f"y ~ {term}", data).ols().slopes("small")
    assert_allclose(slope.mean, data.groupby("small").y.mean().diff()[1])
    assert slope.summary().attrs["notes"] == ["The change in y from small = 0 to 1."]


def test_notes_name_the_population(mixed):
    assert mixed.means(at={"x": 2, "z": 0}).summary().attrs["notes"] == [
        "At x = 2, z = 0. Population mean over g."
    ]


@pytest.mark.parametrize("by", ["g", "arm"])
def test_whole_groups_are_left_out(by):
    model = lb.Regression("y ~ x + (1|g)", DATA, prior=lb.Isotropic(5), sigma=0.7, group_sd=2)
    cov = (DESIGN * np.repeat([25, 4], [2, 6])) @ DESIGN.T + 0.49 * np.eye(48)

    def density(rows):
        return stats.multivariate_normal(cov=cov[np.ix_(rows, rows)]).logpdf(DATA.y[rows])

    expected = [density(DATA.x > 0) - density(DATA[by] != own) for own in sorted(set(DATA[by]))]
    assert_allclose(model.exact().loo(by=by).elpd_i, expected)
    assert f"groups of {by}" in str(model.exact().loo(by=by))
