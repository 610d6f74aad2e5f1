"""Models that are written with a scan, against plain loops and statsmodels."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.scan.utils import until
from scipy import special, stats
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
from statsmodels.tsa.statespace.sarimax import SARIMAX

import linbayes as lb
from linbayes.analytic.gaussian.quadratic import QuadraticSolver
from linbayes.models.pymc.reading.graphs.graph import INTERPRET, interpreting
from linbayes.models.pymc.reading.model import read


@pytest.fixture(autouse=True)
def _nothing_compiled():
    with interpreting():
        yield


def scan(step, sequences=None, starts=None, parameters=None, **options):
    return pytensor.scan(step, sequences, starts, parameters, **options, return_updates=False)


def series(rows):
    shocks, y = np.random.default_rng(0).normal(0, 0.5, rows), np.zeros(rows)
    for t in range(1, rows):
        y[t] = 0.1 + 0.7 * y[t - 1] + 0.3 * shocks[t - 1] + shocks[t]
    return y


def log_density(model, v):
    """With the block integrated out."""
    reading = read(model, 50)
    assert reading.density_program.calls == 0  # no step is taken point by point
    return QuadraticSolver.of(reading, reading.affine([])).log_density(v)


def assert_agrees_with_grid(posterior, axes, logs):
    """`logs` is the log density on the even grid of the named `axes`."""
    cell = np.prod([np.diff(axis.ravel())[0] for axis in axes.values()])
    assert abs(posterior.log_evidence - special.logsumexp(logs) - np.log(cell)) < posterior.error
    weights = special.softmax(logs)
    for name, axis in axes.items():
        mean = (weights * axis).sum()
        sd = np.sqrt((weights * (axis - mean) ** 2).sum())
        assert abs(posterior.mean[name] - mean) < posterior.error * sd
        assert abs(posterior.sd[name] - sd) < posterior.error * sd


def grid(points, **ranges):
    middles = [
        low + (high - low) * (np.arange(points) + 0.5) / points for low, high in ranges.values()
    ]
    return dict(zip(ranges, np.meshgrid(*middles, indexing="ij", sparse=True), strict=True))


@pytest.mark.long
def test_arma_has_the_posterior_of_a_plain_loop():
    y = series(200)
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 10), pm.HalfCauchy("sigma", 2.5)
        phi, theta = pm.Normal("phi", 0, 2), pm.Normal("theta", 0, 2)
        errors = scan(
            lambda now, before, error, mu, phi, theta: now - mu - phi * before - theta * error,
            [pt.as_tensor(y[1:]), pt.as_tensor(y[:-1])],
            np.float64(0),
            [mu, phi, theta],
        )
        pm.Potential("y", pm.logp(pm.Normal.dist(0, sigma), errors))
    axes = grid(48, mu=(-0.4, 0.6), phi=(0.1, 1.25), theta=(-0.5, 1.0), sigma=(0.32, 0.8))
    mu, phi, theta, sigma = axes.values()
    error = squares = 0.0
    for now, before in zip(y[1:], y[:-1], strict=True):
        error = now - mu - phi * before - theta * error
        squares += error**2
    logs = 199 * stats.norm.logpdf(0, 0, sigma) - squares / sigma**2 / 2
    logs += stats.norm.logpdf(mu, 0, 10) + stats.halfcauchy.logpdf(sigma, 0, 2.5)
    logs += stats.norm.logpdf(phi, 0, 2) + stats.norm.logpdf(theta, 0, 2)
    assert_agrees_with_grid(lb.exact(model), axes, logs)


def test_garch_has_the_posterior_of_a_plain_loop():
    rng, y, variance = np.random.default_rng(0), np.zeros(200), 1.0
    for t in range(200):
        y[t] = rng.normal(0, np.sqrt(variance))
        variance = 1 + 0.5 * y[t] ** 2 + 0.3 * variance
    with pm.Model() as model:
        omega, alpha, beta = pm.Uniform("omega", 0, 4), pm.Uniform("alpha"), pm.Uniform("beta")
        variances = scan(
            lambda y, before, omega, alpha, beta: omega + alpha * y**2 + beta * before,
            y[:-1],
            np.float64(1),
            [omega, alpha, beta],
        )
        pm.Normal("y", 0, pt.sqrt(variances), observed=y[1:])
    axes = grid(50, omega=(0, 4), alpha=(0, 1), beta=(0, 1))
    omega, alpha, beta = axes.values()
    variance, logs = 1.0, -np.log(4)
    for now, before in zip(y[1:], y[:-1], strict=True):
        variance = omega + alpha * before**2 + beta * variance
        logs -= (now**2 / variance + np.log(2 * np.pi * variance)) / 2
    assert_agrees_with_grid(lb.exact(model), axes, logs)


def test_a_hidden_markov_model_has_the_likelihood_of_statsmodels():
    y, rng = series(60), np.random.default_rng(1)
    with pm.Model() as model:
        stay, mu = pm.Uniform("stay", shape=2), pm.Flat("mu", shape=2)
        moves = pt.stack([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])
        forward = scan(
            lambda seen, before, moves: pt.logsumexp(before[:, None] + moves, axis=0) + seen,
            pm.logp(pm.Normal.dist(mu, 0.5), y[:, None]),
            pt.log((1 - stay[::-1]) / (2 - stay.sum())),
            pt.log(moves),
        )
        pm.Potential("y", pt.logsumexp(forward[-1]))
    v, peer = rng.normal(size=(6, 4)), MarkovRegression(y, 2)
    stay = special.expit(v[:, :2])
    expected = [
        peer.loglike(np.r_[p, 1 - q, mu, 0.25]) for (p, q), mu in zip(stay, v[:, 2:], strict=True)
    ]
    jacobians = np.log(stay * (1 - stay)).sum(axis=1)
    assert log_density(model, v) - jacobians == pytest.approx(expected, abs=1e-9)


def test_latent_shocks_are_integrated_out_as_by_a_kalman_filter():
    y, v = series(40), np.random.default_rng(2).normal(size=(6, 2))
    with pm.Model() as model:
        rho, tau = pm.Uniform("rho", -1, 1), pm.HalfFlat("tau")
        start = tau / pt.sqrt(1 - rho**2) * pm.Normal("start")
        shocks = tau * pm.Normal("shocks", shape=40)
        level = scan(lambda shock, before, rho: rho * before + shock, shocks, start, rho)
        pm.Normal("y", level, 0.3, observed=y)
    rho, tau = np.tanh(v[:, 0] / 2), np.exp(v[:, 1])
    peer = SARIMAX(y, order=(1, 0, 0), measurement_error=True, tolerance=0)
    expected = [peer.loglike(np.array([r, 0.09, t**2])) for r, t in zip(rho, tau, strict=True)]
    assert log_density(model, v) - np.log((1 - rho**2) / 4 * tau) == pytest.approx(
        expected, abs=1e-8
    )


X = series(9)[1:]
SEEN = np.where(np.arange(8) % 3 == 1, np.nan, X)


def _two_states(w, c):
    def step(shock, level, slope, c):
        return level + slope, c * slope + shock, level * c

    return sum(scan(step, w, [w[0], np.float64(0.3), None], c))


def _matrix_state(w, c):
    turn = pt.stack([[c, 0.3], [-0.3, c]])
    return scan(lambda x, state, turn: turn @ state + x, X, w[:4].reshape((2, 2)), turn)[:, 0, 1]


def _gaps(w, c):
    def step(x, shock, before, c):
        return c * pt.switch(pt.isnan(x), before, x) + shock

    return scan(step, [pt.as_tensor(SEEN), w], np.float64(0), c)


def _nested(w, c):
    def step(shock, before, c):
        return scan(lambda x, c: c * x + 1, None, before + shock, c, n_steps=2)[-1]

    return scan(step, w, np.float64(0), c)


#: Each gives eight means from eight normal variables and a share.
LINEAR = {
    "lags 1 and 3": lambda w, c: scan(
        lambda shock, third, first, c: c * first - 0.2 * third + shock,
        w,
        {"initial": pt.as_tensor(X[:3]), "taps": [-3, -1]},
        c,
    ),
    "taps of a sequence": lambda w, c: scan(
        lambda old, new, before, c: c * (before + old) + new,
        {"input": pt.concatenate([X[:2], w]), "taps": [-2, 0]},
        np.float64(1),
        c,
    ),
    "backward": lambda w, c: scan(
        lambda shock, x, after: x * after + shock, [w, c * X], np.float64(0), go_backwards=True
    ),
    "steps with no shock": lambda w, c: scan(
        lambda shock, before, c: c * before + shock, w * (X > 0), np.float64(0), c
    ),
    "a moving average": lambda w, c: scan(
        lambda shock, before, c: c * before + shock, w + 0.5 * pt.roll(w, 1), np.float64(0), c
    ),
    "one step": lambda w, c: scan(lambda before, c: c * before + 1, None, w, c, n_steps=1)[0],
    "no state": lambda w, c: scan(
        lambda shock, x, c: pt.exp(c * x) * shock, [w, pt.as_tensor(X)], None, c
    ),
    "a parameter by its index": lambda w, c: scan(
        lambda t, before, w, c: c * before + w[t], np.arange(8), np.float64(0), [w, c]
    ),
    "two states and a report": _two_states,
    "a matrix as the state": _matrix_state,
    "gaps in the data": _gaps,
    "a scan in a scan": _nested,
}


@pytest.mark.parametrize("kind", LINEAR)
def test_a_linear_scan_is_gaussian(kind):
    """Against the dense formula, with the loadings from PyTensor's own scan."""
    with pm.Model() as model:
        w, c = pm.Normal("w", shape=8), pm.Uniform("c")
        pm.Normal("y", mean := LINEAR[kind](w, c), 0.5, observed=X)
    mean = pytensor.function([w, c], mean, mode=INTERPRET)
    shares, expected = np.array([0.1, 0.6, 0.95]), []
    for c in shares:
        offset = mean(np.zeros(8), c)
        loadings = np.array([mean(unit, c) - offset for unit in np.eye(8)])
        cov = loadings.T @ loadings + 0.25 * np.eye(8)
        expected.append(stats.multivariate_normal.logpdf(X, offset, cov) + np.log(c * (1 - c)))
    assert log_density(model, special.logit(shares)[:, None]) == pytest.approx(expected, abs=1e-10)


def two_levels():
    """A local linear trend, whose start is one of its shocks, and a second series beside it."""
    w, tau = pm.Normal("w", shape=(9, 2)), pm.HalfNormal("tau", shape=2)
    rho = pm.Uniform("rho")
    level, _ = scan(
        lambda shocks, level, slope: (level + slope + shocks[0], slope + shocks[1]),
        tau * w[1:],
        [w[0, 0], w[0, 1]],
    )
    cycle = scan(lambda e, x, rho: rho * x + 1 + e, pm.Normal("e", shape=8), level[0], rho)
    pm.Normal("y", level + cycle, 0.5, observed=X)


def sometimes_no_shock():
    w, c = pm.Normal("w", shape=8), pm.Normal("c", 1, shape=3)
    level = scan(lambda e, x: 0.5 * x + e, w * pt.maximum(c[0], 0), np.float64(0))
    pm.Normal("y", level, pt.exp(c[1]), observed=X)


@pytest.mark.parametrize("write", [two_levels, sometimes_no_shock])
def test_states_have_the_integral_of_their_shocks(write):
    with pm.Model() as model:
        write()
    reading, v = read(model, 50), 3 * np.random.default_rng(0).normal(size=(20, 3))
    solver = QuadraticSolver.of(reading, reading.affine([]))
    assert solver.sparser.operations < solver.operations
    dense = replace(solver, sparser=None).log_density(v)
    assert solver.log_density(v) == pytest.approx(dense, rel=1e-9)


NOT_LINEAR = {
    "a product with the state": lambda before, a: 0.5 * a * before + 1,
    "a threshold": lambda before, a: pt.switch(before > 0, 0.5 * before, 0.1 * before) + a,
    "an early end": lambda before, a: (0.5 * before + a, until(before > 1)),
}


@pytest.mark.parametrize("kind", NOT_LINEAR)
def test_any_other_scan_leaves_a_hyperparameter(kind):
    with pm.Model() as model:
        last = scan(NOT_LINEAR[kind], None, np.float64(0.2), a := pm.Normal("a"), n_steps=4)[-1]
        pm.Normal("y", last, observed=X)
    reading, v = read(model, 50), np.linspace(-2, 2, 7)[:, None]
    last = pytensor.function([a], last, mode=INTERPRET)
    expected = [stats.norm.logpdf(X, last(a)).sum() + stats.norm.logpdf(a) for a in v[:, 0]]
    assert reading.block_size == 0
    assert QuadraticSolver.of(reading, reading.affine([])).log_density(v) == pytest.approx(expected)


def test_a_series_that_pymc_derives_from_a_scan_is_its_own_ar():
    def steps(rho, tau, size):
        def step(before, rng, rho, tau):
            rng, now = pm.Normal.dist(rho * before, tau, rng=rng, return_next_rng=True)
            return now, rng

        rng = pt.random.shared_rng(seed=0)
        return scan(step, None, [np.float64(0), rng], [rho, tau], n_steps=8)[0]

    found = []
    for derived in (True, False):
        with pm.Model() as model:
            rho, tau = pm.Uniform("rho"), pm.HalfNormal("tau")
            if derived:
                level = pm.CustomDist("level", rho, tau, dist=steps)
            else:
                level = pm.AR("level", rho, tau, init_dist=pm.Normal.dist(0, tau), shape=8)
            pm.Normal("y", level, 0.5, observed=X)
        found.append(log_density(model, np.random.default_rng(0).normal(size=(4, 2))))
    assert found[0] == pytest.approx(found[1], abs=1e-10)
