"""A long result prints its ends, and works out no more than those."""

import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from linbayes.analytic.mixture.linear import Linear
from linbayes.results.display import MAX_ROWS


def grouped(levels):
    rng, g = np.random.default_rng(0), np.arange(3 * levels) % levels
    x = rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "y": x + np.sin(g) + rng.normal(size=len(g))})


def words(text):
    return [line.split() for line in text.splitlines()]


@pytest.mark.parametrize("levels", [56, 57, 58, 59, 60, 200])
def test_a_posterior_prints_as_its_summary_does(levels):
    posterior = lb.Regression("y ~ x + (1|g)", grouped(levels)).exact()
    assert words(repr(posterior))[1:-1] == words(repr(posterior.summary()))


@pytest.mark.parametrize("method", ["exact", "ols", "map"])
def test_a_prediction_prints_as_its_summary_does(method):
    data = grouped(50).assign(z=np.arange(150) / 100)
    fit = getattr(lb.Regression("y ~ x + offset(z)", data), method)()
    prediction = fit.predict(data.assign(x=data.x.where(data.index % 7 > 0))[::-1])
    assert words(repr(prediction)) == words(repr(prediction.summary()))


def test_only_the_rows_shown_are_worked_out(monkeypatch):
    data = grouped(5000)
    posterior = lb.Regression("y ~ x + (1|g)", data).exact()
    sizes = []

    def watch(name):
        original = getattr(Linear, name)

        def watched(self, *arguments):
            sizes.append(len(self))
            return getattr(original, "fget", original)(self, *arguments)

        is_property = isinstance(original, property)
        monkeypatch.setattr(Linear, name, property(watched) if is_property else watched)

    for name in ("mean", "sd", "quantile"):
        watch(name)
    assert "w[1|g[4999]]" in repr(posterior)
    assert "14999" in repr(posterior.predict(data))
    assert max(sizes) == MAX_ROWS + 1
    assert "parameters" not in vars(posterior.internals.labels)
