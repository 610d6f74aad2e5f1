"""Formulas that are refused, or remarked on, for what their columns hold."""

import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from linbayes.models.data.noise_columns import NoiseColumns
from linbayes.models.design import from_formula


@pytest.mark.parametrize(
    ("term", "t", "period"),
    [
        ("cc(t, df=6)", np.arange(24), 24),
        ("cc(t, df=6, lower_bound=0)", np.arange(24), 24),
        ("cr(t, df=6, cyclic=True)", np.arange(1, 13), 12),
        ("cc(t, df=6)", np.arange(0, 360, 10), 360),
        ("cc(t, df=6)", np.arange(0, 24, 1 / 6), 24),
    ],
)
def test_a_cyclic_basis_on_a_clock_needs_its_period(term, t, period):
    data = {"t": t, "y": np.sin(t)}
    with pytest.raises(ValueError, match=rf"s\(t, cyclic={period}\)"):
        from_formula(f"y ~ {term}", data)
    design, _ = from_formula(f"y ~ cc(t, df=6, upper_bound={t[0] + period})", data)
    first, last, again = design.encode({"t": [t[0], t[-1], t[0] + period]})[0].X
    assert np.allclose(first, again)
    assert not np.allclose(first, last)


@pytest.mark.parametrize(
    ("terms", "noise", "message"),
    [
        ("s(x, by=C(e))", NoiseColumns(), "300 curves with 5,400 penalised"),
        ("(C(e)||a)", NoiseColumns(), "300 × 30,000 effects"),
        ("C(b) + (1|row)", NoiseColumns(), "1 × 90,000 effects"),
        ("C(b)", NoiseColumns(strata="e"), "300 levels of sigma_by"),
    ],
)
def test_what_no_route_could_hold_is_refused_before_any_row_is_built(terms, noise, message):
    i = np.arange(90_000)
    data = {"y": np.sin(i), "x": i % 997, "e": i % 300, "a": i // 3, "b": i % 3001, "row": i}
    with pytest.raises(ValueError, match=message):
        from_formula(f"y ~ {terms}", data, noise=noise)


@pytest.mark.parametrize(
    ("terms", "noted"),
    [
        ("(year||g)", True),
        ("(1|g) + (0 + year|g)", True),
        ("(year|g)", False),
        ("(center(year)||g)", False),
        ("(I(year - 2000)||g)", False),
        ("(I(year > 2000)||g)", False),
    ],
)
def test_a_note_says_that_independent_slopes_depend_on_the_origin(terms, noted):
    i = np.arange(60)
    data = pd.DataFrame({"y": np.sin(i), "year": 2000 + i % 10, "g": i // 10})
    assert ("the origin of" in str(lb.Regression(f"y ~ year + {terms}", data))) == noted
