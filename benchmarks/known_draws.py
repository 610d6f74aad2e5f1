"""Draws that are right, or wrong in a known way, for `error_rates.py`.

Each scenario is a function that returns the exact posterior and a source of draws, which takes a
random generator. Most come from the Student-t closed form, and so owe nothing to linbayes.
"""

from functools import partial

import numpy as np
from scipy import optimize, signal, special

import linbayes as lb


class Classical:
    """Flat weights and Jeffreys' prior on sigma: the weights are Student t on `freedom`."""

    def __init__(self, weights, freedom=1000, correlation=0.0):
        rng, rows = np.random.default_rng(weights), weights + freedom
        lags = np.abs(np.subtract.outer(np.arange(weights), np.arange(weights)))
        root = np.linalg.cholesky(correlation**lags)
        X = np.linalg.qr(rng.normal(size=(rows, weights)))[0] @ root.T
        y = X @ rng.normal(size=weights) + rng.normal(size=rows)
        self.X, self.y = X, y
        self.mean, (self.rss,) = np.linalg.lstsq(X, y)[:2]
        self.root, self.freedom = np.linalg.cholesky(np.linalg.inv(X.T @ X)), freedom
        self.posterior = lb.Regression.from_arrays(
            X, y, prior=lb.Flat(), sigma=lb.Jeffreys()
        ).exact()

    def draws(self, rng, chains=4, length=1000, phi=0.0):
        """Stationary AR(1) normals with coefficient `phi`, mapped to the posterior."""
        z = rng.standard_normal((chains, length, len(self.mean) + 1))
        if phi:
            z[:, 1:] *= np.sqrt(1 - phi**2)
            z = signal.lfilter([1], [1, -phi], z, axis=1)
        squares = 2 * special.gammaincinv(self.freedom / 2, special.ndtr(z[..., 0]))
        return self.at(np.sqrt(self.rss / squares), z[..., 1:])

    def at(self, sigma, z):
        return {"w": self.mean + sigma[..., None] * (z @ self.root.T), "sigma": sigma}


def autoregressive(weights, phi=0.0, chains=4, length=1000, freedom=30, keep=("w", "sigma")):
    problem = Classical(weights, freedom, correlation=0.5)

    def source(rng):
        draws = problem.draws(rng, chains, length, phi)
        return {name: draws[name] for name in keep}

    return problem.posterior, source


def metropolis(weights, length, thin=1, chains=4, together=100):
    """A random walk on log sigma and the rotated weights, for `together` runs at a time."""
    problem = Classical(weights, freedom=30, correlation=0.5)
    noise = np.sqrt(problem.rss / problem.freedom)
    steps = (
        2.38 / np.sqrt(weights + 1) * np.array([(2 * problem.freedom) ** -0.5, *[noise] * weights])
    )
    waiting = []

    def log_density(x):
        squares = problem.rss + np.square(x[:, 1:]).sum(axis=1)
        return -(problem.freedom + weights) * x[:, 0] - squares * np.exp(-2 * x[:, 0]) / 2

    def run(rng):
        sigma = np.sqrt(problem.rss / rng.chisquare(problem.freedom, (together * chains, 1)))
        x = np.hstack([np.log(sigma), sigma * rng.standard_normal((len(sigma), weights))])
        kept, current = np.empty((len(x), length, weights + 1)), log_density(x)
        for step in range(length * thin):
            proposal = x + steps * rng.standard_normal(x.shape)
            new = log_density(proposal)
            accept = rng.exponential(size=len(x)) > current - new
            x[accept], current[accept] = proposal[accept], new[accept]
            kept[:, step // thin] = x
        return kept.reshape(together, chains, length, -1)

    def source(rng):
        if not waiting:
            waiting.extend(run(rng))
        x = waiting.pop()
        return problem.at(np.exp(x[..., 0]), x[..., 1:] * np.exp(-x[..., :1]))

    return problem.posterior, source


def as_arrays(tree):
    return {name: values.values for name, values in tree["posterior"].data_vars.items()}


def independent(name):
    posterior = lb.suite.problem(name)
    return posterior, lambda rng: as_arrays(posterior.draw(1000, chains=4, seed=rng))


def nuts(name):
    posterior = lb.suite.problem(name)
    return posterior, lambda rng: posterior.model.sample(500, seed=rng, progress=False)


def distorted(change, weights, **options):
    """4,000 independent draws, with `change` applied to the weights in units of their sds.

    The weights are uncorrelated by default, which is the hardest case: whitening magnifies nothing.
    """
    problem = Classical(weights, **options)
    sd = problem.posterior.sd["w"].values

    def source(rng):
        draws = problem.draws(rng)
        return draws | {"w": problem.mean + sd * change((draws["w"] - problem.mean) / sd, rng)}

    return problem.posterior, source


def shift_one(z, rng):
    z[..., rng.integers(z.shape[2])] += rng.choice([-0.1, 0.1])
    return z


def stretch_one(z, rng):
    z[..., rng.integers(z.shape[2])] *= rng.choice([0.9, 1.1])
    return z


def shuffle_each(z, rng):
    return rng.permuted(z, axis=1)


def shuffle_together(z, rng):
    return rng.permutation(z, axis=1)


def clip(z, rng, restore=True):
    z = z.clip(-2.2, 2.2)
    return z / z.std() if restore else z


def clip_one(z, rng):
    j = rng.integers(z.shape[2])
    z[..., j] = clip(z[..., j], rng)
    return z


def resampled(scenario, size=4000):
    """The scenario's draws, pooled and drawn from with replacement."""
    posterior, original = scenario()

    def source(rng):
        draws = original(rng)
        draws = draws if isinstance(draws, dict) else as_arrays(draws)
        chosen = rng.integers(draws["w"][..., 0].size, size=(4, size // 4))
        return {name: np.concatenate(values)[chosen] for name, values in draws.items()}

    return posterior, source


def missed_mode(weights, share=0.1):
    """The data is either signal or noise, and the draws never visit the lesser reading."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2 * weights + 10, weights)) / np.sqrt(weights)
    y = X @ rng.normal(size=weights) + 0.25 * rng.normal(size=len(X))

    def fit(centre):
        prior = lb.Isotropic(lb.LogNormal(centre, 1))
        return lb.Regression.from_arrays(X, y, prior=prior, sigma=lb.HalfNormal(2)).exact()

    def valley(centre):
        return np.exp(centre / 2)

    centre = optimize.bisect(
        lambda c: float(fit(c).quantile(share)["alpha"]) - valley(c), -30, -2, xtol=1e-3
    )
    posterior = fit(centre)
    pool = as_arrays(posterior.draw(40_000, seed=0))
    greater = np.flatnonzero(pool["alpha"][0] > valley(centre))

    def source(rng):
        chosen = rng.choice(greater, (4, 1000), replace=False)
        return {name: values[0, chosen] for name, values in pool.items()}

    return posterior, source


CORRECT = {
    "independent, 1 weight": partial(autoregressive, 1),
    "independent, 10 weights": partial(autoregressive, 10),
    "independent, 200 weights, 4 × 250": partial(autoregressive, 200, length=250),
    "independent, 3 weights, 100 × 40": partial(autoregressive, 3, chains=100, length=40),
    "independent, 4 weights without sigma": partial(autoregressive, 4, freedom=5, keep=["w"]),
    "antithetic (φ = −0.7), 10 weights": partial(autoregressive, 10, -0.7),
    "sticky (φ = 0.8), 10 weights": partial(autoregressive, 10, 0.8),
    "sticky (φ = 0.8), 10 weights, 1 × 4,000": partial(autoregressive, 10, 0.8, 1, 4000),
    "sticky (φ = 0.6), 200 weights, 4 × 400": partial(autoregressive, 200, 0.6, length=400),
    "very sticky (φ = 0.98), 3 weights": partial(autoregressive, 3, 0.98),
    "barely moving (φ = 0.999), 3 weights, 1 × 1,000": partial(autoregressive, 3, 0.999, 1),
    "Cauchy posterior, independent, 3 weights": partial(autoregressive, 3, freedom=1),
    "Student t₃ posterior, sticky (φ = 0.8), 3 weights": partial(autoregressive, 3, 0.8, freedom=3),
    "random-walk Metropolis, 1 weight": partial(metropolis, 1, 1000),
    "random-walk Metropolis, 10 weights, every 5th": partial(metropolis, 10, 1000, thin=5),
    "independent, the suite's funnel": partial(independent, "funnel"),
    "NUTS, the suite's hyperpriors, 4 × 500": partial(nuts, "hyperpriors"),
    "random-walk Metropolis, 1 weight, 500 × 8": partial(metropolis, 1, 8, chains=500),
    "independent, resampled with replacement": partial(resampled, partial(autoregressive, 3)),
    "NUTS, 4 × 500, resampled to 4,000": partial(resampled, partial(nuts, "hyperpriors")),
}

WRONG = {
    "one mean off by 0.1 sd": partial(distorted, shift_one),
    "one sd off by 10%": partial(distorted, stretch_one),
    "correlations dropped": partial(distorted, shuffle_each, correlation=0.3),
    "tails clipped at 2.2 sd": partial(distorted, partial(clip, restore=False)),
    "one weight clipped, variance restored": partial(distorted, clip_one),
    "weights drawn without regard to sigma": partial(distorted, shuffle_together, freedom=10),
    "a mode with 10% of the mass missed": missed_mode,
}
