"""The oracle of the awkward problems is right, knows its error, and can convict."""

from dataclasses import replace
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
from awkward import problem, yielding
from awkward.borrowed import borrowed
from awkward.comparison import compare, oracle_for
from awkward.oracle import CorrelatedPrior, DenseModel, answer, cached_answer
from awkward.oracle.integrals import Integrand, moments
from awkward.oracle.model import Nodes
from awkward.oracle.visits import NAMES

import linbayes as lb

pytestmark = pytest.mark.long  # the oracle's algebra is compiled

HARD = {
    "rows": "15 to 25",
    "levels": "three",
    "x": "uncentred",
    "fixed": "slope",
    "smooth": "none",
    "related": "none",
    "fixed_size": "far above the noise",
    "groups_size": "far above the noise",
    "prior": "default",
}
PLAIN = HARD | {"groups": "(1|g)", "memory": "independent", "variance": "constant"}


def dense(case):
    return DenseModel(case, borrowed(case.model(), case))


def textbook(model, t):
    """log p(y | t), and the weights' means and sds, from V = XΣXᵀ + Ω and its inverse."""
    priors, noise, names = model.priors, model.noise, model.priors.weights
    t = dict(zip(model.hyperparameters, map(mp.mpf, t), strict=True))
    root = np.zeros((len(names),) * 2, dtype=object)
    for term in priors.terms:
        if isinstance(term, CorrelatedPrior):
            a, b, r = mp.exp(t[term.first]), mp.exp(t[term.second]), mp.tanh(t[term.correlation])
            pair = np.array([[a - term.centre * b * r, -term.centre * b * mp.sqrt(1 - r * r)]])
            pair = np.vstack([pair, [b * r, b * mp.sqrt(1 - r * r)]])
            block = np.kron(pair, np.eye(len(term.weights) // 2))
        elif term.root is None:
            block = np.eye(len(term.weights)) * mp.mpf(10) ** 20
        else:
            block = term.root * mp.exp(t.get(term.scale, 0))
        index = [names.index(name) for name in term.weights]
        root[np.ix_(index, index)] = block
    T = mp.eye(len(names))
    T[0, :] -= mp.matrix(priors.centre).T
    root, location, X = T * mp.matrix(root), T * mp.matrix(priors.location), mp.matrix(model.X)
    sigmas = [1] * X.rows if noise.sigmas is None else [mp.exp(t[s]) for s in noise.sigmas]
    V = X * root * (X * root).T
    for i, j in np.ndindex(X.rows, X.rows):
        correlation = int(i == j)
        if noise.times is not None and noise.series[i] == noise.series[j]:
            correlation = mp.tanh(t["rho"]) ** int(abs(noise.times[i] - noise.times[j]))
        if noise.visits is not None and noise.series[i] == noise.series[j] and i != j:
            a, b, c = (mp.tanh(t.get(name, 0)) for name in NAMES)
            of_pairs = a, b, a * b + c * mp.sqrt((1 - a * a) * (1 - b * b))
            correlation = of_pairs[noise.visits[i] + noise.visits[j] - 1]
        V[i, j] += correlation * mp.mpf(noise.sds[i]) * noise.sds[j] * sigmas[i] * sigmas[j]
    inverse, residuals, between = V**-1, mp.matrix(model.y) - X * location, root * (X * root).T
    log_density = -(mp.log(mp.det(2 * mp.pi * V)) + (residuals.T * inverse * residuals)[0]) / 2
    means = location + between * inverse * residuals
    cov = root * root.T - between * inverse * between.T
    sds = [mp.sqrt(cov[j, j]) for j in range(len(names))]
    return float(log_density), np.array(list(means), float), np.array(sds, float)


@pytest.mark.parametrize(
    "kinds",
    [
        {"groups": "(x||g)", "memory": "independent", "variance": "weights"},
        {"groups": "(x|g)", "memory": "AR1, series, gaps", "variance": "sigma_by"},
        {"groups": "(1|g)", "memory": "Unstructured", "variance": "weights"},
        {"groups": "nested", "memory": "AR1, gaps", "variance": "se", "prior": "flat weights"},
        {"groups": "none", "memory": "AR1", "fixed": "number * number", "z": "uncentred"},
    ],
    ids=lambda kinds: kinds["groups"],
)
def test_the_algebra_against_mpmath(kinds):
    model = dense(problem(0, **HARD | kinds))
    t = Integrand(model, np.random.default_rng(0)).typical(2)
    nodes, weights = model(t), slice(len(model.priors.weights))
    with mp.workdps(120):
        log_densities, means, sds = map(
            np.array, zip(*(textbook(model, own) for own in t), strict=True)
        )
    assert np.abs((nodes.means[:, weights] - means) / sds).max() < 1e-10
    np.testing.assert_allclose(np.sqrt(nodes.variances[:, weights]), sds, rtol=1e-10)
    for each, own in zip(model.hyperparameters.values(), t.T, strict=True):
        log_densities += each.log_density(own)
    gaps = nodes.log_density - log_densities
    assert np.abs(gaps - (0 if model.proper else gaps[0])).max() < 1e-10


@pytest.mark.parametrize("prior", ["default", "narrow half-Cauchy", "log-normal", "uniform"])
def test_the_importance_sample_is_within_its_margin_of_the_lattice(prior):
    model = dense(problem(1, **PLAIN | {"prior": prior}))
    integrand = Integrand(model, np.random.default_rng(0))
    exact = moments(integrand.lattice(0.5))
    replicates = next(integrand.samples(1024))
    pooled = moments(Nodes.joined(replicates)) - np.log(8) * (np.arange(len(exact)) == 0)
    errors = np.std([moments(each) for each in replicates], axis=0, ddof=1) / np.sqrt(8)
    assert (np.abs(pooled - exact) < 5 * errors).all()
    assert errors[0] < 0.002


def test_a_variance_that_does_not_exist_is_infinite():
    """With a flat intercept and two levels, τ's density falls like τ⁻³."""
    case = problem(0, **PLAIN | {"levels": "two", "fixed": "intercept", "prior": "half-Cauchy"})
    model = dense(replace(case, arguments=case.arguments | {"prior": lb.Flat()}))
    found = answer(model, lambda _: True)
    assert list(found.names[np.isfinite(found.sds)]) == ["sigma"]


def test_a_wrong_answer_is_convicted_and_a_close_call_is_unsettled():
    case = problem(0, **PLAIN)
    posterior = case.model().exact()
    found = oracle_for(case, posterior)
    moved = posterior.mean + 0.02 * posterior.sd
    wrong = SimpleNamespace(mean=moved, sd=posterior.sd, log_evidence=found.moments[0], error=0.01)
    assert [compare(wrong, found).within(multiple) for multiple in (1, 3)] == [False, True]
    vague = replace(found, margins=0.015 * found.units)
    assert [compare(wrong, vague).within(multiple) for multiple in (1, 3)] == [None, None]


def test_a_prior_that_overrules_the_data_is_a_breach():
    case = problem(0, **PLAIN | {"groups": "none"})
    tight = lb.Regression(case.formula, case.table, prior={"x": lb.Normal(0, 1e-6)}).exact()
    named = {breach.split()[0] for breach in yielding.breaches(case, tight)}
    assert named == {"w[Intercept]", "w[x]", "sigma"}


def test_the_cache_keeps_priors_apart(tmp_path):
    models = [dense(problem(0, **PLAIN | {"prior": prior})) for prior in ("default", "uniform")]
    for model in models * 2:
        found = cached_answer(model, lambda _: True, tmp_path)
        np.testing.assert_array_equal(found.moments, answer(model, lambda _: True).moments)
    assert len(list(tmp_path.iterdir())) == 2
