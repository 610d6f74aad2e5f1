"""A pass means that everything handed in was judged and found right."""

import re

import numpy as np
import pandas as pd
import pytest
from brute_force import regression
from marks import long_except
from model_zoo import MANY_SCALES, table
from scipy import signal, stats

import linbayes as lb

X, Y = regression(30, 3, intercept=False)
POSTERIOR = lb.Regression.from_arrays(X, Y, prior=lb.Flat(), sigma=lb.Jeffreys()).exact()
GROUPED = lb.Regression(
    "y ~ x + (1|g)",
    table(),
    prior=lb.Isotropic(10),
    sigma=lb.HalfNormal(2),
    group_sd=lb.HalfNormal(3),
)


def correct(chains=4, length=1000, phi=0.0, seed=0):
    """Autoregressive chains, mapped to the textbook form of POSTERIOR."""
    z = np.random.default_rng(seed).normal(size=(chains, length, 4))
    z[:, 1:] *= np.sqrt(1 - phi**2)
    z = signal.lfilter([1], [1, -phi], z, axis=1)
    mean, rss = np.linalg.lstsq(X, Y)[:2]
    sigma = np.sqrt(rss / stats.chi2(27).ppf(stats.norm.cdf(z[..., 0])))
    root = np.linalg.cholesky(np.linalg.inv(X.T @ X))
    return {"w": mean + sigma[..., None] * (z[..., 1:] @ root.T), "sigma": sigma}


def each(function, draws):
    return {name: function(values) for name, values in draws.items()}


def arrays(tree):
    return {name: values.values for name, values in tree["posterior"].data_vars.items()}


def test_unread_variables_beside_unjudged_parameters_are_an_error():
    draws = correct()
    mine = {"beta": draws["w"] + 9, "sigma": draws["sigma"]}
    for judge in (lb.validate, lb.assert_matches):
        with pytest.raises(ValueError, match=re.escape("names={'beta': 'w'}")):
            judge(mine, POSTERIOR)
    with pytest.raises(ValueError, match=re.escape("names={'s': 'sigma'}")):
        lb.validate({"w": draws["w"], "s": draws["sigma"]}, POSTERIOR)
    assert lb.validate(mine, POSTERIOR, names={"beta": "w"}).verdict == "fail"
    report = lb.validate(mine, POSTERIOR, names={"beta": None})
    assert (report.verdict, report.unjudged) == ("pass", ["w[x0]", "w[x1]", "w[x2]"])
    assert "not judged: 'w[x0]'" in report.reason


def test_none_ignores_one_of_our_names_too():
    draws = correct()
    report = lb.validate(draws | {"sigma": -draws["sigma"]}, POSTERIOR, names={"sigma": None})
    assert (report.verdict, report.unjudged) == ("pass", ["sigma"])


def test_derived_variables_need_no_ceremony():
    draws = correct()
    derived = {"sigma2": np.float32(draws["sigma"] ** 2), "sigma_log__": np.log(draws["sigma"])}
    lb.assert_matches(draws | derived | {"mu": draws["w"] @ X.T}, POSTERIOR)
    lb.assert_matches({"sigma": draws["sigma"], **derived}, POSTERIOR)


@pytest.mark.parametrize("twin", ["sigma2", "x1", "w[x1]"])
def test_garbage_cannot_hide_behind_a_twin(twin):
    draws = correct()
    with pytest.raises(ValueError, match="their draws disagree"):
        lb.validate(draws | {twin: draws["sigma"] + 50}, POSTERIOR)


@pytest.mark.parametrize(
    ("chains", "length", "phi"), [(16, 3000, 0.97), (16, 500, 0.3), (200, 100, 0.9), (1, 3000, 0.9)]
)
def test_swapped_axes_are_an_error(chains, length, phi):
    swapped = each(lambda values: values.swapaxes(0, 1), correct(chains, length, phi))
    with pytest.raises(ValueError, match="axes look swapped"):
        lb.validate(swapped, POSTERIOR)


@pytest.mark.parametrize(("walkers", "chains"), [(4, 1), (100, 1), (16, 16)])
def test_flattened_or_reshaped_walkers_are_an_error(walkers, chains):
    draws = correct(walkers, 400, 0.9)
    mixed = each(lambda v: v.swapaxes(0, 1).reshape(chains, -1, *v.shape[2:]), draws)
    with pytest.raises(ValueError, match=f"{walkers} chains that take turns"):
        lb.validate(mixed, POSTERIOR)


@pytest.mark.parametrize("phi", [-0.7, 0.0, 0.9])
def test_many_short_chains_pass(phi):
    lb.assert_matches(correct(3000, 16, phi), POSTERIOR)


def test_short_chains_may_reject_every_proposal():
    rng = np.random.default_rng(0)
    last_accepted = np.maximum.accumulate(np.arange(8) * (rng.random((1000, 8)) < 0.25), axis=1)
    assert (last_accepted[:, -1] == 0).sum() > 100
    chain = np.arange(1000)[:, None]
    lb.assert_matches(each(lambda v: v[chain, last_accepted], correct(1000, 8)), POSTERIOR)


def coalescing(values):
    """One seed and different starts."""
    fading = np.multiply.outer(np.arange(4), 0.01 * 0.98 ** np.arange(values.shape[1]))
    return (values[:1].T * (1 + fading.T)).T


COPIES = {
    "four": lambda v: v[[0, 0, 0, 0]],
    "a hundred": lambda v: v[[0] * 100],
    "one of four": lambda v: v[[0, 1, 2, 0]],
    "coalescing": coalescing,
    "offset": lambda v: np.stack([v[0, lag : lag + 900] for lag in (0, 10, 20, 30)]),
    "reversed": lambda v: np.stack([v[0], v[0, ::-1]]),
    "end to end": lambda v: np.concatenate([v[:1]] * 4, axis=1),
}


@pytest.mark.parametrize("phi", [0.0, 0.8])
@pytest.mark.parametrize("name", COPIES)
def test_copies_fail_as_copies(name, phi):
    report = lb.validate(each(COPIES[name], correct(phi=phi)), POSTERIOR)
    assert report.verdict == "fail"
    assert "copies" in report.reason


def test_rounded_draws_are_no_copies():
    lb.assert_matches(each(lambda values: values.round(2), correct(500, 20)), POSTERIOR)


def resampled(pool, shape, rng):
    chosen = rng.integers(pool, size=shape)
    return each(lambda values: values[0, chosen], correct(1, pool, seed=rng))


@pytest.mark.long
@pytest.mark.parametrize("pool", [30, 1000])
def test_resampled_draws_fail_no_more_often_than_the_level(pool):
    rng, runs, level, alarms = np.random.default_rng(0), 100, 0.05, 0
    for _ in range(runs):
        alarms += lb.validate(resampled(pool, (2, 500), rng), POSTERIOR, level=level).failed
    assert alarms <= stats.binom.ppf(0.99, runs, level)


def test_resampling_adds_no_effective_draws_and_hides_no_error():
    few = lb.validate(resampled(200, (4, 1000), np.random.default_rng(0)), POSTERIOR)
    assert few.verdict == "inconclusive"
    assert 130 < few.ess < 200
    assert "copies of 200 distinct ones" in few.reason
    many = resampled(4000, (4, 1000), np.random.default_rng(0))
    lb.assert_matches(many, POSTERIOR)
    assert lb.validate(many | {"sigma": 1.05 * many["sigma"]}, POSTERIOR).verdict == "fail"


@pytest.mark.parametrize(
    ("name", "mine", "hint"),
    [
        ("tau", lambda d: d["sigma"] ** -2, "fit as the precision of sigma"),
        ("tau", lambda d: d["tau"] ** -2, r"fit as the precision of tau\[1\|g\]"),
        ("tau", lambda d: 100 * d["tau"], "Is yours a precision"),
        ("sigma", lambda d: d["sigma"] ** 2, "fit as the variance of sigma"),
        ("sigma", lambda d: np.log(d["sigma"]), "fit as the log of sigma"),
    ],
)
def test_a_clash_of_names_is_suggested(name, mine, hint):
    draws = arrays(GROUPED.exact().draw(1000, chains=2, seed=0))
    report = lb.validate(draws | {name: mine(draws)}, GROUPED)
    assert report.verdict == "fail"
    assert re.search(f"names may clash.*{hint}", report.reason)


def test_a_small_bias_suggests_no_clash():
    draws = correct()
    report = lb.validate(draws | {"sigma": 1.03 * draws["sigma"]}, POSTERIOR)
    assert report.verdict == "fail"
    assert "clash" not in report.reason


@pytest.mark.parametrize("name", long_except(MANY_SCALES, "ARD", "ARD and a grouping"))
def test_our_draws_of_many_scales_are_consistent_and_say_what_was_not_seen(name, request):
    model = MANY_SCALES[name]()
    draws = model.sample(seed=1)
    lb.assert_matches(draws, model.exact(), level=0.001)
    request.getfixturevalue("beyond_quadrature")
    report = lb.validate(draws, model, level=0.001)
    assert report.verdict == "consistent", report
    assert re.search(r"less than [\d.]+ sd.*cannot see a missed mode", report.reason)


def test_an_integral_that_fails_leaves_the_sampler_and_the_move(monkeypatch):
    monkeypatch.setattr("linbayes.analytic.sobol.convergence.MAX_OPERATIONS", 1)
    monkeypatch.setattr("linbayes.analytic.choice.MAX_PRODUCT", 2)
    model = MANY_SCALES["ARD and a grouping"]()
    with pytest.raises(ValueError, match=r"reached an error of .* larger tolerance=.*model.sample"):
        model.exact()
    report = lb.validate(model.sample(seed=1), model, level=0.001)
    assert report.verdict == "consistent"
    assert "cannot see a missed mode" in report.reason


def ard(alpha, sigma):
    return lb.Regression.from_arrays(X, Y, prior=lb.ARD(alpha), sigma=sigma)


def test_weights_that_are_right_for_absurd_scales_fail(beyond_quadrature):
    absurd = lb.LogNormal(np.log(50), 0.01)
    report = lb.validate(
        ard(absurd, absurd).sample(seed=0), ard(lb.HalfCauchy(1), lb.HalfNormal(2))
    )
    assert report.verdict == "fail"
    assert "The mean of sigma is too high" in report.reason


def test_a_precision_among_many_scales_is_suggested(beyond_quadrature):
    model = ard(lb.HalfCauchy(1), lb.HalfNormal(2))
    draws = arrays(model.sample(seed=0))
    report = lb.validate(draws | {"sigma": draws["sigma"] ** -2}, model)
    assert "fit as the precision of sigma" in report.reason


@pytest.mark.long
def test_a_marginal_error_of_the_size_that_the_report_names_is_caught(beyond_quadrature):
    """Given 200 effects τ is all but fixed, although the data hardly knows it."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": np.arange(200), "b": np.arange(200) % 3, "c": np.arange(200) % 4})
    data["y"] = rng.normal(size=200)

    def model(centre):
        others = lb.LogNormal(-1, 0.3)
        group_sd = {"a": lb.LogNormal(centre, 0.5), "b": others, "c": others}
        return lb.Regression(
            "y ~ (1|a) + (1|b) + (1|c)", data, prior=lb.Isotropic(1), sigma=1, group_sd=group_sd
        )

    right = model(-3).sample(seed=0)
    report = lb.validate(right, model(-3))
    assert report.verdict == "consistent"
    shift = float(re.search(r"less than ([\d.]+) sd", report.reason)[1])
    assert shift < 0.3 * 2**0.5  # a move adds as much noise as the draws have
    sd = float(np.log(right["posterior"]["tau"][..., 0]).std())
    # Moving a Gaussian prior's centre by d moves the posterior's by d · its variance / the prior's.
    wrong = model(-3 + 1.2 * shift * 0.5**2 / sd).sample(seed=1)
    assert "tau[1|a] is too high" in lb.validate(wrong, model(-3)).reason


def test_draws_of_an_improper_posterior_are_refused():
    draws = correct()
    with pytest.raises(ValueError, match="improper"):
        lb.validate(draws | {"alpha": np.abs(draws["w"])}, ard(lb.Jeffreys(), lb.HalfNormal(1)))
