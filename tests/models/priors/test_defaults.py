"""The default priors never overrule the data, and a note says where something else does."""

import numpy as np
import pandas as pd
import pytest
from brute_force import Dense, regression, rule, whitened
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb

quick = settings(max_examples=25, deadline=None, derandomize=True)


@pytest.fixture
def arms():
    year, i = np.tile(np.arange(1990, 2021), 2), np.arange(62)
    y = np.where(i < 31, 0.2, -0.2) * (year - 2005) + 0.5 * np.sin(i**2)
    return pd.DataFrame({"year": year, "arm": np.where(i < 31, "a", "b"), "y": y})


def row(posterior, name):
    return posterior.summary().loc[name, ["mean", "sd"]].to_numpy()


def notes(posterior):
    return " ".join(posterior.summary().attrs["notes"])


@pytest.mark.parametrize("prior", [None, {"year": lb.Normal(0, 5)}, {"arm": lb.Normal(0, 5000)}])
def test_an_interaction_with_an_uncentred_year(arms, prior):
    posterior = lb.Regression("y ~ year * arm", arms, prior=prior).exact()
    assert_allclose(row(posterior, "w[year:arm[T.b]]"), [-0.3907, 0.0101], atol=2e-4)
    assert posterior.mean.sigma == pytest.approx(0.355, abs=1e-3)
    assert "Nearly dependent columns: 'arm[T.b]', 'year:arm[T.b]'" in notes(posterior)


def test_the_estimator_finds_that_interaction(arms):
    b = arms.arm == "b"
    fitted = lb.BayesianRegressor().fit(np.column_stack([arms.year, b, arms.year * b]), arms.y)
    assert fitted.coef_[2] == pytest.approx(-0.3907, abs=0.002)


def test_a_square_of_an_uncentred_year():
    i = np.arange(31)
    data = {"year": 1990 + i, "y": 0.1 * (i - 15) ** 2 + np.sin(i**2)}
    posterior = lb.Regression("y ~ year + I(year**2)", data).exact()
    assert_allclose(row(posterior, "w[I(year ** 2)]"), [0.1008, 0.0020], atol=6e-5)


@pytest.mark.long
@quick
@given(st.integers(0, 10**6), st.integers(2, 7), st.booleans(), st.booleans())
def test_no_recoding_of_the_slopes_changes_the_fit(seed, width, weighted, intercept):
    rng = np.random.default_rng(seed)
    X, y = regression(30, width, seed, intercept=intercept)
    recode = np.linalg.qr(rng.normal(size=(width, width)))[0] * 10 ** rng.uniform(-3, 3, width)
    if intercept:
        recode[:, 0], recode[0, 1:] = np.eye(width)[0], 100 * recode[0, 1:]
    weights = rng.lognormal(size=30) if weighted else None
    first, second = (
        lb.Regression.from_arrays(columns, y, weights=weights).exact()
        for columns in (X, X @ recode)
    )
    assert_allclose((recode @ second.mean.w.values - first.mean.w) / first.sd.w, 0, atol=1e-6)
    assert second.log_evidence == pytest.approx(first.log_evidence, abs=1e-6)


@pytest.mark.parametrize(
    "terms", ["poly(year, 3) * C(arm, contr.sum)", "poly(center(year), 3, raw=True) * arm"]
)
def test_contrasts_and_polynomials_do_not_change_the_fit(arms, terms):
    raw = lb.Regression("y ~ (year + I(year**2) + I(year**3)) * arm", arms).exact()
    other = lb.Regression(f"y ~ {terms}", arms).exact()
    assert_allclose(other.predict(arms).summary(), raw.predict(arms).summary(), atol=1e-5)
    assert other.log_evidence == pytest.approx(raw.log_evidence, abs=1e-5)


@quick
@given(st.integers(0, 10**6), st.integers(2, 8), st.integers(10, 300), st.floats(0.01, 1))
def test_every_mean_is_close_to_least_squares(seed, width, n, share):
    X, y = regression(n, width, seed)
    X[:, 1:] = X[:, 1:].cumsum(axis=1) + 1000 * X[:, -1:]
    posterior = lb.Regression.from_arrays(X, y, sigma=share * y.std()).exact()
    gaps = (posterior.mean.w - np.linalg.lstsq(X, y)[0]) / posterior.sd.w
    assert np.abs(gaps).max() <= 0.16 / np.sqrt(n)


def test_it_is_standardized_on_uncorrelated_columns():
    i = np.arange(16)
    data = {"a": 7 + i % 2, "b": 100 * (i // 2 % 2), "y": np.sin(i**2) + i % 2}
    default, other = (
        lb.Regression("y ~ a + b", data, prior=prior).exact() for prior in (None, lb.Standardized())
    )
    assert_allclose(default.summary(), other.summary(), rtol=1e-9)


def test_an_open_direction_keeps_the_standardized_prior():
    X, y = regression(40, 3)
    posterior = lb.Regression.from_arrays(np.column_stack([X, 10 * X[:, 1]]), y).exact()
    across = posterior.contrast(np.array([0, 1, 0, -10]) * X[:, 1].std() / np.sqrt(2))
    assert_allclose([across.mean, across.sd], [[0], [2.5 * y.std()]], atol=1e-8)
    assert "cannot separate 'x1', 'x3'" in notes(posterior)


def test_a_crowded_design_learns_how_much_to_shrink():
    X, y = regression(20, 17)
    model = lb.Regression.from_arrays(X, y)
    learned = lb.Regression.from_arrays(X, y, prior=lb.Standardized(lb.HalfCauchy(1)))
    assert_allclose(model.exact().summary(), learned.exact().summary(), rtol=1e-12)
    assert "the default prior is Standardized(alpha=HalfCauchy(1))" in repr(model)
    assert "alpha" not in model.update(*regression(20, 17, seed=1)).exact().mean
    assert "alpha" not in lb.Regression.from_arrays(X, y, prior=lb.Whitened()).exact().mean


def test_a_paired_design_stays_whitened():
    i = np.arange(60)
    data = {"subject": i // 2, "after": i % 2, "age": 20 + i // 2 % 7, "y": np.sin(i**2) + i // 2}
    assert "alpha" not in lb.Regression("y ~ after + C(subject)", data).exact().mean
    posterior = lb.Regression("y ~ age + after + C(subject)", data).exact()
    assert "The data cannot separate 'age', 'C(subject)" in notes(posterior)


def test_studies_that_agree_by_chance():
    model = lb.Regression("y ~ 1", {"y": [0.50, 0.51, 0.49]}, weights=[1 / 0.09] * 3, sigma=1)
    assert model.exact().sd.w.item() == pytest.approx(0.173, rel=0.1)


def test_one_very_precise_study():
    data = pd.DataFrame({"y": [-0.5, 0.1, 0.6, -0.9, 0.8, -0.1], "study": range(6)})
    data["w"] = [25] * 5 + [40_000]
    model = lb.Regression("y ~ 1 + (1|study)", data, weights="w", sigma=1)
    assert model.exact().mean.tau.item() == pytest.approx(0.67, abs=0.005)
    assert row(model.exact(), "w[Intercept]")[1] == pytest.approx(0.29, abs=0.005)
    in_parts = lb.Regression("y ~ 1 + (1|study)", data[:2], weights="w", sigma=1).update(data[2:])
    assert repr(in_parts) == repr(model)


def test_groups_with_no_intercept_are_scaled_about_zero():
    i = np.arange(80)
    data = {"g": i % 8, "y": 100 + np.cos(i % 8) + np.sin(i**2)}
    assert 90 < lb.Regression("y ~ 0 + (1|g)", data).exact().quantile(0.5).tau.item() < 115


def test_columns_that_span_the_constant_leave_sigma_the_spread_about_the_mean(arms):
    data = arms.assign(y=arms.y + 1000)
    assert f"sigma ~ Exponential(lam={1 / data.y.std(ddof=0):.6g})" in repr(
        lb.Regression("y ~ 0 + arm", data)
    )
    assert f"sigma ~ Exponential(lam={(data.y**2).mean() ** -0.5:.6g})" in repr(
        lb.Regression("y ~ 0 + year", data)
    )


@pytest.mark.parametrize("name", ["x0", "x2"])
def test_an_override_leaves_the_others_their_marginal_prior(name, tmp_path):
    X, y = regression(25, 4)
    (mean, cov, _), j = whitened(X, y), int(name[1])
    if j:  # the intercept's own prior is at the column means, and independent there
        uncentre = np.eye(4)
        uncentre[0, 1:] = -X.mean(axis=0)[1:]
        cov = np.linalg.solve(uncentre, np.linalg.solve(uncentre, cov).T)
    cov[j, :], cov[:, j], cov[j, j], mean[j] = 0, 0, 0.3**2, 1.5
    if j:
        mean, cov = uncentre @ mean, uncentre @ cov @ uncentre.T
    model = lb.Regression.from_arrays(X, y, prior={name: lb.Normal(1.5, 0.3)}, sigma=0.5)
    model.exact().save(tmp_path / "fit.nc")
    dense = Dense(X, y, lambda: (cov, 0.5), mean=mean)
    for posterior in (model.exact(), lb.load(tmp_path / "fit.nc")):
        assert_allclose(posterior.mean.w, dense.mean, rtol=1e-9)
        assert posterior.log_evidence == pytest.approx(dense.log_evidence, abs=1e-9)
    assert f"{name} ~ Normal(1.5, 0.3)" in repr(model)


def test_an_override_beside_a_hyperprior():
    X, y = regression(25, 3)
    prior = lb.Isotropic(lb.HalfNormal(1), overrides={"x0": lb.Normal(0, 10)})
    alpha = rule(stats.halfnorm(), 1e-4, 12, 200)
    dense = Dense(X, y, lambda alpha: (np.diag([100, alpha**2, alpha**2]), 0.5), [alpha])
    posterior = lb.Regression.from_arrays(X, y, prior=prior, sigma=0.5).exact()
    assert_allclose(posterior.mean.w, dense.mean, rtol=1e-8)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"yaer": lb.Normal(0, 1)}, "names 'yaer'"),
        ({"year": 1.0}, "lb.Normal"),
        (lb.Gaussian(sd={"year": 1}), "no value for 'Intercept'"),
        (lb.Conjugate(0, [1, 1, 1]), "2 coefficients"),
    ],
)
def test_a_prior_that_does_not_fit_is_refused_at_once(arms, prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lb.Regression("y ~ year", arms, prior=prior)


@pytest.mark.parametrize(
    ("terms", "note"),
    [
        ("(1|id)", "cannot separate tau[1|id] from sigma"),
        ("arm + (1|arm)", "says nothing of tau[1|arm]"),
        ("(1|year) + (1|era)", "cannot separate tau[1|year] from tau[1|era]"),
    ],
)
def test_a_note_names_the_scales_that_the_data_cannot_separate(arms, terms, note):
    data = arms.assign(id=range(62), era=3000 - arms.year)[lambda d: d.year < 1996]
    assert note in repr(lb.Regression(f"y ~ {terms}", data))
    assert "tau[" not in repr(lb.Regression("y ~ (1|year) + (1|arm)", data)).rpartition("sigma")[2]


@pytest.mark.parametrize(
    ("terms", "prior", "name"),
    [
        ("year * arm", lb.Standardized(), "year:arm[T.b]"),
        ("center(year) * arm", {"center(year)": lb.Normal(0, 0.02)}, "center(year)"),
        ("center(year) * arm + (1|year)", {"arm": lb.Normal(1, 0.1)}, "arm[T.b]"),
    ],
)
def test_a_note_names_a_weight_that_the_prior_has_moved(arms, terms, prior, name):
    (note,) = (
        note
        for note in lb.Regression(f"y ~ {terms}", arms, prior=prior)
        .exact()
        .summary()
        .attrs["notes"]
        if "from where the data put" in note
    )
    assert repr(name) in note


def test_a_prior_that_agrees_with_the_data_gets_no_note(arms):
    model = lb.Regression("y ~ center(year) * arm", arms, prior=lb.Isotropic(1))
    assert not notes(model.exact())


def test_ard_has_no_alpha_for_an_overridden_weight(arms, tmp_path):
    own = {"Intercept": lb.Normal(1, 2)}
    ard, isotropic = (
        lb.Regression("y ~ arm", arms, prior=family(lb.HalfNormal(1), overrides=own)).exact()
        for family in (lb.ARD, lb.Isotropic)
    )
    assert_allclose(ard.log_evidence, isotropic.log_evidence)
    ard.save(tmp_path / "ard.nc")
    for posterior in (ard, lb.load(tmp_path / "ard.nc")):
        assert_allclose(row(posterior, "alpha[arm[T.b]]"), row(isotropic, "alpha"))
        assert list(posterior.mean["alpha"].shrunk_coef) == ["arm[T.b]"]


def test_ard_has_no_alpha_for_the_penalised_weights_of_a_smooth(arms):
    given = {"prior": lb.ARD(lb.HalfNormal(1)), "sigma": 3.0, "group_sd": {"s(year)": 1.0}}
    mean = lb.Regression("y ~ s(year, k=5)", arms, **given).exact().mean
    assert list(mean["alpha"].shrunk_coef) == ["Intercept", "s(year)[linear]"]


def test_group_sd_refuses_a_name_that_only_contains_a_terms(arms):
    with pytest.raises(ValueError, match="group_sd names"):
        lb.Regression("y ~ (1|arm)", arms, group_sd={"x1|arm2": 1.0})
