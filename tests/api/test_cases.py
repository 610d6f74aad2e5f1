"""Kinds of fault that other regression tools have shipped, on six rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linbayes as lb

KNOWN = {"prior": lb.Isotropic(alpha=2), "sigma": 0.5}


@pytest.fixture
def data():
    columns = {"x": range(6), "z": [1, 0, 2, 1, 3, 0], "g": list("abcabc")}
    return pd.DataFrame({**columns, "y": [1.1, 2.9, 5.2, 6.8, 9.1, 11.2]})


def fit(formula, data, **arguments):
    return lb.Regression(formula, data, **(KNOWN | arguments)).exact()


def close(actual, expected):
    assert_allclose(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("shape", ["vector", "column", "table"])
def test_a_column_of_responses_does_not_broadcast(data, shape):
    X = np.column_stack([np.ones(6), data.x])
    y = {"vector": data.y.to_numpy(), "column": data[["y"]].to_numpy(), "table": data[["y"]]}[shape]
    posterior = lb.Regression.from_arrays(X, y, **KNOWN).exact()
    close(posterior.mean.w, [0.985777, 2.021582])
    close(posterior.sd.w, [0.355673, 0.118018])
    close(posterior.log_evidence, -7.361839)
    assert posterior.loo().elpd_i.shape == (6,)
    close(posterior.loo().elpd, -2.973599)
    with pytest.raises(ValueError, match=r"\(6, 2\)"):
        lb.Regression.from_arrays(X, X, **KNOWN)


def test_the_evidence_keeps_its_constants(data):
    close(fit("y ~ x + z", data).log_evidence, -9.683692)


def test_predictions_keep_the_uncertainty_of_the_intercept(data):
    prediction = fit("y ~ x", data.assign(x=data.x + 100), prior=lb.Flat()).predict({"x": [102.5]})
    close([prediction.mean, prediction.sd], [[6.05], [0.540062]])


@pytest.mark.parametrize(("role", "log_evidence"), [("weights", -6.810894), ("counts", -8.956513)])
def test_the_two_meanings_of_a_weight(data, role, log_evidence):
    posterior = fit("y ~ x", data, **{role: [1, 2, 1, 3, 1, 2]})
    close(posterior.mean.w, [0.908832, 2.031662])
    close(posterior.log_evidence, log_evidence)


def test_a_constant_response(data):
    close(fit("y ~ x", data.assign(y=3)).mean.w, [2.905123, 0.025846])
    with pytest.raises(ValueError, match="y has no spread"):
        lb.Regression("y ~ x", data.assign(y=3)).exact()


@pytest.mark.parametrize("value", [2, 0.1])
def test_a_constant_column(data, value):
    posterior = fit("y ~ x + k", data.assign(k=2))
    close(posterior.mean.w, [0.202273, 2.014611, 0.404546])
    close(posterior.sd.w, [1.790305, 0.119046, 0.905961])
    for prior in (None, lb.Flat(), lb.GPrior(6)):
        model = lb.Regression("y ~ x + k", data.assign(k=value), prior=prior)
        with pytest.raises(ValueError, match="'k'"):
            model.exact()


def test_one_new_row(data):
    close(fit("y ~ x", data).predict({"x": [3]}).mean, [7.050522])


def test_levels_are_matched_by_name(data):
    posterior = fit("y ~ x + g", data)
    g = pd.Categorical(["c", "b"], categories=["c", "b"], ordered=True)
    prediction = posterior.predict(pd.DataFrame({"x": 2, "g": g}))
    close([prediction.mean, prediction.sd], [[5.207382, 5.002990], [0.639039, 0.612598]])
    for unseen in ("d", 1):
        with pytest.raises((ValueError, TypeError), match=f"g.*{unseen}.*'a', 'b', 'c'"):
            posterior.predict({"x": [2], "g": [unseen]})


@pytest.mark.parametrize("name", ["x", "dose mg"])
def test_a_transform_keeps_what_it_learned(data, name):
    data = data.rename(columns={"x": name, "z": "dose_mg"})
    prediction = fit(f"y ~ center(`{name}`)", data).predict({name: [6, 7]})
    close(prediction.mean, [13.032469, 15.045280])


@pytest.mark.parametrize(
    ("term", "mean", "predicted"),
    [
        ("x", [0.938699, 2.020726], [2.959425, np.nan, 7.000877]),
        ("center(x)", [5.415385, 2.011814], [2.900617, np.nan, 6.924245]),
    ],
)
def test_missing_values(data, term, mean, predicted):
    data = data.assign(x=data.x.mask(data.x == 2), y=data.y.mask(data.x == 4), z=np.nan)
    with pytest.warns(UserWarning, match=r"2 rows were left out.*") as caught:
        posterior = fit(f"y ~ {term}", data)
    assert caught[0].filename == __file__
    assert (posterior.model.n_rows, posterior.model.n_dropped) == (4, 2)
    assert "2 rows were left out" in repr(posterior.summary())
    close(posterior.mean.w, mean)
    prediction = posterior.predict({"x": [1, np.nan, 3]})
    close(prediction.mean, predicted)
    close(prediction.quantile(0.5), predicted)
    assert list(np.isnan(prediction.logpdf([1, 2, np.nan]))) == [False, True, True]
    assert posterior.predict({"x": [np.nan]}).summary().isna().all(axis=None)


def test_integers_do_not_overflow(data):
    data["n"] = np.arange(1, 7, dtype=np.int32) * 10000
    close(fit("y ~ I(n**2 / 1e9)", data).mean.w, [1.820190, 2.776385])
