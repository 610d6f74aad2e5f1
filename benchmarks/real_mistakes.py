"""Mistakes that people make, planted in samplers of a real model, for `error_rates.py`.

The model is a penguin's mass in kg on four predictors and an intercept, with w ~ N(0, α²I) and
InverseGamma(2, 1) on both α² and σ².
"""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import linbayes as lb

PENGUINS = Path(__file__).parents[1] / "notebooks" / "data" / "penguins.csv"


@cache
def penguins(rows):
    table = pd.read_csv(PENGUINS).dropna(subset="body_mass_g").sample(rows, random_state=0)
    sizes = table[["flipper_length_mm", "bill_length_mm"]]
    species = pd.get_dummies(table["species"], drop_first=True)
    X = np.column_stack([np.ones(rows), (sizes - sizes.mean()) / sizes.std(), species]).astype(
        float
    )
    y = table["body_mass_g"].to_numpy() / 1000
    prior, sigma2 = lb.Isotropic(alpha2=lb.InverseGamma(2, 1)), lb.InverseGamma(2, 1)
    return X, y, lb.Regression.from_arrays(X, y, prior=prior, sigma2=sigma2).exact()


def pymc_model(X, y, mistake=None):
    """The mistake is chosen by data, so that one compiled model serves for all."""
    import pymc as pm

    with pm.Model() as model:
        X, y = pm.Data("X", X), pm.Data("y", y)
        as_sd, no_jacobian, on_sd, no_intercept = (
            pm.Data(name, float(name == mistake)) for name in SWITCHES
        )
        alpha2, noise = pm.InverseGamma("alpha2", 2, 1), pm.InverseGamma("noise", 2, 1)
        sigma = pm.Deterministic("sigma", noise ** (0.5 + 0.5 * on_sd))
        pm.Potential("jacobian", -no_jacobian * pm.math.log(alpha2 * noise))
        w = pm.Flat("w", shape=5)
        each = pm.logp(pm.Normal.dist(0, alpha2 ** (0.5 + 0.5 * as_sd)), w)
        pm.Potential("prior", each.sum() - no_intercept * each[0])
        pm.Normal("likelihood", X @ w, sigma, observed=y, shape=X.shape[0])
    return model


SWITCHES = ("as_sd", "no_jacobian", "on_sd", "no_intercept")


@cache
def compiled():
    import nutpie

    return nutpie.compile_pymc_model(pymc_model(*penguins(30)[:2]))


def nuts(mistake, rows):
    import nutpie

    X, y, posterior = penguins(rows)
    model = compiled().with_data(X=X, y=y, **{name: float(name == mistake) for name in SWITCHES})
    options = {"chains": 4, "cores": 1, "progress_bar": False, "save_warmup": False}
    return posterior, lambda rng: nutpie.sample(model, seed=int(rng.integers(2**31)), **options)


def advi(rows):
    """PyMC's mean-field fit, made once; each run draws from it anew."""
    import pymc as pm

    X, y, posterior = penguins(rows)
    with pymc_model(X, y):
        optimizer = pm.adam(learning_rate=0.001)
        fit = pm.fit(40_000, obj_optimizer=optimizer, progressbar=False, random_seed=0)
    mean, sd, slots = fit.mean.eval(), fit.std.eval(), fit.groups[0].ordering

    def source(rng):
        x = rng.normal(mean, sd, (4, 1000, len(mean)))
        variances = {"alpha2": "alpha2_log__", "sigma2": "noise_log__"}
        found = {ours: np.exp(x[..., slots[theirs][1]]) for ours, theirs in variances.items()}
        return found | {"w": x[..., slots["w"][1]]}

    return posterior, source


def langevin(rows, step=0.3, length=5000, together=20):
    """Langevin with no Metropolis correction, on w, log σ² and log α², ideally preconditioned."""
    X, y, posterior = penguins(rows)
    gram, cross, waiting = X.T @ X, X.T @ y, []

    def exact(n, rng):
        draws = posterior.draw(n, seed=rng)["posterior"]
        return np.column_stack(
            [draws["w"][0], *(2 * np.log(draws[s][0]) for s in ("sigma", "alpha"))]
        )

    def gradient(x):
        w, precisions = x[:, :5], np.exp(-x[:, 5:])
        pull = cross - w @ gram
        squares = np.column_stack([y @ y - (w * (cross + pull)).sum(axis=1), (w * w).sum(axis=1)])
        by_scale = (squares / 2 + 1) * precisions - np.array([rows, 5]) / 2 - 2
        return np.hstack([pull * precisions[:, :1] - w * precisions[:, 1:], by_scale])

    def run(rng):
        cov = step * np.cov(exact(10_000, rng).T)
        x, root = exact(4 * together, rng), np.linalg.cholesky(cov)
        kept = np.empty((len(x), length, 7))
        for i in range(length):
            kept[:, i] = x = x + gradient(x) @ cov / 2 + rng.standard_normal(x.shape) @ root.T
        return kept.reshape(together, 4, length, 7)

    def source(rng):
        if not waiting:
            waiting.extend(run(rng))
        x = waiting.pop()
        return {"w": x[..., :5], "sigma2": np.exp(x[..., 5]), "alpha2": np.exp(x[..., 6])}

    return posterior, source


MISTAKES = {
    "none (NUTS)": partial(nuts, None),
    "α² passed as an sd (NUTS)": partial(nuts, "as_sd"),
    "Jacobians of log σ² and log α² missing (NUTS)": partial(nuts, "no_jacobian"),
    "hyperprior on σ in place of σ² (NUTS)": partial(nuts, "on_sd"),
    "intercept left out of the prior (NUTS)": partial(nuts, "no_intercept"),
    "mean-field ADVI": advi,
    "unadjusted Langevin, 4 × 5,000": langevin,
}
