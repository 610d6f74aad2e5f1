"""Every rule on integrals that have a closed form."""

import numpy as np
import pytest
from model_zoo import table
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb
from linbayes.analytic.choice import watched_weights
from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.quadrature.rules import GridRule, PanelRule
from linbayes.analytic.quadrature.trapezoid import find_grid
from linbayes.analytic.rules.density import RegressionDensity
from linbayes.analytic.rules.region import modes_of
from linbayes.analytic.rules.tails import require_proper
from linbayes.analytic.sobol.rule import SobolRule

LEVELS = np.array([0.05, 0.5, 0.95])


def grid(density, tails):
    return GridRule(density, tails, *find_grid(density, tails.orders, np.inf))


def sobol(density, tails):
    return SobolRule(density, tails, modes_of(density), watched_weights(density.problem), 2e-3)


def check(make, model, observed, log_mass, marginals):
    density = RegressionDensity(solver_for(model.internals.model.problem, observed))
    rule = make(density, require_proper(density))
    assert rule.error < (2e-3 if make is sobol else 1e-8)
    allowed = rule.error + 1e-12
    assert abs(rule.log_mass + density.solver.offset - log_mass) <= allowed
    means, sds = np.array([[each.mean(), each.std()] for each in marginals]).T
    assert np.abs((rule.moments - np.array([means, sds])) / sds).max() <= allowed
    reached = [each.cdf(q) for each, q in zip(marginals, rule.quantile(LEVELS).T, strict=True)]
    # `error` is that of the moments. The probability below a quantile is within the tolerance.
    assert_allclose(reached, [LEVELS] * len(marginals), atol=2e-3 if make is sobol else 1e-7)
    draws = density.solver.problem.report(rule.draw(2000, np.random.default_rng(0)))
    for each, values in zip(marginals, draws.T, strict=True):
        assert stats.kstest(values, each.cdf).pvalue > 1e-4


@pytest.mark.parametrize("make", [grid, PanelRule, sobol])
def test_a_prior_has_mass_one_and_its_own_marginals(make):
    model = lb.Regression(
        "y ~ x + (1|g)", table(), group_sd=lb.Gamma(3, 2), sigma=lb.LogNormal(0.3, 0.5)
    )
    marginals = [stats.gamma(3, scale=0.5), stats.lognorm(0.5, scale=np.exp(0.3))]
    check(make, model, False, 0.0, marginals)


@pytest.mark.parametrize("make", [grid, PanelRule, sobol])
def test_the_normal_inverse_gamma_model(make):
    data, shape, scale = table(12), 3.0, 2.0
    X, y = data[["x", "v"]].to_numpy(), data.y.to_numpy()
    model = lb.Regression.from_arrays(
        X, y, prior=lb.Conjugate(0, 1.0), sigma2=lb.InverseGamma(shape, scale)
    )
    cov = np.eye(12) + X @ X.T
    log_mass = stats.multivariate_t(shape=cov * scale / shape, df=2 * shape).logpdf(y)
    rate = scale + y @ np.linalg.solve(cov, y) / 2
    check(make, model, True, log_mass, [stats.gengamma(shape + 6, -2, scale=np.sqrt(rate))])


@pytest.mark.parametrize("eta", [1.0, 3.0])
def test_each_correlation_of_an_lkj_prior_is_beta(eta):
    """With k columns its shape is η + (k − 2)/2, whichever pair it is of."""
    model = lb.Regression(
        "y ~ x + (0 + C(h)|g)", table(), group_sd=1.0, sigma=1.0, group_corr=lb.LKJ(eta)
    )
    check(sobol, model, False, 0.0, [stats.beta(eta + 0.5, eta + 0.5, -1, 2)] * 3)


@pytest.mark.parametrize(("n", "rate"), [(6, 0.1), (6, 0.2), (7, 0.2), (9, 0.5)])
def test_the_error_of_panels_covers_an_sd_that_comes_from_a_light_panel(n, rate):
    y = 2 * np.sin(np.arange(n) ** 2)
    model = lb.Regression.from_arrays(
        np.ones((n, 1)), y, prior=lb.Flat(), sigma=lb.Exponential(rate)
    )
    density = RegressionDensity(solver_for(model.internals.model.problem))
    rule, sigma = PanelRule(density, require_proper(density)), np.exp(np.arange(-5, 8, 0.02))
    weights = sigma ** (2 - n) * np.exp(-n * y.var() / 2 / sigma**2 - rate * sigma)
    assert rule.error < 1e-8
    assert_allclose(rule.moments[1], np.cov(sigma, aweights=weights, ddof=0) ** 0.5, rule.error)
