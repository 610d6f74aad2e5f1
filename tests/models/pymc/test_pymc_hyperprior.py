"""PyMC distributions as hyperpriors, against SciPy and a dense calculation."""

import json
from itertools import pairwise

import numpy as np
import pymc as pm
import pytest
from brute_force import Dense, regression, rule
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb
from linbayes.models.priors.pymc_hyperprior import FAMILIES, from_pymc, from_record

UNIFORM, INF = pm.Uniform.dist, np.inf


def mixed(*parts):
    return stats.Mixture(parts, weights=[0.3, 0.7])


CASES = {
    "Weibull": (pm.Weibull.dist(2, 1), stats.weibull_min(2), (0, INF), []),
    "Pareto": (pm.Pareto.dist(2, 0.4), stats.pareto(2, scale=0.4), (0.4, INF), [0.4]),
    "Beta": (pm.Beta.dist(2, 3), stats.beta(2, 3), (0, 1), [1]),
    "narrow": (UNIFORM(0.5, 0.5001), stats.uniform(0.5, 1e-4), (0.5, 0.5001), [0.5, 0.5001]),
    "bend": (pm.Triangular.dist(0, 2, 0.5), stats.triang(0.25, scale=2), (0, 2), [0.5, 2]),
    "truncated": (
        pm.Truncated.dist(pm.Normal.dist(1, 2), lower=0, upper=0.6),
        stats.truncnorm(-0.5, -0.2, 1, 2),
        (0, 0.6),
        [0.6],
    ),
    "gap": (
        pm.Mixture.dist([0.3, 0.7], [UNIFORM(0.2, 0.45), UNIFORM(0.55, 3)]),
        mixed(stats.Uniform(a=0.2, b=0.45), stats.Uniform(a=0.55, b=3)),
        (0.2, 3),
        [0.2, 0.45, 0.55, 3],
    ),
    "jumps": (
        pm.Mixture.dist([0.3, 0.7], UNIFORM([0.2, 0.4], [0.5, 3])),
        mixed(stats.Uniform(a=0.2, b=0.5), stats.Uniform(a=0.4, b=3)),
        (0.2, 3),
        [0.2, 0.4, 0.5, 3],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_support_knots_and_the_exact_posterior(name):
    distribution, twin, support, knots = CASES[name]
    hyperprior = from_pymc(distribution, "sigma")
    assert hyperprior.support == support
    assert_allclose(np.exp(hyperprior.knots), knots)

    X, y = regression(20, 3)
    posterior = lb.Regression.from_arrays(X, y, prior=lb.Isotropic(2), sigma=distribution).exact()
    ends = np.unique([0.05, *knots, 8])
    pieces = [rule(twin, low, high) for low, high in pairwise(ends)]
    dense = Dense(X, y, lambda sigma: (4 * np.eye(3), sigma), [tuple(np.hstack(pieces))])
    assert posterior.log_evidence == pytest.approx(dense.log_evidence, abs=1e-8)
    assert_allclose(posterior.mean.sigma, dense.scale_mean[0], rtol=1e-8)


def every_family():
    """With a different number for each parameter, so that a wrong order shows."""
    for family, names in FAMILIES.items():
        values = {"lower": 0.3, "c": 0.9, "upper": 4.0}
        given = {name: values.get(name, 0.7 + i) for i, name in enumerate(names.split())}
        distribution = getattr(pm, family).dist(**given)
        if family in ("Cauchy", "Gumbel", "Laplace", "Logistic", "Moyal", "Normal", "StudentT"):
            distribution = pm.Truncated.dist(distribution, lower=0.1)
        yield pytest.param(distribution, id=family)


@pytest.mark.parametrize("distribution", [*every_family(), CASES["gap"][0], CASES["jumps"][0]])
def test_a_record_gives_the_same_distribution(distribution):
    hyperprior, x = from_pymc(distribution, "sigma"), np.linspace(0.05, 5, 40)
    again = from_record(json.loads(json.dumps(hyperprior.record(), allow_nan=False)))
    assert np.isfinite(hyperprior.logpdf(x)).any()
    assert_allclose(again.logpdf(x), hyperprior.logpdf(x), rtol=1e-12)


def test_printing_uses_the_keywords_of_pymc():
    cut = from_pymc(pm.Truncated.dist(pm.Gamma.dist(3, 2), upper=5), "sigma")
    assert repr(cut) == "Truncated(Gamma(alpha=3, beta=2), upper=5)"


def test_what_cannot_be_recorded_or_read():
    custom = pm.CustomDist.dist(dist=lambda size: pm.math.exp(pm.Normal.dist(size=size)))
    hyperprior = from_pymc(custom, "sigma")
    assert_allclose(hyperprior.logpdf(np.array([0.5, 2])), stats.lognorm(1).logpdf([0.5, 2]))
    with pytest.raises(ValueError, match="cannot be written as data"):
        hyperprior.record()
    for record in ({"family": "Model", "parameters": {}}, {"family": "Beta"}, [], {}):
        with pytest.raises(ValueError, match="damaged"):
            from_record(record)


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (pm.Normal.dist(100, 1), "mass on negative values"),
        (pm.Mixture.dist([0.5, 0.5], [UNIFORM(-3.01, -3), UNIFORM(1, 2)]), "negative values"),
        (pm.Poisson.dist(2), "discrete"),
        (pm.HalfNormal.dist([1, 2]), "scalar"),
        (pm.HalfNormal.dist(pm.HalfNormal.dist(1)), "random parameter"),
        (pm.Mixture.dist(pm.Dirichlet.dist([1, 1]), UNIFORM(0, [1, 2])), "random parameter"),
        (pm.Censored.dist(pm.Normal.dist(), 0, None), "point mass"),
        (pm.HalfNormal.dist(-1), "sigma > 0"),
    ],
)
def test_refusals_give_the_reason(distribution, message):
    with pytest.raises(ValueError, match=message):
        lb.Regression.from_arrays(*regression(9, 2), sigma2=distribution)


def test_half_flat_is_known_to_be_improper():
    assert from_pymc(pm.HalfFlat.dist(), "sigma") == lb.Flat()
