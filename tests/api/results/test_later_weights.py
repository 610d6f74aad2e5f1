"""After a fit with weights, no later row silently gets weight 1."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import linbayes as lb
from linbayes.cli import main

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=30), "w": RNG.uniform(9e3, 11e3, 30)})
DATA["y"] = DATA.x + RNG.normal(size=30) / np.sqrt(DATA.w)

BY_COLUMN = [
    lb.Regression("y ~ x", DATA, weights="w"),
    lb.Regression.from_arrays(DATA, "y", weights="w"),
]
BY_ARRAY = [
    lb.Regression("y ~ x", DATA, weights=DATA.w),
    lb.Regression("y ~ x", DATA, weights=np.tile([0.5, 2.0], 15)),
    lb.Regression("y ~ x", DATA).update(DATA, weights=DATA.w),
    lb.Regression.from_arrays(DATA[["x", "y"]], "y", weights=DATA.w),
]


def predictors(model):
    draws = model.from_draws(model.exact().draw(100, seed=0))
    fits = [model.exact(), model.ols(), model.map(), model.evidence_framework(), draws]
    return [model.prior_predictive, *(fit.predict for fit in fits)]


@pytest.mark.parametrize("model", BY_COLUMN)
def test_predictions_use_the_column_of_the_fit(model):
    for predict in predictors(model):
        assert_allclose(predict(DATA).sd, predict(DATA[["x"]], weights=DATA.w).sd)
        assert_allclose(predict(DATA, weights=4).sd, predict(DATA.assign(w=4)).sd)
    assert model.exact().predict(DATA).sd.max() < 0.02


@pytest.mark.parametrize("model", BY_COLUMN + BY_ARRAY)
def test_noise_without_a_weight_is_an_error(model):
    for predict in predictors(model):
        with pytest.raises(ValueError, match=r"Pass weights=.*noise=False"):
            predict(DATA[["x"]])
        assert_allclose(predict(DATA[["x"]], noise=False).mean, predict(DATA, weights=1).mean)


def test_a_missing_weight_gives_nan_and_a_zero_one_names_its_row():
    posterior, new = BY_COLUMN[0].exact(), {"x": [np.nan, 1, 2], "w": [1, np.nan, 5]}
    expected = posterior.predict({"x": 2}, weights=5).sd.item()
    assert_allclose(posterior.predict(new).sd, [np.nan, np.nan, expected])
    with pytest.raises(ValueError, match="row 1 has 0"):
        posterior.predict({"x": [1, 2], "w": [1, 0]})


@pytest.mark.parametrize("model", BY_ARRAY)
@pytest.mark.parametrize("rows", [False, True])
def test_an_update_needs_weights_also_after_saving(model, rows, tmp_path):
    model.exact().save(tmp_path / "fit.nc", rows=rows)
    for each in (model, lb.load(tmp_path / "fit.nc").model):
        with pytest.raises(ValueError, match="fitted with weights"):
            each.update(DATA)
        with pytest.raises(ValueError, match="fitted with weights"):
            each.exact().predict(DATA)
        assert each.update(DATA, weights="w").n_rows == model.n_rows + 30


@pytest.mark.parametrize("flag", ["False", 0, None])
def test_a_flag_must_be_a_boolean(flag, tmp_path):
    model = lb.Regression("y ~ x", DATA)
    calls = [
        *(lambda predict=predict: predict(DATA, noise=flag) for predict in predictors(model)),
        lambda: model.exact().save(tmp_path / "fit.nc", rows=flag),
        lambda: model.to_pymc(likelihood=flag),
        lambda: model.sample(log_likelihood=flag),
        lambda: model.sample(log_prior=flag),
        lambda: model.sample(posterior_predictive=flag),
        lambda: model.sample(progress="False"),
        lambda: lb.compare({"a": model}, loo=flag),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="must be True or False"):
            call()


def test_the_command_reads_the_column_of_the_fit(tmp_path):
    fit, new, out = (str(tmp_path / name) for name in ("fit.nc", "new.csv", "out.csv"))
    BY_COLUMN[0].exact().save(fit)
    DATA.to_csv(new, index=False)
    assert CliRunner().invoke(main, ["predict", fit, new, "-o", out]).exit_code == 0
    assert_allclose(pd.read_csv(out)["sd"], BY_COLUMN[0].exact().predict(DATA).sd)
    DATA[["x"]].to_csv(new, index=False)
    assert "fitted with weights" in CliRunner().invoke(main, ["predict", fit, new]).output


def test_approximations_are_compared_at_the_given_weights():
    table = lb.lecture.compare_approximations(BY_ARRAY[0], DATA, weights=1e4, seed=0)
    assert table.equals(lb.lecture.compare_approximations(BY_COLUMN[0], DATA.assign(w=1e4), seed=0))
