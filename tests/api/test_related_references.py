"""Time, space and kinship against nlme, metafor, gstat and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import REFERENCE, r_case, related_case

import linbayes as lb


def reml(name):
    case, model = related_case(name, prior=lb.Flat())
    return case, model.evidence_framework()


@pytest.mark.parametrize("name", ["meuse", "Ovary-continuous", "lim2014", "UKgas"])
def test_the_evidence_framework_is_reml(name):
    case, fit = reml(name)
    taus = np.append(case.get("intercept_sd", []), case["tau"])
    assert_allclose(fit.mean["tau"], taus, rtol=1e-4)
    for scale in {"sigma", "length"} & case.keys():
        assert fit.mean[scale].item() == pytest.approx(case[scale], rel=1e-4)
    for ours, key in ((fit.mean, "fixed"), (fit.sd, "se")):
        theirs = list(case.get(key, {}).values())
        assert_allclose(ours["w"][: len(theirs)], theirs, rtol=1e-4)


def test_new_sites_are_kriged():
    fit, grid = reml("meuse")[1], pd.read_csv(REFERENCE / "r" / "meuse-grid.csv")
    found = fit.predict(grid)
    assert_allclose(found.mean, grid["mean"], atol=1e-6)
    assert_allclose(found.sd, grid["sd"], atol=1e-6)


def test_forecasts_are_the_kalman_filters():
    case, fit = reml("UKgas")
    found = fit.predict({"t": r_case("UKgas")[2].t.max() + np.arange(1, 9)})
    assert_allclose(found.mean, case["forecast_mean"], rtol=1e-6)
    assert_allclose(found.sd, case["forecast_sd"], rtol=1e-4)
