"""Simulation-based calibration passes what is right and catches planted mistakes."""

from functools import partial
from itertools import cycle

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytest
from brute_force import regression
from pymc.distributions import transforms
from scipy import signal

import linbayes as lb

calibrate = partial(lb.calibrate, seed=0, progress=False, level=0.001)
KNOWN = lb.Regression.from_arrays(*regression(15, 2), prior=lb.Isotropic(1), sigma=1)


def distorted(change):
    """A sampler of the known model whose standardised draws go through `change`."""
    rng = np.random.default_rng(0)

    def sampler(model):
        posterior = model.exact()
        z = change(rng.normal(size=(1, 600, 2)))
        return {"w": posterior.mean["w"].values + z @ np.linalg.cholesky(posterior.cov.values).T}

    return sampler


@pytest.mark.long
def test_default_priors_weights_counts_and_groups_are_held_and_pass():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=12), "y": rng.normal(size=12), "g": [*"abc"] * 4})
    model = lb.Regression(
        "y ~ x + (1|g)", table, group_sd=1, weights=rng.uniform(0.1, 9, 12), counts=[1, 4] * 6
    )
    seen = []

    def sampler(simulated):
        seen.append(simulated)
        return simulated.exact().draw(200, seed=rng)

    result = calibrate(model, 150, sampler=sampler)
    assert str(result).splitlines()[-1] == "verdict: pass"
    assert result.ranks.shape == (150, 7)
    assert result.table["coverage_90"].between(0.8, 0.98).all()
    assert seen[0].n_rows == 30
    assert str(seen[0]).splitlines()[1:] == str(model).splitlines()[1:]
    spread = [
        float(each.prior_predictive(table[:1], weights=1).sd[0]) for each in (model, *seen[:2])
    ]
    assert spread == pytest.approx([spread[0]] * 3)


@pytest.mark.long
def test_a_sticky_but_correct_sampler_passes():
    def sticky(z):
        z[:, 1:] *= np.sqrt(1 - 0.8**2)
        return signal.lfilter([1], [1, -0.8], z, axis=1)

    assert calibrate(KNOWN, 300, sampler=distorted(sticky)).verdict == "pass"


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda z: z * 0.6, "too narrow"), (lambda z: np.add(z, [0.7, 0]), "w[x0] are too high")],
)
def test_planted_mistakes_are_named(change, message):
    result = calibrate(KNOWN, 200, sampler=distorted(change))
    assert result.verdict == "fail"
    assert message in result.reason


def test_a_sampler_that_ignores_the_data_is_caught_by_the_likelihood():
    import matplotlib.pyplot as plt

    rng = np.random.default_rng(0)
    result = calibrate(KNOWN, 60, sampler=lambda _: {"w": rng.normal(size=(1, 300, 2))})
    assert result.reason.startswith("The draws of log likelihood are too low")
    plt.switch_backend("Agg")
    assert result.plot().axes[0].get_title() == "log likelihood"
    plt.close("all")


def test_too_little_is_inconclusive():
    assert calibrate(KNOWN, 20, sampler=distorted(lambda z: z)).verdict == "inconclusive"
    assert calibrate(KNOWN, 60, sampler=distorted(lambda z: z[:, :8])).verdict == "inconclusive"


@pytest.mark.long
def test_our_sampler_of_many_scales_passes_and_shows_progress(capsys):
    prior = lb.ARD(lb.LogNormal(-0.5, 0.7))
    model = lb.Regression.from_arrays(*regression(20, 4), prior=prior, sigma2=lb.Gamma(4, 4))
    result = calibrate(model, 150, draws=200, progress=True)
    assert result.verdict == "pass", result
    assert "150/150" in capsys.readouterr().err


def student(scale_of):
    base = lb.Regression.from_arrays(
        *regression(15, 2), prior=lb.Isotropic(1), sigma=lb.LogNormal(-1, 0.3)
    )
    with base.to_pymc(likelihood=False) as model:
        noise = scale_of(model["sigma"])
        pm.StudentT("y", nu=4, mu=model["mu"], sigma=noise, observed=model["y_observed"])
    return model


@pytest.mark.long
def test_an_extended_model_compiles_once_and_a_mistake_in_it_is_caught(monkeypatch):
    compiles, compile_model = [], nutpie.compile_pymc_model

    def counted(*args, **options):
        compiles.append(args)
        return compile_model(*args, **options)

    monkeypatch.setattr(nutpie, "compile_pymc_model", counted)
    model = student(lambda noise: noise)
    observed = model.rvs_to_values[model["y"]]
    result = calibrate(model, 150, draws=200)
    assert result.verdict == "pass", result
    assert list(result.table.index) == ["sigma", "w[x0]", "w[x1]", "log likelihood"]
    assert len(compiles) == 1
    assert model.rvs_to_values[model["y"]] is observed

    result = calibrate(model, 30, draws=200, simulate_from=student(lambda noise: noise**0.5))
    assert "The draws of sigma are too high" in result.reason


def test_what_cannot_be_calibrated():
    with pytest.raises(ValueError, match="improper"):
        calibrate(lb.suite.problem("heavy_tails").model)
    with pytest.raises(TypeError, match="not a Posterior"):
        calibrate(KNOWN.exact())
    with pytest.raises(ValueError, match=r"lack 'w\[x1\]'"):
        calibrate(KNOWN, sampler=lambda _: {"x0": np.ones((1, 9))})
    with pytest.raises(ValueError, match="NaN or infinity in simulation 1"):
        calibrate(KNOWN, sampler=distorted(lambda z: z * np.nan))
    with pytest.raises(ValueError, match="simulate_from is for a PyMC model"):
        calibrate(KNOWN, simulate_from=KNOWN)
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("m"), observed=[1.0])
    with pytest.raises(ValueError, match="improper"):
        calibrate(flat)
    with pytest.raises(ValueError, match="lacks 'm'"):
        calibrate(flat, simulate_from=student(abs))
    with flat:
        pm.Potential("extra", -(flat["m"] ** 2))
    with pytest.raises(ValueError, match=r"Potential \('extra'\)"):
        calibrate(flat)


def test_blunt_tests_are_inconclusive():
    result = calibrate(KNOWN, 50, sampler=distorted(lambda z: z))
    assert result.verdict == "inconclusive"
    assert "could have missed a mean off by 0." in result.reason


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        (lambda draws: draws | {"diverging": np.eye(1, 600) > 0}, "50 of 150 fits diverged"),
        (lambda draws: {"w": draws["w"][:, :8]}, "50 of 150 fits had under 10"),
    ],
)
def test_trouble_in_a_third_of_the_fits_is_inconclusive(trouble, message):
    correct, troubled = distorted(lambda z: z), cycle([True, False, False])
    result = calibrate(
        KNOWN, 150, sampler=lambda m: (trouble if next(troubled) else dict)(correct(m))
    )
    assert result.verdict == "inconclusive"
    assert message in result.reason


@pytest.mark.parametrize(
    "transform",
    [transforms.ordered, transforms.log, transforms.Interval(-1, 1)],
    ids=lambda t: t.name,
)
def test_a_constraint_that_only_the_fit_obeys_is_refused(transform):
    with pm.Model() as model:
        m = pm.Normal("m", shape=2, transform=transform, initval=[0.1, 0.5])
        pm.Normal("y", m, observed=[0.0, 1.0])
    with pytest.raises(ValueError, match=f"m cannot be simulated: its transform .{transform.name}"):
        calibrate(model)


@pytest.mark.long
def test_initial_values_and_an_ordered_model_with_its_own_simulator():
    with pm.Model() as model:
        s = pm.LogNormal("s", 0, 0.3, initval="prior")
        m = pm.Normal("m", shape=2, transform=transforms.ordered, initval=np.array([-1.0, 1.0]))
        pm.Normal("y", m, s, observed=[0.0, 1.0])
    with pm.Model() as source:
        m = pm.Deterministic("m", pm.Normal("unsorted", shape=2).sort())
        pm.Normal("y", m, pm.LogNormal("s", 0, 0.3), observed=[0.0, 1.0])
    result = calibrate(model, 150, draws=200, simulate_from=source)
    assert result.verdict == "pass", result
    assert model.rvs_to_initial_values[s] == "prior"
