"""The front door: arguments, labels, printing and imports."""

import pickle
import subprocess
import sys
import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pytest
from brute_force import regression
from numpy.testing import assert_allclose
from scipy import stats

import linbayes as lb

X, y = regression(40, 3)
DATA = pd.DataFrame({"a": X[:, 1], "b": X[:, 2], "g": np.arange(40) % 4, "y": y})


def arrays(**arguments):
    return lb.Regression.from_arrays(X, y, **arguments)


def table(formula="y ~ a + b", **arguments):
    return lb.Regression(formula, DATA, **arguments)


MISTAKES = {
    "lengths differ": (lambda: lb.Regression.from_arrays(X, y[1:]), "39.*40"),
    "three dimensions": (lambda: lb.Regression.from_arrays(X[None], y), r"\(1, 40, 3\)"),
    "negative scale": (lambda: arrays(sigma=-1), "sigma must be positive"),
    "zero variance": (lambda: lb.Isotropic(alpha2=0), "alpha2 must be positive"),
    "sd and variance": (lambda: arrays(sigma=1, sigma2=1), "not both"),
    "no alpha": (lambda: lb.Isotropic(), "needs alpha"),
    "scale as text": (lambda: arrays(sigma="1"), "takes a number, a hyperprior"),
    "hyperprior as prior": (lambda: arrays(prior=lb.HalfNormal(1)), "prior takes"),
    "class as prior": (lambda: arrays(prior=lb.Flat), "prior takes"),
    "bad hyperprior": (lambda: lb.Gamma(1, -2), "beta must be positive"),
    "empty uniform": (lambda: lb.Uniform(2, 1), "lower < upper"),
    "unknown column": (lambda: table("y ~ c"), "'c'"),
    "empty table": (lambda: lb.Regression("y ~ a", DATA[:0]), "no .*rows"),
    "all missing": (lambda: lb.Regression.from_arrays(X, y * np.nan), "no usable rows"),
    "infinity": (lambda: lb.Regression.from_arrays(np.where(X < 0, np.inf, X), y), "inf"),
    "too large": (lambda: lb.Regression.from_arrays(X * 1e200, y), "Change its units"),
    "too few sds": (lambda: arrays(prior=lb.Gaussian(0, [1, 2])).exact(), "3 coefficients"),
    "unknown name": (lambda: table(prior=lb.Gaussian({"c": 1}, 1)).exact(), "names 'c'"),
    "missing name": (lambda: table(prior=lb.Gaussian(0, {"a": 1})).exact(), "no value for"),
    "indefinite": (lambda: arrays(prior=lb.Gaussian(cov=2 - np.eye(3))).exact(), "definite"),
    "dependent": (lambda: table("y ~ a + b + I(2*a)", prior=lb.Flat()).exact(), r"'a', 'I\(2"),
    "no groups": (lambda: table(group_sd=1), "no group term"),
    "unknown group": (lambda: table("y ~ (1|g)", group_sd={"h": 1}), "'h'.*'1|g'"),
    "ARD": (
        lambda: lb.Regression.from_arrays(
            *regression(80, 50), prior=lb.ARD(lb.HalfNormal(1))
        ).exact(),
        r"51 hyperparameters.*quadrature.*sample\(\)",
    ),
    "tolerance": (lambda: arrays().exact(tolerance=0), "tolerance must be positive"),
    "percent": (lambda: arrays().exact().quantile(95), "between 0 and 1"),
    "far quantile": (lambda: arrays().exact().quantile(1e-20), "1e-10"),
    "no draws": (lambda: arrays().exact().draw(0), "at least 1"),
    "new columns": (lambda: arrays().exact().predict(X[:, :2]), "3 columns"),
    "values for rows": (lambda: arrays().exact().predict(X).logpdf(y[:3]), "3 values.*40 rows"),
    "improper prior": (lambda: arrays(prior=lb.Flat()).prior_predictive(X), "improper"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(name):
    action, message = MISTAKES[name]
    with pytest.raises((ValueError, TypeError), match=message):
        action()


def test_a_model_prints_its_priors_in_the_units_of_the_data():
    text = repr(table("y ~ a + (1|g)"))
    assert f"Intercept (at the column means) ~ Normal({y.mean():.6g}, {2.5 * y.std():.6g})" in text
    assert f"a ~ Normal(0, {2.5 * y.std() / X[:, 1].std():.6g})" in text
    for scale in ("sigma", "tau[1|g]"):
        assert f"{scale} ~ Exponential(lam={1 / y.std():.6g})" in text
    assert "sigma² ~ InverseGamma(alpha=2, beta=1)" in repr(table(sigma2=lb.InverseGamma(2, 1)))


@pytest.mark.parametrize(
    "prior",
    [
        lb.Standardized(lb.HalfNormal(1)),
        lb.Isotropic(alpha2=4),
        lb.Gaussian(cov=np.eye(7)[:3, :3]),
        lb.Flat(),
        lb.Conjugate(0, 1),
        lb.GPrior(lb.InverseGamma(0.5, 20)),
    ],
    ids=repr,
)
def test_everything_prints_and_pickles(prior):
    posterior = table(prior=prior).exact()
    for shown in (posterior.model, posterior, posterior.summary(), posterior.predict(DATA)):
        assert repr(shown).splitlines()[0].split()[0] in shown._repr_html_()
    assert pickle.loads(pickle.dumps(posterior)).summary().equals(posterior.summary())


def test_a_name_stays_text():
    name = "<script>\x1b[2J"
    posterior = lb.Regression.from_arrays(DATA[["a"]].set_axis([name], axis=1), y).exact()
    for shown in (posterior.model, posterior, posterior.summary()):
        assert "\x1b" not in repr(shown)
        assert "<script>" not in shown._repr_html_()
        assert "&lt;script&gt;" in shown._repr_html_()


def test_results_are_labelled_as_arviz_labels_them():
    posterior = table("y ~ a + (0 + b|g) + (1|g)").exact()
    summary, sampled = posterior.summary(), az.summary(posterior.draw(200, chains=2, seed=0))
    assert list(summary.index) == list(sampled.index)
    assert list(summary.columns) == list(sampled.columns[:4])
    assert list(posterior.mean.tau.group) == ["b|g", "1|g"]
    assert list(posterior.summary(0.95).columns[2:]) == ["eti95_lb", "eti95_ub"]
    assert posterior.quantile([0.1, 0.9]).w.dims == ("quantile", "coef")
    ends = posterior.quantile([0, 1])
    assert (list(ends.sigma), list(ends.w[:, 0])) == ([0, np.inf], [-np.inf, np.inf])


def test_predictions_keep_the_rows_labels_and_take_weights():
    posterior = table(sigma=2).exact()
    new = DATA[:3].set_axis(["p", "q", "p"]).assign(precision=[1, 4, 16])
    mean_sd, noisy = (
        posterior.predict(new, noise=False).sd,
        posterior.predict(new, weights="precision"),
    )
    assert list(noisy.mean.obs) == list(noisy.summary().index) == ["p", "q", "p"]
    assert_allclose(noisy.sd**2 - mean_sd**2, [4, 1, 0.25])


def test_priors_go_by_name():
    names, cov = (
        ["Intercept", "a", "b"],
        np.eye(3) + np.diag([0.5, 0.2], 1) + np.diag([0.5, 0.2], -1),
    )
    labelled = pd.DataFrame(cov, names, names).iloc[::-1, [1, 0, 2]]
    by_name = table(prior=lb.Gaussian({"b": 2, "a": 1}, cov=labelled)).exact()
    assert by_name.summary().equals(table(prior=lb.Gaussian([0, 1, 2], cov=cov)).exact().summary())


def test_a_posterior_serves_as_the_next_prior():
    first = lb.Regression("y ~ a + b", DATA[:20], prior=lb.Isotropic(1), sigma=1).exact()
    prior = lb.Gaussian(first.mean.w, cov=first.cov)
    second = lb.Regression("y ~ a + b", DATA[20:], prior=prior, sigma=1).exact()
    whole = table(prior=lb.Isotropic(1), sigma=1).exact()
    assert_allclose(second.summary(), whole.summary())
    assert_allclose(first.log_evidence + second.log_evidence, whole.log_evidence)


def test_contrasts():
    posterior = table(prior=lb.Isotropic(1), sigma=1).exact()
    c = np.array([0, 1, -1])
    expected = stats.norm(c @ posterior.mean.w.values, np.sqrt(c @ posterior.cov.values @ c))
    for given in ({"a": 1, "b": -1}, c, [c], {"a − b": {"a": 1, "b": -1}}):
        contrast = posterior.contrast(given)
        assert_allclose(contrast.quantile(0.2), [expected.ppf(0.2)])
        assert_allclose(contrast.exceeds(expected.isf(1e-20)), [1e-20])


def test_the_summary_points_out_what_the_prior_determines():
    data = DATA.assign(tiny=DATA.b / 1e4)
    summary = lb.Regression("y ~ a + tiny", data, prior=lb.Isotropic(10)).exact().summary()
    assert repr(summary).endswith("The prior, more than the data, determines 'tiny'.")
    assert table().exact().summary().attrs["notes"] == []


def test_changing_a_result_changes_nothing_else():
    posterior = table().exact()
    before = posterior.summary(), posterior.cov
    for result in (posterior.mean.w, posterior.sd.w, posterior.cov):
        result.values[:] = 0
    assert posterior.summary().equals(before[0])
    assert posterior.cov.equals(before[1])


def test_an_exact_answer_loads_no_sampler_and_no_plotting():
    code = """if True:
        import sys, linbayes as lb
        data = {"x": range(40), "y": [k * k % 17 for k in range(40)], "g": list("aabc") * 10}
        for formula in ("y ~ x", "y ~ x + (1|g)", "y ~ s(x)"):
            posterior = lb.Regression(formula, data).exact()
            repr(posterior), posterior.mean, posterior.predict(data).summary(), posterior.draw(2)
        heavy = {"pymc", "pytensor", "nutpie", "numba", "arviz", "arviz_stats", "matplotlib"}
        print(sorted(heavy & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_tall_fit_copies_no_more_than_a_block(offset):
    X, y = regression(200_000, 30)
    X[:, 1:] += offset
    assert peak_bytes(lambda: lb.Regression.from_arrays(X, y).exact().summary()) < X.nbytes / 8


@pytest.mark.long
def test_a_wide_fit_forms_no_square_matrix():
    X, y = regression(20, 6000)

    def analysis():
        posterior = lb.Regression.from_arrays(X, y).exact()
        return posterior.summary(), posterior.predict(X).summary(), posterior.draw(10)

    assert peak_bytes(analysis) < 8 * 6000**2 / 8


def test_many_levels_form_no_indicator_matrix():
    rng = np.random.default_rng(0)
    g, x, effects = (
        rng.integers(5000, size=500_000),
        rng.normal(size=500_000),
        rng.normal(size=5000),
    )
    data = pd.DataFrame({"g": g, "x": x, "y": x + effects[g] + rng.normal(size=len(g))})
    found = []
    assert (
        peak_bytes(lambda: found.append(lb.Regression("y ~ x + (1|g)", data).exact().summary()))
        < 2**28
    )
    assert_allclose(
        found[0].loc[["w[x]", "sigma", "tau[1|g]"], "mean"], [1, 1, effects.std()], atol=0.01
    )


def test_values_with_the_rows_labels_in_another_order_are_refused():
    posterior, shuffled = table().exact(), DATA.sample(frac=1, random_state=0)
    prediction = posterior.predict(DATA)
    for pairing in (
        lambda: prediction.logpdf(shuffled.y),
        lambda: prediction.cdf(posterior.predict(shuffled).mean),
        lambda: posterior.predict(DATA, weights=shuffled.g + 1),
        lambda: lb.lecture.kl_divergence(prediction, posterior.predict(shuffled)),
    ):
        with pytest.raises(ValueError, match="in another order"):
            pairing()


def test_a_printed_estimate_resolves_its_sd():
    summary = lb.Regression("y ~ 1", DATA.assign(y=y + 1e7)).exact().summary()
    mean, sd, low, high = map(float, repr(summary).splitlines()[1].split()[1:])
    assert_allclose([mean, sd, low, high], summary.iloc[0], rtol=0, atol=sd / 10)


def test_groups_match_without_their_padding_and_unseen_ones_are_noted():
    posterior = lb.Regression("y ~ (1|g)", DATA.assign(g=DATA.g.astype(str) + " ")).exact()
    summary = posterior.predict({"g": ["1", "1 ", "9"]}).summary()
    assert summary.iloc[0].equals(summary.iloc[1])
    assert repr(summary).endswith("1 of the rows are in groups of (1|g) that the fit has not seen.")


def test_an_interaction_that_is_zero_throughout_follows_the_units():
    data, new = DATA.assign(a=DATA.a * (DATA.g != 3)), pd.DataFrame({"g": [3], "a": [1.0]})
    sds = [
        lb.Regression("y ~ C(g) * a", data.assign(a=data.a * unit))
        .exact()
        .predict(new.assign(a=unit))
        .sd
        for unit in (1, 1000)
    ]
    assert_allclose(*sds)
    with pytest.raises(ValueError, match="'x2' is constant"):
        lb.Regression.from_arrays(X * [1, 1, 0], y).exact()


def test_a_date_against_a_zoned_column_needs_its_offset():
    data = DATA.assign(t=pd.date_range("2020", periods=40, tz="Europe/Berlin"))
    with pytest.raises(ValueError, match="offset"):
        lb.Regression("y ~ I(t >= '2020-01-10')", data)
    found = lb.Regression("y ~ I(t >= '2020-01-10 00:00+01:00')", data).ols().coef
    assert_allclose(found, [y[:9].mean(), y[9:].mean() - y[:9].mean()])


@pytest.mark.parametrize(
    ("formula", "text", "message"),
    [
        ("y ~ x", "n,x,y\na,1,2\nb,2,4.5\nc,3,6\nTotal,6,12.5\nSource: us,,\n", r"skip=\[5\]"),
        ("y ~ C(x)", "x,y\n1.1,2\n1.10,4.5\n1.1,6\n1.10,9\n", "'1.1' and '1.10'"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(formula, text, message, tmp_path):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        lb.Regression(formula, tmp_path / "data.csv")


def test_xarray_keeps_the_order_of_levels():
    data = DATA.assign(g=pd.Categorical(DATA.g.astype(str), list("3210"), ordered=True))
    assert lb.Regression("y ~ g", data.to_xarray()).coef_names[1:] == ("g[T.2]", "g[T.1]", "g[T.0]")


def test_probabilities_at_infinity_and_of_a_constant():
    posterior = table().exact()
    assert_allclose(posterior.predict(DATA).cdf(np.inf), 1)
    zero = posterior.contrast([0, 0, 0])
    assert_allclose([zero.cdf(0), zero.exceeds(0), zero.cdf(-1)], [[1], [0], [0]], atol=1e-12)
