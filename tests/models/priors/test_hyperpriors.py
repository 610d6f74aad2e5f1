"""Each family against SciPy and against its PyMC twin."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from brute_force import Dense, regression, rule
from high_precision import scipy_twin
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb

pytestmark = pytest.mark.usefixtures("uncompiled")

POINTS = np.array([0.31, 0.9, 1.0, 2.9])
FAMILIES = [
    lb.HalfNormal(1.7),
    lb.HalfCauchy(0.4),
    lb.Exponential(2.5),
    lb.Gamma(3, 0.7),
    lb.Gamma(5000, 5000),
    lb.InverseGamma(0.2, 3),
    lb.LogNormal(-1, 0.6),
    lb.Uniform(0.3, 3),
]


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_against_scipy(family):
    assert_allclose(family.logpdf(POINTS), scipy_twin(family).logpdf(POINTS), rtol=1e-10)
    assert family.support == scipy_twin(family).support()


@pytest.mark.parametrize("nu", [0.5, 4, 1e5])
def test_half_student_t(nu):
    expected = np.log(2) + stats.t(nu, scale=2).logpdf(POINTS)
    assert_allclose(lb.HalfStudentT(nu, 2).logpdf(POINTS), expected, rtol=1e-10)


@pytest.mark.parametrize(
    "family", [*FAMILIES, lb.HalfStudentT(4, 2), lb.Flat(), lb.Jeffreys()], ids=repr
)
def test_against_the_pymc_twin(family):
    expected = pm.logp(family.to_pymc(), POINTS).eval(mode="FAST_COMPILE")
    assert_allclose(family.logpdf(POINTS), expected, rtol=1e-9, atol=1e-12)


@dataclass(frozen=True)
class Pareto(lb.Hyperprior):
    shape: float

    support = (0.8, np.inf)

    def logpdf(self, x):
        return np.log(self.shape / 0.8) - (self.shape + 1) * np.log(x / 0.8)

    def to_pymc(self):
        return pm.Pareto.dist(self.shape, 0.8)


@pytest.mark.parametrize(("shape", "sd_exists"), [(0.5, False), (4, True)])
def test_a_family_of_ones_own(shape, sd_exists):
    X, y = regression(12, 1)
    posterior = lb.Regression.from_arrays(X, y, prior=lb.Isotropic(Pareto(shape)), sigma=1).exact()
    rules = [rule(stats.pareto(shape, scale=0.8), 0.8, 1e25, 400)]
    dense = Dense(X, y, lambda alpha: (alpha**2 * np.eye(1), 1.0), rules)
    assert_allclose(posterior.log_evidence, dense.log_evidence, rtol=1e-10)
    assert_allclose(posterior.mean.alpha, dense.scale_mean[0], rtol=1e-8)
    assert_allclose(posterior.sd.alpha, dense.scale_sd[0] if sd_exists else np.inf, rtol=1e-8)
