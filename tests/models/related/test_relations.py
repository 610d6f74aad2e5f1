"""What `group_cov` takes, as people have it: the covariance that it stands for, or the error."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from related_models import LEVELS, PAIRS, PARENTS, icar, kinship, table

import linbayes as lb

DATA, A = table(), kinship()
NUMBER = dict(zip(LEVELS, range(1, 9), strict=True))


def fitted(relations, levels=DATA.g, formula="y ~ 0 + (1|g)"):
    data = pd.DataFrame({"g": levels, "y": np.arange(len(levels)), "x": np.cos(range(len(levels)))})
    return lb.Regression(formula, data, group_cov={"g": relations}, sigma=1, group_sd=1)


def covariance(relations, levels=LEVELS):
    """Among the levels, by their prior. The last has no rows."""
    return fitted(relations, levels[:-1]).prior_predictive({"g": levels}, noise=False).cov.values


def through_csv(frame, **options):
    return pd.read_csv(io.StringIO(frame.to_csv()), **options)


def renamed(rows, name, unknown=None):
    return [tuple(name(each) if each in LEVELS else unknown for each in row) for row in rows]


def padded(level):
    return f"{NUMBER[level]:03d}"


@pytest.mark.parametrize(
    "frame",
    [
        A.iloc[::-1, [2, 0, 1, 7, 6, 3, 4, 5]],
        through_csv(A),
        A.reset_index(drop=True),
        pl.from_pandas(A.reset_index()),
        A.astype(str),
        A.rename(index=" {}".format),
    ],
    ids=["shuffled", "label column", "no index", "polars", "text", "spaces"],
)
def test_a_matrix_in_any_form(frame):
    assert_allclose(covariance(frame), A, atol=1e-12)


SPELLINGS = {
    "integers": NUMBER.get,
    "floats": lambda level: float(NUMBER[level]),
    "text": lambda level: f"{NUMBER[level]}",
    "text of floats": lambda level: f"{NUMBER[level]}.0",
    "padded": padded,
}


@pytest.mark.parametrize("theirs", SPELLINGS)
@pytest.mark.parametrize("ours", SPELLINGS)
def test_labels_match_whatever_their_type(theirs, ours):
    """pandas reads a header as text, and the same labels in a column as numbers."""
    name, levels = SPELLINGS[theirs], [SPELLINGS[ours](level) for level in LEVELS]
    matrix = through_csv(A.rename(index=name, columns=name), index_col=0)
    assert_allclose(covariance(matrix, levels), A, atol=1e-12)


def test_the_columns_of_a_pedigree_may_differ_in_type():
    rows = [(padded(own), NUMBER.get(a), f"{NUMBER.get(b, 0)}.0") for own, a, b in PARENTS]
    assert_allclose(covariance(lb.Pedigree(rows), list(map(padded, LEVELS))), A, atol=1e-12)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (A.iloc[1:, 1:], "g has 'a', which group_cov lacks; it has 'b', 'c'"),
        (A.iloc[1:], "has 7 rows and 8 columns"),
        (pd.DataFrame(PAIRS), "Pairs of levels go in lb.Neighbours"),
        (A.rename(columns="X{}".format), "only the columns have 'Xa'.* the rows have 'a'"),
        (A.rename(columns={"b": "a"}), "more than one column for 'a'"),
        (A.astype(object).mask(A == 0, "x"), "has 'x' for 'a' and 'b'"),
        (A.where(np.tri(8, dtype=bool)), "both sides of its diagonal, but has nan for 'a' and 'b'"),
        (A * np.tri(8), "not symmetric: 0 for 'e' and 'f', but 1 for 'f' and 'e'"),
        (A - 0.9, "no covariance: its correlations have the eigenvalue -22"),
        (1 - np.eye(8) + 0 * A, "it has 0 for 'a' and 'a'.* distances in gp"),
    ],
)
def test_a_wrong_matrix_is_shown(frame, message):
    with pytest.raises(ValueError, match=message):
        fitted(frame)


def test_a_singular_matrix_that_was_rounded_is_a_covariance():
    markers = np.random.default_rng(0).normal(size=(8, 3))
    rounded = pd.DataFrame(markers @ markers.T, LEVELS, LEVELS).map(lambda a: float(f"{a:.7g}"))
    assert np.linalg.eigvalsh(rounded)[0] < 0
    assert_allclose(covariance(rounded), rounded, atol=1e-5)


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS + [pair[::-1] for pair in PAIRS],
        [(a, None if a == b else b) for a, b in PAIRS[:0:-1]],
        [*PAIRS, ("a", "a"), (None, None)],
        np.array(PAIRS),
        pl.DataFrame(PAIRS, orient="row"),
    ],
    ids=["twice", "once", "beside itself", "array", "polars"],
)
def test_neighbours_with_components_and_an_island(pairs):
    assert_allclose(covariance(lb.Neighbours(pairs)), icar(), atol=1e-9)


def test_the_neighbour_0_is_an_area_or_an_error():
    from_zero = renamed(PAIRS, lambda level: NUMBER[level] - 1)
    assert_allclose(covariance(lb.Neighbours(from_zero), list(range(8))), icar(), atol=1e-9)
    with pytest.raises(ValueError, match="'0' is the only neighbour of '3', '4'"):
        lb.Neighbours([(1, 2), (2, 1), (3, 0), (4, 0)])


@pytest.mark.parametrize(
    "unknown", [0, 0.0, "0", "000", -999, None, np.nan, pd.NA, "", " ", "NA", "N/A", ".", "Unknown"]
)
def test_unknown_parents(unknown):
    assert_allclose(covariance(lb.Pedigree(renamed(PARENTS, str, unknown))), A, atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_inbreeding_and_selfing_in_any_order(seed):
    rng, names = np.random.default_rng(seed), [f"n{i}" for i in range(25)]
    rows = [(own, *rng.choice([None, *names[:i][-4:]], 2)) for i, own in enumerate(names)]
    rows[-1] = names[-1], names[-2], names[-2]
    shuffled = [rows[i] for i in rng.permutation(25)] + rows[:3]
    assert_allclose(covariance(lb.Pedigree(shuffled), names), kinship(rows, names), atol=1e-10)


def test_0_is_an_individual_if_it_has_a_row():
    rows = renamed(PARENTS, lambda level: NUMBER[level] - 1)
    assert_allclose(covariance(lb.Pedigree(rows), list(range(8))), A, atol=1e-12)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*PARENTS[:-1], ("a", "h", 0)], "loop.*: h → a → c → e → f → h"),
        ([*PARENTS[:-1], ("a", "a", 0)], "loop.*: a → a"),
        ([*PARENTS, ("c", "b", None)], "two rows for 'c', with the parents '', 'b' and 'a', 'b'"),
        ([*PARENTS, (None, "a", "b")], "Row 7 of the pedigree has no individual"),
        (renamed(PARENTS, str, "wild"), "Both parents of 'a' are 'wild'"),
        ([*PARENTS, (0, None, None)], "Both parents of 'a' are '0'"),
        ([("1", 0, 0), ("01", 0, 0)], "both '1' and '01'"),
        (PAIRS, "three columns.* 8 rows and 2 columns"),
        (PARENTS[1:-2], "g has 'g', which group_cov lacks.* needs a row too"),
    ],
)
def test_a_wrong_pedigree_is_shown(rows, message):
    with pytest.raises(ValueError, match=message):
        fitted(lb.Pedigree(rows))


def test_a_misspelt_parent_is_no_new_founder():
    pedigree = lb.Pedigree([("h", "F", "g"), *PARENTS[1:]])
    with pytest.raises(ValueError, match="both 'f' and 'F', which look like one level"):
        fitted(pedigree)
    assert "1|C(g)[F]" in fitted(pedigree, formula="y ~ (1|C(g))").coef_names


def test_wrong_arguments():
    with pytest.raises(TypeError, match=r"pd.DataFrame\(A, index=levels, columns=levels\)"):
        fitted(A.to_numpy())
    with pytest.raises(TypeError, match="takes a dict"):
        lb.Regression("y ~ (1|g)", DATA, group_cov=A)
    with pytest.raises(TypeError, match=r"a data frame or a list of rows, not 'pairs.csv'"):
        lb.Neighbours("pairs.csv")
    with pytest.raises(ValueError, match="names 'g', but takes the column"):
        fitted(A, formula="y ~ g")
    with pytest.raises(ValueError, match=r"g has 'g'.* An island needs a row"):
        fitted(lb.Neighbours(PAIRS[:-2]))
    with pytest.raises(ValueError, match="both '01' and '1' in g"):
        fitted(A.rename(index=NUMBER, columns=NUMBER), ["1", "01", "2"])


def test_the_way_from_an_adjacency_matrix_works():
    W = pd.crosstab(*np.transpose(PAIRS)).reindex(LEVELS, columns=LEVELS, fill_value=0)
    with pytest.raises(ValueError, match=r"take (W\..*)\.$") as error:
        lb.Neighbours(W)
    pairs = eval(str(error.value).rpartition("take ")[2].removesuffix("."))
    assert_allclose(covariance(lb.Neighbours(pairs)), icar(), atol=1e-9)


def test_relations_hold_for_every_term_on_their_column_and_for_no_other():
    data = DATA.assign(again=DATA.g)
    formula = "y ~ 0 + (1|C(g)) + (1|again)"
    model = lb.Regression(formula, data, group_cov={"g": A}, sigma=1, group_sd=1)
    rows = data[:7]
    found = model.prior_predictive(rows, noise=False).cov
    assert_allclose(found, A.loc[rows.g, rows.g] + np.eye(7), atol=1e-12)
    both = fitted(A, formula="y ~ 0 + (1|g) + (0 + x|g)").prior_predictive(rows, noise=False).cov
    assert_allclose(both, A.loc[rows.g, rows.g] * (1 + np.outer(rows.x, rows.x)), atol=1e-12)
