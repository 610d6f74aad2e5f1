"""Group terms with several columns: their names, their correlations and their values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from linbayes.models.design import from_formula, from_json

i = np.arange(12)
DATA = pd.DataFrame(
    {"y": np.sin(i), "x": i / 2, "z": np.cos(i), "a": list("uvw") * 4, "g": i // 6, "h": i % 2}
)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("(x|g)", {"1|g": 0, "x|g": 0}),
        ("(1 + x|g)", {"1|g": 0, "x|g": 0}),
        ("(0 + x + z|g)", {"x|g": 0, "z|g": 0}),
        ("(x * z|g)", {"1|g": 0, "x|g": 0, "z|g": 0, "x:z|g": 0}),
        ("(x||g)", {"1|g": None, "x|g": None}),
        ("(1|g) + (x||g)", {"1|g": None, "x|g": None}),
        ("(a|g)", {"1|g": 0, "a[T.v]|g": 0, "a[T.w]|g": 0}),
        ("(0 + a|g)", {"a[u]|g": 0, "a[v]|g": 0, "a[w]|g": 0}),
        ("(0 + a||g)", {"a[u]|g": None, "a[v]|g": None, "a[w]|g": None}),
        ("(x|g/h)", {"1|g": 0, "x|g": 0, "1|g:h": 1, "x|g:h": 1}),
        ("(1|h) + (0 + poly(x, 2)|g)", {"1|h": None, "poly(x, 2)[1]|g": 1, "poly(x, 2)[2]|g": 1}),
    ],
)
def test_each_column_is_a_grouping(terms, expected):
    design, _ = from_formula(f"y ~ {terms}", DATA)
    for copy in (design, from_json(design.to_json())):
        assert [(g.name, g.correlated_in) for g in copy.groupings] == list(expected.items())


def test_the_effects_run_by_column_and_then_by_level():
    design, _ = from_formula("y ~ (x|g)", DATA)
    assert design.coef_names == ("Intercept", "1|g[0]", "1|g[1]", "x|g[0]", "x|g[1]")


def test_a_category_gives_indicators_and_a_new_group_no_code():
    design, _ = from_formula("y ~ (x + a|g)", DATA)
    new = {"x": [3.0, 4.0], "a": ["w", "u"], "g": [1, 7]}
    ones, *slopes = design.encode(new)[0].groups
    assert ones.values is None
    assert_array_equal([slope.values for slope in slopes], [[3, 4], [0, 0], [1, 0]])
    assert_array_equal([column.codes.clip(-1) for column in (ones, *slopes)], [[1, -1]] * 4)


def test_too_many_correlated_columns_are_refused():
    wide = pd.DataFrame({"y": np.arange(62.0), "k": np.arange(62) % 31, "g": np.arange(62) % 2})
    with pytest.raises(ValueError, match=r"31 columns, and at most 30"):
        from_formula("y ~ (C(k)|g)", wide)
    assert len(from_formula("y ~ (C(k)||g)", wide)[0].groupings) == 31
