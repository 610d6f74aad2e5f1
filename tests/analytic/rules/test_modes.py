"""The search for modes: on densities whose modes are known, and on panels by N × N algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import REFERENCE, needs_reference
from scipy import optimize
from scipy.special import logsumexp

import linbayes as lb
from linbayes.analytic.rules.ascent import Ascent
from linbayes.analytic.rules.failure import NotConvergedError
from linbayes.analytic.rules.modes import MAX_MODES, Region, find_modes


def search(log_density, start, reach=10.0):
    start = np.array([start], dtype=float)
    size = start.shape[1]
    lines = [np.linspace(-reach, reach, 33)] * size
    region = Region(list("abcdefgh")[:size], start, lambda _: lines, [-np.eye(size)])
    return find_modes(Ascent(log_density, np.zeros(size, dtype=bool)), region).peaks


@pytest.mark.parametrize("size", [1, 3, 12])
def test_a_climb_finds_a_narrow_ridge_and_its_covariance(size):
    rng = np.random.default_rng(size)
    root = np.linalg.qr(rng.normal(size=(size, size)))[0] * np.geomspace(1e-5, 1, size)
    top, whitening = rng.normal(size=size), np.linalg.inv(root)
    ascent = Ascent(
        lambda x: -(((x - top) @ whitening.T) ** 2).sum(axis=1) / 2, np.zeros(size, bool)
    )
    (peak,) = ascent.peaks(rng.normal(size=(3, size)))
    assert np.linalg.norm(whitening @ (peak.position - top)) < 0.05
    assert_allclose(np.linalg.svd(whitening @ peak.root)[1], 1, rtol=0.01)


def test_a_climb_leaves_a_saddle():
    modes = search(lambda x: -((x[:, 0] * x[:, 1] - 4) ** 2) - (x**2).sum(axis=1) / 8, [0, 0])
    side = np.sqrt(4 - 1 / 8)
    assert_allclose(
        sorted(m.position.tolist() for m in modes), [[-side] * 2, [side] * 2], atol=0.05
    )


def test_a_kink_has_its_true_width():
    (mode,) = search(lambda x: -np.abs(x[:, 0] - 1) / 0.3, [4])
    assert abs(mode.position[0] - 1) < 0.01
    assert 0.15 < mode.sds[0] < 0.9


def ripples(lead):
    return lambda x: logsumexp(
        [10 * np.cos(20 * x[:, 0]) - (x[:, 0] / 8) ** 8, lead - ((x[:, 0] - 3.3) / 0.04) ** 2 / 2],
        0,
    )


def test_modes_with_no_mass_do_not_count():
    (mode,) = search(ripples(60.0), [0])
    assert mode.position[0] == pytest.approx(3.3, abs=0.01)


def test_too_many_modes_are_an_error():
    with pytest.raises(
        NotConvergedError, match=f"more than {MAX_MODES} modes, which differ in 'a'"
    ):
        search(ripples(10.0), [0])


def test_a_light_mode_counts_if_it_is_far_enough_to_move_a_variance():
    def pair(x):
        return logsumexp([-((x[:, 0] / 1e-3) ** 2) / 2, -26 - (x[:, 0] - 9) ** 2 / 2], 0)

    assert_allclose([mode.position[0] for mode in search(pair, [0])], [0, 9], atol=0.05)


def panel(seed, groups=15):
    rng = np.random.default_rng(seed)
    g, year = np.repeat(np.arange(groups), 20), np.tile(np.arange(2000.0, 2020), groups)
    a, b = rng.normal(size=(2, groups))
    y = a[g] + b[g] * (year - 2009.5) + 0.3 * rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "year": year, "y": y})


def restricted_likelihood(data, logs):
    """Of y ~ year + (year||g), up to a constant, from the 20 × 20 covariance of one group."""
    tau_a, tau_b, sigma = np.exp(logs)
    year = data.year.to_numpy()[:20]
    root = np.column_stack([np.full(20, tau_a), tau_b * year, sigma * np.eye(20)])
    R = np.linalg.qr(root.T, mode="r")
    X = np.linalg.solve(R.T, np.column_stack([np.ones(20), year - year.mean()]))
    Y = np.linalg.solve(R.T, data.y.to_numpy().reshape(-1, 20).T)
    residuals = Y - X @ np.linalg.lstsq(X, Y.mean(axis=1))[0][:, None]
    log_volume = Y.shape[1] * np.log(np.abs(R.diagonal())).sum() + np.linalg.slogdet(X.T @ X)[1] / 2
    return -log_volume - (residuals**2).sum() / 2


@pytest.mark.parametrize("seed", range(3))
def test_every_route_finds_the_mode_where_effects_cancel(seed):
    data, formula = panel(seed), "y ~ year + (year||g)"
    model = lb.Regression(formula, data, prior=lb.Flat(), group_sd=lb.HalfCauchy(5))
    best = optimize.minimize(
        lambda logs: -restricted_likelihood(data, logs),
        np.log([2000, 1, 0.3]),
        method="Nelder-Mead",
    )
    fit = model.evidence_framework()
    found = np.log([*fit.mean["tau"].values, fit.mean["sigma"].item()])
    assert restricted_likelihood(data, found) >= -best.fun - 1e-6
    for result in (model.exact(), model.map(), lb.Regression(formula, data).exact()):
        assert result.mean["sigma"].item() == pytest.approx(np.exp(best.x[2]), rel=0.02)


@pytest.mark.parametrize("groups", [15, 60])
def test_the_same_mode_is_found_with_a_known_sigma_and_at_any_size(groups):
    model = lb.Regression(
        "y ~ year + (year||g)",
        panel(0, groups),
        prior=lb.Flat(),
        group_sd=lb.HalfCauchy(5),
        sigma=0.3,
    )
    assert_allclose(model.exact().mean["tau"], [2009.5, 1], rtol=0.3)


@needs_reference
def test_gapminder():
    data = pd.read_csv(REFERENCE / "r" / "gapminder-americas.csv")
    formula, s = "lifeExp ~ year + (year||country)", data.lifeExp.std(ddof=0)
    rates = {"1|country": 1 / s, "year|country": data.year.std(ddof=0) / s}
    not_widened = {
        "prior": lb.Whitened(intercept=lb.Normal(data.lifeExp.mean(), 2.5 * s)),
        "group_sd": {term: lb.Exponential(rate) for term, rate in rates.items()},
    }
    narrow = lb.Regression(formula, data, **not_widened).exact()
    assert narrow.log_evidence == pytest.approx(-728.0, abs=0.05)
    for posterior in (narrow, lb.Regression(formula, data).exact()):
        assert posterior.mean["sigma"].item() == pytest.approx(1.22, abs=0.01)


@pytest.mark.long
@needs_reference
def test_more_smooth_weights_than_rows_are_proper():
    data = pd.read_csv(REFERENCE / "r" / "mtcars.csv")
    posterior = lb.Regression("mpg ~ s(wt) + s(hp) + s(disp) + s(qsec)", data).exact()
    assert 1.8 < posterior.mean["sigma"].item() < 2.4
