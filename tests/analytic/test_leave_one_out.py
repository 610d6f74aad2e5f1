"""Exact leave-one-out against refits."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from brute_force import regression, whitened
from numpy.testing import assert_allclose

import linbayes as lb

BOTH = {"prior": lb.Isotropic(lb.HalfCauchy(1)), "sigma": lb.HalfCauchy(1)}


def refits(X, y, rows, weights=None, **priors):
    def without(i):
        keep = np.arange(len(y)) != i
        own = {} if weights is None else {"weights": weights[keep]}
        posterior = lb.Regression.from_arrays(X[keep], y[keep], **own, **priors).exact()
        prediction = posterior.predict(X[[i]], weights=None if weights is None else weights[[i]])
        return float(prediction.logpdf(y[i])[0])

    return [without(i) for i in rows]


def changed(kind):
    X, y = regression(*{"wide": (7, 12), "long": (3000, 4)}.get(kind, (14, 3)))
    if kind in ("outlier", "gross outlier", "long"):
        y[0] += 1e7 if kind == "gross outlier" else 30
    if kind == "leverage":
        X[0, 1] = 1e7
    return X, y


@pytest.mark.parametrize("kind", ["plain", "outlier", "gross outlier", "leverage", "wide", "long"])
@pytest.mark.parametrize(
    "priors",
    [
        BOTH,
        {"prior": lb.Isotropic(1e5), "sigma": 0.5},
        {"prior": lb.Isotropic(lb.Uniform(0.1, 2)), "sigma2": lb.InverseGamma(2, 1)},
        {"prior": lb.Conjugate(0, 4), "sigma2": lb.InverseGamma(2, 1)},
    ],
    ids=["both", "known", "edges", "conjugate"],
)
def test_equals_refits(kind, priors):
    X, y = changed(kind)
    found = lb.Regression.from_arrays(X, y, **priors).exact().loo().elpd_i
    assert_allclose(found[:3], refits(X, y, range(3), **priors), atol=1e-6, rtol=1e-9)


def test_default_priors_keep_their_full_data_values():
    X, y = changed("outlier")
    mean, cov, _ = whitened(X, y)
    held = {"prior": lb.Gaussian(mean, cov=cov), "sigma": lb.Exponential(1 / y.std())}
    found = lb.Regression.from_arrays(X, y).exact().loo()
    assert_allclose(found.elpd_i, refits(X, y, range(len(y)), **held), atol=1e-6)


def test_weights_and_flat_priors():
    X, y = changed("outlier")
    weights, priors = np.linspace(0.1, 9, len(y)), {"prior": lb.Flat(), "sigma": lb.Jeffreys()}
    found = lb.Regression.from_arrays(X, y, weights=weights, **priors).exact().loo()
    assert_allclose(found.elpd_i, refits(X, y, range(len(y)), weights, **priors), atol=1e-6)


def test_counts_leave_out_one_copy():
    X, y = changed("outlier")
    counts = 1 + np.arange(len(y)) % 3
    counted = lb.Regression.from_arrays(X, y, counts=counts, **BOTH).exact().loo()
    repeated = (
        lb.Regression.from_arrays(X.repeat(counts, 0), y.repeat(counts), **BOTH).exact().loo()
    )
    assert_allclose(counted.elpd_i, repeated.elpd_i, atol=1e-7)
    assert_allclose([counted.se, counted.p], [repeated.se, repeated.p])


@pytest.mark.parametrize("groups", ["(1|g)", "(1|g) + (0 + x|h)"])
def test_groups_and_a_group_of_one(groups):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.normal(size=25), "g": [9, *np.arange(24) % 4]})
    data["h"], data["y"] = np.arange(25) % 3, data.x + data.g / 3 + rng.normal(size=25)
    data.loc[1, "y"] += 8
    priors = {"prior": lb.Isotropic(3), "sigma": lb.HalfNormal(2), "group_sd": lb.Gamma(4, 4)}
    found = lb.Regression(f"y ~ x + {groups}", data, **priors).exact().loo().elpd_i
    for i in range(3):
        posterior = lb.Regression(f"y ~ x + {groups}", data.drop(i), **priors).exact()
        assert_allclose(found[i], posterior.predict(data.loc[[i]]).logpdf(data.y[i]), atol=1e-6)


def test_a_row_that_alone_determines_a_flat_weight_is_named():
    data = pd.DataFrame({"g": list("aaabbbc"), "y": [1, 2, 4, 3, 5, 4, 9]}, index=list("pqrstuv"))
    with pytest.raises(ValueError, match="Row v cannot be left out"):
        lb.Regression("y ~ g", data, prior=lb.Flat(), sigma=1).exact().loo()


def test_arviz_compares_the_results():
    X, y = regression(50, 3)
    fits = {m: lb.Regression.from_arrays(X[:, :m], y).exact().loo() for m in (1, 3)}
    table = az.compare({f"m{m}": fit for m, fit in fits.items()}, round_to="none")
    assert_allclose(table["elpd"], [fits[3].elpd, fits[1].elpd])
    assert 2 < fits[3].p < 6


@pytest.mark.parametrize("change", ["cell", "response", "order"])
def test_changed_rows_are_an_error_and_change_no_answer(change):
    X, y = regression(4000, 3)
    new = X[:5].copy()
    model, untouched = (lb.Regression.from_arrays(*data) for data in ((X, y), (X.copy(), y.copy())))
    prediction = model.exact().predict(new)
    if change == "order":
        X[:], y[:] = X[::-1].copy(), y[::-1].copy()
    else:
        (X[:, 2] if change == "cell" else y)[1234] += 1e-3
    expected = untouched.exact().predict(new).summary()
    new[:] = 0
    assert prediction.summary().equals(expected)
    assert model.exact().summary().equals(untouched.exact().summary())
    with pytest.raises(ValueError, match="has changed"):
        model.exact().loo()


def test_groups_of_one_row_each():
    X, y = regression(12, 2)
    data = pd.DataFrame({"x": X[:, 1], "y": y, "g": range(12)})
    priors = {"prior": lb.Isotropic(3), "sigma": lb.Exponential(1), "group_sd": lb.Exponential(1)}
    found = lb.Regression("y ~ x + (1|g)", data, **priors).exact().loo().elpd_i
    posterior = lb.Regression("y ~ x + (1|g)", data[1:], **priors).exact()
    assert_allclose(found[0], posterior.predict(data[:1]).logpdf(y[0]), atol=1e-6)


def test_p_loo_is_not_given_where_it_is_infinite():
    """With a row for each time, E[1/σ] diverges. With two, σ cannot vanish."""
    rng = np.random.default_rng(0)
    walk = rng.normal(size=30).cumsum()
    once = lb.Regression("y ~ rw(t)", {"t": np.arange(30), "y": walk}).exact().loo()
    assert np.isnan(once.p)
    assert np.isfinite(once.elpd)
    rows = {"t": np.arange(30).repeat(2), "y": walk.repeat(2) + rng.normal(0, 0.3, 60)}
    assert 15 < lb.Regression("y ~ rw(t)", rows).exact().loo().p < 35
