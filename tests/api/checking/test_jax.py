"""Targets under JAX, whose gradients owe nothing to ours, and its samplers through the suite."""

import blackjax
import jax
import numpy as np
import pymc as pm
import pytest
from marks import long_except
from model_zoo import MIXED
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS
from scipy import stats

import linbayes as lb
from linbayes.inference.flat_density import FlatJoint


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def near(start):
    return start + 0.1 * np.random.default_rng(0).normal(size=(3, len(start)))


@pytest.mark.parametrize("name", long_except(lb.suite.NAMES, "bounded"))
def test_jax_differentiates_every_problem(name):
    target = lb.suite.problem(name).target()
    x = near(target.start)
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(target.logp)))(x)
    assert_allclose(values, [target.logp_and_grad(point)[0] for point in x], rtol=1e-11)
    assert_allclose(gradients, target.grad(x), rtol=1e-8, atol=1e-8)


@pytest.mark.long
@pytest.mark.parametrize("name", ["categories", "large crossed", "surface"])
def test_jax_differentiates_other_terms_and_sparse_statistics(name):
    problem = MIXED[name]().internals.model.problem
    count = len(problem.hyperparameters)
    joint, x = (
        FlatJoint(problem, np.arange(count)[::-1]),
        near(np.zeros(problem.statistics.n_coef + count)),
    )
    values, gradients = joint.value_and_gradient(x)
    assert_allclose(joint.value(x), values, rtol=1e-11)
    assert_allclose(jax.jit(jax.grad(lambda x: joint.value(x).sum()))(x), gradients, 1e-8, 1e-8)


def test_correlated_effects_against_scipy():
    target = lb.suite.problem("varying_slopes").target()
    x, model = near(target.start)[0], target.model
    w, (sigma, *tau), r = x[:-4], np.exp(x[-4:-1]), np.tanh(x[-1])
    cov = np.outer(tau, tau) * [[1, r], [r, 1]]
    expected = (
        stats.norm.logpdf(model.y, model.X @ w, sigma).sum()
        + stats.norm.logpdf(w[:2], 0, 5).sum()
        + stats.multivariate_normal(cov=cov).logpdf(w[2:].reshape(2, -1).T).sum()
        + (stats.halfnorm.logpdf([sigma, *tau], scale=2) + x[-4:-1]).sum()
        + stats.beta.logpdf(r, 2, 2, -1, 2)
        + np.log(1 - r**2)
    )
    assert target.logp(x) == pytest.approx(expected, abs=1e-8)
    far = np.tile(x, (3, 1))
    far[:, -1] = 250, 1e4, np.nan
    assert (target.logp(far) < -1e100).all()


def test_single_precision():
    target = lb.suite.problem("bounded").target()
    with jax.enable_x64(False):
        gradient = jax.jit(jax.grad(target.logp))(target.start + 0.1)
    assert gradient.dtype == np.float32
    assert_allclose(gradient, target.grad(target.start + 0.1), rtol=1e-3)


def test_a_pymc_models_target():
    with pm.Model() as mine:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=[0.3, 1.0, 2.5])
    target = lb.exact(mine).target()
    x = near(target.start)
    assert_allclose(jax.jit(target.logp)(x), target.logp(x))
    assert_allclose(jax.jit(jax.grad(target.logp))(x[0]), target.grad(x)[0])


def blackjax_nuts(target):
    (warm_up, sampling), logp = jax.random.split(jax.random.key(0)), jax.jit(target.logp)
    adaptation = blackjax.window_adaptation(blackjax.nuts, logp, False)
    (state, parameters), _ = adaptation.run(warm_up, jax.numpy.asarray(target.start), 1000)
    kernel = blackjax.nuts(logp, **parameters)

    def step(state, key):
        state, _ = kernel.step(key, state)
        return state, state.position

    return jax.lax.scan(step, state, jax.random.split(sampling, 4000))[1]


def numpyro_nuts(target):
    kernel = NUTS(potential_fn=jax.jit(lambda x: -target.logp(x)), dense_mass=True)
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params=jax.numpy.asarray(target.start))
    return mcmc.get_samples(group_by_chain=True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("sampler", "problem"),
    [(blackjax_nuts, "crossed"), (numpyro_nuts, "varying_slopes")],
)
def test_samplers_in_jax_pass(sampler, problem):
    table = lb.suite.run(sampler, problem)
    assert list(table["verdict"]) == ["pass"], str(table)


@pytest.mark.long
def test_one_chain_of_nuts_does_not_pass_two_modes():
    table = lb.suite.run(numpyro_nuts, "two_modes")
    assert table["verdict"].item() in ("fail", "inconclusive"), str(table)
