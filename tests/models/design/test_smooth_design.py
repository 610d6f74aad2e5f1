"""A smooth's columns are the splines that they claim to be, and its terms are read as meant."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from linbayes.models.design import from_formula, from_json
from linbayes.models.design.formula.smooths.splines import Spline

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["y", "x", "z"]).assign(
    g=list("abc") * 20,
    dose=[1, 2, 4] * 20,
    month=np.arange(60) % 12 + 1,
    day=pd.date_range("2021-03-01", periods=60),
)

VALUES = {
    "even": np.linspace(0, 1, 50),
    "skewed": np.exp(2 * RNG.normal(size=500)),
    "far from zero": 1.7e9 + RNG.integers(0, 1000, 300),
    "ties": np.repeat([0.0, 1, 2, 5, 30], [90, 3, 3, 3, 1]),
    "outlier": np.append(RNG.uniform(size=99), 1e3),
}


def columns(formula, data=DATA, **roles):
    design, rows = from_formula(formula, data, **roles)
    return design, np.vstack([batch.X for batch in rows.batches()])


@pytest.mark.parametrize("cyclic", [False, True])
@pytest.mark.parametrize("kind", VALUES)
def test_the_columns_are_splines_of_equal_and_orthogonal_roughness(kind, cyclic):
    x = VALUES[kind]
    distinct, counts = np.unique(x, return_counts=True)
    spline = Spline.learn(distinct, distinct, counts, 9, 1.25 * np.ptp(x) if cyclic else None)
    knots = spline.unit * spline.knots
    values = spline.values[:, np.arange(len(knots)) % spline.values.shape[1]]
    peer = CubicSpline(knots, values, axis=1, bc_type="periodic" if cyclic else "natural")
    found = spline.curves(x)
    assert_allclose(found, peer(x - spline.origin), atol=1e-9)

    # Simpson's rule is exact for a product of two second derivatives.
    points = knots[:-1], (knots[:-1] + knots[1:]) / 2, knots[1:]
    parts = zip(points, (1, 4, 1), strict=True)
    roughness = sum(w * (peer(at, 2) * np.diff(knots)) @ peer(at, 2).T for at, w in parts)
    assert_allclose(roughness / roughness[0, 0], np.eye(len(found)), atol=1e-6)

    every = np.vstack([np.ones(len(x)), *(() if cyclic else spline.line(x)), found])
    squares = (every**2).mean(axis=1)
    assert_allclose(every @ every.T / len(x), np.diag(squares), atol=1e-9)
    assert_allclose(squares[-len(found) :].sum(), 1)

    for end, step in (0, -3 * spline.unit), (spline.unit, 2 * spline.unit):
        beyond = spline.curves(np.array([spline.origin + end + step]))[:, 0]
        assert_allclose(
            beyond, peer(end) + (not cyclic) * step * peer(end, 1), rtol=1e-7, atol=1e-9
        )


@pytest.mark.parametrize("most", [1000, 16])
def test_the_basis_does_not_depend_on_how_the_rows_are_split(most, monkeypatch):
    monkeypatch.setattr("linbayes.models.design.formula.smooths.inputs.MOST_DISTINCT", most)
    data, formula = DATA.round({"x": 1}), "y ~ s(x, k=6, by=g) + s(day, k=5)"
    design = columns(formula, data)[0]
    shuffled = data.sample(frac=1, random_state=0)
    streamed = from_formula(formula, lambda: (shuffled[i : i + 7] for i in range(0, 60, 7)))[0]
    assert streamed.record() == design.record()
    assert (
        from_json(design.to_json()).encode(data)[0].X.tolist() == design.encode(data)[0].X.tolist()
    )


@pytest.mark.parametrize(
    ("tie", "low", "term"),
    [(0, 0, "s(x)"), (0.3, -1, "s(x)"), (0.3, -1, "s(x, cyclic=0.00006103515625)")],
)
def test_a_curve_averages_zero_over_more_values_than_are_kept(tie, low, term):
    x = np.append(np.random.default_rng(1).uniform(low, 1, 100_000), np.full(50_000, tie))
    X = columns(f"y ~ {term}", pd.DataFrame({"x": x, "y": 0.0}))[1][:, 1:]
    assert np.abs(X.mean(axis=0)).max() < 2e-4  # their mean squares are 1, or sum to it


@pytest.mark.parametrize(
    ("step", "steps", "days"), [("MS", 12, 365.25), ("QE", 4, 365.25), ("h", 24, 1), ("h", 168, 7)]
)
def test_a_period_of_dates_is_not_taken_from_their_steps(step, steps, days):
    data = DATA.assign(day=pd.date_range("2021-01-01", periods=60, freq=step))
    with pytest.raises(ValueError, match=f"period of {steps} days.* write cyclic={days};"):
        columns(f"y ~ s(day, cyclic={steps})", data)
    assert columns(f"y ~ s(day, cyclic={steps})")[0].smooths  # of daily rows, it is meant


def test_counts_are_repeated_rows():
    counted = columns("y ~ s(x, k=6)", counts="dose")[1]
    repeated = columns("y ~ s(x, k=6)", DATA.loc[DATA.index.repeat(DATA.dose)])[1]
    assert_allclose(counted.repeat(DATA.dose, axis=0), repeated, atol=1e-12)


def test_values_that_differ_by_rounding_are_one_knot():
    x = np.tile([0.1, 0.3, 0.1 + 0.2, np.float32(0.3), 0.7, 1.1], 10)
    assert len(columns("y ~ s(x)", DATA.assign(x=x))[0].smooths[0].columns) == 3


@pytest.mark.parametrize(
    ("terms", "unpenalised", "smooths"),
    [
        ("s(x) + z", "z s(x)[linear]", "s(x)"),
        ("x + s(x)", "x", "s(x)"),
        ("x:g + s(x)", "x:g[a] x:g[b] x:g[c]", "s(x)"),
        ("s(x, by=z)", "z s(x)[linear]:z", "s(x):z"),
        ("s(x, by='z') + z * x", "z x z:x", "s(x):z"),
        ("s(month, cyclic=12)", "", "s(month,cyclic=12)"),
        (
            "s(x, by=g) + s(x)",
            "g[T.b] g[T.c] s(x)[linear] s(x)[linear]:g[T.b] s(x)[linear]:g[T.c]",
            "s(x):g[a] s(x):g[b] s(x):g[c] s(x)",
        ),
        *(
            (terms, "C(dose)[T.2] C(dose)[T.4] x:C(dose)[1] x:C(dose)[2] x:C(dose)[4]", smooths)
            for terms in [
                "C(dose) + x:C(dose) + s(x, by=dose)",
                "dose + x:C(dose) + s(x, by=C(dose))",
            ]
            for smooths in ["s(x):C(dose)[1] s(x):C(dose)[2] s(x):C(dose)[4]"]
        ),
        (
            "s(x, by=dose) + (1|dose)",
            "s(x)[linear]:C(dose)[1] s(x)[linear]:C(dose)[2] s(x)[linear]:C(dose)[4]",
            "s(x):C(dose)[1] s(x):C(dose)[2] s(x):C(dose)[4]",
        ),
    ],
)
def test_each_unpenalised_column_stands_once(terms, unpenalised, smooths):
    design, X = columns(f"y ~ {terms}")
    assert design.unpenalised.names == ("Intercept", *unpenalised.split())
    assert [smooth.name.replace(" ", "") for smooth in design.smooths] == smooths.split()
    assert np.linalg.matrix_rank(X[:, : design.unpenalised.width]) == design.unpenalised.width
    for smooth in design.smooths:  # a level's line and its curves are on the same rows
        assert len({tuple(X[:, j] != 0) for j in smooth.columns}) == 1


@pytest.mark.parametrize(("first", "period"), [(1, 12), (0, 24), (1, 24), (0, 7)])
def test_a_calendar_shows_its_period(first, period):
    data = DATA.assign(t=first + np.arange(60) % period)
    design, X = columns("y ~ s(t, cyclic=True)", data)
    assert_allclose(X, columns(f"y ~ s(t, cyclic=2 * {period} / 2)", data)[1])
    assert_allclose(design.encode(data.assign(t=data.t - 3 * period))[0].X, X, atol=1e-12)
    assert np.abs(X[0] - X[period - 1]).max() > 0.1
    assert f"period to be {period}," in design.notes[0]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ s(month, bs='cc')", "cyclic=12"),
        ("y ~ s(g, bs='re')", r"\(1\|g\)"),
        ("y ~ s(x, bs='tp')", "leave bs= out"),
        ("y ~ s(x, z)", r"s\(x\) \+ s\(z\)"),
        ("y ~ ti(x, z)", r"Write te\(x, z\)"),
        ("y ~ s(x, 5)", "k=20"),
        ("y ~ s(x, k=2)", "from 3 to 200"),
        ("y ~ s(x, cyclic=-1)", "takes the period"),
        ("y ~ s(x, cyclic=True)", "needs its period"),
        ("y ~ s(month - 1 + (month > 11), cyclic=True)", "from 0 to 12 do not show"),
        ("y ~ s(day, cyclic=True)", "period in days"),
        ("y ~ s(month, cyclic=2)", "3 distinct values within its period"),
        ("y ~ s(x > 0)", "3 distinct values"),
        ("y ~ s(np.where(month > 9, 1e12 * month, x))", "unevenly"),
        ("y ~ s(g)", "needs numbers or dates"),
        ("y ~ g * s(x)", "cannot be crossed with g"),
        ("y ~ (s(x)|g)", "cannot stand in a group term"),
        ("y ~ log(s(x))", "must stand alone"),
        ("y ~ s(x, by=poly(z, 2))", "one category"),
        ("y ~ s(x) + s(x, k=5)", "twice"),
        ("y ~ 0 + s(x)", "needs an intercept"),
        ("s(y) ~ x", "one column of numbers"),
        ("y ~ s(x, by=y)", "is the response"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(ValueError, match=message):
        from_formula(formula, DATA)


def test_a_damaged_spline_is_reported():
    record = json.loads(columns("y ~ s(x)")[0].to_json())
    record["state"]["transform:s(x) in s(x)"]["knots"].reverse()
    with pytest.raises(ValueError, match="damaged"):
        from_json(json.dumps(record))
