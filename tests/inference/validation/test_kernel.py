"""The move is reversible whatever its chart and step, and a chart is its own inverse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from linbayes.inference.validation.moves.changes import ranked_together
from linbayes.inference.validation.moves.chart import Chart
from linbayes.inference.validation.moves.kernel import Kernel


def random_chart(rng, size, count=300):
    x = np.sinh(rng.normal(size=(count, size)) + 0.5) @ rng.normal(size=(size, size))
    return Chart.fitted(x, lambda x: (None, -x))


@pytest.mark.parametrize(("size", "count"), [(1, 300), (5, 300), (40, 20)])
def test_a_chart_has_the_inverse_and_the_jacobian_that_it_states(size, count):
    rng = np.random.default_rng(size)
    chart, u = random_chart(rng, size, count), rng.normal(size=(3, size))
    x, _, cosh = chart.points(u)
    assert_allclose(chart.coordinates(x), u, atol=1e-6)
    steps = 1e-5 * np.eye(size)
    slopes = [chart.points(each + steps)[0] - chart.points(each - steps)[0] for each in u]
    assert np.ptp(np.linalg.slogdet(slopes)[1] - chart.log_jacobian(cosh)) < 1e-4


def test_gradients_show_a_narrow_axis_to_fewer_draws_than_entries():
    rng, axis = np.random.default_rng(0), np.full(600, 600**-0.5)
    z = rng.normal(size=(500, 600))
    x = z - 0.95 * np.outer(z @ axis, axis)
    chart = Chart.fitted(x, lambda x: (None, -x - (20**2 - 1) * np.outer(x @ axis, axis)))
    assert (chart.points(rng.normal(size=z.shape))[0] @ axis).std() == pytest.approx(0.05, rel=0.3)


@pytest.mark.parametrize("slope", [0.0, np.nan, np.inf, 1e300])
def test_gradients_that_say_nothing_leave_a_chart_finite_and_no_wider(slope):
    x = np.random.default_rng(0).normal(size=(500, 3))
    chart = Chart.fitted(x, lambda x: (None, np.full(x.shape, slope)))
    assert_allclose(chart.coordinates(x).std(axis=0), 1, atol=0.2)


def test_ties_share_their_rank():
    values = np.random.default_rng(0).integers(30, size=(2, 3, 2, 20)).astype(float)
    scores = [each.values for each in ranked_together([], *values)]
    for row in range(3):
        ranks = stats.rankdata(values[:, row]).reshape(2, 2, 20)
        assert_allclose([each[row] for each in scores], stats.norm.ppf((ranks - 0.5) / 80))


@pytest.mark.parametrize("seed", range(6))
def test_a_draw_and_its_move_are_exchangeable_in_a_chart_that_does_not_fit(seed):
    rng = np.random.default_rng(seed)

    def log_gamma(x):
        return (2 * x - np.exp(x)).sum(axis=1), 2 - np.exp(x) if seed % 2 else None

    kernel = Kernel(log_gamma, random_chart(rng, 2), rng.uniform(0.2, 1), 1 + seed % 3)
    x = np.log(rng.gamma(2, size=(50_000, 2)))
    moved = kernel.move(kernel.start(x), rng).x
    for change in (*(moved - x).T, *(moved**2 - x**2).T):
        assert np.mean(change != 0) > 0.05
        assert stats.wilcoxon(change).pvalue > 1e-4
