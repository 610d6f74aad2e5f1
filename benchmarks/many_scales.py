"""Draws of models that have no exact posterior, for `error_rates.py`.

Each scenario returns the model and a source of draws. The Gibbs sampler owes nothing to linbayes.
"""

from functools import partial

import numpy as np
import pandas as pd
from known_draws import as_arrays

import linbayes as lb

#: Every variance has this inverse gamma prior, which is conjugate.
SHAPE, RATE = 2.0, 1.0


def sparse(**priors):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 4)) + 0.5 * rng.normal(size=(30, 1))
    y = X @ [2.0, -1.0, 0.0, 0.0] + rng.normal(size=30)
    return X, y, lb.Regression.from_arrays(X, y, **priors)


def gibbs(change=None, extra_shape=0.0, chains=4, length=1000, together=50):
    """Under ARD, for `together` runs at a time. Adding 1 to the shape drops each α²'s Jacobian."""
    variance = lb.InverseGamma(SHAPE, RATE)
    X, y, model = sparse(prior=lb.ARD(alpha2=variance), sigma2=variance)
    (rows, size), count, waiting = X.shape, chains * together, []

    def run(rng):
        alpha2, sigma2, kept = np.ones((count, size)), np.ones((count, 1)), []
        for _ in range(100 + length):
            cov = np.linalg.inv(X.T @ X / sigma2[..., None] + np.eye(size) / alpha2[..., None])
            w = cov @ (X.T @ y) / sigma2
            w += np.matvec(np.linalg.cholesky(cov), rng.standard_normal(w.shape))
            alpha2 = (RATE + w**2 / 2) / rng.gamma(SHAPE + extra_shape + 0.5, size=w.shape)
            squares = np.square(y - w @ X.T).sum(axis=1, keepdims=True)
            sigma2 = (RATE + squares / 2) / rng.gamma(SHAPE + rows / 2, size=squares.shape)
            kept.append(np.hstack([w, np.sqrt(alpha2), np.sqrt(sigma2)]))
        return np.stack(kept[100:], axis=1).reshape(together, chains, length, -1)

    def source(rng):
        if not waiting:
            waiting.extend(run(rng))
        x = waiting.pop()
        draws = {"w": x[..., :size], "alpha": x[..., size:-1], "sigma": x[..., -1]}
        return change(draws, rng) if change else draws

    return model, source


def horseshoe():
    return sparse(prior=lb.ARD(lb.HalfCauchy(1)), sigma=lb.HalfNormal(2))[2]


def crossed(group_sd=0.5):
    """Of three groupings, the largest has no effect, so the data says little of each level."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {name: rng.integers(n, size=120) for name, n in zip("abc", (30, 6, 4), strict=True)}
    )
    table["y"] = 0.5 * rng.normal(size=6)[table.b] + rng.normal(size=120)
    return lb.Regression(
        "y ~ (1|a) + (1|b) + (1|c)", table, prior=lb.Isotropic(2), sigma=lb.HalfNormal(2),
        group_sd=lb.HalfNormal(group_sd),
    )  # fmt: skip


def nuts(build, sampled=None):
    """Draws of the model that `sampled` builds, judged as those of the one that `build` does."""
    model, other = build(), (sampled or build)()
    return model, lambda rng: as_arrays(other.sample(seed=rng, progress=False))


def stretch_sigma(draws, rng):
    return draws | {"sigma": 1.02 * draws["sigma"]}


def shuffle_alpha(draws, rng):
    return draws | {"alpha": rng.permutation(draws["alpha"], axis=1)}


MANY_CORRECT = {
    "Gibbs, ARD on 4 weights": gibbs,
    "NUTS, ARD under a half-Cauchy": partial(nuts, horseshoe),
    "NUTS, three groupings": partial(nuts, crossed),
}

MANY_WRONG = {
    "Jacobian of each log α² missing (Gibbs, ARD)": partial(gibbs, extra_shape=1.0),
    "σ too large by 2% (Gibbs, ARD)": partial(gibbs, stretch_sigma),
    "α drawn without regard to the weights (Gibbs, ARD)": partial(gibbs, shuffle_alpha),
    "τ's hyperprior twice too wide (NUTS, three groupings)": partial(
        nuts, crossed, partial(crossed, 1.0)
    ),
}
