"""The verdict on draws that are right, and on draws that are wrong in a known way."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from brute_force import regression
from numpy.testing import assert_allclose
from scipy import signal, stats

import linbayes as lb


def classical(rows, columns, seed=0):
    """The posterior under flat priors, and independent draws from its textbook form."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    y = X.sum(axis=1) + rng.normal(size=rows)
    mean, rss = np.linalg.lstsq(X, y)[:2]
    sigma = np.sqrt(rss / rng.chisquare(rows - columns, (4, 1000)))
    unit = rng.multivariate_normal(0 * mean, np.linalg.inv(X.T @ X), (4, 1000))
    posterior = lb.Regression.from_arrays(X, y, prior=lb.Flat(), sigma=lb.Jeffreys()).exact()
    return posterior, {"w": mean + sigma[..., None] * unit, "sigma": sigma}


def arrays(tree):
    return {name: values.values for name, values in tree["posterior"].data_vars.items()}


def fails(draws, posterior, pattern):
    report = lb.validate(draws, posterior)
    assert report.verdict == "fail"
    assert str(report).splitlines()[-1] == "verdict: fail"
    found = re.search(pattern, report.reason)
    assert found, report.reason
    return [float(number) for number in found.groups()]


@pytest.mark.parametrize(("rows", "columns"), [(100, 1), (100, 10), (4, 3), (260, 200)])
def test_textbook_draws_pass(rows, columns):
    posterior, draws = classical(rows, columns)
    report = lb.validate(draws, posterior)
    assert report.verdict == "pass"
    assert str(report).splitlines()[-1] == "verdict: pass"
    shift, spread = map(float, re.findall(r"less than ([\d.]+)", report.reason))
    # What one test of that many would catch, were the draws known to be independent.
    ideal = (stats.norm.isf(0.01 / 2 / (columns + 1)) + stats.norm.isf(0.05)) / np.sqrt(4000)
    assert ideal < shift < 2 * ideal
    assert ideal < np.sqrt(2) * spread / 100 < 3 * ideal


def grouped_table(n=60):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=n), "g": np.arange(n) % 6, "h": np.arange(n) % 5})
    table["y"] = table.x + rng.normal(size=6)[table.g] + rng.normal(size=n)
    return table


MODELS = {
    "default": lambda: lb.Regression.from_arrays(*regression(30, 4)),
    "known": lambda: lb.Regression.from_arrays(*regression(30, 1), prior=lb.Isotropic(1), sigma=1),
    "wide": lambda: lb.Regression.from_arrays(
        *regression(5, 9), prior=lb.Isotropic(lb.Gamma(3, 3))
    ),
    "g": lambda: lb.Regression.from_arrays(
        *regression(30, 4), prior=lb.GPrior(lb.InverseGamma(0.5, 15))
    ),
    "bounded": lambda: lb.Regression.from_arrays(
        *regression(12, 3), prior=lb.Isotropic(lb.Uniform(0.2, 0.8)), sigma2=lb.Uniform(0.1, 0.4)
    ),
    "groups": lambda: lb.Regression("y ~ x + (1|g) + (1|h)", grouped_table()),
}


@pytest.mark.parametrize("name", MODELS)
def test_exact_draws_pass_whole_and_in_part(name):
    model = MODELS[name]()
    draws = model.exact().draw(800, chains=2, seed=0)["posterior"].to_dataset()
    parts = [draws, draws[["w"]].isel(coef=slice(3)), draws.isel(coef=slice(-2, None))]
    if len(draws) > 1:
        parts.append(draws.drop_vars("w"))
    for part in parts:
        lb.assert_matches(part, model, level=0.001)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_shifted_mean_is_named_with_its_size(sign):
    posterior, draws = classical(100, 10)
    draws["w"][..., 3] += sign * 0.2 * float(posterior.sd.w[3])
    way = "high" if sign > 0 else "low"
    (size,) = fails(draws, posterior, rf"^The mean of w\[x3\] is too {way} by ([\d.]+) sd")
    assert size == pytest.approx(0.2, abs=0.05)


def test_a_gross_shift_is_called_a_shift():
    posterior, draws = classical(100, 2)
    fails(
        draws | {"w": draws["w"] + [0, 50]}, posterior, r"^The mean of w\[x1\] is too high by over"
    )


@pytest.mark.parametrize(("factor", "way"), [(1.1, "wide"), (0.9, "narrow")])
def test_a_wrong_sd_is_named_with_its_size(factor, way):
    posterior, draws = classical(100, 10)
    mean = float(posterior.mean.w[7])
    draws["w"][..., 7] = mean + factor * (draws["w"][..., 7] - mean)
    (size,) = fails(draws, posterior, rf"^The spread of w\[x7\] is (\d+)% too {way}")
    assert size == pytest.approx(10, abs=4)


def test_clipped_tails_fail_even_with_the_variance_restored():
    posterior, draws = classical(1000, 10)
    mean, sd = posterior.mean.w.values, posterior.sd.w.values
    clipped = ((draws["w"] - mean) / sd).clip(-2.2, 2.2)
    fails(draws | {"w": mean + sd * clipped / clipped.std()}, posterior, "tails of w.* too light")


def test_skew_fails_with_the_mean_and_sd_right():
    posterior, _ = classical(1000, 1)
    skewed = (np.random.default_rng(0).gamma(25, size=(4, 1000, 1)) - 25) / 5
    w = posterior.mean.w.values + posterior.sd.w.values * skewed
    (size,) = fails({"w": w}, posterior, r"lean to the right, with ([\d.]+) of")
    assert size == pytest.approx(0.4, abs=0.12)


def test_dropped_correlations_fail_with_or_without_the_scales():
    posterior, draws = classical(100, 2)
    w = np.random.default_rng(0).permuted(draws["w"], axis=1)
    sampled, exact = fails(
        draws | {"w": w}, posterior, r"it is (\S+) in the draws and should be (\S+)"
    )
    assert sampled == pytest.approx(0, abs=0.05)
    assert exact == pytest.approx(np.corrcoef(draws["w"].reshape(-1, 2).T)[0, 1], abs=0.04)
    fails({"w": w}, posterior, r"narrow direction of w\[x0\] and w\[x1\] is \d+% too wide")


def test_weights_that_ignore_sigma_fail_whole_and_in_part():
    posterior, draws = classical(12, 3)
    sigma = np.random.default_rng(0).permuted(draws["sigma"], axis=1)
    fails(draws | {"sigma": sigma}, posterior, "do not follow sigma")
    fails({"x1": draws["w"][..., 1], "sigma": sigma}, posterior, "do not follow sigma")


def test_scales_drawn_apart_fail():
    posterior = lb.suite.problem("two_modes")
    draws = arrays(posterior.draw(1000, chains=2, seed=0))
    apart = {"alpha": draws["alpha"], "sigma": draws["sigma"][::-1]}
    fails(apart, posterior, "correlation of alpha and sigma is too high")


def test_a_missed_mode_fails_though_the_chains_agree():
    posterior = lb.suite.problem("two_modes")
    draws = arrays(posterior.draw(6000, seed=0))
    kept = np.flatnonzero(draws["alpha"][0] < 0.5)[:4000].reshape(4, 1000)
    report = lb.validate({name: values[0, kept] for name, values in draws.items()}, posterior)
    assert report.verdict == "fail"
    assert report.table["r_hat"].max() < 1.01


def test_draws_of_a_slightly_different_model_fail():
    X, y = regression(20, 4)
    ours, theirs = (
        lb.Regression.from_arrays(X, y, **{name: lb.InverseGamma(3, 2)}).exact()
        for name in ("sigma2", "sigma")
    )
    fails(theirs.draw(1000, chains=4, seed=0), ours, "mean of sigma")


def test_one_draw_left_over_from_warm_up_fails():
    posterior, draws = classical(100, 2)
    draws["w"][0, 0, 1] += 20 * float(posterior.sd.w[1])
    fails(draws, posterior, r"A draw of w\[x1\] lies at least .* warm-up")


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        ((1, 5), np.nan, "sigma is NaN or infinite in 1 of 4,000 draws"),
        ((1, 5), np.inf, "sigma is NaN or infinite in 1 of 4,000 draws"),
        ((1, 5), 0.0, "sigma is outside its hyperprior's support in 1 of"),
        ((1, 5), 1.01, "sigma is outside its hyperprior's support in 1 of"),
        (2, 0.9, "sigma is constant in 1 of 4 chains"),
    ],
)
def test_impossible_draws_fail(where, value, message):
    posterior = lb.suite.problem("bounded")
    draws = arrays(posterior.draw(1000, chains=4, seed=0))
    draws["sigma"][where] = value
    fails(draws, posterior, message)


def test_a_negative_variance_fails():
    posterior, draws = classical(100, 2)
    fails({"sigma2": -(draws["sigma"] ** 2)}, posterior, "sigma is outside")


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (4, 60), (4000, 1)])
def test_too_few_draws_are_inconclusive(shape):
    posterior, draws = classical(100, 3)
    few = {"w": draws["w"].reshape(-1, 3)[: np.prod(shape)].reshape(*shape, 3)}
    report = lb.validate(few, posterior)
    assert str(report).splitlines()[-1] == "verdict: inconclusive"
    with pytest.raises(AssertionError, match="verdict: inconclusive"):
        lb.assert_matches(few, posterior)


def test_a_slow_direction_that_no_parameter_shows_is_inconclusive():
    X = np.array([[100.0, 100.0], [1.0, -1.0]])
    posterior = lb.Regression.from_arrays(X, [0, 0], prior=lb.Flat(), sigma=1).exact()
    z = np.random.default_rng(0).normal(size=(4, 1000, 2))
    z[:, 1:, 0] *= np.sqrt(1 - 0.98**2)
    z[..., 0] = signal.lfilter([1], [1, -0.98], z[..., 0])
    report = lb.validate({"w": z @ np.linalg.inv(X).T}, posterior)
    assert report.table[["ess_bulk", "ess_tail"]].min(axis=None) > 2000
    assert report.verdict == "inconclusive"


def test_level_moves_the_threshold():
    posterior, draws = classical(100, 1)
    w = draws["w"] - draws["w"].mean() + float(posterior.mean.w[0] + 0.06 * posterior.sd.w[0])
    verdicts = [lb.validate({"w": w}, posterior, level=level).verdict for level in (0.05, 1e-5)]
    assert verdicts == ["fail", "pass"]


def test_the_table_agrees_with_arviz_and_the_exact_summary():
    import arviz as az

    posterior = lb.suite.problem("hyperpriors")
    draws = posterior.draw(300, chains=3, seed=0)
    draws["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), np.eye(3, 300) > 0)})
    report, exact = lb.validate(draws, posterior), posterior.summary()
    assert list(report.table.index) == list(exact.index)
    assert_allclose(report.table[["exact_mean", "exact_sd"]], exact[["mean", "sd"]])
    shared = ["mean", "sd", "ess_bulk", "ess_tail", "r_hat", "mcse_mean", "mcse_sd"]
    assert_allclose(
        report.table[shared], az.summary(draws, round_to="none").loc[exact.index, shared]
    )
    assert report.divergences == 3
    assert "divergences: 3" in str(report)


def test_the_report_does_not_depend_on_units():
    X, y = regression(30, 3)
    tables = []
    for unit in (1.0, 1e-20):
        posterior = lb.Regression.from_arrays(X, y * unit).exact()
        tables.append(lb.validate(posterior.draw(400, chains=2, seed=0), posterior).table)
    assert_allclose(tables[1]["mcse_mean"] * 1e20, tables[0]["mcse_mean"], rtol=1e-6)


def test_a_report_is_a_snapshot_and_shows_names_as_text():
    rng = np.random.default_rng(0)
    posterior = lb.Regression.from_arrays(
        pd.DataFrame({"<b>": rng.normal(size=9)}), range(9)
    ).exact()
    draws = arrays(posterior.draw(1000, seed=0))
    report, mean = lb.validate(draws, posterior), draws["w"].mean()
    draws["w"] += 100
    table = report.table
    table.iloc[:] = 0
    assert report.table["mean"].iloc[0] == pytest.approx(mean)
    assert "<b>" not in report._repr_html_()
    with pytest.raises(AttributeError):
        report.verdict = "fail"


def ard_draws(shrink=1.0):
    """Scales that are plainly not the posterior's, and textbook weights given each."""
    X, y = regression(25, 4, intercept=False)
    model = lb.Regression.from_arrays(X, y, prior=lb.ARD(lb.HalfNormal(1)), sigma=lb.HalfNormal(1))
    rng = np.random.default_rng(0)
    alpha, sigma = rng.uniform(0.01, 0.3, (2, 800, 4)), rng.uniform(0.5, 2, (2, 800))
    noise, prior = sigma[..., None, None] ** 2, (shrink * alpha)[..., None] ** 2
    cov = np.linalg.inv(X.T @ X / noise + np.eye(4) / prior)
    w = cov / noise @ (X.T @ y) + np.matvec(np.linalg.cholesky(cov), rng.normal(size=alpha.shape))
    return model, {"w": w, "alpha": alpha, "sigma": sigma}


def test_many_scales_are_judged_beside_the_weights_given_them(beyond_quadrature):
    model, draws = ard_draws()
    report = lb.validate(draws, model)
    assert report.verdict == "fail"
    assert "The mean of alpha[x1] is too low" in report.reason
    assert "would fit as" not in report.reason

    def of_weights(report):
        return [f for f in report._judgement.findings if f.subjects[0].view == "given"]

    assert not of_weights(report)
    assert of_weights(lb.validate(ard_draws(shrink=1.2)[1], model))
    with pytest.raises(ValueError, match=r"takes every parameter. The draws lack 'sigma'"):
        lb.validate({"w": draws["w"], "alpha": draws["alpha"]}, model)


def test_bad_arguments():
    posterior, draws = classical(20, 2)
    with pytest.raises(TypeError, match="draws first"):
        lb.validate(posterior, draws)
    with pytest.raises(TypeError, match="level must be a number"):
        lb.validate(draws, posterior, level="1%")
    for level in (0, 0.95, np.nan):
        with pytest.raises(ValueError, match="how often a correct sampler may fail"):
            lb.validate(draws, posterior, level=level)


@pytest.fixture
def pyplot():
    import matplotlib.pyplot as plt

    plt.switch_backend("Agg")
    yield plt
    plt.close("all")


def test_the_plot_leads_with_the_worst_parameter_and_its_exact_density(pyplot):
    posterior, draws = classical(15, 10)
    mean, sd = float(posterior.mean.w[6]), float(posterior.sd.w[6])
    draws["w"][..., 6] += 0.3 * sd
    figure = lb.validate(draws, posterior).plot()
    assert figure.axes[0].get_title() == "w[x6]"
    x, density = figure.axes[0].lines[0].get_data()
    assert_allclose(density, stats.t(5, mean, sd * np.sqrt(3 / 5)).pdf(x), rtol=1e-6)
    for ax, leaves in ((figure.axes[4], True), (figure.axes[5], False)):
        band = np.abs(ax.collections[0].get_paths()[0].vertices[:, 1]).max()
        assert (np.abs(ax.lines[1].get_ydata()).max() > band) == leaves


@pytest.mark.parametrize("name", ["wide", "groups"])
def test_the_contours_hold_their_share_of_the_draws(name, pyplot):
    posterior = MODELS[name]().exact()
    figure = lb.validate(posterior.draw(2000, seed=0), posterior).plot("sigma")
    (ax,) = (ax for ax in figure.axes if ax.get_xlabel() == "sigma")
    points, contours = ax.collections
    inner = contours.get_paths()[-1]
    assert inner.contains_points(points.get_offsets()).mean() == pytest.approx(0.5, abs=0.05)


def test_plots_of_odd_input(pyplot, beyond_quadrature):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({r"$\oops$": rng.normal(size=9)})
    posterior = lb.Regression.from_arrays(X, range(9)).exact()
    draws = arrays(posterior.draw(100, seed=0))
    report = lb.validate(draws, posterior)
    report.plot().canvas.draw()  # maths mode would raise here
    with pytest.raises(ValueError, match="parameters takes some of"):
        report.plot(["beta"])
    with pytest.raises(ValueError, match=r"cannot be plotted. sigma is NaN"):
        lb.validate({"sigma": draws["sigma"] * np.nan}, posterior).plot()
    model, draws = ard_draws()
    figure = lb.validate(draws, model).plot()
    assert figure.axes[0].get_title().startswith("alpha")
    assert "moved" in figure.axes[0].get_legend_handles_labels()[1]
