"""PyMC models in many styles, each beside its posterior by dense algebra.

A twin states the model again with NumPy and SciPy: at θ, y ~ N(X·location, X·K·Xᵀ + R).
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.linalg import block_diag

rng = np.random.default_rng(11)
N, J = 36, 6
x, group = rng.normal(size=N), np.arange(N) % J
Z, X = np.eye(J)[group], np.column_stack([np.ones(N), x])
y = 1 + 0.7 * x + rng.normal(size=J)[group] + 0.5 * rng.normal(size=N)
COORDS = {"g": list("abcdef"), "k": ["level", "slope"]}
SCHOOLS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
TIMES = np.linspace(0, 5, 12)
WAVE = np.sin(TIMES) + 0.3 * rng.normal(size=12)
EYE = np.eye(N)


@dataclass
class Twin:
    """`gaussian` takes the hyperparameters, and gives X, K, R and y, and perhaps the location."""

    priors: dict[str, object]
    gaussian: Callable
    weights: list[str]
    """The variables that the weights are, in order."""
    log_prior: Callable | None = None
    """In place of the `priors`' density, which then only stand for the supports."""

    def given(self, *theta):
        """log p(y, θ), and the weights' means and variances."""
        X, K, R, y, *location = self.gaussian(*theta)
        location = location[0] if location else np.zeros(len(K))
        total, residual = X @ K @ X.T + R, y - X @ location
        solved = np.linalg.solve(total, np.column_stack([X @ K, residual]))
        log = -(residual @ solved[:, -1] + np.linalg.slogdet(2 * np.pi * total)[1]) / 2
        return log, location + K @ X.T @ solved[:, -1], (K - K @ X.T @ solved[:, :-1]).diagonal()

    def priors_at(self, theta):
        if self.log_prior:
            return self.log_prior(*theta.T)
        return sum(p.logpdf(t) for p, t in zip(self.priors.values(), theta.T, strict=True))

    def on_grid(self, ranges, size):
        """By the trapezoid rule in z, where each log scale is centre + width·sinh(z)."""
        axes = []
        for low, centre, high in ranges:
            z, step = np.linspace(*np.arcsinh([low - centre, high - centre]), size, retstep=True)
            axes.append(np.column_stack([centre + np.sinh(z), np.log(step * np.cosh(z))]))
        nodes = np.array(list(product(*axes)))
        return self.average(np.exp(nodes[:, :, 0]), nodes.sum(axis=(1, 2)))

    def on_points(self, proposals):
        """By importance sampling of Sobol points, from the priors but for some `proposals`."""
        sources = list((self.priors | proposals).values())
        cube = stats.qmc.Sobol(len(sources), rng=0).random(2**15)
        theta = np.column_stack([each.ppf(u) for each, u in zip(sources, cube.T, strict=True)])
        logs = sum(each.logpdf(t) for each, t in zip(sources, theta.T, strict=True))
        return self.average(theta, -logs - np.log(len(theta)))

    def average(self, theta, log_volumes):
        logs, means, variances = map(np.array, zip(*(self.given(*t) for t in theta), strict=True))
        logs = logs + self.priors_at(theta) + log_volumes
        evidence = np.logaddexp.reduce(logs)
        weights, means = np.exp(logs - evidence), np.hstack([means, theta])
        variances = np.hstack([variances, 0 * theta])
        mean = weights @ means
        return evidence, mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def diag(*parts):
    return np.diag(np.concatenate([np.atleast_1d(part) ** 2.0 for part in parts]))


def kernel(length):
    return np.exp(-((TIMES[:, None] - TIMES) ** 2) / (2 * length**2))


HALF = stats.halfnorm(scale=2)
STYLES = {}


def style(*ranges):
    """With at most two hyperparameters: the ends and the middle of each one's log."""

    def register(build):
        def built():
            with pm.Model(coords=COORDS) as model, warnings.catch_warnings():
                warnings.simplefilter("ignore", pm.exceptions.ImputationWarning)
                return model, build()

        STYLES[build.__name__] = built, ranges
        return built

    return register


NOISE, SPREAD = (-3, -0.5, 3), (-26, 0, 3)


@style()
def all_known():
    w = pm.Normal("w", [1, -1], [3, 2], dims="k")
    pm.Normal("y", pm.Data("X", X) @ w, 0.8, observed=y)
    return Twin({}, lambda: (X, diag([3, 2]), 0.64 * EYE, y, np.array([1.0, -1])), ["w"])


@style(NOISE)
def separate_intercept():
    a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 2)
    pm.Normal("y", a + b * x, pm.HalfNormal("s", 2), observed=y)
    return Twin({"s": HALF}, lambda s: (X, diag(10, 2), s**2 * EYE, y), ["a", "b"])


@style((-18, 0, 4), (-4, 0, 3))
def precisions():
    w = pm.Normal("w", 0, tau=pm.Gamma("lam", 2, 1), dims="k")
    pm.Normal("y", pt.dot(X, w), tau=pm.Gamma("beta", 1, 1), observed=y)
    priors = {"lam": stats.gamma(2), "beta": stats.gamma(1)}
    return Twin(priors, lambda lam, beta: (X, np.eye(2) / lam, EYE / beta, y), ["w"])


def hierarchy(tau, s):
    K = 25 + block_diag(0, tau**2 * np.eye(J))
    return np.column_stack([0 * x, Z]), K, s**2 * EYE, y


@style(SPREAD, NOISE)
def centred():
    u = pm.Normal("u", pm.Normal("m", 0, 5), pm.HalfNormal("tau", 2), dims="g")
    pm.Normal("y", u[group], pm.HalfNormal("s", 2), observed=y)
    return Twin({"tau": HALF, "s": HALF}, hierarchy, ["m", "u"])


@style(SPREAD, NOISE)
def non_centred():
    m, tau, z = pm.Normal("m", 0, 5), pm.HalfNormal("tau", 2), pm.Normal("z", dims="g")
    u = pm.Deterministic("u", m + tau * z, dims="g")
    pm.Normal("y", u[group], pm.HalfNormal("s", 2), observed=y)
    return Twin({"tau": HALF, "s": HALF}, hierarchy, ["m", "u"])


@style((-26, 1, 6))
def funnel():
    effect = pm.Normal("effect", pm.Normal("m", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
    pm.Normal("y", effect, SCHOOLS[1], observed=SCHOOLS[0])

    def gaussian(tau):
        return np.eye(9)[1:], 25 + diag(0, [tau] * 8), diag(SCHOOLS[1]), SCHOOLS[0]

    return Twin({"tau": stats.halfcauchy(scale=5)}, gaussian, ["m", "effect"])


@style((-26, 0, 5), (-26, 0, 4))
def hyperprior_on_a_hyperprior():
    tau = pm.HalfNormal("tau", pm.Exponential("top", 1))
    pm.Normal("y", pm.Normal("u", 0, tau, dims="g")[group], 0.9, observed=y)
    return Twin(
        {"tau": None, "top": None},
        lambda tau, top: (Z, tau**2 * np.eye(J), 0.81 * EYE, y),
        ["u"],
        lambda tau, top: stats.halfnorm.logpdf(tau, scale=top) - top,
    )


@style(NOISE)
def normal_log_sigma():
    w, s = pm.Normal("w", 0, 3, dims="k"), pm.Deterministic("s", pt.exp(pm.Normal("log_s")))
    pm.Normal("y", X @ w, s, observed=y)
    return Twin({"s": stats.lognorm(1)}, lambda s: (X, 9 * np.eye(2), s**2 * EYE, y), ["w"])


@style((-26, -1, 3))
def random_walk():
    start = pm.Normal.dist(0, 2)
    f = pm.GaussianRandomWalk("f", sigma=pm.HalfNormal("step", 2), init_dist=start, shape=12)
    pm.Normal("y", f, 0.3, observed=WAVE)
    steps = np.minimum.outer(np.arange(12), np.arange(12))
    return Twin(
        {"step": HALF}, lambda s: (np.eye(12), 4 + s**2 * steps, 0.09 * np.eye(12), WAVE), ["f"]
    )


@style(SPREAD, NOISE)
def zero_sum():
    a, u = pm.Normal("a", 0, 5), pm.ZeroSumNormal("u", pm.HalfNormal("tau", 2), dims="g")
    pm.Normal("y", a + u[group], pm.HalfNormal("s", 2), observed=y)

    def gaussian(tau, s):
        K = block_diag(25, tau**2 * (np.eye(J) - 1 / J))
        return np.column_stack([X[:, 0], Z]), K, s**2 * EYE, y

    return Twin({"tau": HALF, "s": HALF}, gaussian, ["a", "u"])


@style((-4, 0.3, 5))
def latent_process():
    covariance = pm.gp.cov.ExpQuad(1, pm.LogNormal("length", 0, 0.5))
    f = pm.gp.Latent(cov_func=covariance).prior("f", TIMES[:, None], jitter=1e-4)
    pm.Normal("y", f, 0.3, observed=WAVE)
    eye = np.eye(12)
    return Twin(
        {"length": stats.lognorm(0.5)},
        lambda length: (eye, kernel(length) + 1e-4 * eye, 0.09 * eye, WAVE),
        ["f"],
    )


@style((-4, 0.3, 5), (-22, -2, 3))
def marginal_process():
    covariance = pm.gp.cov.ExpQuad(1, pm.LogNormal("length", 0, 0.5))
    mean = pm.gp.mean.Constant(pm.Normal("a", 0, 2))
    gp = pm.gp.Marginal(mean_func=mean, cov_func=covariance)
    gp.marginal_likelihood("y", TIMES[:, None], WAVE, pm.HalfNormal("s", 2), jitter=1e-4)
    return Twin(
        {"length": stats.lognorm(0.5), "s": HALF},
        lambda length, s: (X[:12, :1], diag(2), kernel(length) + (s**2 + 1e-4) * np.eye(12), WAVE),
        ["a"],
    )


@style(NOISE, NOISE)
def two_likelihoods():
    w, s = pm.Normal("w", 0, 3, dims="k"), pm.HalfNormal("s", 2, shape=2)
    pm.Normal("first", X[:20] @ w, s[0], observed=y[:20])
    pm.Normal("second", (X[20:] * w).sum(axis=1), s[1], observed=y[20:])
    return Twin(
        {"s[0]": HALF, "s[1]": HALF},
        lambda a, b: (X, 9 * np.eye(2), diag([a] * 20, [b] * 16), y),
        ["w"],
    )


@style(NOISE)
def missing_responses():
    w = pm.Normal("w", 0, 3, dims="k")
    pm.Normal("y", X @ w, pm.HalfNormal("s", 2), observed=np.append([np.nan] * 3, y[3:]))

    def gaussian(s):
        both = np.vstack([np.eye(2), X[:3]])
        K = 9 * both @ both.T + diag([0, 0], [s] * 3)
        return np.pad(X[3:], ((0, 0), (0, 3))), K, s**2 * EYE[3:, 3:], y[3:]

    return Twin({"s": HALF}, gaussian, ["w", "y_unobserved"])


@style(NOISE)
def quadratic_potential():
    w, Q = pm.Flat("w", dims="k"), np.array([[2.0, 1.0], [1.0, 3.0]])
    K, b = np.linalg.inv(Q), np.array([1.0, -2.0])
    constant = (np.linalg.slogdet(Q / (2 * np.pi))[1] - b @ K @ b) / 2
    pm.Potential("prior", constant + b @ w - w @ Q @ w / 2)
    pm.Normal("y", X @ w, pm.HalfNormal("s", 2), observed=y)
    return Twin({"s": HALF}, lambda s: (X, K, s**2 * EYE, y, K @ b), ["w"])


def correlated_effects(centre):
    with pm.Model(coords=COORDS) as model:
        sds = pm.Exponential.dist(1, shape=2)
        root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=sds)
        if centre:
            u = pm.MvNormal("u", 0, chol=root, dims=("g", "k"))
        else:
            u = pm.Deterministic("u", pm.Normal("z", dims=("g", "k")) @ root.T, dims=("g", "k"))
        pm.Normal("y", (u[group] * X).sum(axis=1), pm.HalfNormal("s", 2), observed=y)

    def gaussian(a, b, r, s):
        K = np.kron(np.eye(J), [[a * a, a * b * r], [a * b * r, b * b]])
        return (Z[:, :, None] * X[:, None]).reshape(N, -1), K, s**2 * EYE, y

    priors = {
        "root_stds[0]": stats.expon(),
        "root_stds[1]": stats.expon(),
        "root_corr[0, 1]": stats.beta(2, 2, -1, 2),
        "s": HALF,
    }
    return model, Twin(priors, gaussian, ["u"])


def horseshoe():
    columns = np.column_stack([X, x**2])
    with pm.Model() as model:
        scales = pm.HalfNormal("tau", 1) * pm.HalfCauchy("lam", 1, shape=3)
        w = pm.Deterministic("w", pm.Normal("z", shape=3) * scales)
        pm.Normal("y", columns @ w, 1.0, observed=y)
    priors = {"tau": stats.halfnorm()} | {f"lam[{k}]": stats.halfcauchy() for k in range(3)}
    return model, Twin(priors, lambda t, *lam: (columns, diag(t * np.array(lam)), EYE, y), ["w"])


def student():
    with pm.Model() as model:
        w = pm.Normal("w", 0, 3, shape=2)
        pm.StudentT("y", nu=4, mu=X @ w, sigma=pm.HalfNormal("s", 2), observed=y)
    return model
