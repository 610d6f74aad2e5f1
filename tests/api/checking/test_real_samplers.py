"""Other people's samplers, on models written by hand.

These seeds cannot pin the draws across versions, so the level is strict enough for a chance failure
to be out of the question.
"""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import linbayes as lb

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 3))
Y = X @ [1.0, -1.0, 0.5] + rng.normal(size=30)
POSTERIOR = lb.Regression.from_arrays(
    X, Y, prior=lb.Isotropic(lb.LogNormal(0, 0.5)), sigma2=lb.InverseGamma(3, 2)
).exact()
NAMES = {"beta": "w", "spread": "alpha", "noise": "sigma2"}
QUIET = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}

assert_matches = partial(lb.assert_matches, level=1e-4)


@pytest.fixture(scope="module")
def by_hand():
    with pm.Model() as model:
        spread, noise = pm.LogNormal("spread", 0, 0.5), pm.InverseGamma("noise", 3, 2)
        beta = pm.Normal("beta", 0, spread, shape=3)
        pm.Normal("y", X @ beta, noise**0.5, observed=Y)
    return model


@pytest.mark.long
@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
def test_nuts_passes_and_fails_against_another_model(by_hand, sampler, tmp_path):
    draws = pm.sample(1500, tune=400, nuts_sampler=sampler, model=by_hand, **QUIET)
    draws.to_netcdf(tmp_path / "draws.nc")
    assert_matches(tmp_path / "draws.nc", POSTERIOR, names=NAMES)
    other = lb.Regression.from_arrays(
        X, Y, prior=lb.Isotropic(alpha2=lb.LogNormal(0, 0.5)), sigma2=lb.InverseGamma(3, 2)
    )
    report = lb.validate(draws, other, names=NAMES)
    assert (report.verdict, report.divergences) == ("fail", 0)
    assert "alpha" in report.reason


@pytest.mark.long
def test_metropolis_passes_once_it_has_run_for_long_enough(by_hand):
    with by_hand:
        draws = pm.sample(6000, step=pm.Metropolis(), **QUIET)
    assert_matches(draws, POSTERIOR, names=NAMES)
    short = draws["posterior"].to_dataset().isel(draw=slice(400))
    assert lb.validate(short, POSTERIOR, names=NAMES, level=1e-4).verdict == "inconclusive"


@pytest.mark.long
def test_smc_passes_and_finds_our_evidence(by_hand):
    draws = pm.sample_smc(1500, model=by_hand, **QUIET)
    assert_matches(draws, POSTERIOR, names=NAMES)
    stages = np.ravel(draws["sample_stats"]["log_marginal_likelihood"].values.tolist())
    evidence = stages[np.isfinite(stages)]
    assert len(evidence) == 2
    assert evidence.mean() == pytest.approx(POSTERIOR.log_evidence, abs=0.25)


@pytest.mark.long
def test_bambi_with_matching_priors_needs_no_names():
    import bambi as bmb

    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=60), "kind": list("abc") * 20})
    table["site"] = np.repeat([10, 9, 8, 7, 6], 12)
    table["y"] = table.x + np.repeat(rng.normal(size=5), 12) + rng.normal(size=60)
    formula, normal = "y ~ x + kind + (1|site)", bmb.Prior("Normal", mu=0, sigma=1)
    scale = bmb.Prior("LogNormal", mu=0, sigma=0.4)
    priors = dict.fromkeys(["Intercept", "x", "kind"], normal)
    priors |= {"sigma": scale, "1|site": bmb.Prior("Normal", mu=0, sigma=scale)}
    draws = bmb.Model(formula, table, priors=priors, center_predictors=False).fit(2500, **QUIET)
    ours = lb.LogNormal(0, 0.4)
    model = lb.Regression(formula, table, prior=lb.Isotropic(1), sigma=ours, group_sd=ours)
    report = lb.validate(draws, model, level=1e-4)
    assert report.verdict == "pass", report
    assert list(report.table.index) == list(model.exact().summary().index)


def test_emcee_passes_on_the_target():
    import emcee

    target = POSTERIOR.target()
    start = target.start + 0.1 * np.random.default_rng(0).normal(size=(20, target.dim))
    sampler = emcee.EnsembleSampler(
        20, target.dim, target.logp, moves=emcee.moves.DEMove(), vectorize=True
    )
    sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(0).get_state()), 1500)
    assert_matches(target.to_draws(sampler.get_chain(discard=200).swapaxes(0, 1)), POSTERIOR)
