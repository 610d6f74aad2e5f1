"""Targets, verdicts and simulations of models whose levels are related."""

import jax
import numpy as np
import pandas as pd
import pytest
from marks import long_except
from numpy.testing import assert_allclose
from related_models import CASES, dense_gaussian, matern, new_table, singular, table

import linbayes as lb
from linbayes.inference.flat_density import FlatJoint
from linbayes.models.types import LOG_2PI

REGULAR = [name for name in CASES if name != "singular matrix"]

#: The other has six hyperparameters, whose integral takes too long.
INTEGRATED = [name for name in CASES if name != "two kernels"]


def joint_of(model):
    problem = model._model.problem
    joint = FlatJoint(problem, np.arange(len(problem.hyperparameters)))
    return joint, np.random.default_rng(0).uniform(-1, 1, len(problem.hyperparameters))


def drawn(posterior, count=2000):
    return posterior.draw(count, seed=1)["posterior"].to_dataset().copy(deep=True)


@pytest.mark.parametrize("name", REGULAR)
def test_the_weights_of_the_flat_density_integrate_to_the_evidence(name):
    model = CASES[name].model()
    (joint, theta), problem = joint_of(model), model._model.problem
    size = len(joint.free.index)
    x = np.hstack([np.eye(size + 1, size, -1), np.tile(theta, (size + 1, 1))])
    values, slopes = joint.value_and_gradient(x)
    pull, precision = slopes[0, :size], slopes[0, :size] - slopes[1:, :size]
    found = values[0] + pull @ np.linalg.solve(precision, pull) / 2
    found += (size * LOG_2PI - np.linalg.slogdet(precision)[1]) / 2
    pairs = zip(problem.hyperparameters, theta[:, None], strict=True)
    found -= sum(each.log_density(t)[0] for each, t in pairs)
    scales = problem.report(theta[None])[0, model._labels.scale_order]
    assert found == pytest.approx(dense_gaussian(CASES[name], model, new_table(), scales)[0], 1e-6)


@pytest.mark.parametrize("name", long_except(["walk", "subjects", "slopes in areas"], "walk"))
def test_jax_differentiates_the_flat_density(name):
    joint, theta = joint_of(CASES[name].model())
    x = np.append(np.random.default_rng(1).normal(size=len(joint.free.index)), theta)[None]
    value, slopes = joint.value_and_gradient(x)
    with jax.enable_x64(True):
        found = jax.jit(jax.value_and_grad(lambda x: joint.value(x).sum()))(x)
    assert_allclose(found[0], value, 1e-8)
    assert_allclose(found[1], slopes, 1e-6, 1e-6)


def test_a_target_lacks_one_effect_for_each_constraint():
    posterior = CASES["areas"].model().exact()
    target, draws = posterior.target(), drawn(posterior, 5)
    assert target.dim == len(posterior.summary()) - 2
    columns = {f"w[{coef}]": draws.w.sel(coef=coef) for coef in draws.coef.values}
    columns |= {"sigma": np.log(draws.sigma), "tau[1|g]": np.log(draws.tau[..., 0])}
    back = target.to_draws(np.stack([columns[name] for name in target.names], axis=-1))
    for name in draws:
        assert_allclose(back["posterior"][name], draws[name], atol=1e-12)
    assert np.isfinite(target.logp(target.start))


@pytest.mark.parametrize("name", long_except(INTEGRATED, "areas"))
def test_exact_draws_pass_also_in_single_precision_and_without_their_scales(name):
    posterior = CASES[name].model().exact()
    draws = drawn(posterior)
    for given in (draws, draws.astype(np.float32), draws[["w"]].astype(np.float32)):
        lb.assert_matches(given, posterior)


@pytest.mark.parametrize("route", ["exact", "move"])
def test_draws_that_break_a_constraint_fail(route, monkeypatch):
    model = CASES["walk"].model()
    draws = drawn(model.exact())
    if route == "move":
        monkeypatch.setattr("linbayes.analytic.choice.MAX_HYPERPARAMETERS", 1)
    assert lb.validate(draws, model).verdict == {"exact": "pass", "move": "consistent"}[route]
    draws.w[..., 2:] += 0.003
    draws.w[..., 0] -= 0.003
    report = lb.validate(draws, model)
    assert report.verdict == "fail"
    assert "break its constraint in 2,000 of 2,000 draws" in report.reason


def test_an_approximation_need_not_keep_a_constraint():
    posterior = CASES["areas"].model().exact()
    draws = drawn(posterior, 8000)
    draws.w[:] = np.random.default_rng(0).permuted(draws.w.values, axis=1)
    assert lb.validate(draws, posterior, tolerance=0.3).verdict == "pass"


@pytest.mark.long
@pytest.mark.parametrize("route", ["exact", "move"])
def test_draws_with_the_wrong_length_fail(route, monkeypatch):
    model = CASES["map"].model()
    right, stretched, mixed_up = (drawn(model.exact()) for _ in range(3))
    stretched["length"] *= 1.3
    mixed_up.length[:] = mixed_up.length.values[:, ::-1]
    if route == "move":
        monkeypatch.setattr("linbayes.analytic.choice.MAX_HYPERPARAMETERS", 1)
    lb.assert_matches(right.astype(np.float32), model)
    assert lb.validate(stretched, model).verdict == "fail"
    assert lb.validate(mixed_up, model).verdict == "fail"


@pytest.mark.parametrize("kernel", ["singular", "jittered"])
def test_dense_algebra_passes_where_a_kernel_is_singular(kernel):
    """Its draws have no nugget, or a far larger one."""
    data, known = table(), {"sigma": 0.5, "group_sd": 0.7, "prior": lb.Flat()}
    if kernel == "singular":
        model = lb.Regression("y ~ 0 + (1|g)", data, group_cov={"g": singular()}, **known)
        A = singular().to_numpy()
    else:
        model = lb.Regression("y ~ 0 + gp(t, nu=2.5)", data, length=100.0, **known)
        times = pd.DataFrame({"t": np.unique(data.t)})
        A = matern(times, ["t"], 2.5, 100.0) + 1e-6 * np.eye(len(times))
    A, Z = 0.49 * A, model.X
    gain = np.linalg.solve(Z @ A @ Z.T + 0.25 * np.eye(len(Z)), Z @ A).T
    rng, mean, cov = np.random.default_rng(0), gain @ model.y, A - gain @ Z @ A
    w = rng.multivariate_normal(mean, cov, (4, 1000))
    lb.assert_matches({"w": w}, model)
    assert lb.validate({"w": mean + 1.2 * (w - mean)}, model).verdict == "fail"


@pytest.mark.long
def test_exact_draws_are_calibrated_and_those_without_their_correlations_are_not():
    model, rng = CASES["walk"].model(sigma=0.5, group_sd=0.7), np.random.default_rng(0)

    def shuffled(simulated):
        draws = simulated.exact().draw(100, seed=rng)["posterior"].to_dataset().copy(deep=True)
        draws.w[:] = rng.permuted(draws.w.values, axis=1)
        return draws

    options = {"seed": 0, "progress": False}
    right = lb.calibrate(model, 150, sampler=lambda m: m.exact().draw(100, seed=rng), **options)
    assert right.verdict == "pass"
    assert lb.calibrate(model, 150, sampler=shuffled, **options).verdict == "fail"


@pytest.mark.parametrize("name", long_except(INTEGRATED, "walk"))
def test_draws_and_the_mode_predict_new_rows(name):
    model, new, count = CASES[name].model(), new_table(), 2000
    exact = model.exact().predict(new)
    found = model.from_draws(drawn(model.exact(), count)).predict(new)
    assert_allclose((found.mean - exact.mean) / exact.sd, 0, atol=4.5 / np.sqrt(count))
    assert_allclose(found.sd, exact.sd, rtol=0.1)
    mode = model.map()
    scales = mode.summary()["mean"].to_numpy()[len(model.coef_names) :]
    expected = dense_gaussian(CASES[name], model, new, scales)[1]
    assert_allclose(mode.predict(new).mean, expected, atol=1e-5)
