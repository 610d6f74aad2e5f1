"""``y ~ x + offset(z)`` against the fit of y − z."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb
from linbayes.cli import main

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=40), "z": RNG.normal(50, 9, 40), "g": [*"abcd"] * 10})
DATA["y"] = 1 + 2 * DATA.x + DATA.z + RNG.normal(size=40)
NEW = pd.DataFrame({"x": [0.0, 1.0, 2.0], "z": [100.0, -5.0, np.nan], "g": ["a", "b", "a"]})
MODEL = lb.Regression("y ~ x + offset(z)", DATA)
TWIN = lb.Regression("I(y - z) ~ x", DATA)

PREDICTORS = {
    "exact": lambda model: model.exact().predict,
    "prior": lambda model: model.prior_predictive,
    "ols": lambda model: model.ols().predict,
    "map": lambda model: model.map().predict,
    "evidence": lambda model: model.evidence_framework().predict,
    "draws": lambda model: model.from_draws(TWIN.exact().draw(200, seed=0)).predict,
}


@pytest.mark.parametrize("kind", PREDICTORS)
def test_every_prediction_adds_the_offset_back_and_can_be_pickled(kind):
    twin, z = PREDICTORS[kind](TWIN)(NEW), NEW.z.to_numpy()
    ours = PREDICTORS[kind](MODEL)(NEW)
    for found in (pickle.loads(pickle.dumps(ours)), ours, pickle.loads(pickle.dumps(ours))):
        assert_allclose(found.mean, twin.mean + z)
        assert_allclose(found.sd, twin.sd + 0 * z)
        assert_allclose(found.quantile([0.1, 0.9]), twin.quantile([0.1, 0.9]) + z)
        for name in ("cdf", "exceeds", "logpdf"):
            assert_allclose(getattr(found, name)(z + 2), getattr(twin, name)(2.0) + 0 * z)


def test_entropy_divergence_and_monte_carlo_error_ignore_the_offset():
    def measures(model):
        exact, sampled = (PREDICTORS[kind](model)(NEW[:2]) for kind in ("exact", "draws"))
        divergence = lb.lecture.kl_divergence(exact, sampled)
        return lb.lecture.entropy(exact), divergence, sampled.mcse

    assert_allclose(measures(MODEL), measures(TWIN), rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "twin"),
    [
        ("y ~ offset(z) + x + offset(-2 * x**2)", "I(y - z + 2 * x**2) ~ x"),
        ("y ~ offset(center(z)) + x - 1", "I(y - center(z)) ~ 0 + x"),
        ("y ~ offset(z)", "I(y - z) ~ 1"),
        ("y ~ x + offset(3)", "I(y - 3) ~ x"),
        ("y ~ . + offset(z)", "I(y - z) ~ x + g"),
        ("y ~ (1|g) + offset(z) + z", "I(y - z) ~ z + (1|g)"),
    ],
)
def test_offsets_are_expressions_that_add(formula, twin):
    ours, expected = (lb.Regression(text, DATA).exact().summary() for text in (formula, twin))
    assert_allclose(ours, expected, atol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x - offset(z)",
        "y ~ x:offset(z)",
        "y ~ offset(z) * x",
        "y ~ I(2 * offset(z))",
        "y ~ (0 + offset(z)|g)",
        "offset(y) ~ x",
    ],
)
def test_an_offset_can_only_be_added(formula):
    with pytest.raises(ValueError, match="can only be added"):
        lb.Regression(formula, DATA)


def test_a_date_as_an_offset_shares_the_origin_of_the_response():
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(40), "D")
    table = DATA.assign(start=start, end=start + pd.to_timedelta(DATA.z, "D"))
    fit = lb.Regression("end ~ 0 + z + offset(start)", table).ols()
    assert_allclose(fit.coef, 1)


def test_streams_dask_and_updates_agree_with_one_table():
    parts = [DATA[:15], DATA[15:]]
    for model in (
        lb.Regression(MODEL.formula, parts),
        lb.Regression(MODEL.formula, dd.from_pandas(DATA, npartitions=3)),
        lb.Regression(MODEL.formula, parts[0]).update(parts[1]),
    ):
        assert_allclose(model.exact().predict(parts).mean, MODEL.exact().predict(DATA).mean)
        assert_allclose(model.exact().loo().elpd_i, TWIN.exact().loo().elpd_i)


@pytest.mark.parametrize("rows", [False, True])
def test_a_saved_fit_predicts_and_compares_with_one_that_has_no_offset(rows, tmp_path):
    MODEL.exact().save(tmp_path / "fit.nc", rows=rows)
    loaded, plain = lb.load(tmp_path / "fit.nc"), lb.Regression("y ~ x", DATA)
    assert_allclose(loaded.predict(NEW).mean, MODEL.exact().predict(NEW).mean)
    table = lb.compare({"offset": loaded, "plain": plain})
    assert table.log_evidence["offset"] == pytest.approx(TWIN.exact().log_evidence)
    assert ("could be checked" in repr(table)) != rows
    with pytest.raises(ValueError, match="different responses"):
        lb.compare({"offset": loaded, "remainder": TWIN})


def test_a_large_offset_does_not_make_another_response():
    models = {f: lb.Regression(f, DATA) for f in ("y ~ x", "y ~ x + offset(1e6 * z)")}
    assert lb.compare(models).index[0] == "y ~ x"


def test_draws_come_with_the_response_itself():
    draws = MODEL.sample(200, chains=1, seed=0, log_likelihood=True, posterior_predictive=True)
    w, sigma = (draws["posterior"][name].to_numpy()[0] for name in ("w", "sigma"))
    means = w[:, :1] + w[:, 1:] * DATA.x.to_numpy() + DATA.z.to_numpy()
    assert_allclose(draws["observed_data"]["y"], DATA.y)
    assert_allclose(
        draws["log_likelihood"]["y"][0], stats.norm(means, sigma[:, None]).logpdf(DATA.y)
    )
    scores = (draws["posterior_predictive"]["y"].to_numpy()[0] - means) / sigma[:, None]
    assert_allclose([scores.mean(), scores.std()], [0, 1], atol=0.05)


def test_the_pymc_model_observes_the_response_about_a_mean_with_the_offset():
    model = MODEL.to_pymc(likelihood=False)
    assert_allclose(model["y_observed"].get_value(), DATA.y)
    mu = model["mu"].eval({model["w"]: np.array([1.0, 2.0])}, mode="FAST_COMPILE")
    assert_allclose(mu, 1 + 2 * DATA.x + DATA.z)


def test_calibration_is_that_of_the_remainder():
    def ranks(model):
        def sampler(simulated):
            return simulated.exact().draw(50, chains=2, seed=0)

        return lb.calibrate(model, 3, sampler=sampler, seed=0, progress=False).ranks

    assert_allclose(ranks(MODEL), ranks(TWIN))


def test_the_command_adds_the_offset_back(tmp_path):
    fit, new, out = (str(tmp_path / name) for name in ("fit.nc", "new.csv", "out.csv"))
    MODEL.exact().save(fit)
    NEW.to_csv(new, index=False)
    assert CliRunner().invoke(main, ["predict", fit, new, "-o", out]).exit_code == 0
    assert_allclose(pd.read_csv(out)["mean"], MODEL.exact().predict(NEW).mean)
