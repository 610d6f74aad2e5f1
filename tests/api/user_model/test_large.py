"""Series and groupings that only a sparse factor takes, against a Kalman filter or a Regression."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import series_models
from marks import long_for
from scipy import linalg, special, stats

import linbayes as lb
from linbayes.analytic.gaussian import sweeps
from linbayes.models import factor_size
from linbayes.models.pymc.reading.block import affine


def gauss_legendre(ranges, counts):
    """Nodes shaped (coordinate, node), and their log weights."""
    axes, logs = [], []
    for (low, high), count in zip(ranges, counts, strict=True):
        x, weights = np.polynomial.legendre.leggauss(count)
        axes.append(low + (high - low) * (x + 1) / 2)
        logs.append(np.log(weights * (high - low) / 2))
    return np.array(list(product(*axes))).T, np.array(list(product(*logs))).sum(axis=1)


def kalman(columns, start, keep, shocks, sigma):
    """For a sum of states with x′ = keep·x + shock, each shaped (state, node), and for each column
    as the response: the standardised innovations, half the log determinant, and the last states'
    means and variances."""
    size, nodes = shocks.shape
    identity = np.eye(size)[:, :, None]
    mean, cov = np.zeros((size, columns.shape[1], nodes)), start**2 * identity
    innovations, log_root = np.empty((*columns.shape, nodes)), 0.0
    for t, row in enumerate(columns):
        if t:
            mean, cov = keep[:, None] * mean, keep[:, None] * keep * cov + identity * shocks**2
        sd = np.sqrt(cov.sum(axis=(0, 1)) + sigma**2)
        gain, innovations[t] = cov.sum(axis=1) / sd, (row[:, None] - mean.sum(axis=0)) / sd
        mean, cov = mean + gain[:, None] * innovations[t], cov - gain[:, None] * gain
        log_root += np.log(sd)
    return innovations, log_root + len(columns) * np.log(2 * np.pi) / 2, mean, cov.diagonal().T


def assert_is_the_mixture(posterior, logs, conditionals):
    """`conditionals` has the means and variances, at each node, of some rows of the summary."""
    weights, tolerance = special.softmax(logs), posterior.error + 1e-7
    assert posterior.log_evidence == pytest.approx(special.logsumexp(logs), abs=tolerance)
    for (name, entry), (means, variances) in conditionals.items():
        mean = weights @ means
        sd = np.sqrt(weights @ (variances + (means - mean) ** 2))
        found = [float(each[name].values.flat[entry]) for each in (posterior.mean, posterior.sd)]
        assert found == pytest.approx([mean, sd], abs=tolerance * sd), name


@pytest.mark.parametrize("n", long_for([2100, 100_000], 100_000))
def test_a_long_walk_agrees_with_a_kalman_filter(n):
    model, y = series_models.walk(n)
    widths = np.array([[60.0], [8.0]]) / np.sqrt(n)  # of the logs: over ten sds either way
    logs_of_scales, logs = gauss_legendre(np.log([[0.1], [1]]) + widths * [-1, 1], (48, 48))
    tau, sigma = scales = np.exp(logs_of_scales)
    logs += (stats.halfnorm.logpdf(scales) + logs_of_scales).sum(axis=0)
    last = np.empty((2, len(tau)))
    for own in np.split(np.arange(len(tau)), 1 + n // 50_000):
        z, log_root, mean, variance = kalman(
            y[:, None], 5, np.ones((1, 1)), tau[None, own], sigma[own]
        )
        logs[own] -= log_root + np.einsum("tcn,tcn->n", z, z) / 2
        last[:, own] = mean[0, 0], variance[0]
    conditionals = {("tau", 0): (tau, 0), ("sigma", 0): (sigma, 0), ("level", -1): last}
    assert_is_the_mixture(lb.exact(model), logs, conditionals)


@pytest.mark.parametrize("n", long_for([24, 192], 192))
def test_a_level_an_autoregression_and_a_season_agree_with_a_kalman_filter(n):
    period = 4 if n < 100 else 12
    (model, y), month = series_models.level_ar_and_season(n, period), np.arange(n) % period
    top, count = (1.0, 18) if n < 100 else (0.5, 30)
    theta, logs = gauss_legendre([(0, top)] * 3 + [(-1, 1)], [count] * 4)
    logs += stats.halfnorm.logpdf(theta[:3], scale=0.5).sum(axis=0) - np.log(2)
    # The season is basis · b, with b ~ N(0, I). It is a regression of the innovations.
    basis, first_month = linalg.null_space(np.ones((1, period))), np.empty((2, len(logs)))
    for own in np.array_split(np.arange(len(logs)), len(logs) // 2000):
        keep = np.stack([np.ones(len(own)), theta[3, own]])
        z, log_root, *_ = kalman(np.c_[basis[month], y], 1, keep, theta[:2, own], theta[2, own])
        z = np.ascontiguousarray(z.T)
        L = np.linalg.cholesky(z @ z.mT + np.diag(np.arange(period) < period - 1))
        pivots = L.diagonal(0, 1, 2)
        logs[own] -= log_root + np.log(pivots[:, :-1]).sum(axis=1) + pivots[:, -1] ** 2 / 2
        root = np.linalg.solve(L[:, :-1, :-1], basis[0])
        first_month[:, own] = np.vecdot(root, L[:, -1, :-1]), np.vecdot(root, root)
    names = ["drift", "shock", "sigma", "rho"]
    conditionals = {(name, 0): (values, 0) for name, values in zip(names, theta, strict=True)}
    assert_is_the_mixture(lb.exact(model), logs, conditionals | {("season", 0): first_month})


@pytest.mark.parametrize("n", long_for([2100, 100_000], 100_000))
def test_many_effects_agree_with_the_same_regression(n):
    rng, g = np.random.default_rng(0), np.arange(n).repeat(3)
    x = rng.normal(size=len(g))
    y = x + rng.normal(0, 0.5, n)[g] + rng.normal(size=len(g))
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau", 1), shape=n)
        pm.Normal("y", u[g] + pm.Normal("w", 0, 5) * x, pm.HalfNormal("sigma", 1), observed=y)
    ours = lb.exact(model)
    same = lb.Regression(
        "y ~ 0 + x + (1|g)", {"x": x, "g": g, "y": y},
        prior=lb.Isotropic(5), sigma=lb.HalfNormal(1), group_sd=lb.HalfNormal(1),
    ).exact()  # fmt: skip
    tolerance = ours.error + same.error
    assert ours.log_evidence == pytest.approx(same.log_evidence, abs=tolerance)
    for name, names in {"w": ["w", "u"], "tau": ["tau"], "sigma": ["sigma"]}.items():
        mean, sd = (np.hstack([each[own] for own in names]) for each in (ours.mean, ours.sd))
        assert np.abs((mean - same.mean[name].values) / sd).max() < tolerance
        assert np.abs(sd / same.sd[name].values - 1).max() < tolerance


def test_a_deterministic_with_more_coefficients_than_the_limit_is_taken_in_blocks(monkeypatch):
    rng, size = np.random.default_rng(0), 40
    site = rng.integers(size, size=3000)
    with pm.Model() as model:
        kernel = np.eye(size) + pm.HalfNormal("shared")
        f = pm.Deterministic("f", pt.linalg.cholesky(kernel) @ pm.Normal("z", shape=size))
        pm.Normal("y", pm.Deterministic("mu", f[site]), 1, observed=rng.normal(size=len(site)))
    for module in (factor_size, affine):
        monkeypatch.setattr(module, "MAX_CHOLESKY_ENTRIES", 50_000)
    monkeypatch.setattr(sweeps, "BLOCK_ENTRIES", 10_000)
    sd = lb.exact(model).sd
    assert sd["mu"].values == pytest.approx(sd["f"].values[site], rel=1e-9)
