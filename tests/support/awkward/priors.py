"""The priors. Each function gives arguments for a problem, or None if it does not suit it."""

import numpy as np

import linbayes as lb


def _default(problem):
    return {}


def scale_arguments(problem, of_tau, of_sigma):
    """Each function makes a hyperprior from the size at which its scale alone would explain y."""
    spread, arguments = problem.table.y.std(), {}
    if problem.effects:
        columns = {name: x for each in problem.effects for name, x in each.columns.items()}
        sizes = {name: spread / (np.std(x) or 1.0) for name, x in columns.items()}
        arguments["group_sd"] = {name: of_tau(size) for name, size in sizes.items()}
    if problem.noise.sigmas is not None:
        arguments["sigma"] = of_sigma(spread / np.median(problem.noise.sds))
    return arguments or None


def _half_cauchy(problem):
    return scale_arguments(problem, lb.HalfCauchy, lb.HalfNormal)


def _narrow(problem):
    """The prior and the data may each have a mode."""
    if not problem.effects:
        return None
    return scale_arguments(problem, lambda size: lb.HalfCauchy(size / 100), lb.HalfCauchy)


def _log_normal(problem):
    return scale_arguments(
        problem, lambda size: lb.LogNormal(np.log(size), 2), lambda size: lb.InverseGamma(2, size)
    )


def _bounded(problem):
    return scale_arguments(problem, *[lambda size: lb.Uniform(0, 2 * size)] * 2)


def _learned_alpha(problem):
    return {"prior": lb.Standardized(lb.HalfCauchy(1))} if len(problem.columns) > 1 else None


def _flat(problem):
    return {"prior": lb.Flat()} if problem.determined else None


PRIORS = {
    "default": (14, _default),
    "half-Cauchy": (1, _half_cauchy),
    "narrow half-Cauchy": (1, _narrow),
    "log-normal": (0.7, _log_normal),
    "uniform": (0.7, _bounded),
    "learned alpha": (1, _learned_alpha),
    "flat weights": (1, _flat),
}
