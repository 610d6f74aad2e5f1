"""The columns of te(), against SciPy's splines and the definition of its penalties."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from linbayes.models.design import from_formula, from_json


def table(n=90, seed=0):
    rng = np.random.default_rng(seed)
    x, w, y = rng.normal(size=(3, n))
    z, g = np.exp(x / 2 + rng.normal(size=n)), np.resize(["a", "b", "c"], n)
    return pd.DataFrame({"x": x, "z": z, "w": w, "y": y, "g": g, "c": rng.integers(1, 4, n)})


DATA = table()


def columns(formula, data=DATA, **arguments):
    design = from_formula(formula, data, **arguments)[0]
    return design, design.encode(data)[0].X


def roughness(design, along, across):
    """∫ f″·g″ along one margin, summed over the other's knots, for each pair of columns."""
    splines = [spline for spline, _ in design.layout._splines.values()]
    knots = {name: s.origin + s.unit * s.knots for name, s in zip("xz", splines, strict=True)}
    points, weights = np.polynomial.legendre.leggauss(2)
    halves, total = np.diff(knots[along])[:, None] / 2, 0.0
    at = (knots[along][:-1, None] + halves * (1 + points)).ravel()
    for value in knots[across]:
        X = design.encode(pd.DataFrame({along: knots[along], across: value}))[0].X
        curves = CubicSpline(knots[along], X[:, 4:], bc_type="natural")
        assert_allclose(
            design.encode(pd.DataFrame({along: at, across: value}))[0].X[:, 4:],
            curves(at),
            atol=1e-9,
        )
        total += curves(at, 2).T * (halves * weights).ravel() @ curves(at, 2)
    return total


@pytest.mark.parametrize("seed", range(4))
def test_each_margin_has_its_share_of_a_diagonal_penalty(seed):
    k = np.random.default_rng(seed).integers(3, 9, 2)
    data = table(seed=seed)
    design, X = columns(f"y ~ te(x, z, k={k.tolist()})", data, counts="c")
    assert X.shape[1] == k.prod()
    for margin, names in zip(design.smooths[0].margins, ("xz", "zx"), strict=True):
        found = roughness(design, *names)
        assert_allclose(found / found.max(), np.diag(margin.shares), atol=1e-9)
    plane = np.array([data.x**0, data.x, data.z, data.x * data.z]) * data.c.to_numpy()
    assert_allclose(plane @ X[:, 4:], 0, atol=1e-9)
    assert_allclose(np.average(X[:, 4:] ** 2, 0, data.c).sum(), 1)


def test_units_origins_and_batches_change_nothing():
    design, X = columns("y ~ te(x, z)")
    moved = DATA.assign(x=1e6 + 40 * DATA.x, z=1e-9 * (DATA.z - 3))
    assert_allclose(columns("y ~ te(x, z)", moved)[1], X, atol=1e-8)
    dated = DATA.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * DATA.x, unit="D"))
    assert_allclose(columns("y ~ te(x, z)", dated)[1], X, atol=1e-8)
    streamed = from_formula("y ~ te(x, z)", lambda: iter([DATA[70:], DATA[:1], DATA[1:70]]))[0]
    assert_allclose(streamed.encode(DATA)[0].X, X, atol=1e-10)
    assert_allclose(columns("y ~ te(scale(x), center(z))")[1], X, atol=1e-10)
    assert_allclose(from_json(design.to_json()).encode(DATA)[0].X, X, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("terms", "added"),
    [
        ("te(x, z)", ["x", "z", "x:z"]),
        ("te(x, z) + z", ["x", "x:z"]),
        ("z * x + te(x, z)", []),
        ("te(x, z) + s(x)", ["z", "x:z"]),
        ("g * x + te(x, z)", ["z", "x:z"]),
        ("te(x, z) + te(x, w)", ["x", "z", "x:z", "w", "x:w"]),
        ("w:x + te(x, z, by=w)", ["z", "x:z"]),
        ("w:z:x + te(x, z, by=w)", ["x", "z"]),
    ],
)
def test_the_plane_is_added_where_the_formula_lacks_it(terms, added):
    design, X = columns(f"y ~ {terms}")
    assert [n.split("linear ")[1].split("]")[0] for n in design.names if "linear " in n] == added
    width = design.unpenalised.width
    assert np.linalg.matrix_rank(X[:, :width]) == width


def test_by_a_number_multiplies_every_column():
    X, varying = (columns(f"y ~ te(x, z{by})")[1] for by in ("", ", by=w"))
    assert_allclose(varying[:, 1:], X * DATA[["w"]].to_numpy())


def test_rows_in_a_cross_leave_the_columns_finite():
    doses = np.arange(-3.0, 4)
    data = pd.DataFrame({"x": [*doses, *0 * doses], "z": [*0 * doses, *doses], "y": 0.0})
    X = columns("y ~ te(x, z)", data)[1]
    assert_allclose(X[:, :4].T @ X[:, 4:], 0, atol=1e-10)
    assert_allclose((X[:, 4:] ** 2).mean(axis=0).sum(), 1)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ te(x)", r"Write s\(x\) for one"),
        ("y ~ te(x, z, w)", "along two columns"),
        ("y ~ te(x, 5)", "along two columns"),
        ("y ~ s(x, z)", r"Write te\(x, z\) for a surface"),
        ("y ~ te(x, g)", r"g in te\(x, g\) needs numbers or dates"),
        ("y ~ te(x, C(c))", "must stand alone"),
        ("y ~ te(x, w > 0)", r"w > 0 in te\(x, w > 0\) needs at least 3 distinct"),
        ("y ~ te(x, x)", "lie on one line"),
        ("y ~ te(x, 3 - 2 * x)", "lie on one line"),
        ("y ~ te(c, c**2)", "too few distinct points"),
        ("y ~ te(x, z, by=g)", "by= takes a number, but g is a category"),
        ("y ~ te(x, z, by=c) + (1|c)", "is a category"),
        ("y ~ te(x, z, k=[5, 2])", "from 3 to 200"),
        ("y ~ te(x, z, k=[5, 5, 5])", r"k=\[10, 5\]"),
        ("y ~ te(x, z, k=[31, 30])", "multiply to 900"),
        ("y ~ te(x, z, cyclic=12)", "no cyclic margin"),
        ("y ~ te(x, z, bs='cr')", r"Write te\(x, z\), with"),
        ("y ~ te(x, z) + te(x, z, k=4)", "twice"),
        ("y ~ g * te(x, z)", "cannot be crossed with g"),
        ("y ~ (te(x, z)|g)", "cannot stand in a group term"),
        ("y ~ 0 + te(x, z)", "needs an intercept"),
        ("y ~ te(x, y)", "is the response"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(ValueError, match=message):
        from_formula(formula, DATA)


def test_a_damaged_surface_is_reported():
    record = json.loads(columns("y ~ te(x, z)")[0].to_json())
    record["state"]["transform:te(x, z) in te(x, z)"]["projections"].pop()
    with pytest.raises(ValueError, match="damaged"):
        from_json(json.dumps(record))
