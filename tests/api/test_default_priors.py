"""The default priors yield to the data, and stay as they are where they do no harm."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import REFERENCE, needs_reference

import linbayes as lb
from linbayes.analytic.pilot import ROOM


def cancelling(slope=3.0):
    """y follows x within each group, and not between them."""
    i = np.arange(240.0)
    g, w = i // 12, 0.4 * np.sin(i**2)
    x, y = 70 + 25 * np.sin(g**2) + w, 120 + slope * w + 0.4 * np.cos(i**3)
    return pd.DataFrame({"g": g, "h": i % 6, "t": i % 12, "x": x, "y": y, "se": 0.3})


def within_groups(table):
    """The least-squares slope and its standard error, with an intercept for each group."""
    x, y = (table[c] - table.groupby("g")[c].transform("mean") for c in "xy")
    slope = x @ y / (x @ x)
    return slope, np.sqrt(np.sum((y - slope * x) ** 2) / (len(y) - 21) / (x @ x))


def used(model):
    return model.internals.model.used_priors


def widths(model):
    priors = used(model)
    rates = [each.hyperprior.lam for each in (*priors.groups.sds.values(), priors.sigma)]
    return np.array([priors.weights.alpha, priors.weights.intercept.sigma, *np.reciprocal(rates)])


@pytest.mark.parametrize(
    ("formula", "arguments"),
    [
        ("y ~ x + (1|g)", {}),
        ("y ~ x + (1|g)", {"se": "se"}),
        ("y ~ x + (1|g)", {"weights": np.full(240, 1e4)}),
        ("y ~ x + (1|g)", {"prior": lb.Flat()}),
        ("y ~ x + (1|g)", {"group_sd": 50}),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("y ~ x", {"errors": lb.AR1("t", by="g")}),
                ("y ~ x + (1|g)", {"sigma_by": "h"}),
                ("y ~ x + (1|g) + (1|h)", {}),
                ("y ~ x + (1|g/h)", {}),
                ("y ~ x + (t|g)", {}),
                ("y ~ x + s(t, k=6) + (1|g)", {}),
            ]
        ),
    ],
)
def test_a_slope_within_groups_stands_though_their_effects_must_cancel_it(formula, arguments):
    table = cancelling()
    slope, error = within_groups(table)
    posterior = lb.Regression(formula, table, **arguments).exact()
    # Another noise weighs the rows otherwise, which is worth up to a standard error.
    allowed = error if {"errors", "sigma_by"} & set(arguments) or "/" in formula else error / 2
    assert posterior.mean.w.sel(coef="x") == pytest.approx(slope, abs=allowed)


def test_with_no_intercept_the_slope_is_that_under_wide_priors():
    formula, table = "y ~ 0 + x + (1|g)", cancelling()
    wide = lb.Regression(formula, table, prior=lb.Flat(), group_sd=lb.HalfNormal(1e5)).exact()
    mean = lb.Regression(formula, table).exact().mean.w[0].item()
    assert mean == pytest.approx(wide.mean.w[0].item(), abs=wide.sd.w[0].item() / 2)


def test_the_printed_model_has_the_priors_that_were_used():
    model = lb.Regression("y ~ x + (1|g)", table := cancelling())
    alpha, level, tau, sigma = widths(model)
    assert 40 < tau / ROOM < 60
    assert 40 < model.exact().mean.tau.item() < 60
    assert sigma == pytest.approx(table.y.std(ddof=0))
    assert f"Exponential(lam={1 / tau:.6g})" in repr(model)
    assert "widened for 'slopes', 'intercept', 'tau[1|g]'" in repr(model)
    twin = lb.Regression(
        "y ~ x + (1|g)",
        table,
        prior=lb.Whitened(alpha, intercept=lb.Normal(table.y.mean(), level)),
        group_sd=lb.Exponential(1 / tau),
        sigma=lb.Exponential(1 / sigma),
    )
    assert twin.exact().log_evidence == pytest.approx(model.exact().log_evidence, abs=1e-8)


@pytest.mark.parametrize("by_counts", [False, True])
def test_a_few_rows_speak_for_their_groups(by_counts):
    g = np.append([0, 0], np.repeat(np.arange(1, 11), 3))
    y = (g > 0) * (30 + 4 * np.sin(g**2)) + np.resize([-0.7, 0.7], len(g))
    table = pd.DataFrame({"g": g, "y": y, "n": np.where(g > 0, 1, 10_000)})
    rows = table if by_counts else table.loc[table.index.repeat(table.n)]
    posterior = lb.Regression("y ~ 1 + (1|g)", rows, counts="n" if by_counts else None).exact()
    means = table.groupby("g").y.mean()
    assert posterior.mean.w[0] == pytest.approx(means.mean(), abs=means.sem() / 4)
    # Under a flat prior on τ, the intercept is Student's t with 9 degrees of freedom.
    assert posterior.sd.w[0] == pytest.approx(means.sem() * np.sqrt(10 / 7), rel=0.05)


def test_precise_rows_may_lie_far_outside_the_spread_of_the_rest():
    x = np.append(np.sin(np.arange(2000.0)) / 1000, [-1, 1] * 3)
    noise = np.cos(np.arange(len(x)) ** 2.0) * np.where(np.abs(x) < 1, 1, 1e-3)
    weights = np.where(np.abs(x) < 1, 1, 1e6)
    table = pd.DataFrame({"x": x, "y": 1000 * x + noise})
    posterior = lb.Regression("y ~ x", table, weights=weights).exact()
    assert posterior.mean.w[1] == pytest.approx(1000, abs=2e-3)
    assert posterior.mean.sigma == pytest.approx(0.707, abs=0.01)


@pytest.mark.long
def test_sigma_does_not_absorb_slopes_that_are_far_from_their_origin():
    rng, g, year = np.random.default_rng(0), np.repeat(np.arange(15), 10), np.tile(range(10), 15)
    a, b = rng.normal(size=(2, 15))[:, g]
    y = a + b * (year - 4.5) + 0.3 * rng.normal(size=150)
    model = lb.Regression("y ~ year + (year||g)", {"g": g, "year": 2000 + year, "y": y})
    assert model.exact().mean.sigma == pytest.approx(0.3, abs=0.04)


def test_a_crowded_design_is_whitened_where_large_slopes_cancel():
    arm, year = np.r_[0:8, 0:8, 0:3], np.repeat([2010, 2020, 2015], [8, 8, 3])
    y = np.sin(arm**2) * (year - 2015) + 0.1 * np.sin(np.arange(19) ** 2)
    model = lb.Regression("y ~ year * C(arm)", {"arm": arm, "year": year, "y": y})
    assert "the default prior is Whitened(alpha=HalfCauchy(1))" in repr(model)
    slopes = model.exact().slopes("year", by="arm").summary()["mean"]
    assert_allclose(slopes, np.sin(np.arange(8) ** 2), atol=0.04)


@pytest.mark.parametrize("columns", [24, 29, 60])
def test_a_noisy_crowded_design_stays_standardized(columns):
    rng = np.random.default_rng(columns)
    X = np.column_stack([np.ones(30), rng.normal(size=(30, columns)) + rng.normal(size=(30, 1))])
    model = lb.Regression.from_arrays(X, X[:, 1] + rng.normal(size=30))
    assert "the default prior is Standardized" in repr(model)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("formula", "arguments"),
    [
        ("y ~ x + (1|g)", {}),
        ("y ~ x + (1|row)", {}),
        ("y ~ s(x) + s(z)", {}),
        ("y ~ x + (x|g) + (1|h)", {}),
        ("y ~ x + C(g) + (1|g)", {"sigma_by": "h"}),
        ("y ~ x + z", {"errors": lb.AR1("row")}),
    ],
)
def test_ordinary_data_keep_the_usual_defaults(formula, arguments, seed):
    rng, row = np.random.default_rng(seed), np.arange(48)
    x, z, noise = rng.normal(size=(3, 48))
    y = np.sin(2 * x) + rng.normal(size=8)[row // 6] + noise / 2
    table = {"row": row, "g": row // 6, "h": row % 3, "x": x, "z": z, "y": y}
    priors = used(lb.Regression(formula, table, **arguments))
    assert priors.widened == ()
    assert priors.weights.alpha == 2.5
    assert priors.weights.intercept.sigma == pytest.approx(2.5 * y.std())


@needs_reference
@pytest.mark.parametrize(
    ("name", "formula", "arguments"),
    [
        ("sleepstudy", "Reaction ~ Days + (Days|Subject)", {}),
        ("Machines", "score ~ Machine + (0 + Machine|Worker)", {}),
        ("Oats", "yield ~ nitro + (1|Block) + (1|Variety) + (1|Block:Variety)", {}),
        ("Pastes", "strength ~ 1 + (1|batch/cask)", {}),
        ("Penicillin", "diameter ~ 1 + (1|plate) + (1|sample)", {}),
        ("egsingle", "math ~ year + (year|childid) + (year|schoolid)", {}),
        ("bcg", "yi ~ ablat + (1|study)", {"se": "se"}),
        ("lim2014", "yi ~ 1 + (1|article) + (1|es) + (1|phy)", {"se": "se"}),
        ("InsectSprays", "count ~ spray", {"sigma_by": "spray"}),
        ("LakeHuron", "level ~ t", {"errors": lb.AR1("t")}),
        ("mcycle", "accel ~ s(times, k=20)", {}),
        ("mtcars", "mpg ~ s(wt) + s(hp) + s(disp) + s(qsec)", {}),
    ],
)
def test_textbook_data_keep_the_usual_defaults(name, formula, arguments):
    table = pd.read_csv(REFERENCE / "r" / f"{name}.csv")
    assert used(lb.Regression(formula, table, **arguments)).widened == ()


@pytest.mark.long
def test_widening_sets_in_without_a_jump():
    """Where it is steepest, a fifth of a step changes it by about a fifth as much."""

    def log_widths(slopes):
        return np.log([widths(lb.Regression("y ~ x + (1|g)", cancelling(s))) for s in slopes])

    slopes, jumps = np.linspace(0, 1.2, 6), []
    for _ in range(6):
        changes = np.abs(np.diff(log_widths(slopes), axis=0)).max(axis=1)
        jumps.append(changes.max())
        slopes = np.linspace(*slopes[changes.argmax() :][:2], 6)
    assert jumps[0] > 1
    assert jumps[-1] < min(0.05, jumps[-2] / 4)


def test_a_stream_an_update_and_other_units_give_the_same_priors():
    table, formula = cancelling(), "y ~ x + (1|g)"
    expected, parts = widths(lb.Regression(formula, table)), [table[::2], table[1::2]]
    assert_allclose(widths(lb.Regression(formula, lambda: iter(parts))), expected, rtol=1e-9)
    assert_allclose(widths(lb.Regression(formula, parts[0]).update(parts[1])), expected, rtol=1e-9)
    other = lb.Regression(formula, table.assign(x=5 - table.x * 1e6, y=1000 * table.y + 1e7))
    assert_allclose(widths(other), expected * [1, 1000, 1000, 1000], rtol=1e-8)


def test_compare_names_the_priors_that_differ_between_models():
    def notes(table, **given):
        models = {"with": lb.Regression("y ~ x + (1|g)", table, **given)}
        models["without"] = lb.Regression("y ~ 1 + (1|g)", table)
        return " ".join(lb.compare(models, loo=False).attrs["notes"])

    assert "different priors for 'Intercept', 'tau[1|g]'" in notes(cancelling())
    assert notes(cancelling(0)) == ""
    assert "different priors for 'sigma'," in notes(cancelling(0), sigma=lb.HalfNormal(1))
