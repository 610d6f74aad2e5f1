"""Draws of a model with another likelihood never get Gaussian noise."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import linbayes as lb

DATA = pd.DataFrame({"x": np.arange(20.0), "y": np.arange(20.0) + np.sin(np.arange(20) ** 2)})
MODEL = lb.Regression("y ~ x", DATA)


@pytest.fixture(scope="module")
def draws():
    with MODEL.to_pymc(likelihood=False) as model:
        pm.StudentT("y", nu=3, mu=model["mu"], sigma=model["sigma"], observed=model["y_observed"])
        options = {"nuts_sampler": "pymc", "compile_kwargs": {"mode": "FAST_COMPILE"}}
        return pm.sample(50, tune=50, chains=1, random_seed=0, progressbar=False, **options)


def assert_only_the_mean(fit):
    with pytest.raises(ValueError, match=r"need not be Gaussian.*noise=False"):
        fit.predict(DATA)
    intercept, slope = fit.mean.w.to_numpy()
    assert_allclose(fit.predict(DATA, noise=False).mean, intercept + slope * DATA.x)


def test_a_tree_its_posterior_and_its_file_are_all_recognised(draws, tmp_path):
    lean = draws.copy()
    lean["posterior"] = draws["posterior"].to_dataset().drop_vars("mu")
    draws["posterior"].to_dataset().drop_attrs().to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    posterior = draws["posterior"]
    for given in (draws, lean, posterior, posterior.to_dataset(), tmp_path / "draws.nc"):
        assert_only_the_mean(MODEL.from_draws(given))


def test_degrees_of_freedom_give_a_student_t_away_and_other_variables_do_not():
    exact = MODEL.exact().draw(100, seed=0)["posterior"].to_dataset()
    assert_only_the_mean(MODEL.from_draws(exact.assign(nu=exact.sigma + 3)))
    extended = MODEL.from_draws(exact.assign(ratio=1 / exact.sigma))
    assert_allclose(extended.predict(DATA).sd, MODEL.from_draws(exact).predict(DATA).sd)


def test_the_plot_has_a_band_for_the_mean_only(draws):
    figure = lb.plots.fit(MODEL.from_draws(draws), DATA)
    plt.close(figure)
    assert [band.get_label() for band in figure.axes[0].collections] == ["mean, 89%"]
