"""Sobol points in many dimensions, and their shorter nodes.

Under ARD with orthogonal columns and a known σ, each α and its weight are a model of their own.
"""

import numpy as np
import pytest
from scipy import stats

import linbayes as lb
from linbayes.analytic.sobol.sample import error_of
from linbayes.analytic.sobol.subsample import Subsample

ESTIMATE_SD = 0.3


def separable(size):
    """The model, whose one residual is 1; and the least-squares estimates."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(size + 1, size + 1)))[0]
    X, estimates = axes[:, :-1] / ESTIMATE_SD, rng.normal(size=size)
    prior = lb.ARD(lb.Gamma(4, 4))
    y = X @ estimates + axes[:, -1]
    return lb.Regression.from_arrays(X, y, prior=prior, sigma=1.0), estimates


def by_trapezoid(estimates):
    """The log evidence; and the means and sds of the weights and of the α's."""
    t, step = np.linspace(-12, 4, 2001, retstep=True)
    alpha = np.exp(t)[:, None]
    likelihood = ESTIMATE_SD * stats.norm.pdf(estimates, 0, np.hypot(alpha, ESTIMATE_SD))
    masses = likelihood * stats.gamma.pdf(alpha, 4, scale=1 / 4) * alpha * step
    shares, shrinkage = masses / masses.sum(axis=0), alpha**2 / (alpha**2 + ESTIMATE_SD**2)
    found = {}
    for name, means, variances in [
        ("w", shrinkage * estimates, shrinkage * ESTIMATE_SD**2),
        ("alpha", alpha, 0.0),
    ]:
        mean = (shares * means).sum(axis=0)
        found[name] = mean, np.sqrt((shares * (variances + (means - mean) ** 2)).sum(axis=0))
    return np.log(masses.sum(axis=0)).sum() + stats.norm.logpdf(1), found


@pytest.mark.parametrize(
    ("size", "tolerance"), [(6, 0.01), pytest.param(50, 0.03, marks=pytest.mark.long)]
)
def test_many_hyperparameters_are_within_the_error(size, tolerance):
    model, estimates = separable(size)
    posterior, (log_evidence, moments) = model.exact(tolerance=tolerance), by_trapezoid(estimates)
    assert abs(posterior.log_evidence - log_evidence) <= posterior.error <= tolerance
    for name, (mean, sd) in moments.items():
        gaps = np.abs([posterior.mean[name] - mean, posterior.sd[name] - sd])
        assert (gaps <= posterior.error * sd).all()


@pytest.mark.parametrize("share", [1 / 64, 1 / 8])
def test_a_subsample_keeps_the_squares_and_knows_its_error(share):
    sample = separable(4)[0].exact().internals.exact.rule._sample
    subsample = Subsample.of(sample, share)
    rows, weights, squares = subsample.rows, subsample.weights, np.exp(2 * sample.theta)
    assert (weights > 0).all()
    np.testing.assert_allclose(weights @ squares[rows], sample.weights @ squares, rtol=1e-5)
    rough = np.sin(3 * sample.theta) * np.cos(sample.theta[:, ::-1])
    mean = weights @ rough[rows]
    gap = np.abs(mean - sample.weights @ rough).max()
    assert gap < error_of(subsample.replicates @ (rough[rows] - mean)) < 20 * gap


def test_a_hopeless_tolerance_is_given_up_early_and_progress_shows_the_error(monkeypatch, capsys):
    monkeypatch.setattr("linbayes.models.data.progress.QUIET_SECONDS", 0.0)
    with pytest.raises(ValueError, match=r"error of 0.00.*too long to reach 1e-07.*tolerance="):
        separable(5)[0].exact(tolerance=1e-7)
    assert "nodes/s, error " in capsys.readouterr().err
