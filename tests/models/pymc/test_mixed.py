"""Mixed models in PyMC: the density, the coordinates, and prediction."""

import numpy as np
import pymc as pm
import pytest
from model_zoo import INTERPRET, MANY_SCALES, MIXED, WITHIN_QUADRATURE, table
from numpy.testing import assert_allclose
from pymc.model.transform.conditioning import remove_value_transforms
from pymc_points import at_random_theta, evaluate

import linbayes as lb
from linbayes.analytic.gaussian import solver_for
from linbayes.inference import density
from linbayes.models.pymc import build, elimination, stages
from linbayes.models.types import LOG_2PI

pytestmark = pytest.mark.usefixtures("uncompiled")

ZOO = WITHIN_QUADRATURE | MANY_SCALES | MIXED


@pytest.mark.parametrize("name", ZOO)
def test_the_density_and_the_reports_are_the_models(name):
    model = ZOO[name]()._model
    problem, built = model.problem, build.on_rows(model, True, {})
    theta, point, expected = at_random_theta(problem, built)
    w = np.random.default_rng(1).normal(size=(1, model.statistics.n_coef))
    expected += density.log_prior(problem, w, theta).value[0]
    expected += density.log_likelihood(problem, w, theta).value[0]
    plain, point = remove_value_transforms(built.model), point | {"w": w[0]}
    assert plain.compile_logp(mode=INTERPRET)(point) == pytest.approx(expected, rel=1e-9)

    names = list(dict.fromkeys(each.name for each in problem.hyperparameters))
    shown = dict(zip(names, evaluate(plain, [plain[n] for n in names])(point), strict=True))
    for each, value in zip(problem.hyperparameters, problem.report(theta)[0], strict=True):
        at = ()
        if each.label is not None:
            at = plain.coords[plain.named_vars_to_dims[each.name][0]].index(each.label)
        assert shown[each.name][at] == pytest.approx(value)


def check_coordinates(model):
    """The map from z has the Jacobian that it claims, and its inverse. Returns z's precision."""
    problem, statistics = model.problem, model.statistics
    built = build.on_statistics(model, build.statistics_plan(problem))
    theta, point, log_hyperprior = at_random_theta(problem, built)
    partly = remove_value_transforms(built.model, list(built.free)) if built.free else built.model
    w = partly["w"]
    back = partly.rvs_to_transforms[w].forward(w, *w.owner.inputs)
    weights, key = evaluate(partly, [w]), partly.rvs_to_values[w].name

    unit = np.eye(statistics.n_coef)
    z = np.random.default_rng(1).normal(size=len(unit))
    here, *moved = (weights(point | {key: each})[0] for each in (z, *(z + unit)))
    assert_allclose(evaluate(partly, [back])(point | {key: z})[0], z, atol=1e-7)
    expected = log_hyperprior + np.linalg.slogdet(moved - here)[1]
    expected += density.log_prior(problem, here[None], theta).value[0]
    expected += density.log_likelihood(problem, here[None], theta).value[0]
    expected -= (statistics.log_precision - statistics.n * LOG_2PI) / 2
    found = partly.compile_logp(mode=INTERPRET)(point | {key: z})
    assert found == pytest.approx(expected, rel=1e-9, abs=1e-6)
    scores = solver_for(problem).at(theta.repeat(len(unit) + 1, 0)).whiten(np.array([here, *moved]))
    return (scores[1:] - scores[0]) @ (scores[1:] - scores[0]).T


@pytest.mark.parametrize("name", ["correlated", "categories", "known sds", "three groupings"])
def test_few_levels_are_standard_normal_at_any_theta(name):
    precision = check_coordinates(ZOO[name]()._model)
    assert_allclose(precision, np.eye(len(precision)), atol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("correlated and crossed", {"FEW_LEVELS": 3}),
        ("correlated and crossed", {"FEW_LEVELS": 0, "MAX_FILL": 0}),
        ("ARD and a grouping", {"MAX_JOINT": 1}),
        ("correlated", {"MAX_FIXED": 1}),
    ],
)
def test_the_coordinates_of_large_models_carry_their_jacobian(name, limits, monkeypatch):
    for limit, value in limits.items():
        monkeypatch.setattr(elimination if limit == "MAX_FILL" else stages, limit, value)
    assert np.isfinite(check_coordinates(ZOO[name]()._model)).all()


def test_a_replaced_tau_is_that_of_the_terms_as_written():
    replaced = lb.Regression("y ~ x + (x|g)", table()).to_pymc(tau=pm.HalfNormal.dist(2))
    given = lb.Regression("y ~ x + (x|g)", table(), group_sd=lb.HalfNormal(2)).to_pymc()
    point = {"w": np.linspace(-1, 1, 14), "sigma": 1.5, "tau": [0.7, 2], "corr": [0.3]}
    a, b = (remove_value_transforms(m).compile_logp(mode=INTERPRET) for m in (replaced, given))
    assert a(point) == pytest.approx(b(point))


@pytest.mark.filterwarnings("error::pymc.exceptions.ImplicitFreezeWarning")
def test_pymc_predicts_from_our_draws_of_correlated_effects():
    model, new = lb.Regression("y ~ x + (x|g)", table()), table().iloc[:3]
    X = np.column_stack([np.ones(3), new.x])
    with model.to_pymc():
        columns = {"X": X, "level[1|g]": new.g, "level[x|g]": new.g, "value[x|g]": new.x}
        pm.set_data(columns, coords={"obs": range(3)})
        y = pm.sample_posterior_predictive(
            model.exact().draw(2000, seed=1), predictions=True, freeze_vars=["w"],
            progressbar=False, random_seed=1, compile_kwargs={"mode": "FAST_COMPILE"},
        )  # fmt: skip
    y, exact = y["predictions"]["y"].values[0], model.exact().predict(new)
    assert_allclose((y.mean(axis=0) - exact.mean) / exact.sd, 0, atol=0.1)
    assert_allclose(y.std(axis=0), exact.sd, rtol=0.07)
