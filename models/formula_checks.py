"""Formulas that can be computed, but not as their writer meant. A new fit refuses them."""

from collections.abc import Iterable

from linbayes.models.formula import Formula
from linbayes.models.tables import Table


def refuse_misreadings(formula: Formula, tables: Iterable[Table]) -> None:
    """`tables` is read only if a column has to be shown to be logical."""
    _refuse_response_as_input(formula)


def _refuse_response_as_input(formula: Formula) -> None:
    response = formula.response
    keys = {key for group in formula.groups for key in group.keys}
    for factor in formula.inputs:
        # I(after - before) ~ before is a fair model, so sharing a column is not enough.
        one_column = len({*response.columns}) == 1 and {*factor.columns} == {*response.columns}
        if factor == response or (one_column and (response.op == "column" or factor in keys)):
            raise ValueError(
                f"{response.text} is the response, so {factor.text} cannot stand on the right of "
                f"{formula.text!r}."
            )
