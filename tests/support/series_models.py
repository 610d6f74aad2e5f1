"""Users' models of a series, for the tests and for benchmarks/cliffs.py. Each comes with its y."""

import numpy as np
import pymc as pm


def walk(n):
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.1, n).cumsum() + rng.normal(size=n)
    with pm.Model() as model:
        tau, start = pm.HalfNormal("tau", 1), pm.Normal.dist(0, 5)
        level = pm.GaussianRandomWalk("level", sigma=tau, init_dist=start, shape=n)
        pm.Normal("y", level, pm.HalfNormal("sigma", 1), observed=y)
    return model, y


def level_ar_and_season(n, period):
    rng, month, cycle = np.random.default_rng(0), np.arange(n) % period, np.zeros(n)
    for t in range(1, n):
        cycle[t] = 0.6 * cycle[t - 1] + rng.normal(0, 0.3)
    y = rng.normal(0, 0.1, n).cumsum() + cycle + np.sin(month * np.pi / 6) + rng.normal(0, 0.2, n)
    with pm.Model() as model:
        start = pm.Normal.dist(0, 1)
        drift, shock, sigma = (pm.HalfNormal(name, 0.5) for name in ("drift", "shock", "sigma"))
        level = pm.GaussianRandomWalk("level", sigma=drift, init_dist=start, shape=n)
        ar = pm.AR("ar", [pm.Uniform("rho", -1, 1)], sigma=shock, init_dist=start, shape=n)
        season = pm.ZeroSumNormal("season", 1, shape=period)
        pm.Normal("y", level + ar + season[month], sigma, observed=y)
    return model, y
