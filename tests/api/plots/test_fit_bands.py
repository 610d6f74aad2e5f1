"""What `plots.fit` draws where a new row needs more than the fitted weights."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linbayes as lb


def outer_band_at_the_right(figure):
    corners = figure.axes[0].collections[0].get_paths()[0].vertices
    plt.close(figure)
    return np.unique(corners[corners[:, 0] == corners[:, 0].max(), 1])


def test_studies_stay_as_reported_and_the_band_is_a_new_study_s():
    i = np.arange(12)
    studies = pd.DataFrame({"study": i, "x": i, "y": np.sin(i**2) - i / 4, "se": 0.2})
    posterior = lb.Regression("y ~ x + (1|study)", studies, se="se").exact()
    figure = lb.plots.fit(posterior, studies, ci_prob=0.9)
    assert_allclose(figure.axes[0].lines[-1].get_ydata(), studies.y)
    expected = posterior.predict(studies[-1:], groups="new").quantile([0.05, 0.95])
    assert_allclose(outer_band_at_the_right(figure), expected[:, 0], rtol=1e-5)


def test_the_band_past_the_knots_is_the_prediction_s():
    data = pd.DataFrame({"x": (x := np.linspace(0, 13, 60)), "y": np.sin(x)})
    posterior = lb.Regression("y ~ s(x, k=8)", data[x < 10], sigma=0.2).exact()
    expected = posterior.predict(data[-1:]).quantile([0.05, 0.95])
    figure = lb.plots.fit(posterior, data, ci_prob=0.9)
    assert_allclose(outer_band_at_the_right(figure), expected[:, 0], rtol=1e-5)


@pytest.mark.parametrize("terms", ["region + (1|site)", "region + site", "(1|region/site)"])
def test_a_site_is_drawn_in_its_own_region(terms):
    i = np.arange(16)
    data = pd.DataFrame({"site": np.repeat(list("abcd"), 4), "region": np.repeat(["n", "s"], 8)})
    data["y"] = 40 * (i >= 8) + np.sin(i**2)
    spread = {"group_sd": 20} if "|" in terms else {}
    posterior = lb.Regression(f"y ~ {terms}", data, sigma=1, **spread).exact()
    ax = lb.plots.fit(posterior, data, "site").axes[0]
    assert_allclose(ax.lines[-1].get_ydata(), data.y)
    heights = [ends[0, 1] for ends in ax.collections[0].get_segments()]
    assert_allclose(heights, posterior.means("site").mean)
    plt.close("all")
