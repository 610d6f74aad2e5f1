"""`Unstructured`. test_noise.py holds its algebra at one θ against N × N matrices."""

import io

import mpmath
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import r_case
from scipy import special, stats
from trials import VISITS, trial

import linbayes as lb
from linbayes.analytic.exact import Exact
from linbayes.analytic.sobol.pieces import nearly_normal_scores
from linbayes.cli import main
from linbayes.models.noise.unstructured.regressions import Regressions, visits_of
from linbayes.models.priors.recentring import PrecisionFactor, cholesky_factors

DATA = trial(40, 3, missed=0.15)


def model_of(data=DATA, formula="y ~ arm + visit", **options):
    return lb.Regression(formula, data, errors=VISITS, **options)


def next_visit(data=DATA):
    """Of a subject who has not had it."""
    return data.groupby("id").tail(1).query("visit == 'v1'")[:1].assign(visit="v2")


def test_the_evidence_framework_is_reml_on_a_trial_with_dropout():
    """nlme stops short of the maximum: at its covariance we have its weights, and less evidence."""
    case, formula, data = r_case("BtheB")
    model = model_of(data, formula, prior=lb.Flat())
    fit, problem = model.evidence_framework(), model.internals.model.problem
    fixed, se, sigma = (list(case[key].values()) for key in ("fixed", "se", "sigma"))
    assert_allclose(np.append(fit.mean["corr"], fit.mean.sigma), case["corr"] + sigma, rtol=1e-4)
    theirs = Exact(problem, at=problem.coordinates(np.array([case["corr"] + sigma]))[0])
    assert_allclose([theirs.weights.mean, theirs.weights.sd], [fixed, se], rtol=1e-7)
    assert 0 < fit._exact.log_evidence - theirs.log_evidence < 1e-6


@given(st.integers(0, 10**6))
@settings(max_examples=30, derandomize=True, deadline=None)
def test_regressions_are_those_of_the_covariance(seed):
    rng = np.random.default_rng(seed)
    root, visits = np.tril(rng.normal(size=(6, 6))) + 3 * np.eye(6), rng.integers(6, size=5)
    patterns, cov = rng.integers(64, size=5) & ~(1 << visits), root @ root.T
    found = Regressions(patterns, visits).at(root[:, :, None])
    for i, (pattern, k) in enumerate(zip(patterns.tolist(), visits, strict=True)):
        own, expected = [*visits_of(pattern), k], np.zeros(6)
        last = np.linalg.inv(cov[np.ix_(own, own)])[-1]
        expected[own] = last / np.sqrt(last[-1])
        assert_allclose(found.coefficients[i, :, 0], expected, rtol=1e-7, atol=1e-10)
        assert found.sds[i, 0] == pytest.approx(last[-1] ** -0.5)


@pytest.mark.parametrize("errors", [VISITS, lb.AR1("visit", by="id")], ids=["visits", "AR1"])
@pytest.mark.parametrize(("closeness", "ratio"), [(1, 1e4), (1e-3, 1), (1e-3, 30), (1e-5, 2)])
def test_the_error_covers_what_negative_precisions_cancel(errors, closeness, ratio):
    rng, angle, sds = np.random.default_rng(0), np.arccosh(1 / closeness), [1, ratio]
    first, own = rng.normal(size=(2, 8))
    y = np.column_stack([first, np.tanh(angle) * first + closeness * own]) * sds
    data = {"y": y.ravel(), "visit": [0, 1] * 8, "id": np.arange(16) // 2}
    model = lb.Regression("y ~ 1", data, errors=errors, sigma_by="visit", prior=lb.Isotropic(1))
    exact = Exact(model.internals.model.problem, at=np.append(angle, np.log(sds)))
    with mpmath.workdps(50):
        between = ratio * mpmath.tanh(angle)
        V = mpmath.matrix(np.kron(np.eye(8, dtype=int), [[1, between], [between, ratio**2]]) + 1)
        misfit = (y.reshape(1, -1) @ mpmath.lu_solve(V, y.ravel()).tolist()).item()
        expected = float(-(mpmath.log(mpmath.det(2 * mpmath.pi * V)) + misfit) / 2)
    assert abs(exact.log_evidence - expected) <= exact.error < 0.05


@pytest.mark.parametrize("k", [2, 5])
def test_the_precision_factor_has_its_inverse_and_its_jacobian(k):
    rng, size = np.random.default_rng(k), k * (k + 1) // 2
    typical, t = rng.normal(size=(2, size, 1))
    chart = PrecisionFactor.about(cholesky_factors(np.exp(typical[:k]), typical[k:])[:, :, 0])
    assert_allclose(chart.centred(typical.T), 0, atol=1e-12)
    v, steps = chart.centred(t.T), 1e-6 * np.eye(size)
    slopes = (chart.written(v + steps)[0] - chart.written(v - steps)[0]) / 2e-6
    assert_allclose(chart.written(v)[0], t.T, atol=1e-10)
    assert chart.written(v)[1] == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-5)


@pytest.mark.parametrize("k", [3, pytest.param(8, marks=pytest.mark.long)])
def test_the_posterior_is_an_inverse_wishart_reweighted_to_its_priors(k):
    """Under a flat prior on each visit's mean, the likelihood is |Σ|^−(n − 1)/2·etr(−SΣ⁻¹/2)."""
    n, count, (j, i) = 600, 200_000, np.triu_indices(k, 1)
    data = trial(n, k, dropout=0)
    posterior = model_of(data, "y ~ 0 + visit", prior=lb.Flat(), sigma=lb.Exponential(0.5)).exact()
    S, df = (n - 1) * np.cov(data.y.to_numpy().reshape(n, k).T), n - 2
    cov = stats.invwishart(df, S).rvs(count, random_state=0)
    sds = np.sqrt(cov.diagonal(0, 1, 2))
    # LKJ(1) is 1 over the volume of correlation matrices, and |∂Σ/∂(σ, R)| = 2ᵏ·Π σᵏ.
    shapes = 1 + (k - 2 - j) / 2
    log_volume = ((2 * shapes - 1) * np.log(2) + special.betaln(shapes, shapes)).sum()
    logs = (np.log(0.5) - sds / 2 - np.log(2) - k * np.log(sds)).sum(axis=1) - log_volume
    logs += (df + k + 2 - n) / 2 * np.linalg.slogdet(cov)[1]
    logs += special.multigammaln(df / 2, k) - df / 2 * np.linalg.slogdet(S / 2)[1]
    logs -= k / 2 * (np.log(n) + (n - 1) * np.log(2 * np.pi))
    weights, values = special.softmax(logs), np.hstack([sds, cov[:, j, i] / sds[:, j] / sds[:, i]])
    mean, allowed = weights @ values, posterior.error + 4 * np.linalg.norm(weights)
    sd = np.sqrt(weights @ (values - mean) ** 2)
    assert allowed < 0.04
    assert abs(posterior._exact.log_evidence - special.logsumexp(logs) + np.log(count)) < allowed
    for found, expected in ((posterior.mean, mean), (posterior.sd, sd)):
        assert (np.abs(np.append(found.sigma, found["corr"]) - expected) < allowed * sd).all()
    assert_allclose(posterior.sd.w, np.sqrt(weights @ sds**2 / n), rtol=allowed)
    (piece,) = posterior._exact.rule._sample.pieces
    assert (piece.scores is nearly_normal_scores) == (k == 8)


def test_the_default_priors_are_free_of_units_and_of_the_order_of_visits():
    other = DATA.assign(y=1e4 * DATA.y + 1e6, visit=DATA.visit.replace("v0", "v9"))
    first, second = (model_of(rows, "y ~ arm").exact() for rows in (DATA, other[::-1]))
    allowed = first.error + second.error
    assert abs(second.log_evidence + len(DATA) * np.log(1e4) - first.log_evidence) < allowed
    gaps = second.mean.sigma.values[[2, 0, 1]] / 1e4 - first.mean.sigma.values
    assert (np.abs(gaps) < allowed * first.sd.sigma.values).all()


def test_results_name_the_visits_and_answer_questions():
    posterior = model_of().exact()
    assert list(posterior.mean.sigma.stratum) == ["v0", "v1", "v2"]
    assert list(posterior.mean["corr"].pair) == ["v0, v1", "v0, v2", "v1, v2"]
    assert "corr ~ LKJ(eta=1), among the errors of each id" in str(posterior.model)
    means = posterior.means("visit").mean
    assert_allclose(means[1:] - means[0], posterior.mean.w[2:], atol=1e-3)
    seen, unseen = (posterior.predict(next_visit(), groups=flag) for flag in (True, False))
    assert seen.sd < 0.7 * unseen.sd
    assert "new subject" not in str(seen)
    assert "as in a new subject" in str(posterior.predict(DATA[:1]))
    assert posterior.predict(DATA[:2].assign(arm=None)).sd.isnull().all()
    assert posterior.predict(DATA[:2]).contrast([0, 0]).sd == 0


def test_each_correlation_is_drawn_beside_its_marginal_prior():
    import matplotlib.pyplot as plt

    figure = lb.plots.prior_posterior(model_of().exact(), ["corr"])
    for ax in figure.axes[:3]:
        r, density = ax.lines[1].get_data()
        assert_allclose(density, stats.semicircular.pdf(r))
    plt.close(figure)


def test_a_subject_may_span_batches_and_an_update_may_bring_a_visit():
    theta, early, late = np.linspace(-0.5, 0.5, 6), DATA[DATA.visit < "v2"], DATA[DATA.visit > "v1"]
    models = model_of(DATA, "y ~ arm"), model_of([early[1::2], early[::2]], "y ~ arm").update(late)
    whole, updated = (Exact(each.internals.model.problem, at=theta) for each in models)
    assert updated.log_evidence == pytest.approx(whole.log_evidence, abs=1e-9)


def test_a_saved_fit_takes_new_subjects_and_says_what_else_it_needs(tmp_path):
    early, path = DATA[DATA.id < 30], tmp_path / "fit.nc"
    posterior, new = model_of(early).exact(), next_visit(early)
    posterior.save(path, rows=True)
    assert_allclose(lb.load(path).predict(new).mean, posterior.predict(new).mean, atol=0.01)
    posterior.save(path)
    loaded = lb.load(path)
    with pytest.raises(ValueError, match=r"fitted subject needs the rows.*rows=True"):
        loaded.predict(new)
    with pytest.raises(ValueError, match="takes only new subjects, but id has"):
        loaded.model.update(new)
    models, theta = (loaded.model.update(DATA[DATA.id >= 30]), model_of()), np.linspace(-1, 1, 6)
    updated, whole = (Exact(each.internals.model.problem, at=theta) for each in models)
    assert updated.log_evidence == pytest.approx(whole.log_evidence, abs=1e-9)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.concat([DATA, DATA.query("id == 3")[:1]]), {}, "visit repeats 'v.' in id 3"),
        (DATA.groupby("id").tail(1), {}, "No id has two levels of visit"),
        (DATA.assign(visit=np.arange(len(DATA))), {}, r"up to 20 visits.*gp\(visit, by=id"),
        (trial(600, 16, missed=0.3), {}, "patterns of missed visits"),
        (DATA, {"sigma_by": "arm"}, "cannot go with sigma_by="),
        (DATA, {"se": "base"}, "cannot go with se="),
        (DATA, {"counts": "id"}, "cannot go with counts="),
        (DATA, {"sigma": 1}, "errors=Unstructured estimates a sigma for each level"),
        (DATA, {"prior": lb.GPrior(4)}, "cannot go with errors=Unstructured"),
        (DATA.assign(y=DATA.y * (DATA.visit > "v0")), {}, r"perfectly.*sigma\[v0\]"),
        (DATA.assign(y=DATA.base), {}, "carried forward"),
    ],
)
def test_what_cannot_be_fitted_is_shown(data, options, message):
    with pytest.raises(ValueError, match=message):
        model_of(data, "y ~ arm", **options).exact()


@pytest.mark.long
def test_the_command_fits_and_predicts(tmp_path):
    old, new, fit = (str(tmp_path / name) for name in ("old.csv", "new.csv", "fit.nc"))
    DATA.to_csv(old, index=False)
    next_visit().to_csv(new, index=False)
    command = ["fit", old, "y ~ arm + visit", "--unstructured", "visit"]
    assert "go together" in CliRunner().invoke(main, command).stderr
    command += ["--unstructured-by", "id"]
    assert "--unstructured estimates" in CliRunner().invoke(main, [*command, "--sigma", "1"]).stderr
    assert "corr[v0, v1]" in CliRunner().invoke(main, [*command, "--save", fit]).stdout
    assert "--save-rows" in CliRunner().invoke(main, ["predict", fit, new]).stderr
    CliRunner().invoke(main, [*command, "--save", fit, "--save-rows"])
    printed = pd.read_csv(io.StringIO(CliRunner().invoke(main, ["predict", fit, new]).stdout))
    expected = model_of().exact().predict(next_visit()).summary()
    assert_allclose(printed[list(expected)], expected, atol=0.01)


@pytest.mark.long
def test_loo_equals_refits():
    options = {"prior": lb.Isotropic(3), "sigma": lb.Exponential(1)}
    posterior = model_of(**options).exact()
    found = posterior.loo()
    assert "no test of forecasts" in str(found)
    for row in (0, 1):
        rest = model_of(DATA.drop(DATA.index[row]), **options).exact()
        assert found.elpd_i[row] == pytest.approx(
            posterior.log_evidence - rest.log_evidence, abs=posterior.error + rest.error
        )


@pytest.mark.long
def test_exact_draws_pass_validation_and_those_of_independent_errors_fail():
    model = model_of(formula="y ~ visit + s(base, k=5) + (1|arm)")
    draws = model.exact().draw(seed=0)
    assert lb.validate(draws, model).verdict == "pass"
    independent = lb.Regression("y ~ visit + s(base, k=5) + (1|arm)", DATA, sigma_by="visit")
    assert lb.validate(independent.exact().draw(seed=0), model).verdict == "fail"


@pytest.mark.long
def test_draws_by_pymc_pass_validation():
    model = model_of()
    draws = model.sample(2000, seed=0, progress=False)
    assert lb.validate(draws, model).verdict == "pass"
    exact, sampled = (fit.predict(next_visit()) for fit in (model.exact(), model.from_draws(draws)))
    assert abs(sampled.mean - exact.mean) < 4 * sampled.mcse + 0.01 * exact.sd
