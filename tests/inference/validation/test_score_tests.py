"""The statistics under the verdict, against processes whose answers are known."""

import numpy as np
import pytest
from marks import long_for
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import linbayes as lb
from linbayes.inference.validation import scores
from linbayes.inference.validation.judgement import decide
from linbayes.inference.validation.score_tests import one_at_a_time, products
from linbayes.inference.validation.scores import Scores
from linbayes.inference.validation.standard_errors import average
from linbayes.results.sampled.draws import read_draws


def autoregressive(rng, shape, phi):
    noise = rng.standard_normal(shape)
    noise[..., 1:] *= np.sqrt(1 - phi**2)
    return signal.lfilter([1], [1, -phi], noise)


@pytest.mark.parametrize("shape", [(1, 20_000), (4, 5003), (700, 200)])
@pytest.mark.parametrize("phi", [-0.4, 0.0, 0.9])
def test_time_matches_the_exact_variance_of_an_autoregressive_mean(phi, shape):
    found = average(autoregressive(np.random.default_rng(0), (40, *shape), phi))
    lags = np.arange(1, shape[1])
    exact = 1 + 2 * np.sum((1 - lags / shape[1]) * phi**lags)
    assert 0.95 < found.time.mean() / exact < 1.2  # Geyer's estimate errs on the long side


def test_chains_that_disagree_count_as_one_draw_each():
    rng = np.random.default_rng(0)
    found = average(rng.normal(size=(1, 4, 1000)) * 0.01 + np.arange(4.0)[:, None])
    assert_allclose([4000 / found.time[0], found.freedom[0]], [3, 3], rtol=0.01)


def test_standard_errors_are_those_of_independent_normals():
    z = Scores.of_each("marginal", np.random.default_rng(0).normal(size=(1500, 2, 1000)))
    for family in one_at_a_time(z)[:4]:
        standardised = family.error / family.standard_error
        assert abs(standardised.mean()) < 0.15, family.kind
        assert 0.85 < standardised.std() < 1.05, family.kind


def test_skew_is_reported_as_a_skewness():
    gamma = stats.gamma(100)
    z = (gamma.rvs((1, 1, 2_000_000), random_state=0) - gamma.mean()) / gamma.std()
    assert_allclose(
        one_at_a_time(Scores.of_each("marginal", z))[3].size, gamma.stats("s"), atol=0.01
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("phi", "shape"),
    [(0.0, (30, 2, 200)), (-0.8, (3, 4, 250)), (0.8, (3, 1, 2000)), (0.995, (2, 2, 500))],
)
def test_false_alarms_stay_within_the_level(phi, shape):
    rng, runs, level = np.random.default_rng(1), 400, 0.05
    alarms = 0
    for _ in range(runs):
        z = Scores.of_each("given", autoregressive(rng, shape, phi))
        alarms += decide(len(z), z, [products(z)], level).failed
    assert alarms <= stats.binom.ppf(0.999, runs, level)


def test_one_wrong_correlation_is_found_among_twenty_thousand():
    z = np.random.default_rng(0).normal(size=(200, 4, 1000))
    z[150] = 0.15 * z[17] + np.sqrt(1 - 0.15**2) * z[150]
    z = Scores.of_each("given", z)
    (finding,) = decide(200, z, [products(z)], 0.01).findings
    assert [subject.parameters for subject in finding.subjects] == [(17,), (150,)]
    assert finding.size == pytest.approx(np.corrcoef(z.values[[17, 150]].reshape(2, -1))[0, 1])


def test_the_errors_that_a_pass_could_miss_are_mostly_caught():
    rng = np.random.default_rng(2)

    def judged(shift=0.0, stretch=0.0):
        z = rng.normal(size=(1, 2, 500)) * (1 + stretch) + shift
        return decide(1, Scores.of_each("marginal", z), [], 0.01)

    shift, stretch = np.median([judged().missable for _ in range(50)], axis=0)
    for error in ({"shift": shift}, {"stretch": stretch}):
        assert np.mean([judged(**error).failed for _ in range(200)]) > 0.88
    assert np.mean([judged(shift=shift / 2).failed for _ in range(200)]) < 0.6


@pytest.mark.parametrize("name", long_for(["heavy_tails", "funnel", "two_modes"], "two_modes"))
def test_interpolated_scores_match_the_cdf_at_every_draw(name):
    posterior = lb.suite.problem(name)
    draws, _ = read_draws(posterior.draw(2000, seed=0), posterior.model.internals.labels)
    found = scores.of_parameters(posterior._exact, draws).values[: len(draws.weight_index), 0]
    exact = special.ndtri(posterior._exact.weights.cdf(draws.weights[0])).T
    assert np.abs(found - exact).max() < 0.03
    standard_error = 2000**-0.5
    assert np.abs((found - exact).mean(axis=1)).max() < standard_error / 20
    assert np.abs((found**2 - exact**2).mean(axis=1)).max() < standard_error / 8


@pytest.mark.long
def test_expected_products_of_scales_match_simulation():
    posterior = lb.suite.problem("two_modes")
    logs = posterior._exact.draw(200_000, np.random.default_rng(0))[1]
    z = special.ndtri((stats.rankdata(logs, axis=0) - 0.5) / len(logs))
    assert_allclose(
        scores.scale_products(posterior._exact, np.arange(2)), z.T @ z / len(z), atol=0.008
    )
