"""New rows for a PyMC model, and priors that are expressions."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb

pytestmark = pytest.mark.usefixtures("uncompiled")

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(12, 3)), columns=["x", "u", "y"]).assign(
    g=list("abc") * 4, precision=[1.0, 2.0] * 6, repeats=2
)
NEW = pd.DataFrame({"x": [2.0, -1.0], "u": [10.0, 20.0], "g": ["c", "a"], "precision": 4.0})
FORMULA = "y ~ x + offset(u) + (0 + x|g)"
MODEL = lb.Regression(FORMULA, TABLE, weights="precision", counts="repeats")
INTERPRET = "FAST_COMPILE"


@pytest.mark.filterwarnings("ignore:The effect of Potentials")
@pytest.mark.parametrize("student", [False, True])
def test_new_rows_are_predicted(student):
    fixed = {"w": (("coef"), [1.0, 2.0, 0.1, 0.2, 0.3]), "sigma": 1e-6, "tau": ("group", [1.0])}
    draws = xr.Dataset(fixed).expand_dims(chain=[0], draw=[0, 1])
    with MODEL.to_pymc(likelihood=not student) as built:
        if student:
            pm.StudentT("y", 5, mu=built["mu"], sigma=built["sigma"], observed=built["y_observed"])
        pm.set_data(MODEL.pymc_data(NEW))
        found = pm.sample_posterior_predictive(
            draws, predictions=True, progressbar=False, compile_kwargs={"mode": INTERPRET}
        )
    assert_allclose(found["predictions/y"][0, 0], [1 + 2.3 * 2 + 10, 1 - 2.1 + 20], atol=1e-3)
    assert_allclose(built["weights"].get_value(), [4, 4])
    assert_allclose(built["counts"].get_value(), [1, 1])


def test_rows_that_pymc_cannot_take():
    with pytest.raises(ValueError, match=r"group of \(x\|g\) the fit has not seen"):
        MODEL.pymc_data(NEW.assign(g=["a", "z"]))
    with pytest.raises(ValueError, match="lacks a value"):
        MODEL.pymc_data(NEW.assign(x=[1, np.nan]))
    with pytest.raises(ValueError, match="fitted without weights"):
        lb.Regression("y ~ x", TABLE).pymc_data(NEW, weights=2)


def test_a_non_centred_horseshoe():
    built = lb.Regression("y ~ x", TABLE, sigma=lb.HalfNormal(1)).to_pymc(
        w=lambda: pm.Normal("z", dims="coef") * pm.HalfCauchy("local", 1, dims="coef"),
        sigma=lambda: pm.math.exp(pm.Normal("log_sigma")),
    )
    z, local, log_sigma = np.array([0.3, -1.0]), np.array([2.0, 0.5]), 0.2
    mean = z[0] * local[0] + z[1] * local[1] * TABLE.x
    expected = (
        stats.norm.logpdf(TABLE.y, mean, np.exp(log_sigma)).sum()
        + stats.norm.logpdf([*z, log_sigma]).sum()
        + stats.halfcauchy.logpdf(local).sum()
    )
    point = {"z": z, "local_log__": np.log(local), "log_sigma": log_sigma}
    assert built.compile_logp(jacobian=False, mode=INTERPRET)(point) == pytest.approx(expected)
    assert {each.name for each in built.deterministics} == {"w", "sigma"}


def test_an_expression_beside_group_effects():
    built = MODEL.to_pymc(w=lambda: 2 * pm.Normal("z", dims="fixed_coef"))
    z, w = pm.draw([built["z"], built["w"]], mode=INTERPRET)
    assert_allclose(w[:2], 2 * z)
    assert np.isfinite(built.compile_logp(mode=INTERPRET)(built.initial_point()))


def test_expressions_that_are_no_prior():
    with pytest.raises(ValueError, match=r"has shape \(7,\)"):
        MODEL.to_pymc(w=lambda: 2 * pm.Normal("z", shape=7))
    with pytest.raises(ValueError, match="unnamed"):
        MODEL.to_pymc(w=lambda: pm.Normal.dist() * pm.HalfNormal("b"))
