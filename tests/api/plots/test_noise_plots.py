"""The pictures of models whose noise is known, stratified or autocorrelated."""

import numpy as np
import pytest
from noisy_models import noisy, panel
from numpy.testing import assert_allclose

import linbayes as lb


def drawn(ax, name):
    (line,) = (line for line in ax.lines if line.get_label() == name)
    return line.get_xydata()


def test_the_autocorrelation_pairs_rows_by_their_times():
    data = panel()
    posterior = lb.Regression("y ~ x", data).exact()
    assert len(lb.plots.residuals(posterior).axes) == 2
    found = drawn(lb.plots.residuals(posterior, time="t", by="unit").axes[2], "residuals")
    wide = data.assign(e=posterior.residuals()).pivot(index="t", columns="unit", values="e")
    wide = wide.reindex(range(14))
    expected = [np.nanmean(wide * wide.shift(int(h))) / np.nanmean(wide**2) for h in found[:, 0]]
    assert_allclose(found[:, 1], expected)
    with pytest.raises(ValueError, match="t repeats"):
        lb.plots.residuals(posterior, time="t")


def test_the_innovations_of_an_autoregression_are_white():
    data = panel(length=200)
    ax = lb.plots.residuals(noisy("AR with strata", data).exact()).axes[2]
    assert drawn(ax, "residuals")[0, 1] == pytest.approx(0.6, abs=0.1)
    assert np.abs(drawn(ax, "innovations")[:, 1]).max() < 4 / np.sqrt(500)


@pytest.mark.parametrize(
    ("formula", "options", "x", "words"),
    [
        ("y ~ x", {"se": "w"}, "x", "new observation of se 1.6"),
        ("y ~ x", {"sigma_by": "arm"}, "x", "arm = "),
        ("y ~ t + (1|unit)", {"errors": lb.AR1("t", by="unit")}, "t", "in a new group, 89%"),
    ],
)
def test_fit_says_whose_noise_its_band_has(formula, options, x, words):
    data = panel()
    (ax,) = lb.plots.fit(lb.Regression(formula, data, **options).exact(), data, x).axes
    assert words in " ".join([ax.get_title(), *ax.get_legend_handles_labels()[1]])
