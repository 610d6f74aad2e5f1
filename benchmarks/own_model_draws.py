"""Draws of a user's PyMC model that are right, or wrong in a known way, for `error_rates.py`."""

from functools import partial

import numpy as np
import pymc as pm
from known_draws import Classical, as_arrays, shift_one, shuffle_together, stretch_one

import linbayes as lb


def hierarchy(centred, correlated=False):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=60), np.arange(60) % 10
    y = 1 + x + 0.7 * rng.normal(size=10)[g] + rng.normal(size=60)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x
        if correlated:
            sds = pm.Exponential.dist(1, shape=2)
            root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=sds)
            u = pm.MvNormal("u", 0, chol=root, shape=(10, 2))
            mean += u[g, 0] + u[g, 1] * x
        elif centred:
            mean += pm.Normal("u", 0, pm.HalfNormal("tau"), shape=10)[g]
        else:
            mean += pm.Deterministic("u", pm.HalfNormal("tau") * pm.Normal("z", shape=10))[g]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return model


def student():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    with pm.Model() as model:
        mean, y = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x, x + rng.standard_t(4, 40)
        pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("sigma"), observed=y)
    return model


def closed_form(phi):
    """Draws from the Student t formula, which owe nothing to linbayes."""
    problem = Classical(4, freedom=8, correlation=0.5)
    with pm.Model() as model:
        pm.Potential("Jeffreys", -pm.math.log(sigma := pm.HalfFlat("sigma")))
        pm.Normal("y", problem.X @ pm.Flat("w", shape=4), sigma, observed=problem.y)
    return lb.exact(model), partial(problem.draws, phi=phi)


def exact(build, change=lambda draws, rng: draws):
    """The draws come from an integral of their own, with a smaller error."""
    source = lb.exact(model := build(), tolerance=0.002)
    return lb.exact(model), lambda rng: change(
        as_arrays(source.draw(1000, chains=4, seed=rng)), rng
    )


def on_effects(change):
    def changed(draws, rng):
        mean, sd = draws["u"].mean(axis=(0, 1)), draws["u"].std(axis=(0, 1))
        return draws | {"u": mean + sd * change((draws["u"] - mean) / sd, rng)}

    return partial(exact, partial(hierarchy, True), changed)


def without_the_neck(draws, rng):
    tau = draws["tau"].ravel()
    kept = np.flatnonzero(tau > np.quantile(tau, 0.02))[:3900].reshape(4, -1)
    return {name: np.concatenate(values)[kept] for name, values in draws.items()}


def shifted_slope(draws, rng):
    return draws | {"b": draws["b"] + 0.1 * draws["b"].std()}


OWN_CORRECT = {
    "closed form, independent": partial(closed_form, 0.0),
    "closed form, sticky (φ = 0.6)": partial(closed_form, 0.6),
    "centred effects": partial(exact, partial(hierarchy, True)),
    "non-centred effects": partial(exact, partial(hierarchy, False)),
    "correlated effects": partial(exact, partial(hierarchy, True, True)),
    "Student t regression": partial(exact, student),
}

OWN_WRONG = {
    "one effect's mean off by 0.1 sd": on_effects(shift_one),
    "one effect's sd off by 10%": on_effects(stretch_one),
    "effects drawn without regard to the rest": on_effects(shuffle_together),
    "the lowest 2% of τ never reached": partial(exact, partial(hierarchy, True), without_the_neck),
    "Student t regression, slope off by 0.1 sd": partial(exact, student, shifted_slope),
}
