"""Nine unlike posteriors of about 100 parameters, for `moves.py`. None is judged exactly.

Each has a scale, whose log is the first entry of a point. The other positive entries are logs too,
except under hard bounds.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

import linbayes as lb


def logistic(rng):
    group, x = np.arange(97 * 6) % 97, rng.normal(size=97 * 6)
    y = rng.random(len(x)) < special.expit(x + 0.8 * rng.normal(size=97)[group])
    effects = pm.Gamma("scale", 2, 2) * pm.Normal("z", shape=97)
    logit = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * x + effects[group]
    pm.Bernoulli("y", logit_p=logit, observed=y)


def bym(rng):
    """Counts on a 7 × 7 map, with an intrinsic CAR and independent effects."""
    east, north = np.divmod(np.arange(49), 7)
    neighbours = (np.abs(east - east[:, None]) + np.abs(north - north[:, None]) == 1).astype(int)
    y = rng.poisson(8 * np.exp(0.5 * np.sin(east / 2) + 0.1 * north + 0.2 * rng.normal(size=49)))
    local = pm.Gamma("scale", 2, 4) * pm.Normal("z", shape=49)
    spatial = pm.Gamma("spatial_sd", 2, 4) * pm.ICAR("u", W=neighbours, zero_sum_stdev=0.02)
    pm.Poisson("y", 8 * pt.exp(pm.Normal("a") + spatial + local), observed=y)


def horseshoe(rng):
    """With a slab, as Piironen and Vehtari (2017) advise."""
    X = rng.normal(size=(60, 49))
    y = X[:, :4] @ [1.5, -1.0, 0.7, 0.5] + rng.normal(size=60)
    sds = pm.LogNormal("scale", -2.5, 1) * pm.HalfCauchy("local", 1, shape=49)
    w = pm.Normal("z", shape=49) * sds / pt.sqrt(1 + sds**2)
    pm.Normal("y", X @ w, pm.Gamma("sigma", 4, 4), observed=y)


def volatility(rng):
    y = np.exp(np.cumsum(0.2 * rng.normal(size=98))) * rng.standard_t(8, size=98)
    walk = pm.Gamma("scale", 2, 10) * pm.Normal("z", shape=98).cumsum()
    pm.StudentT("y", nu=8, sigma=pt.exp(pm.Normal("level") + walk), observed=y)


def items(rng):
    """Two-parameter item response: 75 people answer 12 questions."""
    logit = rng.lognormal(0, 0.4, 12) * (rng.normal(size=(75, 1)) - rng.normal(size=12))
    difficulty = pm.Gamma("scale", 2, 2) * pm.Normal("z", shape=12)
    gap = pm.Normal("ability", shape=(75, 1)) - difficulty
    y = rng.random(logit.shape) < special.expit(logit)
    pm.Bernoulli("y", logit_p=pm.LogNormal("slope", 0, 0.4, shape=12) * gap, observed=y)


def many_groups(rng):
    """Ten times the size of the others, and only timed."""
    group = np.arange(5000) % 1000
    y = rng.poisson(np.exp(0.5 * rng.normal(size=1000))[group])
    effects = pm.HalfNormal("scale") * pm.Normal("z", shape=1000)
    pm.Poisson("y", pt.exp(pm.Normal("a") + effects[group]), observed=y)


def crossed(rng):
    """Gaussian, but its exact posterior takes a dense factor for each node. Only timed."""
    row, column = rng.integers(600, size=6000), rng.integers(500, size=6000)
    y = rng.normal(size=600)[row] + 0.5 * rng.normal(size=500)[column] + rng.normal(size=6000)
    rows = pm.HalfNormal("scale") * pm.Normal("z", shape=600)
    columns = pm.HalfNormal("column_sd") * pm.Normal("column_z", shape=500)
    pm.Normal("y", pm.Normal("a") + rows[row] + columns[column], pm.HalfNormal("sigma"), observed=y)


def built(define):
    with pm.Model() as model:
        define(np.random.default_rng(0))
    return model


PYMC = {
    "hierarchical logistic": logistic,
    "Poisson BYM": bym,
    "horseshoe": horseshoe,
    "stochastic volatility": volatility,
    "item response": items,
}


def ard():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 50)) + 0.5 * rng.normal(size=(80, 1))
    y = X[:, :4] @ [1.5, -1.0, 0.7, 0.5] + rng.normal(size=80)
    return lb.Regression.from_arrays(X, y, prior=lb.ARD(lb.HalfCauchy(0.3)), sigma=lb.HalfNormal(2))


class Funnel:
    """99 schools, centred: u ~ N(0, τ²), y ~ N(u, 1), and log τ ~ N(−1, 0.7²)."""

    y = np.random.default_rng(0).normal(0, 1.05, 99)

    def __call__(self, x):
        t, u = x[:, :1], x[:, 1:]
        pull = u * np.exp(-2 * t)
        squares = np.vecdot(u, pull)[:, None]
        logp = -((t + 1) ** 2) / 0.98 - squares / 2 - 99 * t
        gradient = np.hstack([squares - 99 - (t + 1) / 0.49, self.y - u - pull])
        return logp[:, 0] - np.square(self.y - u).sum(axis=1) / 2, gradient

    def draw(self, rng, count):
        grid = np.linspace(-6, 1, 100_001)
        total = 1 + np.exp(2 * grid)
        logs = -((grid + 1) ** 2) / 0.98 - (99 * np.log(total) + self.y @ self.y / total) / 2
        t = np.interp(rng.random((count, 1)), special.softmax(logs).cumsum(), grid)
        share = special.expit(2 * t)
        return np.hstack([t, share * self.y + np.sqrt(share) * rng.normal(size=(count, 99))])


class HeavyTails:
    """A walk of 99 steps, which are Student t on 3 degrees of freedom, beside a log gamma."""

    def __call__(self, x):
        t, steps = x[:, :1], np.diff(x[:, 1:], prepend=0)
        slopes = -4 * steps / (3 + steps**2)
        logp = (4 * t - np.exp(t))[:, 0] - 2 * np.log(3 + steps**2).sum(axis=1)
        return logp, np.hstack([4 - np.exp(t), -np.diff(slopes, append=0)])

    def draw(self, rng, count):
        walk = rng.standard_t(3, (count, 99)).cumsum(axis=1)
        return np.hstack([np.log(rng.gamma(4, size=(count, 1))), walk])


class HardBounds:
    """99 Poisson rates, not transformed, a fifth of which are densest at their bound of 0."""

    counts = np.arange(99) % 5

    def __call__(self, x):
        t, rates = x[:, :1], x[:, 1:]
        inside = (rates > 0).all(axis=1)
        logp = (4 * t - np.exp(t))[:, 0] + np.log(np.abs(rates)) @ self.counts - rates.sum(axis=1)
        return np.where(inside, logp, -np.inf), np.hstack([4 - np.exp(t), self.counts / rates - 1])

    def draw(self, rng, count):
        rates = rng.gamma(self.counts + 1, size=(count, 99))
        return np.hstack([np.log(rng.gamma(4, size=(count, 1))), rates])


FUNCTIONS = {"centred funnel": Funnel(), "heavy tails": HeavyTails(), "hard bounds": HardBounds()}
