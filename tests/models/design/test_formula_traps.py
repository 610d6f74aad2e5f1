"""Formulas that could be computed in a way that nobody meant, or that would take forever."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linbayes.models.design import from_formula, from_json

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": np.linspace(0, 10, 36), "y": RNG.normal(size=36), "g": [*"ab"] * 18})
DATA["dose"] = np.append(np.zeros(22), np.arange(1.0, 15))
DATA["flag"], DATA["bit"] = RNG.random(36) > 0.5, RNG.integers(0, 2, 36)


def matrix(formula, data=DATA):
    return np.vstack([batch.X for batch in from_formula(formula, data)[1].batches()])


def columns(count, values):
    return {"y": [0.0, 1.0]} | {f"x{i}": values for i in range(count)}


@pytest.mark.parametrize("basis", ["bs", "cr", "cc"])
@pytest.mark.parametrize("bounds", ["", ", lower_bound=-1, upper_bound=11"])
def test_knots_may_come_in_any_order(basis, bounds):
    design, _ = from_formula(f"y ~ {basis}(x, knots=[8, 2, 6, 4]{bounds})", DATA)
    expected = matrix(f"y ~ {basis}(x, knots=[2, 4, 6, 8]{bounds})")
    assert_array_equal(from_json(design.to_json()).encode(DATA)[0].X, expected)


@pytest.mark.parametrize(
    "terms",
    [
        "cr(x, df=4)",
        "cc(x, df=4)",
        "cs(x, knots=[3, 6])",
        "cr(dose, df=6)",
        "g * cr(x, df=4)",
        "g + g:cc(x, df=4)",
        "0 + g + cr(x, df=4)",
        "0 + cr(x, df=4) + cc(dose, df=3, upper_bound=15)",
        "cr(x, df=4, constraints='center')",
        "bs(x, knots=[5, 5])",
    ],
)
def test_splines_have_full_rank_and_can_form_a_constant(terms):
    X = matrix(f"y ~ {terms}")
    assert np.linalg.matrix_rank(X) == X.shape[1]
    assert_allclose(X @ np.linalg.lstsq(X, np.ones(36))[0], 1)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ bs(dose, df=6)", "tied knots.*values are 0"),
        ("y ~ bs(-dose, df=4)", "tied knots"),
        ("y ~ bs(x, knots=[5, 5, 5], degree=1)", "tied knots"),
        ("y ~ bs(x, knots=[5, 12])", "knot 12, which is not strictly between"),
        ("y ~ bs(x, knots=[0, 5])", "knot 0, which is not strictly between"),
        ("y ~ bs(x, knots=['a', 5])", "must be numbers"),
        ("y ~ I(x > 5 & flag)", "only logical operands"),
        ("y ~ I(x > 1 | flag)", "only logical operands"),
        ("y ~ I(flag & x > 5)", "before the comparison"),
        ("y ~ I(bit == flag & flag)", "before the comparison"),
        ("y ~ I(~bit > 0)", "before the comparison"),
        ("y ~ I(flag & 1)", "1 is not one"),
        ("y ~ I(flag | log(x + 1))", r"log\(x \+ 1\) is not one"),
        ("y ~ I(~dose)", "dose is 2 in row 23"),
        ("y ~ (1|C(flag & dose))", "dose is 2 in row 23"),
        ("I(y & flag) ~ x", "only logical operands"),
        ("y ~ (1|y)", "is the response"),
        ("y ~ (1|g:y)", "is the response"),
        ("y ~ (0 + y|g)", "is the response"),
        ("y ~ x:y", "is the response"),
        ("y ~ C(y > 0)", "is the response"),
        ("y ~ x + offset(y)", "is the response"),
        ("exp(y) ~ (1|y)", "is the response"),
        ("y ~ poly(x, 2, raw='False')", "raw must be True or False"),
        ("y ~ bs(x, df=5, include_intercept='no')", "must be True or False"),
        ("y ~ C(g, contr.helmert(reverse='False'))", "must be True or False"),
        ("y ~ (x + g)**x", "whole number"),
    ],
)
def test_refusals_name_the_cause(formula, message):
    for data in (DATA, DATA.to_dict("list")):
        with pytest.raises(ValueError, match=message):
            from_formula(formula, data)


def test_a_logical_column_is_checked_in_every_table_of_a_stream():
    with pytest.raises(ValueError, match="dose is 2"):
        from_formula("y ~ I(~dose)", [DATA[:20], DATA[20:]])


def test_logical_operands_are_comparisons_booleans_and_bits():
    X = matrix("y ~ 0 + I((x > 5) & flag) + I(~bit | (g == 'a')) + I((bit & flag) == 0)")
    bit = DATA.bit == 1
    assert_array_equal(X.T, [(DATA.x > 5) & DATA.flag, ~bit | (DATA.g == "a"), ~(bit & DATA.flag)])


def test_a_change_may_be_explained_by_its_start():
    assert_array_equal(matrix("I(y - x) ~ x")[:, 1], DATA.x)


@pytest.mark.parametrize(
    ("terms", "count", "width"),
    [
        (".**12", 3, 8),
        (".**1000000000", 3, 8),
        (".**6", 10, sum(math.comb(10, k) for k in range(7))),
        ("*".join(["."] * 30), 3, 8),
    ],
)
def test_high_powers_give_each_product_once(terms, count, width):
    assert from_formula(f"y ~ {terms}", columns(count, [1.0, 2.0]))[0].width == width


def test_many_categories_can_be_crossed():
    formula = "y ~ " + ":".join(f"x{i}" for i in range(12))
    assert from_formula(formula, columns(12, ["a", "b"]))[0].width == 2**12


@pytest.mark.parametrize(
    ("terms", "count"),
    [
        ("*".join(f"x{i}" for i in range(25)), 25),
        (":".join(f"x{i}" for i in range(25)), 25),
        (f"(1|{'*'.join(f'x{i}' for i in range(25))})", 25),
        (".**3", 2000),
        pytest.param(".:.:.", 2000, marks=pytest.mark.long),
        ("(.**2)**2", 100),
    ],
)
def test_a_formula_that_explodes_is_refused(terms, count):
    with pytest.raises(ValueError, match="too many"):
        from_formula(f"y ~ {terms}", columns(count, ["a", "b"]))
