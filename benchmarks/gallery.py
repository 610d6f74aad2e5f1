"""Twenty models in the manner of PyMC's gallery and of posteriordb, on simulated data.

They were written before any was timed. `own_model.py` times them.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special

MODELS = {}


def model(write):
    MODELS[write.__name__] = write
    return write


def build(name):
    with pm.Model() as built:
        MODELS[name](np.random.default_rng(0))
    return built


def scan(step, **arguments):
    return pytensor.scan(step, **arguments, return_updates=False)


@model
def eight_schools(rng):
    se = rng.uniform(9, 18, 8)
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
    pm.Normal("y", theta, se, observed=rng.normal(rng.normal(8, 5, 8), se))


@model
def test_scores(rng):
    school, iq = rng.random(434) < 0.8, rng.normal(100, 15, 434)
    X = np.column_stack([np.ones(434), school, iq, school * iq])
    y = rng.normal(X @ [-11, 51, 1, -0.5], 18)
    pm.Normal("y", X @ pm.Flat("beta", shape=4), pm.HalfCauchy("sigma", 2.5), observed=y)


@model
def radon(rng):
    county = rng.choice(85, 919, p=rng.dirichlet(np.ones(85)))
    floor, uranium = rng.random(919) < 0.2, rng.normal(0, 0.4, 85)
    level, drop = rng.normal(1.5 + 0.7 * uranium, 0.15), rng.normal(-0.65, 0.3, 85)
    y = rng.normal(level[county] + drop[county] * floor, 0.73)
    gamma = pm.Normal("gamma", 0, 10, shape=2)
    a = gamma[0] + gamma[1] * uranium + pm.Exponential("sd_a", 1) * pm.Normal("z_a", shape=85)
    b = pm.Normal("b", 0, 10) + pm.Exponential("sd_b", 1) * pm.Normal("z_b", shape=85)
    pm.Normal("y", a[county] + b[county] * floor, pm.Exponential("sigma", 1), observed=y)


@model
def wells(rng):
    distance, arsenic = rng.gamma(2, 0.25, 3020), rng.lognormal(0.3, 0.6, 3020)
    years = rng.integers(0, 17, 3020) / 4
    X = np.column_stack([distance, arsenic, distance * arsenic, years])
    y = rng.random(3020) < special.expit(-0.3 + X @ [-0.6, 0.55, -0.15, 0.17])
    eta = pm.Normal("alpha", 0, 2.5) + X @ pm.Normal("beta", 0, 2.5, shape=4)
    pm.Bernoulli("switched", logit_p=eta, observed=y)


@model
def marketing_mix(rng):
    weeks, lags = np.arange(156), np.arange(8)
    spend = rng.random((156, 3)) * (rng.random((156, 3)) < [0.9, 0.4, 0.6])
    lagged = np.stack([np.pad(spend, ((lag, 0), (0, 0)))[:156] for lag in lags])
    angle = 2 * np.pi * np.outer(weeks / 52, [1, 2])
    waves = np.column_stack([np.sin(angle), np.cos(angle)])

    def response(xp, decay, rate, size):
        weights = decay ** lags[:, None, None]
        adstock = (weights * lagged).sum(0) / weights.sum(0)
        return (size * (1 - xp.exp(-rate * adstock)) / (1 + xp.exp(-rate * adstock))).sum(1)

    media = response(np, np.array([0.4, 0.2, 0.6]), np.array([4, 3, 2]), np.array([3, 2, 1.5]))
    y = rng.normal(2 + weeks / 156 + waves @ [0.3, 0.1, -0.2, 0] + media, 0.25)
    decay, rate = pm.Beta("decay", 1, 3, shape=3), pm.Gamma("rate", 3, 1, shape=3)
    media = response(pt, decay, rate, pm.HalfNormal("size", 2, shape=3))
    season = waves @ pm.Normal("season", 0, pm.HalfNormal("season_sd", 0.5), shape=4)
    base = pm.Normal("intercept", 0, 3) + pm.Normal("trend", 0, 2) * weeks / 156
    pm.Normal("sales", base + season + media, pm.HalfNormal("sigma", 1), observed=y)


@model
def league_table(rng):
    home, away = np.tile(np.nonzero(1 - np.eye(6)), 2)

    def log_rates(intercept, advantage, attack, defence):
        attack, defence = attack - attack.mean(), defence - defence.mean()
        at_home = intercept + advantage + attack[home] + defence[away]
        return at_home, intercept + attack[away] + defence[home]

    points = rng.poisson(np.exp(log_rates(2.9, 0.2, *rng.normal(0, 0.25, (2, 6)))))
    attack = pm.Normal("attack", 0, pm.HalfNormal("sd_attack", 2), shape=6)
    defence = pm.Normal("defence", 0, pm.HalfNormal("sd_defence", 2), shape=6)
    rates = log_rates(pm.Normal("intercept", 3, 1), pm.Normal("home", 0, 1), attack, defence)
    pm.Poisson("home_points", pt.exp(rates[0]), observed=points[0])
    pm.Poisson("away_points", pt.exp(rates[1]), observed=points[1])


@model
def arma(rng):
    shocks, y = rng.normal(0, 0.5, 200), np.zeros(200)
    for t in range(1, 200):
        y[t] = 0.1 + 0.7 * y[t - 1] + 0.3 * shocks[t - 1] + shocks[t]
    mu, sigma = pm.Normal("mu", 0, 10), pm.HalfCauchy("sigma", 2.5)
    phi, theta = pm.Normal("phi", 0, 2), pm.Normal("theta", 0, 2)
    first = y[0] - (mu + phi * mu)
    errors = scan(
        lambda now, before, error, mu, phi, theta: now - (mu + phi * before + theta * error),
        sequences=[pt.as_tensor(y[1:]), pt.as_tensor(y[:-1])],
        outputs_info=[first],
        non_sequences=[mu, phi, theta],
    )
    pm.Potential("y", pm.logp(pm.Normal.dist(0, sigma), pt.concatenate([first[None], errors])))


@model
def garch(rng):
    y, variance = np.zeros(200), 1.0
    for t in range(200):
        y[t] = rng.normal(5, np.sqrt(variance))
        variance = 1 + 0.5 * (y[t] - 5) ** 2 + 0.3 * variance
    mu, omega = pm.Normal("mu", 0, 10), pm.HalfNormal("omega", 5)
    alpha = pm.Uniform("alpha", 0, 1)
    beta = pm.Uniform("beta", 0, 1 - alpha)
    variances = scan(
        lambda square, variance, omega, alpha, beta: omega + alpha * square + beta * variance,
        sequences=[(y[:-1] - mu) ** 2],
        outputs_info=[pt.ones(())],
        non_sequences=[omega, alpha, beta],
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([[1.0], variances])), observed=y)


@model
def hidden_markov(rng):
    states = np.cumsum(rng.random(200) < 0.15) % 2
    y = rng.normal(3.0 * states, 1)
    moves = pm.Dirichlet("moves", np.ones((2, 2)))
    ordered = pm.distributions.transforms.ordered
    mu = pm.Normal("mu", [0, 3], 2, transform=ordered, initval=np.array([0.0, 3.0]))
    emissions = pm.logp(pm.Normal.dist(mu, pm.HalfNormal("sigma", 2)), y[:, None])
    forward = scan(
        lambda emission, before, moves: pt.logsumexp(before[:, None] + moves, axis=0) + emission,
        sequences=[emissions[1:]],
        outputs_info=[np.log(0.5) + emissions[0]],
        non_sequences=[pt.log(moves)],
    )
    pm.Potential("y", pt.logsumexp(forward[-1]))


@model
def state_space(rng):
    level = np.zeros(150)
    for t in range(1, 150):
        level[t] = rng.normal(0.85 * level[t - 1], 0.5)
    y = rng.normal(2 + level, 0.5)
    rho, tau = pm.Uniform("rho", -1, 1), pm.HalfNormal("tau", 1)
    level = scan(
        lambda shock, before, rho: rho * before + shock,
        sequences=[tau * pm.Normal("shocks", shape=150)],
        outputs_info=[pt.zeros(())],
        non_sequences=[rho],
    )
    mean = pm.Normal("mu", 0, 5) + pm.Deterministic("level", level)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)


@model
def mixture(rng):
    y = rng.normal(np.where(rng.random(1000) < 0.6, -2.7, 2.9), 1)
    ordered = pm.distributions.transforms.ordered
    mu = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=np.array([-1.0, 1.0]))
    sigma = pm.HalfNormal("sigma", 2, shape=2)
    pm.NormalMixture("y", pm.Dirichlet("w", np.full(2, 5.0)), mu, sigma, observed=y)


@model
def survival(rng):
    X = np.column_stack([np.ones(300), rng.random(300) < 0.5, rng.normal(size=300)])
    times, ends = np.exp(X @ [2, 0.5, -0.3]) * rng.weibull(1.5, 300), rng.uniform(5, 25, 300)
    scale = pt.exp(X @ pm.Normal("beta", 0, 5, shape=3))
    lifetime = pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale)
    pm.Censored("time", lifetime, lower=None, upper=ends, observed=np.minimum(times, ends))


@model
def sneezes(rng):
    alcohol, untreated = rng.random((2, 1000)) < 0.5
    X = np.column_stack([np.ones(1000), alcohol, untreated, alcohol * untreated])
    y = rng.poisson(rng.gamma(10, np.exp(X @ [0, 1.1, 1.8, 0.7]) / 10))
    mean = pt.exp(X @ pm.Normal("beta", 0, 5, shape=4))
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Exponential("alpha", 0.5), observed=y)


@model
def ratings(rng):
    X = rng.normal(size=(500, 3))
    y = np.searchsorted([-2, -0.5, 0.7, 2.2], X @ [0.8, -0.5, 0.2] + rng.logistic(size=500))
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", 0, 3, shape=4, transform=ordered, initval=np.linspace(-2, 2, 4))
    eta = X @ pm.Normal("beta", 0, 1, shape=3)
    pm.OrderedLogistic("y", eta=eta, cutpoints=cuts, observed=y, compute_p=False)


@model
def dugongs(rng):
    age = np.sort(rng.uniform(1, 32, 27))
    y = rng.normal(2.65 - 0.97 * 0.87**age, 0.1)
    gap = pm.Normal("beta", 0, 1000) * pm.Uniform("rate", 0.5, 1) ** age
    precision = pm.Gamma("precision", 1e-3, 1e-3)
    pm.Normal("length", pm.Normal("alpha", 0, 1000) - gap, tau=precision, observed=y)


@model
def putting(rng):
    feet = np.geomspace(0.3, 75, 31)
    tries = (200_000 / (1 + feet)).astype(int)

    def chance(cdf, angle_sd, distance_sd):
        aimed = 2 * cdf(np.arcsin(0.107 / feet) / angle_sd) - 1
        return aimed * (cdf(2 / (feet + 1) / distance_sd) - cdf(-1 / (feet + 1) / distance_sd))

    truth = chance(special.ndtr, 0.018, 0.08)
    y = rng.binomial(tries, truth) / tries + rng.normal(0, 0.003, 31)
    p = chance(pm.math.invprobit, pm.HalfNormal("angle_sd"), pm.HalfNormal("distance_sd"))
    pm.Normal("y", p, pt.sqrt(p * (1 - p) / tries + pm.HalfNormal("extra") ** 2), observed=y)


@model
def disasters(rng):
    years = np.arange(1851, 1962)
    y = rng.poisson(np.where(years < 1890, 3.1, 0.9))
    late = pm.math.sigmoid(years - pm.Uniform("change", 1851, 1961))
    rate = (1 - late) * pm.Exponential("early", 1) + late * pm.Exponential("late", 1)
    pm.Poisson("y", rate, observed=y)


@model
def carbon_dioxide(rng):
    t = np.arange(96) / 12
    y = rng.normal(0.3 * t + 0.4 * np.sin(t) - 1.2 + 0.5 * np.sin(2 * np.pi * t), 0.1)
    trend = pm.gp.cov.ExpQuad(1, pm.Gamma("trend_length", 4, 1))
    season = pm.gp.cov.Periodic(1, 1.0, pm.Gamma("season_length", 4, 3))
    kernel = pm.HalfNormal("trend", 2) ** 2 * trend + pm.HalfNormal("season", 1) ** 2 * season
    noise = pm.HalfNormal("sigma", 0.5)
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", t[:, None], y, noise)


@model
def batting(rng):
    hits = rng.binomial(45, rng.beta(27, 73, 18))
    phi, kappa = pm.Uniform("phi", 0, 1), pt.exp(pm.Exponential("log_kappa", 1.5))
    theta = pm.Beta("theta", phi * kappa, (1 - phi) * kappa, shape=18)
    pm.Binomial("hits", 45, theta, observed=hits)


@model
def two_groups(rng):
    group = np.repeat([0, 1], [47, 42])
    y = np.array([101.5, 100.5])[group] + np.array([2, 1.1])[group] * rng.standard_t(2, 89)
    mean = pm.Normal("mean", y.mean(), 2 * y.std(), shape=2)
    sd, nu = pm.Uniform("sd", 0.1, 10, shape=2), 1 + pm.Exponential("nu_less_one", 1 / 29)
    pm.Deterministic("effect", (mean[0] - mean[1]) / pt.sqrt((sd**2).mean()))
    pm.StudentT("y", nu=nu, mu=mean[group], sigma=sd[group], observed=y)
