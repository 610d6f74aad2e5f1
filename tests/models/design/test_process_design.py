"""How a formula reads rw, season and gp: their times, their by= and the weights that they add."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from related_models import table

import linbayes as lb

DATA = table().assign(quarter=lambda d: d.t % 4, big=lambda d: 1000 + d.x)
LATER = np.array([1, 7, 20, 35])
START = pd.Timestamp("2020-01-31")


def fit(terms, data=DATA, **options):
    given = {"sigma": 0.5, "group_sd": 0.4, "length": 3.0 if "gp(" in terms else None}
    return lb.Regression(f"y ~ {terms}", data, **given | options)


def fixed(terms, data=DATA):
    return list(fit(terms, data)._model.design.names)


def answers(model, rows):
    return model.exact().predict(rows).summary().to_numpy()


def days(t, start=START):
    return start + pd.to_timedelta(t, "D")


#: From steps to times, and how long a step then is.
CLOCKS = {
    "whole floats": (lambda t: t * 5.0, "5"),
    "negative": (lambda t: t - 100, "1"),
    "past float64": (lambda t: t + 10**17, "1"),
    "unsigned": (lambda t: t.astype("uint8"), "1"),
    "arrow": (lambda t: t.astype("int64[pyarrow]"), "1"),
    "categorical": (lambda t: t.astype("category"), "1"),
    "weeks": (lambda t: days(7 * t), "7 days"),
    "date objects": (lambda t: days(t).dt.date, "1 day"),
    "month ends": (lambda t: t.map(lambda k: START + pd.DateOffset(months=k)), "1 month"),
    "quarters": (lambda t: t.map(lambda k: pd.Period("2020Q1") + k), "3 months"),
    "days over a change of clocks": (
        lambda t: days(t, pd.Timestamp("2020-03-15 09:00")).dt.tz_localize("Europe/Paris"),
        "1 day",
    ),
    "hours over a change of clocks": (
        lambda t: pd.Timestamp("2020-10-24 12:00", tz="Europe/Paris") + pd.to_timedelta(t, "h"),
        "1:00:00",
    ),
    "hours": (lambda t: START + pd.to_timedelta(t, "h"), "1:00:00"),
    "durations": (lambda t: pd.to_timedelta(90 * t, "s"), "0:01:30"),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_every_kind_of_time_counts_the_same_steps(name):
    (times, step), terms = CLOCKS[name], "rw(t) + rw(t, order=2)"
    terms += " + season(t, 4)" * (name != "hours over a change of clocks")
    model, plain = fit(terms, DATA.assign(t=times(DATA.t))[::-1]), fit(terms)
    found = answers(model, {"t": times(pd.Series(LATER))})
    assert_allclose(found, answers(plain, {"t": LATER}), atol=1e-8)
    assert f"In rw(t), a step is {step}." in str(model)
    kept = pd.Series(model._model.design.fitted_times("t"))
    expected = times(pd.Series(np.unique(DATA.t)))
    expected = expected.dt.start_time if name == "quarters" else expected
    assert list(kept.dt.date if name == "date objects" else kept) == list(expected)
    assert_allclose(model.exact().means().mean, plain.exact().means().mean, atol=1e-8)


def test_a_season_says_how_long_it_is():
    model = fit("season(t, 12)", DATA.assign(t=days(7 * DATA.t)))
    assert "the pattern repeats after 84 days, and phase 1 is at 2020-02-21." in str(model)


@pytest.mark.parametrize(
    ("terms", "times"),
    [
        ("rw(t)", lambda t: 1990 + t / 12),
        ("rw(t)", lambda t: (t / 10).astype("float32")),
        ("rw(t)", lambda t: np.where(np.arange(len(t)) % 2, t * 0.1, t / 10)),
        ("rw(log(t))", np.exp),
        ("rw(center(t))", lambda t: t),
    ],
)
def test_a_walk_takes_fractions_and_expressions(terms, times):
    model = fit(terms, DATA.assign(t=times(DATA.t)))
    found = answers(model, {"t": times(pd.Series(LATER))})
    assert_allclose(found, answers(fit("rw(t)"), {"t": LATER}), atol=1e-6)


@pytest.mark.parametrize(
    ("times", "kept", "whole"),
    [
        (pd.bdate_range("2021-01-04", periods=44), 5, 7),
        (
            pd.date_range(
                "2021-01-04 08:00",
                periods=44,
                freq=pd.offsets.BusinessHour(1, False, "8:00", "18:00"),
            ),
            10,
            24,
        ),
    ],
)
def test_a_season_counts_the_steps_that_a_schedule_skips(times, kept, whole):
    data = DATA.assign(t=times)
    with pytest.raises(ValueError, match=rf"keep to {kept} of the {whole}.* season\(t, {whole}\)"):
        fit(f"season(t, {kept})", data)
    assert len(fixed(f"season(t, {whole})", data)) == kept


def test_a_season_of_hours_is_not_moved_by_a_change_of_clocks():
    t = pd.Series(pd.date_range("2021-03-25", periods=120, freq="h", tz="Europe/Berlin"))
    data = pd.DataFrame({"t": t, "y": 9.0 * (t.dt.hour == 8)})
    with pytest.raises(ValueError, match=r"clocks of Europe/Berlin change.*tz_localize\(None\)"):
        fit("season(t, 24)", data)
    with pytest.raises(ValueError, match="clocks of Europe/Berlin change"):
        answers(fit("season(t, 24)", data[:72]), data[-24:])
    local = data.assign(t=t.dt.tz_localize(None))
    found = answers(fit("season(t, 24)", local[:96], prior=lb.Flat()), local[-24:])
    assert_allclose(found[:, 0], data.y[-24:], atol=1e-6)


@pytest.mark.parametrize("term", ["season(t, 4, by=x)", "gp(t, by=x)"])
def test_a_coefficient_varies_about_its_own_level(term):
    data, rows = DATA.assign(y=DATA.y + 50 * DATA.x), {"t": LATER + 400, "x": np.ones(4)}
    found, plain = (answers(fit(term, d, prior=lb.Flat()), rows) for d in (data, DATA))
    assert_allclose(found[:, 0], plain[:, 0] + 50)


def test_a_season_counts_decimal_years_by_an_expression():
    model = fit("season(round(4 * t), 4)", DATA.assign(t=1960 + DATA.t / 4))
    found = answers(model, {"t": 1960 + LATER / 4})
    assert_allclose(found, answers(fit("season(t, 4)"), {"t": LATER}), atol=1e-8)


def test_one_far_time_leaves_the_step_and_the_other_times_alone():
    model = fit("rw(t)", DATA.assign(t=np.r_[1:44, 6 * 10**9]))
    assert "44 effects of rw(t)" in str(model)
    assert "a step is 1." in str(model)


def test_irregular_times_go_by_their_median_gap():
    times = np.random.default_rng(0).uniform(size=44)
    assert f"a step is {np.median(np.diff(np.sort(times))):.6g}." in str(
        fit("rw(t)", DATA.assign(t=times))
    )


def test_a_process_counts_dates_in_days():
    model = fit("gp(t)", DATA.assign(t=days(DATA.t)))
    assert_allclose(answers(model, {"t": days(LATER)}), answers(fit("gp(t)"), {"t": LATER}))


@pytest.mark.parametrize(
    ("terms", "added"),
    [
        ("rw(t)", []),
        ("0 + rw(t)", ["rw(t)[level]"]),
        ("0 + g + rw(t)", []),
        ("0 + gp(t)", []),
        ("rw(t) + rw(t, order=2)", ["rw(t, order=2)[linear]"]),
        ("t + rw(t, order=2)", []),
        ("s(t) + rw(t, order=2)", []),
        ("I(t + x / 100) + rw(t, order=2)", ["rw(t, order=2)[linear]"]),
        ("season(t, 3)", ["season(t, 3)[phase 1]", "season(t, 3)[phase 2]"]),
        ("C(quarter) + season(t, 4)", []),
        ("rw(t, by=x)", ["x"]),
        ("rw(t, by=big)", ["big"]),
        ("gp(t, by=x)", ["x"]),
        ("g:x + gp(t, by=x)", []),
        ("gp(t, by=g)", []),
        ("gp(t, by=x) + rw(t, by=x)", ["x"]),
        ("season(t, 2, by=x)", ["x", "season(t, 2, by=x)[phase 1]"]),
        ("x + rw(t, by=center(x))", []),
        ("g + rw(t, by=(g == 'b'))", []),
        ("t + rw(t, order=2, by=big)", ["big", "rw(t, order=2, by=big)[linear]"]),
    ],
)
def test_what_is_open_is_added_unless_the_formula_spans_it(terms, added):
    design = fit(terms)._model.design
    own = {grouping.name for grouping in design.groupings}
    assert [design.names[j] for t in design.terms if t.name in own for j in t.columns] == added


def test_a_covariate_that_takes_the_place_of_a_line_gets_a_note():
    for covariate, noted in ("dose", True), ("t", False), ("x", False):
        model = fit(f"{covariate} + rw(t, order=2)", DATA.assign(dose=5 + 2 * DATA.t))
        assert ("cannot separate them from the trend of rw(t, order=2)" in str(model)) == noted


def test_a_line_in_days_stands_for_one_in_months():
    monthly = DATA.assign(t=CLOCKS["month ends"][0](DATA.t))
    assert fixed("t + rw(t, order=2)", monthly) == ["Intercept", "t"]


@pytest.mark.parametrize(
    "terms",
    [
        "t + C(quarter) + rw(t, order=2) + season(t, 4)",
        "0 + rw(t, order=2) + season(t, 4.0)",
        "0 + C(quarter) + rw(t, order=2) + season(t, period=4)",
    ],
)
def test_under_a_flat_prior_it_does_not_matter_what_spans_it(terms):
    rows = {"t": LATER, "quarter": LATER % 4}
    found, expected = (fit(f, prior=lb.Flat()) for f in (terms, "rw(t, order=2) + season(t, 4)"))
    assert_allclose(answers(found, rows), answers(expected, rows), atol=1e-8)


def test_a_dot_leaves_out_times_and_sites():
    data = DATA[["y", "x", "t", "east", "north"]]
    assert fixed(". + rw(t, by=x) + gp(east, north)", data) == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("terms", "ids"),
    [
        ("gp(t, by=id)", DATA.id.astype(str)),
        ("gp(t, by='id')", DATA.id.astype("category")),
        ("gp(t, by=C(id))", DATA.id),
        ("gp(t, by=C(id + 1))", DATA.id),
    ],
)
def test_a_category_gives_copies(terms, ids):
    data = DATA.assign(id=ids)
    cov = fit(f"0 + {terms}", data).prior_predictive(data, noise=False).cov
    common = fit("0 + gp(t)").prior_predictive(DATA, noise=False).cov
    assert_allclose(cov, common * np.equal.outer(DATA.id.values, DATA.id.values), atol=1e-9)


@pytest.mark.parametrize("terms", ["rw(t, by=id)", "season(t, 4, by=id)", "gp(t, by=female)"])
def test_numbers_that_may_be_labels_get_a_note(terms):
    model = fit(terms, DATA.assign(female=DATA.id % 2))
    assert f"is a number, so {terms} is how its coefficient varies" in str(model)


def test_sites_are_labelled_briefly_but_apart():
    assert fit("gp(t)", DATA.assign(t=DATA.t * 0.1)).coef_names[1] == "gp(t)[0.3]"
    close = fit("gp(t)", DATA.assign(t=DATA.t + 1e-12 * (DATA.x > 1))).coef_names
    assert len(set(close)) == len(close) > 28


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("rw(t, 2)", r"Write rw\(t, order=1, by=x\)"),
        ("rw(t, order=3)", "an order of 1 or 2"),
        ("season(t)", "a whole period of 2 to 1,000"),
        ("season(t, 52.18)", r"any other period, write s\(t, cyclic=period\)"),
        ("season(t, 8760)", "any other period"),
        ("season(t, 40)", "needs at least 41 times, and the rows cover 30"),
        ("gp(t, nu=1)", "nu 0.5, 1.5 or 2.5"),
        ("gp(t, u, east, north)", "one to three columns"),
        ("gp(t, length=2)", "give length= beside the formula"),
        ("gp(g)", "needs numbers or dates, but g is a category"),
        ("rw(g)", "g holds text"),
        ("rw(t, by=g)", r"g is a category.* gp\(t, by=g, nu=0.5\)"),
        ("(1|id) + rw(t, by=id)", "id is a category"),
        ("gp(t, by=id)", r"by=C\(id\) for a copy in each level, or by=I\(id\)"),
        ("gp(t, by=C(t))", "no two sites to relate"),
        ("rw(u, order=2)", r"not whole steps: it holds 0.8 in row 0.* write rw\(u\), gp\(u\)"),
        ("rw(t):x", "cannot be crossed with x"),
        ("(rw(t)|g)", "cannot stand in a group term"),
        ("log(rw(t))", "must stand alone"),
        ("rw(month)", "seems to hold a year and a month"),
        ("gp(month)", "seems to hold a year and a month"),
        ("gp(east, day)", "must be in one unit"),
        ("rw(0 * t)", "needs at least 2 times"),
        ("rw(t + (t > 31) * 1e15)", "gaps of up to 1e.10 steps, but 31 and 1000000000000032"),
        ("rw(t + (t > 31) * 5000, order=2)", r"takes 2,000 steps, and has 5,030.* s\("),
        ("season(t + (t > 31) * 1e15, 4)", "takes 1,000,000 steps"),
        ("gp(1e200 * t)", "a coordinate beyond"),
    ],
)
def test_refusals(terms, message):
    data = DATA.assign(day=days(DATA.t), month=202001 + DATA.t // 12 * 100 + DATA.t % 12)
    with pytest.raises(ValueError, match=message):
        fit(terms, data)


def test_too_many_sites_are_refused():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(12_000, 3)), columns=list("yab"))
    with pytest.raises(ValueError, match=r"1,500 distinct sites.* write te\(a, b\)"):
        fit("gp(a, b)", data)
    with pytest.raises(ValueError, match="reach 12,000,000"):
        fit("gp(a, by=C(id))", data.assign(id=data.index % 12))


@pytest.mark.parametrize("names", ["Longitude, lat_dd", "decimalLongitude, siteLat", "lng, LAT"])
def test_degrees_are_refused_with_their_kilometres(names):
    lon, lat = names.split(", ")
    data = DATA.assign(**{lon: DATA.east, lat: 60 + DATA.north / 1e4})
    written = f"gp(I(55.6 * {lon}), I(111.2 * {lat}))"  # cos 60° is a half
    with pytest.raises(ValueError, match="look like degrees") as caught:
        fit(f"gp({lat}, {lon})", data)
    assert written in str(caught.value)
    assert written in str(fit(written, data))


def test_projected_columns_may_keep_the_names_of_degrees():
    data = DATA.assign(lon_km=DATA.east, lat_km=DATA.north, lon=DATA.east, lat=DATA.north + 5e3)
    for term in ("gp(lon_km, lat_km)", "gp(lon, lat)"):
        assert f"effects of {term}" in str(fit(term, data))


def test_length_goes_to_every_process_or_by_name():
    terms = "gp(t) + gp(east, north)"
    assert str(fit(terms, length=lb.Uniform(1, 5))).count("] ~ Uniform(lower=1, upper=5)") == 2
    named = str(fit(terms, length={"gp(east,north)": 2}))
    assert "length[gp(east, north)] = 2" in named
    assert "length[gp(t)] ~ LogNormal" in named
    for given, message in [({"t": 2}, r"the terms are 'gp\(t\)'"), (0, "must be positive")]:
        with pytest.raises(ValueError, match=message):
            fit(terms, length=given)
    with pytest.raises(ValueError, match="the model has no gp"):
        fit("rw(t)", length=2)
