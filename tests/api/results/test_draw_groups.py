"""The groups that `Posterior.draw` adds, against SciPy's densities and the exact answers."""

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import linbayes as lb

X = np.random.default_rng(0).normal(size=(30, 2))
Y = X @ [1.0, -0.5] + np.random.default_rng(1).normal(size=30)
POSTERIOR = lb.Regression.from_arrays(X, Y, prior=lb.Isotropic(3), sigma=lb.HalfNormal(2)).exact()
FLAGS = "log_likelihood", "log_prior", "posterior_predictive", "prior_predictive"


def test_every_group():
    tree = POSTERIOR.draw(2000, chains=2, seed=0, **dict.fromkeys(FLAGS, True))
    assert set(tree.children) == {"posterior", "prior", "observed_data", *FLAGS}
    assert_array_equal(tree["posterior/w"], POSTERIOR.draw(2000, chains=2, seed=0)["posterior/w"])
    w, sigma = tree["posterior/w"].values, tree["posterior/sigma"].values
    assert_allclose(tree["log_likelihood/y"], stats.norm.logpdf(Y, w @ X.T, sigma[..., None]))
    assert_allclose(tree["log_prior/w"], stats.norm.logpdf(w, 0, 3).sum(axis=-1))
    assert_allclose(tree["log_prior/sigma"], stats.halfnorm.logpdf(sigma, scale=2))
    assert az.loo(tree).elpd == pytest.approx(POSTERIOR.loo().elpd, abs=0.2)

    normals = [tree["prior/w"].values / 3]
    for group in ("prior", "posterior"):
        errors = tree[f"{group}_predictive/y"].values - tree[f"{group}/w"].values @ X.T
        normals.append(errors / tree[f"{group}/sigma"].values[..., None])
    assert min(stats.kstest(z.ravel(), "norm").pvalue for z in normals) > 1e-3
    assert stats.kstest(tree["prior/sigma"].values.ravel() / 2, "halfnorm").pvalue > 1e-3


def test_only_what_is_asked_for():
    assert list(POSTERIOR.draw(5).children) == ["posterior"]
    assert list(POSTERIOR.draw(5, prior=True).children) == ["posterior", "prior"]
    with pytest.raises(ValueError, match="improper"):
        lb.Regression.from_arrays(X, Y, prior=lb.Flat()).exact().draw(5, prior=True)
