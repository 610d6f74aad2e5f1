"""The maps between reported values, coordinates and the real line."""

import numpy as np
import pytest
from model_zoo import MIXED
from numpy.testing import assert_allclose

from linbayes.models.priors.support import Support


@pytest.mark.parametrize("ends", [(-np.inf, np.inf), (-1.0, np.inf), (-np.inf, 2.0), (0.5, 0.9)])
def test_a_support_is_mapped_onto_the_line_and_back(ends):
    support, v = Support(ends, [], np.zeros_like), np.linspace(-8, 8, 33)
    t, log_slope = support.to_coordinate(v)
    assert ((t > ends[0]) & (t < ends[1])).all()
    assert_allclose(support.to_line(t), v, atol=1e-9)
    slopes = (support.to_coordinate(v + 1e-5)[0] - support.to_coordinate(v - 1e-5)[0]) / 2e-5
    assert_allclose(np.exp(log_slope), slopes, rtol=1e-5)


def test_a_gap_in_a_support_is_jumped():
    def log_density(t):
        return np.where((t > 1) & (t < 2), -np.inf, 0.0)

    support, v = Support((0.0, 3.0), [0, 1, 2, 3], log_density), np.linspace(-6, 8, 200)
    t = support.to_coordinate(v)[0]
    assert np.isfinite(log_density(t)).all()
    assert_allclose(t[[0, -1]], [0, 3], atol=0.01)
    assert_allclose(support.to_line(t), v, atol=1e-9)


@pytest.mark.parametrize("name", MIXED)
def test_reported_values_give_back_their_coordinates(name):
    problem = MIXED[name]().internals.model.problem
    theta = np.random.default_rng(0).normal(size=(20, len(problem.hyperparameters)))
    assert_allclose(problem.coordinates(problem.report(theta)), theta, atol=1e-7)
