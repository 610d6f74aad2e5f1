"""Where related levels strain float64: the solver's stated rounding must cover its true error."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from related_models import CASES, table

import linbayes as lb
from linbayes.analytic.exact import Exact
from linbayes.analytic.gaussian import solver_for


def at(model, *values):
    return Exact(model._model.problem, at=np.log(values))


def kriged(sites, y, new, tau, length, sigma):
    """log p(y), and the means and sds at `new`, under ν = 2.5 and an intercept of sd 1."""

    def cov(first, second):
        r = mp.sqrt(5) * abs(mp.mpf(first) - second) / length
        return 1 + mp.mpf(tau) ** 2 * (1 + r + r**2 / 3) * mp.exp(-r)

    V, C = (mp.matrix([[cov(a, b) for b in sites] for a in own]) for own in (sites, new))
    V += mp.mpf(sigma) ** 2 * mp.eye(len(y))
    inverse, y = V**-1, mp.matrix(y)
    log_density = -(mp.log(mp.det(2 * mp.pi * V)) + (y.T * inverse * y)[0]) / 2
    explained = C * inverse * C.T
    sds = [mp.sqrt(cov(0, 0) - explained[i, i]) for i in range(len(new))]
    return float(log_density), np.array(list(C * inverse * y), float), np.array(sds, float)


@pytest.mark.parametrize(
    ("tau", "length", "sigma", "most"),
    [(1, 0.3, 0.1, 1e-9), (1, 100, 0.1, 1e-9), (1e4, 100, 0.1, 0.01), (1, 0.3, 1e-4, 1e-3)],
)
def test_a_smooth_kernel_at_sites_that_all_but_coincide(tau, length, sigma, most):
    rng = np.random.default_rng(0)
    centres = np.linspace(0, 1, 10)
    sites = np.append(centres, centres + 10.0 ** -np.arange(3, 13))
    new = [0.5, centres[3] + 1e-9, centres[4], 1.5]
    y = np.sin(3 * sites) * min(tau / length**2, 1) + sigma * rng.normal(size=len(sites))
    model = lb.Regression("y ~ gp(x, nu=2.5)", {"x": sites, "y": y}, prior=lb.Isotropic(1.0))
    exact = at(model, tau, length, sigma)
    with mp.workdps(50):
        log_evidence, means, sds = kriged(sites.tolist(), y.tolist(), new, tau, length, sigma)
    found = exact.predict(model._model.design.encode({"x": new})[0], noise=False)
    log_found = exact.solver.log_evidence(exact.rule.typical[None])[0] + exact.solver.offset
    gaps = log_found - log_evidence, *(found.mean - means) / sds, *found.sd / sds - 1
    assert np.abs(gaps).max() <= exact.rounding < most


@pytest.mark.parametrize("name", ["structural", "two kernels", "areas"])
def test_with_every_tau_at_zero_only_the_fixed_weights_are_left(name):
    model = CASES[name].model()
    problem, data = model._model.problem, table()
    X = model._model.design.encode(data)[0].X
    plain = solver_for(lb.Regression.from_arrays(X, data.y, prior=lb.Isotropic(2.0))._model.problem)
    taus = np.array([each.name == "tau" for each in problem.hyperparameters])
    theta, solver = np.where(taus, [[-np.inf], [-100], [-30]], 0.0), solver_for(problem)
    expected = plain.log_evidence(np.zeros((1, 1)))[0] + plain.offset
    assert_allclose(solver.log_evidence(theta) + solver.offset, expected, atol=1e-10)


def filtered(y, tau):
    """At σ = 1 and with a flat line: log p(y), and the last level's mean and sd.

    A Kalman filter on level and slope. It starts from the first two rows, whose density is 1.
    """
    y, q = np.asarray(y, np.longdouble), np.longdouble(tau) ** 2
    level, slope, logs = y[1], y[1] - y[0], 0.0
    a, b, c = 1.0, 1.0, 2.0  # their covariance
    for value in y[2:]:
        level, a, b, c = level + slope, a + 2 * b + c + q, b + c + q, c + q
        miss, variance = value - level, a + 1
        logs -= (np.log(2 * np.pi * variance) + miss**2 / variance) / 2
        level, slope = level + a * miss / variance, slope + b * miss / variance
        a, b, c = a / variance, b / variance, c - b * b / variance
    return float(logs), float(level), float(np.sqrt(a))


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs extended precision")
@pytest.mark.parametrize("power", [-10, -6, -5, -4, -2, 0, 1, 2, 4])
def test_second_differences_of_the_longest_series(power):
    """Drawn at each τ, with σ = 1. From τ = 100 on the series dwarfs σ, and a fit is refused."""
    rng, tau, t = np.random.default_rng(0), 10.0**power, np.arange(2000)
    noise = rng.normal(size=len(t))
    y = tau * rng.normal(size=len(t)).cumsum().cumsum() + noise
    model = lb.Regression("y ~ rw(t, order=2)", pd.DataFrame({"t": t, "y": y}), prior=lb.Flat())
    exact, (expected, level, sd) = at(model, tau, 1.0), filtered(y, tau)
    found = exact.solver.log_evidence(exact.rule.typical[None])[0] + exact.solver.offset
    last = exact.predict(model._model.design.encode({"t": t[-1:]})[0], noise=False)
    gaps = found - expected, *(last.mean - level) / sd, *last.sd / sd - 1
    assert np.abs(gaps).max() <= exact.rounding
    assert exact.rounding < 0.01 or tau > 1
