"""A large block is factored sparsely, and gives what dense algebra gives."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import linbayes as lb
from linbayes.analytic.gaussian.functions import Coefficients
from linbayes.analytic.gaussian.quadratic import QuadraticSolver, matrix
from linbayes.models.pymc.reading.model import read

rng = np.random.default_rng(0)
N, J = 200, 50
x, g, h = rng.normal(size=N), rng.integers(0, J, N), rng.integers(0, 12, N)
y = 1 + x + rng.normal(size=J)[g] + 0.5 * rng.normal(size=N)


def observe(mean, sd=None):
    sd = pm.HalfNormal("s") if sd is None else sd
    pm.Normal("y", mean + pm.Normal("b", 0, 5) * x, sd, observed=y)


def effects(name, size, mean=0.0):
    return pm.Normal(name, mean, pm.HalfNormal(f"{name}_sd"), shape=size)


def root():
    return pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))[0]


def lines(u):
    observe(u[g, 0] + u[g, 1] * x)


def non_centred():
    u = pm.Deterministic("u", pm.Normal("a") + pm.HalfNormal("tau") * pm.Normal("z", shape=J))
    pm.Deterministic("gaps", u[1:4] - u[0])
    observe(u[g])


def potentials():
    u = effects("u", J)
    pm.Potential("tilt", (np.linspace(-1, 1, J) * u).sum() - 0.01 * (u[::2] * u[1::2]).sum())
    observe(u[g])


STRUCTURES = {
    "centred": lambda: observe(effects("u", J, pm.Normal("a"))[g]),
    "non-centred": non_centred,
    "nested": lambda: observe(effects("u", J, effects("v", 20)[np.arange(J) % 20])[g]),
    "crossed": lambda: observe(effects("u", J)[g] + effects("v", 12)[h]),
    "pairs": lambda: lines(pm.MvNormal("u", pm.Normal("a", shape=2), chol=root(), shape=(J, 2))),
    "pairs, non-centred": lambda: lines(
        pm.Deterministic("u", pt.dot(root(), pm.Normal("z", shape=(2, J))).T)
    ),
    "a noise for each row": lambda: observe(effects("u", J)[g], pt.exp(pm.Normal("c") * x)),
    "a random walk": lambda: observe(
        pm.GaussianRandomWalk("u", sigma=pm.HalfNormal("t"), init_dist=pm.Normal.dist(), shape=N)
    ),
    "potentials": potentials,
}


def solver_of(reading):
    solver = QuadraticSolver.of(reading, reading.affine(reading.variables))
    return solver.showing(np.arange(solver.entries.size), 0)


@pytest.mark.parametrize("name", STRUCTURES)
def test_levels_agree_with_the_dense_factor(name, monkeypatch):
    with pm.Model() as model:
        STRUCTURES[name]()
    reading = read(model, 20)
    sparse = solver_of(reading)
    monkeypatch.setattr(matrix, "_most_terms", lambda *_: np.inf)
    dense = solver_of(reading)
    assert sparse.factoriser.pattern.entries < dense.factoriser.pattern.entries / 2

    theta = np.random.default_rng(1).normal(0, 0.5, (4, reading.n_others))
    if name != "potentials":  # far enough out that forming the precision loses all digits
        theta = np.vstack([theta, -18.0 * np.eye(reading.n_others)[sparse.problem.grows]])
    assert sparse.log_evidence(theta) == pytest.approx(dense.log_evidence(theta), 1e-8, 1e-6)

    ours, theirs, size = sparse.at(theta[:4]), dense.at(theta[:4]), sparse.entries.size
    every, weights = Coefficients(np.arange(size), size, size), np.array([0.1, 0.2, 0.3, 0.4])
    assert np.allclose(ours.project(every), theirs.project(every), 1e-9, 1e-11)
    for some in (every, every.take(slice(40))):
        covariances = (each.pool(weights).covariance(some) for each in (ours, theirs))
        assert np.allclose(*covariances, 1e-9, 1e-11)

    scores = np.random.default_rng(2).normal(size=(4, reading.block_size))
    factor = sparse.factoriser.at(v := sparse.problem.unconstrained(theta[:4])[0])
    log_density = factor.log_mass + factor.log_determinant + stats.norm.logpdf(scores).sum(axis=1)
    assert reading.as_written(reading.join(factor.colour(scores), v)) == pytest.approx(log_density)
    assert factor.whiten(factor.colour(scores)) == pytest.approx(scores)


@pytest.mark.long
@pytest.mark.parametrize("kept", [["z"], ["u"]])
def test_a_large_block_keeps_its_digits_and_is_judged(kept):
    with pm.Model() as model:
        u = pm.Deterministic("u", pm.HalfNormal("tau") * pm.Normal("z", shape=300))
        observe(u[g])
    posterior = lb.exact(model)
    same = lb.Regression(
        "y ~ 0 + x + (1|g)", {"x": x, "g": g, "y": y},
        prior=lb.Isotropic(5), sigma=lb.HalfNormal(1), group_sd=lb.HalfNormal(1),
    ).exact()  # fmt: skip
    assert posterior.error < 1e-7
    assert posterior.log_evidence == pytest.approx(same.log_evidence, abs=1e-7)

    draws = posterior.draw(500, chains=2, seed=0)["posterior"].dataset[[*kept, "b", "tau", "s"]]
    assert lb.validate(draws, posterior, level=1e-3).verdict == "pass"
    draws = draws.assign({kept[0]: draws[kept[0]].roll(draw=1)})  # each margin is still right
    assert lb.validate(draws, posterior, level=1e-3).verdict == "fail"


def test_a_level_that_nothing_determines():
    with pm.Model() as model:
        observe(pm.Flat("u", shape=J + 1)[g])
    with pytest.raises(ValueError, match="nor the data determine u"):
        lb.exact(model)
