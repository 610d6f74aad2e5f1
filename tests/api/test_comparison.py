"""Model comparison against closed forms and refits."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from brute_force import Dense
from numpy.testing import assert_allclose

import linbayes as lb

TABLE = pd.DataFrame(
    {"x": range(6), "z": [1, 0, 2, 1, 3, 0], "y": [1.1, 2.9, 5.2, 6.8, 9.1, 11.2]}, dtype=float
)


def fit(formula, data=TABLE, **options):
    return lb.Regression(formula, data, **{"prior": lb.Isotropic(2), "sigma": 0.5} | options)


def test_evidence_and_probabilities():
    table = lb.compare({"both": fit("y ~ x + z"), "line": fit("y ~ x").exact()})
    assert list(table.index) == ["line", "both"]
    assert_allclose(table.log_evidence, [-7.361839, -9.683692], atol=1e-5)
    assert_allclose(table.log_bayes_factor, [0, -2.321853], atol=1e-5)
    odds = np.exp(-2.321853)
    assert_allclose(table.bayes_factor, [1, odds], atol=1e-5)
    assert_allclose(table.probability, np.array([1, odds]) / (1 + odds), atol=1e-5)
    assert_allclose(table.elpd["line"], -2.973599, atol=1e-5)


def test_elpd_equals_refits_of_repeated_rows():
    counts = [1, 2, 1, 3, 1, 2]
    rows = TABLE.loc[TABLE.index.repeat(counts)].assign(ones=1.0)

    def refits(columns):
        def log_evidence(keep):
            X, y = rows[columns].to_numpy()[keep], rows.y.to_numpy()[keep]
            return Dense(X, y, lambda: (4 * np.eye(len(columns)), 0.5)).log_evidence

        return log_evidence(slice(None)) - np.array(
            [log_evidence(k) for k in ~np.eye(10, dtype=bool)]
        )

    line, flat = refits(["ones", "x"]), refits(["ones"])
    table = lb.compare({f: fit(f, counts=counts) for f in ("y ~ x", "y ~ 1")})
    assert_allclose(table.elpd, [line.sum(), flat.sum()])
    assert_allclose(table.se, np.sqrt(10) * np.array([line.std(), flat.std()]))
    assert_allclose(table.elpd_diff, [0, (flat - line).sum()])
    assert_allclose(table.dse, [0, np.sqrt(10) * (flat - line).std()])


@pytest.mark.filterwarnings("ignore:1 row was left out")
def test_different_rows_are_refused():
    gap = TABLE.assign(z=TABLE.z.where(TABLE.x != 1))
    with pytest.raises(ValueError, match=r"'a' \(6 rows\) and 'b' \(5 rows\)"):
        lb.compare({"a": fit("y ~ x", gap), "b": fit("y ~ x + z", gap)})
    for other in (fit("I(y + 1e-9) ~ x"), fit("y ~ x", TABLE.assign(y=TABLE.y.values[::-1]))):
        with pytest.raises(ValueError, match=r"'a' \(6 rows\) and 'b' \(6 rows\).*responses"):
            lb.compare({"a": fit("y ~ x"), "b": other})
    with pytest.raises(ValueError, match="different counts"):
        lb.compare({i: fit("y ~ x", counts=1 + np.eye(6)[i]) for i in (0, 1)})
    tied = gap.assign(x=TABLE.x.where(TABLE.x != 2), y=[1, 3, 3, 4, 5, 6])
    with pytest.raises(ValueError, match="different rows"):
        lb.compare({"a": fit("y ~ x", tied), "b": fit("y ~ z", tied)})
    same = {"a": fit("y ~ x", gap.dropna().reset_index()), "b": fit("y ~ z", gap)}
    assert list(lb.compare(same).index) == ["a", "b"]


def test_a_common_improper_part_gives_zellners_bayes_factor():
    options = {"prior": lb.GPrior(6), "sigma": lb.Jeffreys()}
    models = {f: fit(f, **options) for f in ("y ~ 1", "y ~ z")}
    table = lb.compare(models)
    r_squared = np.corrcoef(TABLE.z, TABLE.y)[0, 1] ** 2
    expected = 4 / 2 * np.log(7) - 5 / 2 * np.log(1 + 6 * (1 - r_squared))
    assert_allclose(table.log_bayes_factor["y ~ z"] - table.log_bayes_factor["y ~ 1"], expected)
    assert "log_evidence" not in table


@pytest.mark.parametrize(
    "other",
    [
        fit("y ~ x + z", prior=lb.Flat()),
        fit("y ~ x", TABLE.assign(x=10 * TABLE.x), prior=lb.Flat()),
        fit("y ~ x", prior=lb.Flat(), sigma=lb.Jeffreys()),
        fit("y ~ x"),
    ],
)
def test_other_improper_parts_give_no_bayes_factor(other):
    models = {"a": fit("y ~ x", prior=lb.Flat()), "b": other}
    table = lb.compare(models)
    assert list(table) == ["elpd", "se", "p_loo", "elpd_diff", "dse"]
    assert "No Bayes factors" in repr(table)
    with pytest.raises(ValueError, match="improper priors of 'a' and 'b'"):
        lb.compare(models, loo=False)


def test_flat_columns_are_matched_by_their_values():
    X = np.column_stack([TABLE.x, np.ones(6)])
    arrays = lb.Regression.from_arrays(X, TABLE.y, prior=lb.Flat(), sigma=1.0)
    table = lb.compare({"formula": fit("y ~ x", prior=lb.Flat()), "arrays": arrays})
    rss = np.linalg.lstsq(X, TABLE.y)[1][0]
    assert_allclose(table.log_bayes_factor["arrays"], 4 * np.log(0.5) + 2 * rss - rss / 2)


def test_bad_input_names_the_model():
    with pytest.raises(TypeError, match="dict of models"):
        lb.compare([fit("y ~ x")])
    with pytest.raises(TypeError, match="'b' must be a Regression"):
        lb.compare({"a": fit("y ~ x"), "b": "y ~ z"})
    with pytest.raises(ValueError, match=r"Model 'b'.*beyond quadrature"):
        lb.compare(
            {"a": fit("y ~ x"), "b": fit("y ~ bs(x, df=54)", prior=lb.ARD(lb.HalfNormal(1)))}
        )


@pytest.mark.long
def test_no_heavy_library_is_imported():
    script = (
        "import sys, linbayes as lb\n"
        "model = lb.Regression('y ~ x', {'x': [0, 1, 2, 4], 'y': [1, 3, 2, 5]})\n"
        "repr(lb.compare({'a': model})), repr(model.ols())\n"
        "print(*sorted({name.partition('.')[0] for name in sys.modules}))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"arviz", "arviz_stats", "matplotlib", "numba", "pymc"} & set(loaded)


def test_a_posterior_saved_without_rows_has_evidence_only(tmp_path):
    fit("y ~ x").exact().save(tmp_path / "line.nc")
    line = lb.load(tmp_path / "line.nc")
    table = lb.compare({"line": line, "both": fit("y ~ x + z")})
    assert_allclose(table.log_bayes_factor, [0, -2.321853], atol=1e-5)
    assert "elpd" not in table
    assert "without its rows" in repr(table)
    with pytest.raises(ValueError, match="different responses"):
        lb.compare({"line": line, "other": fit("z ~ x")})
