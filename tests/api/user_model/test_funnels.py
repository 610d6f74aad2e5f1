"""Centred effects under a likelihood that is not Gaussian."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import linbayes as lb
from linbayes.analytic.user_model.recentring import without_funnels
from linbayes.models.pymc.reading.model import read

HITS, TRIES = np.array([9, 12, 7, 14, 10]), 30
COUNTS = np.array([8, 6, 9, 7, 4, 10])


def built(write):
    with pm.Model() as model:
        write()
    return model


def assert_moments(posterior, name, weights, means, variances=0.0):
    """`means` and `variances` are the variable's at each point of a grid, which comes first."""
    mean = weights @ means
    sd = np.sqrt(weights @ ((means - mean) ** 2 + variances))
    assert (np.abs(posterior.mean[name].values - mean) < posterior.error * sd).all()
    assert (np.abs(posterior.sd[name].values - sd) < posterior.error * sd).all()


def midpoints(*axes):
    """Of a grid's cells, flattened; and the log of a cell's volume."""
    middles = (np.linspace(low, high, 2 * count + 1)[1::2] for low, high, count in axes)
    volume = np.prod([(high - low) / count for low, high, count in axes])
    return *(each.ravel() for each in np.meshgrid(*middles)), np.log(volume)


def beta_binomial(kappa):
    phi = pm.Uniform("phi")
    theta = pm.Beta("theta", phi * kappa, (1 - phi) * kappa, shape=len(HITS))
    pm.Binomial("y", TRIES, theta, observed=HITS)


@pytest.fixture(scope="module")
def batting():
    """Its κ is the exp of an exp, and so passes 1e90 within four units of its mode."""
    posterior = lb.exact(built(lambda: beta_binomial(pt.exp(pm.Exponential("log_kappa", 1.5)))))
    phi, log_kappa, log_cell = midpoints((0, 1, 150), (0, 20, 400))
    a, b = (np.exp(log_kappa)[:, None] * share[:, None] for share in (phi, 1 - phi))
    logs = stats.betabinom.logpmf(HITS, TRIES, a, b).sum(axis=1) + log_cell
    logs += stats.expon.logpdf(log_kappa, scale=1 / 1.5)
    return posterior, logs, phi, log_kappa, stats.beta(a + HITS, b + TRIES - HITS)


def test_a_beta_binomial_has_its_closed_form(batting):
    posterior, logs, phi, log_kappa, theta = batting
    weights = special.softmax(logs)
    assert abs(posterior.log_evidence - special.logsumexp(logs)) < posterior.error
    assert_moments(posterior, "phi", weights, phi)
    assert_moments(posterior, "log_kappa", weights, log_kappa)
    assert_moments(posterior, "theta", weights, theta.mean(), theta.var())


def test_the_verdict_sees_whether_draws_enter_the_neck(batting):
    posterior, logs, phi, log_kappa, _ = batting

    def draws(weights):
        rng = np.random.default_rng(0)
        at = rng.choice(len(weights), (4, 1000), p=weights / weights.sum())
        share = phi[at] + rng.uniform(-0.5, 0.5, at.shape) / 150
        log_size = log_kappa[at] + rng.uniform(-0.5, 0.5, at.shape) / 20
        a, b = (np.exp(log_size)[..., None] * each[..., None] for each in (share, 1 - share))
        theta = rng.beta(a + HITS, b + TRIES - HITS)
        return {"phi": share, "log_kappa": log_size, "theta": theta}

    weights = special.softmax(logs)
    assert lb.validate(right := draws(weights), posterior).verdict == "pass"
    assert lb.validate(draws(weights * (log_kappa < 4.5)), posterior).verdict == "fail"
    # Without a parent, the effects cannot be recentred, and so are not judged.
    assert lb.validate({k: right[k] for k in ("phi", "theta")}, posterior).verdict == "pass"


@pytest.mark.long
def test_each_player_is_left_out_as_in_the_closed_form(batting):
    posterior, logs, phi, log_kappa, _ = batting
    kappa = np.exp(log_kappa)
    own = stats.betabinom.logpmf(HITS[:, None], TRIES, phi * kappa, (1 - phi) * kappa)
    expected = special.logsumexp(logs) - special.logsumexp(logs - own, axis=1)
    assert posterior.loo().elpd_i.values == pytest.approx(expected, abs=0.02)


def test_normal_effects_on_the_logit_agree_with_quadrature():
    def write():
        u = pm.Normal("u", pm.Normal("mu", 0, 1), pm.HalfNormal("tau", 0.5), shape=len(HITS))
        pm.Binomial("y", TRIES, logit_p=u, observed=HITS)

    mu, tau, log_cell = midpoints((-3.5, 2.5, 80), (0, 2.5, 60))
    z, log_step = midpoints((-7, 7, 140))
    u = mu[:, None] + tau[:, None] * z
    joint = stats.binom.pmf(HITS[:, None, None], TRIES, special.expit(u)) * stats.norm.pdf(z)
    mass, first, second = ((joint * u**power).sum(axis=2).T for power in range(3))
    logs = (np.log(mass) + log_step).sum(axis=1) + log_cell
    logs += stats.norm.logpdf(mu) + stats.halfnorm.logpdf(tau, 0, 0.5)
    posterior, weights = lb.exact(built(write)), special.softmax(logs)
    assert abs(posterior.log_evidence - special.logsumexp(logs)) < posterior.error
    assert_moments(posterior, "tau", weights, tau)
    assert_moments(posterior, "u", weights, first / mass, second / mass - (first / mass) ** 2)


def test_gamma_rates_have_their_closed_form():
    def write():
        rates = pm.Gamma("rates", pm.Exponential("a", 0.2), pm.Exponential("b", 1), shape=6)
        pm.Poisson("y", rates, observed=COUNTS)

    log_a, log_b, log_cell = midpoints((-5, 5.5, 150), (-9, 4, 200))
    a, b = np.exp(log_a), np.exp(log_b)
    logs = stats.nbinom.logpmf(COUNTS[:, None], a, b / (1 + b)).sum(axis=0) + log_cell
    logs += stats.expon.logpdf(a, scale=5) + stats.expon.logpdf(b) + log_a + log_b
    posterior, weights = lb.exact(built(write)), special.softmax(logs)
    rates = stats.gamma(a[:, None] + COUNTS, scale=1 / (1 + b[:, None]))
    assert abs(posterior.log_evidence - special.logsumexp(logs)) < posterior.error
    assert_moments(posterior, "rates", weights, rates.mean(), rates.var())


def nested(tau):
    regions = pm.Normal("regions", 2, pm.HalfNormal("between", 0.3), shape=3)
    return pm.Normal("u", regions[np.arange(6) // 2], tau)


def nested_by_offsets(tau):
    regions = 2 + pm.HalfNormal("between", 0.3) * pm.Normal("regions", shape=3)
    return regions[np.arange(6) // 2] + tau * pm.Normal("u", shape=6)


#: Six log rates from their scale: centred, and then not.
TWINS = {
    "a zero sum": (
        lambda tau: pm.Normal("a", 2) + pm.ZeroSumNormal("u", tau, shape=6),
        lambda tau: pm.Normal("a", 2) + tau * pm.ZeroSumNormal("u", shape=6),
    ),
    "Student t": (
        lambda tau: pm.StudentT("u", 6, mu=2, sigma=tau, shape=6),
        lambda tau: 2 + tau * pm.StudentT("u", 6, shape=6),
    ),
    "a log-normal matrix": (
        lambda tau: pt.log(pm.LogNormal("u", 2, tau * np.array([1, 2, 3]), shape=(2, 3))).ravel(),
        lambda tau: 2 + tau * np.tile([1, 2, 3], 2) * pm.Normal("u", shape=6),
    ),
    "nested": (nested, nested_by_offsets),
}


def counts(log_rates, tau=lambda: pm.HalfNormal("tau", 0.3)):
    return built(lambda: pm.Poisson("y", pt.exp(log_rates(tau())), observed=COUNTS))


@pytest.mark.long
@pytest.mark.parametrize("kind", TWINS)
def test_centred_effects_have_the_posterior_of_their_offsets(kind):
    first, second = (lb.exact(counts(each)) for each in TWINS[kind])
    error, sd = first.error + second.error, second.sd["tau"]
    assert abs(first.log_evidence - second.log_evidence) < error
    assert abs(first.mean["tau"] - second.mean["tau"]) < error * sd
    assert abs(first.sd["tau"] - sd) < error * sd


@pytest.mark.parametrize("kind", TWINS)
def test_a_recentring_is_a_change_of_variables(kind):
    reading = without_funnels(read(counts(TWINS[kind][0]), 50))
    assert len(reading.recentrings) == 1 + (kind == "nested")
    size = reading.n_others
    for v in reading.start + np.random.default_rng(0).normal(size=(5, 1, size)):
        packed, log_jacobian = reading.packed(v)
        steps = 1e-6 * np.eye(size)
        slopes = (reading.packed(v + steps)[0] - reading.packed(v - steps)[0]) / 2e-6
        assert log_jacobian == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-6)
        assert reading.unpacked(packed) == pytest.approx(v, abs=1e-9)


@pytest.mark.long
def test_a_moment_that_is_lost_in_the_neck_is_infinite():
    posterior = lb.exact(built(lambda: beta_binomial(pm.Pareto("kappa", 1.5, 1))))
    assert np.isfinite(posterior.mean["kappa"])
    assert posterior.sd["kappa"] == np.inf


@pytest.mark.parametrize("power", [1, 2])
def test_a_neck_with_infinite_mass_is_an_error(power):
    def tau():
        pm.Potential("prior", -power * pt.log(tau := pm.HalfFlat("tau")))
        return tau

    with pytest.raises(ValueError, match=r"improper.*tau goes to 0"):
        lb.exact(counts(lambda tau: pm.Normal("u", 2, tau, shape=6), tau))
