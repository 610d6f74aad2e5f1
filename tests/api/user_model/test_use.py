"""Draws, targets and verdicts under a model's own names."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import user_models
import xarray as xr
from model_zoo import INTERPRET, jacobian
from user_models import N, X, group, x, y

import linbayes as lb

MODEL = user_models.non_centred()[0]
POSTERIOR = lb.exact(MODEL)
DRAWS = POSTERIOR.draw(1000, chains=4, seed=0)["posterior"].to_dataset()


def test_results_have_the_models_names_and_dims():
    assert list(POSTERIOR.mean) == ["m", "tau", "z", "s", "u"]
    assert list(POSTERIOR.quantile([0.1, 0.9])["u"].dims) == ["quantile", "g"]
    assert list(POSTERIOR.sd["u"]["g"]) == list("abcdef")
    assert POSTERIOR.summary().loc["u[c]", "sd"] == POSTERIOR.sd["u"].sel(g="c")
    assert POSTERIOR.model is MODEL
    assert "Gaussian in 7 of its 9 parameters" in str(POSTERIOR)


def test_the_model_is_not_changed_and_cannot_change_the_answer():
    model = user_models.all_known()[0]

    def state():
        return pytensor.dprint(model.logp(), file="str"), list(model.named_vars)

    before, posterior = state(), lb.exact(model)
    assert state() == before
    expected = lb.exact(model).summary()
    pm.set_data({"X": 2 * X}, model=model)
    pd.testing.assert_frame_equal(posterior.summary(), expected)
    assert lb.exact(model).mean["w"][0] < 0.6 * posterior.mean["w"][0]


@pytest.mark.filterwarnings("error::pymc.exceptions.ImplicitFreezeWarning")
def test_pymc_predicts_from_the_draws():
    model = user_models.all_known()[0]
    posterior = lb.exact(model)
    options = {"random_seed": 0, "progressbar": False, "compile_kwargs": {"mode": INTERPRET}}
    predicted = pm.sample_posterior_predictive(posterior.draw(500, seed=0), model, **options)
    mean = predicted["posterior_predictive"]["y"].mean(["chain", "draw"]).values
    assert mean == pytest.approx(X @ posterior.mean["w"].values, abs=0.16)


def test_the_target_is_the_models_density(uncompiled):
    target = POSTERIOR.target()
    point = target.start + 0.1
    assert target.names[:3] == ["m", "tau_log__", "z[a]"]
    given = {"m": point[0], "tau_log__": point[1], "z": point[2:-1], "s_log__": point[-1]}
    assert target.logp(point) == pytest.approx(MODEL.compile_logp(mode=INTERPRET)(given))
    assert target.grad(point) == pytest.approx(jacobian(target.logp, point), abs=1e-6)
    u = target.to_draws(point[None])["posterior"]["u"].values[0, 0]
    assert u == pytest.approx(point[0] + np.exp(point[1]) * point[2:-1])


def test_correct_draws_pass_in_any_layout():
    report = lb.validate(DRAWS, MODEL)
    assert report.verdict == "pass"
    assert list(report.table.index) == list(POSTERIOR.summary().index)
    shuffled = DRAWS.isel(g=[2, 0, 1, 5, 4, 3]).transpose("g", "draw", "chain")
    assert lb.validate(shuffled, POSTERIOR).reason == report.reason
    arrays = {name.upper(): values.values for name, values in DRAWS.items()}
    lb.assert_matches(arrays, POSTERIOR, names={name: name.lower() for name in arrays})


@pytest.mark.parametrize(
    ("kept", "unjudged"),
    [(["m", "u", "tau", "s"], []), (["m", "z", "u"], ["tau", "s"]), (["u", "tau", "s"], None)],
)
def test_some_of_the_variables(kept, unjudged):
    report = lb.validate(DRAWS[kept], POSTERIOR)
    assert report.verdict == "pass"
    assert report.unjudged == (
        ["m", *(f"z[{g}]" for g in "abcdef")] if unjudged is None else unjudged
    )
    wrong = DRAWS[kept].assign(u=DRAWS["u"] + 0.05)
    assert "The mean of u[" in lb.validate(wrong, POSTERIOR).reason


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda d: d.assign(tau=d.tau * 1.05), "The mean of tau is too high"),
        (lambda d: d.assign(s=d.s.roll(draw=7), tau=d.tau.roll(draw=7)), "whitened"),
        (lambda d: d.assign(s=d.s - 0.7), "s is outside"),
    ],
)
def test_planted_errors(change, reason):
    report = lb.validate(change(DRAWS), POSTERIOR)
    assert report.verdict == "fail"
    assert reason in report.reason
    assert "names may clash" not in report.reason


@pytest.mark.parametrize(
    ("draws", "names", "message"),
    [
        ({"beta": np.ones((2, 9))}, None, "None of the draws' variables"),
        ({"z": np.ones((2, 9, 5))}, None, r"must be shaped \(chain, draw, 6\)"),
        (DRAWS.rename(s="sd"), None, "'sd', which would go unread, and lack 's'"),
        (DRAWS, {"s": "sigma"}, "which the model does not have"),
        (DRAWS, {"s": "m", "tau": "m"}, "maps both"),
    ],
)
def test_draws_that_cannot_be_read(draws, names, message):
    with pytest.raises(ValueError, match=message):
        lb.validate(draws, POSTERIOR, names=names)


def test_the_report_is_plotted():
    import matplotlib.pyplot as plt

    figure = lb.validate(DRAWS, POSTERIOR).plot(["u[a]", "tau"])
    assert {"u[a]", "tau"} <= {ax.get_title() for ax in figure.axes}
    plt.close(figure)


def test_a_mode_that_only_the_draws_reveal():
    with pm.Model() as model:
        a = pm.Flat("a")
        far = pm.logp(pm.Normal.dist(1e4 + 0.5, 1), a)
        pm.Potential("p", pt.logaddexp(pm.logp(pm.Normal.dist(0, 1), a), far))
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(4, 1000)) + (1e4 + 0.5) * rng.integers(2, size=(4, 1000))
    assert lb.exact(model).mean["a"] == pytest.approx(0, abs=1e-6), "no longer a hidden mode"
    report = lb.validate({"a": draws}, model)
    assert report.verdict == "pass"
    assert "only the draws revealed" in str(report)
    assert report.table.loc["a", "exact_mean"] == pytest.approx(5000.25)


@pytest.mark.long
@pytest.mark.parametrize("family", ["gaussian", "t"])
def test_bambis_own_draws_pass(family):
    data = pd.DataFrame({"x": 10 + x, "g": group.astype(str), "h": (np.arange(N) > 20) * 1, "y": y})
    model = bmb.Model("y ~ x + C(h)" + " + (1|g)" * (family != "t"), data, family=family)
    draws = model.fit(chains=2, cores=1, random_seed=0, target_accept=0.95, progressbar=False)
    report = lb.validate(draws, model)
    assert not report.failed, report.reason
    assert not report.unjudged
    assert set(lb.exact(model).draw(5)["posterior"]) == set(draws["posterior"])


def test_entries_that_come_one_by_one():
    table = np.dstack([DRAWS[name].values for name in ("m", "tau", "s", "z")])
    names = ["m", "tau", "s", *(f"z[{level}]" for level in "abcdef")]
    report = lb.validate(table, POSTERIOR, names=names)
    assert report.table.equals(lb.validate(DRAWS.drop_vars("u"), POSTERIOR).table)
    with pytest.raises(ValueError, match=r"some entries of z, and lack 'z\[f\]'"):
        lb.validate(table, POSTERIOR, names=[*names[:-1], None])


def test_a_deterministic_that_goes_unjudged_is_named():
    with pm.Model() as model:
        pm.Deterministic("growth", pt.exp(pm.Normal("a")))
        pm.Normal("b")
    draws = lb.exact(model).draw(seed=0)["posterior"].to_dataset()
    reason = lb.validate(draws.drop_vars("b"), model).reason
    assert "so not judged: 'growth'" in reason


@pytest.mark.parametrize("lengths", [(3, 3), (2, 4), (3,)])
def test_the_evidence_as_sample_smc_stores_it(lengths):
    chains = [[*[np.nan] * (n - 1), POSTERIOR.log_evidence + 1] for n in lengths]
    stages = np.array(chains, dtype=object) if len(chains) > 1 else np.array(chains[0])
    stored = xr.DataArray(stages, name="log_marginal_likelihood")
    report = lb.validate(DRAWS, POSTERIOR, log_evidence=stored, tolerance=0.2)
    assert "log evidence is too high by 1" in report.reason


def test_reading_a_bambi_model_leaves_an_open_model_alone():
    with pm.Model() as mine:
        lb.exact(bmb.Model("y ~ x", pd.DataFrame({"x": x, "y": y})))
    assert not mine.named_vars


def test_a_summary_of_some_variables():
    whole, some = POSTERIOR.summary(), POSTERIOR.summary(var_names=["u[c]", "tau", "z"])
    assert list(some.index) == ["tau", *(f"z[{g}]" for g in "abcdef"), "u[c]"]
    assert some.values == pytest.approx(whole.loc[some.index].values, abs=1e-9)
    with pytest.raises(ValueError, match="takes some of 'm', 'tau', 'z', 's', 'u'"):
        POSTERIOR.summary(var_names="sigma")


def test_labels_that_are_only_partly_the_models_are_not_matched_by_position():
    with pytest.raises(ValueError, match="has the labels 'A', which the model does not have"):
        lb.validate(DRAWS.assign_coords(g=list("bAcdef")), POSTERIOR)


def test_an_entry_that_comes_twice_must_agree():
    twice = DRAWS.assign({"z[b]": DRAWS["z"].sel(g="b", drop=True)})
    assert lb.validate(twice, POSTERIOR).reason == lb.validate(DRAWS, POSTERIOR).reason
    with pytest.raises(ValueError, match="their draws disagree"):
        lb.validate(twice.assign({"z[b]": DRAWS["m"]}), POSTERIOR)


def test_a_matrix_is_matched_along_both_of_its_axes():
    with pm.Model(coords={"row": list("ab"), "column": [7, 5, 6]}) as model:
        pm.Normal("u", 10.0 * np.arange(6).reshape(2, 3), dims=("row", "column"))
    posterior = lb.exact(model)
    draws = posterior.draw(500, seed=0)["posterior"].to_dataset()
    shuffled = draws.isel(row=[1, 0], column=[2, 0, 1]).transpose("column", "draw", "row", "chain")
    assert lb.validate(shuffled, posterior).table.equals(lb.validate(draws, posterior).table)


def test_arviz_is_told_that_there_are_no_draws():
    with pytest.raises(AttributeError, match=r"holds no draws.*posterior\.draw\(\)"):
        _ = POSTERIOR.posterior
