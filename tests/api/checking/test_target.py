"""`Posterior.target` against PyMC's density, finite differences and the evidence."""

import numpy as np
import pytest
from model_zoo import WITHIN_QUADRATURE, jacobian, table, textbook_density
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import linbayes as lb

pytestmark = pytest.mark.usefixtures("uncompiled")


@pytest.mark.parametrize("name", WITHIN_QUADRATURE)
def test_density_and_gradient(name):
    model = WITHIN_QUADRATURE[name]()
    target, textbook = model.exact().target(), textbook_density(model)
    size = len(model.coef_names)

    def log_scales(x):
        draws, t = target.to_draws(x[None])["posterior"], np.empty(target.dim - size)
        for variable, places in list(model._labels.places.items())[1:]:
            t[places - size] = np.log(draws[variable.name].values[0, 0])
        return t

    x = target.start + 0.2 * np.random.default_rng(0).normal(size=target.dim)
    volume = np.linalg.slogdet(jacobian(log_scales, x)[:, size:])[1]
    assert target.logp(x) == pytest.approx(textbook(x[:size], log_scales(x)) + volume, abs=1e-6)
    assert_allclose(target.grad(x), jacobian(target.logp, x), rtol=1e-5, atol=1e-5)


@pytest.mark.long
def test_the_density_integrates_to_the_evidence():
    model = lb.Regression("y ~ 1", table(), sigma2=lb.Uniform(2, 9))
    target = model.exact().target()
    grid = [
        target.start + np.array([w, v])
        for w in np.arange(-3, 3, 0.2)
        for v in np.arange(-20, 20, 0.25)
    ]
    total = logsumexp(target.logp(np.array(grid)), b=0.2 * 0.25)
    assert total == pytest.approx(model.exact().log_evidence, abs=1e-6)


def test_names_and_draws():
    posterior = WITHIN_QUADRATURE["grouping and alpha"]().exact()
    target = posterior.target()
    assert target.names == list(posterior.summary().index)
    assert target.model is posterior.model
    draws = target.to_draws(np.tile(target.start, (2, 5, 1)))["posterior"]
    for name in ("sigma", "alpha", "tau"):
        assert_allclose(draws[name][1, 4], posterior.quantile(0.5)[name])
    assert_allclose(target.grad(target.start)[:-3], 0, atol=1e-8)


def test_far_points_and_wrong_shapes():
    target = WITHIN_QUADRATURE["default"]().exact().target()
    for value in (1e4, -1e4, np.nan):
        assert target.logp(np.full(target.dim, value)) == -np.inf
    with pytest.raises(ValueError, match="length 4"):
        target.logp([1.0, 2.0])
    with pytest.raises(ValueError, match=r"\(chain, draw, 4\)"):
        target.to_draws(np.zeros((10, 3)))


def test_a_batch_is_its_points_one_by_one():
    target = WITHIN_QUADRATURE["grouping and alpha"]().exact().target()
    x = target.start + 0.2 * np.random.default_rng(0).normal(size=(2, 3, target.dim))
    x[1, 2] = np.nan
    values, gradients = target.logp_and_grad(x)
    assert_allclose(values, [[target.logp(point) for point in chain] for chain in x])
    assert_allclose(target.logp(x), values)
    assert_allclose(gradients, [[target.grad(point) for point in chain] for chain in x])
    assert values[1, 2] == -np.inf
