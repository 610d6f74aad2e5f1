"""How a row of data becomes a row of numbers.

`from_formula` and `from_arrays` each learn a `Design` (see `base`), and give it with its `Rows`.
`from_json` restores one that was saved.
"""

import json

from linbayes.models.data.inputs import ColumnLike, DataLike, RowsLike
from linbayes.models.data.noise_columns import NoiseColumns
from linbayes.models.data.rows import Rows
from linbayes.models.design.arrays import ArrayDesign
from linbayes.models.design.base import Design
from linbayes.models.design.formula.design import FormulaDesign


def from_formula(
    formula: str,
    data: DataLike,
    *,
    weights: ColumnLike | None = None,
    counts: ColumnLike | None = None,
    noise: NoiseColumns | None = None,
    group_cov: object = None,
) -> tuple[Design, Rows]:
    """Learn a formula's levels and transforms from a table, a stream of tables or a file.

    `weights` (precisions) and `counts` (repeats) each take an array or a column name.
    """
    return FormulaDesign.learn(formula, data, weights, counts, noise or NoiseColumns(), group_cov)


def from_arrays(
    X: RowsLike,
    y: ColumnLike,
    *,
    weights: ColumnLike | None = None,
    counts: ColumnLike | None = None,
) -> tuple[Design, Rows]:
    """Use X as given; its first column of ones, if it has one, is the intercept.

    When X is a table, `y`, `weights` and `counts` may name columns, which then leave X.
    """
    return ArrayDesign.learn(X, {"y": y, "weights": weights, "counts": counts})


def from_json(text: str) -> Design:
    """The design that `Design.to_json` wrote. Nothing in the text is run as code."""
    try:
        record = json.loads(text)
        return (FormulaDesign if "formula" in record else ArrayDesign).from_record(record)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ValueError(f"The saved design is damaged: {error}") from error
