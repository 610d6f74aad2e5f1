"""A long result prints its ends, and works out no more than those."""

import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from linbayes.analytic.mixture.linear import Linear
from linbayes.results.display import MAX_ROWS, as_text


def grouped(levels):
    rng, g = np.random.default_rng(0), np.arange(3 * levels) % levels
    x = rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "y": x + np.sin(g) + rng.normal(size=len(g))})


def words(text):
    return [line.split() for line in text.splitlines()]


@pytest.mark.parametrize("levels", [58, 59, 60, 61, 200])
def test_a_posterior_prints_as_its_summary_does(levels):
    posterior = lb.Regression("y ~ C(g)", grouped(levels), prior=lb.Flat()).exact()
    assert words(repr(posterior))[1:-1] == words(repr(posterior.summary()))


@pytest.mark.parametrize("method", ["exact", "map", "evidence_framework"])
def test_a_grouping_prints_as_one_line_below_the_scales(method):
    fit = getattr(lb.Regression("y ~ x + (1|g)", grouped(20)), method)()
    firsts = [line[0] for line in words(repr(fit))[2:7]]
    assert firsts == ["w[Intercept]", "w[x]", "sigma", "tau[1|g]", "(1|g):"]
    assert "20 effects" in repr(fit)
    whole, tidy = fit.summary(0.95), fit.summary(0.95, groups=False)
    assert len(whole) == 24
    assert list(tidy.index) == firsts[:4]
    assert np.allclose(tidy, whole.loc[tidy.index])
    assert [line[0] for line in words(repr(whole))[1:6]] == firsts
    assert "w[1|g[0]]" not in whole._repr_html_()
    assert "w[1|g[0]]" in repr(fit.summary(var_names="1|g"))


def test_the_classes_of_results_are_public():
    model = lb.Regression("y ~ x", grouped(4))
    posterior, ols = model.exact(), model.ols()
    sampled = model.from_draws(posterior.draw(200, seed=0))
    results = [posterior.means(), ols, ols.f_test(), model.map(), model.evidence_framework()]
    for result in (*results, model.average(), posterior.target(), sampled, sampled.predict()):
        assert getattr(lb, type(result).__name__) is type(result)
    assert isinstance(sampled, lb.Fit)


def test_ratios_print_with_the_digits_of_their_intervals():
    table = pd.DataFrame({"median": [1.234567], "eti89_lb": [1.1], "eti89_ub": [1.4]}, ["a / b"])
    assert words(as_text([table]))[1][-3:] == ["1.235", "1.100", "1.400"]


def test_var_names_takes_every_name_that_is_printed():
    data = grouped(6).assign(arm=list("abc") * 6, sigma=np.arange(18.0) ** 2)
    posterior = lb.Regression("y ~ x + arm + sigma + (1|g)", data).exact()
    whole = posterior.summary()
    cases = {label: [label] for label in whole.index} | {
        "arm": ["w[arm[T.b]]", "w[arm[T.c]]"],
        "x": ["w[x]"],
        "tau": ["tau[1|g]"],
        "w": whole.index[:-2],
        **dict.fromkeys(["1|g", "(1|g)"], whole.index[5:-2]),
    }
    for name, rows in cases.items():
        pd.testing.assert_frame_equal(posterior.summary(var_names=name), whole.loc[rows])
    assert list(posterior.summary(var_names=["sigma", "x"]).index) == ["w[x]", "sigma"]
    with pytest.raises(ValueError, match="var_names takes some of 'Intercept'"):
        posterior.summary(var_names=["z"])


def test_a_term_is_found_by_its_column():
    data = grouped(6).assign(rel=[-1, 0, 1] * 6, z=np.arange(1.0, 19))
    rel = "C(rel, contr.treatment(0))"
    model = lb.Regression(f"y ~ {rel} * log(z) + x + I(x**2) + (1|g)", data, sigma=1, group_sd=1)
    posterior = model.exact()
    for column, term in {"rel": rel, "z": "log(z)", "rel:z": f"{rel}:log(z)", "g": "1|g"}.items():
        assert posterior.summary(var_names=column).equals(posterior.summary(var_names=term))
    assert list(posterior.summary(var_names="x").index) == ["w[x]"]
    fit = lb.Regression(f"y ~ {rel} + x", data).ols()
    assert fit.f_test("rel") == fit.f_test(rel)


@pytest.mark.parametrize(
    ("row", "printed"),
    [
        ([24.435123, 5.4321, 15.0, 33.0], "24.44 5.43 15.00 33.00"),
        ([-1.0084e-14, 0.0090524, -0.01, 0.01], "0.00000 0.00905 -0.01000 0.01000"),
        (
            [1e9 + 0.25, 0.099999, 1e9, 1e9 + 1],
            "1000000000.250 0.100 1000000000.000 1000000001.000",
        ),
        ([1.23456e-12, 2e-14, -1e-20, 2e-12], "1.2346e-12 2.00e-14 0 2.0000e-12"),
        ([1.23456, np.inf, 0.5, 3.0], "1.23 inf 0.50 3.00"),
        ([1.234567, 0.0, 1.234567, 1.234567], "1.2346 0 1.2346 1.2346"),
    ],
)
def test_digits_follow_each_rows_sd(row, printed):
    table = pd.DataFrame([row, [1.0, 1, 0, 2]], columns=["mean", "sd", "eti89_lb", "eti89_ub"])
    assert words(as_text([table]))[1][1:] == printed.split()


def test_a_call_from_habit_is_pointed_to_the_right_one():
    import arviz as az

    model = lb.Regression("y ~ x", grouped(5))
    with pytest.raises(AttributeError, match=r"model\.exact\(\)"):
        model.fit()
    with pytest.raises(AttributeError, match="has no attribute 'nothing'"):
        model.nothing()
    posterior = model.exact()
    for call in (az.plot_trace, az.plot_forest, az.summary, az.loo, az.hdi):
        with pytest.raises((TypeError, AttributeError), match=r"posterior\.draw\(\)"):
            call(posterior)


def test_pandas_holds_posteriors_as_objects():
    data = grouped(2)
    posterior = lb.Regression("y ~ x", data).exact()
    holders = [
        pd.Series({"a": posterior}),
        pd.Series([posterior, posterior]),
        pd.DataFrame({"fit": [posterior]}).fit,
        pd.DataFrame([{"fit": posterior}]).fit,
        pd.Series([1]).map(lambda _: posterior),
        data.groupby("g").apply(lambda _: posterior),
        np.array([posterior], dtype=object),
    ]
    assert all(each is posterior for holder in holders for each in holder)


@pytest.mark.parametrize("method", ["exact", "ols", "map"])
def test_a_prediction_prints_as_its_summary_does(method):
    data = grouped(50).assign(z=np.arange(150) / 100)
    fit = getattr(lb.Regression("y ~ x + offset(z)", data), method)()
    prediction = fit.predict(data.assign(x=data.x.where(data.index % 7 > 0))[::-1])
    assert words(repr(prediction)) == words(repr(prediction.summary()))


def test_only_the_rows_shown_are_worked_out(monkeypatch):
    data = grouped(5000)
    posterior = lb.Regression("y ~ x + (1|g)", data).exact()
    sizes = []

    def watch(name):
        original = getattr(Linear, name)

        def watched(self, *arguments):
            sizes.append(len(self))
            return getattr(original, "fget", original)(self, *arguments)

        is_property = isinstance(original, property)
        monkeypatch.setattr(Linear, name, property(watched) if is_property else watched)

    for name in ("mean", "sd", "quantile"):
        watch(name)
    assert "5,000 effects" in repr(posterior)
    assert max(sizes) == 2
    assert "14999" in repr(posterior.predict(data))
    assert max(sizes) == MAX_ROWS + 1
    assert "parameters" not in vars(posterior.internals.labels)


def test_a_smooth_by_a_number_offers_a_surface_before_a_category():
    data = grouped(6).assign(z=np.arange(18.0))
    text = repr(lb.Regression("y ~ s(x, k=4, by=z)", data))
    assert "write te(x, z). Only if z stands for a few groups, write by=C(z)" in text
