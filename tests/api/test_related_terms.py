"""Walks, seasons, processes and related levels, through all that a user does with a fit."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from marks import long_except
from numpy.testing import assert_allclose
from related_models import CASES, dense_gaussian, matern, new_table, table

import linbayes as lb

DATA, NEW = table(), new_table()
NAMES = ["varying", "structural", "two kernels", "areas"]
every_kind = pytest.mark.parametrize("name", NAMES)


def assert_same(found, expected, rows=NEW):
    found, expected = (each.exact().predict(rows, noise=False) for each in (found, expected))
    assert_allclose(found.mean, expected.mean, atol=1e-7)
    assert_allclose(found.cov, expected.cov, atol=1e-7)


@every_kind
@pytest.mark.parametrize(
    "first", ["t < 24", "t > 12", "t < 9 or t > 21", "id < 4 and g < 'f'", "index < 100"]
)
def test_an_update_is_a_fit_to_all_the_rows(name, first):
    """The prior is flat, since a line keeps its first centre and a season its first phase."""
    case, old = CASES[name], DATA.query(first)
    model = case.known(old, prior=lb.Flat()).update(DATA.drop(old.index))
    whole = case.known(prior=lb.Flat())
    assert_same(model, whole)
    assert model.exact().loo().elpd == pytest.approx(whole.exact().loo().elpd)


@pytest.mark.parametrize("name", ["walk", "subjects", "pedigree"])
def test_an_update_has_the_default_priors_of_a_fit_to_all_the_rows(name):
    options = {"prior": None, "group_sd": None} | ({"length": None} if name == "subjects" else {})
    model = CASES[name].known(DATA[DATA.t < 24], **options).update(DATA[DATA.t >= 24])
    assert str(model) == str(CASES[name].known(**options))


def test_an_update_keeps_the_step():
    even, odd = DATA[DATA.t % 2 == 0], DATA[DATA.t % 2 == 1]
    walk = CASES["walk"].known(even).update(odd)
    assert_same(walk, CASES["walk"].known(group_sd=0.4 / np.sqrt(2)))
    with pytest.raises(ValueError, match="goes in steps of 2 from 4, and 3 is between two"):
        CASES["second order"].known(even).update(odd)


def test_a_place_in_the_season_that_had_no_rows_is_refused():
    model, weekend = CASES["season"].known(DATA[DATA.t % 4 > 0]), DATA[DATA.t % 4 == 0]
    with pytest.raises(ValueError, match=r"as 4, so the model has no weight.* Fit all the rows"):
        model.update(weekend)
    with pytest.raises(ValueError, match="Leave such rows out"):
        model.exact().predict(weekend)


def test_a_level_that_the_relations_lack_is_refused_later_too():
    model = CASES["areas"].known()
    for use in (model.update, model.exact().predict):
        with pytest.raises(ValueError, match="g is 'z' in row 0, which group_cov lacks"):
            use(DATA.assign(g="z"))


@pytest.mark.parametrize("name", long_except(NAMES, "two kernels"))
def test_any_source_of_rows(name, tmp_path):
    DATA.to_csv(tmp_path / "rows.csv", index=False)
    whole = CASES[name].known()
    for source in (
        tmp_path / "rows.csv",
        pl.from_pandas(DATA).lazy(),
        dd.from_pandas(DATA, 2),
        lambda: (DATA[i : i + 15] for i in range(0, len(DATA), 15)),
    ):
        assert_same(CASES[name].known(source), whole)


@pytest.mark.parametrize("name", long_except(NAMES, "varying"))
def test_weights_counts_errors_and_gaps(name):
    known, data = CASES[name].known, DATA.assign(n=1 + DATA.id % 3)
    repeated = known(data.loc[data.index.repeat(data.n)])
    assert_same(known(data, counts="n"), repeated)
    assert_same(known(data, weights="n"), repeated)
    assert_same(known(data, se=0.5 / np.sqrt(data.n), sigma=None), repeated)
    gaps = pd.concat([DATA, NEW.assign(t=None, g=None), NEW.assign(y=np.nan)], ignore_index=True)
    with pytest.warns(UserWarning, match="18 rows were left out"):
        assert_same(known(gaps), known())


@pytest.mark.parametrize("name", ["walk", "map", "pedigree"])
@pytest.mark.parametrize("noise", ["strata", "AR1"])
def test_with_other_noise_the_means_are_those_of_dense_algebra(name, noise):
    data = DATA.assign(k=np.arange(len(DATA)), side=DATA.x > 1)
    options = {"errors": lb.AR1("k")} if noise == "AR1" else {"sigma_by": "side", "sigma": None}
    fit = CASES[name].known(data, **options).evidence_framework()
    if noise == "AR1":
        errors = 0.25 * float(fit.mean["rho"]) ** np.abs(np.subtract.outer(*[data.k.values] * 2))
    else:
        errors = np.diag(fit.mean["sigma"].values[data.side.astype(int)] ** 2)
    X, scales = np.column_stack([np.ones(len(data)), data.x]), [0.4, 3.0][: 1 + (name == "map")]
    cov = 4 * X @ X.T + CASES[name].cov(data.assign(fitted=True), *scales)
    expected = cov @ np.linalg.solve(cov + errors, data.y)
    assert_allclose(fit.predict(data, noise=False).mean, expected, atol=1e-7)


def test_an_offset_is_taken_from_the_response():
    found = lb.Regression("y ~ rw(t) + offset(x)", DATA, sigma=0.5).exact().predict(NEW)
    less = lb.Regression("I(y - x) ~ rw(t)", DATA, sigma=0.5).exact().predict(NEW)
    assert_allclose(found.mean, less.mean + NEW.x.values)


@pytest.mark.parametrize("name", [*NAMES, "pedigree", "matrix"])
def test_a_saved_or_pickled_fit_is_the_same_fit(name, tmp_path):
    old, later, path = DATA[DATA.t > 12], DATA[DATA.t <= 12], tmp_path / "fit.nc"
    model = CASES[name].known(old)
    model.exact().save(path)
    for again in (lb.load(path).model, pickle.loads(pickle.dumps(model.exact())).model):
        assert str(again) == str(model)
        assert_same(again.update(later), model.update(later))
    posterior = model.update(later).exact()
    posterior.save(path, rows=True)
    assert lb.load(path).loo().elpd == pytest.approx(posterior.loo().elpd)


def test_a_saved_length_keeps_its_prior(tmp_path):
    for length in (None, lb.Uniform(1, 5)):
        posterior = CASES["map"].known(length=length).exact()
        posterior.save(tmp_path / "fit.nc")
        assert str(lb.load(tmp_path / "fit.nc")) == str(posterior)


def test_means_average_over_the_fitted_times_also_in_a_saved_fit(tmp_path):
    posterior, times = CASES["structural"].known().exact(), np.unique(DATA.t)
    posterior.save(tmp_path / "fit.nc")
    rows = posterior.predict({"t": times, "x": np.full(len(times), DATA.x.mean())}, noise=False)
    for means in (posterior.means(), lb.load(tmp_path / "fit.nc").means()):
        assert_allclose([*means.mean, *means.sd**2], [rows.mean.mean(), rows.cov.mean()])
        assert "Averaged over t." in str(means)


def test_groups_leave_out_copies_and_related_levels_but_no_common_process():
    def prior(terms, **options):
        return lb.Regression(f"y ~ {terms}", DATA, sigma=0.5, group_sd=0.4, length=3, **options)

    model = prior("rw(t) + gp(u) + (1|g) + gp(t, by=C(id))", **CASES["areas"].options)
    posterior, w = model.exact(), model.exact().mean["w"].to_series()
    common = w["Intercept"] + w[[f"rw(t)[{t}]" for t in DATA.t]].values
    common += w[[f"gp(u)[{u:g}]" for u in DATA.u]].values
    areas = w[[f"1|g[{g}]" for g in DATA.g]].values
    for rows, without in ((None, None), (DATA, DATA[["t", "u"]])):
        assert_allclose(posterior.predict(without, groups=False).mean, common)
        assert_allclose(posterior.predict(rows, groups=["g"]).mean, common + areas)
        population, new = (posterior.predict(without, groups=g) for g in (False, "new"))
        assert_allclose(new.mean, common)
        assert_allclose(new.cov - population.cov, 2 * 0.16 * np.eye(len(DATA)), atol=1e-9)


@every_kind
def test_tables_that_are_absent_empty_or_have_gaps(name):
    posterior = CASES[name].known().exact()
    assert_allclose(posterior.predict().summary(), posterior.predict(DATA).summary())
    assert_allclose(posterior.residuals(), DATA.y - posterior.predict(DATA).mean.values)
    assert posterior.predict(DATA[:0]).summary().empty
    gaps = NEW.assign(t=NEW.t.where(NEW.index > 0), g=NEW.g.where(NEW.index > 0))
    assert_allclose(posterior.predict(gaps).sd, [np.nan, *posterior.predict(NEW).sd[1:]])


def test_a_total_of_forecasts():
    case = CASES["structural"]
    _, mean, cov = dense_gaussian(case, case.known(), NEW, [0.5, 0.4, 0.4, 0.4])
    forecast = case.known().exact().predict(NEW)
    total, sd = forecast.contrast(np.ones(len(NEW))), np.sqrt(cov.sum() + 0.25 * len(NEW))
    assert_allclose([*total.mean, *total.sd], [mean.sum(), sd])
    assert forecast.draw(4000, seed=0).sum("obs").std() == pytest.approx(sd, rel=0.05)


@pytest.mark.parametrize("nu", [1.5, 2.5])
def test_a_slope_is_that_of_the_derivative_process(nu):
    at, length = np.array([-2, DATA.u[0], 5.05, 30]), 3.0
    model = lb.Regression(f"y ~ 0 + gp(u, nu={nu})", DATA, sigma=0.5, group_sd=1, length=length)
    found = model.exact().slopes("u", by="u", at={"u": at})
    rate, apart = np.sqrt(2 * nu) / length, np.subtract.outer(at, DATA.u.values)
    r = rate * np.abs(apart)
    curvature = rate**2 * (1 if nu == 1.5 else 1 / 3)
    with_rows = -curvature * apart * (1 if nu == 1.5 else 1 + r) * np.exp(-r)
    gain = np.linalg.solve(matern(DATA, ["u"], nu, length) + 0.25 * np.eye(len(DATA)), with_rows.T)
    assert_allclose(found.mean, DATA.y @ gain, atol=1e-5)
    assert_allclose(found.sd**2, curvature - np.vecdot(with_rows, gain.T), rtol=1e-3)


def test_rough_terms_have_no_slope_but_leave_the_others_theirs():
    posterior = CASES["varying"].known().exact()
    with pytest.raises(ValueError, match=r"rw\(t, by=x\) is rough.* means\('t'"):
        posterior.slopes("t")
    w = posterior.mean["w"].to_series()
    found = posterior.slopes("x", by="t", at={"t": [5]})
    assert_allclose(found.mean, w["x"] + w["rw(t, by=x)[5]"])
    subjects = CASES["subjects"].known().exact()
    with pytest.raises(ValueError, match="is rough"):
        subjects.slopes("t", by="id")


@pytest.mark.parametrize("name", ["second order", "subjects", "areas"])
def test_loo_is_that_of_refits(name):
    known = CASES[name].known
    found = known(prior=lb.Flat()).exact().loo()
    for i in (0, 1, int(DATA.t.argmax()), int(DATA.t.argmin())):
        refit = known(DATA.drop(i), prior=lb.Flat()).exact().predict(DATA.loc[[i]])
        assert found.elpd_i[i] == pytest.approx(refit.logpdf(DATA.y[[i]]).item())
    assert ("no test of forecasts" in str(found)) == (name != "areas")


def test_r2_and_compare():
    fits = {name: CASES[name].known().exact() for name in ("walk", "areas")}
    ranked = lb.compare(fits)
    assert_allclose(ranked.log_evidence, [fits[name].log_evidence for name in ranked.index])
    means = fits["walk"].predict(noise=False).draw(4000, seed=0).values
    shares = means.var(axis=1) / (means.var(axis=1) + (DATA.y.values - means).var(axis=1))
    assert fits["walk"].r2()["mean"].item() == pytest.approx(shares.mean(), abs=0.005)


def test_a_season_prints_its_fixed_pattern_and_folds_its_effects():
    posterior, name = CASES["structural"].known().exact(), "season(t, 3)"
    for text in (str(posterior), str(posterior.summary())):
        assert f"w[{name}[phase 2]]" in text
        assert f"w[{name}[4]]" not in text
        assert f"{name}: 30 effects, in summary(var_names='{name}')" in text
    rows = list(posterior.summary(var_names=name).index)
    assert rows == [f"w[{name}[{each}]]" for each in ["phase 1", "phase 2", *range(3, 33)]]


@pytest.mark.parametrize("method", ["ols", "average"])
def test_what_needs_fixed_terms_says_so(method):
    with pytest.raises(ValueError, match=r"takes no rw\(t\), which is defined by its prior"):
        getattr(CASES["walk"].known(), method)()


@pytest.mark.parametrize(
    ("terms", "follows"),
    [
        ("z + rw(t, order=2)", 1e9 + 2 * DATA.t),
        ("0 + z + rw(t)", 1.0),
        ("z + rw(t, by=x)", DATA.x),
        ("z + season(t, 2)", DATA.t % 2),
    ],
)
def test_an_update_notices_a_column_that_stood_for_open_weights_by_accident(terms, follows):
    data = DATA.assign(z=follows)
    model, later = lb.Regression(f"y ~ {terms}", data[data.t < 24]), data[data.t >= 24]
    assert model.update(later).n_rows == len(data)
    with pytest.raises(ValueError, match="they no longer can"):
        model.update(later[:1].assign(z=lambda d: d.z + 1))


def test_an_update_keeps_a_line_in_days_for_one_in_months():
    data = DATA.assign(t=[pd.Timestamp("2020-01-01") + pd.DateOffset(months=k) for k in DATA.t])
    model = lb.Regression("y ~ t + rw(t, order=2)", data[DATA.t < 10])
    assert model.update(data[DATA.t >= 10]).coef_names[:2] == model.coef_names[:2]


@pytest.mark.parametrize("term", ["rw(t)", "rw(t, order=2)", "season(t, 4)", "gp(t)", "(1|g)"])
def test_fixed_columns_that_fit_every_related_level_get_a_note(term):
    options = CASES["pedigree"].options if term == "(1|g)" else {}
    note = f"The fixed columns can fit every level of {term}"
    for fixed in ("C(t) + g", "x"):
        model = lb.Regression(f"y ~ {fixed} + {term}", DATA, **options)
        assert (note in str(model)) == (fixed != "x")


def test_relations_hold_however_their_column_is_spelt():
    plain, mixed = (
        lb.Regression(
            f"y ~ (1|{key}) + (0 + x|g)", DATA, sigma=0.5, group_sd=0.4, **CASES["pedigree"].options
        )
        for key in ("g", "C(g)")
    )
    assert_same(mixed, plain)
