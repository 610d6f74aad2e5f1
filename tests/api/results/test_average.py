"""The average over subsets, against a separate fit of each and against R."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import r_case
from scipy.special import betaln, softmax

import linbayes as lb

RNG = np.random.default_rng(1)
DATA = pd.DataFrame(
    {"x": RNG.normal(50, 1, 30), "z": RNG.normal(size=30), "arm": list("abc") * 10}
).assign(weight=RNG.uniform(1, 2, 30), u=RNG.normal(size=30))
DATA["y"] = DATA.u + DATA.x / 2 + (DATA.arm == "b") / 2 + RNG.normal(size=30)
FORMULA = "y ~ offset(u) + x * arm + z"
SUBSETS = [
    " + ".join(filter(None, (main, z, cross))) or "1"
    for main, cross in (("", ""), ("x", ""), ("arm", ""), ("x + arm", ""), ("x + arm", "x:arm"))
    for z in ("", "z")
]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": lb.GPrior(10), "sigma": lb.Jeffreys()},
        {"prior": lb.GPrior(lb.InverseGamma(0.5, 15)), "weights": "weight"},
        {"prior": lb.Whitened(lb.HalfNormal(1), intercept=lb.Normal(24, 0.5))},
        {"prior": lb.Whitened(0.5), "sigma": 1.0},
        {"prior": lb.GPrior(5), "sigma": lb.Uniform(0.5, 1.1)},
    ],
    ids=str,
)
def test_the_average_is_that_of_separate_fits(options):
    model = lb.Regression(FORMULA, DATA, **options)
    average, new = model.average(), DATA[:3]
    fits = [lb.Regression(f"y ~ offset(u) + {own}", DATA, **options).exact() for own in SUBSETS]
    p = softmax([fit.internals.exact.log_evidence for fit in fits])
    assert_allclose(average.best(99).probability[SUBSETS], p, rtol=1e-5)
    assert_allclose(average.inclusion.sel(term="z"), p[1::2].sum(), rtol=1e-5)

    def check(found, means, sds):
        means, sds = np.array(means), np.array(sds)
        sd = np.sqrt(p @ (sds**2 + (means - p @ means) ** 2))
        assert_allclose([(found[0] - p @ means) / sd, found[1] / sd - 1], 0, atol=1e-5)

    names = list(model.coef_names)
    means = [fit.mean.w.reindex(coef=names, fill_value=0) for fit in fits]
    sds = [fit.sd.w.reindex(coef=names, fill_value=0) for fit in fits]
    check((average.mean.w, average.sd.w), means, sds)
    prediction, parts = average.predict(new), [fit.predict(new) for fit in fits]
    check((prediction.mean, prediction.sd), [a.mean for a in parts], [a.sd for a in parts])
    low = prediction.quantile(0.05)
    assert_allclose(p @ [part.cdf(low) for part in parts], 0.05, atol=2e-4)
    high = average.quantile(0.99).w.sel(coef="z").item()
    above = [fit.contrast({"z": 1}).exceeds(high).item() for fit in fits[1::2]]
    assert_allclose(p[1::2] @ above, 0.01, atol=2e-4)


def test_an_absent_weight_is_exactly_zero_and_draws_agree():
    average = lb.Regression(FORMULA, DATA).average()
    assert average.inclusion.sel(term="z") < 0.4
    assert average.quantile(0.5).w.sel(coef="z") == 0
    means = average.means("arm")
    draws = means.draw(40_000, seed=0).values
    assert_allclose(np.cov(draws.T), means.cov, atol=means.cov.max().item() / 20)
    assert_allclose(draws.mean(axis=0), means.mean, atol=means.sd.max().item() / 40)
    assert "Average over 10 subsets" in repr(average)


def test_terms_that_stay_and_the_beta_binomial_prior():
    model = lb.Regression(FORMULA, DATA)
    assert set(model.average(keep="x:arm").best(99).index) == set(SUBSETS[-2:])
    even = model.average().best(99).probability[SUBSETS]
    sizes = np.array([0 if own == "1" else own.count("+") + 1 for own in SUBSETS])
    expected = softmax(np.log(even) + betaln(1 + sizes, 3 + 4 - sizes))
    assert_allclose(model.average(beta_binomial=(1, 3)).best(99).probability[SUBSETS], expected)


@pytest.mark.parametrize("terms", ["x + x:arm + x:C(z > 0)", "x:arm + z:arm", "arm / C(z > 0)"])
def test_each_subset_is_the_model_that_its_name_says(terms):
    options = {"prior": lb.GPrior(30), "sigma": lb.Jeffreys()}
    average = lb.Regression(f"y ~ {terms}", DATA, **options).average(keep="Intercept")
    found = average.best(99).log_bayes_factor
    fits = [lb.Regression(f"y ~ {own}", DATA, **options).exact() for own in found.index]
    logs = pd.Series([fit.internals.exact.log_evidence for fit in fits], found.index)
    assert_allclose(found, logs - logs["1"], atol=1e-6)
    with pytest.raises(ValueError, match="does not hold all of 'sigma'"):
        average.summary(var_names="sigma")


def test_subsets_far_apart_in_fit_keep_their_bayes_factors():
    X = np.insert(RNG.normal(size=(5000, 3)), 1, 1.0, axis=1)
    y = X @ [1, 7, 30, 1000] + RNG.normal(size=5000)
    model = lb.Regression.from_arrays(X, y, prior=lb.GPrior(5000), sigma=lb.Jeffreys())
    for name, found in model.average().best(7).log_bayes_factor.drop("1", errors="ignore").items():
        kept = [int(term[1]) for term in name.split(" + ")]
        left = np.linalg.lstsq(X[:, [1, *kept]], y)[1][0] / (5000 * y.var())
        expected = (4999 - len(kept)) * np.log1p(5000) - 4999 * np.log1p(5000 * left)
        assert found == pytest.approx(expected / 2, abs=1e-5)


def test_it_equals_bms():
    case, _, data = r_case("UScrime")
    average = lb.Regression("y ~ .", data, prior=lb.GPrior(47), sigma=lb.Jeffreys()).average()
    assert_allclose(average.inclusion, list(case["inclusion"].values()), rtol=1e-6)
    assert_allclose(average.mean.w[1:], list(case["mean"].values()), atol=1e-6)
    assert_allclose(average.sd.w[1:], list(case["sd"].values()), rtol=1e-6)


def test_it_equals_bayesfactor():
    case, _, data = r_case("attitude")
    prior = lb.GPrior(lb.InverseGamma(1 / 2, len(data) / 2))
    best = lb.Regression("rating ~ .", data, prior=prior, sigma=lb.Jeffreys()).average().best(64)
    expected = pd.Series(case["log_bayes_factor_against_intercept"])
    assert_allclose(best.log_bayes_factor[expected.index], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1|arm)", {}, "lb.compare"),
        ("y ~ 0 + x", {}, "needs an intercept"),
        ("y ~ x", {"prior": lb.Isotropic(1)}, "GPrior"),
        ("y ~ x", {"prior": {"x": lb.Normal(0, 1)}}, "no overrides"),
        ("y ~ x:arm + x:C(z > 0)", {}, "Add the term that they share, x,"),
        ("y ~ arm:C(u > 0) + arm:C(z > 0)", {}, "Add the term that they share, arm,"),
        ("y ~ x + I(2 * x)", {}, "linearly dependent"),
        (
            "y ~ " + " + ".join(f"sin({k * k} * x)" for k in range(1, 22)),
            {},
            "over 1,048,576 subsets",
        ),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ValueError, match=message):
        lb.Regression(formula, DATA, **options).average()
