"""Formulas, against formulaic's own matrices and against matrices built by hand."""

import json
import pickle
import time

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linbayes.models.design import from_formula, from_json


@pytest.fixture
def six():
    y = [1.1, 2.9, 5.2, 6.8, 9.1, 11.2]
    return pd.DataFrame({"x": np.arange(6.0), "z": [1, 0, 2, 1, 3, 0], "g": list("abcabc"), "y": y})


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 120
    numbers = {"y": rng.normal(size=n), "x": 1 + rng.random(n), "z": rng.normal(size=n)}
    levels = {"g": rng.choice(list("abc"), n), "h": rng.choice(list("uv"), n)}
    rest = {"k": rng.integers(8, 12, n), "b": rng.random(n) > 0.5, "a b": rng.random(n)}
    return pd.DataFrame(numbers | levels | rest)


def stacked(rows, field="X"):
    return np.concatenate([getattr(batch, field) for batch in rows.batches()])


def matrix(formula, data, **options):
    return stacked(from_formula(formula, data, **options)[1])


def pieces(frame, length):
    return [frame.iloc[i : i + length] for i in range(0, len(frame), length)]


STREAMABLE = [
    "y ~ 1",
    "y ~ x + g",
    "y ~ 0 + g*h",
    "y~-1+x",
    "y ~ g:h",
    "y ~ x:g:h + z",
    "y ~ h + g:C(k):C(b):h + C(b):g",
    "y ~ (z + g:x + h + x)**5",
    "y ~ g*h*C(k) - g:h",
    "y ~ .",
    "y ~ . - k - 1",
    "y ~ (x + z + g)**2",
    "y ~ g/x + z %in% h",
    "log(x) ~ center(`a b`):g + `a b` + {z + 1}",
    "y ~ Q('a b') + b + C(x > 1.5) + I(g == 'a')",
    "y ~ C(k) + C(g, contr.sum) * C(h, contr.treatment('v'))",
    "y ~ 0 + C(k, contr.poly) + C(g, contr.helmert) + C(h, contr.diff)",
    "y ~ C(k, Poly) + C(g, Treatment(reference='b')) + C(h, contr.SAS)",
    "y ~ np.where(z > 0, np.sqrt(x), 0) + np.clip(z, -1, 1) + C(g, levels=['c', 'b', 'a', 'd'])",
    "y ~ scale(center(x)**2) + standardize(z) + scale(x, center=False)",
    "y ~ poly(z, 2, raw=True) + bs(z, knots=[0], lower_bound=-9, upper_bound=9)",
    "y ~ cr(x, knots=[1.2, 1.5], lower_bound=1, upper_bound=2)",
]
NEED_ALL_ROWS = [
    "y ~ poly(x, 3)",
    "y ~ bs(x, df=5):g",
    "y ~ bs(x, df=5, include_intercept=True)",
    "y ~ cr(x, df=4) + cc(z, df=4) + cs(`a b`, df=3, constraints='center')",
]


@pytest.mark.parametrize("formula", STREAMABLE + NEED_ALL_ROWS)
def test_matches_formulaic_at_fit_and_after_saving(formula, table):
    y, X = formulaic.model_matrix(formula, table, context={})
    design, rows = from_formula(formula, table)
    # formulaic keeps the first column of cr and cc, which the intercept makes redundant.
    X = pd.DataFrame(X).drop(columns=X.filter(regex=r"^c[rc]\(.*\[1\]$").columns)
    assert design.names == tuple(X.columns)
    assert design.intercept == (0 if "Intercept" in X else None)
    assert_allclose(stacked(rows), X.to_numpy(float), atol=1e-12)
    assert_allclose(stacked(rows, "y"), y.to_numpy().ravel())
    for copy in (from_json(design.to_json()), pickle.loads(pickle.dumps(design))):
        assert copy.names == design.names
        one_row = copy.encode(table.drop(columns="y").iloc[[7]])[0]
        assert_allclose(one_row.X, X.to_numpy(float)[[7]], atol=1e-12)


@pytest.mark.parametrize("formula", STREAMABLE)
def test_a_stream_equals_the_table_when_levels_come_late(formula, table):
    table = table.sort_values(["g", "k"], ascending=False)
    design, rows = from_formula(formula, lambda: iter(pieces(table, 25)))
    assert design.names == from_formula(formula, table)[0].names
    assert_allclose(stacked(rows), matrix(formula, table), atol=1e-12)
    assert_array_equal(stacked(rows, "labels"), table.index)


@pytest.mark.parametrize("formula", NEED_ALL_ROWS)
def test_a_stream_needs_explicit_knots(formula, table):
    with pytest.raises(ValueError, match=r"explicit parameters: .*(raw=True|knots=)"):
        from_formula(formula, pieces(table, 25))


def test_streams_must_be_readable_again(six):
    with pytest.raises(TypeError, match="only once"):
        from_formula("y ~ x", iter([six]))
    once = iter([six])
    with pytest.raises(ValueError, match="fresh iterator"):
        matrix("y ~ x", lambda: once)


def test_a_group_that_appears_after_the_fit_is_noticed(six):
    rows = from_formula("y ~ (1|g)", six)[1]
    six.loc[0, "g"] = "late"
    with pytest.raises(ValueError, match="changed since the fit"):
        stacked(rows)


def test_a_column_keeps_its_type_through_a_stream(six):
    with pytest.raises(ValueError, match=r"'x' holds numbers .* text .*'oops' in row 1"):
        from_formula("y ~ x", [six, six.assign(x=["0", "oops", "2", "3", "4", "5"])])


def test_batches_are_bounded_and_cover_every_row():
    n = 30_000
    data = {"y": np.arange(n), "id": np.arange(n) % 100}
    rows = from_formula("y ~ C(id)", data)[1]
    assert max(batch.X.size for batch in rows.batches()) <= 2**20
    assert_array_equal(stacked(rows, "y"), data["y"])
    assert_array_equal(stacked(rows)[:, 1:] @ np.arange(1, 100), data["id"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ __import__('os').getcwd()", "cannot hold"),
        ("y ~ I(x.__class__())", "cannot hold"),
        ("y ~ np.load('file')", "cannot hold"),
        ("y ~ I([v for v in x])", "cannot hold"),
        ("y ~ I((lambda: x)())", "cannot hold"),
        ("y ~ I(x[::-1])", "cannot hold"),
        ("y ~ np.add(x, z, out=x)", "2 argument"),
        ("y ~ np.exp(x, z)", "1 argument"),
        ("y ~ np.add.accumulate(x)", "cannot hold"),
        ("y ~ np.matmul(x, z)", "cannot hold"),
        ("y ~ lag(x)", "cannot hold"),
        ("y ~ C(g, levels=list(g))", "Write the value out"),
        ("y ~ center(x, _state=1)", "takes nothing"),
        ("y ~ I(x + 9**9**9**9)", "not a finite number"),
        ("y ~ poly(x, 1000000000)", "degree must be"),
        ("y ~ poly(x, 6)", "more than 6 distinct"),
        ("y ~ I(x - x.mean())", r"center\(x\)"),
        ("y ~ I(x / np.std(x))", r"scale\(x\)"),
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ (x)^2", r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"power with \*\*"),
        ("y ~ x/2", "number 2"),
        ("y ~ 2*x", "number 2"),
        ("y - z ~ x", "one response"),
        ("y + z ~ x", "one response"),
        ("y | cens(c) ~ x", r"cens\(\), .*likelihood=False.*censored example"),
        ("y | trunc(lb=0) ~ x", r"trunc\(\), .*likelihood=False"),
        ("log(y) | resp_se(z, sigma=TRUE) + weights(z) ~ x", "pass se=.*pass counts="),
        ("y | trials(z) ~ x", r"trials\(\), add your own likelihood"),
        ("y | g ~ x", "goes on the right"),
        ("~ x", "response ~ terms"),
        ("y ~ x | g", "in brackets"),
        ("y ~ (1|g) + (x|g)", r"\(1\|g\) stand in two group terms"),
        ("y ~ (0|g)", "Write a group term as"),
        ("y ~ x:(1|g)", "only be added"),
        ("y ~ y + x", "is the response"),
        ("y ~ 0", "no terms"),
        ("y ~ x +", "Cannot read"),
        ("y ~ (x", "Cannot read"),
        ("y ~ x z", "between x and z.*backticks"),
        ("y ~ round(x, z)", "number of digits"),
        ("y ~ X", "no column 'X'. Did you mean 'x'"),
        ("y ~ . - typo", "no column 'typo'"),
        ("g ~ x", "'g' must hold numbers"),
        ("y ~ log(x)", r"log\(x\) is not a finite number in row 0, where x is 0"),
        ("y ~ I(np.sqrt(x - 1) > 1)", "not a finite number in row 0"),
        ("y ~ scale(0 * x)", "same value in every row"),
        ("y ~ C(g, contr.treatment('q'))", "none of its levels"),
        ("y ~ I(x == 'a')", "compares text with a number"),
    ],
)
def test_refusals_name_the_cause(formula, message, six):
    with pytest.raises(ValueError, match=message):
        from_formula(formula, six)[1].batches().__next__()


def test_arithmetic_is_in_float64_and_booleans_count():
    n = np.arange(1, 7, dtype=np.int32) * 10_000
    data = {"n": n, "a": n > 20_000, "b": n > 40_000, "u": np.arange(6, dtype=np.uint8)}
    formula = "a ~ 0 + I(n**2 / 1e9) + I(a + b) + I(u - 9) + I(~a | b) + exp10(u) + I(u in [1, 2])"
    expected = [(n / 1.0) ** 2 / 1e9, [0, 0, 1, 1, 2, 2], np.arange(6) - 9, [1, 1, 0, 0, 1, 1]]
    expected += [10.0 ** np.arange(6), [0, 1, 1, 0, 0, 0]]
    rows = from_formula(formula, data)[1]
    assert_allclose(stacked(rows).T, expected)
    assert_array_equal(stacked(rows, "y"), [0, 0, 1, 1, 1, 1])


@pytest.mark.parametrize(
    "name", ["dose mg", "µg", "class", "1", "a|b ~ c", "x + 1", "it's", "a.b", 3]
)
def test_any_column_name(name, six):
    data = six[["y"]].assign(dose_mg=100.0 - six.x**2)
    data[name] = six.x
    design, _ = from_formula(f"y ~ center(`{name}`) + `{name}`", data)
    assert design.names[2] == str(name)
    assert_allclose(design.encode({name: [6, 7]})[0].X, [[1, 3.5, 6], [1, 4.5, 7]])
    assert from_formula("y ~ .", data)[0].names == ("Intercept", "dose_mg", str(name))


def test_names_that_need_no_backticks(six):
    data = six.rename(columns={"x": "Sepal.Length", "z": "µg"})
    design, rows = from_formula("y ~ center(Sepal.Length) + I(2 * µg) + Sepal.Length", data)
    assert design.names[1:] == ("center(Sepal.Length)", "I(2 * µg)", "Sepal.Length")
    assert_allclose(stacked(rows)[:, 1:].T, [six.x - 2.5, 2 * six.z, six.x])


def test_missing_values_are_reported_and_teach_nothing(six):
    six.loc[2, "x"] = six.loc[4, "y"] = six.loc[0, "z"] = np.nan
    six.loc[2, "g"] = "only here"
    design, rows = from_formula("y ~ center(x) + g", six)
    (batch,) = rows.batches()
    assert (batch.n_dropped, batch.missing) == (2, {"x": 1, "y": 1})
    assert list(batch.labels) == [0, 1, 3, 5]
    assert design.names == ("Intercept", "center(x)", "g[T.b]", "g[T.c]")
    new, mask, labels = design.encode(pd.DataFrame({"x": [1, None, 3], "g": "a"}, index=[*"pqr"]))
    assert_allclose(new.X[:, 1], [1 - 2.25, 3 - 2.25])
    assert (list(mask), list(labels), list(new.labels)) == ([1, 0, 1], [*"pqr"], [*"pr"])


def test_prediction_without_a_complete_row(six):
    design, _ = from_formula("y ~ x + g + (0 + x|z)", six)
    for new in (six.assign(g=None), six.iloc[:0]):
        batch, mask, _ = design.encode(new)
        assert (batch.X.shape, batch.groups[0].size, list(mask)) == ((0, 4), 4, [False] * len(new))


def test_prediction_on_a_stream(six):
    design, _ = from_formula("y ~ x + (0 + x|g)", six)
    batch, mask, labels = design.encode(pieces(six.assign(x=[0, 1, 2, None, 4, 5]), 2))
    assert_array_equal(batch.groups[0].values, [0, 1, 2, 4, 5])
    assert (batch.missing, list(labels), list(mask)) == ({"x": 1}, [*range(6)], [1, 1, 1, 0, 1, 1])


def test_levels_are_matched_by_value(six):
    design, _ = from_formula("y ~ x + g", six)
    new = {"x": 2, "g": pd.Categorical(["c", "b"], categories=["c", "b"], ordered=True)}
    assert_array_equal(design.encode(new)[0].X, [[1, 2, 0, 1], [1, 2, 1, 0]])
    assert_array_equal(design.encode(six.iloc[1])[0].X, [[1, 1, 1, 0]])


def test_a_categorical_sets_the_baseline_and_loses_unused_levels(six):
    six["g"] = pd.Categorical(six.g, categories=["q", "c", "a", "b"])
    assert from_formula("y ~ g", six)[0].names == ("Intercept", "g[T.a]", "g[T.b]")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": "d"}, r"g is 'd' in row 0.*'a', 'b', 'c'.*C\(g, levels=\['a', 'b', 'c', 'd'\]\)"),
        ({"g": 1}, r"g is 1 in row 0.*'a', 'b', 'c'"),
        ({"x": ["0", "1", "oops", "3", "4", "5"]}, "'x' must hold numbers.*'oops' in row 2"),
        ({"x": pd.Timestamp("2021-01-01")}, "'x' must hold numbers, but it holds dates"),
        ({"x": [0, 1, 2, -np.inf, 4, 5]}, "'x' is -inf in row 3"),
        ({"z": "1"}, "z has changed type: it is '1' in row 0"),
    ],
)
def test_new_rows_that_do_not_fit(change, message, six):
    design, _ = from_formula("y ~ x + g + (1|z)", six)
    for use in (design.encode, design.extend):
        with pytest.raises(ValueError, match=message):
            use(six.assign(**change))


def test_a_spline_names_the_row_outside_its_bounds(table):
    design, _ = from_formula("y ~ bs(x, df=4)", table)
    with pytest.raises(ValueError, match=r"outside its bounds.*row 1, where x is 7"):
        design.encode({"x": [1.5, 7]})


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([0, 1, "oops", 3, 4, 5], "looks like numbers.*'oops' in row 2"),
        (["0", "1,5", "oops", "3", "4", "5"], "looks like numbers.*'oops' in row 2"),
        (list("012345"), "looks like numbers.*'0' in row 0"),
        ([f"2021-01-0{day}" for day in range(1, 7)], "looks like dates"),
    ],
)
def test_text_that_should_be_numbers_is_no_category(cells, message, six):
    with pytest.raises(ValueError, match=message + r".*C\(x\)"):
        from_formula("y ~ x", six.assign(x=cells))
    assert from_formula("y ~ C(x)", six.assign(x=cells))[0].width == 6


def test_group_terms(six):
    design, rows = from_formula("y ~ (1|g) + x + (0 + x|g) + (1|g:z)", six)
    assert [g.name for g in design.groupings] == ["1|g", "x|g", "1|g:z"]
    assert design.groupings[2].levels == ("a:1", "b:0", "b:3", "c:0", "c:2")
    assert design.coef_names[:6] == ("Intercept", "x", "1|g[a]", "1|g[b]", "1|g[c]", "x|g[a]")
    ones, slopes, crossed = next(rows.batches()).groups
    assert (list(ones.codes), ones.values, ones.size) == ([0, 1, 2, 0, 1, 2], None, 3)
    assert_array_equal(slopes.values, six.x)
    assert_array_equal(crossed.codes, [0, 1, 4, 0, 2, 3])
    saved = from_json(design.to_json())
    new = saved.encode({"x": 1, "g": ["c", "new", "a"], "z": [2, 0, 0]})[0]
    assert [list(g.codes.clip(-1)) for g in new.groups] == [[2, -1, 0], [2, -1, 0], [4, -1, -1]]


@pytest.mark.parametrize(
    ("formula", "names", "groups"),
    [
        ("y ~ 0 + (1|g)", (), ["1|g"]),
        ("y ~ (1|g) - 1 + x", ("x",), ["1|g"]),
        ("y ~ (1|g/z)", ("Intercept",), ["1|g", "1|g:z"]),
        ("y ~ (1 + x||g)", ("Intercept",), ["1|g", "x|g"]),
        ("y ~ . + (1|g)", ("Intercept", "x", "z"), ["1|g"]),
    ],
)
def test_spellings_of_group_terms(formula, names, groups, six):
    design, rows = from_formula(formula, six)
    assert (design.names, [g.name for g in design.groupings]) == (names, groups)
    assert stacked(rows).shape == (6, len(names))


def test_extend_keeps_transforms_and_appends_groups(six):
    design, _ = from_formula("y ~ center(x) + (1|g)", six.assign(w=2), weights="w")
    longer, rows = design.extend({"y": [1, 2], "x": [6, 7], "g": ["Z", "b"], "w": [3, 4]})
    (batch,) = rows.batches()
    assert (design.groupings[0].levels, longer.groupings[0].levels) == ((*"abc",), (*"abcZ",))
    assert_array_equal(batch.X[:, 1], [3.5, 4.5])
    assert (list(batch.groups[0].codes), list(batch.weights)) == ([3, 1], [3, 4])


def test_counts_are_repeated_rows_for_every_transform(six):
    counts, formula = np.array([1, 2, 0, 3, 1, 2]), "y ~ scale(x) + poly(z, 2) + bs(x, df=4)"
    repeated = matrix(formula, six.loc[six.index.repeat(counts)])
    for data, given in ((six, counts), (six.assign(n=counts), "n")):
        (batch,) = from_formula(formula, data, counts=given)[1].batches()
        assert batch.n_dropped == 0
        assert_allclose(batch.X.repeat(batch.counts.astype(int), axis=0), repeated, atol=1e-12)


def test_weights_follow_a_stream_and_leave_the_dot(six):
    rows = from_formula("y ~ x", pieces(six, 4), weights=[1, 2, 0, 4, None, 6])[1]
    assert_array_equal(stacked(rows, "weights"), [1, 2, 4, 6])
    assert from_formula("y ~ . - g", six, weights="z")[0].names == ("Intercept", "x")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 1, -1, 1, 1, 1]}, "weights must be zero or more, but row 2 has -1"),
        ({"counts": [1, 1.5, 1, 1, 1, 1]}, "whole numbers.*row 1 has 1.5"),
        ({"weights": [1] * 5}, "5 values"),
        ({"weights": [1] * 7}, "7 values"),
        ({"weights": [0] * 6}, "weight or a count of zero"),
        ({"weights": "g"}, "'g' must hold numbers"),
        ({"weights": pd.Series(range(6))[::-1]}, "another order"),
    ],
)
def test_wrong_weights(options, message, six):
    with pytest.raises(ValueError, match=message):
        from_formula("y ~ x", six, **options)


def test_unusable_tables(six):
    for data, message in [
        (six.iloc[:0], "no rows"),
        ([], "no rows"),
        (six.assign(x=None), "'x' is missing in 6"),
        (pd.concat([six, six.x], axis=1), "2 columns named 'x'"),
        ({"x": [1, 2], "y": [1, 2, 3]}, "differ in length"),
        ({"x": np.ones((2, 2)), "y": [1, 2]}, r"shape \(2, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_formula("y ~ x", data)
    for data in (None, np.ones((3, 2)), [[1, 2]]):
        with pytest.raises(TypeError, match="named columns"):
            from_formula("y ~ x", data)


def test_too_many_levels_are_refused_at_once():
    n = 100_000
    data = pd.DataFrame({"y": np.arange(n), "id": np.arange(n), "k": np.arange(n) % 1000})
    start = time.perf_counter()
    with pytest.raises(ValueError, match=r"C\(id\):C\(k\) has 99,\d+,\d+ columns.*\(1\|id\)"):
        from_formula("y ~ C(id) * C(k)", data)
    assert time.perf_counter() - start < 10
    assert len(from_formula("y ~ (1|id)", data)[0].coef_names) == n + 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda r: r.update(formula="y ~ __import__('os')"),
        lambda r: r.update(roles={"weights": 1}),
        lambda r: r.pop("state"),
        lambda r: r["state"].pop("levels:g"),
        lambda r: r["state"].update({"levels:g": ["a", "a"]}),
        lambda r: r["state"].update({"levels:x": ["a"]}),
        lambda r: r["state"].update({"transform:scale(x) in scale(x)": [0, 0]}),
    ],
)
def test_a_damaged_record_is_refused(damage, six):
    record = json.loads(from_formula("y ~ scale(x) + g", six)[0].to_json())
    damage(record)
    with pytest.raises(ValueError, match="damaged"):
        from_json(json.dumps(record))
