"""A built PyMC model at chosen points."""

import numpy as np
from model_zoo import INTERPRET


def at_random_theta(problem, built):
    """θ, the free hyperparameters there, and their log prior."""
    each, rng = problem.hyperparameters, np.random.default_rng(0)
    theta = np.array([h.support.to_coordinate(rng.uniform(0.7, 1.2, 1))[0] for h in each])
    pairs = list(zip(each, theta, strict=True))
    values = np.array([h.value(t) for h, t in pairs])
    point = {k: values[at].reshape((-1,) * built.model[k].ndim) for k, at in built.free.items()}
    log_prior = sum((h.log_density(t) - h.log_slope(t))[0] for h, t in pairs)
    return theta.reshape(1, -1), point, log_prior


def evaluate(pymc_model, outputs):
    """A function of the model's value variables."""
    outputs = pymc_model.replace_rvs_by_values(outputs)
    options = {"inputs": pymc_model.value_vars, "mode": INTERPRET, "on_unused_input": "ignore"}
    return pymc_model.compile_fn(outputs, **options)
