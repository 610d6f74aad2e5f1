"""The scikit-learn estimator, against scikit-learn's own checks and against dense algebra."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from brute_force import Dense, regression, rule, standardized
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import linbayes as lb


@parametrize_with_checks([lb.BayesianRegressor(), lb.BayesianRegressor(fit_intercept=False)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def test_the_default_learns_alpha_and_sigma():
    X, y = regression(25, 3)
    rules = [rule(stats.halfcauchy(), 1e-3, 1e4, 150), rule(stats.expon(scale=y.std()), 0.1, 4, 60)]
    dense = Dense(
        X, y, lambda alpha, sigma: (standardized(X, y, alpha)[1], sigma), rules,
        mean=standardized(X, y)[0],
    )  # fmt: skip
    estimator = lb.BayesianRegressor().fit(X[:, 1:], y)
    assert_allclose([estimator.intercept_, *estimator.coef_], dense.mean, rtol=1e-6)
    expected = [dense.moments(row, dense.sigmas**2) for row in X[:4]]
    assert_allclose(np.transpose(estimator.predict(X[:4, 1:], return_std=True)), expected, 1e-6)


def test_known_scales_give_ridge_with_fractional_weights():
    X, y = regression(40, 5, intercept=False)
    weights = np.linspace(0, 1.5, 40)
    ours = lb.BayesianRegressor(lb.Isotropic(0.2), sigma=0.6, fit_intercept=False)
    ridge = Ridge(alpha=9, fit_intercept=False).fit(X, y, weights)
    assert_allclose(ours.fit(X, y, weights).coef_, ridge.coef_)
    assert ours.intercept_ == 0


@pytest.mark.parametrize("shape", [(3000, 8), (9, 7), (8, 7), (7, 7), (6, 30)])
@pytest.mark.parametrize("prior", [lb.Standardized(lb.HalfNormal(1)), lb.Isotropic(2)])
def test_it_is_the_regression_with_a_column_of_ones(shape, prior):
    X, y = regression(*shape, intercept=False)
    counts = np.resize([1, 2, 1, 3], len(y)) if len(y) > 100 else None
    expected = lb.Regression.from_arrays(with_ones(X), y, prior=prior, counts=counts).exact()
    estimator = lb.BayesianRegressor(prior).fit(X, y, counts)
    assert_allclose(estimator.posterior_.summary(), expected.summary(), rtol=1e-7)
    prediction = expected.predict(with_ones(X + 1))
    assert_allclose(estimator.predict(X + 1, True), [prediction.mean, prediction.sd], rtol=1e-7)


def test_partial_fit_equals_fit_and_keeps_no_rows():
    X, y = regression(3000, 4, intercept=False)
    X[:100, 2] = 7.0  # constant at first
    weights, estimator = np.linspace(0.5, 2, 3000), lb.BayesianRegressor()
    for rows in np.split(np.arange(3000), [1, 2, 50, 1000]):
        estimator.partial_fit(X[rows], y[rows], weights[rows])
        if rows[-1] == 49:
            assert estimator.coef_[2] == 0
    whole = lb.BayesianRegressor().fit(X, y, weights)
    assert_allclose(estimator.predict(X, True), whole.predict(X, True), rtol=1e-8)
    assert len(pickle.dumps(estimator)) < 3000
    assert_allclose(estimator.fit(X[-50:], y[-50:]).coef_, whole.fit(X[-50:], y[-50:]).coef_)


def test_a_refused_batch_changes_nothing():
    X, y = regression(30, 2, intercept=False)
    estimator = lb.BayesianRegressor().fit(X, y)
    before = estimator.coef_
    with pytest.raises(ValueError, match="NaN"):
        estimator.partial_fit([[1, 2], [np.nan, 3]], [1, 2])
    assert_array_equal(estimator.coef_, before)


def test_constant_features_change_nothing():
    X, y = regression(30, 2, intercept=False)
    padded = np.column_stack([np.ones(30), X[:, 0], np.full(30, 0.1), X[:, 1], np.zeros(30)])
    ours, plain = lb.BayesianRegressor().fit(padded, y), lb.BayesianRegressor().fit(X, y)
    assert_allclose(ours.coef_, [0, plain.coef_[0], 0, plain.coef_[1], 0])
    assert_allclose(ours.predict(padded, True), plain.predict(X, True))
    assert_allclose(lb.BayesianRegressor().fit(padded[:, :1], y).intercept_, y.mean())


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_response_without_noise(fit_intercept):
    X, _ = regression(50, 3, intercept=False)
    estimator = lb.BayesianRegressor(fit_intercept=fit_intercept).fit(X, X @ [1, -2, 3])
    assert_allclose(estimator.coef_, [1, -2, 3], rtol=1e-9)
    assert estimator.predict(X, return_std=True)[1].max() < 1e-4


def test_a_constant_response():
    X, _ = regression(20, 3, intercept=False)
    with pytest.warns(UserWarning, match="y is constant"):
        estimator = lb.BayesianRegressor().fit(X, np.full(20, 3.0))
    assert_allclose(estimator.predict(X + 5), 3)
    through_origin = lb.BayesianRegressor(fit_intercept=False)
    with pytest.warns(UserWarning, match="y is constant"):
        through_origin.fit(with_ones(X), np.full(20, 3.0))
    assert_allclose(through_origin.coef_, [3, 0, 0, 0], atol=1e-9)
    # No line through the origin fits it, which leaves an ordinary fit.
    expected = lb.Regression.from_arrays(X, [3] * 20, prior=lb.Standardized(lb.HalfCauchy(1)))
    assert_allclose(through_origin.fit(X, np.full(20, 3.0)).coef_, expected.exact().mean.w)


def test_pipelines_and_trapezoides():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), PolynomialFeatures(1), lb.BayesianRegressor())
    grid = {"bayesianregressor__prior": [lb.Standardized(1e-4), None]}
    search = GridSearchCV(pipeline, grid, error_score="raise").fit(X, y)
    assert search.best_params_ == {"bayesianregressor__prior": None}
    assert search.best_score_ == pytest.approx(cross_val_score(BayesianRidge(), X, y).mean(), 0.01)
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    assert_allclose(
        copy.predict(X, return_std=True), search.best_estimator_.predict(X, return_std=True)
    )


def test_the_posterior_has_the_features_names_and_can_be_saved(tmp_path):
    X, y = regression(30, 2, intercept=False)
    estimator = lb.BayesianRegressor().fit(pd.DataFrame(X, columns=["a", "b"]), y)
    estimator.posterior_.save(tmp_path / "fit.nc")
    mean = lb.load(tmp_path / "fit.nc").mean["w"]
    assert_array_equal(
        mean.sel(coef=["a", "b", "Intercept"]), [*estimator.coef_, estimator.intercept_]
    )


def test_without_scikit_learn_the_message_names_the_extra():
    script = (
        "import sys; sys.modules['sklearn'] = None; import linbayes; linbayes.BayesianRegressor"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "linbayes[sklearn]" in done.stderr.splitlines()[-1]
