"""Mixed models against lme4 and against a dense grid."""

import numpy as np
import pandas as pd
import pytensor
import pytest
from growth_curves import KINDS, Case, errors
from marks import long_for
from model_zoo import table
from numpy.testing import assert_allclose
from reference import LME4_SETS, r_case

import linbayes as lb
from linbayes.analytic.choice import watched_weights
from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.rules.region import modes_of
from linbayes.analytic.sobol.rule import SobolRule
from linbayes.models.priors.correlated import CorrelatedTerm
from linbayes.models.priors.recentring import Recentring


@pytest.mark.parametrize("name", long_for(LME4_SETS, "InstEval", "egsingle"))
def test_reml_equals_lme4(name):
    case, formula, data = r_case(name)
    fit = lb.Regression(formula, data, prior=lb.Flat()).evidence_framework()
    # lme4 stops at about three digits on InstEval, and four or five elsewhere.
    rtol = 2e-3 if name == "InstEval" else 5e-4
    assert -2 * fit._exact.log_evidence == pytest.approx(case["reml_criterion"], abs=1e-3)
    count = len(case["fixed"])
    for ours, theirs in ((fit.mean, case["fixed"]), (fit.sd, case["se"])):
        found = np.sort(ours["w"].to_numpy()[:count])
        assert_allclose(found, sorted(theirs.values()), rtol=rtol)
    scales = np.concatenate([np.ravel(fit.mean[each]) for each in fit.mean if each != "w"])
    expected = sorted(each["sdcor"] for each in case["sd_or_correlation"])
    assert_allclose(np.sort(scales), expected, rtol=rtol, atol=1e-4)


@pytest.mark.parametrize("kind", long_for(KINDS, "two modes"))
def test_the_posterior_is_within_its_error_of_a_dense_grid(kind):
    case = Case.random(kind, 0)
    posterior = case.model().exact()
    in_moments, in_quantiles = errors(posterior, case.on_grid(26))
    assert in_moments <= posterior.error <= 0.01
    assert in_quantiles <= 2 * posterior.error


@pytest.mark.long
def test_a_tighter_tolerance_is_reached():
    case = Case.random("plain", 1)
    posterior = case.model().exact(tolerance=1e-3)
    assert errors(posterior, case.on_grid(36))[0] <= posterior.error <= 1e-3


def test_sleepstudy_reaches_a_thousandth_and_repeats_itself():
    _, formula, data = r_case("sleepstudy")
    assert lb.Regression(formula, data).exact(tolerance=1e-3).error <= 1e-3
    first, second = (lb.Regression(formula, data).exact().summary() for _ in range(2))
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.long
def test_two_groupings_that_are_nearly_one():
    """Only τ₁² + τ₂² is well known, so the posterior is a ridge with a right angle."""
    data = table(260).assign(pupil=np.arange(260) % 30, form=np.arange(260) % 30 % 26)
    data["y"] += 3 * np.sin(data.pupil) + 3 * np.cos(data.form)
    problem = lb.Regression("y ~ x + (1|pupil) + (1|form)", data).internals.model.problem
    product = Exact(problem, tolerance=1e-6).rule
    density, watched = product.density, watched_weights(product.problem)
    found = SobolRule(density, product.tails, modes_of(density), watched, 0.01)
    (mean, sd), (true_mean, true_sd) = found.moments, product.moments
    assert np.abs([mean - true_mean, sd - true_sd] / true_sd).max() <= found.error <= 0.01
    assert abs(found.log_mass - product.log_mass) <= found.error


@pytest.mark.long
def test_the_verdict_allows_for_the_error_of_its_reference():
    """So many draws would show that error, if it were taken for theirs."""
    model = Case.random("few groups", 0).model()
    draws = model.exact(tolerance=1e-3).draw(300_000, seed=0)
    scales = draws.posterior.to_dataset()[["sigma", "tau", "corr"]]
    assert lb.validate(scales, model).verdict == "pass"
    assert lb.validate(scales.assign(tau=scales.tau * 1.03), model).verdict == "fail"


@pytest.mark.parametrize(
    ("terms", "rule"),
    [
        ("x + v", "GridRule"),
        ("x + (1|g)", "GridRule"),
        ("x + (1|g) + (1|h) + (1|k)", "SobolRule"),
        ("x + (x|g)", "SobolRule"),
    ],
)
@pytest.mark.parametrize("n", [40, 4000])
def test_which_rule_serves_the_usual_models(terms, rule, n):
    """A silent fall from the grid to panels would cost a hundred times the time."""
    assert type(lb.Regression(f"y ~ {terms}", table(n)).internals.exact.rule).__name__ == rule


@pytest.mark.parametrize(("noise", "trend"), [(1e-4, 0.0), (1.0, 3000.0), (1e-3, 1e4)])
def test_noise_far_below_the_signal_is_no_perfect_fit(noise, trend):
    case = Case.random("plain", 2)
    lines = np.polyfit(case.x, case.y.T, 1).T @ np.vander(case.x, 2).T
    case.y, case.group_sd = lines + noise * (case.y - lines) + trend * case.x, lb.HalfNormal(2.0)
    posterior = case.model().exact()
    assert errors(posterior, case.on_grid(26))[0] <= posterior.error <= 0.02


@pytest.mark.long
@pytest.mark.parametrize("term", ["(0 + x|h)", "(1|h)"])
def test_three_groups_under_flat_priors_leave_tau_no_mean(term):
    """One level goes to the flat fixed weight, so the density of τ falls like 1/τ²."""
    flat = {"prior": lb.Flat(), "group_sd": lb.Flat()}
    posterior = lb.Regression(f"y ~ x + {term}", table(), **flat).exact()
    assert np.isinf(posterior.mean.tau).all()
    lower, upper = posterior.quantile([0.999, 0.9999]).tau.to_numpy().ravel()
    assert upper / lower == pytest.approx(10, rel=1e-3)


def test_each_of_two_heavy_tails_takes_a_fixed_weights_variance():
    heavy = {"prior": lb.Flat(), "group_sd": lb.HalfCauchy(1)}
    posterior = lb.Regression("y ~ x + (x||h)", table().query("h < 2"), **heavy).exact(
        tolerance=0.1
    )
    assert np.isinf(posterior.sd.w[:2]).all()


def test_effects_that_cancel_leave_a_half_cauchy_its_variance():
    """Intercepts at year 0 undo the slopes, so the evidence only falls far above the size of y."""
    rng, g = np.random.default_rng(0), np.arange(7).repeat(8)
    year = np.tile(np.arange(2000.0, 2008), 7)
    y = 10 + rng.normal(size=7)[g] * (year - 2003.5) + rng.normal(size=56)
    data = {"y": y, "year": year, "g": g}
    posterior = lb.Regression("y ~ (year|g)", data, sigma=1.0, group_sd=lb.HalfCauchy(0.1)).exact()
    assert posterior.mean.tau[0] > 300
    assert np.isfinite([*posterior.sd.tau.values, *posterior.sd.w.values]).all()


def test_single_rows_of_a_crossed_slope_keep_the_evidence_finite():
    rng, n = np.random.default_rng(0), 500
    data = pd.DataFrame({"a": rng.integers(120, size=n), "b": rng.integers(50, size=n)})
    data["x"], data["y"] = rng.normal(2, size=(2, n))
    problem = lb.Regression("y ~ x + (x|a) + (1|b)", data).internals.model.problem
    log_sigmas = np.linspace(-10, 0, 11)
    logs = [
        solver_for(problem).log_evidence(np.array([[0, 0, 0, 0, log_sigma]]))[0]
        for log_sigma in log_sigmas
    ]
    assert np.isfinite(logs).all()
    assert (np.diff(logs) > 0).all()


def test_a_prior_on_the_slope_alone_leaves_the_fit_free_of_the_origin():
    data, group_sd = table(), {"x|g": lb.HalfNormal(1)}
    near, far = (
        lb.Regression("y ~ x + (x|g)", data.assign(x=data.x + offset), group_sd=group_sd).exact()
        for offset in (0, 2000)
    )
    assert abs(far.mean.tau[1] - near.mean.tau[1]) <= (far.error + near.error) * near.sd.tau[1]


@pytest.mark.parametrize("terms", ["(x|g)", "(x + v|g)"])
def test_recentred_coordinates_keep_a_prior_as_it_is_written(terms, monkeypatch):
    data = table().assign(x=lambda rows: rows.x + 2, v=lambda rows: rows.v / 10)
    priors = {"group_sd": lb.Gamma(8, 8), "group_corr": lb.LKJ(4), "sigma": 1.0}
    problem = lb.Regression(f"y ~ x + {terms}", data, **priors).internals.model.problem
    (term,) = (each for each in problem.terms if each.recentring)
    monkeypatch.setattr(Recentring, "helps", lambda *_: np.True_)
    prior, k = Exact(problem, observed=False), term.width
    (mean, sd), error = prior.rule.moments, prior.error
    assert abs(prior.log_evidence) <= error
    assert_allclose(
        [mean[:k], sd[:k]], np.array([[1.0], [8**-0.5]]) * np.ones(k), atol=error / 8**0.5
    )
    assert_allclose(sd[k:], (7 + k) ** -0.5, rtol=error)


def two_visits():
    rng, g = np.random.default_rng(0), np.arange(60).repeat(2)
    x, (a, b) = np.tile([-1.0, 2.0], 60), rng.normal(0, 3, (2, 60))
    return pd.DataFrame({"g": g, "x": x, "y": a[g] + (b[g] + 2 * a[g]) * x + rng.normal(size=120)})


def test_the_coordinates_of_a_total_covariance_keep_a_prior_as_it_is_written(monkeypatch):
    monkeypatch.setattr(Recentring, "helps", lambda *_: np.True_)
    monkeypatch.setattr("linbayes.analytic.rules.density.MAX_FIRM_SD", np.inf)
    priors = {"group_sd": lb.Gamma(8, 8), "group_corr": lb.LKJ(4), "sigma": lb.Gamma(8, 8)}
    problem = lb.Regression("y ~ x + (x|g)", two_visits(), **priors).internals.model.problem
    prior = Exact(problem, observed=False)
    ((places, _),) = prior.rule.density.recentrings
    assert len(places) == 4
    (mean, sd), error = prior.rule.moments, prior.error
    expected_sd = np.array([8**-0.5, 8**-0.5, 1 / 3, 8**-0.5])
    assert abs(prior.log_evidence) <= error
    assert (np.abs([mean - [1, 1, 0, 1], sd - expected_sd]) <= error * expected_sd).all()


def test_an_unidentified_sigma_has_the_same_posterior_in_any_coordinates(monkeypatch):
    found = lb.Regression("y ~ x + (x|g)", two_visits()).exact()
    assert len(found.internals.exact.rule.density.recentrings) == 1
    monkeypatch.setattr(CorrelatedTerm, "total_covariance", lambda *_: None)
    plain = lb.Regression("y ~ x + (x|g)", two_visits()).exact()
    error = found.error + plain.error
    assert abs(found.log_evidence - plain.log_evidence) <= error
    for name in ("w", "tau", "sigma"):
        assert (abs(found.mean[name] - plain.mean[name]) <= error * plain.sd[name]).all()


@pytest.mark.parametrize(("seed", "levels", "times"), [(0, 14, [0.0, 1.0]), (1, 40, [-1.0, 1.0])])
def test_two_visits_with_no_effects_are_not_lost_at_a_pole(seed, levels, times, monkeypatch):
    y = np.random.default_rng(seed).normal(size=2 * levels)
    data = pd.DataFrame({"g": np.arange(levels).repeat(2), "x": np.tile(times, levels), "y": y})
    model = lb.Regression("y ~ x + (x|g)", data)
    prior = Exact(model.internals.model.problem, observed=False, tolerance=0.05)
    assert abs(prior.log_evidence) <= prior.error
    found = model.exact(tolerance=0.05)
    monkeypatch.setattr(CorrelatedTerm, "total_covariance", lambda *_: None)
    plain = lb.Regression("y ~ x + (x|g)", data).exact(tolerance=0.05)
    error = found.error + plain.error
    assert abs(found.log_evidence - plain.log_evidence) <= error
    assert abs(found.mean.sigma - plain.mean.sigma) <= error * plain.sd.sigma


@pytest.mark.parametrize("unit", [1e-50, 1e50])
def test_a_recentred_mode_follows_the_units_of_y(unit):
    rng, g, x = np.random.default_rng(0), np.arange(20).repeat(4), np.tile(range(4), 20)
    y = rng.normal(size=20)[g] + rng.normal(size=20)[g] * x + rng.normal(size=len(g))

    def mode(unit):
        data = pd.DataFrame({"g": g, "x": x + 10.0, "y": y * unit})
        model = lb.Regression("y ~ x + (x|g)", data, group_sd=lb.HalfNormal(10 * unit))
        assert model.internals.model.problem.recentrings
        found = model.map().mean
        return np.append(found.tau, found.sigma) / unit

    assert_allclose(mode(unit), mode(1.0), rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_total_covariance_follows_the_units_of_y(seed):
    rng, g, x = np.random.default_rng(seed), np.arange(150).repeat(2), np.tile([1.0, 2.0], 150)
    y = 10 * (rng.normal(size=150)[g] + rng.normal(size=150)[g] * x) + rng.normal(size=300)
    tables = (pd.DataFrame({"g": g, "x": x, "y": y * unit}) for unit in (1.0, 1e45))
    usual, large = (lb.Regression("y ~ x + (x|g)", each).exact(tolerance=0.05) for each in tables)
    assert len(large.internals.exact.rule.density.recentrings) == 1
    error = usual.error + large.error
    assert abs(large.log_evidence + 300 * np.log(1e45) - usual.log_evidence) <= error
    assert abs(large.mean.sigma / 1e45 - usual.mean.sigma) <= error * usual.sd.sigma


@pytest.mark.parametrize("unit", [1e-50, 1e-3])
def test_a_perfect_pilot_fit_leaves_sigmas_default_in_the_units_of_y(unit):
    def prior_modes(seed, unit):
        y = np.random.default_rng(seed).normal(size=40) * unit
        data = pd.DataFrame({"g": np.arange(20).repeat(2), "x": np.tile([0.0, 1.0], 20), "y": y})
        return lb.Regression("y ~ x + (x|g)", data).internals.model.problem.noise.sigma.modes[0][0]

    for seed in range(8):  # rounding decides which of them leave a residual of exactly 0
        assert prior_modes(seed, unit) - np.log(unit) == pytest.approx(prior_modes(seed, 1.0))


@pytest.mark.parametrize("tolerance", [200, 1e200])
def test_a_huge_tolerance_still_draws_from_the_posterior(tolerance):
    posterior = lb.Regression("y ~ x + (x|g)", table()).exact(tolerance=tolerance)
    sigma, sd = posterior.draw(1000, seed=0).posterior.sigma, posterior.sd.sigma.item()
    allowed = (posterior.error + 4 / 1000**0.5) * sd
    assert abs(sigma.mean() - posterior.mean.sigma) < allowed
    assert abs(sigma.std() - sd) < allowed


@pytest.mark.parametrize("upper", [100.0, 1.0])
def test_a_bounded_sigma_takes_the_total_covariance_unless_the_bound_is_near(upper):
    """Its evidence is a wide half-normal's below the bound, times their densities' ratio."""
    bounded, wide = (
        lb.Regression("y ~ x + (x|g)", two_visits(), sigma=sigma).exact()
        for sigma in (lb.Uniform(0, upper), lb.HalfNormal(1e4))
    )
    assert len(bounded.internals.exact.rule.density.recentrings) == (upper > 1)
    below = wide.internals.exact.rule.marginal(3).cdf(np.log([upper])).item()
    expected = wide.log_evidence + np.log(below / upper * 1e4 * np.sqrt(np.pi / 2))
    assert abs(bounded.log_evidence - expected) <= bounded.error + wide.error / below


def test_a_slope_far_from_zero_is_the_same_or_refused():
    data = table()
    near, far = (
        lb.Regression("y ~ x + (x|g)", data.assign(x=data.x + offset)).exact()
        for offset in (0, 3e4)
    )
    assert abs(far.mean.tau[1] - near.mean.tau[1]) <= (far.error + near.error) * near.sd.tau[1]
    with pytest.raises(ValueError, match=r"\(x\|g\) lies .* sds from zero.*center"):
        lb.Regression("y ~ x + (x|g)", data.assign(x=data.x + 1e6)).exact()


def test_too_many_hyperparameters_are_refused_before_any_work():
    X = np.random.default_rng(0).normal(size=(80, 50))
    with pytest.raises(ValueError, match=r"51 hyperparameters.*at most 50.*model.sample"):
        lb.Regression.from_arrays(X, X[:, 0] ** 2, prior=lb.ARD(lb.HalfNormal(1))).exact()


@pytest.mark.long
def test_crossed_effects_whose_factor_is_too_large_are_refused():
    rng, n = np.random.default_rng(0), 100_000
    data = pd.DataFrame({"y": rng.normal(size=n), "a": np.arange(n) % 12_000})
    data["b"] = rng.permutation(np.arange(n) % 12_000)
    model = lb.Regression("y ~ 1 + (1|a) + (1|b)", data)
    with pytest.raises(ValueError, match=r"over 25,000,000 entries.*sample.*to_pymc"):
        model.exact()
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        assert sum(x.size for x in model.to_pymc().initial_point().values()) == 24_004
