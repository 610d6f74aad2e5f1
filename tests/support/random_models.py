"""Small random PyMC models from a seed, each stated a second time in NumPy, for `dense_grid`.

A model is an intercept, one or two `TERMS` and one of the `NOISES`, or else one of the `FAMILIES`.
Up to two of its settings are unknown, each under a prior that is drawn at random.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import dense_grid
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special, stats

import linbayes as lb

#: For a positive setting near m: the distribution's name and arguments in PyMC, and SciPy's.
POSITIVE = [
    lambda m: ("HalfNormal", {"sigma": m}, stats.halfnorm(0, m)),
    lambda m: ("Exponential", {"lam": 1 / m}, stats.expon(0, m)),
    lambda m: ("Gamma", {"alpha": 2, "beta": 2 / m}, stats.gamma(2, 0, m / 2)),
    lambda m: ("InverseGamma", {"alpha": 5, "beta": 4 * m}, stats.invgamma(5, 0, 4 * m)),
    lambda m: ("LogNormal", {"mu": np.log(m), "sigma": 0.75}, stats.lognorm(0.75, 0, m)),
    lambda m: ("Weibull", {"alpha": 1.5, "beta": m}, stats.weibull_min(1.5, 0, m)),
    lambda m: ("Uniform", {"lower": m / 10, "upper": 3 * m}, stats.uniform(m / 10, 2.9 * m)),
]
#: Only for a noise's sd, whose moments the data then make finite.
HEAVY = [lambda m: ("HalfCauchy", {"beta": m}, stats.halfcauchy(0, m))]
REAL = [
    lambda m: ("Normal", {"mu": 0, "sigma": m}, stats.norm(0, m)),
    lambda m: ("StudentT", {"nu": 7, "sigma": m}, stats.t(7, 0, m)),
    lambda m: ("Laplace", {"mu": 0, "b": m}, stats.laplace(0, m)),
    lambda m: ("Logistic", {"mu": 0, "s": m}, stats.logistic(0, m)),
]
FRACTION = [
    lambda _: ("Uniform", {}, stats.uniform()),
    lambda _: ("Beta", {"alpha": 2, "beta": 3}, stats.beta(2, 3)),
    lambda _: ("TruncatedNormal", {"lower": 0, "upper": 1}, stats.truncnorm(0, 1)),
]


class Setting(NamedTuple):
    symbol: object
    """In the PyMC model."""
    at: Callable
    """Takes the unknowns by name, and gives its value at each node, shaped (node, 1, 1)."""


class Term(NamedTuple):
    """It adds design·weights to the mean, where the weights are root·(standard normals)."""

    name: str
    symbol: object
    design: Callable
    root: Callable


class Draft:
    """A model while it is written."""

    def __init__(self, rng):
        self.rng, self.axes, self.truth, self.words = rng, [], {}, []
        self.n, self.unit = int(rng.integers(6, 16)), 10.0 ** self.pick([0, 0, 0, -3, 4])
        self.x = np.sort(rng.random(self.n))
        self.allowed = self.pick([1, 1, 2])

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def setting(self, name, priors, size=1.0, kinks=(), chance=0.8):
        """Unknown while that is allowed. Its true value may lie far out in its prior."""
        family, arguments, prior = self.pick(priors)(size)
        known = len(self.axes) >= self.allowed or self.rng.random() > chance
        value = prior.ppf(self.pick([self.rng.uniform(0.05, 0.95)] * 3 + [0.01, 0.999]))
        if known:
            return Setting(pt.as_tensor(np.float64(value)), lambda _: np.full((1, 1, 1), value))
        name = f"{name}{len(self.axes)}"
        self.words.append(f"{name} ~ {family}")
        self.axes.append(dense_grid.Axis(name, prior, (*kinks, *[0.0] * (family == "Laplace"))))
        self.truth[name] = np.array([value])
        symbol = getattr(pm, family)(name, **{k: np.float64(v) for k, v in arguments.items()})
        return Setting(symbol, lambda values: values[name][:, None, None])

    def scale(self, name):
        return self.setting(name, POSITIVE, self.unit * self.pick([0.1, 1, 1, 10]))


def groups(d, name):
    count, tau = int(d.rng.integers(2, 6)), d.scale("tau")
    level, root = d.rng.integers(count, size=d.n), np.eye(count)
    match how := d.pick(["centred", "non-centred", "precision", "zero sum", "walk", "cumsum"]):
        case "centred":
            u = pm.Normal(name, 0, tau.symbol, shape=count)
        case "non-centred":
            u = pm.Deterministic(name, tau.symbol * pm.Normal(name + "_z", shape=count))
        case "precision":
            u = pm.MvNormal(name, np.zeros(count), tau=np.eye(count) / tau.symbol**2)
        case "zero sum":
            u, root = pm.ZeroSumNormal(name, tau.symbol, shape=count), root - 1 / count
        case "walk":
            start, root = pm.Normal.dist(0, tau.symbol), np.tri(count)
            u = pm.GaussianRandomWalk(name, sigma=tau.symbol, init_dist=start, shape=count)
        case "cumsum":
            steps, root = pm.Normal(name + "_z", 0, tau.symbol, shape=count), np.tri(count)
            u = pm.Deterministic(name, steps.cumsum())
    d.words.append(how)
    design = np.eye(count)[level]
    return Term(name, d.pick([u[level], design @ u]), lambda _: design, lambda v: tau.at(v) * root)


def autoregression(d, name):
    rho, tau, lags = d.setting("rho", FRACTION), d.scale("tau"), np.subtract.outer(*[range(4)] * 2)
    start, level = pm.Normal.dist(0, tau.symbol), np.arange(d.n) % 4
    u = pm.AR(name, rho.symbol[None], tau.symbol, init_dist=start, ar_order=1, shape=4)
    return Term(
        name, u[level], lambda _: np.eye(4)[level],
        lambda v: tau.at(v) * np.tril(rho.at(v) ** np.abs(lags)),
    )  # fmt: skip


def process(d, name):
    length, tau = d.setting("length", POSITIVE, 0.5), d.scale("tau")
    gaps, level = np.abs(np.subtract.outer(*[np.arange(4) / 3] * 2)), (4 * d.x).astype(int)
    kernel = pt.exp(-gaps / length.symbol) + 1e-3 * np.eye(4)
    if d.rng.random() < 0.5:
        u = pm.MvNormal(name, np.zeros(4), cov=tau.symbol**2 * kernel)
    else:
        root = tau.symbol * pt.linalg.cholesky(kernel)
        u = pm.Deterministic(name, root @ pm.Normal(name + "_z", shape=4))
    return Term(
        name, u[level], lambda _: np.eye(4)[level],
        lambda v: tau.at(v) * np.linalg.cholesky(np.exp(-gaps / length.at(v)) + 1e-3 * np.eye(4)),
    )  # fmt: skip


#: A weight times a curve: whether it has kinks at the data, as PyMC has it, and as NumPy does.
CURVES = {
    "root": (
        True, lambda b, x, c: pt.switch(x > c, b * pt.sqrt(x - c), 0),
        lambda x, c: np.sqrt(np.maximum(x - c, 0)),
    ),
    "hinge": (True, lambda b, x, c: b * pt.maximum(x - c, 0), lambda x, c: np.maximum(x - c, 0)),
    "step": (True, lambda b, x, c: pt.switch(x < c, -b, b), lambda x, c: np.sign(x - c)),
    "bump": (
        False, lambda b, x, c: b * pt.exp(-20 * (x - c) ** 2),
        lambda x, c: np.exp(-20 * (x - c) ** 2),
    ),
    "wave": (False, lambda b, x, c: b * pt.sin(20 * c * x), lambda x, c: np.sin(20 * c * x)),
    "power": (False, lambda b, x, c: x ** (3 * c) * b, lambda x, c: x ** (3 * c)),
    "saturation": (False, lambda b, x, c: b * x / (c + x), lambda x, c: x / (c + x)),
}  # fmt: skip


def curve(d, name):
    d.words.append(how := d.pick(list(CURVES)))
    kinked, in_pymc, in_numpy = CURVES[how]
    c = d.setting("c", FRACTION, kinks=tuple(d.x) * kinked)
    symbol = in_pymc(pm.Normal(name, 0, 3 * d.unit), d.x, c.symbol)
    root = np.array([[3 * d.unit]])
    return Term(name, symbol, lambda v: in_numpy(d.x[:, None], c.at(v)), lambda _: root)


def slopes(d, name):
    """On columns that may lie far from the origin, and be known only in some rows."""
    tau, X = d.scale("tau"), d.rng.normal(size=(d.n, 2)) + d.pick([0, 0, 100])
    known = d.rng.random((d.n, 2)) < d.pick([1, 0.7])
    w, data = pm.Normal(name, 0, tau.symbol, shape=2), pm.Data(name + "_X", X)
    symbol = data @ w
    if not known.all():
        symbol = pt.switch(known, np.where(known, X, np.nan) * w, 0).sum(axis=1)
    return Term(name, symbol, lambda _: X * known, lambda v: tau.at(v) * np.eye(2))


TERMS = [groups, groups, groups, autoregression, process, curve, curve, curve, slopes]


def plain_noise(d):
    s = d.setting("s", POSITIVE + HEAVY * 2, d.unit * d.pick([0.05, 0.5]))
    return s.symbol, lambda v: s.at(v)[:, 0]


def noise_by_precision(d):
    precision = d.setting("precision", POSITIVE, 4 / d.unit**2)
    return precision.symbol**-0.5, lambda v: precision.at(v)[:, 0] ** -0.5


def growing_noise(d):
    rate = d.setting("rate", REAL, 0.5)
    return d.unit * pt.exp(rate.symbol * d.x), lambda v: d.unit * np.exp(rate.at(v)[:, 0] * d.x)


NOISES = [plain_noise, plain_noise, plain_noise, noise_by_precision, growing_noise]

#: Given a linear predictor: the observed variable in PyMC, and SciPy's distribution.
FAMILIES = {
    "logistic": (
        lambda eta, y: pm.Binomial("y", 3, logit_p=eta, observed=y),
        lambda eta: stats.binom(3, special.expit(eta)),
    ),
    "Poisson": (
        lambda eta, y: pm.Poisson("y", pt.exp(eta), observed=y),
        lambda eta: stats.poisson(np.exp(eta)),
    ),
    "Student": (
        lambda eta, y: pm.StudentT("y", nu=3, mu=eta, sigma=0.25, observed=y),
        lambda eta: stats.t(3, eta, 0.25),
    ),
}


def not_gaussian(d):
    d.words.append(how := d.pick(list(FAMILIES)))
    (observe, family), x = FAMILIES[how], d.x + d.pick([0, 0, 1])
    a, b = (d.setting(name, REAL, 0.7, chance=1) for name in "ab")

    def given_theta(values):
        return family((a.at(values) + b.at(values) * x)[:, 0])

    y = np.ravel(given_theta(d.truth).rvs((1, d.n), d.rng))
    observe(a.symbol + b.symbol * x, y)

    def given(values):
        own = given_theta(values)
        logs = (own.logpdf if how == "Student" else own.logpmf)(y).sum(axis=1)
        return logs, *np.empty((2, len(logs), 0))

    return [], given


def gaussian(d):
    one = np.ones((d.n, 1))
    terms = [
        Term("a", pm.Normal("a", 0, 5 * d.unit), lambda _: one, lambda _: 5 * d.unit * one[:1])
    ]
    for k in range(d.pick([1, 1, 2])):
        # Two curves with kinks would cost the grid seconds.
        term = d.pick([each for each in TERMS if each is not curve or "curve" not in d.words])
        d.words.append(term.__name__)
        terms.append(term(d, f"w{k}"))
    sd_symbol, sd = d.pick(NOISES)(d)

    def roots(values):
        """Of the weights' prior, and of the mean's."""
        count = max(map(len, values.values()), default=1)
        parts = [(np.asarray(each.design(values)), each.root(values)) for each in terms]
        ends = np.cumsum([0, *(root.shape[-1] for _, root in parts)])
        L, A = np.zeros((count, ends[-1], ends[-1])), np.empty((count, d.n, ends[-1]))
        for (design, root), at in zip(parts, map(slice, ends, ends[1:]), strict=True):
            L[:, at, at], A[:, :, at] = root, design @ root
        return L, A

    A = roots(d.truth)[1][0]
    y = A @ d.rng.normal(size=A.shape[1]) + sd(d.truth)[0] * d.rng.normal(size=d.n)
    mean = sum(each.symbol for each in terms)
    pm.Deterministic("last", mean[-1])
    pm.Normal("y", mean, sd_symbol, observed=y)

    def given(values):
        """By the QR factor of [A/s, y/s; I, 0], whose last entry is the residual's length."""
        L, A = roots(values)
        count, _, size = A.shape
        s = np.broadcast_to(sd(values), (count, d.n))
        rows = np.zeros((count, d.n + size, size + 1))
        rows[:, : d.n, :-1], rows[:, : d.n, -1] = A / s[:, :, None], y / s
        rows[:, d.n :, :-1] = np.eye(size)
        R = np.linalg.qr(rows, mode="r")
        logs = -np.log(np.abs(R.diagonal(0, 1, 2)[:, :-1])).sum(axis=1) - R[:, -1, -1] ** 2 / 2
        logs -= np.log(np.sqrt(2 * np.pi) * s).sum(axis=1)
        R[~np.isfinite(logs)] = np.eye(size + 1)
        spread = np.hstack([A[:, -1:], L]) @ np.linalg.inv(R[:, :-1, :-1])
        return logs, np.matvec(spread, R[:, :-1, -1]), (spread**2).sum(axis=2)

    return ["last", *(each.name for each in terms)], given


class Outcome(NamedTuple):
    words: str
    """What the model holds."""
    kinked: bool
    """Whether its density has a kink or a step."""
    ratio: float = np.nan
    """The worst error over `.error`, less what the grid itself may be off by."""
    error: float = np.nan
    doubt: float = np.nan
    """The grid's own error."""
    quantile_error: float = np.nan
    raised: Exception | None = None


def outcome(seed):
    """Of `lb.exact` on one random model."""
    d = Draft(np.random.default_rng(seed))
    with pm.Model() as model, pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        weights, given = (not_gaussian if d.rng.random() < 0.12 else gaussian)(d)
    words = ", ".join([*d.words, f"unit {d.unit:g}"])
    kinked = any(axis.kinks for axis in d.axes)
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            posterior = lb.exact(model)
            table, evidence = posterior.summary(), posterior.log_evidence
    except Exception as error:
        return Outcome(words, kinked, raised=error)
    names = [*weights, *(axis.name for axis in d.axes)]
    table = table.loc[[row for name in names for row in table.index if row.split("[")[0] == name]]
    found = dense_grid.Answer(
        evidence, table["mean"].values, table["sd"].values, table.values[0, 2:]
    )
    for effort in (1, 4):  # the quick grid can miss a narrow mode or a thin tail
        truth, doubt = dense_grid.integrate(d.axes, given, effort)
        doubt += 1e-11  # the rounding in its QR factors
        ratio = max(truth.distance(found) - doubt, 0) / max(posterior.error, 1e-300)
        if ratio <= 1 and doubt < 1e-5:
            break
    ends = np.abs(found.ends - truth.ends).max() / truth.sd[0] if len(truth.ends) else np.nan
    return Outcome(words, kinked, ratio, posterior.error, doubt, ends)
