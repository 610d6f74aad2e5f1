"""Related levels in PyMC: the density, the coordinates, prior draws and replacements."""

import numpy as np
import pymc as pm
import pytest
from marks import long_except
from model_zoo import INTERPRET
from numpy.testing import assert_allclose
from pymc.model.transform.conditioning import remove_value_transforms
from pymc_points import at_random_theta, evaluate
from related_models import CASES, PAIRS, dense_gaussian, new_table, table
from trials import trial

import linbayes as lb
from linbayes.analytic.gaussian import solver_for
from linbayes.inference import density
from linbayes.models.pymc import build
from linbayes.models.types import LOG_2PI

pytestmark = pytest.mark.usefixtures("uncompiled")

_SERIES = table().drop_duplicates("t")
OTHERS = {
    "known scales": lambda: CASES["subjects"].model(group_sd=0.7, length=3.0),
    "known tau": lambda: CASES["map"].model(group_sd=0.7),
    "sigma by": lambda: CASES["walk"].model(sigma_by="g"),
    "AR1": lambda: CASES["map"].model(_SERIES, errors=lb.AR1("t")),
    "visits": lambda: lb.Regression(
        "y ~ gp(base)", trial(12, 3), errors=lb.Unstructured("visit", by="id")
    ),
    "no fixed weights": lambda: lb.Regression("y ~ 0 + gp(t) + gp(u)", table(), se=table().u + 1),
    "everything": lambda: lb.Regression(
        "y ~ s(u) + (x|g) + (1|id) + season(t, 4)", table(), group_cov={"g": lb.Neighbours(PAIRS)}
    ),
}
MODELS = {name: case.model for name, case in CASES.items()} | OTHERS


@pytest.fixture(params=["few levels", "many levels"])
def size(request, monkeypatch):
    if request.param == "many levels":
        for module in ("stages", "among"):
            monkeypatch.setattr(f"linbayes.models.pymc.{module}.MAX_DENSE", 0)
        monkeypatch.setattr("linbayes.models.sparsity.FILLED", 1.0)


def coordinates(built, problem):
    """θ; and at some z, w and its slopes, and log p(y, z | θ)."""
    theta, point, log_hyperprior = at_random_theta(problem, built)
    partly = remove_value_transforms(built.model, list(built.free)) if built.free else built.model
    w, size = partly["w"], sum(term.width * term.free_levels for term in problem.terms)
    back = partly.rvs_to_transforms[w].forward(w, *w.owner.inputs)
    weights, key = evaluate(partly, [w]), partly.rvs_to_values[w].name
    z = np.random.default_rng(1).normal(size=size)
    here, *moved = (weights(point | {key: each})[0] for each in (z, *(z + np.eye(size))))
    assert_allclose(evaluate(partly, [back])(point | {key: z})[0], z, atol=1e-5)
    found = partly.compile_logp(mode=INTERPRET)(point | {key: z}) - log_hyperprior
    return theta, here, moved - here, found


@pytest.mark.parametrize("name", long_except(MODELS, "subjects", "areas"))
def test_the_density_in_the_samplers_coordinates(name, size):
    model = MODELS[name]()._model
    problem = model.problem
    theta, w, slopes, found = coordinates(build.on_rows(model, True, {}), problem)
    expected = density.log_joint(problem, w[None], theta)[0]
    expected += np.log(np.abs(np.linalg.qr(slopes.T, mode="r").diagonal())).sum()
    assert found == pytest.approx(expected, rel=1e-7, abs=1e-5)


@pytest.mark.parametrize(
    "name", long_except(["season", "map", "slopes in areas", "singular matrix"], "season")
)
def test_the_weights_integrate_to_the_evidence_of_dense_algebra(name):
    model = CASES[name].model()
    problem, statistics = model._model.problem, model._model.statistics
    built = build.on_statistics(model._model, build.statistics_plan(problem))
    theta, point, log_hyperprior = at_random_theta(problem, built)
    partly = remove_value_transforms(built.model, list(built.free))
    z = partly.rvs_to_values[partly["w"]]
    at = evaluate(partly, [partly.logp(), partly.dlogp([partly["w"]])])
    (count,) = z.type.shape
    (value, pull), *moved = (at(point | {z.name: each}) for each in np.eye(count + 1, count, -1))
    precision = pull - np.array([slopes for _, slopes in moved])
    found = value - log_hyperprior + pull @ np.linalg.solve(precision, pull) / 2
    found += ((count - statistics.n) * LOG_2PI - np.linalg.slogdet(precision)[1]) / 2
    scales = problem.report(theta)[0, model._labels.scale_order]
    expected = dense_gaussian(CASES[name], model, new_table(), scales)[0]
    assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("terms", ["gp(t, by=C(id))", "gp(east, north, nu=2.5)", "(1|g)"])
def test_one_related_term_is_standard_normal_at_any_theta(terms):
    options = CASES["pedigree"].options if "|" in terms else {}
    model = lb.Regression(f"y ~ 0 + {terms}", table(), **options)._model
    theta, w, slopes, _ = coordinates(build.on_rows(model, True, {}), model.problem)
    gaussians = solver_for(model.problem).at(theta.repeat(len(slopes) + 1, 0))
    scores = gaussians.whiten(np.vstack([w, w + slopes]))
    changes = scores[1:] - scores[0]
    assert_allclose(changes @ changes.T, np.eye(len(slopes)), atol=1e-5)


@pytest.mark.parametrize(
    "name", long_except(["structural", "subjects", "areas", "matrix"], "areas")
)
def test_prior_draws_have_the_textbook_covariance(name, size):
    known = {"group_sd": 0.7, "prior": lb.Isotropic(0.1)}
    model = CASES[name].model(**known, **({"length": 3.0} if name == "subjects" else {}))
    scales = {"structural": [0.7] * 3, "subjects": [0.7, 0.7, 3.0]}.get(name, [0.7])
    X, count = model.X[:, : model._model.design.width], 2000
    cov = 0.01 * X @ X.T + CASES[name].cov(table().assign(fitted=True), *scales)
    mu = pm.draw(model.to_pymc(likelihood=False)["mu"], count, random_seed=0, mode=INTERPRET)
    values, axes = np.linalg.eigh(cov)
    free = values > 1e-9
    assert_allclose(mu @ axes[:, ~free], 0, atol=1e-6)
    scores = mu @ axes[:, free] / np.sqrt(values[free])
    assert np.abs(scores.T @ scores / count - np.eye(free.sum())).max() < 4.5 * np.sqrt(2 / count)


@pytest.mark.long
def test_replacements_are_the_priors_as_arguments():
    case, priors = CASES["subjects"], {"length": lb.LogNormal(1, 2), "group_sd": lb.HalfNormal(2)}
    replaced = case.model().to_pymc(
        length=pm.LogNormal.dist(1, 2), tau=pm.HalfNormal.dist(2), w=pm.Normal.dist(0, 2)
    )
    given = case.model(**priors).to_pymc()
    w = np.linspace(-1, 1, len(given.coords["coef"]))
    point = {"sigma": 1.5, "tau": [0.7, 2], "length": [3.0]}
    a, b = (remove_value_transforms(m).compile_logp(mode=INTERPRET) for m in (replaced, given))
    assert a(point | {"w_fixed": w[:2], "w_group": w[2:]}) == pytest.approx(b(point | {"w": w}))
    assert np.isfinite(replaced.compile_logp(mode=INTERPRET)(replaced.initial_point()))
    with pytest.raises(ValueError, match="no variable 'length'"):
        case.model(length=3.0).to_pymc(length=pm.LogNormal.dist(1, 2))


def test_pymc_data_takes_fitted_times_and_refuses_others():
    model = CASES["varying"].model()
    columns, w = model.pymc_data(table().iloc[:5]), model.exact().mean["w"].values
    with model.to_pymc(likelihood=False) as pymc_model:
        pm.set_data(columns)
    mu = pymc_model["mu"].eval({pymc_model["w"]: w}, mode=INTERPRET)
    assert_allclose(mu, model.exact().predict(table().iloc[:5]).mean, atol=1e-7)
    with pytest.raises(ValueError, match=r"no effect of rw\(t, by=x\) at .*from_draws"):
        model.pymc_data(new_table())


def test_the_fixed_weights_have_no_funnel_where_a_walk_takes_all_the_noise():
    x, changes = np.random.default_rng(0).normal(size=(2, 40))
    model = lb.Regression("y ~ x + rw(t)", {"t": np.arange(40), "x": x, "y": x + changes.cumsum()})
    built = build.on_rows(model._model, True, {})
    partly = remove_value_transforms(built.model, list(built.free))
    z = partly.rvs_to_values[partly["w"]]
    slopes = evaluate(partly, [partly.dlogp([partly["w"]])])

    def at(sigma):
        """The slopes by the fixed weights' coordinates, at 0 and a unit along each."""
        points = ({"sigma": sigma, "tau": [0.8], z.name: x} for x in np.eye(3, *z.type.shape, -1))
        return [slopes(point)[0][:2] for point in points]

    assert_allclose(at(1e-3), at(1e-2), rtol=0.05, atol=0.01)


@pytest.mark.long
@pytest.mark.parametrize("name", ["walk", "pedigree", "map"])
def test_the_model_read_as_a_users_own_has_the_same_posterior(name):
    model = CASES[name].model()
    ours, read = model.exact(), lb.exact(model.to_pymc())
    assert read.log_evidence == pytest.approx(ours.log_evidence, abs=ours.error + read.error + 1e-9)
    lb.assert_matches(ours.draw(1000, seed=1), read)
